//! The learners: short compositions of the other layers.

mod boost;
mod boost_average;
mod boost_params;
mod boost_pilot;
mod boost_round;
mod boost_tree;
mod bootstrap;
mod cart;
mod cross_validation;
mod directions;
mod forest;
mod pilot;
mod training;

pub use boost::{Boosted, Offset, Validation};
pub use boost_params::BoostParams;
pub use boost_pilot::Trial;
#[cfg(feature = "python")]
pub(crate) use bootstrap::Bootstrap;
pub use cart::TreeParams;
pub use cross_validation::{Fold, Pick, PrunedTree, Validated};
pub use forest::{Forest, ForestParams, MAX_TREES};
pub use pilot::Pilot;
