//! Gradient boosting: trees fitted in turn to the slopes of a loss.

use std::sync::Arc;

use ndarray::{Array2, ArrayView2, Axis};
use rayon::prelude::*;

use super::MAX_TREES;
use super::boost_round::{Rounds, Task};
use crate::data::{Dataset, Kind, Spacing, Table};
use crate::error::ensure;
use crate::grow::{Constraints, Workshop};
use crate::loss::{Loss, Scores, Slopes};
use crate::model::{Additive, Criterion, Model, Output, Tree};
use crate::rng::{Purpose, Rng};
use crate::split::Layout;
use crate::{Progress, Result};

/// A thread gets a shard only of at least this many rows.
const LEAST_SHARD_ROWS: usize = 8192;

/// How a booster is fitted. The names mean what they do in scikit-learn.
#[derive(Clone, Debug)]
pub struct BoostParams {
    /// `None` is squared error for numbers and log loss for classes.
    pub loss: Option<Loss>,
    /// The number of rounds. Each adds a tree, or one for each class if there are over two.
    pub n_rounds: usize,
    /// The factor that shrinks each tree.
    pub learning_rate: f64,
    /// The most leaves in a tree, which grows best first.
    pub max_leaf_nodes: Option<usize>,
    /// The most splits on a path.
    pub max_depth: Option<usize>,
    /// The fewest rows in a leaf.
    pub min_samples_leaf: usize,
    /// Added to each leaf's curvature.
    pub l2_regularization: f64,
    /// The share of rows that each round draws, without replacement.
    pub subsample: f64,
    /// The share of features that each node draws.
    pub max_features: f64,
    /// The most bins of a numeric feature, up to 255. `None` tries every threshold.
    pub max_bins: Option<usize>,
    /// For each feature, or empty: 1 if predictions must rise with it, −1 if fall, else 0.
    pub monotonic: Vec<i8>,
    /// Sets of features that may meet on a path. Those in no set form one more.
    pub interactions: Vec<Vec<usize>>,
    /// Whether scores start from zero, and not from the best constant.
    pub start_from_zero: bool,
    /// With validation rows: stop after this many rounds without a gain, and keep the best round.
    pub patience: Option<usize>,
    /// The least fall in validation loss that counts as a gain, as a share of that loss.
    pub tolerance: f64,
    /// The same seed gives the same model, on any threads and instructions.
    pub seed: u64,
}

impl Default for BoostParams {
    fn default() -> Self {
        Self {
            loss: None,
            n_rounds: 100,
            learning_rate: 0.1,
            max_leaf_nodes: Some(31),
            max_depth: None,
            min_samples_leaf: 20,
            l2_regularization: 0.0,
            subsample: 1.0,
            max_features: 1.0,
            max_bins: Some(255),
            monotonic: Vec::new(),
            interactions: Vec::new(),
            start_from_zero: false,
            patience: None,
            tolerance: 1e-7,
            seed: 0,
        }
    }
}

/// Rows, and what is added to their raw scores: a row for each, and a column for each output.
#[derive(Clone, Copy)]
pub struct Offset<'a> {
    /// The rows.
    pub data: &'a Dataset<'a>,
    /// `None` adds nothing.
    pub offset: Option<ArrayView2<'a, f64>>,
}

/// A fitted booster.
#[derive(Clone, Debug, PartialEq)]
pub struct Boosted {
    /// The rounds that were kept.
    pub model: Model,
    /// The loss after each round that this fit added and kept.
    pub train_loss: Vec<f64>,
    /// The same on the validation rows, if there were any.
    pub validation_loss: Vec<f64>,
}

/// Rows whose scores follow the model.
struct Followed {
    scores: Scores,
    slopes: Slopes,
    losses: Vec<f64>,
}

impl BoostParams {
    /// Fits on the current rayon pool.
    pub fn fit(&self, data: &Dataset, progress: &Progress) -> Result<Boosted> {
        self.extend(None, Offset { data, offset: None }, None, progress)
    }

