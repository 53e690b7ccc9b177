//! The automatic model. Pilot fits choose which candidates to average and how long to train them,
//! and the final fit trains those on all rows.

use super::pilot::{self, MAX_FOLDS, PilotResult, ROUNDS_FACTOR, mean_curve};
use super::{Fit, candidates};
use crate::Result;
use crate::learn::auto::holdout::{Groups, Sensitivity};
use crate::learn::boosting::{Boosted, BoosterSettings, EarlyStopping, Schedule, Validation};

/// A table with fewer rows has none to spare for a hold-out.
const MIN_ROWS_FOR_PILOTS: usize = 50;
/// A pilot holds out this share of the rows, up to `MAX_HELD_OUT_ROWS`.
const HELD_OUT_SHARE: f64 = 0.2;
/// The most rows that a pilot holds out. A table with fewer rows than this gets more folds, as long
/// as the rows times the folds stay within this number.
const MAX_HELD_OUT_ROWS: f64 = 20_000.0;
/// When a pilot stops. A short patience saves time, and risks missing a late improvement.
const PILOT_STOPPING: EarlyStopping =
    EarlyStopping { patience: 12, patience_share: 0.15, min_rounds: 1 };
/// If the caller gives the learning rate, a pilot may run until the sum of its rounds' learning
/// rates is this, but for at most `MAX_ROUNDS_AT_GIVEN_RATE` rounds.
const MAX_LEARNING_RATE_SUM: f64 = 80.0;
const MAX_ROUNDS_AT_GIVEN_RATE: usize = 4000;
/// Ordered rows are held out from the end, and may be impossible to predict. The candidate that
/// learns least would then win, so only those with less depth decay than this compete.
const MAX_DECAY_IF_ORDERED: f64 = 0.15;

/// [`ROUNDS_FACTOR`] for a pilot that was still improving near its last round.
const ROUNDS_FACTOR_IF_IMPROVING: f64 = 1.75;
/// After a warm start no round may help. The final fit then adds this share of one pilot round.
const MIN_PILOT_ROUNDS: f64 = 0.1;
/// The final fit divides the learning rate by this over √rows, kept between the next two limits,
/// and raises the rounds to match. A low learning rate reduces noise, which matters less in a large
/// table.
const SLOWDOWN_SCALE: f64 = 700.0;
const MIN_SLOWDOWN: f64 = 1.5;
const MAX_SLOWDOWN: f64 = 12.0;
/// A rising learning rate ends at 1.8 times its mean, and a learning rate over one overshoots.
const MAX_MEAN_LEARNING_RATE: f64 = 0.5;

