//! The search of one node: for each feature, gather its codes and choose the kernel that suits.

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::candidates::{Candidates, Choice, Meaning, Source};
use super::histogram::Histogram;
use super::levels::{Levels, MOST_FOR_ALL_SUBSETS, MOST_TRUSTED};
use super::sums::{self, Cuts};
use super::{Fixed, Points, medians};
use crate::buffer::{Buffer, steps};
use crate::data::sort::{Sorter, bit_length};
use crate::data::{Column, RowIds, Sparse, Table};
use crate::model::Criterion;
use crate::rng::Rng;

// These decide which thresholds a bucketed search tries, so none may depend on the CPU.
/// Up to this many points, a feature's range is not even worth finding.
const TINY: usize = 8;
/// Up to this many points, every threshold is tried.
const SMALL: usize = 24;
const LEAST_BUCKETS: usize = 24;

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
    pub(super) codes: Buffer<i32>,
    /// For sparse columns: the place in the node of each row that is in it.
    place_of: Buffer<u32>,
    places_are_known: bool,
    others: Buffer<(u32, i32)>,
    condensed: Points<F>,
}

/// The part that works on gathered codes.
struct FeatureSearch<F: Fixed> {
    thresholds: Thresholds,
    shuffles_levels: bool,
    candidates: Candidates<F>,
    histogram: Histogram<F>,
    levels: Levels,
    sorted: Vec<u64>,
    sorter: Sorter,
}

impl<F: Fixed> Search<F> {
    pub fn new(criterion: Criterion, thresholds: Thresholds, shuffles_levels: bool) -> Self {
        let (candidates, histogram, levels, sorted, sorter) = Default::default();
        let feature = FeatureSearch {
            thresholds,
            shuffles_levels,
            candidates,
            histogram,
            levels,
            sorted,
            sorter,
        };
        let (codes, place_of, others) = Default::default();
        let condensed = Points::new(criterion);
        Self { feature, codes, place_of, places_are_known: false, others, condensed }
    }

    #[inline(always)]
    pub fn start(&mut self, node: &Points<F>) {
        self.codes.make_room(node.len);
        self.places_are_known = false;
        self.restart(node);
    }

    /// Chooses between one random cut of each feature to come, and every cut.
    #[inline(always)]
    pub(super) fn set_random(&mut self, is_random: bool) {
        self.feature.thresholds = if is_random { Thresholds::Random } else { Thresholds::All };
    }

    /// Forgets the candidates, but stays in the node.
    #[inline(always)]
    pub fn restart(&mut self, node: &Points<F>) {
        self.feature.candidates.start(node);
    }

    /// Has the next feature's splits rise if `direction` is 1, and fall if it is −1.
    #[inline(always)]
    pub fn direct<S: Simd>(&mut self, simd: S, node: &Points<F>, direction: Option<&i8>) {
        if let Some(&direction) = direction {
            self.feature.candidates.direct(simd, node, direction);
        }
    }

    /// Adds a feature's candidates. `others` is as in [`Points::condense`], if that is known.
    #[inline(always)]
    pub fn offer<S: Simd>(
        &mut self,
        simd: S,
        (table, rows, node): (&Table, RowIds, &Points<F>),
        (feature, others): (usize, Option<&[(u32, i32)]>),
        rng: &mut Rng,
    ) {
        let column = &table.columns[feature];
        let source = Source { feature: feature as u32, meaning: Meaning::Codes };
        // Two levels have one split, which a cut of their codes finds faster.
        let is_ordered =
            column.levels.is_none() || (column.is_flag() && self.feature.is_bucketed());
        let is_plain = is_ordered
            && column.is_plain
            && self.feature.thresholds != Thresholds::Random
            && !node.needs_each_row();
        if is_plain && node.len <= TINY {
            table.codes(column, node.len).gather(rows, &mut self.codes);
            sums::by_comparing(simd, node, &self.codes, None, self.feature.candidates.room());
            self.feature.candidates.add(simd, node, source, node.len);
            return;
        }
        if is_plain && self.feature.reads_directly(column.largest, node) {
            let FeatureSearch { histogram, candidates, .. } = &mut self.feature;
            let grid =
                Cuts { low: 0, high: column.largest, shift: 0, count: column.largest as usize };
            let codes = table.codes(column, node.len);
            histogram.of_bytes(simd, node, (codes, rows), grid, candidates.room());
            candidates.add(simd, node, source, grid.count);
            return;
        }
        let points = match (&column.sparse, others) {
            (Some(sparse), Some(others)) if !node.needs_each_row() => {
                self.condense_known(simd, node, sparse.common, others);
                &self.condensed
            }
            (Some(sparse), _) if sparse.others.len() < node.len && !node.needs_each_row() => {
                if !self.condense(simd, table, rows.as_slice(), node, sparse) {
                    return;
                }
                &self.condensed
            }
            _ => {
                table.gather(column, rows, &mut self.codes);
                node
            }
        };
        let (search, codes) = (&mut self.feature, &mut self.codes);
        if !is_ordered {
            search.offer_levels(simd, points, codes, source, column, rng);
        } else {
            search.offer_ordered(simd, points, codes, source, column.gap(), rng);
        }
    }