    /// Adds rounds to `start` until there are `n_rounds`, or until the validation loss stalls.
    pub fn extend(
        &self,
        start: Option<&Model>,
        train: Offset,
        validation: Option<Offset>,
        progress: &Progress,
    ) -> Result<Boosted> {
        let (data, output) = (train.data, Output::of(train.data.target));
        let loss = self.loss.unwrap_or(if output == Output::Number {
            Loss::SquaredError
        } else {
            Loss::LogLoss
        });
        self.check(data, output)?;
        loss.check(data, "y")?;
        let table =
            Table::encode(data, self.max_bins.map_or(Spacing::Ranks, Spacing::Bins), progress)?;
        let rows: Vec<_> =
            (0..table.n_rows as u32).map(|row| table.source_row(row) as u32).collect();
        let mut model = start.cloned();
        let mut training = self.follow(loss, train, &rows, &mut model, progress)?;
        drop(rows);
        let mut held_out = None;
        if let Some(validation) = validation {
            loss.check(validation.data, "y_val")?;
            let rows: Vec<_> = (0..validation.data.features.n_rows() as u32)
                .filter(|&row| validation.data.weight(row as usize) > 0.0)
                .collect();
            let mut followed = self.follow(loss, validation, &rows, &mut model, progress)?;
            // One corner throughout, or Huber's loss would fall merely because it shrinks.
            followed.scores.corner = training.scores.corner;
            followed.losses = vec![followed.scores.evaluate(&mut followed.slopes)];
            held_out = Some((followed, validation.data.features, rows));
        }
        let mut model = model.expect("following rows starts a model");
        let (n_outputs, first) = (training.scores.raw.nrows(), model.n_rounds());
        ensure!(
            self.n_rounds >= first,
            "n_estimators={} must be larger or equal to the {first} rounds that warm_start keeps",
            self.n_rounds
        );

        let layout = Layout::new(&table, self.max_bins.is_some(), self.min_samples_leaf);
        let constraints = self.constraints(data.kinds.len());
        let rounds = Rounds {
            params: self,
            loss,
            features: data.features,
            table: &table,
            layout,
            constraints,
            progress,
        };
        let mut workshops = rounds.workshops(n_outputs);
        let (mut trees, mut best) = (model.trees.clone(), 0);
        for round in first..self.n_rounds {
            let new = rounds.play(round, &mut workshops, &mut training);
            progress.check()?;
            progress.advance(1);
            training.update();
            trees.extend(new.iter().cloned());
            if let Some((followed, features, rows)) = &mut held_out {
                let steps = model.steps(new).predict_raw(features, progress)?;
                followed.add(steps.view(), rows);
                let latest = followed.scores.evaluate(&mut followed.slopes);
                followed.losses.push(latest);
                let done = round + 1 - first;
                // A model has at least one round.
                if latest < followed.losses[best] * (1.0 - self.tolerance) || round == 0 {
                    best = done;
                }
                if self.patience.is_some_and(|patience| done - best >= patience) {
                    break;
                }
            }
        }
        let n_kept = if self.patience.is_some() && held_out.is_some() {
            best
        } else {
            self.n_rounds - first
        };
        trees.truncate((first + n_kept) * n_outputs);
        model = model.with_trees(trees);
        let kept = |followed: Followed| followed.losses[1..=n_kept].to_vec();
        let validation_loss = held_out.map_or_else(Vec::new, |(followed, ..)| kept(followed));
        Ok(Boosted { model, train_loss: kept(training), validation_loss })
    }

