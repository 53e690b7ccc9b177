//! Tests of the prediction kernels against a plain traversal of each tree by each row.

use std::sync::Arc;

use ndarray::{Array2, ArrayView1, ShapeBuilder};

use super::bitset::Buffers;
use super::conditions::Block;
use super::row_set::BLOCK;
use super::{Keys, leaf_masks, walk};
use crate::data::{Features, Kind};
use crate::model::{BitsetTrees, Builder, Leaf, LeafMasks, Rule, Split, Tree, Value};
use crate::rng::Rng;
use crate::testing::{for_each_simd, rng};

/// The second category has too many levels for a node's own mask.
const KINDS: [Kind; 4] = [
    Kind::Numeric,
    Kind::Numeric,
    Kind::Categorical { n_levels: 9 },
    Kind::Categorical { n_levels: 400 },
];

fn random_split(rng: &mut Rng, n_features: usize) -> Split {
    let feature = rng.below(n_features);
    let rule = match KINDS[feature] {
        Kind::Numeric => Rule::Threshold(rng.below(400) as f64),
        Kind::Categorical { n_levels } => {
            let one_in = 2 + rng.below(2) * 100;
            Rule::Levels(
                (0..n_levels).filter(|&level| level == 5 || rng.below(one_in) == 0).collect(),
            )
        }
    };
    Split { feature, rule, missing_left: rng.below(2) == 0 }
}

fn random_trees(n_features: usize) -> Vec<Arc<Tree>> {
    let (mut rng, mut builder) = (rng(0), Builder::default());
    let tree = |n_leaves: usize| {
        builder.unfold(n_leaves, |n_leaves, builder| {
            if n_leaves == 1 {
                builder.leaf(Leaf {
                    value: Value::Scalar(rng.unit()),
                    n_rows: 1,
                    weight: 1.0,
                    impurity: 0.0,
                });
                return None;
            }
            builder.split(&random_split(&mut rng, n_features));
            let n_left = 1 + rng.below(n_leaves - 1);
            Some([n_left, n_leaves - n_left])
        })
    };
    [1, 2, 7, 8, 9, 31, 128, 255, 256, 256, 256].map(tree).map(Arc::new).into()
}

fn random_rows(n_rows: usize, n_features: usize, has_missing: bool) -> Array2<f64> {
    let mut rng = rng(n_rows as u64);
    Array2::from_shape_fn((n_rows, n_features), |(_, feature)| match rng.below(8) {
        0 if has_missing => f64::NAN,
        _ => rng.below(if feature == 2 { 10 } else { 401 }) as f64,
    })
}

fn leaf_of(tree: &Tree, row: ArrayView1<f64>) -> usize {
    let mut node = 0;
    while let Some((split, [left, right])) = tree.split(node).zip(tree.children(node)) {
        let goes_left = match (split.rule, row[split.feature]) {
            (_, value) if value.is_nan() => split.missing_left,
            (Rule::Threshold(threshold), value) => value <= threshold,
            (Rule::Levels(levels), value) => levels.contains(&(value as u32)) != split.missing_left,
        };
        node = if goes_left { left } else { right };
    }
    node
}

#[test]
fn each_form_of_the_walk_reaches_the_right_leaves() {
    for (n_features, has_missing) in [(2, false), (2, true), (4, true)] {
        let trees = random_trees(n_features);
        for n_rows in [1, 11, 12, 13, 257] {
            let (x, mut keys) = (random_rows(n_rows, n_features, has_missing), Keys::default());
            keys.read(&Features::from(x.view()), &KINDS[..n_features], 0..n_rows);
            let mut leaves = Array2::from_elem((n_rows, trees.len()), usize::MAX);
            walk(
                &trees,
                &keys,
                |_| true,
                |pair, leaf| {
                    leaves[[pair.row as usize, pair.tree as usize]] =
                        trees[pair.tree as usize].index_of(leaf);
                },
            );
            assert_eq!(
                leaves,
                Array2::from_shape_fn(leaves.dim(), |(row, tree)| leaf_of(
                    &trees[tree],
                    x.row(row)
                ))
            );
        }
    }
}

