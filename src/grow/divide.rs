//! Applying a chosen split: its rule in the caller's values, and the rows to either side.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::partition::{find, neighbours, partition};
use super::problem::Problem;
use crate::buffer::Buffer;
use crate::data::Sample;
use crate::model::{Rule, Split};
use crate::split::{Choice, Test, Thresholds};

#[derive(Default)]
pub(super) struct Divider {
    codes: Buffer<i32>,
    pub spare: Buffer<i32>,
    is_listed: Vec<bool>,
}

impl Divider {
    /// Also returns how many rows went left.
    #[inline(always)]
    pub fn divide<S: Simd>(
        &mut self,
        simd: S,
        problem: &Problem,
        (sample, places): (&mut Sample, Range<usize>),
        Choice { feature, test, missing_left, .. }: Choice,
    ) -> (Split, usize) {
        let (table, rows, codes) = (&problem.table, sample.rows(places), &mut self.codes);
        let (column, start, len) = (&table.columns[feature], rows.start, rows.len);
        codes.make_room(len);
        table.codes(column, len).gather(rows.ids(simd), codes);
        let (rule, cut) = match test {
            Test::Cut(cut) => {
                if column.has_gaps && missing_left {
                    let gap = column.gap();
                    codes[..len].iter_mut().for_each(|c| *c = if *c == gap { -1 } else { *c });
                }
                let [below, above] = neighbours(simd, codes, len, cut);
                let values = match column.values() {
                    Some(values) => [values[below as usize], values[above as usize]],
                    None => {
                        let places = [find(simd, codes, below), find(simd, codes, above)];
                        let rows = places.map(|place| table.source_row(rows.id(place) as u32));
                        problem.features.values(rows, feature)
                    }
                };
                let share = match problem.thresholds {
                    Thresholds::Random => (f64::from(cut - below) + 0.5) / f64::from(above - below),
                    _ => 0.5,
                };
                (Rule::Threshold(threshold(values, share)), cut)
            }
            Test::Levels(listed) => {
                let flags = &mut self.is_listed;
                flags.resize(flags.len().max(column.largest as usize + 1), false);
                listed.iter().for_each(|&code| flags[code as usize] = true);
                codes[..len]
                    .iter_mut()
                    .for_each(|c| *c = (flags[*c as usize] == missing_left).into());
                listed.iter().for_each(|&code| flags[code as usize] = false);
                let level_of = column.levels.as_deref().unwrap_or_default();
                let mut levels: Vec<_> = listed.into_iter().map(|c| level_of[c as usize]).collect();
                levels.sort_unstable();
                (Rule::Levels(levels), 0)
            }
        };
        let n_left = partition(simd, (codes, cut), (start, len), sample.arrays(), &mut self.spare);
        (Split { feature, rule, missing_left }, n_left)
    }
}

/// The threshold at `share` of the way from one value to the next, which may be missing.
#[inline(always)]
fn threshold([low, high]: [f64; 2], share: f64) -> f64 {
    if high.is_nan() {
        return f64::MAX;
    }
    let [low, high] = [low, high].map(|value| value.clamp(f64::MIN, f64::MAX));
    // Scale before adding, so large values cannot overflow. Adjacent floats have nothing between
    // them: take `low`, because rounding up would send `high` left.
    let between = low * (1.0 - share) + high * share;
    if (low..high).contains(&between) { between } else { low }
}
