//! What makes a model a booster: its trees add up to raw scores, which a link turns into outputs.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use super::{Model, Output, Shallow, Tree};
use crate::math::exp;

/// How raw scores relate to predictions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Link {
    Identity,
    Log,
    /// The log-odds of the second of two classes, or the log of each class's share plus a constant.
    Logit,
}

/// The trees take turns at the scores, a round at a time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Additive {
    /// Where each score starts.
    pub base: Vec<f64>,
    pub link: Link,
    #[serde(skip)]
    shallow: Arc<OnceLock<Option<Shallow>>>,
}

impl PartialEq for Additive {
    fn eq(&self, other: &Self) -> bool {
        (&self.base, self.link) == (&other.base, other.link)
    }
}

impl Additive {
    pub fn new(base: Vec<f64>, link: Link) -> Self {
        Self { base, link, shallow: Arc::default() }
    }

    /// Whether it has the scores and link that such an output needs.
    pub fn suits(&self, output: Output) -> bool {
        let n_scores = if output.is_scalar() { 1 } else { output.width() };
        self.base.len() == n_scores
            && self.base.iter().all(|score| score.is_finite())
            && (self.link == Link::Logit) == (output != Output::Number)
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
            self.steps(trees.to_vec())
        })
    }

    /// A booster of whole rounds that starts from zero.
    pub(crate) fn steps(&self, trees: Vec<Arc<Tree>>) -> Self {
        let mut model = self.with_trees(trees);
        model.additive.iter_mut().for_each(|additive| additive.base.fill(0.0));
        model
    }

    /// A booster's trees in the form that predicts batches fastest, made on first use.
    pub(crate) fn shallow(&self) -> Option<&Shallow> {
        self.additive.as_ref()?.shallow.get_or_init(|| Shallow::new(&self.trees)).as_ref()
    }
}
