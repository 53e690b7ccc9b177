//! Which features a boosted tree's node may split on, and in which direction.

use crate::rng::{Rng, Sampler};

/// Feature subsampling, interaction constraints and monotone constraints.
pub(crate) struct Constraints {
    pub n_features: usize,
    /// The share of its allowed features that each node draws.
    pub share_drawn: f64,
    /// The interaction constraints: all features on a path from the root must be in one of these
    /// sets. If there are no sets, any features may interact.
    pub sets: Vec<Vec<usize>>,
    /// Each feature's monotone constraint: 1 for increasing, −1 for decreasing and 0 for none. It
    /// is empty if there are no constraints.
    pub directions: Vec<i8>,
}

/// The indices of the interaction sets that hold every feature on the path to a node.
#[derive(Clone)]
pub(super) struct AllowedSets(Vec<usize>);

impl Constraints {
    pub(super) fn at_root(&self) -> AllowedSets {
        AllowedSets((0..self.sets.len()).collect())
    }

    /// The sets that remain for the children of a split on `feature`.
    pub(super) fn below(&self, AllowedSets(sets): &AllowedSets, feature: usize) -> AllowedSets {
        AllowedSets(sets.iter().copied().filter(|&set| self.sets[set].contains(&feature)).collect())
    }

    /// Draws a node's features, and returns whether it tries each one. The result is empty if it
    /// tries all.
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
