//! The splitter of boosted trees.
//!
//! The rows are divided into *shards*, one for each thread, which partition their own rows and fill
//! their own histograms. The sums are integers, so the number of shards cannot change a tree.
//!
//! A node is searched as soon as it is made. Only the smaller child of a split is summed from its
//! rows, and the larger child's histogram is the parent's minus the smaller's.

use fearless_simd::Simd;

use super::constraints::{AllowedSets, Constraints};
use super::reduce::merge_shards;
use super::shard::Shard;
use super::workspace::{FeatureGroup, MAX_KEPT_BYTES};
use super::{Refiner, Scales, Workspace};
use crate::Progress;
use crate::data::Features;
use crate::grow::Splitter;
use crate::model::{Builder, Leaf, Split, Value};
use crate::parallel::{Communicator, map_low_latency};
use crate::rng::Rng;
use crate::split::{BestSplit, Bin, BinTotals, NodeSearch, NodeSums, SearchSize, SplitRules};

/// Work is estimated in updates of a bin. Less work than this is not worth another thread.
pub(super) const MIN_SHARED_WORK: usize = 12_000;
/// The work of partitioning one row.
const PARTITION_WORK: usize = 2;
/// Packed bins let this many dense features of a row be summed in about the time of one update.
const FEATURES_PER_UPDATE: usize = 3;
/// The work of searching a bin that must first be merged from several shards.
const MERGED_BIN_WORK: usize = 5;

/// The penalties and limits of a tree's splits, in the units of its gradients before quantization.
#[derive(Clone, Copy)]
pub(crate) struct Penalties {
    pub l2: f64,
    pub min_hessian: f64,
    /// Whether the gain of a categorical split is penalized for its number of levels.
    pub penalizes_levels: bool,
}

/// A leaf of the tree just grown.
pub(crate) struct GrownLeaf {
    /// The node's number in order of creation, by which each shard finds its rows.
    pub number: usize,
    pub n_rows: u32,
}

/// A node of a boosted tree that has been neither split nor made a leaf.
pub(crate) struct HistogramNode {
    /// The node's number in order of creation, by which each shard finds its rows.
    number: usize,
    sums: NodeSums,
    scales: Scales,
    depth: usize,
    rng: Rng,
    allowed: AllowedSets,
    histogram: Option<Vec<Bin>>,
    best_split: Option<BestSplit>,
    /// If quantization may have hidden a better split than `best_split`, the most that it may gain.
    hidden_gain: Option<f64>,
}

impl HistogramNode {
    fn new(number: usize, scales: Scales, depth: usize, rng: Rng, allowed: AllowedSets) -> Self {
        Self {
            number,
            sums: NodeSums::default(),
            scales,
            depth,
            rng,
            allowed,
            histogram: None,
            best_split: None,
            hidden_gain: None,
        }
    }
}

/// The state of one boosted tree while it is grown.
pub(crate) struct HistogramSplitter<'a, S> {
    pub simd: S,
    /// The rules common to all nodes. Each node fills in those that depend on its scales and sums.
    pub rules: SplitRules<'a>,
    pub penalties: Penalties,
    pub refiner: Refiner<'a>,
    pub features: &'a Features<'a>,
    pub constraints: &'a Constraints,
    pub max_depth: usize,
    pub splits_left: usize,
    pub progress: &'a Progress,
    pub communicator: Communicator<'a>,
    pub workspace: &'a mut Workspace,
    /// The leaves so far, from left to right.
    pub leaves: Vec<GrownLeaf>,
}

/// Runs `job` on each item, in parallel if the estimated `work` is large enough.
pub(super) fn map_if_worthwhile<T: Send, R: Send>(
    items: Vec<T>,
    work: usize,
    job: impl Fn(T) -> R + Send + Sync,
) -> Vec<R> {
    if work < MIN_SHARED_WORK || items.len() < 2 {
        return items.into_iter().map(job).collect();
    }
    map_low_latency(items, job)
}

impl<'a, S: Simd> HistogramSplitter<'a, S> {
    /// Starts a tree on the shards' rows, whose gradients have been quantized at `scales`.
    pub fn root(&mut self, scales: Scales, rng: Rng) -> HistogramNode {
        let mut root = HistogramNode::new(0, scales, 0, rng, self.constraints.at_root());
        self.sum_and_search(&mut root, self.rules.table.n_rows as i64);
        root
    }

    fn sum_and_search(&mut self, node: &mut HistogramNode, n_rows: i64) {
        self.sum(node, self.needs_histogram(n_rows), None);
        self.search(node, None);
    }

