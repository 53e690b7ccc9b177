//! The search of a boosted tree's node, for the split that most lowers a second-order loss.
//!
//! With curvature as weight and pull as target sum, Newton's gain is the squared-error score plus
//! a constant, so the candidates and their scoring are those of any regression tree.

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::bins::{Bin, Layout, Slot};
use super::candidates::{Candidates, Meaning, Source};
use super::points::{COUNTS, Channel, SUMS, Scoring, WEIGHTS};
use super::sums::Grid;
use super::{Choice, Fixed, Points, Search, Thresholds};
use crate::buffer::steps;
use crate::data::sort::bit_length;
use crate::data::{RowIds, Table};
use crate::model::Criterion;
use crate::parallel::Team;
use crate::rng::Rng;

/// What holds for all nodes of a tree, in the units of its rounded slopes.
#[derive(Clone, Copy)]
pub(crate) struct Newton<'a> {
    pub table: &'a Table,
    pub layout: &'a Layout,
    pub ridge: i64,
    pub min_curvature: i64,
    pub min_rows: usize,
    /// A level's mean is shrunk as if it had this many more rows without pull.
    pub level_prior: f64,
    /// What each level past `free_levels` in a node takes from a split's gain.
    pub level_cost: f64,
    pub free_levels: usize,
    /// Whether a node tries one random cut of each feature.
    pub is_random: bool,
    /// No row's pull is larger.
    pub most_pull: i64,
    /// If not, an unseen gap goes with the most rows and not the most curvature.
    pub curvature_is_weight: bool,
    /// For each feature, or empty: 1 if predictions must rise with it, −1 if fall, else 0.
    pub directions: &'a [i8],
}

impl Newton<'_> {
    /// Twice the fall in loss from giving these rows their best step.
    pub fn score(&self, sums: Bin) -> f64 {
        let [curvature, pull, _] = self.layout.unpack(sums);
        (pull as f64).powi(2) / (curvature + self.ridge) as f64
    }

    /// Sets a node's totals, with curvatures and pulls shifted right by so many bits.
    #[inline(always)]
    fn describe<F: Fixed>(&self, points: &mut Points<F>, sums: Bin, len: usize, shifts: [u32; 2]) {
        let [curvature, pull, count] = self.layout.unpack(sums);
        let totals = [curvature >> shifts[0], pull >> shifts[1], count].map(F::wrap);
        let ridge = F::wrap(self.ridge >> shifts[0]);
        points.len = len;
        points.channels.clear();
        let channel = |layer: usize| Channel { points: 0..len, layer, total: totals[layer] };
        points.channels.extend([WEIGHTS, SUMS, COUNTS].map(channel));
        points.scoring = Scoring {
            criterion: Criterion::SquaredError,
            n_statistics: 2,
            weight: totals[WEIGHTS] + ridge + ridge,
            min_weight: F::wrap((self.min_curvature >> shifts[0]).max(1)) + ridge,
            min_rows: F::wrap(self.min_rows as i64),
            weight_scale: 1.0 / (1u64 << shifts[0]) as f64,
            target_scale: 1.0 / (1u64 << shifts[1]) as f64,
            tie: 0.0,
            ridge,
            needs_positive: false,
            level_prior: self.level_prior * curvature as f64 / count as f64,
            heavier_by_rows: !self.curvature_is_weight,
        };
    }

    /// Loads a node's rows as points, for the features that have no histogram.
    pub fn load_rows(
        &self,
        points: &mut Points<i64>,
        sums: Bin,
        rows: &[i32],
        slopes: &[[i32; 2]],
    ) {
        points.make_room(rows.len());
        for (place, &row) in rows.iter().enumerate() {
            points.set(place, self.layout.unpack(self.layout.bin(slopes[row as usize])));
        }
        self.describe(points, sums, rows.len(), [0; 2]);
    }

    /// Among many levels, even noise finds a split that gains much.
    fn charge_levels(&self, choice: Option<Choice>, search: &Search<i64>) -> Option<Choice> {
        let cost = self.level_cost * search.n_levels().saturating_sub(self.free_levels) as f64;
        choice.map(|choice| Choice { gain: choice.gain - cost, ..choice })
    }

    /// The better of two choices, or the first of equals.
    pub fn better(first: Option<Choice>, second: Option<Choice>) -> Option<Choice> {
        match (&first, &second) {
            (Some(a), Some(b)) if b.gain <= a.gain => first,
            _ => second.or(first),
        }
    }

    /// Adds the constant that makes a choice's gain Newton's. `None` if that is only rounding.
    pub fn settle(&self, choice: Option<Choice>, sums: Bin) -> Option<Choice> {
        let (parent, ridge) = (self.score(sums), self.ridge as f64);
        let penalty = parent * ridge / (self.layout.unpack(sums)[WEIGHTS] as f64 + 2.0 * ridge);
        let choice = choice.map(|choice| Choice { gain: choice.gain - penalty, ..choice });
        choice.filter(|choice| choice.gain > 1e-12 * parent)
    }
}

