//! Ordering a node's levels, so that a categorical feature can be split at a threshold.
//!
//! For a numeric target or two classes, the best subset is a threshold of the levels ordered by
//! mean (Fisher, 1958; Breiman et al., 1984). For more classes there is no such order, and the
//! levels are projected on the first principal component of their class shares (Coppersmith et al.,
//! 1999).

use crate::data::{Column, key};
use crate::rng::Rng;
use crate::split::FixedPoint;
use crate::split::row_stats::{RowStats, WEIGHTS};

/// With more than two classes, every subset is tried up to this many levels in the node.
pub(super) const MAX_SUBSET_LEVELS: usize = 10;
/// Overfitting is mild with this few levels, so they are never shuffled. A bucketed search tries
/// all their subsets, which needs no order.
pub(super) const MAX_UNSHUFFLED_LEVELS: usize = 5;
/// Levels whose means have an F statistic below this are taken to differ only by noise.
const MIN_F_STATISTIC: f64 = 1.7;
/// Only the order of the levels matters, so the principal component may be rough.
const POWER_ITERATIONS: usize = 4;
const ABSENT: i32 = -1;

/// The workspace for ordering the levels of one feature in one node.
#[derive(Default)]
pub(super) struct Levels {
    /// Each code's position in `present`; all `ABSENT` between calls.
    position_of: Vec<i32>,
    /// The codes in the node. A missing value is a level like any other.
    pub present: Vec<i32>,
    /// Each present level's weight, with the prior added.
    weights: Vec<f64>,
    /// Each present level's mean along `projection`, by which the levels are sorted.
    means: Vec<f64>,
    /// The coefficients that combine a row's statistics into one number.
    projection: Vec<f64>,
    /// Each row's weighted deviation from the node's mean along `projection`.
    deviations: Vec<f64>,
    /// Each level's mean as a sort key, its code, and its position in `present`.
    sorted: Vec<(i64, i32, usize)>,
    ranks: Vec<i32>,
}

impl Levels {
    /// Finds the levels that are present, and replaces each code by its position among them.
    /// Returns their number.
    #[inline]
    pub fn collect(&mut self, codes: &mut [i32], max_code: i32) -> usize {
        self.position_of.resize(self.position_of.len().max(max_code as usize + 1), ABSENT);
        self.present.clear();
        for code in codes {
            let position = &mut self.position_of[*code as usize];
            if *position == ABSENT {
                *position = self.present.len() as i32;
                self.present.push(*code);
            }
            *code = *position;
        }
        self.present.iter().for_each(|&code| self.position_of[code as usize] = ABSENT);
        self.present.len()
    }

    /// Gives the levels random means, so that sorting shuffles them.
    pub fn draw_random_means(&mut self, rng: &mut Rng) {
        // Each mean is drawn from the level's code, so that the order of the rows does not matter.
        // `rng` is advanced so that the next shuffle differs.
        let shuffle = rng.child(0);
        rng.unit();
        self.means.clear();
        self.means.extend(self.present.iter().map(|&code| shuffle.child(code as u64).unit()));
    }

