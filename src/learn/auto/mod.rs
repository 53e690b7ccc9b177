//! Every rule by which a fit chooses a setting from its data. Most rules use *pilot fits*: small,
//! quick fits that are scored on held-out rows before the final fit. `docs/defaults.md` has the
//! measurements behind the rules.

mod boosting;
mod forest;
mod holdout;

pub use forest::ForestSettings;
pub(super) use holdout::cross_validation_folds;
pub use holdout::{Shuffler, stratified_folds, stratified_sample};
