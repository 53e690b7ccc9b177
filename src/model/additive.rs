//! What makes a model a booster: its trees add up to raw scores, which a link turns into outputs.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use super::{BitsetTrees, Model, Output, Tree};
use crate::math::exp;

/// How raw scores relate to predictions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Link {
    /// The raw score is the prediction.
    Identity,
    /// The raw score is the log of the prediction.
    Log,
    /// The log-odds of the second of two classes, or the log of each class's share plus a constant.
    Logit,
}

/// Each round has one tree for each raw score, in the order of the scores.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Additive {
    /// The initial value of each raw score.
    pub base: Vec<f64>,
    pub link: Link,
    #[serde(skip)]
    bitset: Arc<OnceLock<Option<BitsetTrees>>>,
}

impl PartialEq for Additive {
    fn eq(&self, other: &Self) -> bool {
        (&self.base, self.link) == (&other.base, other.link)
    }
}

impl Additive {
    pub fn new(base: Vec<f64>, link: Link) -> Self {
        Self { base, link, bitset: Arc::default() }
    }

    /// Whether it has the number of scores and the link that such an output needs.
    pub fn has_shape_of(&self, output: Output) -> bool {
        let n_scores = if output.is_scalar() { 1 } else { output.width() };
        self.base.len() == n_scores && (self.link == Link::Logit) == (output != Output::Number)
    }

    /// Turns one row's scores, which start `outputs`, into its outputs.
    #[inline(always)]
    pub fn finish(&self, outputs: &mut [f64]) {
        match (self.link, outputs) {
            (Link::Identity, _) => {}
            (Link::Log, outputs) => outputs[0] = exp(outputs[0]),
            (Link::Logit, [first, second]) => {
                let (score, odds) = (*first, exp(-first.abs()));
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
    /// How many raw scores a row has: for a booster one, or one a class if there are over two.
    pub fn n_scores(&self) -> usize {
        self.additive.as_ref().map_or(self.output.width(), |additive| additive.base.len())
    }

    /// A booster's rounds, or a forest's trees.
    pub fn n_rounds(&self) -> usize {
        self.trees.len() / self.trees_in_a_round()
    }

    fn trees_in_a_round(&self) -> usize {
        self.additive.as_ref().map_or(1, |additive| additive.base.len())
    }

    /// Some of its rounds. A booster's starting scores go with the first, so that the raw scores
    /// of consecutive ranges add up to those of the whole.
    pub fn rounds(&self, rounds: Range<usize>) -> Option<Self> {
        let n_scores = self.trees_in_a_round();
        let trees = self
            .trees
            .get(rounds.start.checked_mul(n_scores)?..rounds.end.checked_mul(n_scores)?)?;
        trees.first()?;
        Some(if rounds.start == 0 {
            self.with_trees(trees.to_vec())
        } else {
            self.without_initial_scores(trees.to_vec())
        })
    }

    /// A booster of these trees, which are whole rounds, whose raw scores start from zero.
    pub(crate) fn without_initial_scores(&self, trees: Vec<Arc<Tree>>) -> Self {
        let mut model = self.with_trees(trees);
        model.additive.iter_mut().for_each(|additive| additive.base.fill(0.0));
        model
    }

    /// A booster's trees in the form that predicts batches fastest, made on first use.
    pub(crate) fn bitset(&self) -> Option<&BitsetTrees> {
        self.additive.as_ref()?.bitset.get_or_init(|| BitsetTrees::new(&self.trees)).as_ref()
    }
}
