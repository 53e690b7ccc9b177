//! A tree as columns of integers. Each column holds one attribute, in preorder, for the nodes that
//! have that attribute.

use std::sync::Arc;

use foldhash::HashMap;
use rayon::prelude::*;

use super::packed::Packed;
use crate::data::Kind;
use crate::model::{
    Builder, Entry, Leaf, LeafTarget, Model, Node, NodeView, Rule, Split, Tree, Value,
};

// The first columns hold the bits of floats, or positions in a dictionary of those.
const THRESHOLDS: usize = 0;
const VALUES: usize = 1;
const WEIGHTS: usize = 2;
const IMPURITIES: usize = 3;
const GAINS: usize = 4;
const NODE_VALUES: usize = 5;
const KEPT_TARGETS: usize = 6;
const KEPT_SHARES: usize = 7;
const N_FLOAT_COLUMNS: usize = 8;
const IS_SPLIT: usize = 8;
/// Twice the feature, plus one if missing values go left.
const FEATURES: usize = 9;
const LEVEL_COUNTS: usize = 10;
const LEVELS: usize = 11;
const ENTRY_COUNTS: usize = 12;
const ENTRY_INDICES: usize = 13;
const ROWS: usize = 14;
const KEPT_COUNTS: usize = 15;
const N_COLUMNS: usize = 16;

/// A column with more distinct floats than this gets no dictionary, since building it would be slow
/// and would save little.
const MAX_DICTIONARY_LEN: usize = 1 << 21;
/// A dictionary saves space only if its floats are used at least this often on average.
const MIN_USES_PER_FLOAT: usize = 2;
/// Dictionaries are built from batches of this many trees per thread. Larger batches balance the
/// threads better, but hold more memory.
const TREES_PER_THREAD: usize = 2;

pub(super) type PackedTree<'a> = [Packed<'a>; N_COLUMNS];
/// The distinct values of each float column, shared by all trees. The leaves of a deep forest
/// mostly repeat the same training targets.
pub(super) type Dictionaries = [Vec<f64>; N_FLOAT_COLUMNS];
type Columns = [Vec<u64>; N_COLUMNS];

pub(super) fn pack(trees: &[Arc<Tree>]) -> (Dictionaries, Vec<PackedTree<'static>>) {
    let mut builders: [DictionaryBuilder; N_FLOAT_COLUMNS] = Default::default();
    // Batches keep the order of the floats fixed without holding the columns of all trees at once.
    for batch in trees.chunks(TREES_PER_THREAD * rayon::current_num_threads()) {
        let batch: Vec<_> = batch.par_iter().map(|tree| columns_of(tree)).collect();
        builders.par_iter_mut().enumerate().for_each(|(column, dictionary)| {
            batch.iter().for_each(|columns| dictionary.add(&columns[column]));
        });
    }
    builders
        .iter_mut()
        .filter(|dictionary| !dictionary.saves_space())
        .for_each(|dictionary| *dictionary = DictionaryBuilder::default());
    let pack_tree = |tree: &Arc<Tree>| {
        let mut columns = columns_of(tree);
        for (column, dictionary) in columns.iter_mut().zip(&builders) {
            if !dictionary.floats.is_empty() {
                column.iter_mut().for_each(|bits| *bits = dictionary.positions[bits].into());
            }
        }
        columns.map(|column| Packed::new(&column))
    };
    let trees = trees.par_iter().map(pack_tree).collect();
    (builders.map(|dictionary| dictionary.floats), trees)
}

/// The distinct floats of one column, in the order of their first use.
#[derive(Default)]
struct DictionaryBuilder {
    floats: Vec<f64>,
    positions: HashMap<u64, u32>,
    n_uses: usize,
}

impl DictionaryBuilder {
    fn add(&mut self, column: &[u64]) {
        self.n_uses += column.len();
        for &bits in column {
            if self.floats.len() > MAX_DICTIONARY_LEN {
                return;
            }
            self.positions.entry(bits).or_insert_with(|| {
                self.floats.push(f64::from_bits(bits));
                self.floats.len() as u32 - 1
            });
        }
    }

