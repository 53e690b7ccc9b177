//! Choosing how far to prune a tree by cross-validation.

use std::sync::Arc;

use super::TreeParams;
use super::auto::cross_validation_folds;
use super::trainer::{TieBreak, Trainer};
use crate::data::Dataset;
use crate::error::ensure;
use crate::model::Model;
use crate::parallel::map_init;
use crate::prune::{ROUNDING, Subtree};
use crate::{Progress, Result};

/// Rows of a dataset to grow a tree on, and rows to score it on.
#[derive(Clone, Copy, Debug)]
pub struct Fold<'a> {
    /// The training rows. None may be listed twice.
    pub train: &'a [u32],
    /// The held-out rows.
    pub test: &'a [u32],
}

/// Which subtree cross-validation picks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pick {
    /// The smallest subtree among those with the lowest held-out loss.
    Minimum,
    /// The smallest subtree whose held-out loss is within one standard error of the lowest.
    OneStandardError,
}

/// Cross-validation on folds that the fit makes itself. The folds are stratified, or else keep
/// related rows together.
#[derive(Clone, Copy, Debug)]
pub struct CrossValidation {
    /// The number of folds. Fewer are used if there are fewer rows or groups than this.
    pub n_folds: usize,
    /// Which subtree to keep.
    pub pick: Pick,
    /// The same seed gives the same folds.
    pub seed: u64,
}

impl Default for CrossValidation {
    fn default() -> Self {
        Self { n_folds: 10, pick: Pick::Minimum, seed: 0 }
    }
}

/// A subtree with its held-out squared error or misclassification.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Validated {
    /// The subtree of the tree grown on all rows.
    pub subtree: Subtree,
    /// The weighted mean loss over all held-out rows.
    pub loss: f64,
    /// The standard error of `loss`.
    pub standard_error: f64,
}

/// A tree pruned by cross-validation.
#[derive(Clone, Debug, PartialEq)]
pub struct PrunedTree {
    /// The chosen subtree.
    pub model: Model,
    /// The index of the chosen subtree in `table`.
    pub chosen: usize,
    /// Every candidate, from the root alone to the largest.
    pub table: Vec<Validated>,
}

/// Weighted sums over held-out rows, from which the mean loss and its variance follow.
#[derive(Clone, Copy, Default)]
struct LossSums {
    loss: f64,
    squared_loss: f64,
}

impl TreeParams {
    /// Makes the folds, and then does what [`Self::fit_pruned`] does.
    pub fn fit_cross_validated(
        &self,
        data: &Dataset,
        cv: CrossValidation,
        progress: &Progress,
    ) -> Result<PrunedTree> {
        ensure!(cv.n_folds >= 2, "cross-validation needs at least two folds");
        let rows = cross_validation_folds(data, cv.n_folds, cv.seed, progress)?;
        let folds: Vec<_> =
            rows.iter().map(|fold| Fold { train: &fold.train, test: &fold.test }).collect();
        self.fit_pruned(data, &folds, cv.pick, progress)
    }

    /// Grows a tree on all rows, and prunes it to the alpha at which trees grown on the folds do
    /// best. The table is encoded once for all trees. `ccp_alpha` is not used.
    pub fn fit_pruned(
        &self,
        data: &Dataset,
        folds: &[Fold],
        pick: Pick,
        progress: &Progress,
    ) -> Result<PrunedTree> {
        let unpruned = Self { ccp_alpha: 0.0, ..self.clone() };
        let trainer = Trainer::new(data, &unpruned, TieBreak::ByPosition, progress)?;
        progress.begin_stage(
            trainer.rows.len() + folds.iter().map(|fold| fold.train.len()).sum::<usize>(),
        );
        let tree = trainer.grow_one(&trainer.rows)?;
        let pruning = trainer.pruning_path(&tree)?;
        // As in Breiman et al., each subtree is represented by the geometric mean of the ends of
        // the range of alphas in which it is optimal.
        let geometric_means =
            pruning.subtrees.windows(2).map(|pair| pair[0].alpha.sqrt() * pair[1].alpha.sqrt());
        let alphas: Vec<_> = std::iter::once(f64::INFINITY).chain(geometric_means).collect();
        // Losses are taken relative to the root's, so that their squares stay finite.
        let unit = Some(pruning.subtrees[0].loss).filter(|loss| loss.is_normal()).unwrap_or(1.0);
        let scored = map_init(trainer.count_workers(folds.len())?, folds.iter(), |(), fold| {
            trainer.score(fold, &alphas, unit)
        });
        let scored: Vec<_> = scored.into_iter().collect::<Result<_>>()?;

        let held_out =
            || folds.iter().flat_map(|fold| fold.test).map(|&row| data.weight(row as usize));
        let weight: f64 = held_out().sum();
        ensure!(
            weight > 0.0 || pruning.subtrees.len() == 1,
            "the folds of cv hold out no row of positive weight"
        );
        // The sample size for the standard error. Integer weights count as copies of rows, and
        // other weights do not. The cap keeps repeated folds from counting a row twice.
        let n_rows = match trainer.weights_are_copies {
            true => weight.min(pruning.stats.weights[0]),
            false => {
                held_out().filter(|weight| *weight > 0.0).count().min(trainer.rows.len()) as f64
            }
        };
        let validated = |(position, &subtree): (usize, _)| {
            let fold_sums = || scored.iter().map(|sums| sums[position]);
            let mean = fold_sums().map(|sums| sums.loss).sum::<f64>() / weight;
            let mean_square = fold_sums().map(|sums| sums.squared_loss).sum::<f64>() / weight;
            let variance = (mean_square - mean * mean).max(0.0);
            Validated {
                subtree,
                loss: mean.max(0.0) * unit,
                standard_error: (variance / n_rows).sqrt() * unit,
            }
        };
        let table: Vec<_> = pruning.subtrees.iter().enumerate().map(validated).collect();
        let chosen = pick.index_in(&table);
        let model = trainer.model(vec![Arc::new(pruning.prune(table[chosen].subtree.alpha))]);
        Ok(PrunedTree { model, chosen, table })
    }
}

