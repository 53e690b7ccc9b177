//! The search of the nodes of a small subtree, whose rows fit a few vectors.
//!
//! Most of a forest's nodes have only a few rows, and gathering, loading and partitioning those
//! costs more than searching them. Here the rows stay where they are. A node is a bit mask of them,
//! and a feature's codes are gathered once for the whole subtree.

mod rows;
mod search;
#[cfg(test)]
mod tests;

pub(crate) use rows::{CodeCache, MAX_SUBTREE_ROWS, RowMask, SubtreeRows, Sums, positions};
pub(crate) use search::{Choice, SubtreeSearch};
