//! Gets a member's seek points from wherever they are: a local index, a server's, or the user's cache.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::learned::LearnedPoints;
use super::{FileKind, LocalRead, MemberSelection, RangeRequest, Shard, Shards};
use tarfeed_base::value::{Keeper, SeekPoints};

impl Shards {
    /// Returns where a member's seek points are learned. Nothing is for one that has them in a local index.
    fn learned_slot(
        &self,
        shard: &Shard,
        member: usize,
        selection: &impl MemberSelection,
    ) -> Option<Range<u64>> {
        let (name, extent) = selection.decodes_pictures().then(|| shard.index.member(member))??;
        let has_local_ones = shard.remote_index().is_none() && shard.index.seek_points(member).is_some();
        (self.learned.is_some() && !has_local_ones && selection.may_learn(name, extent.size))
            .then(|| LearnedPoints::slot(extent))
    }

    /// Returns the part of a local file that has a member's seek points, or may have.
    pub(super) fn read_of_seek_points(
        self: &Arc<Self>,
        (number, shard): (usize, &Shard),
        member: usize,
        selection: &impl MemberSelection,
    ) -> Option<LocalRead> {
        let (kind, range) = match self.learned_slot(shard, member, selection) {
            Some(slot) => (FileKind::Learned, self.learned.as_ref()?.exists(number, shard).then_some(slot)?),
            None => (
                FileKind::Index,
                shard.seek_points(member, selection).filter(|_| shard.remote_index().is_none())?,
            ),
        };
        Some(LocalRead { kind, ..self.local_read(number, range) })
    }

    /// Returns a member's seek points. The pixels are the same without, so a failure to get them is no error.
    pub(super) fn seek_points(
        self: &Arc<Self>,
        (number, shard): (usize, &Shard),
        member: usize,
        (selection, requests): (&impl MemberSelection, &[Arc<RangeRequest>]),
        (reads, reading): (&mut [LocalRead], &mut Duration),
    ) -> Option<Arc<SeekPoints>> {
        let from_server = shard.remote_index().and_then(|index| {
            let range = shard.seek_points(member, selection)?;
            Some((requests.iter().find(|request| request.holds(index, &range))?.arrived()?, range))
        });
        let stored = from_server.or_else(|| {
            let read = self.read_of_seek_points((number, shard), member, selection)?;
            let range = read.range.clone();
            Some((read.shard_bytes(reads, reading).ok()?, range))
        });
        let stored = stored.and_then(|(bytes, range)| bytes.part(&range).map(<[u8]>::to_vec));
        let keeper = self.learned_slot(shard, member, selection).map(|slot| -> Keeper {
            let shards = self.clone();
            Box::new(move |points| {
                if let (Some(learned), Some(shard)) = (&shards.learned, shards.list[number].get()) {
                    learned.keep(number, &shard, &slot, points);
                }
            })
        });
        (stored.is_some() || keeper.is_some()).then(|| Arc::new(SeekPoints::new(stored, keeper)))
    }
}
