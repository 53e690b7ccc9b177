//! Weighted quantiles.

/// The least value with at least `share` of the weight at or below it; where exactly that share
/// is, the middle between it and the next. It reorders `items`, which are values and weights.
pub(crate) fn quantile(items: &mut [(f64, f64)], share: f64) -> f64 {
    let total: f64 = items.iter().map(|item| item.1).sum();
    let (mut wanted, slack) = (share * total, 1e-12 * total);
    let (mut rest, mut next) = (items, None);
    while rest.len() > 1 {
        let (lower, upper) = {
            let middle = rest.len() / 2;
            rest.select_nth_unstable_by(middle, |a, b| a.0.total_cmp(&b.0));
            rest.split_at_mut(middle)
        };
        let below: f64 = lower.iter().map(|item| item.1).sum();
        if wanted <= below + slack {
            (rest, next) = (lower, Some(upper[0].0));
        } else {
            (rest, wanted) = (upper, wanted - below);
        }
    }
    let (value, weight) = rest[0];
    next.filter(|_| wanted >= weight - slack).map_or(value, |next| value / 2.0 + next / 2.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weights_count_as_repeats() {
        let weighted = [(5.0, 1.0), (1.0, 2.0), (9.0, 4.0), (2.0, 1.0)];
        for (share, expected) in [(0.1, 1.0), (0.25, 1.5), (0.3, 2.0), (0.5, 7.0), (0.99, 9.0)] {
            assert_eq!(quantile(&mut weighted.clone(), share), expected);
            let repeats = weighted.map(|(value, weight)| vec![(value, 1.0); weight as usize]);
            assert_eq!(quantile(&mut repeats.concat(), share), expected);
        }
    }
}
