//! A node's targets and weights as integers, scaled afresh in each node to keep their precision.

use std::ops::Range;

use super::Fixed;
use crate::math::{power_of_two_below, round};
use crate::model::Criterion;
use crate::simd::make_room;

/// The rows in a node.
#[derive(Clone, Copy)]
pub(crate) struct Rows<'a> {
    pub ids: &'a [u32],
    /// How often each of `ids` counts, unless there are `weights`.
    pub copies: &'a [u32],
    /// Weights that are not small whole numbers, for every row of the table.
    pub weights: Option<&'a [f64]>,
}

impl Rows<'_> {
    #[inline(always)]
    pub fn weight(&self, place: usize) -> f64 {
        match self.weights {
            Some(weights) => weights[self.ids[place] as usize],
            None => self.copies[place].into(),
        }
    }

    #[inline(always)]
    pub fn total_weight(&self, places: Range<usize>) -> f64 {
        match self.weights {
            Some(_) => places.map(|place| self.weight(place)).sum(),
            None => self.copies[places].iter().sum::<u32>().into(),
        }
    }

    /// Each class that is present, and its places. The rows must be in order of class.
    #[inline(always)]
    pub fn runs(&self, labels: &[u32]) -> impl Iterator<Item = (u32, Range<usize>)> {
        let mut start = 0;
        std::iter::from_fn(move || {
            let rest = &self.ids[start..];
            let class = labels[*rest.first()? as usize];
            let in_class = |row: &u32| labels[*row as usize] == class;
            let len =
                if in_class(rest.last()?) { rest.len() } else { rest.partition_point(in_class) };
            start += len;
            Some((class, start - len..start))
        })
    }
}

/// The weight, mean and sum of squared deviations of a numeric target.
#[derive(Clone, Copy)]
pub(crate) struct Moments {
    pub weight: f64,
    pub mean: f64,
    pub squares: f64,
}

impl Moments {
    /// Calls `seen` with each row's place and target.
    #[inline(always)]
    pub fn of(rows: Rows, targets: &[f64], mut seen: impl FnMut(usize, f64)) -> Self {
        // Measuring from one of the values cancels any offset, and keeps a pure mean exact.
        let origin = targets[rows.ids[0] as usize];
        let (mut weight, mut sum, mut squares) = (0.0, 0.0, 0.0);
        for (place, &row) in rows.ids.iter().enumerate() {
            let (target, row_weight) = (targets[row as usize], rows.weight(place));
            seen(place, target);
            weight += row_weight;
            sum += row_weight * (target - origin);
            squares += row_weight * (target - origin) * (target - origin);
        }
        let shift = sum / weight;
        Self { weight, mean: origin + shift, squares: (squares - sum * shift).max(0.0) }
    }
}

/// The least that each child of a split must get.
#[derive(Clone, Copy)]
pub(crate) struct LeafLimits {
    pub rows: usize,
    pub weight: f64,
}

/// Amounts on a run of points, which are summed to the left of each cut.
#[derive(Clone)]
pub(super) struct Channel<F> {
    pub points: Range<usize>,
    /// Which of the [`Points::layers`] holds them.
    pub layer: usize,
    pub total: F,
}

pub(super) const WEIGHTS: usize = 0;
pub(super) const SUMS: usize = 1;
const COUNTS: usize = 2;

/// How a node's channels are scored.
#[derive(Clone, Copy)]
pub(super) struct Scoring<F> {
    /// For squared error the channels are weight and target sum; otherwise one for each class.
    pub criterion: Criterion,
    /// How many of those there are. One more counts rows, if `min_rows` is over one.
    pub n_statistics: usize,
    pub weight: F,
    pub min_weight: F,
    pub min_rows: F,
    /// Turns a candidate's score into the fall in weight × impurity.
    pub unit: f64,
    /// Scores that differ by no more are tied.
    pub tie: f64,
}

/// A node's rows, or for a sparse column fewer points that stand for them.
pub(crate) struct Points<F> {
    pub(super) len: usize,
    /// Weights, weighted targets and row counts, each with an amount for each point.
    pub(super) layers: [Vec<F>; 3],
    pub(super) channels: Vec<Channel<F>>,
    pub(super) scoring: Scoring<F>,
    targets: Vec<f64>,
}

impl<F: Fixed> Points<F> {
    pub fn new(criterion: Criterion) -> Self {
        let zero = F::default();
        let (weight, min_weight, min_rows) = (zero, zero, zero);
        let scoring = Scoring {
            criterion,
            n_statistics: 0,
            weight,
            min_weight,
            min_rows,
            unit: 0.0,
            tie: 0.0,
        };
        let (layers, channels, targets) = Default::default();
        Self { len: 0, layers, channels, scoring, targets }
    }

    #[inline(always)]
    pub(super) fn amounts(&self, channel: &Channel<F>) -> &[F] {
        &self.layers[channel.layer][channel.points.clone()]
    }

