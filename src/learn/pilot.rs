//! Choosing a random forest's settings from the out-of-bag error of a few small forests.

use super::bootstrap::Bootstrap;
use super::training::Training;
use super::{ForestParams, TreeParams};
use crate::data::Dataset;
use crate::math::power_of_two_below;
use crate::predict::Voting;
use crate::{Progress, Result};

/// The shares by which the squared error must fall. More features cost time; larger leaves save it.
const GAIN_FROM_FEATURES: f64 = 0.01;
const GAIN_FROM_LEAVES: f64 = 0.002;
/// If larger leaves raise the error by this share, the target has little noise.
const LOSS_WITHOUT_NOISE: f64 = 0.03;
/// A full forest averages away this share of the variance that is left in a pilot.
const VARIANCE_SAVED: f64 = 0.9;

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

impl TreeParams {
    /// Doubles `max_features` while that helps, and then with `tries_leaves` quadruples
    /// `min_samples_leaf`. It grows up to a few hundred trees, so give it a sample of a large table.
    pub fn pilot(&self, data: &Dataset, tries_leaves: bool, progress: &Progress) -> Result<Pilot> {
        let tree = Self { ccp_alpha: 0.0, ..self.clone() };
        let mut training = Training::new(data, &tree, true, progress)?;
        let (n_rows, n_features) = (training.problem.table.n_rows, data.kinds.len());
        let bootstrap = Bootstrap::new(n_rows, training.weights.as_deref(), n_rows, self.seed);
        let n_trees = (24_000 / n_rows).clamp(6, 12);
        let mut error_of = |n_drawn, n_leaf_rows| {
            (training.problem.n_drawn, training.problem.min_leaf_rows) =
                (Some(n_drawn), n_leaf_rows);
            training.error_of_many_trees(&bootstrap, n_trees)
        };
        let mut max_features = self.max_features.unwrap_or(n_features).min(n_features);
        let mut min_samples_leaf = self.min_samples_leaf;
        let mut least = error_of(max_features, min_samples_leaf)?;
        while max_features < n_features {
            let more = n_features.min(2 * max_features);
            match error_of(more, min_samples_leaf)? {
                error if error < least * (1.0 - GAIN_FROM_FEATURES) => {
                    (max_features, least) = (more, error)
                }
                _ => break,
            }
        }
        let mut wants_more_rows = false;
        while tries_leaves && 64 * min_samples_leaf < n_rows {
            match error_of(max_features, 4 * min_samples_leaf)? {
                error if error < least * (1.0 - GAIN_FROM_LEAVES) => {
                    (min_samples_leaf, least) = (4 * min_samples_leaf, error);
                }
                error => {
                    wants_more_rows =
                        min_samples_leaf == 1 && error > least * (1.0 + LOSS_WITHOUT_NOISE);
                    break;
                }
            }
        }
        Ok(Pilot { max_features, min_samples_leaf, wants_more_rows })
    }
}

impl Training<'_> {
    /// Two forests of `n_trees` differ only by their variance, which tells how much of their
    /// squared error more trees would remove. Without that, smooth trees would always win.
    fn error_of_many_trees(&self, bootstrap: &Bootstrap, n_trees: usize) -> Result<f64> {
        let forest = ForestParams { n_trees: 2 * n_trees, ..ForestParams::default() };
        let trees = forest.grow_from(0, self, bootstrap)?;
        let half = |first: usize| {
            let model = self.model(trees[first..first + n_trees].to_vec());
            self.out_of_bag(&model, (bootstrap, first), Voting::Soft).map(|found| found.predictions)
        };
        let (halves, mut total) = ([half(0)?, half(n_trees)?], 0.0);
        // Squares in the user's unit could overflow or vanish. The targets give one that is the
        // same for every trial.
        let targets = (halves[0].indexed_iter())
            .filter(|((row, _), _)| self.data.weight(*row) > 0.0)
            .map(|((row, output), _)| self.data.target.component(row, output).abs());
        let unit = power_of_two_below(targets.fold(0.0, f64::max));
        for ((row, output), a) in halves[0].indexed_iter() {
            let (b, weight) = (halves[1][[row, output]], self.data.weight(row));
            if !(a + b).is_nan() && weight > 0.0 {
                let [a, b, y] = [*a, b, self.data.target.component(row, output)].map(|x| x / unit);
                total +=
                    weight * (((a + b) / 2.0 - y).powi(2) - VARIANCE_SAVED * (a - b).powi(2) / 4.0);
            }
        }
        Ok(total)
    }
}
