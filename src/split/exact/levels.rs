//! Putting a node's levels in order, so that a categorical feature can be cut like a number.
//!
//! For a numeric target or two classes, the best subset is a threshold of the levels ordered by mean
//! (Fisher, 1958; Breiman et al., 1984). For more classes there is no such order, and the levels
//! are projected on the first principal component of their class shares (Coppersmith et al., 1999).

use crate::data::{Column, key};
use crate::rng::Rng;
use crate::split::FixedPoint;
use crate::split::row_stats::{RowStats, WEIGHTS};

/// With more than two classes, every subset is tried up to this many levels in the node.
pub(super) const MAX_FOR_ALL_SUBSETS: usize = 10;
/// Noise gains little from this few levels, so their order by mean is always trusted.
pub(super) const MAX_TRUSTED: usize = 5;
/// Levels whose means have an F statistic below this are taken to differ only by noise.
const MIN_F_STATISTIC: f64 = 1.7;
/// Only the order of the levels matters, so the principal component may be rough.
const POWER_ITERATIONS: usize = 4;
const ABSENT: i32 = -1;

#[derive(Default)]
pub(super) struct Levels {
    /// Each code's position in `present`; all `ABSENT` between calls.
    position_of: Vec<i32>,
    /// The codes in the node. A missing value is a level like any other.
    pub present: Vec<i32>,
    weights: Vec<f64>,
    means: Vec<f64>,
    direction: Vec<f64>,
    deviations: Vec<f64>,
    sorted: Vec<(i64, i32, usize)>,
    ranks: Vec<i32>,
}

impl Levels {
    /// Replaces each code by a position among those present, and returns how many those are.
    #[inline]
    pub fn collect(&mut self, codes: &mut [i32], largest: i32) -> usize {
        self.position_of.resize(self.position_of.len().max(largest as usize + 1), ABSENT);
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

    /// Gives the levels a random order.
    pub fn draw_means(&mut self, rng: &mut Rng) {
        // By code, so that the order of the rows does not matter.
        let shuffle = rng.child(0);
        rng.unit();
        self.means.clear();
        self.means.extend(self.present.iter().map(|&code| shuffle.child(code as u64).unit()));
    }

    /// Even noise splits many levels well once they are ordered by it, and so crowds out better
    /// features. This says whether the means just found are spread little more than noise's would be.
    pub fn seem_alike<F: FixedPoint>(
        &mut self,
        stats: &RowStats<F>,
        positions: &[i32],
        column: &Column,
    ) -> bool {
        let Self { present, weights, means, direction, deviations, .. } = self;
        if weights.len() <= MAX_TRUSTED {
            return false;
        }
        let real = |value: &F| value.as_() as f64;
        let pairs = || means.iter().zip(weights.iter());
        let centre =
            pairs().map(|(mean, weight)| mean * weight).sum::<f64>() / real(&stats.scoring.weight);
        deviations.clear();
        deviations
            .extend(stats.array(WEIGHTS)[..positions.len()].iter().map(|w| -centre * real(w)));
        for (statistic, along) in stats.statistics.iter().zip(direction.iter()) {
            let own = deviations[statistic.rows.clone()].iter_mut().zip(stats.values(statistic));
            own.for_each(|(deviation, value)| *deviation += along * real(value));
        }
        // The rows of a sparse column's commonest level may have been merged, which hides their noise.
        let common = column.sparse.as_ref().map(|sparse| sparse.common);
        if let Some(position) = present.iter().position(|&code| Some(code) == common) {
            let own =
                deviations.iter_mut().zip(positions).filter(|(_, at)| **at as usize == position);
            own.for_each(|(deviation, _)| *deviation = 0.0);
        }
        let others = pairs().zip(&*present).filter(|(_, code)| Some(**code) != common);
        let spread: f64 = others.map(|((mean, weight), _)| (mean - centre).powi(2) * weight).sum();
        let squares = deviations.iter().zip(positions).map(|(d, &at)| d * d / weights[at as usize]);
        spread < squares.sum::<f64>() * MIN_F_STATISTIC
    }

    /// Replaces each position by its level's rank, and adds the codes to `order` by rank.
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

    pub fn find_means<F: FixedPoint>(&mut self, stats: &RowStats<F>, positions: &[i32]) {
        let scored = &stats.statistics[..stats.scoring.n_scored];
        let values = |statistic: usize| {
            let statistic = &scored[statistic];
            let pairs = positions[statistic.rows.clone()].iter().zip(stats.values(statistic));
            pairs.map(|(&position, value)| (position as usize, value.as_() as f64))
        };
        let Self { weights, means, direction, present, .. } = self;
        weights.clear();
        weights.resize(present.len(), stats.scoring.level_prior);
        for statistic in (0..scored.len()).filter(|&c| scored[c].array == WEIGHTS) {
            values(statistic).for_each(|(position, value)| weights[position] += value);
        }
        let project = |direction: &[f64], means: &mut Vec<f64>| {
            means.clear();
            means.resize(weights.len(), 0.0);
            for (statistic, along) in direction.iter().enumerate().filter(|(_, d)| **d != 0.0) {
                values(statistic).for_each(|(position, value)| means[position] += value * along);
            }
            means.iter_mut().zip(weights.iter()).for_each(|(mean, weight)| *mean /= weight);
        };
        // Unequal components: a start that favoured one class could miss all the others.
        direction.clear();
        direction.extend((0..scored.len()).map(|statistic| (statistic as f64).sqrt()));
        project(direction, means);
        if scored.len() == 2 || weights.len() <= MAX_FOR_ALL_SUBSETS {
            return;
        }
        let total = stats.scoring.weight.as_() as f64;
        for _ in 0..POWER_ITERATIONS {
            let centre = means.iter().zip(weights.iter()).map(|(m, w)| m * w).sum::<f64>() / total;
            for (class, along) in direction.iter_mut().enumerate() {
                let projections =
                    values(class).map(|(position, value)| value * (means[position] - centre));
                *along = projections.sum::<f64>() / total;
            }
            project(direction, means);
        }
    }
}
