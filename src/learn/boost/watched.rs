//! Following the loss on validation rows.

use std::sync::Arc;

use super::compare::{Judge, Losses};
use super::{Context, Validation, add_model, offset_scores};
use crate::Result;
use crate::data::Features;
use crate::loss::{Gradients, Scores};
use crate::model::Tree;

/// Validation rows, whose scores follow the model.
pub(crate) struct Watched<'a> {
    pub scores: Scores<'a>,
    pub losses: Losses,
    pub judge: Judge<'a>,
    gradients: Gradients,
    /// Either their features, or their places among the training scores.
    features: Option<&'a Features<'a>>,
    places: Vec<u32>,
    /// The places of the training rows that no tree may be grown on.
    pub excluded: Vec<u32>,
}

impl<'a> Watched<'a> {
    pub fn new<'v: 'a>(
        context: &Context,
        train: &mut Scores<'a>,
        rows: Validation<'v>,
    ) -> Result<Option<Self>> {
        let mut held_out = |excluded: &[u32], scored: &[u32]| -> Result<_> {
            let (scores, places) = train.part(scored)?;
            Ok((scores, None, places, train.exclude(excluded)?))
        };
        let (mut scores, features, places, excluded) = match rows {
            Validation::None => return Ok(None),
            Validation::Apart(rows) => {
                context.loss.check(rows.data, "y_val")?;
                let mut scores = offset_scores(context.loss, rows)?;
                add_model(&mut scores, context.loss, &context.model, rows.data, context.progress)?;
                (scores, Some(rows.data.features), Vec::new(), Vec::new())
            }
            Validation::HeldOut(rows) => held_out(rows, rows)?,
            Validation::Purged(rows) => held_out(&rows.excluded, &rows.scored)?,
        };
        // One delta throughout, or Huber's loss would fall merely because it shrinks.
        train.update_huber_delta();
        scores.huber_delta = train.huber_delta;
        // The caller's own rows are taken at their word.
        let judge = features
            .map_or_else(|| Judge::new(context.loss, train, &[&scores]), |_| Judge::by_mean());
        let losses = Losses { mean: f64::NAN, rows: vec![0.0; places.len()] };
        Ok(Some(Self {
            gradients: scores.gradients(),
            scores,
            losses,
            judge,
            features,
            places,
            excluded,
        }))
    }

    /// Updates the losses after the round that added `trees`.
    pub fn follow(
        &mut self,
        context: &Context,
        train: &Scores,
        trees: Vec<Arc<Tree>>,
    ) -> Result<()> {
        match self.features {
            Some(features) => {
                let round = context.model.steps(trees);
                self.scores.add(round.predict_raw(features, context.progress)?.view());
            }
            None => self.scores.copy_from(train, &self.places),
        }
        self.losses.mean = self.scores.evaluate_rows(&mut self.gradients, &mut self.losses.rows);
        Ok(())
    }
}
