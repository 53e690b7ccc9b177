//! The splitter of boosted trees.
//!
//! The rows are dealt into *shards*, one for each thread, which partition their own rows and fill
//! their own histograms. The sums are integers, so the number of shards cannot change a tree.

use std::ops::Range;

use fearless_simd::Simd;
use fearless_simd_macros::simd;

use super::Splitter;
use super::constraints::{Allowed, Constraints};
use super::shard::Shard;
use crate::Progress;
use crate::buffer::Buffer;
use crate::data::{Features, RowIds};
use crate::model::{Builder, Criterion, Leaf, Split, Value};
use crate::parallel::{Team, in_step};
use crate::rng::{Rng, Urn};
use crate::split::{Bin, Choice, Layout, Newton, Points, Scanner, Slot, runs_of};

/// Histograms are merged and searched in groups of about this many bins.
const GROUP_BINS: usize = 1024;
const MOST_GROUPS: usize = 32;
/// Less work than this, in updates of a bin, is not worth another thread.
const LEAST_SHARED_WORK: usize = 12_000;
/// Past this, leaves keep no histogram, and both their children are summed from rows.
const MOST_KEPT_BYTES: usize = 1 << 28;

/// The buffers that serve one tree after another.
pub(crate) struct Workspace {
    pub shards: Vec<Shard>,
    /// Each with its range of the layout's slots.
    scanners: Vec<(Scanner, Range<usize>)>,
    spare_histograms: Vec<Vec<Bin>>,
    n_histograms: usize,
    rows: Buffer<i32>,
    points: Points<i64>,
    urn: Urn,
    /// Whether any threads are free to share its work.
    has_helpers: bool,
}

impl Workspace {
    pub fn new(layout: &Layout, n_features: usize, n_shards: usize, has_helpers: bool) -> Self {
        // A power of two divides evenly among most numbers of threads.
        let n_groups = layout.n_bins.div_ceil(GROUP_BINS).max(layout.unbinned.len());
        let n_groups = n_groups.next_power_of_two().min(MOST_GROUPS);
        let sizes = layout.slots.iter().map(|slot| slot.bins.len());
        let starts: Vec<_> =
            sizes.scan(0, |sum, size| Some(std::mem::replace(sum, *sum + size))).collect();
        let boundary =
            |group: usize| starts.partition_point(|start| start * n_groups < group * layout.n_bins);
        let scanner = |group| (Scanner::default(), boundary(group)..boundary(group + 1));
        Self {
            shards: (0..n_shards).map(|_| Shard::default()).collect(),
            scanners: (0..n_groups).map(scanner).collect(),
            spare_histograms: Vec::new(),
            n_histograms: 0,
            rows: Buffer::default(),
            points: Points::new(Criterion::SquaredError),
            urn: Urn::new(n_features),
            has_helpers,
        }
    }

    /// What the histograms of a tree may take beyond those that it has.
    pub fn n_histogram_bytes(&self, layout: &Layout, n_leaves: usize) -> usize {
        let size = size_of::<Bin>() * layout.histogram_len().max(1);
        (n_leaves.min(MOST_KEPT_BYTES / size) + 2 + self.shards.len())
            .saturating_sub(self.n_histograms)
            * size
    }

    fn histogram(&mut self, layout: &Layout) -> Vec<Bin> {
        self.spare_histograms.pop().unwrap_or_else(|| {
            self.n_histograms += 1;
            layout.histogram()
        })
    }
}

/// A node of a boosted tree. Its number finds its rows in each shard.
pub(crate) struct BoostNode {
    number: usize,
    sums: Bin,
    depth: usize,
    rng: Rng,
    allowed: Allowed,
    histogram: Option<Vec<Bin>>,
    choice: Option<Choice>,
}

/// A node's sums, whether it may try each feature, and its stream.
type Open = (Bin, Vec<bool>, Rng);

pub(crate) struct BoostSplitter<'a, S> {
    pub simd: S,
    pub newton: Newton<'a>,
    pub features: &'a Features<'a>,
    pub gradients: &'a [[i32; 2]],
    pub constraints: &'a Constraints,
    pub max_depth: usize,
    pub splits_left: usize,
    pub progress: &'a Progress,
    pub team: Team<'a>,
    pub workspace: &'a mut Workspace,
    /// The leaves from left to right: each one's number and sums.
    pub leaves: Vec<(usize, Bin)>,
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

