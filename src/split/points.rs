//! A node's targets and weights as integers, scaled to the node so that they keep their precision.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::{Fixed, Moments};
use crate::buffer::{Buffer, SLACK, steps};
use crate::data::Rows;
use crate::math::{power_of_two_below, round};
use crate::model::Criterion;
use crate::simd::lane_numbers;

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
    /// Which [`Points::layer`] holds them.
    pub layer: usize,
    pub total: F,
}

pub(super) const WEIGHTS: usize = 0;
pub(super) const SUMS: usize = 1;
pub(super) const COUNTS: usize = 2;

/// How a node's channels are scored.
#[derive(Clone, Copy, Default)]
pub(super) struct Scoring<F> {
    /// For numbers the channels are weight and a sum for each target; otherwise one for each class.
    pub criterion: Criterion,
    /// How many of those there are. One more may count rows.
    pub n_statistics: usize,
    pub weight: F,
    pub min_weight: F,
    pub min_rows: F,
    /// How many units a weight of one is, and a weighted deviation of one.
    pub weight_scale: f64,
    pub target_scale: f64,
    /// Scores that differ by no more are tied.
    pub tie: f64,
    /// Added to each child's weight, which `weight` and `min_weight` allow for.
    pub l2: F,
    /// Whether each child needs a positive sum of each target.
    pub needs_positive: bool,
    /// Added to each level's weight when levels are ordered by mean.
    pub level_prior: f64,
    /// Whether the heavier child is the one with more rows, whatever their weight.
    pub heavier_by_rows: bool,
}

/// A node's rows, or for a sparse column fewer points that stand for them.
pub(crate) struct Points<F> {
    pub(super) len: usize,
    /// Weights, weighted targets and row counts, each with an amount for each point.
    pub(super) layers: [Buffer<F>; 3],
    /// The layers of a second and further targets.
    more_layers: Vec<Buffer<F>>,
    pub(super) channels: Vec<Channel<F>>,
    pub(super) scoring: Scoring<F>,
    /// With classes: each point's channel, and all ones unless it is the first in that channel.
    /// They let one loop serve all classes, however few points each has.
    pub(super) channel_of: Buffer<i32>,
    pub(super) continues: Buffer<F>,
}

impl<F: Fixed> Points<F> {
    pub fn new(criterion: Criterion) -> Self {
        let scoring = Scoring { criterion, ..Scoring::default() };
        let (layers, channels, channel_of, continues) = Default::default();
        Self { len: 0, layers, more_layers: Vec::new(), channels, scoring, channel_of, continues }
    }

    #[inline(always)]
    pub(super) fn by_class(&self) -> bool {
        self.scoring.criterion.is_for_classes()
    }

    #[inline(always)]
    pub(super) fn counts_rows(&self) -> bool {
        self.channels.len() > self.scoring.n_statistics
    }

    #[inline(always)]
    pub(super) fn amounts(&self, channel: &Channel<F>) -> &[F] {
        &self.layer(channel.layer)[channel.points.clone()]
    }

    #[inline(always)]
    pub(super) fn layer(&self, layer: usize) -> &Buffer<F> {
        self.layers.get(layer).unwrap_or_else(|| &self.more_layers[layer - self.layers.len()])
    }

    /// The first channel after those of the classes, or after weight and one target. Each from there
    /// on covers all points.
    #[inline(always)]
    pub(super) fn first_further(&self) -> usize {
        if self.by_class() { self.scoring.n_statistics } else { 2 }
    }

    /// Whether only the kernels that gather a code for each row can search it.
    #[inline(always)]
    pub(super) fn needs_each_row(&self) -> bool {
        self.scoring.criterion == Criterion::AbsoluteError
    }

    /// Gives a point its amount in each layer.
    #[inline(always)]
    pub(super) fn set(&mut self, point: usize, amounts: [F; 3]) {
        self.layers
            .iter_mut()
            .zip(amounts)
            .for_each(|(layer, amount)| *layer.at_mut(point) = amount);
    }

