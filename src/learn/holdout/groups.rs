//! Rows that must stay on the same side of a hold-out, and the folds that they make.

use crate::data::{Dataset, Table};
use crate::error::ensure;
use crate::parallel::Team;
use crate::rng::{Purpose, Rng};
use crate::{MAX_ROWS, Result};

/// Rows of a dataset that a model is not trained on. Both lists increase.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HoldOut {
    /// All of them.
    pub excluded: Vec<u32>,
    /// Those that it is scored on. The others are only too like these to train on.
    pub scored: Vec<u32>,
}

impl HoldOut {
    /// Renumbers rows of a dataset as rows of its `table`.
    pub(crate) fn in_table(self, table: &Table) -> Self {
        let renumbered = |rows: Vec<u32>| {
            let is_listed =
                |row: &u32| rows.binary_search(&(table.source_row(*row) as u32)).is_ok();
            (0..table.n_rows as u32).filter(is_listed).collect()
        };
        Self { excluded: renumbered(self.excluded), scored: renumbered(self.scored) }
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Group {
    /// This process's, in any order.
    pub rows: HoldOut,
    /// The excluded rows of all processes.
    pub size: usize,
}

/// How far from a row its twins may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Only copies, exact or nearly so. Few rows leave with each scored one, so many can be scored.
    Copies,
    /// Any row that is nearer than chance would make it.
    Wide,
}

impl Reach {
    pub(super) const ALL: [Self; 2] = [Self::Copies, Self::Wide];
}

/// Where groups came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grouping {
    /// The caller named them.
    Given,
    /// Each is a row, which is scored, and the rows within some reach of it. They may overlap.
    Twins(Reach),
    /// Each is a run of rows that are adjacent in the table or in time. The last run comes first.
    Runs,
}

/// Groups of rows, in the order in which they are held out.
#[derive(Clone, Debug)]
pub struct Groups {
    pub(super) groups: Vec<Group>,
    /// Where they came from.
    pub grouping: Grouping,
    /// Of positive weight, over all processes.
    n_rows: usize,
}

impl Groups {
    /// The caller's groups, with a label in `0..n_groups` for each row, in a random order.
    /// `None` if all rows are in one, which cannot be held out.
    pub fn given(
        data: &Dataset,
        labels: &[u32],
        n_groups: usize,
        seed: u64,
    ) -> Result<Option<Self>> {
        let n_rows = data.features.n_rows();
        ensure!(labels.len() == n_rows, "groups has {} rows, and X has {n_rows}", labels.len());
        ensure!(
            n_groups <= MAX_ROWS && labels.iter().all(|&label| (label as usize) < n_groups),
            "groups must be numbered from 0 to {n_groups}"
        );
        let turns: Vec<_> = (0..n_groups as u32).collect();
        let turns = Rng::stream(seed, Purpose::HoldOuts, 0).shuffled(&turns);
        let counted = (0..n_rows).filter(|&row| data.weight(row) > 0.0);
        let labelled = counted.map(|row| (row as u32, turns[labels[row] as usize] as usize));
        let groups = Self::of_labels(labelled, n_groups, Grouping::Given, data.team);
        Ok(Some(groups).filter(|groups| groups.len() > 1))
    }

    /// From each row with its group's number. All rows are scored.
    pub(super) fn of_labels(
        rows: impl Iterator<Item = (u32, usize)>,
        n_groups: usize,
        grouping: Grouping,
        team: Team,
    ) -> Self {
        let mut members = vec![Vec::new(); n_groups];
        rows.for_each(|(row, group)| members[group].push(row));
        let whole = |rows: Vec<u32>| HoldOut { excluded: rows.clone(), scored: rows };
        let groups = with_sizes(members.into_iter().map(whole).collect(), team);
        let n_rows = groups.iter().map(|group| group.size).sum();
        Self::new(groups, grouping, n_rows)
    }

    pub(super) fn new(mut groups: Vec<Group>, grouping: Grouping, n_rows: usize) -> Self {
        groups.retain(|group| group.size > 0);
        Self { groups, grouping, n_rows }
    }

    pub(super) fn len(&self) -> usize {
        self.groups.len()
    }

    /// Renumbers rows of `table` as rows of its dataset.
    pub(super) fn in_dataset(mut self, table: &Table) -> Self {
        for HoldOut { excluded, scored } in self.groups.iter_mut().map(|group| &mut group.rows) {
            excluded.iter_mut().chain(scored).for_each(|row| *row = table.source_row(*row) as u32);
        }
        self
    }

    /// Folds of about `n_rows` rows over all processes, and at least one group. No two share a
    /// group while the groups last. A group with over half of the rows is never held out.
    pub fn folds(&self, n_rows: usize, n_folds: usize) -> Vec<HoldOut> {
        let eligible: Vec<_> = self.groups.iter().filter(|g| 2 * g.size <= self.n_rows).collect();
        let mut turns = eligible.iter().copied().cycle().peekable();
        let fold = |_| {
            let (mut taken, mut size) = (Vec::new(), 0);
            let brings_nearer = |group: &Group, size: usize| {
                size == 0
                    || (2 * size + group.size <= 2 * n_rows && size + group.size < self.n_rows)
            };
            while taken.len() < eligible.len()
                && let Some(group) = turns.next_if(|group| brings_nearer(group, size))
            {
                taken.push(group);
                size += group.size;
            }
            joined(taken.into_iter())
        };
        (0..n_folds).map(fold).collect()
    }

    /// All groups, dealt in turn to `n_folds` folds, or to one each if they are fewer.
    pub fn dealt(&self, n_folds: usize) -> Vec<HoldOut> {
        let fold = |first| joined(self.groups[first..].iter().step_by(n_folds));
        (0..n_folds.min(self.len())).map(fold).collect()
    }
}

pub(super) fn with_sizes(groups: Vec<HoldOut>, team: Team) -> Vec<Group> {
    let mut sizes: Vec<_> = groups.iter().map(|rows| rows.excluded.len() as i64).collect();
    team.add_up(&mut sizes);
    groups.into_iter().zip(sizes).map(|(rows, size)| Group { rows, size: size as usize }).collect()
}

fn joined<'a>(groups: impl Iterator<Item = &'a Group>) -> HoldOut {
    let mut all = HoldOut::default();
    for Group { rows, .. } in groups {
        all.excluded.extend(&rows.excluded);
        all.scored.extend(&rows.scored);
    }
    for rows in [&mut all.excluded, &mut all.scored] {
        rows.sort_unstable();
        rows.dedup();
    }
    all
}
