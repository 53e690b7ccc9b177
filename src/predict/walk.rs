//! The kernel that takes rows to their leaves.
//!
//! One walk down a tree is a chain of dependent loads, so many walks are interleaved. Each takes a
//! few branchless steps, and then those that have reached a leaf are dropped. A walk is any pair of
//! a tree and a row, so one row on many trees is as efficient as many rows on one tree.
#![allow(unsafe_code)]

use std::sync::Arc;

use super::keys::Keys;
use crate::buffer::{prefetch, steps};
use crate::model::{Node, Tree};

/// The most walks in a batch. Their state and rows should fit in the L1 cache.
const BATCH: usize = 256;
/// The number of walks that advance together, so that their loads overlap.
const GROUP: usize = 12;
/// Walks descend this many levels before finished ones are dropped. More steps save checks, but are
/// wasted on walks that have already reached their leaf.
const STEPS_BETWEEN_CHECKS: usize = 5;
const NODES_PER_CACHE_LINE: usize = 4;
/// A tree is prefetched whole only if that takes at most this many cache lines per row, which is
/// about as many as each row would have missed anyway.
const MAX_LINES_FETCHED_PER_ROW: usize = 8;

/// One walk: the index of a tree, and the index of a row in the block of keys.
#[derive(Clone, Copy, Default)]
pub(crate) struct Pair {
    pub tree: u32,
    pub row: u32,
}

/// The walks in progress, with spare capacity to fill up the last group.
struct Batch {
    nodes: [*const Node; BATCH + GROUP],
    /// The low 32 bits are the offset of the row's keys, and the high bits are the walk's position
    /// in the batch.
    cursors: [u64; BATCH + GROUP],
    /// The node that each walk has reached, indexed by its position in the batch.
    reached: [*const Node; BATCH],
    pairs: [Pair; BATCH],
}

/// Calls `visit` with each pair that is `wanted`, and the leaf that it reaches. For any one row,
/// the trees are visited in order.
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
        // The next tree is prefetched sequentially while this one is walked, which is much faster
        // than the scattered loads of its own walks.
        let next = trees
            .get(index as usize + 1)
            .filter(|_| n_rows > 1)
            .map_or(&[][..], |tree| tree.nodes());
        let is_prefetched =
            (1..=MAX_LINES_FETCHED_PER_ROW * NODES_PER_CACHE_LINE * n_rows).contains(&next.len());
        let lines_per_row =
            if is_prefetched { next.len().div_ceil(NODES_PER_CACHE_LINE * n_rows) } else { 0 };
        for row in steps(n_rows, 1) {
            for line in steps(lines_per_row, 1) {
                prefetch(next, (row * lines_per_row + line) * NODES_PER_CACHE_LINE);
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
        mut n_active: usize,
        trees: &[Arc<Tree>],
        keys: &Keys,
    ) {
        let keys = keys.as_slice().as_ptr();
        while n_active > 0 {
            // Copies of the last walk fill up the group. They reach the same leaf, and are dropped.
            let (last_node, last_cursor) = (self.nodes[n_active - 1], self.cursors[n_active - 1]);
            self.nodes[n_active..][..GROUP].fill(last_node);
            self.cursors[n_active..][..GROUP].fill(last_cursor);
            let mut n_kept = 0;
            for start in (0..n_active).step_by(GROUP) {
                let mut nodes: [_; GROUP] = std::array::from_fn(|lane| self.nodes[start + lane]);
                let cursors = &self.cursors[start..start + GROUP];
                for _ in 0..STEPS_BETWEEN_CHECKS {
                    for (current, cursor) in nodes.iter_mut().zip(cursors) {
                        let pool = || trees[self.pairs[position(*cursor)].tree as usize].levels();
                        // SAFETY: a walk starts at a root, and the builder keeps both children of a
                        // split inside its tree. A leaf reads the missing key that starts each
                        // row, and so stays put. `walk` checked that every column is within a row.
                        unsafe {
                            let node = &**current;
                            let key = *keys.add(*cursor as u32 as usize + node.column());
                            *current = current.add(
                                node.step(node.goes_left::<MISSING_VALUES, LEVELS>(key, pool)),
                            );
                        }
                    }
                }
                for (lane, current) in nodes.into_iter().enumerate() {
                    let cursor = self.cursors[start + lane];
                    self.reached[position(cursor)] = current;
                    (self.nodes[n_kept], self.cursors[n_kept]) = (current, cursor);
                    // SAFETY: as above.
                    n_kept +=
                        usize::from(!unsafe { &*current }.is_leaf() & (start + lane < n_active));
                }
            }
            n_active = n_kept;
        }
    }
}

#[inline(always)]
fn position(cursor: u64) -> usize {
    (cursor >> 32) as usize % BATCH
}
