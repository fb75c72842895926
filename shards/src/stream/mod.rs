//! Reads shards front to back, with no index and no use of the disk.

mod bytes;
mod grouper;

use std::io::{BufRead, BufReader, Cursor, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use grouper::SampleGrouper;
use tarfeed_remote::Object;

use crate::compression::Decompressor;
use crate::lines::{self, Lines};
use crate::members::{DamagePolicy, Filter, warn_of_missing_end};
use crate::source::{Command, Download, Listed, Location, Named, PIPE};
use crate::tar::{SNIFFED_BYTES, compression_of};
use tarfeed_base::cancel::CancellationToken;
use tarfeed_base::error::{Error, Result};
use tarfeed_base::text::without_bom;
use tarfeed_base::value::Sample;

const BUFFER_BYTES: usize = 64 << 10;

type Reader = Box<dyn BufRead + Send>;

/// Where a streamed shard's bytes come from.
enum StreamInput {
    /// A local file. The path is absolute, since the working directory may change.
    File(PathBuf),
    Remote(Object),
    /// Standard input, with whether it has been read.
    Stdin(AtomicBool),
    Command(Command),
}

/// The shards of one `stream`, and how to read them.
pub struct Streams {
    shards: Vec<(Arc<Path>, StreamInput)>,
    filter: Filter,
    skips_damage: bool,
}

impl Streams {
    /// Checks that the local shards exist, and opens none.
    pub fn new(sources: Vec<Named>, filter: Filter, skips_damage: bool) -> Result<Self> {
        let shard = |source: Named| {
            let name: Arc<Path> = source.name().into();
            let origin = match source {
                Named::Stored(Listed { location: Location::Remote(object), .. }) => {
                    StreamInput::Remote(object)
                }
                Named::Stored(Listed { location: Location::File(path), .. }) => {
                    (path.metadata().and_then(|_| std::path::absolute(&path)).map(StreamInput::File))
                        .map_err(|error| Error::io("open it", &error).in_shard(&name))?
                }
                Named::Stdin => StreamInput::Stdin(AtomicBool::new(false)),
                Named::Command(command) => StreamInput::Command(command),
            };
            Ok((name, origin))
        };
        Ok(Self { shards: sources.into_iter().map(shard).collect::<Result<_>>()?, filter, skips_damage })
    }

    /// Returns the shards' names, fit to show.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &Path> {
        self.shards.iter().map(|(name, _)| &**name)
    }

    /// Returns what stands for each shard in a loader's state.
    pub fn identities(&self) -> impl Iterator<Item = PathBuf> {
        self.shards.iter().map(|(name, origin)| match origin {
            StreamInput::Command(command) => command.identity(),
            _ => name.to_path_buf(),
        })
    }

    /// Returns the shards' names with the credentials that they were given with.
    pub fn secret_names(&self) -> impl Iterator<Item = PathBuf> {
        self.shards.iter().map(|(name, origin)| match origin {
            StreamInput::Remote(object) => object.secret_url().into(),
            StreamInput::Command(command) => format!("{PIPE}{}", command.text).into(),
            StreamInput::File(_) | StreamInput::Stdin(_) => name.to_path_buf(),
        })
    }

    /// Returns one shard's samples, up to and including the first error. Nothing is opened before the first is asked
    /// for.
    pub fn read(
        self: Arc<Self>,
        shard: usize,
        stop: CancellationToken,
    ) -> impl Iterator<Item = Result<Sample>> + Send {
        let name = self.shards[shard].0.clone();
        let mut damage = Some(DamagePolicy::new(name.clone(), self.skips_damage));
        let (mut bytes, mut reading, mut count) = (None, None, 0);
        std::iter::from_fn(move || {
            let mut next = |damage: &mut DamagePolicy| {
                let reading = match &mut reading {
                    Some(reading) => reading,
                    None => reading.insert(self.start(shard, self.open(shard, &stop, &mut bytes)?)?),
                };
                let sample = reading.next(damage)?;
                if let (None, OpenStream::Tar(tar)) = (&sample, reading)
                    && !tar.has_ended_well()
                {
                    warn_of_missing_end(&name, count);
                }
                Ok(sample)
            };
            match next(damage.as_mut()?) {
                Ok(Some(sample)) => {
                    count += 1;
                    Some(Ok(Sample { url: Some(name.clone()), ..sample }))
                }
                Ok(None) => damage.take().and(None),
                Err(error) => {
                    let failure =
                        bytes.take().filter(|_| Error::is_damage(&error)).and_then(Bytes::failure_of_command);
                    damage.take()?.give_up(failure.unwrap_or(error)).err().map(Err)
                }
            }
        })
    }

    /// Opens a shard's bytes. `local` gets a second handle on any source but a server.
    fn open(
        &self,
        shard: usize,
        stop: &CancellationToken,
        local: &mut Option<Bytes>,
    ) -> Result<Box<dyn Read + Send>> {
        let opened = match &self.shards[shard].1 {
            StreamInput::Remote(object) => return Ok(Box::new(Download::new(object, None))),
            StreamInput::File(path) => Bytes::of_file(path, stop.clone()),
            StreamInput::Stdin(was_read) if was_read.swap(true, Relaxed) => {
                let cause = "standard input can be read only once, and this is another pass over it";
                return Err(Error::usage(
                    cause,
                    "save it to a file, or give the command as \"pipe:COMMAND\"",
                ));
            }
            StreamInput::Stdin(_) => Bytes::of_stdin(stop.clone()),
            StreamInput::Command(command) => Bytes::of_command(&command.text, stop.clone()),
        };
        Ok(Box::new(local.insert(opened.map_err(|error| Error::io("open it", &error))?).clone()))
    }

    fn start(&self, shard: usize, bytes: Box<dyn Read + Send>) -> Result<OpenStream> {
        let (mut start, mut reader) = peek(bytes)?;
        if let Some(kind) = compression_of(&start) {
            (start, reader) = peek(Decompressor::new(kind, reader)?)?;
        }
        let is_lines = match &self.shards[shard] {
            (name, StreamInput::File(_) | StreamInput::Remote(_)) => lines::is_shard_of_lines(name),
            (_, StreamInput::Stdin(_)) => {
                !start.contains(&0) && without_bom(&start).trim_ascii().starts_with(b"{")
            }
            (_, StreamInput::Command(command)) => {
                !start.contains(&0)
                    && lines::SUFFIXES.iter().chain(&[".json.gz"]).any(|suffix| command.text.contains(suffix))
            }
        };
        Ok(if is_lines {
            OpenStream::Lines(Lines::new(reader, lines::is_named_json(&self.shards[shard].0)))
        } else {
            OpenStream::Tar(Box::new(SampleGrouper::new(reader, self.filter.clone())))
        })
    }
}

