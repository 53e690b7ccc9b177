//! Finding near duplicates: the rows that are far nearer to a query row than its ordinary neighbours are.

use rayon::prelude::*;

use super::distance::{Metric, Query, Searcher};
use super::groups::{Grouping, Groups, with_sizes};
use super::signature::{Signatures, evidence_of_one_in};
use crate::data::key;
use crate::learn::boosting::HoldOut;
use crate::math::{exp, ln};
use crate::rng::Rng;
use crate::{Progress, Result};

/// The query rows on which each metric is tried.
const TRIAL_QUERIES: usize = 200;
/// The *reference* neighbour stands for an ordinary one, so its rank bounds a group's size. The rank
/// is this share of the rows, within these limits and at most an eighth of the rows.
const REFERENCE_SHARE: f64 = 0.01;
const MIN_REFERENCE_RANK: usize = 48;
const MAX_REFERENCE_RANK: usize = 200;
/// A duplicate is nearer than the reference by at least this factor. In few dimensions it must be nearer
/// still, so that about this many rows would be duplicates by chance.
const MAX_RATIO: f64 = 0.8;
const CHANCE_DUPLICATES: f64 = 4.0;
/// The same for a copy.
const MAX_COPY_RATIO: f64 = 0.35;
const CHANCE_COPIES: f64 = 0.05;
/// Equal codes make a duplicate if chance would give them this many times less often than once.
const MARGIN: f64 = 8.0;
/// Duplicates can leak only if this share of the query rows has some, and their targets differ from the
/// query row's by at most this share of what other neighbours' do.
const MIN_SHARE_WITH_DUPLICATES: f64 = 0.03;
const MAX_TARGET_DIFFERENCE: f64 = 0.7;
/// Past these, copies leak for certain.
const CERTAIN_SHARE_WITH_COPIES: f64 = 0.6;
const CERTAIN_TARGET_DIFFERENCE: f64 = 0.2;
/// A query row at the edge of a loose group sees few of its duplicates, and one that stays in training is
/// enough to leak. So every query row takes along this many times the usual number of duplicates.
const PURGE_FACTOR: f64 = 1.5;

/// How far from a row its duplicates may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Radius {
    /// Only copies, exact or nearly so. Few rows leave with each scored one, so many can be scored.
    Copies,
    /// Any row that is nearer than chance would make it.
    Wide,
}

impl Radius {
    const ALL: [Self; 2] = [Self::Copies, Self::Wide];
}

/// Distances and rows, nearest first.
type Neighbours = Vec<(u16, u32)>;

/// What the tried query rows show of the duplicates within some radius.
#[derive(Clone, Copy, Default)]
struct DuplicateStats {
    share_with_duplicates: f64,
    /// The root mean square of the duplicates that this process has of those query rows.
    usual_count: f64,
    /// The duplicates' squared difference from the query row's target, as a share of other neighbours'.
    target_difference: f64,
}

impl DuplicateStats {
    fn surely_leaks(self) -> bool {
        self.share_with_duplicates >= CERTAIN_SHARE_WITH_COPIES
            && self.target_difference < CERTAIN_TARGET_DIFFERENCE
    }

    fn can_leak(self) -> bool {
        self.share_with_duplicates >= MIN_SHARE_WITH_DUPLICATES
            && self.target_difference < MAX_TARGET_DIFFERENCE
    }
}

/// The rows around one query row, among this process's.
#[derive(Clone)]
struct Neighbourhood {
    /// With the query row itself.
    duplicates: Vec<u32>,
    rows: HoldOut,
}

pub(super) struct DuplicateFinder<'a> {
    signatures: &'a Signatures<'a>,
    rank: usize,
    /// For each metric of values: the rows within a distance grow as this power of it.
    dimensions: [f64; Metric::ALL.len()],
    /// Those that can leak. A row is a duplicate if it is one by any metric.
    surveys: Vec<(Radius, Metric, DuplicateStats)>,
}

impl<'a> DuplicateFinder<'a> {
    pub fn new(signatures: &'a Signatures, rng: &mut Rng, progress: &Progress) -> Result<Self> {
        let n_rows = signatures.n_all_rows;
        let rank = ((REFERENCE_SHARE * n_rows as f64) as usize)
            .clamp(MIN_REFERENCE_RANK, MAX_REFERENCE_RANK)
            .min(n_rows / 8);
        let mut finder = Self { signatures, rank, dimensions: [1.0; _], surveys: Vec::new() };
        let queries = Query::draw(signatures, TRIAL_QUERIES, rng);
        // A cap changes nothing that matters in one or two columns.
        for (metric, min_columns) in [(Metric::Values, 1), (Metric::CappedValues, 3)] {
            if signatures.values.len() >= min_columns {
                let some = &queries[..queries.len() / 4];
                finder.dimensions[metric as usize] =
                    finder.estimate_dimension(some, metric, progress)?;
                finder.survey(&queries, metric, progress)?;
            }
        }
        finder.survey(&queries, Metric::Codes, progress)?;
        Ok(finder)
    }

