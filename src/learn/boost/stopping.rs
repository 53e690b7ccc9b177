//! Early stopping: which round is the best so far, and when to give up on a better one.

use super::BoostParams;
use super::compare::Losses;
use super::watched::Watched;
use crate::loss::Scores;

pub(super) struct BestRound<'a> {
    /// How many of the rounds that the booster added it keeps.
    pub n_rounds: usize,
    /// The validation rows' scores and losses then.
    pub scores: Scores<'a>,
    losses: Losses,
    /// Those of the round with the least mean, which the judge may have overruled.
    least: Losses,
}

impl<'a> BestRound<'a> {
    pub fn new(n_rounds: usize, watched: &Watched<'a>) -> Self {
        let (scores, losses) = (watched.scores.clone(), watched.losses.clone());
        Self { n_rounds, scores, least: losses.clone(), losses }
    }

    pub fn update(&mut self, n_rounds: usize, watched: &Watched<'a>, tolerance: f64) {
        let Watched { losses, judge, scores, .. } = watched;
        let is_best = if losses.mean < self.least.mean * (1.0 - tolerance) {
            self.least.clone_from(losses);
            !judge.overrules(&self.losses, losses)
        } else {
            judge.overrules(losses, &self.least)
                && judge.bounded_differences(losses, &self.losses).sum < 0.0
        };
        if is_best {
            self.n_rounds = n_rounds;
            self.scores.raw.assign(&scores.raw);
            self.losses.clone_from(losses);
        }
    }

    pub fn has_waited_enough(&self, n_rounds: usize, params: &BoostParams) -> bool {
        let in_proportion = (params.patience_share * self.n_rounds as f64) as usize;
        params.patience.is_some_and(|least| n_rounds - self.n_rounds >= least.max(in_proportion))
    }
}
