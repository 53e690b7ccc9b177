//! Row signatures: each row reduced to a few dozen bytes, so that distances between rows are cheap.
//!
//! A signature has *codes*, which tell whether two rows agree in a column, and standardised
//! *values*, which tell how far apart they are in a numeric column.

use std::hash::{BuildHasher, Hash};

use foldhash::quality::FixedState;

use crate::data::{Column, Dataset, Table, Target};
use crate::math::ln;
use crate::parallel::Communicator;

/// The most columns that get their own codes. More would add time and little evidence.
const MAX_COLUMNS: usize = 32;
/// The other columns are hashed together into this many codes.
const HASH_BYTES: usize = 3;
/// A numeric column with fewer bins gets codes but no values.
const MIN_BINS_FOR_VALUES: usize = 9;
/// This share of the values at either end is clipped before they are standardised.
const CLIPPED_SHARE: f64 = 0.01;
/// One standard deviation is this much in a value's byte. More would resolve smaller differences,
/// and saturate sooner.
pub(super) const UNITS_PER_DEVIATION: f64 = 24.0;
/// Surprisals are stored as integers, with this many units for each bit of information.
const UNITS_PER_BIT: f64 = 4.0;
/// Columns whose largest code is at least this count as equally informative, since a byte holds
/// about that many codes.
const MAX_RANKED_CODE: i32 = 254;

/// The signatures of this worker's rows, stored by column.
pub(super) struct Signatures<'a> {
    pub n_rows: usize,
    /// The number of rows over all workers.
    pub n_all_rows: usize,
    /// For each column, each row's bin or level. A category with many levels takes two columns.
    pub codes: Vec<Vec<u8>>,
    /// For each column of `codes` and each code, its surprisal: minus the log of its frequency.
    pub surprisals: Vec<[u8; 256]>,
    /// For each numeric column with enough bins, each row's standardised value.
    pub values: Vec<Vec<u8>>,
    /// Each row's target, as simplified by [`super::probe::targets`].
    pub targets: Vec<f64>,
    pub communicator: Communicator<'a>,
}

impl<'a> Signatures<'a> {
    pub fn new(data: &Dataset<'a>, table: &Table, targets: Vec<f64>) -> Self {
        let (n_rows, communicator) = (table.n_rows, data.communicator);
        // Columns with many values tell rows apart best.
        let mut columns: Vec<_> = table.columns.iter().collect();
        columns
            .sort_by_key(|column| (column.sparse.is_some(), -column.max_code.min(MAX_RANKED_CODE)));
        let (kept, others) = columns.split_at(columns.len().min(MAX_COLUMNS));
        let bytes = |column: &&Column| match column.max_code {
            ..256 => column.bytes(n_rows)[..n_rows].to_vec(),
            _ => (0..n_rows).map(|row| table.code(column, row) as u8).collect(),
        };
        let mut codes: Vec<Vec<u8>> = kept.iter().map(bytes).collect();

        for column in kept.iter().filter(|column| column.has_many_levels()) {
            codes.push((0..n_rows).map(|row| (table.code(column, row) >> 8) as u8).collect());
        }
        // Equal numeric targets are evidence of duplicates too. Equal classes are weak evidence,
        // and would bias the test of whether duplicates share a class more often than other
        // neighbours do.
        if matches!(data.target, Target::Numbers(_)) {
            codes.push(targets.iter().map(|target| hash(target.to_bits()) as u8).collect());
        }
        if !others.is_empty() {
            let hashes = row_hashes(table, others);
            let byte = |index: usize| hashes.iter().map(|sum| sum.to_le_bytes()[index]).collect();
            codes.extend((0..HASH_BYTES).map(byte));
        }
        let mut counts = vec![[0; 256]; codes.len()];
        for (counts, codes) in counts.iter_mut().zip(&codes) {
            codes.iter().for_each(|&code| counts[usize::from(code)] += 1);
        }
        communicator.all_reduce_sum(counts.as_flattened_mut());
        let n_all_rows = counts[0].iter().sum::<i64>() as usize;
        let surprisal =
            |count: i64| surprisal_of_one_in(n_all_rows as f64 / count.max(1) as f64) as u8;
        let coded_columns = kept.iter().zip(&codes).zip(&counts);
        let values = coded_columns
            .filter(|((column, _), _)| column.edges.len() >= MIN_BINS_FOR_VALUES)
            .map(|((column, codes), counts)| {
                let values = standardised(&column.edges, counts);
                codes.iter().map(|&code| values[usize::from(code)]).collect()
            })
            .collect();
        let surprisals = counts.iter().map(|counts| counts.map(surprisal)).collect();
        Self { n_rows, n_all_rows, codes, surprisals, values, targets, communicator }
    }
}

/// The surprisal of an event with probability 1 / `count`, in the units of [`UNITS_PER_BIT`].
pub(super) fn surprisal_of_one_in(count: f64) -> f64 {
    ln(count) / std::f64::consts::LN_2 * UNITS_PER_BIT
}

fn hash(item: impl Hash) -> u64 {
    FixedState::default().hash_one(item)
}

/// A hash of each row's codes in these columns.
fn row_hashes(table: &Table, columns: &[&Column]) -> Vec<u64> {
    let mut hashes = vec![0u64; table.n_rows];
    for (index, column) in columns.iter().enumerate() {
        let mut add =
            |row: usize, code: i32| hashes[row] ^= hash((index as u64) << 32 | code as u64);
        match &column.sparse {
            Some(sparse) => sparse.others.iter().for_each(|&(row, code)| add(row as usize, code)),
            None => (0..table.n_rows).for_each(|row| add(row, table.code(column, row))),
        }
    }
    hashes
}

/// For each bin, its standardised value as a byte. A missing value counts as the mean.
fn standardised(edges: &[f64], counts: &[i64; 256]) -> [u8; 256] {
    let (n_bins, counts) = (edges.len(), &counts[..edges.len()]);
    let total = counts.iter().sum::<i64>().max(1) as f64;
    let bin_at = |share: f64| {
        let mut below = 0;
        let reaches = |&count: &i64| {
            below += count;
            below as f64 >= share * total
        };
        counts.iter().position(reaches).unwrap_or(0)
    };
    let (first, last) = (bin_at(CLIPPED_SHARE), bin_at(1.0 - CLIPPED_SHARE));
    // Half of a bin's midpoint, which keeps the difference of any two finite. The first and the
    // last bin use their one finite edge.
    let middle = |bin: usize| edges[bin.max(1) - 1] / 4.0 + edges[bin.min(n_bins - 2)] / 4.0;
    let span = (middle(last) - middle(first)).max(f64::MIN_POSITIVE);
    let value = |bin: usize| (middle(bin.clamp(first, last)) - middle(first)) / span;
    let mean_of = |of: &dyn Fn(f64) -> f64| {
        (0..n_bins).map(|bin| counts[bin] as f64 * of(value(bin))).sum::<f64>() / total
    };
    let mean = mean_of(&|value| value);
    let deviation = mean_of(&|value| (value - mean).powi(2)).sqrt();
    std::array::from_fn(|bin| {
        let value = if bin < n_bins { value(bin) } else { mean };
        (value / deviation * UNITS_PER_DEVIATION) as u8
    })
}
