//! Growing a tree: the order in which nodes are split, and when to stop.
//!
//! One growth loop and one partition of rows serve both engines. Each engine is a [`Splitter`].

mod best_first;
pub(crate) mod exact;
pub(crate) mod histogram;
mod partition;
mod partitioner;

use self::best_first::TopLevels;
use crate::model::{Builder, Split, Tree};
use crate::split::BestSplit;

/// The operations on nodes that the growth loop needs from an engine.
pub(crate) trait Splitter {
    /// A node that has been neither split nor made a leaf, with its rows.
    type Node;

    /// The best valid split, if there is one.
    fn find_split(&mut self, node: &mut Self::Node) -> Option<BestSplit>;
    /// Partitions the node's rows, and returns the model's form of the split with the two children.
    fn apply_split(&mut self, node: Self::Node, best_split: BestSplit) -> (Split, [Self::Node; 2]);
    /// In depth-first growth, adds the node's whole subtree if another splitter is faster for it.
    /// Returns whether it did.
    #[inline(always)]
    fn grow_whole(&mut self, _: &Self::Node, _: GrowthLimits, _: &mut Builder) -> bool {
        false
    }
    /// How many of the next splits in line may be applied in one batch, if the tree may have
    /// `splits_left` more.
    fn look_ahead(&self, _splits_left: usize) -> usize {
        1
    }
    /// Applies a batch of splits. Unless `_searches_children`, no child will be asked for a split.
    fn apply_splits(
        &mut self,
        batch: Vec<(Self::Node, BestSplit)>,
        _searches_children: bool,
    ) -> Vec<(Split, [Self::Node; 2])> {
        batch.into_iter().map(|(node, best_split)| self.apply_split(node, best_split)).collect()
    }
    /// Joins two children into a node that will be a leaf.
    fn undo_split(&mut self, children: [Self::Node; 2]) -> Self::Node;
    /// Adds the node to the tree as a leaf.
    fn leaf(&mut self, node: Self::Node, builder: &mut Builder);
    /// If the node's gradients were quantized too coarsely to trust its search, returns the most
    /// that a finer search may gain.
    #[inline(always)]
    fn hidden_gain(&self, _: &Self::Node) -> Option<f64> {
        None
    }
    /// Searches a node with a hidden gain again, with finer gradients. It then has no hidden gain.
    fn refine(&mut self, _: &mut Self::Node) {}
}

/// The stopping rules that the growth loop applies. The splitter applies those on a node's rows.
#[derive(Clone, Copy)]
pub(crate) struct GrowthLimits {
    pub max_depth: usize,
    pub max_leaves: Option<usize>,
    /// The minimum decrease in weight × impurity for a split.
    pub min_gain: f64,
}

impl GrowthLimits {
    #[inline(always)]
    fn find_split<P: Splitter>(
        &self,
        splitter: &mut P,
        node: &mut P::Node,
        depth: usize,
    ) -> Option<BestSplit> {
        if depth >= self.max_depth {
            return None;
        }
        let best_split = splitter.find_split(node)?;
        (best_split.gain >= self.min_gain).then_some(best_split)
    }
}

/// Grows a tree depth first, which keeps a subtree's rows in cache, or best first if the number of
/// leaves is limited or the splitter wants batches.
pub(crate) fn grow<P: Splitter>(
    splitter: &mut P,
    root: P::Node,
    limits: GrowthLimits,
    builder: &mut Builder,
) -> Tree {
    if limits.max_leaves.is_some() || splitter.look_ahead(usize::MAX) > 1 {
        let top = TopLevels::grow(splitter, root, limits, |_| true);
        return top.build(builder, |node, builder| splitter.leaf(node, builder));
    }
    grow_depth_first(splitter, root, limits, builder);
    builder.finish()
}

/// Adds the subtree below `root` to the builder.
#[inline(always)]
fn grow_depth_first<P: Splitter>(
    splitter: &mut P,
    root: P::Node,
    limits: GrowthLimits,
    builder: &mut Builder,
) {
    builder.add_subtree(
        (root, 0),
        #[inline(always)]
        |(mut node, depth), builder| {
            let below = GrowthLimits { max_depth: limits.max_depth - depth, ..limits };
            if splitter.grow_whole(&node, below, builder) {
                return None;
            }
            if splitter.hidden_gain(&node).is_some() {
                splitter.refine(&mut node);
            }
            let Some(best_split) = limits.find_split(splitter, &mut node, depth) else {
                splitter.leaf(node, builder);
                return None;
            };
            let (split, [left, right]) = splitter.apply_split(node, best_split);
            builder.split(&split);
            Some([(left, depth + 1), (right, depth + 1)])
        },
    );
}
