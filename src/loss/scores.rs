//! The raw scores of a set of rows as boosting goes on, and the gradients of their loss.

use std::ops::Range;

use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis};
use rayon::prelude::*;

use super::Loss;
use super::block::{BLOCK, Block, Extent, GradientPair};
use crate::Result;
use crate::data::{Dataset, Target};
use crate::error::ensure;
use crate::math::{exp, ln, power_of_two_below};
use crate::parallel::Team;
use crate::quantile::quantile;
use crate::simd::with_simd;

const LEAST_PARALLEL_SCORES: usize = 8 * BLOCK;
/// For the initial score under offsets. Gradients have about eight digits.
const MOST_NEWTON_STEPS: usize = 200;
const NEWTON_TOLERANCE: f64 = 1e-7;
/// The unit of weight is at least this share of the largest, so that weighted gradients fit `f32`.
const LEAST_WEIGHT_UNIT: f64 = 1e-20;

#[derive(Clone)]
pub(crate) struct Scores<'a> {
    pub loss: Loss,
    target: Target<'a>,
    pub team: Team<'a>,
    /// Each row's place in the dataset, if some have no weight and are left out.
    rows: Option<Vec<u32>>,
    /// Divided by `weight_unit`, which is their median. Empty if all are one.
    weights: Vec<f64>,
    /// Whether any are other than one, or zero for a row that is held out.
    pub is_weighted: bool,
    pub weight_unit: f64,
    /// One row for each output: a class each if there are over two.
    pub raw: Array2<f64>,
    /// Where Huber's loss turns linear.
    pub huber_delta: f64,
}

/// The gradient pairs of all rows, with a row of the matrix for each output.
#[derive(Default)]
pub(crate) struct Gradients {
    pub pairs: Array2<GradientPair>,
    pub extents: Vec<Extent>,
    /// Powers of two that gradients and hessians were divided by, to stay within `f32`.
    pub units: [f64; 2],
}

impl<'a> Scores<'a> {
    /// Starts from zero, on the rows of positive weight.
    pub fn new(loss: Loss, data: &Dataset<'a>) -> Self {
        let (target, rows) = (data.target, data.rows_of_positive_weight());
        let n_outputs = match target {
            Target::Numbers(_) | Target::Classes { n_classes: 2, .. } => 1,
            Target::Classes { n_classes: width, .. } | Target::Vectors { width, .. } => width,
        };
        let mut weights = data.weights.unwrap_or_default().to_vec();
        weights.retain(|weight| *weight > 0.0);
        let (team, weight_unit) = (data.team, typical_weight(&weights, data.team));
        weights.iter_mut().for_each(|weight| *weight /= weight_unit);
        if team.sums([weights.iter().any(|weight| *weight != 1.0).into()]) == [0.0] {
            weights.clear();
        }
        let raw =
            Array2::zeros((n_outputs, rows.as_ref().map_or(data.features.n_rows(), Vec::len)));
        let is_weighted = !weights.is_empty();
        Self {
            loss,
            target,
            team,
            rows,
            weights,
            is_weighted,
            weight_unit,
            raw,
            huber_delta: f64::INFINITY,
        }
    }

    /// The places here of some of the dataset's rows.
    fn places_of(&self, rows: &[u32]) -> Result<Vec<u32>> {
        let place = |&row: &u32| match &self.rows {
            Some(kept) => kept.binary_search(&row).ok().map(|place| place as u32),
            None => Some(row).filter(|&row| (row as usize) < self.raw.ncols()),
        };
        let places: Vec<_> = rows.iter().map_while(place).collect();
        let [n_held_out, n_rows] = self.team.sums([rows.len(), self.raw.ncols()].map(|n| n as f64));
        ensure!(
            places.len() == rows.len()
                && rows.is_sorted_by(|a, b| a < b)
                && (1.0..n_rows).contains(&n_held_out),
            "the held-out rows must increase, and be some but not all of those of positive weight"
        );
        Ok(places)
    }

