//! Early stopping: which round is the best so far, and when to give up on a better one.

use super::compare::Losses;
use super::validation::ValidationSet;
use crate::objective::Scores;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct EarlyStopping {
    /// A booster stops after this many rounds without improvement.
    pub patience: usize,
    /// The patience grows to this share of the rounds up to the best one, if that is more.
    pub patience_share: f64,
    /// The best round is no earlier than this one, counting any rounds that a warm start keeps.
    pub min_rounds: usize,
}

impl EarlyStopping {
    pub(super) fn has_stalled(self, n_done: usize, best_round: usize) -> bool {
        n_done - best_round >= self.patience.max((self.patience_share * best_round as f64) as usize)
    }
}

/// The round with the best validation loss so far.
pub(super) struct BestRound<'a> {
    /// How many rounds the booster had added at its best round.
    pub n_rounds: usize,
    /// The validation rows' scores at the best round.
    pub scores: Scores<'a>,
    losses: Losses,
    /// The losses of the round with the lowest mean loss. That is the best round unless the
    /// comparator overruled it.
    lowest: Losses,
}

impl<'a> BestRound<'a> {
    pub fn new(n_rounds: usize, validation: &ValidationSet<'a>) -> Self {
        let (scores, losses) = (validation.scores.clone(), validation.losses.clone());
        Self { n_rounds, scores, lowest: losses.clone(), losses }
    }

    /// Makes the current round the best if its mean loss is the lowest yet and is not overruled, or
    /// if it overrules the round with the lowest mean and also beats the best round.
    pub fn update(&mut self, n_rounds: usize, validation: &ValidationSet<'a>, tolerance: f64) {
        let ValidationSet { losses, comparator, scores, .. } = validation;
        let is_best = if losses.mean < self.lowest.mean * (1.0 - tolerance) {
            self.lowest.clone_from(losses);
            !comparator.overrules(&self.losses, losses)
        } else {
            comparator.overrules(losses, &self.lowest)
                && comparator.bounded_differences(losses, &self.losses).sum < 0.0
        };
        if is_best {
            self.n_rounds = n_rounds;
            self.scores.raw.assign(&scores.raw);
            self.losses.clone_from(losses);
        }
    }
}
