//! The table of candidate splits, and the choice of the best.
//!
//! A kernel writes a feature's candidates through a [`CandidateWriter`]. The candidates of several
//! features collect in the table and are scored together, which fills whole vectors even when each
//! feature has only a few.
//!
//! Ties go to the feature added first, then to missing values on the right, then to the lowest
//! threshold.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::FixedPoint;
use super::criterion::{self, LeftSums};
use super::row_stats::RowStats;
use crate::buffer::{Buffer, SLACK, steps};
use crate::data::Table;

/// Once the table has this many candidates, it is scored and emptied, to stay in the L1 cache.
const MAX_UNSCORED: usize = 384;
/// The most candidates that a kernel may add at once.
const BATCH: usize = 4096;
/// The same limit for a node with over [`MANY_STATISTICS`], which keeps the table small.
const SMALL_BATCH: usize = 512;
const MANY_STATISTICS: usize = 32;

/// Which of a feature's codes go left.
#[derive(Clone, Debug)]
pub(crate) enum CodeRule {
    /// The codes up to and including this one go left.
    Threshold(i32),
    /// The listed codes go to one side. All others go to the other side, with the missing values.
    Levels(Vec<i32>),
}

/// A node's best split, in codes.
#[derive(Clone, Debug)]
pub(crate) struct BestSplit {
    /// The decrease in weight × impurity.
    pub gain: f64,
    pub feature: usize,
    pub rule: CodeRule,
    pub missing_left: bool,
    /// The number of rows that go left, or zero if the search did not count rows.
    pub n_left: usize,
    /// The weight of the rows that go left, which in boosting is the sum of their hessians.
    pub left_weight: f64,
}

/// How to read the thresholds of a run of candidates.
#[derive(Clone, Copy)]
pub(super) enum ThresholdKind {
    /// The thresholds are codes, and the feature has no missing values in this node. A categorical
    /// feature with only two levels is also searched this way.
    Codes,
    /// The thresholds are codes, and `left` says where the missing values go.
    CodesAndMissing { left: bool },
    /// The thresholds refer to the `len` levels at `start` in [`Candidates::orders`]. Each is the
    /// position of the last level that goes left or, if `is_subsets`, a bit mask of those that do.
    Levels { start: u32, len: u32, is_subsets: bool },
}

/// The feature that a run of candidates belongs to, and the meaning of their thresholds.
#[derive(Clone, Copy)]
pub(super) struct Source {
    pub feature: u32,
    pub kind: ThresholdKind,
}

/// Consecutive candidates in the table that have the same source.
#[derive(Clone, Copy)]
struct Run {
    end: usize,
    source: Source,
}

impl BestSplit {
    /// The split with the higher gain. A tie goes to `first`.
    pub fn better(first: Option<Self>, second: Option<Self>) -> Option<Self> {
        match (&first, &second) {
            (Some(a), Some(b)) if b.gain <= a.gain => first,
            _ => second.or(first),
        }
    }
}

/// The best candidate scored so far, in quantized units.
#[derive(Clone, Copy)]
struct BestCandidate {
    score: f64,
    source: Source,
    threshold: i64,
    left_is_heavier: bool,
    n_left: usize,
    left_weight: i64,
}

/// The candidates that wait to be scored, and the best of those already scored.
#[derive(Default)]
pub(super) struct Candidates<F: FixedPoint> {
    len: usize,
    stride: usize,
    /// A row of thresholds, then a row of left sums for each statistic. Rows start `stride` apart.
    table: Buffer<F>,
    scores: Buffer<F::Float>,
    runs: Vec<Run>,
    best: Option<BestCandidate>,
    /// The monotone constraint: 1 if the right child's mean must be higher, −1 if lower, else 0.
    pub direction: i8,
    /// Each statistic's sum over the missing values, for the feature being added.
    pub missing_sums: Vec<F>,
    /// The codes of each categorical feature's levels, in the order that its thresholds refer to.
    pub orders: Vec<i32>,
}

/// The free part of the table, where a kernel writes candidates. It may write past the last
/// candidate, so that it can store whole vectors.
pub(super) struct CandidateWriter<'a, F> {
    table: &'a mut Buffer<F>,
    start: usize,
    stride: usize,
}

