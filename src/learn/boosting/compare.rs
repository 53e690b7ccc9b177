//! Decides which of two models did better on held-out rows.
//!
//! The mean loss usually decides. But a few outliers, or one group with far larger targets or
//! weights, can make the mean so noisy that it hides the evidence of all other rows. So the models
//! are also compared by a paired test on their rows' losses, with a bound on each row's influence.

use crate::objective::{Objective, Scores};
use crate::parallel::Communicator;

/// The bounded differences overrule the mean loss only if they favour a model by this many standard
/// errors.
const MIN_BOUNDED_Z_SCORE: f64 = 6.0;
/// They do not overrule a mean loss that favours the other model by this many standard errors.
const MAX_OPPOSING_Z_SCORE: f64 = 1.5;
/// In bounded differences, a weight counts as at most this many times its class's lower quartile.
const MAX_RELATIVE_WEIGHT: f64 = 10.0;
/// At most this share of the rows, plus one, can be outliers.
const MAX_OUTLIER_SHARE: f64 = 0.01;
/// An outlier is over this many times as far from the median as any value that is not an outlier.
const MIN_OUTLIER_RATIO: f64 = 5.0;

/// A model's loss on held-out rows.
#[derive(Clone, Default)]
pub(crate) struct Losses {
    pub mean: f64,
    /// Each row's weighted loss. It is empty if only the mean is wanted.
    pub rows: Vec<f64>,
}

/// The sum and the sum of squares of paired differences, for testing whether their mean is zero.
#[derive(Clone, Copy, Default)]
pub(crate) struct Differences {
    pub sum: f64,
    squares: f64,
}

impl Differences {
    pub fn of(differences: impl Iterator<Item = f64>, communicator: Communicator) -> Self {
        let local = differences.fold([0.0; 2], |[sum, squares], d| [sum + d, squares + d * d]);
        let [sum, squares] = communicator.sum(local);
        Self { sum, squares }
    }

    pub fn plus(self, other: Self) -> Self {
        Self { sum: self.sum + other.sum, squares: self.squares + other.squares }
    }

    /// How many standard errors the mean lies above zero. The variance is taken about zero, so a
    /// single row cannot raise the score above one.
    pub fn z_score(self) -> f64 {
        if self.squares > 0.0 { self.sum / self.squares.sqrt() } else { 0.0 }
    }
}

/// How one row's influence on a comparison is limited.
enum InfluenceBound {
    /// The mean alone decides.
    None,
    /// For losses that grow faster than the residual: each difference is divided by the sum of the
    /// row's two losses.
    Relative,
    /// For other losses, only a large weight can make a row dominate. Each row's difference is
    /// multiplied by one of these factors, which caps its weight.
    Weights(Vec<f64>),
}

pub(crate) struct LossComparator<'a> {
    bound: InfluenceBound,
    /// Whether the target has outliers. The few rows near them then dominate the mean loss, so it
    /// is ignored.
    has_outliers: bool,
    communicator: Communicator<'a>,
}

impl<'a> LossComparator<'a> {
    /// A comparator under which the mean loss always decides.
    pub fn by_mean() -> Self {
        Self {
            bound: InfluenceBound::None,
            has_outliers: false,
            communicator: Communicator::default(),
        }
    }

    /// A comparator for losses on the concatenated rows of `folds`, which are held out from `all`.
    pub fn new(objective: &dyn Objective, all: &Scores<'a>, folds: &[&Scores]) -> Self {
        let communicator = all.communicator;

        if objective.predicts_mean() {
            let targets = (0..all.n_rows()).map(|row| all.target(row)).collect();
            let has_outliers = communicator.any(has_outliers(targets));
            return Self { bound: InfluenceBound::Relative, has_outliers, communicator };
        }
        let factors: Vec<_> = folds.iter().flat_map(|fold| weight_caps(fold)).collect();
        let is_capped = communicator.any(factors.iter().any(|factor| *factor < 1.0));
        let bound = if is_capped { InfluenceBound::Weights(factors) } else { InfluenceBound::None };
        Self { bound, has_outliers: false, communicator }
    }

