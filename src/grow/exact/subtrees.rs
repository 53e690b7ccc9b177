//! Growing one tree on many threads.
//!
//! The large nodes at the top are split one at a time, and an exact search divides their features
//! among the threads. The subtrees below them are then grown in parallel. Only the sizes of nodes
//! decide where the top ends, so the number of threads cannot change the tree.

use fearless_simd::Simd;

use super::{ExactNode, ExactSplitter};
use crate::grow::{GrowthLimits, TopLevels, grow};
use crate::model::{Builder, Tree};
use crate::parallel::{map_with_workers, n_threads};
use crate::split::Thresholds;

/// A node with no more rows than this is not worth dividing among threads.
pub(super) const MIN_PARALLEL_ROWS: usize = 2048;
/// A subtree has at most one in this many of the rows, so that the threads' loads even out.
const MIN_SUBTREES: usize = 32;
/// Grows a tree from `root`. At most `n_searches` threads search the features of one node at once.
pub(crate) fn grow_in_parallel<S: Simd>(
    splitter: &mut ExactSplitter<S>,
    root: ExactNode,
    limits: GrowthLimits,
    n_searches: usize,
    builder: &mut Builder,
) -> Tree {
    let (simd, context) = (splitter.simd, splitter.context);
    if context.thresholds == Thresholds::All {
        splitter.parallel_searches.resize_with(n_searches, || context.new_search());
    }
    if limits.max_leaves.is_some() {
        return grow(splitter, root, limits, builder);
    }
    let max_rows = (root.positions.len() / MIN_SUBTREES).max(MIN_PARALLEL_ROWS);
    let top = TopLevels::grow(splitter, root, limits, |node| node.positions.len() > max_rows);
    let root_splitter = &*splitter;
    let new_workspace = |_| (ExactSplitter::new(simd, context), Builder::default());
    let mut workspaces: Vec<_> = (0..n_threads().min(top.nodes.len())).map(new_workspace).collect();
    let nodes = top.nodes.into_iter().zip(&top.depths);
    let nodes = map_with_workers(&mut workspaces, nodes, |(splitter, builder), (node, depth)| {
        node.map(|leaf| {
            let root = splitter.adopt(root_splitter, &leaf);
            let limits = GrowthLimits { max_depth: limits.max_depth - depth, ..limits };
            let tree = grow(splitter, root, limits, builder);
            context.progress.advance(splitter.sample.len);
            tree
        })
    });
    let top = TopLevels { nodes, depths: top.depths };
    top.build(builder, |tree, builder| tree.preorder().for_each(|node| builder.add(node)))
}
