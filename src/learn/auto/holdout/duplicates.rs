//! Finding near duplicates: the rows that are far nearer to a query row than its ordinary
//! neighbours are.
//!
//! A query row's k-th nearest neighbour, for a fairly large k, is its *reference*: it stands for an
//! ordinary neighbour. A row is a duplicate if its distance is too small a fraction of the
//! reference's to be chance. That fraction depends on the data's intrinsic dimension, which is
//! estimated.
//!
//! [`DuplicateFinder::new`] surveys each [`Metric`] and [`Radius`] on a few query rows, and keeps
//! the pairs whose duplicates also have similar targets. [`DuplicateFinder::groups`] then makes a
//! group of each query row and its duplicates.

use super::distance::{Metric, Neighbour, Query, Searcher};
use super::groups::{Grouping, Groups, with_total_sizes};
use super::signature::{Signatures, surprisal_of_one_in};
use crate::data::key;
use crate::learn::boosting::HoldOut;
use crate::math::{exp, ln};
use crate::parallel::{map_init, n_threads};
use crate::rng::Rng;
use crate::{Progress, Result};

/// The number of query rows on which each metric is surveyed.
const SURVEY_QUERIES: usize = 200;
/// The intrinsic dimension is estimated from one in this many of those query rows, because each
/// needs more neighbours.
const DIMENSION_QUERIES_DIVISOR: usize = 4;
/// The reference's rank among the neighbours is this share of the rows, within the next two limits.
/// The rank also bounds the size of a group.
const REFERENCE_SHARE: f64 = 0.01;
const MIN_REFERENCE_RANK: usize = 48;
const MAX_REFERENCE_RANK: usize = 200;
/// In a small table the rank is at most one row in this many, so that the reference is still near.
const REFERENCE_RANK_DIVISOR: usize = 8;
/// With fewer numeric columns, [`Metric::CappedValues`] finds nothing that [`Metric::Values`]
/// misses.
const MIN_COLUMNS_FOR_CAP: usize = 3;
/// Under [`Radius::Wide`], a duplicate's distance is at most this fraction of the reference's.
const MAX_WIDE_RATIO: f64 = 0.8;
/// The fraction is lowered until about this many rows would be within it by chance.
const CHANCE_DUPLICATES: f64 = 4.0;
/// The same two limits under [`Radius::Copies`].
const MAX_COPY_RATIO: f64 = 0.35;
const CHANCE_COPIES: f64 = 0.05;
/// Under [`Metric::Codes`] and [`Radius::Wide`], a row is a duplicate if chance would put such a
/// close match among the neighbours for only one query row in this many.
const CODE_MATCH_RARITY: f64 = 8.0;
/// Duplicates can leak only if at least this share of the query rows has any.
const MIN_SHARE_WITH_DUPLICATES: f64 = 0.03;
/// They can leak only if [`DuplicateStats::target_difference`] is below this.
const MAX_TARGET_DIFFERENCE: f64 = 0.7;
/// Copies leak for certain, with no need for the probe, if this share of the query rows has some
/// and their [`DuplicateStats::target_difference`] is below the next constant.
const CERTAIN_SHARE_WITH_COPIES: f64 = 0.6;
const CERTAIN_TARGET_DIFFERENCE: f64 = 0.2;
/// A query row at the edge of a loose group finds few of its duplicates, and one that stays in
/// training is enough to leak. So under [`Radius::Wide`], at least this many times the usual number
/// of duplicates is excluded with each query row.
const EXCLUSION_FACTOR: f64 = 1.5;

/// How far from a row its duplicates may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Radius {
    /// Only copies, exact or nearly so. Few rows are excluded with each scored row, so many rows
    /// can be scored.
    Copies,
    /// Any row that is nearer than chance would make it.
    Wide,
}

impl Radius {
    const ALL: [Self; 2] = [Self::Copies, Self::Wide];
}

