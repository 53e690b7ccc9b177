//! Hold-outs that do not leak.
//!
//! Rows may repeat, belong to one customer, or follow each other in time. A row that is held out at
//! random then has a near copy in training, and the held-out loss rewards memorising. This module
//! finds out whether a table is like that, and which of its rows must be held out together.
//!
//! Unless the caller gives the groups, they are found in three stages:
//!
//! 1. [`signature`] reduces each row to a few dozen bytes.
//! 2. [`duplicates`] proposes groups of near duplicates, by searching for the nearest neighbours of
//!    a sample of *query rows*. [`order`] proposes runs of adjacent rows, and periods of time.
//! 3. [`probe`] fits a small booster to test whether a random hold-out really misleads it. The
//!    proposal that shows the worst leak becomes the [`Groups`].
//!
//! Without groups, hold-outs are [`stratified`].

mod distance;
mod duplicates;
mod groups;
mod order;
mod probe;
mod signature;
mod stratified;
#[cfg(test)]
mod tests;

use self::duplicates::{DuplicateFinder, Radius};
pub(super) use self::groups::{Grouping, Groups};
use self::probe::Leakage;
pub(super) use self::probe::Sensitivity;
use self::signature::Signatures;
pub use self::stratified::{Shuffler, stratified_folds, stratified_sample};
use crate::data::{Binned, Dataset, MAX_BINS, Target, key};
use crate::learn::boosting::HoldOut;
use crate::rng::{Purpose, Rng};
use crate::{Progress, Result};

/// Fewer rows cannot show a leak beyond chance.
const MIN_ROWS: usize = 100;
/// The number of query rows whose duplicates are found for the probe. Each costs a pass over the
/// table.
const PROBED_QUERIES: usize = 800;
/// The number of query rows once a leak through duplicates has been found.
const MAX_QUERIES: usize = 10_000;
/// Groups of [`Radius::Wide`] score few rows, so their leakage is multiplied by this when it is
/// compared with that of other groups.
const WIDE_DISCOUNT: f64 = 0.35;

/// The rows of one fold of cross-validation.
pub(crate) struct FoldRows {
    pub train: Vec<u32>,
    pub test: Vec<u32>,
}

/// The training and the test rows of each fold for cross-validation. There are fewer than `n_folds`
/// if the rows or groups are fewer.
pub(crate) fn cross_validation_folds(
    data: &Dataset,
    n_folds: usize,
    seed: u64,
    progress: &Progress,
) -> Result<Vec<FoldRows>> {
    let rows = data.positive_weight_rows();
    let hold_outs = match Groups::of(data, Sensitivity::Normal, seed, progress)? {
        Some(groups) => groups.all_in_folds(n_folds),
        None if rows.len() < 2 => Vec::new(),
        None => {
            let n_folds = n_folds.min(rows.len());
            let fold_of =
                stratified_folds(&strata(data, &rows), n_folds, Some(&mut Shuffler::new(seed)));
            let mut folds = vec![Vec::new(); n_folds];
            rows.iter().zip(fold_of).for_each(|(&row, fold)| folds[fold as usize].push(row));
            folds.into_iter().map(HoldOut::all_scored).collect()
        }
    };
    let divide =
        |fold: HoldOut| FoldRows { train: without(&rows, &fold.excluded), test: fold.scored };
    Ok(hold_outs.into_iter().map(divide).collect())
}

/// Stratified hold-outs of `size` rows each. They are disjoint until too few unused rows remain.
pub(super) fn random_hold_outs(
    data: &Dataset,
    size: usize,
    n_folds: usize,
    seed: u64,
) -> Vec<HoldOut> {
    let mut shuffler = Shuffler::new(seed);
    let mut unused = Vec::new();
    let hold_out = |_| {
        if unused.len() <= size {
            unused = data.positive_weight_rows();
        }
        let are_classes = matches!(data.target, Target::Classes { .. });
        let sample = stratified_sample(&strata(data, &unused), size, are_classes, &mut shuffler);
        let rows: Vec<_> = sample.into_iter().map(|index| unused[index as usize]).collect();
        unused = without(&unused, &rows);
        HoldOut::all_scored(rows)
    };
    (0..n_folds).map(hold_out).collect()
}

