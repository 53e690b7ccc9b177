//! Encodes the caller's columns in parallel. Each task takes a *tile*: a few adjacent columns.

use std::ops::Range;

use super::bins::{self, MAX_SAMPLED};
use super::distinct::Distinct;
use super::rank::{Ranker, Ranking};
use super::source::{Encoder, STREAMED_COLUMNS, Source};
use super::{Column, Dataset, Encoding, Kind, SparseMatrix, key};
use crate::memory::{count_workers, ensure_memory};
use crate::parallel::{self, map_init, n_threads};
use crate::{Progress, Result};

/// The most keys in a tile. Reading several columns together uses whole cache lines of a row-major
/// input.
const TILE_KEYS: usize = 1 << 19;
/// Tiles are narrow enough to make at least this many, which balances the threads' work and keeps
/// their buffers small.
const MIN_TILES: usize = 16;
/// An estimate of the bytes per row that ranking one column needs.
const BYTES_TO_RANK: usize = 48;
/// Each cell of a tile needs a key and a code of up to four bytes.
const BYTES_PER_TILE_CELL: usize = 12;
/// Estimates of the memory that encoding a sparse matrix needs.
const BYTES_PER_STORED_VALUE: usize = 32;
const BYTES_PER_SPARSE_COLUMN: usize = 400;
/// A column of a sparse matrix is encoded densely if it stores more than one row in this many.
const DENSE_ENOUGH: usize = 32;
/// The columns in a tile of a sparse matrix, most of which take little time.
const SPARSE_TILE_COLUMNS: usize = 8;

/// The sort order of a table's columns, so that fits on any subset of its rows need not sort again.
pub struct Sorted {
    pub(super) n_rows: usize,
    pub(super) kinds: Vec<Kind>,
    columns: Vec<Ranking>,
}

impl Sorted {
    /// Sorts all rows, whatever their weight. It reads no target.
    pub fn new(data: &Dataset, progress: &Progress) -> Result<Self> {
        let source = Source::new(data, None, progress);
        // Sparse columns have so few values that each fit sorts them itself.
        let n_sorted = if data.features.sparse.is_some() { 0 } else { data.kinds.len() };
        let columns = source.rank(0..n_sorted, |ranker, _| ranker.ranking())?;
        Ok(Self { n_rows: data.features.n_rows(), kinds: data.kinds.clone(), columns })
    }
}

/// Encodes every column. `rows` selects rows in increasing order, and `None` selects all.
pub(super) fn columns(
    data: &Dataset,
    rows: Option<&[u32]>,
    encoding: Encoding,
    progress: &Progress,
) -> Result<Vec<Column>> {
    let kinds = &data.kinds;
    let finish = |ranker: &mut _, kind| Column::new(ranker, kind, encoding);
    let source = Source::new(data, rows, progress);
    if let Some(matrix) = data.features.sparse {
        return source.encode_sparse(matrix, encoding);
    }
    if let Some(max_bins) = source.max_bins_if_sampled(encoding) {
        // No tile mixes numeric and categorical columns.
        let mut span = 0..0;
        let runs = kinds.chunk_by(|a, b| (*a == Kind::Numeric) == (*b == Kind::Numeric));
        let n_tiles = kinds.len().div_ceil(STREAMED_COLUMNS).next_multiple_of(n_threads());
        let width = kinds.len().div_ceil(n_tiles);
        let tiles = runs.flat_map(|run| run.chunks(width)).map(|tile| {
            span = span.end..span.end + tile.len();
            span.clone()
        });
        let encode = |tile: Range<usize>| match kinds[tile.start] {
            Kind::Numeric => source.bin(tile, max_bins),
            Kind::Categorical { .. } => source.rank(tile, finish),
        };
        return concatenate(parallel::map(tiles, encode));
    }
    let Some((sorted, positions)) = data.sorted else { return source.rank(0..kinds.len(), finish) };
    let kept: Option<Vec<_>> =
        rows.map(|rows| rows.iter().map(|&row| positions[row as usize]).collect());
    let from_ranking = |ranker: &mut Ranker, (ranking, &kind)| {
        ensure_memory([BYTES_TO_RANK, positions.len()])?;
        ranker.rank_among(ranking, kept.as_deref().unwrap_or(positions));
        progress.check().map(|()| finish(ranker, kind))
    };
    let n_workers = count_workers(kinds.len(), BYTES_TO_RANK * positions.len())?;
    map_init(n_workers, sorted.columns.iter().zip(kinds), from_ranking).into_iter().collect()
}

