//! The exact engine, which searches a node from its own rows.
//!
//! For each feature, [`search`] gathers the rows' codes and picks the kernel that suits the node's
//! size. Small nodes compare every row with every threshold, and larger ones sweep the sorted rows
//! (both in [`sums`]) or add the rows to [`buckets`] that span the node's range of codes.
//! [`levels`] first orders the levels of a categorical feature, and [`medians`] handles absolute
//! error. A forest's smallest nodes have a search of their own, in [`subtree`].

mod buckets;
mod feature;
mod levels;
mod medians;
mod search;
pub(crate) mod subtree;
mod sums;
#[cfg(test)]
mod tests;

pub use search::Thresholds;
pub(crate) use search::{ExactSearch, SearchedRows};
pub(super) use sums::ThresholdGrid;
