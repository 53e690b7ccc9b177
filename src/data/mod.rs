//! The caller's data, and its encoding for the split search.
//!
//! A *value* is a number as the caller gave it. Its *key* is an `i64` that sorts in the same order.
//! Its *code* is a small integer, such as a rank or a bin, that also keeps the order but is valid
//! only within one [`Table`]. A *level* is one category of a categorical feature.

mod bins;
mod codes;
mod column;
mod counting_sort;
mod dataset;
mod distinct;
mod encode;
mod features;
mod grid;
pub(crate) mod key;
mod rank;
mod row_index;
mod sample;
pub(crate) mod sort;
mod source;
mod sparse_column;
mod sparse_matrix;
mod table;

pub use bins::MAX_BINS;
pub(crate) use bins::{ThresholdSearch, check_max_bins};
pub(crate) use codes::{Codes, RowIds};
pub(crate) use column::{Column, Encoding};
pub(crate) use counting_sort::ByRow;
pub(crate) use dataset::GroupLabels;
pub use dataset::{Dataset, MAX_CLASSES, MAX_COLUMNS, MAX_ROWS, Target};
pub use encode::Sorted;
pub(crate) use features::NarrowedColumn;
pub use features::{Features, Kind, Number};
pub use grid::{Binned, Grid};
pub(crate) use row_index::{NodeEntries, RowIndex};
pub(crate) use sample::{Rows, Sample};
pub(crate) use sparse_column::SparseColumn;
pub use sparse_matrix::SparseMatrix;
pub(crate) use table::Table;
