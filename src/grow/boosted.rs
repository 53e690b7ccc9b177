//! The splitter of boosted trees.
//!
//! The rows are dealt into *shards*, one for each thread, which partition their own rows and fill
//! their own histograms. The sums are integers, so the number of shards cannot change a tree.

use fearless_simd::Simd;
use fearless_simd_macros::simd;

use super::constraints::{Allowed, Constraints};
use super::refine::Coarse;
use super::shard::Shard;
use super::workspace::MOST_KEPT_BYTES;
use super::{Refiner, Scales, Splitter, Workspace};
use crate::Progress;
use crate::data::{Features, RowIds};
use crate::model::{Builder, Leaf, Split, Value};
use crate::parallel::{Team, in_step};
use crate::rng::Rng;
use crate::split::{Bin, Choice, Newton, NodeRows, NodeSums, Slot, runs_of};

/// Less work than this, in updates of a bin, is not worth another thread.
const LEAST_SHARED_WORK: usize = 12_000;

/// What a tree's splits pay and need, in the units of its unrounded gradients.
#[derive(Clone, Copy)]
pub(crate) struct Penalties {
    pub l2: f64,
    pub min_hessian: f64,
    /// Whether a split of a category pays for its levels.
    pub charges_levels: bool,
}

/// A leaf's number, which finds its rows in each shard, and how many they are.
pub(crate) struct BoostLeaf {
    pub number: usize,
    pub n_rows: u32,
}

/// A node of a boosted tree. Its number finds its rows in each shard.
pub(crate) struct BoostNode {
    number: usize,
    sums: NodeSums,
    scales: Scales,
    depth: usize,
    rng: Rng,
    allowed: Allowed,
    histogram: Option<Vec<Bin>>,
    choice: Option<Choice>,
    /// Present if rounding may have hidden a better split than `choice`.
    coarse: Option<Coarse>,
}

impl BoostNode {
    fn new(number: usize, scales: Scales, depth: usize, rng: Rng, allowed: Allowed) -> Self {
        let (sums, histogram, choice, coarse) = Default::default();
        Self { number, sums, scales, depth, rng, allowed, histogram, choice, coarse }
    }
}

/// The search of a node that may be split.
struct NodeSearch<'a> {
    newton: Newton<'a>,
    sums: Bin,
    /// Whether it may try each feature.
    allowed: Vec<bool>,
    rng: Rng,
}

pub(crate) struct BoostSplitter<'a, S> {
    pub simd: S,
    /// Each node fills in the fields that depend on its scales and sums.
    pub newton: Newton<'a>,
    pub penalties: Penalties,
    pub refiner: Refiner<'a>,
    pub features: &'a Features<'a>,
    pub constraints: &'a Constraints,
    pub max_depth: usize,
    pub splits_left: usize,
    pub progress: &'a Progress,
    pub team: Team<'a>,
    pub workspace: &'a mut Workspace,
    /// From left to right.
    pub leaves: Vec<BoostLeaf>,
}

/// Runs `job` on each item, on other threads too if the `work` is worth it.
fn each<T: Send, R: Send>(
    items: Vec<T>,
    work: usize,
    job: impl Fn(T) -> R + Send + Sync,
) -> Vec<R> {
    if work < LEAST_SHARED_WORK || items.len() < 2 {
        return items.into_iter().map(job).collect();
    }
    in_step(items, job)
}

impl<'a, S: Simd> BoostSplitter<'a, S> {
    /// Starts a tree on the shards' rows, whose gradients have been rounded at these scales.
    pub fn root(&mut self, scales: Scales, rng: Rng) -> BoostNode {
        let mut root = BoostNode::new(0, scales, 0, rng, self.constraints.at_root());
        self.sum_and_search(&mut root, self.newton.table.n_rows as i64);
        root
    }

    fn sum_and_search(&mut self, node: &mut BoostNode, n_rows: i64) {
        self.sum(node, self.needs_histogram(n_rows), None);
        self.search(node, None);
    }

