//! The splitter of boosted trees.
//!
//! The rows are dealt into *shards*, one for each thread, which partition their own rows and fill
//! their own histograms. The sums are integers, so the number of shards cannot change a tree.

use fearless_simd::Simd;

use super::constraints::{AllowedSets, Constraints};
use super::reduce::merge_shards;
use super::shard::Shard;
use super::workspace::MAX_KEPT_BYTES;
use super::{Refiner, Scales, Workspace};
use crate::Progress;
use crate::data::{Features, RowIds};
use crate::grow::Splitter;
use crate::model::{Builder, Leaf, Split, Value};
use crate::parallel::{Communicator, map_low_latency};
use crate::rng::Rng;
use crate::split::{BestSplit, Bin, BinTotals, NodeRows, NodeSearch, NodeSums, SplitRules};

/// Less work than this, in updates of a bin, is not worth another thread.
const MIN_SHARED_WORK: usize = 12_000;
/// In the same unit: partitioning a row, and searching one feature of a row without a histogram.
const PARTITION_WORK: usize = 2;
const ROW_SEARCH_WORK: usize = 8;
/// Packed bins let this many dense features of a row be summed in about the time of one update.
const FEATURES_PER_UPDATE: usize = 3;
/// Searching a bin counts as this many updates if it must first be merged from several shards.
const MERGED_BIN_WORK: usize = 5;

/// The penalties and limits of a tree's splits, in the units of its unrounded gradients.
#[derive(Clone, Copy)]
pub(crate) struct Penalties {
    pub l2: f64,
    pub min_hessian: f64,
    /// Whether a split of a category pays for its levels.
    pub charges_levels: bool,
}

/// A leaf's number, which finds its rows in each shard, and how many they are.
pub(crate) struct GrownLeaf {
    pub number: usize,
    pub n_rows: u32,
}

/// A node of a boosted tree. Its number finds its rows in each shard.
pub(crate) struct HistogramNode {
    number: usize,
    sums: NodeSums,
    scales: Scales,
    depth: usize,
    rng: Rng,
    allowed: AllowedSets,
    histogram: Option<Vec<Bin>>,
    choice: Option<BestSplit>,
    /// Present if rounding may have hidden a better split than `choice`: the most that it may gain.
    hidden_gain: Option<f64>,
}

impl HistogramNode {
    fn new(number: usize, scales: Scales, depth: usize, rng: Rng, allowed: AllowedSets) -> Self {
        let (sums, histogram, choice, hidden_gain) = Default::default();
        Self { number, sums, scales, depth, rng, allowed, histogram, choice, hidden_gain }
    }
}

pub(crate) struct HistogramSplitter<'a, S> {
    pub simd: S,
    /// Each node fills in the fields that depend on its scales and sums.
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
    /// From left to right.
    pub leaves: Vec<GrownLeaf>,
}