/// Returns the first bytes, and a reader of all.
fn peek(mut source: impl Read + Send + 'static) -> Result<(Vec<u8>, Reader)> {
    let mut start = Vec::new();
    let read = source.by_ref().take(SNIFFED_BYTES as u64).read_to_end(&mut start);
    // A failure is met in its turn, after the samples before it.
    let rest: Box<dyn Read + Send> = match read {
        Ok(_) => Box::new(source),
        Err(error) => Box::new(Failed(Error::io("read it", &error))),
    };
    Ok((start.clone(), Box::new(BufReader::with_capacity(BUFFER_BYTES, Cursor::new(start).chain(rest)))))
}

struct Failed(Error);

impl Read for Failed {
    fn read(&mut self, _: &mut [u8]) -> std::io::Result<usize> {
        Err(std::io::Error::other(self.0.clone()))
    }
}

enum OpenStream {
    Tar(Box<SampleGrouper<Reader>>),
    Lines(Lines<Reader>),
}

impl OpenStream {
    fn next(&mut self, damage: &mut DamagePolicy) -> Result<Option<Sample>> {
        match self {
            Self::Tar(grouper) => grouper.next(damage),
            Self::Lines(lines) => Ok(lines
                .next(damage)?
                .map(|line| Sample::new(line.key).with(lines::FIELD, line.bytes.to_vec()))),
        }
    }
}
