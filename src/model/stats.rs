//! The statistics of every node, summed up from the leaves.

use super::{Criterion, Leaf, Output, Tree, Value};
use crate::math::power_of_two_below;

/// Arrays with an item for each node of a tree.
#[derive(Clone, Debug)]
pub struct NodeStats {
    /// Distinct training rows.
    pub n_rows: Vec<u32>,
    /// Their total weight.
    pub weights: Vec<f64>,
    /// Their impurity.
    pub impurities: Vec<f64>,
    /// The fall in weight × impurity from a node to its children; zero at a leaf.
    pub gains: Vec<f64>,
    /// The mean or the class shares, [`Output::width`] numbers for each node.
    pub values: Vec<f64>,
}

impl NodeStats {
    pub(crate) fn of(tree: &Tree, output: Output, criterion: Criterion) -> Self {
        Self::in_unit(tree, output, criterion, 1.0)
    }

    /// The gains alone, in some unit in which they neither overflow nor vanish.
    pub(super) fn relative_gains(tree: &Tree, output: Output, criterion: Criterion) -> Vec<f64> {
        let larger = |most: f64, (_, leaf): (_, Leaf)| match (leaf.value, output) {
            (Value::Scalar(mean), Output::Number) => most.max(mean.abs()),
            _ => 1.0,
        };
        Self::in_unit(tree, output, criterion, power_of_two_below(tree.leaves().fold(0.0, larger)))
            .gains
    }

    fn in_unit(tree: &Tree, output: Output, criterion: Criterion, unit: f64) -> Self {
        let (n_nodes, width) = (tree.n_nodes(), output.width());
        let mut n_rows = vec![0; n_nodes];
        let [mut weights, mut impurities, mut gains] = [(); 3].map(|()| vec![0.0; n_nodes]);
        let mut values = vec![0.0; n_nodes * width];
        for (node, leaf) in tree.leaves() {
            (n_rows[node], weights[node]) = (leaf.n_rows, leaf.weight);
            impurities[node] = leaf.variance / unit / unit;
            match (leaf.value, &mut values[node * width..][..width]) {
                (Value::Scalar(share), [first, second]) => (*first, *second) = (1.0 - share, share),
                (Value::Scalar(mean), value) => value[0] = mean / unit,
                (Value::Vector(entries), value) => {
                    entries.iter().for_each(|entry| value[entry.index as usize] = entry.value);
                }
            }
        }
        for node in (0..n_nodes).rev() {
            let of_shares = |values: &[f64]| {
                criterion.of_shares(values[node * width..][..width].iter().copied())
            };
            let Some([left, right]) = tree.children(node) else {
                if output != Output::Number {
                    impurities[node] = of_shares(&values);
                }
                continue;
            };
            n_rows[node] = n_rows[left].saturating_add(n_rows[right]);
            weights[node] = weights[left] + weights[right];
            let [to_left, to_right] = [left, right].map(|child| weights[child] / weights[node]);
            for index in 0..width {
                let [a, b] = [left, right].map(|child| values[child * width + index]);
                values[node * width + index] = if a == b { a } else { a * to_left + b * to_right };
            }
            let within = impurities[left] * to_left + impurities[right] * to_right;
            let between = match output {
                Output::Number => to_left * to_right * (values[left] - values[right]).powi(2),
                Output::Classes(_) => (of_shares(&values) - within).max(0.0),
            };
            impurities[node] = within + between;
            gains[node] = between * weights[node];
        }
        Self { n_rows, weights, impurities, gains, values }
    }
}
