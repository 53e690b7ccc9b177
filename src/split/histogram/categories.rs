//! The search of a categorical feature's levels in a boosted tree's node.
//!
//! With many levels, even pure noise gives a split with a high gain, so a penalty for each level is
//! subtracted from the gain. Where most levels are rare, that penalty could forbid every split even
//! though the common levels have clear effects. So a second search pools the rare levels into one,
//! which is penalized only once.

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::rules::Shifts;
use super::{Bin, SplitRules};
use crate::model::Criterion;
use crate::split::{BestSplit, CodeRule, ExactSearch, RowStats, Thresholds};

/// The penalty for a level, in units of [`SplitRules::chance_gain`]. The best split of many levels
/// of normal noise gains 2/π for each level. Rare levels have heavier tails, so this is higher.
const LEVEL_COST: f64 = 0.8;
/// The penalty for a level once the rare levels are pooled.
const COMMON_LEVEL_COST: f64 = std::f64::consts::FRAC_2_PI;
/// Once the rare levels are pooled, at most this many levels go without a penalty.
const MAX_FREE_COMMON_LEVELS: usize = 8;
/// A level with fewer rows than this in a node is rare.
const MIN_COMMON_ROWS: i64 = 5;
/// Pooling fewer rare levels than this would save too little to be worth a search.
const MIN_POOLED_LEVELS: usize = 16;

/// The workspace for searching one categorical feature. Each level becomes one row of an exact
/// search.
pub(super) struct LevelSearch {
    /// The code and the sums of each level in the node.
    present: Vec<(i32, Bin)>,
    /// A bin for each code. All are empty between calls.
    bins: Vec<Bin>,
    search: ExactSearch<i64>,
    stats: RowStats<i64>,
}

impl Default for LevelSearch {
    fn default() -> Self {
        let criterion = Criterion::SquaredError;
        let search = ExactSearch::new(criterion, Thresholds::All, false);
        Self { present: Vec::new(), bins: Vec::new(), search, stats: RowStats::new(criterion) }
    }
}

impl LevelSearch {
    /// Loads the node's levels from a histogram with a bin for each code.
    #[inline(always)]
    pub fn load_bins(&mut self, rules: &SplitRules, bins: &[Bin]) {
        let has_rows = |(_, bin): &(i32, Bin)| rules.layout.unpack(*bin).n_rows > 0;
        self.present.clear();
        self.present.extend((0..).zip(bins.iter().copied()).filter(has_rows));
    }

    /// Loads the node's levels from its rows' `codes`, which are at most `max_code`, and their sums.
    #[inline(always)]
    pub fn load_rows<S: Simd>(
        &mut self,
        simd: S,
        rules: &SplitRules,
        codes: &[i32],
        max_code: i32,
        rows: &[Bin],
    ) {
        let Self { present, bins, .. } = self;
        let n_codes = max_code as usize + 1;
        bins.resize(bins.len().max(n_codes), Bin::default());
        for (&code, &row) in codes.iter().zip(rows) {
            bins[code as usize] = bins[code as usize].plus(simd, row);
        }
        // To avoid a branch, each code is written, and then kept only if its bin was not empty.
        let mut len = 0;
        present.resize(rows.len().min(n_codes) + 1, Default::default());
        let mut take = |code: i32| {
            let bin = std::mem::take(&mut bins[code as usize]);
            present[len] = (code, bin);
            len += usize::from(rules.layout.unpack(bin).n_rows > 0);
        };
        match rows.len() < n_codes {
            true => codes[..rows.len()].iter().copied().for_each(&mut take),
            false => (0..=max_code).for_each(&mut take),
        }
        present.truncate(len);
    }

    /// The best split of the levels just loaded. `sums` are the node's totals.
    #[simd]
    pub fn best<S: Simd>(
        &mut self,
        simd: S,
        rules: &SplitRules,
        sums: Bin,
        feature: usize,
    ) -> Option<BestSplit> {
        let cost = |n_levels: usize, n_free: usize, per_level: f64| {
            n_levels.saturating_sub(n_free) as f64 * per_level * rules.chance_gain
        };
        let unpooled_cost = cost(self.present.len(), rules.free_levels, LEVEL_COST);
        let unpooled = self.search(simd, rules, sums, feature, unpooled_cost);
        if unpooled_cost == 0.0 {
            return unpooled;
        }
        // Missing values are never pooled, since a split must record their side.
        let missing = rules.table.columns[feature].missing_code();
        let is_rare = |&mut (code, bin): &mut (i32, Bin)| {
            code != missing && rules.layout.unpack(bin).n_rows < MIN_COMMON_ROWS
        };
        let rare: Vec<_> = self.present.extract_if(.., is_rare).collect();
        if rare.len() < MIN_POOLED_LEVELS || self.present.is_empty() {
            return unpooled;
        }
        // The lowest rare code stands for the pool. Ties are broken by code, so this choice must
        // not depend on the order of the rows.
        let representative = rare.iter().fold(i32::MAX, |least, &(code, _)| least.min(code));
        let pooled_sums = rare.iter().fold(Bin::default(), |total, &(_, bin)| total + bin);
        self.present.push((representative, pooled_sums));
        let n_free = rules.free_levels.min(MAX_FREE_COMMON_LEVELS);
        let pooled_cost = cost(self.present.len(), n_free, COMMON_LEVEL_COST);
        let mut pooled = self.search(simd, rules, sums, feature, pooled_cost);
        if let Some(BestSplit { rule: CodeRule::Levels(listed), missing_left, .. }) = &mut pooled
            && listed.contains(&representative)
        {
            if self.present.iter().any(|&(code, _)| code == missing) {
                listed.extend(
                    rare.iter().map(|&(code, _)| code).filter(|&code| code != representative),
                );
            } else {
                // List the other side instead, so that levels absent from the node go with the rare
                // ones.
                listed.sort_unstable();
                let codes = self.present.iter().map(|&(code, _)| code);
                *listed = codes.filter(|code| listed.binary_search(code).is_err()).collect();
                *missing_left = !*missing_left;
            }
        }
        BestSplit::better(unpooled, pooled)
    }

    /// The best split of the levels in `present`, with `cost` subtracted from its gain.
    #[simd]
    fn search<S: Simd>(
        &mut self,
        simd: S,
        rules: &SplitRules,
        sums: Bin,
        feature: usize,
        cost: f64,
    ) -> Option<BestSplit> {
        let Self { present, search, stats, .. } = self;
        stats.reserve(present.len());
        search.codes.reserve(present.len());
        for (index, &(code, bin)) in present.iter().enumerate() {
            stats.set(index, rules.layout.unpack(bin).as_statistics());
            *search.codes.at_mut(index) = code;
        }
        rules.load_totals(stats, sums, present.len(), Shifts::default());
        search.start(stats);
        search.add_gathered_levels(simd, rules.table, stats, feature);
        search.score_pending(simd, stats);
        search
            .best_split(rules.table, stats)
            .map(|best_split| BestSplit { gain: best_split.gain - cost, ..best_split })
    }
}
