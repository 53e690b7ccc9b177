//! The search for a node's best split.
//!
//! There are two engines. The [`exact`] engine searches a node from its own rows, and grows trees and
//! forests. The [`histogram`] engine searches sums of gradients over fixed bins, and grows boosted
//! trees. Both write candidate splits into one table, [`candidates`]: a threshold, and the sum of each
//! statistic to the left of it. [`criterion`] then scores the candidates of many features at once.
//!
//! A statistic is a weight, a weighted target, a count of rows or the weight of one class. All are
//! quantized to integers, so the order of adding cannot change a model.

mod candidates;
mod criterion;
mod exact;
mod fixed_point;
mod histogram;
mod moments;
mod row_stats;

pub(crate) use candidates::{BestSplit, CodeRule};
pub use exact::Thresholds;
pub(crate) use exact::{ExactSearch, SearchedRows};
pub(crate) use fixed_point::FixedPoint;
pub(crate) use histogram::{
    Bin, BinTotals, Binning, FeatureBins, HistogramBuilder, HistogramLayout, HistogramScanner,
    MAX_PACKED_GRADIENT, MAX_PACKED_HESSIAN, NodeRows, NodeSearch, NodeSums, QuantizedPair,
    SplitRules, runs_of,
};
pub(crate) use moments::Moments;
pub(crate) use row_stats::{LeafLimits, RowStats};
