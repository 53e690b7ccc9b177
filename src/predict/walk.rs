//! The kernel that takes rows to their leaves.
//!
//! One walk is a chain of dependent loads, so many go on at once: a few branch-free steps each,
//! after which the finished ones are dropped. A walk is any pair of a tree and a row, which lets
//! one row on many trees run as well as many rows on one.
#![allow(unsafe_code)]

use std::sync::Arc;

use super::keys::Keys;
use crate::buffer::{prefetch, steps};
use crate::model::{Node, Tree};

/// The most walks in a batch. Their state and rows should stay in the first cache.
const BATCH: usize = 256;
/// Walks that step together, so that their loads overlap.
const GROUP: usize = 12;
const STEPS_BETWEEN_CHECKS: usize = 5;
const NODES_PER_LINE: usize = 4;
/// A tree is fetched whole only if each row would have missed about as many cache lines anyway.
const MAX_LINES_FETCHED_PER_ROW: usize = 8;

/// A row of the keys on one of the trees.
#[derive(Clone, Copy, Default)]
pub(crate) struct Pair {
    pub tree: u32,
    pub row: u32,
}

/// The walks still under way, with room to fill the last group.
struct Batch {
    nodes: [*const Node; BATCH + GROUP],
    /// Where the row's keys start, and above bit 32 the walk's position in the batch.
    cursors: [u64; BATCH + GROUP],
    /// By position: the node that each walk has reached.
    reached: [*const Node; BATCH],
    pairs: [Pair; BATCH],
}

/// Calls `visit` with each pair that is `wanted`, and its leaf. Each row meets its trees in order.
#[inline(always)]
pub(crate) fn walk<'a>(
    trees: &'a [Arc<Tree>],
    keys: &Keys,
    wanted: impl Fn(Pair) -> bool,
    mut visit: impl FnMut(Pair, &'a Node),
) {
    let null = std::ptr::null();
    let (nodes, cursors, pairs) = ([null; _], [0; _], [Pair::default(); _]);
    let mut batch = Batch { nodes, cursors, reached: [null; _], pairs };
    let mut run = |batch: &mut Batch, len: usize| {
        match (keys.has_missing(), keys.has_levels()) {
            (_, true) => batch.run::<true, true>(len, trees, keys),
            (true, false) => batch.run::<true, false>(len, trees, keys),
            (false, false) => batch.run::<false, false>(len, trees, keys),
        }
        for (&pair, &leaf) in batch.pairs[..len].iter().zip(&batch.reached) {
            // SAFETY: `run` leaves a node of the pair's tree in each of these positions.
            visit(pair, unsafe { &*leaf });
        }
    };
    let (mut len, n_rows) = (0, keys.n_rows());
    for (index, tree) in (0..).zip(trees) {
        assert!(tree.n_features() < keys.stride() && !tree.nodes().is_empty());
        let root = tree.nodes().as_ptr();
        // Meanwhile the next tree streams into the cache, far faster than its walks would fetch it.
        let next = trees
            .get(index as usize + 1)
            .filter(|_| n_rows > 1)
            .map_or(&[][..], |tree| tree.nodes());
        let is_fetched =
            (1..=MAX_LINES_FETCHED_PER_ROW * NODES_PER_LINE * n_rows).contains(&next.len());
        let per_row = if is_fetched { next.len().div_ceil(NODES_PER_LINE * n_rows) } else { 0 };
        for row in steps(n_rows, 1) {
            for line in steps(per_row, 1) {
                prefetch(next, (row * per_row + line) * NODES_PER_LINE);
            }
            let pair = Pair { tree: index, row: row as u32 };
            let cursor = (row * keys.stride()) as u64 | (len as u64) << 32;
            (batch.nodes[len], batch.cursors[len], batch.pairs[len]) = (root, cursor, pair);
            len += usize::from(wanted(pair));
            if len == BATCH {
                run(&mut batch, std::mem::take(&mut len));
            }
        }
    }
    run(&mut batch, len);
}

impl Batch {
    #[inline(never)]
    fn run<const MISSING_VALUES: bool, const LEVELS: bool>(
        &mut self,
        mut n_live: usize,
        trees: &[Arc<Tree>],
        keys: &Keys,
    ) {
        let keys = keys.as_slice().as_ptr();
        while n_live > 0 {
            // Repeats of the last walk fill the group. They find the same leaf, and are not kept.
            let (last_node, last_cursor) = (self.nodes[n_live - 1], self.cursors[n_live - 1]);
            self.nodes[n_live..][..GROUP].fill(last_node);
            self.cursors[n_live..][..GROUP].fill(last_cursor);
            let mut n_kept = 0;
            for start in (0..n_live).step_by(GROUP) {
                let mut nodes: [_; GROUP] = std::array::from_fn(|lane| self.nodes[start + lane]);
                let cursors = &self.cursors[start..start + GROUP];
                for _ in 0..STEPS_BETWEEN_CHECKS {
                    for (at, cursor) in nodes.iter_mut().zip(cursors) {
                        let pool = || trees[self.pairs[position(*cursor)].tree as usize].levels();
                        // SAFETY: a walk starts at a root, and the builder keeps both steps of a
                        // split inside its tree. A leaf reads the missing key that starts each
                        // row, and so stays. `walk` checked that every column is within a row.
                        unsafe {
                            let node = &**at;
                            let key = *keys.add(*cursor as u32 as usize + node.column());
                            *at = at.add(
                                node.step(node.goes_left::<MISSING_VALUES, LEVELS>(key, pool)),
                            );
                        }
                    }
                }
                for (lane, at) in nodes.into_iter().enumerate() {
                    let cursor = self.cursors[start + lane];
                    self.reached[position(cursor)] = at;
                    (self.nodes[n_kept], self.cursors[n_kept]) = (at, cursor);
                    // SAFETY: as above.
                    n_kept += usize::from(!unsafe { &*at }.is_leaf() & (start + lane < n_live));
                }
            }
            n_live = n_kept;
        }
    }
}

#[inline(always)]
fn position(cursor: u64) -> usize {
    (cursor >> 32) as usize % BATCH
}
