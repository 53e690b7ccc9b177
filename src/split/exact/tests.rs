//! Tests of the exact engine's kernels against a brute-force search of every threshold.

use fearless_simd::Simd;
use ndarray::Array2;

use super::{ExactSearch, SearchedRows, Thresholds};
use crate::Progress;
use crate::data::{Dataset, Encoding, Features, Sample, Table, Target};
use crate::model::Criterion;
use crate::rng::Rng;
use crate::split::{FixedPoint, LeafLimits, RowStats};
use crate::testing::{for_each_simd, rng};

const N_CLASSES: usize = 3;
/// A column for each kernel: few codes, a byte of codes, all distinct, missing values, and sparse.
const COLUMNS: [fn(&mut Rng) -> f64; 5] = [
    |rng| rng.below(3) as f64,
    |rng| rng.below(200) as f64,
    |rng| rng.unit(),
    |rng| if rng.below(4) == 0 { f64::NAN } else { rng.below(40) as f64 },
    |rng| if rng.below(20) == 0 { rng.unit() } else { 0.0 },
];

/// A node that has every fifth row of a table.
struct Node {
    x: Array2<f64>,
    numbers: Vec<f64>,
    labels: Vec<u32>,
    rows: Vec<u32>,
    min_leaf_rows: usize,
}

impl Node {
    fn new(n_rows: usize, min_leaf_rows: usize) -> Self {
        let mut rng = rng(n_rows as u64);
        let x = Array2::from_shape_fn((5 * n_rows, COLUMNS.len()), |(_, column)| {
            COLUMNS[column](&mut rng)
        });
        let numbers: Vec<_> = (0..x.nrows()).map(|_| rng.unit()).collect();
        let labels: Vec<_> = numbers.iter().map(|y| (y * N_CLASSES as f64) as u32).collect();
        let mut rows: Vec<_> = (0..x.nrows() as u32).step_by(5).collect();
        rows.sort_by_key(|&row| labels[row as usize]);
        Self { x, numbers, labels, rows, min_leaf_rows }
    }

    fn copies(row: u32) -> u32 {
        1 + row % 3
    }

    /// Weight × impurity.
    fn loss(&self, rows: &[u32], criterion: Criterion) -> f64 {
        let sum = |of: &dyn Fn(usize) -> f64| -> f64 {
            rows.iter().map(|&row| f64::from(Self::copies(row)) * of(row as usize)).sum()
        };
        let weight = sum(&|_| 1.0);
        if criterion == Criterion::SquaredError {
            let mean = sum(&|row| self.numbers[row]) / weight;
            return sum(&|row| (self.numbers[row] - mean).powi(2));
        }
        let share = |class: u32| sum(&|row| (self.labels[row] == class).into()) / weight;
        weight * criterion.of_shares((0..N_CLASSES as u32).map(share))
    }

    fn brute_force_gain(&self, feature: usize, criterion: Criterion) -> Option<f64> {
        let value = |row: u32| self.x[[row as usize, feature]];
        let node_loss = self.loss(&self.rows, criterion);
        let gain = |threshold: f64, missing_left: bool| {
            let goes_left =
                |row: &u32| value(*row) <= threshold || (value(*row).is_nan() && missing_left);
            let (left, right): (Vec<_>, Vec<_>) = self.rows.iter().copied().partition(goes_left);
            (left.len().min(right.len()) >= self.min_leaf_rows)
                .then(|| node_loss - self.loss(&left, criterion) - self.loss(&right, criterion))
        };
        self.rows
            .iter()
            .flat_map(|&row| [false, true].map(|left| gain(value(row), left)))
            .flatten()
            .reduce(f64::max)
    }

    fn searched_gain<S: Simd, F: FixedPoint>(
        &self,
        simd: S,
        table: &Table,
        feature: usize,
        criterion: Criterion,
    ) -> Option<f64> {
        let (mut sample, mut stats) = (Sample::default(), RowStats::<F>::new(criterion));
        sample.fill(&self.rows, Some(&self.labels), Self::copies, None);
        let rows = sample.rows(0..sample.len);
        let limits = LeafLimits { rows: self.min_leaf_rows, weight: 0.0 };
        match criterion {
            Criterion::SquaredError => stats.load_numbers(simd, rows, &self.numbers, limits),
            _ => stats.load_classes(simd, rows, limits),
        }
        let mut search = ExactSearch::new(criterion, Thresholds::All, false);
        search.start(&stats);
        let searched = SearchedRows { table, rows: rows.ids(simd), stats: &stats };
        search.add_feature(simd, searched, feature, None, &mut Rng::unused());
        search.score_pending(simd, &stats);
        search.best_split(table, &stats).map(|split| split.gain)
    }
}

#[test]
fn each_kernel_finds_the_best_gain_in_both_precisions() {
    // The sizes lie on both sides of those at which the search changes its kernel.
    for (n_rows, min_leaf_rows) in
        [(2, 1), (8, 1), (9, 2), (24, 1), (25, 1), (192, 5), (193, 1), (450, 1)]
    {
        let node = Node::new(n_rows, min_leaf_rows);
        let features = Features::from(node.x.view());
        let data = Dataset::new(&features, Target::Numbers(&node.numbers)).unwrap();
        let table = Table::encode(&data, Encoding::Ranks, &Progress::default()).unwrap();
        for criterion in [
            Criterion::SquaredError,
            Criterion::Gini,
            Criterion::Entropy,
            Criterion::Misclassification,
        ] {
            for feature in 0..COLUMNS.len() {
                let expected = node.brute_force_gain(feature, criterion);
                let check = |found: Option<f64>, tolerance: f64| {
                    let is_close = found
                        .zip(expected)
                        .is_none_or(|(a, b)| (a - b).abs() <= tolerance * (1.0 + b));
                    assert!(
                        is_close && found.is_some() == expected.is_some(),
                        "{n_rows} rows, feature {feature}, {criterion:?}: {found:?} and {expected:?}"
                    );
                };
                for_each_simd!(simd => {
                    check(node.searched_gain::<_, i64>(simd, &table, feature, criterion), 1e-9);
                    check(node.searched_gain::<_, i32>(simd, &table, feature, criterion), 1e-4);
                });
            }
        }
    }
}
