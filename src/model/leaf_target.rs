//! The training targets that a leaf keeps, for quantiles.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct LeafTarget {
    pub target: f64,
    /// This target's share of the leaf's weight.
    pub share: f64,
    /// The total share of this target and all targets before it in the leaf.
    pub cumulative_share: f64,
}

impl LeafTarget {
    /// The only target of a leaf.
    pub fn single(target: f64) -> Self {
        Self { target, share: 1.0, cumulative_share: 1.0 }
    }

    /// Sorts one leaf's `[target, share]` pairs by target, and accumulates the shares.
    pub fn sorted(pairs: &mut [[f64; 2]]) -> impl Iterator<Item = Self> {
        pairs.sort_by(|a, b| a[0].total_cmp(&b[0]));
        pairs.iter().scan(0.0, |sum, &[target, share]| {
            *sum += share;
            Some(Self { target, share, cumulative_share: *sum })
        })
    }
}
