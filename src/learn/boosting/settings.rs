//! The settings in which the boosters of one fit may differ.

use super::{BoostParams, EarlyStopping};

/// A rising learning rate starts at this multiple of its mean, and ends as far above the mean.
const RISING_START: f64 = 0.2;

/// How the learning rate changes over the rounds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Schedule {
    /// The learning rate stays the same.
    Constant,
    /// It rises linearly from 0.2 to 1.8 times its mean. The first trees have the largest leaf
    /// values, so shrinking them removes the most noise.
    Rising,
}

impl Schedule {
    /// The multiple of the mean learning rate that applies once this share of the rounds is done.
    pub(crate) fn factor(self, share_done: f64) -> f64 {
        match self {
            Self::Constant => 1.0,
            Self::Rising => RISING_START + 2.0 * (1.0 - RISING_START) * share_done,
        }
    }

    /// The sum of the learning rates over this first share of the rounds, divided by the sum over
    /// all rounds.
    pub(crate) fn cumulative(self, share_done: f64) -> f64 {
        share_done * self.factor(share_done / 2.0)
    }
}

/// One booster's settings, with nothing left to choose. The names are those of
/// [`BoostParams`].
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct BoosterSettings {
    /// The number of rounds to add to any that a warm start keeps.
    pub n_rounds: usize,
    /// The mean learning rate over the rounds.
    pub learning_rate: f64,
    pub schedule: Schedule,
    pub max_leaf_nodes: usize,
    pub min_samples_leaf: usize,
    pub l2_regularization: f64,
    pub depth_decay: f64,
    pub max_features: usize,
    pub random_thresholds: bool,
    /// A categorical split's gain is penalised for each level beyond this many, since with many
    /// levels even noise gives a large gain.
    pub free_levels: usize,
    /// Early stopping applies only if there are validation or held-out rows.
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
        assert_eq!([0.0, 1.0].map(|share_done| Schedule::Rising.factor(share_done)), [0.2, 1.8]);
    }
}
