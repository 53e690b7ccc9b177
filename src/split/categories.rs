//! The search of a category's levels in a boosted tree's node.
//!
//! Among many levels even noise finds a split that gains much, so a split pays for each level.
//! Where most levels are rare, that could forbid every split, though the common ones have clear
//! effects. So there is a second candidate, in which the rare levels move together and pay once.

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::bins::Bin;
use super::points::COUNTS;
use super::{Choice, Newton, Points, Search, Test, Thresholds};
use crate::model::Criterion;

/// What a level costs, in chance gains. The best split of many levels of normal noise gains 2/π for
/// each. Rare levels have heavier tails, so they cost more.
const LEVEL_COST: f64 = 0.8;
const COMMON_LEVEL_COST: f64 = std::f64::consts::FRAC_2_PI;
/// With the rare levels pooled, no more than this many are free.
const MOST_FREE_COMMON_LEVELS: usize = 8;
/// A level with fewer rows than this in a node is rare.
const LEAST_COMMON_ROWS: i64 = 5;
/// Pooling fewer rare levels than this would save too little to be worth a search.
const LEAST_POOLED_LEVELS: usize = 16;

pub(super) struct LevelSearch {
    /// The code and the sums of each level in the node.
    present: Vec<(i32, Bin)>,
    /// A bin for each code. All are empty between calls.
    bins: Vec<Bin>,
    search: Search<i64>,
    points: Points<i64>,
}

impl Default for LevelSearch {
    fn default() -> Self {
        let criterion = Criterion::SquaredError;
        let search = Search::new(criterion, Thresholds::All, false);
        Self { present: Vec::new(), bins: Vec::new(), search, points: Points::new(criterion) }
    }
}

impl LevelSearch {
    /// Loads a histogram with a bin for each code.
    #[inline(always)]
    pub fn load_bins(&mut self, newton: &Newton, bins: &[Bin]) {
        let has_rows = |(_, bin): &(i32, Bin)| newton.layout.unpack(*bin)[COUNTS] > 0;
        self.present.clear();
        self.present.extend((0..).zip(bins.iter().copied()).filter(has_rows));
    }

    /// Loads rows, by their bins and their codes, which are at most `largest`.
    #[inline(always)]
    pub fn load_rows<S: Simd>(
        &mut self,
        simd: S,
        newton: &Newton,
        (codes, largest): (&[i32], i32),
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
            len += usize::from(newton.layout.unpack(bin)[COUNTS] > 0);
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
        newton: &Newton,
        sums: Bin,
        feature: usize,
    ) -> Option<Choice> {
        let cost = |n_levels: usize, free: usize, each: f64| {
            n_levels.saturating_sub(free) as f64 * each * newton.chance_gain
        };
        let cost_of_all = cost(self.present.len(), newton.free_levels, LEVEL_COST);
        let of_all = self.search(simd, newton, sums, feature, cost_of_all);
        if cost_of_all == 0.0 {
            return of_all;
        }
        // Missing values keep a level of their own, since a split names their side.
        let missing = newton.table.columns[feature].gap();

        let is_rare = |&mut (code, bin): &mut (i32, Bin)| {
            code != missing && newton.layout.unpack(bin)[COUNTS] < LEAST_COMMON_ROWS
        };
        let rare: Vec<_> = self.present.extract_if(.., is_rare).collect();
        if rare.len() < LEAST_POOLED_LEVELS || self.present.is_empty() {
            return of_all;
        }
        // One of the rare levels stands for all. Ties go by code, so it must not follow row order.
        let delegate = rare.iter().fold(i32::MAX, |least, &(code, _)| least.min(code));
        self.present.push((delegate, rare.iter().fold(Bin::default(), |all, &(_, bin)| all + bin)));
        let free = newton.free_levels.min(MOST_FREE_COMMON_LEVELS);
        let cost_of_common = cost(self.present.len(), free, COMMON_LEVEL_COST);
        let mut pooled = self.search(simd, newton, sums, feature, cost_of_common);
        if let Some(Choice { test: Test::Levels(listed), missing_left, .. }) = &mut pooled
            && listed.contains(&delegate)
        {
            if self.present.iter().any(|&(code, _)| code == missing) {
                listed.extend(rare.iter().map(|&(code, _)| code).filter(|&code| code != delegate));
            } else {
                // List the other side, so that levels which the node lacks go with the rare ones.
                listed.sort_unstable();
                let codes = self.present.iter().map(|&(code, _)| code);
                *listed = codes.filter(|code| listed.binary_search(code).is_err()).collect();
                *missing_left = !*missing_left;
            }
        }
        Newton::better(of_all, pooled)
    }

    /// The best split of the levels in `present`, with `cost` taken from its gain.
    #[simd]
    fn search<S: Simd>(
        &mut self,
        simd: S,
        newton: &Newton,
        sums: Bin,
        feature: usize,
        cost: f64,
    ) -> Option<Choice> {
        let Self { present, search, points, .. } = self;
        points.make_room(present.len());
        search.codes.make_room(present.len());
        for (index, &(code, bin)) in present.iter().enumerate() {
            points.set(index, newton.layout.unpack(bin));
            *search.codes.at_mut(index) = code;
        }
        newton.describe(points, sums, present.len(), [0; 2]);
        search.start(points);
        search.offer_gathered_levels(simd, newton.table, points, feature);
        search.has_split(simd, points);

        search
            .choice(newton.table, points)
            .map(|choice| Choice { gain: choice.gain - cost, ..choice })
    }
}
