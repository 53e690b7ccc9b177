//! Gauss-Legendre quadrature on the unit interval.

use std::f64::consts::PI;

/// Newton's method converges quadratically from the initial guess, so this many steps reach full
/// precision.
const NEWTON_STEPS: usize = 8;
/// This many terms of the Taylor series give a cosine full precision for angles up to π.
const COSINE_TERMS: u32 = 16;

/// `n` points with their weights, which integrate any polynomial of degree under `2 n` exactly.
pub(super) fn points(n: usize) -> Vec<[f64; 2]> {
    let point = |index: usize| {
        // The points are the roots of the Legendre polynomial, moved from [−1, 1] to [0, 1].
        let mut x = cosine(PI * (index as f64 + 0.75) / (n as f64 + 0.5));
        for _ in 0..NEWTON_STEPS {
            let [value, derivative] = legendre(n, x);
            x -= value / derivative;
        }
        [(1.0 - x) / 2.0, 1.0 / ((1.0 - x * x) * legendre(n, x)[1].powi(2))]
    };
    (0..n).map(point).collect()
}

/// The value and the derivative of the Legendre polynomial of degree `n` at `x`.
fn legendre(n: usize, x: f64) -> [f64; 2] {
    let (previous, value) = (1..n).map(|k| k as f64).fold((1.0, x), |(previous, value), k| {
        (value, ((2.0 * k + 1.0) * x * value - k * previous) / (k + 1.0))
    });
    [value, n as f64 * (x * value - previous) / (x * x - 1.0)]
}

/// The cosine by its Taylor series, since the system's result may differ between platforms.
fn cosine(angle: f64) -> f64 {
    let term = |k: u32| angle * angle / f64::from(2 * k * (2 * k - 1));
    (1..=COSINE_TERMS).rfold(1.0, |rest, k| 1.0 - term(k) * rest)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_highest_power_is_integrated_exactly() {
        for n in [1, 4, 8, 60, 1000] {
            let sum: f64 = super::points(n).iter().map(|[t, w]| w * t.powi(2 * n as i32 - 1)).sum();
            assert!((sum * 2.0 * n as f64 - 1.0).abs() < 1e-9, "{n}");
        }
    }
}