    /// Takes a numeric target's amounts from the rows' tags, which are at `scale`.
    #[inline(always)]
    pub fn load_tagged<S: Simd>(&mut self, simd: S, rows: Rows, scale: f64, limits: LeafLimits) {
        self.load_weights(simd, rows, limits);
        for start in steps(rows.len, F::lanes(simd)) {
            self.layers[SUMS].store(start, F::widen(simd, &rows.sample.tags, rows.start + start));
        }
        self.add_number_channels(simd, scale, 0.0);
    }

    #[inline(always)]
    pub fn load_numbers<S: Simd>(
        &mut self,
        simd: S,
        rows: Rows,
        targets: &[f64],
        limits: LeafLimits,
    ) {
        self.load_weights(simd, rows, limits);
        let moments = Moments::of(rows, targets);
        let scale = moments.quantise(rows, targets, 1.0, &mut self.layers[SUMS]);
        self.add_number_channels(simd, scale, moments.squares);
    }

    /// For any number of targets, each under 2 in magnitude, and any numeric criterion.
    #[inline(never)]
    pub fn load_vectors<S: Simd>(
        &mut self,
        simd: S,
        rows: Rows,
        (targets, criterion, needs_positive): (&[Vec<f64>], Criterion, bool),
        limits: LeafLimits,
    ) {
        self.load_weights(simd, rows, limits);
        self.more_layers.resize_with(targets.len() - 1, Buffer::default);
        self.more_layers.iter_mut().for_each(|layer| layer.make_room(rows.len));
        let moments: Vec<_> = targets.iter().map(|targets| Moments::of(rows, targets)).collect();
        // Deviance needs the values themselves, and the other criteria only their deviations.
        let centred =
            |m: &Moments| if criterion == Criterion::Poisson { m.about_zero() } else { *m };
        let scale = moments.iter().map(|m| centred(m).scale::<F>(1.0)).fold(f64::MAX, f64::min);
        let total =
            |amounts: &[F]| amounts[..rows.len].iter().fold(F::default(), |sum, &a| sum + a);
        self.scoring.weight = total(&self.layers[WEIGHTS]);
        self.channels.push(Channel {
            points: 0..rows.len,
            layer: WEIGHTS,
            total: self.scoring.weight,
        });
        let layers = std::iter::once((SUMS, &mut self.layers[SUMS]))
            .chain((COUNTS + 1..).zip(&mut self.more_layers));
        for ((layer, amounts), (targets, moments)) in layers.zip(targets.iter().zip(&moments)) {
            centred(moments).write(rows, targets, scale, amounts);
            self.channels.push(Channel { points: 0..rows.len, layer, total: total(amounts) });
        }
        self.scoring = Scoring { criterion, target_scale: scale, needs_positive, ..self.scoring };
        let size = |m: &Moments| {
            if criterion == Criterion::SquaredError { m.squares } else { centred(m).bound() }
        };
        self.close(moments.iter().map(size).sum());
    }

    #[inline(always)]
    fn add_number_channels<S: Simd>(&mut self, simd: S, target_scale: f64, impurity: f64) {
        self.scoring.target_scale = target_scale;
        let zero = F::splat(simd, F::default());
        let mut totals = [zero; 2];
        for start in steps(self.len, F::lanes(simd)) {
            let remaining = F::from((self.len - start) as i32);
            let within = lane_numbers::<S, F::Ints<S>>(simd).simd_lt(remaining);
            for layer in [WEIGHTS, SUMS] {
                totals[layer] += within.select(self.layers[layer].load(simd, start), zero);
            }
        }
        for layer in [WEIGHTS, SUMS] {
            let total = totals[layer].reduce_sum();
            self.channels.push(Channel { points: 0..self.len, layer, total });
        }
        self.scoring.weight = self.channels[WEIGHTS].total;
        self.close(impurity);
    }

