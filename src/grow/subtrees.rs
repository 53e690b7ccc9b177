//! One tree on many threads: large nodes share out their features, and the subtrees below them
//! are grown side by side. Sizes alone decide which is which, so the threads cannot matter.

use fearless_simd::Simd;
use rayon::prelude::*;

use super::splitter::Region;
use super::{Crown, NodeSplitter, Shape, grow};
use crate::model::{Builder, Tree};
use crate::split::Thresholds;

/// Smaller nodes are not worth sharing out.
pub(super) const LEAST_ROWS: usize = 2048;
/// A subtree has at most one row in this many.
const LEAST_SUBTREES: usize = 32;

pub(crate) fn grow_in_parallel<S: Simd>(
    splitter: &mut NodeSplitter<S>,
    root: Region,
    shape: Shape,
    n_helpers: usize,
    builder: &mut Builder,
) -> Tree {
    let (simd, problem) = (splitter.simd, splitter.problem);
    if problem.thresholds == Thresholds::All {
        splitter.helpers.resize_with(n_helpers, || problem.searcher());
    }
    if shape.max_leaves.is_some() {
        return grow(splitter, root, shape, builder);
    }
    let most_rows = (root.places.len() / LEAST_SUBTREES).max(LEAST_ROWS);
    let crown = Crown::grow(splitter, root, shape, |region| region.places.len() > most_rows);
    let (top, worker) = (&*splitter, || (NodeSplitter::new(simd, problem), Builder::default()));
    let tips = crown.tips.par_iter().zip(&crown.depths).with_max_len(4);
    let subtrees = tips.map_init(worker, |(splitter, builder), (tip, depth)| {
        let root = splitter.adopt(top, tip.as_ref()?);
        let tree =
            grow(splitter, root, Shape { max_depth: shape.max_depth - depth, ..shape }, builder);
        problem.progress.advance(splitter.sample.len);
        Some(tree)
    });
    let crown = Crown { tips: subtrees.collect(), splits: crown.splits, depths: crown.depths };
    crown.build(builder, |tree, builder| tree.preorder().for_each(|node| builder.add(node)))
}
