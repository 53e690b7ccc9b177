//! Whether random hold-outs would mislead: one small booster is scored on random rows and on whole
//! groups at once.

use super::{Grouping, Groups, Radius};
use crate::data::{Binned, Dataset, Table, Target};
use crate::learn::boosting::{
    BoostParams, Booster, BoosterSettings, Context, Differences, HoldOut, Schedule, Validation,
};
use crate::parallel::map_with_workers;
use crate::rng::{Purpose, Rng};
use crate::{Progress, Result};

/// Each set of held-out rows takes this share of the rows, up to so many. With many sets, they
/// divide half of the rows.
const SHARE: f64 = 0.15;
const MAX_ROWS: usize = 3000;
/// The probe is repeated on other rows while its verdict is in doubt, up to this many times.
const MAX_FOLDS: usize = 4;
/// A smaller table gives one booster no use for a second thread, so it has two folds at a time.
const MIN_ROWS_FOR_ONE_FOLD: usize = 16_384;
/// The first rounds learn the broad shape of the target. A table that is merely sorted by a feature
/// can make even those look harmful, so the losses of runs are compared from this round on.
const FIRST_ROUND: usize = 5;
/// The probe stops after this many rounds in which the random rows do not gain.
const PATIENCE: usize = 8;
/// What shows a leak. Wide groups also take ordinary neighbours from training, which harms any model
/// a little, so they must show more. They score few rows, and overconfident probabilities cost far
/// more than a missed gain, so classes need less evidence than numbers.
const COPIES: Evidence = Evidence { excess: 0.015, z_score: 2.0 };
const RUNS: Evidence = Evidence { excess: 0.03, z_score: 2.5 };
const WIDE_FOR_NUMBERS: Evidence = Evidence { excess: 0.08, z_score: 2.5 };
const WIDE_FOR_CLASSES: Evidence = Evidence { excess: 0.05, z_score: 1.25 };
/// Past this many standard errors, more rows or rounds would not change a verdict.
const CERTAIN: f64 = 4.0;
/// Groups that show this much harm for certain are good enough, whatever the others would show.
const DECISIVE_EXCESS: f64 = 0.2;

/// Numeric targets are clipped at this share from either end.
const CLIPPED_SHARE: f64 = 0.005;

/// One number for each row, from 0 to 1, that stands for a target of any kind.
pub(super) fn targets(data: &Dataset) -> Vec<f64> {
    let rows = 0..data.features.n_rows();
    if let Target::Classes { labels, .. } = data.target {
        return labels.iter().map(|label| (label % 2).into()).collect();
    }
    let half = |row: usize| data.target.component(row, 0) / 2.0;
    let mut counted: Vec<_> =
        rows.clone().filter(|&row| data.weight(row) > 0.0).map(half).collect();
    let (n_clipped, last) = ((CLIPPED_SHARE * counted.len() as f64) as usize, counted.len() - 1);
    let mut range_without = |n_clipped: usize| {
        let mut at = |rank| *counted.select_nth_unstable_by(rank, f64::total_cmp).1;
        let [negated_low, high] = data.communicator.max([-at(n_clipped), at(last - n_clipped)]);
        (-negated_low, high)
    };
    // Rare events among equal targets are all that there is to learn.
    let clipped = Some(range_without(n_clipped)).filter(|(low, high)| low < high);
    let (low, high) = clipped.unwrap_or_else(|| range_without(0));
    rows.map(|row| (half(row).clamp(low, high) - low) / (high - low).max(f64::MIN_POSITIVE))
        .collect()
}

/// The least rise in loss that shows a leak: as a share of the loss, and in standard errors.
#[derive(Clone, Copy)]
struct Evidence {
    excess: f64,
    z_score: f64,
}

/// How much some groups lose if the rounds are chosen on random rows, summed over the folds.
#[derive(Clone, Copy)]
pub(super) struct Leakage {
    /// The rise in their loss from their own best round to the one that random rows choose.
    rise: Differences,
    min_loss: f64,
    evidence: Evidence,
}

impl Leakage {
    fn none(groups: &Groups, target: Target) -> Self {
        let evidence = match (groups.grouping, target) {
            (Grouping::Duplicates(Radius::Wide), Target::Classes { .. }) => WIDE_FOR_CLASSES,
            (Grouping::Duplicates(Radius::Wide), _) => WIDE_FOR_NUMBERS,
            (Grouping::Duplicates(Radius::Copies), _) => COPIES,
            _ => RUNS,
        };
        Self { rise: Differences::default(), min_loss: 0.0, evidence }
    }

    pub fn excess(self) -> f64 {
        self.rise.sum / self.min_loss.max(f64::MIN_POSITIVE)
    }

    pub fn is_clear(self) -> bool {
        self.excess() > self.evidence.excess && self.rise.z_score() > self.evidence.z_score
    }

    fn is_certain(self) -> bool {
        self.is_clear() && self.rise.z_score() > CERTAIN
    }

    fn is_decisive(self) -> bool {
        self.is_certain() && self.excess() > DECISIVE_EXCESS
    }

