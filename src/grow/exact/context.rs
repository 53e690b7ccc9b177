//! The data and settings that all trees of a fit share, and the loop over a node's features.

use fearless_simd::Simd;
use fearless_simd_macros::simd;

use super::Targets;
use crate::data::{Features, NodeEntries, RowIds, RowIndex, Rows, Table};
use crate::model::Criterion;
use crate::parallel::map_with_workers;
use crate::rng::{Rng, Sampler};
use crate::split::{
    BestSplit, CodeRule, ExactSearch, FixedPoint, RowStats, SearchedRows, Thresholds,
};
use crate::{Progress, gain};

/// A node's features are divided into at most this many tasks, which bounds the cost of scheduling.
const MAX_TASKS: usize = 256;

/// The read-only data and settings from which all trees of a fit are grown.
pub(crate) struct ExactContext<'a> {
    pub features: &'a Features<'a>,
    pub table: Table,
    pub index: RowIndex,
    pub targets: Targets,
    pub criterion: Criterion,
    pub thresholds: Thresholds,
    /// Whether levels whose means differ only by noise are put in a random order.
    pub shuffles_levels: bool,
    /// How many features are drawn for each node. With `None`, all are tried in column order.
    pub n_drawn: Option<usize>,
    pub min_rows_to_split: usize,
    /// Whether each copy of a row counts towards `min_rows_to_split`.
    pub count_repeats: bool,
    pub min_leaf_rows: usize,
    pub min_leaf_weight_share: f64,
    /// Each feature's monotone constraint: 1 for increasing, −1 for decreasing and 0 for none. It
    /// is empty if there are no constraints.
    pub directions: &'a [i8],
    pub progress: &'a Progress,
}

/// One thread's buffers for drawing a node's features.
pub(super) struct FeatureDraws {
    pub sampler: Sampler,

    /// Which sparse columns vary in the current node.
    varying: NodeEntries,
}

