//! Tests whether random hold-outs would mislead a fit.
//!
//! One small booster, the *probe*, is scored after each round on several *sets* of held-out rows:
//! one set of random rows, and one set for each candidate grouping. If random rows leak, their loss
//! keeps falling after the booster has begun to overfit. A grouping's [`Leakage`] is how much its
//! loss has risen from its own minimum by the round that is best for the random rows.

use super::{Grouping, Groups, Radius};
use crate::data::{Binned, Dataset, Table, Target};
use crate::learn::boosting::{
    BoostParams, Booster, BoosterSettings, Context, Differences, HoldOut, Schedule, Validation,
};
use crate::parallel::{map_init, n_threads};
use crate::rng::{Purpose, Rng};
use crate::{Progress, Result};

/// Each set takes this share of the rows, up to `MAX_SET_ROWS`.
const SET_SHARE: f64 = 0.15;
const MAX_SET_ROWS: usize = 3000;
/// All sets together take at most this share of the rows, so that enough are left to train on.
const MAX_TOTAL_SHARE: f64 = 0.5;
/// The probe is repeated on other rows while its verdict is in doubt, up to this many times.
const MAX_FOLDS: usize = 4;
/// With fewer rows, one booster cannot use a second thread, so two folds are run at a time.
const MIN_ROWS_FOR_ONE_FOLD: usize = 16_384;
/// The first rounds learn the broad shape of the target. A table that is merely sorted by a feature
/// can make even those look harmful, so for ordered groups the minimum loss is taken from this
/// round on.
const FIRST_ROUND_IF_ORDERED: usize = 5;
/// The probe stops after this many rounds in which the loss of the random rows does not improve.
const PATIENCE: usize = 8;
/// The evidence that shows a leak, for each type of grouping. Wide groups also take ordinary
/// neighbours from training, which harms any model a little, so they must show a larger excess.
/// They score few rows, and overconfident probabilities cost far more than a missed gain, so
/// classes need less evidence than numbers.
const COPIES: Evidence = Evidence { excess: 0.015, z_score: 2.0 };
const ORDERED: Evidence = Evidence { excess: 0.03, z_score: 2.5 };
const WIDE_FOR_NUMBERS: Evidence = Evidence { excess: 0.08, z_score: 2.5 };
const WIDE_FOR_CLASSES: Evidence = Evidence { excess: 0.05, z_score: 1.25 };
/// The evidence for wide groups under [`Sensitivity::High`].
const WIDE_IF_SENSITIVE: Evidence = Evidence { excess: 0.015, z_score: 1.0 };
/// Beyond this many standard errors, more rows or rounds would not change a verdict.
const CERTAIN_Z_SCORE: f64 = 4.0;
/// Another fold is worth its time only if the increase in loss is this many standard errors, and
/// the excess is this share of what would show a leak.
const DOUBTFUL_Z_SCORE: f64 = 0.5;
const DOUBTFUL_SHARE_OF_EXCESS: f64 = 0.5;
/// A grouping that shows this excess for certain ends the probe, whatever the others would show.
const DECISIVE_EXCESS: f64 = 0.2;

/// This share of the numeric targets at either end is clipped, so that outliers do not decide.
const CLIPPED_SHARE: f64 = 0.005;

/// Divides the classes into two halves with about the same number of rows. Each class, from the
/// largest down, joins the half that is smaller so far.
fn balanced_halves(counts: &[i64]) -> Vec<usize> {
    let mut classes = Vec::from_iter(0..counts.len());
    classes.sort_by_key(|&class| std::cmp::Reverse(counts[class]));
    let (mut halves, mut sizes) = (vec![0; counts.len()], [0, 0]);
    for class in classes {
        halves[class] = usize::from(sizes[1] < sizes[0]);
        sizes[halves[class]] += counts[class];
    }
    halves
}

