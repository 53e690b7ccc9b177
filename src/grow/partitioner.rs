//! Applying a chosen split: its rule in the caller's values, and the rows to either side.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::partition::{find, neighbours, partition};
use crate::buffer::Buffer;
use crate::data::{Column, Features, RowIds, Table, key};
use crate::math::threshold_between;
use crate::model::{Rule, Split};
use crate::split::{BestSplit, CodeRule};

/// Routing gives each row of a node a code that is at most a threshold if the row goes left.
/// Partitioning then reorders the rows by those codes.
#[derive(Default)]
pub(super) struct Partitioner {
    codes: Buffer<i32>,
    pub spare: Buffer<i32>,
    is_listed: Vec<bool>,
}

impl Partitioner {
    /// Returns the split, and its threshold as a code. The split's own threshold lies midway between
    /// the node's values on either side, or if `is_random`, where the drawn code fell between them.
    #[inline(always)]
    pub fn route<S: Simd>(
        &mut self,
        simd: S,
        table: &Table,
        features: &Features,
        rows: RowIds,
        choice: &BestSplit,
        is_random: bool,
    ) -> (Split, i32) {
        let (&BestSplit { feature, missing_left, .. }, ids) = (choice, rows.as_slice());
        let column = &table.columns[feature];
        let threshold_code = self.gather(table, column, rows, choice);
        let rule = match &choice.rule {
            CodeRule::Threshold(_) if !column.edges.is_empty() => {
                Rule::Threshold(column.edges[threshold_code as usize])
            }
            CodeRule::Threshold(_) => {
                let codes = &mut self.codes;
                let [below, above] = neighbours(simd, codes, ids.len(), threshold_code);
                let values = match column.values() {
                    Some(values) => [values[below as usize], values[above as usize]],
                    None => {
                        let positions = [find(simd, codes, below), find(simd, codes, above)];
                        features.values(
                            positions.map(|position| table.source_row(ids[position] as u32)),
                            feature,
                        )
                    }
                };
                let share = if is_random {
                    (f64::from(threshold_code - below) + 0.5) / f64::from(above - below)
                } else {
                    0.5
                };
                Rule::Threshold(threshold_between(values, share))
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

    /// As [`Self::route`], for rows that the search did not see.
    #[inline(always)]
    pub fn follow(
        &mut self,
        table: &Table,
        features: &Features,
        rows: RowIds,
        choice: &BestSplit,
        split: &Split,
    ) -> i32 {
        let column = &table.columns[choice.feature];
        let threshold_code = self.gather(table, column, rows, choice);
        if let (Rule::Threshold(threshold), []) = (&split.rule, &column.edges[..]) {
            // A row past the threshold may still lie below the threshold.
            for (code, &row) in self
                .codes
                .iter_mut()
                .zip(rows.as_slice())
                .filter(|(code, _)| **code > threshold_code)
            {
                let [value, _] = features.values([table.source_row(row as u32); 2], choice.feature);
                *code = if key::of(value) <= key::of(*threshold) { threshold_code } else { *code };
            }
        }
        threshold_code
    }

    #[inline(always)]
    fn gather(&mut self, table: &Table, column: &Column, rows: RowIds, choice: &BestSplit) -> i32 {
        let (len, missing_left) = (rows.as_slice().len(), choice.missing_left);
        self.codes.reserve(len);
        table.gather(column, rows, &mut self.codes);
        match &choice.rule {
            CodeRule::Threshold(threshold_code) => {
                if column.has_missing && missing_left {
                    let missing_code = column.missing_code();
                    self.codes[..len]
                        .iter_mut()
                        .for_each(|c| *c = if *c == missing_code { -1 } else { *c });
                }
                *threshold_code
            }
            CodeRule::Levels(listed) => {
                let flags = &mut self.is_listed;
                flags.resize(flags.len().max(column.largest as usize + 1), false);
                listed.iter().for_each(|&code| flags[code as usize] = true);
                self.codes[..len]
                    .iter_mut()
                    .for_each(|c| *c = (flags[*c as usize] == missing_left).into());
                listed.iter().for_each(|&code| flags[code as usize] = false);
                0
            }
        }
    }

    /// Reorders the positions just routed, in each array. Returns how many went left.
    #[inline(always)]
    pub fn partition<S: Simd, const N: usize>(
        &mut self,
        simd: S,
        threshold_code: i32,
        positions: Range<usize>,
        arrays: [&mut Buffer<i32>; N],
    ) -> usize {
        partition(simd, &mut self.codes, threshold_code, positions, arrays, &mut self.spare)
    }
}