    /// The scores of some of the dataset's rows, and their places here.
    pub fn part(&self, rows: &[u32]) -> Result<(Self, Vec<u32>)> {
        let places = self.places_of(rows)?;
        let weights = places.iter().map(|&place| self.weight(place as usize)).collect();
        let raw = Array2::zeros((self.raw.nrows(), rows.len()));
        let mut part = Self { rows: Some(rows.to_vec()), weights, raw, ..*self };
        part.copy_from(self, &places);
        Ok((part, places))
    }

    /// Takes the weight from some of the dataset's rows, and returns their places here.
    pub fn exclude(&mut self, rows: &[u32]) -> Result<Vec<u32>> {
        let places = self.places_of(rows)?;
        self.weights.resize(self.raw.ncols(), 1.0);
        places.iter().for_each(|&place| self.weights[place as usize] = 0.0);
        Ok(places)
    }

    pub fn copy_from(&mut self, other: &Scores, places: &[u32]) {
        for (mut own, all) in self.raw.rows_mut().into_iter().zip(other.raw.rows()) {
            own.iter_mut().zip(places).for_each(|(score, &place)| *score = all[place as usize]);
        }
    }

    /// `amounts` has a row for each row of the dataset.
    pub fn add(&mut self, amounts: ArrayView2<f64>) {
        for (mut scores, amounts) in self.raw.rows_mut().into_iter().zip(amounts.columns()) {
            match &self.rows {
                Some(rows) => scores
                    .iter_mut()
                    .zip(rows)
                    .for_each(|(score, &row)| *score += amounts[row as usize]),
                None => scores += &amounts,
            }
        }
    }

    /// A number, or a class as a number.
    #[inline(always)]
    pub fn target(&self, row: usize) -> f64 {
        let row = self.rows.as_ref().map_or(row, |rows| rows[row] as usize);
        match self.target {
            Target::Numbers(values) => values[row],
            Target::Classes { labels, .. } => labels[row].into(),
            Target::Vectors { .. } => unreachable!("boosting refuses several targets"),
        }
    }

    #[inline(always)]
    fn targets<'b>(&'b self, rows: Range<usize>, room: &'b mut [f64; BLOCK]) -> &'b [f64] {
        let room = &mut room[..rows.len()];
        match (self.target, &self.rows) {
            (Target::Numbers(values), None) => return &values[rows],
            (Target::Classes { labels, .. }, None) => {
                room.iter_mut()
                    .zip(&labels[rows])
                    .for_each(|(y, &label)| *y = (label as i32).into());
            }
            _ => room.iter_mut().zip(rows).for_each(|(y, row)| *y = self.target(row)),
        }
        room
    }

    #[inline(always)]
    pub fn weight(&self, row: usize) -> f64 {
        self.weights.get(row).copied().unwrap_or(1.0)
    }

    #[inline(always)]
    pub fn residual(&self, row: usize) -> (f64, f64) {
        (self.target(row) - self.raw[[0, row]], self.weight(row))
    }

    fn mean(&self, of: impl Fn(f64, f64) -> f64) -> f64 {
        let rows = || 0..self.raw.ncols();
        let [total] = self.team.sums([rows().map(|row| self.weight(row)).sum()]);
        let terms =
            rows().map(|row| self.weight(row) / total * of(self.target(row), self.raw[[0, row]]));
        self.team.sums([terms.sum()])[0]
    }

    /// For each output, the constant that is best to add to the scores, which hold any offsets.
    pub fn best_constants(&self, n_classes: usize) -> Vec<f64> {
        // A class without weight gets a score that is low but finite.
        let log_share = |class: usize| ln(self.mean(|y, _| (y == class as f64).into()).max(1e-15));
        vec![match self.loss {
            Loss::SquaredError => {
                let mut first = [self.residual(0).0];
                self.team.fold(&mut first, |_, a, _| a);
                first[0] + self.mean(|y, score| y - score - first[0])
            }
            Loss::AbsoluteError | Loss::Huber(_) | Loss::Quantile(_) => {
                let share = if let Loss::Quantile(share) = self.loss { share } else { 0.5 };
                quantile(
                    &mut (0..self.raw.ncols()).map(|row| self.residual(row)).collect::<Vec<_>>(),
                    share,
                )
            }
            Loss::Poisson => {
                ln(self.mean(|y, _| y).max(1e-300)) - ln(self.mean(|_, score| exp(score)))
            }
            Loss::Gamma => ln(self.mean(|y, score| y * exp(-score))),
            Loss::LogLoss if n_classes != 2 => return (0..n_classes).map(log_share).collect(),
            Loss::LogLoss => self.logit_after_offsets(log_share(1) - log_share(0)),
        }]
    }

