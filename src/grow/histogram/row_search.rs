//! Searching a boosted tree's node from its rows, for the features that have no histogram in it.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::TreeContext;
use super::rows::Spans;
use super::workspace::Worker;
use crate::buffer::{Buffer, SLACK};
use crate::data::RowIds;
use crate::model::Criterion;
use crate::parallel::divide;
use crate::split::{
    BestSplit, Bin, Imprecise, LaneChoice, NodeRows, NodeSearch, PackedRows, RowStats,
};

/// The exact engine searches features in groups of about this many values. The groups affect how
/// ties are broken, so they must not depend on the number of threads.
const VALUES_PER_GROUP: usize = 1500;
/// Each task loads all the node's rows, so it should have at least this many cycles for each.
const MIN_CYCLES_PER_ROW: usize = 16;

/// A node's rows and their gradient pairs, in each form that a search reads.
pub(super) struct RowBuffers {
    ids: Buffer<i32>,
    bins: Vec<Bin>,
    stats: RowStats<i64>,
    packed: PackedRows,
    /// The features that the exact engine searches.
    features: Vec<usize>,
}

impl Default for RowBuffers {
    fn default() -> Self {
        let (ids, bins, packed, features) = Default::default();
        Self { ids, bins, stats: RowStats::new(Criterion::SquaredError), packed, features }
    }
}

/// What the lanes chose, and the split that it turned out to be.
type LaneResult = (Option<LaneChoice>, Result<Option<BestSplit>, Imprecise>);

/// What some of a node's search tasks have found.
#[derive(Default)]
pub(super) struct Found {
    in_lanes: Option<LaneResult>,
    /// The best split of the other features.
    other: Option<BestSplit>,
}

impl From<Option<BestSplit>> for Found {
    fn from(other: Option<BestSplit>) -> Self {
        Self { in_lanes: None, other }
    }
}

impl Found {
    /// Adds the next task's results for two siblings. A tie goes to the earlier task.
    pub fn merge_both(both: &mut [Self; 2], next: [Self; 2]) {
        for (found, next) in both.iter_mut().zip(next) {
            found.other = BestSplit::better(found.other.take(), next.other);
            if let Some((choice, _)) = next.in_lanes
                && found
                    .in_lanes
                    .as_ref()
                    .is_none_or(|&(best, _)| LaneChoice::better(best, choice) != best)
            {
                found.in_lanes = next.in_lanes;
            }
        }
    }

    /// The best split of all. If the lanes were imprecise, the exact engine searches their features.
    pub fn best_split<S: Simd>(
        self,
        context: &TreeContext<S>,
        worker: &mut Worker,
        search: &NodeSearch,
        rows: &Spans,
    ) -> Option<BestSplit> {
        let layout = search.rules.layout;
        let numeric = self.in_lanes.and_then(|(_, split)| {
            split.unwrap_or_else(|Imprecise| {
                worker.rows.load(context, rows);
                let features = layout.slots[..layout.n_numeric].iter().map(|slot| slot.feature);
                search_exactly(context, worker, search, features, Part { index: 0, count: 1 })
            })
        });
        BestSplit::better(numeric, self.other)
    }
}

/// One of `count` equal parts of something.
#[derive(Clone, Copy)]
struct Part {
    index: usize,
    count: usize,
}

impl Part {
    fn of(self, len: usize) -> Range<usize> {
        divide(len, self.count).nth(self.index).unwrap_or_default()
    }
}

/// The search of a part of a node's features.
pub(super) struct RowSearch<'t, 'r> {
    search: &'t NodeSearch<'t>,
    rows: &'t Spans<'r>,
    /// If the node has a histogram, only the features without bins are searched here.
    has_histogram: bool,
    part: Part,
}

impl<'t, 'r> RowSearch<'t, 'r> {
    /// Divides the search of a node into at most `max_parts`.
    pub fn divide<S>(
        context: &TreeContext<S>,
        search: &'t NodeSearch<'t>,
        rows: &'t Spans<'r>,
        has_histogram: bool,
        max_parts: usize,
    ) -> impl Iterator<Item = Self> + use<'t, 'r, S> {
        let (layout, n_rows) = (search.rules.layout, rows.len());
        let count = match has_histogram {
            true => layout.unbinned.len(),
            false if max_parts == 1 => 1,
            false => {
                context.search_size(n_rows).cost(layout, false) / (MIN_CYCLES_PER_ROW * n_rows)
            }
        };
        let count = count.clamp(1, max_parts);
        (0..count).map(move |index| Self {
            search,
            rows,
            has_histogram,
            part: Part { index, count },
        })
    }

    pub fn run<S: Simd>(self, context: &TreeContext<S>, worker: &mut Worker) -> Found {
        let Self { search, rows, has_histogram, part } = self;
        let (simd, layout) = (context.simd, search.rules.layout);
        if has_histogram && !layout.unbinned.iter().any(|&feature| search.allows(feature)) {
            return Found::default();
        }
        worker.rows.load(context, rows);
        let (n_in_lanes, binned) = if has_histogram {
            (0, &[][..])
        } else {
            (layout.n_numeric, &layout.slots[layout.n_numeric..])
        };
        let vectors = part.of(n_in_lanes.div_ceil(SLACK));
        let in_lanes = (!vectors.is_empty()).then(|| {
            let Worker { scanner, rows: RowBuffers { ids, bins, packed, .. }, .. } = worker;
            packed.load(simd, search, &ids[..bins.len()], bins);
            let slots = SLACK * vectors.start..n_in_lanes.min(SLACK * vectors.end);
            let choice = scanner.lanes.search(simd, search, packed, slots);
            (choice, scanner.confirm(simd, search, packed, bins, choice))
        });
        let features =
            layout.unbinned.iter().copied().chain(binned.iter().map(|slot| slot.feature));
        Found { in_lanes, other: search_exactly(context, worker, search, features, part) }
    }
}

impl RowBuffers {
    fn load<S>(&mut self, context: &TreeContext<S>, rows: &Spans) {
        let len = rows.copy_to(&mut self.ids);
        let bin = |&row: &i32| context.rules.layout.bin(context.quantized[row as usize]);
        self.bins.clear();
        self.bins.extend(self.ids[..len].iter().map(bin));
    }
}

/// The best split of a part of the allowed `candidates` by the exact engine, from the loaded rows.
fn search_exactly<S: Simd>(
    context: &TreeContext<S>,
    Worker { scanner, rows: RowBuffers { ids, bins, stats, features, .. }, .. }: &mut Worker,
    search: &NodeSearch,
    candidates: impl Iterator<Item = usize>,
    part: Part,
) -> Option<BestSplit> {
    let (simd, rules) = (context.simd, search.rules);
    features.clear();
    features.extend(candidates.filter(|&feature| search.allows(feature)));
    let group_len = VALUES_PER_GROUP.div_ceil(bins.len());
    let groups = part.of(features.len().div_ceil(group_len));
    let features =
        features.get(group_len * groups.start..features.len().min(group_len * groups.end))?;
    features.first()?;
    let needs_stats =
        features.iter().any(|&feature| !rules.table.columns[feature].has_many_levels());
    rules.load_rows(stats, search.sums, if needs_stats { bins } else { &[] });
    let loaded = NodeRows { rows: RowIds::new(simd, ids, 0, bins.len()), bins, stats };
    let groups = features.chunks(group_len).take_while(|_| !context.progress.is_cancelled());
    groups
        .map(|group| scanner.scan_rows(simd, search, loaded, group.iter().copied()))
        .fold(None, BestSplit::better)
}
