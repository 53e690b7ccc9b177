//! The histogram engine, which searches a boosted tree's node from sums over fixed bins.
//!
//! [`layout`] says where each feature's bins are in a histogram, [`builder`] adds a node's rows to
//! them, and [`scanner`] finds the best split under the node's [`rules`]. Nodes with far fewer rows
//! than bins, and features without bins, are passed to the exact engine.

mod bin;
mod builder;
mod categories;
mod layout;
mod rules;
mod scanner;
#[cfg(test)]
mod tests;

pub(crate) use bin::{Bin, BinTotals, NodeSums, QuantizedPair};
pub(crate) use builder::{HistogramBuilder, MAX_PACKED_GRADIENT, MAX_PACKED_HESSIAN};
pub(crate) use layout::{Binning, FeatureBins, HistogramLayout, used_ranges};
pub(crate) use rules::SplitRules;
pub(crate) use scanner::{HistogramScanner, NodeRows, NodeSearch};