    /// Scores the given rows by `model`. If there is none, it starts one that suits them.
    fn follow(
        &self,
        loss: Loss,
        Offset { data, offset }: Offset,
        rows: &[u32],
        model: &mut Option<Model>,
        progress: &Progress,
    ) -> Result<Followed> {
        let (output, kinds) = (Output::of(data.target), data.kinds.as_slice());
        let scores = Scores::new(loss, data, rows.iter().map(|&row| row as usize));
        let mut followed = Followed { slopes: Slopes::default(), scores, losses: Vec::new() };
        let shape = (data.features.n_rows(), followed.scores.raw.nrows());
        if let Some(offset) = offset {
            ensure!(
                offset.dim() == shape,
                "offset has shape {:?}, and needs {shape:?}",
                offset.dim()
            );
            ensure!(offset.iter().all(|offset| offset.is_finite()), "offset must be finite");
            followed.add(offset, rows);
        }
        let model = model.get_or_insert_with(|| {
            let base = if self.start_from_zero {
                vec![0.0; shape.1]
            } else {
                followed.scores.best_constants(output.width())
            };
            let additive = Some(Additive::new(base, loss.link()));
            Model {
                trees: Vec::new(),
                kinds: kinds.into(),
                output,
                criterion: Criterion::SquaredError,
                additive,
            }
        });
        ensure!(
            (model.output, &model.kinds[..]) == (output, kinds)
                && model.additive.as_ref().is_some_and(|a| a.link == loss.link()),
            "warm_start and validation need the features, classes and link of the first fit"
        );
        followed.add(model.predict_raw(data.features, progress)?.view(), rows);
        followed.slopes = followed.scores.slopes();
        followed.update();
        Ok(followed)
    }

    fn constraints(&self, n_features: usize) -> Constraints {
        let mut groups = self.interactions.clone();
        if !groups.is_empty() {
            let mut is_named = vec![false; n_features];
            groups.iter().flatten().for_each(|&feature| is_named[feature] = true);
            groups.push((0..n_features).filter(|&feature| !is_named[feature]).collect());
        }
        let directions = if self.monotonic.iter().any(|d| *d != 0) {
            self.monotonic.clone()
        } else {
            Vec::new()
        };
        Constraints { n_features, share_drawn: self.max_features, groups, directions }
    }

    fn check(&self, data: &Dataset, output: Output) -> Result<()> {
        let (n_features, is_share) = (data.kinds.len(), |share: f64| share > 0.0 && share <= 1.0);
        ensure!(output != Output::Classes(1), "y has one class, and boosting needs at least two");
        ensure!(
            (1..=MAX_TREES).contains(&self.n_rounds),
            "n_estimators must be from 1 to {MAX_TREES}"
        );
        ensure!(
            self.learning_rate > 0.0 && self.learning_rate <= 1e3,
            "learning_rate must be over 0 and at most 1000"
        );
        ensure!(
            self.max_leaf_nodes.is_none_or(|most| most >= 2),
            "max_leaf_nodes must be at least 2"
        );
        ensure!(self.min_samples_leaf >= 1, "min_samples_leaf must be at least 1");
        ensure!(self.l2_regularization >= 0.0, "l2_regularization must not be negative");
        ensure!(
            is_share(self.subsample) && is_share(self.max_features),
            "subsample and max_features must be in (0, 1]"
        );
        ensure!(
            self.max_bins.is_none_or(|most| (2..=255).contains(&most)),
            "max_bins must be from 2 to 255"
        );
        ensure!(
            self.interactions.iter().flatten().all(|&f| f < n_features),
            "interaction_cst names a feature that X lacks"
        );
        ensure!(
            [0, n_features].contains(&self.monotonic.len()),
            "monotonic_cst needs a value for each of {n_features} features"
        );
        for (feature, direction) in self.monotonic.iter().enumerate().filter(|(_, d)| **d != 0) {
            ensure!([-1, 1].contains(direction), "monotonic_cst must hold only -1, 0 and 1");
            ensure!(
                data.kinds[feature] == Kind::Numeric,
                "monotonic_cst cannot hold for feature {feature}, a category"
            );
            ensure!(output.width() <= 2, "monotonic_cst has no meaning for more than two classes");
        }
        Ok(())
    }
}

impl Followed {
    /// `amounts` has a row for each row of the dataset.
    fn add(&mut self, amounts: ArrayView2<f64>, rows: &[u32]) {
        for (mut scores, amounts) in self.scores.raw.rows_mut().into_iter().zip(amounts.columns()) {
            scores.iter_mut().zip(rows).for_each(|(score, &row)| *score += amounts[row as usize]);
        }
    }

