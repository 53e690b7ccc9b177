//! The splitter of trees and forests, which searches each node from its own rows.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::divide::Divider;
use super::problem::{Draws, Problem};
use super::{Splitter, Targets};
use crate::buffer::Buffer;
use crate::data::Sample;
use crate::model::{Builder, Criterion, Entry, Split};
use crate::rng::Rng;
use crate::split::{Choice, LeafLimits, Moments, Points, Search, Thresholds};

/// Up to this many copies in a node, 32-bit sums keep enough precision for a bucketed search.
const MOST_NARROW_COPIES: f64 = (1 << 21) as f64;

/// A range of the sample. Each has its own stream, so the order of growth does not matter.
#[derive(Clone)]
pub(crate) struct Region {
    pub(super) places: Range<usize>,
    rng: Rng,
    tagging: Tagging,
}

/// How a numeric target's amounts were last written into the tags, which children inherit.
#[derive(Clone, Copy)]
struct Tagging {
    scale: f64,
    /// A node with fewer rows than this writes its own.
    least_rows: usize,
}

impl Tagging {
    const NONE: Self = Self { scale: 0.0, least_rows: usize::MAX };

    /// Writes a node's amounts. They serve until the rows are 256 times fewer, unless the node is
    /// so large that each row has few bits.
    #[inline(never)]
    fn new(
        sample: &mut Sample,
        places: Range<usize>,
        (targets, range): (&[f64], f64),
        spare: &mut Buffer<i32>,
    ) -> Self {
        let (rows, len) = (sample.rows(places.clone()), places.len());
        spare.make_room(len);
        let scale = Moments::of(rows, targets).quantise(rows, targets, range, spare);
        sample.tags[places].copy_from_slice(&spare[..len]);
        Self { scale, least_rows: if len > 1 << 17 { len / 2 } else { len / 256 } }
    }
}

pub(crate) struct NodeSplitter<'a, S> {
    pub(super) simd: S,
    pub(super) problem: &'a Problem<'a>,
    pub sample: Sample<'a>,
    limits: LeafLimits,
    is_heavy: bool,
    draws: Draws,
    narrow: (Points<i32>, Search<i32>),
    wide: (Points<i64>, Search<i64>),
    /// If there are any, an exact search shares out each node's features among them.
    pub(super) helpers: Vec<Search<i64>>,
    divider: Divider,
    entries: Vec<Entry>,
}

impl<'a, S: Simd> NodeSplitter<'a, S> {
    pub fn new(simd: S, problem: &'a Problem<'a>) -> Self {
        Self {
            simd,
            problem,
            sample: Sample::default(),
            limits: LeafLimits { rows: problem.min_leaf_rows, weight: 0.0 },
            is_heavy: false,
            draws: problem.draws(),
            narrow: (Points::new(problem.criterion), problem.searcher()),
            wide: (Points::new(problem.criterion), problem.searcher()),
            helpers: Vec::new(),
            divider: Divider::default(),
            entries: Vec::new(),
        }
    }

    /// Starts a tree on the sample.
    pub fn root(&mut self, rng: Rng) -> Region {
        let weight = self.sample.weight();
        self.limits.weight = self.problem.min_leaf_weight_share * weight;
        self.is_heavy = weight > MOST_NARROW_COPIES;
        Region { places: 0..self.sample.len, rng, tagging: Tagging::NONE }
    }

    /// Starts a subtree on a copy of another splitter's region.
    pub(super) fn adopt(&mut self, other: &Self, region: &Region) -> Region {
        self.sample.copy_from(&other.sample, region.places.clone());
        (self.limits, self.is_heavy) = (other.limits, other.is_heavy);
        Region { places: 0..self.sample.len, ..region.clone() }
    }

