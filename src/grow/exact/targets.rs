//! The targets of a table's rows, and the leaves that they make.

use super::vectors::Vectors;
use crate::buffer::steps;
use crate::data::{Rows, Sample, Table, Target};
use crate::math::power_of_two_below;
use crate::model::{Criterion, Entry, Leaf, Value};
use crate::split::Moments;

/// A target for each row of a table.
pub(crate) enum Targets {
    /// `values`, which are under 2 in magnitude, times `unit`, a power of two.
    Numbers {
        values: Vec<f64>,
        unit: f64,
        /// The range of `values`. Rounding to fractions of it is the same in any unit.
        range: f64,
    },
    Classes {
        labels: Vec<u32>,
        n_classes: usize,
    },
    Vectors(Vectors),
}

impl Targets {
    pub fn new(target: Target, criterion: Criterion, table: &Table) -> Self {
        let vectors = |values, width, n_targets| {
            Self::Vectors(Vectors::new(values, width, n_targets, criterion, table))
        };
        match target {
            Target::Vectors { values, width, n_targets } => vectors(values, width, n_targets),
            Target::Numbers(values) if criterion != Criterion::SquaredError => {
                vectors(values, 1, 1)
            }
            Target::Numbers(values) => {
                let mut values = table.select(values);
                let unit = power_of_two_below(values.iter().fold(0.0, |most, y| y.abs().max(most)));
                values.iter_mut().for_each(|value| *value /= unit);
                let ends =
                    values.iter().fold([2.0, -2.0], |[low, high], y| [y.min(low), y.max(high)]);
                Self::Numbers { values, unit, range: ends[1] - ends[0] }
            }
            Target::Classes { labels, n_classes } => {
                Self::Classes { labels: table.select(labels), n_classes }
            }
        }
    }

    pub fn labels(&self) -> Option<&[u32]> {
        match self {
            Self::Numbers { .. } | Self::Vectors(_) => None,
            Self::Classes { labels, .. } => Some(labels),
        }
    }

    /// Weights for the table's rows, in which each class of the sample has the same total.
    pub fn balanced_weights(&self, sample: &Sample, n_rows: usize) -> Vec<f64> {
        let (rows, mut weights) = (sample.rows(0..sample.len), vec![0.0; n_rows]);
        (0..rows.len).for_each(|position| weights[rows.id(position)] = rows.weight(position));
        let mut balance = |positions: &[usize]| {
            let total: f64 = positions.iter().map(|&position| rows.weight(position)).sum();
            positions
                .iter()
                .for_each(|&position| weights[rows.id(position)] /= total / rows.len as f64);
        };
        let positions: Vec<_> = (0..rows.len).collect();
        if let Self::Vectors(Vectors { components, .. }) = self {
            for indicator in components {
                balance(
                    &positions
                        .iter()
                        .copied()
                        .filter(|&position| indicator[rows.id(position)] > 0.0)
                        .collect::<Vec<_>>(),
                );
            }
        } else {
            positions
                .chunk_by(|&a, &b| rows.encoded_target(a) == rows.encoded_target(b))
                .for_each(balance);
        }
        let scale = sample.weight() / weights.iter().sum::<f64>();
        weights.iter_mut().for_each(|weight| *weight *= scale);
        weights
    }

    #[inline(always)]
    pub(super) fn are_equal(&self, rows: Rows) -> bool {
        match self {
            Self::Numbers { values, .. } => {
                (1..rows.len).all(|position| values[rows.id(position)] == values[rows.id(0)])
            }
            Self::Classes { .. } => rows.encoded_target(0) == rows.encoded_target(rows.len - 1),
            Self::Vectors(vectors) => vectors.are_equal(rows),
        }
    }

    #[inline(always)]
    pub(super) fn leaf<'a>(&self, rows: Rows, entries: &'a mut Vec<Entry>) -> Leaf<'a> {
        let (value, weight, impurity) = match self {
            Self::Vectors(vectors) => return vectors.leaf(rows, entries),
            Self::Numbers { values, unit, .. } => {
                let moments @ Moments { weight, squares, .. } = Moments::of(rows, values);
                (Value::Scalar(moments.mean() * unit), weight, squares / weight * unit * unit)
            }
            Self::Classes { n_classes, .. } => {
                let weight = class_shares(rows, entries);
                (Value::of_shares(entries, *n_classes), weight, 0.0)
            }
        };
        Leaf { value, n_rows: rows.len as u32, weight, impurity }
    }
}

/// Returns the total weight.
#[inline(always)]
fn class_shares(rows: Rows, shares: &mut Vec<Entry>) -> f64 {
    shares.clear();
    let (mut entry, mut total) = (Entry { index: rows.encoded_target(0) as u32, value: 0.0 }, 0.0);
    for position in steps(rows.len, 1) {
        let index = rows.encoded_target(position) as u32;
        if index != entry.index {
            shares.push(std::mem::replace(&mut entry, Entry { index, value: 0.0 }));
        }
        entry.value += rows.weight(position);
        total += rows.weight(position);
    }
    shares.push(entry);
    steps(shares.len(), 1).for_each(|class| shares[class].value /= total);
    total
}