    /// Whether the means from [`Self::find_means`] vary little more than they would by chance.
    ///
    /// Many levels that are ordered by pure noise still give a high gain, which would crowd out
    /// better features.
    pub fn differ_only_by_noise<F: FixedPoint>(
        &mut self,
        stats: &RowStats<F>,
        positions: &[i32],
        column: &Column,
    ) -> bool {
        let Self { present, weights, means, projection, deviations, .. } = self;
        if weights.len() <= MAX_UNSHUFFLED_LEVELS {
            return false;
        }
        let to_f64 = |value: &F| value.as_() as f64;
        let pairs = || means.iter().zip(weights.iter());
        let centre = pairs().map(|(mean, weight)| mean * weight).sum::<f64>()
            / to_f64(&stats.scoring.weight);
        deviations.clear();
        deviations
            .extend(stats.array(WEIGHTS)[..positions.len()].iter().map(|w| -centre * to_f64(w)));
        for (statistic, coefficient) in stats.statistics.iter().zip(projection.iter()) {
            let rows = deviations[statistic.rows.clone()].iter_mut().zip(stats.values(statistic));
            rows.for_each(|(deviation, value)| *deviation += coefficient * to_f64(value));
        }
        // The rows of a sparse column's commonest level may have been merged, which hides their
        // variance. That level is left out of the test.
        let default_code = column.sparse.as_ref().map(|sparse| sparse.default_code);
        if let Some(position) = present.iter().position(|&code| Some(code) == default_code) {
            let rows = deviations
                .iter_mut()
                .zip(positions)
                .filter(|(_, level)| **level as usize == position);
            rows.for_each(|(deviation, _)| *deviation = 0.0);
        }
        let others = pairs().zip(&*present).filter(|(_, code)| Some(**code) != default_code);
        let between_levels: f64 =
            others.map(|((mean, weight), _)| (mean - centre).powi(2) * weight).sum();
        let expected_by_chance: f64 = deviations
            .iter()
            .zip(positions)
            .map(|(deviation, &level)| deviation * deviation / weights[level as usize])
            .sum();
        between_levels < expected_by_chance * MIN_F_STATISTIC
    }

    /// Sorts the levels by mean, appends their codes to `order`, and replaces each of `positions`
    /// by its level's rank.
    pub fn sort(&mut self, positions: &mut [i32], order: &mut Vec<i32>) {
        let levels = self.means.iter().zip(&self.present).enumerate();
        self.sorted.clear();
        self.sorted
            .extend(levels.map(|(position, (&mean, &code))| (key::of(mean), code, position)));
        self.sorted.sort_unstable();
        self.ranks.resize(self.present.len(), 0);
        for (rank, &(_, code, position)) in self.sorted.iter().enumerate() {
            self.ranks[position] = rank as i32;
            order.push(code);
        }
        positions.iter_mut().for_each(|position| *position = self.ranks[*position as usize]);
    }

    /// Finds each level's mean. `positions` gives each row's level, as left by [`Self::collect`].
    pub fn find_means<F: FixedPoint>(&mut self, stats: &RowStats<F>, positions: &[i32]) {
        let scored = &stats.statistics[..stats.scoring.n_scored];
        let values = |statistic: usize| {
            let statistic = &scored[statistic];
            let pairs = positions[statistic.rows.clone()].iter().zip(stats.values(statistic));
            pairs.map(|(&position, value)| (position as usize, value.as_() as f64))
        };
        let Self { weights, means, projection, present, .. } = self;
        weights.clear();
        weights.resize(present.len(), stats.scoring.level_prior);
        for statistic in (0..scored.len()).filter(|&index| scored[index].array == WEIGHTS) {
            values(statistic).for_each(|(position, value)| weights[position] += value);
        }
        let project = |projection: &[f64], means: &mut Vec<f64>| {
            means.clear();
            means.resize(weights.len(), 0.0);
            for (statistic, coefficient) in
                projection.iter().enumerate().filter(|(_, d)| **d != 0.0)
            {
                values(statistic)
                    .for_each(|(position, value)| means[position] += value * coefficient);
            }
            means.iter_mut().zip(weights.iter()).for_each(|(mean, weight)| *mean /= weight);
        };
        // With two statistics this start is (0, 1), which gives the plain mean. With more, the
        // coefficients all differ, since a start that singled out one class could miss the others.
        projection.clear();
        projection.extend((0..scored.len()).map(|statistic| (statistic as f64).sqrt()));
        project(projection, means);
        if scored.len() == 2 || weights.len() <= MAX_SUBSET_LEVELS {
            return;
        }
        let total = stats.scoring.weight.as_() as f64;
        for _ in 0..POWER_ITERATIONS {
            let centre = means.iter().zip(weights.iter()).map(|(m, w)| m * w).sum::<f64>() / total;
            for (class, coefficient) in projection.iter_mut().enumerate() {
                let covariances =
                    values(class).map(|(position, value)| value * (means[position] - centre));
                *coefficient = covariances.sum::<f64>() / total;
            }
            project(projection, means);
        }
    }
}
