//! Searching a boosted tree's node from its rows, for the features that have no histogram in it.

use fearless_simd::prelude::*;

use super::splitter::{MIN_SHARED_WORK, map_if_worthwhile};
use super::workspace::FeatureGroup;
use super::{HistogramSplitter, Workspace};
use crate::buffer::Buffer;
use crate::data::RowIds;
use crate::model::Criterion;
use crate::split::{
    BestSplit, Bin, Imprecise, LaneChoice, NodeRows, NodeSearch, PackedRows, RowStats,
};

/// The work of searching one feature of one row with the exact engine, in updates of a bin.
const EXACT_SEARCH_WORK: usize = 8;
const CYCLES_PER_UPDATE: f64 = 1.5;

/// A node's rows and their gradient pairs, in each form that a search reads.
pub(super) struct RowBuffers {
    ids: Buffer<i32>,
    bins: Vec<Bin>,
    stats: RowStats<i64>,
    packed: PackedRows,
}

impl Default for RowBuffers {
    fn default() -> Self {
        let stats = RowStats::new(Criterion::SquaredError);
        Self { ids: Buffer::default(), bins: Vec::new(), stats, packed: PackedRows::default() }
    }
}

impl<S: Simd> HistogramSplitter<'_, S> {
    /// The best split of node `number` among the features without bins, and unless it
    /// `has_histogram`, among all others too.
    pub(super) fn search_rows(
        &mut self,
        number: usize,
        has_histogram: bool,
        search: &NodeSearch,
    ) -> Option<BestSplit> {
        let layout = search.rules.layout;
        if has_histogram && !layout.unbinned.iter().any(|&feature| search.allows(feature)) {
            return None;
        }
        let Workspace { shards, quantized, rows, .. } = &mut *self.workspace;
        let len = layout.unpack(search.sums).n_rows as usize;
        rows.ids.reserve(len);
        let mut free = &mut rows.ids[..len];
        for part in shards.iter().map(|shard| shard.rows(number)) {
            free.split_off_mut(..part.len()).unwrap_or_default().copy_from_slice(part);
        }
        rows.bins.clear();
        rows.bins.extend(rows.ids[..len].iter().map(|&row| layout.bin(quantized[row as usize])));

        let (best, n_searched_slots) = if has_histogram {
            (None, layout.slots.len())
        } else {
            self.search_in_lanes(search).map_or((None, 0), |best| (best, layout.n_numeric))
        };
        let binned = layout.slots[n_searched_slots..].iter().map(|slot| slot.feature);
        let features = layout.unbinned.iter().copied().chain(binned);
        let features: Vec<_> = features.filter(|&feature| search.allows(feature)).collect();
        BestSplit::better(best, self.search_exactly(search, &features))
    }

    /// The best split of the dense numeric features. Threads take ranges of them.
    fn search_in_lanes(&mut self, search: &NodeSearch) -> Result<Option<BestSplit>, Imprecise> {
        let (simd, layout) = (self.simd, search.rules.layout);
        if layout.n_numeric == 0 {
            return Ok(None);
        }
        let size = self.search_size(self.workspace.rows.bins.len());
        let work = (size.cost_in_lanes(layout) / CYCLES_PER_UPDATE) as usize;
        let Workspace { groups, rows, has_spare_threads, .. } = &mut *self.workspace;
        let RowBuffers { ids, bins, packed, .. } = rows;
        packed.load(simd, search, &ids[..bins.len()], bins);

        let max_parts = if *has_spare_threads { rayon::current_num_threads() } else { 1 };
        let n_parts = (2 * work / MIN_SHARED_WORK).clamp(1, max_parts.min(groups.len()));
        let part_len = layout.n_numeric.div_ceil(n_parts).next_multiple_of(S::i32s::LEN);
        let parts = (0..layout.n_numeric).step_by(part_len).zip(groups.iter_mut()).collect();
        let found = map_if_worthwhile(parts, work, |(first, FeatureGroup { scanner, .. })| {
            scanner.lanes.search(
                simd,
                search,
                packed,
                first..layout.n_numeric.min(first + part_len),
            )
        });
        let choice = found.into_iter().fold(None, LaneChoice::better);
        groups[0].scanner.confirm(simd, search, packed, bins, choice)
    }

    /// The best split of `features` by the exact engine.
    fn search_exactly(&mut self, search: &NodeSearch, features: &[usize]) -> Option<BestSplit> {
        if features.is_empty() {
            return None;
        }
        let (simd, progress, rules) = (self.simd, self.progress, search.rules);
        let Workspace { groups, rows, has_spare_threads, .. } = &mut *self.workspace;
        let RowBuffers { ids, bins, stats, .. } = rows;
        let needs_stats =
            features.iter().any(|&feature| !rules.table.columns[feature].has_many_levels());
        rules.load_rows(stats, search.sums, if needs_stats { bins } else { &[] });
        let loaded = NodeRows { rows: RowIds::new(simd, ids, 0, bins.len()), bins, stats };
        let work = EXACT_SEARCH_WORK * bins.len() * features.len();
        // The division into parts affects how ties are broken, so it must not depend on the number
        // of threads.
        let n_parts = (work / MIN_SHARED_WORK).clamp(1, groups.len());
        let parts = features.chunks(features.len().div_ceil(n_parts)).zip(groups).collect();
        let found = map_if_worthwhile(
            parts,
            work * usize::from(*has_spare_threads),
            |(features, FeatureGroup { scanner, .. })| {
                let features = features.iter().take_while(|_| !progress.is_cancelled());
                scanner.scan_rows(simd, search, loaded, features.copied())
            },
        );
        found.into_iter().fold(None, BestSplit::better)
    }
}
