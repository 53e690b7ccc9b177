//! A tree as columns of whole numbers, each with an item for the nodes that need one, in preorder.

use std::sync::Arc;

use foldhash::HashMap;
use rayon::prelude::*;

use super::packed::Packed;
use crate::data::Kind;
use crate::model::{Builder, Entry, Leaf, LeafTarget, Model, NodeView, Rule, Split, Tree, Value};

// The first columns hold the bits of floats, or positions in a dictionary of those.
const THRESHOLDS: usize = 0;
const VALUES: usize = 1;
const WEIGHTS: usize = 2;
const IMPURITIES: usize = 3;
const GAINS: usize = 4;
const CENTRES: usize = 5;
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

/// Finding more distinct floats than this takes long, and their positions would save little.
const LARGEST_DICTIONARY: usize = 1 << 21;

pub(super) type PackedTree<'a> = [Packed<'a>; N_COLUMNS];
/// Trees share their floats: a deep forest's leaves are mostly the same targets.
pub(super) type Dictionaries = [Vec<f64>; N_FLOAT_COLUMNS];
type Columns = [Vec<u64>; N_COLUMNS];

pub(super) fn pack(trees: &[Arc<Tree>]) -> (Dictionaries, Vec<PackedTree<'static>>) {
    let mut dictionaries_in_progress: [DictionaryBuilder; N_FLOAT_COLUMNS] = Default::default();
    // In batches, so that the order is fixed and little is held at once.
    for batch in trees.chunks(2 * rayon::current_num_threads()) {
        let batch: Vec<_> = batch.par_iter().map(|tree| columns_of(tree)).collect();
        dictionaries_in_progress.par_iter_mut().enumerate().for_each(|(column, dictionary)| {
            batch.iter().for_each(|columns| dictionary.add(&columns[column]));
        });
    }
    dictionaries_in_progress
        .iter_mut()
        .filter(|dictionary| !dictionary.saves_space())
        .for_each(|f| *f = DictionaryBuilder::default());
    let pack_tree = |tree: &Arc<Tree>| {
        let mut columns = columns_of(tree);
        for (column, dictionary) in columns.iter_mut().zip(&dictionaries_in_progress) {
            if !dictionary.floats.is_empty() {
                column.iter_mut().for_each(|bits| *bits = dictionary.positions[bits].into());
            }
        }
        columns.map(|column| Packed::new(&column))
    };
    let trees = trees.par_iter().map(pack_tree).collect();
    (dictionaries_in_progress.map(|dictionary| dictionary.floats), trees)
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
            if self.floats.len() > LARGEST_DICTIONARY {
                return;
            }
            self.positions.entry(bits).or_insert_with(|| {
                self.floats.push(f64::from_bits(bits));
                self.floats.len() as u32 - 1
            });
        }
    }

    fn saves_space(&self) -> bool {
        self.floats.len() <= LARGEST_DICTIONARY.min(self.n_uses / 2)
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
    tree.centres().iter().for_each(|centre| put(CENTRES, centre.to_bits()));
    if (0..tree.n_nodes()).any(|node| !tree.kept(node).is_empty()) {
        for kept in tree.leaves().map(|(node, _)| tree.kept(node)) {
            put(KEPT_COUNTS, kept.len() as u64);
            for LeafTarget { target, share, .. } in kept {
                put(KEPT_TARGETS, target.to_bits());
                put(KEPT_SHARES, share.to_bits());
            }
        }
    }
    columns
}

pub(super) fn n_unpacked_bytes(tree: &PackedTree) -> usize {
    16 * (tree[IS_SPLIT].len() + tree[ENTRY_INDICES].len() + tree[KEPT_TARGETS].len())
        + 4 * tree[LEVELS].len()
}

/// One thread's buffers.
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
        // It is put back only if the tree is whole, and so leaves it empty.
        let mut builder = std::mem::take(&mut self.builder);
        let (mut reader, mut entries) =
            (Reader(self.columns.each_ref().map(|c| &c[..])), Vec::new());
        while !builder.is_whole() {
            match reader.next(IS_SPLIT)? {
                0 => builder.leaf(reader.leaf(model, &mut entries)?),
                _ => builder.split(&reader.split(&model.kinds)?),
            }
        }
        let tree = builder.finish();
        self.builder = builder;
        let tree = reader.add_kept(tree)?;
        let [gains, centres] = [GAINS, CENTRES].map(|column| {
            let bits = std::mem::take(&mut reader.0[column]);
            bits.iter().copied().map(f64::from_bits).collect::<Vec<_>>()
        });
        let fits = [0, tree.n_nodes()].contains(&gains.len())
            && [0, gains.len() * model.leaf_output().width()].contains(&centres.len())
            && centres.iter().all(|centre| centre.is_finite())
            && reader.0.iter().all(|rest| rest.is_empty());
        fits.then(|| tree.with_gains(gains).with_centres(centres))
    }
}

/// What is left of each column.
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
        Some(tree.with_kept(&counts, kept.collect::<Option<_>>()?))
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
                let is_set = !levels.is_empty() && levels.is_sorted_by(|a, b| a < b);
                is_set.then_some(Rule::Levels(levels))?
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
                entries.last().is_none_or(|last| last.index < index).then_some(())?;
                entries.push(Entry { index, value: self.finite(VALUES)? });
            }
            Value::Vector(entries)
        };
        let weight = self.finite(WEIGHTS).filter(|weight| *weight >= 0.0)?;
        let (n_rows, impurity) = (self.next(ROWS)?.try_into().ok()?, self.next(IMPURITIES)?);
        Some(Leaf { value, n_rows, weight, impurity: f64::from_bits(impurity) })
    }
}