/// A simplified target from 0 to 1 for each row: which of two halves of the classes its own
/// is in, or its first numeric target, clipped and rescaled.
pub(super) fn targets(data: &Dataset) -> Vec<f64> {
    let rows = 0..data.features.n_rows();
    if let Target::Classes { labels, n_classes } = data.target {
        let mut counts = vec![0; n_classes];
        rows.for_each(|row| counts[labels[row] as usize] += i64::from(data.weight(row) > 0.0));
        data.communicator.all_reduce_sum(&mut counts);
        let halves = balanced_halves(&counts);
        return labels.iter().map(|&label| (halves[label as usize] != halves[0]).into()).collect();
    }
    // Halving keeps the difference of any two finite targets finite.
    let half = |row: usize| data.target.component(row, 0) / 2.0;
    let mut counted: Vec<_> =
        rows.clone().filter(|&row| data.weight(row) > 0.0).map(half).collect();
    let n_clipped = (CLIPPED_SHARE * counted.len() as f64) as usize;
    let last = counted.len() - 1;
    let mut range_without = |n_clipped: usize| {
        let mut at_rank = |rank| *counted.select_nth_unstable_by(rank, f64::total_cmp).1;
        let [negated_low, high] =
            data.communicator.max([-at_rank(n_clipped), at_rank(last - n_clipped)]);
        (-negated_low, high)
    };
    // If clipping would make all targets equal, the rare values are all that there is to learn, so
    // they are kept.
    let clipped = Some(range_without(n_clipped)).filter(|(low, high)| low < high);
    let (low, high) = clipped.unwrap_or_else(|| range_without(0));
    rows.map(|row| (half(row).clamp(low, high) - low) / (high - low).max(f64::MIN_POSITIVE))
        .collect()
}

/// How readily similar rows are taken for a leak.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::learn::auto) enum Sensitivity {
    Normal,
    /// For a fit that has itself shown signs of memorising rows.
    High,
}

/// The smallest increase in loss that shows a leak. Both limits must be exceeded.
#[derive(Clone, Copy)]
struct Evidence {
    /// The increase as a share of the minimum loss.
    excess: f64,
    /// The increase in standard errors.
    z_score: f64,
}

/// How much worse a grouping's held-out rows do if the number of rounds is chosen on random rows.
/// It is summed over the folds.
#[derive(Clone, Copy)]
pub(super) struct Leakage {
    /// The increase in each row's loss from the grouping's own best round to the random rows' best
    /// round.
    increase: Differences,
    /// The rows' total loss at the grouping's own best round.
    min_loss: f64,
    /// What the increase must exceed to show a leak.
    evidence: Evidence,
}

impl Leakage {
    fn none(groups: &Groups, target: Target, sensitivity: Sensitivity) -> Self {
        let evidence = match (groups.grouping, target) {
            (Grouping::Duplicates(Radius::Wide), _) if sensitivity == Sensitivity::High => {
                WIDE_IF_SENSITIVE
            }
            (Grouping::Duplicates(Radius::Wide), Target::Classes { .. }) => WIDE_FOR_CLASSES,
            (Grouping::Duplicates(Radius::Wide), _) => WIDE_FOR_NUMBERS,
            (Grouping::Duplicates(Radius::Copies), _) => COPIES,
            _ => ORDERED,
        };
        Self { increase: Differences::default(), min_loss: 0.0, evidence }
    }

    /// The increase in loss, as a share of the minimum loss.
    pub fn excess(self) -> f64 {
        self.increase.sum / self.min_loss.max(f64::MIN_POSITIVE)
    }

    /// Whether the increase shows a leak.
    pub fn is_clear(self) -> bool {
        self.excess() > self.evidence.excess && self.increase.z_score() > self.evidence.z_score
    }

    fn is_certain(self) -> bool {
        self.is_clear() && self.increase.z_score() > CERTAIN_Z_SCORE
    }

    fn is_decisive(self) -> bool {
        self.is_certain() && self.excess() > DECISIVE_EXCESS
    }

