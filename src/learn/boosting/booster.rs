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

/// A relative change in the loss up to this is rounding error.
const CONVERGENCE_TOLERANCE: f64 = 1e-12;
/// Memory is checked after 1, 2, 4, … rounds, and at least once in this many rounds.
const ROUNDS_PER_CHECK: usize = 64;

/// The state of one booster while it is being fitted.
pub(crate) struct Booster<'a> {
    context: &'a Context<'a>,
    rounds: Rounds<'a>,
    workspaces: Vec<Workspace>,
    scores: Scores<'a>,
    gradients: Gradients,
    /// The trees that this fit has added, without those of a warm start.
    trees: Vec<Arc<Tree>>,
    train_loss: f64,
    pub validation: Option<ValidationSet<'a>>,
}

/// The result of fitting one booster.
pub(crate) struct Run<'a> {
    /// The trees of the rounds that it kept.
    pub trees: Vec<Arc<Tree>>,
    /// The training loss before the first round, and after each round that was kept.
    pub train_loss: Vec<f64>,
    /// The validation loss at the same points. It is empty if there are no validation rows.
    pub validation_loss: Vec<f64>,
    /// The validation rows' scores at the best round.
    pub best_scores: Option<Scores<'a>>,
}

impl<'a> Booster<'a> {
    /// A booster that starts from `scores`.
    pub fn new(
        context: &'a Context<'a>,
        settings: &'a BoosterSettings,
        seed: u64,
        mut scores: Scores<'a>,
        validation: Validation<'a>,
    ) -> Result<Self> {
        let validation = ValidationSet::new(context, &mut scores, validation)?;
        let excluded = validation.as_ref().map_or(&[][..], |validation| &validation.excluded);
        let gradients = Gradients::new(context.objective, &scores);
        let row_hessian =
            (context.objective.min_row_hessian(&scores) / gradients.units.hessian).min(1.0);
        let rounds = Rounds::new(context, settings, seed, excluded, row_hessian)?;

        let mut booster = Self {
            context,
            rounds,
            workspaces: Vec::new(),
            scores,
            gradients,
            trees: Vec::new(),
            train_loss: f64::NAN,
            validation,
        };
        booster.evaluate()?;
        Ok(booster)
    }

    /// Adds rounds until it reaches `n_rounds`, stops early or finds no more splits.
    pub fn run(mut self) -> Result<Run<'a>> {
        let Context { params, progress, model, .. } = self.context;
        let settings = self.rounds.settings;
        let stopping = settings.early_stopping.filter(|_| self.validation.is_some());
        let min_rounds = stopping.map_or(1, |stopping| stopping.min_rounds);
        let (mut train_loss, mut validation_loss) = (Vec::new(), Vec::new());
        let mut best: Option<BestRound> = None;
        for n_done in 0..=settings.n_rounds {
            let has_converged = self.rounds.is_deterministic()
                && train_loss.last().is_some_and(|&before| self.has_converged(before));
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
            if n_done == settings.n_rounds || has_stalled || has_converged {
                break;
            }
            if n_done.is_power_of_two() || n_done.is_multiple_of(ROUNDS_PER_CHECK) {
                // With early stopping, the remaining rounds may never be needed.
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

    /// Whether the last round found no split, and left the training loss at its value `before`.
    fn has_converged(&self, before: f64) -> bool {
        // A loss that has underflowed or overflowed cannot show whether the round changed it.
        let is_unchanged = before.is_normal()
            && (before - self.train_loss).abs() <= CONVERGENCE_TOLERANCE * before;
        let is_zero = |tree: &Tree| tree.leaves().all(|(_, leaf)| leaf.value.number() == 0.0);
        self.last_round().iter().all(|tree| tree.n_nodes() == 1 && (is_unchanged || is_zero(tree)))
    }

    /// Refuses to go on if `n_more` rounds like the last would not fit in memory.
    fn ensure_memory(&self, n_more: usize) -> Result<()> {
        let per_round: usize = self.last_round().iter().map(|tree| tree.n_bytes()).sum();
        let scratch = self.rounds.n_scratch_bytes(&self.workspaces, self.scores.n_outputs());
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
