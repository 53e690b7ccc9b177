//! Every rule by which a fit chooses a setting from its data. `docs/defaults.md` has the measurements
//! behind them.

mod boosting;
mod forest;
mod holdout;

pub use forest::ForestSettings;
pub(super) use holdout::cross_validation_folds;
pub use holdout::{Shuffler, stratified_folds, stratified_sample};
