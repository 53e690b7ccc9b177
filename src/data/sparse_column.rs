//! Columns in which most rows share one code, such as counts and one-hot flags.

/// A column is sparse if all but one row in this many share a code.
const SPARSE: usize = 8;

/// The rows of a column that lack its commonest code.
pub(crate) struct SparseColumn {
    pub common: i32,
    pub others: Vec<(u32, i32)>,
}

impl SparseColumn {
    /// `zero` is the code that the value zero has, if any.
    pub(super) fn of<T: Copy + Ord + Into<u32>>(codes: &[T], zero: Option<T>) -> Option<Self> {
        // The median of a few rows is the commonest code of nearly any sparse column. Zero is tried
        // as well, so that an array is always read as a sparse matrix of it would be.
        let mut probes: [T; 15] = std::array::from_fn(|i| codes[i * codes.len() / 15]);
        let median = *probes.select_nth_unstable(7).1;
        let is_common = |common: &T| {
            codes.iter().filter(|code| *code != common).count() * SPARSE <= codes.len()
        };
        let common =
            std::iter::once(median).chain(zero.filter(|zero| *zero != median)).find(is_common)?;
        let others = (0..).zip(codes).filter(|(_, code)| **code != common);
        let others = others.map(|(row, &code)| (row, code.into() as i32)).collect();
        Some(Self { common: common.into() as i32, others })
    }

    pub fn code(&self, row: usize) -> i32 {
        let position = self.others.binary_search_by_key(&row, |other| other.0 as usize);
        position.map_or(self.common, |position| self.others[position].1)
    }

    /// A node's rows come in a few increasing runs, so each search starts where the last ended.
    #[inline(never)]
    pub(super) fn gather(&self, rows: &[i32], codes: &mut [i32]) {
        let (mut rest, mut last) = (&self.others[..], 0);
        for (code, row) in codes.iter_mut().zip(rows.iter().map(|&row| row as u32)) {
            if std::mem::replace(&mut last, row) > row {
                rest = &self.others;
            }
            if rest.first().is_some_and(|other| other.0 < row) {
                rest = &rest[rest.partition_point(|other| other.0 < row)..];
            }
            *code =
                rest.first().filter(|other| other.0 == row).map_or(self.common, |other| other.1);
        }
    }
}
