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
        let vectors = |values, shape| Self::Vectors(Vectors::new(values, shape, criterion, table));
        match target {
            Target::Vectors { values, width, n_targets } => vectors(values, [width, n_targets]),
            Target::Numbers(values) if criterion != Criterion::SquaredError => {
                vectors(values, [1, 1])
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
        (0..rows.len).for_each(|place| weights[rows.id(place)] = rows.weight(place));
        let mut balance = |places: &[usize]| {
            let total: f64 = places.iter().map(|&place| rows.weight(place)).sum();
            places.iter().for_each(|&place| weights[rows.id(place)] /= total / rows.len as f64);
        };
        let places: Vec<_> = (0..rows.len).collect();
        if let Self::Vectors(Vectors { components, .. }) = self {
            for indicator in components {
                balance(
                    &places
                        .iter()
                        .copied()
                        .filter(|&place| indicator[rows.id(place)] > 0.0)
                        .collect::<Vec<_>>(),
                );
            }
        } else {
            places.chunk_by(|&a, &b| rows.tag(a) == rows.tag(b)).for_each(balance);
        }
        let scale = sample.weight() / weights.iter().sum::<f64>();
        weights.iter_mut().for_each(|weight| *weight *= scale);
        weights
    }

    #[inline(always)]
    pub(super) fn are_equal(&self, rows: Rows) -> bool {
        match self {
            Self::Numbers { values, .. } => {
                (1..rows.len).all(|place| values[rows.id(place)] == values[rows.id(0)])
            }
            Self::Classes { .. } => rows.tag(0) == rows.tag(rows.len - 1),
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
    let (mut entry, mut total) = (Entry { index: rows.tag(0) as u32, value: 0.0 }, 0.0);
    for place in steps(rows.len, 1) {
        let index = rows.tag(place) as u32;
        if index != entry.index {
            shares.push(std::mem::replace(&mut entry, Entry { index, value: 0.0 }));
        }
        entry.value += rows.weight(place);
        total += rows.weight(place);
    }
    shares.push(entry);
    steps(shares.len(), 1).for_each(|class| shares[class].value /= total);
    total
}
