//! Rows whose order means something, as in a time series or a table sorted by customer.

use super::signature::Signatures;
use super::{Grouping, Groups};
use crate::data::{Dataset, Table, Target, key};
use crate::learn::boosting::Differences;
use crate::parallel::Communicator;
use crate::rng::Rng;

/// The pairs of adjacent rows that are compared.
const MAX_PAIRS: usize = 4096;
/// In standard errors. It is high because every column is tested.
const SIGNIFICANT: f64 = 5.0;
/// A hold-out takes whole runs, so its size can be set in steps of one per cent.
const N_RUNS: usize = 100;
/// With fewer dates, the last would be too large a share of the rows to hold out.
const MIN_PERIODS: usize = 4;

/// Some rows, each with the one before it in some order and with one drawn at random.
struct Pairs<'a> {
    rows: Vec<[usize; 3]>,
    communicator: Communicator<'a>,
}

impl<'a> Pairs<'a> {
    fn new(order: &[u32], rng: &Rng, communicator: Communicator<'a>) -> Self {
        // Each process has other rows, so its draws must leave the shared stream alone.
        let (mut rng, step) = (rng.child(0), order.len().div_ceil(MAX_PAIRS).max(1));
        let three =
            |index: usize| [index, index - 1, rng.below(order.len())].map(|at| order[at] as usize);
        Self { rows: (1..order.len()).step_by(step).map(three).collect(), communicator }
    }

    /// Whether adjacent rows are closer in this value than others are.
    fn are_alike(&self, value: impl Fn(usize) -> f64) -> bool {
        let closer = self.rows.iter().map(|rows| {
            let [own, before, other] = rows.map(&value);
            (own - other).abs() - (own - before).abs()
        });
        Differences::of(closer, self.communicator).z_score() > SIGNIFICANT
    }
}

/// Equal runs of the table's rows, if adjacent rows are more alike than others in some column.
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

/// The rows in each bin of the feature whose dates are the latest, which is the likeliest to say
/// when a row was recorded. Rows without a date count as the oldest. `None` if rows of about the same
/// date have no more alike targets than others.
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
    let (is_related, rows) = (
        Pairs::new(&by_date, rng, signatures.communicator).are_alike(|row| signatures.targets[row]),
        0..table.n_rows,
    );
    is_related.then(|| {
        Groups::of_labels(
            rows.map(with_age),
            n_bins + 1,
            Grouping::Ordered,
            signatures.communicator,
        )
    })
}

/// In a table that is sorted by class, each class has its own last rows. `None` if the table is
/// sorted by a numeric target, which leaves no other order.
fn strata(data: &Dataset, table: &Table) -> Option<Vec<u32>> {
    let everywhere = |holds: bool| !data.communicator.any(!holds);
    match data.target {
        Target::Classes { labels, n_classes } => {
            let labels = table.select(labels);
            if everywhere(labels.chunk_by(|a, b| a == b).count() <= 2 * n_classes) {
                return Some(labels);
            }
        }
        Target::Numbers(values) => {
            let values = table.select(values);
            if everywhere(values.is_sorted() || values.is_sorted_by(|a, b| a >= b)) {
                return None;
            }
        }
        Target::Vectors { .. } => {}
    }
    Some(vec![0; table.n_rows])
}
