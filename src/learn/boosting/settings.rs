//! The settings in which the boosters of one fit may differ.

use super::{BoostParams, EarlyStopping};

/// A rising learning rate starts at this multiple of its mean, and ends as far above the mean.
const RISING_START: f64 = 0.2;

/// How the learning rate changes over the rounds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Schedule {
    /// It stays the same.
    Constant,
    /// It rises linearly from 0.2 to 1.8 times its mean. The first trees have the largest leaf values,
    /// so their chance errors gain the most from a low rate.
    Rising,
}

impl Schedule {
    /// The multiple of the mean learning rate when this share of the rounds is done.
    pub(crate) fn factor(self, done: f64) -> f64 {
        match self {
            Self::Constant => 1.0,
            Self::Rising => RISING_START + 2.0 * (1.0 - RISING_START) * done,
        }
    }

    /// The share of the sum of all rounds' learning rates that this share of the rounds has.
    pub(crate) fn cumulative(self, done: f64) -> f64 {
        done * self.factor(done / 2.0)
    }
}

/// One booster's settings, with nothing left to choose. The names are those of
/// [`BoostParams`].
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct BoosterSettings {
    /// The rounds that it adds to any that a warm start keeps.
    pub n_rounds: usize,
    /// The mean over the rounds.
    pub learning_rate: f64,
    pub schedule: Schedule,
    pub max_leaf_nodes: usize,
    pub min_samples_leaf: usize,
    pub l2_regularization: f64,
    pub depth_decay: f64,
    pub max_features: usize,
    pub random_thresholds: bool,
    /// A split of a category pays for each level past this many, since even noise gains from many.
    pub free_levels: usize,
    /// It applies only if there are validation rows.
    pub(crate) early_stopping: Option<EarlyStopping>,
}

impl BoosterSettings {
    /// Whether a booster draws nothing at random.
    pub(crate) fn is_deterministic(&self, params: &BoostParams, n_features: usize) -> bool {
        params.subsample == 1.0 && self.max_features == n_features && !self.random_thresholds
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_schedule_has_a_mean_of_one_and_its_cumulative_sum() {
        for schedule in [Schedule::Constant, Schedule::Rising] {
            let mut sum = 0.0;
            for round in 0..10 {
                sum += schedule.factor((f64::from(round) + 0.5) / 10.0) / 10.0;
                assert!((sum - schedule.cumulative(f64::from(round + 1) / 10.0)).abs() < 1e-12);
            }
            assert!((sum - 1.0).abs() < 1e-12);
        }
        assert_eq!([0.0, 1.0].map(|done| Schedule::Rising.factor(done)), [0.2, 1.8]);
    }
}
