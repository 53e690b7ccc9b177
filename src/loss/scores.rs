//! The raw scores of a set of rows as boosting goes on, and the slopes of their loss.

use fearless_simd::Simd;
use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis};
use rayon::prelude::*;

use super::{Loss, Terms, quantile};
use crate::data::{Dataset, Target};
use crate::math::{exp, ln, power_of_two_below};

use crate::simd::with_simd;

/// Sums are taken over blocks of this many rows, and within them in this many lanes,
/// so that their order is the same on any threads and instructions.
const BLOCK: usize = 1024;
const LANES: usize = 8;
const LEAST_PARALLEL_SCORES: usize = 16 * BLOCK;

pub(crate) struct Scores {
    loss: Loss,
    /// Numbers, or classes as numbers.
    targets: Vec<f64>,
    /// Scaled by `weight_unit` to a mean near one. Empty if all are one.
    pub weights: Vec<f64>,
    pub weight_unit: f64,
    /// One row for each output: a class each if there are over two.
    pub raw: Array2<f64>,
    /// Where Huber's loss turns linear.
    pub corner: f64,
}

/// What a round needs to know of one output's slopes, to round them well.
#[derive(Clone, Copy, Default)]
pub(crate) struct Extent {
    pub most_pull: f64,
    pub most_curvature: f64,
    pub total_curvature: f64,
}

/// Each output's weighted pull and curvature for each row, as the bits of two `f32`.
/// Growth then rounds them to integers in place.
#[derive(Default)]
pub(crate) struct Slopes {
    pub bits: Array2<[i32; 2]>,
    pub extents: Vec<Extent>,
    /// Powers of two that pulls and curvatures were divided by, to stay within `f32`.
    pub units: [f64; 2],
}

impl Scores {
    /// Starts from zero, on the given rows of `data`.
    pub fn new(loss: Loss, data: &Dataset, rows: impl Iterator<Item = usize> + Clone) -> Self {
        let (targets, n_outputs): (Vec<_>, _) = match data.target {
            Target::Numbers(values) => (rows.clone().map(|row| values[row]).collect(), 1),
            Target::Classes { labels, n_classes } => {
                let n_outputs = if n_classes == 2 { 1 } else { n_classes };
                (rows.clone().map(|row| labels[row].into()).collect(), n_outputs)
            }
        };
        let mut weights: Vec<_> =
            data.weights.iter().flat_map(|all| rows.clone().map(|row| all[row])).collect();
        let mean_weight = weights.iter().sum::<f64>() / weights.len() as f64;
        let weight_unit = if weights.is_empty() { 1.0 } else { power_of_two_below(mean_weight) };
        weights.iter_mut().for_each(|weight| *weight /= weight_unit);
        let raw = Array2::zeros((n_outputs, targets.len()));
        Self { loss, targets, weights, weight_unit, raw, corner: f64::INFINITY }
    }

    #[inline(always)]
    pub fn weight(&self, row: usize) -> f64 {
        self.weights.get(row).copied().unwrap_or(1.0)
    }

    #[inline(always)]
    pub fn residual(&self, row: usize) -> (f64, f64) {
        (self.targets[row] - self.raw[[0, row]], self.weight(row))
    }

    fn mean(&self, of: impl Fn(f64, f64) -> f64) -> f64 {
        let rows = || 0..self.targets.len();
        let total: f64 = rows().map(|row| self.weight(row)).sum();
        let terms =
            rows().map(|row| self.weight(row) / total * of(self.targets[row], self.raw[[0, row]]));
        terms.sum()
    }

