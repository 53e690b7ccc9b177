//! One encoded feature: the code of each row, and the values or levels that the codes stand for.

use std::borrow::Cow;

use super::codes::{self, Codes, PADDING};
use super::rank::Ranker;
use super::sparse_column::SparseColumn;
use super::{Kind, bins, key};

/// A column keeps its distinct values only if they and both copies of the codes (column-major and
/// row-major) fit in this many bytes per row, which is twice the size of `f32` input.
const MAX_BYTES_PER_ROW: usize = 8;

/// How a column's values are given codes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Encoding {
    /// A code is the rank among the distinct values.
    Ranks,
    /// Codes are spaced in proportion to the values, so that drawing a code uniformly gives a
    /// uniformly distributed threshold.
    Values,
    /// The values of a numeric column are merged into at most this many bins. A categorical column
    /// is coded by rank.
    Bins(usize),
}

/// One feature of a [`Table`](super::Table).
pub(crate) struct Column {
    /// Codes are `0..=max_code`.
    pub max_code: i32,
    /// Whether `max_code` stands for a missing value.
    pub has_missing: bool,
    /// The level behind each code, in a categorical column.
    pub levels: Option<Vec<u32>>,
    /// The sparse form of the column, if most rows have the same code.
    pub sparse: Option<SparseColumn>,
    /// In a binned column, each bin's upper edge.
    pub edges: Vec<f64>,
    /// Whether the column is dense and has no missing values, which the fastest searches require.
    pub is_dense_without_missing: bool,
    /// The value behind each code. It is empty unless the codes are ranks and the values are few.
    values: Vec<f64>,
    /// The packed code of each row. It is empty in a column that has only its `sparse` form.
    pub(super) bytes: Vec<u8>,
    /// The bytes per code, or zero if `bytes` is empty.
    pub(super) width: usize,
    /// The byte offset of this column within a row of the table's row-major copy.
    pub(super) offset_in_row: usize,
}

impl Column {
    /// Builds the column from the keys that `ranker` has just ranked.
    pub(super) fn new(ranker: &mut Ranker, kind: Kind, encoding: Encoding) -> Self {
        let has_missing = ranker.distinct.last() == Some(&key::MISSING);
        if let (Encoding::Bins(max_bins), Kind::Numeric) = (encoding, kind) {
            let edges = bins::edges(ranker, ranker.ranks.len(), max_bins);
            let bytes = bins::of_ranks(ranker, &edges);
            return Self::binned(bytes, edges, has_missing);
        }
        let Ranker { distinct, ranks, .. } = ranker;
        let present = &distinct[..distinct.len() - usize::from(has_missing)];
        let mut max_code = distinct.len() as u32 - 1;
        let mut zero_code = distinct.binary_search(&0).ok().map(|rank| rank as u32);
        if encoding == Encoding::Values && kind == Kind::Numeric {
            let code_of_rank = codes_in_proportion(present);
            max_code = code_of_rank[max_code as usize];
            zero_code = zero_code.map(|rank| code_of_rank[rank as usize]);
            ranks.iter_mut().for_each(|rank| *rank = code_of_rank[*rank as usize]);
        }
        let width = codes::width(max_code);
        let sparse = SparseColumn::of(ranks, zero_code);
        let n_bytes = size_of::<f64>() * distinct.len() + 2 * width * ranks.len();
        let keeps_values =
            encoding == Encoding::Ranks && n_bytes <= MAX_BYTES_PER_ROW * ranks.len();
        let kept = if keeps_values { &distinct[..] } else { &[] };
        Self {
            values: kept.iter().copied().map(key::value).collect(),
            max_code: max_code as i32,
            has_missing,
            edges: Vec::new(),
            levels: (kind != Kind::Numeric).then(|| present.iter().map(|&l| l as u32).collect()),
            is_dense_without_missing: sparse.is_none() && !has_missing,
            sparse,
            bytes: codes::pack(ranks, width),
            width,
            offset_in_row: 0,
        }
    }

