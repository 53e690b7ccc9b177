//! One booster, from its first round to its last.

use std::sync::Arc;

use super::round::Rounds;
use super::stopping::BestRound;
use super::validation::ValidationSet;
use super::{BoosterSettings, Context, Validation};
use crate::Result;
use crate::error::ensure;
use crate::grow::histogram::Workspace;
use crate::memory::ensure_memory;
use crate::model::Tree;
use crate::objective::{Gradients, Scores};

/// A change in the loss by less than this share is rounding.
const CONVERGED: f64 = 1e-12;
/// Memory is checked after 1, 2, 4, … rounds, and at least this often.
const ROUNDS_PER_CHECK: usize = 64;

pub(crate) struct Booster<'a> {
    context: &'a Context<'a>,
    rounds: Rounds<'a>,
    workspaces: Vec<Workspace>,
    scores: Scores<'a>,
    gradients: Gradients,
    /// The trees that it has added.
    trees: Vec<Arc<Tree>>,
    train_loss: f64,
    pub validation: Option<ValidationSet<'a>>,
}

/// What a booster leaves when it has finished.
pub(crate) struct Run<'a> {
    /// The trees of the rounds that it kept.
    pub trees: Vec<Arc<Tree>>,
    /// The loss before its first round, and after each that it kept.
    pub train_loss: Vec<f64>,
    /// The same on the validation rows, or empty.
    pub validation_loss: Vec<f64>,
    /// The validation rows' scores at the best round.
    pub best_scores: Option<Scores<'a>>,
}

impl<'a> Booster<'a> {
    /// A booster that starts from `scores`, and can count on having `n_threads`.
    pub fn new(
        context: &'a Context<'a>,
        settings: &'a BoosterSettings,
        seed: u64,
        mut scores: Scores<'a>,
        validation: Validation<'a>,
        n_threads: usize,
    ) -> Result<Self> {
        let validation = ValidationSet::new(context, &mut scores, validation)?;
        let excluded = validation.as_ref().map_or(&[][..], |validation| &validation.excluded);
        let gradients = Gradients::new(context.objective, &scores);
        let row_hessian =
            (context.objective.min_row_hessian(&scores) / gradients.units.hessian).min(1.0);
        let rounds = Rounds::new(context, settings, seed, excluded, row_hessian)?;
        let workspaces = rounds.workspaces(scores.n_outputs(), n_threads);
        let (trees, train_loss) = (Vec::new(), f64::NAN);
        let mut booster =
            Self { context, rounds, workspaces, scores, gradients, trees, train_loss, validation };
        booster.evaluate()?;
        Ok(booster)
    }

    /// Adds rounds until it has them all, stops early or runs out of splits.
    pub fn run(mut self) -> Result<Run<'a>> {
        let (Context { params, progress, model, .. }, settings) =
            (self.context, self.rounds.settings);
        let stopping = settings.early_stopping.filter(|_| self.validation.is_some());
        let min_rounds = stopping.map_or(1, |stopping| stopping.min_rounds);
        let (mut train_loss, mut validation_loss, mut best) =
            (Vec::new(), Vec::new(), None::<BestRound>);
        for n_done in 0..=settings.n_rounds {
            let is_stuck = self.rounds.is_deterministic()
                && train_loss.last().is_some_and(|&before| self.is_stuck(before));
            train_loss.push(self.train_loss);
            if let Some(validation) = &self.validation {
                validation_loss.push(validation.losses.mean);
                match &mut best {
                    Some(best) if model.n_rounds() + n_done > min_rounds => {
                        best.update(n_done, validation, params.tolerance)
                    }
                    _ => best = Some(BestRound::new(n_done, validation)),
                }
            }
            let has_stalled = stopping
                .zip(best.as_ref())
                .is_some_and(|(stopping, best)| stopping.has_stalled(n_done, best.n_rounds));
            if n_done == settings.n_rounds || has_stalled || is_stuck {
                break;
            }
            if n_done.is_power_of_two() || n_done.is_multiple_of(ROUNDS_PER_CHECK) {
                self.ensure_memory(if stopping.is_some() {
                    ROUNDS_PER_CHECK
                } else {
                    settings.n_rounds - n_done
                })?;
            }
            self.add_round()?;
            progress.advance(1);
        }
        progress.check()?;
        let n_kept = stopping.and(best.as_ref()).map_or(self.n_rounds(), |best| best.n_rounds);
        self.trees.truncate(n_kept * self.scores.n_outputs());
        train_loss.truncate(n_kept + 1);
        validation_loss.truncate(n_kept + 1);
        Ok(Run {
            trees: self.trees,
            train_loss,
            validation_loss,
            best_scores: best.map(|best| best.scores),
        })
    }

    pub fn add_round(&mut self) -> Result<()> {
        let n_done = self.n_rounds();
        let Self { rounds, workspaces, scores, gradients, .. } = self;
        self.trees.extend(rounds.grow_round(n_done, workspaces, scores, gradients));
        self.context.progress.check()?;
        self.evaluate()
    }

    fn n_rounds(&self) -> usize {
        self.trees.len() / self.scores.n_outputs()
    }

    fn last_round(&self) -> &[Arc<Tree>] {
        &self.trees[self.trees.len().saturating_sub(self.scores.n_outputs())..]
    }

    /// Whether the last round found no split, and left the loss as it was `before`.
    fn is_stuck(&self, before: f64) -> bool {
        // A loss that has underflowed or overflowed shows no change.
        let is_level = before.is_normal() && (before - self.train_loss).abs() <= CONVERGED * before;
        let is_zero = |tree: &Tree| tree.leaves().all(|(_, leaf)| leaf.value.number() == 0.0);
        self.last_round().iter().all(|tree| tree.n_nodes() == 1 && (is_level || is_zero(tree)))
    }

    /// Refuses to go on if `n_more` rounds like the last would not fit in memory.
    fn ensure_memory(&self, n_more: usize) -> Result<()> {
        let per_round: usize = self.last_round().iter().map(|tree| tree.n_bytes()).sum();
        let scratch = self.rounds.n_scratch_bytes(&self.workspaces);
        ensure_memory([n_more.saturating_mul(per_round).saturating_add(scratch)])
    }

    /// Updates the losses, and the gradients for the next round.
    fn evaluate(&mut self) -> Result<()> {
        let objective = self.context.objective;
        self.scores.residual_scale = objective.residual_scale(&self.scores);
        self.train_loss = objective.gradients(&self.scores, &mut self.gradients)?;
        ensure!(
            self.gradients.bounds.len() == self.scores.n_outputs(),
            "{objective:?} wrote no gradients"
        );
        let last_round = self.last_round().to_vec();
        let Some(validation) = &mut self.validation else { return Ok(()) };
        validation.update(self.context, &self.scores, last_round)
    }
}
