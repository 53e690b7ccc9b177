//! A row's *twins*: the rows that are far nearer to it than its ordinary neighbours are.

use rayon::prelude::*;

use super::distance::{Centre, Metric, Searcher};
use super::groups::{Grouping, Groups, HoldOut, Reach, with_sizes};
use super::profile::{Profiles, evidence_of_one_in};
use crate::data::key;
use crate::math::{exp, ln};
use crate::rng::Rng;
use crate::{Progress, Result};

/// The centres on which each metric is tried.
const TRIED_CENTRES: usize = 200;
/// The *reference* neighbour stands for an ordinary one, so its rank bounds a group's size. The rank
/// is this share of the rows, within these limits and at most an eighth of the rows.
const REFERENCE_SHARE: f64 = 0.01;
const REFERENCE_RANKS: [usize; 2] = [48, 200];
/// A twin is nearer than the reference by at least this factor. In few dimensions it must be nearer
/// still, so that about this many rows would be twins by chance.
const MOST_RATIO: f64 = 0.8;
const CHANCE_TWINS: f64 = 4.0;
/// The same for a copy.
const MOST_COPY_RATIO: f64 = 0.35;
const CHANCE_COPIES: f64 = 0.05;
/// Equal codes make a twin if chance would give them this many times less often than once.
const MARGIN: f64 = 8.0;
/// Twins can leak only if this share of the centres has some, and their targets differ from the
/// centre's by at most this share of what other neighbours' do.
const LEAST_SHARE_WITH_TWINS: f64 = 0.03;
const MOST_TARGET_DIFFERENCE: f64 = 0.7;
/// Past these, copies leak for certain.
const CERTAIN_SHARE_WITH_COPIES: f64 = 0.6;
const CERTAIN_TARGET_DIFFERENCE: f64 = 0.2;
/// A centre at the edge of a loose group sees few of its twins, and one that stays in training is
/// enough to leak. So every centre takes along this many times the usual number of twins.
const PURGE_FACTOR: f64 = 1.5;

/// Distances and rows, nearest first.
type Neighbours = Vec<(u16, u32)>;

/// What the tried centres show of the twins within some reach.
#[derive(Clone, Copy, Default)]
struct Survey {
    share_with_twins: f64,
    /// The root mean square of the twins that this process has of those centres.
    usual_count: f64,
    /// The twins' squared difference from the centre's target, as a share of other neighbours'.
    target_difference: f64,
}

impl Survey {
    fn surely_leaks(self) -> bool {
        self.share_with_twins >= CERTAIN_SHARE_WITH_COPIES
            && self.target_difference < CERTAIN_TARGET_DIFFERENCE
    }

    fn can_leak(self) -> bool {
        self.share_with_twins >= LEAST_SHARE_WITH_TWINS
            && self.target_difference < MOST_TARGET_DIFFERENCE
    }
}

/// The rows around one centre, among this process's.
#[derive(Clone)]
struct Surroundings {
    /// With the centre itself.
    twins: Vec<u32>,
    rows: HoldOut,
}

pub(super) struct TwinFinder<'a> {
    profiles: &'a Profiles<'a>,
    rank: usize,
    /// For each metric of values: the rows within a distance grow as this power of it.
    dimensions: [f64; Metric::ALL.len()],
    /// Those that can leak. A row is a twin if it is one by any metric.
    surveys: Vec<(Reach, Metric, Survey)>,
}

impl<'a> TwinFinder<'a> {
    pub fn new(profiles: &'a Profiles, rng: &mut Rng, progress: &Progress) -> Result<Self> {
        let (n_rows, [least, most]) = (profiles.n_all_rows, REFERENCE_RANKS);
        let rank = ((REFERENCE_SHARE * n_rows as f64) as usize).clamp(least, most).min(n_rows / 8);
        let mut finder = Self { profiles, rank, dimensions: [1.0; _], surveys: Vec::new() };
        let centres = Centre::draw(profiles, TRIED_CENTRES, rng);
        // A cap changes nothing that matters in one or two columns.
        for (metric, least_columns) in [(Metric::Values, 1), (Metric::CappedValues, 3)] {
            if profiles.values.len() >= least_columns {
                let some = &centres[..centres.len() / 4];
                finder.dimensions[metric as usize] =
                    finder.estimate_dimension(some, metric, progress)?;
                finder.survey(&centres, metric, progress)?;
            }
        }
        finder.survey(&centres, Metric::Codes, progress)?;
        Ok(finder)
    }

