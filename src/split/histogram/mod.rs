//! The histogram engine, which searches a boosted tree's node from sums over fixed bins.
//!
//! [`builder`] adds a node's rows to a histogram in the order that [`layout`] gives, and [`scanner`]
//! finds its best split under the node's [`rules`]. A node with far fewer rows than bins, and a feature
//! without bins, is passed to the exact engine.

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
pub(crate) use layout::{Binning, FeatureBins, HistogramLayout, runs_of};
pub(crate) use rules::SplitRules;
pub(crate) use scanner::{HistogramScanner, NodeRows, NodeSearch};
