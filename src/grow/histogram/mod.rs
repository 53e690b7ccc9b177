//! Growing boosted trees with the histogram engine.
//!
//! The [`splitter`] makes a [`job`] of each split, and a [`batch`] of jobs shares the threads and
//! one exchange between the workers of a cluster.

mod batch;
mod constraints;
mod job;
mod node;
mod quantize;
mod reduce;
mod refine;
mod row_search;
mod rows;
mod splitter;
mod workspace;

pub(crate) use constraints::Constraints;
pub(crate) use node::{Penalties, TreeContext};
pub(crate) use quantize::Scales;
pub(crate) use refine::Refiner;
pub(crate) use rows::NodeSpans;
pub(crate) use splitter::{GrownLeaf, HistogramSplitter};
pub(crate) use workspace::Workspace;