    fn update(&mut self) {
        self.scores.update_corner();
        self.losses.push(self.scores.evaluate(&mut self.slopes));
    }
}

impl Rounds<'_> {
    /// Classes share out the threads first, since their trees need no merging.
    fn workshops(&self, n_outputs: usize) -> Vec<Workshop> {
        let n_threads = rayon::current_num_threads();
        let n_workshops = n_outputs.min(n_threads);
        let most_shards =
            if self.params.max_bins.is_some() { self.table.n_rows / LEAST_SHARD_ROWS } else { 1 };
        let n_shards = n_threads.div_ceil(n_workshops).min(most_shards).max(1);
        let (layout, n_features) = (&self.layout, self.table.columns.len());
        (0..n_workshops)
            .map(|_| Workshop::new(layout, n_features, n_shards, n_threads > n_workshops))
            .collect()
    }

    /// Grows a tree for each output, and adds it to the scores.
    fn play(
        &self,
        round: usize,
        workshops: &mut [Workshop],
        training: &mut Followed,
    ) -> Vec<Arc<Tree>> {
        let Followed { scores, slopes: Slopes { bits, extents, units }, .. } = training;
        let (is_drawn, n_outputs) = (self.draw_rows(round), bits.nrows());
        let task = |(output, slopes)| {
            let rng = Rng::stream(self.params.seed, Purpose::Splits, round * n_outputs + output);
            Task {
                slopes,
                extent: extents[output],
                units: *units,
                is_drawn: is_drawn.as_deref(),
                rng,
            }
        };
        let mut tasks = rows_of(bits).enumerate().map(task);
        if let (1, [workshop], Some(task)) =
            (n_outputs, &mut *workshops, (n_outputs == 1).then(|| tasks.next()).flatten())
        {
            let grown = self.grow(workshop, task, scores);
            rows_of(&mut scores.raw).for_each(|raw| self.advance(workshop, &grown, raw));
            return vec![Arc::new(grown.tree)];
        }
        // Log loss reads no scores while it grows, so each class can move its own meanwhile.
        let mut raw = std::mem::take(&mut scores.raw);
        let queue = std::sync::Mutex::new(tasks.zip(rows_of(&mut raw)).enumerate());
        let work = |workshop: &mut Workshop| {
            let mine = std::iter::from_fn(|| queue.lock().ok()?.next());
            let grow = |(output, (task, raw))| {
                let grown = self.grow(workshop, task, scores);
                self.advance(workshop, &grown, raw);
                (output, Arc::new(grown.tree))
            };
            mine.take_while(|_| !self.progress.is_cancelled()).map(grow).collect::<Vec<_>>()
        };
        let mut trees: Vec<_> = workshops.par_iter_mut().flat_map_iter(work).collect();
        drop(queue);
        scores.raw = raw;
        trees.sort_unstable_by_key(|(output, _)| *output);
        trees.into_iter().map(|(_, tree)| tree).collect()
    }

    /// Exactly the share asked for, each subset as likely as any other.
    fn draw_rows(&self, round: usize) -> Option<Vec<bool>> {
        let (n_rows, mut rng) =
            (self.table.n_rows, Rng::stream(self.params.seed, Purpose::Rows, round));
        let mut wanted = ((self.params.subsample * n_rows as f64) as usize).max(1);
        (wanted < n_rows).then(|| {
            let draw = |remaining| {
                let is_drawn = rng.below(remaining + 1) < wanted;
                wanted -= usize::from(is_drawn);
                is_drawn
            };
            (0..n_rows).rev().map(draw).collect()
        })
    }
}

fn rows_of<T>(matrix: &mut Array2<T>) -> impl Iterator<Item = &mut [T]> {
    matrix.axis_iter_mut(Axis(0)).filter_map(|row| row.into_slice())
}
