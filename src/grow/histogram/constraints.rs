//! Which features a boosted tree's node may split on, and in which direction.

use crate::rng::{Rng, Sampler};

pub(crate) struct Constraints {
    pub n_features: usize,
    /// How many of the allowed features each node draws, as a share of them.
    pub share_drawn: f64,
    /// The interaction constraints: sets of features, one of which must hold all those on a path. Empty if any may meet.
    pub sets: Vec<Vec<usize>>,
    /// For each feature, or empty: 1 if predictions must rise with it, −1 if fall, else 0.
    pub directions: Vec<i8>,
}

/// The sets that hold every feature on the path to a node.
#[derive(Clone)]
pub(super) struct AllowedSets(Vec<usize>);

impl Constraints {
    pub(super) fn at_root(&self) -> AllowedSets {
        AllowedSets((0..self.sets.len()).collect())
    }

    pub(super) fn below(&self, AllowedSets(sets): &AllowedSets, feature: usize) -> AllowedSets {
        AllowedSets(sets.iter().copied().filter(|&set| self.sets[set].contains(&feature)).collect())
    }

    /// Whether a node tries each feature. Empty if it tries all.
    pub(super) fn draw(
        &self,
        AllowedSets(sets): &AllowedSets,
        sampler: &mut Sampler,
        mut rng: Rng,
    ) -> Vec<bool> {
        if self.sets.is_empty() && self.share_drawn >= 1.0 {
            return Vec::new();
        }
        let mut allowed = vec![self.sets.is_empty(); self.n_features];
        sets.iter().flat_map(|&set| &self.sets[set]).for_each(|&feature| allowed[feature] = true);
        let n_allowed = allowed.iter().filter(|is_allowed| **is_allowed).count();
        let n_drawn = ((n_allowed as f64 * self.share_drawn).round() as usize).max(1);
        let mut drawn = vec![false; self.n_features];
        sampler.reset();
        let draws = (0..self.n_features).map(|_| sampler.draw(&mut rng));
        draws
            .filter(|&feature| allowed[feature])
            .take(n_drawn)
            .for_each(|feature| drawn[feature] = true);
        drawn
    }
}
