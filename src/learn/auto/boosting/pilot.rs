//! Pilot fits, and choosing from their held-out scores which candidates to average.

use std::ops::Range;

use crate::Result;
use crate::learn::boosting::{
    BoosterSettings, Context, HoldOut, Job, LossComparator, Losses, Run, Validation,
};
use crate::objective::{Gradients, Objective, Scores};

/// The boosters in the automatic mean.
const N_MEMBERS: usize = 4;

/// What the pilots found of one candidate.
pub(super) struct Trial {
    pub settings: BoosterSettings,
    /// How many of the boosters in the mean are to be this candidate.
    pub n_members: usize,
    /// For each fold, the held-out loss at the start and after each round up to the best.
    pub losses: Vec<Vec<f64>>,
}

/// Fits each candidate once without each fold's rows, and selects the members of the mean.
pub(super) fn run<'a>(
    context: &'a Context<'a>,
    scores: &Scores<'a>,
    candidates: &'a [BoosterSettings],
    folds: &'a [HoldOut],
) -> Result<Vec<Trial>> {
    let max_rounds: usize = candidates.iter().map(|candidate| candidate.n_rounds).sum();
    context.progress.begin_stage(max_rounds * folds.len());
    let mut runs: Vec<Vec<Run>> = candidates.iter().map(|_| Vec::new()).collect();
    let mut run_folds = |wanted: Range<usize>| -> Result<usize> {
        let mut jobs = Vec::new();
        for (settings, index) in candidates.iter().zip(0..) {
            // The final fit's seeds differ only in their low bits, so no pilot shares one.
            let seed =
                |fold: usize| context.params.seed.wrapping_add(index + ((1 + fold as u64) << 32));
            let job = |fold| Job {
                settings,
                seed: seed(fold),
                validation: Validation::HeldOut(&folds[fold]),
            };
            jobs.extend(wanted.clone().map(job));
        }
        let mut n_rounds = 0;
        for (index, run) in context.run_all(&jobs, scores.clone())?.into_iter().enumerate() {
            n_rounds += run.validation_loss.len();
            runs[index / wanted.len()].push(run);
        }
        Ok(n_rounds)
    };
    // All folds together may take about as many rounds as the first could have taken alone.
    let n_folds = max_rounds.div_ceil(run_folds(0..1)?).clamp(1, folds.len());
    if n_folds > 1 {
        run_folds(1..n_folds)?;
    }
    let members = select(context.objective, scores, &runs)?;
    let trial = |(index, (settings, runs)): (usize, (&BoosterSettings, Vec<Run>))| Trial {
        settings: settings.clone(),
        n_members: members.iter().filter(|&&member| member == index).count(),
        losses: runs.into_iter().map(|run| run.validation_loss).collect(),
    };
    Ok(candidates.iter().zip(runs).enumerate().map(trial).collect())
}

/// Greedy ensemble selection with replacement, as in Caruana et al. (2004): each member in turn is the
/// candidate that most lowers the held-out loss of the mean so far. `runs` is by candidate and by fold.
fn select(objective: &dyn Objective, train: &Scores, runs: &[Vec<Run>]) -> Result<Vec<usize>> {
    let held_out: Vec<_> = runs[0].iter().filter_map(|run| run.best_scores.as_ref()).collect();
    let (comparator, mut members) = (LossComparator::new(objective, train, &held_out), Vec::new());
    for _ in 0..N_MEMBERS {
        let mut best: Option<(usize, Losses)> = None;
        for candidate in 0..runs.len() {
            let with_it: Vec<_> =
                members.iter().chain([&candidate]).map(|&index| &runs[index][..]).collect();
            let losses = losses_of_mean(objective, &with_it)?;
            if best.as_ref().is_none_or(|(_, best)| comparator.prefers(&losses, best)) {
                best = Some((candidate, losses));
            }
        }
        members.extend(best.map(|(candidate, _)| candidate));
    }
    Ok(members)
}

/// The held-out losses of the mean of these members' raw scores, with the folds' rows end to end.
fn losses_of_mean(objective: &dyn Objective, members: &[&[Run]]) -> Result<Losses> {
    let (mut losses, n_folds) = (Losses::default(), members[0].len());
    for fold in 0..n_folds {
        let mut each = members.iter().filter_map(|runs| runs[fold].best_scores.as_ref());
        let Some(mut mean) = each.next().cloned() else { continue };
        each.for_each(|scores| mean.raw += &scores.raw);
        mean.raw /= members.len() as f64;
        let mut gradients = Gradients::new(objective, &mean).with_row_losses();
        losses.mean += objective.gradients(&mean, &mut gradients)? / n_folds as f64;
        losses.rows.extend(gradients.row_losses);
    }
    Ok(losses)
}
