//! The search of a boosted tree's node, from its histogram or from its rows.

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::categories::LevelSearch;
use super::rules::Shifts;
use super::{Bin, FeatureBins, SplitRules};
use crate::buffer::steps;
use crate::data::RowIds;
use crate::data::sort::bit_length;
use crate::model::Criterion;
use crate::rng::Rng;
use crate::split::candidates::{Candidates, Source, ThresholdKind};
use crate::split::exact::ThresholdGrid;
use crate::split::row_stats::COUNTS;
use crate::split::{BestSplit, ExactSearch, RowStats, SearchedRows, Thresholds};

/// Sums over bins are shifted until they have at most this many bits, and then scored as `i32`.
const SCANNED_BITS: u32 = 30;

/// What the search of one node needs to know.
pub(crate) struct NodeSearch<'a> {
    pub rules: SplitRules<'a>,
    pub sums: Bin,
    /// Whether it may try each feature. If this is empty, it tries all.
    pub allowed: Vec<bool>,
    pub rng: Rng,
}

impl NodeSearch<'_> {
    #[inline(always)]
    pub fn allows(&self, feature: usize) -> bool {
        self.allowed.get(feature) != Some(&false)
    }
}

/// A node's rows, for the features that are searched without a histogram.
#[derive(Clone, Copy)]
pub(crate) struct NodeRows<'a> {
    pub rows: RowIds<'a>,
    /// The sums of each row alone.
    pub bins: &'a [Bin],
    /// The same, from [`SplitRules::load_rows`]. It has no rows if no feature needs them.
    pub stats: &'a RowStats<i64>,
}

/// The buffers for searching some of the features.
pub(crate) struct HistogramScanner {
    candidates: Candidates<i32>,
    totals: RowStats<i32>,
    search: ExactSearch<i64>,
    levels: LevelSearch,
    /// One feature's sums up to each threshold.
    running: Box<[Bin; 256]>,
}

impl Default for HistogramScanner {
    fn default() -> Self {
        let criterion = Criterion::SquaredError;
        let (search, candidates) =
            (ExactSearch::new(criterion, Thresholds::All, false), Candidates::default());
        let (totals, levels) = (RowStats::new(criterion), LevelSearch::default());
        Self { candidates, totals, search, levels, running: Box::new([Bin::default(); 256]) }
    }
}

impl HistogramScanner {
    /// The best split of the allowed `slots`, whose bins `histogram` starts with.
    #[simd]
    pub fn scan_bins<S: Simd>(
        &mut self,
        simd: S,
        node: &NodeSearch,
        slots: &[FeatureBins],
        histogram: &mut [Bin],
    ) -> Option<BestSplit> {
        let &NodeSearch { ref rules, sums, ref rng, .. } = node;
        let (first, layout) = (slots.first()?.bins.start, rules.layout);
        // Sums, not rows, are rounded to 32 bits, which costs next to no precision.
        let shift_for = |bound: i64| bit_length(bound as u64).saturating_sub(SCANNED_BITS);
        let shifts = Shifts {
            hessian: shift_for(layout.unpack(sums).hessian + 2 * rules.l2),
            gradient: shift_for(rules.gradient_bound),
        };
        rules.load_totals(&mut self.totals, sums, 0, shifts);
        self.candidates.start(&self.totals);
        let mut best_of_levels = None;
        let has_one_subset = |bins: &[Bin]| {
            bins.iter().filter(|bin| layout.unpack(**bin).n_rows > 0).nth(2).is_none()
        };
        for slot in slots.iter().filter(|slot| node.allows(slot.feature)) {
            let bins = &mut histogram[slot.bins.start - first..slot.bins.end - first];
            if let Some(skipped) = slot.skipped {
                let others = steps(bins.len(), 1).fold(Bin::default(), |sum, bin| sum + bins[bin])
                    - bins[skipped];
                if layout.unpack(others).n_rows < rules.min_rows as i64 {
                    continue;
                }
                bins[skipped] = sums - others;
            }
            let mut rng = rng.child(slot.feature as u64);
            let column = &rules.table.columns[slot.feature];
            if column.levels.is_none() {
                self.add_bins(simd, rules, slot.feature, bins, shifts, &mut rng);
            } else if rules.draws_levels(column, &mut rng) || has_one_subset(bins) {
                self.add_random_subset(simd, rules, slot.feature, bins, shifts, &mut rng);
            } else {
                self.levels.load_bins(rules, bins);
                let choice = self.levels.best(simd, rules, sums, slot.feature);
                best_of_levels = BestSplit::better(best_of_levels, choice);
            }
        }
        self.candidates.score(simd, &self.totals);
        BestSplit::better(self.candidates.choice(&self.totals, rules.table), best_of_levels)
    }

