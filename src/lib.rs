//! Decision trees, random forests and gradient boosting, on all cores and vector instructions.
//!
//! ```
//! use forestrs::ndarray::array;
//! use forestrs::{Dataset, Features, ForestParams, Progress, Target};
//!
//! let x = array![[1.0, 0.5], [2.0, f64::NAN], [8.0, 0.1], [9.0, 0.7]];
//! let features = Features::from(x.view());
//! let data = Dataset::new(&features, Target::Numbers(&[1.0, 1.0, 5.0, 5.0]))?;
//! let forest = ForestParams::default().fit(&data, &Progress::default())?;
//!
//! let predicted = forest.model.predict(&features)?;
//! assert!(predicted[[0, 0]] < 2.0 && predicted[[3, 0]] > 4.0);
//! # Ok::<(), forestrs::Error>(())
//! ```

mod buffer;
mod cgroup;
mod data;
mod error;
mod explain;
mod format;
mod gain;
mod grow;
mod learn;
mod math;
mod memory;
mod model;
pub mod objective;
mod parallel;
mod predict;
mod prune;
#[cfg(feature = "python")]
mod python;
mod quantile;
mod rng;
mod schema;
mod simd;
mod split;
#[cfg(test)]
mod testing;

pub use data::{
    Binned, Dataset, Features, Grid, Kind, MAX_BINS, MAX_CLASSES, MAX_COLUMNS, MAX_ROWS, Number,
    Sorted, SparseMatrix, Target,
};
pub use error::{Error, Result};
pub use explain::Explainer;
pub use format::{OnnxTrees, SavedModel};
pub use learn::{
    BoostParams, Boosted, BoosterSettings, CrossValidation, Fold, Forest, ForestParams,
    ForestSettings, MAX_TREES, Pick, PrunedTree, RowCount, Schedule, Shuffler, TreeParams,
    Validated, stratified_folds, stratified_sample,
};
pub use model::{
    Criterion, Entry, Leaf, Model, NodeStats, NodeView, Output, Rule, Split, Tree, Value, Voting,
};
pub use ndarray;

pub use parallel::{AllReduce, Progress, run_watched, thread_count};
pub use predict::OutOfBag;
pub use prune::{PruneOn, Subtree};
pub use schema::{Field, FieldType, Level, LevelIndex, Lookup, Schema, Values};
pub use serde_json;
pub use simd::InstructionSet;
pub use split::Thresholds;
