//! Fitted models: the routing rule, the flat tree and the ensemble. Nothing here learns.

mod additive;
mod builder;
mod ensemble;
mod kept;
mod monotone;
mod node;
mod series;
mod shallow;
mod stats;
mod tree;

pub(crate) use additive::{Additive, Link};
pub(crate) use builder::Builder;
pub use ensemble::{Criterion, Model, Output};
pub(crate) use kept::Kept;
pub(crate) use node::Node;
pub use node::{Rule, Split};
pub(crate) use shallow::{MOST_LEAVES, Questions, Shallow, ShallowTree};
pub use stats::NodeStats;
pub use tree::{Entry, Leaf, NodeView, Tree, Value};
