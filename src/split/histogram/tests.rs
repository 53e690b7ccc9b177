//! Tests of the histogram engine against row-by-row sums and a brute-force search of thresholds.

use std::ops::Range;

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
        0..4 | 48 if rng.below(5) == 0 => f64::NAN,
        0..32 => rng.unit(),
        32..50 => rng.below(3) as f64,
        50..60 => (rng.below(150) as f64 - 139.0).max(0.0),
        _ => rng.below(MANY_LEVELS as usize) as f64,
    };
    let x = Array2::from_shape_fn((N_ROWS, 61), cell);
    let kinds = [&[Kind::Numeric; 60][..], &[Kind::Categorical { n_levels: MANY_LEVELS }]].concat();
    encode(x, kinds)
}

fn encode(x: Array2<f64>, kinds: Vec<Kind>) -> Table {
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
                let sums = builder.build(simd, &layout, rows.chunks(1000), &pairs, 0..layout.slots.len(), &mut histogram);
                assert_eq!(sums, total);
                assert!(histogram == expected, "{n_rows} rows");
            }
        });
    }
}

#[test]
fn blocks_of_features_are_filled_and_emptied_on_their_own() {
    let mut rng = rng(2);
    let cell = |(_, column)| if column < 140 { rng.unit() } else { (rng.unit() - 0.95).max(0.0) };
    let table = encode(Array2::from_shape_fn((N_ROWS, 150), cell), vec![Kind::Numeric; 150]);
    let layout = HistogramLayout::new(&table, Binning::WhereFaster, 1, N_ROWS).unwrap();
    assert_eq!((layout.n_dense, &layout.blocks[..]), (140, &[0..64, 64..128, 128..150][..]));
    let (pairs, rows) = (gradients(50), Vec::from_iter((0..N_ROWS as i32).step_by(2)));
    let (removed, kept) = rows.split_at(70);
    let expected = sum_each_row(&table, &layout, kept, &pairs);
    for_each_simd!(simd => {
        let (mut builder, mut histogram) = (HistogramBuilder::default(), expected.clone());
        for slots in &layout.blocks {
            let bins = &mut histogram[layout.span_of(slots.clone())];
            builder.build(simd, &layout, rows.chunks(900), &pairs, slots.clone(), bins);
            builder.remove(simd, &layout, removed.chunks(9), &pairs, slots.clone(), bins);
        }
        assert!(histogram == expected);
    });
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

/// The search of a node with these rows, in which only the `allowed` features may split.
fn node<'a>(
    table: &'a Table,
    layout: &'a HistogramLayout,
    bins: &[Bin],
    allowed: &[usize],
) -> NodeSearch<'a> {
    let sums = bins.iter().fold(NodeSums::default(), |total, &bin| total + bin.into());
    let rules = SplitRules {
        table,
        layout,
        l2: 0,
        min_hessian: 0,
        min_rows: 1,
        level_prior: 0.0,
        chance_gain: 0.0,
        free_levels: 0,
        random_thresholds: false,
        gradient_bound: sums.gradient_bound(layout),
        hessian_is_weight: true,
        directions: &[],
    };
    let allowed = (0..table.columns.len()).map(|feature| allowed.contains(&feature)).collect();
    NodeSearch { rules, sums: sums.bin, allowed, rng: rng(0) }
}

fn bins_of(layout: &HistogramLayout, rows: &[i32], pairs: &[QuantizedPair]) -> Vec<Bin> {
    rows.iter().map(|&row| layout.bin(pairs[row as usize])).collect()
}

fn assert_close(found: f64, expected: f64) {
    assert!((found / expected - 1.0).abs() < 1e-4, "{found} and {expected}");
}

#[test]
fn a_scan_finds_the_best_threshold() {
    let (table, pairs, rows) = (table(), gradients(N_ROWS), Vec::from_iter(1..500));
    let layout = HistogramLayout::new(&table, Binning::WhereFaster, 1, N_ROWS).unwrap();
    for (l2, min_rows) in [(0, 1), (50_000, 20)] {
        for feature in [0, 3, 10, 40, 55] {
            let mut node = node(&table, &layout, &bins_of(&layout, &rows, &pairs), &[feature]);
            (node.rules.l2, node.rules.min_rows) = (l2, min_rows);
            let expected = brute_force_gain(&node.rules, feature, &rows, &pairs).unwrap();
            for_each_simd!(simd => {
                let mut histogram = sum_each_row(&table, &layout, &rows, &pairs);
                let mut scanner = HistogramScanner::default();
                let best = scanner.scan_bins(simd, &node, &layout.slots, &mut histogram);
                assert_close(node.rules.with_l2_penalty(best, node.sums).unwrap().gain, expected);
            });
        }
    }
}

