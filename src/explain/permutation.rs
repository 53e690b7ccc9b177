//! Out-of-bag permutation importance, tree by tree, as in Breiman (2001).

use ndarray::Array2;
use rayon::prelude::*;

use crate::data::Dataset;
use crate::error::ensure;
use crate::memory::{count_workers, ensure_memory, min_task_len};
use crate::model::{Model, Node, Output, Tree, Voting};
use crate::predict::{Aggregator, Keys, walk};
use crate::rng::{Purpose, Rng};
use crate::{Progress, Result};

/// About the keys of the rows that go through a tree together.
const BLOCK_KEYS: usize = 1 << 14;

impl Model {
    /// For each tree and feature: how much the tree's mean squared error or misclassification on
    /// its `unseen` rows rises, on average over `n_repeats` shuffles of the feature among them.
    /// It is NaN for a tree without such rows.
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
        ensure_memory([8, self.trees.len(), n_features])?;
        let n_workers = count_workers(
            self.trees.len(),
            (32 * n_repeats).saturating_mul(n_features.max(n_rows)),
        )?;
        let mut rises = vec![0.0; self.trees.len() * n_features];
        let trees = rises.par_chunks_mut(n_features).enumerate();
        let trees = trees.with_min_len(min_task_len(self.trees.len(), n_workers));
        trees.try_for_each_init(Keys::default, |keys, (index, rises)| {
            let rows = unseen(index);
            ensure!(rows.iter().all(|&row| (row as usize) < n_rows), "X lacks a row of the fit");
            let mut rng = Rng::stream(seed, Purpose::Shuffles, index);
            // Each feature is shuffled alone, so all may share the same orders.
            let orders: Vec<_> = (0..n_repeats).map(|_| rng.shuffled(&rows)).collect();
            let shuffler =
                Shuffler { model: self, index, data, masks: path_masks(&self.trees[index]) };
            let len = (BLOCK_KEYS / (n_features + 1)).max(16);
            for (start, rows) in (0..).step_by(len).zip(rows.chunks(len)) {
                let donors = orders.iter().map(|order| &order[start..start + rows.len()]);
                shuffler.add_rises(keys, rows, donors, rises);
                progress.check()?;
            }
            rises.iter_mut().for_each(|rise| *rise /= (rows.len() * n_repeats) as f64);
            progress.advance(1);
            Ok(())
        })?;
        Ok(Array2::from_shape_vec((self.trees.len(), n_features), rises).expect("it has this size"))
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

struct Shuffler<'a, 'd> {
    model: &'a Model,
    index: usize,
    data: &'a Dataset<'d>,
    masks: Vec<u64>,
}

impl Shuffler<'_, '_> {
    /// Each run of `donors` gives the rows other values. Only rows that meet a feature walk again.
    fn add_rises<'r>(
        &self,
        keys: &mut Keys,
        rows: &[u32],
        donors: impl Iterator<Item = &'r [u32]>,
        rises: &mut [f64],
    ) {
        let Self { model, data, .. } = self;
        let (trees, aggregator) =
            (&model.trees[self.index..=self.index], Aggregator::new(model, Voting::Soft));
        let mut outputs = vec![0.0; model.output.width()];
        let mut error = |position: u32, leaf: &Node| {
            aggregator.of_one(trees[0].value(leaf), &mut outputs);
            data.target.error(rows[position as usize] as usize, &outputs)
        };
        keys.gather(data.features, &model.kinds, rows);
        let mut before = vec![(0.0, 0); rows.len()];
        walk(
            trees,
            keys,
            |_| true,
            |pair, leaf| {
                before[pair.row as usize] =
                    (error(pair.row, leaf), self.masks[trees[0].number_of(leaf)]);
            },
        );
        let mut others = Keys::default();
        for donors in donors {
            others.gather(data.features, &model.kinds, donors);
            for (feature, rise) in rises.iter_mut().enumerate() {
                keys.swap_column(&mut others, feature);
                let meets = |row: u32| before[row as usize].1 & bit(feature) != 0;
                walk(
                    trees,
                    keys,
                    |pair| meets(pair.row),
                    |pair, leaf| {
                        *rise += error(pair.row, leaf) - before[pair.row as usize].0;
                    },
                );
                keys.swap_column(&mut others, feature);
            }
        }
    }
}
