//! The search of a boosted tree's node, from its histogram or from its rows.

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::bins::{Bin, QuantizedPair, Slot};
use super::candidates::{Candidates, Meaning, Source};
use super::categories::LevelSearch;
use super::points::COUNTS;
use super::sums::Cuts;
use super::{Choice, Newton, Points, Search, Thresholds};
use crate::buffer::steps;
use crate::data::RowIds;
use crate::data::sort::bit_length;
use crate::model::Criterion;
use crate::parallel::Team;
use crate::rng::Rng;

/// A node, for the features that are searched from its rows.
#[derive(Clone, Copy)]
pub(crate) struct NodeRows<'a> {
    pub rows: RowIds<'a>,
    pub sums: Bin,
    /// One for each row.
    pub bins: &'a [Bin],
    /// The same, from [`Newton::load_rows`]. It has no rows if no feature needs them.
    pub points: &'a Points<i64>,
    pub rng: &'a Rng,
}

/// The buffers for searching some of the features.
pub(crate) struct Scanner {
    candidates: Candidates<i32>,
    totals: Points<i32>,
    search: Search<i64>,
    levels: LevelSearch,
    /// One feature's sums up to each cut.
    running: Box<[Bin; 256]>,
}

impl Default for Scanner {
    fn default() -> Self {
        let criterion = Criterion::SquaredError;
        let (search, candidates) =
            (Search::new(criterion, Thresholds::All, false), Candidates::default());
        let (totals, levels) = (Points::new(criterion), LevelSearch::default());
        Self { candidates, totals, search, levels, running: Box::new([Bin::default(); 256]) }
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
        let [hessian, _, _] = layout.unpack(sums);
        // Sums, not rows, are rounded to 32 bits, which costs next to no precision.
        let shifts = [hessian + 2 * newton.l2, newton.gradient_bound]
            .map(|most| bit_length(most as u64).saturating_sub(30));
        newton.describe(&mut self.totals, sums, 0, shifts);
        self.candidates.start(&self.totals);
        let mut best_of_levels = None;
        let has_one_subset = |bins: &[Bin]| {
            bins.iter().filter(|bin| layout.unpack(**bin)[COUNTS] > 0).nth(2).is_none()
        };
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
            let mut rng = rng.child(slot.feature as u64);
            let drawn = (slot.feature, &mut rng);
            if newton.table.columns[slot.feature].levels.is_none() {
                self.offer_bins(simd, newton, drawn, bins, shifts);
            } else if newton.draws_levels(drawn.1) || has_one_subset(bins) {
                self.offer_subset(simd, newton, drawn, bins, shifts);
            } else {
                self.levels.load_bins(newton, bins);
                let choice = self.levels.best(simd, newton, sums, slot.feature);
                best_of_levels = Newton::better(best_of_levels, choice);
            }
        }
        self.candidates.score(simd, &self.totals);
        Newton::better(self.candidates.choice(&self.totals, newton.table), best_of_levels)
    }

    #[inline(always)]
    fn offer_bins<S: Simd>(
        &mut self,
        simd: S,
        newton: &Newton,
        drawn: (usize, &mut Rng),
        bins: &[Bin],
        shifts: [u32; 2],
    ) {
        let (Self { candidates, totals, running, .. }, (feature, rng)) = (self, drawn);
        let narrow = |bin: Bin| newton.narrow(bin, shifts);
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
        let is_short = |sums: Bin| count(sums) + n_gaps < newton.min_rows as i64;
        let (mut left, low) = short_run::<false>(bins, Bin::default(), is_short);
        let beyond = if n_gaps > 0 { Bin::default() } else { last };
        let n_short = short_run::<true>(&bins[low..], beyond, is_short).1;
        let len = (bins.len() - low - n_short).saturating_sub(is_short(beyond).into());
        let (bins, mut room) = (&bins[low..low + len], candidates.room());
        if newton.is_random {
            if len > 0 {
                let place = rng.below(len);
                left = bins[..=place].iter().fold(left, |sum, &bin| sum + bin);
                room.put((low + place) as i32, narrow(left));
                candidates.add(simd, totals, source, 1);
            }
            return;
        }
        // Two loops, so that the second vectorises.
        for (sums, &bin) in running.iter_mut().zip(bins) {
            left = left.plus(simd, bin);
            *sums = left;
        }
        let [hessians, gradients, counts] = room.three_sums(len.next_multiple_of(8));
        for (place, &sums) in running[..hessians.len()].iter().enumerate() {
            [hessians[place], gradients[place], counts[place]] = narrow(sums);
        }
        let grid = Cuts { low: low as i32, high: i32::MAX, shift: 0, count: len };
        for start in steps(grid.count, S::i32s::LEN) {
            room.store_cuts::<S>(start, grid.lanes::<S, i32>(simd, start));
        }
        candidates.add(simd, totals, source, grid.count);
    }

    /// One random division of the levels that have rows, in which all sizes are equally likely.
    #[inline(always)]
    fn offer_subset<S: Simd>(
        &mut self,
        simd: S,
        newton: &Newton,
        (feature, rng): (usize, &mut Rng),
        bins: &[Bin],
        shifts: [u32; 2],
    ) {
        let (Self { candidates, totals, .. }, mut left) = (self, Bin::default());
        candidates.direct(simd, totals, 0);
        let (start, mut len) = (candidates.orders.len(), 0);
        candidates.orders.resize(start + bins.len(), 0);
        let order = &mut candidates.orders[start..];
        for (code, &bin) in (0..).zip(bins) {
            order[len] = code;
            len += usize::from(newton.layout.unpack(bin)[COUNTS] > 0);
        }
        if len > 1 {
            let cut = rng.below(len - 1);
            for place in 0..=cut {
                order.swap(place, place + rng.below(len - place));
                left = left + bins[order[place] as usize];
            }
            candidates.room().put(cut as i32, newton.narrow(left, shifts));
            let meaning = Meaning::Levels { start: start as u32, len: len as u32, masks: false };
            candidates.add(simd, totals, Source { feature: feature as u32, meaning }, 1);
        }
    }

    /// As [`Self::scan_rows`], for categories whose rows are spread over a team. `visit` shows its
    /// argument each of this process's rows in the node, with its gradients.
    pub fn scan_spread_levels<S: Simd>(
        &mut self,
        simd: S,
        newton: &Newton,
        team: Team,
        features: &[usize],
        sums: Bin,
        visit: impl Fn(&mut dyn FnMut(usize, QuantizedPair)),
    ) -> Option<Choice> {
        let (Newton { table, layout, .. }, mut numbers) = (newton, Vec::new());
        for column in features.iter().map(|&feature| &table.columns[feature]) {
            let mut bins = vec![Bin::default(); column.largest as usize + 1];
            visit(&mut |row, gradients| {
                let bin = &mut bins[table.code(column, row) as usize];
                *bin = *bin + layout.bin(gradients);
            });
            numbers.extend(bins.into_iter().flat_map(|bin| bin.0));
        }
        team.add_up(&mut numbers);
        let mut totals = numbers.as_chunks().0.iter().copied().map(Bin);
        let scan = |&feature: &usize| {
            let bins: Vec<_> =
                totals.by_ref().take(table.columns[feature].largest as usize + 1).collect();
            self.levels.load_bins(newton, &bins);
            self.levels.best(simd, newton, sums, feature)
        };
        features.iter().map(scan).fold(None, Newton::better)
    }

    /// The best split of features without a histogram.
    #[simd]
    pub fn scan_rows<S: Simd>(
        &mut self,
        simd: S,
        newton: &Newton,
        node: NodeRows,
        features: impl Iterator<Item = usize>,
    ) -> Option<Choice> {
        let NodeRows { rows, sums, bins, points, rng } = node;
        let (table, search, mut charged) = (newton.table, &mut self.search, Vec::new());
        search.start(points);
        search.codes.make_room(bins.len());
        search.set_random(newton.is_random);
        for feature in features {
            let (column, rng) = (&table.columns[feature], &mut rng.child(feature as u64));
            // A random half of hundreds of levels would tell next to nothing.
            if column.has_many_levels() || (column.levels.is_some() && !newton.draws_levels(rng)) {
                charged.push(feature);
                continue;
            }
            search.direct(simd, points, newton.directions.get(feature));
            search.offer(simd, (table, rows, points), (feature, None), rng);
        }
        search.has_split(simd, points);
        let mut best = search.choice(table, points);
        for feature in charged {
            let column = &table.columns[feature];
            table.gather(column, rows, &mut search.codes);
            self.levels.load_rows(simd, newton, (&search.codes, column.largest), bins);
            best = Newton::better(best, self.levels.best(simd, newton, sums, feature));
        }
        best
    }
}

/// The most bins from one end that, added to `sums`, are still short: those sums, and how many.
#[inline(always)]
fn short_run<const FROM_END: bool>(
    bins: &[Bin],
    mut sums: Bin,
    is_short: impl Fn(Bin) -> bool,
) -> (Bin, usize) {
    let mut len = 0;
    // A deep node leaves long runs of bins empty.
    for step in [8, 1] {
        while len + step <= bins.len() {
            let run = &bins[if FROM_END { bins.len() - len - step } else { len }..][..step];
            let more = run.iter().fold(sums, |sum, &bin| sum + bin);
            if !is_short(more) {
                break;
            }
            (sums, len) = (more, len + step);
        }
    }
    (sums, len)
}