/// What these rows are stratified by: their class, or their first target.
fn strata(data: &Dataset, rows: &[u32]) -> Vec<f64> {
    let stratum = |&row: &u32| match data.target {
        Target::Classes { labels, .. } => labels[row as usize].into(),
        other => other.component(row as usize, 0),
    };
    rows.iter().map(stratum).collect()
}

/// The `rows` that are not in `excluded`, which must be sorted.
fn without(rows: &[u32], excluded: &[u32]) -> Vec<u32> {
    rows.iter().copied().filter(|row| excluded.binary_search(row).is_err()).collect()
}

impl Groups {
    /// The groups that the caller gave, or else those found in the rows. `None` if rows may be held
    /// out at random.
    pub(in crate::learn::auto) fn of(
        data: &Dataset,
        sensitivity: Sensitivity,
        seed: u64,
        progress: &Progress,
    ) -> Result<Option<Self>> {
        match data.groups.and_then(|labels| Self::given(data, labels, seed)) {
            None => Self::find(data, sensitivity, seed, progress),
            given => Ok(given),
        }
    }

    /// Looks for rows that are near duplicates, or in a meaningful order. It gives their groups
    /// only if most rows have exact copies, or if a small booster shows that random hold-outs would
    /// mislead it.
    fn find(
        data: &Dataset,
        sensitivity: Sensitivity,
        seed: u64,
        progress: &Progress,
    ) -> Result<Option<Self>> {
        if data.communicator.count(data.positive_weight_rows().len()) < MIN_ROWS {
            return Ok(None);
        }
        let encoded;
        let binned = match data.binned {
            Some(binned) => binned,
            None => {
                encoded = Binned::encode(data, Some(MAX_BINS), progress)?;
                &encoded
            }
        };
        let table = &binned.table;
        let targets = probe::targets(data);
        let signatures = Signatures::new(data, table, table.select(&targets));
        let mut rng = Rng::stream(seed, Purpose::HoldOuts, 1);
        let finder = DuplicateFinder::new(&signatures, &mut rng, progress)?;
        let mut candidates =
            finder.groups(&finder.suspect_radii(), PROBED_QUERIES, &mut rng, progress)?;
        candidates.extend(order::runs(data, table, &signatures, &rng));
        candidates.extend(order::periods(table, &data.date_features, &signatures, &rng));
        candidates.retain(|groups| groups.len() > 1);
        let surely_leaks = |groups: &Groups| {
            groups.grouping == Grouping::Duplicates(Radius::Copies) && finder.copies_surely_leak()
        };
        if !candidates.iter().all(surely_leaks) {
            let leakages =
                probe::leakages(data, binned, &targets, &candidates, sensitivity, seed, progress)?;
            let leaking = candidates.into_iter().zip(leakages);
            let leaking =
                leaking.filter(|(groups, leakage)| surely_leaks(groups) || leakage.is_clear());
            let severity = |(groups, leakage): &(Groups, Leakage)| {
                let is_wide = groups.grouping == Grouping::Duplicates(Radius::Wide);
                key::of(leakage.excess() * if is_wide { WIDE_DISCOUNT } else { 1.0 })
            };
            candidates = Vec::from_iter(leaking.max_by_key(severity).map(|(groups, _)| groups));
        }
        let Some(mut found) = candidates.pop() else { return Ok(None) };
        if let Grouping::Duplicates(radius) = found.grouping {
            found = finder.groups(&[radius], MAX_QUERIES, &mut rng, progress)?.remove(0);
        }
        Ok(Some(found).filter(|groups| groups.len() > 1).map(|groups| groups.in_dataset(table)))
    }
}
