//! One feature's codes, and what they stand for.

use std::borrow::Cow;

use super::codes::{self, Codes, PADDING};
use super::rank::Ranker;
use super::sparse_column::SparseColumn;
use super::{Kind, bins, key};

/// How a column's values are given codes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Encoding {
    /// A code is the rank among the distinct values.
    Ranks,
    /// In proportion to the values, so that a uniform code is a uniform threshold.
    Values,
    /// Consecutive, with the values of a numeric column merged into at most this many bins.
    Bins(usize),
}

pub(crate) struct Column {
    /// Codes are `0..=largest`.
    pub largest: i32,
    /// Whether `largest` stands for a missing value.
    pub has_missing: bool,
    /// The level behind each code, in a categorical column.
    pub levels: Option<Vec<u32>>,
    pub sparse: Option<SparseColumn>,
    /// In a binned column, each bin's upper edge.
    pub edges: Vec<f64>,
    /// Dense and without missing values.
    pub is_plain: bool,
    /// The value behind each code, where those are few enough to keep.
    values: Vec<f64>,
    /// Empty, with a width of zero, in a column that has only its `sparse` form.
    pub(super) bytes: Vec<u8>,
    pub(super) width: usize,
    pub(super) offset_in_row: usize,
}

impl Column {
    /// From the ranks that `ranker` has just found.
    pub(super) fn new(ranker: &mut Ranker, kind: Kind, encoding: Encoding) -> Self {
        let has_missing = ranker.distinct.last() == Some(&key::MISSING);
        if let (Encoding::Bins(max_bins), Kind::Numeric) = (encoding, kind) {
            let edges = bins::edges(ranker, ranker.ranks.len(), max_bins);
            let bytes = bins::of_ranks(ranker, &edges);
            return Self::binned(bytes, edges, has_missing);
        }
        let Ranker { distinct, ranks, .. } = ranker;
        let present = &distinct[..distinct.len() - usize::from(has_missing)];
        let (mut largest, mut zero) =
            (distinct.len() as u32 - 1, distinct.binary_search(&0).ok().map(|rank| rank as u32));
        if encoding == Encoding::Values && kind == Kind::Numeric {
            let spread = spread_by_value(present);
            (largest, zero) = (spread[largest as usize], zero.map(|rank| spread[rank as usize]));
            ranks.iter_mut().for_each(|rank| *rank = spread[*rank as usize]);
        }
        let (width, sparse) = (codes::width(largest), SparseColumn::of(ranks, zero));
        // With both copies of the codes, the values may take twice the column's size as `f32`.
        let has_capacity = 8 * distinct.len() + 2 * width * ranks.len() <= 8 * ranks.len();
        let kept = if encoding == Encoding::Ranks && has_capacity { &distinct[..] } else { &[] };
        Self {
            values: kept.iter().copied().map(key::value).collect(),
            largest: largest as i32,
            has_missing,
            edges: Vec::new(),
            levels: (kind != Kind::Numeric).then(|| present.iter().map(|&l| l as u32).collect()),
            is_plain: sparse.is_none() && !has_missing,
            sparse,
            bytes: codes::pack(ranks, width),
            width,
            offset_in_row: 0,
        }
    }

    /// `bytes` has each row's bin, with any missing values in one more.
    pub(super) fn binned(mut bytes: Vec<u8>, edges: Vec<f64>, has_missing: bool) -> Self {
        let sparse =
            SparseColumn::of(&bytes, Some(edges.partition_point(|edge| *edge < 0.0) as u8));
        bytes.extend([0; PADDING]);
        Self {
            largest: edges.len() as i32 - i32::from(!has_missing),
            has_missing,
            levels: None,
            is_plain: sparse.is_none() && !has_missing,
            sparse,
            edges,
            values: Vec::new(),
            bytes,
            width: 1,
            offset_in_row: 0,
        }
    }

    /// A column with every code up to `missing_code`, whether or not its own rows have them. Without
    /// `edges`, the codes are levels.
    pub(super) fn on_grid(mut bytes: Vec<u8>, missing_code: u32, edges: Vec<f64>) -> Self {
        bytes.extend([0; PADDING]);
        Self {
            largest: missing_code as i32,
            has_missing: true,
            levels: edges.is_empty().then(|| (0..missing_code).collect()),
            sparse: None,
            edges,
            is_plain: false,
            values: Vec::new(),
            bytes,
            width: codes::width(missing_code),
            offset_in_row: 0,
        }
    }

    /// The sparse column in which `rows` have this one's codes in turn, and all other rows have the
    /// code that follows those.
    pub(super) fn scattered_to(self, rows: &[u32]) -> Self {
        let codes = Codes::new(&self.bytes, self.width, self.width);
        let common = codes.get(rows.len());
        let others = rows.iter().enumerate().map(|(position, &row)| (row, codes.get(position)));
        let sparse = Some(SparseColumn {
            common,
            others: others.filter(|other| other.1 != common).collect(),
        });
        Self { sparse, is_plain: false, bytes: Vec::new(), width: 0, ..self }
    }

    /// Whether it has just two codes, and neither is for missing values.
    #[inline(always)]
    pub fn is_binary(&self) -> bool {
        self.largest == 1 && !self.has_missing
    }

    /// Whether it is a category whose codes do not fit a byte.
    #[inline(always)]
    pub fn has_many_levels(&self) -> bool {
        self.levels.is_some() && self.largest > 255
    }

    /// Present if the column has no code for each row.
    #[inline(always)]
    pub fn only_sparse(&self) -> Option<&SparseColumn> {
        self.sparse.as_ref().filter(|_| self.width == 0)
    }

    #[inline(always)]
    pub fn values(&self) -> Option<&[f64]> {
        (!self.values.is_empty()).then_some(&self.values)
    }

    /// The codes, if they are a byte each.
    pub fn bytes(&self, n_rows: usize) -> Cow<'_, [u8]> {
        match self.only_sparse() {
            Some(sparse) => (0..n_rows).map(|row| sparse.code(row) as u8).collect(),
            None => Cow::Borrowed(&self.bytes),
        }
    }

    /// The code of a missing value, or one that no row has.
    #[inline(always)]
    pub fn missing_code(&self) -> i32 {
        if self.has_missing { self.largest } else { i32::MAX }
    }
}

/// Increasing codes for the distinct keys, and one more for a missing value.
fn spread_by_value(keys: &[i64]) -> Vec<u32> {
    // With the ranks added, these ranges keep a code within two bytes or within an `i32`.
    const NARROW_RANGE: f64 = 60_000.0;
    const WIDE_RANGE: f64 = (1 << 29) as f64;
    let grid = if keys.len() <= 256 { NARROW_RANGE } else { WIDE_RANGE };
    let half = |key: &i64| key::value(*key) / 2.0;
    let (low, high) = (keys.first().map_or(0.0, half), keys.last().map_or(0.0, half));
    // Adding the rank keeps apart the values that are closer than the grid.
    let position = |(key, rank)| ((half(key) - low) / (high - low) * grid) as u32 + rank;
    let mut codes: Vec<u32> = keys.iter().zip(0..).map(position).collect();
    codes.push(codes.last().map_or(0, |last| last + 1));
    codes
}
