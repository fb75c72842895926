//! What the command and the bindings share with the loader. It is no part of the stable interface.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use crate::order::Permutation;
use crate::{Dataset, OpenOptions, Shard};
use tarfeed_base::error::Result;
use tarfeed_base::random::{Random, RngDomain};
use tarfeed_base::value::{Blob, SampleField, Value};
use tarfeed_jpeg::Decoder;
use tarfeed_media::codec::{self, DecodeField, Format};
use tarfeed_shards::names;
use tarfeed_shards::shard::SeekPointFinder;

pub use crate::api::column::ColumnProgress;
pub use crate::dataset::stages::{Cells, Table};
pub use crate::output::{Clip, Frame, PICTURE_FIELDS, Video, VideoDecoder};
pub use tarfeed_base::call_lock::{CallLock, CallLocks};
pub use tarfeed_base::cancel::{cancel_when, check_cancelled};
pub use tarfeed_base::escape::{drives_terminal, escaped};
pub use tarfeed_base::fork::fork_generation;
pub use tarfeed_base::home::in_home;
pub use tarfeed_base::launcher::ranks as launcher_ranks;
pub use tarfeed_base::room::{Room, copy_of, with_capacity};
pub use tarfeed_base::sync::Unpoisoned;
pub use tarfeed_base::threads;
pub use tarfeed_jpeg::to_baseline;
pub use tarfeed_media::codec::is_sound;
pub use tarfeed_media::helper::Helper;
pub use tarfeed_remote::is_url;
pub use tarfeed_shards::cache_folder::cache_root;
pub use tarfeed_shards::index::path_beside as index_beside;
pub use tarfeed_shards::io::private::create_folder as create_private_folder;
pub use tarfeed_shards::shard::{Archive, Catalog, Member, SeekPointTotals};
pub use tarfeed_shards::source::{Counted, is_named_shard, shown as shown_source};
pub use tarfeed_shards::writer::{Claim, END_BYTES, ShardSet, archive_bytes};

/// Returns the shards of what `open` or `stream` returned: names with their credentials, and counts that may be
/// relied on.
pub fn listing(data: &Dataset) -> Vec<(PathBuf, Option<u64>)> {
    data.listing()
}

/// Takes the sources to be the names of a [`listing`], with these counts.
pub fn as_listed(mut options: OpenOptions, counts: Vec<Option<u64>>) -> OpenOptions {
    options.resolver.counts = Some(counts);
    options
}

/// Returns the names of the shards of some sources, as [`listing`] has them. No shard is opened.
pub fn expand(options: &OpenOptions, sources: &[PathBuf]) -> Result<Vec<PathBuf>> {
    Ok(options.resolver.stored(sources)?.iter().map(|listed| listed.location.secret_name()).collect())
}

/// Makes the calls of the functions that select and rename members take these locks.
pub fn with_call_locks(mut options: OpenOptions, locks: CallLocks) -> OpenOptions {
    options.opener.filter.locks = locks;
    options
}

/// Opens each shard at once, and holds it to its count.
pub fn eagerly(mut options: OpenOptions) -> OpenOptions {
    options.is_eager = true;
    options
}

/// Counts each shard's samples anew, and writes nothing beside it.
pub fn recounting(mut options: OpenOptions) -> OpenOptions {
    options.recounts = true;
    options
}

/// Lists the shards of some sources for a mount, and opens none.
pub fn catalog(options: OpenOptions, sources: &[PathBuf]) -> Result<Catalog> {
    Catalog::new(options.opener, &options.resolver, sources)
}

/// Writes a manifest at `path`, or else beside the first shard, and returns its name if it did.
pub fn write_manifest(
    options: &OpenOptions,
    shards: &[Counted],
    path: Option<&Path>,
) -> Result<Option<PathBuf>> {
    tarfeed_shards::source::write_manifest(&options.resolver.storage, shards, path)
}