    /// Sums a node's rows, and builds its histogram if `with_histogram`. If `parent_split` is
    /// given, each shard first applies that split to the parent, and the model's form of it is
    /// returned.
    fn sum(
        &mut self,
        node: &mut HistogramNode,
        with_histogram: bool,
        parent_split: Option<(&HistogramNode, &BestSplit)>,
    ) -> Option<Split> {
        let Self { simd, rules: SplitRules { layout, table, .. }, features, .. } = *self;
        let n_rows = parent_split
            .map_or(table.n_rows, |(parent, _)| layout.unpack(parent.sums.bin).n_rows as usize);
        let histogram_work = n_rows * (layout.n_dense / FEATURES_PER_UPDATE) + layout.n_bins;
        let work = n_rows * PARTITION_WORK + if with_histogram { histogram_work } else { 0 };
        node.histogram = with_histogram.then(|| self.workspace.histogram(layout));
        // The first shard takes the node's histogram, and builds its part directly in it.
        let mut node_histogram = node.histogram.as_deref_mut();
        let Workspace { shards, quantized, .. } = &mut *self.workspace;
        let shards = shards.iter_mut().map(|shard| (shard, node_histogram.take())).collect();
        let results =
            map_if_worthwhile(shards, work, |(shard, node_histogram): (&mut Shard, _)| {
                let split = parent_split.map(|(parent, best_split)| {
                    shard.apply_split(simd, table, features, parent.number, best_split)
                });
                let sums =
                    shard.sum(simd, layout, quantized, node.number, with_histogram, node_histogram);
                (split, sums)
            });
        node.sums = results.iter().fold(NodeSums::default(), |total, (_, sums)| total + *sums);
        self.workspace.all_reduce(
            simd,
            self.communicator,
            layout,
            &mut node.sums,
            node.histogram.as_deref_mut(),
        );
        results.into_iter().next()?.0
    }

    /// Finds the best split of the node just summed, and of its sibling if one is given. If
    /// `summed` has a histogram, `sibling` must hold the parent's, from which it is subtracted.
    fn search(&mut self, summed: &mut HistogramNode, sibling: Option<&mut HistogramNode>) {
        let mut nodes: Vec<_> = std::iter::once(summed).chain(sibling).collect();
        let searches: Vec<_> = nodes.iter().map(|node| self.prepare(node)).collect();
        let with_histogram = nodes[0].histogram.is_some();
        let best =
            if with_histogram { self.search_bins(&mut nodes, &searches) } else { [None, None] };
        for ((node, search), best) in nodes.into_iter().zip(searches).zip(best) {
            if let Some(search) = search {
                let best =
                    BestSplit::better(best, self.search_rows(node.number, with_histogram, &search));
                node.best_split = search.rules.with_l2_penalty(best, search.sums);
                node.hidden_gain =
                    self.refiner.hidden_gain(&search.rules, search.sums, node.best_split.as_ref());
            }
            let n_in_use = self.workspace.n_histograms - self.workspace.spare_histograms.len();
            let bytes_in_use = n_in_use * node.histogram.as_deref().map_or(0, size_of_val);
            if node.best_split.is_none() || bytes_in_use > MAX_KEPT_BYTES {
                self.workspace.spare_histograms.extend(node.histogram.take());
            }
        }
    }

    /// The best split in each node's histogram. Each task merges, subtracts and searches the bins
    /// of one group of features.
    fn search_bins(
        &mut self,
        nodes: &mut [&mut HistogramNode],
        searches: &[Option<NodeSearch>],
    ) -> [Option<BestSplit>; 2] {
        let (simd, layout) = (self.simd, self.rules.layout);
        let first_unmerged = self.workspace.first_unmerged_shard();
        let Workspace { shards, groups, has_spare_threads, .. } = &mut *self.workspace;
        let unmerged = &shards[first_unmerged..];
        let mut remaining_bins: Vec<_> =
            nodes.iter_mut().filter_map(|node| node.histogram.as_deref_mut()).collect();
        // A histogram that one thread built is slow to read from another thread's cache, so it must
        // be larger before its search is shared.
        let work_per_bin =
            if shards.len() > 1 { MERGED_BIN_WORK } else { usize::from(*has_spare_threads) };
        let nonempty = groups.iter_mut().filter(|group| !group.slots.is_empty());
        let tasks = nonempty.map(|FeatureGroup { scanner, slots: range }| {
            let slots = &layout.slots[range.clone()];
            let end = layout.slots.get(range.end).map(|next| next.bins.start);
            let len = end.unwrap_or(slots[slots.len() - 1].bins.end) - slots[0].bins.start;
            let mut parts = remaining_bins.iter_mut().filter_map(|bins| bins.split_off_mut(..len));
            (scanner, slots, [parts.next(), parts.next()])
        });
        let work = layout.n_bins * searches.len() * work_per_bin;
        let found = map_if_worthwhile(tasks.collect(), work, |(scanner, slots, mut parts)| {
            if let [Some(summed), sibling] = &mut parts {
                merge_shards(simd, slots, unmerged, summed, sibling.as_deref_mut());
            }
            [0, 1].map(|side| {
                scanner.scan_bins(simd, searches.get(side)?.as_ref()?, slots, parts[side].as_mut()?)
            })
        });
        let better = |[summed, sibling]: [_; 2], [next_summed, next_sibling]: [_; 2]| {
            [BestSplit::better(summed, next_summed), BestSplit::better(sibling, next_sibling)]
        };
        found.into_iter().fold([None, None], better)
    }

    fn needs_histogram(&self, n_rows: i64) -> bool {
        self.search_size(n_rows as usize).needs_histogram(self.rules.layout)
    }

