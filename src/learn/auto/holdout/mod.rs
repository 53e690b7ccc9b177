//! Hold-outs that do not leak.
//!
//! Rows may repeat, belong to one customer, or follow each other in time. A row that is held out at
//! random then has a near copy in training, and the held-out loss rewards memorising. This module
//! finds out whether a table is like that, and which of its rows must be held out together.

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
use self::signature::Signatures;
pub use self::stratified::{Shuffler, stratified_folds, stratified_sample};
use crate::data::{Binned, Dataset, MAX_BINS, Target, key};
use crate::learn::boosting::HoldOut;
use crate::rng::{Purpose, Rng};
use crate::{Progress, Result};

/// Fewer rows cannot show a leak beyond chance.
const MIN_ROWS: usize = 100;
/// The rows whose duplicates are sought: for the probe, and once that has found a leak. Each costs a
/// pass over the table.
const PROBED_QUERIES: usize = 800;
const MAX_QUERIES: usize = 10_000;
/// Wide groups score few rows, so the leakage that they show counts only this much against others.
const WIDE_DISCOUNT: f64 = 0.35;

/// The training and the test rows of each fold for cross-validation. There are fewer than `n_folds` if
/// the rows or groups are fewer.
pub(crate) fn cross_validation_folds(
    data: &Dataset,
    n_folds: usize,
    seed: u64,
    progress: &Progress,
) -> Result<Vec<[Vec<u32>; 2]>> {
    let rows = data.counted_rows();
    let hold_outs = match Groups::of(data, seed, progress)? {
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
    Ok(hold_outs.into_iter().map(|fold| [without(&rows, &fold.excluded), fold.scored]).collect())
}

/// Stratified hold-outs of `size` rows each. No two share a row, as long as the rows last.
pub(super) fn random_hold_outs(
    data: &Dataset,
    size: usize,
    n_folds: usize,
    seed: u64,
) -> Vec<HoldOut> {
    let (mut shuffler, mut unused) = (Shuffler::new(seed), Vec::new());
    let hold_out = |_| {
        if unused.len() <= size {
            unused = data.counted_rows();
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

/// `excluded` must increase.
fn without(rows: &[u32], excluded: &[u32]) -> Vec<u32> {
    rows.iter().copied().filter(|row| excluded.binary_search(row).is_err()).collect()
}

impl Groups {
    /// The dataset's own groups, or else those that its rows show. `None` if rows may be held out at random.
    pub fn of(data: &Dataset, seed: u64, progress: &Progress) -> Result<Option<Self>> {
        match data.groups.and_then(|labels| Self::given(data, labels, seed)) {
            None => Self::find(data, seed, progress),
            given => Ok(given),
        }
    }

    /// Looks for rows that are near duplicates, or in a meaningful order. It gives their groups only if
    /// most rows have exact copies, or if a small booster shows that random hold-outs would mislead it.
    fn find(data: &Dataset, seed: u64, progress: &Progress) -> Result<Option<Self>> {
        if data.communicator.count(data.counted_rows().len()) < MIN_ROWS {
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
        let (table, targets) = (&binned.table, probe::targets(data));
        let signatures = Signatures::new(data, table, table.select(&targets));
        let mut rng = Rng::stream(seed, Purpose::HoldOuts, 1);
        let finder = DuplicateFinder::new(&signatures, &mut rng, progress)?;
        let mut candidates =
            finder.groups(&finder.suspect_radii(), PROBED_QUERIES, &mut rng, progress)?;
        candidates.extend(order::runs(data, table, &signatures, &rng));
        candidates.extend(order::periods(table, &data.date_features, &signatures, &rng));
        candidates.retain(|groups| groups.len() > 1);
        let is_sure = |groups: &Groups| {
            groups.grouping == Grouping::Duplicates(Radius::Copies) && finder.copies_surely_leak()
        };
        if !candidates.iter().all(is_sure) {
            let leakages = probe::leakages(data, binned, &targets, &candidates, seed, progress)?;
            let leaking = candidates.into_iter().zip(leakages);
            let leaking = leaking.filter(|(groups, leakage)| is_sure(groups) || leakage.is_clear());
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
