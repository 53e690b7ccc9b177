//! Applying a chosen split: its rule in the caller's values, and the rows to either side.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::partition::{find, neighbours, partition};
use crate::buffer::Buffer;
use crate::data::{Column, Features, RowIds, Table, key};
use crate::math::threshold;
use crate::model::{Rule, Split};
use crate::split::{Choice, Test};

/// Gives each row of a node a code that is at most a cut if the row goes left, then partitions.
#[derive(Default)]
pub(super) struct Divider {
    codes: Buffer<i32>,
    pub spare: Buffer<i32>,
    is_listed: Vec<bool>,
}

impl Divider {
    /// Returns the split and the cut. A threshold lies midway between the node's values on either
    /// side of it, or if `is_random`, where the cut fell between them.
    #[inline(always)]
    pub fn route<S: Simd>(
        &mut self,
        simd: S,
        (table, features): (&Table, &Features),
        rows: RowIds,
        choice: &Choice,
        is_random: bool,
    ) -> (Split, i32) {
        let (&Choice { feature, missing_left, .. }, ids) = (choice, rows.as_slice());
        let column = &table.columns[feature];
        let cut = self.gather(table, column, rows, choice);
        let rule = match &choice.test {
            Test::Cut(_) if !column.edges.is_empty() => Rule::Threshold(column.edges[cut as usize]),
            Test::Cut(_) => {
                let codes = &mut self.codes;
                let [below, above] = neighbours(simd, codes, ids.len(), cut);
                let values = match column.values() {
                    Some(values) => [values[below as usize], values[above as usize]],
                    None => {
                        let places = [find(simd, codes, below), find(simd, codes, above)];
                        features.values(
                            places.map(|place| table.source_row(ids[place] as u32)),
                            feature,
                        )
                    }
                };
                let share = if is_random {
                    (f64::from(cut - below) + 0.5) / f64::from(above - below)
                } else {
                    0.5
                };
                Rule::Threshold(threshold(values, share))
            }
            Test::Levels(listed) => {
                let level_of = column.levels.as_deref().unwrap_or_default();
                let mut levels: Vec<_> =
                    listed.iter().map(|&code| level_of[code as usize]).collect();
                levels.sort_unstable();
                Rule::Levels(levels)
            }
        };
        (Split { feature, rule, missing_left }, cut)
    }

    /// As [`Self::route`], for rows that the search did not see.
    #[inline(always)]
    pub fn follow(
        &mut self,
        (table, features): (&Table, &Features),
        rows: RowIds,
        choice: &Choice,
        split: &Split,
    ) -> i32 {
        let column = &table.columns[choice.feature];
        let cut = self.gather(table, column, rows, choice);
        if let (Rule::Threshold(threshold), []) = (&split.rule, &column.edges[..]) {
            // A row past the cut may still lie below the threshold.
            for (code, &row) in
                self.codes.iter_mut().zip(rows.as_slice()).filter(|(code, _)| **code > cut)
            {
                let [value, _] = features.values([table.source_row(row as u32); 2], choice.feature);
                *code = if key::of(value) <= key::of(*threshold) { cut } else { *code };
            }
        }
        cut
    }

    #[inline(always)]
    fn gather(&mut self, table: &Table, column: &Column, rows: RowIds, choice: &Choice) -> i32 {
        let (len, missing_left) = (rows.as_slice().len(), choice.missing_left);
        self.codes.make_room(len);
        table.gather(column, rows, &mut self.codes);
        match &choice.test {
            Test::Cut(cut) => {
                if column.has_gaps && missing_left {
                    let gap = column.gap();
                    self.codes[..len].iter_mut().for_each(|c| *c = if *c == gap { -1 } else { *c });
                }
                *cut
            }
            Test::Levels(listed) => {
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

    /// Reorders the places just routed, in each array. Returns how many went left.
    #[inline(always)]
    pub fn partition<S: Simd, const N: usize>(
        &mut self,
        simd: S,
        cut: i32,
        places: Range<usize>,
        arrays: [&mut Buffer<i32>; N],
    ) -> usize {
        let span = (places.start, places.end - places.start);
        partition(simd, (&mut self.codes, cut), span, arrays, &mut self.spare)
    }
}
