//! The general form of a numeric target: one or more numbers for each row, under any criterion.
//!
//! Several class targets are encoded as one indicator for each class. Gini impurity is then the
//! indicators' variance, and entropy is their Poisson deviance.

use std::f64::consts::LN_2;

use crate::data::{Rows, Sample, Table};
use crate::math::{ln, power_of_two_below};
use crate::model::{Criterion, Entry, Leaf, Tree, Value};
use crate::quantile::{Weighted, quantile};

pub(crate) struct Vectors {
    /// Each component's value for each row, divided by `unit` so that it is under 2 in magnitude.
    pub components: Vec<Vec<f64>>,
    /// A power of two, so that dividing by it is exact.
    unit: f64,
    n_targets: usize,
    pub criterion: Criterion,
}

impl Vectors {
    /// `values` has `width` numbers for each row of the dataset.
    pub fn new(
        values: &[f64],
        width: usize,
        n_targets: usize,
        criterion: Criterion,
        table: &Table,
    ) -> Self {
        let component = |index: usize| -> Vec<_> {
            (0..table.n_rows as u32)
                .map(|row| values[table.source_row(row) * width + index])
                .collect()
        };
        let mut components: Vec<_> = (0..width).map(component).collect();
        let unit = power_of_two_below(
            components.iter().flatten().fold(0.0, |largest, y| y.abs().max(largest)),
        );
        components.iter_mut().flatten().for_each(|value| *value /= unit);
        Self { components, unit, n_targets, criterion }
    }

    /// The numeric criterion by which the search scores the components.
    pub fn search_criterion(&self) -> Criterion {
        match self.criterion {
            Criterion::Gini => Criterion::SquaredError,
            Criterion::Entropy => Criterion::Poisson,
            other => other,
        }
    }

    /// Converts a loss summed over the scaled components to the mean loss of a target, in the
    /// original units.
    pub fn loss(&self, sum: f64) -> f64 {
        let mean = sum / self.n_targets as f64 * self.unit;
        match self.criterion {
            Criterion::SquaredError | Criterion::Gini => mean * self.unit,
            Criterion::Entropy => mean / LN_2,
            _ => mean,
        }
    }

    pub fn are_equal(&self, rows: Rows) -> bool {
        let is_constant =
            |y: &Vec<f64>| (1..rows.len).all(|position| y[rows.id(position)] == y[rows.id(0)]);
        self.components.iter().all(is_constant)
    }

    /// Fits the best constant to each component over `positions`, and passes it to `on_centre`.
    /// Returns the weighted loss of those constants.
    fn fit(&self, rows: Rows, positions: &[usize], mut on_centre: impl FnMut(f64)) -> f64 {
        let mut items = Vec::new();
        let mut loss = 0.0;
        for values in &self.components {
            items.clear();
            items.extend(positions.iter().map(|&position| Weighted {
                value: values[rows.id(position)],
                weight: rows.weight(position),
            }));
            let sum = |items: &[Weighted], of: &dyn Fn(f64) -> f64| -> f64 {
                items.iter().map(|item| item.weight * of(item.value)).sum()
            };
            let first = items[0].value;
            let centre = match self.search_criterion() {
                Criterion::AbsoluteError => quantile(&mut items, 0.5),
                Criterion::Poisson if items.iter().any(|item| item.value != first) => {
                    sum(&items, &|y| y) / sum(&items, &|_| 1.0)
                }
                _ => first + sum(&items, &|y| y - first) / sum(&items, &|_| 1.0),
            };
            loss += match self.search_criterion() {
                Criterion::AbsoluteError => sum(&items, &|y| (y - centre).abs()),
                Criterion::Poisson => sum(&items, &|y| y * (ln(y) - ln(centre))).max(0.0),
                _ => sum(&items, &|y| (y - centre) * (y - centre)),
            };
            on_centre(centre * self.unit);
        }
        self.loss(loss)
    }

    #[inline(never)]
    pub fn leaf<'a>(&self, rows: Rows, entries: &'a mut Vec<Entry>) -> Leaf<'a> {
        let weight = rows.total_weight();
        let mut node_values = Vec::new();
        let loss =
            self.fit(rows, &(0..rows.len).collect::<Vec<_>>(), |centre| node_values.push(centre));
        let value = Value::of_numbers(&node_values, entries);
        Leaf { value, n_rows: rows.len as u32, weight, impurity: loss / weight }
    }

    /// Stores each node's medians and each split's gain in a tree. Unlike means, they cannot be
    /// derived from its leaves. `leaf_of` gives the leaf that a row of the table falls in.
    pub fn add_medians(&self, tree: Tree, sample: &Sample, leaf_of: impl Fn(u32) -> usize) -> Tree {
        let rows = sample.rows(0..sample.len);
        let n_nodes = tree.n_nodes();
        let mut by_leaf: Vec<_> = (0..rows.len)
            .map(|position| (leaf_of(rows.id(position) as u32), rows.id(position), position))
            .collect();
        by_leaf.sort_unstable();
        let positions: Vec<_> = by_leaf.iter().map(|&(_, _, position)| position).collect();
        // Nodes are in preorder, so a node's subtree is `node..subtree_ends[node]`.
        let mut subtree_ends: Vec<_> = (1..=n_nodes).collect();
        for node in (0..n_nodes).rev() {
            subtree_ends[node] =
                tree.children(node).map_or(node + 1, |[_, right]| subtree_ends[right]);
        }
        let mut medians = Vec::new();
        let loss_of = |node: usize| {
            let [from, to] = [node, subtree_ends[node]]
                .map(|end| by_leaf.partition_point(|&(leaf, ..)| leaf < end));
            self.fit(rows, &positions[from..to], |median| medians.push(median))
        };
        let losses: Vec<_> = (0..n_nodes).map(loss_of).collect();
        let gain = |node| {
            tree.children(node)
                .map_or(0.0, |[left, right]| (losses[node] - losses[left] - losses[right]).max(0.0))
        };
        let gains = (0..n_nodes).map(gain).collect();
        tree.with_gains(gains).with_node_values(medians)
    }
}
