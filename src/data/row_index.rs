//! Finding from a node's rows which sparse columns vary in it, without a look at each column.

use super::{ByRow, Table};
use crate::Result;
use crate::memory::ensure_memory;

/// An index pays for itself from this many sparse columns on.
const MIN_INDEXED: usize = 32;
/// A row has at most this many words of marks, which bounds the index's memory.
const MAX_MARK_WORDS: usize = 64;
/// About as many words can be merged in the time that it takes to look at one column.
const WORDS_PER_LOOK: usize = 128;
/// Nodes that try at least one feature in this many read their rows' entries.
const MANY_TRIED: usize = 10;

/// The sparse columns by rows.
pub(crate) enum RowIndex {
    None,
    /// For each row, a bit for each feature in which it may differ from the commonest code.
    /// In a very wide table, features share bits.
    Marks {
        dense: Vec<u64>,
        by_row: Vec<u64>,
    },
    /// For each row, those features with their codes.
    Entries(ByRow<(u32, i32)>),
}

/// Which sparse columns vary in one node, and their entries there if the index has those.
#[derive(Default)]
pub(crate) struct NodeEntries {
    /// The merged marks: a power of two of words, or none.
    words: Vec<u64>,
    /// For each feature, where its run of `others` ends, and its length.
    runs: Vec<[usize; 2]>,
    present: Vec<u32>,
    others: Vec<(u32, i32)>,
}

impl RowIndex {
    /// The memory that each tree needs to read the index.
    pub fn n_scratch_bytes(&self) -> usize {
        if let Self::Entries(entries) = self { size_of_val(&entries.items[..]) } else { 0 }
    }

    /// For nodes that try `n_tried` features each.
    pub fn new(table: &Table, n_tried: usize) -> Result<Self> {
        let (n_rows, columns) = (table.n_rows, &table.columns);
        let sparse = || (0..).zip(columns).filter_map(|(at, c)| Some((at, c.sparse.as_ref()?)));
        if sparse().count() < MIN_INDEXED {
            return Ok(Self::None);
        }
        let entries = || {
            sparse().flat_map(|(feature, sparse)| {
                sparse.others.iter().map(move |&(row, code)| (row as usize, (feature, code)))
            })
        };
        if n_tried * MANY_TRIED >= columns.len() {
            ensure_memory([8, table.n_sparse_codes()])?;
            return Ok(Self::Entries(ByRow::new(n_rows, entries)));
        }
        let n_words = columns.len().div_ceil(64).next_power_of_two().min(MAX_MARK_WORDS);
        ensure_memory([8, n_rows, n_words])?;
        let (mut dense, mut by_row) = (vec![0; n_words], vec![0; n_rows * n_words]);
        let mark = |words: &mut [u64], feature: usize| {
            words[(feature / 64) & (n_words - 1)] |= 1 << (feature % 64);
        };
        entries()
            .for_each(|(row, (feature, _))| mark(&mut by_row[row * n_words..], feature as usize));
        (0..columns.len())
            .filter(|&f| columns[f].sparse.is_none())
            .for_each(|f| mark(&mut dense, f));
        Ok(Self::Marks { dense, by_row })
    }

    /// Marks are merged only if that costs less than looking at `n_tried` columns would.
    #[inline(always)]
    pub fn read(&self, rows: &[i32], n_tried: usize, n_features: usize, node: &mut NodeEntries) {
        match self {
            Self::None => {}
            Self::Marks { dense, by_row } => {
                node.words.clear();
                if rows.len() * dense.len() <= (n_tried + 8) * WORDS_PER_LOOK {
                    node.words.extend(dense);
                    for &row in rows {
                        let marks = &by_row[row as usize * dense.len()..][..dense.len()];
                        node.words.iter_mut().zip(marks).for_each(|(word, mark)| *word |= mark);
                    }
                }
            }
            Self::Entries(entries) => node.list(rows, n_features, entries),
        }
    }
}

impl NodeEntries {
    #[inline(never)]
    fn list(&mut self, rows: &[i32], n_features: usize, entries: &ByRow<(u32, i32)>) {
        let Self { runs, present, others, .. } = self;
        let of = |row: i32| entries.row(row as usize);
        runs.resize(n_features, [0; 2]);
        present.drain(..).for_each(|feature| runs[feature as usize] = [0; 2]);
        for &(feature, _) in rows.iter().flat_map(|&row| of(row)) {
            let [_, len] = &mut runs[feature as usize];
            present.extend((*len == 0).then_some(feature));
            *len += 1;
        }
        let total = present.iter().fold(0, |start, &feature| {
            runs[feature as usize][0] = start;
            start + runs[feature as usize][1]
        });
        others.resize(total, (0, 0));
        for (position, &row) in (0..).zip(rows) {
            for &(feature, code) in of(row) {
                let [end, _] = &mut runs[feature as usize];
                others[*end] = (position, code);
                *end += 1;
            }
        }
    }

    #[inline(always)]
    pub fn may_vary(&self, table: &Table, feature: usize) -> bool {
        if let Some([_, len]) = self.runs.get(feature) {
            return *len > 0 || table.is_dense[feature];
        }
        let word = self.words.get((feature / 64) & self.words.len().wrapping_sub(1));
        word.is_none_or(|word| (word >> (feature % 64)) & 1 != 0)
    }

    /// For a sparse column, the positions and codes of the rows that lack the commonest, if known.
    #[inline(always)]
    pub fn others(&self, feature: usize) -> Option<&[(u32, i32)]> {
        self.runs.get(feature).map(|&[end, len]| &self.others[end - len..end])
    }
}
