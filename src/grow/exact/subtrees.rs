//! One tree on many threads: large nodes share out their features, and the subtrees below them
//! are grown side by side. Sizes alone decide which is which, so the threads cannot matter.

use fearless_simd::Simd;
use rayon::prelude::*;

use super::{ExactNode, ExactSplitter};
use crate::grow::{GrowthLimits, TopLevels, grow};
use crate::model::{Builder, Tree};
use crate::split::Thresholds;

/// Smaller nodes are not worth sharing out.
pub(super) const MIN_ROWS: usize = 2048;
/// A subtree has at most one row in this many.
const MIN_SUBTREES: usize = 32;

pub(crate) fn grow_in_parallel<S: Simd>(
    splitter: &mut ExactSplitter<S>,
    root: ExactNode,
    limits: GrowthLimits,
    n_helpers: usize,
    builder: &mut Builder,
) -> Tree {
    let (simd, context) = (splitter.simd, splitter.context);
    if context.thresholds == Thresholds::All {
        splitter.helpers.resize_with(n_helpers, || context.searcher());
    }
    if limits.max_leaves.is_some() {
        return grow(splitter, root, limits, builder);
    }
    let max_rows = (root.positions.len() / MIN_SUBTREES).max(MIN_ROWS);
    let top = TopLevels::grow(splitter, root, limits, |node| node.positions.len() > max_rows);
    let (root_splitter, worker) =
        (&*splitter, || (ExactSplitter::new(simd, context), Builder::default()));
    let frontier = top.frontier.par_iter().zip(&top.depths).with_max_len(4);
    let subtrees = frontier.map_init(worker, |(splitter, builder), (leaf, depth)| {
        let root = splitter.adopt(root_splitter, leaf.as_ref()?);
        let tree = grow(
            splitter,
            root,
            GrowthLimits { max_depth: limits.max_depth - depth, ..limits },
            builder,
        );
        context.progress.advance(splitter.sample.len);
        Some(tree)
    });
    let top = TopLevels { frontier: subtrees.collect(), splits: top.splits, depths: top.depths };
    top.build(builder, |tree, builder| tree.preorder().for_each(|node| builder.add(node)))
}
