//! Adding up the parts of a node's histogram: first the threads' shards, then a cluster's workers.

use fearless_simd::Simd;
use fearless_simd_macros::simd;

use super::Workspace;
use super::shard::Shard;
use crate::parallel::Communicator;
use crate::split::{Bin, FeatureBins, HistogramLayout, NodeSums, used_ranges};

/// A sum of squared gradients has up to 90 bits, so it is sent as two halves of this many bits.
const HALF_BITS: u32 = 45;

impl Workspace {
    /// The index of the first shard whose histogram has yet to be added to that of the node summed
    /// last. Shard 0 builds directly in the node's histogram.
    pub(super) fn first_unmerged_shard(&self) -> usize {
        if self.shards_are_merged { self.shards.len() } else { 1 }
    }

    /// Replaces the sums and any histogram of the node just summed by their totals over all
    /// workers. A local fit skips this, and its threads merge the shards while they search.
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
        let (ranges, histogram) = match histogram {
            Some(histogram) => {
                merge_shards(simd, &layout.slots, &self.shards[1..], histogram, None);
                (&layout.used_ranges[..], histogram)
            }
            None => Default::default(),
        };
        let halves =
            [sums.squared_gradients >> HALF_BITS, sums.squared_gradients % (1 << HALF_BITS)];
        let mut message = [sums.bin.0, halves.map(|half| half as i64)].concat();
        message.extend(
            ranges.iter().flat_map(|range| &histogram[range.clone()]).flat_map(|bin| bin.0),
        );
        communicator.all_reduce_sum(&mut message);
        let mut totals = message.as_chunks().0.iter().copied().map(Bin);
        let [bin, Bin([high, low])] = [(); 2].map(|()| totals.next().unwrap_or_default());
        *sums = NodeSums { bin, squared_gradients: ((high as u128) << HALF_BITS) + low as u128 };
        for range in ranges {
            histogram[range.clone()]
                .iter_mut()
                .zip(&mut totals)
                .for_each(|(bin, total)| *bin = total);
        }
    }
}

/// Adds the shards' bins of `slots` to `summed`, and subtracts the result from `sibling`, which
/// holds the parent's bins until then. Both slices start at the first bin of `slots`.
#[simd]
pub(super) fn merge_shards<S: Simd>(
    _: S,
    slots: &[FeatureBins],
    shards: &[Shard],
    summed: &mut [Bin],
    mut sibling: Option<&mut [Bin]>,
) {
    for range in used_ranges(slots) {
        let relative = range.start - slots[0].bins.start..range.end - slots[0].bins.start;
        let summed = &mut summed[relative.clone()];
        for shard in shards {
            summed
                .iter_mut()
                .zip(&shard.histogram[range.clone()])
                .for_each(|(bin, &part)| *bin = *bin + part);
        }
        if let Some(sibling) = &mut sibling {
            sibling[relative]
                .iter_mut()
                .zip(summed)
                .for_each(|(bin, summed)| *bin = *bin - *summed);
        }
    }
}