    fn saves_space(&self) -> bool {
        self.floats.len() <= MAX_DICTIONARY_LEN.min(self.n_uses / MIN_USES_PER_FLOAT)
    }
}

fn columns_of(tree: &Tree) -> Columns {
    let mut columns = Columns::default();
    let mut put = |column: usize, number: u64| columns[column].push(number);
    for node in tree.preorder() {
        put(IS_SPLIT, matches!(node, NodeView::Split(_)).into());
        match node {
            NodeView::Split(Split { feature, rule, missing_left }) => {
                put(FEATURES, 2 * feature as u64 + u64::from(missing_left));
                match rule {
                    Rule::Threshold(threshold) => put(THRESHOLDS, threshold.to_bits()),
                    Rule::Levels(levels) => {
                        put(LEVEL_COUNTS, levels.len() as u64);
                        levels.into_iter().for_each(|level| put(LEVELS, level.into()));
                    }
                }
            }
            NodeView::Leaf(Leaf { value, n_rows, weight, impurity }) => {
                put(ROWS, n_rows.into());
                put(WEIGHTS, weight.to_bits());
                put(IMPURITIES, impurity.to_bits());
                match value {
                    Value::Scalar(value) => put(VALUES, value.to_bits()),
                    Value::Vector(entries) => {
                        put(ENTRY_COUNTS, entries.len() as u64);
                        for Entry { index, value } in entries {
                            put(ENTRY_INDICES, (*index).into());
                            put(VALUES, value.to_bits());
                        }
                    }
                }
            }
        }
    }
    tree.gains().iter().for_each(|gain| put(GAINS, gain.to_bits()));
    tree.node_values().iter().for_each(|value| put(NODE_VALUES, value.to_bits()));
    if (0..tree.n_nodes()).any(|node| !tree.leaf_targets(node).is_empty()) {
        for kept in tree.leaves().map(|(node, _)| tree.leaf_targets(node)) {
            put(KEPT_COUNTS, kept.len() as u64);
            for LeafTarget { target, share, .. } in kept {
                put(KEPT_TARGETS, target.to_bits());
                put(KEPT_SHARES, share.to_bits());
            }
        }
    }
    columns
}

/// An estimate of a tree's size in memory once it is unpacked.
pub(super) fn n_unpacked_bytes(tree: &PackedTree) -> usize {
    size_of::<Node>() * tree[IS_SPLIT].len()
        + size_of::<Entry>() * tree[ENTRY_INDICES].len()
        + size_of::<LeafTarget>() * tree[KEPT_TARGETS].len()
        + size_of::<f64>() * (tree[GAINS].len() + tree[NODE_VALUES].len())
        + size_of::<u32>() * tree[LEVELS].len()
}

/// Unpacks one tree after another, reusing its buffers.
#[derive(Default)]
pub(super) struct Unpacker {
    columns: Columns,
    builder: Builder,
}

impl Unpacker {
    /// `None` unless the columns are exactly those of a tree that `model` could have.
    pub fn unpack(
        &mut self,
        packed: &PackedTree,
        floats: &Dictionaries,
        model: &Model,
    ) -> Option<Tree> {
        for (index, (packed, column)) in packed.iter().zip(&mut self.columns).enumerate() {
            packed.unpack(column)?;
            if let Some(floats) = floats.get(index).filter(|floats| !floats.is_empty()) {
                for position in column {
                    *position = floats.get(usize::try_from(*position).ok()?)?.to_bits();
                }
            }
        }
        // The builder is put back only after it has finished a tree, so a damaged tree cannot leave
        // nodes behind for the next one.
        let mut builder = std::mem::take(&mut self.builder);
        let mut reader = Reader(self.columns.each_ref().map(|column| &column[..]));
        let mut entries = Vec::new();
        while !builder.is_complete() {
            match reader.next(IS_SPLIT)? {
                0 => builder.leaf(reader.leaf(model, &mut entries)?),
                _ => builder.split(&reader.split(&model.kinds)?),
            }
        }
        let tree = builder.finish();
        self.builder = builder;
        let tree = reader.add_kept(tree)?;
        let [gains, node_values] = [GAINS, NODE_VALUES].map(|column| {
            let bits = std::mem::take(&mut reader.0[column]);
            bits.iter().copied().map(f64::from_bits).collect::<Vec<_>>()
        });
        let is_valid = [0, tree.n_nodes()].contains(&gains.len())
            && [0, gains.len() * model.leaf_output().width()].contains(&node_values.len())
            && node_values.iter().all(|centre| centre.is_finite())
            && reader.0.iter().all(|rest| rest.is_empty());
        is_valid.then(|| tree.with_gains(gains).with_node_values(node_values))
    }
}

