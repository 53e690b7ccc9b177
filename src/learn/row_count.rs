//! A number of rows that may be given as a share.

/// A number of rows, given as a count or as a share of the rows of positive weight.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(feature = "python", derive(pyo3::FromPyObject))]
pub enum RowCount {
    /// This many rows.
    Rows(usize),
    /// This share of the rows.
    Share(f64),
}

impl RowCount {
    /// The number of rows that this means in a table of `n_rows`. A share is rounded up.
    pub fn of(self, n_rows: usize) -> usize {
        match self {
            Self::Rows(count) => count,
            Self::Share(share) => (share * n_rows as f64).ceil() as usize,
        }
    }
}

impl From<usize> for RowCount {
    fn from(count: usize) -> Self {
        Self::Rows(count)
    }
}
