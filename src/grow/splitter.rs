//! The splitter of trees and forests, which searches each node from its own rows.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::Splitter;
use super::partition::{find, neighbours, partition};
use crate::Progress;
use crate::buffer::{Buffer, steps};
use crate::data::{Features, Rows, Sample, Table, Varying};
use crate::model::{Builder, Criterion, Entry, Leaf, Rule, Split, Value};
use crate::rng::{Rng, Urn};
use crate::split::{Choice, Fixed, LeafLimits, Moments, Points, Search, Test, Thresholds};

/// Up to this many copies in a node, 32-bit sums keep enough precision for a bucketed search.
const MOST_NARROW_COPIES: f64 = (1 << 21) as f64;

/// A target for each row of a table.
pub(crate) enum Targets {
    /// `values`, which are under 2 in magnitude, times `unit`, a power of two.
    Numbers {
        values: Vec<f64>,
        unit: f64,
    },
    Classes {
        labels: Vec<u32>,
        n_classes: usize,
    },
}

/// What all trees of a fit share.
pub(crate) struct Problem<'a> {
    pub features: &'a Features<'a>,
    pub table: Table,
    pub targets: Targets,
    pub criterion: Criterion,
    pub thresholds: Thresholds,
    /// How many features are drawn for each node. With `None`, all are tried in their own order.
    pub n_drawn: Option<usize>,
    pub min_rows_to_split: usize,
    pub min_leaf_rows: usize,
    pub min_leaf_weight_share: f64,
    pub progress: &'a Progress,
}

/// A range of the sample. Each has its own stream, so the order of growth does not matter.
pub(crate) struct Region {
    places: Range<usize>,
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

pub(crate) struct NodeSplitter<'a, S> {
    simd: S,
    problem: &'a Problem<'a>,
    pub sample: Sample<'a>,
    limits: LeafLimits,
    is_heavy: bool,
    draws: Draws,
    narrow: (Points<i32>, Search<i32>),
    wide: (Points<i64>, Search<i64>),
    codes: Buffer<i32>,
    spare: Buffer<i32>,
    is_listed: Vec<bool>,
    entries: Vec<Entry>,
}

struct Draws {
    urn: Urn,
    varying: Varying,
}

impl<'a, S: Simd> NodeSplitter<'a, S> {
    pub fn new(simd: S, problem: &'a Problem<'a>) -> Self {
        let Problem { criterion, thresholds, .. } = *problem;
        let (sample, codes, spare, is_listed, entries) = Default::default();
        let n_features = problem.table.columns.len();
        Self {
            simd,
            problem,
            sample,
            limits: LeafLimits { rows: problem.min_leaf_rows, weight: 0.0 },
            is_heavy: false,
            draws: Draws { urn: Urn::new(n_features), varying: Varying::default() },
            narrow: (Points::new(criterion), Search::new(criterion, thresholds)),
            wide: (Points::new(criterion), Search::new(criterion, thresholds)),
            codes,
            spare,
            is_listed,
            entries,
        }
    }

    /// Starts a tree on the sample.
    pub fn root(&mut self, rng: Rng) -> Region {
        let (len, weight) = (self.sample.len, self.sample.weight());
        self.limits.weight = self.problem.min_leaf_weight_share * weight;
        self.is_heavy = weight > MOST_NARROW_COPIES;
        self.codes.make_room(len);
        self.spare.make_room(len);
        Region { places: 0..len, rng, tagging: Tagging { scale: 0.0, least_rows: usize::MAX } }
    }

    /// A third of a regression tree's splits part two rows, and any feature that tells them apart
    /// is best. `None` leaves the rare cases to the full search, which would make the same choice.
    #[inline(always)]
    fn choose_for_pair(&mut self, region: &Region) -> Option<Choice> {
        let Problem { table, targets: Targets::Numbers { values, unit }, .. } = self.problem else {
            return None;
        };
        if self.limits.weight > 0.0 || self.problem.thresholds == Thresholds::Random {
            return None;
        }
        let (rows, mut rng) = (self.sample.rows(region.places.clone()), region.rng.clone());
        self.draws.urn.refill();
        for tried in 0..table.columns.len() {
            let feature = self.problem.next_feature(tried, &mut self.draws.urn, &mut rng);
            let column = &table.columns[feature];
            let [first, second] = [0, 1].map(|place| table.codes(column, 2).get(rows.id(place)));
            if first == second {
                continue;
            }
            if column.levels.is_some() || first.max(second) == column.gap() {
                return None;
            }
            let low = usize::from(second < first);
            let (left, right) = (rows.weight(low), rows.weight(1 - low));
            let step = (values[rows.id(0)] - values[rows.id(1)]) * unit;
            let gain = left / (left + right) * right * step * step;
            let test = Test::Cut(first.min(second));
            return Some(Choice { gain, feature, test, missing_left: left > right });
        }
        None
    }