    /// For each output, the constant that is best to add to the scores, which hold any offsets.
    pub fn best_constants(&self, n_classes: usize) -> Vec<f64> {
        // A class without weight gets a score that is low but finite.
        let log_share = |class: usize| ln(self.mean(|y, _| (y == class as f64).into()).max(1e-15));
        vec![match self.loss {
            Loss::SquaredError => {
                let first = self.residual(0).0;
                first + self.mean(|y, score| y - score - first)
            }
            Loss::AbsoluteError | Loss::Huber(_) | Loss::Quantile(_) => {
                let share = if let Loss::Quantile(share) = self.loss { share } else { 0.5 };
                quantile(
                    &mut (0..self.targets.len()).map(|row| self.residual(row)).collect::<Vec<_>>(),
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
            let terms = |y, offset: f64| self.loss.terms(y, offset + constant, 0.0);
            let step = self.mean(|y, o| terms(y, o).pull) / self.mean(|y, o| terms(y, o).curvature);
            constant + step.clamp(-1.0, 1.0)
        })
    }

    /// Moves Huber's corner to its quantile of the residuals' sizes.
    pub fn update_corner(&mut self) {
        if let Loss::Huber(share) = self.loss {
            let residuals = (0..self.targets.len()).map(|row| self.residual(row));
            let mut sizes: Vec<_> = residuals.map(|(size, weight)| (size.abs(), weight)).collect();
            // Rows that are fitted exactly must not shrink the corner, and all learning, to zero.
            sizes.retain(|(size, _)| *size > 0.0);
            self.corner = if sizes.is_empty() { 0.0 } else { quantile(&mut sizes, share) };
        }
    }

    pub fn slopes(&self) -> Slopes {
        let units = match self.loss {
            Loss::Poisson => [power_of_two_below(self.mean(|y, _| y).max(1e-300)); 2],
            Loss::SquaredError | Loss::Huber(_) => {
                [power_of_two_below(self.mean(|y, score| (y - score).abs()).max(1e-300)), 1.0]
            }
            _ => [1.0; 2],
        };
        Slopes { bits: Array2::from_elem(self.raw.dim(), [0; 2]), extents: Vec::new(), units }
    }

    /// The weighted mean loss. It also fills `slopes`.
    pub fn evaluate(&self, slopes: &mut Slopes) -> f64 {
        let factors = slopes.units.map(f64::recip);
        let blocks: Vec<_> = slopes.bits.axis_chunks_iter_mut(Axis(1), BLOCK).collect();
        let least = LEAST_PARALLEL_SCORES.div_ceil(2 * BLOCK * self.raw.nrows());
        let evaluate = |(index, bits): (usize, ArrayViewMut2<_>)| {
            let rows = index * BLOCK..index * BLOCK + bits.ncols();
            let block = Block {
                targets: &self.targets[rows.clone()],
                weights: self.weights.get(rows.clone()).unwrap_or(&[1.0; BLOCK][..rows.len()]),
                raw: self.raw.slice_axis(Axis(1), rows.into()),
                factors,
            };
            with_simd!(simd => block.evaluate(simd, self.loss, self.corner, bits))
        };
        let results: Vec<_> =
            blocks.into_par_iter().enumerate().with_min_len(least).map(evaluate).collect();
        slopes.extents = vec![Extent::default(); self.raw.nrows()];
        let (mut loss, mut weight) = (0.0, 0.0);
        for ([block_loss, block_weight], extents) in results {
            (loss, weight) = (loss + block_loss, weight + block_weight);
            for (all, extent) in slopes.extents.iter_mut().zip(extents) {
                all.most_pull = all.most_pull.max(extent.most_pull);
                all.most_curvature = all.most_curvature.max(extent.most_curvature);
                all.total_curvature += extent.total_curvature;
            }
        }
        loss / weight
    }
}

struct Block<'a> {
    targets: &'a [f64],
    weights: &'a [f64],
    raw: ArrayView2<'a, f64>,
    factors: [f64; 2],
}

impl Block<'_> {
    /// The sums of weighted loss and of weight, and each output's extent.
    #[inline(always)]
    fn evaluate<S: Simd>(
        &self,
        _: S,
        loss: Loss,
        corner: f64,
        mut bits: ArrayViewMut2<[i32; 2]>,
    ) -> ([f64; 2], Vec<Extent>) {
        let (len, n_outputs) = (self.targets.len(), self.raw.nrows());
        let mut losses = [0.0; BLOCK];
        let (losses, mut extents) = (&mut losses[..len], Vec::with_capacity(n_outputs));
        let scores_of = |output| self.raw.row(output).to_slice().expect("rows are contiguous");
        let mut outputs = bits.rows_mut().into_iter().filter_map(|row| row.into_slice());
        if n_outputs == 1 {
            let (scores, bits) = (scores_of(0), outputs.next().expect("rows are contiguous"));
            // A loop for each loss, so that each is vectorised.
            macro_rules! for_each {
                ($($pattern:pat => $loss:expr),*) => {
                    match loss {$($pattern => for row in 0..len {
                        self.record(row, $loss.terms(self.targets[row], scores[..len][row], corner), losses, &mut bits[..len]);
                    }),*}
                };
            }
            for_each!(
                Loss::SquaredError => Loss::SquaredError,
                Loss::Poisson => Loss::Poisson,
                Loss::Gamma => Loss::Gamma,
                Loss::LogLoss => Loss::LogLoss,
                other => other
            );
            extents.push(extent(bits));
        } else {
            let [mut highest, mut totals] = [f64::NEG_INFINITY, 0.0].map(|start| vec![start; len]);
            let mut shares = vec![0.0; n_outputs * len];
            for class in 0..n_outputs {
                highest
                    .iter_mut()
                    .zip(scores_of(class))
                    .for_each(|(most, &s)| *most = if s > *most { s } else { *most });
            }
            for (class, shares) in shares.chunks_mut(len).enumerate() {
                let scores = &scores_of(class)[..len];
                for row in 0..len {
                    shares[row] = exp(scores[row] - highest[row]);
                    totals[row] += shares[row];
                }
            }
            for row in 0..len {
                let own = self.raw[[self.targets[row] as usize, row]];
                losses[row] = self.weights[row] * (ln(totals[row]) + highest[row] - own);
                totals[row] = 1.0 / totals[row];
            }
            // Friedman's factor makes up for the scores having one degree of freedom too many.
            let factor = n_outputs as f64 / (n_outputs - 1) as f64;
            for (class, (shares, bits)) in shares.chunks(len).zip(outputs).enumerate() {
                let (shares, bits, class) = (&shares[..len], &mut bits[..len], class as f64);
                for row in 0..len {
                    let share = shares[row] * totals[row];
                    let pull = f64::from(self.targets[row] == class) - share;
                    let terms =
                        Terms { loss: 0.0, pull, curvature: factor * share * (1.0 - share) };
                    self.record(row, terms, losses, bits);
                }
                extents.push(extent(bits));
            }
        }
        ([sum(losses), sum(self.weights)], extents)
    }

