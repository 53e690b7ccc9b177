//! The raw scores of a set of rows as boosting goes on, and the gradients of their loss.

use std::ops::Range;

use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis};
use rayon::prelude::*;

use super::Loss;
use super::block::{BLOCK, Block, Extent};
use crate::Result;
use crate::data::{Dataset, Target};
use crate::error::ensure;
use crate::math::{exp, ln, power_of_two_below};
use crate::parallel::Team;
use crate::quantile::quantile;
use crate::simd::with_simd;

const LEAST_PARALLEL_SCORES: usize = 8 * BLOCK;

#[derive(Clone)]
pub(crate) struct Scores<'a> {
    loss: Loss,
    target: Target<'a>,
    team: Team<'a>,
    /// Each row's place in the dataset, if some have no weight and are left out.
    rows: Option<Vec<u32>>,
    /// Scaled by `weight_unit` to a mean near one. Empty if all are one.
    weights: Vec<f64>,
    /// Whether any are other than one, or zero for a row that is held out.
    pub is_weighted: bool,
    pub weight_unit: f64,
    /// One row for each output: a class each if there are over two.
    pub raw: Array2<f64>,
    /// Where Huber's loss turns linear.
    pub huber_delta: f64,
}

/// Each output's weighted gradient and hessian for each row, as the bits of two `f32`.
/// Growth then rounds them to integers in place.
#[derive(Default)]
pub(crate) struct Gradients {
    pub bits: Array2<[i32; 2]>,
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
        let (team, own) = (data.team, [weights.iter().sum(), weights.len() as f64]);
        let [total, count] = team.sums(own);
        let weight_unit = if weights.is_empty() { 1.0 } else { power_of_two_below(total / count) };
        weights.iter_mut().for_each(|weight| *weight /= weight_unit);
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

    /// Takes the weight from some of the dataset's rows. Returns their scores, and their places here.
    pub fn hold_out(&mut self, rows: &[u32]) -> Result<(Self, Vec<u32>)> {
        let place = |&row: &u32| match &self.rows {
            Some(kept) => kept.binary_search(&row).ok().map(|place| place as u32),
            None => Some(row).filter(|&row| (row as usize) < self.raw.ncols()),
        };
        let places: Vec<_> = rows.iter().map_while(place).collect();
        ensure!(
            places.len() == rows.len()
                && rows.is_sorted_by(|a, b| a < b)
                && (1..self.raw.ncols()).contains(&rows.len()),
            "the held-out rows must increase, and be some but not all of those of positive weight"
        );
        self.weights.resize(self.raw.ncols(), 1.0);
        let weights = places.iter().map(|&place| std::mem::take(&mut self.weights[place as usize]));
        let (weights, raw) = (weights.collect(), Array2::zeros((self.raw.nrows(), rows.len())));
        let mut held = Self { rows: Some(rows.to_vec()), weights, raw, ..*self };
        held.copy_from(self, &places);
        Ok((held, places))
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
    fn target(&self, row: usize) -> f64 {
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
        (0..30).fold(logit - self.mean(|_, offset| offset), |constant, _| {
            let terms = |y, offset: f64| {
                self.loss.terms(y, offset + constant, self.loss.exponential(offset + constant), 0.0)
            };
            let step =
                self.mean(|y, o| terms(y, o).gradient) / self.mean(|y, o| terms(y, o).hessian);
            constant + step.clamp(-1.0, 1.0)
        })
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
        Gradients { bits: Array2::from_elem(self.raw.dim(), [0; 2]), extents: Vec::new(), units }
    }

    /// The weighted mean loss. It also fills `gradients`.
    pub fn evaluate(&self, gradients: &mut Gradients) -> f64 {
        let factors = gradients.units.map(f64::recip);
        let blocks: Vec<_> = gradients.bits.axis_chunks_iter_mut(Axis(1), BLOCK).collect();
        let least = LEAST_PARALLEL_SCORES.div_ceil(2 * BLOCK * self.raw.nrows());
        let evaluate = |(index, bits): (usize, ArrayViewMut2<_>)| {
            let rows = index * BLOCK..index * BLOCK + bits.ncols();
            let mut room = [0.0; BLOCK];
            let block = Block {
                targets: self.targets(rows.clone(), &mut room),
                weights: self.weights.get(rows.clone()).unwrap_or(&[1.0; BLOCK][..rows.len()]),
                raw: self.raw.slice_axis(Axis(1), rows.into()),
                factors,
            };
            with_simd!(simd => block.evaluate(simd, self.loss, self.huber_delta, bits))
        };
        let results: Vec<_> =
            blocks.into_par_iter().enumerate().with_min_len(least).map(evaluate).collect();
        // The loss and weight, then each output's extent. Its first two numbers are maxima.
        let combine = |place: usize, a: f64, b: f64| {
            if place >= 2 && place % 3 != 1 { a.max(b) } else { a + b }
        };
        let mut totals = vec![0.0; 2 + 3 * self.raw.nrows()];
        for (sums, extents) in results {
            let extents =
                extents.iter().flat_map(|e| [e.most_gradient, e.most_hessian, e.total_hessian]);
            for (place, number) in sums.into_iter().chain(extents).enumerate() {
                totals[place] = combine(place, totals[place], number);
            }
        }
        self.team.fold(&mut totals, combine);
        let extent = |&[most_gradient, most_hessian, total_hessian]: &[f64; 3]| Extent {
            most_gradient,
            most_hessian,
            total_hessian,
        };
        gradients.extents = totals[2..].as_chunks().0.iter().map(extent).collect();
        totals[0] / totals[1]
    }
}
