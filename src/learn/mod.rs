//! The learners: single trees, forests and boosting. They combine the layers that encode data, find
//! splits and grow trees. Every rule that chooses a setting from the data is in [`auto`].

mod auto;
mod boosting;
mod cart;
mod forest;
mod monotone;
mod pruning;
mod row_count;
mod trainer;

pub use auto::{ForestSettings, Shuffler, stratified_folds, stratified_sample};
pub use boosting::{BoostParams, Boosted, BoosterSettings, Schedule};
pub use cart::TreeParams;
#[cfg(feature = "python")]
pub(crate) use forest::Bootstrap;
pub use forest::{Forest, ForestParams};
pub use pruning::{CrossValidation, Fold, Pick, PrunedTree, Validated};
pub use row_count::RowCount;

/// The most trees in a forest, or rounds in a booster.
pub const MAX_TREES: usize = 1_000_000;
