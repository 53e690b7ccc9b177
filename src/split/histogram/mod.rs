//! The histogram engine, which searches a boosted tree's node from sums over fixed bins.
//!
//! [`layout`] says where each feature's bins are in a histogram, [`builder`] adds a node's rows to
//! them, and [`scanner`] finds the best split under the node's [`rules`]. Where [`costs`] says that a
//! histogram does not pay, numeric features are searched in vector [`lanes`], and the others are
//! passed to the exact engine.

mod bin;
mod builder;
mod categories;
mod costs;
mod lanes;
mod layout;
mod rules;
mod scanner;
#[cfg(test)]
mod tests;

pub(crate) use bin::{Bin, BinTotals, NodeSums, QuantizedPair};
pub(crate) use builder::{HistogramBuilder, MAX_PACKED_GRADIENT, MAX_PACKED_HESSIAN};
pub(crate) use costs::SearchSize;
pub(crate) use lanes::{LaneChoice, PackedRows};
pub(crate) use layout::{Binning, FeatureBins, HistogramLayout, used_ranges};
pub(crate) use rules::SplitRules;
pub(crate) use scanner::{HistogramScanner, Imprecise, NodeRows, NodeSearch};
