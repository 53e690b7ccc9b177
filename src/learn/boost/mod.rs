//! Gradient boosting: trees fitted in turn to the gradients of a loss.

mod average;
mod booster;
mod compare;
mod leaves;
mod params;
mod pilot;
mod round;
mod stopping;
mod tree;
mod watched;

use std::sync::Arc;

use ndarray::ArrayView2;

pub(crate) use self::booster::Booster;
pub(crate) use self::compare::Differences;
#[cfg(feature = "python")]
pub(crate) use self::compare::has_wild_values;
pub use self::params::BoostParams;
pub use self::pilot::Trial;
use self::stopping::BestRound;
use crate::data::{Dataset, MAX_ROWS, Spacing, Table};
use crate::error::ensure;
use crate::learn::HoldOut;
use crate::loss::{Loss, Scores};
use crate::memory::ensure_room;
use crate::model::{Additive, Criterion, Model, Output, Tree};
use crate::parallel::hand_out;
use crate::split::Layout;
use crate::{Progress, Result};

/// The rounds between two checks of memory.
const ROUNDS_PER_CHECK: usize = 64;

/// Rows, and what is added to their raw scores: a row for each, and a column for each output.
#[derive(Clone, Copy)]
pub struct Offset<'a> {
    /// The rows.
    pub data: &'a Dataset<'a>,
    /// `None` adds nothing.
    pub offset: Option<ArrayView2<'a, f64>>,
}

/// The rows on which a booster's loss is watched.
#[derive(Clone, Copy)]
pub enum Validation<'a> {
    /// No rows.
    None,
    /// Other rows than the training rows.
    Apart(Offset<'a>),
    /// These training rows, which increase. No tree is grown on them.
    HeldOut(&'a [u32]),
    /// The same, with more rows that are neither trained on nor scored.
    Purged(&'a HoldOut),
}

/// A fitted booster.
#[derive(Clone, Debug, PartialEq)]
pub struct Boosted {
    /// The rounds that were kept.
    pub model: Model,
    /// The loss after each round that this fit added and kept.
    pub train_loss: Vec<f64>,
    /// The same on the validation rows, if there were any.
    pub validation_loss: Vec<f64>,
}

/// What any number of boosters on the same rows, with the same loss and bins, start from.
pub(crate) struct Context<'a> {
    pub loss: Loss,
    pub data: &'a Dataset<'a>,
    /// The table, unless the dataset came with one.
    encoded: Option<Table>,
    /// Over the whole team.
    pub n_rows: usize,
    pub layout: Layout,
    pub model: Model,
    pub progress: &'a Progress,
}

/// The rounds that one booster adds, and the losses before the first and after each.
struct Run<'a> {
    pub trees: Vec<Arc<Tree>>,
    pub losses: [Vec<f64>; 2],
    /// The validation rows' scores at the best round.
    pub best_scores: Option<Scores<'a>>,
}

impl BoostParams {
    /// Fits on the current rayon pool.
    pub fn fit(&self, data: &Dataset, progress: &Progress) -> Result<Boosted> {
        self.extend(None, Offset { data, offset: None }, Validation::None, progress)
    }

    /// Adds rounds to `start` until there are `n_rounds`, or until the validation loss stalls.
    pub fn extend(
        &self,
        start: Option<&Model>,
        train: Offset,
        validation: Validation,
        progress: &Progress,
    ) -> Result<Boosted> {
        Ok(Boosted::average(std::slice::from_ref(self), start, train, validation, progress)?.0)
    }
}

impl<'a> Context<'a> {
    /// Also gives the rows' scores at the start.
    pub fn new<'t: 'a>(
        boosters: &[BoostParams],
        start: Option<&Model>,
        train: Offset<'t>,
        progress: &'a Progress,
    ) -> Result<(Self, Scores<'a>)> {
        let (data, output) = (train.data, Output::of(train.data.target));
        let shared = |each: &BoostParams| (each.loss, each.max_bins, each.start_from_zero);
        ensure!(
            !boosters.is_empty() && boosters.iter().all(|b| shared(b) == shared(&boosters[0])),
            "there must be boosters, with the same loss, bins and start"
        );
        boosters.iter().try_for_each(|params| params.check(data, output))?;
        let params = &boosters[0];
        let min_rows = boosters.iter().fold(usize::MAX, |n, each| n.min(each.min_samples_leaf));
        let usual = if output == Output::Number { Loss::SquaredError } else { Loss::LogLoss };
        let loss = params.loss.unwrap_or(usual);
        loss.check(data, "y")?;
        ensure!(
            data.team.is_alone()
                || (!loss.needs_residuals()
                    && params.max_bins.is_some()
                    && start.is_none()
                    && train.offset.is_none()),
            "shared rows allow no loss that needs quantiles, exact search, warm start or offset"
        );
        let mut scores = offset_scores(loss, train)?;
        let model = start.cloned().unwrap_or_else(|| {
            let base = match params.start_from_zero {
                true => vec![0.0; scores.raw.nrows()],
                false => scores.best_constants(output.width()),
            };
            let (additive, kinds) = (Some(Additive::new(base, loss.link())), data.kinds[..].into());
            Model { trees: Vec::new(), kinds, output, criterion: Criterion::SquaredError, additive }
        });
        add_model(&mut scores, loss, &model, data, progress)?;
        let spacing = params.max_bins.map_or(Spacing::Ranks, Spacing::Bins);
        let encoded =
            data.binned.is_none().then(|| Table::encode(data, spacing, progress)).transpose()?;
        let n_rows = data.team.sums([scores.raw.ncols() as f64])[0] as usize;
        ensure!(n_rows <= MAX_ROWS, "X has {n_rows} rows; give at most {MAX_ROWS}");
        let layout =
            Layout::new(table_of(data, &encoded), params.max_bins.is_some(), [min_rows, n_rows])?;
        Ok((Self { loss, data, encoded, n_rows, layout, model, progress }, scores))
    }