    /// Adds the candidates of a categorical feature whose codes are in place already.
    #[inline(always)]
    pub(super) fn offer_gathered_levels<S: Simd>(
        &mut self,
        simd: S,
        table: &Table,
        node: &Points<F>,
        feature: usize,
    ) {
        let source = Source { feature: feature as u32, meaning: Meaning::Codes };
        let (column, rng) = (&table.columns[feature], &mut Rng::unused());
        self.feature.offer_levels(simd, node, &mut self.codes, source, column, rng);
    }

    /// Scores what has been offered, and says whether any split is legal.
    #[inline(always)]
    pub fn has_split<S: Simd>(&mut self, simd: S, node: &Points<F>) -> bool {
        self.feature.candidates.score(simd, node)
    }

    /// The best split that [`Self::has_split`] has seen.
    #[inline(always)]
    pub fn choice(&self, table: &Table, node: &Points<F>) -> Option<Choice> {
        self.feature.candidates.choice(node, table)
    }

    #[simd]
    fn condense_known<S: Simd>(
        &mut self,
        simd: S,
        node: &Points<F>,
        common: i32,
        others: &[(u32, i32)],
    ) {
        self.condensed.condense(simd, node, (common, others), &mut self.codes);
    }

    /// Visits only the rows that lack the common code. `false` if the node has none of them.
    #[simd]
    fn condense<S: Simd>(
        &mut self,
        simd: S,
        table: &Table,
        rows: &[i32],
        node: &Points<F>,
        sparse: &Sparse,
    ) -> bool {
        if !std::mem::replace(&mut self.places_are_known, true) {
            self.place_of.make_room(table.n_rows);
            (0..).zip(rows).for_each(|(place, &row)| *self.place_of.at_mut(row as usize) = place);
        }
        self.others.make_room(sparse.others.len());
        let (mut count, last) = (0, rows.len() - 1);
        for &(row, code) in &sparse.others {
            // Places left by other nodes are never cleared: they point at another row.
            let place = (self.place_of.at(row as usize) as usize).min(last);
            *self.others.at_mut(count) = (place as u32, code);
            count += usize::from(rows[place] == row as i32);
        }
        if count > 0 {
            let others = &mut self.others[..count];
            others.sort_unstable_by_key(|&(place, _)| place);
            self.condensed.condense(simd, node, (sparse.common, others), &mut self.codes);
        }
        count > 0
    }
}

impl<F: Fixed> FeatureSearch<F> {
    #[inline(always)]
    fn is_bucketed(&self) -> bool {
        matches!(self.thresholds, Thresholds::Bucketed(_))
    }

    /// Whether the node is large enough to give each of a column's codes a bucket unseen.
    #[inline(always)]
    fn reads_directly(&self, largest: i32, node: &Points<F>) -> bool {
        let most =
            if let Thresholds::Bucketed(most) = self.thresholds { most.min(256) } else { 256 };
        let n_codes = largest as usize + 1;
        n_codes <= most && node.len >= (n_codes + 16) * node.channels.len() / 2
    }