    fn logit_after_offsets(&self, logit: f64) -> f64 {
        if self.raw.iter().all(|offset| *offset == 0.0) {
            return logit;
        }
        // Newton's method, kept within a bracket of the root by bisection. A row with an extreme
        // offset can leave no hessian at the first guess.
        let mut offsets: Vec<_> = self.raw.iter().map(|&offset| (offset, 1.0)).collect();
        let mut low = logit - self.raw.fold(f64::MIN, |most, &offset| most.max(offset));
        let mut high = logit - self.raw.fold(f64::MAX, |least, &offset| least.min(offset));
        let mut constant = logit - quantile(&mut offsets, 0.5);
        for _ in 0..MOST_NEWTON_STEPS {
            let terms = |y, offset: f64| {
                self.loss.terms(y, offset + constant, self.loss.exponential(offset + constant), 0.0)
            };
            let gradient = self.mean(|y, offset| terms(y, offset).gradient);
            let step = gradient / self.mean(|y, offset| terms(y, offset).hessian);
            if step.abs() < NEWTON_TOLERANCE {
                return constant + step;
            }
            *(if gradient > 0.0 { &mut low } else { &mut high }) = constant;
            let next = constant + step;
            constant = if low < next && next < high { next } else { low.midpoint(high) };
        }
        constant
    }

    /// Gradient pairs by which to split rows that all lie on one side of their quantile. Their true
    /// gradients are equal, so they would share one leaf, which moves only as far as the rows that
    /// are nearest. These grow with the residuals. `None` if the rows are
    /// on both sides, or one leaf would take them at least half of the way.
    pub fn one_sided_pairs(
        &self,
        rows: &[i32],
        pairs: &[GradientPair],
    ) -> Option<Vec<GradientPair>> {
        let mut residuals: Vec<_> = rows.iter().map(|&row| self.residual(row as usize)).collect();
        let side = residuals[0].0.signum();
        if residuals.iter().any(|(residual, _)| residual * side < 0.0) {
            return None;
        }
        let total_weight: f64 = residuals.iter().map(|(_, weight)| weight).sum();
        let mean: f64 =
            residuals.iter().map(|(residual, weight)| residual * (weight / total_weight)).sum();
        let stretch = |(&row, (residual, _)): (&i32, &(f64, f64))| {
            let GradientPair { gradient, hessian } = pairs[row as usize];
            GradientPair {
                gradient: gradient * (self.loss.one_sided_factor(side) * residual / mean) as f32,
                hessian,
            }
        };
        let stretched = rows.iter().zip(&residuals).map(stretch).collect();
        let step = self.loss.step_for(&mut residuals, self.huber_delta);
        (step / mean < 0.5).then_some(stretched)
    }

    /// Moves Huber's delta to its quantile of the residuals' sizes.
    pub fn update_huber_delta(&mut self) {
        if let Loss::Huber(share) = self.loss {
            let residuals = (0..self.raw.ncols()).map(|row| self.residual(row));
            let mut sizes: Vec<_> = residuals.map(|(size, weight)| (size.abs(), weight)).collect();
            // Rows that are fitted exactly must not shrink the delta, and all learning, to zero.
            sizes.retain(|&(size, weight)| size > 0.0 && weight > 0.0);
            self.huber_delta = if sizes.is_empty() { 0.0 } else { quantile(&mut sizes, share) };
        }
    }

    pub fn gradients(&self) -> Gradients {
        let units = match self.loss {
            Loss::Poisson => [power_of_two_below(self.mean(|y, _| y).max(1e-300)); 2],
            Loss::SquaredError | Loss::Huber(_) => {
                [power_of_two_below(self.mean(|y, score| (y - score).abs()).max(1e-300)), 1.0]
            }
            _ => [1.0; 2],
        };
        Gradients { pairs: Array2::default(self.raw.dim()), extents: Vec::new(), units }
    }

