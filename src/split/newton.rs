//! What a boosted tree's split gains: the fall in a second-order loss.
//!
//! With hessian as weight and gradient as target sum, Newton's gain is the squared-error score plus
//! a constant, so the candidates and their scoring are those of any regression tree.

use super::bins::{Bin, Layout};
use super::points::{COUNTS, Channel, SUMS, Scoring, WEIGHTS};
use super::{Choice, Fixed, Points};
use crate::data::Table;
use crate::model::Criterion;
use crate::rng::Rng;

/// Random subsets alone learn a strong category slowly, so this share of nodes searches its levels.
const SHARE_OF_LEVELS_IN_ORDER: f64 = 0.3;

/// The rules of one node's search, in the units of its rounded gradients.
#[derive(Clone, Copy)]
pub(crate) struct Newton<'a> {
    pub table: &'a Table,
    pub layout: &'a Layout,
    pub l2: i64,
    pub min_hessian: i64,
    pub min_rows: usize,
    /// A level's mean is shrunk as if it had this many more rows without gradient.
    pub level_prior: f64,
    /// The unit of what each level past `free_levels` takes from a split's gain. It may be zero.
    pub chance_gain: f64,
    pub free_levels: usize,
    /// Whether a node tries one random cut of each feature.
    pub is_random: bool,
    /// No subset of the node's rows has a larger sum of gradients.
    pub gradient_bound: i64,
    /// If not, an unseen gap goes with the most rows and not the most hessian.
    pub hessian_is_weight: bool,
    /// For each feature, or empty: 1 if predictions must rise with it, −1 if fall, else 0.
    pub directions: &'a [i8],
}

impl Newton<'_> {
    /// Twice the fall in loss from giving these rows their best step.
    pub fn score(&self, sums: Bin) -> f64 {
        let [hessian, gradient, _] = self.layout.unpack(sums);
        (gradient as f64).powi(2) / (hessian + self.l2) as f64
    }

    /// Sets a node's totals, with hessians and gradients shifted right by so many bits.
    #[inline(always)]
    pub(super) fn describe<F: Fixed>(
        &self,
        points: &mut Points<F>,
        sums: Bin,
        len: usize,
        shifts: [u32; 2],
    ) {
        let [hessian, gradient, count] = self.layout.unpack(sums);
        let totals = [hessian >> shifts[0], gradient >> shifts[1], count].map(F::wrap);
        let l2 = F::wrap(self.l2 >> shifts[0]);
        points.len = len;
        points.channels.clear();
        let channel = |layer: usize| Channel { points: 0..len, layer, total: totals[layer] };
        points.channels.extend([WEIGHTS, SUMS, COUNTS].map(channel));
        points.scoring = Scoring {
            criterion: Criterion::SquaredError,
            n_statistics: 2,
            weight: totals[WEIGHTS] + l2 + l2,
            min_weight: F::wrap((self.min_hessian >> shifts[0]).max(1)) + l2,
            min_rows: F::wrap(self.min_rows as i64),
            weight_scale: 1.0 / (1u64 << shifts[0]) as f64,
            target_scale: 1.0 / (1u64 << shifts[1]) as f64,
            tie: 0.0,
            l2,
            needs_positive: false,
            level_prior: self.level_prior * hessian as f64 / count as f64,
            heavier_by_rows: !self.hessian_is_weight,
        };
    }

    /// Loads a node's rows as points, for the features that have no histogram.
    pub fn load_rows(&self, points: &mut Points<i64>, sums: Bin, rows: &[Bin]) {
        points.make_room(rows.len());
        rows.iter()
            .enumerate()
            .for_each(|(index, &row)| points.set(index, self.layout.unpack(row)));
        self.describe(points, sums, rows.len(), [0; 2]);
    }

    /// A bin's sums, at the scale of [`Self::describe`].
    #[inline(always)]
    pub(super) fn narrow(&self, bin: Bin, shifts: [u32; 2]) -> [i32; 3] {
        // The bits that are kept are the same without the sign, for which AVX2 has no shift.
        let ([hessian, gradient, _], rest) = (self.layout.unpack(bin), bin.0[1]);
        let low = |sum: i64, shift: u32| (sum as u64 >> shift) as i32;
        [low(hessian, shifts[0]), low(gradient, shifts[1]), low(rest, self.layout.count_shift)]
    }

    /// Whether a node tries one random subset of a binned category's levels.
    #[inline(always)]
    pub(super) fn draws_levels(&self, rng: &mut Rng) -> bool {
        self.is_random && rng.unit() >= SHARE_OF_LEVELS_IN_ORDER
    }

    /// The better of two choices, or the first of equals.
    pub fn better(first: Option<Choice>, second: Option<Choice>) -> Option<Choice> {
        match (&first, &second) {
            (Some(a), Some(b)) if b.gain <= a.gain => first,
            _ => second.or(first),
        }
    }

    /// Adds the constant that makes a choice's gain Newton's. `None` if that is only rounding.
    pub fn settle(&self, choice: Option<Choice>, sums: Bin) -> Option<Choice> {
        let (parent, l2) = (self.score(sums), self.l2 as f64);
        let penalty = parent * l2 / (self.layout.unpack(sums)[WEIGHTS] as f64 + 2.0 * l2);
        let choice = choice.map(|choice| Choice { gain: choice.gain - penalty, ..choice });
        choice.filter(|choice| choice.gain > 1e-12 * parent)
    }
}
