//! What all trees of a fit share, and which features a node tries.

use fearless_simd::Simd;
use fearless_simd_macros::simd;

use super::Targets;
use crate::Progress;
use crate::data::{Features, RowIds, RowIndex, Rows, Table, Varying};
use crate::model::Criterion;
use crate::parallel::hand_out;
use crate::rng::{Rng, Urn};
use crate::split::{Choice, Fixed, Points, Search, Test, Thresholds};

const MOST_TASKS: usize = 256;

pub(crate) struct Problem<'a> {
    pub features: &'a Features<'a>,
    pub table: Table,
    pub index: RowIndex,
    pub targets: Targets,
    pub criterion: Criterion,
    pub thresholds: Thresholds,
    pub shuffles_levels: bool,
    /// How many features are drawn for each node. With `None`, all are tried in their own order.
    pub n_drawn: Option<usize>,
    pub min_rows_to_split: usize,
    pub count_repeats: bool,
    pub min_leaf_rows: usize,
    pub min_leaf_weight_share: f64,
    /// For each feature, or empty: 1 if predictions must rise with it, −1 if fall, else 0.
    pub directions: &'a [i8],
    pub progress: &'a Progress,
}

/// One thread's means of drawing features.
pub(super) struct Draws {
    urn: Urn,
    varying: Varying,
}

impl Problem<'_> {
    pub(super) fn searcher<F: Fixed>(&self) -> Search<F> {
        Search::new(self.criterion, self.thresholds, self.shuffles_levels)
    }

    pub(super) fn draws(&self) -> Draws {
        Draws { urn: Urn::new(self.table.columns.len()), varying: Varying::default() }
    }

    #[inline(always)]
    pub(super) fn may_split(&self, rows: Rows) -> bool {
        let n_copies = || (0..rows.len).map(|place| rows.copies(place) as usize).sum::<usize>();
        let least = self.min_rows_to_split;
        rows.len / 2 >= self.min_leaf_rows
            && (rows.len >= least || (self.count_repeats && n_copies() >= least))
            && !self.targets.are_equal(rows)
    }

    #[inline(always)]
    fn next_feature(&self, n_tried: usize, urn: &mut Urn, rng: &mut Rng) -> usize {
        if self.n_drawn.is_some() { urn.draw(rng) } else { n_tried }
    }

    #[inline(always)]
    pub(super) fn search<S: Simd, F: Fixed>(
        &self,
        simd: S,
        rows: Rows,
        (draws, mut rng): (&mut Draws, Rng),
        node: &Points<F>,
        search: &mut Search<F>,
    ) -> Option<Choice> {
        let (n_features, ids) = (self.table.columns.len(), rows.ids(simd));
        // All splits of two rows are equally good.
        let enough = if rows.len == 2 { 1 } else { self.n_drawn.unwrap_or(n_features) };
        search.start(node);
        draws.urn.refill();
        self.index.read(ids.as_slice(), [enough, n_features], &mut draws.varying);
        // As in scikit-learn, constant features count, but the draws go on until a split is found.
        for tried in 0..n_features {
            if self.progress.is_cancelled() {
                return None;
            }
            let feature = self.next_feature(tried, &mut draws.urn, &mut rng);
            if draws.varying.may_vary(&self.table, feature) {
                search.direct(simd, node, self.directions.get(feature));
                let others = draws.varying.others(feature);
                search.offer(simd, (&self.table, ids, node), (feature, others), &mut rng);
            }
            if tried + 1 >= enough && search.has_split(simd, node) {
                return search.choice(&self.table, node);
            }
        }
        None
    }

    /// The search of a large node, with a run of features for each task. It stops at the features first
    /// drawn, and needs thresholds that are not random.
    pub(super) fn search_in_parallel<S: Simd, F: Fixed>(
        &self,
        simd: S,
        rows: Rows,
        (draws, mut rng): (&mut Draws, Rng),
        node: &Points<F>,
        searches: &mut [Search<F>],
    ) -> Option<Choice> {
        draws.urn.refill();
        let (n_features, ids) = (self.table.columns.len(), rows.ids(simd));
        let n_tried = self.n_drawn.unwrap_or(n_features);
        self.index.read(ids.as_slice(), [n_tried, n_features], &mut draws.varying);
        let Draws { urn, varying } = draws;
        let features = (0..n_tried).map(|n| self.next_feature(n, urn, &mut rng));
        let features: Vec<_> = features.filter(|&f| varying.may_vary(&self.table, f)).collect();
        let runs = features.chunks(features.len().div_ceil(MOST_TASKS).max(1));
        searches.iter_mut().for_each(|search| search.start(node));
        let better = |a: Choice, b: Choice| if b.gain > a.gain + node.tied_gain() { b } else { a };
        let best = |search: &mut _, run: &[usize]| {
            let features = run.iter().take_while(|_| !self.progress.is_cancelled());
            let best_of = |&f| self.best_of(simd, ids, (f, varying.others(f)), node, search);
            features.filter_map(best_of).reduce(better)
        };
        hand_out(searches, runs, best).into_iter().flatten().reduce(better)
    }

    #[simd]
    fn best_of<S: Simd, F: Fixed>(
        &self,
        simd: S,
        rows: RowIds,
        feature: (usize, Option<&[(u32, i32)]>),
        node: &Points<F>,
        search: &mut Search<F>,
    ) -> Option<Choice> {
        search.restart(node);
        search.direct(simd, node, self.directions.get(feature.0));
        search.offer(simd, (&self.table, rows, node), feature, &mut Rng::unused());
        search.has_split(simd, node);
        search.choice(&self.table, node)
    }

    /// A third of a regression tree's splits part two rows, and any feature that tells them apart
    /// is best. `None` leaves the rare cases to the full search, which would make the same choice.
    #[inline(always)]
    pub(super) fn part_pair(
        &self,
        rows: Rows,
        (draws, mut rng): (&mut Draws, Rng),
    ) -> Option<Choice> {
        let Self { table, targets: Targets::Numbers { values, .. }, .. } = self else {
            return None;
        };
        if self.min_leaf_weight_share > 0.0 || self.thresholds == Thresholds::Random {
            return None;
        }
        draws.urn.refill();
        for tried in 0..table.columns.len() {
            let feature = self.next_feature(tried, &mut draws.urn, &mut rng);
            let column = &table.columns[feature];
            let [first, second] = [0, 1].map(|place| table.code(column, rows.id(place)));
            if first == second {
                continue;
            }
            if column.levels.is_some()
                || first.max(second) == column.gap()
                || !self.directions.is_empty()
            {
                return None;
            }
            let low = usize::from(second < first);
            let (left, right) = (rows.weight(low), rows.weight(1 - low));
            let step = values[rows.id(0)] - values[rows.id(1)];
            let gain = left / (left + right) * right * step * step;
            let test = Test::Cut(first.min(second));
            return Some(Choice {
                gain,
                feature,
                test,
                missing_left: left > right,
                n_left: 1,
                left_weight: left,
            });
        }
        None
    }
}