    #[simd]
    fn choose_wide(&mut self, simd: S, region: &Region) -> Option<Choice> {
        let (rows, (node, search)) = (self.sample.rows(region.places.clone()), &mut self.wide);
        match &self.problem.targets {
            Targets::Numbers { values, .. } => node.load_numbers(simd, rows, values, self.limits),
            Targets::Classes { .. } => node.load_classes(simd, rows, self.limits),
        }
        self.problem.search(simd, rows, (&mut self.draws, region.rng.clone()), node, search)
    }

    #[simd]
    fn choose_narrow(&mut self, simd: S, region: &mut Region) -> Option<Choice> {
        let (places, tagging) = (region.places.clone(), &mut region.tagging);
        loop {
            let (node, search) = &mut self.narrow;
            let mut is_inherited = false;
            if let Targets::Numbers { values, .. } = &self.problem.targets {
                is_inherited = places.len() >= tagging.least_rows;
                if !is_inherited {
                    *tagging = tag(&mut self.sample, places.clone(), values, &mut self.spare);
                }
                node.load_tagged(
                    simd,
                    self.sample.rows(places.clone()),
                    tagging.scale,
                    self.limits,
                );
            } else {
                node.load_classes(simd, self.sample.rows(places.clone()), self.limits);
            }
            let (rows, draws) =
                (self.sample.rows(places.clone()), (&mut self.draws, region.rng.clone()));
            let choice = self.problem.search(simd, rows, draws, node, search)?;
            if !is_inherited || node.resolves(choice.gain) {
                return Some(choice);
            }
            tagging.least_rows = usize::MAX;
        }
    }

    #[simd]
    fn divide_with(&mut self, simd: S, region: Region, choice: Choice) -> (Split, [Region; 2]) {
        let Choice { feature, test, missing_left, .. } = choice;
        let (table, rows) = (&self.problem.table, self.sample.rows(region.places));
        let (column, codes, Rows { start, len, .. }) =
            (&table.columns[feature], &mut self.codes, rows);
        table.codes(column, len).gather(rows.ids(simd), codes);
        let (rule, cut) = match test {
            Test::Cut(cut) => {
                if column.has_gaps && missing_left {
                    let gap = column.gap();
                    codes[..len].iter_mut().for_each(|c| *c = if *c == gap { -1 } else { *c });
                }
                let [below, above] = neighbours(simd, codes, len, cut);
                let values = match column.values() {
                    Some(values) => [values[below as usize], values[above as usize]],
                    None => {
                        let places = [find(simd, codes, below), find(simd, codes, above)];
                        let rows = places.map(|place| table.source_row(rows.id(place) as u32));
                        self.problem.features.values(rows, feature)
                    }
                };
                let share = match self.problem.thresholds {
                    Thresholds::Random => (f64::from(cut - below) + 0.5) / f64::from(above - below),
                    _ => 0.5,
                };
                (Rule::Threshold(threshold(values, share)), cut)
            }
            Test::Levels(listed) => {
                let flags = &mut self.is_listed;
                flags.resize(flags.len().max(column.largest as usize + 1), false);
                listed.iter().for_each(|&code| flags[code as usize] = true);
                codes[..len]
                    .iter_mut()
                    .for_each(|c| *c = (flags[*c as usize] == missing_left).into());
                listed.iter().for_each(|&code| flags[code as usize] = false);
                let level_of = column.levels.as_deref().unwrap_or_default();
                let mut levels: Vec<_> = listed.into_iter().map(|c| level_of[c as usize]).collect();
                levels.sort_unstable();
                (Rule::Levels(levels), 0)
            }
        };
        let n_left =
            partition(simd, (codes, cut), (start, len), self.sample.arrays(), &mut self.spare);
        let ([left_rng, right_rng], tagging) = (region.rng.fork(), region.tagging);
        let left = Region { places: start..start + n_left, rng: left_rng, tagging };
        let right = Region { places: start + n_left..start + len, rng: right_rng, tagging };
        (Split { feature, rule, missing_left }, [left, right])
    }
}

/// Writes a node's amounts into its tags. They serve until the rows are 256 times fewer, unless
/// the node is so large that each row has few bits.
#[inline(never)]
fn tag(sample: &mut Sample, places: Range<usize>, targets: &[f64], spare: &mut [i32]) -> Tagging {
    let rows = sample.rows(places.clone());
    let scale = Moments::of(rows, targets).quantise(rows, targets, spare);
    let len = rows.len;
    sample.tags[places].copy_from_slice(&spare[..len]);
    Tagging { scale, least_rows: if len > 1 << 17 { len / 2 } else { len / 256 } }
}