/// What the search in lanes chooses among `slots`, which must be the same on each instruction set,
/// with the gain that is confirmed and the gain of the narrowed sums.
fn search_in_lanes(
    node: &NodeSearch,
    rows: &[i32],
    bins: &[Bin],
    slots: Range<usize>,
) -> Option<(LaneChoice, f64, f64)> {
    let mut results = Vec::new();
    for_each_simd!(simd => {
        let (mut scanner, mut packed) = (HistogramScanner::default(), PackedRows::default());
        packed.load(simd, node, rows, bins);
        // The second search checks that the first left nothing behind in the buffers.
        for _ in 0..2 {
            let choice = scanner.lanes.search(simd, node, &packed, slots.clone());
            let split = scanner.confirm(simd, node, &packed, bins, choice).unwrap();
            results.push(choice.zip(split).map(|(choice, split)| (choice, split.gain, packed.gain(node, choice.score))));
        }
    });
    assert!(results.iter().all(|result| *result == results[0]));
    results[0]
}

#[test]
fn lanes_find_the_best_threshold_of_any_features() {
    let (table, pairs) = (table(), gradients(N_ROWS));
    let layout = HistogramLayout::new(&table, Binning::WhereFaster, 1, N_ROWS).unwrap();
    let (all, scattered) = (Vec::from_iter(0..50), Vec::from_iter((1..50).step_by(3)));
    for (n_rows, l2, min_rows, allowed) in [
        (2, 0, 1, &all[..]),
        (45, 50_000, 20, &all),
        (63, 0, 2, &scattered),
        (64, 0, 1, &[2]),
        (64, 0, 1, &[48]),
        (127, 0, 3, &[33, 48, 49]),
        (300, 900, 5, &[0, 1, 2, 3, 49]),
        (lanes::MAX_ROWS, 0, 1, &[3, 40]),
    ] {
        let rows = Vec::from_iter((N_ROWS - n_rows..N_ROWS).map(|row| row as i32));
        let bins = bins_of(&layout, &rows, &pairs);
        let mut node = node(&table, &layout, &bins, allowed);
        (node.rules.l2, node.rules.min_rows) = (l2, min_rows);
        let gain_of = |&feature: &usize| brute_force_gain(&node.rules, feature, &rows, &pairs);
        let expected = allowed.iter().filter_map(gain_of).fold(0.0, f64::max);
        let (_, gain, _) = search_in_lanes(&node, &rows, &bins, 0..layout.n_numeric).unwrap();
        let sums = layout.unpack(node.sums);
        let penalty =
            gain::l2_penalty(sums.negative_gradient as f64, sums.hessian as f64, l2 as f64);
        assert_close(gain - penalty, expected);
    }
}

#[test]
fn random_thresholds_in_lanes_cover_the_nodes_codes_evenly() {
    let (table, pairs, rows) = (table(), gradients(N_ROWS), Vec::from_iter(1..60));
    let layout = HistogramLayout::new(&table, Binning::WhereFaster, 1, N_ROWS).unwrap();
    let bins = bins_of(&layout, &rows, &pairs);
    let mut node = node(&table, &layout, &bins, &Vec::from_iter(1..50));
    node.rules.random_thresholds = true;
    let mut counts = [0; 2];
    for seed in 0..200 {
        node.rng = rng(seed);
        let alone = |slot: usize| search_in_lanes(&node, &rows, &bins, slot..slot + 1);
        counts[alone(40).unwrap().0.threshold as usize] += 1;
        if seed < 5 {
            assert!(alone(0).is_none());
            let each = Vec::from_iter((1..50).map(|slot| alone(slot).unwrap()));
            each.iter().for_each(|&(_, gain, narrowed_gain)| {
                assert!((gain - narrowed_gain).abs() < 1e-3 * gain + 1.0)
            });
            let best = each.iter().map(|found| Some(found.0)).fold(None, LaneChoice::better);
            assert_eq!(search_in_lanes(&node, &rows, &bins, 0..50).map(|found| found.0), best);
        }
    }
    assert!(counts.iter().all(|count| (75..125).contains(count)), "{counts:?}");
}
