//! The table of candidate splits, and the choice of the best.
//!
//! Ties go to the feature added first, then to missing values on the right, then to the lowest threshold.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::FixedPoint;
use super::criterion::{self, LeftSums};
use super::row_stats::RowStats;
use crate::buffer::{Buffer, SLACK, steps};
use crate::data::Table;

/// A table with this many candidates is scored before it takes more, to stay in the first cache.
const SCORE_AT: usize = 384;
/// The most candidates that a kernel may add at once. With many statistics, as with many classes,
/// it is fewer, so that the table stays small.
const BATCH: usize = 4096;
const SMALL_BATCH: usize = 512;
const MANY_STATISTICS: usize = 32;

/// Which of a feature's codes go left.
#[derive(Clone, Debug)]
pub(crate) enum CodeRule {
    /// Those up to and including this one.
    Threshold(i32),
    /// These go to the side that missing values do not.
    Levels(Vec<i32>),
}

/// A node's best split, in codes.
#[derive(Clone, Debug)]
pub(crate) struct BestSplit {
    /// The fall in weight × impurity.
    pub gain: f64,
    pub feature: usize,
    pub rule: CodeRule,
    pub missing_left: bool,
    /// The rows that go left, if the search counted rows.
    pub n_left: usize,
    /// Their weight, which in boosting is their hessian.
    pub left_weight: f64,
}

/// How to read the thresholds of a run of candidates.
#[derive(Clone, Copy)]
pub(super) enum ThresholdKind {
    /// Codes, in a node where the feature has no missing values. They may be those of two levels.
    Codes,
    /// Codes, with the missing values on the left or not.
    CodesAndMissing { left: bool },
    /// Positions in a run of [`Candidates::orders`], or bit masks over that run.
    Levels { start: u32, len: u32, is_subsets: bool },
}

/// Where a run of candidates came from.
#[derive(Clone, Copy)]
pub(super) struct Source {
    pub feature: u32,
    pub kind: ThresholdKind,
}

impl BestSplit {
    /// The one with the higher gain, or the first of equals.
    pub fn better(first: Option<Self>, second: Option<Self>) -> Option<Self> {
        match (&first, &second) {
            (Some(a), Some(b)) if b.gain <= a.gain => first,
            _ => second.or(first),
        }
    }
}

#[derive(Clone, Copy)]
struct Best {
    score: f64,
    source: Source,
    threshold: i64,
    left_is_heavier: bool,
    n_left: usize,
    left_weight: i64,
}

#[derive(Default)]
pub(super) struct Candidates<F: FixedPoint> {
    len: usize,
    stride: usize,
    /// The thresholds, then each statistic's left sums, `stride` apart.
    table: Buffer<F>,
    scores: Buffer<F::Float>,
    /// Where each run of candidates ends, and where it came from.
    runs: Vec<(usize, Source)>,
    best: Option<Best>,
    /// 1 if the right child's mean must be the higher, −1 if the lower, else 0.
    pub direction: i8,
    /// Each statistic's sum over the missing values, for the feature being added.
    pub missing_sums: Vec<F>,
    /// The codes of categorical features, in the order in which they were cut.
    pub orders: Vec<i32>,
}

