//! Pilot fits, and choosing from their held-out scores which candidates to average.

use std::ops::Range;

use crate::Result;
use crate::learn::boosting::{
    BoosterSettings, Context, HoldOut, Job, LossComparator, Losses, Run, Schedule, Validation,
};
use crate::objective::{Gradients, Objective, Scores};

/// The number of boosters in the automatic mean. More would reduce its variance, and cost time in
/// fitting and predicting.
const N_MEMBERS: usize = 4;
/// The most folds on which each candidate is tried.
pub(super) const MAX_FOLDS: usize = 4;
/// The final fit sees more rows than a pilot, so it can train this many times as long before it
/// overfits.
pub(super) const ROUNDS_FACTOR: f64 = 1.25;

/// What the pilot fits showed about one candidate.
pub(super) struct PilotResult {
    pub settings: BoosterSettings,
    /// How many of the boosters in the mean use this candidate's settings.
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
) -> Result<Vec<PilotResult>> {
    let max_rounds: usize = candidates.iter().map(|candidate| candidate.n_rounds).sum();
    context.progress.begin_stage(max_rounds * folds.len());
    let mut runs: Vec<Vec<Run>> = candidates.iter().map(|_| Vec::new()).collect();
    // Fits every candidate on a range of the folds, and returns about how many rounds they kept.
    let mut run_folds = |fold_range: Range<usize>| -> Result<usize> {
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
            jobs.extend(fold_range.clone().map(job));
        }
        let mut n_rounds = 0;
        for (index, run) in context.run_all(&jobs, scores.clone())?.into_iter().enumerate() {
            n_rounds += run.validation_loss.len();
            runs[index / fold_range.len()].push(run);
        }
        Ok(n_rounds)
    };
    // All folds together get a budget of about `max_rounds`, so the sooner the pilots stopped on
    // the first fold, the more folds are used.
    let n_folds = max_rounds.div_ceil(run_folds(0..1)?).clamp(1, folds.len());
    if n_folds > 1 {
        run_folds(1..n_folds)?;
    }
    let members = select(context.objective, scores, &runs)?;
    let result = |(index, (settings, runs)): (usize, (&BoosterSettings, Vec<Run>))| PilotResult {
        settings: settings.clone(),
        n_members: members.iter().filter(|&&member| member == index).count(),
        losses: runs.into_iter().map(|run| run.validation_loss).collect(),
    };
    Ok(candidates.iter().zip(runs).enumerate().map(result).collect())
}

/// Greedy ensemble selection with replacement, as in Caruana et al. (2004): each member in turn is
/// the candidate that most lowers the held-out loss of the mean so far. `runs` is indexed by
/// candidate and then by fold. Returns each member's candidate.
fn select(objective: &dyn Objective, train: &Scores, runs: &[Vec<Run>]) -> Result<Vec<usize>> {
    let held_out: Vec<_> = runs[0].iter().filter_map(|run| run.best_scores.as_ref()).collect();
    let comparator = LossComparator::new(objective, train, &held_out);
    let mut members = Vec::new();
    for _ in 0..N_MEMBERS {
        let mut best: Option<(usize, Losses)> = None;
        for candidate in 0..runs.len() {
            let with_candidate: Vec<_> =
                members.iter().chain([&candidate]).map(|&index| &runs[index][..]).collect();
            let losses = losses_of_mean(objective, &with_candidate)?;
            if best.as_ref().is_none_or(|(_, best)| comparator.prefers(&losses, best)) {
                best = Some((candidate, losses));
            }
        }
        members.extend(best.map(|(candidate, _)| candidate));
    }
    Ok(members)
}

/// The held-out losses of the mean of these members' raw scores, with the folds' rows concatenated.
fn losses_of_mean(objective: &dyn Objective, members: &[&[Run]]) -> Result<Losses> {
    let mut losses = Losses::default();
    let n_folds = members[0].len();
    for fold in 0..n_folds {
        let mut member_scores = members.iter().filter_map(|runs| runs[fold].best_scores.as_ref());
        let Some(mut mean) = member_scores.next().cloned() else { continue };
        member_scores.for_each(|scores| mean.raw += &scores.raw);
        mean.raw /= members.len() as f64;
        let mut gradients = Gradients::new(objective, &mean).with_row_losses();
        losses.mean += objective.gradients(&mean, &mut gradients)? / n_folds as f64;
        losses.rows.extend(gradients.row_losses);
    }
    Ok(losses)
}

/// The mean of the pilots' held-out losses, each stretched over the `n_rounds` of the final fit so
/// that equal shares of the summed learning rates line up.
pub(super) fn mean_curve(curves: Vec<&Vec<f64>>, schedule: Schedule, n_rounds: usize) -> Vec<f64> {
    let interpolate = |curve: &[f64], share: f64| {
        let position = share.min(1.0) * (curve.len() - 1) as f64;
        let (before, after) = (curve[position.floor() as usize], curve[position.ceil() as usize]);
        before + (after - before) * position.fract()
    };
    let after_round = |round: usize| {
        let share = schedule.cumulative(round as f64 / n_rounds as f64);
        curves.iter().map(|curve| interpolate(curve, share)).sum::<f64>() / curves.len() as f64
    };
    (1..=n_rounds).map(after_round).collect()
}