    /// Whether more rows might change the verdict.
    fn is_in_doubt(self) -> bool {
        !self.is_certain()
            && self.excess() > self.evidence.excess * DOUBTFUL_SHARE_OF_EXCESS
            && self.increase.z_score() > DOUBTFUL_Z_SCORE
    }
}

/// The leakage of each candidate grouping. The groups hold indices of rows of `binned`.
pub(super) fn leakages(
    data: &Dataset,
    binned: &Binned,
    targets: &[f64],
    candidates: &[Groups],
    sensitivity: Sensitivity,
    seed: u64,
    progress: &Progress,
) -> Result<Vec<Leakage>> {
    let labels: Vec<_> = targets.iter().map(|&target| target as u32).collect();
    let target = match data.target {
        Target::Classes { .. } => Target::Classes { labels: &labels, n_classes: 2 },
        _ => Target::Numbers(targets),
    };
    let is_counted =
        |weights: &[f64]| weights.iter().map(|&weight| (weight > 0.0).into()).collect();
    let weights: Option<Vec<f64>> = data.weights.map(is_counted);
    let data = data.with_other_target(target, weights.as_deref(), binned);
    // The probe is like the automatic model's candidate with the largest trees, at a higher
    // learning rate so that it overfits within few rounds.
    let settings = BoosterSettings {
        n_rounds: 70,
        learning_rate: 0.7,
        schedule: Schedule::Constant,
        max_leaf_nodes: 63,
        min_samples_leaf: 2,
        l2_regularization: 1.0,
        depth_decay: 0.08,
        max_features: data.kinds.len(),
        random_thresholds: true,
        free_levels: 2,
        early_stopping: None,
    };
    let params = BoostParams::default();
    let (context, scores) =
        Context::new(&params, std::slice::from_ref(&settings), None, &data, binned, progress)?;
    let share = SET_SHARE.min(MAX_TOTAL_SHARE / (candidates.len() + 1) as f64);
    let n_held_out = ((share * context.n_rows as f64) as usize).min(MAX_SET_ROWS);
    let folds: Vec<_> =
        candidates.iter().map(|groups| groups.folds(n_held_out, MAX_FOLDS)).collect();
    let no_leakages =
        Vec::from_iter(candidates.iter().map(|groups| Leakage::none(groups, target, sensitivity)));
    let n_at_once = if context.n_rows < MIN_ROWS_FOR_ONE_FOLD { 2 } else { 1 };

    let n_workers = data.communicator.max_concurrent(n_at_once).min(n_threads());
    let run_fold = |(): &mut (), fold: usize| {
        let mut rng = Rng::stream(seed, Purpose::HoldOuts, 2 + fold);
        let is_drawn = |_| rng.below(context.n_rows) < n_held_out;
        let of_groups: Vec<_> = folds.iter().map(|folds| &folds[fold]).collect();
        let (held_out, sets) = combine(&binned.table, &of_groups, is_drawn);
        let mut leakages = no_leakages.clone();
        if data.communicator.count(held_out.excluded.len()) < context.n_rows {
            let held_out = Validation::HeldOut(&held_out);
            let booster = Booster::new(&context, &settings, seed, scores.clone(), held_out)?;
            measure_leakage(
                booster,
                &context,
                settings.n_rounds,
                candidates,
                &sets,
                &mut leakages,
            )?;
        }
        Result::Ok(leakages)
    };
    let mut leakages = no_leakages.clone();
    for first in (0..MAX_FOLDS).step_by(n_at_once) {
        for found in map_init(n_workers, first..first + n_at_once, run_fold) {
            for (total, of_fold) in leakages.iter_mut().zip(found?) {
                total.increase = total.increase.plus(of_fold.increase);
                total.min_loss += of_fold.min_loss;
            }
        }
        if leakages.iter().any(|leakage| leakage.is_decisive())
            || !leakages.iter().any(|leakage| leakage.is_in_doubt())
        {
            break;
        }
    }
    Ok(leakages)
}

