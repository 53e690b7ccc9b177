//! The training targets that a leaf keeps, for quantiles.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct LeafTarget {
    pub target: f64,
    /// Of the leaf's weight.
    pub share: f64,
    /// That of this target and all before it.
    pub share_up_to: f64,
}

impl LeafTarget {
    /// The only target of a leaf.
    pub fn whole(target: f64) -> Self {
        Self { target, share: 1.0, share_up_to: 1.0 }
    }

    /// One leaf's pairs of target and share, by increasing target.
    pub fn in_order(pairs: &mut [[f64; 2]]) -> impl Iterator<Item = Self> {
        pairs.sort_by(|a, b| a[0].total_cmp(&b[0]));
        pairs.iter().scan(0.0, |sum, &[target, share]| {
            *sum += share;
            Some(Self { target, share, share_up_to: *sum })
        })
    }
}
