//! Small trees as tests on bytes, so that one instruction tests a node for a vector of rows.
//!
//! A block of rows becomes *planes* of a byte a row. Each row holds the number of the leftmost
//! leaf that it can still reach. Going through the splits in preorder, a row is at a split just
//! when that number is the split's own leftmost leaf, so no row needs to follow a pointer.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::{NodeView, Rule, Tree, Value};
use crate::data::{Finder, key};

const MOST_LEAVES: usize = 256;
/// Beyond this, testing a set of levels costs more than walking.
const MOST_LEVELS: u32 = 4096;
/// The levels that one byte shuffle can look up.
pub(crate) const PAGE_LEVELS: u32 = 128;

/// How two adjacent planes are made from a feature.
#[derive(Debug)]
pub(crate) enum Planes {
    /// How many of these thresholds are below the value; a gap counts as 255, then as 0.
    Ranks(Box<Finder>),
    /// For a level on this page, its byte in the page's set, then its bit in that byte.
    Page(u32),
}

#[derive(Clone, Debug)]
pub(crate) struct Test {
    pub plane: u32,
    /// A row goes right if its rank is above this. For levels, it is 0 if those listed go right.
    pub rank: u8,
    pub leftmost: u8,
    /// The leftmost leaf of the right child.
    pub right: u8,
    /// For levels, their sets in [`Shallow::pages`], each for the next pair of planes.
    pub pages: Range<u32>,
}

#[derive(Debug)]
pub(crate) struct ShallowTree {
    pub tests: Vec<Test>,
    /// Where its leaves start in [`Shallow::values`].
    pub first_value: usize,
}

#[derive(Debug, Default)]
pub(crate) struct Shallow {
    /// The feature and the making of each pair of planes.
    pub planes: Vec<(usize, Planes)>,
    pub trees: Vec<ShallowTree>,
    pub pages: Vec<[u8; 16]>,
    /// With spare ones at the end, so that any byte can index any tree's.
    pub values: Vec<f64>,
}

impl Shallow {
    /// `None` if the trees do not suit this form.
    pub(super) fn new(trees: &[Arc<Tree>]) -> Option<Self> {
        if trees.iter().any(|tree| tree.n_leaves() > MOST_LEAVES) {
            return None;
        }
        // For each feature: its thresholds' keys or its highest level, and its first plane.
        let mut uses = BTreeMap::<usize, (Vec<i64>, u32, u32)>::new();
        for split in
            trees.iter().flat_map(|tree| (0..tree.n_nodes()).filter_map(|node| tree.split(node)))
        {
            let (thresholds, n_pages, _) = uses.entry(split.feature).or_default();
            match split.rule {
                Rule::Threshold(threshold) => thresholds.push(key::of(threshold)),
                Rule::Levels(levels) => {
                    let last = Some(levels.last().copied().unwrap_or(0))
                        .filter(|last| *last < MOST_LEVELS)?;
                    *n_pages = (*n_pages).max(last / PAGE_LEVELS + 1);
                }
            }
        }
        let mut shallow = Self::default();
        for (&feature, (thresholds, n_pages, first_plane)) in &mut uses {
            *first_plane = 2 * shallow.planes.len() as u32;
            thresholds.sort_unstable();
            thresholds.dedup();
            let finders = thresholds
                .chunks(255)
                .map(|keys| Finder::new(keys.iter().copied().map(key::value)));
            let planes = finders
                .map(|finder| Planes::Ranks(finder.into()))
                .chain((0..*n_pages).map(Planes::Page));
            shallow.planes.extend(planes.map(|planes| (feature, planes)));
        }
        for tree in trees {
            let (mut tests, first_value) = (Vec::new(), shallow.values.len());
            let views: Vec<_> = tree.preorder().collect();
            let mut n_leaves = 0;
            let count = |view: &NodeView| {
                n_leaves += usize::from(matches!(view, NodeView::Leaf(_)));
                (n_leaves - usize::from(matches!(view, NodeView::Leaf(_)))) as u8
            };
            let leftmost: Vec<_> = views.iter().map(count).collect();
            for (node, view) in views.into_iter().enumerate() {
                let split = match view {
                    NodeView::Split(split) => split,
                    NodeView::Leaf(leaf) => {
                        let Value::Scalar(value) = leaf.value else { return None };
                        shallow.values.push(value);
                        continue;
                    }
                };
                let ((thresholds, _, first_plane), right) =
                    (&uses[&split.feature], tree.children(node)?[1]);
                let (plane, rank, pages) = match split.rule {
                    Rule::Threshold(threshold) => {
                        let place = thresholds.binary_search(&key::of(threshold)).ok()?;
                        (
                            2 * (place / 255) as u32 + u32::from(split.missing_left),
                            (place % 255) as u8,
                            0..0,
                        )
                    }
                    Rule::Levels(levels) => {
                        (0, u8::from(!split.missing_left), shallow.add_pages(&levels))
                    }
                };
                let (leftmost, right) = (leftmost[node], leftmost[right]);
                tests.push(Test { plane: first_plane + plane, rank, leftmost, right, pages });
            }
            shallow.trees.push(ShallowTree { tests, first_value });
        }
        shallow.values.extend([0.0; MOST_LEAVES]);
        Some(shallow)
    }

    fn add_pages(&mut self, levels: &[u32]) -> Range<u32> {
        let (first, last) = (self.pages.len(), levels.last().copied().unwrap_or(0));
        self.pages.resize(first + (last / PAGE_LEVELS) as usize + 1, [0; 16]);
        let bytes = self.pages[first..].as_flattened_mut();
        levels.iter().for_each(|&level| bytes[level as usize / 8] |= 1 << (level % 8));
        first as u32..self.pages.len() as u32
    }
}