/// What the surveyed query rows show about the duplicates under one metric and radius.
#[derive(Clone, Copy, Default)]
struct DuplicateStats {
    /// The share of the query rows that have a duplicate.
    share_with_duplicates: f64,
    /// The root mean square of the number of duplicates on one worker, over the query rows that
    /// have any.
    usual_count: f64,
    /// The mean squared difference between a query row's target and its duplicates' targets,
    /// divided by the same for its other neighbours.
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

/// A metric and a radius whose duplicates can leak.
struct Survey {
    radius: Radius,
    metric: Metric,
    stats: DuplicateStats,
}

/// This worker's rows around one query row.
#[derive(Clone)]
struct Neighbourhood {
    /// The query row and its duplicates.
    duplicates: Vec<u32>,
    /// The query row, which is scored, and the rows that are excluded with it.
    rows: HoldOut,
}

pub(super) struct DuplicateFinder<'a> {
    signatures: &'a Signatures<'a>,
    /// The rank of the reference among a query row's neighbours.
    rank: usize,
    /// The intrinsic dimension under each metric of values: the number of rows within a distance
    /// grows as this power of the distance.
    dimensions: [f64; Metric::ALL.len()],
    /// A row is a duplicate within a radius if any of that radius's metrics here says so.
    surveys: Vec<Survey>,
}

impl<'a> DuplicateFinder<'a> {
    pub fn new(signatures: &'a Signatures, rng: &mut Rng, progress: &Progress) -> Result<Self> {
        let n_rows = signatures.n_all_rows;
        let rank = ((REFERENCE_SHARE * n_rows as f64) as usize)
            .clamp(MIN_REFERENCE_RANK, MAX_REFERENCE_RANK)
            .min(n_rows / REFERENCE_RANK_DIVISOR);
        let mut finder = Self { signatures, rank, dimensions: [1.0; _], surveys: Vec::new() };
        let queries = Query::draw(signatures, SURVEY_QUERIES, rng);
        for (metric, min_columns) in
            [(Metric::Values, 1), (Metric::CappedValues, MIN_COLUMNS_FOR_CAP)]
        {
            if signatures.values.len() >= min_columns {
                let sample = &queries[..queries.len() / DIMENSION_QUERIES_DIVISOR];
                finder.dimensions[metric as usize] =
                    finder.estimate_dimension(sample, metric, progress)?;
                finder.survey(&queries, metric, progress)?;
            }
        }
        finder.survey(&queries, Metric::Codes, progress)?;
        Ok(finder)
    }

    fn surveys(&self, radius: Radius) -> impl Iterator<Item = (Metric, DuplicateStats)> {
        self.surveys
            .iter()
            .filter(move |survey| survey.radius == radius)
            .map(|survey| (survey.metric, survey.stats))
    }

    pub fn copies_surely_leak(&self) -> bool {
        self.surveys(Radius::Copies).any(|(_, stats)| stats.surely_leaks())
    }

    /// The radii whose duplicates may leak. [`Radius::Wide`] is left out if it adds only chance
    /// duplicates to exact copies.
    pub fn suspect_radii(&self) -> Vec<Radius> {
        let mut exact = self.surveys(Radius::Copies).filter(|(metric, _)| *metric == Metric::Codes);
        let explains_all = exact.any(|(_, copies)| {
            let max_count = copies.usual_count + 2.0 * CHANCE_DUPLICATES;
            copies.surely_leaks()
                && self.surveys(Radius::Wide).all(|(_, wide)| wide.usual_count < max_count)
        });
        let is_suspect = |&radius: &Radius| {
            self.surveys(radius).next().is_some() && !(explains_all && radius == Radius::Wide)
        };
        Radius::ALL.into_iter().filter(is_suspect).collect()
    }

    /// Estimates the intrinsic dimension from how much the distance to a neighbour grows when its
    /// rank is multiplied by `GROWTH`.
    fn estimate_dimension(
        &self,
        queries: &[Query],
        metric: Metric,
        progress: &Progress,
    ) -> Result<f64> {
        const GROWTH: usize = 4;
        let log_growths = map_queries(queries, progress, |searcher, query| {
            let near = searcher.nearest(self.signatures, query, metric, GROWTH * self.rank);
            let distance_at = |rank: usize| f64::from(near[rank].distance) + 1.0;
            ln(distance_at(near.len() - 1) / distance_at(near.len() / GROWTH))
        })?;
        let [sum, count] =
            self.signatures.communicator.sum([log_growths.iter().sum(), queries.len() as f64]);
        Ok(ln(GROWTH as f64) / (sum / count))
    }

