//! Choosing a random forest's settings from the out-of-bag error of a few small forests.
//!
//! The search is called the *pilot*, and each small forest in it a *trial*. A trial estimates the
//! bias and the variance of one tree, which give the error that a full forest would have.

use super::holdout::{Groups, Sensitivity, Shuffler};
use crate::data::{Dataset, MAX_ROWS, RowIndex};
use crate::learn::TreeParams;
use crate::learn::forest::{Bootstrap, ForestParams};
use crate::learn::trainer::{TieBreak, Trainer};
use crate::math::power_of_two_below;
use crate::model::{Output, Voting};
use crate::predict::Aggregator;
use crate::{Progress, Result};

/// With fewer rows, out-of-bag errors are too noisy to choose by.
const MIN_ROWS_FOR_PILOT: usize = 200;
/// The pilot samples one row in `SAMPLED_ROWS_DIVISOR`, within these limits, so that it costs a
/// small part of the fit.
const MIN_SAMPLED_ROWS: usize = 8000;
const MAX_SAMPLED_ROWS: usize = 40_000;
const SAMPLED_ROWS_DIVISOR: usize = 4;
/// With very many classes the pilot samples fewer rows, so that rows times classes is at most this.
const MAX_SAMPLED_OUTPUTS: usize = 1 << 22;
/// A trial grows enough trees to see about this many rows in total, within the next two limits.
const ROWS_PER_TRIAL: usize = 36_000;
const MIN_TRIAL_TREES: usize = 10;
const MAX_TRIAL_TREES: usize = 24;
/// More features cost time, so each added feature must lower the squared error by this share.
const MIN_GAIN_PER_FEATURE: f64 = 0.005;
/// Doubling `max_features` is accepted if it gains this share, however many features it adds. The
/// share is raised for a small pilot, whose errors are noisy.
const SUFFICIENT_GAIN_FROM_FEATURES: f64 = 0.04;
/// Up to one feature in this many, nodes may often find no useful split, so a small gain from one
/// doubling of `max_features` says little about the next.
const FEW_FEATURES_DIVISOR: usize = 8;
/// Each trial of larger leaves multiplies `min_samples_leaf` by this. A larger factor needs fewer
/// trials, and finds the best size less precisely.
const LEAF_SIZE_FACTOR: usize = 4;
/// Larger leaves save time, so they need to gain only this share.
const MIN_GAIN_FROM_LEAVES: f64 = 0.002;
/// Leaves are made larger only while a tree would still have more than this many.
const MIN_LEAVES: usize = 64;
/// If larger leaves raise the error by less than this share, the rise may be chance, and a leaf
/// size between the two that were tried is safest.
const MIN_CLEAR_INCREASE: f64 = 0.03;
/// On a target of pure noise, the variance of fully grown trees is less than this times their bias.
/// A higher ratio therefore shows a target with little noise.
const MAX_VARIANCE_OF_NOISE: f64 = 1.1;
/// Trials estimate the error of a forest with this many trees.
const FULL_FOREST_TREES: f64 = 100.0;
/// If the target has little noise, each tree draws this many times as many rows as the table has.
const DRAWS_PER_ROW_IF_LITTLE_NOISE: usize = 2;
/// A regression forest starts from at least this many features, unless that is well over half.
const MIN_REGRESSION_FEATURES: usize = 5;
/// With groups, each tree leaves out one group in this many, which is near the share of rows that a
/// bootstrap sample leaves out.
const GROUP_FOLDS: usize = 3;

/// The settings of a forest that a fit can choose from the data.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(feature = "python", pyo3::pyclass(frozen, get_all, module = "forestrs._native"))]
pub struct ForestSettings {
    /// How many features each node draws.
    pub max_features: usize,
    /// The fewest distinct rows in a leaf.
    pub min_samples_leaf: usize,
    /// How many rows each tree draws. `None` is as many as have positive weight.
    pub max_samples: Option<usize>,
    /// As [`TreeParams::shuffle_levels`].
    pub shuffle_levels: bool,
}

/// One tree's squared error, in two parts. The squared bias, which includes the noise, remains in
/// any forest. The variance is divided by the number of trees.
#[derive(Clone, Copy, Default)]
struct Errors {
    bias: f64,
    variance: f64,
}

impl Errors {
    /// The error that a full forest would have. A trial's own error would mislead, because it has
    /// too few trees to average out the variance of deep trees.
    fn of_forest(self) -> f64 {
        self.bias + self.variance / FULL_FOREST_TREES
    }

    fn relative_increase_from(self, other: Self) -> f64 {
        (self.of_forest() - other.of_forest()) / other.of_forest().abs()
    }
}

