//! The SHAP kernel. It handles one tree and a block of rows, with a quadrature point in each SIMD
//! lane.
//!
//! A Shapley value is an integral over t, the probability that each other feature is known, of a
//! polynomial whose degree is bounded by the number of distinct features on a path. Let c be the
//! product of the weight ratios of a feature's edges on the path so far. That feature gives the
//! path the factor c + (1 − c) t if the row follows all of those edges, and otherwise c (1 − t).
//!
//! On the way down the tree, each row's *product* collects these factors. On the way up, it is
//! replaced by the sum over the leaves below of value × product, and each edge adds a multiple of
//! that sum to the SHAP value of its feature.

use std::array::from_fn;

use fearless_simd::f64x4;
use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use crate::model::Tree;
use crate::predict::Keys;

pub(super) const LANES: usize = 4;
pub(super) type Lanes = [f64; LANES];

/// A row's *case* at a split is the side that it takes, 0 or 1. It is this value instead if the row
/// already left the path at an earlier split on the same feature.
const OFF_PATH: u8 = 2;

/// The inputs of one pass over a tree.
#[derive(Clone, Copy)]
pub(super) struct Pass<'a> {
    pub tree: &'a Tree,
    /// Each node's share of its parent's weight.
    pub ratios: &'a [f64],
    /// The value of each node at which a path ends, and `None` for the other nodes. If the slice is
    /// empty, paths end at the leaves, and their values are multiplied by `weight`.
    pub end_values: &'a [Option<f64>],
    pub weight: f64,
    pub keys: &'a Keys,
}

impl Pass<'_> {
    #[inline(always)]
    fn end_value(&self, node: usize) -> Option<f64> {
        let stored = &self.tree.nodes()[node];
        match self.end_values {
            [] => stored.is_leaf().then(|| self.tree.value(stored).number() * self.weight),
            end_values => end_values[node],
        }
    }
}

/// The last edge on the path that tests some feature.
#[derive(Clone, Copy)]
struct Edge {
    depth: usize,
    side: u8,
    /// The product of the ratios of all the feature's edges so far.
    share: f64,
}

/// The factors of one split, indexed by `[side][case][kind][vector]`. Kind 0 multiplies a row's
/// product on the way down. Kind 1 is the multiple that goes to the feature on the way up. The
/// three cases are padded to four, so that `case % 4` needs no bounds check.
type Factors<const V: usize> = [[[[Lanes; V]; 2]; 4]; 2];

/// A split on the path.
#[derive(Clone, Copy)]
struct Frame {
    node: usize,
    /// The slot of [`Stack::products`] that holds the rows' products at this node.
    slot: usize,
    /// The last edge above this node that tests the same feature.
    previous_edge: Option<Edge>,
    /// The child to visit next, or 2 once both are done.
    next_side: u8,
}

/// One thread's state for a depth-first traversal with `V` vectors of quadrature points.
#[derive(Default)]
pub(super) struct Stack<const V: usize> {
    frames: Vec<Frame>,
    /// The factors of the split at each depth.
    factors: Vec<Factors<V>>,
    /// The case of each row at each depth.
    cases: Vec<u8>,
    /// Slots of one product per row: a slot for the root, and then two for each depth.
    products: Vec<[Lanes; V]>,
    /// For each column of the keys, the last edge on the current path that tests it.
    last_edges: Vec<Option<Edge>>,
}

impl<const V: usize> Stack<V> {
    /// Adds one tree's contributions to `sums`, which is a row-major matrix of features by rows.
    /// `points` holds vectors of quadrature points, each with a vector of their weights.
    #[simd]
    pub fn add<S: Simd>(
        &mut self,
        simd: S,
        pass: Pass,
        points: &[[Lanes; 2]; V],
        sums: &mut [Lanes],
    ) {
        let n_rows = pass.keys.n_rows();
        if pass.end_value(0).is_some() {
            return;
        }
        self.last_edges.resize(pass.keys.stride(), None);
        // The products start as the quadrature weights, so those need no multiplication later.
        self.products.resize(self.products.len().max(n_rows), [[0.0; LANES]; V]);
        self.products[..n_rows].fill(points.map(|[_, weights]| weights));
        let points = points.map(|[t, _]| [t, t.map(|t| 1.0 / (t - 1.0))]);
        self.enter(simd, pass, &points, 0, 0);
        while let Some(depth) = self.frames.len().checked_sub(1) {
            let Frame { node, slot, previous_edge, next_side: side } = self.frames[depth];
            let split = &pass.tree.nodes()[node];
            if side == 2 {
                let sums = &mut sums[(split.column() - 1) * n_rows..][..n_rows];
                self.leave(simd, pass, depth, sums);
                self.last_edges[split.column()] = previous_edge;
                self.frames.pop();
                continue;
            }
            self.frames[depth].next_side += 1;
            let child = node + split.step(side == 0);
            if pass.end_value(child).is_none() {
                let share = previous_edge.map_or(1.0, |edge| edge.share) * pass.ratios[child];
                self.last_edges[split.column()] = Some(Edge { depth, side, share });
                let below = 2 * depth + 1 + side as usize;
                let factors = &self.factors[depth][side as usize];
                let (above, rest) = self.products.split_at_mut(below * n_rows);
                let rows =
                    above[slot * n_rows..].iter().zip(&self.cases[depth * n_rows..][..n_rows]);
                for (new, (old, &case)) in rest.iter_mut().zip(rows) {
                    for v in 0..V {
                        new[v] =
                            *(load(simd, old[v]) * load(simd, factors[case as usize % 4][0][v]));
                    }
                }
                self.enter(simd, pass, &points, child, below);
            }
        }
    }