    fn surveys(&self, reach: Reach) -> impl Iterator<Item = (Metric, Survey)> {
        self.surveys
            .iter()
            .filter(move |each| each.0 == reach)
            .map(|&(_, metric, survey)| (metric, survey))
    }

    pub fn copies_surely_leak(&self) -> bool {
        self.surveys(Reach::Copies).any(|(_, survey)| survey.surely_leaks())
    }

    /// The reaches that may leak. A wide one is of no use if it adds only chance twins to exact copies.
    pub fn suspect_reaches(&self) -> Vec<Reach> {
        let mut exact = self.surveys(Reach::Copies).filter(|(metric, _)| *metric == Metric::Codes);
        let explains_all = exact.any(|(_, copies)| {
            let most = copies.usual_count + 2.0 * CHANCE_TWINS;
            copies.surely_leaks()
                && self.surveys(Reach::Wide).all(|(_, wide)| wide.usual_count < most)
        });
        let is_suspect = |&reach: &Reach| {
            self.surveys(reach).next().is_some() && !(explains_all && reach == Reach::Wide)
        };
        Reach::ALL.into_iter().filter(is_suspect).collect()
    }

    fn estimate_dimension(
        &self,
        centres: &[Centre],
        metric: Metric,
        progress: &Progress,
    ) -> Result<f64> {
        const GROWTH: usize = 4;
        let log_growths = for_each(centres, progress, |searcher, centre| {
            let near = searcher.nearest(self.profiles, centre, metric, GROWTH * self.rank);
            let at = |rank: usize| f64::from(near[rank].0) + 1.0;
            ln(at(near.len() - 1) / at(near.len() / GROWTH))
        })?;
        let [sum, count] =
            self.profiles.team.sums([log_growths.iter().sum(), centres.len() as f64]);
        Ok(ln(GROWTH as f64) / (sum / count))
    }

    fn survey(&mut self, centres: &[Centre], metric: Metric, progress: &Progress) -> Result<()> {
        let found = for_each(centres, progress, |searcher, centre| {
            let mut near = searcher.nearest(self.profiles, centre, metric, self.rank);
            near.retain(|&(_, row)| Some(row) != centre.row);
            let difference = |rows: &[(u16, u32)]| {
                let targets = rows.iter().map(|&(_, row)| self.profiles.targets[row as usize]);
                targets.map(|y| (y - centre.target).powi(2)).sum::<f64>() / rows.len() as f64
            };
            Reach::ALL.map(|reach| {
                let (twins, others) = near.split_at(self.count_twins(&near, centre, metric, reach));
                let squared_count = twins.len().pow(2) as f64;
                (!twins.is_empty())
                    .then(|| [1.0, squared_count, difference(twins), difference(others)])
            })
        })?;
        for (index, reach) in Reach::ALL.into_iter().enumerate() {
            let of_centres = || found.iter().filter_map(|each| each[index]);
            let own = std::array::from_fn(|sum| of_centres().map(|each| each[sum]).sum());
            let [n_with_twins, squared_counts, of_twins, of_others] = self.profiles.team.sums(own);
            let survey = Survey {
                share_with_twins: n_with_twins / centres.len() as f64,
                usual_count: (squared_counts / n_with_twins).sqrt(),
                target_difference: of_twins / of_others,
            };
            self.surveys.extend(survey.can_leak().then_some((reach, metric, survey)));
        }
        Ok(())
    }

    /// How many of a centre's neighbours, which end with the reference, are its twins.
    fn count_twins(
        &self,
        near: &Neighbours,
        centre: &Centre,
        metric: Metric,
        reach: Reach,
    ) -> usize {
        let reference = near.last().map_or(0.0, |&(distance, _)| distance.into());
        let (by_chance, most_ratio) = match reach {
            Reach::Copies => (CHANCE_COPIES, MOST_COPY_RATIO),
            Reach::Wide => (CHANCE_TWINS, MOST_RATIO),
        };
        let limit = if metric != Metric::Codes {
            reference
                * exp(ln(by_chance / self.rank as f64) / self.dimensions[metric as usize])
                    .min(most_ratio)
        } else {
            let if_all_differ: f64 = centre.surprisals.iter().copied().map(f64::from).sum();
            // In a table with few distinct rows, equal rows are chance.
            let beyond_chance = if_all_differ - evidence_of_one_in(self.profiles.n_all_rows as f64);
            beyond_chance.min(match reach {
                // A copy has all the same codes.
                Reach::Copies => reference.min(1.0),
                // Columns may depend on each other, so ordinary neighbours set the standard.
                Reach::Wide => reference - evidence_of_one_in(MARGIN * self.rank as f64),
            })
        };
        near.partition_point(|&(distance, _)| f64::from(distance) < limit)
    }

