//! Following the loss on validation rows.

use std::sync::Arc;

use super::{Ground, Validation, add_model, offset_scores};
use crate::Result;
use crate::data::Features;
use crate::loss::{Scores, Slopes};
use crate::model::Tree;

/// Validation rows, whose scores follow the model.
pub(super) struct Watched<'a> {
    pub scores: Scores<'a>,
    slopes: Slopes,
    /// Either their features, or their places among the training scores.
    features: Option<&'a Features<'a>>,
    pub places: Vec<u32>,
}

impl<'a> Watched<'a> {
    pub fn new<'v: 'a>(
        ground: &Ground,
        train: &mut Scores<'a>,
        rows: Validation<'v>,
    ) -> Result<Option<Self>> {
        let (mut scores, features, places) = match rows {
            Validation::None => return Ok(None),
            Validation::Apart(rows) => {
                ground.loss.check(rows.data, "y_val")?;
                let mut scores = offset_scores(ground.loss, rows)?;
                add_model(&mut scores, ground.loss, &ground.model, rows.data, ground.progress)?;
                (scores, Some(rows.data.features), Vec::new())
            }
            Validation::HeldOut(rows) => {
                let (scores, places) = train.hold_out(rows)?;
                (scores, None, places)
            }
        };
        // One corner throughout, or Huber's loss would fall merely because it shrinks.
        train.update_corner();
        scores.corner = train.corner;
        Ok(Some(Self { slopes: scores.slopes(), scores, features, places }))
    }

    /// The loss after the round that added `trees`.
    pub fn follow(&mut self, ground: &Ground, train: &Scores, trees: &[Arc<Tree>]) -> Result<f64> {
        match self.features {
            Some(features) => {
                let round = ground.model.steps(trees.to_vec());
                self.scores.add(round.predict_raw(features, ground.progress)?.view());
            }
            None => self.scores.copy_from(train, &self.places),
        }
        Ok(self.scores.evaluate(&mut self.slopes))
    }
}
