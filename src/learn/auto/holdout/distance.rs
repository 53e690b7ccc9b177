//! The distances from a query row to all others.

use super::signature::{Signatures, UNITS_PER_DEVIATION};
use crate::rng::Rng;
use crate::simd::with_simd;

/// Distances are summed for this many rows at a time, which stay in the first cache.
const BLOCK: usize = 2048;
/// Distances are filtered in runs of this many, most of which have none that is small.
const RUN: usize = 32;
/// Under [`Metric::CappedValues`], a column adds at most 0.4 standard deviations.
const CAP: u8 = (0.4 * UNITS_PER_DEVIATION) as u8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Metric {
    /// The sum of the differences of standardised values. It finds noisy copies.
    Values,
    /// The same with each difference capped. It finds rows that are close in some columns only.
    CappedValues,
    /// The surprisal of the query row's codes that a row lacks. It finds rows that agree in some
    /// columns, however much they differ in others.
    Codes,
}

impl Metric {
    pub const ALL: [Self; 3] = [Self::Values, Self::CappedValues, Self::Codes];
}

pub(super) struct Query {
    codes: Vec<u8>,
    values: Vec<u8>,
    /// Of each of its codes.
    pub surprisals: Vec<u8>,
    pub target: f64,
    /// Present in the process that has it.
    pub row: Option<u32>,
}

impl Query {
    /// Distinct rows of all workers, which every process gets in the same random order.
    pub fn draw(signatures: &Signatures, most: usize, rng: &mut Rng) -> Vec<Self> {
        let Signatures { n_rows, n_all_rows, codes, values, targets, communicator, .. } =
            signatures;
        // One from each of as many equal runs of rows.
        let n_queries = most.min(*n_all_rows);
        let start = |index: usize| index * n_all_rows / n_queries;
        let draw = |index| (start(index) + rng.below(start(index + 1) - start(index))) as u32;
        let drawn: Vec<_> = (0..n_queries).map(draw).collect();
        let first = communicator.rows_before(*n_rows) as u32;
        let own = |row: u32| row.checked_sub(first).filter(|&row| (row as usize) < *n_rows);
        let rows: Vec<_> = rng.shuffled(&drawn).into_iter().map(own).collect();
        // Each query row's numbers are zero in every process but its own.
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
            let mut own_codes: Vec<_> = numbers[1..].iter().map(|&byte| byte as u8).collect();
            let values = own_codes.split_off(codes.len());
            let columns = signatures.surprisals.iter().zip(&own_codes);
            let surprisals =
                columns.map(|(of_column, &code)| of_column[usize::from(code)]).collect();
            let target = f64::from_bits(numbers[0] as u64);
            Self { codes: own_codes, values, surprisals, target, row }
        };
        numbers.chunks(width).zip(rows).map(query).collect()
    }
}

/// One thread's buffers.
#[derive(Default)]
pub(super) struct Searcher {
    distances: Vec<u16>,
    minima: Vec<u16>,
    ranked: Vec<u16>,
}

impl Searcher {
    /// The distance and the number of this process's `count` rows nearest to `query`, nearest
    /// first. Of equally near rows it takes the first.
    pub fn nearest(
        &mut self,
        signatures: &Signatures,
        query: &Query,
        metric: Metric,
        count: usize,
    ) -> Vec<(u16, u32)> {
        with_simd!(_simd => self.measure(signatures, query, metric));
        let Self { distances, minima, ranked } = self;
        // At least `count` rows are as near as the minimum of that rank, and seldom many more.
        ranked.clone_from(if minima.len() > 2 * count { minima } else { distances });
        let rank = count.min(ranked.len() - 1);
        let limit = *ranked.select_nth_unstable(rank).1;
        let mut near = Vec::new();
        for (run, _) in minima.iter().enumerate().filter(|(_, least)| **least <= limit) {
            let rows = distances[run * RUN..].iter().copied().zip((run * RUN) as u32..).take(RUN);
            near.extend(rows.filter(|(distance, _)| *distance <= limit));
        }
        if near.len() > count {
            near.select_nth_unstable(count);
            near.truncate(count);
        }
        near.sort_unstable();
        near
    }

    #[inline(always)]
    fn measure(&mut self, signatures: &Signatures, query: &Query, metric: Metric) {
        self.distances.clear();
        self.distances.resize(signatures.n_rows, 0);
        self.minima.clear();
        for (first, sums) in (0..).step_by(BLOCK).zip(self.distances.chunks_mut(BLOCK)) {
            if metric != Metric::Codes {
                let cap = if metric == Metric::Values { u8::MAX } else { CAP };
                for (column, &own) in signatures.values.iter().zip(&query.values) {
                    for (sum, &value) in sums.iter_mut().zip(&column[first..]) {
                        *sum += u16::from((value.max(own) - value.min(own)).min(cap));
                    }
                }
            } else {
                let own = query.codes.iter().zip(&query.surprisals);
                for (column, (&own, &surprisal)) in signatures.codes.iter().zip(own) {
                    for (sum, &code) in sums.iter_mut().zip(&column[first..]) {
                        *sum += u16::from(if code == own { 0 } else { surprisal });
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
