//! The table of candidate splits, and the choice of the best.
//!
//! Ties go to the feature offered first, then to gaps on the right, then to the lowest cut.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::Fixed;
use super::gain::{self, LeftSums};
use super::points::{Points, WEIGHTS};
use crate::simd::{SLACK, load, starts, store};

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
}

/// What the cuts of a run of candidates mean.
#[derive(Clone, Copy)]
pub(super) enum Meaning {
    /// Codes, in a node where the feature has no gaps.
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
}

#[derive(Default)]
pub(super) struct Candidates<F: Fixed> {
    len: usize,
    stride: usize,
    /// The cuts, then each channel's left sums, `stride` apart.
    table: Vec<F>,
    scores: Vec<F::Float>,
    /// Where each run of candidates ends, and where it came from.
    runs: Vec<(usize, Source)>,
    best: Option<Best>,
    /// Each channel's sum over the gaps, for the feature being added.
    pub gap_sums: Vec<F>,
    /// The codes of categorical features, in the order in which they were cut.
    pub orders: Vec<i32>,
}

/// Room for a kernel's candidates. It may write past the last into the slack.
pub(super) struct Room<'a, F> {
    table: &'a mut [F],
    stride: usize,
}

impl<F> Room<'_, F> {
    #[inline(always)]
    pub fn cuts(&mut self) -> &mut [F] {
        self.table
    }

    #[inline(always)]
    pub fn sums(&mut self, channel: usize) -> &mut [F] {
        &mut self.table[(channel + 1) * self.stride..]
    }

    #[inline(always)]
    pub fn first_two_sums(&mut self) -> (&mut [F], &mut [F]) {
        self.table[self.stride..].split_at_mut(self.stride)
    }
}

impl<F: Fixed> Candidates<F> {
    #[inline(always)]
    pub fn start(&mut self, node: &Points<F>) {
        let n_channels = node.channels.len();
        // An odd number of cache lines, so that the channels do not compete for one set.
        self.stride = SCORE_AT + 2 * Self::batch(node) + 3 * SLACK;
        if self.table.len() < (n_channels + 1) * self.stride {
            self.table = vec![F::default(); (n_channels + 1) * self.stride];
            self.scores.resize(SCORE_AT + 2 * BATCH[0] + SLACK, Default::default());
        }
        self.orders.clear();
        self.best = None;
    }

    #[inline(always)]
    pub fn batch(node: &Points<F>) -> usize {
        BATCH[usize::from(node.channels.len() > 32)]
    }

    /// Room for up to [`Self::batch`] candidates.
    #[inline(always)]
    pub fn room(&mut self) -> Room<'_, F> {
        Room { table: &mut self.table[self.len..], stride: self.stride }
    }

    /// Keeps the first `count` candidates in the room. With gaps, each is tried both ways.
    #[inline(always)]
    pub fn add<S: Simd>(&mut self, simd: S, node: &Points<F>, source: Source, count: usize) {
        self.len += count;
        self.runs.push((self.len, source));
        if let Meaning::CodesAndGaps { .. } = source.meaning {
            self.repeat_with_gaps_left(simd, source, count);
        }
        if self.len >= SCORE_AT {
            self.score(simd, node);
        }
    }

    #[simd]
    fn repeat_with_gaps_left<S: Simd>(&mut self, simd: S, source: Source, count: usize) {
        let shifts = std::iter::once(F::default()).chain(self.gap_sums.iter().copied());
        for (items, shift) in self.table.chunks_mut(self.stride).zip(shifts) {
            for start in starts::<S, F::Ints<S>>(count) {
                let original: F::Ints<S> = load(simd, items, self.len - count + start);
                store(original + shift, items, self.len + start);
            }
        }
        self.len += count;
        let meaning = Meaning::CodesAndGaps { left: true };
        self.runs.push((self.len, Source { meaning, ..source }));
    }

    /// Scores and forgets the candidates so far, and says whether any has been legal.
    #[simd]
    pub fn score<S: Simd>(&mut self, simd: S, node: &Points<F>) -> bool {
        let (len, stride) = (std::mem::take(&mut self.len), self.stride);
        let (cuts, sums) = self.table.split_at_mut(stride);
        for channel in 0..node.channels.len() {
            store(F::Ints::<S>::splat(simd, F::default()), sums, channel * stride + len);
        }
        let left = LeftSums { sums, stride, len };
        let score: f64 = gain::score(simd, node, left, &mut self.scores).into();
        let tie = node.scoring.tie;
        if score >= 0.0 && self.best.is_none_or(|best| score > best.score + tie) {
            let floor = F::narrow((score - tie).max(0.0));
            let first = first_at_least::<S, F>(simd, &self.scores, 0..len, floor);
            let first = first.expect("the highest score is among them");
            let (end, source) = self.runs[self.runs.partition_point(|(end, _)| *end <= first)];
            let (mut winner, mut rest) = (first, first + 1..end);
            while let Some(tied) = first_at_least::<S, F>(simd, &self.scores, rest, floor) {
                winner = if cuts[tied] < cuts[winner] { tied } else { winner };
                rest = tied + 1..end;
            }
            let weights = node.channels.iter().enumerate().filter(|(_, c)| c.layer == WEIGHTS);
            let on_left = weights.fold(F::default(), |sum, (c, _)| sum + sums[c * stride + winner]);
            let left_is_heavier = on_left > node.scoring.weight - on_left;
            self.best = Some(Best { score, source, cut: cuts[winner].as_(), left_is_heavier });
        }
        self.runs.clear();
        self.best.is_some()
    }

    /// The best of those scored. `gap_of` gives a feature's code for a missing value.
    #[inline(always)]
    pub fn choice(&self, node: &Points<F>, gap_of: impl FnOnce(usize) -> i32) -> Option<Choice> {
        let Best { score, source, cut, left_is_heavier } = self.best?;
        let feature = source.feature as usize;
        let (test, missing_left) = match source.meaning {
            Meaning::Codes => (Test::Cut(cut as i32), left_is_heavier),
            Meaning::CodesAndGaps { left } => (Test::Cut(cut as i32), left),
            Meaning::Levels { start, len, masks } => {
                let (order, gap) =
                    (&self.orders[start as usize..][..len as usize], gap_of(feature));
                let goes_left = |place: usize| {
                    if masks { (cut >> place) & 1 != 0 } else { place as i64 <= cut }
                };
                let seen = order.iter().position(|&code| code == gap);
                let missing_left = seen.map_or(left_is_heavier, goes_left);
                let listed = (0..order.len()).filter(|&place| goes_left(place) != missing_left);
                (Test::Levels(listed.map(|place| order[place]).collect()), missing_left)
            }
        };
        Some(Choice { gain: score * node.scoring.unit, feature, test, missing_left })
    }
}

#[inline(always)]
fn first_at_least<S: Simd, F: Fixed>(
    simd: S,
    scores: &[F::Float],
    places: Range<usize>,
    floor: F::Float,
) -> Option<usize> {
    for start in starts::<S, F::Floats<S>>(places.len()) {
        let vector: F::Floats<S> = load(simd, scores, places.start + start);
        let hits = vector.simd_ge(floor).to_bitmask();
        if hits != 0 {
            let place = places.start + start + hits.trailing_zeros() as usize;
            return (place < places.end).then_some(place);
        }
    }
    None
}
