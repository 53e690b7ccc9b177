//! Detecting rows whose order carries information, as in a time series or a table sorted by
//! customer, and grouping them into runs.

use super::signature::Signatures;
use super::{Grouping, Groups};
use crate::data::{Dataset, Table, Target, key};
use crate::learn::boosting::Differences;
use crate::parallel::Communicator;
use crate::rng::Rng;

/// The most pairs of adjacent rows that are compared.
const MAX_PAIRS: usize = 4096;
/// Adjacent rows count as alike if they are closer than random pairs by this many standard errors.
/// It is high because every column is tested.
const MIN_Z_SCORE: f64 = 5.0;
/// The number of runs. A hold-out takes whole runs, so its size can be set to within one per cent.
const N_RUNS: usize = 100;
/// A date feature needs this many bins, or its last would be too large a share of the rows to hold
/// out.
const MIN_PERIODS: usize = 4;

/// A table counts as sorted by class if it has at most this many runs of equal labels for each
/// class, which allows for two sorted tables that were concatenated.
const MAX_RUNS_PER_CLASS: usize = 2;

/// A sample of rows, each listed with the row before it in some order and with a random row.
struct Pairs<'a> {
    rows: Vec<[usize; 3]>,
    communicator: Communicator<'a>,
}

impl<'a> Pairs<'a> {
    fn new(order: &[u32], rng: &Rng, communicator: Communicator<'a>) -> Self {
        // Each worker has different rows, so its draws must not advance the stream that all share.
        let mut rng = rng.child(0);
        let stride = order.len().div_ceil(MAX_PAIRS).max(1);
        let triple = |index: usize| {
            [index, index - 1, rng.below(order.len())].map(|position| order[position] as usize)
        };
        Self { rows: (1..order.len()).step_by(stride).map(triple).collect(), communicator }
    }

    /// Whether adjacent rows are significantly closer in `value` than random pairs of rows are.
    fn are_alike(&self, value: impl Fn(usize) -> f64) -> bool {
        let closer = self.rows.iter().map(|rows| {
            let [current, previous, random] = rows.map(&value);
            (current - random).abs() - (current - previous).abs()
        });
        Differences::of(closer, self.communicator).z_score() > MIN_Z_SCORE
    }
}

/// Divides the table into equal runs of rows. `None` unless adjacent rows are alike in the target
/// or in some column.
pub(super) fn runs(
    data: &Dataset,
    table: &Table,
    signatures: &Signatures,
    rng: &Rng,
) -> Option<Groups> {
    let rows: Vec<_> = (0..table.n_rows as u32).collect();
    let pairs = Pairs::new(&rows, rng, data.communicator);
    let mut columns = signatures.codes.iter();
    if !pairs.are_alike(|row| signatures.targets[row])
        && !columns.any(|codes| pairs.are_alike(|row| codes[row].into()))
    {
        return None;
    }
    let strata = strata(data, table)?;
    let mut counts = vec![0; strata.iter().max().map_or(0, |&last| last as usize + 1)];
    strata.iter().for_each(|&stratum| counts[stratum as usize] += 1);
    let mut rows_left = counts.clone();
    let with_run = |(row, &stratum): (u32, &u32)| {
        rows_left[stratum as usize] -= 1;
        (row, rows_left[stratum as usize] * N_RUNS / counts[stratum as usize])
    };
    Some(Groups::of_labels(
        (0..).zip(&strata).map(with_run),
        N_RUNS,
        Grouping::Ordered,
        data.communicator,
    ))
}

/// Groups the rows by the bins of a date feature, latest first. It takes the feature with the
/// latest dates, which is the likeliest to say when a row was recorded. Rows without a date count
/// as the oldest. `None` unless rows with similar dates have similar targets.
pub(super) fn periods(
    table: &Table,
    date_features: &[usize],
    signatures: &Signatures,
    rng: &Rng,
) -> Option<Groups> {
    let columns = date_features.iter().filter_map(|&feature| table.columns.get(feature));
    let column = columns
        .filter(|column| column.edges.len() >= MIN_PERIODS)
        .max_by_key(|column| key::of(column.edges[column.edges.len() / 2]))?;
    let n_bins = column.edges.len();
    let with_age = |row: usize| {
        let bin = table.code(column, row) as usize;
        (row as u32, if bin < n_bins { n_bins - 1 - bin } else { n_bins })
    };
    let mut by_date: Vec<_> = (0..table.n_rows as u32).collect();
    by_date.sort_by_cached_key(|&row| table.code(column, row as usize));
    let pairs = Pairs::new(&by_date, rng, signatures.communicator);
    let is_related = pairs.are_alike(|row| signatures.targets[row]);
    is_related.then(|| {
        Groups::of_labels(
            (0..table.n_rows).map(with_age),
            n_bins + 1,
            Grouping::Ordered,
            signatures.communicator,
        )
    })
}

/// Each row's stratum, within which runs are formed. That is its class if the table is sorted by
/// class, so that each class has its own last rows, and otherwise zero. `None` if the table is
/// sorted by a numeric target, which leaves no other order.
fn strata(data: &Dataset, table: &Table) -> Option<Vec<u32>> {
    let on_all_workers = |holds: bool| !data.communicator.any(!holds);
    match data.target {
        Target::Classes { labels, n_classes } => {
            let labels = table.select(labels);
            if on_all_workers(
                labels.chunk_by(|a, b| a == b).count() <= MAX_RUNS_PER_CLASS * n_classes,
            ) {
                return Some(labels);
            }
        }
        Target::Numbers(values) => {
            let values = table.select(values);
            if on_all_workers(values.is_sorted() || values.is_sorted_by(|a, b| a >= b)) {
                return None;
            }
        }
        Target::Vectors { .. } => {}
    }
    Some(vec![0; table.n_rows])
}
