//! The search of a small node's numeric features, with one feature in each vector lane.
//!
//! A whole histogram must be cleared, subtracted and scanned, which takes the same time for a node
//! of any size. These kernels read a small node's rows instead, and keep nothing for its children.
//!
//! They work on sums that are narrowed to 32 bits, and only choose a candidate. Its gain is then
//! computed from the full sums. Ties go to the first feature, then to missing values on the right,
//! and then to the lowest threshold, so the number of lanes cannot change the choice.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::u8x16;
use fearless_simd_macros::simd;

use super::rules::Shifts;
use super::{Bin, BinTotals, NodeSearch};
use crate::buffer::{SLACK, steps};
use crate::data::sort::bit_length;
use crate::simd::lane_numbers;
use crate::split::criterion::mean_difference;

/// With more rows, too few of a packed word's bits would be left for their hessians.
pub(super) const MAX_ROWS: usize = 4095;
/// The most 32-bit lanes, and the most bytes, in a vector of any instruction set.
const MAX_LANES: usize = SLACK;
pub(super) const MAX_VECTOR_BYTES: usize = 4 * MAX_LANES;
/// The number of values that a one-byte code can have.
const N_CODES: usize = 256;
/// The codes of this many features are gathered at a time. They fill the narrowest vector of bytes,
/// or the widest vector of sums.
const TILE: usize = MAX_LANES;
/// The bits for a sum of gradients, and for a sum of hessians with a count. Each leaves one bit of
/// its 32 for the rows that were rounded up.
const GRADIENT_BITS: u32 = 30;
const HESSIAN_AND_COUNT_BITS: u32 = 31;

/// The candidate split that a kernel chose.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct LaneChoice {
    pub score: f32,
    pub slot: usize,
    pub threshold: i32,
    pub missing_left: bool,
}

impl LaneChoice {
    /// The choice with the higher score. A tie goes to `first`.
    pub fn better(first: Option<Self>, second: Option<Self>) -> Option<Self> {
        second.filter(|second| first.is_none_or(|first| second.score > first.score)).or(first)
    }
}

/// A node's rows, in the form that the kernels read.
#[derive(Default)]
pub(crate) struct PackedRows {
    /// Where each row starts in the row-major codes.
    pub(super) starts: Vec<usize>,
    /// Each row's gradient in the high half, and its hessian above a count of one in the low half.
    words: Vec<i64>,
    /// The same words in two halves, from which a vector can be filled in one instruction.
    gradients: Vec<i32>,
    hessians_and_counts: Vec<u32>,
    total: i64,
    count_bits: u32,
    shifts: Shifts,
    /// Whether some row is so light beside the others that its hessian was rounded to zero.
    pub(super) has_lost_rows: bool,
}

impl PackedRows {
    /// `bins` has the gradient pair of each of `rows`.
    #[simd]
    pub fn load<S: Simd>(&mut self, _: S, node: &NodeSearch, rows: &[i32], bins: &[Bin]) {
        let (rules, layout) = (&node.rules, node.rules.layout);
        let count_bits = bit_length(rows.len() as u64);
        let shift_for = |bound: i64, bits: u32| bit_length(bound as u64).saturating_sub(bits);
        let max_weight = layout.unpack(node.sums).hessian + 2 * rules.l2;
        let shifts = Shifts {
            hessian: shift_for(max_weight, HESSIAN_AND_COUNT_BITS - count_bits),
            gradient: shift_for(rules.gradient_bound, GRADIENT_BITS),
        };
        // One row's gradient and hessian each fit 32 bits, in which shifts vectorise.
        let narrow = |value: i64, shift: u32| {
            let last_bit = shift.min(1);
            let nearly = value as i32 >> (shift - last_bit).min(i32::BITS - 1);
            i64::from((nearly + last_bit as i32) >> last_bit)
        };
        self.words.clear();
        self.words.extend(bins.iter().map(|&bin| {
            let BinTotals { negative_gradient, hessian, .. } = layout.unpack(bin);
            narrow(negative_gradient, shifts.gradient) << 32
                | narrow(hessian, shifts.hessian) << count_bits
                | 1
        }));
        if rules.random_thresholds {
            self.gradients.clear();
            self.gradients.extend(self.words.iter().map(|&word| (word >> 32) as i32));
            self.hessians_and_counts.clear();
            self.hessians_and_counts.extend(self.words.iter().map(|&word| word as u32));
        }
        let row_bytes = layout.dense.row_bytes();
        self.starts.clear();
        self.starts.extend(rows.iter().map(|&row| row as usize * row_bytes));
        self.total = self.words.iter().sum();
        self.has_lost_rows = self.words.iter().fold(false, |any, &word| any | (word as u32 == 1));
        (self.count_bits, self.shifts) = (count_bits, shifts);
    }