    /// For each of the `reaches`, groups around up to so many centres.
    pub fn groups(
        &self,
        reaches: &[Reach],
        n_centres: usize,
        rng: &mut Rng,
        progress: &Progress,
    ) -> Result<Vec<Groups>> {
        let centres =
            Centre::draw(self.profiles, if reaches.is_empty() { 0 } else { n_centres }, rng);
        let found = for_each(&centres, progress, |searcher, centre| {
            self.around(searcher, centre, reaches)
        })?;
        let of_reach = |index: usize| {
            self.in_turn(reaches[index], found.iter().map(|each| &each[index]).collect(), rng)
        };
        Ok((0..reaches.len()).map(of_reach).collect())
    }

    fn around(
        &self,
        searcher: &mut Searcher,
        centre: &Centre,
        reaches: &[Reach],
    ) -> Vec<Surroundings> {
        let own = Vec::from_iter(centre.row);
        let rows = HoldOut { excluded: own.clone(), scored: own.clone() };
        let mut found = vec![Surroundings { twins: own, rows }; reaches.len()];
        for metric in Metric::ALL {
            let mut near = None;
            for (&reach, Surroundings { twins, rows }) in reaches.iter().zip(&mut found) {
                let Some((_, survey)) = self.surveys(reach).find(|each| each.0 == metric) else {
                    continue;
                };
                let near = near.get_or_insert_with(|| {
                    searcher.nearest(self.profiles, centre, metric, self.rank)
                });
                let n_twins = self.count_twins(near, centre, metric, reach);
                let n_purged = match reach {
                    Reach::Copies => n_twins,
                    Reach::Wide => n_twins.max(1 + (PURGE_FACTOR * survey.usual_count) as usize),
                };
                for (list, count) in [(twins, n_twins), (&mut rows.excluded, n_purged)] {
                    list.extend(near.iter().take(count).map(|&(_, row)| row));
                    list.sort_unstable();
                    list.dedup();
                }
            }
        }
        found
    }

    /// A group for each customer, in an order in which any is about as likely to come first.
    fn in_turn(&self, reach: Reach, found: Vec<&Surroundings>, rng: &mut Rng) -> Groups {
        let &Profiles { n_rows, n_all_rows, team, .. } = self.profiles;
        let log_miss = ln((1.0 - found.len() as f64 / n_all_rows as f64).max(f64::MIN_POSITIVE));
        // For each centre: whether it is an earlier one's twin, and how many twins it has.
        let (mut is_claimed, mut counts) = (vec![false; n_rows], Vec::new());
        for Surroundings { twins, rows } in &found {
            counts.push([
                rows.scored.iter().any(|&row| is_claimed[row as usize]).into(),
                twins.len() as i64,
            ]);
            twins.iter().for_each(|&row| is_claimed[row as usize] = true);
        }
        team.add_up(counts.as_flattened_mut());
        // A customer with many rows is the likelier to hold a centre, so it must wait the longer.
        let mut firsts: Vec<_> =
            counts.into_iter().zip(found).filter(|([is_twin, _], _)| *is_twin == 0).collect();

        let chance = |n_twins: i64| 1.0 - exp(n_twins as f64 * log_miss);
        firsts.sort_by_cached_key(|&([_, n_twins], _)| key::of(rng.unit() * chance(n_twins)));
        let groups =
            with_sizes(firsts.into_iter().map(|(_, each)| each.rows.clone()).collect(), team);
        Groups::new(groups, Grouping::Twins(reach), n_all_rows)
    }
}

fn for_each<T: Send>(
    centres: &[Centre],
    progress: &Progress,
    job: impl Fn(&mut Searcher, &Centre) -> T + Sync,
) -> Result<Vec<T>> {
    let of_one = |searcher: &mut Searcher, centre| progress.check().map(|()| job(searcher, centre));
    centres.par_iter().map_init(Searcher::default, of_one).collect()
}