impl<S: Simd> Splitter for NodeSplitter<'_, S> {
    type Region = Region;

    #[inline(always)]
    fn choose(&mut self, region: &mut Region) -> Option<Choice> {
        let (problem, rows) = (self.problem, self.sample.rows(region.places.clone()));
        if rows.len < problem.min_rows_to_split || problem.is_pure(rows) {
            return None;
        }
        let is_heavy = self.is_heavy && rows.total_weight() > MOST_NARROW_COPIES;
        if rows.len == 2
            && let Some(choice) = self.choose_for_pair(region)
        {
            return Some(choice);
        }
        let needs_wide =
            problem.thresholds == Thresholds::All || self.sample.weights.is_some() || is_heavy;
        let mut choice = match needs_wide {
            true => self.choose_wide(self.simd, region),
            false => self.choose_narrow(self.simd, region),
        };
        if let (Some(choice), Targets::Numbers { unit, .. }) = (&mut choice, &problem.targets) {
            choice.gain = choice.gain * unit * unit;
        }
        choice
    }

    #[inline(always)]
    fn divide(&mut self, region: Region, choice: Choice) -> (Split, [Region; 2]) {
        self.divide_with(self.simd, region, choice)
    }

    #[inline(always)]
    fn leaf(&mut self, region: Region, builder: &mut Builder) {
        let rows = self.sample.rows(region.places);
        let (value, weight, variance) = match &self.problem.targets {
            Targets::Numbers { values, unit } => {
                let Moments { weight, mean, squares } = Moments::of(rows, values);
                (Value::Scalar(mean * unit), weight, squares / weight * unit * unit)
            }
            Targets::Classes { n_classes, .. } => {
                let weight = class_shares(rows, &mut self.entries);
                let value = match self.entries[..] {
                    [.., last] if *n_classes == 2 => {
                        Value::Scalar(last.value * f64::from(last.index))
                    }
                    _ => Value::Vector(&self.entries),
                };
                (value, weight, 0.0)
            }
        };
        builder.leaf(Leaf { value, n_rows: rows.len as u32, weight, variance });
    }
}

/// Returns the total weight.
#[inline(always)]
fn class_shares(rows: Rows, shares: &mut Vec<Entry>) -> f64 {
    shares.clear();
    let (mut entry, mut total) = (Entry { index: rows.tag(0) as u32, value: 0.0 }, 0.0);
    for place in steps(rows.len, 1) {
        let index = rows.tag(place) as u32;
        if index != entry.index {
            shares.push(std::mem::replace(&mut entry, Entry { index, value: 0.0 }));
        }
        entry.value += rows.weight(place);
        total += rows.weight(place);
    }
    shares.push(entry);
    steps(shares.len(), 1).for_each(|class| shares[class].value /= total);
    total
}

impl Problem<'_> {
    #[inline(always)]
    fn next_feature(&self, n_tried: usize, urn: &mut Urn, rng: &mut Rng) -> usize {
        if self.n_drawn.is_some() { urn.draw(rng) } else { n_tried }
    }

    #[inline(always)]
    fn is_pure(&self, rows: Rows) -> bool {
        match &self.targets {
            Targets::Numbers { values, .. } => {
                (1..rows.len).all(|place| values[rows.id(place)] == values[rows.id(0)])
            }
            Targets::Classes { .. } => rows.tag(0) == rows.tag(rows.len - 1),
        }
    }

    #[inline(always)]
    fn search<S: Simd, F: Fixed>(
        &self,
        simd: S,
        rows: Rows,
        (draws, mut rng): (&mut Draws, Rng),
        node: &Points<F>,
        search: &mut Search<F>,
    ) -> Option<Choice> {
        let (n_features, ids) = (self.table.columns.len(), rows.ids(simd));
        // All splits of two rows are equally good.
        let enough = if rows.len == 2 { 1 } else { self.n_drawn.unwrap_or(n_features) };
        search.start(node);
        draws.urn.refill();
        self.table.marks.find_varying(ids.as_slice(), enough, &mut draws.varying);
        // As in scikit-learn, constant features count, but the draws go on until a split is found.
        for tried in 0..n_features {
            if self.progress.is_cancelled() {
                return None;
            }
            let feature = self.next_feature(tried, &mut draws.urn, &mut rng);
            if draws.varying.may_vary(feature) {
                search.offer(simd, (&self.table, ids, node), feature, &mut rng);
            }
            if tried + 1 >= enough && search.has_split(simd, node) {
                return search.choice(&self.table, node);
            }
        }
        None
    }
}

/// The threshold at `share` of the way from one value to the next, which may be missing.
#[inline(always)]
fn threshold([low, high]: [f64; 2], share: f64) -> f64 {
    if high.is_nan() {
        return f64::MAX;
    }
    let [low, high] = [low, high].map(|value| value.clamp(f64::MIN, f64::MAX));
    // Scale before adding, so large values cannot overflow. Adjacent floats have nothing between
    // them: take `low`, because rounding up would send `high` left.
    let between = low * (1.0 - share) + high * share;
    if (low..high).contains(&between) { between } else { low }
}
