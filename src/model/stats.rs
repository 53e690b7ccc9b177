//! The statistics of every node, summed up from the leaves.

use std::f64::consts::LN_2;

use super::{Criterion, Entry, Leaf, Output, Tree, Value};
use crate::math::{ln, power_of_two_below};
use crate::memory::ensure_memory;
use crate::{Result, gain};

/// An estimate of the memory per node, besides its values, for the statistics and for what callers
/// such as pruning build from them.
const BYTES_PER_NODE: usize = 160;

/// Arrays with an item for each node of a tree.
#[derive(Clone, Debug)]
pub struct NodeStats {
    /// The number of distinct training rows in each node.
    pub n_rows: Vec<u32>,
    /// The total weight of each node's rows.
    pub weights: Vec<f64>,
    /// The impurity of each node.
    pub impurities: Vec<f64>,
    /// The decrease in weight × impurity from a node to its children. It is zero at a leaf.
    pub gains: Vec<f64>,
    /// The means, medians or class shares, [`Output::width`] numbers for each node.
    pub values: Vec<f64>,
}

impl NodeStats {
    pub(crate) fn of(tree: &Tree, output: Output, criterion: Criterion) -> Result<Self> {
        let width = output.width();
        ensure_memory([tree.n_nodes(), size_of::<f64>() * width + BYTES_PER_NODE])?;
        let mut values = vec![0.0; tree.n_nodes() * width];
        let stats = Self::sum_up(tree, output, criterion, 1.0, |node, entries| {
            let values = &mut values[node * width..][..width];
            match tree.children(node).and(tree.node_values().get(node * width..(node + 1) * width))
            {
                Some(node_values) => values.copy_from_slice(node_values),
                None => entries.iter().for_each(|entry| values[entry.index as usize] = entry.value),
            }
        });
        Ok(Self { values, ..stats })
    }

    /// Only the gains, all scaled by a common factor so that they neither overflow nor underflow.
    pub(super) fn relative_gains(tree: &Tree, output: Output, criterion: Criterion) -> Vec<f64> {
        let larger = |largest: f64, (_, leaf): (_, Leaf)| match (leaf.value, output) {
            (_, Output::Classes(_)) => 1.0,
            (Value::Scalar(mean), _) => largest.max(mean.abs()),
            (Value::Vector(means), _) => {
                means.iter().fold(largest, |largest, e| largest.max(e.value.abs()))
            }
        };
        let unit = power_of_two_below(tree.leaves().fold(0.0, larger));
        Self::sum_up(tree, output, criterion, unit, |_, _| ()).gains
    }

    /// Computes the statistics bottom-up, and calls `visit` with each node's values divided by
    /// `unit`. The values are kept as sparse vectors, since there may be many classes.
    fn sum_up(
        tree: &Tree,
        output: Output,
        criterion: Criterion,
        unit: f64,
        mut visit: impl FnMut(usize, &[Entry]),
    ) -> Self {
        let n_nodes = tree.n_nodes();
        let mut n_rows = vec![0; n_nodes];
        let [mut weights, mut impurities, mut gains] = [(); 3].map(|()| vec![0.0; n_nodes]);
        for (node, leaf) in tree.leaves() {
            (n_rows[node], weights[node], impurities[node]) =
                (leaf.n_rows, leaf.weight, leaf.impurity);
        }
        // The stack holds one run of entries for each finished subtree. In reverse preorder, a
        // split's children are the top two runs, with the left child on top.
        let (mut stack, mut starts, mut merged) = (Vec::new(), Vec::new(), Vec::new());
        let impurity_of = |entries: &[Entry]| criterion.of_shares(entries.iter().map(|e| e.value));
        for node in (0..n_nodes).rev() {
            if let Some([left, right]) = tree.children(node) {
                n_rows[node] = n_rows[left].saturating_add(n_rows[right]);
                weights[node] = weights[left] + weights[right];
                let shares = [left, right].map(|child| weights[child] / weights[node]);
                let middle = starts.pop().unwrap_or(0);
                let start = starts[starts.len() - 1];
                let between_children = merge(
                    [&stack[middle..], &stack[start..middle]],
                    shares,
                    criterion,
                    &mut merged,
                );
                stack.truncate(start);
                stack.append(&mut merged);
                let within = impurities[left] * shares[0] + impurities[right] * shares[1];
                let between = match output {
                    Output::Classes(_) => (impurity_of(&stack[start..]) - within).max(0.0),
                    _ if !tree.node_values().is_empty() => tree.gains()[node] / weights[node],
                    _ => between_children.max(0.0) / output.n_targets() as f64,
                };
                impurities[node] = within + between;
                gains[node] = between * weights[node];
            } else {
                let start = stack.len();
                let entry = |index, value| Entry { index, value: value / unit };
                starts.push(start);
                match (tree.value(&tree.nodes()[node]), output) {
                    (Value::Scalar(mean), Output::Number) => stack.push(entry(0, mean)),
                    (Value::Scalar(share), _) => {
                        stack.extend([entry(0, 1.0 - share), entry(1, share)])
                    }
                    (Value::Vector(entries), _) => {
                        stack.extend(entries.iter().map(|e| entry(e.index, e.value)))
                    }
                }
                if let Output::Classes(_) = output {
                    impurities[node] = impurity_of(&stack[start..]);
                }
            }
            visit(node, &stack[starts[starts.len() - 1]..]);
        }
        Self { n_rows, weights, impurities, gains, values: Vec::new() }
    }
}

/// Appends the mean of two sparse vectors, with weights `p` and `q`, to `means`. Returns the
/// vectors' weighted squared error or deviance from that mean.
#[inline(always)]
fn merge(
    mut sides: [&[Entry]; 2],
    [p, q]: [f64; 2],
    criterion: Criterion,
    means: &mut Vec<Entry>,
) -> f64 {
    let mut between_children = 0.0;
    while let Some(index) = sides.iter().filter_map(|side| Some(side.first()?.index)).min() {
        let [a, b] = sides.each_mut().map(|side| {
            let is_here = side.first().is_some_and(|entry| entry.index == index);
            is_here.then(|| side.split_off_first()).flatten().map_or(0.0, |entry| entry.value)
        });
        let value = if a == b { a } else { a * p + b * q };
        means.push(Entry { index, value });
        let deviance = || p * a * (ln(a) - ln(value)) + q * b * (ln(b) - ln(value));
        between_children += match criterion {
            Criterion::Poisson => deviance(),
            Criterion::Entropy => deviance() / LN_2,
            _ => gain::squared_error(p, q, a - b),
        };
    }
    between_children
}
