//! A model as bytes: a header, each tree's nodes in preorder, and a checksum.
//!
//! Nodes name no children, so no bytes can describe a loop, and each costs at least a byte, so
//! memory follows the input's length.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::data::{Kind, MAX_CLASSES, MAX_COLUMNS};
use crate::model::{
    Additive, Builder, Criterion, Entry, Leaf, Model, NodeView, Output, Rule, Split, Tree, Value,
};
use crate::{Error, Result};

const MAGIC: &[u8; 8] = b"forestrs";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Header {
    kinds: Vec<Kind>,
    output: Output,
    criterion: Criterion,
    additive: Option<Additive>,
    n_trees: usize,
}

#[derive(Serialize, Deserialize)]
enum Record {
    Split(Split),
    Scalar(f64, Sizes),
    Vector(Vec<Entry>, Sizes),
}

/// A leaf's rows, weight and variance. The floats are byte-swapped, so round ones are short.
#[derive(Serialize, Deserialize)]
struct Sizes(u32, u64, u64);

fn damaged(what: impl std::fmt::Display) -> Error {
    Error::Format(format!("it is damaged ({what})"))
}

fn put(bytes: &mut Vec<u8>, item: &impl Serialize) {
    postcard::to_io(item, bytes).expect("a vector takes any bytes");
}

fn take<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> Result<T> {
    let item;
    (item, *bytes) = postcard::take_from_bytes(bytes).map_err(damaged)?;
    Ok(item)
}

impl Model {
    /// The model in a form that is the same on every platform.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
        let Self { output, criterion, .. } = *self;
        let (kinds, n_trees) = (self.kinds.to_vec(), self.trees.len());
        put(
            &mut bytes,
            &Header { kinds, output, criterion, additive: self.additive.clone(), n_trees },
        );
        for tree in &self.trees {
            tree.preorder().for_each(|node| put(&mut bytes, &Record::from(node)));
            put(&mut bytes, &tree.gains());
        }
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    /// Reads what [`Model::to_bytes`] wrote. Any other bytes give an error.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let foreign = || Error::Format("it is not a forestrs model".into());
        let (checked, checksum) = bytes.split_last_chunk().ok_or_else(foreign)?;
        let versioned = checked.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk);
        let (version, mut rest) = versioned.ok_or_else(foreign)?;
        if u32::from_le_bytes(*version) != VERSION {
            return Err(Error::Format("it needs a newer version of forestrs".into()));
        }
        if crc32fast::hash(checked) != u32::from_le_bytes(*checksum) {
            return Err(damaged("wrong checksum"));
        }
        let header: Header = take(&mut rest)?;
        let is_sized = (1..=MAX_COLUMNS).contains(&header.kinds.len())
            && (1..=MAX_CLASSES).contains(&header.output.width());
        let has_whole_rounds =
            |a: &Additive| a.suits(header.output) && header.n_trees.is_multiple_of(a.base.len());
        if !is_sized
            || header.n_trees == 0
            || !header.additive.as_ref().is_none_or(has_whole_rounds)
        {
            return Err(damaged("impossible sizes"));
        }
        let mut builder = Builder::default();
        let trees = (0..header.n_trees).map(|_| take_tree(&mut rest, &header, &mut builder));
        let trees = trees.collect::<Result<_>>()?;
        let Header { kinds, output, criterion, additive, .. } = header;
        Ok(Self { trees, kinds: kinds.into(), output, criterion, additive })
    }
}

impl From<NodeView<'_>> for Record {
    fn from(node: NodeView) -> Self {
        let Leaf { value, n_rows, weight, variance } = match node {
            NodeView::Split(split) => return Self::Split(split),
            NodeView::Leaf(leaf) => leaf,
        };
        let sizes = Sizes(n_rows, weight.to_bits().swap_bytes(), variance.to_bits().swap_bytes());
        match value {
            Value::Scalar(value) => Self::Scalar(value, sizes),
            Value::Vector(entries) => Self::Vector(entries.to_vec(), sizes),
        }
    }
}

fn take_tree(bytes: &mut &[u8], header: &Header, builder: &mut Builder) -> Result<Arc<Tree>> {
    while !builder.is_whole() {
        let record = take(bytes)?;
        if !header.allows(&record) {
            return Err(damaged("a node does not fit the model"));
        }
        let mut leaf = |value, Sizes(n_rows, weight, variance)| {
            let [weight, variance] = [weight, variance].map(|b| f64::from_bits(b.swap_bytes()));
            builder.leaf(Leaf { value, n_rows, weight, variance });
        };
        match record {
            Record::Scalar(value, sizes) => leaf(Value::Scalar(value), sizes),
            Record::Vector(ref entries, sizes) => leaf(Value::Vector(entries), sizes),
            Record::Split(split) => builder.split(&split),
        }
    }
    let (tree, gains) = (builder.finish(), take::<Vec<f64>>(bytes)?);
    if ![0, tree.n_nodes()].contains(&gains.len()) {
        return Err(damaged("the gains do not fit their tree"));
    }
    Ok(Arc::new(tree.with_gains(gains)))
}

impl Header {
    fn allows(&self, record: &Record) -> bool {
        let is_scalar = self.output.is_scalar() || self.additive.is_some();
        match record {
            Record::Split(split) => match (&split.rule, self.kinds.get(split.feature)) {
                (Rule::Threshold(threshold), Some(Kind::Numeric)) => threshold.is_finite(),
                (Rule::Levels(levels), Some(Kind::Categorical { n_levels })) => {
                    levels.is_sorted_by(|a, b| a < b) && levels.iter().all(|l| l < n_levels)
                }
                _ => false,
            },
            Record::Scalar(value, _) => is_scalar && value.is_finite(),
            Record::Vector(entries, _) => {
                let fits = |entry: &Entry| (entry.index as usize) < self.output.width();
                !is_scalar && !entries.is_empty() && entries.iter().all(fits)
            }
        }
    }
}