    /// Pushes a split onto the path, and computes its rows' cases and its factors.
    #[inline(always)]
    fn enter<S: Simd>(
        &mut self,
        simd: S,
        pass: Pass,
        points: &[[Lanes; 2]; V],
        node: usize,
        slot: usize,
    ) {
        let depth = self.frames.len();
        let n_rows = pass.keys.n_rows();
        let split = &pass.tree.nodes()[node];
        if self.factors.len() <= depth || self.cases.len() < (depth + 1) * n_rows {
            self.factors
                .resize(self.factors.len().max(depth + 1), [[[[[0.0; LANES]; V]; 2]; 4]; 2]);
            self.cases.resize(self.cases.len().max((depth + 1) * n_rows), 0);
        }
        if self.products.len() < (2 * depth + 3) * n_rows {
            self.products.resize((2 * depth + 3) * n_rows, [[0.0; LANES]; V]);
        }
        let previous_edge = self.last_edges[split.column()];
        self.frames.push(Frame { node, slot, previous_edge, next_side: 0 });

        let (above, cases) = self.cases.split_at_mut(depth * n_rows);
        let cases = &mut cases[..n_rows];
        pass.keys.sides(split, pass.tree, cases);
        if let Some(Edge { depth, side, .. }) = previous_edge {
            for (case, &before) in cases.iter_mut().zip(&above[depth * n_rows..]) {
                *case = if before == side { *case } else { OFF_PATH };
            }
        }

        // `old` and `new` are the feature's share c before and after this split.
        let old = previous_edge.map_or(1.0, |edge| edge.share);
        let one = f64x4::splat(simd, 1.0);
        let children: [usize; 2] = from_fn(|side| node + split.step(side == 0));
        for v in 0..V {
            let t = load(simd, points[v][0]);
            let inverse_old_factor = one / (t * (1.0 - old) + old);
            let old_multiple = inverse_old_factor * (1.0 - old);
            let off_side_multiple = load(simd, points[v][1]) - old_multiple;
            for side in 0..2 {
                let ratio = pass.ratios[children[side]];
                // A child that ends the path is not visited, so its value goes into its factor.
                let value = pass.end_value(children[side]).unwrap_or(1.0);
                let new = old * ratio;
                let factors = &mut self.factors[depth][side];
                let followed = t * (1.0 - new) + new;
                factors[side][0][v] = *(followed * inverse_old_factor * value);
                factors[side][1][v] = *(f64x4::splat(simd, 1.0 - new) / followed - old_multiple);
                factors[1 - side][0][v] = *((one - t) * inverse_old_factor * (new * value));
                factors[1 - side][1][v] = *off_side_multiple;
                factors[OFF_PATH as usize][0][v] = [ratio * value; LANES];
            }
        }
    }

    /// Finishes the split at `depth` once both of its children are done.
    #[inline(always)]
    fn leave<S: Simd>(&mut self, simd: S, pass: Pass, depth: usize, sums: &mut [Lanes]) {
        let Frame { node, slot, .. } = self.frames[depth];
        let n_rows = sums.len();
        let (above, below) = self.products.split_at_mut((2 * depth + 1) * n_rows);
        let own = &mut above[slot * n_rows..][..n_rows];
        let below = [&below[..n_rows], &below[n_rows..][..n_rows]];
        let split = (&self.factors[depth], &self.cases[depth * n_rows..][..n_rows]);
        let is_end = |left| pass.end_value(node + pass.tree.nodes()[node].step(left)).is_some();
        match (is_end(true), is_end(false)) {
            (true, true) => combine_children::<S, V, true, true>(simd, split, own, below, sums),
            (true, false) => combine_children::<S, V, true, false>(simd, split, own, below, sums),
            (false, true) => combine_children::<S, V, false, true>(simd, split, own, below, sums),
            (false, false) => combine_children::<S, V, false, false>(simd, split, own, below, sums),
        }
    }
}

/// Replaces a split's own products by the sums of its two children, and adds the contributions of
/// its two edges to `sums`. The constants say which children end their path.
#[inline(always)]
fn combine_children<S: Simd, const V: usize, const LEFT_IS_END: bool, const RIGHT_IS_END: bool>(
    simd: S,
    (factors, cases): (&Factors<V>, &[u8]),
    own: &mut [[Lanes; V]],
    below: [&[[Lanes; V]]; 2],
    sums: &mut [Lanes],
) {
    for row in 0..sums.len() {
        let (case, mut sum) = (cases[row] as usize % 4, load(simd, sums[row]));
        for v in 0..V {
            let mut child_sums = [load(simd, own[row][v]); 2];
            for (side, is_end) in [LEFT_IS_END, RIGHT_IS_END].into_iter().enumerate() {
                child_sums[side] = match is_end {
                    true => child_sums[side] * load(simd, factors[side][case][0][v]),
                    false => load(simd, below[side][row][v]),
                };
                sum += child_sums[side] * load(simd, factors[side][case][1][v]);
            }
            own[row][v] = *(child_sums[0] + child_sums[1]);
        }
        sums[row] = *sum;
    }
}

#[inline(always)]
fn load<S: Simd>(simd: S, lanes: Lanes) -> f64x4<S> {
    f64x4::load_array(simd, lanes)
}