    /// Measures the duplicates of `queries` under `metric`, and records each radius that can leak.
    fn survey(&mut self, queries: &[Query], metric: Metric, progress: &Progress) -> Result<()> {
        let found = map_queries(queries, progress, |searcher, query| {
            let mut near = searcher.nearest(self.signatures, query, metric, self.rank);
            near.retain(|neighbour| Some(neighbour.row) != query.row);
            let difference = |rows: &[Neighbour]| {
                let targets =
                    rows.iter().map(|neighbour| self.signatures.targets[neighbour.row as usize]);
                targets.map(|y| (y - query.target).powi(2)).sum::<f64>() / rows.len() as f64
            };
            Radius::ALL.map(|radius| {
                let (duplicates, others) =
                    near.split_at(self.count_duplicates(&near, query, metric, radius));
                let squared_count = duplicates.len().pow(2) as f64;
                // These are the query row's terms in the four sums below.
                (!duplicates.is_empty())
                    .then(|| [1.0, squared_count, difference(duplicates), difference(others)])
            })
        })?;
        for (index, radius) in Radius::ALL.into_iter().enumerate() {
            let query_terms = || found.iter().filter_map(|by_radius| by_radius[index]);
            let local = std::array::from_fn(|term| query_terms().map(|terms| terms[term]).sum());
            let [n_with_duplicates, squared_counts, of_duplicates, of_others] =
                self.signatures.communicator.sum(local);
            let stats = DuplicateStats {
                share_with_duplicates: n_with_duplicates / queries.len() as f64,
                usual_count: (squared_counts / n_with_duplicates).sqrt(),
                target_difference: of_duplicates / of_others,
            };
            self.surveys.extend(stats.can_leak().then_some(Survey { radius, metric, stats }));
        }
        Ok(())
    }

    /// How many of a query row's neighbours are its duplicates. `near` is sorted by distance, and
    /// ends with the reference.
    fn count_duplicates(
        &self,
        near: &[Neighbour],
        query: &Query,
        metric: Metric,
        radius: Radius,
    ) -> usize {
        let reference = near.last().map_or(0.0, |neighbour| neighbour.distance.into());
        let (by_chance, max_ratio) = match radius {
            Radius::Copies => (CHANCE_COPIES, MAX_COPY_RATIO),
            Radius::Wide => (CHANCE_DUPLICATES, MAX_WIDE_RATIO),
        };
        let limit = if metric != Metric::Codes {
            reference
                * exp(ln(by_chance / self.rank as f64) / self.dimensions[metric as usize])
                    .min(max_ratio)
        } else {
            let if_all_differ: f64 = query.surprisals.iter().copied().map(f64::from).sum();
            // In a table with few distinct rows, rows are equal by chance. So the codes that match
            // must be rarer than one row in the whole table.
            let beyond_chance =
                if_all_differ - surprisal_of_one_in(self.signatures.n_all_rows as f64);
            beyond_chance.min(match radius {
                // A copy has all the same codes.
                Radius::Copies => reference.min(1.0),
                // Surprisals overstate the evidence of columns that depend on each other, so the
                // limit is set relative to the reference.
                Radius::Wide => {
                    reference - surprisal_of_one_in(CODE_MATCH_RARITY * self.rank as f64)
                }
            })
        };
        near.partition_point(|neighbour| f64::from(neighbour.distance) < limit)
    }

    /// For each of the `radii`, the groups around up to `n_queries` newly drawn query rows.
    pub fn groups(
        &self,
        radii: &[Radius],
        n_queries: usize,
        rng: &mut Rng,
        progress: &Progress,
    ) -> Result<Vec<Groups>> {
        let queries =
            Query::draw(self.signatures, if radii.is_empty() { 0 } else { n_queries }, rng);
        let found = map_queries(&queries, progress, |searcher, query| {
            self.neighbourhoods(searcher, query, radii)
        })?;
        let of_radius = |index: usize| {
            self.shuffled_groups(
                radii[index],
                found.iter().map(|by_radius| &by_radius[index]).collect(),
                rng,
            )
        };
        Ok((0..radii.len()).map(of_radius).collect())
    }