/// Runs `job` on each item, on other threads too if the `work` is worth it.
fn map_if_worthwhile<T: Send, R: Send>(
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
    /// Starts a tree on the shards' rows, whose gradients have been rounded at these scales.
    pub fn root(&mut self, scales: Scales, rng: Rng) -> HistogramNode {
        let mut root = HistogramNode::new(0, scales, 0, rng, self.constraints.at_root());
        self.sum_and_search(&mut root, self.rules.table.n_rows as i64);
        root
    }

    fn sum_and_search(&mut self, node: &mut HistogramNode, n_rows: i64) {
        self.sum(node, self.needs_histogram(n_rows), None);
        self.search(node, None);
    }

    /// Sums a node's rows, and builds its histogram if it `is_binned`. If the node is `made_by` a split
    /// of its parent, each shard first applies that split, which is returned.
    fn sum(
        &mut self,
        node: &mut HistogramNode,
        is_binned: bool,
        made_by: Option<(&HistogramNode, &BestSplit)>,
    ) -> Option<Split> {
        let Self { simd, rules: SplitRules { layout, table, .. }, features, .. } = *self;
        let n_rows = made_by
            .map_or(table.n_rows, |(parent, _)| layout.unpack(parent.sums.bin).n_rows as usize);
        let work = n_rows * (PARTITION_WORK + layout.n_dense / FEATURES_PER_UPDATE) + layout.n_bins;
        node.histogram = is_binned.then(|| self.workspace.histogram(layout));
        let mut own = node.histogram.as_deref_mut();
        let Workspace { shards, quantized, .. } = &mut *self.workspace;
        let shards = shards.iter_mut().map(|shard| (shard, own.take())).collect();
        let results = map_if_worthwhile(shards, work, |(shard, own): (&mut Shard, _)| {
            let split = made_by.map(|(parent, choice)| {
                shard.apply_split(simd, table, features, parent.number, choice)
            });
            (split, shard.sum(simd, layout, quantized, node.number, is_binned, own))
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

    /// Finds the best split of the node just summed, and of any sibling. If the first has a
    /// histogram, that is subtracted from the parent's, which the sibling holds.
    fn search(&mut self, summed: &mut HistogramNode, sibling: Option<&mut HistogramNode>) {
        let mut nodes: Vec<_> = std::iter::once(summed).chain(sibling).collect();
        let searches: Vec<_> = nodes.iter().map(|node| self.prepare(node)).collect();
        let is_binned = nodes[0].histogram.is_some();
        let best = if is_binned { self.search_bins(&mut nodes, &searches) } else { [None, None] };
        for ((node, search), best) in nodes.into_iter().zip(searches).zip(best) {
            if let Some(search) = search {
                let best = BestSplit::better(best, self.search_rows(node, &search));
                node.choice = search.rules.with_l2_penalty(best, search.sums);

                node.hidden_gain =
                    self.refiner.assess(&search.rules, search.sums, node.choice.as_ref());
            }
            let kept = self.workspace.n_histograms - self.workspace.spare_histograms.len();
            if node.choice.is_none()
                || node.histogram.as_deref().is_some_and(|h| kept * size_of_val(h) > MAX_KEPT_BYTES)
            {
                self.workspace.spare_histograms.extend(node.histogram.take());
            }
        }
    }

    /// The best split in each node's histogram. Threads take groups of features.
    fn search_bins(
        &mut self,
        nodes: &mut [&mut HistogramNode],
        searches: &[Option<NodeSearch>],
    ) -> [Option<BestSplit>; 2] {
        let (simd, layout) = (self.simd, self.rules.layout);
        let first_unmerged = self.workspace.first_unmerged_shard();
        let Workspace { shards, scanners, has_helpers, .. } = &mut *self.workspace;
        let unmerged = &shards[first_unmerged..];
        let mut rests: Vec<_> =
            nodes.iter_mut().filter_map(|node| node.histogram.as_deref_mut()).collect();
        // A histogram that one thread built is slow to read from another, so it is shared less readily.
        let work_per_bin =
            if shards.len() > 1 { MERGED_BIN_WORK } else { usize::from(*has_helpers) };
        let groups =
            scanners.iter_mut().filter(|(_, range)| !range.is_empty()).map(|(scanner, range)| {
                let slots = &layout.slots[range.clone()];
                let end = layout.slots.get(range.end).map(|next| next.bins.start);
                let len = end.unwrap_or(slots[slots.len() - 1].bins.end) - slots[0].bins.start;
                let mut parts = rests.iter_mut().filter_map(|rest| rest.split_off_mut(..len));
                (scanner, slots, [parts.next(), parts.next()])
            });
        let work = layout.n_bins * searches.len() * work_per_bin;
        let found = map_if_worthwhile(groups.collect(), work, |(scanner, slots, mut parts)| {
            if let [Some(summed), sibling] = &mut parts {
                merge_shards(simd, slots, unmerged, summed, sibling.as_deref_mut());
            }
            [0, 1].map(|side| {
                scanner.scan_bins(simd, searches.get(side)?.as_ref()?, slots, parts[side].as_mut()?)
            })
        });
        let better =
            |[a, b]: [_; 2], [c, d]: [_; 2]| [BestSplit::better(a, c), BestSplit::better(b, d)];
        found.into_iter().fold([None, None], better)
    }

    fn needs_histogram(&self, n_rows: i64) -> bool {
        self.rules.layout.needs_histogram(n_rows as usize, self.rules.is_random)
    }

    fn may_split(&self, n_rows: i64, depth: usize) -> bool {
        let has_capacity = self.splits_left > 0 && depth < self.max_depth;
        has_capacity && n_rows as usize / 2 >= self.rules.min_rows && !self.progress.is_cancelled()
    }

    /// `None` if it may not be split.
    fn prepare(&mut self, node: &HistogramNode) -> Option<NodeSearch<'a>> {
        let (Penalties { l2, min_hessian, charges_levels }, layout) =
            (self.penalties, self.rules.layout);
        let BinTotals { hessian, n_rows, .. } = layout.unpack(node.sums.bin);
        let min_hessian = (min_hessian * node.scales.hessian) as i64;
        if !self.may_split(n_rows, node.depth) || hessian / 2 < min_hessian {
            return None;
        }
        let rules = SplitRules {
            l2: (l2 * node.scales.hessian) as i64,
            min_hessian,
            chance_gain: if charges_levels { node.sums.chance_gain(layout) } else { 0.0 },
            gradient_bound: node.sums.gradient_bound(layout),
            ..self.rules
        };
        let allowed =
            self.constraints.draw(&node.allowed, &mut self.workspace.sampler, node.rng.clone());
        Some(NodeSearch { rules, sums: node.sums.bin, allowed, rng: node.rng.clone() })
    }

    /// The best split of the features that have no histogram in this node.
    fn search_rows(&mut self, node: &HistogramNode, search: &NodeSearch) -> Option<BestSplit> {
        let (simd, progress) = (self.simd, self.progress);
        let &NodeSearch { rules, sums, .. } = search;
        let slots = if node.histogram.is_none() { &rules.layout.slots[..] } else { &[] };
        let mut features = rules.layout.unbinned.clone();
        features.extend(slots.iter().map(|slot| slot.feature));
        features.retain(|&feature| search.allows(feature));
        features.first()?;
        let Workspace {
            shards, quantized, scanners, rows, row_bins, row_stats, has_helpers, ..
        } = &mut *self.workspace;
        let len = rules.layout.unpack(sums).n_rows as usize;
        rows.reserve(len);
        let own = shards.iter().flat_map(|shard| shard.rows(node.number));
        rows.iter_mut().zip(own).for_each(|(position, &row)| *position = row);
        row_bins.clear();
        row_bins.extend(rows[..len].iter().map(|&row| rules.layout.bin(quantized[row as usize])));
        let needs_row_stats =
            features.iter().any(|&feature| !rules.table.columns[feature].has_many_levels());
        rules.load_rows(row_stats, sums, if needs_row_stats { row_bins } else { &[] });
        let rows = RowIds::new(simd, rows, 0, len);
        let loaded = NodeRows { rows, bins: row_bins, stats: row_stats };
        let work = ROW_SEARCH_WORK * len * features.len();
        // The division into parts breaks ties, so it must not depend on the number of threads.
        let n_parts = (work / MIN_SHARED_WORK).clamp(1, scanners.len());
        let parts = features.chunks(features.len().div_ceil(n_parts)).zip(scanners).collect();
        let found = map_if_worthwhile(
            parts,
            work * usize::from(*has_helpers),
            |(features, (scanner, _))| {
                let features = features.iter().take_while(|_| !progress.is_cancelled());
                scanner.scan_rows(simd, search, loaded, features.copied())
            },
        );
        found.into_iter().fold(None, BestSplit::better)
    }
}

impl<S: Simd> Splitter for HistogramSplitter<'_, S> {
    type Node = HistogramNode;

    fn find_split(&mut self, node: &mut HistogramNode) -> Option<BestSplit> {
        let choice = node.choice.take()?;
        Some(BestSplit { gain: choice.gain * node.scales.gain_unit(), ..choice })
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
            self.refiner.round_again(&rows, n_rows as usize, node.scales, quantized)
        {
            node.scales = scales;
            spare_histograms.extend(node.histogram.take());
            node.choice = None;
            self.sum_and_search(node, n_rows);
        }
        node.hidden_gain = None;
    }

    /// Only the child with fewer rows is summed: the other is what remains of the parent.
    fn apply_split(
        &mut self,
        mut parent: HistogramNode,
        choice: BestSplit,
    ) -> (Split, [HistogramNode; 2]) {
        self.splits_left -= 1;
        let (first, depth) = (self.workspace.shards[0].n_nodes(), parent.depth + 1);
        let allowed = self.constraints.below(&parent.allowed, choice.feature);
        let mut numbers = first..;
        let mut children = parent.rng.clone().fork().map(|rng| {
            HistogramNode::new(
                numbers.next().unwrap_or(first),
                parent.scales,
                depth,
                rng,
                allowed.clone(),
            )
        });
        let n_left = choice.n_left as i64;
        let n_right = self.rules.layout.unpack(parent.sums.bin).n_rows - n_left;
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
    fn leaf(&mut self, node: HistogramNode, builder: &mut Builder) {
        self.workspace.spare_histograms.extend(node.histogram);
        let n_rows = self.rules.layout.unpack(node.sums.bin).n_rows;
        self.leaves.push(GrownLeaf { number: node.number, n_rows: n_rows as u32 });
        builder.leaf(Leaf { value: Value::Scalar(0.0), n_rows: 0, weight: 0.0, impurity: 0.0 });
    }
}
