//! Choosing how far to prune a tree by cross-validation.

use std::sync::Arc;

use super::TreeParams;
use super::auto::cross_validation_folds;
use super::trainer::Trainer;
use crate::data::Dataset;
use crate::error::ensure;
use crate::model::Model;
use crate::parallel::map_with_workers;
use crate::prune::{ROUNDING, Subtree};
use crate::{Progress, Result};

/// Rows of a dataset to grow a tree on, and rows to score it on.
#[derive(Clone, Copy, Debug)]
pub struct Fold<'a> {
    /// Each row at most once.
    pub train: &'a [u32],
    /// The held-out rows.
    pub test: &'a [u32],
}

/// Which subtree cross-validation picks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pick {
    /// The smallest with the least held-out loss.
    Minimum,
    /// The smallest within one standard error of that.
    OneStandardError,
}

/// Cross-validation on folds that the fit makes. They are stratified, or keep related rows together.
#[derive(Clone, Copy, Debug)]
pub struct CrossValidation {
    /// The number of folds, or fewer if the rows or groups are.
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
    /// The weighted mean over all held-out rows.
    pub loss: f64,
    /// Its standard error.
    pub standard_error: f64,
}

/// A tree pruned by cross-validation.
#[derive(Clone, Debug, PartialEq)]
pub struct PrunedTree {
    /// The chosen subtree.
    pub model: Model,
    /// Its position in `table`.
    pub chosen: usize,
    /// Every candidate, from the root alone to the largest.
    pub table: Vec<Validated>,
}

/// Over held-out rows: the sums of weight × loss and of weight × loss².
type Sums = [f64; 2];

impl TreeParams {
    /// As [`Self::fit_pruned`], on folds that it makes.
    pub fn fit_cross_validated(
        &self,
        data: &Dataset,
        cv: CrossValidation,
        progress: &Progress,
    ) -> Result<PrunedTree> {
        ensure!(cv.n_folds >= 2, "cross-validation needs at least two folds");
        let rows = cross_validation_folds(data, cv.n_folds, cv.seed, progress)?;
        let folds: Vec<_> = rows.iter().map(|[train, test]| Fold { train, test }).collect();
        self.fit_pruned(data, &folds, cv.pick, progress)
    }

    /// Grows a tree on all rows and one for each fold, on one encoding of the table, and prunes the
    /// first where the others do best. `ccp_alpha` is not used.
    pub fn fit_pruned(
        &self,
        data: &Dataset,
        folds: &[Fold],
        pick: Pick,
        progress: &Progress,
    ) -> Result<PrunedTree> {
        let unpruned = Self { ccp_alpha: 0.0, ..self.clone() };
        let trainer = Trainer::new(data, &unpruned, false, progress)?;
        progress.begin_stage(
            trainer.order.len() + folds.iter().map(|fold| fold.train.len()).sum::<usize>(),
        );
        let tree = trainer.grow_one(&trainer.order)?;
        let pruning = trainer.pruning_path(&tree)?;
        // As in Breiman et al., a subtree stands for the geometric middle of its range of alphas.
        let middles =
            pruning.subtrees.windows(2).map(|pair| pair[0].alpha.sqrt() * pair[1].alpha.sqrt());
        let alphas: Vec<_> = std::iter::once(f64::INFINITY).chain(middles).collect();
        // Losses are taken relative to the root's, so that their squares stay finite.
        let unit = Some(pruning.subtrees[0].loss).filter(|loss| loss.is_normal()).unwrap_or(1.0);
        let mut workers = vec![(); trainer.count_workers(folds.len())?];
        let scored = map_with_workers(&mut workers, folds.iter(), |(), fold| {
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
        // Whole weights count rows; others only say how rows compare. Repeated folds add no rows.
        let n_rows = match trainer.weights_are_copies {
            true => weight.min(pruning.stats.weights[0]),
            false => {
                held_out().filter(|weight| *weight > 0.0).count().min(trainer.order.len()) as f64
            }
        };
        let validated = |(position, &subtree): (usize, _)| {
            let mean = |power: usize| {
                scored.iter().map(|sums| sums[position][power]).sum::<f64>() / weight
            };
            let variance = (mean(1) - mean(0) * mean(0)).max(0.0);
            Validated {
                subtree,
                loss: mean(0).max(0.0) * unit,
                standard_error: (variance / n_rows).sqrt() * unit,
            }
        };
        let table: Vec<_> = pruning.subtrees.iter().enumerate().map(validated).collect();
        let chosen = pick.from(&table);
        let model = trainer.model(vec![Arc::new(pruning.prune(table[chosen].subtree.alpha))]);
        Ok(PrunedTree { model, chosen, table })
    }
}

impl Pick {
    fn from(self, table: &[Validated]) -> usize {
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
    /// A fold's sums at each of `alphas`, which decrease, in one pass over its held-out rows.
    fn score(&self, fold: &Fold, alphas: &[f64], unit: f64) -> Result<Vec<Sums>> {
        let model = self.model(vec![Arc::new(self.grow_one(&self.rows_among(fold)?)?)]);
        let (tree, width) = (&model.trees[0], model.output.width());
        let (pruning, parents) = (self.pruning_path(tree)?, tree.parents());
        let leaves = model.apply(self.data.features, self.context.progress)?;
        // What a node's held-out rows would lose if it were a leaf.
        let mut as_leaf = vec![[0.0; 2]; tree.n_nodes()];
        for row in
            fold.test.iter().map(|&row| row as usize).filter(|&row| self.data.weight(row) > 0.0)
        {
            let up = |&node: &usize| (node > 0).then(|| parents[node]);
            for node in std::iter::successors(Some(leaves[[row, 0]] as usize), up) {
                let loss =
                    self.data.target.error(row, &pruning.stats.values[node * width..][..width])
                        / unit;
                as_leaf[node][0] += self.data.weight(row) * loss;
                as_leaf[node][1] += self.data.weight(row) * loss * loss;
            }
        }
        // Each split changes the sums from the first alpha that keeps it.
        let mut changes = vec![[0.0; 2]; alphas.len() + 1];
        changes[0] = as_leaf[0];
        for (node, [left, right]) in tree.splits() {
            let change = &mut changes[alphas.partition_point(|&alpha| !pruning.keeps(node, alpha))];
            for power in 0..2 {
                change[power] +=
                    as_leaf[left][power] + as_leaf[right][power] - as_leaf[node][power];
            }
        }
        let accumulate = |sums: &mut Sums, change: &Sums| {
            *sums = [sums[0] + change[0], sums[1] + change[1]];
            Some(*sums)
        };
        Ok(changes.iter().scan([0.0; 2], accumulate).collect())
    }

    /// The table's rows that a fold trains on.
    fn rows_among(&self, fold: &Fold) -> Result<Vec<u32>> {
        let mut is_in = vec![false; self.data.features.n_rows()];
        for &row in fold.train.iter().chain(fold.test) {
            ensure!(
                (row as usize) < is_in.len(),
                "cv names row {row}, but X has {} rows",
                is_in.len()
            );
        }
        for &row in fold.train {
            ensure!(
                !std::mem::replace(&mut is_in[row as usize], true),
                "a fold of cv trains on row {row} twice"
            );
        }
        let kept = |row: &u32| is_in[self.context.table.source_row(*row)];
        let rows: Vec<_> = self.order.iter().copied().filter(kept).collect();
        ensure!(!rows.is_empty(), "a fold of cv has no row of positive weight to train on");
        Ok(rows)
    }
}
