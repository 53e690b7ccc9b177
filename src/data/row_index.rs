//! An index from rows to sparse columns. It tells which columns can vary within a node without
//! scanning each of them.

use super::{ByRow, Table};
use crate::Result;
use crate::memory::ensure_memory;

/// An index pays for itself from this many sparse columns on.
const MIN_INDEXED: usize = 32;
/// The most words in a row's bit mask, which bounds the memory of the index.
const MAX_MASK_WORDS: usize = 64;
/// About this many mask words can be merged in the time that it takes to scan one column.
const WORDS_PER_COLUMN_SCAN: usize = 128;
/// Merging masks may cost this many column scans more than the features that a node tries, since a
/// node also scans constant features before it skips them.
const EXTRA_COLUMN_SCANS: usize = 8;
/// If nodes try at least one feature in this many, the index holds whole entries and not masks.
const MAX_FEATURES_PER_TRIED: usize = 10;

/// A row-major index of a table's sparse columns.
pub(crate) enum RowIndex {
    None,
    /// For each row, a mask with a bit for each feature in which the row may lack the most common
    /// code. `dense` has the bits of the dense features. In a very wide table, features share bits.
    Masks {
        dense: Vec<u64>,
        by_row: Vec<u64>,
    },
    /// For each row, the features in which it lacks the most common code, each with the row's code.
    Entries(ByRow<(u32, i32)>),
}

/// Which sparse columns vary in one node, and their entries in that node if the index has entries.
#[derive(Default)]
pub(crate) struct NodeEntries {
    /// The union of the rows' masks. Its length is a power of two, or zero if no masks were merged.
    words: Vec<u64>,
    /// For each feature, where its run of `others` ends, and its length.
    runs: Vec<[usize; 2]>,
    /// The features that have entries in this node.
    present: Vec<u32>,
    /// The position in the node and the code of each entry, grouped by feature.
    others: Vec<(u32, i32)>,
}

impl RowIndex {
    /// The memory that each tree needs to read the index.
    pub fn n_scratch_bytes(&self) -> usize {
        if let Self::Entries(entries) = self { size_of_val(&entries.items[..]) } else { 0 }
    }

    /// Chooses and builds the index that suits nodes that try `n_tried` features each.
    pub fn new(table: &Table, n_tried: usize) -> Result<Self> {
        let (n_rows, columns) = (table.n_rows, &table.columns);
        let sparse = || {
            (0..)
                .zip(columns)
                .filter_map(|(feature, column)| Some((feature, column.sparse.as_ref()?)))
        };
        if sparse().count() < MIN_INDEXED {
            return Ok(Self::None);
        }
        let entries = || {
            sparse().flat_map(|(feature, sparse)| {
                sparse.others.iter().map(move |&(row, code)| (row as usize, (feature, code)))
            })
        };
        if n_tried * MAX_FEATURES_PER_TRIED >= columns.len() {
            ensure_memory([size_of::<(u32, i32)>(), table.n_sparse_codes()])?;
            return Ok(Self::Entries(ByRow::new(n_rows, entries)));
        }
        let n_words = columns.len().div_ceil(64).next_power_of_two().min(MAX_MASK_WORDS);
        ensure_memory([size_of::<u64>(), n_rows, n_words])?;
        let (mut dense, mut by_row) = (vec![0; n_words], vec![0; n_rows * n_words]);
        let set_bit = |words: &mut [u64], feature: usize| {
            words[(feature / 64) & (n_words - 1)] |= 1 << (feature % 64);
        };
        entries().for_each(|(row, (feature, _))| {
            set_bit(&mut by_row[row * n_words..], feature as usize)
        });
        (0..columns.len())
            .filter(|&f| columns[f].sparse.is_none())
            .for_each(|f| set_bit(&mut dense, f));
        Ok(Self::Masks { dense, by_row })
    }

    /// Fills `node` for these rows. Masks are merged only if that costs less than scanning the
    /// columns.
    #[inline(always)]
    pub fn read(&self, rows: &[i32], n_tried: usize, n_features: usize, node: &mut NodeEntries) {
        match self {
            Self::None => {}
            Self::Masks { dense, by_row } => {
                node.words.clear();
                if rows.len() * dense.len()
                    <= (n_tried + EXTRA_COLUMN_SCANS) * WORDS_PER_COLUMN_SCAN
                {
                    node.words.extend(dense);
                    for &row in rows {
                        let row_mask = &by_row[row as usize * dense.len()..][..dense.len()];
                        node.words.iter_mut().zip(row_mask).for_each(|(word, bits)| *word |= bits);
                    }
                }
            }
            Self::Entries(entries) => node.collect_entries(rows, n_features, entries),
        }
    }
}

impl NodeEntries {
    #[inline(never)]
    fn collect_entries(&mut self, rows: &[i32], n_features: usize, entries: &ByRow<(u32, i32)>) {
        let Self { runs, present, others, .. } = self;
        let entries_of = |row: i32| entries.row(row as usize);
        runs.resize(n_features, [0; 2]);
        present.drain(..).for_each(|feature| runs[feature as usize] = [0; 2]);
        for &(feature, _) in rows.iter().flat_map(|&row| entries_of(row)) {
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
            for &(feature, code) in entries_of(row) {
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

    /// For a sparse column, the positions and codes of the node's rows that lack the most common
    /// code. It is `None` if the index has no entries.
    #[inline(always)]
    pub fn others(&self, feature: usize) -> Option<&[(u32, i32)]> {
        self.runs.get(feature).map(|&[end, len]| &self.others[end - len..end])
    }
}
