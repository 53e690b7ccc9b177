//! The mean of several boosters, as one booster.

use std::sync::Arc;

use super::{BoostParams, Boosted, Context, Offset, Run, Validation};
use crate::model::{Model, Tree};
use crate::{Progress, Result};

impl Boosted {
    /// Fits the members side by side, each from `start`, and adds the mean of their raw scores to
    /// it. Their rounds are interleaved, so any first rounds hold the same share of each member.
    /// The losses are the means of the members' own. Also gives the rounds that each kept.
    pub fn average(
        members: &[BoostParams],
        start: Option<&Model>,
        train: Offset,
        validation: Validation,
        progress: &Progress,
    ) -> Result<(Self, Vec<usize>)> {
        let (context, scores) = Context::new(members, start, train, progress)?;
        let boosters: Vec<_> = members.iter().map(|params| (params.clone(), validation)).collect();
        let runs = context.boost_each(&boosters, scores)?;
        let n_rounds = runs.iter().map(|run| run.trees.len() / context.model.n_scores()).collect();
        let boosted = interleave(&context.model, &runs);
        if members.len() > 1 {
            // It is little beside such a fit, and much beside a first prediction.
            boosted.model.shallow();
        }
        Ok((boosted, n_rounds))
    }
}

fn interleave(start: &Model, runs: &[Run]) -> Boosted {
    let (n_outputs, share) = (start.n_scores(), 1.0 / runs.len() as f64);
    let mut turns = Vec::new();
    for (member, run) in runs.iter().enumerate() {
        let n_rounds = run.trees.len() / n_outputs;
        turns.extend((0..n_rounds).map(|round| (round as f64 / n_rounds as f64, member)));
    }
    turns.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (mut trees, mut done) = (start.trees.clone(), vec![0; runs.len()]);
    let mut losses = [Vec::new(), Vec::new()];
    for (_, member) in turns {
        let round = &runs[member].trees[done[member] * n_outputs..][..n_outputs];
        let shrunk = |tree: &Arc<Tree>| match runs {
            [_] => tree.clone(),
            _ => Arc::new(tree.with_values(|leaf| leaf.value.number() * share)),
        };
        trees.extend(round.iter().map(shrunk));
        done[member] += 1;
        for (side, curve) in losses.iter_mut().enumerate() {
            let own = runs.iter().zip(&done).map(|(run, &done)| run.losses[side].get(done));
            curve.extend(own.sum::<Option<f64>>().map(|sum| sum * share));
        }
    }
    let [train_loss, validation_loss] = losses;
    Boosted { model: start.with_trees(trees), train_loss, validation_loss }
}