    /// Sums a node's rows, into a histogram for each shard if it `is_binned`. Each shard first
    /// applies the split that makes the node, if there is one.
    fn sum(
        &mut self,
        node: &mut BoostNode,
        is_binned: bool,
        made_by: Option<(&BoostNode, &Choice)>,
    ) -> Option<Split> {
        let Self { simd, newton: Newton { layout, table, .. }, features, .. } = *self;
        let n_rows =
            made_by.map_or(table.n_rows, |(parent, _)| layout.unpack(parent.sums.bin)[2] as usize);
        let work = n_rows * (2 + layout.n_dense / 3) + layout.n_bins;
        node.histogram = is_binned.then(|| self.workspace.histogram(layout));
        let mut own = node.histogram.as_deref_mut();
        let Workspace { shards, quantized, .. } = &mut *self.workspace;
        let shards = shards.iter_mut().map(|shard| (shard, own.take())).collect();
        let results = each(shards, work, |(shard, own): (&mut Shard, _)| {
            let split = made_by.map(|(parent, choice)| {
                shard.divide(simd, (table, features), parent.number, choice)
            });
            (split, shard.sum(simd, (layout, quantized), node.number, is_binned, own))
        });
        node.sums = results.iter().fold(NodeSums::default(), |total, (_, sums)| total + *sums);
        if !self.team.is_alone() {
            if let Some(histogram) = node.histogram.as_mut().filter(|_| !layout.slots.is_empty()) {
                merge(simd, &layout.slots, &self.workspace.shards[1..], histogram, None);
            }
            layout.add_up(self.team, &mut node.sums, node.histogram.as_deref_mut());
        }
        results.into_iter().next()?.0
    }

    /// Finds the best split of the node just summed, and of any sibling. If the first has a
    /// histogram, that is subtracted from the parent's, which the sibling holds.
    fn search(&mut self, summed: &mut BoostNode, sibling: Option<&mut BoostNode>) {
        let mut nodes: Vec<_> = std::iter::once(summed).chain(sibling).collect();
        let searches: Vec<_> = nodes.iter().map(|node| self.prepare(node)).collect();
        let is_binned = nodes[0].histogram.is_some();
        let best = if is_binned { self.search_bins(&mut nodes, &searches) } else { [None, None] };
        for ((node, search), best) in nodes.into_iter().zip(searches).zip(best) {
            if let Some(search) = search {
                let best = Newton::better(best, self.search_rows(node, &search));
                node.choice = search.newton.settle(best, search.sums);

                node.coarse = self.refiner.judge(&search.newton, search.sums, node.choice.as_ref());
            }
            let kept = self.workspace.n_histograms - self.workspace.spare_histograms.len();
            if node.choice.is_none()
                || node
                    .histogram
                    .as_deref()
                    .is_some_and(|h| kept * size_of_val(h) > MOST_KEPT_BYTES)
            {
                self.workspace.spare_histograms.extend(node.histogram.take());
            }
        }
    }

    fn search_bins(
        &mut self,
        nodes: &mut [&mut BoostNode],
        searches: &[Option<NodeSearch>],
    ) -> [Option<Choice>; 2] {
        let (simd, layout) = (self.simd, self.newton.layout);
        let Workspace { shards, scanners, has_helpers, .. } = &mut *self.workspace;
        let unmerged = if self.team.is_alone() { &shards[1..] } else { &[] };
        let mut rests: Vec<_> =
            nodes.iter_mut().filter_map(|node| node.histogram.as_deref_mut()).collect();
        // Histograms that one thread filled are slow to reach from another.
        let haste = if shards.len() > 1 { 5 } else { usize::from(*has_helpers) };
        let groups =
            scanners.iter_mut().filter(|(_, range)| !range.is_empty()).map(|(scanner, range)| {
                let slots = &layout.slots[range.clone()];
                let end = layout.slots.get(range.end).map(|next| next.bins.start);
                let len = end.unwrap_or(slots[slots.len() - 1].bins.end) - slots[0].bins.start;
                let mut parts = rests.iter_mut().filter_map(|rest| rest.split_off_mut(..len));
                (scanner, slots, [parts.next(), parts.next()])
            });
        let work = layout.n_bins * searches.len() * haste;
        let found = each(groups.collect(), work, |(scanner, slots, mut parts)| {
            if let [Some(summed), sibling] = &mut parts {
                merge(simd, slots, unmerged, summed, sibling.as_deref_mut());
            }
            [0, 1].map(|side| {
                let NodeSearch { newton, sums, allowed, rng } = searches.get(side)?.as_ref()?;
                scanner.scan_bins(simd, newton, (*sums, allowed, rng), slots, parts[side].as_mut()?)
            })
        });
        let better = |[a, b]: [_; 2], [c, d]: [_; 2]| [Newton::better(a, c), Newton::better(b, d)];
        found.into_iter().fold([None, None], better)
    }

