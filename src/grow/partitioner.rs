//! Applying a chosen split: converting its codes to feature values, and partitioning the rows.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::partition::{find, neighbours, partition};
use crate::buffer::Buffer;
use crate::data::{Column, Features, RowIds, Table, key};
use crate::math::threshold_between;
use crate::model::{Rule, Split};
use crate::split::{BestSplit, CodeRule};

/// Applies a split in two steps. Routing gives each row of the node a code that is at most a
/// threshold code if the row goes left. Partitioning then reorders the rows by those codes.
#[derive(Default)]
pub(super) struct Partitioner {
    codes: Buffer<i32>,
    pub scratch: Buffer<i32>,
    /// For each code, whether a categorical split lists it. All are false between calls.
    is_listed: Vec<bool>,
}

impl Partitioner {
    /// Routes the rows that were searched. Returns the model's form of the split, and the threshold
    /// code to partition by.
    ///
    /// A binned feature's threshold is the edge of a bin. Any other is a [`PendingThreshold`].
    #[inline(always)]
    pub fn route<S: Simd>(
        &mut self,
        simd: S,
        table: &Table,
        features: &Features,
        rows: RowIds,
        best_split: &BestSplit,
        is_random: bool,
    ) -> (Split, i32) {
        let &BestSplit { feature, missing_left, .. } = best_split;
        let ids = rows.as_slice();
        let column = &table.columns[feature];
        let threshold_code = self.gather(table, column, rows, best_split);
        let rule = match &best_split.rule {
            CodeRule::Threshold(_) if !column.edges.is_empty() => {
                Rule::Threshold(column.edges[threshold_code as usize])
            }

            CodeRule::Threshold(_) => {
                let neighbours = neighbours(simd, &mut self.codes, ids.len(), threshold_code);
                let drawn = is_random.then_some(threshold_code);
                let pending = PendingThreshold::new(
                    table,
                    feature,
                    neighbours,
                    drawn,
                    #[inline(always)]
                    |code| ids[find(simd, &self.codes, code)],
                );
                Rule::Threshold(pending.between(pending.values(table, features)))
            }
            CodeRule::Levels(listed) => {
                let level_of = column.levels.as_deref().unwrap_or_default();
                let mut levels: Vec<_> =
                    listed.iter().map(|&code| level_of[code as usize]).collect();
                levels.sort_unstable();
                Rule::Levels(levels)
            }
        };
        (Split { feature, rule, missing_left }, threshold_code)
    }

    /// Routes rows that the search did not see, by the `split` from [`Self::route`]. Returns the
    /// threshold code to partition by.
    #[inline(always)]
    pub fn follow(
        &mut self,
        table: &Table,
        features: &Features,
        rows: RowIds,
        best_split: &BestSplit,
        split: &Split,
    ) -> i32 {
        let column = &table.columns[best_split.feature];
        let threshold_code = self.gather(table, column, rows, best_split);
        if let (Rule::Threshold(threshold), []) = (&split.rule, &column.edges[..]) {
            // The split's threshold lies between the values of two searched rows, so another row
            // can be below it even though its code is above the threshold code.
            let coded_rows = self.codes.iter_mut().zip(rows.as_slice());
            for (code, &row) in coded_rows.filter(|(code, _)| **code > threshold_code) {
                let [value, _] =
                    features.values([table.source_row(row as u32); 2], best_split.feature);
                *code = if key::of(value) <= key::of(*threshold) { threshold_code } else { *code };
            }
        }
        threshold_code
    }

    /// Gathers the rows' codes, changed so that exactly the rows that go left have a code at most
    /// the returned one.
    #[inline(always)]
    fn gather(
        &mut self,
        table: &Table,
        column: &Column,
        rows: RowIds,
        best_split: &BestSplit,
    ) -> i32 {
        let len = rows.as_slice().len();
        let missing_left = best_split.missing_left;
        self.codes.reserve(len);
        table.gather(column, rows, &mut self.codes);
        match &best_split.rule {
            CodeRule::Threshold(threshold_code) => {
                if column.has_missing && missing_left {
                    let missing_code = column.missing_code();
                    self.codes[..len]
                        .iter_mut()
                        .for_each(|code| *code = if *code == missing_code { -1 } else { *code });
                }
                *threshold_code
            }
            CodeRule::Levels(listed) => {
                let is_listed = &mut self.is_listed;
                is_listed.resize(is_listed.len().max(column.max_code as usize + 1), false);
                listed.iter().for_each(|&code| is_listed[code as usize] = true);
                self.codes[..len]
                    .iter_mut()
                    .for_each(|code| *code = (is_listed[*code as usize] == missing_left).into());
                listed.iter().for_each(|&code| is_listed[code as usize] = false);
                0
            }
        }
    }

    /// Reorders the `positions` just routed, in each array. Returns how many rows went left.
    #[inline(always)]
    pub fn partition<S: Simd, const N: usize>(
        &mut self,
        simd: S,
        threshold_code: i32,
        positions: Range<usize>,
        arrays: [&mut Buffer<i32>; N],
    ) -> usize {
        partition(simd, &mut self.codes, threshold_code, positions, arrays, &mut self.scratch)
    }
}

/// The threshold between a node's two codes on either side of a split, whose values are still to be
/// read. It lies midway between those, or where a drawn code fell between them.
pub(super) struct PendingThreshold {
    feature: usize,
    /// The two codes if the column keeps their values, and otherwise a row with each.
    sources: [i32; 2],
    share: f64,
}

impl PendingThreshold {
    /// `row_with` finds a row that has a code.
    #[inline(always)]
    pub fn new(
        table: &Table,
        feature: usize,
        [below, above]: [i32; 2],
        drawn: Option<i32>,
        row_with: impl Fn(i32) -> i32,
    ) -> Self {
        let has_values = table.columns[feature].values().is_some();
        let sources = if has_values { [below, above] } else { [row_with(below), row_with(above)] };
        let share =
            drawn.map_or(0.5, |code| (f64::from(code - below) + 0.5) / f64::from(above - below));
        Self { feature, sources, share }
    }

    /// The values on both sides. Reading them usually misses the cache.
    #[inline(always)]
    pub fn values(&self, table: &Table, features: &Features) -> [f64; 2] {
        match table.columns[self.feature].values() {
            Some(values) => self.sources.map(|code| values[code as usize]),
            None => {
                features.values(self.sources.map(|row| table.source_row(row as u32)), self.feature)
            }
        }
    }

    #[inline(always)]
    pub fn between(&self, values: [f64; 2]) -> f64 {
        threshold_between(values, self.share)
    }
}
