//! The memory that boosted trees are grown in.

use std::ops::Range;

use super::row_search::RowBuffers;
use super::shard::Shard;

use crate::rng::Sampler;
use crate::split::{Bin, HistogramLayout, HistogramScanner, QuantizedPair};

/// Histograms are merged and searched in groups of features with about this many bins, each of
/// which is one task.
const GROUP_BINS: usize = 1024;
/// More groups than this would cost more to schedule than they save.
const MAX_GROUPS: usize = 32;
/// Once the histograms in use take this much memory, new leaves keep none. If such a leaf is split,
/// both its children are summed from their rows.
pub(super) const MAX_KEPT_BYTES: usize = 1 << 28;

/// The features that one task searches, with its workspace.
pub(super) struct FeatureGroup {
    pub scanner: HistogramScanner,
    /// A range of the layout's slots.
    pub slots: Range<usize>,
}

/// The buffers that are reused from one tree to the next.
pub(crate) struct Workspace {
    pub shards: Vec<Shard>,
    /// Each row's gradient pair, at the scales of the node that the row is in.
    pub quantized: Vec<QuantizedPair>,
    pub(super) groups: Vec<FeatureGroup>,
    pub(super) spare_histograms: Vec<Vec<Bin>>,
    /// The number of histograms allocated, whether in use or spare.
    pub(super) n_histograms: usize,
    /// The rows of the node that is being searched without a histogram.
    pub(super) rows: RowBuffers,
    pub(super) sampler: Sampler,
    /// Whether other threads are free to share the work on a tree.
    pub(super) has_spare_threads: bool,
    /// Whether the shards' histograms have been added to that of the node summed last.
    pub(super) shards_are_merged: bool,
}

impl Workspace {
    pub fn new(
        layout: &HistogramLayout,
        n_features: usize,
        n_shards: usize,
        has_spare_threads: bool,
    ) -> Self {
        let n_groups = layout.n_bins.div_ceil(GROUP_BINS).max(layout.unbinned.len());
        // A power of two divides evenly among most numbers of threads.
        let n_groups = n_groups.next_power_of_two().min(MAX_GROUPS);
        let sizes = layout.slots.iter().map(|slot| slot.bins.len());
        let starts: Vec<_> =
            sizes.scan(0, |sum, size| Some(std::mem::replace(sum, *sum + size))).collect();
        let boundary =
            |group: usize| starts.partition_point(|start| start * n_groups < group * layout.n_bins);
        let group = |index| FeatureGroup {
            scanner: HistogramScanner::default(),
            slots: boundary(index)..boundary(index + 1),
        };
        Self {
            shards: (0..n_shards).map(|_| Shard::default()).collect(),
            groups: (0..n_groups).map(group).collect(),
            quantized: Vec::new(),
            spare_histograms: Vec::new(),
            n_histograms: 0,
            rows: RowBuffers::default(),
            sampler: Sampler::new(n_features),
            has_spare_threads,
            shards_are_merged: false,
        }
    }

    /// The most memory that a tree's histograms may need beyond those already allocated.
    pub fn n_histogram_bytes(&self, layout: &HistogramLayout, n_leaves: usize) -> usize {
        let size = size_of::<Bin>() * layout.histogram_len().max(1);
        // Beside those that leaves keep, two children and each shard may have one.
        let n_needed = n_leaves.min(MAX_KEPT_BYTES / size) + 2 + self.shards.len();
        n_needed.saturating_sub(self.n_histograms) * size
    }

    /// A spare histogram, whose bins may be stale, or else a new one.
    pub(super) fn histogram(&mut self, layout: &HistogramLayout) -> Vec<Bin> {
        self.spare_histograms.pop().unwrap_or_else(|| {
            self.n_histograms += 1;
            layout.histogram()
        })
    }
}