impl<F: FixedPoint> CandidateWriter<'_, F> {
    #[inline(always)]
    pub fn thresholds(&mut self) -> &mut [F] {
        &mut self.table[self.start..]
    }

    #[inline(always)]
    pub fn sums(&mut self, statistic: usize) -> &mut [F] {
        &mut self.table[(statistic + 1) * self.stride + self.start..]
    }

    /// Writes a single candidate.
    #[inline(always)]
    pub fn put(&mut self, threshold: F, sums: impl IntoIterator<Item = F>) {
        for (row, value) in std::iter::once(threshold).chain(sums).enumerate() {
            *self.table.at_mut(row * self.stride + self.start) = value;
        }
    }

    /// The left sums of the first three statistics, for `len` candidates.
    #[inline(always)]
    pub fn three_sums(&mut self, len: usize) -> [&mut [F]; 3] {
        let (first, rest) = self.table[self.stride + self.start..].split_at_mut(self.stride);
        let (second, third) = rest.split_at_mut(self.stride);
        [&mut first[..len], &mut second[..len], &mut third[..len]]
    }

    #[inline(always)]
    pub fn store_thresholds<S: Simd>(&mut self, start: usize, thresholds: F::Ints<S>) {
        self.table.store(self.start + start, thresholds);
    }

    #[inline(always)]
    pub fn store_sums<S: Simd>(&mut self, statistic: usize, start: usize, sums: F::Ints<S>) {
        self.table.store((statistic + 1) * self.stride + self.start + start, sums);
    }
}

impl<F: FixedPoint> Candidates<F> {
    /// Empties the table, and sizes it for a node.
    #[inline(always)]
    pub fn start(&mut self, node: &RowStats<F>) {
        let n_statistics = node.statistics.len();
        // A batch is stored twice if it has missing values. The padding keeps the rows of the table
        // from competing for the same cache sets.
        self.stride = MAX_UNSCORED + 2 * Self::batch(node) + 3 * SLACK;
        self.table.reserve((n_statistics + 1) * self.stride);
        self.scores.reserve(self.stride);
        self.orders.clear();
        self.runs.clear();
        self.len = 0;
        self.best = None;
        self.direction = 0;
    }

    /// Sets the monotone constraint of the candidates that are added next.
    #[inline(always)]
    pub fn set_direction<S: Simd>(&mut self, simd: S, node: &RowStats<F>, direction: i8) {
        if direction != self.direction {
            self.score_early(simd, node);
            self.direction = direction;
        }
    }

    /// The most candidates that a kernel may add at once in this node.
    #[inline(always)]
    pub fn batch(node: &RowStats<F>) -> usize {
        if node.statistics.len() > MANY_STATISTICS { SMALL_BATCH } else { BATCH }
    }

