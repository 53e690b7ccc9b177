//! The rows on which a booster's loss is measured, and on which it grows no trees.

use std::sync::Arc;

use super::compare::{LossComparator, Losses};
use super::context::{Context, add_predictions, offset_scores};
use crate::Result;
use crate::data::{Dataset, Features};
use crate::model::Tree;
use crate::objective::{Gradients, Scores};

/// Rows of a dataset that a model is not trained on. Both lists are sorted.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct HoldOut {
    /// All rows that are left out of training.
    pub excluded: Vec<u32>,
    /// The excluded rows that the model is scored on. The others are excluded only because they are
    /// too similar to these.
    pub scored: Vec<u32>,
}

/// Which rows a booster is validated on.
#[derive(Clone, Copy)]
pub(crate) enum Validation<'a> {
    None,
    /// The caller's validation rows.
    Separate(&'a Dataset<'a>),
    /// Some of the training rows.
    HeldOut(&'a HoldOut),
}

/// Where the raw scores of validation rows come from.
enum Source<'a> {
    /// They are updated by predicting each new round's trees on these features.
    Features(&'a Features<'a>),
    /// They are copied from the training rows that have these indices.
    TrainingRows(Vec<u32>),
}

/// Validation rows, whose raw scores and losses are updated after each round.
pub(crate) struct ValidationSet<'a> {
    pub scores: Scores<'a>,
    pub losses: Losses,
    pub comparator: LossComparator<'a>,
    /// The indices of the training rows that no tree may be grown on.
    pub excluded: Vec<u32>,
    gradients: Gradients,
    source: Source<'a>,
}

impl<'a> ValidationSet<'a> {
    /// Sets the weights of any held-out rows to zero in `train`. Returns `None` if there are no
    /// validation rows.
    pub fn new(
        context: &Context,
        train: &mut Scores<'a>,
        rows: Validation<'a>,
    ) -> Result<Option<Self>> {
        let &Context { objective, ref model, progress, .. } = context;
        let (mut scores, source, excluded) = match rows {
            Validation::None => return Ok(None),
            Validation::Separate(data) => {
                objective.check(data, "y_val")?;
                let mut scores = offset_scores(objective, data)?;
                add_predictions(&mut scores, objective, model, data, progress)?;
                (scores, Source::Features(data.features), Vec::new())
            }
            Validation::HeldOut(rows) => {
                let (scores, indices) = train.subset(&rows.scored)?;
                (scores, Source::TrainingRows(indices), train.exclude(&rows.excluded)?)
            }
        };
        // The scale stays fixed, or Huber's loss would fall merely because its delta shrinks.
        scores.residual_scale = objective.residual_scale(train);
        let gradients = Gradients::new(objective, &scores);
        let (comparator, gradients) = match source {
            // The caller chose these rows, and expects their mean loss to decide.
            Source::Features(_) => (LossComparator::by_mean(), gradients),
            Source::TrainingRows(_) => {
                (LossComparator::new(objective, train, &[&scores]), gradients.with_row_losses())
            }
        };
        Ok(Some(Self {
            scores,
            losses: Losses::default(),
            comparator,
            excluded,
            gradients,
            source,
        }))
    }

    /// Updates the scores and losses after the round that added `trees`.
    pub fn update(
        &mut self,
        context: &Context,
        train: &Scores,
        trees: Vec<Arc<Tree>>,
    ) -> Result<()> {
        match &self.source {
            Source::Features(features) => {
                let round = context.model.without_initial_scores(trees);
                self.scores.add(round.predict_raw(features, context.progress)?.view());
            }
            Source::TrainingRows(indices) => self.scores.copy_from(train, indices),
        }
        self.losses.mean = context.objective.gradients(&self.scores, &mut self.gradients)?;
        self.losses.rows.clone_from(&self.gradients.row_losses);
        Ok(())
    }
}