    #[inline(always)]
    fn add_bins<S: Simd>(
        &mut self,
        simd: S,
        rules: &SplitRules,
        feature: usize,
        bins: &[Bin],
        shifts: Shifts,
        rng: &mut Rng,
    ) {
        let Self { candidates, totals, running, .. } = self;
        let narrow = |bin: Bin| rules.narrow(bin, shifts);
        // The last bin is either the missing values or one that can only go right.
        let (&last, bins) = bins.split_last().expect("a slot has two bins or more");
        let mut source = Source { feature: feature as u32, kind: ThresholdKind::Codes };
        if rules.table.columns[feature].has_missing && narrow(last)[COUNTS] > 0 {
            source.kind = ThresholdKind::CodesAndMissing { left: false };
            candidates.missing_sums.clear();
            candidates.missing_sums.extend(narrow(last));
        }
        candidates.set_direction(simd, totals, rules.directions.get(feature).copied().unwrap_or(0));
        // Only the thresholds that can leave enough rows on both sides are worth scoring.
        let count = |bin: Bin| rules.layout.unpack(bin).n_rows;
        let n_missing = if rules.table.columns[feature].has_missing { count(last) } else { 0 };
        let is_short = |sums: Bin| count(sums) + n_missing < rules.min_rows as i64;
        let (mut left, low) = short_run::<false>(bins, Bin::default(), is_short);
        let beyond = if n_missing > 0 { Bin::default() } else { last };
        let n_short = short_run::<true>(&bins[low..], beyond, is_short).1;
        let len = (bins.len() - low - n_short).saturating_sub(is_short(beyond).into());
        let (bins, mut writer) = (&bins[low..low + len], candidates.writer());
        if rules.is_random {
            if len > 0 {
                let position = rng.below(len);
                left = bins[..=position].iter().fold(left, |sum, &bin| sum + bin);
                writer.put((low + position) as i32, narrow(left));
                candidates.add(simd, totals, source, 1);
            }
            return;
        }
        // Two loops, so that the second vectorises.
        for (sums, &bin) in running.iter_mut().zip(bins) {
            left = left.plus(simd, bin);
            *sums = left;
        }
        let [hessians, gradients, counts] = writer.three_sums(len.next_multiple_of(8));
        for (position, &sums) in running[..hessians.len()].iter().enumerate() {
            [hessians[position], gradients[position], counts[position]] = narrow(sums);
        }
        let grid = ThresholdGrid { low: low as i32, high: i32::MAX, shift: 0, count: len };
        for start in steps(grid.count, S::i32s::LEN) {
            writer.store_thresholds::<S>(start, grid.lanes::<S, i32>(simd, start));
        }
        candidates.add(simd, totals, source, grid.count);
    }

    /// One random division of the levels that have rows, in which all sizes are equally likely.
    #[inline(always)]
    fn add_random_subset<S: Simd>(
        &mut self,
        simd: S,
        rules: &SplitRules,
        feature: usize,
        bins: &[Bin],
        shifts: Shifts,
        rng: &mut Rng,
    ) {
        let (Self { candidates, totals, .. }, mut left) = (self, Bin::default());
        candidates.set_direction(simd, totals, 0);
        let (start, mut len) = (candidates.orders.len(), 0);
        candidates.orders.resize(start + bins.len(), 0);
        let order = &mut candidates.orders[start..];
        for (code, &bin) in (0..).zip(bins) {
            order[len] = code;
            len += usize::from(rules.layout.unpack(bin).n_rows > 0);
        }
        if len > 1 {
            let threshold = rng.below(len - 1);
            for position in 0..=threshold {
                order.swap(position, position + rng.below(len - position));
                left = left + bins[order[position] as usize];
            }
            candidates.writer().put(threshold as i32, rules.narrow(left, shifts));
            let kind =
                ThresholdKind::Levels { start: start as u32, len: len as u32, is_subsets: false };
            candidates.add(simd, totals, Source { feature: feature as u32, kind }, 1);
        }
    }

    /// The best split of features without a histogram.
    #[simd]
    pub fn scan_rows<S: Simd>(
        &mut self,
        simd: S,
        node: &NodeSearch,
        NodeRows { rows, bins, stats }: NodeRows,
        features: impl Iterator<Item = usize>,
    ) -> Option<BestSplit> {
        let &NodeSearch { ref rules, sums, ref rng, .. } = node;
        let (table, search, mut ordered_categories) = (rules.table, &mut self.search, Vec::new());
        search.start(stats);
        search.codes.reserve(bins.len());
        search.set_random(rules.is_random);
        for feature in features {
            let (column, rng) = (&table.columns[feature], &mut rng.child(feature as u64));
            if column.levels.is_some() && !rules.draws_levels(column, rng) {
                ordered_categories.push(feature);
                continue;
            }
            search.set_direction(simd, stats, rules.directions.get(feature));
            search.add_feature(simd, SearchedRows { table, rows, stats }, feature, None, rng);
        }
        search.has_split(simd, stats);
        let mut best = search.choice(table, stats);
        for feature in ordered_categories {
            let column = &table.columns[feature];
            table.gather(column, rows, &mut search.codes);
            self.levels.load_rows(simd, rules, &search.codes, column.largest, bins);
            best = BestSplit::better(best, self.levels.best(simd, rules, sums, feature));
        }
        best
    }
}

/// Adds bins from one end to `sums` for as long as they have too few rows for a child. Returns those
/// sums and the number of bins.
#[inline(always)]
fn short_run<const FROM_END: bool>(
    bins: &[Bin],
    mut sums: Bin,
    is_short: impl Fn(Bin) -> bool,
) -> (Bin, usize) {
    let mut len = 0;
    // A deep node leaves long runs of bins empty.
    for step in [8, 1] {
        while len + step <= bins.len() {
            let run = &bins[if FROM_END { bins.len() - len - step } else { len }..][..step];
            let more = run.iter().fold(sums, |sum, &bin| sum + bin);
            if !is_short(more) {
                break;
            }
            (sums, len) = (more, len + step);
        }
    }
    (sums, len)
}
