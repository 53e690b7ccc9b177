//! The rows that one tree is grown on.

use std::ops::Range;

use crate::simd::SLACK;
use crate::split::Rows;

/// Rows of a table, each with how often it counts. Growth reorders them, so that a node is a range.
#[derive(Default)]
pub(crate) struct Sample<'a> {
    pub(super) len: usize,
    pub(super) ids: Vec<u32>,
    pub(super) copies: Vec<u32>,
    pub(super) weights: Option<&'a [f64]>,
}

impl<'a> Sample<'a> {
    /// Takes the rows of `order` that have copies. With classes, `order` must be by class.
    /// If there are `weights`, for each row of the table, they stand in for the copies.
    pub fn fill(&mut self, order: &[u32], copies: impl Fn(u32) -> u32, weights: Option<&'a [f64]>) {
        self.ids.resize(order.len() + SLACK, 0);
        self.copies.resize(order.len() + SLACK, 0);
        let mut len = 0;
        for &row in order {
            (self.ids[len], self.copies[len]) = (row, copies(row));
            len += usize::from(self.copies[len] > 0);
        }
        (self.len, self.weights) = (len, weights);
    }

    #[inline(always)]
    pub(super) fn rows(&self, places: Range<usize>) -> Rows<'_> {
        Rows { ids: &self.ids[places.clone()], copies: &self.copies[places], weights: self.weights }
    }

    pub fn weight(&self) -> f64 {
        self.rows(0..self.len).total_weight(0..self.len)
    }
}
