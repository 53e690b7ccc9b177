//! Early stopping: which round is the best so far, and when to give up on a better one.

use super::compare::Losses;
use super::validation::ValidationSet;
use crate::objective::Scores;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct EarlyStopping {
    /// A booster stops after this many rounds without a gain,
    pub patience: usize,
    /// or after this share of the rounds up to its best, if that is more.
    pub patience_share: f64,
    /// Its best round is at least this one, counting any that a warm start keeps.
    pub min_rounds: usize,
}

impl EarlyStopping {
    pub(super) fn has_stalled(self, n_done: usize, best_round: usize) -> bool {
        n_done - best_round >= self.patience.max((self.patience_share * best_round as f64) as usize)
    }
}

pub(super) struct BestRound<'a> {
    /// How many rounds the booster had added by then.
    pub n_rounds: usize,
    /// The validation rows' scores and losses then.
    pub scores: Scores<'a>,
    losses: Losses,
    /// Those of the round with the least mean, which the comparator may have overruled.
    least: Losses,
}

impl<'a> BestRound<'a> {
    pub fn new(n_rounds: usize, validation: &ValidationSet<'a>) -> Self {
        let (scores, losses) = (validation.scores.clone(), validation.losses.clone());
        Self { n_rounds, scores, least: losses.clone(), losses }
    }

    pub fn update(&mut self, n_rounds: usize, validation: &ValidationSet<'a>, tolerance: f64) {
        let ValidationSet { losses, comparator, scores, .. } = validation;
        let is_best = if losses.mean < self.least.mean * (1.0 - tolerance) {
            self.least.clone_from(losses);
            !comparator.overrules(&self.losses, losses)
        } else {
            comparator.overrules(losses, &self.least)
                && comparator.bounded_differences(losses, &self.losses).sum < 0.0
        };
        if is_best {
            self.n_rounds = n_rounds;
            self.scores.raw.assign(&scores.raw);
            self.losses.clone_from(losses);
        }
    }
}