    /// A node of far fewer rows than bins is searched faster from its rows.
    fn needs_histogram(&self, n_rows: i64) -> bool {
        let Newton { layout, is_random, .. } = self.newton;
        // About the cycles for a bin of one child, and for a row and a start of one feature.
        let [of_bin, of_row, of_feature] = if is_random { [2, 3, 90] } else { [4, 12, 100] };
        !self.team.is_alone()
            || layout.slots.len() * (of_feature + of_row * n_rows as usize) > of_bin * layout.n_bins
    }

    fn may_split(&self, n_rows: i64, depth: usize) -> bool {
        let has_room = self.splits_left > 0 && depth < self.max_depth;
        has_room && n_rows as usize / 2 >= self.newton.min_rows && !self.progress.is_cancelled()
    }

    /// `None` if it may not be split.
    fn prepare(&mut self, node: &BoostNode) -> Option<NodeSearch<'a>> {
        let (Penalties { l2, min_hessian, charges_levels }, layout) =
            (self.penalties, self.newton.layout);
        let [hessian, _, n_rows] = layout.unpack(node.sums.bin);
        let min_hessian = (min_hessian * node.scales.hessian) as i64;
        if !self.may_split(n_rows, node.depth) || hessian / 2 < min_hessian {
            return None;
        }
        let newton = Newton {
            l2: (l2 * node.scales.hessian) as i64,
            min_hessian,
            chance_gain: if charges_levels { node.sums.chance_gain(layout) } else { 0.0 },
            gradient_bound: node.sums.gradient_bound(layout),
            ..self.newton
        };
        let allowed =
            self.constraints.draw(&node.allowed, &mut self.workspace.urn, node.rng.clone());
        Some(NodeSearch { newton, sums: node.sums.bin, allowed, rng: node.rng.clone() })
    }

    fn search_rows(&mut self, node: &BoostNode, search: &NodeSearch) -> Option<Choice> {
        let (simd, progress) = (self.simd, self.progress);
        let &NodeSearch { newton, sums, ref allowed, .. } = search;
        let slots = if node.histogram.is_none() { &newton.layout.slots[..] } else { &[] };
        let mut features = newton.layout.unbinned.clone();
        features.extend(slots.iter().map(|slot| slot.feature));
        features.retain(|&feature| allowed.get(feature) != Some(&false));
        features.first()?;
        let Workspace { shards, quantized, scanners, rows, row_bins, points, has_helpers, .. } =
            &mut *self.workspace;
        if !self.team.is_alone() {
            return scanners[0].0.scan_spread_levels(
                simd,
                &newton,
                self.team,
                &features,
                sums,
                |add| {
                    let rows = shards.iter().flat_map(|shard| shard.rows(node.number));
                    rows.for_each(|&row| add(row as usize, quantized[row as usize]));
                },
            );
        }
        let len = newton.layout.unpack(sums)[2] as usize;
        rows.make_room(len);
        let own = shards.iter().flat_map(|shard| shard.rows(node.number));
        rows.iter_mut().zip(own).for_each(|(place, &row)| *place = row);
        row_bins.clear();
        row_bins.extend(rows[..len].iter().map(|&row| newton.layout.bin(quantized[row as usize])));
        let needs_points =
            features.iter().any(|&feature| !newton.table.columns[feature].has_many_levels());
        newton.load_rows(points, sums, if needs_points { row_bins } else { &[] });
        let rows = RowIds::new(simd, rows, 0, len);
        let loaded = NodeRows { rows, sums, bins: row_bins, points, rng: &node.rng };
        // Sizes alone decide the parts, since they break ties.
        let n_parts = (8 * len * features.len() / LEAST_SHARED_WORK).clamp(1, scanners.len());
        let parts = features.chunks(features.len().div_ceil(n_parts)).zip(scanners).collect();
        let found = each(
            parts,
            8 * len * features.len() * usize::from(*has_helpers),
            |(features, (scanner, _))| {
                let features = features.iter().take_while(|_| !progress.is_cancelled());
                scanner.scan_rows(simd, &newton, loaded, features.copied())
            },
        );
        found.into_iter().fold(None, Newton::better)
    }
}

