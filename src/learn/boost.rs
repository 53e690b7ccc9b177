//! Gradient boosting: trees fitted in turn to the slopes of a loss.

use ndarray::ArrayView2;

use super::BoostParams;
use super::boost_round::Rounds;
use crate::data::{Dataset, Spacing, Table};
use crate::error::ensure;
use crate::loss::{Loss, Scores, Slopes};
use crate::memory::ensure_room;
use crate::model::{Additive, Criterion, Model, Output};
use crate::split::Layout;
use crate::{Progress, Result};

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
struct Followed<'a> {
    scores: Scores<'a>,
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
        let constraints = self.constraints(data)?;
        let table =
            Table::encode(data, self.max_bins.map_or(Spacing::Ranks, Spacing::Bins), progress)?;
        let mut model = start.cloned();
        let mut training = self.follow(loss, train, &mut model, progress)?;
        let mut held_out = None;
        if let Some(validation) = validation {
            loss.check(validation.data, "y_val")?;
            let mut followed = self.follow(loss, validation, &mut model, progress)?;
            // One corner throughout, or Huber's loss would fall merely because it shrinks.
            followed.scores.corner = training.scores.corner;
            followed.losses = vec![followed.scores.evaluate(&mut followed.slopes)];
            held_out = Some((followed, validation.data.features));
        }
        let mut model = model.expect("following rows starts a model");
        let (n_outputs, first) = (training.scores.raw.nrows(), model.n_rounds());
        ensure!(
            self.n_rounds >= first,
            "n_estimators={} must be larger or equal to the {first} rounds that warm_start keeps",
            self.n_rounds
        );

        let layout = Layout::new(&table, self.max_bins.is_some(), self.min_samples_leaf)?;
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
            if (round - first).is_power_of_two() || round == first || round % 64 == 0 {
                let n_more = if self.patience.is_some() { 64 } else { self.n_rounds - round };
                let latest = trees.iter().rev().take(n_outputs).map(|tree| tree.n_bytes());
                ensure_room([n_more
                    .saturating_mul(latest.sum())
                    .saturating_add(rounds.n_scratch_bytes(&workshops))])?;
            }
            let new =
                rounds.play(round, &mut workshops, &mut training.scores, &mut training.slopes);
            progress.check()?;
            progress.advance(1);
            training.update();
            trees.extend(new.iter().cloned());
            if let Some((followed, features)) = &mut held_out {
                let steps = model.steps(new).predict_raw(features, progress)?;
                followed.scores.add(steps.view());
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

    /// Scores the rows by `model`. If there is none, it starts one that suits them.
    fn follow<'a>(
        &self,
        loss: Loss,
        Offset { data, offset }: Offset<'a>,
        model: &mut Option<Model>,
        progress: &Progress,
    ) -> Result<Followed<'a>> {
        let (output, kinds) = (Output::of(data.target), data.kinds.as_slice());
        ensure_room([data.features.n_rows(), 24 * output.width() + 32])?;
        let scores = Scores::new(loss, data);
        let mut followed = Followed { slopes: Slopes::default(), scores, losses: Vec::new() };
        let shape = (data.features.n_rows(), followed.scores.raw.nrows());
        if let Some(offset) = offset {
            ensure!(
                offset.dim() == shape,
                "offset has shape {:?}, and needs {shape:?}",
                offset.dim()
            );
            ensure!(offset.iter().all(|offset| offset.is_finite()), "offset must be finite");
            followed.scores.add(offset);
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
        followed.scores.add(model.predict_raw(data.features, progress)?.view());
        followed.slopes = followed.scores.slopes();
        followed.update();
        Ok(followed)
    }
}

impl Followed<'_> {
    fn update(&mut self) {
        self.scores.update_corner();
        self.losses.push(self.scores.evaluate(&mut self.slopes));
    }
}
