//! The search of one node of a small subtree, with a candidate split in each lane.
//!
//! Ties go to the feature added first, and then to missing values on the right.

use fearless_simd::prelude::*;

use super::rows::{
    COUNT_BITS, MAX_SUBTREE_ROWS, RowMask, RowValues, SubtreeRows, Sums, lanes_in, positions,
};
use crate::rng::Rng;
use crate::split::criterion::{INVALID, mean_difference};

/// The most vectors that a subtree's rows fill, on the narrowest instruction set.
const MAX_VECTORS: usize = MAX_SUBTREE_ROWS / 4;
/// The most candidates that one feature's random threshold makes.
const MAX_RANDOM_CANDIDATES: usize = 3;

/// The best candidate of a node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Choice {
    /// As [`crate::split::criterion`] scores it.
    pub score: f32,
    pub feature: usize,
    pub threshold: i32,
    /// Whether the node has missing values, and they go left.
    pub missing_left: bool,
}

/// Each lane's best candidate so far.
struct Best<S: Simd> {
    scores: S::f32s,
    /// Twice the number of features added before it, plus one if missing values go left.
    orders: S::i32s,
    thresholds: S::i32s,
}

/// Random thresholds that wait to be scored together.
#[derive(Default)]
struct Pending {
    len: usize,
    right_rows: RowValues,
    orders: RowValues,
    thresholds: RowValues,
}

/// `N` bounds the subtree's rows.
pub(crate) struct SubtreeSearch<'a, S: Simd, const N: usize> {
    simd: S,
    rows: &'a SubtreeRows,
    node: RowMask,
    sums: Sums,
    min_rows: i32,
    /// Whether each class is a statistic, in place of the rows' `targets`.
    has_many_classes: bool,
    /// The features that were added, in order.
    features: &'a mut Vec<u32>,
    best: Best<S>,
    pending: Pending,
}

impl<'a, S: Simd, const N: usize> SubtreeSearch<'a, S, N> {
    #[inline(always)]
    pub fn new(
        simd: S,
        rows: &'a SubtreeRows,
        node: RowMask,
        sums: Sums,
        min_rows: usize,
        has_many_classes: bool,
        features: &'a mut Vec<u32>,
    ) -> Self {
        features.clear();
        let zero = S::i32s::splat(simd, 0);
        let best =
            Best { scores: S::f32s::splat(simd, INVALID.into()), orders: zero, thresholds: zero };
        let min_rows = min_rows as i32;
        Self {
            simd,
            rows,
            node,
            sums,
            min_rows,
            has_many_classes,
            features,
            best,
            pending: Pending::default(),
        }
    }

    /// Returns the order of the feature's candidates, and the node's rows in which it is missing.
    #[inline(always)]
    fn add_feature(
        &mut self,
        feature: usize,
        codes: &RowValues,
        missing_code: i32,
    ) -> (i32, RowMask) {
        let order = 2 * self.features.len() as i32;
        self.features.push(feature as u32);
        (order, self.node & codes.equal_to::<S, N>(self.simd, missing_code))
    }

    /// Tries each row's code as a threshold.
    #[inline(always)]
    pub fn add_all_thresholds(&mut self, feature: usize, codes: &RowValues, missing_code: i32) {
        let simd = self.simd;
        let (order, missing) = self.add_feature(feature, codes, missing_code);
        let mut thresholds = [S::i32s::splat(simd, 0); MAX_VECTORS];
        let n_vectors = N.div_ceil(S::i32s::LEN);
        for index in 0..n_vectors {
            thresholds[index] = codes.vector(simd, index * S::i32s::LEN);
        }
        for missing_left in 0..1 + i32::from(missing != 0) {
            // A row that is not summed stays on the left.
            let may_go_right = if missing_left == 1 { self.node & !missing } else { self.node };
            let scores = self.scores(
                n_vectors,
                may_go_right,
                #[inline(always)]
                |position, index| {
                    S::i32s::splat(simd, codes.0[position]).simd_gt(thresholds[index])
                },
            );
            for index in 0..n_vectors {
                let is_own_code = lanes_in(simd, self.node, index * S::i32s::LEN);
                let scores =
                    is_own_code.select(scores[index], S::f32s::splat(simd, INVALID.into()));
                self.best.update(
                    scores,
                    S::i32s::splat(simd, order + missing_left),
                    thresholds[index],
                );
            }
        }
    }

    /// Tries one threshold, drawn uniformly from the codes that the node spans. With missing values
    /// it tries those on both sides, and also alone. The codes must not be constant.
    #[inline(always)]
    pub fn add_random_threshold(
        &mut self,
        feature: usize,
        codes: &RowValues,
        missing_code: i32,
        rng: &mut Rng,
    ) {
        let simd = self.simd;
        let (order, missing) = self.add_feature(feature, codes, missing_code);
        let present = self.node & !missing;
        let (low, high) = (codes.min::<S, N>(simd, present), codes.max::<S, N>(simd, present));
        if low < high {
            let threshold = low + rng.below((high - low) as usize) as i32;
            let right = codes.above::<S, N>(simd, threshold);
            self.pending.push(right, order, threshold);
            if missing != 0 {
                self.pending.push(right & present, order + 1, threshold);
            }
        }
        if missing != 0 {
            self.pending.push(missing, order, high);
        }
        if self.pending.len + MAX_RANDOM_CANDIDATES > MAX_SUBTREE_ROWS {
            self.score_pending();
        }
    }