    fn surveys(&self, radius: Radius) -> impl Iterator<Item = (Metric, DuplicateStats)> {
        self.surveys
            .iter()
            .filter(move |each| each.0 == radius)
            .map(|&(_, metric, survey)| (metric, survey))
    }

    pub fn copies_surely_leak(&self) -> bool {
        self.surveys(Radius::Copies).any(|(_, survey)| survey.surely_leaks())
    }

    /// The radii that may leak. A wide one is of no use if it adds only chance duplicates to exact copies.
    pub fn suspect_radii(&self) -> Vec<Radius> {
        let mut exact = self.surveys(Radius::Copies).filter(|(metric, _)| *metric == Metric::Codes);
        let explains_all = exact.any(|(_, copies)| {
            let most = copies.usual_count + 2.0 * CHANCE_DUPLICATES;
            copies.surely_leaks()
                && self.surveys(Radius::Wide).all(|(_, wide)| wide.usual_count < most)
        });
        let is_suspect = |&radius: &Radius| {
            self.surveys(radius).next().is_some() && !(explains_all && radius == Radius::Wide)
        };
        Radius::ALL.into_iter().filter(is_suspect).collect()
    }

    fn estimate_dimension(
        &self,
        queries: &[Query],
        metric: Metric,
        progress: &Progress,
    ) -> Result<f64> {
        const GROWTH: usize = 4;
        let log_growths = for_each(queries, progress, |searcher, query| {
            let near = searcher.nearest(self.signatures, query, metric, GROWTH * self.rank);
            let at = |rank: usize| f64::from(near[rank].0) + 1.0;
            ln(at(near.len() - 1) / at(near.len() / GROWTH))
        })?;
        let [sum, count] =
            self.signatures.communicator.sum([log_growths.iter().sum(), queries.len() as f64]);
        Ok(ln(GROWTH as f64) / (sum / count))
    }

    fn survey(&mut self, queries: &[Query], metric: Metric, progress: &Progress) -> Result<()> {
        let found = for_each(queries, progress, |searcher, query| {
            let mut near = searcher.nearest(self.signatures, query, metric, self.rank);
            near.retain(|&(_, row)| Some(row) != query.row);
            let difference = |rows: &[(u16, u32)]| {
                let targets = rows.iter().map(|&(_, row)| self.signatures.targets[row as usize]);
                targets.map(|y| (y - query.target).powi(2)).sum::<f64>() / rows.len() as f64
            };
            Radius::ALL.map(|radius| {
                let (duplicates, others) =
                    near.split_at(self.count_duplicates(&near, query, metric, radius));
                let squared_count = duplicates.len().pow(2) as f64;
                (!duplicates.is_empty())
                    .then(|| [1.0, squared_count, difference(duplicates), difference(others)])
            })
        })?;
        for (index, radius) in Radius::ALL.into_iter().enumerate() {
            let of_queries = || found.iter().filter_map(|each| each[index]);
            let own = std::array::from_fn(|sum| of_queries().map(|each| each[sum]).sum());
            let [n_with_duplicates, squared_counts, of_duplicates, of_others] =
                self.signatures.communicator.sum(own);
            let survey = DuplicateStats {
                share_with_duplicates: n_with_duplicates / queries.len() as f64,
                usual_count: (squared_counts / n_with_duplicates).sqrt(),
                target_difference: of_duplicates / of_others,
            };
            self.surveys.extend(survey.can_leak().then_some((radius, metric, survey)));
        }
        Ok(())
    }

    /// How many of a query row's neighbours, which end with the reference, are its duplicates.
    fn count_duplicates(
        &self,
        near: &Neighbours,
        query: &Query,
        metric: Metric,
        radius: Radius,
    ) -> usize {
        let reference = near.last().map_or(0.0, |&(distance, _)| distance.into());
        let (by_chance, max_ratio) = match radius {
            Radius::Copies => (CHANCE_COPIES, MAX_COPY_RATIO),
            Radius::Wide => (CHANCE_DUPLICATES, MAX_RATIO),
        };
        let limit = if metric != Metric::Codes {
            reference
                * exp(ln(by_chance / self.rank as f64) / self.dimensions[metric as usize])
                    .min(max_ratio)
        } else {
            let if_all_differ: f64 = query.surprisals.iter().copied().map(f64::from).sum();
            // In a table with few distinct rows, equal rows are chance.
            let beyond_chance =
                if_all_differ - evidence_of_one_in(self.signatures.n_all_rows as f64);
            beyond_chance.min(match radius {
                // A copy has all the same codes.
                Radius::Copies => reference.min(1.0),
                // Columns may depend on each other, so ordinary neighbours set the standard.
                Radius::Wide => reference - evidence_of_one_in(MARGIN * self.rank as f64),
            })
        };
        near.partition_point(|&(distance, _)| f64::from(distance) < limit)
    }

