//! What makes a model a booster: its trees add up to raw scores, which a link turns into outputs.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use super::{BitsetTrees, LeafMasks, Model, Output, Tree};
use crate::math::exp;

/// How raw scores relate to predictions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Link {
    /// The raw score is the prediction.
    Identity,
    /// The raw score is the log of the prediction.
    Log,
    /// With two classes, the raw score is the log-odds of the second. With more, the probabilities
    /// are the softmax of the raw scores.
    Logit,
}

/// The part of a model that only a booster has. Each round has one tree for each raw score, in the
/// order of the scores.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Additive {
    /// The initial value of each raw score.
    pub initial_scores: Vec<f64>,
    pub link: Link,
    #[serde(skip)]
    compiled: Arc<Compiled>,
}

/// The forms in which a booster's trees predict fastest. Each is made on first use.
#[derive(Debug, Default)]
struct Compiled {
    bitset: OnceLock<Option<BitsetTrees>>,
    leaf_masks: OnceLock<Option<LeafMasks>>,
}

impl PartialEq for Additive {
    fn eq(&self, other: &Self) -> bool {
        (&self.initial_scores, self.link) == (&other.initial_scores, other.link)
    }
}

impl Additive {
    pub fn new(initial_scores: Vec<f64>, link: Link) -> Self {
        Self { initial_scores, link, compiled: Arc::default() }
    }

    /// Whether it has the number of scores and the link that such an output needs.
    pub fn has_shape_of(&self, output: Output) -> bool {
        let n_scores = output.leaf_width();
        self.initial_scores.len() == n_scores
            && (self.link == Link::Logit) == (output != Output::Number)
    }

    /// Applies the inverse link to one row, in place. The raw scores are at the start of `outputs`.
    #[inline(always)]
    pub fn finish(&self, outputs: &mut [f64]) {
        match (self.link, outputs) {
            (Link::Identity, _) => {}
            (Link::Log, outputs) => outputs[0] = exp(outputs[0]),
            (Link::Logit, [first, second]) => {
                let score = *first;
                let odds = exp(-score.abs());
                let (likelier, other) = (1.0 / (1.0 + odds), odds / (1.0 + odds));
                (*first, *second) = if score > 0.0 { (other, likelier) } else { (likelier, other) };
            }
            (Link::Logit, outputs) => {
                let highest = outputs.iter().copied().fold(f64::NEG_INFINITY, f64::max);
                outputs.iter_mut().for_each(|score| *score = exp(*score - highest));
                let total: f64 = outputs.iter().sum();
                outputs.iter_mut().for_each(|share| *share /= total);
            }
        }
    }
}

impl Model {
    /// The number of raw scores per row. A booster has one, or one per class if there are more than
    /// two classes. Other models have one per output.
    pub fn n_scores(&self) -> usize {
        self.additive.as_ref().map_or(self.output.width(), |additive| additive.initial_scores.len())
    }

    /// The number of rounds in a booster, or of trees in a forest.
    pub fn n_rounds(&self) -> usize {
        self.trees.len() / self.trees_per_round()
    }

    fn trees_per_round(&self) -> usize {
        self.additive.as_ref().map_or(1, |additive| additive.initial_scores.len())
    }

    /// The model with only these rounds, or `None` if the range is empty or out of bounds. A
    /// booster's initial scores belong to round zero, so that the raw scores of consecutive ranges
    /// add up to those of the whole model.
    pub fn rounds(&self, rounds: Range<usize>) -> Option<Self> {
        let n_scores = self.trees_per_round();
        let trees = self
            .trees
            .get(rounds.start.checked_mul(n_scores)?..rounds.end.checked_mul(n_scores)?)?;
        if trees.is_empty() {
            return None;
        }
        Some(if rounds.start == 0 {
            self.with_trees(trees.to_vec())
        } else {
            self.without_initial_scores(trees.to_vec())
        })
    }

    /// A booster that has these trees and initial scores of zero. The trees must be whole rounds.
    pub(crate) fn without_initial_scores(&self, trees: Vec<Arc<Tree>>) -> Self {
        let mut model = self.with_trees(trees);
        model.additive.iter_mut().for_each(|additive| additive.initial_scores.fill(0.0));
        model
    }

    /// A booster's trees in the form that predicts batches fastest.
    pub(crate) fn bitset(&self) -> Option<&BitsetTrees> {
        self.additive
            .as_ref()?
            .compiled
            .bitset
            .get_or_init(|| BitsetTrees::new(&self.trees))
            .as_ref()
    }

    /// A booster's trees in the form that predicts a few rows fastest.
    pub(crate) fn leaf_masks(&self) -> Option<&LeafMasks> {
        self.additive
            .as_ref()?
            .compiled
            .leaf_masks
            .get_or_init(|| LeafMasks::new(&self.trees))
            .as_ref()
    }
}
