//! Adds JPEG seek points to indexes that have just been written.

use tarfeed::internal::{SeekPointTotals, add_seek_points};
use tarfeed::{Dataset, Result, Shard};

use crate::terminal::{count, progress_bar, size};

pub(crate) fn add(data: &Dataset) -> Result<SeekPointTotals> {
    let bar = progress_bar("finding seek points", data.shards()?.map(Shard::size).sum());
    let (mut total, mut done) = (SeekPointTotals::default(), 0);
    for shard in data.shards()? {
        // The members of a compressed shard are larger than it is.
        let end = done + shard.size();
        let added = add_seek_points(shard, &|bytes| bar.inc(bytes.min(end.saturating_sub(bar.position()))))?;
        total.pictures += added.pictures;
        total.bytes += added.bytes;
        done = end;
        bar.set_position(done);
        bar.set_message(format!("{} JPEGs", count(total.pictures)));
    }
    Ok(total)
}

pub(crate) fn describe(SeekPointTotals { pictures, bytes }: SeekPointTotals) -> String {
    format!("{} JPEGs have seek points, which take {}", count(pictures), size(bytes))
}

pub(crate) fn json(SeekPointTotals { pictures, bytes }: SeekPointTotals) -> serde_json::Value {
    serde_json::json!({"images": pictures, "bytes": bytes})
}