impl Fit<'_> {
    pub(super) fn automatic_mean(&self) -> Result<Boosted> {
        if self.table.n_rows < MIN_ROWS_FOR_PILOTS {
            let boosters =
                candidates::for_tiny_table(&self.table).map(|candidate| self.with_given(candidate));
            return self.mean_of(&Vec::from_iter(boosters), Validation::None);
        }
        let results = self.run_pilots()?;
        let members: Vec<_> = results
            .iter()
            .flat_map(|result| std::iter::repeat_n(result, result.n_members))
            .collect();
        let boosters: Vec<_> = members.iter().map(|result| self.final_settings(result)).collect();
        let boosted = self.mean_of(&boosters, Validation::None)?;
        let n_rounds = boosted.train_loss.len();
        let curves = members.iter().flat_map(|result| &result.losses);
        let validation_loss = match self.start {
            // The warm start's rounds may have been fitted on the rows that the pilots held out, so
            // those losses would be too optimistic.
            Some(_) => vec![f64::NAN; n_rounds],
            None => mean_curve(curves.collect(), boosters[0].schedule, n_rounds),
        };
        Ok(Boosted { validation_loss, ..boosted })
    }

    /// The number of rows, multiplied by half the number of outputs if those are more than two.
    /// Each output has its own trees, so the work grows with both.
    fn n_effective_rows(&self) -> f64 {
        self.table.n_rows as f64 * (self.table.n_outputs as f64 / 2.0).max(1.0)
    }

    fn run_pilots(&self) -> Result<Vec<PilotResult>> {
        let groups = self.groups(Sensitivity::Normal)?;
        let pilots = self.pilot_settings(groups.as_ref());
        let n_folds = match &groups {
            // Few rows of each fold are scored, so all folds are needed.
            Some(groups) if groups.are_duplicates() => MAX_FOLDS,
            _ => ((MAX_HELD_OUT_ROWS / self.n_effective_rows()) as usize).clamp(1, MAX_FOLDS),
        };
        let share = HELD_OUT_SHARE.min(MAX_HELD_OUT_ROWS / self.table.n_rows as f64);
        let folds = self.hold_outs(groups.as_ref(), share, n_folds)?;
        let (context, scores) = self.context(&pilots)?;
        pilot::run(&context, &scores, &pilots, &folds)
    }

    /// The candidates that get pilot fits, with the caller's parameters applied.
    fn pilot_settings(&self, groups: Option<&Groups>) -> Vec<BoosterSettings> {
        let max_rounds_at = |learning_rate: f64| {
            ((MAX_LEARNING_RATE_SUM / learning_rate).ceil() as usize).min(MAX_ROUNDS_AT_GIVEN_RATE)
        };
        let mut pilots = Vec::new();
        for candidate in candidates::for_mean(&self.table) {
            let pilot = BoosterSettings {
                n_rounds: self.params.learning_rate.map_or(candidate.n_rounds, max_rounds_at),
                early_stopping: Some(PILOT_STOPPING),
                ..self.with_given(candidate.clone())
            };
            // Drop a candidate if the caller changed how it chooses thresholds, because its
            // learning rate was tuned for its own choice.
            if pilot.random_thresholds == candidate.random_thresholds {
                pilots.push(self.with_min_rounds(pilot, groups));
            }
        }
        let has_low_decay = |pilot: &BoosterSettings| pilot.depth_decay < MAX_DECAY_IF_ORDERED;
        if groups.is_some_and(Groups::are_ordered) && pilots.iter().any(has_low_decay) {
            pilots.retain(has_low_decay);
        }
        pilots
    }

    /// The settings for the final fit of a candidate, from how long its pilots trained.
    fn final_settings(&self, result: &PilotResult) -> BoosterSettings {
        let PilotResult { settings: pilot, losses, .. } = result;
        let final_rounds = |losses: &Vec<f64>| {
            let best_round = losses.len() - 1;
            let is_improving = best_round + PILOT_STOPPING.patience > pilot.n_rounds;
            best_round as f64
                * if is_improving { ROUNDS_FACTOR_IF_IMPROVING } else { ROUNDS_FACTOR }
        };
        // The rounds that the final fit would need at the pilots' learning rate.
        let needed = (losses.iter().map(final_rounds).sum::<f64>() / losses.len() as f64)
            .max(MIN_PILOT_ROUNDS);
        let rounded = |rounds: f64| (rounds.round_ties_even() as usize).max(1);
        let settings = BoosterSettings { early_stopping: None, ..*pilot };
        if self.params.learning_rate.is_some() {
            return BoosterSettings { n_rounds: rounded(needed), ..settings };
        }
        let slowdown =
            (SLOWDOWN_SCALE / self.n_effective_rows().sqrt()).clamp(MIN_SLOWDOWN, MAX_SLOWDOWN);
        let n_rounds = rounded(needed * slowdown).min(pilot.n_rounds);
        // The rounds that a booster needs are in inverse proportion to its learning rate.
        let learning_rate =
            (pilot.learning_rate * needed / n_rounds as f64).min(MAX_MEAN_LEARNING_RATE);
        BoosterSettings { n_rounds, learning_rate, schedule: Schedule::Rising, ..settings }
    }
}