impl Pick {
    fn index_in(self, table: &[Validated]) -> usize {
        let first_within = |limit: f64| {
            table.iter().position(|row| row.loss <= limit * (1.0 + ROUNDING)).unwrap_or(0)
        };
        let best = first_within(table.iter().fold(f64::INFINITY, |least, row| row.loss.min(least)));
        match self {
            Self::Minimum => best,
            Self::OneStandardError => first_within(table[best].loss + table[best].standard_error),
        }
    }
}

impl Trainer<'_> {
    /// A fold's held-out loss, divided by `unit`, at each of the decreasing `alphas`. It takes one
    /// pass over the held-out rows.
    fn score(&self, fold: &Fold, alphas: &[f64], unit: f64) -> Result<Vec<LossSums>> {
        let model = self.model(vec![Arc::new(self.grow_one(&self.training_rows(fold)?)?)]);
        let (tree, width) = (&model.trees[0], model.output.width());
        let pruning = self.pruning_path(tree)?;
        let parents = tree.parents();
        let leaves = model.apply(self.data.features, self.context.progress)?;
        // For each node, the loss of the held-out rows that reach it if it were a leaf.
        let mut as_leaf = vec![LossSums::default(); tree.n_nodes()];
        for row in
            fold.test.iter().map(|&row| row as usize).filter(|&row| self.data.weight(row) > 0.0)
        {
            let parent_of = |&node: &usize| (node > 0).then(|| parents[node]);
            for node in std::iter::successors(Some(leaves[[row, 0]] as usize), parent_of) {
                let loss =
                    self.data.target.error(row, &pruning.stats.values[node * width..][..width])
                        / unit;
                as_leaf[node].loss += self.data.weight(row) * loss;
                as_leaf[node].squared_loss += self.data.weight(row) * loss * loss;
            }
        }
        // Each split changes the sums from the first alpha that keeps it.
        let mut changes = vec![LossSums::default(); alphas.len() + 1];
        changes[0] = as_leaf[0];
        for (node, [left, right]) in tree.splits() {
            let change = &mut changes[alphas.partition_point(|&alpha| !pruning.keeps(node, alpha))];
            let (left, right, parent) = (as_leaf[left], as_leaf[right], as_leaf[node]);
            change.loss += left.loss + right.loss - parent.loss;
            change.squared_loss += left.squared_loss + right.squared_loss - parent.squared_loss;
        }
        let accumulate = |sums: &mut LossSums, change: &LossSums| {
            sums.loss += change.loss;
            sums.squared_loss += change.squared_loss;
            Some(*sums)
        };
        Ok(changes.iter().scan(LossSums::default(), accumulate).collect())
    }

    /// The table's rows that a fold trains on.
    fn training_rows(&self, fold: &Fold) -> Result<Vec<u32>> {
        let mut is_training = vec![false; self.data.features.n_rows()];
        for &row in fold.train.iter().chain(fold.test) {
            ensure!(
                (row as usize) < is_training.len(),
                "cv names row {row}, but X has {} rows",
                is_training.len()
            );
        }
        for &row in fold.train {
            ensure!(
                !std::mem::replace(&mut is_training[row as usize], true),
                "a fold of cv trains on row {row} twice"
            );
        }
        let kept = |row: &u32| is_training[self.context.table.source_row(*row)];
        let rows: Vec<_> = self.rows.iter().copied().filter(kept).collect();
        ensure!(!rows.is_empty(), "a fold of cv has no row of positive weight to train on");
        Ok(rows)
    }
}
