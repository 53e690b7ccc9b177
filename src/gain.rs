//! The gain of a split under squared error, which is also the gain under any second-order loss.
//!
//! A boosted tree is a regression tree whose weights are the hessians and whose weighted targets
//! are the negative gradients. `split::criterion` has the SIMD form of [`squared_error`].

/// The decrease in the weighted sum of squared errors when a node is split into children with these
/// weights, whose means differ by `mean_difference`.
#[inline(always)]
pub(crate) fn squared_error(left_weight: f64, right_weight: f64, mean_difference: f64) -> f64 {
    left_weight / (left_weight + right_weight) * right_weight * mean_difference * mean_difference
}

/// G² / (H + λ): twice the decrease in loss when rows with these sums get their best leaf value.
#[inline(always)]
pub(crate) fn leaf_score(gradient: f64, hessian: f64, l2: f64) -> f64 {
    gradient.powi(2) / (hessian + l2)
}

/// The amount by which L2 regularization lowers the gain of every split of a node with these sums.
///
/// [`squared_error`], with λ added to each child's weight, minus this penalty equals the children's
/// [`leaf_score`]s minus the node's.
#[inline(always)]
pub(crate) fn l2_penalty(gradient: f64, hessian: f64, l2: f64) -> f64 {
    leaf_score(gradient, hessian, l2) * l2 / (hessian + 2.0 * l2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn squared_error_less_the_penalty_is_the_rise_in_leaf_scores() {
        let (left_gradient, left_hessian) = (3.0, 2.0);
        let (right_gradient, right_hessian) = (-0.5, 7.0);
        let (gradient, hessian) = (left_gradient + right_gradient, left_hessian + right_hessian);
        for l2 in [0.0, 0.3, 40.0] {
            let (left, right) = (left_hessian + l2, right_hessian + l2);
            let gain = squared_error(left, right, left_gradient / left - right_gradient / right);
            let rise = leaf_score(left_gradient, left_hessian, l2)
                + leaf_score(right_gradient, right_hessian, l2)
                - leaf_score(gradient, hessian, l2);
            assert!((gain - l2_penalty(gradient, hessian, l2) - rise).abs() < 1e-12);
        }
    }
}
