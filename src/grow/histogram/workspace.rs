//! The memory that boosted trees are grown in.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::row_search::RowBuffers;
use super::rows::BlockPartitioner;
use crate::rng::Sampler;
use crate::split::{Bin, HistogramBuilder, HistogramLayout, HistogramScanner, QuantizedPair};

/// Once the histograms in use take this much memory, new leaves keep none. If such a leaf is split,
/// both its children are summed from their rows.
const MAX_KEPT_BYTES: usize = 1 << 28;
/// A batch of splits, and the parts of one node, each take at most about this much for histograms.
const MAX_SCRATCH_BYTES: usize = 1 << 26;

/// The buffers that are reused from one tree to the next.
#[derive(Default)]
pub(crate) struct Workspace {
    /// The row indices, which the nodes divide among them.
    pub ids: Vec<i32>,
    /// Each row's gradient pair, at the scales of the node that the row is in.
    pub quantized: Vec<QuantizedPair>,
    pub workers: Vec<Worker>,
    pub histograms: HistogramPool,
}

/// One thread's buffers. The alignment keeps threads from sharing a cache line.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Worker {
    pub(super) partitioner: BlockPartitioner,
    pub(super) builder: HistogramBuilder,
    pub(super) scanner: HistogramScanner,
    pub(super) rows: RowBuffers,
    pub(super) sampler: Option<Sampler>,
    /// The sums that are exchanged with the other workers of a cluster.
    pub(super) message: Vec<[i64; 2]>,
}

/// Hands out histograms to any thread, and takes them back for reuse.
#[derive(Default)]
pub(crate) struct HistogramPool(Mutex<Histograms>);

#[derive(Default)]
struct Histograms {
    spare: Vec<Vec<Bin>>,
    n_in_use: usize,
}

fn n_bytes(layout: &HistogramLayout) -> usize {
    size_of::<Bin>() * layout.histogram_len().max(1)
}

/// How many histograms may be built at once.
pub(super) fn max_scratch_histograms(layout: &HistogramLayout) -> usize {
    (MAX_SCRATCH_BYTES / n_bytes(layout)).max(1)
}

impl HistogramPool {
    fn lock(&self) -> MutexGuard<'_, Histograms> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A spare histogram, whose bins may be stale, or else a new one.
    pub(super) fn take(&self, layout: &HistogramLayout) -> Vec<Bin> {
        let mut histograms = self.lock();
        histograms.n_in_use += 1;
        let spare = histograms.spare.pop();
        drop(histograms);
        spare.unwrap_or_else(|| layout.histogram())
    }

    pub(super) fn give_back(&self, returned: impl IntoIterator<Item = Vec<Bin>>) {
        for histogram in returned {
            let mut histograms = self.lock();
            histograms.n_in_use -= 1;
            histograms.spare.push(histogram);
        }
    }

    /// Whether so many histograms are in use that a leaf should keep none.
    pub(super) fn is_exhausted(&self, layout: &HistogramLayout) -> bool {
        self.lock().n_in_use * n_bytes(layout) > MAX_KEPT_BYTES
    }

    /// About the most memory that a tree's histograms may need beyond those already allocated.
    pub fn n_bytes_needed(
        &self,
        layout: &HistogramLayout,
        n_leaves: usize,
        n_threads: usize,
    ) -> usize {
        let n_kept = n_leaves.min(MAX_KEPT_BYTES / n_bytes(layout));
        let n_needed = n_kept + 2 * n_threads.min(max_scratch_histograms(layout));
        n_needed.saturating_sub(self.lock().spare.len()) * n_bytes(layout)
    }
}
