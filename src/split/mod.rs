//! The search for a node's best split.
//!
//! A node's rows become [`points`]: integer amounts in a few *channels*, such as weight and target
//! sum, or one weight for each class. For each feature, a kernel of [`sums`] adds *candidates* to a
//! table: a cut, and each channel's sum to the left of it. [`gain`] then scores the candidates of
//! all features together. Sums are integers, so the order of adding cannot change a model.

mod bins;
mod candidates;
mod categories;
mod fill;
mod fixed;
mod gain;
mod histogram;
mod levels;
mod medians;
mod moments;
mod newton;
mod points;
mod scanner;
mod search;
mod sums;

pub(crate) use bins::{Bin, Layout, NodeSums, QuantizedPair, Slot, runs_of};
pub(crate) use candidates::{Choice, Test};
pub(crate) use fill::{Filler, SMALL};
pub(crate) use fixed::Fixed;
pub(crate) use moments::Moments;
pub(crate) use newton::Newton;
pub(crate) use points::{LeafLimits, Points};
pub(crate) use scanner::{NodeRows, Scanner};
pub(crate) use search::Search;
pub use search::Thresholds;
