//! The table of candidate splits, and the choice of the best.
//!
//! Ties go to the feature offered first, then to gaps on the right, then to the lowest cut.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::Fixed;
use super::gain::{self, LeftSums};
use super::points::Points;
use crate::buffer::{Buffer, SLACK, steps};
use crate::data::Table;

/// A table with this many candidates is scored before it takes more, to stay in the first cache.
const SCORE_AT: usize = 384;
/// The most candidates that a kernel may add at once, with few channels and with many.
const BATCH: [usize; 2] = [4096, 512];

/// Which of a feature's codes go left.
#[derive(Clone, Debug)]
pub(crate) enum Test {
    /// Those up to and including this one.
    Cut(i32),
    /// These go to the side that missing values do not.
    Levels(Vec<i32>),
}

/// A node's best split, in codes.
#[derive(Clone, Debug)]
pub(crate) struct Choice {
    /// The fall in weight × impurity.
    pub gain: f64,
    pub feature: usize,
    pub test: Test,
    pub missing_left: bool,
    /// The rows that go left, if the search counted rows.
    pub n_left: usize,
    /// Their weight, which in boosting is their hessian.
    pub left_weight: f64,
}

/// What the cuts of a run of candidates mean.
#[derive(Clone, Copy)]
pub(super) enum Meaning {
    /// Codes, in a node where the feature has no gaps. They may be those of two levels.
    Codes,
    /// Codes, with the gaps on the left or not.
    CodesAndGaps { left: bool },
    /// Places in a run of [`Candidates::orders`], or bit masks over that run.
    Levels { start: u32, len: u32, masks: bool },
}

#[derive(Clone, Copy)]
pub(super) struct Source {
    pub feature: u32,
    pub meaning: Meaning,
}

#[derive(Clone, Copy)]
struct Best {
    score: f64,
    source: Source,
    cut: i64,
    left_is_heavier: bool,
    n_left: usize,
    left_weight: i64,
}

#[derive(Default)]
pub(super) struct Candidates<F: Fixed> {
    len: usize,
    stride: usize,
    /// The cuts, then each channel's left sums, `stride` apart.
    table: Buffer<F>,
    scores: Buffer<F::Float>,
    /// Where each run of candidates ends, and where it came from.
    runs: Vec<(usize, Source)>,
    best: Option<Best>,
    /// 1 if the right child's mean must be the higher, −1 if the lower, else 0.
    pub direction: i8,
    /// Each channel's sum over the gaps, for the feature being added.
    pub gap_sums: Vec<F>,
    /// The codes of categorical features, in the order in which they were cut.
    pub orders: Vec<i32>,
}

/// Room for a kernel's candidates. It may write past the last into the slack.
pub(super) struct Room<'a, F> {
    table: &'a mut Buffer<F>,
    start: usize,
    stride: usize,
}

impl<F: Fixed> Room<'_, F> {
    #[inline(always)]
    pub fn cuts(&mut self) -> &mut [F] {
        &mut self.table[self.start..]
    }

    #[inline(always)]
    pub fn sums(&mut self, channel: usize) -> &mut [F] {
        &mut self.table[(channel + 1) * self.stride + self.start..]
    }

    /// Sets the first candidate.
    #[inline(always)]
    pub fn put(&mut self, cut: F, sums: impl IntoIterator<Item = F>) {
        for (row, amount) in std::iter::once(cut).chain(sums).enumerate() {
            *self.table.at_mut(row * self.stride + self.start) = amount;
        }
    }

    #[inline(always)]
    pub fn three_sums(&mut self, len: usize) -> [&mut [F]; 3] {
        let (first, rest) = self.table[self.stride + self.start..].split_at_mut(self.stride);
        let (second, third) = rest.split_at_mut(self.stride);
        [&mut first[..len], &mut second[..len], &mut third[..len]]
    }

    #[inline(always)]
    pub fn store_cuts<S: Simd>(&mut self, start: usize, cuts: F::Ints<S>) {
        self.table.store(self.start + start, cuts);
    }

    #[inline(always)]
    pub fn store_sums<S: Simd>(&mut self, channel: usize, start: usize, sums: F::Ints<S>) {
        self.table.store((channel + 1) * self.stride + self.start + start, sums);
    }
}

impl<F: Fixed> Candidates<F> {
    #[inline(always)]
    pub fn start(&mut self, node: &Points<F>) {
        let n_channels = node.channels.len();
        // An odd number of cache lines, so that the channels do not compete for one set.
        self.stride = SCORE_AT + 2 * Self::batch(node) + 3 * SLACK;
        self.table.make_room((n_channels + 1) * self.stride);
        self.scores.make_room(self.stride);
        self.orders.clear();
        self.runs.clear();
        (self.len, self.best, self.direction) = (0, None, 0);
    }

    /// Sets the direction of the candidates to come.
    #[inline(always)]
    pub fn direct<S: Simd>(&mut self, simd: S, node: &Points<F>, direction: i8) {
        if direction != self.direction {
            self.score_early(simd, node);
            self.direction = direction;
        }
    }

    #[inline(always)]
    pub fn batch(node: &Points<F>) -> usize {
        BATCH[usize::from(node.channels.len() > 32)]
    }

