//! The rule that chooses between a histogram and a search of a node's rows.
//!
//! Costs are approximate CPU cycles with AVX2. The choice can change a model, so it must not depend
//! on the machine or on the number of threads.

use super::{Bin, Binning, HistogramLayout, lanes};

/// The costs that depend on how many thresholds of a feature are tried.
struct Costs {
    /// To scan one bin of a histogram.
    scanned_bin: f64,
    /// In the exact engine: for each row of each feature, and to start each feature.
    exact_row: f64,
    exact_feature: f64,
}

const ALL_THRESHOLDS: Costs = Costs { scanned_bin: 2.5, exact_row: 12.0, exact_feature: 100.0 };
const ONE_THRESHOLD: Costs = Costs { scanned_bin: 0.5, exact_row: 3.0, exact_feature: 90.0 };

/// To clear, merge and subtract one bin, while a histogram of up to [`CACHED_BYTES`] stays in the L2
/// cache beside its parent's, and when it is larger.
const CACHED_BIN: f64 = 1.5;
const UNCACHED_BIN: f64 = 6.0;
const CACHED_BYTES: usize = 1 << 19;
/// To add one byte of a row to a histogram. Only the smaller child is added, so this is a fifth of
/// the cost of an update.
const ADDED_BYTE: f64 = 0.3;
/// To start scanning one feature of a histogram.
const SCANNED_FEATURE: f64 = 40.0;

/// In lanes: to add one row to the bin of one feature, and to scan a bin.
const LANE_UPDATE: f64 = 2.2;
const LANE_BIN: f64 = 1.0;
/// In lanes: to add one row under the mask of one threshold, and to do so for a random threshold,
/// which also needs the feature's range.
const MASKED_ROW: f64 = 0.2;
const RANDOM_THRESHOLD_ROW: f64 = 0.4;
/// To pack one row for the lanes, and to confirm the split that they choose.
const PACKED_ROW: f64 = 8.0;

/// Lanes draw a random threshold that leaves this many rows on each side, where a histogram can
/// ensure any number. With larger leaves some draws are wasted, which matters below this many
/// features. Lanes then serve only the tiniest nodes.
const ROWS_ENSURED_IN_LANES: usize = 2;
const MIN_FEATURES_TO_WASTE_DRAWS: f64 = 64.0;

/// To add one row to a packed bin, and to a listed bin.
const PACKED_UPDATE: f64 = 1.5;
const LISTED_UPDATE: f64 = 3.0;

impl HistogramLayout {
    fn n_added_bytes(&self) -> usize {
        self.bundled.as_ref().unwrap_or(&self.dense).members.len()
    }

    /// The cost of adding this many rows to a histogram.
    pub fn cost_to_fill(&self, n_rows: usize) -> usize {
        let per_row = PACKED_UPDATE * self.n_added_bytes() as f64
            + LISTED_UPDATE * self.n_listed_per_row as f64;
        (per_row * n_rows as f64) as usize
    }

    /// The cost of clearing a histogram, and adding it to another or subtracting it.
    pub fn cost_to_merge(&self) -> usize {
        let is_cached = size_of::<Bin>() * self.n_bins <= CACHED_BYTES;
        let n_bundled_bins = self.bundled.as_ref().map_or(0, |bundled| bundled.n_bins);
        let per_bin = if is_cached { CACHED_BIN } else { UNCACHED_BIN };
        (per_bin * self.n_bins as f64 + CACHED_BIN * n_bundled_bins as f64) as usize
    }
}

/// What is searched in a node.
#[derive(Clone, Copy)]
pub(crate) struct SearchSize {
    pub n_rows: usize,
    pub random_thresholds: bool,
    /// The fewest rows in a leaf.
    pub min_rows: usize,
    /// The share of the features that the node draws.
    pub feature_share: f64,
}

impl SearchSize {
    fn costs(self) -> Costs {
        if self.random_thresholds { ONE_THRESHOLD } else { ALL_THRESHOLDS }
    }

    /// The cost of searching the dense numeric features in lanes.
    fn cost_in_lanes(self, layout: &HistogramLayout) -> f64 {
        let n_rows = self.n_rows as f64;
        // Masked sums cover whole vectors of features, whichever of them were drawn.
        if self.random_thresholds {
            return RANDOM_THRESHOLD_ROW * layout.n_numeric as f64 * n_rows;
        }
        let binned = LANE_UPDATE * layout.n_many_valued as f64 * n_rows
            + LANE_BIN * layout.n_many_valued_bins as f64;
        self.feature_share * binned + MASKED_ROW * layout.n_few_valued_bins as f64 * n_rows
    }

    /// The cost of searching this many features with the exact engine.
    fn exact_cost(self, n_features: usize) -> f64 {
        let Costs { exact_feature, exact_row, .. } = self.costs();
        self.feature_share * n_features as f64 * (exact_feature + exact_row * self.n_rows as f64)
    }

    /// The cost of searching the binned features from the rows.
    fn cost_from_rows(self, layout: &HistogramLayout) -> f64 {
        let packing = if layout.n_numeric > 0 { PACKED_ROW * self.n_rows as f64 } else { 0.0 };
        self.cost_in_lanes(layout)
            + packing
            + self.exact_cost(layout.slots.len() - layout.n_numeric)
    }

    /// The cost of searching them from a histogram, apart from adding the rows to it.
    fn cost_from_histogram(self, layout: &HistogramLayout) -> f64 {
        let scan = self.costs().scanned_bin * layout.n_bins as f64
            + SCANNED_FEATURE * layout.n_numeric as f64;
        layout.cost_to_merge() as f64 + self.feature_share * scan
    }

    /// The cost of searching all features, apart from adding the rows to a histogram.
    pub fn cost(self, layout: &HistogramLayout, has_histogram: bool) -> usize {
        let binned = if has_histogram {
            self.cost_from_histogram(layout)
        } else {
            self.cost_from_rows(layout)
        };
        (binned + self.exact_cost(layout.unbinned.len())) as usize
    }

    /// Whether the node is searched from a histogram. One with few rows for its bins is searched
    /// faster from the rows.
    pub fn needs_histogram(self, layout: &HistogramLayout) -> bool {
        if layout.binning == Binning::Always
            || (layout.n_numeric > 0 && self.n_rows > lanes::MAX_ROWS)
        {
            return true;
        }
        let wastes_draws = self.random_thresholds
            && self.min_rows > ROWS_ENSURED_IN_LANES
            && self.feature_share * (layout.n_numeric as f64) < MIN_FEATURES_TO_WASTE_DRAWS;
        let from_rows = self.cost_from_rows(layout)
            + self.exact_cost(if wastes_draws { layout.n_numeric } else { 0 });
        from_rows
            > self.cost_from_histogram(layout)
                + ADDED_BYTE * (layout.n_added_bytes() * self.n_rows) as f64
    }
}
