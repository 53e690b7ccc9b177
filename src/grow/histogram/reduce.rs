//! Adding up the parts of a node's histogram: those of the threads' shards, and those of all workers.

use fearless_simd::Simd;
use fearless_simd_macros::simd;

use super::Workspace;
use super::shard::Shard;
use crate::parallel::Communicator;
use crate::split::{Bin, FeatureBins, HistogramLayout, NodeSums, runs_of};

/// A sum of squared gradients has up to 90 bits, so it travels as two halves of this many.
const HALF_BITS: u32 = 45;

impl Workspace {
    /// The shards whose histograms have yet to be added to that of the node which was summed last.
    pub(super) fn first_unmerged_shard(&self) -> usize {
        if self.shards_are_merged { self.shards.len() } else { 1 }
    }

    /// Replaces the sums and any histogram of the node just summed by those over all workers. In a
    /// local fit it does nothing, and the threads merge the shards as they search.
    pub(super) fn all_reduce<S: Simd>(
        &mut self,
        simd: S,
        communicator: Communicator,
        layout: &HistogramLayout,
        sums: &mut NodeSums,
        histogram: Option<&mut [Bin]>,
    ) {
        self.shards_are_merged = !communicator.is_local();
        if communicator.is_local() {
            return;
        }
        let (runs, histogram) = match histogram {
            Some(histogram) => {
                merge_shards(simd, &layout.slots, &self.shards[1..], histogram, None);
                (&layout.runs[..], histogram)
            }
            None => Default::default(),
        };
        let halves =
            [sums.squared_gradients >> HALF_BITS, sums.squared_gradients % (1 << HALF_BITS)];
        let mut numbers = [sums.bin.0, halves.map(|half| half as i64)].concat();
        numbers.extend(runs.iter().flat_map(|run| &histogram[run.clone()]).flat_map(|bin| bin.0));
        communicator.all_reduce_sum(&mut numbers);
        let mut totals = numbers.as_chunks().0.iter().copied().map(Bin);
        let [bin, Bin([high, low])] = [(); 2].map(|()| totals.next().unwrap_or_default());
        *sums = NodeSums { bin, squared_gradients: ((high as u128) << HALF_BITS) + low as u128 };
        for run in runs {
            histogram[run.clone()]
                .iter_mut()
                .zip(&mut totals)
                .for_each(|(bin, total)| *bin = total);
        }
    }
}

/// Adds the shards' bins of some features to `summed`, and subtracts the result from `sibling`, which
/// holds the parent's bins until then. Both start at the first of those features.
#[simd]
pub(super) fn merge_shards<S: Simd>(
    _: S,
    slots: &[FeatureBins],
    shards: &[Shard],
    summed: &mut [Bin],
    mut sibling: Option<&mut [Bin]>,
) {
    for run in runs_of(slots) {
        let own = run.start - slots[0].bins.start..run.end - slots[0].bins.start;
        let summed = &mut summed[own.clone()];
        for shard in shards {
            summed
                .iter_mut()
                .zip(&shard.histogram[run.clone()])
                .for_each(|(bin, &part)| *bin = *bin + part);
        }
        if let Some(sibling) = &mut sibling {
            sibling[own].iter_mut().zip(summed).for_each(|(bin, summed)| *bin = *bin - *summed);
        }
    }
}
