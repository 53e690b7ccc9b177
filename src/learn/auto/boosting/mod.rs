//! From a booster's parameters to its fit: one plain booster, or the automatic mean of several.
//!
//! [`candidates`] lists the settings that compete for the mean, [`pilot`] scores them on held-out
//! rows, and [`mean`] turns those scores into the final fit.

mod candidates;
mod mean;
mod pilot;
mod summary;

use self::pilot::{MAX_FOLDS, ROUNDS_FACTOR, mean_curve};
use self::summary::TableSummary;
use super::holdout::{Grouping, Groups, Sensitivity, random_hold_outs};
use crate::data::{Binned, Dataset, MAX_BINS};
use crate::error::ensure;
use crate::learn::RowCount;
use crate::learn::boosting::{
    BoostParams, Boosted, BoosterSettings, Context, EarlyStopping, HoldOut, Schedule, Validation,
};
use crate::model::Model;
use crate::objective::Scores;
use crate::{Progress, Result};

/// The defaults of a plain booster, which are scikit-learn's. With early stopping, the limit on its
/// rounds is `PLAIN_MAX_ROUNDS`.
const PLAIN_ROUNDS: usize = 100;
const PLAIN_MAX_ROUNDS: usize = 1000;
const PLAIN_PATIENCE: usize = 10;
const PLAIN_VALIDATION_SHARE: f64 = 0.1;
/// Only one row in each group of duplicates is scored, so such a hold-out takes at least this
/// share.
const MIN_SHARE_WITH_DUPLICATES: f64 = 0.25;
/// Rows that seem ordered may merely be sorted by a feature, and then no model can predict the last
/// of them. So a hold-out of ordered rows cannot stop a booster before the sum of its rounds'
/// learning rates reaches this.
const MIN_LEARNING_RATE_SUM_IF_ORDERED: f64 = 3.0;
/// A plain booster that still improves on random rows at this sum may be memorising them, so weaker
/// evidence of a leak is then enough.
const SUSPECT_LEARNING_RATE_SUM: f64 = 30.0;

impl BoostParams {
    /// Fits on the current rayon pool.
    pub fn fit(&self, data: &Dataset, progress: &Progress) -> Result<Boosted> {
        self.extend(None, data, None, progress)
    }

    /// Adds rounds to `start`, or fits from the initial scores if that is `None`. The loss on the
    /// `validation` rows is recorded after each round, and early stopping uses it instead of a
    /// hold-out.
    pub fn extend(
        &self,
        start: Option<&Model>,
        data: &Dataset,
        validation: Option<&Dataset>,
        progress: &Progress,
    ) -> Result<Boosted> {
        self.check(data)?;
        if !data.communicator.is_local() {
            self.check_distributed()?;
            ensure!(
                start.is_none() && data.offset.is_none(),
                "a fit on a cluster takes no warm start or offset"
            );
        }
        let encoded;
        let binned = match data.binned {
            Some(binned) => binned,
            None => {
                encoded = Binned::encode(data, self.max_bins, progress)?;
                &encoded
            }
        };
        let fit = Fit {
            params: self,
            start,
            data,
            binned,
            progress,
            table: TableSummary::new(self, data),
        };
        let stops_early = self.early_stopping.unwrap_or(
            self.patience.is_some() || (self.n_rounds.is_none() && validation.is_some()),
        );
        if self.n_rounds.is_none() && self.early_stopping.is_none() && !stops_early {
            fit.automatic_mean()
        } else {
            fit.plain(stops_early, validation)
        }
    }
}

/// What the stages of one fit share.
struct Fit<'a> {
    params: &'a BoostParams,
    start: Option<&'a Model>,
    data: &'a Dataset<'a>,
    binned: &'a Binned,
    table: TableSummary,
    progress: &'a Progress,
}