#[test]
fn bitsets_and_leaf_masks_give_the_sums_of_the_right_leaves() {
    let trees = random_trees(KINDS.len());
    let masks = LeafMasks::new(&trees).unwrap();
    let bitset = BitsetTrees::new(&trees).unwrap();
    for (n_rows, n_scores) in [(1, 1), (31, 1), (33, 3), (BLOCK - 1, 1), (BLOCK, 2)] {
        let x = random_rows(n_rows, KINDS.len(), true);
        let expected = Array2::from_shape_fn((n_rows, n_scores), |(row, score)| {
            let value =
                |tree: &Arc<Tree>| tree.value(&tree.nodes()[leaf_of(tree, x.row(row))]).number();
            trees[score..].iter().step_by(n_scores).map(value).sum::<f64>()
        });
        for_each_simd!(simd => {
            let (features, mut sums) = (Features::from(x.view()), Array2::zeros(expected.dim()));
            let block = Block { features: &features, kinds: &KINDS, first_row: 0 };
            Buffers::default().add_trees(simd, &bitset, n_scores, block, sums.view_mut());
            assert_eq!(sums, expected);
            let (mut keys, mut buffers) = (Keys::default(), Default::default());
            keys.read(&features, &KINDS, 0..n_rows);
            for (row, expected) in keys.rows().zip(expected.rows()) {
                let mut scores = vec![0.0; n_scores];
                leaf_masks::add_trees(simd, &masks, row, &mut buffers, &mut scores);
                assert_eq!(scores, expected.to_vec());
            }
        });
    }
}

#[test]
fn narrowing_never_changes_the_side_of_a_threshold() {
    let edges = [0.0, 1e-50, 0.1, 1.0, 16_777_217.0, f32::MAX.into(), 1e39, f64::MAX];
    let thresholds = Vec::from_iter(edges.iter().flat_map(|&edge| [edge, -edge]));
    let near = |&value: &f64| [value, value.next_up(), value.next_down(), f64::NAN];
    let near_in_f32 = |&value: &f64| {
        let value = value as f32;
        [value, value.next_up(), value.next_down(), f32::NAN].map(f64::from)
    };
    let inexact = Vec::from_iter(thresholds.iter().flat_map(near));
    let exact = Vec::from_iter(thresholds.iter().flat_map(near_in_f32));
    let far = vec![0.3, -0.3, 7.7e20, f64::NAN, -1e-3];
    // Each tree has a feature of its own, and a leaf value that shows in the sum.
    let stump = |(feature, &threshold): (usize, &f64)| {
        let mut builder = Builder::default();
        builder.split(&Split {
            feature,
            rule: Rule::Threshold(threshold),
            missing_left: feature % 3 == 0,
        });
        for value in [0.0, (1u64 << feature) as f64] {
            builder.leaf(Leaf {
                value: Value::Scalar(value),
                n_rows: 1,
                weight: 1.0,
                impurity: 0.0,
            });
        }
        Arc::new(builder.finish())
    };
    let trees = Vec::from_iter(thresholds.iter().cycle().take(40).enumerate().map(stump));
    let (bitset, kinds) = (BitsetTrees::new(&trees).unwrap(), [Kind::Numeric; 40]);
    for (values, is_column_major) in
        [(&exact, false), (&exact, true), (&inexact, false), (&far, true)]
    {
        let shape = (values.len(), trees.len()).set_f(is_column_major);
        let x = Array2::from_shape_fn(shape, |(row, _)| values[row]);
        let sum_of = |row: usize| {
            let finite = x.row(row).mapv(|value| value.clamp(f64::MIN, f64::MAX));
            trees
                .iter()
                .map(|tree| tree.value(&tree.nodes()[leaf_of(tree, finite.view())]).number())
                .sum::<f64>()
        };
        let expected = Array2::from_shape_fn((values.len(), 1), |(row, _)| sum_of(row));
        for_each_simd!(simd => {
            let (features, mut sums) = (Features::from(x.view()), Array2::zeros(expected.dim()));
            let block = Block { features: &features, kinds: &kinds, first_row: 0 };
            Buffers::default().add_trees(simd, &bitset, 1, block, sums.view_mut());
            assert_eq!(sums, expected);
        });
    }
}
