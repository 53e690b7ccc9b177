//! Following the loss on validation rows.

use std::sync::Arc;

use super::{Context, Validation, add_model, offset_scores};
use crate::Result;
use crate::data::Features;
use crate::loss::{Gradients, Scores};
use crate::model::Tree;

/// Validation rows, whose scores follow the model.
pub(super) struct Watched<'a> {
    pub scores: Scores<'a>,
    gradients: Gradients,
    /// Either their features, or their places among the training scores.
    features: Option<&'a Features<'a>>,
    pub places: Vec<u32>,
}

impl<'a> Watched<'a> {
    pub fn new<'v: 'a>(
        context: &Context,
        train: &mut Scores<'a>,
        rows: Validation<'v>,
    ) -> Result<Option<Self>> {
        let (mut scores, features, places) = match rows {
            Validation::None => return Ok(None),
            Validation::Apart(rows) => {
                context.loss.check(rows.data, "y_val")?;
                let mut scores = offset_scores(context.loss, rows)?;
                add_model(&mut scores, context.loss, &context.model, rows.data, context.progress)?;
                (scores, Some(rows.data.features), Vec::new())
            }
            Validation::HeldOut(rows) => {
                let (scores, places) = train.hold_out(rows)?;
                (scores, None, places)
            }
        };
        // One delta throughout, or Huber's loss would fall merely because it shrinks.
        train.update_huber_delta();
        scores.huber_delta = train.huber_delta;
        Ok(Some(Self { gradients: scores.gradients(), scores, features, places }))
    }

    /// The loss after the round that added `trees`.
    pub fn follow(
        &mut self,
        context: &Context,
        train: &Scores,
        trees: &[Arc<Tree>],
    ) -> Result<f64> {
        match self.features {
            Some(features) => {
                let round = context.model.steps(trees.to_vec());
                self.scores.add(round.predict_raw(features, context.progress)?.view());
            }
            None => self.scores.copy_from(train, &self.places),
        }
        Ok(self.scores.evaluate(&mut self.gradients))
    }
}
