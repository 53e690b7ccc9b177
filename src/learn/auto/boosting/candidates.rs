//! The settings of a plain booster, and the candidates that compete for the automatic mean.

use super::summary::TableSummary;
use crate::learn::{BoosterSettings, Schedule};
use crate::math::{exp, ln};

/// An automatic `min_samples_leaf` is at most one row in this many, so that a tiny table can still
/// be split.
const MIN_TABLE_ROWS_PER_LEAF_ROW: usize = 50;
/// The most rounds of a candidate with one or two outputs. Four such boosters predict about as fast
/// as CatBoost's default model.
const MAX_ROUNDS: f64 = 260.0;
/// Beyond this many rows, a candidate's number of leaves grows with the square root of the rows, up
/// to a factor of `MAX_LEAF_GROWTH`.
const ROWS_FOR_BASE_LEAVES: f64 = 20_000.0;
const MAX_LEAF_GROWTH: f64 = 3.0;
/// The candidates have little other protection against noisy levels, so their categorical splits
/// are penalised for each level beyond this many.
pub(super) const FREE_LEVELS: usize = 2;
/// The share of the features that each node of the greedy candidate draws. It searches all their
/// thresholds, so this draw is what makes its trees differ.
const GREEDY_FEATURE_SHARE: f64 = 0.4;

/// The defaults of LightGBM and scikit-learn, under which nothing is random.
pub(super) fn plain(table: &TableSummary, n_rounds: usize) -> BoosterSettings {
    BoosterSettings {
        n_rounds,
        learning_rate: 0.1,
        schedule: Schedule::Constant,
        max_leaf_nodes: 31,
        min_samples_leaf: table.n_rows.div_ceil(MIN_TABLE_ROWS_PER_LEAF_ROW).min(20),
        l2_regularization: 0.0,
        depth_decay: 0.0,
        max_features: table.n_features,
        random_thresholds: false,
        free_levels: 32,
        early_stopping: None,
    }
}

/// The candidates for the automatic mean. Each has the learning rate of its pilot fits, and the
/// most rounds that it may take.
pub(super) fn for_mean(table: &TableSummary) -> Vec<BoosterSettings> {
    let growth = (table.n_rows as f64 / ROWS_FOR_BASE_LEAVES).sqrt().clamp(1.0, MAX_LEAF_GROWTH);
    let scaled_leaves = |base: f64| (base * growth).round_ties_even() as usize;
    let capped_leaf_rows =
        |wanted: usize| wanted.min(table.n_rows.div_ceil(MIN_TABLE_ROWS_PER_LEAF_ROW));
    // Each output has its own trees, so the rounds fall with the cube root of the outputs.
    let share_of_rounds = exp(ln(2.0 / table.n_outputs as f64) / 3.0).min(1.0);
    // Large trees with random thresholds.
    let large = BoosterSettings {
        n_rounds: (MAX_ROUNDS * share_of_rounds).round_ties_even() as usize,
        learning_rate: 0.3,
        schedule: Schedule::Constant,
        max_leaf_nodes: scaled_leaves(63.0),
        min_samples_leaf: capped_leaf_rows(2),
        l2_regularization: table.typical_hessian,
        depth_decay: 0.12,
        max_features: table.n_features,
        random_thresholds: true,
        free_levels: FREE_LEVELS,
        early_stopping: None,
    };
    // Trees that try every threshold of some of the features.
    let greedy = BoosterSettings {
        learning_rate: 0.18,
        max_leaf_nodes: scaled_leaves(31.0),
        min_samples_leaf: capped_leaf_rows(5),
        depth_decay: 0.1,
        max_features: ((GREEDY_FEATURE_SHARE * table.n_features as f64) as usize).max(1),
        random_thresholds: false,
        ..large
    };
    // Trees with random thresholds, whose deep splits are strongly shrunk.
    let smooth = BoosterSettings {
        learning_rate: 0.4,
        max_leaf_nodes: scaled_leaves(31.0),
        depth_decay: 0.25,
        ..large
    };
    // Trees of a few leaves, for targets with little interaction between features.
    let small = BoosterSettings {
        learning_rate: 0.5,
        max_leaf_nodes: scaled_leaves(4.0),
        depth_decay: 0.2,
        ..large
    };
    // The other candidates would spread an outlier's residual over its neighbours. This one can
    // give the outlier a leaf of its own.
    let isolating = BoosterSettings {
        min_samples_leaf: 1,
        l2_regularization: 0.0,
        depth_decay: 0.0,
        max_features: table.n_features,
        ..greedy
    };
    [large, greedy, smooth, small]
        .into_iter()
        .chain(table.has_outliers.then_some(isolating))
        .collect()
}

/// For a table with too few rows to hold any out: small trees, and few rounds at a low learning
/// rate.
pub(super) fn for_tiny_table(table: &TableSummary) -> impl Iterator<Item = BoosterSettings> {
    for_mean(table).into_iter().map(|candidate| BoosterSettings {
        n_rounds: 60,
        learning_rate: 0.05,
        max_leaf_nodes: 4,
        l2_regularization: table.typical_hessian.min(1.0),
        depth_decay: 0.0,
        ..candidate
    })
}
