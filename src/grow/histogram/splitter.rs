//! The splitter of boosted trees. A node is summed and searched as soon as it is made.

use fearless_simd::Simd;

use super::job::Job;
use super::node::{HistogramNode, Method};
use super::workspace::{Worker, max_scratch_histograms};
use super::{NodeSpans, Scales, TreeContext};
use crate::grow::Splitter;
use crate::model::{Builder, Leaf, Split, Value};
use crate::parallel::n_threads;
use crate::rng::Rng;
use crate::split::BestSplit;

/// A batch has up to this many splits for each thread beyond the first.
const SPLITS_PER_THREAD: usize = 8;
/// An exchange between workers takes about as long as this many splits that turn out to be wasted.
const SPLITS_PER_EXCHANGE: usize = 8;

/// A leaf of the tree just grown.
pub(crate) struct GrownLeaf<'a> {
    pub rows: NodeSpans<'a>,
    /// The number of its drawn rows on all workers.
    pub n_rows: u32,
}

/// The state of one boosted tree while it is grown.
pub(crate) struct HistogramSplitter<'a, 'r, S> {
    pub context: TreeContext<'a, S>,
    pub workers: &'a mut Vec<Worker>,
    /// The leaves so far, from left to right.
    pub leaves: Vec<GrownLeaf<'r>>,
}

impl<'r, S: Simd> HistogramSplitter<'_, 'r, S> {
    /// Starts a tree on these rows, whose gradients have been quantized at `scales`.
    pub fn root(&mut self, rows: NodeSpans<'r>, scales: Scales, rng: Rng) -> HistogramNode<'r> {
        let TreeContext { constraints, communicator, .. } = self.context;
        let mut root = HistogramNode::new(rows.drawn.len(), scales, 0, rng, constraints.at_root());
        root.rows = rows;
        // On a cluster, the number of rows is known only once they have been summed.
        root.method = if communicator.is_local() {
            self.context.method(&root, true)
        } else {
            Method::Histogram
        };
        self.context.run_batch(self.workers, vec![Job::of_node(&mut root, true)]);
        root
    }

    fn children(
        &self,
        parent: &HistogramNode,
        best_split: &BestSplit,
        are_searched: bool,
    ) -> [HistogramNode<'r>; 2] {
        let allowed = self.context.constraints.below(&parent.allowed, best_split.feature);
        let child = |n_rows, rng| {
            let mut node =
                HistogramNode::new(n_rows, parent.scales, parent.depth + 1, rng, allowed.clone());
            if are_searched {
                node.method = self.context.method(&node, parent.method == Method::Histogram);
            }
            node
        };
        let [left_rng, right_rng] = parent.rng.clone().fork();
        [child(best_split.n_left, left_rng), child(parent.n_rows - best_split.n_left, right_rng)]
    }
}

impl<'r, S: Simd> Splitter for HistogramSplitter<'_, 'r, S> {
    type Node = HistogramNode<'r>;

    fn find_split(&mut self, node: &mut Self::Node) -> Option<BestSplit> {
        let best_split = node.best_split.take()?;
        Some(BestSplit { gain: best_split.gain * node.scales.gain_unit(), ..best_split })
    }

    fn hidden_gain(&self, node: &Self::Node) -> Option<f64> {
        node.hidden_gain.map(|gain| gain * node.scales.gain_unit())
    }

    fn refine(&mut self, node: &mut Self::Node) {
        let TreeContext { refiner, quantized, histograms, .. } = &mut self.context;
        let rows = node.rows.drawn.sorted();
        if let Some(scales) = refiner.requantize(&rows, node.n_rows, node.scales, quantized) {
            node.scales = scales;
            histograms.give_back(node.histogram.take());
            node.best_split = None;
            self.context.run_batch(self.workers, vec![Job::of_node(node, true)]);
        }
        node.hidden_gain = None;
    }

    fn look_ahead(&self, splits_left: usize) -> usize {
        let TreeContext { communicator, rules, .. } = self.context;
        let (wanted, affordable) = match communicator.is_local() {
            true => (SPLITS_PER_THREAD * (n_threads() - 1), n_threads() / 2),
            false => (usize::MAX, SPLITS_PER_EXCHANGE),
        };
        // Later nodes may overtake those in line, but few that are in the first half of the splits
        // that are left lose their turn.
        let likely = splits_left.div_ceil(2).max(affordable.min(splits_left));
        wanted.min(likely).min(max_scratch_histograms(rules.layout)).max(1)
    }

    fn apply_split(&mut self, node: Self::Node, best_split: BestSplit) -> (Split, [Self::Node; 2]) {
        self.apply_splits(vec![(node, best_split)], true).remove(0)
    }

    fn apply_splits(
        &mut self,
        mut batch: Vec<(Self::Node, BestSplit)>,
        searches_children: bool,
    ) -> Vec<(Split, [Self::Node; 2])> {
        let children = |(parent, best_split): &(_, _)| {
            (None, self.children(parent, best_split, searches_children))
        };
        let mut results: Vec<_> = batch.iter().map(children).collect();
        // A parent that could not keep its histogram builds it again, if a child needs it.
        let lacking = batch.iter_mut().zip(&results).filter(|((parent, _), (_, children))| {
            parent.histogram.is_none()
                && children.iter().any(|child| child.method == Method::Histogram)
        });
        let rebuilds: Vec<_> =
            lacking.map(|((parent, _), _)| Job::of_node(parent, false)).collect();
        if !rebuilds.is_empty() {
            self.context.run_batch(self.workers, rebuilds);
        }
        let jobs =
            batch.into_iter().zip(&mut results).map(|((parent, best_split), (split, children))| {
                Job::of_split(&self.context, parent, best_split, split, children)
            });
        self.context.run_batch(self.workers, jobs.collect());
        let applied =
            |(split, children): (Option<_>, _)| (split.expect("its job has run"), children);
        results.into_iter().map(applied).collect()
    }

    fn undo_split(&mut self, [mut left, right]: [Self::Node; 2]) -> Self::Node {
        self.context.histograms.give_back(right.histogram);
        left.rows.append(right.rows);
        left.n_rows += right.n_rows;
        left
    }

    /// Adds a placeholder. Leaf values are computed later, once the whole tree is known.
    fn leaf(&mut self, node: Self::Node, builder: &mut Builder) {
        self.context.histograms.give_back(node.histogram);
        self.leaves.push(GrownLeaf { rows: node.rows, n_rows: node.n_rows as u32 });
        builder.leaf(Leaf { value: Value::Scalar(0.0), n_rows: 0, weight: 0.0, impurity: 0.0 });
    }
}
