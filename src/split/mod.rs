//! The search for a node's best split.
//!
//! There are two engines. The [`exact`] engine searches a node from its own rows, and serves single
//! trees and forests. The [`histogram`] engine searches sums of gradients over fixed bins, and
//! serves boosted trees. Both write candidate splits into one table, [`candidates`], and
//! [`criterion`] then scores the candidates of many features at once.
//!
//! These terms are used throughout:
//!
//! - A *code* is the integer that stands for a feature's value: its rank, its bin or its level. A
//!   missing value has the largest code of its column.
//! - A *level* is one value of a categorical feature.
//! - A *statistic* is a quantity that is summed over rows: a weight, a weighted target, a count of
//!   rows or the weight of one class. All are quantized to integers, so the order of adding cannot
//!   change a model.
//! - A *candidate* is a threshold, with the sum of each statistic over the rows to its left.
//! - The *gain* of a split is the decrease in weight × impurity. A *score* is proportional to the
//!   gain within one node, and cheaper to compute.

mod candidates;
mod criterion;
mod exact;
mod fixed_point;
mod histogram;
mod moments;
mod row_stats;

pub(crate) use candidates::{BestSplit, CodeRule};
pub use exact::Thresholds;
pub(crate) use exact::subtree;
pub(crate) use exact::{ExactSearch, SearchedRows};
pub(crate) use fixed_point::FixedPoint;
pub(crate) use histogram::{
    Bin, BinTotals, Binning, FeatureBins, HistogramBuilder, HistogramLayout, HistogramScanner,
    Imprecise, LaneChoice, MAX_PACKED_GRADIENT, MAX_PACKED_HESSIAN, NodeRows, NodeSearch, NodeSums,
    PackedRows, QuantizedPair, SearchSize, SplitRules, used_ranges,
};
pub(crate) use moments::Moments;
pub(crate) use row_stats::is_above_rounding;
pub(crate) use row_stats::{LeafLimits, RowStats};
