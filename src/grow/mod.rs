//! Growing a tree: the order in which nodes are split, and when to stop.

mod boosted;
mod constraints;
mod divide;
mod partition;
mod problem;
mod quantize;
mod refine;
mod shard;
mod splitter;
mod subtrees;
mod targets;
mod vectors;
mod workspace;

use std::collections::BinaryHeap;

pub(crate) use boosted::{BoostLeaf, BoostSplitter, Penalties};
pub(crate) use constraints::Constraints;
pub(crate) use problem::Problem;
pub(crate) use quantize::Scales;
pub(crate) use refine::Refiner;
pub(crate) use splitter::{NodeSplitter, Region};
pub(crate) use subtrees::grow_in_parallel;
pub(crate) use targets::Targets;
pub(crate) use workspace::Workspace;

use crate::data::key;
use crate::model::{Builder, Split, Tree};
use crate::split::Choice;

/// What growth needs from a learner.
pub(crate) trait Splitter {
    /// The rows in a node.
    type Region;

    /// The best legal split, if there is one.
    fn choose(&mut self, region: &mut Self::Region) -> Option<Choice>;
    /// Sends the rows left and right.
    fn divide(&mut self, region: Self::Region, choice: Choice) -> (Split, [Self::Region; 2]);
    /// Adds the region to the tree as a leaf.
    fn leaf(&mut self, region: Self::Region, builder: &mut Builder);
    /// If the region's search was too coarse to trust: the most that a finer one may gain.
    #[inline(always)]
    fn hidden_gain(&self, _: &Self::Region) -> Option<f64> {
        None
    }
    /// Searches such a region again, after which it hides no gain.
    fn refine(&mut self, _: &mut Self::Region) {}
}

/// The stopping rules that concern the tree, not a node's rows.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub max_depth: usize,
    pub max_leaves: Option<usize>,
    /// The least fall in weight × impurity.
    pub min_gain: f64,
}

impl Shape {
    #[inline(always)]
    fn choose<P: Splitter>(
        &self,
        splitter: &mut P,
        region: &mut P::Region,
        depth: usize,
    ) -> Option<Choice> {
        let choice = (depth < self.max_depth).then(|| splitter.choose(region))??;
        (choice.gain >= self.min_gain).then_some(choice)
    }
}

/// Grows depth first, which keeps a subtree's rows in cache, or best first if leaves are limited.
pub(crate) fn grow<P: Splitter>(
    splitter: &mut P,
    root: P::Region,
    shape: Shape,
    builder: &mut Builder,
) -> Tree {
    if shape.max_leaves.is_some() {
        let crown = Crown::grow(splitter, root, shape, |_| true);
        return crown.build(builder, |region, builder| splitter.leaf(region, builder));
    }
    builder.unfold((root, 0), |(mut region, depth), builder| {
        if splitter.hidden_gain(&region).is_some() {
            splitter.refine(&mut region);
        }
        let Some(choice) = shape.choose(splitter, &mut region, depth) else {
            splitter.leaf(region, builder);
            return None;
        };
        let (split, children) = splitter.divide(region, choice);
        builder.split(&split);
        Some(children.map(|child| (child, depth + 1)))
    })
}

/// The top of a tree, grown in any order. Each split's children are adjacent.
struct Crown<T> {
    splits: Vec<Option<(Split, usize)>>,
    tips: Vec<Option<T>>,
    depths: Vec<usize>,
}

impl<T> Crown<T> {
    /// Makes the best split first, among the regions that are `wanted`.
    fn grow<P: Splitter<Region = T>>(
        splitter: &mut P,
        root: T,
        shape: Shape,
        wanted: impl Fn(&T) -> bool,
    ) -> Self {
        let mut crown = Self { splits: vec![None], tips: vec![Some(root)], depths: vec![0] };
        let (mut choices, mut queue, mut unsearched) = (Vec::new(), BinaryHeap::new(), 0..1);
        while crown.tips.len() / 2 + 1 < shape.max_leaves.unwrap_or(usize::MAX) {
            choices.resize(crown.tips.len(), None);
            for node in unsearched {
                let Some(region) = crown.tips[node].as_mut().filter(|region| wanted(region)) else {
                    continue;
                };
                // A finer search waits its turn, which for most regions never comes.
                let gain = splitter.hidden_gain(region).or_else(|| {
                    choices[node] = shape.choose(splitter, region, crown.depths[node]);
                    choices[node].as_ref().map(|choice| choice.gain)
                });
                // Of equal gains, the earlier node's is taken first.
                queue.extend(gain.map(|gain| (key::of(gain), !node)));
            }
            let Some(node) = queue.pop().map(|(_, inverted)| !inverted) else { break };
            let mut region = crown.tips[node].take().expect("a queued node is a tip");
            let Some(choice) = choices[node].take() else {
                splitter.refine(&mut region);
                (crown.tips[node], unsearched) = (Some(region), node..node + 1);
                continue;
            };
            unsearched = crown.tips.len()..crown.tips.len() + 2;
            let (split, children) = splitter.divide(region, choice);
            crown.splits[node] = Some((split, crown.tips.len()));
            crown.splits.extend([None, None]);
            crown.tips.extend(children.map(Some));
            crown.depths.extend([crown.depths[node] + 1; 2]);
        }
        crown
    }

    fn build(mut self, builder: &mut Builder, mut add_tip: impl FnMut(T, &mut Builder)) -> Tree {
        builder.unfold(0, |node, builder| {
            if let Some(tip) = self.tips[node].take() {
                add_tip(tip, builder);
            }
            let (split, left) = self.splits[node].as_ref()?;
            builder.split(split);
            Some([*left, left + 1])
        })
    }
}