/// Stores the seek points of a shard's JPEGs in the index beside it. `advance` is told of each member's bytes, on
/// any thread.
pub fn add_seek_points(shard: &Shard, advance: &(dyn Fn(u64) + Sync)) -> Result<SeekPointTotals> {
    tarfeed_shards::shard::add_seek_points::<JpegSeekPoints>(shard, advance)
}

#[derive(Default)]
struct JpegSeekPoints(Decoder);

impl SeekPointFinder for JpegSeekPoints {
    const MAGIC: &[u8] = b"\xFF\xD8";

    fn may_apply(field: &str, size: u64) -> Option<bool> {
        tarfeed_media::codec::may_have_seek_points(field, size)
    }

    fn find(&mut self, file: &[u8]) -> Option<Vec<u8>> {
        self.0.seek_points(file)
    }
}

/// Returns each shard's name, sample count and size, which [`write_manifest`] takes.
pub fn counted(data: &Dataset) -> Result<Vec<Counted>> {
    let shards = data.shards()?.zip(data.listing());
    Ok(shards
        .map(|(shard, (name, _))| Counted { name, samples: shard.samples(), bytes: shard.size() })
        .collect())
}

/// Refuses a dataset that is too deep to walk, too long to count, or keeps one epoch of a mix. Stages that cannot
/// fail do not ask this themselves.
pub fn check_limits(data: &Dataset) -> Result<()> {
    data.check_limits()
}

/// Refuses a dataset whose samples do not each have a number. `wanted` completes "a stream cannot ...".
pub fn check_numbered(data: &Dataset, wanted: &str) -> Result<()> {
    data.numbered_len(wanted).map(drop)
}

/// Returns whether a log event is tarfeed's own. Those of other crates may show a signed URL.
pub fn is_own_event(event: &tracing::Metadata) -> bool {
    ["tarfeed", "_native"].iter().any(|name| event.target().starts_with(name))
}

/// Returns the last extension of a field's name, not counting `.gz`, in lower case.
pub fn extension(field: &str) -> Cow<'_, str> {
    codec::extension(field)
}

/// Returns whether `decode` has a native decoder for a field of this name.
pub fn is_decoded(field: &str) -> bool {
    Format::of(field).is_some() || cfg!(feature = "audio") && is_sound(field)
}

/// Makes a stage decode every sound and keep nothing of it, so that one of any length is checked.
#[cfg(feature = "audio")]
pub fn checking_audio(decode: crate::Decode) -> crate::Decode {
    let check = |_: &str, value: &Value| match value {
        Value::Bytes(bytes) => bytes.read(tarfeed_media::audio::check)?.map(|()| Some(Value::Null)),
        _ => Ok(None),
    };
    decode.before(CallLocks::default(), |name, _| is_sound(name), check)
}

/// Returns whether `decode` takes a field of this name for a picture.
pub fn is_picture(field: &str) -> bool {
    matches!(Format::of(field), Some(Format::Picture(_)))
}

/// Returns what a field holds, by its name's format or else as text.
pub fn decoded(field: &str, stored: &Value) -> Result<Value> {
    SampleField::new(field, stored.clone())
        .decoded(|format| format.unwrap_or(Format::Text))
        .map(|value| value.into_owned())
}

/// Returns the bytes that a writer would store for a field.
pub fn encoded(field: &str, value: &Value) -> Result<Blob> {
    codec::encode(field, value)
}

/// Returns whether a member of this path would be passed over as metadata, or as a file manager's leavings.
pub fn is_system_file(path: &Path) -> bool {
    names::is_system_file(path.as_os_str().as_encoded_bytes())
}

/// Returns the numbers below `len`, in an order that no loader's shuffle repeats.
pub fn shuffled(len: u64, seed: u64) -> impl Iterator<Item = u64> {
    let permutation = Permutation::new(len, Random::new(RngDomain::Packing, &[seed]));
    (0..len).map(move |at| permutation.get(at))
}
