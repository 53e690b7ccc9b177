//! Putting a node's levels in order, so that a categorical feature can be cut like a number.
//!
//! For a numeric target or two classes, the best subset is a cut of the levels ordered by mean
//! (Fisher, 1958; Breiman et al., 1984). For more classes there is no such order, and the levels
//! are projected on the first principal component of their class shares (Coppersmith et al., 1999).

use super::Fixed;
use super::points::{Points, WEIGHTS};
use crate::data::{Column, key};
use crate::rng::Rng;

/// With more than two classes, every subset is tried up to this many levels in the node.
pub(super) const MOST_FOR_ALL_SUBSETS: usize = 10;
/// Up to this many levels in a node gain little from noise.
pub(super) const MOST_TRUSTED: usize = 5;
/// As an F statistic.
const LEAST_SPREAD: f64 = 1.7;
const POWER_ITERATIONS: usize = 4;
const ABSENT: i32 = -1;

#[derive(Default)]
pub(super) struct Levels {
    /// Each code's place in `present`; all `ABSENT` between calls.
    place_of: Vec<i32>,
    /// The codes in the node. A gap is a level like any other.
    pub present: Vec<i32>,
    weights: Vec<f64>,
    means: Vec<f64>,
    direction: Vec<f64>,
    deviations: Vec<f64>,
    sorted: Vec<(i64, i32, usize)>,
    ranks: Vec<i32>,
}

impl Levels {
    /// Replaces each code by a place among those present, and returns how many those are.
    #[inline]
    pub fn collect(&mut self, codes: &mut [i32], largest: i32) -> usize {
        self.place_of.resize(self.place_of.len().max(largest as usize + 1), ABSENT);
        self.present.clear();
        for code in codes {
            let place = &mut self.place_of[*code as usize];
            if *place == ABSENT {
                *place = self.present.len() as i32;
                self.present.push(*code);
            }
            *code = *place;
        }
        self.present.iter().for_each(|&code| self.place_of[code as usize] = ABSENT);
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
    pub fn seem_alike<F: Fixed>(
        &mut self,
        points: &Points<F>,
        places: &[i32],
        column: &Column,
    ) -> bool {
        let Self { present, weights, means, direction, deviations, .. } = self;
        if weights.len() <= MOST_TRUSTED {
            return false;
        }
        let real = |amount: &F| amount.as_() as f64;
        let pairs = || means.iter().zip(weights.iter());
        let centre =
            pairs().map(|(mean, weight)| mean * weight).sum::<f64>() / real(&points.scoring.weight);
        deviations.clear();
        deviations.extend(points.layer(WEIGHTS)[..places.len()].iter().map(|w| -centre * real(w)));
        for (channel, along) in points.channels.iter().zip(direction.iter()) {
            let own = deviations[channel.points.clone()].iter_mut().zip(points.amounts(channel));
            own.for_each(|(deviation, amount)| *deviation += along * real(amount));
        }
        // The rows of a sparse column's commonest level may have been merged, which hides their noise.
        let common = column.sparse.as_ref().map(|sparse| sparse.common);
        if let Some(place) = present.iter().position(|&code| Some(code) == common) {
            let own = deviations.iter_mut().zip(places).filter(|(_, at)| **at as usize == place);
            own.for_each(|(deviation, _)| *deviation = 0.0);
        }
        let others = pairs().zip(&*present).filter(|(_, code)| Some(**code) != common);
        let spread: f64 = others.map(|((mean, weight), _)| (mean - centre).powi(2) * weight).sum();
        let squares = deviations.iter().zip(places).map(|(d, &at)| d * d / weights[at as usize]);
        spread < squares.sum::<f64>() * LEAST_SPREAD
    }

    /// Replaces each place by its level's rank, and adds the codes to `order` by rank.
    pub fn sort(&mut self, places: &mut [i32], order: &mut Vec<i32>) {
        let levels = self.means.iter().zip(&self.present).enumerate();
        self.sorted.clear();
        self.sorted.extend(levels.map(|(place, (&mean, &code))| (key::of(mean), code, place)));
        self.sorted.sort_unstable();
        self.ranks.resize(self.present.len(), 0);
        for (rank, &(_, code, place)) in self.sorted.iter().enumerate() {
            self.ranks[place] = rank as i32;
            order.push(code);
        }
        places.iter_mut().for_each(|place| *place = self.ranks[*place as usize]);
    }

    pub fn find_means<F: Fixed>(&mut self, points: &Points<F>, places: &[i32]) {
        let statistics = &points.channels[..points.scoring.n_statistics];
        let amounts = |channel: usize| {
            let channel = &statistics[channel];
            let pairs = places[channel.points.clone()].iter().zip(points.amounts(channel));
            pairs.map(|(&place, amount)| (place as usize, amount.as_() as f64))
        };
        let Self { weights, means, direction, present, .. } = self;
        weights.clear();
        weights.resize(present.len(), points.scoring.level_prior);
        for channel in (0..statistics.len()).filter(|&c| statistics[c].layer == WEIGHTS) {
            amounts(channel).for_each(|(place, amount)| weights[place] += amount);
        }
        let project = |direction: &[f64], means: &mut Vec<f64>| {
            means.clear();
            means.resize(weights.len(), 0.0);
            for (channel, along) in direction.iter().enumerate().filter(|(_, d)| **d != 0.0) {
                amounts(channel).for_each(|(place, amount)| means[place] += amount * along);
            }
            means.iter_mut().zip(weights.iter()).for_each(|(mean, weight)| *mean /= weight);
        };
        // Unequal components: a start that favoured one class could miss all the others.
        direction.clear();
        direction.extend((0..statistics.len()).map(|channel| (channel as f64).sqrt()));
        project(direction, means);
        if statistics.len() == 2 || weights.len() <= MOST_FOR_ALL_SUBSETS {
            return;
        }
        let total = points.scoring.weight.as_() as f64;
        for _ in 0..POWER_ITERATIONS {
            let centre = means.iter().zip(weights.iter()).map(|(m, w)| m * w).sum::<f64>() / total;
            for (class, along) in direction.iter_mut().enumerate() {
                let pulls = amounts(class).map(|(place, amount)| amount * (means[place] - centre));
                *along = pulls.sum::<f64>() / total;
            }
            project(direction, means);
        }
    }
}