impl<S: Simd> BoostSplitter<'_, S> {
    /// Starts a tree on the shards' rows.
    pub fn root(&mut self, rng: Rng) -> BoostNode {
        let (allowed, sums) = (self.constraints.at_root(), Bin::default());
        let mut root =
            BoostNode { number: 0, sums, depth: 0, rng, allowed, histogram: None, choice: None };
        let is_binned = self.needs_histogram(self.newton.table.n_rows as i64);
        self.sum(&mut root, is_binned, None);
        self.search(&mut root, None);
        root
    }

    /// Sums a node's rows, into a histogram for each shard if it `is_binned`. Each shard first
    /// applies the split that makes the node, if there is one.
    fn sum(
        &mut self,
        node: &mut BoostNode,
        is_binned: bool,
        made_by: Option<(&BoostNode, &Choice)>,
    ) -> Option<Split> {
        let Self { simd, newton: Newton { layout, table, .. }, features, gradients, .. } = *self;
        let n_rows =
            made_by.map_or(table.n_rows, |(parent, _)| layout.unpack(parent.sums)[2] as usize);
        let work = n_rows * (2 + layout.n_dense / 3) + layout.n_bins;
        node.histogram = is_binned.then(|| self.workspace.histogram(layout));
        let mut own = node.histogram.as_deref_mut();
        let shards = self.workspace.shards.iter_mut().map(|shard| (shard, own.take())).collect();
        let results = each(shards, work, |(shard, own): (&mut Shard, _)| {
            let split = made_by.map(|(parent, choice)| {
                shard.divide(simd, (table, features), parent.number, choice)
            });
            (split, shard.sum(simd, (layout, gradients), node.number, is_binned, own))
        });
        node.sums = results.iter().fold(Bin::default(), |total, (_, sums)| total + *sums);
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
            let from_rows = search.and_then(|(_, allowed, _)| self.search_rows(node, &allowed));
            node.choice = self.newton.settle(Newton::better(best, from_rows), node.sums);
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
        searches: &[Option<Open>],
    ) -> [Option<Choice>; 2] {
        let (simd, newton, layout) = (self.simd, self.newton, self.newton.layout);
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
                let ((sums, allowed, rng), bins) =
                    (searches.get(side)?.as_ref()?, parts[side].as_mut()?);
                scanner.scan_bins(simd, &newton, (*sums, allowed, rng), slots, bins)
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
    fn prepare(&mut self, node: &BoostNode) -> Option<Open> {
        let [hessian, _, n_rows] = self.newton.layout.unpack(node.sums);
        (self.may_split(n_rows, node.depth) && hessian >= 2 * self.newton.min_hessian).then(|| {
            (
                node.sums,
                self.constraints.draw(&node.allowed, &mut self.workspace.urn, node.rng.clone()),
                node.rng.clone(),
            )
        })
    }

    fn search_rows(&mut self, node: &BoostNode, allowed: &[bool]) -> Option<Choice> {
        let (simd, newton, progress) = (self.simd, self.newton, self.progress);
        let slots = if node.histogram.is_none() { &newton.layout.slots[..] } else { &[] };
        let mut features = newton.layout.unbinned.clone();
        features.extend(slots.iter().map(|slot| slot.feature));
        features.retain(|&feature| allowed.get(feature) != Some(&false));
        features.first()?;
        let Workspace { shards, scanners, rows, points, has_helpers, .. } = &mut *self.workspace;
        if !self.team.is_alone() {
            return scanners[0].0.scan_spread_levels(
                simd,
                &newton,
                self.team,
                &features,
                node.sums,
                |add| {
                    let rows = shards.iter().flat_map(|shard| shard.rows(node.number));
                    rows.for_each(|&row| add(row as usize, self.gradients[row as usize]));
                },
            );
        }
        let len = newton.layout.unpack(node.sums)[2] as usize;
        rows.make_room(len);
        let own = shards.iter().flat_map(|shard| shard.rows(node.number));
        rows.iter_mut().zip(own).for_each(|(place, &row)| *place = row);
        newton.load_rows(points, node.sums, &rows[..len], self.gradients);
        let loaded = (RowIds::new(simd, rows, 0, len), &*points, &node.rng);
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
        node.choice.take()
    }

    /// Only the child with fewer rows is summed: the other is what remains of the parent.
    fn divide(&mut self, mut parent: BoostNode, choice: Choice) -> (Split, [BoostNode; 2]) {
        self.splits_left -= 1;
        let (first, depth) = (self.workspace.shards[0].n_nodes(), parent.depth + 1);
        let allowed = self.constraints.below(&parent.allowed, choice.feature);
        let mut numbers = first..;
        let mut children = parent.rng.clone().fork().map(|rng| {
            let (number, allowed) = (numbers.next().unwrap_or(first), allowed.clone());
            BoostNode {
                number,
                sums: Bin::default(),
                depth,
                rng,
                allowed,
                histogram: None,
                choice: None,
            }
        });
        let n_left = choice.n_left as i64;
        let n_right = self.newton.layout.unpack(parent.sums)[2] - n_left;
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
        self.leaves.push((node.number, node.sums));
        builder.leaf(Leaf { value: Value::Scalar(0.0), n_rows: 0, weight: 0.0, impurity: 0.0 });
    }
}
