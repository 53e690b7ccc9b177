//! Rows that must stay on the same side of a hold-out, and the folds that they make.

use super::duplicates::Radius;
use crate::data::{Dataset, GroupLabels, Table};
use crate::learn::boosting::HoldOut;
use crate::parallel::Communicator;
use crate::rng::{Purpose, Rng};

impl HoldOut {
    /// A hold-out in which every excluded row is scored.
    pub(super) fn all_scored(rows: Vec<u32>) -> Self {
        Self { excluded: rows.clone(), scored: rows }
    }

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
    /// This worker's rows of the group. Unlike in other hold-outs, they need not be sorted.
    pub rows: HoldOut,
    /// The number of excluded rows, over all workers.
    pub size: usize,
}

/// Where groups came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Grouping {
    /// The caller named them.
    Given,
    /// Each group is one scored row and the rows within this radius of it. Groups may overlap.
    Duplicates(Radius),
    /// Each group is a run of rows that are adjacent in the table or in time. The last run is held
    /// out first.
    Ordered,
}

/// Groups of rows, in the order in which they are held out.
#[derive(Clone, Debug)]
pub(crate) struct Groups {
    pub(super) groups: Vec<Group>,

    pub grouping: Grouping,
    /// The number of rows of positive weight, over all workers.
    n_rows: usize,
}

impl Groups {
    /// The caller's groups, in a random order. `None` if all rows are in one group, which cannot be
    /// held out.
    pub(super) fn given(
        data: &Dataset,
        GroupLabels { labels, n_groups }: GroupLabels,
        seed: u64,
    ) -> Option<Self> {
        let indices: Vec<_> = (0..n_groups as u32).collect();
        let positions = Rng::stream(seed, Purpose::HoldOuts, 0).shuffled(&indices);
        let counted = data.positive_weight_rows().into_iter();
        let labelled = counted.map(|row| (row, positions[labels[row as usize] as usize] as usize));
        let groups = Self::of_labels(labelled, n_groups, Grouping::Given, data.communicator);
        Some(groups).filter(|groups| groups.len() > 1)
    }

    /// Makes groups from pairs of a row and the index of its group. All rows are scored.
    pub(super) fn of_labels(
        rows: impl Iterator<Item = (u32, usize)>,
        n_groups: usize,
        grouping: Grouping,
        communicator: Communicator,
    ) -> Self {
        let mut members = vec![Vec::new(); n_groups];
        rows.for_each(|(row, group)| members[group].push(row));

        let groups =
            with_total_sizes(members.into_iter().map(HoldOut::all_scored).collect(), communicator);
        let n_rows = groups.iter().map(|group| group.size).sum();
        Self::new(groups, grouping, n_rows)
    }

    pub(super) fn new(mut groups: Vec<Group>, grouping: Grouping, n_rows: usize) -> Self {
        groups.retain(|group| group.size > 0);
        Self { groups, grouping, n_rows }
    }

    pub fn are_duplicates(&self) -> bool {
        matches!(self.grouping, Grouping::Duplicates(_))
    }

    pub fn are_ordered(&self) -> bool {
        self.grouping == Grouping::Ordered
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

    /// Folds of about `n_rows` rows over all workers, each with at least one group. The folds are
    /// disjoint until the groups run out. A group with over half of the rows is never held out.
    pub fn folds(&self, n_rows: usize, n_folds: usize) -> Vec<HoldOut> {
        let eligible: Vec<_> =
            self.groups.iter().filter(|group| 2 * group.size <= self.n_rows).collect();
        let mut queue = eligible.iter().copied().cycle().peekable();
        let fold = |_| {
            let mut taken = Vec::new();
            let mut size = 0;
            // Whether adding the group brings the fold nearer to `n_rows`, and leaves rows to train
            // on.
            let brings_nearer = |group: &Group, size: usize| {
                size == 0
                    || (2 * size + group.size <= 2 * n_rows && size + group.size < self.n_rows)
            };
            while taken.len() < eligible.len()
                && let Some(group) = queue.next_if(|group| brings_nearer(group, size))
            {
                taken.push(group);
                size += group.size;
            }
            union(taken.into_iter())
        };
        (0..n_folds).map(fold).collect()
    }

    /// Deals all groups in turn to `n_folds` folds. If the groups are fewer, each is a fold.
    pub fn all_in_folds(&self, n_folds: usize) -> Vec<HoldOut> {
        let fold = |first| union(self.groups[first..].iter().step_by(n_folds));
        (0..n_folds.min(self.len())).map(fold).collect()
    }
}

/// Makes a group of each of this worker's hold-outs, with its size summed over all workers.
pub(super) fn with_total_sizes(groups: Vec<HoldOut>, communicator: Communicator) -> Vec<Group> {
    let mut sizes: Vec<_> = groups.iter().map(|rows| rows.excluded.len() as i64).collect();
    communicator.all_reduce_sum(&mut sizes);
    groups.into_iter().zip(sizes).map(|(rows, size)| Group { rows, size: size as usize }).collect()
}

/// The union of the groups' rows.
fn union<'a>(groups: impl Iterator<Item = &'a Group>) -> HoldOut {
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
