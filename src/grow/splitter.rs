//! The splitter of trees and forests, which searches each node from its own rows.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::partition::{neighbours, partition};
use super::{Sample, Splitter};
use crate::Progress;
use crate::data::{Features, Table};
use crate::model::{Builder, Criterion, Entry, Leaf, Rule, Split, Value};
use crate::rng::{Rng, Urn};
use crate::simd::{make_room, store};
use crate::split::{Choice, Fixed, LeafLimits, Moments, Points, Rows, Search, Test, Thresholds};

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
}

pub(crate) struct NodeSplitter<'a, S> {
    simd: S,
    problem: &'a Problem<'a>,
    pub sample: Sample<'a>,
    limits: LeafLimits,
    is_heavy: bool,
    urn: Urn,
    narrow: (Points<i32>, Search<i32>),
    wide: (Points<i64>, Search<i64>),
    codes: Vec<i32>,
    spares: [Vec<u32>; 2],
    is_listed: Vec<bool>,
    entries: Vec<Entry>,
}

impl<'a, S: Simd> NodeSplitter<'a, S> {
    pub fn new(simd: S, problem: &'a Problem<'a>) -> Self {
        let Problem { criterion, thresholds, .. } = *problem;
        let (sample, codes, spares, is_listed, entries) = Default::default();
        Self {
            simd,
            problem,
            sample,
            limits: LeafLimits { rows: problem.min_leaf_rows, weight: 0.0 },
            is_heavy: false,
            urn: Urn::new(problem.table.columns.len()),
            narrow: (Points::new(criterion), Search::new(criterion, thresholds)),
            wide: (Points::new(criterion), Search::new(criterion, thresholds)),
            codes,
            spares,
            is_listed,
            entries,
        }
    }

    /// Starts a tree on the sample.
    pub fn root(&mut self, rng: Rng) -> Region {
        let (len, weight) = (self.sample.len, self.sample.weight());
        self.limits.weight = self.problem.min_leaf_weight_share * weight;
        self.is_heavy = weight > MOST_NARROW_COPIES;
        make_room(&mut self.codes, len);
        self.spares.iter_mut().for_each(|spare| make_room(spare, len));
        Region { places: 0..len, rng }
    }