    /// The neighbourhood of a query row within each of the `radii`.
    fn neighbourhoods(
        &self,
        searcher: &mut Searcher,
        query: &Query,
        radii: &[Radius],
    ) -> Vec<Neighbourhood> {
        let query_row = Vec::from_iter(query.row);
        let rows = HoldOut::all_scored(query_row.clone());
        let mut found = vec![Neighbourhood { duplicates: query_row, rows }; radii.len()];
        for metric in Metric::ALL {
            let mut near = None;
            for (&radius, Neighbourhood { duplicates, rows }) in radii.iter().zip(&mut found) {
                let Some((_, stats)) =
                    self.surveys(radius).find(|&(surveyed, _)| surveyed == metric)
                else {
                    continue;
                };
                let near = near.get_or_insert_with(|| {
                    searcher.nearest(self.signatures, query, metric, self.rank)
                });
                let n_duplicates = self.count_duplicates(near, query, metric, radius);
                let n_excluded = match radius {
                    Radius::Copies => n_duplicates,
                    Radius::Wide => {
                        n_duplicates.max(1 + (EXCLUSION_FACTOR * stats.usual_count) as usize)
                    }
                };
                for (list, count) in [(duplicates, n_duplicates), (&mut rows.excluded, n_excluded)]
                {
                    list.extend(near.iter().take(count).map(|neighbour| neighbour.row));
                    list.sort_unstable();
                    list.dedup();
                }
            }
        }
        found
    }

    /// Makes a group of each neighbourhood whose query row is not a duplicate of an earlier one.
    /// They are put in a random order in which a large cluster of duplicates is about as likely to
    /// come first as a small one.
    fn shuffled_groups(&self, radius: Radius, found: Vec<&Neighbourhood>, rng: &mut Rng) -> Groups {
        let &Signatures { n_rows, n_all_rows, communicator, .. } = self.signatures;
        let log_not_drawn =
            ln((1.0 - found.len() as f64 / n_all_rows as f64).max(f64::MIN_POSITIVE));
        // For each query row: whether it is an earlier one's duplicate, and how many duplicates it
        // has.
        let mut counts = Vec::new();
        let mut is_claimed = vec![false; n_rows];
        for Neighbourhood { duplicates, rows } in &found {
            counts.push([
                rows.scored.iter().any(|&row| is_claimed[row as usize]).into(),
                duplicates.len() as i64,
            ]);
            duplicates.iter().for_each(|&row| is_claimed[row as usize] = true);
        }
        communicator.all_reduce_sum(counts.as_flattened_mut());

        let mut distinct: Vec<_> = counts
            .into_iter()
            .zip(found)
            .filter(|([is_duplicate, _], _)| *is_duplicate == 0)
            .collect();

        // A large cluster is more likely to contain a query row. Scaling its random sort key by
        // that probability moves it later, which undoes the bias.
        let chance = |n_duplicates: i64| 1.0 - exp(n_duplicates as f64 * log_not_drawn);
        distinct.sort_by_cached_key(|&([_, n_duplicates], _)| {
            key::of(rng.unit() * chance(n_duplicates))
        });
        let groups = with_total_sizes(
            distinct.into_iter().map(|(_, neighbourhood)| neighbourhood.rows.clone()).collect(),
            communicator,
        );
        Groups::new(groups, Grouping::Duplicates(radius), n_all_rows)
    }
}

/// Runs `job` on each query in parallel, and returns the results in order.
fn map_queries<T: Send>(
    queries: &[Query],
    progress: &Progress,
    job: impl Fn(&mut Searcher, &Query) -> T + Sync,
) -> Result<Vec<T>> {
    let run_job = |searcher: &mut Searcher, query| progress.check().map(|()| job(searcher, query));
    map_init(n_threads(), queries.iter(), run_job).into_iter().collect()
}
