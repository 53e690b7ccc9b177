//! Growing single trees and the trees of a forest with the exact engine.

mod context;
mod small_subtree;
mod splitter;
mod subtrees;
mod targets;
mod vectors;

pub(crate) use context::ExactContext;
pub(crate) use splitter::{ExactNode, ExactSplitter};
pub(crate) use subtrees::grow_in_parallel;
pub(crate) use targets::Targets;
