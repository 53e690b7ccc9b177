//! The caller's data, and its encoding for the split search.
//!
//! A *value* is a number as the caller gave it. Its *key* is an integer in the same order.
//! Its *code* is a small integer in that order, which has a meaning in one [`Table`] only.

mod bins;
mod codes;
mod column;
mod compressed;
mod dataset;
mod distinct;
mod encode;
mod features;
mod grid;
pub(crate) mod key;
mod rank;
mod sample;
pub(crate) mod sort;
mod sparse;
mod table;
mod varying;

pub(crate) use bins::Finder;
pub(crate) use codes::{Codes, RowIds};
pub(crate) use column::{Column, Spacing};
pub use compressed::SparseMatrix;
pub use dataset::{Dataset, MAX_CLASSES, MAX_COLUMNS, MAX_ROWS, Target};
pub use encode::Sorted;
pub use features::{Features, Kind, Number};
pub use grid::{Binned, Grid};
pub(crate) use sample::{Rows, Sample};
pub(crate) use sparse::Sparse;
pub(crate) use table::Table;
pub(crate) use varying::{RowIndex, Varying, by_row};