    /// Converts a kernel's score to a gain, in the units of the rows before they were narrowed.
    pub(super) fn gain(&self, node: &NodeSearch, score: f32) -> f64 {
        let max_weight = node.rules.layout.unpack(node.sums).hessian + 2 * node.rules.l2;
        f64::from(score) * ((1u64 << self.shifts.gradient) as f64).powi(2) / max_weight as f64
    }
}

/// The two halves of a sum of packed words, for each lane.
#[derive(Clone, Copy)]
struct LaneSums<S: Simd> {
    gradient: S::i32s,
    hessian_and_count: S::u32s,
}

impl<S: Simd> LaneSums<S> {
    #[inline(always)]
    fn splat(simd: S, word: i64) -> Self {
        Self {
            gradient: S::i32s::splat(simd, (word >> 32) as i32),
            hessian_and_count: S::u32s::splat(simd, word as u32),
        }
    }

    /// Loads a word for each lane, from the position that [`word_position`] gives.
    #[inline(always)]
    fn load(simd: S, words: &[i64]) -> Self {
        let (even, odd) = words[..S::i32s::LEN].split_at(S::i64s::LEN);
        let even: S::u64s = S::i64s::from_slice(simd, even).bitcast();
        let odd: S::u64s = S::i64s::from_slice(simd, odd).bitcast();
        let low_half = u64::from(u32::MAX);
        Self {
            gradient: ((even >> 32) | (odd & !low_half)).bitcast(),
            hessian_and_count: ((even & low_half) | (odd << 32)).bitcast(),
        }
    }

    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        Self {
            gradient: self.gradient + other.gradient,
            hessian_and_count: self.hessian_and_count + other.hessian_and_count,
        }
    }

    #[inline(always)]
    fn minus(self, other: Self) -> Self {
        Self {
            gradient: self.gradient - other.gradient,
            hessian_and_count: self.hessian_and_count - other.hessian_and_count,
        }
    }
}

/// Which of a vector's words a lane gets. The even lanes get the first half, so that loading needs no
/// shuffle.
#[inline(always)]
fn word_position<S: Simd>(lane: usize) -> usize {
    (lane % 2 * S::i64s::LEN + lane / 2) % S::i32s::LEN
}

/// Scores one candidate in each lane, and keeps each lane's best.
#[derive(Clone, Copy)]
struct LaneScorer<S: Simd> {
    simd: S,
    total_gradient: i32,
    /// The node's hessian, with the L2 penalty of both children.
    total_weight: i32,
    n_rows: i32,
    count_bits: u32,
    l2: i32,
    min_weight: i32,
    min_rows: i32,
    /// Each lane's monotone constraint, if the fit has any.
    directions: Option<S::f32s>,
    /// It is zero in a lane without a valid candidate.
    best_scores: S::f32s,
    /// The best threshold, plus [`N_CODES`] if missing values go left.
    best_thresholds: S::i32s,
}

impl<S: Simd> LaneScorer<S> {
    /// `slot_of` gives each lane's slot.
    #[inline(always)]
    fn new(
        simd: S,
        node: &NodeSearch,
        rows: &PackedRows,
        slot_of: impl Fn(usize) -> usize,
    ) -> Self {
        let rules = &node.rules;
        let l2 = (rules.l2 >> rows.shifts.hessian) as i32;
        let mut directions = None;
        if !rules.directions.is_empty() {
            let direction =
                |lane| rules.directions[rules.layout.slots[slot_of(lane)].feature].into();
            directions = Some(S::f32s::from_fn(simd, direction));
        }
        Self {
            simd,
            total_gradient: (rows.total >> 32) as i32,
            total_weight: (rows.total as u32 >> rows.count_bits) as i32 + 2 * l2,
            n_rows: rows.words.len() as i32,
            count_bits: rows.count_bits,
            l2,
            min_weight: (rules.min_hessian >> rows.shifts.hessian).max(1) as i32 + l2,
            min_rows: rules.min_rows as i32,
            directions,
            best_scores: S::f32s::splat(simd, 0.0),
            best_thresholds: S::i32s::splat(simd, 0),
        }
    }

