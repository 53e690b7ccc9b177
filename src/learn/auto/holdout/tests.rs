//! Tests of which groups are found, and of which rows their hold-outs take.

use std::collections::BTreeSet;

use ndarray::Array2;

use super::*;
use crate::Features;
use crate::testing::{on_threads, rng};

/// Row `i` belongs to customer `i % n_customers`, and all of a customer's rows are equal.
fn customers(n_customers: usize, n_rows: usize) -> (Array2<f64>, Vec<u32>) {
    let mut rng = rng(0);
    let traits = Array2::from_shape_simple_fn((n_customers, 8), || rng.unit());
    let labels: Vec<u32> =
        traits.column(0).iter().map(|&risk| (rng.unit() < risk).into()).collect();
    let x = Array2::from_shape_fn((n_rows, 8), |(row, column)| traits[[row % n_customers, column]]);
    (x, (0..n_rows).map(|row| labels[row % n_customers]).collect())
}

fn groups_of(
    x: &Array2<f64>,
    labels: &[u32],
    weights: &[f64],
    given: Option<&[u32]>,
) -> Option<Groups> {
    let features = Features::from(x.view());
    let data = Dataset::new(&features, Target::Classes { labels, n_classes: 2 }).unwrap();
    let data = data.with_weights(weights).unwrap();
    let data = given.map_or(data.clone(), |labels| data.with_groups(labels, labels.len()).unwrap());
    Groups::of(&data, Sensitivity::Normal, 0, &Progress::default()).unwrap()
}

#[test]
fn independent_rows_are_held_out_at_random() {
    let (x, labels) = customers(2000, 2000);
    let weights = [1.0; 2000];
    assert!(groups_of(&x, &labels, &weights, None).is_none());

    let mut by_class: Vec<_> = (0..labels.len()).collect();
    by_class.sort_by_key(|&row| labels[row]);
    let sorted_labels: Vec<_> = by_class.iter().map(|&row| labels[row]).collect();
    assert!(
        groups_of(&x.select(ndarray::Axis(0), &by_class), &sorted_labels, &weights, None).is_none()
    );

    // With few distinct rows, repeats are no leak, because future rows will repeat them too.
    let coarse = x.slice(ndarray::s![.., ..2]).mapv(|value| (4.0 * value).round());
    assert!(groups_of(&coarse, &labels, &weights, None).is_none());
}

#[test]
fn duplicates_leave_with_the_row_that_is_scored() {
    let (x, labels) = customers(1000, 3000);
    let weights: Vec<f64> = (0..3000).map(|row| (row % 7 > 0).into()).collect();
    let folds_on_threads = |n_threads| {
        on_threads(n_threads, || groups_of(&x, &labels, &weights, None).unwrap().folds(500, 3))
    };
    let folds = folds_on_threads(1);
    assert_eq!(folds, folds_on_threads(3));
    for HoldOut { excluded, scored } in folds {
        let customers = BTreeSet::from_iter(scored.iter().map(|row| row % 1000));
        assert!(
            (400..600).contains(&excluded.len())
                && customers.len() == scored.len()
                && scored.len() > 40
        );
        let mut their_rows =
            (0..3000).filter(|row| customers.contains(&(row % 1000)) && row % 7 > 0);
        assert!(
            their_rows.all(|row| excluded.contains(&row)) && excluded.iter().all(|row| row % 7 > 0)
        );
    }
}

#[test]
fn given_groups_are_never_divided() {
    let (x, labels) = customers(200, 200);
    for sizes in [&[5; 40][..], &[150, 30, 20], &[100, 100], &[199, 1]] {
        let given: Vec<_> = (0..).zip(sizes).flat_map(|(group, &size)| vec![group; size]).collect();
        for HoldOut { excluded, scored } in
            groups_of(&x, &labels, &[1.0; 200], Some(&given)).unwrap().folds(40, 4)
        {
            let held_out = BTreeSet::from_iter(excluded.iter().map(|&row| given[row as usize]));
            assert!((1..=100).contains(&excluded.len()) && excluded == scored);
            assert!((0..200).filter(|&row| held_out.contains(&given[row as usize])).eq(excluded));
        }
    }
}

#[test]
fn the_probe_tells_the_two_largest_classes_apart() {
    let labels = [0, 0, 0, 1, 2, 2, 2, 2];
    let x = Array2::<f64>::zeros((labels.len(), 1));
    let features = Features::from(x.view());
    let data = Dataset::new(&features, Target::Classes { labels: &labels, n_classes: 3 }).unwrap();
    assert_eq!(probe::targets(&data), [0.0, 0.0, 0.0, 0.0, 1.0, 1.0, 1.0, 1.0]);
}