fn concatenate<T>(tiles: Vec<Result<Vec<T>>>) -> Result<Vec<T>> {
    Ok(tiles.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

impl Source<'_> {
    /// The maximum number of bins, if the encoding uses bins and there are so many rows that the
    /// edges are computed from a sample.
    fn max_bins_if_sampled(&self, encoding: Encoding) -> Option<usize> {
        let Encoding::Bins(max_bins) = encoding else { return None };
        (self.n_rows() > MAX_SAMPLED).then_some(max_bins)
    }

    /// Encodes a sparse matrix, with the same codes that its dense form would get.
    fn encode_sparse(&self, matrix: &SparseMatrix, encoding: Encoding) -> Result<Vec<Column>> {
        ensure_memory([
            BYTES_PER_STORED_VALUE * matrix.n_stored() + BYTES_PER_SPARSE_COLUMN * self.kinds.len()
        ])?;
        let n_rows = self.n_rows();
        let max_bins_if_sampled = self.max_bins_if_sampled(encoding);
        // The edges must come from the same sample of rows as for a dense matrix.
        let mut times_sampled = vec![0u8; n_rows];
        if max_bins_if_sampled.is_some() {
            bins::sample(n_rows).for_each(|row| times_sampled[row] += 1);
        }
        let encode = |ranker: &mut Ranker, (feature, &kind): (usize, &Kind)| {
            self.progress.check()?;
            let (stored, values) = matrix.column(feature, 0..self.features.n_rows());
            let position = |row| {
                self.rows.map_or(Some(row), |kept| {
                    kept.binary_search(&row).ok().map(|index| index as u32)
                })
            };
            let kept = stored
                .iter()
                .zip(values)
                .filter_map(|(&row, &x)| Some((position(row)?, kind.key(x))));
            let (rows, mut keys): (Vec<_>, Vec<_>) = kept.unzip();
            if rows.len() * DENSE_ENOUGH > n_rows {
                let mut columns = match max_bins_if_sampled.filter(|_| kind == Kind::Numeric) {
                    Some(max_bins) => self.bin(feature..feature + 1, max_bins),
                    None => self.rank(feature..feature + 1, |ranker, _| {
                        Column::new(ranker, kind, encoding)
                    }),
                }?;
                return Ok(columns.remove(0));
            }
            // One extra key stands for all the zeros that are not stored.
            keys.push(kind.key(0.0));
            let (Encoding::Bins(max_bins), Kind::Numeric) = (encoding, kind) else {
                ranker.rank(&keys);
                return Ok(Column::new(ranker, kind, encoding).scattered_to(&rows));
            };
            let n_samples_of = |row: u32| {
                if max_bins_if_sampled.is_some() { times_sampled[row as usize].into() } else { 1 }
            };
            let sample = rows
                .iter()
                .zip(&keys)
                .flat_map(|(&row, &key)| std::iter::repeat_n(key, n_samples_of(row)));
            ranker.rank(&sample.chain([0]).collect::<Vec<_>>());
            let mut edges =
                bins::edges(ranker, n_rows.min(MAX_SAMPLED).max(ranker.ranks.len()), max_bins);
            ranker.rank(&keys);
            // A column with few distinct values gets a bin for each, even if the sample missed
            // some.
            let present = ranker.present();
            if present.len() <= max_bins {
                edges = bins::edge_for_each(present);
            }
            let has_missing = keys.contains(&key::MISSING);
            Ok(Column::binned(bins::of_ranks(ranker, &edges), edges, has_missing)
                .scattered_to(&rows))
        };
        let encode_tile = |ranker: &mut Ranker, (index, kinds): (usize, &[Kind])| {
            (index * SPARSE_TILE_COLUMNS..)
                .zip(kinds)
                .map(|column| encode(ranker, column))
                .collect()
        };
        concatenate(map_init(
            n_threads(),
            self.kinds.chunks(SPARSE_TILE_COLUMNS).enumerate(),
            encode_tile,
        ))
    }

    /// Ranks each of the features, and calls `finish` on the result.
    fn rank<T: Send>(
        &self,
        features: Range<usize>,
        finish: impl Fn(&mut Ranker, Kind) -> T + Sync,
    ) -> Result<Vec<T>> {
        let n_rows = self.features.n_rows();
        let width = (TILE_KEYS / n_rows).min(features.len() / MIN_TILES).max(1);
        let n_tiles = features.len().div_ceil(width);
        let tile_bytes = (BYTES_TO_RANK + BYTES_PER_TILE_CELL * width) * n_rows;
        let n_workers = count_workers(n_tiles, tile_bytes)?;
        let rank_tile = |(ranker, keys): &mut (Ranker, Vec<i64>), start: usize| {
            self.progress.check()?;
            ensure_memory([tile_bytes])?;
            let tile = start..features.end.min(start + width);
            let rank = |(keys, &kind)| {
                ranker.rank(keys);
                finish(ranker, kind)
            };
            Ok(self.read(0..n_rows, tile.clone(), keys).zip(&self.kinds[tile]).map(rank).collect())
        };
        concatenate(map_init(n_workers, features.clone().step_by(width), rank_tile))
    }

    /// Computes the edges from a sample, and then bins all rows in one pass, without sorting them.
    /// A column with few distinct values is binned again if the sample missed one of them.
    fn bin(&self, features: Range<usize>, max_bins: usize) -> Result<Vec<Column>> {
        ensure_memory([
            2 * self.n_rows() + size_of::<i64>() * MAX_SAMPLED,
            features.len(),
            n_threads().min(self.kinds.len()),
        ])?;
        let mut ranker = Ranker::default();
        let mut samples = vec![Vec::with_capacity(MAX_SAMPLED); features.len()];
        for row in bins::sample(self.n_rows()) {
            let row = self.rows.map_or(row, |rows| rows[row] as usize);
            for (sample, feature) in samples.iter_mut().zip(features.clone()) {
                sample.push(key::of(self.features.values([row; 2], feature)[0]));
            }
        }
        let mut distinct: Vec<_> = features.clone().map(|_| Distinct::new(max_bins)).collect();
        let sampled_edges = |sample: Vec<i64>| {
            ranker.rank(&sample);
            bins::edges(&ranker, MAX_SAMPLED, max_bins)
        };
        let edges = samples.into_iter().map(sampled_edges).collect();
        let mut columns =
            self.bin_with_edges(features.start, edges, |index, keys| distinct[index].add(keys))?;
        for ((column, distinct), feature) in columns.iter_mut().zip(distinct).zip(features) {
            if let Some(keys) = distinct.keys().filter(|keys| keys.len() > column.edges.len()) {
                *column = self
                    .bin_with_edges(feature, vec![bins::edge_for_each(&keys)], |_, _| ())?
                    .remove(0);
            }
        }
        Ok(columns)
    }

    /// Bins consecutive features, starting at `first`, with one list of edges for each. `inspect`
    /// is as in [`Source::encode`].
    fn bin_with_edges(
        &self,
        first: usize,
        edges: Vec<Vec<f64>>,
        inspect: impl FnMut(usize, &[i64]),
    ) -> Result<Vec<Column>> {
        let encoders: Vec<_> = edges.iter().map(|edges| Encoder::of_edges(edges)).collect();
        let codes = self.encode(first, &encoders, inspect)?;
        let finish = |(bytes, edges): (Vec<u8>, Vec<f64>)| {
            let has_missing = bytes.contains(&(edges.len() as u8));
            Column::binned(bytes, edges, has_missing)
        };
        Ok(codes.into_iter().zip(edges).map(finish).collect())
    }
}