/// Merges the groupings' `folds`, which hold rows of `table`, and a random set of the other rows
/// into one hold-out of the dataset's rows. Also returns each scored row's set: the index of its
/// fold, or `folds.len()` for the random set.
fn combine(
    table: &Table,
    folds: &[&HoldOut],
    is_drawn: impl FnMut(usize) -> bool,
) -> (HoldOut, Vec<usize>) {
    let mut is_excluded: Vec<_> = (0..table.n_rows).map(is_drawn).collect();
    let mut sets: Vec<_> =
        is_excluded.iter().map(|is_drawn| is_drawn.then_some(folds.len())).collect();
    for &row in folds.iter().flat_map(|fold| &fold.excluded) {
        is_excluded[row as usize] = true;
        sets[row as usize] = None;
    }
    for (index, fold) in folds.iter().enumerate() {
        fold.scored.iter().for_each(|&row| sets[row as usize] = Some(index));
    }
    let rows_where = |holds: &dyn Fn(usize) -> bool| {
        (0..table.n_rows)
            .filter(|&row| holds(row))
            .map(|row| table.source_row(row as u32) as u32)
            .collect()
    };
    let excluded = rows_where(&|row| is_excluded[row]);
    let scored = rows_where(&|row| sets[row].is_some());
    (HoldOut { excluded, scored }, sets.into_iter().flatten().collect())
}

/// The round at which one set's loss was lowest.
#[derive(Clone)]
struct Minimum {
    /// The total loss of the set's rows.
    total: f64,
    /// The loss of every scored row, in any set.
    row_losses: Vec<f64>,
}

/// Boosts until the random set's loss stalls, and writes each grouping's leakage at the random
/// set's best round. `sets` has the set of each scored row.
fn measure_leakage(
    mut booster: Booster,
    context: &Context,
    max_rounds: usize,
    candidates: &[Groups],
    sets: &[usize],
    leakages: &mut [Leakage],
) -> Result<()> {
    let communicator = context.data.communicator;
    let random_set = leakages.len();
    let mut minima = vec![Minimum { total: f64::INFINITY, row_losses: Vec::new() }; random_set + 1];
    let mut best_round = 0;
    let is_ordered =
        |set: usize| candidates.get(set).is_some_and(|groups| groups.grouping == Grouping::Ordered);
    for round in 0..=max_rounds {
        if round > best_round + PATIENCE {
            break;
        } else if round > 0 {
            booster.add_round()?;
        }
        let mut totals = vec![0.0; random_set + 1];
        let losses =
            booster.validation.as_ref().map_or(&[][..], |validation| &validation.losses.rows);
        losses.iter().zip(sets).for_each(|(loss, &set)| totals[set] += loss);
        communicator.all_reduce(&mut totals, |a, b| a + b);
        for (set, (minimum, &total)) in minima.iter_mut().zip(&totals).enumerate() {
            if total < minimum.total || (is_ordered(set) && round <= FIRST_ROUND_IF_ORDERED) {
                *minimum = Minimum { total, row_losses: losses.to_vec() };
                if set == random_set {
                    best_round = round;
                }
            }
        }
        if best_round < round {
            continue;
        }
        for (set, (leakage, minimum)) in leakages.iter_mut().zip(&minima).enumerate() {
            let increases = losses.iter().zip(&minimum.row_losses).map(|(now, best)| now - best);
            let in_set = increases.zip(sets).filter(|(_, of_row)| **of_row == set);
            leakage.min_loss = minimum.total;
            leakage.increase = Differences::of(in_set.map(|(increase, _)| increase), communicator);
        }

        if leakages.iter().any(|leakage| leakage.is_decisive())
            || leakages.iter().all(|leakage| leakage.is_certain())
        {
            break;
        }
    }
    Ok(())
}