    #[inline(always)]
    fn try_candidates(&mut self, left: LaneSums<S>, thresholds: S::i32s) {
        let simd = self.simd;
        let left_rows: S::i32s = (left.hessian_and_count & ((1 << self.count_bits) - 1)).bitcast();
        let right_rows = S::i32s::splat(simd, self.n_rows) - left_rows;
        let has_rows = left_rows.min(right_rows).simd_gt(self.min_rows - 1);
        if has_rows.all_false() {
            return;
        }
        let left_weight =
            (left.hessian_and_count >> self.count_bits).bitcast::<S::i32s>() + self.l2;
        let right_weight = S::i32s::splat(simd, self.total_weight) - left_weight;
        let weights: [S::f32s; 2] = [left_weight.to_float(), right_weight.to_float()];
        let difference = mean_difference(simd, left.gradient, self.total_gradient, weights);
        let mut is_valid = has_rows & left_weight.min(right_weight).simd_gt(self.min_weight - 1);
        if let Some(directions) = self.directions {
            is_valid &= (difference * directions).simd_le(0.0);
        }
        let scores = difference * difference / (weights[0] * weights[1]);
        let scores = is_valid.select(scores, S::f32s::splat(simd, 0.0));
        self.best_thresholds =
            scores.simd_gt(self.best_scores).select(thresholds, self.best_thresholds);
        self.best_scores = self.best_scores.max(scores);
    }

    /// Replaces `best` if some lane has a higher score.
    #[inline(always)]
    fn update(&self, best: &mut Option<LaneChoice>, slot_of: impl Fn(usize) -> usize) {
        if self.best_scores.simd_gt(best.map_or(0.0, |best| best.score)).all_false() {
            return;
        }
        let score = self.best_scores.reduce_max();
        let tied = (0..S::i32s::LEN).filter(|&lane| self.best_scores.as_slice()[lane] == score);
        let lane = tied.min_by_key(|&lane| slot_of(lane)).unwrap_or(0);
        let threshold = self.best_thresholds.as_slice()[lane];
        *best = Some(LaneChoice {
            score,
            slot: slot_of(lane),
            threshold: threshold % N_CODES as i32,
            missing_left: threshold >= N_CODES as i32,
        });
    }
}

/// One thread's workspace for these kernels.
#[derive(Default)]
pub(crate) struct LaneSearch {
    /// For each code, a packed bin for each lane. They are zero between searches.
    bins: Vec<i64>,
    /// The slots that the node may split on.
    slots: Vec<usize>,
    /// The codes of a tile of those slots, for each of the node's rows.
    tile: Vec<[u8; TILE]>,
    /// For random thresholds, one vector of codes for each of the node's rows.
    codes: Vec<u8>,
}

impl LaneSearch {
    /// The best candidate among `slots`, which must be those of dense numeric features.
    pub fn search<S: Simd>(
        &mut self,
        simd: S,
        node: &NodeSearch,
        rows: &PackedRows,
        slots: Range<usize>,
    ) -> Option<LaneChoice> {
        if node.rules.random_thresholds {
            self.search_random_thresholds(simd, node, rows, slots)
        } else {
            self.search_all_thresholds(simd, node, rows, slots)
        }
    }

