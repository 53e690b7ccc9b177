//! Indexes for columns in which most rows share one code, such as counts and one-hot flags.

use crate::Result;
use crate::memory::ensure_room;

/// A column is sparse if all but one row in this many share a code.
const SPARSE: usize = 8;
/// Marks pay for themselves from this many sparse columns on.
const LEAST_MARKED: usize = 32;
const MOST_MARK_WORDS: usize = 64;
/// About as many words can be merged in the time that it takes to look at one column.
const WORDS_PER_LOOK: usize = 128;

/// The rows of a column that lack its commonest code.
pub(crate) struct Sparse {
    pub common: i32,
    pub others: Vec<(u32, i32)>,
}

impl Sparse {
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
        let place = self.others.binary_search_by_key(&row, |other| other.0 as usize);
        place.map_or(self.common, |place| self.others[place].1)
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

/// For each row, a bit for each feature in which it may differ from the commonest code.
/// Merging a node's rows shows at once which features must be constant in it.
/// In a very wide table, features share bits.
#[derive(Default)]
pub(crate) struct Marks {
    /// A power of two, or zero without marks.
    n_words: usize,
    dense: Vec<u64>,
    by_row: Vec<u64>,
}

/// The merged marks of a node.
#[derive(Default)]
pub(crate) struct Varying(Vec<u64>);

impl Marks {
    pub(super) fn new<'a>(
        n_rows: usize,
        columns: impl ExactSizeIterator<Item = Option<&'a Sparse>> + Clone,
    ) -> Result<Self> {
        if columns.clone().flatten().count() < LEAST_MARKED {
            return Ok(Self::default());
        }
        let n_words = columns.len().div_ceil(64).next_power_of_two().min(MOST_MARK_WORDS);
        ensure_room([8, n_rows, n_words])?;
        let (mut dense, mut by_row) = (vec![0; n_words], vec![0; n_rows * n_words]);
        for (feature, column) in columns.enumerate() {
            let (word, bit) = (feature / 64 % n_words, 1 << (feature % 64));
            match column {
                Some(Sparse { others, .. }) => {
                    others
                        .iter()
                        .for_each(|&(row, _)| by_row[row as usize * n_words + word] |= bit);
                }
                None => dense[word] |= bit,
            }
        }
        Ok(Self { n_words, dense, by_row })
    }

    /// Merges the rows' marks, if that costs less than looking at `n_features` columns would.
    #[inline(always)]
    pub fn find_varying(&self, rows: &[i32], n_features: usize, Varying(words): &mut Varying) {
        words.clear();
        if self.n_words == 0 || rows.len() * self.n_words > (n_features + 8) * WORDS_PER_LOOK {
            return;
        }
        words.extend(&self.dense);
        for &row in rows {
            let marks = &self.by_row[row as usize * self.n_words..][..self.n_words];
            words.iter_mut().zip(marks).for_each(|(word, mark)| *word |= mark);
        }
    }
}

impl Varying {
    #[inline(always)]
    pub fn may_vary(&self, feature: usize) -> bool {
        let word = self.0.get((feature / 64) & self.0.len().wrapping_sub(1));
        word.is_none_or(|word| (word >> (feature % 64)) & 1 != 0)
    }
}
