//! The memory that boosted trees are grown in.

use std::ops::Range;

use super::shard::Shard;
use crate::buffer::Buffer;
use crate::model::Criterion;
use crate::rng::Sampler;
use crate::split::{Bin, HistogramLayout, HistogramScanner, QuantizedPair, RowStats};

/// Histograms are merged and searched in groups of about this many bins.
const GROUP_BINS: usize = 1024;
/// More groups than this would cost more to schedule than they save.
const MAX_GROUPS: usize = 32;
/// Past this, leaves keep no histogram, and both their children are summed from rows.
pub(super) const MAX_KEPT_BYTES: usize = 1 << 28;

/// The buffers that serve one tree after another.
pub(crate) struct Workspace {
    pub shards: Vec<Shard>,
    /// For each row of the table, at the scales of the node that it is in.
    pub quantized: Vec<QuantizedPair>,
    /// Each with its range of the layout's slots.
    pub(super) scanners: Vec<(HistogramScanner, Range<usize>)>,
    pub(super) spare_histograms: Vec<Vec<Bin>>,
    pub(super) n_histograms: usize,
    pub(super) rows: Buffer<i32>,
    pub(super) row_bins: Vec<Bin>,
    pub(super) row_stats: RowStats<i64>,
    pub(super) sampler: Sampler,
    /// Whether any threads are free to share its work.
    pub(super) has_helpers: bool,
    /// Whether the shards' histograms have been added to that of the node which was summed last.
    pub(super) shards_are_merged: bool,
}

impl Workspace {
    pub fn new(
        layout: &HistogramLayout,
        n_features: usize,
        n_shards: usize,
        has_helpers: bool,
    ) -> Self {
        // A power of two divides evenly among most numbers of threads.
        let n_groups = layout.n_bins.div_ceil(GROUP_BINS).max(layout.unbinned.len());
        let n_groups = n_groups.next_power_of_two().min(MAX_GROUPS);
        let sizes = layout.slots.iter().map(|slot| slot.bins.len());
        let starts: Vec<_> =
            sizes.scan(0, |sum, size| Some(std::mem::replace(sum, *sum + size))).collect();
        let boundary =
            |group: usize| starts.partition_point(|start| start * n_groups < group * layout.n_bins);
        let scanner = |group| (HistogramScanner::default(), boundary(group)..boundary(group + 1));
        Self {
            shards: (0..n_shards).map(|_| Shard::default()).collect(),
            scanners: (0..n_groups).map(scanner).collect(),
            quantized: Vec::new(),
            spare_histograms: Vec::new(),
            n_histograms: 0,
            rows: Buffer::default(),
            row_bins: Vec::new(),
            row_stats: RowStats::new(Criterion::SquaredError),
            sampler: Sampler::new(n_features),
            has_helpers,
            shards_are_merged: false,
        }
    }

    /// What the histograms of a tree may take beyond those that it has.
    pub fn n_histogram_bytes(&self, layout: &HistogramLayout, n_leaves: usize) -> usize {
        let size = size_of::<Bin>() * layout.histogram_len().max(1);
        (n_leaves.min(MAX_KEPT_BYTES / size) + 2 + self.shards.len())
            .saturating_sub(self.n_histograms)
            * size
    }

    pub(super) fn histogram(&mut self, layout: &HistogramLayout) -> Vec<Bin> {
        self.spare_histograms.pop().unwrap_or_else(|| {
            self.n_histograms += 1;
            layout.histogram()
        })
    }
}