/// `summed` and `sibling` start at the first slot's bins.
#[simd]
fn merge<S: Simd>(
    _: S,
    slots: &[Slot],
    others: &[Shard],
    summed: &mut [Bin],
    mut sibling: Option<&mut [Bin]>,
) {
    for run in runs_of(slots) {
        let own = run.start - slots[0].bins.start..run.end - slots[0].bins.start;
        let summed = &mut summed[own.clone()];
        for other in others {
            summed
                .iter_mut()
                .zip(&other.histogram[run.clone()])
                .for_each(|(bin, &other)| *bin = *bin + other);
        }
        if let Some(sibling) = &mut sibling {
            sibling[own].iter_mut().zip(summed).for_each(|(bin, summed)| *bin = *bin - *summed);
        }
    }
}

impl<S: Simd> Splitter for BoostSplitter<'_, S> {
    type Region = BoostNode;

    fn choose(&mut self, node: &mut BoostNode) -> Option<Choice> {
        let choice = node.choice.take()?;
        Some(Choice { gain: choice.gain * node.scales.gain_unit(), ..choice })
    }

    fn hidden_gain(&self, node: &BoostNode) -> Option<f64> {
        node.coarse.map(|coarse| coarse.most_gain * node.scales.gain_unit())
    }

    fn refine(&mut self, node: &mut BoostNode) {
        let Workspace { shards, quantized, spare_histograms, .. } = &mut *self.workspace;
        let rows: Vec<_> =
            shards.iter().flat_map(|shard| shard.rows(node.number)).copied().collect();
        let [_, _, n_rows] = self.newton.layout.unpack(node.sums.bin);
        if let Some(scales) =
            self.refiner.round_again(&rows, n_rows as usize, node.scales, quantized)
        {
            node.scales = scales;
            spare_histograms.extend(node.histogram.take());
            node.choice = None;
            self.sum_and_search(node, n_rows);
        }
        node.coarse = None;
    }

    /// Only the child with fewer rows is summed: the other is what remains of the parent.
    fn divide(&mut self, mut parent: BoostNode, choice: Choice) -> (Split, [BoostNode; 2]) {
        self.splits_left -= 1;
        let (first, depth) = (self.workspace.shards[0].n_nodes(), parent.depth + 1);
        let allowed = self.constraints.below(&parent.allowed, choice.feature);
        let mut numbers = first..;
        let mut children = parent.rng.clone().fork().map(|rng| {
            BoostNode::new(
                numbers.next().unwrap_or(first),
                parent.scales,
                depth,
                rng,
                allowed.clone(),
            )
        });
        let n_left = choice.n_left as i64;
        let n_right = self.newton.layout.unpack(parent.sums.bin)[2] - n_left;
        let is_searched = self.may_split(n_left.max(n_right), depth);
        let [left, right] = &mut children;
        let (small, large) = if n_left <= n_right { (left, right) } else { (right, left) };
        let is_binned = is_searched && self.needs_histogram(n_left.max(n_right));
        let split = self.sum(small, is_binned, Some((&parent, &choice)));
        large.sums = parent.sums - small.sums;
        large.histogram = parent.histogram.take_if(|_| is_binned);
        self.workspace.spare_histograms.extend(parent.histogram);
        if is_binned && large.histogram.is_none() {
            self.search(small, None);
            self.sum(large, true, None);
            self.search(large, None);
        } else if is_searched {
            self.search(small, Some(large));
        }
        (split.expect("there is at least one shard"), children)
    }

    /// Its value comes later, when the whole tree is known.
    fn leaf(&mut self, node: BoostNode, builder: &mut Builder) {
        self.workspace.spare_histograms.extend(node.histogram);
        let [_, _, n_rows] = self.newton.layout.unpack(node.sums.bin);
        self.leaves.push(BoostLeaf { number: node.number, n_rows: n_rows as u32 });
        builder.leaf(Leaf { value: Value::Scalar(0.0), n_rows: 0, weight: 0.0, impurity: 0.0 });
    }
}