/// The buffers for searching some of the features.
pub(crate) struct Scanner {
    candidates: Candidates<i32>,
    totals: Points<i32>,
    search: Search<i64>,
    levels: Points<i64>,
}

impl Default for Scanner {
    fn default() -> Self {
        let criterion = Criterion::SquaredError;
        let (search, candidates) = (Search::new(criterion, Thresholds::All), Candidates::default());
        Self { candidates, totals: Points::new(criterion), search, levels: Points::new(criterion) }
    }
}

impl Scanner {
    /// The best split of the allowed `slots`, whose bins `histogram` starts with.
    #[simd]
    pub fn scan_bins<S: Simd>(
        &mut self,
        simd: S,
        newton: &Newton,
        node: (Bin, &[bool], &Rng),
        slots: &[Slot],
        histogram: &mut [Bin],
    ) -> Option<Choice> {
        let ((sums, allowed, rng), first, layout) =
            (node, slots.first()?.bins.start, newton.layout);
        let [curvature, _, count] = layout.unpack(sums);
        // Sums, not rows, are rounded to 32 bits, which costs next to no precision.
        let shifts = [curvature + 2 * newton.ridge, count * newton.most_pull]
            .map(|most| bit_length(most as u64).saturating_sub(30));
        newton.describe(&mut self.totals, sums, 0, shifts);
        self.candidates.start(&self.totals);
        let mut best_of_levels = None;
        for slot in slots.iter().filter(|slot| allowed.get(slot.feature) != Some(&false)) {
            let bins = &mut histogram[slot.bins.start - first..slot.bins.end - first];
            if let Some(skipped) = slot.skipped {
                let others = steps(bins.len(), 1).fold(Bin::default(), |sum, bin| sum + bins[bin])
                    - bins[skipped];
                if layout.unpack(others)[COUNTS] < newton.min_rows as i64 {
                    continue;
                }
                bins[skipped] = sums - others;
            }
            if newton.table.columns[slot.feature].levels.is_some() {
                let choice = self.scan_levels(simd, newton, sums, (slot.feature, rng), bins);
                best_of_levels = Newton::better(best_of_levels, choice);
            } else {
                self.offer_bins(simd, newton, (slot.feature, rng), bins, shifts);
            }
        }
        self.candidates.score(simd, &self.totals);
        Newton::better(self.candidates.choice(&self.totals, |_| i32::MAX), best_of_levels)
    }

    #[inline(always)]
    fn offer_bins<S: Simd>(
        &mut self,
        simd: S,
        newton: &Newton,
        drawn: (usize, &Rng),
        bins: &[Bin],
        shifts: [u32; 2],
    ) {
        let (Self { candidates, totals, .. }, (feature, rng)) = (self, drawn);
        let narrow = |bin: Bin| {
            let [curvature, pull, count] = newton.layout.unpack(bin);
            [(curvature >> shifts[0]) as i32, (pull >> shifts[1]) as i32, count as i32]
        };
        // The last bin is either the gaps or one that can only go right.
        let (&last, bins) = bins.split_last().expect("a slot has two bins or more");
        let mut source = Source { feature: feature as u32, meaning: Meaning::Codes };
        if newton.table.columns[feature].has_gaps && narrow(last)[COUNTS] > 0 {
            source.meaning = Meaning::CodesAndGaps { left: false };
            candidates.gap_sums.clear();
            candidates.gap_sums.extend(narrow(last));
        }
        candidates.direct(simd, totals, newton.directions.get(feature).copied().unwrap_or(0));
        // Only the cuts that can leave enough rows on both sides are worth scoring.
        let count = |bin: Bin| newton.layout.unpack(bin)[COUNTS];
        let n_gaps = if newton.table.columns[feature].has_gaps { count(last) } else { 0 };
        let (least, total) = (newton.min_rows as i64, i64::from(totals.channels[COUNTS].total));
        let (mut left, mut low, mut len) = (Bin::default(), 0, 0);
        while low < bins.len() && count(left + bins[low]) < least - n_gaps {
            (left, low) = (left + bins[low], low + 1);
        }
        let mut room = candidates.room();
        if newton.is_random {
            let (mut n_right, mut end) = (count(last) - n_gaps, bins.len());
            while end > low && n_right < least - n_gaps {
                (n_right, end) = (n_right + count(bins[end - 1]), end - 1);
            }
            if end > low {
                let cut = low + rng.child(feature as u64).below(end - low);
                left = bins[low..=cut].iter().fold(left, |sum, &bin| sum + bin);
                room.cuts()[0] = cut as i32;
                room.three_sums(1)
                    .into_iter()
                    .zip(narrow(left))
                    .for_each(|(sums, sum)| sums[0] = sum);
                candidates.add(simd, totals, source, 1);
            }
            return;
        }
        let [curvatures, pulls, counts] = room.three_sums(bins.len() - low);
        for (place, &bin) in bins[low..].iter().enumerate() {
            left = left + bin;
            if count(left) > total - least {
                break;
            }
            [curvatures[place], pulls[place], counts[place]] = narrow(left);
            len = place + 1;
        }
        let grid = Grid { low: low as i32, high: i32::MAX, shift: 0, count: len };
        for start in steps(grid.count, S::i32s::LEN) {
            room.store_cuts::<S>(start, grid.cuts::<S, i32>(simd, start));
        }
        candidates.add(simd, totals, source, grid.count);
    }

