//! Bagged trees, random forests and extra trees.

mod bootstrap;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fearless_simd::Simd;
use ndarray::Array2;

pub(crate) use self::bootstrap::Bootstrap;
use super::trainer::{TieBreak, Trainer};
use super::{ForestSettings, MAX_TREES, TreeParams};
use crate::data::{Dataset, MAX_ROWS, Sample};
use crate::error::ensure;
use crate::grow::exact::{ExactContext, ExactSplitter};
use crate::memory::ensure_memory;
use crate::model::{Builder, Model, Output, Tree, Voting};
use crate::parallel::{map_init, map_with_workers, n_threads};
use crate::predict::{InBag, OutOfBag};
use crate::simd::with_simd;
use crate::split::Thresholds;
use crate::{Progress, Result};

/// A large node tries at most this many thresholds of a feature by default. More gain no accuracy.
const DEFAULT_BUCKETS: usize = 256;
/// Memory is checked after 1, 2, 4, … trees, and at least once in this many trees.
const TREES_PER_CHECK: usize = 16;

/// The memory that an [`InBag`] takes besides its one bit for each row.
const IN_BAG_OVERHEAD_BYTES: usize = 32;

/// How a forest is grown.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "python", derive(pyo3::FromPyObject), pyo3(from_item_all))]
pub struct ForestParams {
    /// How each tree is grown. Setting `max_features` to the number of features makes bagged trees,
    /// and [`Thresholds::Random`] makes extra trees. If `max_features` is `None`, small pilot fits
    /// choose it, and also `min_samples_leaf` unless that is given.
    pub tree: TreeParams,
    /// The number of trees.
    pub n_trees: usize,
    /// Whether each tree draws its rows with replacement. A row's probability of being drawn is
    /// then proportional to its weight.
    pub bootstrap: bool,
    /// How many rows each tree draws. `None` is the number of rows of positive weight, or twice
    /// that if the pilot fits find little noise in the target.
    pub max_samples: Option<usize>,
    /// Whether each bootstrap sample is weighted so that all classes have the same total weight.
    pub balance: bool,
    /// How a classifier's trees are combined.
    pub voting: Voting,
    /// Whether to find the out-of-bag error.
    pub out_of_bag: bool,
    /// Whether leaves keep their rows' targets, for [`Model::predict_quantiles`].
    pub keep_targets: bool,
}

impl Default for ForestParams {
    /// A random forest of a hundred trees, with its other settings chosen from the data.
    fn default() -> Self {
        let tree = TreeParams {
            thresholds: Thresholds::Bucketed(DEFAULT_BUCKETS),
            ..TreeParams::default()
        };
        Self {
            tree,
            n_trees: 100,
            bootstrap: true,
            max_samples: None,
            balance: false,
            voting: Voting::Soft,
            out_of_bag: false,
            keep_targets: false,
        }
    }
}

/// A fitted forest.
#[derive(Clone, Debug, PartialEq)]
pub struct Forest {
    /// The trees.
    pub model: Model,
    /// The settings that it was grown with.
    pub settings: ForestSettings,
    /// The out-of-bag predictions and errors, if [`ForestParams::out_of_bag`] was set.
    pub out_of_bag: Option<OutOfBag>,
    /// The centre from [`Model::squares`], and each row's out-of-bag prediction of its target's
    /// squared distance from that centre. It is present with `out_of_bag`, for one numeric target.
    pub squares: Option<(f64, Array2<f64>)>,
}

impl ForestParams {
    /// Grows the trees on the current rayon pool.
    pub fn fit(&self, data: &Dataset, progress: &Progress) -> Result<Forest> {
        self.extend(None, data, progress)
    }

