//! The kernel of SHAP values: one tree, a block of rows, and a few quadrature points in the lanes.
//!
//! A Shapley value is an integral over t, the chance that each other feature is known, of a
//! polynomial whose degree is the number of features on a path. A feature whose edges so far hold a
//! share c of the weight gives a path the factor c + (1 − c) t if the row follows them all, and else
//! c (1 − t). Going down, a row's *product* collects these factors. Coming up, it holds the leaves'
//! values times their products, and each edge adds a multiple of that to its feature.

use std::array::from_fn;

use fearless_simd::f64x4;
use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use crate::model::Tree;
use crate::predict::Keys;

pub(super) const LANES: usize = 4;
pub(super) type Lanes = [f64; LANES];

/// A row's case at a split is its side, 0 or 1, or this if it left the path at an earlier split on the feature.
const OFF_PATH: u8 = 2;

#[derive(Clone, Copy)]
pub(super) struct Pass<'a> {
    pub tree: &'a Tree,
    /// Each node's share of its parent's weight.
    pub ratios: &'a [f64],
    /// The value of each node below which there is nothing to visit. If it is empty, those are
    /// the leaves, whose numbers count `weight` times.
    pub end_values: &'a [Option<f64>],
    pub weight: f64,
    pub keys: &'a Keys,
}