/// The unread part of each column. Its methods return `None` if a column ends early or holds an
/// invalid number.
struct Reader<'a>([&'a [u64]; N_COLUMNS]);

impl Reader<'_> {
    #[inline(always)]
    fn next(&mut self, column: usize) -> Option<u64> {
        self.0[column].split_off_first().copied()
    }

    #[inline(always)]
    fn finite(&mut self, column: usize) -> Option<f64> {
        self.next(column).map(f64::from_bits).filter(|number| number.is_finite())
    }

    #[inline(always)]
    fn below(&mut self, column: usize, bound: usize) -> Option<u32> {
        self.next(column).filter(|&number| number < bound as u64)?.try_into().ok()
    }

    fn add_kept(&mut self, tree: Tree) -> Option<Tree> {
        let n_kept = self.0[KEPT_TARGETS].len();
        if n_kept == 0 {
            return Some(tree);
        }
        let counts = (0..tree.n_leaves()).map(|_| self.below(KEPT_COUNTS, n_kept + 1));
        let counts: Vec<_> = counts.collect::<Option<_>>()?;
        let total = counts.iter().try_fold(0u32, |total, &count| total.checked_add(count))?;
        let kept =
            (0..total).map(|_| Some([self.finite(KEPT_TARGETS)?, self.finite(KEPT_SHARES)?]));
        Some(tree.with_leaf_targets(&counts, kept.collect::<Option<_>>()?))
    }

    #[inline(always)]
    fn split(&mut self, kinds: &[Kind]) -> Option<Split> {
        let code = self.below(FEATURES, 2 * kinds.len())? as usize;
        let rule = match kinds[code / 2] {
            Kind::Numeric => Rule::Threshold(self.finite(THRESHOLDS)?),
            Kind::Categorical { n_levels } => {
                let levels =
                    (0..self.next(LEVEL_COUNTS)?).map(|_| self.below(LEVELS, n_levels as usize));
                let levels: Vec<_> = levels.collect::<Option<_>>()?;
                let is_valid = !levels.is_empty() && levels.is_sorted_by(|a, b| a < b);
                is_valid.then_some(Rule::Levels(levels))?
            }
        };
        Some(Split { feature: code / 2, rule, missing_left: code % 2 == 1 })
    }

    #[inline(always)]
    fn leaf<'e>(&mut self, model: &Model, entries: &'e mut Vec<Entry>) -> Option<Leaf<'e>> {
        let output = model.leaf_output();
        let value = if output.is_scalar() {
            Value::Scalar(self.finite(VALUES)?)
        } else {
            entries.clear();
            for _ in 0..self.next(ENTRY_COUNTS).filter(|&count| count > 0)? {
                let index = self.below(ENTRY_INDICES, output.width())?;
                if entries.last().is_some_and(|last| last.index >= index) {
                    return None;
                }
                entries.push(Entry { index, value: self.finite(VALUES)? });
            }
            Value::Vector(entries)
        };
        let weight = self.finite(WEIGHTS).filter(|weight| *weight >= 0.0)?;
        let (n_rows, impurity) = (self.next(ROWS)?.try_into().ok()?, self.next(IMPURITIES)?);
        Some(Leaf { value, n_rows, weight, impurity: f64::from_bits(impurity) })
    }
}