    /// Each level that has rows becomes one point.
    #[simd]
    fn scan_levels<S: Simd>(
        &mut self,
        simd: S,
        newton: &Newton,
        sums: Bin,
        drawn: (usize, &Rng),
        bins: &[Bin],
    ) -> Option<Choice> {
        let (Self { search, levels, .. }, (feature, rng)) = (self, drawn);
        levels.make_room(bins.len());
        search.codes.make_room(bins.len());
        let mut len = 0;
        for (code, &bin) in (0..).zip(bins) {
            let amounts = newton.layout.unpack(bin);
            levels.set(len, amounts);
            *search.codes.at_mut(len) = code;
            len += usize::from(amounts[COUNTS] > 0);
        }
        newton.describe(levels, sums, len, [0; 2]);
        search.start(levels);
        search.set_random(newton.is_random);
        let rng = &mut rng.child(feature as u64);
        search.offer_gathered_levels(simd, newton.table, levels, feature, rng);
        search.has_split(simd, levels);
        let choice = search.choice(newton.table, levels);
        if newton.is_random { choice } else { newton.charge_levels(choice, search) }
    }

    /// As [`Self::scan_rows`], for categories whose rows are spread over a team. `visit` shows its
    /// argument each of this process's rows in the node, with its slopes.
    pub fn scan_spread_levels<S: Simd>(
        &mut self,
        simd: S,
        newton: &Newton,
        team: Team,
        features: &[usize],
        sums: Bin,
        visit: impl Fn(&mut dyn FnMut(usize, [i32; 2])),
    ) -> Option<Choice> {
        let (Newton { table, layout, .. }, mut numbers) = (newton, Vec::new());
        for column in features.iter().map(|&feature| &table.columns[feature]) {
            let mut bins = vec![Bin::default(); column.largest as usize + 1];
            visit(&mut |row, slopes| {
                let bin = &mut bins[table.code(column, row) as usize];
                *bin = *bin + layout.bin(slopes);
            });
            numbers.extend(bins.into_iter().flat_map(|bin| bin.0));
        }
        team.add_up(&mut numbers);
        let mut totals = numbers.as_chunks().0.iter().copied().map(Bin);
        let newton = Newton { is_random: false, ..*newton };
        let scan = |&feature: &usize| {
            let bins: Vec<_> =
                totals.by_ref().take(table.columns[feature].largest as usize + 1).collect();
            self.scan_levels(simd, &newton, sums, (feature, &Rng::unused()), &bins)
        };
        features.iter().map(scan).fold(None, Newton::better)
    }

    /// The best split of features without a histogram, from [`Newton::load_rows`].
    #[simd]
    pub fn scan_rows<S: Simd>(
        &mut self,
        simd: S,
        newton: &Newton,
        node: (RowIds, &Points<i64>, &Rng),
        features: impl Iterator<Item = usize>,
    ) -> Option<Choice> {
        let ((rows, points, rng), search, mut best) = (node, &mut self.search, None);
        search.start(points);
        for feature in features {
            search.restart(points);
            search.direct(simd, points, newton.directions.get(feature));
            // A random half of hundreds of levels would tell next to nothing.
            search.set_random(newton.is_random && newton.table.columns[feature].levels.is_none());
            let rng = &mut rng.child(feature as u64);
            search.offer(simd, (newton.table, rows, points), (feature, None), rng);
            search.has_split(simd, points);
            let choice = newton.charge_levels(search.choice(newton.table, points), search);
            best = Newton::better(best, choice);
        }
        best
    }
}
