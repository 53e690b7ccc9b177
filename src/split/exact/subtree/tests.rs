//! Tests of the search of a small subtree against a brute-force search of thresholds.

use super::rows::RowValues;
use super::*;
use crate::testing::{for_each_simd, rng};

const MISSING: i32 = 9;

/// The squared-error score, summed over the statistics, of sending these rows of a node right.
fn score(rows: &SubtreeRows, statistics: &[Vec<i32>], node: RowMask, right: RowMask) -> f64 {
    let sum = |values: &dyn Fn(usize) -> i32, mask| positions(mask).map(values).sum::<i32>() as f64;
    let sides = [node & !right, node & right];
    let weights = sides.map(|side| sum(&|at| rows.weight(at), side));
    let of_statistic = |values: &Vec<i32>| {
        let [left, right] = sides.map(|side| sum(&|at| values[at], side));
        (left / weights[0] - right / weights[1]).powi(2) * weights[0] * weights[1]
    };
    statistics.iter().map(of_statistic).sum()
}

fn right_rows(codes: &RowValues, threshold: i32, missing_left: bool) -> RowMask {
    let goes_right = |code: i32| if code == MISSING { !missing_left } else { code > threshold };
    (0..).zip(codes.0).map(|(at, code)| RowMask::from(goes_right(code)) << at).sum()
}

fn check_node<const N: usize>(seed: u64) {
    let mut rng = rng(seed);
    let (has_many_classes, min_rows) = (seed.is_multiple_of(2), 1 + rng.below(3));
    let mut rows = SubtreeRows::default();
    for at in 0..N {
        rows.push(0, 1 + rng.below(4) as i32, (4 * at / N) as i32, rng.below(2000) as i32 - 1000);
    }
    let of_class =
        |class| (0..N).map(|at| rows.weight(at) * i32::from(rows.labels.0[at] == class)).collect();
    let statistics = if has_many_classes {
        Vec::from_iter((0..4).map(of_class))
    } else {
        vec![rows.targets.0.to_vec()]
    };
    let node = rows.all() & (rng.below(1 << 32) | rng.below(1 << 32) | 3) as RowMask;
    let features = Vec::from_iter((0..40).map(|feature| {
        let mut codes = RowValues(std::array::from_fn(|_| rng.below(9 + feature % 2) as i32));
        codes.0[..2].copy_from_slice(&[0, 5]);
        codes
    }));
    let score_of = |codes: &RowValues, threshold, missing_left| {
        let right = right_rows(codes, threshold, missing_left);
        let n_smaller = (node & right).count_ones().min((node & !right).count_ones());
        (n_smaller as usize >= min_rows).then(|| score(&rows, &statistics, node, right))
    };
    let of_feature =
        |codes| (0..2 * MISSING).filter_map(move |each| score_of(codes, each / 2, each % 2 == 1));
    let highest = features.iter().flat_map(of_feature).reduce(f64::max);
    for is_random in [false, true] {
        let mut choices = Vec::new();
        for_each_simd!(simd => {
            let (sums, mut added, mut rng) = (rows.sums::<_, N>(simd, node), Vec::new(), rng.clone());
            let mut search = SubtreeSearch::<_, N>::new(simd, &rows, node, sums, min_rows, has_many_classes, &mut added);
            for (feature, codes) in features.iter().enumerate() {
                match is_random {
                    true => search.add_random_threshold(feature, codes, MISSING, &mut rng),
                    false => search.add_all_thresholds(feature, codes, MISSING),
                }
            }
            choices.push(search.score_pending().then(|| search.choice()));
        });
        assert!(choices.iter().all(|choice| *choice == choices[0]));
        let Some(Choice { score, feature, threshold, missing_left }) = choices[0] else {
            assert!(is_random || highest.is_none());
            continue;
        };
        let actual = score_of(&features[feature], threshold, missing_left).unwrap();
        assert!((f64::from(score) - actual).abs() <= 1e-4 * actual);
        assert!(is_random || actual >= (1.0 - 1e-4) * highest.unwrap());
    }
}

#[test]
fn a_search_finds_the_best_candidate_on_any_instructions() {
    for seed in 0..40 {
        check_node::<8>(seed);
        check_node::<MAX_SUBTREE_ROWS>(seed);
    }
}
