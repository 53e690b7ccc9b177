//! Bagged trees, random forests and extra trees.

mod bootstrap;
mod pilot;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fearless_simd::Simd;
use ndarray::Array2;
use rayon::prelude::*;

pub(crate) use self::bootstrap::Bootstrap;
pub use self::pilot::Pilot;
use super::training::Training;
use super::{MAX_TREES, TreeParams};
use crate::data::{Dataset, MAX_ROWS, Sample};
use crate::error::ensure;
use crate::grow::{NodeSplitter, Problem};
use crate::memory::ensure_room;
use crate::model::{Builder, Model, Output, Tree};
use crate::parallel::hand_out;
use crate::predict::{InBag, OutOfBag, Voting};
use crate::simd::with_simd;
use crate::split::Thresholds;
use crate::{Progress, Result};

/// How a forest is grown.
#[derive(Clone, Debug)]
pub struct ForestParams {
    /// How each tree is grown. `max_features` makes a random forest of bagged trees,
    /// and [`Thresholds::Random`] makes extra trees.
    pub tree: TreeParams,
    /// The number of trees.
    pub n_trees: usize,
    /// Whether each tree draws its rows with replacement. Weights are then the odds of the draw.
    pub bootstrap: bool,
    /// How many rows it draws. `None` is as many as have positive weight.
    pub max_samples: Option<usize>,
    /// Whether each bootstrap sample is weighted so that its classes have the same total.
    pub balance: bool,
    /// Whether to find the out-of-bag error, and by which voting.
    pub out_of_bag: Option<Voting>,
    /// Whether leaves keep their rows' targets, for [`Model::predict_quantiles`].
    pub keep_targets: bool,
}

impl Default for ForestParams {
    /// A hundred bagged trees, with a bucketed search.
    fn default() -> Self {
        let tree = TreeParams { thresholds: Thresholds::Bucketed(256), ..TreeParams::default() };
        Self {
            tree,
            n_trees: 100,
            bootstrap: true,
            max_samples: None,
            balance: false,
            out_of_bag: None,
            keep_targets: false,
        }
    }
}

/// A fitted forest.
#[derive(Clone, Debug, PartialEq)]
pub struct Forest {
    /// The trees.
    pub model: Model,
    /// Present if it was asked for.
    pub out_of_bag: Option<OutOfBag>,
    /// With that, for one numeric target: the centre and out-of-bag predictions of [`Model::squares`].
    pub squares: Option<(f64, Array2<f64>)>,
}

impl ForestParams {
    /// Grows the trees on the current rayon pool.
    pub fn fit(&self, data: &Dataset, progress: &Progress) -> Result<Forest> {
        self.extend(None, data, progress)
    }

    /// Adds trees to `start` until there are `n_trees`. With the data and parameters that `start`
    /// had, that gives the forest that one fit would.
    pub fn extend(
        &self,
        start: Option<&Model>,
        data: &Dataset,
        progress: &Progress,
    ) -> Result<Forest> {
        let mut trees = start.map_or_else(Vec::new, |model| model.trees.clone());
        self.check(trees.len(), data)?;
        let training = Training::new(data, &self.tree, true, progress)?;
        let empty = training.model(Vec::new());
        ensure!(
            start.is_none_or(|start| start.with_trees(Vec::new()) == empty),
            "warm_start needs the features, classes and criterion of the first fit"
        );
        let bootstrap = self.draws(&training);
        trees.extend(self.grow_from(trees.len(), &training, &bootstrap)?);
        let model = training.model(trees);
        let mut forest = Forest { model, out_of_bag: None, squares: None };
        if let Some(voting) = self.out_of_bag {
            let score = |model: &Model| training.out_of_bag(model, &bootstrap, voting);
            forest.out_of_bag = Some(score(&forest.model)?);
            if forest.model.output == Output::Number {
                let (centre, squares) = forest.model.squares()?;
                forest.squares = Some((centre, score(&squares)?.predictions));
            }
        }
        Ok(forest)
    }

    /// The forest's trees from index `first` on. Such parts can be grown apart and then joined.
    pub fn fit_from(&self, first: usize, data: &Dataset, progress: &Progress) -> Result<Model> {
        self.check(first + 1, data)?;
        let training = Training::new(data, &self.tree, true, progress)?;
        Ok(training.model(self.grow_from(first, &training, &self.draws(&training))?))
    }

