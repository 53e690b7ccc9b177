//! Trying every threshold: a histogram of one vector of features is filled, scanned and cleared
//! while it is in the L1 cache.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::u8x16;
use fearless_simd_macros::simd;

use super::scorer::{LaneScorer, LaneSums, word_position};
use super::{LaneChoice, MAX_LANES, MAX_VECTOR_BYTES, N_CODES, PackedRows};
use crate::buffer::steps;
use crate::split::NodeSearch;
use crate::split::histogram::layout::{TILE_BYTES, TiledCodes};

/// The codes of this many features are gathered at a time. They fill the narrowest vector of bytes,
/// or the widest vector of sums.
const GATHERED: usize = MAX_LANES;

#[derive(Default)]
pub(super) struct BinnedSearch {
    /// For each code, a packed bin for each lane. They are zero between searches.
    bins: Vec<i64>,
    /// The slots that the node may split on.
    slots: Vec<usize>,
    /// The codes of some of those slots, for each of the node's rows.
    gathered: Vec<[u8; GATHERED]>,
}

impl BinnedSearch {
    #[simd]
    pub fn search<S: Simd>(
        &mut self,
        simd: S,
        node: &NodeSearch,
        rows: &PackedRows,
        slots: Range<usize>,
    ) -> Option<LaneChoice> {
        let (layout, n_lanes) = (node.rules.layout, S::i32s::LEN);
        self.slots.clear();
        self.slots.extend(slots.filter(|&slot| node.allows(layout.slots[slot].feature)));
        self.slots.first()?;
        self.gathered.resize(rows.words.len(), [0; GATHERED]);
        self.bins.resize((N_CODES + 2) * MAX_LANES, 0);
        // The bins start on a cache line, so that no load spans two.
        let to_cache_line = self.bins.as_ptr().align_offset(MAX_VECTOR_BYTES).min(MAX_LANES);
        let mut best = None;
        for (index, slots) in self.slots.chunks(n_lanes).enumerate() {
            let offset = index * n_lanes % GATHERED;
            if offset == 0 {
                let slots =
                    &self.slots[index * n_lanes..self.slots.len().min(index * n_lanes + GATHERED)];
                gather(simd, &layout.dense, rows, slots, &mut self.gathered);
            }
            for first in steps(slots.len(), 8) {
                let (offset, bins) = (offset + first, &mut self.bins[to_cache_line + first..]);
                match slots.len() - first {
                    ..=4 => fill::<S, 4>(simd, &self.gathered, offset, rows, bins),
                    _ => fill::<S, 8>(simd, &self.gathered, offset, rows, bins),
                }
            }
            let bins = &mut self.bins[to_cache_line..][..N_CODES * n_lanes];
            let (mut missing, mut n_codes) = ([0; MAX_LANES], 0);
            for (position, &slot) in slots.iter().enumerate() {
                let n_present = usize::from(layout.last_present_codes[slot]) + 1;
                if let Some(bin) = bins.get_mut(n_present * n_lanes + position) {
                    missing[position] = std::mem::take(bin);
                }
                n_codes = n_codes.max(n_present);
            }
            let slot_of = |lane: usize| slots[word_position::<S>(lane).min(slots.len() - 1)];
            let mut scorer = LaneScorer::new(simd, node, rows, slot_of);
            let bins = &mut bins[..n_codes * n_lanes];
            if missing == [0; MAX_LANES] {
                scorer = scan::<S, true>(simd, &scorer, bins, &missing, 0);
            } else {
                scorer = scan::<S, false>(simd, &scorer, bins, &[0; MAX_LANES], 0);
                scorer = scan::<S, true>(simd, &scorer, bins, &missing, N_CODES as i32);
            }
            scorer.update(&mut best, slot_of);
        }
        best
    }
}

/// Copies the codes of up to [`GATHERED`] increasing `slots` out of each row. Other bytes are zero.
#[simd]
fn gather<S: Simd>(
    simd: S,
    codes: &TiledCodes,
    rows: &PackedRows,
    mut slots: &[usize],
    gathered: &mut [[u8; GATHERED]],
) {
    // One load reaches no further than a vector, and no further than the end of a tile.
    let end_of_load =
        |first: usize| (first + GATHERED).min((first + 1).next_multiple_of(TILE_BYTES));
    if slots.len() == GATHERED && slots[GATHERED - 1] < end_of_load(slots[0]) {
        let (codes, stride) = codes.starting_at(slots[0]);
        for (gathered, &id) in gathered.iter_mut().zip(&rows.ids) {
            gathered.copy_from_slice(&codes[id as usize * stride..][..GATHERED]);
        }
        return;
    }
    gathered.fill([0; GATHERED]);
    let mut n_gathered = 0;
    while let Some(&first) = slots.first() {
        // One shuffle moves all the slots that are within a vector of the first.
        let mut sources = [u8::MAX; GATHERED];
        while let Some(&slot) = slots.first()
            && slot < end_of_load(first)
        {
            sources[n_gathered] = (slot - first) as u8;
            n_gathered += 1;
            slots = &slots[1..];
        }
        let ((codes, stride), sources) =
            (codes.starting_at(first), u8x16::load_array(simd, sources));
        for (gathered, &id) in gathered.iter_mut().zip(&rows.ids) {
            let row = u8x16::from_slice(simd, &codes[id as usize * stride..][..GATHERED]);
            *gathered = *(u8x16::load_array(simd, *gathered) | row.swizzle_dyn_precise(sources));
        }
    }
}

/// Adds each row to its bins in `N` features, whose codes start at `offset` in `gathered`.
#[simd]
fn fill<S: Simd, const N: usize>(
    _: S,
    gathered: &[[u8; GATHERED]],
    offset: usize,
    rows: &PackedRows,
    bins: &mut [i64],
) {
    let bins = &mut bins[..N_CODES * S::i32s::LEN + N];
    let offset = offset.min(GATHERED - N);
    for (codes, &word) in gathered.iter().zip(&rows.words) {
        for position in 0..N {
            bins[usize::from(codes[offset + position]) * S::i32s::LEN + position] += word;
        }
    }
}

/// Tries a threshold after each bin, and numbers them from `first`. The words `always_left` go left
/// of all of them. The last scan of the bins also `CLEARS` them.
#[simd]
fn scan<S: Simd, const CLEARS: bool>(
    simd: S,
    scorer: &LaneScorer<S>,
    bins: &mut [i64],
    always_left: &[i64; MAX_LANES],
    first: i32,
) -> LaneScorer<S> {
    // A copy can live in registers.
    let mut scorer = *scorer;
    let mut left = LaneSums::load(simd, always_left);
    let mut thresholds = S::i32s::splat(simd, first);
    for words in bins.chunks_exact_mut(S::i32s::LEN) {
        left = left.plus(LaneSums::load(simd, words));
        if CLEARS {
            words.fill(0);
        }
        scorer.try_candidates(left, thresholds);
        thresholds += 1;
    }
    scorer
}
