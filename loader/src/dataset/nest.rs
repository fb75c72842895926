//! The datasets whose samples are made of another dataset's: joins, and rows of packed documents.

use std::path::Path;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::{Dataset, KeyTable, Node};
use crate::dataset::stages::{Body, Join, Origin, Packed, Stage, StageChain, shared_key};
use tarfeed_base::cancel::check_cancelled;
use tarfeed_base::error::{Error, Result, quoted};
use tarfeed_base::room;

const CHECKS_BETWEEN_CANCELS: u64 = 1 << 16;

impl Dataset {
    /// Returns the join with `other`, whose keys are its field `on`. The shards of both must be open.
    pub(crate) fn joined(&self, other: &Self, on: &str, table: KeyTable) -> Result<Self> {
        if let Some(numbers) = table.first_repeat {
            let [first, second] = numbers.map(|number| match other.stored_key(number) {
                Some((_, shard)) => format!("{number} (in {shard:?})"),
                None => number.to_string(),
            });
            let key = quoted(table.key(other, numbers[0]));
            return Err(Error::usage(
                format!("samples {first} and {second} of the data to join both have the key {key}"),
                "keep one of each key, or join each pair of shards before `concat` if their keys start anew",
            ));
        }
        let mut join = Join::new(other.clone(), on, table);
        self.check_keys(&mut join)?;
        let join = Arc::new(join);
        self.staged("join", [("on", format!("{on:?}"))], |_| Stage::Join(join.clone())).checked()
    }

    /// Looks up every stored key. It refuses keys that two samples have, and a join in which none is found. Where a
    /// `map` may give other keys first, that is left until a sample is read.
    fn check_keys(&self, join: &mut Join) -> Result<()> {
        let partners = join.other.len().unwrap_or(0) as usize;
        // Each partner has a hash of the place of the sample that has found it, which is never 0.
        let mut owners = room::collected(partners, std::iter::repeat_n(0_u32, partners))?;
        let (mut example, mut may_match, mut shard_hash) = (None, false, (None::<&Path>, 0));
        for UnmixedPart { data: part, chains } in self.unmixed_parts() {
            let are_keys_stored: Vec<_> = chains.iter().map(StageChain::keeps_stored_keys).collect();
            for number in 0..part.len().unwrap_or(0) {
                if number % CHECKS_BETWEEN_CANCELS == 0 {
                    check_cancelled()?;
                }
                let item = part.item(number, 0);
                let (origin, is_final) = (&part.0.chains[item.chain].origin, are_keys_stored[item.chain]);
                may_match |= !is_final;
                let (Origin::Shards(shards), Some((key, shard)), &Body::At(stored)) =
                    (origin, origin.stored_key(&item.body), &item.body)
                else {
                    continue;
                };
                example.get_or_insert(key);
                let Some(partner) = join.partner(key, stored) else { continue };
                may_match = true;
                if shard_hash.0.is_none_or(|last| !std::ptr::eq(last, shard)) {
                    shard_hash = (Some(shard), xxh3_64(shard.as_os_str().as_encoded_bytes()));
                }
                let place = (shard_hash.1.wrapping_add(shards.place(stored).sample as u64) as u32).max(1);
                if ![0, place].contains(&std::mem::replace(&mut owners[partner as usize], place)) {
                    if is_final {
                        return Err(shared_key().in_shard(shard).in_sample(key));
                    }
                    join.mark_ambiguous(partner);
                }
            }
        }
        match example.filter(|_| !may_match) {
            Some(own) => {
                let theirs =
                    if partners == 0 { "missing".into() } else { format!("like {}", quoted(join.key(0))) };
                Err(Error::usage(
                    format!(
                        "no sample has a match: the keys are like {}, and those to join are {theirs}",
                        quoted(own)
                    ),
                    "name the column that holds the keys as `on`, and keep them as text, with their leading zeros",
                ))
            }
            None => Ok(()),
        }
    }

    /// Returns the datasets that its mixes are made of. Together they have each of its samples.
    fn unmixed_parts(&self) -> Vec<UnmixedPart<'_>> {
        let mut parts = Vec::new();
        self.add_unmixed(&self.0.chains, &mut parts);
        parts
    }

    fn add_unmixed<'a>(&'a self, mut chains: &'a [StageChain], parts: &mut Vec<UnmixedPart<'a>>) {
        if !self.0.holds_mix {
            return parts.push(UnmixedPart { data: self, chains });
        }
        for input in self.0.node.inputs() {
            let own;
            (own, chains) = chains.split_at(input.0.chains.len());
            input.add_unmixed(own, parts);
        }
    }

    /// Returns the dataset of packed rows.
    pub(crate) fn of_packed(packed: Packed) -> Result<Self> {
        let (len, settings) = (packed.rows.len(), packed.settings());
        let node = Node::Packed(packed.documents.clone(), packed.rows.hash);
        let chain = Origin::Packed(Arc::new(packed)).into();
        Self::new("pack_sequences", settings, node, Some(len), vec![chain]).checked()
    }
}

/// A dataset that holds no mix, with its chains as they are after the stages that follow the mix.
struct UnmixedPart<'a> {
    data: &'a Dataset,
    chains: &'a [StageChain],
}
