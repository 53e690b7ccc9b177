//! Bins that several processes agree on, so that each can encode its own rows, a part at a time.

use super::bins::{self, Finder};
use super::codes::{self, PADDING};
use super::distinct::Distinct;
use super::{Column, Dataset, Features, Kind, Spacing, Table, key};
use crate::error::ensure;
use crate::memory::ensure_room;
use crate::{Progress, Result};

const ROWS_TOGETHER: usize = 1024;
const COLUMNS_TOGETHER: usize = 16;

/// A code for each bin or level of each feature, and one more for its gaps.
pub struct Grid {
    kinds: Vec<Kind>,
    edges: Vec<Vec<f64>>,
}

/// Rows that were encoded on a [`Grid`].
pub struct Binned {
    pub(crate) table: Table,
    pub(super) kinds: Vec<Kind>,
}

impl Binned {
    pub(crate) fn new(table: Table, data: &Dataset) -> Self {
        Self { table, kinds: data.kinds.clone() }
    }
}

impl Grid {
    /// Each numeric feature's values, if they are at most `max_bins`.
    pub fn few_values(data: &Dataset, max_bins: usize) -> Vec<Option<Vec<f64>>> {
        let (n_rows, mut keys) = (data.features.n_rows(), Vec::new());
        let of_feature = |feature: usize| {
            let mut distinct = Distinct::new(max_bins);
            for start in (0..n_rows).step_by(ROWS_TOGETHER) {
                let rows = start..n_rows.min(start + ROWS_TOGETHER);
                data.features.read_columns([rows, feature..feature + 1], &data.kinds, &mut keys);
                distinct.add(&keys);
                if distinct.are_too_many() {
                    return None;
                }
            }
            let keys = distinct.keys().filter(|_| data.kinds[feature] == Kind::Numeric)?;
            Some(keys.into_iter().map(key::value).collect())
        };
        (0..data.kinds.len()).map(of_feature).collect()
    }

    /// The upper edges of each numeric feature's bins, placed by a sample of the rows. `parts` has
    /// [`Grid::few_values`] of each part of the table, so that a rare value still gets its bin.
    pub fn edges(
        sample: &Dataset,
        parts: &[Vec<Option<Vec<f64>>>],
        max_bins: usize,
        progress: &Progress,
    ) -> Result<Vec<Vec<f64>>> {
        ensure!((2..=255).contains(&max_bins), "max_bins must be from 2 to 255");
        let table = Table::encode(sample, Spacing::Bins(max_bins), progress)?;
        let for_each_value = |feature: usize| {
            let mut distinct = Distinct::new(max_bins);
            for part in parts {
                let values = part.get(feature)?.as_ref()?;
                distinct.add(&values.iter().copied().map(key::of).collect::<Vec<_>>());
            }
            Some(bins::edge_for_each(&distinct.keys().filter(|keys| !keys.is_empty())?))
        };
        let columns = table.columns.into_iter().enumerate();
        Ok(columns
            .map(|(feature, column)| for_each_value(feature).unwrap_or(column.edges))
            .collect())
    }

    /// From what [`Grid::edges`] gave.
    pub fn new(kinds: Vec<Kind>, edges: Vec<Vec<f64>>) -> Result<Self> {
        let fits = |(kind, edges): (&Kind, &Vec<f64>)| match kind {
            Kind::Numeric => {
                edges.len() < 256 && edges.is_sorted() && edges.last() == Some(&f64::MAX)
            }
            Kind::Categorical { .. } => edges.is_empty(),
        };
        ensure!(
            kinds.len() == edges.len() && kinds.iter().zip(&edges).all(fits),
            "these are no edges of bins"
        );
        Ok(Self { kinds, edges })
    }

    fn gap(&self, feature: usize) -> u32 {
        match self.kinds[feature] {
            Kind::Numeric => self.edges[feature].len() as u32,
            Kind::Categorical { n_levels } => n_levels,
        }
    }

    /// Each feature's codes. Those of several parts, end to end, make a table.
    pub fn encode(&self, features: &Features) -> Result<Vec<Vec<u8>>> {
        let (n_rows, n_features) = (features.n_rows(), self.kinds.len());
        ensure!(features.n_columns() == n_features, "X must have {n_features} features");
        ensure_room([4, n_rows, n_features])?;
        let (mut columns, mut keys) = (vec![Vec::new(); n_features], Vec::new());
        for (first, tile) in
            (0..).step_by(COLUMNS_TOGETHER).zip(columns.chunks_mut(COLUMNS_TOGETHER))
        {
            let edges = &self.edges[first..first + tile.len()];
            let finders: Vec<_> =
                edges.iter().map(|edges| Finder::new(edges.iter().copied())).collect();
            for start in (0..n_rows).step_by(ROWS_TOGETHER) {
                let len = ROWS_TOGETHER.min(n_rows - start);
                features.read_columns(
                    [start..start + len, first..first + tile.len()],
                    &self.kinds,
                    &mut keys,
                );
                for (place, (bytes, keys)) in tile.iter_mut().zip(keys.chunks(len)).enumerate() {
                    if self.kinds[first + place] == Kind::Numeric {
                        finders[place].add_bins(keys, bytes);
                    } else {
                        let gap = self.gap(first + place);
                        let levels: Vec<_> =
                            keys.iter().map(|&key| key.min(gap.into()) as u32).collect();
                        bytes.extend(
                            &codes::pack(&levels, codes::width(gap))[..len * codes::width(gap)],
                        );
                    }
                }
            }
        }
        Ok(columns)
    }

    /// Room for the codes of so many rows.
    pub fn columns(&self, n_rows: usize) -> Result<Vec<Vec<u8>>> {
        let sizes =
            (0..self.kinds.len()).map(|feature| n_rows * codes::width(self.gap(feature)) + PADDING);
        ensure_room([sizes.clone().sum()])?;
        Ok(sizes.map(Vec::with_capacity).collect())
    }

    /// The table of these codes. Its layout depends on the grid alone.
    pub fn table(&self, columns: Vec<Vec<u8>>, n_rows: usize) -> Result<Binned> {
        ensure!(columns.len() == self.kinds.len(), "the codes have other columns");
        let column = |(feature, bytes): (usize, Vec<u8>)| {
            let (gap, edges) = (self.gap(feature), self.edges[feature].clone());
            ensure!(bytes.len() == n_rows * codes::width(gap), "the codes have other rows");
            Ok(Column::agreed(bytes, gap, edges))
        };
        let columns = columns.into_iter().enumerate().map(column).collect::<Result<_>>()?;
        Ok(Binned { table: Table::new(n_rows, columns, None), kinds: self.kinds.clone() })
    }
}