    pub(super) fn search_size(&self, n_rows: usize) -> SearchSize {
        let SplitRules { random_thresholds, min_rows, .. } = self.rules;
        SearchSize {
            n_rows,
            random_thresholds,
            min_rows,
            feature_share: self.constraints.share_drawn,
        }
    }

    fn may_split(&self, n_rows: i64, depth: usize) -> bool {
        let is_within_limits = self.splits_left > 0 && depth < self.max_depth;
        is_within_limits
            && n_rows as usize / 2 >= self.rules.min_rows
            && !self.progress.is_cancelled()
    }

    /// The rules and the allowed features of a node's search, or `None` if it may not be split.
    fn prepare(&mut self, node: &HistogramNode) -> Option<NodeSearch<'a>> {
        let Penalties { l2, min_hessian, penalizes_levels } = self.penalties;
        let layout = self.rules.layout;
        let BinTotals { hessian, n_rows, .. } = layout.unpack(node.sums.bin);
        let min_hessian = (min_hessian * node.scales.hessian) as i64;
        if !self.may_split(n_rows, node.depth) || hessian / 2 < min_hessian {
            return None;
        }
        let rules = SplitRules {
            l2: (l2 * node.scales.hessian) as i64,
            min_hessian,
            chance_gain: if penalizes_levels { node.sums.chance_gain(layout) } else { 0.0 },
            gradient_bound: node.sums.gradient_bound(layout),
            ..self.rules
        };
        let allowed =
            self.constraints.draw(&node.allowed, &mut self.workspace.sampler, node.rng.clone());
        Some(NodeSearch { rules, sums: node.sums.bin, allowed, rng: node.rng.clone() })
    }
}

impl<S: Simd> Splitter for HistogramSplitter<'_, S> {
    type Node = HistogramNode;

    fn find_split(&mut self, node: &mut HistogramNode) -> Option<BestSplit> {
        let best_split = node.best_split.take()?;
        Some(BestSplit { gain: best_split.gain * node.scales.gain_unit(), ..best_split })
    }

    fn hidden_gain(&self, node: &HistogramNode) -> Option<f64> {
        node.hidden_gain.map(|gain| gain * node.scales.gain_unit())
    }

    fn refine(&mut self, node: &mut HistogramNode) {
        let Workspace { shards, quantized, spare_histograms, .. } = &mut *self.workspace;
        let rows: Vec<_> =
            shards.iter().flat_map(|shard| shard.rows(node.number)).copied().collect();
        let n_rows = self.rules.layout.unpack(node.sums.bin).n_rows;
        if let Some(scales) =
            self.refiner.requantize(&rows, n_rows as usize, node.scales, quantized)
        {
            node.scales = scales;
            spare_histograms.extend(node.histogram.take());
            node.best_split = None;
            self.sum_and_search(node, n_rows);
        }
        node.hidden_gain = None;
    }

    /// Also sums and searches the children. Only the child with fewer rows is summed from them,
    /// unless the parent has kept no histogram.
    fn apply_split(
        &mut self,
        mut parent: HistogramNode,
        best_split: BestSplit,
    ) -> (Split, [HistogramNode; 2]) {
        self.splits_left -= 1;
        let first = self.workspace.shards[0].n_nodes();
        let depth = parent.depth + 1;
        let allowed = self.constraints.below(&parent.allowed, best_split.feature);
        let child =
            |number, rng| HistogramNode::new(number, parent.scales, depth, rng, allowed.clone());
        let [left_rng, right_rng] = parent.rng.clone().fork();
        let mut children = [child(first, left_rng), child(first + 1, right_rng)];
        let n_left = best_split.n_left as i64;
        let n_right = self.rules.layout.unpack(parent.sums.bin).n_rows - n_left;
        let is_searched = self.may_split(n_left.max(n_right), depth);
        let [left, right] = &mut children;
        let (smaller, larger) = if n_left <= n_right { (left, right) } else { (right, left) };
        let with_histogram = is_searched && self.needs_histogram(n_left.max(n_right));
        let split = self.sum(smaller, with_histogram, Some((&parent, &best_split)));
        larger.sums = parent.sums - smaller.sums;
        larger.histogram = parent.histogram.take_if(|_| with_histogram);
        self.workspace.spare_histograms.extend(parent.histogram);
        if with_histogram && larger.histogram.is_none() {
            self.search(smaller, None);
            self.sum(larger, true, None);
            self.search(larger, None);
        } else if is_searched {
            self.search(smaller, Some(larger));
        }
        (split.expect("there is at least one shard"), children)
    }

    /// Adds a placeholder. Leaf values are computed later, once the whole tree is known.
    fn leaf(&mut self, node: HistogramNode, builder: &mut Builder) {
        self.workspace.spare_histograms.extend(node.histogram);
        let n_rows = self.rules.layout.unpack(node.sums.bin).n_rows;
        self.leaves.push(GrownLeaf { number: node.number, n_rows: n_rows as u32 });
        builder.leaf(Leaf { value: Value::Scalar(0.0), n_rows: 0, weight: 0.0, impurity: 0.0 });
    }
}