impl Fit<'_> {
    /// Fits one booster with conventional defaults.
    fn plain(&self, stops_early: bool, validation: Option<&Dataset>) -> Result<Boosted> {
        let params = self.params;
        let n_kept = self.start.map_or(0, Model::n_rounds);
        let n_rounds =
            params.n_rounds.unwrap_or(if stops_early { PLAIN_MAX_ROUNDS } else { PLAIN_ROUNDS });
        ensure!(
            n_rounds >= n_kept,
            "n_estimators={n_rounds} must be larger or equal to the {n_kept} rounds that warm_start keeps"
        );
        let patience = params.patience.unwrap_or(PLAIN_PATIENCE);
        let settings = BoosterSettings {
            early_stopping: stops_early.then_some(EarlyStopping {
                patience,
                patience_share: 0.0,
                min_rounds: 1,
            }),
            ..self.with_given(candidates::plain(&self.table, n_rounds - n_kept))
        };
        if !stops_early || validation.is_some() {
            return self
                .mean_of(&[settings], validation.map_or(Validation::None, Validation::Separate));
        }
        let groups = self.groups(Sensitivity::Normal)?;
        if let Some(found) = groups.as_ref().filter(|groups| groups.grouping != Grouping::Given) {
            return self.refit_after_stopping(settings, found);
        }
        let hold_out = self.hold_outs(groups.as_ref(), PLAIN_VALIDATION_SHARE, 1)?.remove(0);
        let stopped =
            self.mean_of(std::slice::from_ref(&settings), Validation::HeldOut(&hold_out))?;
        let learning_rate_sum = stopped.boosters[0].n_rounds as f64 * settings.learning_rate;
        if groups.is_none()
            && learning_rate_sum > SUSPECT_LEARNING_RATE_SUM
            && let Some(found) = self.groups(Sensitivity::High)?
        {
            return self.refit_after_stopping(settings, &found);
        }
        Ok(stopped)
    }

    /// Stops early on hold-outs of the groups that were found, and then fits that many rounds on all
    /// rows. The last of ordered rows are the most like future rows, and a hold-out of duplicates
    /// takes too many rows to do without.
    fn refit_after_stopping(&self, settings: BoosterSettings, groups: &Groups) -> Result<Boosted> {
        let mut settings = self.with_min_rounds(settings, Some(groups));
        let (mut n_folds, mut rounds_factor) = (1, 1.0);
        if groups.are_duplicates() {
            // A fold of duplicates scores few rows, so its best round is noisy.
            (n_folds, rounds_factor) = (MAX_FOLDS, ROUNDS_FACTOR);
            // Duplicates make the noise in a level's mean look like an effect.
            settings.free_levels = candidates::FREE_LEVELS;
        }
        let folds = self.hold_outs(Some(groups), PLAIN_VALIDATION_SHARE, n_folds)?;
        let pilots = std::slice::from_ref(&settings);
        let (context, scores) = self.context(pilots)?;
        let curves = pilot::run(&context, &scores, pilots, &folds)?.remove(0).losses;
        let mean_rounds =
            curves.iter().map(|curve| curve.len() - 1).sum::<usize>() as f64 / curves.len() as f64;
        let n_rounds = ((rounds_factor * mean_rounds).round() as usize).min(settings.n_rounds);
        let boosted =
            self.mean_of(&[BoosterSettings { n_rounds, ..settings }], Validation::None)?;
        let validation_loss =
            mean_curve(curves.iter().collect(), Schedule::Constant, boosted.train_loss.len());
        Ok(Boosted { validation_loss, ..boosted })
    }

    /// Replaces automatic settings with those that the caller gave.
    fn with_given(&self, automatic: BoosterSettings) -> BoosterSettings {
        let given = self.params;
        let TableSummary { n_rows, n_features, .. } = self.table;
        // A caller who gives a tree size expects ordinary trees, without depth decay or random
        // thresholds.
        let has_tree_size = given.max_leaf_nodes.is_some() || given.max_depth.is_some();
        BoosterSettings {
            learning_rate: given.learning_rate.unwrap_or(automatic.learning_rate),
            max_leaf_nodes: given.max_leaf_nodes.unwrap_or(automatic.max_leaf_nodes),
            min_samples_leaf: given
                .min_samples_leaf
                .map_or(automatic.min_samples_leaf, |count| count.of(n_rows)),
            l2_regularization: given.l2_regularization.unwrap_or(automatic.l2_regularization),
            depth_decay: given.depth_decay.unwrap_or(if has_tree_size {
                0.0
            } else {
                automatic.depth_decay
            }),
            max_features: given.max_features.unwrap_or(automatic.max_features).min(n_features),
            random_thresholds: given
                .random_thresholds
                .unwrap_or(automatic.random_thresholds && !has_tree_size),
            ..automatic
        }
    }

    fn context(&self, boosters: &[BoosterSettings]) -> Result<(Context<'_>, Scores<'_>)> {
        Context::new(self.params, boosters, self.start, self.data, self.binned, self.progress)
    }

    /// Fits the boosters, and returns their mean.
    fn mean_of(&self, boosters: &[BoosterSettings], validation: Validation) -> Result<Boosted> {
        // Equal boosters that draw nothing at random would all grow the same trees.
        let are_copies = boosters[0].is_deterministic(self.params, self.table.n_features)
            && boosters.iter().all(|booster| *booster == boosters[0]);
        let boosters = if are_copies { &boosters[..1] } else { boosters };
        let (context, scores) = self.context(boosters)?;
        context.fit_mean(boosters, scores, validation)
    }

    /// The groups of rows that must be held out together, or `None` if rows may be held out at
    /// random.
    fn groups(&self, sensitivity: Sensitivity) -> Result<Option<Groups>> {
        // The search for related rows is tuned for `MAX_BINS` bins. It reuses this fit's bins if
        // they are that many, and otherwise bins the table again.
        let has_finest_bins = self.params.max_bins == Some(MAX_BINS);
        let with_bins = has_finest_bins.then(|| self.data.with_binned(self.binned));
        Groups::of(
            with_bins.as_ref().unwrap_or(self.data),
            sensitivity,
            self.params.seed,
            self.progress,
        )
    }

    /// `n_folds` hold-outs of the size that the caller gave, or else of `default_share` of the
    /// rows.
    fn hold_outs(
        &self,
        groups: Option<&Groups>,
        default_share: f64,
        n_folds: usize,
    ) -> Result<Vec<HoldOut>> {
        let (n_local_rows, n_rows) = (self.binned.table.n_rows, self.table.n_rows);
        let (share, shown) =
            match self.params.validation_size.unwrap_or(RowCount::Share(default_share)) {
                RowCount::Share(share) => (share, share),
                RowCount::Rows(count) => (count as f64 / n_rows as f64, count as f64),
            };
        let size_among =
            |n_rows: usize| ((share * n_rows as f64).round_ties_even() as usize).max(1);
        ensure!(
            !self.data.communicator.any(size_among(n_local_rows) >= n_local_rows),
            "validation_fraction={shown} cannot divide {n_local_rows} rows to stop early"
        );
        let Some(groups) = groups else {
            return Ok(random_hold_outs(
                self.data,
                size_among(n_local_rows),
                n_folds,
                self.params.seed,
            ));
        };
        let min_share = if groups.are_duplicates() { MIN_SHARE_WITH_DUPLICATES } else { 0.0 };
        Ok(groups.folds(size_among(n_rows).max((min_share * n_rows as f64) as usize), n_folds))
    }

    /// Applies [`MIN_LEARNING_RATE_SUM_IF_ORDERED`] to the early stopping of a fit on ordered rows.
    fn with_min_rounds(
        &self,
        mut settings: BoosterSettings,
        groups: Option<&Groups>,
    ) -> BoosterSettings {
        if let Some(stopping) = &mut settings.early_stopping
            && groups.is_some_and(Groups::are_ordered)
            && self.start.is_none()
        {
            let min_rounds =
                (MIN_LEARNING_RATE_SUM_IF_ORDERED / settings.learning_rate).ceil() as usize;
            stopping.min_rounds = min_rounds.min(settings.n_rounds);
        }
        settings
    }
}