/// The free part of the table, where a kernel writes candidates. It may write past the last of them.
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

    /// Sets the first candidate.
    #[inline(always)]
    pub fn put(&mut self, threshold: F, sums: impl IntoIterator<Item = F>) {
        for (row, value) in std::iter::once(threshold).chain(sums).enumerate() {
            *self.table.at_mut(row * self.stride + self.start) = value;
        }
    }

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
    #[inline(always)]
    pub fn start(&mut self, node: &RowStats<F>) {
        let n_statistics = node.statistics.len();
        // An odd number of cache lines, so that the statistics do not compete for one set.
        self.stride = SCORE_AT + 2 * Self::batch(node) + 3 * SLACK;
        self.table.reserve((n_statistics + 1) * self.stride);
        self.scores.reserve(self.stride);
        self.orders.clear();
        self.runs.clear();
        (self.len, self.best, self.direction) = (0, None, 0);
    }

    /// Sets the direction of the candidates to come.
    #[inline(always)]
    pub fn set_direction<S: Simd>(&mut self, simd: S, node: &RowStats<F>, direction: i8) {
        if direction != self.direction {
            self.score_early(simd, node);
            self.direction = direction;
        }
    }

    #[inline(always)]
    pub fn batch(node: &RowStats<F>) -> usize {
        if node.statistics.len() > MANY_STATISTICS { SMALL_BATCH } else { BATCH }
    }

    /// A writer for up to [`Self::batch`] candidates.
    #[inline(always)]
    pub fn writer(&mut self) -> CandidateWriter<'_, F> {
        CandidateWriter { table: &mut self.table, start: self.len, stride: self.stride }
    }

    /// Keeps the first `count` candidates that were written. With missing values, each is tried both ways.
    #[inline(always)]
    pub fn add<S: Simd>(&mut self, simd: S, node: &RowStats<F>, source: Source, count: usize) {
        let ThresholdKind::CodesAndMissing { .. } = source.kind else {
            return self.add_as_given(simd, node, source, count);
        };
        self.len += count;
        self.runs.push((self.len, source));
        self.repeat_with_gaps_left(simd, count);
        let kind = ThresholdKind::CodesAndMissing { left: true };
        self.add_as_given(simd, node, Source { kind, ..source }, count);
    }

    #[inline(always)]
    pub fn add_as_given<S: Simd>(
        &mut self,
        simd: S,
        node: &RowStats<F>,
        source: Source,
        count: usize,
    ) {
        self.len += count;
        self.runs.push((self.len, source));
        if self.len >= SCORE_AT {
            self.score_early(simd, node);
        }
    }

    #[simd]
    fn score_early<S: Simd>(&mut self, simd: S, node: &RowStats<F>) {
        self.score(simd, node);
    }

    #[simd]
    fn repeat_with_gaps_left<S: Simd>(&mut self, simd: S, count: usize) {
        let shifts = std::iter::once(F::default()).chain(self.missing_sums.iter().copied());
        for (row, shift) in shifts.enumerate() {
            let end = row * self.stride + self.len;
            for start in steps(count, F::lanes(simd)) {
                let original: F::Ints<S> = self.table.load(simd, end - count + start);
                self.table.store(end + start, original + shift);
            }
        }
    }

    /// Scores and forgets the candidates so far, and says whether any has been valid.
    #[inline(always)]
    pub fn score<S: Simd>(&mut self, simd: S, node: &RowStats<F>) -> bool {
        let (len, stride, table) = (std::mem::take(&mut self.len), self.stride, &self.table);
        let score = criterion::score(
            simd,
            node,
            LeftSums { table, stride, len, direction: self.direction },
            &mut self.scores,
        );
        let (tie_tolerance, exact) =
            (if F::TIE_TOLERANCE > 0.0 { node.scoring.tie_tolerance } else { 0.0 }, score.into());
        if exact >= 0.0 && self.best.is_none_or(|best| exact > best.score + tie_tolerance) {
            let floor = if F::TIE_TOLERANCE > 0.0 {
                F::narrow((exact - tie_tolerance).max(0.0))
            } else {
                score
            };
            let first = first_at_least::<S, F>(simd, &self.scores, 0..len, floor).unwrap_or(0);
            let (end, source) = self.runs[self.runs.partition_point(|(end, _)| *end <= first)];
            let (mut winner, mut rest) = (first, first + 1..end);
            // A small node's thresholds are in the order of its rows. An exact search must not depend on
            // that order, so it takes the lowest of the tied ones.
            while F::TIE_TOLERANCE > 0.0
                && let Some(tied) = first_at_least::<S, F>(simd, &self.scores, rest, floor)
            {
                winner = if table.at(tied) < table.at(winner) { tied } else { winner };
                rest = tied + 1..end;
            }
            let n_weights = if node.by_class() { node.scoring.n_scored } else { 1 };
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
            self.best = Some(Best {
                score: exact,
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

    /// The best of those scored.
    #[inline(always)]
    pub fn choice(&self, node: &RowStats<F>, table: &Table) -> Option<BestSplit> {
        let Best { score, source, threshold, left_is_heavier, n_left, left_weight } = self.best?;
        let feature = source.feature as usize;
        let (rule, missing_left) = match source.kind {
            ThresholdKind::Codes if table.columns[feature].levels.is_some() => {
                (CodeRule::Levels(vec![left_is_heavier.into()]), left_is_heavier)
            }
            ThresholdKind::Codes => (CodeRule::Threshold(threshold as i32), left_is_heavier),
            ThresholdKind::CodesAndMissing { left } => {
                (CodeRule::Threshold(threshold as i32), left)
            }
            ThresholdKind::Levels { start, len, is_subsets } => {
                let (order, missing_code) = (
                    &self.orders[start as usize..][..len as usize],
                    table.columns[feature].missing_code(),
                );
                let goes_left = |position: usize| {
                    if is_subsets {
                        (threshold >> position) & 1 != 0
                    } else {
                        position as i64 <= threshold
                    }
                };
                let seen = order.iter().position(|&code| code == missing_code);
                let missing_left = seen.map_or(left_is_heavier, goes_left);
                let listed =
                    (0..order.len()).filter(|&position| goes_left(position) != missing_left);
                (CodeRule::Levels(listed.map(|position| order[position]).collect()), missing_left)
            }
        };
        let left_weight = left_weight as f64 / node.scoring.weight_scale;
        Some(BestSplit { gain: node.gain(score), feature, rule, missing_left, n_left, left_weight })
    }
}

#[inline(always)]
fn first_at_least<S: Simd, F: FixedPoint>(
    simd: S,
    scores: &Buffer<F::Float>,
    positions: Range<usize>,
    floor: F::Float,
) -> Option<usize> {
    for start in steps(positions.len(), F::lanes(simd)) {
        let vector: F::Floats<S> = scores.load(simd, positions.start + start);
        let hits = vector.simd_ge(floor).to_bitmask();
        if hits != 0 {
            let position = positions.start + start + hits.trailing_zeros() as usize;
            return (position < positions.end).then_some(position);
        }
    }
    None
}
