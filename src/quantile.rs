//! Weighted quantiles.

/// Sums of weights that differ by less than this share of the total count as equal.
const ROUNDING: f64 = 1e-12;

/// A number with the weight of its row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Weighted {
    /// The number.
    pub value: f64,
    /// The weight, which is not negative.
    pub weight: f64,
}

pub(crate) fn total_weight(items: &[Weighted]) -> f64 {
    items.iter().map(|item| item.weight).sum()
}

/// The least value that has at least `share` of the weight at or below it. If it has exactly that
/// share, the result is midway between it and the next value. This reorders `items`.
pub(crate) fn quantile(items: &mut [Weighted], share: f64) -> f64 {
    let total = total_weight(items);
    let (mut wanted, tolerance) = (share * total, ROUNDING * total);
    let (mut rest, mut next) = (items, None);
    while rest.len() > 1 {
        let (lower, upper) = {
            let middle = rest.len() / 2;
            rest.select_nth_unstable_by(middle, |a, b| a.value.total_cmp(&b.value));
            rest.split_at_mut(middle)
        };
        let below = total_weight(lower);
        if wanted <= below + tolerance {
            (rest, next) = (lower, Some(upper[0].value));
        } else {
            (rest, wanted) = (upper, wanted - below);
        }
    }
    let Weighted { value, weight } = rest[0];
    next.filter(|_| wanted >= weight - tolerance).map_or(value, |next| value / 2.0 + next / 2.0)
}

/// The value at a zero-based rank, interpolated linearly if the rank is fractional. This reorders
/// `values`.
pub(crate) fn at_rank(values: &mut [f64], rank: f64) -> f64 {
    let mut select = |rank: f64| *values.select_nth_unstable_by(rank as usize, f64::total_cmp).1;
    let (low, high) = (select(rank.floor()), select(rank.ceil()));
    low + (high - low) * rank.fract()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weights_count_as_repeats() {
        let pairs = [(5.0, 1.0), (1.0, 2.0), (9.0, 4.0), (2.0, 1.0)];
        let weighted = pairs.map(|(value, weight)| Weighted { value, weight });
        for (share, expected) in [(0.1, 1.0), (0.25, 1.5), (0.3, 2.0), (0.5, 7.0), (0.99, 9.0)] {
            assert_eq!(quantile(&mut weighted.clone(), share), expected);
            let repeats =
                weighted.map(|item| vec![Weighted { weight: 1.0, ..item }; item.weight as usize]);
            assert_eq!(quantile(&mut repeats.concat(), share), expected);
        }
    }
}