    /// Fills a histogram of one vector of features, which stays in the L1 cache, and scans it.
    #[simd]
    fn search_all_thresholds<S: Simd>(
        &mut self,
        simd: S,
        node: &NodeSearch,
        rows: &PackedRows,
        slots: Range<usize>,
    ) -> Option<LaneChoice> {
        let (layout, n_lanes) = (node.rules.layout, S::i32s::LEN);
        self.slots.clear();
        self.slots.extend(slots.filter(|&slot| node.allows(layout.slots[slot].feature)));
        self.tile.resize(rows.words.len(), [0; TILE]);
        self.bins.resize((N_CODES + 2) * MAX_LANES, 0);
        let to_cache_line = self.bins.as_ptr().align_offset(MAX_VECTOR_BYTES).min(MAX_LANES);
        let mut best = None;
        for (index, slots) in self.slots.chunks(n_lanes).enumerate() {
            let offset = index * n_lanes % TILE;
            if offset == 0 {
                let slots =
                    &self.slots[index * n_lanes..self.slots.len().min(index * n_lanes + TILE)];
                gather_tile(simd, &layout.dense.memory, rows, slots, &mut self.tile);
            }
            for first in steps(slots.len(), 8) {
                let (offset, bins) = (offset + first, &mut self.bins[to_cache_line + first..]);
                match slots.len() - first {
                    ..=4 => fill::<S, 4>(simd, &self.tile, offset, rows, bins),
                    _ => fill::<S, 8>(simd, &self.tile, offset, rows, bins),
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
            scorer = scan(simd, &scorer, bins, &[0; MAX_LANES], 0);
            if missing != [0; MAX_LANES] {
                scorer = scan(simd, &scorer, bins, &missing, N_CODES as i32);
            }
            bins.fill(0);
            scorer.update(&mut best, slot_of);
        }
        best
    }

    /// Draws each feature's threshold uniformly from the codes that the node's rows span, and sums
    /// the rows on its left. It needs no histogram.
    #[simd]
    fn search_random_thresholds<S: Simd>(
        &mut self,
        simd: S,
        node: &NodeSearch,
        rows: &PackedRows,
        slots: Range<usize>,
    ) -> Option<LaneChoice> {
        let (layout, n_lanes, n_bytes) = (node.rules.layout, S::i32s::LEN, S::u8s::LEN);
        self.codes.resize(rows.words.len() * n_bytes, 0);
        let mut best = None;
        for first in steps(slots.len(), n_bytes).map(|offset| slots.start + offset) {
            let last_present = &layout.last_present_codes[first..][..n_bytes];
            let ranges =
                gather(simd, &layout.dense.memory[first..], rows, last_present, &mut self.codes);
            for offset in steps(n_bytes.min(slots.end - first), n_lanes) {
                let slot_of = |lane: usize| (first + offset + lane).min(slots.end - 1);
                let indices = lane_numbers::<S, S::i32s>(simd) + (first + offset) as i32;
                let mut is_searched = indices.simd_lt(slots.end as i32);
                if !node.allowed.is_empty() {
                    let allows = |lane| node.allows(layout.slots[slot_of(lane)].feature).into();
                    is_searched &= S::i32s::from_fn(simd, allows).simd_gt(0);
                }
                let lowest = widen(simd, &ranges.lowest[offset..]);
                let highest_present = widen(simd, &ranges.highest_present[offset..]);
                let has_missing = widen(simd, &ranges.highest[offset..]).simd_gt(highest_present);
                // With missing values, the highest code is a threshold too: it parts them from the rest.
                let end = has_missing.select(highest_present + 1, highest_present);
                is_searched &= end.simd_gt(lowest);
                if is_searched.all_false() {
                    continue;
                }
                let drawn = lowest + node.rng.below_in_lanes::<S>(indices, end - lowest);
                // No row is at or below this threshold, which makes a lane's candidates invalid.
                let unused = S::i32s::splat(simd, -1);
                let thresholds = is_searched.select(drawn, unused);
                let left = sum_up_to(simd, &self.codes, offset, rows, thresholds);
                let mut scorer = LaneScorer::new(simd, node, rows, slot_of);
                scorer.try_candidates(left, thresholds);
                if (has_missing & is_searched).any_true() {
                    let all = S::i32s::splat(simd, N_CODES as i32);
                    let limits = is_searched.select(highest_present, all);
                    let present = sum_up_to(simd, &self.codes, offset, rows, limits);
                    let missing = LaneSums::splat(simd, rows.total).minus(present);
                    scorer.try_candidates(left.plus(missing), thresholds + all);
                }
                scorer.update(&mut best, slot_of);
            }
        }
        best
    }
}

/// Copies the codes of up to [`TILE`] increasing `slots` out of each row. The rest of a tile is zero.
#[simd]
fn gather_tile<S: Simd>(
    simd: S,
    codes: &[u8],
    rows: &PackedRows,
    mut slots: &[usize],
    tile: &mut [[u8; TILE]],
) {
    if slots.len() == TILE && slots[TILE - 1] - slots[0] == TILE - 1 {
        let codes = &codes[slots[0]..];
        for (tile, &start) in tile.iter_mut().zip(&rows.starts) {
            tile.copy_from_slice(&codes[start..][..TILE]);
        }
        return;
    }
    tile.fill([0; TILE]);
    let mut n_gathered = 0;
    while let Some(&first) = slots.first() {
        // One shuffle moves all the slots that are within a vector of the first.
        let mut sources = [u8::MAX; TILE];
        while let Some(&slot) = slots.first()
            && slot < first + TILE
        {
            sources[n_gathered] = (slot - first) as u8;
            n_gathered += 1;
            slots = &slots[1..];
        }
        let (codes, sources) = (&codes[first..], u8x16::load_array(simd, sources));
        for (tile, &start) in tile.iter_mut().zip(&rows.starts) {
            let row = u8x16::from_slice(simd, &codes[start..][..TILE]);
            *tile = *(u8x16::load_array(simd, *tile) | row.swizzle_dyn_precise(sources));
        }
    }
}

/// Adds each row to its bins in `N` features, whose codes start at `offset` in the tile.
#[simd]
fn fill<S: Simd, const N: usize>(
    _: S,
    tile: &[[u8; TILE]],
    offset: usize,
    rows: &PackedRows,
    bins: &mut [i64],
) {
    let bins = &mut bins[..N_CODES * S::i32s::LEN + N];
    let offset = offset.min(TILE - N);
    for (codes, &word) in tile.iter().zip(&rows.words) {
        for position in 0..N {
            bins[usize::from(codes[offset + position]) * S::i32s::LEN + position] += word;
        }
    }
}

/// Tries a threshold after each bin, and numbers them from `first`. The words `always_left` go left
/// of all of them.
#[simd]
fn scan<S: Simd>(
    simd: S,
    scorer: &LaneScorer<S>,
    bins: &[i64],
    always_left: &[i64; MAX_LANES],
    first: i32,
) -> LaneScorer<S> {
    // A copy can live in registers.
    let mut scorer = *scorer;
    let mut left = LaneSums::load(simd, always_left);
    let mut thresholds = S::i32s::splat(simd, first);
    for words in bins.chunks_exact(S::i32s::LEN) {
        left = left.plus(LaneSums::load(simd, words));
        scorer.try_candidates(left, thresholds);
        thresholds += 1;
    }
    scorer
}

/// The extremes of each feature's codes in a node.
struct CodeRanges {
    lowest: [u8; MAX_VECTOR_BYTES],
    highest: [u8; MAX_VECTOR_BYTES],
    /// The highest that is not a missing value, or zero if all are missing.
    highest_present: [u8; MAX_VECTOR_BYTES],
}

/// Copies one vector of each row's `codes` into `gathered`, and finds their ranges.
#[inline(always)]
fn gather<S: Simd>(
    simd: S,
    codes: &[u8],
    rows: &PackedRows,
    last_present: &[u8],
    gathered: &mut [u8],
) -> CodeRanges {
    let last_present = S::u8s::from_slice(simd, last_present);
    let zero = S::u8s::splat(simd, 0);
    let (mut lowest, mut highest, mut highest_present) = (!zero, zero, zero);
    for (&start, copy) in rows.starts.iter().zip(gathered.chunks_exact_mut(S::u8s::LEN)) {
        let row = S::u8s::from_slice(simd, &codes[start..][..S::u8s::LEN]);
        row.store_slice(copy);
        lowest = lowest.min(row);
        highest = highest.max(row);
        highest_present = highest_present.max(row.simd_le(last_present).select(row, zero));
    }
    let mut arrays = [[0; MAX_VECTOR_BYTES]; 3];
    lowest.store_slice(&mut arrays[0][..S::u8s::LEN]);
    highest.store_slice(&mut arrays[1][..S::u8s::LEN]);
    highest_present.store_slice(&mut arrays[2][..S::u8s::LEN]);
    let [lowest, highest, highest_present] = arrays;
    CodeRanges { lowest, highest, highest_present }
}

/// For each lane, the sums over the rows whose code is at most its threshold. The lanes' codes start
/// at `offset` in each row of `gathered`.
#[inline(always)]
fn sum_up_to<S: Simd>(
    simd: S,
    gathered: &[u8],
    offset: usize,
    rows: &PackedRows,
    thresholds: S::i32s,
) -> LaneSums<S> {
    let zero = LaneSums::splat(simd, 0);
    let mut right = zero;
    let pairs = rows.gradients.iter().zip(&rows.hessians_and_counts);
    for (codes, (&gradient, &rest)) in gathered.chunks_exact(S::u8s::LEN).zip(pairs) {
        let goes_right = widen(simd, &codes[offset..]).simd_gt(thresholds);
        right.gradient += goes_right.select(S::i32s::splat(simd, gradient), zero.gradient);
        right.hessian_and_count +=
            goes_right.select(S::u32s::splat(simd, rest), zero.hessian_and_count);
    }
    LaneSums::splat(simd, rows.total).minus(right)
}

/// The first vector of `codes`, as 32-bit integers.
#[inline(always)]
fn widen<S: Simd>(simd: S, codes: &[u8]) -> S::i32s {
    let codes = &codes[..S::i32s::LEN];
    S::i32s::from_fn(simd, |lane| codes[lane].into())
}