    /// Whether more rows might change the verdict.
    fn is_in_doubt(self) -> bool {
        !self.is_certain()
            && self.excess() > self.evidence.excess / 2.0
            && self.rise.z_score() > 0.5
    }
}

/// How much trusting a random hold-out would harm each candidate's rows, which are rows of `binned`.
pub(super) fn leakages(
    data: &Dataset,
    binned: &Binned,
    targets: &[f64],
    candidates: &[Groups],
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
    // Like the default booster's largest trees, at a higher learning rate.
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
    let share = SHARE.min(0.5 / (candidates.len() + 1) as f64);
    let n_held_out = ((share * context.n_rows as f64) as usize).min(MAX_ROWS);
    let folds: Vec<_> =
        candidates.iter().map(|groups| groups.folds(n_held_out, MAX_FOLDS)).collect();
    let no_leakages = Vec::from_iter(candidates.iter().map(|groups| Leakage::none(groups, target)));
    let n_at_once = if context.n_rows < MIN_ROWS_FOR_ONE_FOLD { 2 } else { 1 };

    let mut workers = vec![(); data.communicator.max_concurrent(n_at_once)];
    let n_threads = rayon::current_num_threads().div_ceil(workers.len());
    let of_fold = |(): &mut (), fold: usize| {
        let mut rng = Rng::stream(seed, Purpose::HoldOuts, 2 + fold);
        let is_drawn = |_| rng.below(context.n_rows) < n_held_out;
        let of_groups: Vec<_> = folds.iter().map(|folds| &folds[fold]).collect();
        let (held_out, sets) = combine(&binned.table, &of_groups, is_drawn);
        let mut leakages = no_leakages.clone();
        if data.communicator.count(held_out.excluded.len()) < context.n_rows {
            let held_out = Validation::HeldOut(&held_out);
            let booster =
                Booster::new(&context, &settings, seed, scores.clone(), held_out, n_threads)?;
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
        for found in map_with_workers(&mut workers, first..first + n_at_once, of_fold) {
            for (all, own) in leakages.iter_mut().zip(found?) {
                (all.rise, all.min_loss) = (all.rise.plus(own.rise), all.min_loss + own.min_loss);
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

/// One hold-out of the dataset's rows, made of these of `table` and of rows that are drawn from the
/// rest. Also gives the set of each scored row: the index of its fold, or after those the drawn rows.
fn combine(
    table: &Table,
    folds: &[&HoldOut],
    is_drawn: impl FnMut(usize) -> bool,
) -> (HoldOut, Vec<usize>) {
    let mut is_excluded: Vec<_> = (0..table.n_rows).map(is_drawn).collect();
    let mut sets: Vec<_> =
        is_excluded.iter().map(|is_drawn| is_drawn.then_some(folds.len())).collect();
    for &row in folds.iter().flat_map(|fold| &fold.excluded) {
        (is_excluded[row as usize], sets[row as usize]) = (true, None);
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
    let (excluded, scored) =
        (rows_where(&|row| is_excluded[row]), rows_where(&|row| sets[row].is_some()));
    (HoldOut { excluded, scored }, sets.into_iter().flatten().collect())
}

/// Boosts until the random rows' loss stalls. `sets` has the set of each held-out row.
fn measure_leakage(
    mut booster: Booster,
    context: &Context,
    max_rounds: usize,
    candidates: &[Groups],
    sets: &[usize],
    leakages: &mut [Leakage],
) -> Result<()> {
    let (communicator, random) = (context.data.communicator, leakages.len());
    let mut least = vec![(f64::INFINITY, Vec::new()); random + 1];
    let mut best_round = 0;
    let is_runs =
        |set: usize| candidates.get(set).is_some_and(|each| each.grouping == Grouping::Ordered);
    for round in 0..=max_rounds {
        if round > best_round + PATIENCE {
            break;
        } else if round > 0 {
            booster.add_round()?;
        }
        let mut totals = vec![0.0; random + 1];
        let losses =
            booster.validation.as_ref().map_or(&[][..], |validation| &validation.losses.rows);
        losses.iter().zip(sets).for_each(|(loss, &set)| totals[set] += loss);
        communicator.all_reduce(&mut totals, |a, b| a + b);
        for (set, (least, &total)) in least.iter_mut().zip(&totals).enumerate() {
            if total < least.0 || (is_runs(set) && round <= FIRST_ROUND) {
                *least = (total, losses.to_vec());
                best_round = if set == random { round } else { best_round };
            }
        }
        if best_round < round {
            continue;
        }
        for (set, (leakage, (min_loss, then))) in leakages.iter_mut().zip(&least).enumerate() {
            let own = losses.iter().zip(then).zip(sets).filter(|(_, of_row)| **of_row == set);
            leakage.min_loss = *min_loss;
            leakage.rise = Differences::of(own.map(|((now, then), _)| now - then), communicator);
        }

        if leakages.iter().any(|leakage| leakage.is_decisive())
            || leakages.iter().all(|leakage| leakage.is_certain())
        {
            break;
        }
    }
    Ok(())
}