    fn draws(&self, training: &Training) -> Bootstrap {
        let (n_rows, weights) = (training.problem.table.n_rows, training.weights.as_deref());
        Bootstrap::new(n_rows, weights, self.max_samples.unwrap_or(n_rows), self.tree.seed)
    }

    /// The trees from index `first` on.
    fn grow_from(
        &self,
        first: usize,
        training: &Training,
        bootstrap: &Bootstrap,
    ) -> Result<Vec<Arc<Tree>>> {
        with_simd!(simd => self.grow_with(simd, first, training, bootstrap))
    }

    fn grow_with<S: Simd>(
        &self,
        simd: S,
        first: usize,
        training: &Training,
        bootstrap: &Bootstrap,
    ) -> Result<Vec<Arc<Tree>>> {
        let problem = &training.problem;
        let buffers = |_| (NodeSplitter::new(simd, problem), Builder::default(), Vec::new());
        let n_workers = training.count_workers(self.n_trees - first)?;
        let mut workers: Vec<_> = (0..n_workers).map(buffers).collect();
        let has_failed = AtomicBool::new(false);
        let indices = (first..self.n_trees).take_while(|_| !has_failed.load(Relaxed));
        let trees = hand_out(&mut workers, indices, |(splitter, builder, copies), index| {
            if self.bootstrap {
                bootstrap.draw(index, copies);
                let drawn = |row| copies[row as usize];
                splitter.sample.fill(&training.order, problem.targets.labels(), drawn, None);
                if self.balance {
                    let weights = problem.targets.balanced_weights(&splitter.sample, copies.len());
                    splitter.sample.weights = Some(weights.into());
                }
            } else {
                training.sample_rows(&training.order, &mut splitter.sample);
            }
            let mut tree = training.grow(splitter, builder, index);
            if self.keep_targets {
                tree = tree.map(|tree| training.keep_targets(tree, &splitter.sample));
            }
            problem.progress.advance(1);
            // The trees to come will be much like this one.
            let n_done = index + 1 - first;
            let room = |tree: &Tree| ensure_room([tree.n_bytes(), self.n_trees - index]);
            let tree = tree.and_then(|tree| {
                let is_due = n_done.is_power_of_two() || n_done.is_multiple_of(16);
                if is_due { room(&tree) } else { Ok(()) }.map(|()| Arc::new(tree))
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
            self.bootstrap || self.out_of_bag.is_none(),
            "Out of bag estimation only available if bootstrap=True; set that, or leave out oob_score"
        );
        Ok(())
    }
}

impl Training<'_> {
    /// Growth leaves the sample's rows in the order of their leaves.
    fn keep_targets(&self, tree: Tree, sample: &Sample) -> Tree {
        let (mut counts, mut kept, mut end) = (Vec::new(), Vec::new(), 0);
        for (_, leaf) in tree.leaves() {
            let rows = sample.rows(end..end + leaf.n_rows as usize);
            end += rows.len;
            let source = |place| self.problem.table.source_row(rows.id(place) as u32);
            let target = |place| self.data.target.component(source(place), 0);
            let is_pure = (0..rows.len).all(|place| target(place) == leaf.value.number());
            let places = 0..if is_pure { 0 } else { rows.len };
            counts.push(places.len() as u32);
            kept.extend(places.map(|place| [target(place), rows.weight(place) / leaf.weight]));
        }
        tree.with_kept(&counts, kept)
    }

    fn out_of_bag(&self, model: &Model, bootstrap: &Bootstrap, voting: Voting) -> Result<OutOfBag> {
        let (Problem { table, progress, .. }, n_rows) =
            (&self.problem, self.data.features.n_rows());
        let in_bag = |copies: &mut Vec<u32>, index| {
            bootstrap.draw(index, copies);
            let seen = (0..).zip(copies.iter()).map(|(row, &n)| (table.source_row(row), n > 0));
            progress.check().map(|()| InBag::new(n_rows, seen))
        };
        ensure_room([model.trees.len(), n_rows / 8 + 32])?;
        let bags = (0..model.trees.len()).into_par_iter().map_init(Vec::new, in_bag);
        model.out_of_bag(self.data, &bags.collect::<Result<Vec<_>>>()?, voting, progress)
    }
}