    #[simd]
    fn divide_with(&mut self, simd: S, region: Region, choice: Choice) -> (Split, [Region; 2]) {
        let Choice { feature, test, missing_left, .. } = choice;
        let (table, Range { start, end }) = (&self.problem.table, region.places);
        let (column, len) = (&table.columns[feature], end - start);
        let (ids, codes) = (&mut self.sample.ids[start..], &mut self.codes[..]);
        table.codes(column, len).gather(&ids[..len], codes);
        let (rule, cut) = match test {
            Test::Cut(cut) => {
                if column.has_gaps && missing_left {
                    let gap = column.gap();
                    codes[..len].iter_mut().for_each(|c| *c = if *c == gap { -1 } else { *c });
                }
                let places = neighbours(simd, codes, len, cut);
                let rows = places.map(|place| table.source_row(ids[place]));
                let [below, above] = places.map(|place| f64::from(codes[place]));
                let share = match self.problem.thresholds {
                    Thresholds::Random => (f64::from(cut) + 0.5 - below) / (above - below),
                    _ => 0.5,
                };
                (
                    Rule::Threshold(threshold(self.problem.features.values(rows, feature), share)),
                    cut,
                )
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
        store(S::i32s::splat(simd, i32::MAX), codes, len);
        let arrays = [ids, &mut self.sample.copies[start..]];
        let spares = self.spares.each_mut().map(|spare| &mut spare[..]);
        let middle = start + partition(simd, (codes, cut), len, arrays, spares);
        let left = Region { places: start..middle, rng: region.rng.child(0) };
        let right = Region { places: middle..end, rng: region.rng.child(1) };
        (Split { feature, rule, missing_left }, [left, right])
    }
}

impl<S: Simd> Splitter for NodeSplitter<'_, S> {
    type Region = Region;

    #[inline]
    fn choose(&mut self, region: &mut Region) -> Option<Choice> {
        let Self { simd, problem, limits, .. } = *self;
        let rows = self.sample.rows(region.places.clone());
        if rows.ids.len() < problem.min_rows_to_split || problem.is_pure(rows.ids) {
            return None;
        }
        let needs_wide = problem.thresholds == Thresholds::All
            || rows.weights.is_some()
            || (self.is_heavy && rows.total_weight(0..rows.ids.len()) > MOST_NARROW_COPIES);
        let draws = (&mut self.urn, region.rng.clone());
        if needs_wide {
            problem.search(simd, rows, limits, draws, &mut self.wide)
        } else {
            problem.search(simd, rows, limits, draws, &mut self.narrow)
        }
    }

    #[inline]
    fn divide(&mut self, region: Region, choice: Choice) -> (Split, [Region; 2]) {
        self.divide_with(self.simd, region, choice)
    }

    #[inline]
    fn leaf(&mut self, region: Region, builder: &mut Builder) {
        let rows = self.sample.rows(region.places);
        let n_rows = rows.ids.len() as u32;
        match &self.problem.targets {
            Targets::Numbers { values, unit } => {
                let Moments { weight, mean, squares } = Moments::of(rows, values, |_, _| ());
                let (value, variance) =
                    (Value::Scalar(mean * unit), squares / weight * unit * unit);
                builder.leaf(Leaf { value, n_rows, weight, variance });
            }
            Targets::Classes { labels, n_classes } => {
                let entry = |(index, places)| Entry { index, value: rows.total_weight(places) };
                let entries = &mut self.entries;
                entries.clear();
                entries.extend(rows.runs(labels).map(entry));
                let weight: f64 = entries.iter().map(|entry| entry.value).sum();
                entries.iter_mut().for_each(|entry| entry.value /= weight);
                let value = match entries[..] {
                    [.., last] if *n_classes == 2 => {
                        Value::Scalar(last.value * f64::from(last.index))
                    }
                    _ => Value::Vector(entries),
                };
                builder.leaf(Leaf { value, n_rows, weight, variance: 0.0 });
            }
        }
    }
}

impl Problem<'_> {
    #[inline(always)]
    fn is_pure(&self, rows: &[u32]) -> bool {
        let (first, last) = (rows[0] as usize, rows[rows.len() - 1] as usize);
        match &self.targets {
            Targets::Numbers { values, .. } => {
                rows[1..].iter().all(|&row| values[row as usize] == values[first])
            }
            Targets::Classes { labels, .. } => labels[first] == labels[last],
        }
    }

    #[simd]
    fn search<S: Simd, F: Fixed>(
        &self,
        simd: S,
        rows: Rows,
        limits: LeafLimits,
        draws: (&mut Urn, Rng),
        buffers: &mut (Points<F>, Search<F>),
    ) -> Option<Choice> {
        let ((urn, mut rng), (node, search)) = (draws, buffers);
        let mut unit = 1.0;
        match &self.targets {
            Targets::Numbers { values, unit: target_unit } => {
                node.load_numbers(rows, values, limits);
                unit = *target_unit;
            }
            Targets::Classes { labels, .. } => node.load_classes(rows, labels, limits),
        }
        let n_features = self.table.columns.len();
        // All splits of two rows are equally good.
        let enough = if rows.ids.len() == 2 { 1 } else { self.n_drawn.unwrap_or(n_features) };
        search.start(node);
        urn.refill();
        // As in scikit-learn, constant features count, but the draws go on until a split is found.
        for tried in 0..n_features {
            let feature = if self.n_drawn.is_some() { urn.draw(&mut rng) } else { tried };
            search.offer(simd, (&self.table, rows.ids, node), feature, &mut rng);
            if (tried + 1 >= enough || self.progress.is_cancelled()) && search.has_split(simd, node)
            {
                break;
            }
        }
        let choice = search.choice(&self.table, node).filter(|_| !self.progress.is_cancelled())?;
        Some(Choice { gain: choice.gain * unit * unit, ..choice })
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