    /// Adds trees to `start` until there are `n_trees`. With the data and the other parameters that
    /// `start` was fitted with, the result is the forest that a single fit would give.
    pub fn extend(
        &self,
        start: Option<&Model>,
        data: &Dataset,
        progress: &Progress,
    ) -> Result<Forest> {
        let mut trees = start.map_or_else(Vec::new, |model| model.trees.clone());
        self.check(trees.len(), data)?;
        let settings = self.choose_settings(data, progress)?;
        let params = self.with_settings(settings);
        let trainer = Trainer::new(data, &params.tree, TieBreak::Random, progress)?;
        let empty = trainer.model(Vec::new());
        let is_compatible =
            |start: &Model| start.with_trees(Vec::new()).with_voting(empty.voting) == empty;
        ensure!(
            start.is_none_or(is_compatible),
            "warm_start needs the features, classes and criterion of the first fit"
        );
        let bootstrap = params.bootstrap_for(&trainer);
        progress.begin_stage(self.n_trees - trees.len());
        trees.extend(params.grow_from(trees.len(), &trainer, &bootstrap)?);
        let model = trainer.model(trees).with_voting(self.voting);
        let mut forest = Forest { model, settings, out_of_bag: None, squares: None };
        if self.out_of_bag {
            let score = |model: &Model| trainer.out_of_bag(model, &bootstrap);
            forest.out_of_bag = Some(score(&forest.model)?);
            if forest.model.output == Output::Number {
                let (centre, squares) = forest.model.squares()?;
                forest.squares = Some((centre, score(&squares)?.predictions));
            }
        }
        Ok(forest)
    }

    /// Grows only the trees with indices `first..n_trees`. Such parts of a forest can be grown on
    /// separate workers and then joined.
    pub fn fit_from(&self, first: usize, data: &Dataset, progress: &Progress) -> Result<Model> {
        self.check(first + 1, data)?;
        let params = self.with_settings(self.choose_settings(data, progress)?);
        let trainer = Trainer::new(data, &params.tree, TieBreak::Random, progress)?;
        progress.begin_stage(self.n_trees - first);
        let trees = params.grow_from(first, &trainer, &params.bootstrap_for(&trainer))?;
        Ok(trainer.model(trees).with_voting(self.voting))
    }

    fn with_settings(&self, settings: ForestSettings) -> Self {
        let tree = TreeParams {
            max_features: Some(settings.max_features),
            min_samples_leaf: Some(settings.min_samples_leaf.into()),
            shuffle_levels: Some(settings.shuffle_levels),
            ..self.tree.clone()
        };
        Self { tree, max_samples: settings.max_samples, ..*self }
    }

    fn bootstrap_for(&self, trainer: &Trainer) -> Bootstrap {
        let (n_rows, weights) = (trainer.context.table.n_rows, trainer.weights.as_deref());
        Bootstrap::new(n_rows, weights, self.max_samples.unwrap_or(n_rows), self.tree.seed)
    }

    /// Grows the trees with indices `first..n_trees`, each on one thread.
    pub(super) fn grow_from(
        &self,
        first: usize,
        trainer: &Trainer,
        bootstrap: &Bootstrap,
    ) -> Result<Vec<Arc<Tree>>> {
        with_simd!(simd => self.grow_with(simd, first, trainer, bootstrap))
    }

