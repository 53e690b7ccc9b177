//! Ranking a column's keys: by hashing where few are distinct, otherwise by sorting.

use super::codes::{self, Codes};
use super::key;
use super::sort::{Sorter, bit_length};

/// With more distinct keys than this, the hash table no longer fits in the L1 cache.
const MAX_HASHED: usize = 4096;
/// Hashing must still sort the distinct keys, so it pays only with this many rows for each of them.
const MIN_ROWS_PER_HASHED_KEY: usize = 4;
/// Keys are sorted by this many of their leading bits, and the rare ties then by the rest.
const LEADING_BITS: u32 = 33;
/// Blocks of this many adjacent keys are first tested for being all equal, in which case only one
/// of them is hashed.
const RUN_LEN: usize = 16;
const EMPTY_SLOT: u16 = u16::MAX;

/// Ranks one column after another, in the same buffers.
#[derive(Default)]
pub(super) struct Ranker {
    /// The column's distinct keys, increasing.
    pub distinct: Vec<i64>,
    /// Each row's position in `distinct`.
    pub ranks: Vec<u32>,
    /// A hash table with linear probing, whose slots hold indices into `distinct`.
    slots: Vec<u16>,
    /// The items to sort: the leading bits of a key, followed by its row.
    items: Vec<u64>,
    sorter: Sorter,
}

/// The ranks of a column's rows, packed for storage.
pub(super) struct Ranking {
    distinct: Vec<i64>,
    ranks: Vec<u8>,
    width: usize,
}

impl Ranker {
    /// The distinct keys without that of a missing value.
    pub fn present(&self) -> &[i64] {
        self.distinct.strip_suffix(&[key::MISSING]).unwrap_or(&self.distinct)
    }

    pub fn ranking(&self) -> Ranking {
        let width = codes::width(self.distinct.len() as u32 - 1);
        Ranking { distinct: self.distinct.clone(), ranks: codes::pack(&self.ranks, width), width }
    }

    /// Gives the same result as [`Self::rank`] on these rows of an already ranked column, without
    /// sorting.
    pub fn rank_among(&mut self, all: &Ranking, rows: &[u32]) {
        let Self { distinct, ranks, .. } = self;
        let old_ranks = Codes::new(&all.ranks, all.width, all.width);
        ranks.clear();
        ranks.extend(rows.iter().map(|&row| old_ranks.get(row as usize) as u32));
        // Mark the old ranks that occur, and then renumber them consecutively.
        let mut new_ranks = vec![0; all.distinct.len()];
        ranks.iter().for_each(|&rank| new_ranks[rank as usize] = 1);
        distinct.clear();
        for (new, &key) in new_ranks.iter_mut().zip(&all.distinct).filter(|(new, _)| **new > 0) {
            *new = distinct.len() as u32;
            distinct.push(key);
        }
        ranks.iter_mut().for_each(|rank| *rank = new_ranks[*rank as usize]);
    }

    pub fn rank(&mut self, keys: &[i64]) {
        self.ranks.resize(keys.len(), 0);
        if !self.rank_by_hashing(keys) {
            self.rank_by_sorting(keys);
        }
    }

    /// Returns `false` as soon as there are so many distinct keys that sorting would be faster.
    fn rank_by_hashing(&mut self, keys: &[i64]) -> bool {
        let limit = (keys.len() / MIN_ROWS_PER_HASHED_KEY).min(MAX_HASHED);
        // The two extra bits keep the table under a quarter full.
        let bits = bit_length(limit as u64) + 2;
        let Self { distinct, ranks, slots, .. } = self;
        distinct.clear();
        slots.clear();
        slots.resize(1 << bits, EMPTY_SLOT);
        for (ranks, keys) in ranks.chunks_mut(RUN_LEN).zip(keys.chunks(RUN_LEN)) {
            // Sparse columns are mostly runs of one key.
            let is_run = keys.iter().fold(0, |bits, key| bits | (key ^ keys[0])) == 0;
            for (rank, &key) in ranks.iter_mut().zip(if is_run { &keys[..1] } else { keys }) {
                let mut slot = key::hash(key, bits);
                while distinct.get(slots[slot] as usize) != Some(&key) {
                    if slots[slot] != EMPTY_SLOT {
                        slot = (slot + 1) & ((1 << bits) - 1);
                    } else if distinct.len() < limit {
                        slots[slot] = distinct.len() as u16;
                        distinct.push(key);
                    } else {
                        return false;
                    }
                }
                *rank = slots[slot].into();
            }
            if is_run {
                let rank = ranks[0];
                ranks.fill(rank);
            }
        }
        let mut sorted: Vec<_> = distinct.iter().copied().zip(0usize..).collect();
        sorted.sort_unstable();
        for (rank, (key, first_seen)) in sorted.into_iter().enumerate() {
            distinct[rank] = key;
            slots[first_seen] = rank as u16;
        }
        ranks.iter_mut().for_each(|rank| *rank = slots[*rank as usize].into());
        true
    }

    fn rank_by_sorting(&mut self, keys: &[i64]) {
        const ROW_BITS: u32 = u64::BITS - LEADING_BITS;
        let row_of = |item: u64| item as usize & ((1 << ROW_BITS) - 1);
        let min_key = keys.iter().copied().min().unwrap_or(0);
        let used_bits = keys.iter().fold(0, |bits, key| bits | key.abs_diff(min_key));
        let n_dropped_bits = bit_length(used_bits).saturating_sub(LEADING_BITS);
        let pack =
            |(key, row): (&i64, u64)| (key.abs_diff(min_key) >> n_dropped_bits << ROW_BITS) | row;
        self.items.clear();
        self.items.extend(keys.iter().zip(0..).map(pack));
        let bits = ROW_BITS..ROW_BITS + bit_length(used_bits >> n_dropped_bits);
        self.sorter.sort(&mut self.items, bits);

        self.distinct.clear();
        for tied in self.items.chunk_by_mut(|a, b| a >> ROW_BITS == b >> ROW_BITS) {
            tied.sort_unstable_by_key(|&item| keys[row_of(item)]);
            for row in tied.iter().map(|&item| row_of(item)) {
                if self.distinct.last() != Some(&keys[row]) {
                    self.distinct.push(keys[row]);
                }
                self.ranks[row] = self.distinct.len() as u32 - 1;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(200))]
        #[test]
        fn ranks_are_positions_among_the_distinct_keys(
            keys in prop_oneof![
                prop::collection::vec(-3i64..9, 1..400),
                prop::collection::vec(prop_oneof![any::<i64>(), 0i64..500], 1..400),
            ]
        ) {
            let mut distinct = keys.clone();
            distinct.sort_unstable();
            distinct.dedup();
            let mut ranker = Ranker::default();
            ranker.rank(&keys);
            prop_assert!(ranker.ranks.iter().map(|&rank| distinct[rank as usize]).eq(keys));
            prop_assert_eq!(ranker.distinct, distinct);
        }
    }
}
