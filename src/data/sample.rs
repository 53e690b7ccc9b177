//! The rows that one tree is grown on.

use std::borrow::Cow;
use std::ops::Range;

use fearless_simd::Simd;

use super::RowIds;
use crate::buffer::{Buffer, steps};

/// Rows of a table, with what the split search reads about each. Growing a tree reorders the three
/// arrays together, so that a node is a range of positions in them.
#[derive(Default)]
pub(crate) struct Sample<'a> {
    pub len: usize,
    pub ids: Buffer<i32>,
    /// How many times each row counts. It serves as the row's weight unless there are `weights`.
    pub copies: Buffer<i32>,
    /// For classification, each row's class; a node's rows are sorted by class. For regression,
    /// each row's weighted deviation from the centre of the targets, quantized to an integer.
    pub encoded_targets: Buffer<i32>,
    /// The weight of every row of the table, if the weights are not all small whole numbers.
    pub weights: Option<Cow<'a, [f64]>>,
}

impl<'a> Sample<'a> {
    /// Takes the rows of `order` that have at least one copy. If there are `labels`, `order` must
    /// be sorted by class.
    pub fn fill(
        &mut self,
        order: &[u32],
        labels: Option<&[u32]>,
        copies: impl Fn(u32) -> u32,
        weights: Option<&'a [f64]>,
    ) {
        self.arrays().into_iter().for_each(|array| array.reserve(order.len()));
        let mut len = 0;
        for &row in order {
            let copies = copies(row) as i32;
            *self.ids.at_mut(len) = row as i32;
            *self.copies.at_mut(len) = copies;
            *self.encoded_targets.at_mut(len) =
                labels.map_or(0, |labels| labels[row as usize] as i32);
            len += usize::from(copies > 0);
        }
        self.len = len;
        self.weights = weights.map(Cow::Borrowed);
    }

    pub fn copy_from(&mut self, other: &Self, positions: Range<usize>) {
        self.len = positions.len();
        self.weights = other.weights.clone();
        for (array, source) in
            self.arrays().into_iter().zip([&other.ids, &other.copies, &other.encoded_targets])
        {
            array.reserve(positions.len());
            array[..positions.len()].copy_from_slice(&source[positions.clone()]);
        }
    }

    #[inline(always)]
    pub fn arrays(&mut self) -> [&mut Buffer<i32>; 3] {
        [&mut self.ids, &mut self.copies, &mut self.encoded_targets]
    }

    #[inline(always)]
    pub fn rows(&self, positions: Range<usize>) -> Rows<'_> {
        Rows { sample: self, start: positions.start, len: positions.end - positions.start }
    }

    pub fn weight(&self) -> f64 {
        self.rows(0..self.len).total_weight()
    }
}

/// The rows in one node. Positions count from the node's first row.
#[derive(Clone, Copy)]
pub(crate) struct Rows<'a> {
    pub sample: &'a Sample<'a>,
    pub start: usize,
    pub len: usize,
}

impl<'a> Rows<'a> {
    #[inline(always)]
    pub fn ids<S: Simd>(self, simd: S) -> RowIds<'a> {
        RowIds::new(simd, &self.sample.ids, self.start, self.len)
    }

    #[inline(always)]
    pub fn id(self, position: usize) -> usize {
        self.sample.ids.at(self.start + position) as u32 as usize
    }

    #[inline(always)]
    pub fn encoded_target(self, position: usize) -> i32 {
        self.sample.encoded_targets.at(self.start + position)
    }

    #[inline(always)]
    pub fn copies(self, position: usize) -> i32 {
        self.sample.copies.at(self.start + position)
    }

    #[inline(always)]
    pub fn weight(self, position: usize) -> f64 {
        match &self.sample.weights {
            Some(weights) => weights[self.id(position)],
            None => self.copies(position).into(),
        }
    }

    #[inline(always)]
    pub fn total_weight(self) -> f64 {
        steps(self.len, 1).fold(0.0, |total, position| total + self.weight(position))
    }
}
