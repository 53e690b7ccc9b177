//! One booster between its rounds.

use std::sync::Arc;

use super::round::Rounds;
use super::watched::Watched;
use super::{BoostParams, Context, Validation};
use crate::Result;
use crate::grow::Workspace;
use crate::loss::{Gradients, Scores};
use crate::memory::ensure_room;
use crate::model::Tree;

/// A change in the loss by less than this share is rounding.
const CONVERGED: f64 = 1e-12;

pub(crate) struct Booster<'c, 's> {
    context: &'c Context<'c>,
    rounds: Rounds<'c>,
    workspaces: Vec<Workspace>,
    scores: Scores<'s>,
    gradients: Gradients,
    /// Those that it has added.
    pub trees: Vec<Arc<Tree>>,
    pub train_loss: f64,
    pub watched: Option<Watched<'s>>,
}

impl<'c, 's> Booster<'c, 's> {
    /// It starts from `scores`, and may count on `n_threads`.
    pub fn new<'v: 's>(
        context: &'c Context<'c>,
        params: &'c BoostParams,
        mut scores: Scores<'s>,
        validation: Validation<'v>,
        n_threads: usize,
    ) -> Result<Self> {
        let watched = Watched::new(context, &mut scores, validation)?;
        let held_out = watched.as_ref().map_or(&[][..], |watched| &watched.excluded);
        let gradients = scores.gradients();
        let rounds = Rounds::new(context, params, held_out, scores.row_hessian(&gradients))?;
        let workspaces = rounds.workspaces(scores.raw.nrows(), n_threads);
        let (trees, train_loss) = (Vec::new(), f64::NAN);
        let mut booster =
            Self { context, rounds, workspaces, scores, gradients, trees, train_loss, watched };
        booster.evaluate()?;
        Ok(booster)
    }

    /// The rounds that it has added.
    pub fn n_rounds(&self) -> usize {
        self.trees.len() / self.scores.raw.nrows()
    }

    /// The trees of the last of those.
    fn last_round(&self) -> &[Arc<Tree>] {
        &self.trees[self.trees.len().saturating_sub(self.scores.raw.nrows())..]
    }

    /// Whether the last round found no split, and left the loss as it was `before`.
    pub fn is_stuck(&self, before: f64) -> bool {
        // A loss that has underflowed or overflowed shows no change.
        let is_level = before.is_normal() && (before - self.train_loss).abs() <= CONVERGED * before;
        let is_zero = |tree: &Tree| tree.leaves().all(|(_, leaf)| leaf.value.number() == 0.0);
        self.last_round().iter().all(|tree| tree.n_nodes() == 1 && (is_level || is_zero(tree)))
    }

    /// Refuses to go on if so many more rounds like the last would not fit in memory.
    pub fn ensure_room(&self, n_more: usize) -> Result<()> {
        let of_round: usize = self.last_round().iter().map(|tree| tree.n_bytes()).sum();
        let scratch = self.rounds.n_scratch_bytes(&self.workspaces);
        ensure_room([n_more.saturating_mul(of_round).saturating_add(scratch)])
    }

    pub fn add_round(&mut self) -> Result<()> {
        let round = self.context.model.n_rounds() + self.n_rounds();
        let Self { rounds, workspaces, scores, gradients, .. } = self;
        self.trees.extend(rounds.play(round, workspaces, scores, gradients));
        self.context.progress.check()?;
        self.evaluate()
    }

    fn evaluate(&mut self) -> Result<()> {
        self.scores.update_huber_delta();
        self.train_loss = self.scores.evaluate(&mut self.gradients);
        let last_round = self.last_round().to_vec();
        let Some(watched) = &mut self.watched else { return Ok(()) };
        watched.follow(self.context, &self.scores, last_round)
    }
}