    /// A writer for up to [`Self::batch`] candidates.
    #[inline(always)]
    pub fn writer(&mut self) -> CandidateWriter<'_, F> {
        CandidateWriter { table: &mut self.table, start: self.len, stride: self.stride }
    }

    /// Keeps the first `count` candidates that were written. If there are missing values, each
    /// candidate is tried with them on the right and on the left.
    #[inline(always)]
    pub fn add<S: Simd>(&mut self, simd: S, node: &RowStats<F>, source: Source, count: usize) {
        let ThresholdKind::CodesAndMissing { .. } = source.kind else {
            return self.add_as_given(simd, node, source, count);
        };
        self.len += count;
        self.runs.push(Run { end: self.len, source });
        self.repeat_with_missing_left(simd, count);
        let kind = ThresholdKind::CodesAndMissing { left: true };
        self.add_as_given(simd, node, Source { kind, ..source }, count);
    }

    /// Keeps the first `count` candidates that were written, without moving any missing values.
    #[inline(always)]
    pub fn add_as_given<S: Simd>(
        &mut self,
        simd: S,
        node: &RowStats<F>,
        source: Source,
        count: usize,
    ) {
        self.len += count;
        self.runs.push(Run { end: self.len, source });
        if self.len >= MAX_UNSCORED {
            self.score_early(simd, node);
        }
    }

    /// Calls [`Self::score`] without inlining it into each kernel.
    #[simd]
    fn score_early<S: Simd>(&mut self, simd: S, node: &RowStats<F>) {
        self.score(simd, node);
    }

    /// Writes a copy of the last `count` candidates, with the missing values added to the left
    /// sums.
    #[simd]
    fn repeat_with_missing_left<S: Simd>(&mut self, simd: S, count: usize) {
        let offsets = std::iter::once(F::default()).chain(self.missing_sums.iter().copied());
        for (row, offset) in offsets.enumerate() {
            let end = row * self.stride + self.len;
            for start in steps(count, F::lanes(simd)) {
                let original: F::Ints<S> = self.table.load(simd, end - count + start);
                self.table.store(end + start, original + offset);
            }
        }
    }

    /// Scores the candidates in the table, keeps the best and empties the table. Returns whether
    /// any candidate since [`Self::start`] has been valid.
    #[inline(always)]
    pub fn score<S: Simd>(&mut self, simd: S, node: &RowStats<F>) -> bool {
        let len = std::mem::take(&mut self.len);
        let (table, stride) = (&self.table, self.stride);
        let score = criterion::score(
            simd,
            node,
            LeftSums { table, stride, len, direction: self.direction },
            &mut self.scores,
        );
        let tie_tolerance = if F::TIE_TOLERANCE > 0.0 { node.scoring.tie_tolerance } else { 0.0 };
        let highest: f64 = score.into();
        if highest >= 0.0 && self.best.is_none_or(|best| highest > best.score + tie_tolerance) {
            let min_score = if F::TIE_TOLERANCE > 0.0 {
                F::to_score((highest - tie_tolerance).max(0.0))
            } else {
                score
            };
            let first = first_at_least::<S, F>(simd, &self.scores, 0..len, min_score).unwrap_or(0);
            let Run { end, source } = self.runs[self.runs.partition_point(|run| run.end <= first)];
            let mut winner = first;
            let mut rest = first + 1..end;
            // A small node's thresholds are in the order of its rows. An exact search must not
            // depend on that order, so it takes the lowest of the tied thresholds.
            while F::TIE_TOLERANCE > 0.0
                && let Some(tied) = first_at_least::<S, F>(simd, &self.scores, rest, min_score)
            {
                winner = if table.at(tied) < table.at(winner) { tied } else { winner };
                rest = tied + 1..end;
            }
            let n_weights = if node.has_classes() { node.scoring.n_scored } else { 1 };
            let weights =
                steps(n_weights, 1).map(|statistic| table.at((statistic + 1) * stride + winner));
            let on_left = weights.fold(F::default(), |sum, weight| sum + weight);
            let mut left_is_heavier =
                on_left + node.scoring.l2 > node.scoring.weight - on_left - node.scoring.l2;
            let mut n_left = 0;
            if let Some(rows) = node.statistics.get(node.scoring.n_scored) {
                n_left = table.at((node.scoring.n_scored + 1) * stride + winner).as_() as usize;
                if node.scoring.heavier_by_rows {
                    left_is_heavier = 2 * n_left > rows.total.as_() as usize;
                }
            }
            let threshold = table.at(winner).as_();
            let left_weight = on_left.as_();
            self.best = Some(BestCandidate {
                score: highest,
                source,
                threshold,
                left_is_heavier,
                n_left,
                left_weight,
            });
        }
        self.runs.clear();
        self.best.is_some()
    }

    /// The best of the candidates that have been scored.
    #[inline(always)]
    pub fn best_split(&self, node: &RowStats<F>, table: &Table) -> Option<BestSplit> {
        let BestCandidate { score, source, threshold, left_is_heavier, n_left, left_weight } =
            self.best?;
        let feature = source.feature as usize;
        let (rule, missing_left) = match source.kind {
            // Of two levels, list the one in the lighter child. Code 0 is the left child's.
            ThresholdKind::Codes if table.columns[feature].levels.is_some() => {
                (CodeRule::Levels(vec![left_is_heavier.into()]), left_is_heavier)
            }
            ThresholdKind::Codes => (CodeRule::Threshold(threshold as i32), left_is_heavier),
            ThresholdKind::CodesAndMissing { left } => {
                (CodeRule::Threshold(threshold as i32), left)
            }
            ThresholdKind::Levels { start, len, is_subsets } => {
                let order = &self.orders[start as usize..][..len as usize];
                let missing_code = table.columns[feature].missing_code();
                let goes_left = |position: usize| {
                    if is_subsets {
                        (threshold >> position) & 1 != 0
                    } else {
                        position as i64 <= threshold
                    }
                };
                let missing_position = order.iter().position(|&code| code == missing_code);
                let missing_left = missing_position.map_or(left_is_heavier, goes_left);
                let listed =
                    (0..order.len()).filter(|&position| goes_left(position) != missing_left);
                (CodeRule::Levels(listed.map(|position| order[position]).collect()), missing_left)
            }
        };
        let left_weight = left_weight as f64 / node.scoring.weight_scale;
        Some(BestSplit { gain: node.gain(score), feature, rule, missing_left, n_left, left_weight })
    }
}

/// The first of `positions` whose score is at least `min_score`.
#[inline(always)]
fn first_at_least<S: Simd, F: FixedPoint>(
    simd: S,
    scores: &Buffer<F::Float>,
    positions: Range<usize>,
    min_score: F::Float,
) -> Option<usize> {
    for start in steps(positions.len(), F::lanes(simd)) {
        let vector: F::Floats<S> = scores.load(simd, positions.start + start);
        let hits = vector.simd_ge(min_score).to_bitmask();
        if hits != 0 {
            let position = positions.start + start + hits.trailing_zeros() as usize;
            return (position < positions.end).then_some(position);
        }
    }
    None
}
