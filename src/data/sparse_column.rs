//! Columns in which most rows share one code, such as counts and one-hot flags.

/// A column is sparse if at most one row in this many lacks the most common code.
const MIN_ROWS_PER_UNCOMMON: usize = 8;
/// The most common code is guessed as the median of this many evenly spaced rows.
const N_PROBES: usize = 15;

/// A column stored as its most common code and the exceptions to it.
pub(crate) struct SparseColumn {
    pub default_code: i32,
    /// The row and code of each exception, by increasing row.
    pub others: Vec<(u32, i32)>,
}

impl SparseColumn {
    /// The sparse form of `codes`, or `None` if no code is common enough. `zero` is the code of the
    /// value zero, if there is one.
    pub(super) fn of<T: Copy + Ord + Into<u32>>(codes: &[T], zero: Option<T>) -> Option<Self> {
        // The median of a few rows is the most common code of nearly any sparse column. Zero is
        // also tried, so that a dense array and its sparse matrix are always encoded alike.
        let mut probes: [T; N_PROBES] = std::array::from_fn(|i| codes[i * codes.len() / N_PROBES]);
        let median = *probes.select_nth_unstable(N_PROBES / 2).1;
        let is_common = |default_code: &T| {
            codes.iter().filter(|code| *code != default_code).count() * MIN_ROWS_PER_UNCOMMON
                <= codes.len()
        };
        let default_code =
            std::iter::once(median).chain(zero.filter(|zero| *zero != median)).find(is_common)?;
        let others = (0..).zip(codes).filter(|(_, code)| **code != default_code);
        let others = others.map(|(row, &code)| (row, code.into() as i32)).collect();
        Some(Self { default_code: default_code.into() as i32, others })
    }

    pub fn code(&self, row: usize) -> i32 {
        let position = self.others.binary_search_by_key(&row, |other| other.0 as usize);
        position.map_or(self.default_code, |position| self.others[position].1)
    }

    /// Writes the code of each of `rows`. A node's rows come in a few increasing runs, so each
    /// search starts where the previous one ended.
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
            *code = rest
                .first()
                .filter(|other| other.0 == row)
                .map_or(self.default_code, |other| other.1);
        }
    }
}
