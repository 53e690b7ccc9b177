//! Choosing which boosters to average, by their scores on held-out rows.

use std::ops::Range;

use super::compare::{Judge, Losses};
use super::{BoostParams, Context, Offset, Run, Validation};

use crate::error::ensure;
use crate::learn::HoldOut;
use crate::model::Model;
use crate::{Progress, Result};

/// What pilots found of one kind of booster.
#[derive(Clone, Debug, PartialEq)]
pub struct Trial {
    /// How many places in the average it earned.
    pub n_places: usize,
    /// For each fold, the held-out loss at the start, and after each round up to the best.
    pub losses: Vec<Vec<f64>>,
}

impl BoostParams {
    /// Fits each of the `kinds` once without each fold's rows. It leaves out the
    /// last folds if all would take more rounds than the kinds may have on one. Each of `n_places`
    /// then goes in turn to the kind that most lowers the held-out loss of the mean so far, as in
    /// Caruana et al. (2004).
    pub fn pilot(
        kinds: &[Self],
        (folds, n_places): (&[HoldOut], usize),
        start: Option<&Model>,
        train: Offset,
        progress: &Progress,
    ) -> Result<Vec<Trial>> {
        ensure!(!folds.is_empty(), "pilots need a fold");
        let (context, scores) = Context::new(kinds, start, train, progress)?;
        let mut by_kind: Vec<_> = kinds.iter().map(|_| Vec::new()).collect();
        let mut add_folds = |wanted: Range<usize>| -> Result<usize> {
            let seeded = |fold: usize, kind: &Self| Self {
                seed: kind.seed.wrapping_add((1 + fold as u64) << 32),
                ..kind.clone()
            };
            let of_kind = |kind| {
                wanted
                    .clone()
                    .map(move |fold| (seeded(fold, kind), Validation::Purged(&folds[fold])))
            };
            let pilots: Vec<_> = kinds.iter().flat_map(of_kind).collect();
            let (runs, mut n_rounds) = (context.boost_each(&pilots, scores.clone())?, 0);
            for (place, run) in runs.into_iter().enumerate() {
                n_rounds += run.losses[1].len();
                by_kind[place / wanted.len()].push(run);
            }
            Ok(n_rounds)
        };
        let n_kept = context.model.n_rounds();
        let allowed: usize = kinds.iter().map(|kind| kind.n_rounds.saturating_sub(n_kept)).sum();
        let n_folds = allowed.div_ceil(add_folds(0..1)?).clamp(1, folds.len());
        if n_folds > 1 {
            add_folds(1..n_folds)?;
        }
        let held_out = |fold: usize| by_kind[0][fold].best_scores.as_ref();
        let judge =
            Judge::new(context.loss, &scores, &Vec::from_iter((0..n_folds).filter_map(held_out)));
        let mut chosen = Vec::new();
        for _ in 0..n_places {
            let with = |kind: usize| {
                let members: Vec<_> =
                    chosen.iter().chain([&kind]).map(|&k| &by_kind[k][..]).collect();
                (kind, losses_of_mean(&members))
            };
            let better = |best: (_, Losses), next: (_, Losses)| {
                if judge.prefers(&next.1, &best.1) { next } else { best }
            };
            chosen.extend((0..kinds.len()).map(with).reduce(better).map(|(kind, _)| kind));
        }
        let trial = |(kind, runs): (usize, Vec<Run>)| Trial {
            n_places: chosen.iter().filter(|&&other| other == kind).count(),
            losses: runs.iter().map(|run| run.losses[1].clone()).collect(),
        };
        Ok(by_kind.into_iter().enumerate().map(trial).collect())
    }
}

/// The held-out losses of the mean of these kinds' scores, with the folds' rows end to end.
fn losses_of_mean(members: &[&[Run]]) -> Losses {
    let (mut losses, n_folds) = (Losses::default(), members[0].len());
    for fold in 0..n_folds {
        let mut each = members.iter().filter_map(|runs| runs[fold].best_scores.as_ref());
        let Some(mut mean) = each.next().cloned() else { continue };
        each.for_each(|scores| mean.raw += &scores.raw);
        mean.raw /= members.len() as f64;
        let mut rows = vec![0.0; mean.raw.ncols()];
        losses.mean += mean.evaluate_rows(&mut mean.gradients(), &mut rows) / n_folds as f64;
        losses.rows.extend(rows);
    }
    losses
}