    fn grow_with<S: Simd>(
        &self,
        simd: S,
        first: usize,
        trainer: &Trainer,
        bootstrap: &Bootstrap,
    ) -> Result<Vec<Arc<Tree>>> {
        let context = &trainer.context;
        let buffers = |_| (ExactSplitter::new(simd, context), Builder::default(), Vec::new());
        let n_workers = trainer.count_workers(self.n_trees - first)?;
        let mut workers: Vec<_> = (0..n_workers).map(buffers).collect();
        let has_failed = AtomicBool::new(false);
        let indices = (first..self.n_trees).take_while(|_| !has_failed.load(Relaxed));
        let trees =
            map_with_workers(&mut workers, indices, |(splitter, builder, copies), index| {
                if self.bootstrap {
                    bootstrap.draw(index, copies);
                    let drawn = |row| copies[row as usize];
                    splitter.sample.fill(&trainer.rows, context.targets.labels(), drawn, None);
                    if self.balance {
                        let weights =
                            context.targets.balanced_weights(&splitter.sample, copies.len());
                        splitter.sample.weights = Some(weights.into());
                    }
                } else {
                    trainer.sample_rows(&trainer.rows, &mut splitter.sample);
                }
                let mut tree = trainer.grow(splitter, builder, index);
                if self.keep_targets {
                    tree = tree.map(|tree| trainer.keep_targets(tree, &splitter.sample));
                }
                context.progress.advance(1);
                let n_done = index + 1 - first;
                let tree = tree.and_then(|tree| {
                    if n_done.is_power_of_two() || n_done.is_multiple_of(TREES_PER_CHECK) {
                        // The remaining trees will be about as large as this one.
                        ensure_memory([tree.n_bytes(), self.n_trees - index])?;
                    }
                    Ok(Arc::new(tree))
                });
                has_failed.fetch_or(tree.is_err(), Relaxed);
                tree
            });
        trees.into_iter().collect()
    }

    fn check(&self, n_grown: usize, data: &Dataset) -> Result<()> {
        let is_number = Output::of(data.target) == Output::Number;
        ensure!(!self.keep_targets || is_number, "keep_targets takes one numeric target");
        let n_trees = self.n_trees;
        ensure!(
            (1..=MAX_TREES).contains(&n_trees),
            "n_estimators is {n_trees}; give 1 to {MAX_TREES}"
        );
        ensure!(
            n_trees >= n_grown,
            "n_estimators={n_trees} must be larger or equal to the {n_grown} trees that warm_start keeps"
        );
        ensure!(
            self.max_samples.is_none_or(|n_draws| (1..=MAX_ROWS).contains(&n_draws)),
            "max_samples must come to between 1 and {MAX_ROWS} rows"
        );
        ensure!(self.bootstrap || self.max_samples.is_none(), "max_samples needs bootstrap=True");
        ensure!(
            self.bootstrap || !self.out_of_bag,
            "Out of bag estimation only available if bootstrap=True; set that, or leave out oob_score"
        );
        Ok(())
    }
}

impl Trainer<'_> {
    /// Stores each leaf's targets and their shares of its weight, for quantile prediction. A leaf
    /// whose targets all equal its value stores none. Growing the tree left the sample's rows
    /// sorted by leaf.
    fn keep_targets(&self, tree: Tree, sample: &Sample) -> Tree {
        let (mut counts, mut kept) = (Vec::new(), Vec::new());
        let mut end = 0;
        for (_, leaf) in tree.leaves() {
            let rows = sample.rows(end..end + leaf.n_rows as usize);
            end += rows.len;
            let source = |position| self.context.table.source_row(rows.id(position) as u32);
            let target = |position| self.data.target.component(source(position), 0);
            let is_pure = (0..rows.len).all(|position| target(position) == leaf.value.number());
            let positions = 0..if is_pure { 0 } else { rows.len };
            counts.push(positions.len() as u32);
            kept.extend(
                positions.map(|position| [target(position), rows.weight(position) / leaf.weight]),
            );
        }
        tree.with_leaf_targets(&counts, kept)
    }

    fn out_of_bag(&self, model: &Model, bootstrap: &Bootstrap) -> Result<OutOfBag> {
        let ExactContext { table, progress, .. } = &self.context;
        let n_rows = self.data.features.n_rows();
        let in_bag = |copies: &mut Vec<u32>, index| {
            bootstrap.draw(index, copies);
            let seen = (0..).zip(copies.iter()).map(|(row, &n)| (table.source_row(row), n > 0));
            progress.check().map(|()| InBag::new(n_rows, seen))
        };
        ensure_memory([model.trees.len(), n_rows / 8 + IN_BAG_OVERHEAD_BYTES])?;
        let bags = map_init(n_threads(), 0..model.trees.len(), in_bag);
        model.out_of_bag(self.data, &bags.into_iter().collect::<Result<Vec<_>>>()?, progress)
    }
}
