//! Gauss-Legendre quadrature on the unit interval.

use std::f64::consts::PI;

/// `n` points with their weights, which integrate any polynomial of degree under `2 n` exactly.
pub(super) fn points(n: usize) -> Vec<[f64; 2]> {
    let point = |index: usize| {
        let mut x = cosine(PI * (index as f64 + 0.75) / (n as f64 + 0.5));
        for _ in 0..8 {
            let [value, slope] = legendre(n, x);
            x -= value / slope;
        }
        [(1.0 - x) / 2.0, 1.0 / ((1.0 - x * x) * legendre(n, x)[1].powi(2))]
    };
    (0..n).map(point).collect()
}

/// The polynomial of degree `n`, and its slope.
fn legendre(n: usize, x: f64) -> [f64; 2] {
    let (before, value) = (1..n).map(|k| k as f64).fold((1.0, x), |(before, value), k| {
        (value, ((2.0 * k + 1.0) * x * value - k * before) / (k + 1.0))
    });
    [value, n as f64 * (x * value - before) / (x * x - 1.0)]
}

/// By its series, since the system's may differ between platforms.
fn cosine(angle: f64) -> f64 {
    let term = |k: u32| angle * angle / f64::from(2 * k * (2 * k - 1));
    (1..=16).rfold(1.0, |rest, k| 1.0 - term(k) * rest)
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