    #[simd]
    fn offer_levels<S: Simd>(
        &mut self,
        simd: S,
        points: &Points<F>,
        codes: &mut Buffer<i32>,
        source: Source,
        column: &Column,
        rng: &mut Rng,
    ) {
        let n_levels = self.levels.collect(&mut codes[..points.len], column.largest);
        if n_levels < 2 {
            return;
        }
        let (random, places) = (self.thresholds == Thresholds::Random, &mut codes[..points.len]);
        let most_for_subsets = match points.scoring.n_statistics {
            _ if random || points.needs_each_row() => 0,
            3.. => MOST_FOR_ALL_SUBSETS,
            _ if self.is_bucketed() => MOST_TRUSTED,
            _ => 0,
        };
        let (start, len) = (self.candidates.orders.len() as u32, n_levels as u32);
        let masks = n_levels <= most_for_subsets;
        let source = Source { meaning: Meaning::Levels { start, len, masks }, ..source };
        let (is_bucketed, levels) = (self.is_bucketed(), &mut self.levels);
        if masks && is_bucketed {
            // Only an exact search must break ties alike for any order of the rows.
            self.candidates.orders.extend(&levels.present);
        } else {
            if !random {
                levels.find_means(points, places);
            }
            if random
                || (self.shuffles_levels && !masks && levels.seem_alike(points, places, column))
            {
                levels.draw_means(rng);
            }
            levels.sort(places, &mut self.candidates.orders);
        }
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
        codes: &mut Buffer<i32>,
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
        if points.needs_each_row() {
            if self.thresholds == Thresholds::Random && low < high {
                let cut = low + rng.below((high - low) as usize) as i32;
                let present = codes[..len].iter_mut().filter(|code| **code != gap);
                present.for_each(|code| *code = if *code <= cut { cut } else { high });
            }
            return medians::offer(
                simd,
                points,
                (&codes[..len], gap),
                source,
                &mut self.candidates,
            );
        }
        // With gaps, a cut at `high` is a split too: present against missing.
        let grid = |shift: u32| {
            let count = ((high - low) >> shift) as usize + usize::from(has_gaps);
            Cuts { low, high, shift, count }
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
                Some((len / 4).max(LEAST_BUCKETS).min(most).min(batch))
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
            let grid = grid(shift_for((high - low) as u32, n_buckets as u32));
            self.histogram.of_codes(simd, points, codes, grid, room);
            grid.count
        } else if every_code.count < batch.min(4 * len) {
            self.histogram.of_codes(simd, points, codes, every_code, room);
            every_code.count
        } else {
            self.offer_sorted(simd, points, &codes[..len], source, every_code);
            return;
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
        Cuts { low, high, .. }: Cuts,
    ) {
        // Sorting distances from `low` takes fewer digits. Gaps come just after `high`.
        let item = |(&code, place): (&i32, u64)| ((code.min(high + 1) - low) as u64) << 32 | place;
        self.sorted.clear();
        self.sorted.extend(codes.iter().zip(0..).map(item));
        let bits = 32..32 + bit_length((high + 1 - low) as u64);
        self.sorter.sort(&mut self.sorted, bits);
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

/// The least shift that takes `span` below `n_buckets`.
#[inline(always)]
fn shift_for(span: u32, n_buckets: u32) -> u32 {
    let shift = n_buckets.leading_zeros().saturating_sub(span.leading_zeros());
    shift + u32::from(span >> shift >= n_buckets)
}

/// The least and the greatest of `codes[..len]`. It fills the slack with one of them.
#[inline(always)]
fn range<S: Simd>(simd: S, codes: &mut Buffer<i32>, len: usize) -> (i32, i32) {
    let first = S::i32s::splat(simd, codes.at(0));
    codes.store(len, first);
    let (mut low, mut high) = (first, first);
    for start in steps(len, S::i32s::LEN) {
        let vector: S::i32s = codes.load(simd, start);
        (low, high) = (low.min(vector), high.max(vector));
    }
    (low.reduce_min(), high.reduce_max())
}
