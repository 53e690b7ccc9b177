//! Monotonic constraints, which are enforced by clipping the values of a grown tree.

use super::Tree;
use super::node::Node;

impl Tree {
    /// Clips the values so that predictions are monotone. `directions` is 1 for an increasing
    /// feature, −1 for a decreasing one, and 0 otherwise. At each split on a constrained feature,
    /// the midpoint of the children's values becomes an upper bound for one subtree and a lower
    /// bound for the other.
    pub(crate) fn made_monotone(mut self, directions: &[i8]) -> Self {
        if directions.is_empty() {
            return self;
        }
        let [mut values, mut weights] = [(); 2].map(|()| vec![0.0; self.n_nodes()]);
        for (node, leaf) in self.leaves() {
            (values[node], weights[node]) = (leaf.value.number(), leaf.weight);
        }
        for (node, [left, right]) in self.splits().rev() {
            weights[node] = weights[left] + weights[right];
            let [left_share, right_share] =
                [left, right].map(|child| weights[child] / weights[node]);
            let mean = values[left] * left_share + values[right] * right_share;
            values[node] = self.node_values.get(node).copied().unwrap_or(mean);
        }
        let clip = |value: f64, [low, high]: [f64; 2]| value.max(low).min(high);
        let mut bounds = vec![[f64::MIN, f64::MAX]; self.n_nodes()];
        for (node, [left, right]) in self.splits() {
            let [low, high] = bounds[node];
            let [a, b] = [left, right].map(|child| clip(values[child], [low, high]));
            let middle = clip(a / 2.0 + b / 2.0, [low, high]);
            [bounds[left], bounds[right]] = match self.feature(node).map(|f| directions[f]) {
                Some(1) => [[low, middle], [middle, high]],
                Some(-1) => [[middle, high], [low, middle]],
                _ => [[low, high]; 2],
            };
        }
        for (index, node) in self.nodes.iter_mut().enumerate().filter(|(_, node)| node.is_leaf()) {
            *node = Node::leaf(clip(values[index], bounds[index]).to_bits() as i64);
        }
        self.node_values
            .iter_mut()
            .zip(bounds)
            .for_each(|(centre, ends)| *centre = clip(*centre, ends));
        self
    }
}