    /// Scores the candidates that wait, and returns whether any so far has been valid.
    #[inline(always)]
    pub fn score_pending(&mut self) -> bool {
        let (simd, len) = (self.simd, std::mem::take(&mut self.pending.len));
        for start in (0..len).step_by(S::i32s::LEN) {
            let Pending { right_rows, orders, thresholds, .. } = &self.pending;
            let is_used = lanes_in(simd, RowMask::MAX >> (MAX_SUBTREE_ROWS - len), start);
            let right_rows =
                is_used.select(right_rows.vector(simd, start), S::i32s::splat(simd, 0));
            let [scores, ..] = self.scores(
                1,
                self.node,
                #[inline(always)]
                |position, _| (right_rows << (i32::BITS - 1 - position as u32)).simd_lt(0),
            );
            self.best.update(scores, orders.vector(simd, start), thresholds.vector(simd, start));
        }
        self.best.scores.simd_ge(0.0).any_true()
    }

    /// The best candidate, once [`Self::score_pending`] has found a valid one. Ties within a feature
    /// go to the lowest threshold.
    #[inline(always)]
    pub fn choice(&self) -> Choice {
        let Best { scores, orders, thresholds } = self.best;
        let (score, last) = (scores.reduce_max(), S::i32s::splat(self.simd, i32::MAX));
        let orders = scores.simd_eq(score).select(orders, last);
        let order = orders.reduce_min();
        let threshold = orders.simd_eq(order).select(thresholds, last).reduce_min();
        let feature = self.features[order as usize / 2] as usize;
        Choice { score, feature, threshold, missing_left: order % 2 == 1 }
    }

    /// Scores `n_vectors` of candidates. `goes_right` takes a row's position and a vector's index.
    #[inline(always)]
    fn scores(
        &self,
        n_vectors: usize,
        may_go_right: RowMask,
        goes_right: impl Fn(usize, usize) -> S::mask32s,
    ) -> [S::f32s; MAX_VECTORS] {
        let (simd, rows) = (self.simd, self.rows);
        let zero = S::i32s::splat(simd, 0);
        let [mut weights_and_counts, mut targets] = [[zero; MAX_VECTORS]; 2];
        for position in positions(may_go_right) {
            let weight_and_count = S::i32s::splat(simd, rows.weight_and_count(position));
            let target = S::i32s::splat(simd, rows.targets.0[position]);
            for index in 0..n_vectors {
                let is_right = goes_right(position, index);
                weights_and_counts[index] += is_right.select(weight_and_count, zero);
                targets[index] += is_right.select(target, zero);
            }
        }
        let mut scores = [S::f32s::splat(simd, 0.0); MAX_VECTORS];
        let mut weights = [[scores[0]; 2]; MAX_VECTORS];
        for index in 0..n_vectors {
            let right = weights_and_counts[index] >> COUNT_BITS;
            weights[index] =
                [right.to_float(), (S::i32s::splat(simd, self.sums.weight) - right).to_float()];
        }
        if self.has_many_classes {
            let mut remaining = self.node;
            while remaining != 0 {
                let in_class =
                    remaining & rows.labels.equal_to::<S, N>(simd, rows.labels.first(remaining));
                let (mut sums, mut total) = ([zero; MAX_VECTORS], 0);
                for position in positions(in_class) {
                    let weight = rows.weight(position);
                    let added =
                        S::i32s::splat(simd, weight * (may_go_right >> position & 1) as i32);
                    for index in 0..n_vectors {
                        sums[index] += goes_right(position, index).select(added, zero);
                    }
                    total += weight;
                }
                add_statistic(simd, &mut scores[..n_vectors], &sums, total, &weights);
                remaining &= !in_class;
            }
        } else {
            add_statistic(simd, &mut scores[..n_vectors], &targets, self.sums.target, &weights);
        }
        for index in 0..n_vectors {
            let n_right = weights_and_counts[index] & ((1 << COUNT_BITS) - 1);
            let n_left = S::i32s::splat(simd, self.node.count_ones() as i32) - n_right;
            let [right, left] = weights[index];
            let is_valid = n_left.min(n_right).simd_gt(self.min_rows - 1);
            scores[index] = is_valid
                .select(scores[index] / (right * left), S::f32s::splat(simd, INVALID.into()));
        }
        scores
    }
}

/// Adds one statistic's squared difference of means to each score, from its sums on one side.
#[inline(always)]
fn add_statistic<S: Simd>(
    simd: S,
    scores: &mut [S::f32s],
    sums: &[S::i32s],
    total: i32,
    weights: &[[S::f32s; 2]],
) {
    for index in 0..scores.len() {
        let difference = mean_difference(simd, sums[index], total, weights[index]);
        scores[index] += difference * difference;
    }
}

impl<S: Simd> Best<S> {
    #[inline(always)]
    fn update(&mut self, scores: S::f32s, orders: S::i32s, thresholds: S::i32s) {
        // How candidates share lanes depends on the instruction set, so each lane must break ties
        // as the final choice does. Within a lane, orders never decrease.
        let is_lower = orders.simd_eq(self.orders) & thresholds.simd_lt(self.thresholds);
        let is_better = scores.simd_gt(self.scores) | (scores.simd_eq(self.scores) & is_lower);
        self.orders = is_better.select(orders, self.orders);
        self.thresholds = is_better.select(thresholds, self.thresholds);
        self.scores = self.scores.max(scores);
    }
}

impl Pending {
    #[inline(always)]
    fn push(&mut self, right_rows: RowMask, order: i32, threshold: i32) {
        let index = self.len % MAX_SUBTREE_ROWS;
        self.right_rows.0[index] = right_rows as i32;
        self.orders.0[index] = order;
        self.thresholds.0[index] = threshold;
        self.len += 1;
    }
}
