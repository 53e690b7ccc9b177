//! The search of one node: for each feature, gather its codes and choose the kernel that suits.

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::candidates::{Candidates, Choice, Meaning, Source};
use super::levels::{Levels, MOST_FOR_ALL_SUBSETS};
use super::sums::{self, Grid};
use super::{Fixed, Points};
use crate::data::sort::{self, bit_length};
use crate::data::{Sparse, Table};
use crate::model::Criterion;
use crate::rng::Rng;
use crate::simd::{load, make_room, starts, store};

// These decide which thresholds a bucketed search tries, so none may depend on the CPU.
/// Up to this many points, a feature's range is not even worth finding.
const TINY: usize = 8;
/// Up to this many points, every threshold is tried.
const SMALL: usize = 24;
const LEAST_BUCKETS: usize = 32;

/// Which thresholds of a feature are tried.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Thresholds {
    /// Every one.
    All,
    /// In a large node, at most this many, evenly spread over the ranks that the node spans.
    Bucketed(usize),
    /// One, drawn uniformly from the node's range of values.
    Random,
}

/// The buffers of one thread's search.
pub(crate) struct Search<F: Fixed> {
    feature: FeatureSearch<F>,
    codes: Vec<i32>,
    /// For sparse columns: the place in the node of each row that is in it.
    place_of: Vec<u32>,
    places_are_known: bool,
    others: Vec<(usize, i32)>,
    condensed: Points<F>,
}

/// The part that works on gathered codes.
struct FeatureSearch<F: Fixed> {
    thresholds: Thresholds,
    candidates: Candidates<F>,
    levels: Levels,
    sorted: Vec<u64>,
    spare: Vec<u64>,
}

impl<F: Fixed> Search<F> {
    pub fn new(criterion: Criterion, thresholds: Thresholds) -> Self {
        let (candidates, levels, sorted, spare, codes, place_of, others) = Default::default();
        let feature = FeatureSearch { thresholds, candidates, levels, sorted, spare };
        let condensed = Points::new(criterion);
        Self { feature, codes, place_of, places_are_known: false, others, condensed }
    }

    #[inline(always)]
    pub fn start(&mut self, node: &Points<F>) {
        make_room(&mut self.codes, node.len);
        self.feature.candidates.start(node);
        self.places_are_known = false;
    }

    /// Adds a feature's candidates.
    #[inline(always)]
    pub fn offer<S: Simd>(
        &mut self,
        simd: S,
        (table, rows, node): (&Table, &[u32], &Points<F>),
        feature: usize,
        rng: &mut Rng,
    ) {
        let column = &table.columns[feature];
        let points = match &column.sparse {
            Some(sparse) if sparse.others.len() < rows.len() => {
                if !self.condense(table, rows, node, sparse) {
                    return;
                }
                &self.condensed
            }
            _ => {
                table.codes(column, rows.len()).gather(rows, &mut self.codes);
                node
            }
        };
        let (search, codes) = (&mut self.feature, &mut self.codes[..]);
        let source = Source { feature: feature as u32, meaning: Meaning::Codes };
        let is_plain = !column.has_gaps && column.sparse.is_none();
        if column.levels.is_some() {
            search.offer_levels(simd, points, codes, source, column.largest, rng);
        } else if points.len <= TINY && is_plain && search.thresholds != Thresholds::Random {
            sums::by_comparing(simd, points, codes, None, search.candidates.room());
            search.candidates.add(simd, points, source, points.len);
        } else {
            search.offer_ordered(simd, points, codes, source, column.gap(), rng);
        }
    }

    /// Scores what has been offered, and says whether any split is legal.
    #[inline(always)]
    pub fn has_split<S: Simd>(&mut self, simd: S, node: &Points<F>) -> bool {
        self.feature.candidates.score(simd, node)
    }

    /// The best split that [`Self::has_split`] has seen.
    #[inline(always)]
    pub fn choice(&self, table: &Table, node: &Points<F>) -> Option<Choice> {
        self.feature.candidates.choice(node, |feature| table.columns[feature].gap())
    }

    /// Visits only the rows that lack the common code. `false` if the node has none of them.
    fn condense(&mut self, table: &Table, rows: &[u32], node: &Points<F>, sparse: &Sparse) -> bool {
        if !std::mem::replace(&mut self.places_are_known, true) {
            self.place_of.resize(table.n_rows, 0);
            (0..).zip(rows).for_each(|(place, &row)| self.place_of[row as usize] = place);
        }
        self.others.resize(self.others.len().max(sparse.others.len()), (0, 0));
        let mut count = 0;
        for &(row, code) in &sparse.others {
            // Places left by other nodes are never cleared: they point at another row.
            let place = (self.place_of[row as usize] as usize).min(rows.len() - 1);
            self.others[count] = (place, code);
            count += usize::from(rows[place] == row);
        }
        if count > 0 {
            let others = &mut self.others[..count];
            others.sort_unstable_by_key(|&(place, _)| place);
            self.condensed.condense(node, sparse.common, others, &mut self.codes);
        }
        count > 0
    }
}