impl Pass<'_> {
    #[inline(always)]
    fn end_value(&self, node: usize) -> Option<f64> {
        let found = &self.tree.nodes()[node];
        match self.end_values {
            [] => found.is_leaf().then(|| self.tree.value(found).number() * self.weight),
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

/// For each side, then each case: the change in the product, and the multiple for the feature.
type Factors<const V: usize> = [[[[Lanes; V]; 2]; 4]; 2];

/// A split on the path.
#[derive(Clone, Copy)]
struct Frame {
    node: usize,
    /// Where its rows' products are.
    slot: usize,
    earlier: Option<Edge>,
    next_side: u8,
}

/// One thread's buffers, for `V` vectors of points.
#[derive(Default)]
pub(super) struct Stack<const V: usize> {
    frames: Vec<Frame>,
    /// By depth.
    factors: Vec<Factors<V>>,
    cases: Vec<u8>,
    /// A slot for the root, and then two for each depth.
    products: Vec<[Lanes; V]>,
    last_edges: Vec<Option<Edge>>,
}

impl<const V: usize> Stack<V> {
    /// Adds to `sums`, which has a run of rows for each feature.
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
        // The weights ride in the product.
        self.products.resize(self.products.len().max(n_rows), [[0.0; LANES]; V]);
        self.products[..n_rows].fill(points.map(|[_, weights]| weights));
        let points = points.map(|[t, _]| [t, t.map(|t| 1.0 / (t - 1.0))]);
        self.enter(simd, pass, &points, 0, 0);
        while let Some(depth) = self.frames.len().checked_sub(1) {
            let Frame { node, slot, earlier, next_side: side } = self.frames[depth];
            let split = &pass.tree.nodes()[node];
            if side == 2 {
                let sums = &mut sums[(split.column() - 1) * n_rows..][..n_rows];
                self.leave(simd, pass, depth, sums);
                self.last_edges[split.column()] = earlier;
                self.frames.pop();
                continue;
            }
            self.frames[depth].next_side += 1;
            let child = node + split.step(side == 0);
            if pass.end_value(child).is_none() {
                let share = earlier.map_or(1.0, |edge| edge.share) * pass.ratios[child];
                self.last_edges[split.column()] = Some(Edge { depth, side, share });
                let (below, factors) =
                    (2 * depth + 1 + side as usize, &self.factors[depth][side as usize]);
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

    #[inline(always)]
    fn enter<S: Simd>(
        &mut self,
        simd: S,
        pass: Pass,
        points: &[[Lanes; 2]; V],
        node: usize,
        slot: usize,
    ) {
        let (depth, n_rows, split) =
            (self.frames.len(), pass.keys.n_rows(), &pass.tree.nodes()[node]);
        if self.factors.len() <= depth || self.cases.len() < (depth + 1) * n_rows {
            self.factors
                .resize(self.factors.len().max(depth + 1), [[[[[0.0; LANES]; V]; 2]; 4]; 2]);
            self.cases.resize(self.cases.len().max((depth + 1) * n_rows), 0);
        }
        if self.products.len() < (2 * depth + 3) * n_rows {
            self.products.resize((2 * depth + 3) * n_rows, [[0.0; LANES]; V]);
        }
        let earlier = self.last_edges[split.column()];
        self.frames.push(Frame { node, slot, earlier, next_side: 0 });

        let (above, cases) = self.cases.split_at_mut(depth * n_rows);
        let cases = &mut cases[..n_rows];
        pass.keys.sides(split, pass.tree, cases);
        if let Some(Edge { depth, side, .. }) = earlier {
            for (case, &before) in cases.iter_mut().zip(&above[depth * n_rows..]) {
                *case = if before == side { *case } else { OFF_PATH };
            }
        }

        let (old, one) = (earlier.map_or(1.0, |edge| edge.share), f64x4::splat(simd, 1.0));
        let children: [usize; 2] = from_fn(|side| node + split.step(side == 0));
        for v in 0..V {
            let t = load(simd, points[v][0]);
            let per_old = one / (t * (1.0 - old) + old);
            let slope_before = per_old * (1.0 - old);
            let against = load(simd, points[v][1]) - slope_before;
            for side in 0..2 {
                // The end of a path is not visited: its value goes into its factor.
                let (ratio, value) =
                    (pass.ratios[children[side]], pass.end_value(children[side]).unwrap_or(1.0));
                let (new, factors) = (old * ratio, &mut self.factors[depth][side]);
                let followed = t * (1.0 - new) + new;
                factors[side][0][v] = *(followed * per_old * value);
                factors[side][1][v] = *(f64x4::splat(simd, 1.0 - new) / followed - slope_before);
                factors[1 - side][0][v] = *((one - t) * per_old * (new * value));
                factors[1 - side][1][v] = *against;
                factors[OFF_PATH as usize][0][v] = [ratio * value; LANES];
            }
        }
    }

    #[inline(always)]
    fn leave<S: Simd>(&mut self, simd: S, pass: Pass, depth: usize, sums: &mut [Lanes]) {
        let (Frame { node, slot, .. }, n_rows) = (self.frames[depth], sums.len());
        let (above, below) = self.products.split_at_mut((2 * depth + 1) * n_rows);
        let own = &mut above[slot * n_rows..][..n_rows];
        let below = [&below[..n_rows], &below[n_rows..][..n_rows]];
        let split = (&self.factors[depth], &self.cases[depth * n_rows..][..n_rows]);
        let is_end = |left| pass.end_value(node + pass.tree.nodes()[node].step(left)).is_some();
        match (is_end(true), is_end(false)) {
            (true, true) => gather::<S, V, true, true>(simd, split, own, below, sums),
            (true, false) => gather::<S, V, true, false>(simd, split, own, below, sums),
            (false, true) => gather::<S, V, false, true>(simd, split, own, below, sums),
            (false, false) => gather::<S, V, false, false>(simd, split, own, below, sums),
        }
    }
}

/// Adds up what the two children give, each of which may end its path.
#[inline(always)]
fn gather<S: Simd, const V: usize, const LEFT_IS_END: bool, const RIGHT_IS_END: bool>(
    simd: S,
    (factors, cases): (&Factors<V>, &[u8]),
    own: &mut [[Lanes; V]],
    below: [&[[Lanes; V]]; 2],
    sums: &mut [Lanes],
) {
    for row in 0..sums.len() {
        let (case, mut sum) = (cases[row] as usize % 4, load(simd, sums[row]));
        for v in 0..V {
            let mut found = [load(simd, own[row][v]); 2];
            for (side, is_end) in [LEFT_IS_END, RIGHT_IS_END].into_iter().enumerate() {
                found[side] = match is_end {
                    true => found[side] * load(simd, factors[side][case][0][v]),
                    false => load(simd, below[side][row][v]),
                };
                sum += found[side] * load(simd, factors[side][case][1][v]);
            }
            own[row][v] = *(found[0] + found[1]);
        }
        sums[row] = *sum;
    }
}

#[inline(always)]
fn load<S: Simd>(simd: S, lanes: Lanes) -> f64x4<S> {
    f64x4::load_array(simd, lanes)
}