impl ForestParams {
    /// Whether [`Self::choose_settings`] grows trees. If not, it returns at once.
    pub(crate) fn needs_pilot(&self, data: &Dataset) -> bool {
        self.tree.max_features.is_none() && data.positive_weight_rows().len() >= MIN_ROWS_FOR_PILOT
    }

    /// The settings that a fit on `data` would use: those that are given, and automatic ones for
    /// the rest.
    pub fn choose_settings(&self, data: &Dataset, progress: &Progress) -> Result<ForestSettings> {
        let tree = &self.tree;
        let rows = data.positive_weight_rows();
        let n_features = data.kinds.len();
        let has_classes = tree.criterion_for(data.target).is_for_classes();
        let mut settings = ForestSettings {
            max_features: tree
                .max_features
                .unwrap_or(usual_max_features(n_features, has_classes))
                .min(n_features),
            min_samples_leaf: tree.min_samples_leaf.map_or(1, |count| count.of(rows.len())),
            max_samples: self.max_samples,
            shuffle_levels: tree.shuffle_levels.unwrap_or(tree.max_features.is_none()),
        };
        if !self.needs_pilot(data) {
            return Ok(settings);
        }
        let initial = TreeParams {
            max_features: Some(settings.max_features),
            shuffle_levels: Some(settings.shuffle_levels),
            ..tree.clone()
        };
        let n_classes = if has_classes { Output::of(data.target).width() } else { 1 };
        let n_sampled = (rows.len() / SAMPLED_ROWS_DIVISOR)
            .clamp(MIN_SAMPLED_ROWS, MAX_SAMPLED_ROWS)
            .min(MAX_SAMPLED_OUTPUTS / n_classes);
        let pilot = if rows.len() > n_sampled {
            let drawn =
                Shuffler::new(tree.seed).permutation(rows.len()).into_iter().take(n_sampled);
            let mut sample: Vec<_> = drawn.map(|index| rows[index as usize]).collect();
            sample.sort_unstable();
            data.with_rows(&sample, |sample| initial.pilot(sample, progress))?
        } else {
            initial.pilot(data, progress)?
        };
        settings.max_features = pilot.max_features;
        if tree.min_samples_leaf.is_none() {
            settings.min_samples_leaf = pilot.min_samples_leaf;
        }
        // Twice the draws would leave too few rows out of bag to score.
        if pilot.has_little_noise && self.bootstrap && !self.out_of_bag {
            settings
                .max_samples
                .get_or_insert((DRAWS_PER_ROW_IF_LITTLE_NOISE * rows.len()).min(MAX_ROWS));
        }
        Ok(settings)
    }
}

/// Breiman's defaults for p features: √p for classification and p/3 for regression. The latter is
/// raised to [`MIN_REGRESSION_FEATURES`], or to just over p/2 if that is less.
fn usual_max_features(n_features: usize, has_classes: bool) -> usize {
    if has_classes {
        n_features.isqrt()
    } else {
        n_features.div_ceil(3).max(MIN_REGRESSION_FEATURES.min(n_features / 2 + 1))
    }
}

/// The settings that the pilot chose.
struct Pilot {
    max_features: usize,
    min_samples_leaf: usize,
    /// Whether the target has so little noise that each tree should see more of the rows.
    has_little_noise: bool,
}

