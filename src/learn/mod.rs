//! The learners: short compositions of the other layers.

mod boost;
mod cart;
mod cross_validation;
mod directions;
mod forest;
mod holdout;
mod training;

#[cfg(feature = "python")]
pub(crate) use boost::has_wild_values;
pub use boost::{BoostParams, Boosted, Offset, Trial, Validation};
pub use cart::TreeParams;
pub use cross_validation::{Fold, Pick, PrunedTree, Validated};
#[cfg(feature = "python")]
pub(crate) use forest::Bootstrap;
pub use forest::{Forest, ForestParams, Pilot};
pub use holdout::{Grouping, Groups, HoldOut, Reach};

/// The most trees in a forest, or rounds in a booster.
pub const MAX_TREES: usize = 1_000_000;
