//! The search of a boosted tree's node, from its histogram or from its rows.

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::categories::LevelSearch;
use super::lanes::{LaneChoice, LaneSearch, PackedRows};
use super::rules::Shifts;
use super::{Bin, FeatureBins, SplitRules};
use crate::buffer::steps;
use crate::data::RowIds;

use crate::model::Criterion;
use crate::rng::Rng;
use crate::split::candidates::{Candidates, Source, ThresholdKind};
use crate::split::exact::ThresholdGrid;
use crate::split::row_stats::COUNTS;
use crate::split::{BestSplit, ExactSearch, RowStats, SearchedRows, Thresholds};

/// Sums over bins are shifted right until they have at most this many bits, and scored as `i32`.
const SCANNED_BITS: u32 = 30;
/// Running sums are narrowed in multiples of this many, so that the vectorised loop has no tail.
const NARROWED_AT_ONCE: usize = 8;
/// A deep node has long runs of empty bins, so bins are first skipped this many at a time.
const SKIPPED_AT_ONCE: usize = 8;
/// The most bins of a numeric feature, whose codes fit a byte.
const MAX_BINS: usize = 256;

/// The gain of narrowed sums is trusted if it is within this share of the true gain.
const NARROWING_TOLERANCE: f64 = 0.01;

/// Narrowing lost so much of a node's sums that the exact engine must search it.
#[derive(Debug)]
pub(crate) struct Imprecise;

/// What the search of one node needs to know.
pub(crate) struct NodeSearch<'a> {
    pub rules: SplitRules<'a>,
    pub sums: Bin,
    /// Whether the node may split on each feature. If this is empty, all are allowed.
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
    /// Each row's gradient pair, as a bin of its own.
    pub bins: &'a [Bin],
    /// The same values, from [`SplitRules::load_rows`]. It has no rows if no feature needs them.
    pub stats: &'a RowStats<i64>,
}

/// The workspace for searching one group of features.
pub(crate) struct HistogramScanner {
    candidates: Candidates<i32>,
    /// The node's totals and limits, without any rows.
    totals: RowStats<i32>,
    search: ExactSearch<i64>,
    levels: LevelSearch,
    pub lanes: LaneSearch,
    /// One feature's sums up to each threshold.
    running_sums: Box<[Bin; MAX_BINS]>,
}

impl Default for HistogramScanner {
    fn default() -> Self {
        let criterion = Criterion::SquaredError;
        Self {
            candidates: Candidates::default(),
            totals: RowStats::new(criterion),
            search: ExactSearch::new(criterion, Thresholds::All, false),
            levels: LevelSearch::default(),
            lanes: LaneSearch::default(),
            running_sums: Box::new([Bin::default(); MAX_BINS]),
        }
    }
}

impl HistogramScanner {
    /// Empties the candidates for a node, and returns the shifts that narrow its sums.
    #[inline(always)]
    fn start(&mut self, NodeSearch { rules, sums, .. }: &NodeSearch) -> Shifts {
        // Only the running sums are narrowed to 32 bits, not each row, so little precision is lost.
        let shifts = rules.shifts(*sums, SCANNED_BITS, SCANNED_BITS);
        rules.load_totals(&mut self.totals, *sums, 0, shifts);
        self.candidates.start(&self.totals);
        shifts
    }