    /// Room for up to [`Self::batch`] candidates.
    #[inline(always)]
    pub fn room(&mut self) -> Room<'_, F> {
        Room { table: &mut self.table, start: self.len, stride: self.stride }
    }

    /// Keeps the first `count` candidates in the room. With gaps, each is tried both ways.
    #[inline(always)]
    pub fn add<S: Simd>(&mut self, simd: S, node: &Points<F>, source: Source, count: usize) {
        let Meaning::CodesAndGaps { .. } = source.meaning else {
            return self.add_as_given(simd, node, source, count);
        };
        self.len += count;
        self.runs.push((self.len, source));
        self.repeat_with_gaps_left(simd, count);
        let meaning = Meaning::CodesAndGaps { left: true };
        self.add_as_given(simd, node, Source { meaning, ..source }, count);
    }

    #[inline(always)]
    pub fn add_as_given<S: Simd>(
        &mut self,
        simd: S,
        node: &Points<F>,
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
    fn score_early<S: Simd>(&mut self, simd: S, node: &Points<F>) {
        self.score(simd, node);
    }

    #[simd]
    fn repeat_with_gaps_left<S: Simd>(&mut self, simd: S, count: usize) {
        let shifts = std::iter::once(F::default()).chain(self.gap_sums.iter().copied());
        for (row, shift) in shifts.enumerate() {
            let end = row * self.stride + self.len;
            for start in steps(count, F::lanes(simd)) {
                let original: F::Ints<S> = self.table.load(simd, end - count + start);
                self.table.store(end + start, original + shift);
            }
        }
    }

    /// Scores and forgets the candidates so far, and says whether any has been legal.
    #[inline(always)]
    pub fn score<S: Simd>(&mut self, simd: S, node: &Points<F>) -> bool {
        let (len, stride, table) = (std::mem::take(&mut self.len), self.stride, &self.table);
        let score = gain::score(
            simd,
            node,
            LeftSums { table, stride, len, direction: self.direction },
            &mut self.scores,
        );
        let (tie, exact) = (if F::TIE > 0.0 { node.scoring.tie } else { 0.0 }, score.into());
        if exact >= 0.0 && self.best.is_none_or(|best| exact > best.score + tie) {
            let floor = if F::TIE > 0.0 { F::narrow((exact - tie).max(0.0)) } else { score };
            let first = first_at_least::<S, F>(simd, &self.scores, 0..len, floor).unwrap_or(0);
            let (end, source) = self.runs[self.runs.partition_point(|(end, _)| *end <= first)];
            let (mut winner, mut rest) = (first, first + 1..end);
            // A small node's cuts are in the order of its rows. Only an exact search minds that.
            while F::TIE > 0.0
                && let Some(tied) = first_at_least::<S, F>(simd, &self.scores, rest, floor)
            {
                winner = if table.at(tied) < table.at(winner) { tied } else { winner };
                rest = tied + 1..end;
            }
            let n_weights = if node.by_class() { node.scoring.n_statistics } else { 1 };
            let weights =
                steps(n_weights, 1).map(|channel| table.at((channel + 1) * stride + winner));
            let on_left = weights.fold(F::default(), |sum, weight| sum + weight);
            let mut left_is_heavier =
                on_left + node.scoring.l2 > node.scoring.weight - on_left - node.scoring.l2;
            let mut n_left = 0;
            if let Some(rows) = node.channels.get(node.scoring.n_statistics) {
                n_left = table.at((node.scoring.n_statistics + 1) * stride + winner).as_() as usize;
                if node.scoring.heavier_by_rows {
                    left_is_heavier = 2 * n_left > rows.total.as_() as usize;
                }
            }
            let cut = table.at(winner).as_();
            let left_weight = on_left.as_();
            self.best =
                Some(Best { score: exact, source, cut, left_is_heavier, n_left, left_weight });
        }
        self.runs.clear();
        self.best.is_some()
    }

    /// The best of those scored.
    #[inline(always)]
    pub fn choice(&self, node: &Points<F>, table: &Table) -> Option<Choice> {
        let Best { score, source, cut, left_is_heavier, n_left, left_weight } = self.best?;
        let feature = source.feature as usize;
        let (test, missing_left) = match source.meaning {
            Meaning::Codes if table.columns[feature].levels.is_some() => {
                (Test::Levels(vec![left_is_heavier.into()]), left_is_heavier)
            }
            Meaning::Codes => (Test::Cut(cut as i32), left_is_heavier),
            Meaning::CodesAndGaps { left } => (Test::Cut(cut as i32), left),
            Meaning::Levels { start, len, masks } => {
                let (order, gap) =
                    (&self.orders[start as usize..][..len as usize], table.columns[feature].gap());
                let goes_left = |place: usize| {
                    if masks { (cut >> place) & 1 != 0 } else { place as i64 <= cut }
                };
                let seen = order.iter().position(|&code| code == gap);
                let missing_left = seen.map_or(left_is_heavier, goes_left);
                let listed = (0..order.len()).filter(|&place| goes_left(place) != missing_left);
                (Test::Levels(listed.map(|place| order[place]).collect()), missing_left)
            }
        };
        let left_weight = left_weight as f64 / node.scoring.weight_scale;
        Some(Choice { gain: node.gain(score), feature, test, missing_left, n_left, left_weight })
    }
}

#[inline(always)]
fn first_at_least<S: Simd, F: Fixed>(
    simd: S,
    scores: &Buffer<F::Float>,
    places: Range<usize>,
    floor: F::Float,
) -> Option<usize> {
    for start in steps(places.len(), F::lanes(simd)) {
        let vector: F::Floats<S> = scores.load(simd, places.start + start);
        let hits = vector.simd_ge(floor).to_bitmask();
        if hits != 0 {
            let place = places.start + start + hits.trailing_zeros() as usize;
            return (place < places.end).then_some(place);
        }
    }
    None
}