    /// A hessian that one ordinary row reaches, in the units of `gradients`. Under the Poisson loss
    /// it is a low count, because one group's mean count may be a millionth of another's.
    pub fn row_hessian(&self, gradients: &Gradients) -> f64 {
        if self.loss != Loss::Poisson {
            return 1.0;
        }
        let counts = (0..self.raw.ncols()).map(|row| self.target(row));
        let mut least = [counts.filter(|&count| count > 0.0).fold(f64::INFINITY, f64::min)];
        self.team.fold(&mut least, |_, a, b| a.min(b));
        (least[0] / gradients.units[1]).min(1.0)
    }

    /// The weighted mean loss. It also fills `gradients`.
    pub fn evaluate(&self, gradients: &mut Gradients) -> f64 {
        self.evaluate_rows(gradients, &mut [])
    }

    /// The same, and it fills `losses` with each row's weighted loss, unless that is empty.
    pub fn evaluate_rows(&self, gradients: &mut Gradients, losses: &mut [f64]) -> f64 {
        let factors = gradients.units.map(f64::recip);
        let losses = losses.chunks_mut(BLOCK).chain(std::iter::repeat_with(Default::default));
        let blocks: Vec<_> =
            gradients.pairs.axis_chunks_iter_mut(Axis(1), BLOCK).zip(losses).collect();
        let least = LEAST_PARALLEL_SCORES.div_ceil(2 * BLOCK * self.raw.nrows());
        let evaluate = |(index, (pairs, losses)): (usize, (ArrayViewMut2<_>, _))| {
            let rows = index * BLOCK..index * BLOCK + pairs.ncols();
            let mut room = [0.0; BLOCK];
            let block = Block {
                targets: self.targets(rows.clone(), &mut room),
                weights: self.weights.get(rows.clone()).unwrap_or(&[1.0; BLOCK][..rows.len()]),
                raw: self.raw.slice_axis(Axis(1), rows.into()),
                factors,
            };
            with_simd!(simd => block.evaluate(simd, self.loss, self.huber_delta, pairs, losses))
        };
        let results: Vec<_> =
            blocks.into_par_iter().enumerate().with_min_len(least).map(evaluate).collect();
        let (mut sums, mut extents) = ([0.0; 2], vec![Extent::default(); self.raw.nrows()]);
        for ([loss, weight], of_block) in results {
            sums = [sums[0] + loss, sums[1] + weight];
            extents.iter_mut().zip(of_block).for_each(|(all, own)| *all = all.merge(own));
        }
        let [loss, weight] = self.over_team(sums, &mut extents);
        gradients.extents = extents;
        loss / weight
    }

    /// Adds up `sums` and merges `extents` over the team, in one exchange.
    fn over_team(&self, sums: [f64; 2], extents: &mut [Extent]) -> [f64; 2] {
        let maxima = extents.iter().flat_map(|extent| [extent.most_gradient, extent.most_hessian]);
        let totals = extents.iter().map(|extent| extent.total_hessian);
        let mut numbers: Vec<_> = maxima.chain(totals).chain(sums).collect();
        let n_maxima = 2 * extents.len();
        self.team.fold(&mut numbers, |index, a, b| if index < n_maxima { a.max(b) } else { a + b });
        let (maxima, totals) = numbers.split_at(n_maxima);
        for ((extent, most), &total_hessian) in extents.iter_mut().zip(maxima.chunks(2)).zip(totals)
        {
            *extent = Extent { most_gradient: most[0], most_hessian: most[1], total_hessian };
        }
        [totals[extents.len()], totals[extents.len() + 1]]
    }
}

/// The median, so that a few huge weights do not make all others count for nothing. Of a team's
/// medians it is the least.
fn typical_weight(weights: &[f64], team: Team) -> f64 {
    if weights.is_empty() {
        return 1.0;
    }
    let median = *weights.to_vec().select_nth_unstable_by(weights.len() / 2, f64::total_cmp).1;
    let mut found = [median, weights.iter().copied().fold(0.0, f64::max)];
    team.fold(&mut found, |index, a, b| if index == 0 { a.min(b) } else { a.max(b) });
    found[0].max(found[1] * LEAST_WEIGHT_UNIT)
}
