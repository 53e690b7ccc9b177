//! Choosing a random forest's settings from the out-of-bag error of a few small forests.

use super::{Bootstrap, ForestParams};
use crate::data::{Dataset, RowIndex};

use crate::learn::training::Training;
use crate::learn::{Groups, TreeParams};
use crate::math::power_of_two_below;
use crate::predict::{Tally, Voting};
use crate::{Progress, Result};

/// The shares by which the squared error must fall. More features cost time, so each of them must
/// gain a little, up to the second share, or more in a small and so noisy pilot. Larger leaves save time.
const GAIN_FROM_FEATURES: [f64; 2] = [0.005, 0.04];
const GAIN_FROM_LEAVES: f64 = 0.002;
/// A smaller rise from larger leaves may be chance, and a size between the two is safest.
const CLEAR_LOSS: f64 = 0.03;
/// Noise alone makes full trees vary by less than the error that lasts.
const MOST_VARIANCE_OF_NOISE: f64 = 1.1;
/// The trees of the forest whose error is estimated.
const FULL_SIZE: f64 = 100.0;
/// With groups, a tree leaves out one in this many, near the share of rows that a bootstrap does.
const GROUP_FOLDS: usize = 3;

/// What a pilot found best.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pilot {
    /// The features to draw for a node.
    pub max_features: usize,
    /// The fewest rows in a leaf.
    pub min_samples_leaf: usize,
    /// Whether the target has so little noise that each tree should see more of the rows.
    pub wants_more_rows: bool,
}

/// A tree's squared error, as the part that stays in any forest and the part that averages out.
#[derive(Clone, Copy, Default)]
struct Errors {
    lasting: f64,
    variance: f64,
}

impl Errors {
    /// Without this, a few smooth trees would always beat a few rough ones.
    fn of_forest(self) -> f64 {
        self.lasting + self.variance / FULL_SIZE
    }

    fn over(self, other: Self) -> f64 {
        (self.of_forest() - other.of_forest()) / other.of_forest().abs()
    }
}

impl TreeParams {
    /// Doubles `max_features` while that helps, and then with `tries_leaves` quadruples
    /// `min_samples_leaf`. It grows up to a few hundred trees, so give it a sample of a large table.
    /// With `groups`, a tree is scored only on groups of which it saw no row.
    pub fn pilot(
        &self,
        data: &Dataset,
        groups: Option<&Groups>,
        tries_leaves: bool,
        progress: &Progress,
    ) -> Result<Pilot> {
        let tree = Self { ccp_alpha: 0.0, ..self.clone() };
        let mut training = Training::new(data, &tree, true, progress)?;
        let (n_rows, n_features) = (training.problem.table.n_rows, data.kinds.len());
        let mut bootstrap = Bootstrap::new(n_rows, training.weights.as_deref(), n_rows, self.seed);
        if let Some(groups) = groups {
            let table = &training.problem.table;
            let folds = groups.dealt(GROUP_FOLDS).into_iter().map(|fold| fold.in_table(table));
            bootstrap = bootstrap.with_folds(folds.collect());
        }
        let n_trees = (36_000 / n_rows).clamp(10, 24);
        let mut error_of = |n_drawn, n_leaf_rows| {
            (training.problem.n_drawn, training.problem.min_leaf_rows) =
                (Some(n_drawn), n_leaf_rows);
            training.problem.index = RowIndex::new(&training.problem.table, n_drawn)?;
            training.errors(&bootstrap, n_trees)
        };
        let mut max_features = self.max_features.unwrap_or(n_features).min(n_features);
        let mut min_samples_leaf = self.min_samples_leaf;
        let mut least = error_of(max_features, min_samples_leaf)?;
        let mut last_gain = f64::INFINITY;
        while max_features < n_features {
            let (more, [each, most]) = (n_features.min(2 * max_features), GAIN_FROM_FEATURES);
            let most = most * (8000.0 / n_rows as f64).sqrt().max(1.0);
            let wanted = most.min(each * (more - max_features) as f64);
            // Each doubling gains about half as much as the last, once most nodes find a split.
            if last_gain < 2.0 * wanted && 8 * more > n_features {
                break;
            }
            let error = error_of(more, min_samples_leaf)?;
            last_gain = -error.over(least);
            if last_gain > wanted {
                (max_features, least) = (more, error);
            } else {
                break;
            }
        }
        let mut wants_more_rows = false;
        while tries_leaves && 64 * min_samples_leaf < n_rows {
            match error_of(max_features, 4 * min_samples_leaf)? {
                error if error.over(least) < -GAIN_FROM_LEAVES => {
                    (min_samples_leaf, least) = (4 * min_samples_leaf, error);
                }
                error => {
                    let is_clear = error.over(least) > CLEAR_LOSS;
                    let is_quiet = least.variance > MOST_VARIANCE_OF_NOISE * least.lasting;
                    wants_more_rows = is_clear && is_quiet && min_samples_leaf == 1;
                    min_samples_leaf *= if is_clear { 1 } else { 2 };
                    break;
                }
            }
        }
        Ok(Pilot { max_features, min_samples_leaf, wants_more_rows })
    }
}

impl Training<'_> {
    /// From each row's errors in the trees that did not see it.
    fn errors(&self, bootstrap: &Bootstrap, n_trees: usize) -> Result<Errors> {
        let forest = ForestParams { n_trees, ..ForestParams::default() };
        let model = self.model(forest.grow_from(0, self, bootstrap)?);
        let (table, target, width) = (&self.problem.table, self.data.target, model.output.width());
        let leaves = model.apply(self.data.features, self.problem.progress)?;
        let is_scored: Vec<_> = (0..n_trees).map(|tree| bootstrap.scored(tree)).collect();
        let rows = || (0..table.n_rows).map(|place| (place, table.source_row(place as u32)));
        // Squares in the user's unit could overflow or vanish.
        let sizes = rows().flat_map(|(_, row)| (0..width).map(move |at| target.component(row, at)));
        let unit = power_of_two_below(sizes.fold(0.0, |most, y| y.abs().max(most)));
        let (tally, mut total) = (Tally::new(&model, Voting::Soft), Errors::default());
        let (mut sums, mut outputs) = (vec![0.0; width], vec![0.0; width]);
        for (place, row) in rows() {
            let (mut squares, mut count) = (0.0, 0.0);
            sums.fill(0.0);
            for (index, tree) in
                model.trees.iter().enumerate().filter(|&(i, _)| is_scored[i][place])
            {
                tally
                    .of_one(tree.value(&tree.nodes()[leaves[[row, index]] as usize]), &mut outputs);
                for (at, (sum, output)) in sums.iter_mut().zip(&outputs).enumerate() {
                    let error = output / unit - target.component(row, at) / unit;
                    (*sum, squares) = (*sum + error, squares + error * error);
                }
                count += 1.0;
            }
            if count > 1.0 {
                let of_pairs = sums.iter().map(|sum| sum * sum).sum::<f64>() - squares;
                let lasting = of_pairs / (count * (count - 1.0));
                let weight = self.data.weight(row) * (count - 1.0);
                total.lasting += weight * lasting;
                total.variance += weight * (squares / count - lasting);
            }
        }
        Ok(total)
    }
}
