//! A byte for each row in each of a few columns, from which rows are compared.

use std::hash::{BuildHasher, Hash};

use foldhash::quality::FixedState;

use crate::data::{Column, Dataset, Table, Target};
use crate::math::ln;
use crate::parallel::Communicator;

/// More columns add time and little evidence.
const MAX_COLUMNS: usize = 32;
/// A hash of the columns that were left out takes this many more.
const HASH_BYTES: usize = 3;
/// A numeric column with fewer values tells only whether two rows agree.
const MIN_GRADED_BINS: usize = 9;
/// Values are clipped at this share from either end, and then standardised.
const CLIPPED_SHARE: f64 = 0.01;
pub(super) const UNITS_PER_DEVIATION: f64 = 24.0;
/// Evidence is counted in this many units for each bit.
const UNITS_PER_BIT: f64 = 4.0;

pub(super) struct Signatures<'a> {
    pub n_rows: usize,
    /// Over all workers.
    pub n_all_rows: usize,
    /// Each column's bins or levels. A category of many levels takes two.
    pub codes: Vec<Vec<u8>>,
    /// For each of those columns and each code: how surprising it is that a row has it.
    pub surprisals: Vec<[u8; 256]>,
    /// The standardised values of the numeric columns that have many.
    pub values: Vec<Vec<u8>>,
    pub targets: Vec<f64>,
    pub communicator: Communicator<'a>,
}

impl<'a> Signatures<'a> {
    pub fn new(data: &Dataset<'a>, table: &Table, targets: Vec<f64>) -> Self {
        let (n_rows, communicator) = (table.n_rows, data.communicator);
        // Columns with many values tell rows apart best.
        let mut columns: Vec<_> = table.columns.iter().collect();
        columns.sort_by_key(|column| (column.sparse.is_some(), -column.largest.min(254)));
        let (kept, others) = columns.split_at(columns.len().min(MAX_COLUMNS));
        let bytes = |column: &&Column| match column.largest {
            ..256 => column.bytes(n_rows)[..n_rows].to_vec(),
            _ => (0..n_rows).map(|row| table.code(column, row) as u8).collect(),
        };
        let mut codes: Vec<Vec<u8>> = kept.iter().map(bytes).collect();

        for column in kept.iter().filter(|column| column.has_many_levels()) {
            codes.push((0..n_rows).map(|row| (table.code(column, row) >> 8) as u8).collect());
        }
        // Equal numeric targets are evidence too. Equal classes are little, and would hide whether
        // duplicates' classes are any more alike than other neighbours'.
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
            |count: i64| evidence_of_one_in(n_all_rows as f64 / count.max(1) as f64) as u8;
        let graded = kept.iter().zip(&codes).zip(&counts);
        let values = graded
            .filter(|((column, _), _)| column.edges.len() >= MIN_GRADED_BINS)
            .map(|((column, codes), counts)| {
                let values = standardised(&column.edges, counts);
                codes.iter().map(|&code| values[usize::from(code)]).collect()
            })
            .collect();
        let surprisals = counts.iter().map(|counts| counts.map(surprisal)).collect();
        Self { n_rows, n_all_rows, codes, surprisals, values, targets, communicator }
    }
}

/// The surprisal of an event with such odds.
pub(super) fn evidence_of_one_in(count: f64) -> f64 {
    ln(count) / std::f64::consts::LN_2 * UNITS_PER_BIT
}

fn hash(item: impl Hash) -> u64 {
    FixedState::default().hash_one(item)
}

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

/// For each bin, its value as a byte. A missing value counts as the mean.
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
    // The outermost bins have one edge. Quarters keep the differences of any floats finite.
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
