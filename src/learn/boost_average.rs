//! The mean of several boosters, as one booster.

use std::sync::Arc;

use super::boost::{Ground, Run};
use super::{BoostParams, Boosted, Offset, Validation};
use crate::error::ensure;
use crate::model::{Model, Output, Tree};
use crate::parallel::hand_out;
use crate::{Progress, Result};

/// One booster of an average.
pub struct Member<'a> {
    /// All members must have the same loss, bins and start.
    pub params: BoostParams,
    /// What it stops by.
    pub validation: Validation<'a>,
}

impl Boosted {
    /// Fits the members side by side, each from `start`, and adds the mean of their raw scores to
    /// it. Their rounds are interleaved, so any first rounds hold the same share of each member.
    /// The losses are the means of the members' own. Also gives the rounds that each kept.
    pub fn average(
        members: &[Member],
        start: Option<&Model>,
        train: Offset,
        progress: &Progress,
    ) -> Result<(Self, Vec<usize>)> {
        let shared = |m: &Member| (m.params.loss, m.params.max_bins, m.params.start_from_zero);
        ensure!(
            !members.is_empty() && members.iter().all(|m| shared(m) == shared(&members[0])),
            "an average needs members, with the same loss, bins and start"
        );
        for member in members {
            member.params.check(train.data, Output::of(train.data.target))?;
        }
        let min_rows = members.iter().fold(usize::MAX, |n, m| n.min(m.params.min_samples_leaf));
        let (ground, scores) = Ground::new(&members[0].params, min_rows, start, train, progress)?;
        let (n_outputs, n_threads) = (scores.raw.nrows(), rayon::current_num_threads());
        // A team's messages must come in one order.
        let n_at_once = if train.data.team.is_alone() { members.len() } else { 1 };
        let mut workers = vec![(); n_threads.min(n_at_once)];
        let n_each = n_threads / workers.len();
        // The last member takes the scores, so a lone one copies nothing.
        let tasks = members.iter().zip(std::iter::repeat_n(scores, members.len()));
        let runs = hand_out(&mut workers, tasks, |(), (member, scores)| {
            ground.boost(&member.params, scores, member.validation, n_each)
        });
        let runs: Vec<_> = runs.into_iter().collect::<Result<_>>()?;
        let n_rounds = runs.iter().map(|run| run.trees.len() / n_outputs).collect();
        Ok((interleave(&ground.model, &runs), n_rounds))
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