impl<F: Fixed> FeatureSearch<F> {
    #[simd]
    fn offer_levels<S: Simd>(
        &mut self,
        simd: S,
        points: &Points<F>,
        codes: &mut [i32],
        source: Source,
        largest: i32,
        rng: &mut Rng,
    ) {
        let n_levels = self.levels.collect(&mut codes[..points.len], largest);
        if n_levels < 2 {
            return;
        }
        let random = self.thresholds == Thresholds::Random;
        let masks = !random && points.scoring.n_statistics > 2 && n_levels <= MOST_FOR_ALL_SUBSETS;
        let (start, len) = (self.candidates.orders.len() as u32, n_levels as u32);
        let source = Source { meaning: Meaning::Levels { start, len, masks }, ..source };
        let shuffle = random.then_some(&mut *rng);
        self.levels.sort(points, &mut codes[..points.len], shuffle, &mut self.candidates.orders);
        if masks {
            let count = sums::of_subsets(points, codes, n_levels, self.candidates.room());
            self.candidates.add(simd, points, source, count);
        } else {
            self.offer_ordered(simd, points, codes, source, i32::MAX, rng);
        }
    }

    #[simd]
    fn offer_ordered<S: Simd>(
        &mut self,
        simd: S,
        points: &Points<F>,
        codes: &mut [i32],
        mut source: Source,
        gap: i32,
        rng: &mut Rng,
    ) {
        let len = points.len;
        let (low, mut high) = range(simd, codes, len);
        if low == high {
            return;
        }
        let has_gaps = high == gap;
        if has_gaps {
            high = codes[..len]
                .iter()
                .map(|&code| if code == gap { low } else { code })
                .fold(low, i32::max);
            source.meaning = Meaning::CodesAndGaps { left: false };
            self.candidates.gap_sums.clear();
            for channel in &points.channels {
                let present = sums::at_cut(points, channel, codes, high);
                self.candidates.gap_sums.push(channel.total - present);
            }
        }
        // With gaps, a cut at `high` is a split too: present against missing.
        let grid = |shift: u32| {
            let count = ((high - low) >> shift) as usize + usize::from(has_gaps);
            Grid { low, high, shift, count }
        };
        let (every_code, batch) = (grid(0), Candidates::batch(points));
        let n_buckets = match (self.thresholds, source.meaning) {
            (Thresholds::Random, _) => {
                let drawn = (low < high).then(|| low + rng.below((high - low) as usize) as i32);
                for cut in drawn.into_iter().chain(has_gaps.then_some(high)) {
                    let mut room = self.candidates.room();
                    room.cuts()[0] = cut.into();
                    for (index, channel) in points.channels.iter().enumerate() {
                        room.sums(index)[0] = sums::at_cut(points, channel, codes, cut);
                    }
                    self.candidates.add(simd, points, source, 1);
                }
                return;
            }
            (Thresholds::All, _) | (_, Meaning::Levels { .. }) => None,
            (Thresholds::Bucketed(most), _) => {
                Some((len / 2).max(LEAST_BUCKETS).min(most).min(batch))
            }
        };
        let room = self.candidates.room();
        let count = if len <= SMALL && len <= every_code.count {
            sums::by_comparing(simd, points, codes, None, room);
            len
        } else if len <= SMALL || (every_code.count <= 8 && len <= 8 * SMALL) {
            sums::by_comparing(simd, points, codes, Some(every_code), room);
            every_code.count
        } else if let Some(n_buckets) = n_buckets {
            let grid = grid(bit_length(((high - low) as u32 / n_buckets as u32).into()));
            sums::by_buckets(simd, points, codes, grid, room);
            grid.count
        } else if every_code.count < batch.min(4 * len) {
            sums::by_buckets(simd, points, codes, every_code, room);
            every_code.count
        } else {
            return self.offer_sorted(simd, points, &codes[..len], source, every_code);
        };
        self.candidates.add(simd, points, source, count);
    }

    #[simd]
    fn offer_sorted<S: Simd>(
        &mut self,
        simd: S,
        points: &Points<F>,
        codes: &[i32],
        source: Source,
        Grid { low, high, .. }: Grid,
    ) {
        // Sorting distances from `low` takes fewer digits. Gaps come just after `high`.
        let item = |(&code, place): (&i32, u64)| ((code.min(high + 1) - low) as u64) << 32 | place;
        self.sorted.clear();
        self.sorted.extend(codes.iter().zip(0..).map(item));
        let bits = 32..32 + bit_length((high + 1 - low) as u64);
        sort::by_bits(&mut self.sorted, &mut self.spare, bits);
        self.sorted.iter_mut().for_each(|item| *item += (low as u64) << 32);

        let mut before = vec![F::default(); points.channels.len()];
        let (n_steps, batch) = (codes.len() - 1, Candidates::batch(points));
        for start in (0..n_steps).step_by(batch) {
            let (items, len) = (&self.sorted[start..], batch.min(n_steps - start));
            let count = sums::by_sweeping(points, items, len, &mut before, self.candidates.room());
            self.candidates.add(simd, points, source, count);
        }
    }
}

/// The least and the greatest of `codes[..len]`. It fills the slack with one of them.
#[inline(always)]
fn range<S: Simd>(simd: S, codes: &mut [i32], len: usize) -> (i32, i32) {
    let first = S::i32s::splat(simd, codes[0]);
    store(first, codes, len);
    let (mut low, mut high) = (first, first);
    for start in starts::<S, S::i32s>(len) {
        let vector: S::i32s = load(simd, codes, start);
        (low, high) = (low.min(vector), high.max(vector));
    }
    (low.reduce_min(), high.reduce_max())
}
