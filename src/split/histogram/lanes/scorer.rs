//! Sums with one feature in each lane, and the scoring of their candidate splits.

use fearless_simd::prelude::*;

use super::{LaneChoice, N_CODES, PackedRows};
use crate::split::NodeSearch;
use crate::split::criterion::mean_difference;

/// The two halves of a sum of packed words, for each lane.
#[derive(Clone, Copy)]
pub(super) struct LaneSums<S: Simd> {
    pub gradient: S::i32s,
    pub hessian_and_count: S::u32s,
}

impl<S: Simd> LaneSums<S> {
    #[inline(always)]
    pub fn splat(simd: S, word: i64) -> Self {
        Self {
            gradient: S::i32s::splat(simd, (word >> 32) as i32),
            hessian_and_count: S::u32s::splat(simd, word as u32),
        }
    }

    /// Loads a word for each lane, from the position that [`word_position`] gives.
    #[inline(always)]
    pub fn load(simd: S, words: &[i64]) -> Self {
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
    pub fn plus(self, other: Self) -> Self {
        Self {
            gradient: self.gradient + other.gradient,
            hessian_and_count: self.hessian_and_count + other.hessian_and_count,
        }
    }

    #[inline(always)]
    pub fn minus(self, other: Self) -> Self {
        Self {
            gradient: self.gradient - other.gradient,
            hessian_and_count: self.hessian_and_count - other.hessian_and_count,
        }
    }
}

/// Which of a vector's words a lane gets. The even lanes get the first half, so that loading needs no
/// shuffle.
#[inline(always)]
pub(super) fn word_position<S: Simd>(lane: usize) -> usize {
    (lane % 2 * S::i64s::LEN + lane / 2) % S::i32s::LEN
}

/// Scores one candidate in each lane, and keeps each lane's best.
#[derive(Clone, Copy)]
pub(super) struct LaneScorer<S: Simd> {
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
    pub fn new(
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
    pub fn try_candidates(&mut self, left: LaneSums<S>, thresholds: S::i32s) {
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
    pub fn update(&self, best: &mut Option<LaneChoice>, slot_of: impl Fn(usize) -> usize) {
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
