//! The search of a category's levels in a boosted tree's node.
//!
//! Among many levels even noise finds a split that gains much, so a split pays for each level.
//! Where most levels are rare, that could forbid every split, though the common ones have clear
//! effects. So there is a second candidate, in which the rare levels move together and pay once.

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::rules::Shifts;
use super::{Bin, SplitRules};
use crate::model::Criterion;
use crate::split::{BestSplit, CodeRule, ExactSearch, RowStats, Thresholds};

/// What a level costs, in units of [`SplitRules::chance_gain`]. The best split of many levels of normal noise gains 2/π for
/// each. Rare levels have heavier tails, so they cost more.
const LEVEL_COST: f64 = 0.8;
const COMMON_LEVEL_COST: f64 = std::f64::consts::FRAC_2_PI;
/// With the rare levels pooled, no more than this many are free.
const MAX_FREE_COMMON_LEVELS: usize = 8;
/// A level with fewer rows than this in a node is rare.
const MIN_COMMON_ROWS: i64 = 5;
/// Pooling fewer rare levels than this would save too little to be worth a search.
const MIN_POOLED_LEVELS: usize = 16;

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
    /// Loads a histogram with a bin for each code.
    #[inline(always)]
    pub fn load_bins(&mut self, rules: &SplitRules, bins: &[Bin]) {
        let has_rows = |(_, bin): &(i32, Bin)| rules.layout.unpack(*bin).n_rows > 0;
        self.present.clear();
        self.present.extend((0..).zip(bins.iter().copied()).filter(has_rows));
    }

    /// Loads rows, by their bins and their codes, which are at most `largest`.
    #[inline(always)]
    pub fn load_rows<S: Simd>(
        &mut self,
        simd: S,
        rules: &SplitRules,
        codes: &[i32],
        largest: i32,
        rows: &[Bin],
    ) {
        let (Self { present, bins, .. }, n_codes) = (self, largest as usize + 1);
        bins.resize(bins.len().max(n_codes), Bin::default());
        for (&code, &row) in codes.iter().zip(rows) {
            bins[code as usize] = bins[code as usize].plus(simd, row);
        }
        // Without branches: each code is written, and kept if its bin was not empty.
        let mut len = 0;
        present.resize(rows.len().min(n_codes) + 1, Default::default());
        let mut take = |code: i32| {
            let bin = std::mem::take(&mut bins[code as usize]);
            present[len] = (code, bin);
            len += usize::from(rules.layout.unpack(bin).n_rows > 0);
        };
        match rows.len() < n_codes {
            true => codes[..rows.len()].iter().copied().for_each(&mut take),
            false => (0..=largest).for_each(&mut take),
        }
        present.truncate(len);
    }

    /// The best split of the levels just loaded, whose sums are `sums`.
    #[simd]
    pub fn best<S: Simd>(
        &mut self,
        simd: S,
        rules: &SplitRules,
        sums: Bin,
        feature: usize,
    ) -> Option<BestSplit> {
        let cost = |n_levels: usize, free: usize, each: f64| {
            n_levels.saturating_sub(free) as f64 * each * rules.chance_gain
        };
        let cost_of_all = cost(self.present.len(), rules.free_levels, LEVEL_COST);
        let of_all = self.search(simd, rules, sums, feature, cost_of_all);
        if cost_of_all == 0.0 {
            return of_all;
        }
        // Missing values keep a level of their own, since a split names their side.
        let missing = rules.table.columns[feature].missing_code();

        let is_rare = |&mut (code, bin): &mut (i32, Bin)| {
            code != missing && rules.layout.unpack(bin).n_rows < MIN_COMMON_ROWS
        };
        let rare: Vec<_> = self.present.extract_if(.., is_rare).collect();
        if rare.len() < MIN_POOLED_LEVELS || self.present.is_empty() {
            return of_all;
        }
        // One of the rare levels stands for all. Ties go by code, so it must not follow row order.
        let representative = rare.iter().fold(i32::MAX, |least, &(code, _)| least.min(code));
        self.present
            .push((representative, rare.iter().fold(Bin::default(), |all, &(_, bin)| all + bin)));
        let free = rules.free_levels.min(MAX_FREE_COMMON_LEVELS);
        let cost_of_common = cost(self.present.len(), free, COMMON_LEVEL_COST);
        let mut pooled = self.search(simd, rules, sums, feature, cost_of_common);
        if let Some(BestSplit { rule: CodeRule::Levels(listed), missing_left, .. }) = &mut pooled
            && listed.contains(&representative)
        {
            if self.present.iter().any(|&(code, _)| code == missing) {
                listed.extend(
                    rare.iter().map(|&(code, _)| code).filter(|&code| code != representative),
                );
            } else {
                // List the other side, so that levels which the node lacks go with the rare ones.
                listed.sort_unstable();
                let codes = self.present.iter().map(|&(code, _)| code);
                *listed = codes.filter(|code| listed.binary_search(code).is_err()).collect();
                *missing_left = !*missing_left;
            }
        }
        BestSplit::better(of_all, pooled)
    }

    /// The best split of the levels in `present`, with `cost` taken from its gain.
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
        search.has_split(simd, stats);

        search
            .choice(rules.table, stats)
            .map(|choice| BestSplit { gain: choice.gain - cost, ..choice })
    }
}