impl ExactContext<'_> {
    pub(super) fn new_search<F: FixedPoint>(&self) -> ExactSearch<F> {
        ExactSearch::new(self.criterion, self.thresholds, self.shuffles_levels)
    }

    pub(super) fn draws(&self) -> FeatureDraws {
        FeatureDraws {
            sampler: Sampler::new(self.table.columns.len()),
            varying: NodeEntries::default(),
        }
    }

    #[inline(always)]
    pub(super) fn may_split(&self, rows: Rows) -> bool {
        let n_copies =
            || (0..rows.len).map(|position| rows.copies(position) as usize).sum::<usize>();
        self.is_large_enough(rows.len, n_copies) && !self.targets.are_equal(rows)
    }

    #[inline(always)]
    pub(super) fn is_large_enough(&self, n_rows: usize, n_copies: impl Fn() -> usize) -> bool {
        let min_rows = self.min_rows_to_split;
        n_rows / 2 >= self.min_leaf_rows
            && (n_rows >= min_rows || (self.count_repeats && n_copies() >= min_rows))
    }

    /// Whether small subtrees can have their own splitter. It knows only dense numeric features,
    /// squared error and Gini, and its sums are too coarse for an exact search.
    pub(super) fn suits_small_subtrees(&self) -> bool {
        let suits_targets = match self.targets {
            Targets::Numbers { .. } => self.thresholds != Thresholds::All,
            // Classes are soon pure, so their few small nodes gain only with random thresholds.
            Targets::Classes { .. } => {
                self.criterion == Criterion::Gini && self.thresholds == Thresholds::Random
            }
            Targets::Vectors(_) => false,
        };
        suits_targets
            && self.directions.is_empty()
            && self.min_leaf_weight_share == 0.0
            && matches!(self.index, RowIndex::None)
            && self
                .table
                .columns
                .iter()
                .all(|column| column.levels.is_none() && column.only_sparse().is_none())
    }

    /// How many features a node tries, if they give a valid split.
    #[inline(always)]
    pub(super) fn min_features(&self, n_rows: usize) -> usize {
        // All splits of two rows are equally good, so the first one found will do.
        if n_rows == 2 { 1 } else { self.n_drawn.unwrap_or(self.table.columns.len()) }
    }

    #[inline(always)]
    pub(super) fn next_feature(
        &self,
        n_tried: usize,
        sampler: &mut Sampler,
        rng: &mut Rng,
    ) -> usize {
        if self.n_drawn.is_some() { sampler.draw(rng) } else { n_tried }
    }

    /// The best split of a node, among the features drawn for it.
    #[inline(always)]
    pub(super) fn search<S: Simd, F: FixedPoint>(
        &self,
        simd: S,
        rows: Rows,
        draws: &mut FeatureDraws,
        mut rng: Rng,
        stats: &RowStats<F>,
        search: &mut ExactSearch<F>,
    ) -> Option<BestSplit> {
        let n_features = self.table.columns.len();
        let ids = rows.ids(simd);
        let min_features = self.min_features(rows.len);
        search.start(stats);
        draws.sampler.reset();
        self.index.read(ids.as_slice(), min_features, n_features, &mut draws.varying);
        // As in scikit-learn, constant features count as drawn, but drawing continues until a valid
        // split is found.
        for tried in 0..n_features {
            if self.progress.is_cancelled() {
                return None;
            }
            let feature = self.next_feature(tried, &mut draws.sampler, &mut rng);
            if draws.varying.may_vary(&self.table, feature) {
                search.set_direction(simd, stats, self.directions.get(feature));
                let others = draws.varying.others(feature);
                search.add_feature(
                    simd,
                    SearchedRows { table: &self.table, rows: ids, stats },
                    feature,
                    others,
                    &mut rng,
                );
            }
            if tried + 1 >= min_features && search.score_pending(simd, stats) {
                return search.best_split(&self.table, stats);
            }
        }
        None
    }

    /// Searches a large node on several threads, with a run of features for each task. Unlike
    /// [`Self::search`], it draws no further features if it finds no split. Thresholds must not be
    /// random.
    pub(super) fn search_in_parallel<S: Simd, F: FixedPoint>(
        &self,
        simd: S,
        rows: Rows,
        draws: &mut FeatureDraws,
        mut rng: Rng,
        stats: &RowStats<F>,
        searches: &mut [ExactSearch<F>],
    ) -> Option<BestSplit> {
        draws.sampler.reset();
        let n_features = self.table.columns.len();
        let ids = rows.ids(simd);
        let n_tried = self.n_drawn.unwrap_or(n_features);
        self.index.read(ids.as_slice(), n_tried, n_features, &mut draws.varying);
        let FeatureDraws { sampler, varying } = draws;
        let features = (0..n_tried).map(|tried| self.next_feature(tried, sampler, &mut rng));
        let features: Vec<_> =
            features.filter(|&feature| varying.may_vary(&self.table, feature)).collect();
        let runs = features.chunks(features.len().div_ceil(MAX_TASKS).max(1));
        searches.iter_mut().for_each(|search| search.start(stats));
        let better =
            |a: BestSplit, b: BestSplit| if b.gain > a.gain + stats.tied_gain() { b } else { a };
        let best_of_run = |search: &mut _, run: &[usize]| {
            let features = run.iter().take_while(|_| !self.progress.is_cancelled());
            let best_of_feature = |&feature| {
                self.best_of_feature(simd, ids, feature, varying.others(feature), stats, search)
            };
            features.filter_map(best_of_feature).reduce(better)
        };
        map_with_workers(searches, runs, best_of_run).into_iter().flatten().reduce(better)
    }

    /// The best split of one feature.
    #[simd]
    fn best_of_feature<S: Simd, F: FixedPoint>(
        &self,
        simd: S,
        rows: RowIds,
        feature: usize,
        others: Option<&[(u32, i32)]>,
        stats: &RowStats<F>,
        search: &mut ExactSearch<F>,
    ) -> Option<BestSplit> {
        search.restart(stats);
        search.set_direction(simd, stats, self.directions.get(feature));
        search.add_feature(
            simd,
            SearchedRows { table: &self.table, rows, stats },
            feature,
            others,
            &mut Rng::unused(),
        );
        search.score_pending(simd, stats);
        search.best_split(&self.table, stats)
    }

    /// A shortcut for nodes of two rows, which make about a third of a full regression tree's
    /// splits. Any feature that separates the rows is best. Returns `None` in the rare cases that
    /// are left to the full search, which would make the same choice in the others.
    #[inline(always)]
    pub(super) fn split_two_rows(
        &self,
        rows: Rows,
        sampler: &mut Sampler,
        mut rng: Rng,
    ) -> Option<BestSplit> {
        let Self { table, targets: Targets::Numbers { values, .. }, .. } = self else {
            return None;
        };
        if self.min_leaf_weight_share > 0.0 {
            return None;
        }
        sampler.reset();
        for tried in 0..table.columns.len() {
            let feature = self.next_feature(tried, sampler, &mut rng);
            let column = &table.columns[feature];
            let [first, second] = [0, 1].map(|position| table.code(column, rows.id(position)));
            if first == second {
                continue;
            }
            if column.levels.is_some()
                || first.max(second) == column.missing_code()
                || !self.directions.is_empty()
            {
                return None;
            }
            let left_position = usize::from(second < first);
            let (left, right) = (rows.weight(left_position), rows.weight(1 - left_position));
            let difference = values[rows.id(0)] - values[rows.id(1)];
            let gain = gain::squared_error(left, right, difference);
            let mut threshold = first.min(second);
            if self.thresholds == Thresholds::Random {
                threshold += rng.below(first.abs_diff(second) as usize) as i32;
            }
            let rule = CodeRule::Threshold(threshold);
            return Some(BestSplit {
                gain,
                feature,
                rule,
                missing_left: left > right,
                n_left: 1,
                left_weight: left,
            });
        }
        None
    }
}
