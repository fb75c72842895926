//! Range coalescing: the one rule by which neighbouring byte ranges become one read or request.

use std::ops::Range;

/// How far apart ranges may be to be read as one, and how long that one may grow.
#[derive(Clone, Copy)]
pub struct Coalescing {
    max_gap: u64,
    /// The most bytes that joining may lead to. A single range can be longer.
    pub max_len: u64,
}

impl Coalescing {
    /// The rule for a disk. Its gap spans the padding and PAX header between two members.
    pub(crate) const LOCAL: Self = Self { max_gap: 4 << 10, max_len: u64::MAX };
    /// The rule for a server, where a request costs more than the bytes of a gap, and a long stretch comes faster
    /// over several connections.
    pub const REMOTE: Self = Self { max_gap: 16 << 10, max_len: 4 << 20 };

    /// Returns whether two ranges overlap or have only a small gap between them.
    pub(crate) fn are_near(self, first: &Range<u64>, second: &Range<u64>) -> bool {
        second.start.saturating_sub(first.end).max(first.start.saturating_sub(second.end)) <= self.max_gap
    }

    /// Grows `range` to cover `other` if the rule allows it, and returns whether it does cover it.
    pub fn join(self, range: &mut Range<u64>, other: &Range<u64>) -> bool {
        let both = range.start.min(other.start)..range.end.max(other.end);
        let joins = both == *range || self.are_near(range, other) && both.end - both.start <= self.max_len;
        if joins {
            *range = both;
        }
        joins
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The model marks bytes one by one, and looks at the longest run that neither range needs.
    #[test]
    fn joining_agrees_with_a_model_over_single_bytes() {
        let (mut rng, rule) = (fastrand::Rng::with_seed(0), Coalescing { max_gap: 3, max_len: 12 });
        let mut joined = 0;
        for _ in 0..5000 {
            let [first, second] = [(); 2].map(|()| rng.u64(..25)).map(|start| start..start + rng.u64(1..16));
            let needed: Vec<u64> = (0..50).filter(|at| first.contains(at) || second.contains(at)).collect();
            let gap = needed.windows(2).map(|pair| pair[1] - pair[0] - 1).max().unwrap_or(0);
            let whole = needed[0]..needed[needed.len() - 1] + 1;
            let is_allowed =
                second.clone().all(|at| first.contains(&at)) || gap <= 3 && whole.clone().count() <= 12;

            let mut range = first.clone();
            assert_eq!(rule.join(&mut range, &second), is_allowed, "{first:?} and {second:?}");
            assert_eq!(range, if is_allowed { whole } else { first });
            joined += usize::from(is_allowed);
        }
        assert!((500..4500).contains(&joined));
    }
}
