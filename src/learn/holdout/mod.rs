//! Hold-outs that do not leak.
//!
//! Rows may repeat, belong to one customer, or follow each other in time. A row that is held out at
//! random then has a near copy in training, and the held-out loss rewards memorising. This module
//! finds out whether a table is like that, and which of its rows must be held out together.

mod distance;
mod groups;
mod order;
mod probe;
mod profile;
mod twins;

pub use self::groups::{Grouping, Groups, HoldOut, Reach};
use self::probe::Harm;
use self::profile::Profiles;
use self::twins::TwinFinder;
use crate::data::{Binned, Dataset, Spacing, Table, key};
use crate::rng::{Purpose, Rng};
use crate::{Progress, Result};

/// Fewer rows cannot show a leak beyond chance.
const LEAST_ROWS: usize = 100;
/// The rows whose twins are sought: for the probe, and once that has found a leak. Each costs a
/// pass over the table.
const PROBED_CENTRES: usize = 800;
const MOST_CENTRES: usize = 10_000;
/// Wide groups score few rows, so the harm that they show counts only this much against others.
const WIDE_DISCOUNT: f64 = 0.35;

impl Groups {
    /// Looks for rows that are near copies, or in a meaningful order. It gives their groups only if
    /// many rows are copies, or a small booster shows that random hold-outs would make it overfit.
    /// `times` are the
    /// features that hold dates, by which shuffled rows can be put back in order.
    pub fn find(
        data: &Dataset,
        times: &[usize],
        seed: u64,
        progress: &Progress,
    ) -> Result<Option<Self>> {
        let own_rows = (0..data.features.n_rows()).filter(|&row| data.weight(row) > 0.0).count();
        if (data.team.sums([own_rows as f64])[0] as usize) < LEAST_ROWS {
            return Ok(None);
        }
        let encoded;
        let binned = match data.binned {
            Some(binned) => binned,
            None => {
                encoded = Binned::new(Table::encode(data, Spacing::Bins(255), progress)?, data);
                &encoded
            }
        };
        let (table, targets) = (&binned.table, probe::targets(data));
        let profiles = Profiles::new(data, table, table.select(&targets));
        let mut rng = Rng::stream(seed, Purpose::HoldOuts, 1);
        let finder = TwinFinder::new(&profiles, &mut rng, progress)?;
        let mut candidates =
            finder.groups(&finder.suspect_reaches(), PROBED_CENTRES, &mut rng, progress)?;
        candidates.extend(order::runs(data, table, &profiles, &rng));
        candidates.extend(order::periods(table, times, &profiles, &rng));
        candidates.retain(|groups| groups.len() > 1);
        let is_sure = |groups: &Groups| {
            groups.grouping == Grouping::Twins(Reach::Copies) && finder.copies_surely_leak()
        };
        if !candidates.iter().all(is_sure) {
            let harms = probe::harms(data, binned, &targets, &candidates, seed, progress)?;
            let leaking = candidates.into_iter().zip(harms);
            let leaking = leaking.filter(|(groups, harm)| is_sure(groups) || harm.is_clear());
            let severity = |(groups, harm): &(Groups, Harm)| {
                let is_wide = groups.grouping == Grouping::Twins(Reach::Wide);
                key::of(harm.excess() * if is_wide { WIDE_DISCOUNT } else { 1.0 })
            };
            candidates = Vec::from_iter(leaking.max_by_key(severity).map(|(groups, _)| groups));
        }
        let Some(mut found) = candidates.pop() else { return Ok(None) };
        if let Grouping::Twins(reach) = found.grouping {
            found = finder.groups(&[reach], MOST_CENTRES, &mut rng, progress)?.remove(0);
        }
        Ok(Some(found).filter(|groups| groups.len() > 1).map(|groups| groups.in_dataset(table)))
    }
}
