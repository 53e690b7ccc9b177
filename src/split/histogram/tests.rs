//! Tests of the histogram engine against row-by-row sums and a brute-force search of thresholds.

use ndarray::Array2;

use super::*;
use crate::data::{Dataset, Encoding, Features, Kind, Table, Target};
use crate::testing::{for_each_simd, rng};
use crate::{Progress, gain};

const N_ROWS: usize = 9000;
const MANY_LEVELS: u32 = 700;

/// A table with enough features for several passes: some with many bins, a few of those with
/// missing values, some with few bins that are bundled, some sparse, and last a category whose
/// codes do not fit a byte.
fn table() -> Table {
    let mut rng = rng(0);
    let cell = |(_, column): (usize, usize)| match column {
        0..4 if rng.below(5) == 0 => f64::NAN,
        0..35 => rng.unit(),
        35..50 => rng.below(3) as f64,
        50..60 => (rng.below(150) as f64 - 139.0).max(0.0),
        _ => rng.below(MANY_LEVELS as usize) as f64,
    };
    let x = Array2::from_shape_fn((N_ROWS, 61), cell);
    let kinds = [&[Kind::Numeric; 60][..], &[Kind::Categorical { n_levels: MANY_LEVELS }]].concat();
    let features = Features::from(x.view());
    let data = Dataset::new(&features, Target::Numbers(&[0.0; N_ROWS]))
        .unwrap()
        .with_kinds(kinds)
        .unwrap();
    Table::encode(&data, Encoding::Bins(255), &Progress::default()).unwrap()
}

/// One pair in `large_every` is too large to be packed.
fn gradients(large_every: usize) -> Vec<QuantizedPair> {
    let mut rng = rng(1);
    let pair = |row: usize| {
        let factor = if row.is_multiple_of(large_every) { 1000 } else { 1 };
        let negative_gradient =
            rng.below(2 * MAX_PACKED_GRADIENT as usize) as i32 - MAX_PACKED_GRADIENT;
        let hessian = 1 + rng.below(MAX_PACKED_HESSIAN as usize - 1) as i32;
        QuantizedPair { negative_gradient: negative_gradient * factor, hessian: hessian * factor }
    };
    (0..N_ROWS).map(pair).collect()
}

fn sum_each_row(
    table: &Table,
    layout: &HistogramLayout,
    rows: &[i32],
    pairs: &[QuantizedPair],
) -> Vec<Bin> {
    let mut histogram = layout.histogram();
    for (slot, row) in
        layout.slots.iter().flat_map(|slot| rows.iter().map(move |&row| (slot, row as usize)))
    {
        let code = table.code(&table.columns[slot.feature], row) as usize;
        if slot.skipped != Some(code) {
            histogram[slot.bins.start + code] =
                histogram[slot.bins.start + code] + layout.bin(pairs[row]);
        }
    }
    histogram
}

#[test]
fn a_histogram_is_the_sum_of_each_row() {
    let table = table();
    let layout = HistogramLayout::new(&table, Binning::Always, 1, N_ROWS).unwrap();
    assert!(layout.bundled.is_some() && layout.n_dense == 50 && layout.unbinned.is_empty());
    for (n_rows, large_every) in
        [(0, 1), (1, 50), (300, 50), (4095, 50), (4096, N_ROWS), (4500, 2), (N_ROWS, 50)]
    {
        let rows = Vec::from_iter((0..n_rows).map(|index| (index * N_ROWS / n_rows) as i32));
        let pairs = gradients(large_every);
        let expected = sum_each_row(&table, &layout, &rows, &pairs);
        let total = rows.iter().fold(NodeSums::default(), |total, &row| {
            total + layout.bin(pairs[row as usize]).into()
        });
        for_each_simd!(simd => {
            let (mut builder, mut histogram) = (HistogramBuilder::default(), layout.histogram());
            // The second build checks that the first left nothing behind in the buffers.
            for _ in 0..2 {
                let sums = builder.build(simd, &layout, &rows, &pairs, Some(&mut histogram));
                assert_eq!(sums, total);
                assert!(histogram == expected, "{n_rows} rows");
            }
        });
    }
}

/// The highest gain of any threshold, with the missing values on either side.
fn brute_force_gain(
    rules: &SplitRules,
    feature: usize,
    rows: &[i32],
    pairs: &[QuantizedPair],
) -> Option<f64> {
    let SplitRules { table, layout, .. } = rules;
    let column = &table.columns[feature];
    let sum = |is_in: &dyn Fn(i32) -> bool| {
        let rows =
            rows.iter().map(|&row| row as usize).filter(|&row| is_in(table.code(column, row)));
        layout.unpack(rows.fold(Bin::default(), |sum, row| sum + layout.bin(pairs[row])))
    };
    let score = |sums: BinTotals| {
        gain::leaf_score(sums.negative_gradient as f64, sums.hessian as f64, rules.l2 as f64)
    };
    let gain = |threshold: i32, missing_left: bool| {
        let goes_left =
            |code| if code == column.missing_code() { missing_left } else { code <= threshold };
        let (left, right) = (sum(&goes_left), sum(&|code| !goes_left(code)));
        (left.n_rows.min(right.n_rows) >= rules.min_rows as i64)
            .then(|| score(left) + score(right) - score(sum(&|_| true)))
    };
    (0..=column.max_code)
        .flat_map(|code| [gain(code, false), gain(code, true)])
        .flatten()
        .reduce(f64::max)
}

#[test]
fn a_scan_finds_the_best_threshold() {
    let (table, pairs, rows) = (table(), gradients(N_ROWS), Vec::from_iter(1..500));
    let layout = HistogramLayout::new(&table, Binning::WhereFaster, 1, N_ROWS).unwrap();
    let sums = rows
        .iter()
        .fold(NodeSums::default(), |total, &row| total + layout.bin(pairs[row as usize]).into());
    for (l2, min_rows) in [(0, 1), (50_000, 20)] {
        let rules = SplitRules {
            table: &table,
            layout: &layout,
            l2,
            min_hessian: 0,
            min_rows,
            level_prior: 0.0,
            chance_gain: 0.0,
            free_levels: 0,
            random_thresholds: false,
            gradient_bound: sums.gradient_bound(&layout),
            hessian_is_weight: true,
            directions: &[],
        };
        for feature in [0, 3, 10, 40, 55] {
            let expected = brute_force_gain(&rules, feature, &rows, &pairs).unwrap();
            let allowed = (0..table.columns.len()).map(|other| other == feature).collect();
            let node = NodeSearch { rules, sums: sums.bin, allowed, rng: rng(0) };
            for_each_simd!(simd => {
                let mut histogram = sum_each_row(&table, &layout, &rows, &pairs);
                let mut scanner = HistogramScanner::default();
                let best = scanner.scan_bins(simd, &node, &layout.slots, &mut histogram);
                let found = rules.with_l2_penalty(best, sums.bin).unwrap().gain;
                let error = (found / expected - 1.0).abs();
                assert!(error < 1e-4, "feature {feature}: {found} and {expected}");
            });
        }
    }
}