    /// For each of the `radii`, groups around up to so many query rows.
    pub fn groups(
        &self,
        radii: &[Radius],
        n_queries: usize,
        rng: &mut Rng,
        progress: &Progress,
    ) -> Result<Vec<Groups>> {
        let queries =
            Query::draw(self.signatures, if radii.is_empty() { 0 } else { n_queries }, rng);
        let found =
            for_each(&queries, progress, |searcher, query| self.around(searcher, query, radii))?;
        let of_radius = |index: usize| {
            self.in_turn(radii[index], found.iter().map(|each| &each[index]).collect(), rng)
        };
        Ok((0..radii.len()).map(of_radius).collect())
    }

    fn around(
        &self,
        searcher: &mut Searcher,
        query: &Query,
        radii: &[Radius],
    ) -> Vec<Neighbourhood> {
        let own = Vec::from_iter(query.row);
        let rows = HoldOut::all_scored(own.clone());
        let mut found = vec![Neighbourhood { duplicates: own, rows }; radii.len()];
        for metric in Metric::ALL {
            let mut near = None;
            for (&radius, Neighbourhood { duplicates, rows }) in radii.iter().zip(&mut found) {
                let Some((_, survey)) = self.surveys(radius).find(|each| each.0 == metric) else {
                    continue;
                };
                let near = near.get_or_insert_with(|| {
                    searcher.nearest(self.signatures, query, metric, self.rank)
                });
                let n_duplicates = self.count_duplicates(near, query, metric, radius);
                let n_purged = match radius {
                    Radius::Copies => n_duplicates,
                    Radius::Wide => {
                        n_duplicates.max(1 + (PURGE_FACTOR * survey.usual_count) as usize)
                    }
                };
                for (list, count) in [(duplicates, n_duplicates), (&mut rows.excluded, n_purged)] {
                    list.extend(near.iter().take(count).map(|&(_, row)| row));
                    list.sort_unstable();
                    list.dedup();
                }
            }
        }
        found
    }

    /// A group for each customer, in an order in which any is about as likely to come first.
    fn in_turn(&self, radius: Radius, found: Vec<&Neighbourhood>, rng: &mut Rng) -> Groups {
        let &Signatures { n_rows, n_all_rows, communicator, .. } = self.signatures;
        let log_miss = ln((1.0 - found.len() as f64 / n_all_rows as f64).max(f64::MIN_POSITIVE));
        // For each query row: whether it is an earlier one's duplicate, and how many duplicates it has.
        let (mut is_claimed, mut counts) = (vec![false; n_rows], Vec::new());
        for Neighbourhood { duplicates, rows } in &found {
            counts.push([
                rows.scored.iter().any(|&row| is_claimed[row as usize]).into(),
                duplicates.len() as i64,
            ]);
            duplicates.iter().for_each(|&row| is_claimed[row as usize] = true);
        }
        communicator.all_reduce_sum(counts.as_flattened_mut());
        // A customer with many rows is the likelier to hold a query row, so it must wait the longer.
        let mut firsts: Vec<_> = counts
            .into_iter()
            .zip(found)
            .filter(|([is_duplicate, _], _)| *is_duplicate == 0)
            .collect();

        let chance = |n_duplicates: i64| 1.0 - exp(n_duplicates as f64 * log_miss);
        firsts.sort_by_cached_key(|&([_, n_duplicates], _)| {
            key::of(rng.unit() * chance(n_duplicates))
        });
        let groups = with_sizes(
            firsts.into_iter().map(|(_, each)| each.rows.clone()).collect(),
            communicator,
        );
        Groups::new(groups, Grouping::Duplicates(radius), n_all_rows)
    }
}

fn for_each<T: Send>(
    queries: &[Query],
    progress: &Progress,
    job: impl Fn(&mut Searcher, &Query) -> T + Sync,
) -> Result<Vec<T>> {
    let of_one = |searcher: &mut Searcher, query| progress.check().map(|()| job(searcher, query));
    queries.par_iter().map_init(Searcher::default, of_one).collect()
}
