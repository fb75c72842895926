//! What identifies a dataset's samples and their order, wherever its shards have been moved to.

use std::path::Path;

use xxhash_rust::xxh3::Xxh3Default;
use zerocopy::IntoBytes;

use super::{Dataset, Node, Picked};
use crate::dataset::stages::Origin;

/// The count of a dataset's shards, and hashes of their names, their sample counts and its stages.
#[derive(Clone)]
pub(crate) struct Identity {
    pub(crate) shards: u64,
    pub(crate) names: String,
    pub(crate) counts: String,
    /// A hash of the stages that choose or move samples, if there are any.
    pub(crate) stages: Option<String>,
}

#[derive(Default)]
struct Hashes {
    shards: u64,
    /// How many shards and sequences of rows have been added.
    sources: u64,
    names: Xxh3Default,
    counts: Xxh3Default,
    stages: Option<Xxh3Default>,
}

impl Hashes {
    fn add_shard(&mut self, path: &Path) {
        self.shards += 1;
        self.sources += 1;
        self.names.update(path.file_name().unwrap_or_default().as_encoded_bytes());
        self.names.update(b"\0");
    }

    /// Hashes a stage. `first_source` ties the stage to the sources that it applies to.
    fn add_stage(&mut self, kind: u8, first_source: u64, numbers: &[u64]) {
        self.add_long_stage(kind, first_source, numbers.len() as u64, numbers.iter().copied());
    }

    fn add_long_stage(&mut self, kind: u8, first_source: u64, len: u64, numbers: impl Iterator<Item = u64>) {
        let stages = self.stages.get_or_insert_default();
        let head = [kind.into(), first_source, self.sources, len];
        head.into_iter()
            .chain(numbers)
            .for_each(|number| stages.update(zerocopy::little_endian::U64::new(number).as_bytes()));
    }

    fn add(&mut self, data: &Dataset) {
        let (first, mut part_ends) = (self.sources, Vec::new());
        for input in data.0.node.inputs() {
            self.add(input);
            part_ends.push(self.sources);
        }
        match (&data.0.node, &data.0.chains[0].origin) {
            (Node::Source, Origin::Shards(shards)) => shards.list.iter().for_each(|slot| {
                self.add_shard(&slot.name);
                self.counts.update(&slot.samples().to_le_bytes());
            }),
            (Node::Source, _) => {
                self.sources += 1;
                self.counts.update(&data.len().unwrap_or(0).to_le_bytes());
            }
            (Node::Streams(streams), _) => streams.identities().for_each(|name| self.add_shard(&name)),
            (Node::Staged(_), _) => {}
            (Node::Concat(_), _) if data.len().is_some() => {}
            (Node::Concat(_), _) => self.add_stage(b'c', first, &part_ends),
            (Node::Mix(mix), _) => {
                let shares = mix.shares.iter().map(|share| (share * 1e12).round() as u64);
                self.add_stage(b'm', first, &shares.chain([mix.seed]).chain(part_ends).collect::<Vec<_>>());
            }
            (Node::Picked(_, Picked::List(numbers)), _) => self.add_stage(b'l', first, numbers),
            (Node::Picked(_, Picked::Subsample(numbers) | Picked::Part(numbers)), _) => {
                self.add_long_stage(b'l', first, numbers.count_below(u64::MAX), numbers.iter());
            }
            (Node::Picked(_, Picked::Stride(stride)) | Node::Slice(_, stride), _) => {
                self.add_stage(b's', first, &[stride.start, stride.stop, stride.step]);
            }
            (Node::Subsample(_, filter), _) => {
                self.add_stage(b'p', first, &[filter.share.to_bits(), filter.seed])
            }
            (Node::Packed(_, rows), _) => self.add_stage(b'q', first, &[*rows]),
            (Node::Select(..), _) => self.add_stage(b'f', first, &[]),
            (Node::Shuffle { buffer, seed, .. }, _) => self.add_stage(b'b', first, &[*buffer as u64, *seed]),
            (Node::Cache(..), _) => self.add_stage(b'k', first, &[]),
        }
    }
}

impl Dataset {
    pub(crate) fn identity(&self) -> Identity {
        let mut hashes = Hashes::default();
        hashes.add(self);
        let hex = |hash: Xxh3Default| format!("{:016x}", hash.digest());
        let Hashes { shards, names, counts, stages, .. } = hashes;
        Identity { shards, names: hex(names), counts: hex(counts), stages: stages.map(hex) }
    }
}
