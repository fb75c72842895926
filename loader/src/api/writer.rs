//! Writes samples to shards that read back as the same samples.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use tarfeed_base::error::{Error, Result};
use tarfeed_base::value::{Blob, Sample};
use tarfeed_media::codec;
use tarfeed_shards::names;
use tarfeed_shards::tar::MAX_NAME;
use tarfeed_shards::writer::{Claim, END_BYTES, ShardFile, ShardSet, archive_bytes};

/// Writes samples to numbered tar shards, encoding each field by its extension.
///
/// A shard appears whole or not at all. Until [`finish`](Self::finish), a folder or a glob with the new shards
/// is refused, or gives the old ones that they are to replace.
#[must_use]
pub struct ShardWriter {
    set: ShardSet,
    overwrites: bool,
    max_samples: u64,
    max_bytes: u64,
    current: Option<Current>,
    claim: Option<Claim>,
    written: Vec<PathBuf>,
    samples: u64,
    /// The first failure to write. After it, samples have been lost, and nothing more is accepted.
    failure: Option<Error>,
}

/// The shard that is being written.
struct Current {
    file: ShardFile,
    name: PathBuf,
    samples: u64,
    bytes: u64,
    last_key: OsString,
    /// A hash of the fields' names, for each key in the shard.
    fields: HashMap<OsString, u64>,
}

/// A member's name and data.
type EncodedMember = (Vec<u8>, Blob);

impl ShardWriter {
    /// Makes a writer. `pattern` is a path or a bucket's URL such as `train-%06d.tar`, or one with no number for a
    /// single shard. An ending of `.gz`, `.zst`, `.xz` or `.bz2` compresses. Missing folders are made.
    pub fn new(pattern: impl AsRef<Path>) -> Result<Self> {
        Ok(Self {
            set: ShardSet::new(pattern.as_ref())?,
            overwrites: false,
            max_samples: u64::MAX,
            max_bytes: 1_000_000_000,
            current: None,
            claim: None,
            written: Vec::new(),
            samples: 0,
            failure: None,
        })
    }

    /// Sets credentials and other settings for a bucket, as docs/remote.md lists them.
    pub fn storage_options(
        self,
        options: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Result<Self> {
        Ok(Self { set: self.set.storage_options(options)?, ..self })
    }

    /// Sets whether to replace all shards of the pattern that exist, in [`finish`](Self::finish). Otherwise they
    /// are an error.
    pub fn overwrite(self, overwrites: bool) -> Self {
        Self { overwrites, ..self }
    }

    /// Sets the most samples in a shard.
    pub fn max_samples(self, max_samples: u64) -> Self {
        Self { max_samples, ..self }
    }

    /// Sets the most bytes in a shard before compression, a gigabyte by default. A larger sample gets one to itself.
    pub fn max_bytes(self, max_bytes: u64) -> Self {
        Self { max_bytes, ..self }
    }

    /// Claims the pattern now, which the first sample would otherwise do.
    #[doc(hidden)]
    pub fn claim(&mut self) -> Result<&mut Claim> {
        let claim = self.claim.take().map_or_else(|| Claim::new(self.set.clone(), self.overwrites), Ok)?;
        Ok(self.claim.insert(claim))
    }

    /// Adds a sample. One that is refused writes nothing.
    pub fn write(&mut self, sample: &Sample) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)?;
        let members = members(sample).map_err(|error| error.in_sample(sample.key.as_bytes()))?;
        let bytes: u64 =
            members.iter().map(|(name, data)| archive_bytes(name.len(), data.len() as u64)).sum();
        let fields = names::hash_of_all(members.iter().map(|(name, _)| &name[..]));
        let has_room = |current: &&Current| {
            current.samples < self.max_samples && current.bytes + bytes <= self.max_bytes
        };
        match self.current.as_ref().filter(has_room) {
            Some(current) => current.check_key(&sample.key, fields)?,
            None if self.set.path_of(self.written.len() + usize::from(self.current.is_some())).is_none() => {
                let cause = "the shard is full, and its name has no number for the next";
                return Err(Error::usage(
                    cause,
                    "put %06d in the pattern, or raise max_bytes and max_samples",
                ));
            }
            None => self.or_fail(Self::begin_shard)?,
        }
        self.samples += 1;
        self.or_fail(|writer| {
            writer
                .current
                .as_mut()
                .map_or(Ok(()), |current| current.append(&sample.key, &members, bytes, fields))
        })
    }

    /// Completes the last shard, and returns the paths of all.
    pub fn finish(mut self) -> Result<Vec<PathBuf>> {
        self.failure.clone().map_or(Ok(()), Err)?;
        self.end_shard()?;
        self.claim()?;
        self.claim.into_iter().try_for_each(|claim| claim.publish(&Vec::from_iter(0..self.written.len())))?;
        Ok(self.written)
    }

    /// Returns the samples that would be lost if the writer were dropped now.
    #[doc(hidden)]
    pub fn unfinished_samples(&self) -> u64 {
        match &self.claim {
            Some(claim) if claim.has_drafts() => self.samples,
            _ => self.current.as_ref().map_or(0, |current| current.samples),
        }
    }

    fn or_fail(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        work(self).inspect_err(|error| (self.current, self.failure) = (None, Some(error.clone())))
    }

    fn begin_shard(&mut self) -> Result<()> {
        self.end_shard()?;
        let number = self.written.len();
        let name = self.set.path_of(number).unwrap_or_default();
        let file = ShardFile::create(self.claim()?.target().locate(number)?)
            .map_err(|error| unwritten(&name, &error))?;
        let (last_key, fields) = Default::default();
        self.current = Some(Current { file, name, samples: 0, bytes: END_BYTES, last_key, fields });
        Ok(())
    }

    fn end_shard(&mut self) -> Result<()> {
        let Some(Current { file, name, .. }) = self.current.take() else { return Ok(()) };
        let claim = self.claim()?;
        claim.prepare_for_shard()?;
        file.finish(claim.has_drafts()).map_err(|error| unwritten(&name, &error))?;
        self.written.push(name);
        Ok(())
    }
}

