//! The results that an indexed dataset's `cache` keeps.

use std::sync::OnceLock;

use tarfeed_base::value::Sample;

/// A sample, and the stored bytes that it was made from.
pub(super) type CachedSample = (Sample, u64);

/// A tree with a level for each byte of a sample's number. It takes memory only around the samples that have
/// been kept, and no lock to look one up.
pub(crate) struct SampleCache {
    root: OnceLock<Node>,
    levels: usize,
}

enum Node {
    Branch(Box<[OnceLock<Node>]>),
    Leaf(Box<CachedSample>),
}

impl SampleCache {
    pub(crate) fn new(samples: u64) -> Self {
        Self { root: OnceLock::new(), levels: (u64::BITS - samples.leading_zeros()).div_ceil(8) as usize }
    }

    fn path(&self, number: u64) -> impl Iterator<Item = usize> {
        number.to_le_bytes().into_iter().take(self.levels).rev().map(usize::from)
    }

    pub(super) fn get(&self, number: u64) -> Option<&CachedSample> {
        match self.path(number).try_fold(self.root.get()?, |node, byte| node.child(byte)?.get())? {
            Node::Leaf(cached) => Some(cached),
            Node::Branch(_) => None,
        }
    }

    pub(super) fn put(&self, number: u64, cached: CachedSample) {
        let branch = || Node::Branch((0..=u8::MAX).map(|_| OnceLock::new()).collect());
        let place =
            self.path(number).try_fold(&self.root, |place, byte| place.get_or_init(branch).child(byte));
        _ = place.map(|place| place.set(Node::Leaf(Box::new(cached))));
    }
}

impl Node {
    fn child(&self, byte: usize) -> Option<&OnceLock<Self>> {
        if let Self::Branch(children) = self { children.get(byte) } else { None }
    }
}
