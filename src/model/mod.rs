//! Fitted models: the routing rule, the flat tree and the ensemble. Nothing here learns.

mod additive;
mod bitset;
mod builder;
mod compact_numbers;
mod ensemble;
mod leaf_masks;
mod leaf_target;
mod monotone;
mod node;
mod stats;
mod tree;

pub(crate) use additive::Additive;
pub use additive::Link;
pub(crate) use bitset::{BitsetTree, BitsetTrees, Conditions, MAX_LEAVES, ThresholdCondition};
pub(crate) use builder::Builder;
pub use ensemble::{Criterion, Model, Output, Voting};
pub(crate) use leaf_masks::{FeatureMasks, LeafMasks};
pub(crate) use leaf_target::LeafTarget;
pub(crate) use node::Node;
pub use node::{Rule, Split};
pub use stats::NodeStats;
pub use tree::{Entry, Leaf, NodeView, Tree, Value};