    /// The rows' tags are their classes, in order.
    #[inline(always)]
    pub fn load_classes<S: Simd>(&mut self, simd: S, rows: Rows, limits: LeafLimits) {
        self.load_weights(simd, rows, limits);
        let (zero, lanes) = (F::splat(simd, F::default()), F::lanes(simd));
        let (mut end, mut weight) = (0, F::default());
        while end < rows.len {
            let (start, class, mut sums) = (end, F::from(rows.tag(end)), zero);
            loop {
                let remaining = F::from((rows.len - end) as i32);
                let in_class = F::widen(simd, &rows.sample.tags, rows.start + end).simd_eq(class)
                    & lane_numbers::<S, F::Ints<S>>(simd).simd_lt(remaining);
                sums += in_class.select(self.layers[WEIGHTS].load(simd, end), zero);
                self.mark_class(simd, end, self.channels.len());
                // A branch, not a count, so that the next load need not wait for this one.
                if !in_class.all_true() {
                    end += in_class.to_bitmask().count_ones() as usize;
                    break;
                }
                end += lanes;
            }
            *self.continues.at_mut(start) = F::default();
            let total = sums.reduce_sum();
            self.channels.push(Channel { points: start..end, layer: WEIGHTS, total });
            weight += total;
        }
        self.scoring.weight = weight;
        self.close(weight.as_() as f64 / self.scoring.weight_scale);
    }

    /// Marks a vector of points. Classes must be marked in order, since each writes past its end.
    #[inline(always)]
    fn mark_class<S: Simd>(&mut self, simd: S, start: usize, channel: usize) {
        self.channel_of.store(start, S::i32s::splat(simd, channel as i32));
        self.continues.store(start, F::splat(simd, (-1).into()));
    }

    #[inline(always)]
    pub(super) fn make_room(&mut self, len: usize) {
        if len + 2 * SLACK >= self.continues.len() {
            self.layers.iter_mut().for_each(|layer| layer.make_room(len));
            self.channel_of.make_room(len);
            self.continues.make_room(len);
        }
    }

    #[inline(always)]
    fn load_weights<S: Simd>(&mut self, simd: S, rows: Rows, limits: LeafLimits) {
        self.make_room(rows.len);
        self.len = rows.len;
        self.channels.clear();
        let mut scale = 1.0;
        if rows.sample.weights.is_some() {
            scale = power_of_two_below(F::BUDGET / rows.total_weight());
            for (place, amount) in self.layers[WEIGHTS][..rows.len].iter_mut().enumerate() {
                *amount = F::wrap(round(rows.weight(place) * scale).max(1));
            }
        } else {
            for start in steps(rows.len, F::lanes(simd)) {
                let copies = F::widen(simd, &rows.sample.copies, rows.start + start);
                self.layers[WEIGHTS].store(start, copies);
            }
        }
        // Rounding must not cost a child that is exactly at the limit its place.
        let slack = if rows.sample.weights.is_some() { 1e-12 } else { f64::EPSILON / 2.0 };
        let least =
            if limits.weight > 0.0 { (limits.weight * scale * (1.0 - slack)) as i64 } else { 0 };
        self.scoring.weight_scale = scale;
        self.scoring.min_weight = F::wrap(least + 1);
        self.scoring.min_rows = F::wrap(limits.rows as i64);
    }

    #[inline(always)]
    fn close(&mut self, impurity: f64) {
        self.scoring.n_statistics = self.channels.len();
        if F::TIE > 0.0 {
            self.scoring.tie = F::TIE * impurity / self.gain(1.0);
        }
        if self.scoring.min_rows > 1.into() {
            self.layers[COUNTS][..self.len].fill(1.into());
            let total = F::wrap(self.len as i64);
            self.channels.push(Channel { points: 0..self.len, layer: COUNTS, total });
        }
    }