    /// Builds a binned column. `bytes` holds each row's bin, and missing values have an extra last
    /// bin.
    pub(super) fn binned(mut bytes: Vec<u8>, edges: Vec<f64>, has_missing: bool) -> Self {
        let sparse =
            SparseColumn::of(&bytes, Some(edges.partition_point(|edge| *edge < 0.0) as u8));
        bytes.extend([0; PADDING]);
        Self {
            max_code: edges.len() as i32 - i32::from(!has_missing),
            has_missing,
            levels: None,
            is_dense_without_missing: sparse.is_none() && !has_missing,
            sparse,
            edges,
            values: Vec::new(),
            bytes,
            width: 1,
            offset_in_row: 0,
        }
    }

    /// Builds a column on a shared [`Grid`](super::Grid). It has every code up to `missing_code`,
    /// even those that none of its rows use. If `edges` is empty, the codes are levels.
    pub(super) fn on_grid(mut bytes: Vec<u8>, missing_code: u32, edges: Vec<f64>) -> Self {
        bytes.extend([0; PADDING]);
        Self {
            max_code: missing_code as i32,
            has_missing: true,
            levels: edges.is_empty().then(|| (0..missing_code).collect()),
            sparse: None,
            edges,
            is_dense_without_missing: false,
            values: Vec::new(),
            bytes,
            width: codes::width(missing_code),
            offset_in_row: 0,
        }
    }

    /// Expands a column that was built from stored entries into a sparse-only column. Its `i`-th
    /// code belongs to `rows[i]`, and its last code, that of zero, belongs to all other rows.
    pub(super) fn scattered_to(self, rows: &[u32]) -> Self {
        let codes = Codes::new(&self.bytes, self.width, self.width);
        let default_code = codes.get(rows.len());
        let others = rows.iter().enumerate().map(|(position, &row)| (row, codes.get(position)));
        let sparse = Some(SparseColumn {
            default_code,
            others: others.filter(|&(_, code)| code != default_code).collect(),
        });
        Self { sparse, is_dense_without_missing: false, bytes: Vec::new(), width: 0, ..self }
    }

    /// Whether it has just two codes, and neither is for missing values.
    #[inline(always)]
    pub fn is_binary(&self) -> bool {
        self.max_code == 1 && !self.has_missing
    }

    /// Whether it is a category whose codes do not fit a byte.
    #[inline(always)]
    pub fn has_many_levels(&self) -> bool {
        self.levels.is_some() && self.max_code > 255
    }

    /// The sparse form, if the column has no dense array of codes.
    #[inline(always)]
    pub fn only_sparse(&self) -> Option<&SparseColumn> {
        self.sparse.as_ref().filter(|_| self.width == 0)
    }

    #[inline(always)]
    pub fn values(&self) -> Option<&[f64]> {
        (!self.values.is_empty()).then_some(&self.values)
    }

    /// The code of each row. The codes must fit in one byte.
    pub fn bytes(&self, n_rows: usize) -> Cow<'_, [u8]> {
        match self.only_sparse() {
            Some(sparse) => (0..n_rows).map(|row| sparse.code(row) as u8).collect(),
            None => Cow::Borrowed(&self.bytes),
        }
    }

    /// The code of a missing value. Without missing values, it is a code that no row has.
    #[inline(always)]
    pub fn missing_code(&self) -> i32 {
        if self.has_missing { self.max_code } else { i32::MAX }
    }
}

/// Gives the distinct keys increasing codes that are spaced like their values, and appends a code
/// for missing values.
fn codes_in_proportion(keys: &[i64]) -> Vec<u32> {
    // With the ranks added, the narrow range keeps a code within two bytes and the wide range
    // within an `i32`. The narrow one saves memory, but is precise enough only for few keys.
    const NARROW_RANGE: f64 = 60_000.0;
    const WIDE_RANGE: f64 = (1 << 29) as f64;
    const MAX_KEYS_IN_NARROW_RANGE: usize = 256;
    let range = if keys.len() <= MAX_KEYS_IN_NARROW_RANGE { NARROW_RANGE } else { WIDE_RANGE };
    // The values are halved so that their differences cannot overflow.
    let half = |key: &i64| key::value(*key) / 2.0;
    let (low, high) = (keys.first().map_or(0.0, half), keys.last().map_or(0.0, half));
    // Adding the rank separates values that are so close that they would get the same code.
    let code = |(key, rank)| ((half(key) - low) / (high - low) * range) as u32 + rank;
    let mut codes: Vec<u32> = keys.iter().zip(0..).map(code).collect();
    codes.push(codes.last().map_or(0, |last| last + 1));
    codes
}