    #[simd]
    fn choose_wide(&mut self, simd: S, region: &Region) -> Option<Choice> {
        let (rows, (node, search)) = (self.sample.rows(region.places.clone()), &mut self.wide);
        let (problem, draws) = (self.problem, &mut self.draws);
        match &problem.targets {
            Targets::Numbers { values, .. } => node.load_numbers(simd, rows, values, self.limits),
            Targets::Classes { .. } => node.load_classes(simd, rows, self.limits),
            Targets::Vectors(vectors) => {
                let is_poisson = vectors.criterion == Criterion::Poisson;
                node.load_vectors(
                    simd,
                    rows,
                    (&vectors.components, vectors.searched(), is_poisson),
                    self.limits,
                );
            }
        }
        if rows.len > super::subtrees::LEAST_ROWS && !self.helpers.is_empty() {
            let draws = (&mut *draws, region.rng.clone());
            let choice = problem.search_in_parallel(simd, rows, draws, node, &mut self.helpers);
            if choice.is_some() {
                return choice;
            }
        }
        problem.search(simd, rows, (draws, region.rng.clone()), node, search)
    }

    #[simd]
    fn choose_narrow(&mut self, simd: S, region: &mut Region) -> Option<Choice> {
        let (places, tagging) = (region.places.clone(), &mut region.tagging);
        let (sample, (node, search)) = (&mut self.sample, &mut self.narrow);
        loop {
            let mut is_inherited = false;
            if let Targets::Numbers { values, range, .. } = &self.problem.targets {
                is_inherited = places.len() >= tagging.least_rows;
                if !is_inherited {
                    *tagging = Tagging::new(
                        sample,
                        places.clone(),
                        (values, *range),
                        &mut self.divider.spare,
                    );
                }
                node.load_tagged(simd, sample.rows(places.clone()), tagging.scale, self.limits);
            } else {
                node.load_classes(simd, sample.rows(places.clone()), self.limits);
            }
            let draws = (&mut self.draws, region.rng.clone());
            let choice =
                self.problem.search(simd, sample.rows(places.clone()), draws, node, search)?;
            if !is_inherited || node.resolves(choice.gain) {
                return Some(choice);
            }
            *tagging = Tagging::NONE;
        }
    }

    #[simd]
    fn divide_with(&mut self, simd: S, region: Region, choice: Choice) -> (Split, [Region; 2]) {
        let Region { places: Range { start, end }, rng, tagging } = region;
        let Problem { ref table, features, thresholds, .. } = *self.problem;
        let (rows, is_random) =
            (self.sample.rows(start..end).ids(simd), thresholds == Thresholds::Random);
        let (split, cut) = self.divider.route(simd, (table, features), rows, &choice, is_random);
        let n_left = self.divider.partition(simd, cut, start..end, self.sample.arrays());
        let [left_rng, right_rng] = rng.fork();
        let left = Region { places: start..start + n_left, rng: left_rng, tagging };
        (split, [left, Region { places: start + n_left..end, rng: right_rng, tagging }])
    }
}

impl<S: Simd> Splitter for NodeSplitter<'_, S> {
    type Region = Region;

    #[inline(always)]
    fn choose(&mut self, region: &mut Region) -> Option<Choice> {
        let (problem, rows) = (self.problem, self.sample.rows(region.places.clone()));
        if !problem.may_split(rows) {
            return None;
        }
        let needs_wide = problem.thresholds == Thresholds::All
            || self.sample.weights.is_some()
            || matches!(problem.targets, Targets::Vectors(_))
            || (self.is_heavy && rows.total_weight() > MOST_NARROW_COPIES);
        let draws = (&mut self.draws, region.rng.clone());
        let mut choice = match (rows.len == 2).then(|| problem.part_pair(rows, draws)) {
            Some(Some(choice)) => choice,
            _ if needs_wide => self.choose_wide(self.simd, region)?,
            _ => self.choose_narrow(self.simd, region)?,
        };
        match &problem.targets {
            Targets::Numbers { unit, .. } => choice.gain = choice.gain * unit * unit,
            Targets::Vectors(vectors) => choice.gain = vectors.loss(choice.gain),
            Targets::Classes { .. } => {}
        }
        Some(choice)
    }

    #[inline(always)]
    fn divide(&mut self, region: Region, choice: Choice) -> (Split, [Region; 2]) {
        self.divide_with(self.simd, region, choice)
    }

    #[inline(always)]
    fn leaf(&mut self, region: Region, builder: &mut Builder) {
        builder.leaf(self.problem.targets.leaf(self.sample.rows(region.places), &mut self.entries));
    }
}