    /// Whether the bounded differences favour `model` clearly enough to override the mean losses.
    pub fn overrules(&self, model: &Losses, other: &Losses) -> bool {
        let z_score = self.bounded_differences(model, other).z_score();
        if self.has_outliers {
            return z_score < 0.0;
        }
        let unbounded = model.rows.iter().zip(&other.rows).map(|(a, b)| (a - b) / other.mean);
        z_score < -MIN_BOUNDED_Z_SCORE
            && Differences::of(unbounded, self.communicator).z_score() < MAX_OPPOSING_Z_SCORE
    }

    /// Whether `model` is better than `other`: by the mean loss, unless that is overruled.
    pub fn prefers(&self, model: &Losses, other: &Losses) -> bool {
        if model.mean < other.mean {
            !self.overrules(other, model)
        } else {
            self.overrules(model, other)
        }
    }

    /// The rows' differences in loss, each with bounded influence. Their sum is negative if `model`
    /// is better.
    pub fn bounded_differences(&self, model: &Losses, other: &Losses) -> Differences {
        let pairs = model.rows.iter().zip(&other.rows);
        match &self.bound {
            InfluenceBound::None => Differences::default(),
            InfluenceBound::Relative => {
                let relative =
                    |(a, b): (&f64, &f64)| (a - b) / (a.abs() + b.abs() + f64::MIN_POSITIVE);
                Differences::of(pairs.map(relative), self.communicator)
            }
            InfluenceBound::Weights(factors) => Differences::of(
                pairs.zip(factors).map(|((a, b), f)| (a - b) * f),
                self.communicator,
            ),
        }
    }
}

/// The factor that caps each row's weight. Unequal class weights are deliberate, so each class has
/// its own cap.
fn weight_caps(scores: &Scores) -> Vec<f64> {
    let by_class = scores.n_classes().is_some();
    let class = |row: usize| if by_class { scores.target(row) as u32 } else { 0 };
    let mut rows: Vec<_> = (0..scores.n_rows()).collect();
    rows.sort_by(|&a, &b| {
        class(a).cmp(&class(b)).then(scores.weight(a).total_cmp(&scores.weight(b)))
    });
    let mut factors = vec![1.0; rows.len()];
    for rows in rows.chunk_by(|&a, &b| class(a) == class(b)) {
        let cap = MAX_RELATIVE_WEIGHT * scores.weight(rows[rows.len() / 4]);
        rows.iter().for_each(|&row| factors[row] = (cap / scores.weight(row)).min(1.0));
    }
    factors
}

/// Whether a few values lie far beyond all others, and account for most of the variance. A heavy
/// tail does not count, because it has no such jump. Nor do rare events among otherwise equal
/// values.
pub(crate) fn has_outliers(mut values: Vec<f64>) -> bool {
    let middle = values.len() / 2;
    let max_outliers = (MAX_OUTLIER_SHARE * values.len() as f64) as usize + 1;
    if values.len() <= 2 * max_outliers {
        return false;
    }
    let median = *values.select_nth_unstable_by(middle, f64::total_cmp).1;
    // From here on, `values` holds distances from the median, with the largest first.
    values.iter_mut().for_each(|value| *value = (*value - median).abs());
    values.select_nth_unstable_by(max_outliers, |a, b| b.total_cmp(a));
    values[..max_outliers].sort_unstable_by(|a, b| b.total_cmp(a));
    let square = |distance: &f64| (distance / values[0]).powi(2);
    let total: f64 = values.iter().map(square).sum();
    let mut outlier_squares = 0.0;
    values[..=max_outliers].windows(2).any(|pair| {
        outlier_squares += square(&pair[0]);
        pair[1] > 0.0 && pair[0] > MIN_OUTLIER_RATIO * pair[1] && 2.0 * outlier_squares > total
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_jump_beyond_varied_values_makes_outliers() {
        let with = |bulk: fn(f64) -> f64, rare: &[f64]| {
            has_outliers(
                (0..1000).map(|i| bulk(f64::from(i))).chain(rare.iter().copied()).collect(),
            )
        };
        assert!(with(f64::sin, &[-1e4]) && with(f64::sin, &[300.0, 400.0, 1e9]));
        assert!(!with(f64::sin, &[]) && !with(f64::sin, &[8.0]));
        assert!(!with(|_| 0.0, &[100.0, 200.0]));
        assert!(!with(|i| 1000.0 / (1.0 + i), &[]));
    }
}
