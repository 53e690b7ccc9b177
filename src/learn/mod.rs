//! The learners: short compositions of the other layers.

mod bootstrap;
mod cart;
mod forest;
mod training;

pub use cart::TreeParams;
pub use forest::{Forest, ForestParams, MAX_TREES};