impl Current {
    fn check_key(&self, key: &OsStr, fields: u64) -> Result<()> {
        let cause = match self.fields.get(key) {
            _ if key == self.last_key => {
                "the sample before has the same key, and the two would read back as one"
            }
            Some(&earlier) if earlier != fields => {
                "the shard has the key already with other fields, so it would not read back"
            }
            _ => return Ok(()),
        };
        Err(Error::bad_sample(cause, "give each sample a key of its own").in_sample(key.as_bytes()))
    }

    fn append(&mut self, key: &OsStr, members: &[EncodedMember], bytes: u64, fields: u64) -> Result<()> {
        for (name, data) in members {
            let appended = data.read(|data| self.file.append(OsStr::from_bytes(name).as_ref(), data))?;
            appended.map_err(|error| unwritten(&self.name, &error))?;
        }
        (self.samples, self.bytes, self.last_key) = (self.samples + 1, self.bytes + bytes, key.into());
        self.fields.insert(key.into(), fields);
        Ok(())
    }
}

fn unwritten(shard: &Path, error: &std::io::Error) -> Error {
    // A bucket's URL holds no credentials, or it would have been refused.
    Error::io("write it", error).in_shard(shard)
}

/// Encodes a sample's members, sorted by name so that the order of the fields does not change the bytes.
fn members(sample: &Sample) -> Result<Vec<EncodedMember>> {
    let key = sample.key.as_bytes();
    // Tar programs tidy paths, and refuse those that lead out of the folder.
    let is_tidy = names::normalise(key) == key && !key.starts_with(b"../") && !key.contains(&0);
    if !is_tidy || names::split(&[key, b".x"].concat()) != Some((key, b"x")) {
        let remedy = "use a plain relative path with no dot in its last part, and none of __meta__'s form";
        return Err(Error::bad_sample("the key would read back differently, or not at all", remedy));
    }
    let mut members = Vec::new();
    for (field, value) in sample.fields() {
        let name = [key, b".", field.as_bytes()].concat();
        let reads_back =
            names::split(&name) == Some((key, field.as_bytes())) && names::field(field.as_bytes()) == field;
        if !reads_back || field.contains('\0') || name.len() > MAX_NAME {
            let cause = "the field's name would read back differently, or not at all";
            return Err(
                Error::bad_sample(cause, "use a short name in lower case, with no slash").in_field(field)
            );
        }
        members.push((name, codec::encode(field, value).map_err(|error| error.in_field(field))?));
    }
    if members.is_empty() {
        return Err(Error::bad_sample(
            "it has no fields, so nothing would read back",
            "give it one, or leave it out",
        ));
    }
    members.sort_by(|(first, _), (second, _)| first.cmp(second));
    Ok(members)
}
