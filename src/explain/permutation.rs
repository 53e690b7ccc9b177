//! Out-of-bag permutation importance, tree by tree, as in Breiman (2001).

use ndarray::Array2;

use crate::data::Dataset;
use crate::error::ensure;
use crate::memory::{count_workers, ensure_memory};
use crate::model::{Model, Node, Output, Tree, Voting};
use crate::parallel::map_init;
use crate::predict::{Aggregator, Keys, walk};
use crate::rng::{Purpose, Rng};
use crate::{Progress, Result};

/// Rows go through a tree in blocks of about this many keys, which stay in cache while each feature
/// is shuffled in turn.
const BLOCK_KEYS: usize = 1 << 14;
/// Even with very wide rows, a block has this many rows so that their walks can overlap.
const MIN_BLOCK_ROWS: usize = 16;
/// A generous estimate of a thread's memory for each repeat and row, or for each repeat and feature
/// if there are more features than rows.
const BYTES_PER_ROW_AND_REPEAT: usize = 32;

impl Model {
    /// For each tree and feature, the increase in the tree's mean squared error or
    /// misclassification rate on its out-of-bag rows when the feature is shuffled among them,
    /// averaged over `n_repeats` shuffles. `unseen` gives a tree's out-of-bag rows. The result is
    /// NaN for a tree that has none.
    pub fn shuffle_out_of_bag(
        &self,
        data: &Dataset,
        unseen: impl Fn(usize) -> Vec<u32> + Sync,
        n_repeats: usize,
        seed: u64,
        progress: &Progress,
    ) -> Result<Array2<f64>> {
        self.check_columns(data.features)?;
        let (n_rows, n_features) = (data.features.n_rows(), self.kinds.len());
        ensure!(
            self.additive.is_none() && self.output == Output::of(data.target),
            "y does not fit this forest"
        );
        ensure_memory([size_of::<f64>(), self.trees.len(), n_features])?;
        let n_workers = count_workers(
            self.trees.len(),
            (BYTES_PER_ROW_AND_REPEAT * n_repeats).saturating_mul(n_features.max(n_rows)),
        )?;
        let mut increases = vec![0.0; self.trees.len() * n_features];
        let trees = increases.chunks_mut(n_features).enumerate();
        let results = map_init(n_workers, trees, |keys: &mut Keys, (index, increases)| {
            let rows = unseen(index);
            ensure!(rows.iter().all(|&row| (row as usize) < n_rows), "X lacks a row of the fit");
            let mut rng = Rng::stream(seed, Purpose::Shuffles, index);
            // Only one feature is shuffled at a time, so all features can use the same
            // permutations.
            let permutations: Vec<_> = (0..n_repeats).map(|_| rng.shuffled(&rows)).collect();
            let tree = PermutedTree {
                model: self,
                index,
                data,
                path_masks: path_masks(&self.trees[index]),
            };
            let len = (BLOCK_KEYS / (n_features + 1)).max(MIN_BLOCK_ROWS);
            for (start, rows) in (0..).step_by(len).zip(rows.chunks(len)) {
                let donors = permutations.iter().map(|order| &order[start..start + rows.len()]);
                tree.add_error_increases(keys, rows, donors, increases);
                progress.check()?;
            }
            increases.iter_mut().for_each(|increase| *increase /= (rows.len() * n_repeats) as f64);
            progress.advance(1);
            Ok(())
        });
        results.into_iter().collect::<Result<()>>()?;
        Ok(Array2::from_shape_vec((self.trees.len(), n_features), increases)
            .expect("it has this size"))
    }
}

/// For each node, a bit for each feature on the path to it. Features may share bits.
fn path_masks(tree: &Tree) -> Vec<u64> {
    let mut masks = vec![0; tree.n_nodes()];
    for (node, children) in tree.splits() {
        let mask = masks[node] | tree.feature(node).map_or(0, bit);
        children.into_iter().for_each(|child| masks[child] = mask);
    }
    masks
}

fn bit(feature: usize) -> u64 {
    1 << (feature % 64)
}

/// A row's result without any shuffling.
#[derive(Clone, Copy, Default)]
struct Baseline {
    error: f64,
    /// The mask of the features on the row's path.
    path_mask: u64,
}

/// Measures the errors of the model's tree at `index`, with and without a shuffled feature.
struct PermutedTree<'a, 'd> {
    model: &'a Model,
    index: usize,
    data: &'a Dataset<'d>,
    path_masks: Vec<u64>,
}

impl PermutedTree<'_, '_> {
    /// Adds each feature's increase in error on `rows` to `increases`. For each repeat, `donors`
    /// names the row from which each of `rows` takes its shuffled value. Only the rows whose path
    /// tests the feature are predicted again.
    fn add_error_increases<'r>(
        &self,
        keys: &mut Keys,
        rows: &[u32],
        donors: impl Iterator<Item = &'r [u32]>,
        increases: &mut [f64],
    ) {
        let Self { model, data, .. } = self;
        let trees = &model.trees[self.index..=self.index];
        let aggregator = Aggregator::new(model, Voting::Soft);
        let mut outputs = vec![0.0; model.output.width()];
        let mut error = |position: u32, leaf: &Node| {
            aggregator.predict_leaf(trees[0].value(leaf), &mut outputs);
            data.target.error(rows[position as usize] as usize, &outputs)
        };
        keys.gather(data.features, &model.kinds, rows);
        let mut baselines = vec![Baseline::default(); rows.len()];
        walk(
            trees,
            keys,
            |_| true,
            |pair, leaf| {
                baselines[pair.row as usize] = Baseline {
                    error: error(pair.row, leaf),
                    path_mask: self.path_masks[trees[0].index_of(leaf)],
                };
            },
        );
        let mut donor_keys = Keys::default();
        for donors in donors {
            donor_keys.gather(data.features, &model.kinds, donors);
            for (feature, increase) in increases.iter_mut().enumerate() {
                keys.swap_column(&mut donor_keys, feature);
                let path_tests_feature =
                    |row: u32| baselines[row as usize].path_mask & bit(feature) != 0;
                walk(
                    trees,
                    keys,
                    |pair| path_tests_feature(pair.row),
                    |pair, leaf| {
                        *increase += error(pair.row, leaf) - baselines[pair.row as usize].error;
                    },
                );
                keys.swap_column(&mut donor_keys, feature);
            }
        }
    }
}
