//! Saving and loading models, and exporting them to ONNX. `docs/format.md` specifies the file
//! format.
//!
//! A file lists nodes in preorder without child indices, so it cannot describe a cycle. Each node
//! takes at least one bit, so the memory needed to load a file is proportional to its length.

mod columns;
mod envelope;
mod onnx;
mod packed;
mod saved;

use std::sync::Arc;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use self::columns::{Dictionaries, PackedTree, Unpacker};
pub use self::onnx::OnnxTrees;
use self::saved::Header;
pub use self::saved::SavedModel;
use crate::data::{Kind, MAX_COLUMNS, MAX_ROWS};
use crate::memory::ensure_memory;
use crate::model::{Additive, Criterion, Model, Output, Voting};
use crate::{Error, Result};

#[derive(Serialize, Deserialize)]
struct Body<'a> {
    description: &'a str,
    kinds: Vec<Kind>,
    output: Output,
    criterion: Criterion,
    additive: Option<Additive>,
    dictionaries: Dictionaries,
    #[serde(borrow)]
    trees: Vec<PackedTree<'a>>,
}

fn damaged(what: impl std::fmt::Display) -> Error {
    Error::Format(format!("it is damaged ({what})"))
}

impl Model {
    /// Serialises the model to bytes that are the same on every platform. [`SavedModel`] also saves
    /// column names and class labels.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.to_described_bytes(&Header::write(self.voting))
    }

    /// Reads what [`Model::to_bytes`] or Python's `save` wrote. Any other bytes give an error.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Ok(Self::from_described_bytes(bytes)?.0)
    }

    /// Serialises the model together with a JSON `description`. Loading the model itself reads only
    /// the voting from that description.
    pub(crate) fn to_described_bytes(&self, description: &str) -> Vec<u8> {
        let (dictionaries, trees) = columns::pack(&self.trees);
        let Self { output, criterion, .. } = *self;
        let (kinds, additive) = (self.kinds.to_vec(), self.additive.clone());
        let body = Body { description, kinds, output, criterion, additive, dictionaries, trees };
        envelope::seal(|bytes| {
            postcard::to_extend(&body, bytes).expect("a vector takes any bytes");
        })
    }

    pub(crate) fn from_described_bytes(bytes: &[u8]) -> Result<(Self, &str)> {
        let (body, rest) = postcard::take_from_bytes(envelope::open(bytes)?).map_err(damaged)?;
        let Body { description, kinds, output, criterion, additive, dictionaries, trees } = body;
        let is_valid_booster = |additive: &Additive| {
            additive.has_shape_of(output)
                && additive.initial_scores.iter().all(|score| score.is_finite())
                && trees.len().is_multiple_of(additive.initial_scores.len())
        };
        let has_too_many_levels = |kind: &Kind| match *kind {
            Kind::Numeric => false,
            Kind::Categorical { n_levels } => n_levels as usize > MAX_ROWS,
        };
        let is_valid = (1..=MAX_COLUMNS).contains(&kinds.len())
            && !kinds.iter().any(has_too_many_levels)
            && output.suits(criterion, additive.is_some())
            && additive.as_ref().is_none_or(is_valid_booster);
        if !is_valid || trees.is_empty() || !rest.is_empty() {
            return Err(damaged("impossible sizes"));
        }
        ensure_memory([trees.iter().map(columns::n_unpacked_bytes).sum()])?;
        let without_trees = Self {
            trees: Vec::new(),
            kinds: kinds.into(),
            output,
            criterion,
            voting: Voting::Soft,
            additive,
        };
        let without_trees = without_trees.with_voting(Header::read(description)?.params.voting);
        let unpack = |unpacker: &mut Unpacker, tree| {
            let tree = unpacker.unpack(tree, &dictionaries, &without_trees);
            tree.map(Arc::new).ok_or_else(|| damaged("a tree does not fit the model"))
        };
        let trees = trees.par_iter().map_init(Unpacker::default, unpack).collect::<Result<_>>()?;
        Ok((without_trees.with_trees(trees), description))
    }
}
