//! Nearest neighbours by brute force: the distances from a query row to all other rows' signatures.

use super::signature::{Signatures, UNITS_PER_DEVIATION};
use crate::rng::Rng;
use crate::simd::with_simd;

/// Distances are summed for this many rows at a time, so that the sums stay in the L1 cache.
const BLOCK: usize = 2048;
/// The minimum is kept for each run of this many distances, so that most runs can be skipped in the
/// search for the nearest rows.
const RUN: usize = 32;
/// Under [`Metric::CappedValues`], a column adds at most 0.4 standard deviations.
const CAP: u8 = (0.4 * UNITS_PER_DEVIATION) as u8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Metric {
    /// The sum of the differences of standardised values. It finds noisy copies.
    Values,
    /// The same with each difference capped. It finds rows that are close in some columns only.
    CappedValues,
    /// The sum of the surprisals of the query row's codes, over the columns in which a row differs
    /// from it. It finds rows that agree in some columns, however much they differ in others.
    Codes,
}

impl Metric {
    pub const ALL: [Self; 3] = [Self::Values, Self::CappedValues, Self::Codes];
}

/// The signature of a row whose neighbours are sought. Every worker has a copy.
pub(super) struct Query {
    codes: Vec<u8>,
    values: Vec<u8>,
    /// The surprisal of each of `codes`.
    pub surprisals: Vec<u8>,
    pub target: f64,
    /// The row's index on the worker that holds it, and `None` on the others.
    pub row: Option<u32>,
}

impl Query {
    /// Draws up to `max_queries` distinct rows from all workers' rows. Every worker gets the same
    /// queries in the same random order.
    pub fn draw(signatures: &Signatures, max_queries: usize, rng: &mut Rng) -> Vec<Self> {
        let Signatures { n_rows, n_all_rows, codes, values, targets, communicator, .. } =
            signatures;
        // The rows are divided into equal ranges, and one query is drawn from each.
        let n_queries = max_queries.min(*n_all_rows);
        let start = |index: usize| index * n_all_rows / n_queries;
        let draw = |index| (start(index) + rng.below(start(index + 1) - start(index))) as u32;
        let drawn: Vec<_> = (0..n_queries).map(draw).collect();
        let first = communicator.rows_before(*n_rows) as u32;
        let local_row = |row: u32| row.checked_sub(first).filter(|&row| (row as usize) < *n_rows);
        let rows: Vec<_> = rng.shuffled(&drawn).into_iter().map(local_row).collect();
        // Each worker fills in the query rows that it holds and leaves zeros for the others, so
        // summing over the workers shares all of them.
        let width = 1 + codes.len() + values.len();
        let mut numbers = vec![0; n_queries * width];
        for (numbers, row) in numbers.chunks_mut(width).zip(&rows) {
            let Some(row) = row.map(|row| row as usize) else { continue };
            numbers[0] = targets[row].to_bits() as i64;
            let columns = codes.iter().chain(values);
            numbers[1..]
                .iter_mut()
                .zip(columns)
                .for_each(|(byte, column)| *byte = column[row].into());
        }
        communicator.all_reduce_sum(&mut numbers);
        let query = |(numbers, row): (&[i64], _)| {
            let mut query_codes: Vec<_> = numbers[1..].iter().map(|&byte| byte as u8).collect();
            let values = query_codes.split_off(codes.len());
            let columns = signatures.surprisals.iter().zip(&query_codes);
            let surprisals =
                columns.map(|(of_column, &code)| of_column[usize::from(code)]).collect();
            let target = f64::from_bits(numbers[0] as u64);
            Self { codes: query_codes, values, surprisals, target, row }
        };
        numbers.chunks(width).zip(rows).map(query).collect()
    }
}

/// A row of this worker, and its distance from a query row. Neighbours sort by distance first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Neighbour {
    pub distance: u16,
    pub row: u32,
}

/// One thread's workspace for finding neighbours.
#[derive(Default)]
pub(super) struct Searcher {
    distances: Vec<u16>,
    /// The smallest distance in each run of [`RUN`] rows.
    minima: Vec<u16>,
    /// A copy of `minima` or `distances`, which selection may reorder.
    ranked: Vec<u16>,
}

impl Searcher {
    /// This worker's `count` rows that are nearest to `query`, nearest first. Ties go to the
    /// earlier row.
    pub fn nearest(
        &mut self,
        signatures: &Signatures,
        query: &Query,
        metric: Metric,
        count: usize,
    ) -> Vec<Neighbour> {
        with_simd!(_simd => self.measure(signatures, query, metric));
        let Self { distances, minima, ranked } = self;
        // The `count`-th smallest minimum is a limit within which there are at least `count` rows,
        // and seldom many more.
        ranked.clone_from(if minima.len() > 2 * count { minima } else { distances });
        let rank = count.min(ranked.len() - 1);
        let limit = *ranked.select_nth_unstable(rank).1;
        let mut near = Vec::new();
        for (run, _) in minima.iter().enumerate().filter(|(_, least)| **least <= limit) {
            let rows = distances[run * RUN..].iter().copied().zip((run * RUN) as u32..).take(RUN);
            let within_limit = rows.filter(|(distance, _)| *distance <= limit);
            near.extend(within_limit.map(|(distance, row)| Neighbour { distance, row }));
        }
        if near.len() > count {
            near.select_nth_unstable(count);
            near.truncate(count);
        }
        near.sort_unstable();
        near
    }

    /// Fills `distances` and `minima`.
    #[inline(always)]
    fn measure(&mut self, signatures: &Signatures, query: &Query, metric: Metric) {
        self.distances.clear();
        self.distances.resize(signatures.n_rows, 0);
        self.minima.clear();
        for (first, sums) in (0..).step_by(BLOCK).zip(self.distances.chunks_mut(BLOCK)) {
            if metric != Metric::Codes {
                let cap = if metric == Metric::Values { u8::MAX } else { CAP };
                for (column, &of_query) in signatures.values.iter().zip(&query.values) {
                    for (sum, &value) in sums.iter_mut().zip(&column[first..]) {
                        *sum += u16::from((value.max(of_query) - value.min(of_query)).min(cap));
                    }
                }
            } else {
                let query_codes = query.codes.iter().zip(&query.surprisals);
                for (column, (&of_query, &surprisal)) in signatures.codes.iter().zip(query_codes) {
                    for (sum, &code) in sums.iter_mut().zip(&column[first..]) {
                        *sum += u16::from(if code == of_query { 0 } else { surprisal });
                    }
                }
            }
            let (runs, rest) = sums.as_chunks::<RUN>();
            for run in runs {
                self.minima.push(run.iter().fold(u16::MAX, |least, &distance| least.min(distance)));
            }
            self.minima.extend(rest.iter().min());
        }
    }
}