    /// Turns what a search in lanes chose into a split, from the rows' full sums in `bins`.
    #[simd]
    pub fn confirm<S: Simd>(
        &mut self,
        simd: S,
        node: &NodeSearch,
        rows: &PackedRows,
        bins: &[Bin],
        choice: Option<LaneChoice>,
    ) -> Result<Option<BestSplit>, Imprecise> {
        let Some(LaneChoice { score, slot, threshold, missing_left }) = choice else {
            return if rows.has_lost_rows { Err(Imprecise) } else { Ok(None) };
        };
        let (rules, layout) = (&node.rules, node.rules.layout);
        let ((codes, stride), last_present) =
            (layout.dense.starting_at(slot), layout.last_present_codes[slot]);
        let (mut left, mut has_missing) = (Bin::default(), false);
        for (&row, &Bin(words)) in rows.ids.iter().zip(bins) {
            let code = codes[row as usize * stride];
            let is_missing = code > last_present;
            let goes_left = (i32::from(code) <= threshold) | (is_missing & missing_left);
            // A branch here could not be predicted.
            left = left + Bin(words.map(|word| word & -i64::from(goes_left)));
            has_missing |= is_missing;
        }
        let kind = match has_missing {
            true => ThresholdKind::CodesAndMissing { left: missing_left },
            false => ThresholdKind::Codes,
        };
        let source = Source { feature: layout.slots[slot].feature as u32, kind };
        let shifts = self.start(node);
        let Self { candidates, totals, .. } = self;
        candidates.writer().put(threshold, rules.narrow(left, shifts));
        candidates.add_as_given(simd, totals, source, 1);
        candidates.score(simd, totals);
        let split = candidates.best_split(totals, rules.table).ok_or(Imprecise)?;
        let error = (rows.gain(node, score) - split.gain).abs();
        if rows.has_lost_rows && error >= NARROWING_TOLERANCE * split.gain {
            return Err(Imprecise);
        }
        Ok(Some(split))
    }
    /// The best split of the allowed features among `slots`. `histogram` starts at the first bin of
    /// the first slot.
    #[simd]
    pub fn scan_bins<S: Simd>(
        &mut self,
        simd: S,
        node: &NodeSearch,
        slots: &[FeatureBins],
        histogram: &mut [Bin],
    ) -> Option<BestSplit> {
        let &NodeSearch { ref rules, sums, ref rng, .. } = node;
        let first_bin = slots.first()?.bins.start;
        let layout = rules.layout;
        let shifts = self.start(node);
        let mut best_categorical = None;
        let has_at_most_two_levels = |bins: &[Bin]| {
            bins.iter().filter(|bin| layout.unpack(**bin).n_rows > 0).nth(2).is_none()
        };
        for slot in slots.iter().filter(|slot| node.allows(slot.feature)) {
            let bins = &mut histogram[slot.bins.start - first_bin..slot.bins.end - first_bin];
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
            } else if rules.draws_levels(column, &mut rng) || has_at_most_two_levels(bins) {
                self.add_random_subset(simd, rules, slot.feature, bins, shifts, &mut rng);
            } else {
                self.levels.load_bins(rules, bins);
                let best_split = self.levels.best(simd, rules, sums, slot.feature);
                best_categorical = BestSplit::better(best_categorical, best_split);
            }
        }
        self.candidates.score(simd, &self.totals);
        // A tie goes to the earlier slot, so that dividing the slots among tasks cannot change it.
        let position =
            |split: &BestSplit| slots.iter().position(|slot| slot.feature == split.feature);
        match (self.candidates.best_split(&self.totals, rules.table), best_categorical) {
            (Some(a), Some(b)) if a.gain == b.gain && position(&b) < position(&a) => Some(b),
            (a, b) => BestSplit::better(a, b),
        }
    }

    /// Adds the candidates of a numeric feature from its bins.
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
        let Self { candidates, totals, running_sums, .. } = self;
        let narrow = |bin: Bin| rules.narrow(bin, shifts);
        // The last bin gives no threshold: it holds the missing values, or else can only go right.
        let (&last, bins) = bins.split_last().expect("a slot has two bins or more");
        let mut source = Source { feature: feature as u32, kind: ThresholdKind::Codes };
        if rules.table.columns[feature].has_missing && narrow(last)[COUNTS] > 0 {
            source.kind = ThresholdKind::CodesAndMissing { left: false };
            candidates.missing_sums.clear();
            candidates.missing_sums.extend(narrow(last));
        }
        candidates.set_direction(simd, totals, rules.directions.get(feature).copied().unwrap_or(0));
        if let [only] = bins {
            candidates.writer().put(0, narrow(*only));
            return candidates.add(simd, totals, source, 1);
        }
        // Only the thresholds that can leave enough rows on both sides are worth scoring.
        let count = |bin: Bin| rules.layout.unpack(bin).n_rows;
        let n_missing = if rules.table.columns[feature].has_missing { count(last) } else { 0 };
        let is_too_small = |sums: Bin| count(sums) + n_missing < rules.min_rows as i64;
        let (mut left, low) = skip_while_too_small::<false>(bins, Bin::default(), is_too_small);
        let always_right = if n_missing > 0 { Bin::default() } else { last };
        let n_skipped_at_end =
            skip_while_too_small::<true>(&bins[low..], always_right, is_too_small).1;
        let len =
            (bins.len() - low - n_skipped_at_end).saturating_sub(is_too_small(always_right).into());
        let bins = &bins[low..low + len];
        let mut writer = candidates.writer();
        if rules.random_thresholds {
            if len > 0 {
                let position = rng.below(len);
                left = bins[..=position].iter().fold(left, |sum, &bin| sum + bin);
                writer.put((low + position) as i32, narrow(left));
                candidates.add(simd, totals, source, 1);
            }
            return;
        }
        // The running sums have a loop of their own, so that the loop that narrows them vectorises.
        for (sums, &bin) in running_sums.iter_mut().zip(bins) {
            left = left.plus(simd, bin);
            *sums = left;
        }
        let [hessians, gradients, counts] =
            writer.three_sums(len.next_multiple_of(NARROWED_AT_ONCE));
        for (position, &sums) in running_sums[..hessians.len()].iter().enumerate() {
            [hessians[position], gradients[position], counts[position]] = narrow(sums);
        }
        let grid = ThresholdGrid { low: low as i32, high: i32::MAX, shift: 0, count: len };
        for start in steps(grid.count, S::i32s::LEN) {
            writer.store_thresholds::<S>(start, grid.lanes::<S, i32>(simd, start));
        }
        candidates.add(simd, totals, source, grid.count);
    }

    /// Adds one candidate that sends a random subset of the node's levels left. All sizes of the
    /// subset are equally likely.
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
        let Self { candidates, totals, .. } = self;
        candidates.set_direction(simd, totals, 0);
        let start = candidates.orders.len();
        let mut len = 0;
        candidates.orders.resize(start + bins.len(), 0);
        let order = &mut candidates.orders[start..];
        for (code, &bin) in (0..).zip(bins) {
            order[len] = code;
            len += usize::from(rules.layout.unpack(bin).n_rows > 0);
        }
        if len > 1 {
            let threshold = rng.below(len - 1);
            let mut left = Bin::default();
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

    /// The best split of `features`, found from the node's rows instead of a histogram.
    #[simd]
    pub fn scan_rows<S: Simd>(
        &mut self,
        simd: S,
        node: &NodeSearch,
        NodeRows { rows, bins, stats }: NodeRows,
        features: impl Iterator<Item = usize>,
    ) -> Option<BestSplit> {
        let &NodeSearch { ref rules, sums, ref rng, .. } = node;
        let table = rules.table;
        let search = &mut self.search;
        let mut ordered_categories = Vec::new();
        search.start(stats);
        search.codes.reserve(bins.len());
        search.set_random(rules.random_thresholds);
        for feature in features {
            let column = &table.columns[feature];
            let rng = &mut rng.child(feature as u64);
            if column.levels.is_some() && !rules.draws_levels(column, rng) {
                ordered_categories.push(feature);
                continue;
            }
            search.set_direction(simd, stats, rules.directions.get(feature));
            search.add_feature(simd, SearchedRows { table, rows, stats }, feature, None, rng);
        }
        search.score_pending(simd, stats);
        let mut best = search.best_split(table, stats);
        for feature in ordered_categories {
            let column = &table.columns[feature];
            table.gather(column, rows, &mut search.codes);
            self.levels.load_rows(simd, rules, &search.codes, column.max_code, bins);
            best = BestSplit::better(best, self.levels.best(simd, rules, sums, feature));
        }
        best
    }
}

/// Adds bins from one end to `sums`, for as long as the total has too few rows for a child. Returns
/// that total and the number of bins added.
#[inline(always)]
fn skip_while_too_small<const FROM_END: bool>(
    bins: &[Bin],
    mut sums: Bin,
    is_too_small: impl Fn(Bin) -> bool,
) -> (Bin, usize) {
    let mut len = 0;
    for step in [SKIPPED_AT_ONCE, 1] {
        while len + step <= bins.len() {
            let run = &bins[if FROM_END { bins.len() - len - step } else { len }..][..step];
            let extended = run.iter().fold(sums, |sum, &bin| sum + bin);
            if !is_too_small(extended) {
                break;
            }
            (sums, len) = (extended, len + step);
        }
    }
    (sums, len)
}
