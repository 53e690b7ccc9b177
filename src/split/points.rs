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
    /// Which of the [`Points::layers`] holds them.
    pub layer: usize,
    pub total: F,
}

pub(super) const WEIGHTS: usize = 0;
pub(super) const SUMS: usize = 1;
pub(super) const COUNTS: usize = 2;

/// How a node's channels are scored.
#[derive(Clone, Copy, Default)]
pub(super) struct Scoring<F> {
    /// For squared error the channels are weight and target sum; otherwise one for each class.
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
    pub ridge: F,
    /// 1 if the right child's mean must be the higher, −1 if the lower, else 0.
    pub direction: i8,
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
        Self { len: 0, layers, channels, scoring, channel_of, continues }
    }

    #[inline(always)]
    pub(super) fn by_class(&self) -> bool {
        self.scoring.criterion != Criterion::SquaredError
    }

    #[inline(always)]
    pub(super) fn counts_rows(&self) -> bool {
        self.channels.len() > self.scoring.n_statistics
    }

    #[inline(always)]
    pub(super) fn amounts(&self, channel: &Channel<F>) -> &[F] {
        &self.layers[channel.layer][channel.points.clone()]
    }

    /// Gives a point its amount in each layer.
    #[inline(always)]
    pub(super) fn set(&mut self, point: usize, amounts: [F; 3]) {
        self.layers
            .iter_mut()
            .zip(amounts)
            .for_each(|(layer, amount)| *layer.at_mut(point) = amount);
    }

    /// For a numeric target.
    pub(super) fn copy_from(&mut self, other: &Self) {
        self.make_room(other.len);
        (0..other.len).for_each(|point| {
            self.set(point, other.layers.each_ref().map(|layer| layer.at(point)))
        });
        self.channels.clone_from(&other.channels);
        (self.len, self.scoring) = (other.len, other.scoring);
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
        let least =
            if limits.weight > 0.0 { (limits.weight * scale * (1.0 - 1e-12)) as i64 } else { 0 };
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
        self.channels.clone_from(&all.channels);
        (self.len, self.scoring) = (0, all.scoring);
        for run in 0..if all.by_class() { all.scoring.n_statistics } else { 1 } {
            let Channel { points, total, .. } = &all.channels[run];
            let n_kept = others.partition_point(|(place, _)| (*place as usize) < points.end);
            let (kept, start) = (others.split_off(..n_kept).unwrap_or_default(), self.len);
            let totals = [
                Some(*total),
                (!all.by_class()).then(|| all.channels[1].total),
                all.counts_rows().then(|| F::wrap(points.len() as i64)),
            ];
            for (layer, total) in totals.into_iter().enumerate() {
                let Some(mut rest) = total else { continue };
                for (index, &(place, _)) in kept.iter().enumerate() {
                    let amount = all.layers[layer].at(place as usize);
                    *self.layers[layer].at_mut(start + index) = amount;
                    rest -= amount;
                }
                *self.layers[layer].at_mut(start + n_kept) = rest;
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