    /// A candidate's score as the fall in weight × impurity.
    #[inline(always)]
    pub(super) fn gain(&self, score: f64) -> f64 {
        let Scoring { criterion, n_statistics, weight_scale, target_scale, .. } = self.scoring;
        let weight = self.scoring.weight.as_() as f64;
        match criterion {
            Criterion::SquaredError => {
                score / target_scale * weight_scale / (target_scale * weight)
            }
            // Two classes are scored by one channel, since the other would add the same.
            Criterion::Gini if n_statistics == 2 => 2.0 * score / weight / weight_scale,
            Criterion::Gini => score / weight / weight_scale,
            Criterion::Entropy => score * weight / std::f64::consts::LN_2 / weight_scale,
            Criterion::Misclassification => score / weight_scale,
            Criterion::Poisson => score / target_scale,
            Criterion::AbsoluteError => score * (n_statistics - 1) as f64 / target_scale,
        }
    }

    /// Gains that differ by no more are tied.
    pub fn tied_gain(&self) -> f64 {
        self.gain(self.scoring.tie)
    }

    /// Whether a split of this gain stands well clear of the rounding of tagged amounts,
    /// which were scaled and centred for a larger node.
    #[inline(always)]
    pub fn resolves(&self, gain: f64) -> bool {
        let [weight, sum] = [0, 1].map(|channel| self.channels[channel].total.as_() as f64);
        let blur = 32.0 * weight + sum.abs() / 65536.0;
        gain * self.scoring.target_scale * self.scoring.target_scale * weight >= blur * blur
    }

    /// Becomes `all`, with the points that are not among `others` (place and code, by place) merged
    /// into one for each class. The codes of the new points go into `codes`.
    #[inline(always)]
    pub(super) fn condense<S: Simd>(
        &mut self,
        simd: S,
        all: &Self,
        (common, mut others): (i32, &[(u32, i32)]),
        codes: &mut Buffer<i32>,
    ) {
        self.make_room(all.len);
        self.more_layers.resize_with(all.more_layers.len(), Buffer::default);
        self.more_layers.iter_mut().for_each(|layer| layer.make_room(all.len));
        self.channels.clone_from(&all.channels);
        (self.len, self.scoring) = (0, all.scoring);
        for run in 0..if all.by_class() { all.scoring.n_statistics } else { 1 } {
            let Channel { points, total, .. } = &all.channels[run];
            let n_kept = others.partition_point(|(place, _)| (*place as usize) < points.end);
            let (kept, start) = (others.split_off(..n_kept).unwrap_or_default(), self.len);
            let counts = all.counts_rows().then(|| (COUNTS, F::wrap(points.len() as i64)));
            let sums = &all.channels[1..if all.by_class() { 1 } else { all.scoring.n_statistics }];
            let totals = sums.iter().map(|channel| (channel.layer, channel.total));
            for (layer, mut rest) in std::iter::once((WEIGHTS, *total)).chain(totals).chain(counts)
            {
                let (source, amounts) = (all.layer(layer), self.layers.get_mut(layer));
                let amounts = amounts.unwrap_or_else(|| &mut self.more_layers[layer - COUNTS - 1]);
                for (index, &(place, _)) in kept.iter().enumerate() {
                    let amount = source.at(place as usize);
                    *amounts.at_mut(start + index) = amount;
                    rest -= amount;
                }
                *amounts.at_mut(start + n_kept) = rest;
            }
            (start..).zip(kept).for_each(|(point, &(_, code))| *codes.at_mut(point) = code);
            *codes.at_mut(start + n_kept) = common;
            self.len += n_kept + usize::from(n_kept < points.len());
            self.channels[run].points = start..self.len;
            for offset in steps(self.len - start, F::lanes(simd)) {
                self.mark_class(simd, start + offset, run);
            }
            *self.continues.at_mut(start) = F::default();
        }
        let whole = self.channels.iter_mut().filter(|channel| channel.layer != WEIGHTS);
        whole.for_each(|channel| channel.points = 0..self.len);
    }
}
