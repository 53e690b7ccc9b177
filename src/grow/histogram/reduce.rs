//! Adding up the parts of a node's histogram: first the threads', then a cluster's workers'.

use fearless_simd::Simd;
use fearless_simd_macros::simd;

use super::TreeContext;
use super::job::Job;
use crate::split::{Bin, FeatureBins, NodeSums, used_ranges};

/// A sum of squared gradients has up to 90 bits, so it is sent as two halves of this many bits.
const HALF_BITS: u32 = 45;

impl<S: Simd> TreeContext<'_, S> {
    /// Replaces the sums and any histogram of each job's summed node by their totals over all
    /// workers, in one exchange. A local fit skips this, and its threads merge while they search.
    pub(super) fn all_reduce<'t, 'j: 't, 'r: 'j>(
        &self,
        jobs: impl Iterator<Item = &'t mut Job<'j, 'r>>,
        message: &mut Vec<[i64; 2]>,
    ) {
        if self.communicator.is_local() {
            return;
        }
        let (layout, mut jobs) = (self.rules.layout, Vec::from_iter(jobs));
        message.clear();
        for Job { summed, partial_histograms, .. } in &mut jobs {
            let NodeSums { bin, squared_gradients: squares } = summed.sums;
            message.extend([
                bin.0,
                [squares >> HALF_BITS, squares % (1 << HALF_BITS)].map(|half| half as i64),
            ]);
            if let Some(histogram) = &mut summed.histogram {
                merge_and_subtract(self.simd, &layout.slots, partial_histograms, histogram, None);
                self.histograms.give_back(partial_histograms.drain(..));
                for range in &layout.used_ranges {
                    message.extend(histogram[range.clone()].iter().map(|bin| bin.0));
                }
            }
        }
        self.communicator.all_reduce_sum(message.as_flattened_mut());
        let mut totals = message.iter().copied().map(Bin);
        for Job { summed, .. } in jobs {
            let [bin, Bin([high, low])] = [(); 2].map(|()| totals.next().unwrap_or_default());
            summed.sums =
                NodeSums { bin, squared_gradients: ((high as u128) << HALF_BITS) + low as u128 };
            if let Some(histogram) = &mut summed.histogram {
                for range in &layout.used_ranges {
                    histogram[range.clone()]
                        .iter_mut()
                        .zip(&mut totals)
                        .for_each(|(bin, total)| *bin = total);
                }
            }
        }
    }
}

/// Adds the bins of `slots` in `parts` to `summed`, and subtracts the result from `sibling`, which
/// holds the parent's bins until then. Both slices start at the first bin of `slots`.
#[simd]
pub(super) fn merge_and_subtract<S: Simd>(
    _: S,
    slots: &[FeatureBins],
    parts: &[Vec<Bin>],
    summed: &mut [Bin],
    mut sibling: Option<&mut [Bin]>,
) {
    for range in used_ranges(slots) {
        let relative = range.start - slots[0].bins.start..range.end - slots[0].bins.start;
        let summed = &mut summed[relative.clone()];
        for part in parts {
            summed.iter_mut().zip(&part[range.clone()]).for_each(|(bin, &part)| *bin = *bin + part);
        }
        if let Some(sibling) = &mut sibling {
            sibling[relative]
                .iter_mut()
                .zip(summed)
                .for_each(|(bin, summed)| *bin = *bin - *summed);
        }
    }
}
