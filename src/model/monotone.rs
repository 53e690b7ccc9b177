//! Clipping a tree's values so that its predictions rise or fall with some features.

use super::Tree;
use super::node::Node;

impl Tree {
    /// `directions` has 1 for each feature that predictions must rise with, −1 to fall, else 0.
    /// Under each such split, one side stays below a value between the sides' means and one above.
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
            let [to_left, to_right] = [left, right].map(|child| weights[child] / weights[node]);
            let mean = values[left] * to_left + values[right] * to_right;
            values[node] = self.centres.get(node).copied().unwrap_or(mean);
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
        for (position, node) in self.nodes.iter_mut().enumerate().filter(|(_, node)| node.is_leaf())
        {
            *node = Node::leaf(clip(values[position], bounds[position]).to_bits() as i64);
        }
        self.centres
            .iter_mut()
            .zip(bounds)
            .for_each(|(centre, ends)| *centre = clip(*centre, ends));
        self
    }
}