    #[inline(always)]
    fn record(&self, row: usize, terms: Terms, losses: &mut [f64], bits: &mut [[i32; 2]]) {
        let weight = self.weights[..losses.len()][row];
        losses[row] += weight * terms.loss;
        let pull = ((weight * terms.pull * self.factors[0]) as f32).max(-1e30).min(1e30);
        let curvature = ((weight * terms.curvature * self.factors[1]) as f32).min(1e30);
        bits[row] = [pull.to_bits() as i32, curvature.to_bits() as i32];
    }
}

#[inline(always)]
fn sum(items: &[f64]) -> f64 {
    let ((groups, rest), mut sums) = (items.as_chunks::<LANES>(), [0.0; LANES]);
    for group in groups {
        (0..LANES).for_each(|lane| sums[lane] += group[lane]);
    }
    sums.iter().chain(rest).sum()
}

#[inline(always)]
fn extent(bits: &[[i32; 2]]) -> Extent {
    // The magnitudes of floats are in the order of their bits.
    let (mut most_pull, mut most_curvature, mut curvatures) = (0, 0, [0.0; BLOCK]);
    let float = |bits: i32| f64::from(f32::from_bits(bits as u32));
    for (&[pull, curvature], real) in bits.iter().zip(&mut curvatures) {
        most_pull = most_pull.max(pull & i32::MAX);
        most_curvature = most_curvature.max(curvature);
        *real = float(curvature);
    }
    let total_curvature = sum(&curvatures[..bits.len()]);
    Extent { most_pull: float(most_pull), most_curvature: float(most_curvature), total_curvature }
}
