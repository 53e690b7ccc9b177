//! Fitted models: the routing rule, the flat tree and the ensemble. Nothing here learns.

mod builder;
mod ensemble;
mod node;
mod series;
mod stats;
mod tree;

pub(crate) use builder::Builder;
pub use ensemble::{Criterion, Model, Output};
pub(crate) use node::Node;
pub use node::{Rule, Split};
pub use stats::NodeStats;
pub use tree::{Entry, Leaf, NodeView, Tree, Value};
