//! Growing boosted trees with the histogram engine.

mod constraints;
mod quantize;
mod reduce;
mod refine;
mod row_search;
mod shard;
mod splitter;
mod workspace;

pub(crate) use constraints::Constraints;
pub(crate) use quantize::Scales;
pub(crate) use refine::Refiner;
pub(crate) use splitter::{GrownLeaf, HistogramSplitter, Penalties};
pub(crate) use workspace::Workspace;