    pub fn table(&self) -> &Table {
        table_of(self.data, &self.encoded)
    }

    /// Runs boosters side by side, each from `scores`.
    fn boost_each<'s, 'v: 's>(
        &self,
        boosters: &[(BoostParams, Validation<'v>)],
        scores: Scores<'s>,
    ) -> Result<Vec<Run<'s>>> {
        // A team's messages must come in one order.
        let n_at_once = if self.data.team.is_alone() { boosters.len() } else { 1 };
        let mut workers = vec![(); rayon::current_num_threads().min(n_at_once)];
        let n_each = rayon::current_num_threads() / workers.len();
        // The last booster takes the scores, so a lone one copies nothing.
        let tasks = boosters.iter().zip(std::iter::repeat_n(scores, boosters.len()));
        let runs = hand_out(&mut workers, tasks, |(), ((params, validation), scores)| {
            self.boost(params, scores, *validation, n_each)
        });
        runs.into_iter().collect()
    }

    /// Runs one booster, which may count on `n_threads`.
    fn boost<'s, 'v: 's>(
        &self,
        params: &BoostParams,
        scores: Scores<'s>,
        validation: Validation<'v>,
        n_threads: usize,
    ) -> Result<Run<'s>> {
        let (n_outputs, first) = (scores.raw.nrows(), self.model.n_rounds());
        ensure!(
            params.n_rounds >= first,
            "n_estimators={} must be larger or equal to the {first} rounds that warm_start keeps",
            params.n_rounds
        );
        let mut booster = Booster::new(self, params, scores, validation, n_threads)?;
        let (mut losses, mut best) = ([Vec::new(), Vec::new()], None::<BestRound>);
        for (done, round) in (first..=params.n_rounds).enumerate() {
            let is_stuck = params.is_deterministic()
                && losses[0].last().is_some_and(|&before| booster.is_stuck(before));
            losses[0].push(booster.train_loss);
            if let Some(watched) = &booster.watched {
                losses[1].push(watched.losses.mean);
                match &mut best {
                    Some(best) if round > params.min_rounds.max(1) => {
                        best.update(done, watched, params.tolerance);
                    }
                    _ => best = Some(BestRound::new(done, watched)),
                }
            }
            let has_stalled =
                best.as_ref().is_some_and(|best| best.has_waited_enough(done, params));
            if round == params.n_rounds || has_stalled || is_stuck {
                break;
            }
            if done == 0 || done.is_power_of_two() || round % ROUNDS_PER_CHECK == 0 {
                let may_stop = best.is_some() && params.patience.is_some();
                booster.ensure_room(if may_stop {
                    ROUNDS_PER_CHECK
                } else {
                    params.n_rounds - round
                })?;
            }
            booster.add_round()?;
            self.progress.advance(1);
        }
        self.progress.check()?;
        let stopped = best.as_ref().filter(|_| params.patience.is_some());
        let n_kept = stopped.map_or(booster.n_rounds(), |best| best.n_rounds);
        booster.trees.truncate(n_kept * n_outputs);
        losses.iter_mut().for_each(|losses| losses.truncate(n_kept + 1));
        Ok(Run { trees: booster.trees, losses, best_scores: best.map(|best| best.scores) })
    }
}

fn table_of<'a>(data: &'a Dataset, encoded: &'a Option<Table>) -> &'a Table {
    data.binned.map(|binned| &binned.table).or(encoded.as_ref()).expect("one of them is there")
}

fn offset_scores<'a>(loss: Loss, Offset { data, offset }: Offset<'a>) -> Result<Scores<'a>> {
    ensure_room([data.features.n_rows(), 24 * Output::of(data.target).width() + 32])?;
    let mut scores = Scores::new(loss, data);
    if let Some(offset) = offset {
        let shape = (data.features.n_rows(), scores.raw.nrows());
        ensure!(offset.dim() == shape, "offset has shape {:?}, and needs {shape:?}", offset.dim());
        ensure!(offset.iter().all(|offset| offset.is_finite()), "offset must be finite");
        scores.add(offset);
    }
    Ok(scores)
}

fn add_model(
    scores: &mut Scores,
    loss: Loss,
    model: &Model,
    data: &Dataset,
    progress: &Progress,
) -> Result<()> {
    ensure!(
        (model.output, &model.kinds[..]) == (Output::of(data.target), &data.kinds[..])
            && model.additive.as_ref().is_some_and(|a| a.link == loss.link()),
        "warm_start and validation need the features, classes and link of the first fit"
    );
    scores.add(model.predict_raw(data.features, progress)?.view());
    Ok(())
}
