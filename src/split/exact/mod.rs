//! The exact engine, which searches a node from its own rows.
//!
//! For each feature, [`search`] gathers the rows' codes and picks the kernel that suits the node's
//! size: comparing all pairs or sweeping sorted rows ([`sums`]), or [`buckets`] over the node's range.

mod buckets;
mod levels;
mod medians;
mod search;
mod sums;
#[cfg(test)]
mod tests;

pub use search::Thresholds;
pub(crate) use search::{ExactSearch, SearchedRows};
pub(super) use sums::ThresholdGrid;