    /// `targets` must be under 2 in magnitude, so that their squares stay finite.
    #[inline(always)]
    pub fn load_numbers(&mut self, rows: Rows, targets: &[f64], limits: LeafLimits) {
        let len = rows.ids.len();
        make_room(&mut self.targets, len);
        make_room(&mut self.layers[SUMS], len);
        let gathered = &mut self.targets[..len];
        let moments = Moments::of(rows, targets, |place, target| gathered[place] = target);
        let weight_scale = self.load_weights(rows, limits);

        // By Cauchy and Schwarz, the weighted deviations add up to at most this.
        let bound = moments.weight.sqrt() * moments.squares.sqrt();
        let scale = power_of_two_below(F::BUDGET / bound);
        // With the centre on the grid, whole-numbered targets give exact amounts and exact ties.
        let centre = moments.mean * scale;
        let centre = if centre.abs() < 1e15 { round(centre) as f64 / scale } else { moments.mean };
        let amounts = self.layers[SUMS][..len].iter_mut().zip(&self.targets);
        let amount = |weight: f64, target: f64| F::wrap(round(weight * (target - centre) * scale));
        match rows.weights {
            None => amounts.zip(rows.copies).for_each(|((sum, &target), &copies)| {
                *sum = amount((copies as i32).into(), target);
            }),
            Some(weights) => amounts.zip(rows.ids).for_each(|((sum, &target), &row)| {
                *sum = amount(weights[row as usize], target);
            }),
        }
        self.add_channel(0..len, WEIGHTS);
        self.add_channel(0..len, SUMS);
        let weight = self.channels[0].total;
        let unit = weight_scale / scale / scale / weight.as_() as f64;
        self.close(weight, unit, moments.squares, limits);
    }

    /// The rows must be in order of class.
    #[inline(always)]
    pub fn load_classes(&mut self, rows: Rows, labels: &[u32], limits: LeafLimits) {
        let weight_scale = self.load_weights(rows, limits);
        for (_, places) in rows.runs(labels) {
            self.add_channel(places, WEIGHTS);
        }
        let weight = self.channels.iter().fold(F::default(), |sum, class| sum + class.total);
        let total = weight.as_() as f64;
        let unit = match (self.scoring.criterion, self.channels.len()) {
            (Criterion::Entropy, _) => total / std::f64::consts::LN_2,
            (Criterion::Misclassification, _) => 1.0,
            // Two classes are scored by one channel, since the other would add the same.
            (_, 2) => 2.0 / total,
            _ => 1.0 / total,
        };
        self.close(weight, unit / weight_scale, total / weight_scale, limits);
    }

    /// Returns how many units a weight of one has become.
    #[inline(always)]
    fn load_weights(&mut self, rows: Rows, limits: LeafLimits) -> f64 {
        self.len = rows.ids.len();
        self.channels.clear();
        make_room(&mut self.layers[WEIGHTS], self.len);
        let amounts = self.layers[WEIGHTS].iter_mut();
        let mut scale = 1.0;
        if let Some(weights) = rows.weights {
            scale = power_of_two_below(F::BUDGET / rows.total_weight(0..self.len));
            let units = |row: u32| F::wrap(round(weights[row as usize] * scale).max(1));
            amounts.zip(rows.ids).for_each(|(amount, &row)| *amount = units(row));
        } else {
            amounts.zip(rows.copies).for_each(|(amount, &copies)| *amount = (copies as i32).into());
        }
        // Rounding must not cost a child that is exactly at the limit its place.
        let least = limits.weight * scale * (1.0 - 1e-12);
        self.scoring.min_weight = F::wrap(least as i64 + 1);
        scale
    }

    #[inline(always)]
    fn add_channel(&mut self, points: Range<usize>, layer: usize) {
        let total = self.layers[layer][points.clone()].iter().fold(F::default(), |a, &b| a + b);
        self.channels.push(Channel { points, layer, total });
    }

    #[inline(always)]
    fn close(&mut self, weight: F, unit: f64, impurity: f64, limits: LeafLimits) {
        let (n_statistics, min_rows) = (self.channels.len(), F::wrap(limits.rows as i64));
        let tie = if F::TIE > 0.0 { F::TIE * impurity / unit } else { 0.0 };
        self.scoring = Scoring { n_statistics, weight, min_rows, unit, tie, ..self.scoring };
        if limits.rows > 1 {
            make_room(&mut self.layers[COUNTS], self.len);
            self.layers[COUNTS][..self.len].fill(1.into());
            self.add_channel(0..self.len, COUNTS);
        }
    }

    /// Becomes `all`, with the points that are not among `others` (place and code, by place) merged
    /// into one for each class. The codes of the new points go into `codes`.
    pub(super) fn condense(
        &mut self,
        all: &Self,
        common: i32,
        mut others: &[(usize, i32)],
        codes: &mut [i32],
    ) {
        let counted = all.channels.len() > all.scoring.n_statistics;
        let by_class = all.scoring.criterion != Criterion::SquaredError;
        self.layers.iter_mut().for_each(Vec::clear);
        self.channels.clone_from(&all.channels);
        (self.len, self.scoring) = (0, all.scoring);
        for run in 0..if by_class { all.scoring.n_statistics } else { 1 } {
            let Channel { points, total, .. } = &all.channels[run];
            let n_kept = others.partition_point(|(place, _)| *place < points.end);
            let (kept, later) = others.split_at(n_kept);
            let merged = (n_kept < points.len()).then_some(common);
            let totals = [
                Some(*total),
                (!by_class).then(|| all.channels[1].total),
                counted.then(|| F::wrap(points.len() as i64)),
            ];
            for (layer, total) in totals.into_iter().enumerate() {
                let Some(mut rest) = total else { continue };
                for &(place, _) in kept {
                    self.layers[layer].push(all.layers[layer][place]);
                    rest -= all.layers[layer][place];
                }
                self.layers[layer].extend(merged.map(|_| rest));
            }
            let start = self.len;
            for code in kept.iter().map(|&(_, code)| code).chain(merged) {
                codes[self.len] = code;
                self.len += 1;
            }
            self.channels[run].points = start..self.len;
            others = later;
        }
        let whole = self.channels.iter_mut().filter(|channel| channel.layer != WEIGHTS);
        whole.for_each(|channel| channel.points = 0..self.len);
    }
}