impl TreeParams {
    /// Doubles `max_features` while that helps, and then quadruples `min_samples_leaf` unless that
    /// is given. If rows are related, a tree is scored only on groups of which it saw no row.
    fn pilot(&self, data: &Dataset, progress: &Progress) -> Result<Pilot> {
        let groups = Groups::of(data, Sensitivity::Normal, self.seed, progress)?;
        let tree = Self { ccp_alpha: 0.0, ..self.clone() };
        let mut trainer = Trainer::new(data, &tree, TieBreak::Random, progress)?;
        let (n_rows, n_features) = (trainer.context.table.n_rows, data.kinds.len());
        let mut bootstrap = Bootstrap::new(n_rows, trainer.weights.as_deref(), n_rows, self.seed);
        if let Some(groups) = groups {
            let table = &trainer.context.table;
            let folds =
                groups.all_in_folds(GROUP_FOLDS).into_iter().map(|fold| fold.in_table(table));
            bootstrap = bootstrap.with_folds(folds.collect());
        }
        let n_trees = (ROWS_PER_TRIAL / n_rows).clamp(MIN_TRIAL_TREES, MAX_TRIAL_TREES);
        let mut error_of = |n_drawn, n_leaf_rows| {
            trainer.context.n_drawn = Some(n_drawn);
            trainer.context.min_leaf_rows = n_leaf_rows;
            trainer.context.index = RowIndex::new(&trainer.context.table, n_drawn)?;
            trainer.errors(&bootstrap, n_trees)
        };
        let mut max_features = self.max_features.unwrap_or(n_features).min(n_features);
        let mut min_samples_leaf = self.min_samples_leaf.map_or(1, |count| count.of(n_rows));
        let mut best_error = error_of(max_features, min_samples_leaf)?;
        let mut last_gain = f64::INFINITY;
        while max_features < n_features {
            let doubled = n_features.min(2 * max_features);
            let sufficient_gain = SUFFICIENT_GAIN_FROM_FEATURES
                * (MIN_SAMPLED_ROWS as f64 / n_rows as f64).sqrt().max(1.0);
            let required_gain =
                sufficient_gain.min(MIN_GAIN_PER_FEATURE * (doubled - max_features) as f64);
            // Each doubling gains about half as much as the last, once most nodes find a split.
            if last_gain < 2.0 * required_gain && FEW_FEATURES_DIVISOR * doubled > n_features {
                break;
            }
            let error = error_of(doubled, min_samples_leaf)?;
            last_gain = -error.relative_increase_from(best_error);
            if last_gain > required_gain {
                max_features = doubled;
                best_error = error;
            } else {
                break;
            }
        }
        let mut has_little_noise = false;
        while self.min_samples_leaf.is_none() && MIN_LEAVES * min_samples_leaf < n_rows {
            let larger = LEAF_SIZE_FACTOR * min_samples_leaf;
            let error = error_of(max_features, larger)?;
            let increase = error.relative_increase_from(best_error);
            if increase < -MIN_GAIN_FROM_LEAVES {
                min_samples_leaf = larger;
                best_error = error;
                continue;
            }
            let is_clearly_worse = increase > MIN_CLEAR_INCREASE;
            // With a noisy target, one step may gain too little to show where two steps would.
            if !is_clearly_worse && MIN_LEAVES * larger < n_rows {
                let error = error_of(max_features, LEAF_SIZE_FACTOR * larger)?;
                if error.relative_increase_from(best_error) < -MIN_GAIN_FROM_LEAVES {
                    min_samples_leaf = LEAF_SIZE_FACTOR * larger;
                    best_error = error;
                    continue;
                }
            }
            let variance_dominates = best_error.variance > MAX_VARIANCE_OF_NOISE * best_error.bias;
            has_little_noise = is_clearly_worse && variance_dominates && min_samples_leaf == 1;
            if !is_clearly_worse {
                // This is the geometric mean of the two sizes.
                min_samples_leaf *= LEAF_SIZE_FACTOR.isqrt();
            }
            break;
        }
        Ok(Pilot { max_features, min_samples_leaf, has_little_noise })
    }
}

impl Trainer<'_> {
    /// Runs one trial. It estimates the bias and the variance of a tree from each row's errors in
    /// the trees that did not see that row.
    fn errors(&self, bootstrap: &Bootstrap, n_trees: usize) -> Result<Errors> {
        let forest = ForestParams { n_trees, ..ForestParams::default() };
        let model = self.model(forest.grow_from(0, self, bootstrap)?);
        let (table, target, width) = (&self.context.table, self.data.target, model.output.width());
        let leaves = model.apply(self.data.features, self.context.progress)?;
        let is_scored: Vec<_> = (0..n_trees).map(|tree| bootstrap.scored(tree)).collect();
        let rows =
            || (0..table.n_rows).map(|position| (position, table.source_row(position as u32)));
        // Errors are divided by about the largest target, or their squares could overflow or
        // underflow.
        let targets = rows()
            .flat_map(|(_, row)| (0..width).map(move |component| target.component(row, component)));
        let unit = power_of_two_below(targets.fold(0.0, |most, y| y.abs().max(most)));
        let aggregator = Aggregator::new(&model, Voting::Soft);
        let mut total = Errors::default();
        let (mut sums, mut outputs) = (vec![0.0; width], vec![0.0; width]);
        for (position, row) in rows() {
            let (mut squares, mut count) = (0.0, 0.0);
            sums.fill(0.0);
            for (index, tree) in
                model.trees.iter().enumerate().filter(|&(i, _)| is_scored[i][position])
            {
                aggregator.predict_leaf(
                    tree.value(&tree.nodes()[leaves[[row, index]] as usize]),
                    &mut outputs,
                );
                for (component, (sum, output)) in sums.iter_mut().zip(&outputs).enumerate() {
                    let error = output / unit - target.component(row, component) / unit;
                    *sum += error;
                    squares += error * error;
                }
                count += 1.0;
            }
            if count > 1.0 {
                // Two trees' errors are independent, so the mean of their product estimates the
                // squared bias.
                let cross_products = sums.iter().map(|sum| sum * sum).sum::<f64>() - squares;
                let bias = cross_products / (count * (count - 1.0));
                let weight = self.data.weight(row) * (count - 1.0);
                total.bias += weight * bias;
                total.variance += weight * (squares / count - bias);
            }
        }
        Ok(total)
    }
}
