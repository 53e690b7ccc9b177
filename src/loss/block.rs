//! The loss and its gradients on a block of rows, in plain loops that the compiler vectorises.

use fearless_simd::Simd;
use fearless_simd_macros::simd;
use ndarray::{ArrayView2, ArrayViewMut2};

use super::{Loss, Terms};
use crate::math::{ln, rough_exp};

/// Sums are taken over blocks of this many rows, and within them in this many lanes,
/// so that their order is the same on any threads and instructions.
pub(super) const BLOCK: usize = 512;
const LANES: usize = 8;

/// A row's weighted gradient and hessian.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct GradientPair {
    pub gradient: f32,
    pub hessian: f32,
}

/// What a round needs to know of one output's gradients, to round them well.
#[derive(Clone, Copy, Default)]
pub(crate) struct Extent {
    pub most_gradient: f64,
    pub most_hessian: f64,
    pub total_hessian: f64,
}

impl Extent {
    pub fn merge(self, other: Self) -> Self {
        Self {
            most_gradient: self.most_gradient.max(other.most_gradient),
            most_hessian: self.most_hessian.max(other.most_hessian),
            total_hessian: self.total_hessian + other.total_hessian,
        }
    }
}

pub(super) struct Block<'a> {
    pub targets: &'a [f64],
    pub weights: &'a [f64],
    pub raw: ArrayView2<'a, f64>,
    /// What gradients and hessians are multiplied by.
    pub factors: [f64; 2],
}

/// Each row's [`Terms`].
struct Columns {
    losses: [f64; BLOCK],
    gradients: [f64; BLOCK],
    hessians: [f64; BLOCK],
}

impl Block<'_> {
    /// The sums of weighted loss and of weight, and each output's extent. It also fills
    /// `pairs`, and `losses` with the rows' weighted losses unless that is empty.
    #[simd]
    pub fn evaluate<S: Simd>(
        &self,
        simd: S,
        loss: Loss,
        huber_delta: f64,
        mut pairs: ArrayViewMut2<GradientPair>,
        losses: &mut [f64],
    ) -> ([f64; 2], Vec<Extent>) {
        let (len, n_outputs) = (self.targets.len().min(BLOCK), self.raw.nrows());
        let mut columns = Columns { losses: [0.0; _], gradients: [0.0; _], hessians: [0.0; _] };
        let shares =
            if n_outputs > 1 { self.softmax(simd, &mut columns.losses) } else { Vec::new() };
        let mut extents = Vec::with_capacity(n_outputs);
        for (output, pairs) in
            pairs.rows_mut().into_iter().filter_map(|row| row.into_slice()).enumerate()
        {
            if n_outputs > 1 {
                // Friedman's factor makes up for the scores having one degree of freedom too many.
                let factor = n_outputs as f64 / (n_outputs - 1) as f64;
                let (shares, targets) = (&shares[output * len..][..len], &self.targets[..len]);
                for row in 0..len {
                    columns.gradients[row] = f64::from(targets[row] == output as f64) - shares[row];
                    columns.hessians[row] = factor * shares[row] * (1.0 - shares[row]);
                }
            } else {
                // A copy of the loop for each loss, so that none has a branch.
                match loss {
                    Loss::SquaredError => self.fill(Loss::SquaredError, huber_delta, &mut columns),
                    Loss::AbsoluteError => {
                        self.fill(Loss::AbsoluteError, huber_delta, &mut columns)
                    }
                    Loss::Huber(share) => self.fill(Loss::Huber(share), huber_delta, &mut columns),
                    Loss::Quantile(share) => {
                        self.fill(Loss::Quantile(share), huber_delta, &mut columns)
                    }
                    Loss::Poisson => self.fill(Loss::Poisson, huber_delta, &mut columns),
                    Loss::Gamma => self.fill(Loss::Gamma, huber_delta, &mut columns),
                    Loss::LogLoss => self.fill(Loss::LogLoss, huber_delta, &mut columns),
                }
            }
            extents.push(self.narrow(simd, &mut columns, pairs));
        }
        columns.losses.iter_mut().zip(self.weights).for_each(|(loss, weight)| *loss *= weight);
        losses.copy_from_slice(&columns.losses[..losses.len()]);
        ([sum(&columns.losses[..len]), sum(self.weights)], extents)
    }

    #[inline(always)]
    fn scores(&self, output: usize) -> &[f64] {
        &self.raw.row(output).to_slice().expect("rows are contiguous")[..self.targets.len()]
    }

    /// Exponentials come first, in a loop of their own: one long chain of dependent steps would
    /// keep the processor from working on several rows at once.
    #[inline(always)]
    fn fill(&self, loss: Loss, huber_delta: f64, columns: &mut Columns) {
        let len = self.targets.len().min(BLOCK);
        let (targets, scores) = (&self.targets[..len], &self.scores(0)[..len]);
        for row in 0..len {
            columns.gradients[row] = loss.exponential(scores[row]);
        }
        for row in 0..len {
            let Terms { loss, gradient, hessian } =
                loss.terms(targets[row], scores[row], columns.gradients[row], huber_delta);
            (columns.losses[row], columns.gradients[row], columns.hessians[row]) =
                (loss, gradient, hessian);
        }
    }

    /// Each class's probabilities, one class after another. It also sets the losses.
    #[simd]
    fn softmax<S: Simd>(&self, _: S, losses: &mut [f64; BLOCK]) -> Vec<f64> {
        let (len, n_classes) = (self.targets.len().min(BLOCK), self.raw.nrows());
        let (mut highest, mut totals) = ([f64::NEG_INFINITY; BLOCK], [0.0; BLOCK]);
        for class in 0..n_classes {
            for (most, &score) in highest.iter_mut().zip(self.scores(class)) {
                *most = if score > *most { score } else { *most };
            }
        }
        let mut shares = vec![0.0; n_classes * len];
        for (class, shares) in shares.chunks_mut(len).enumerate() {
            let (scores, shares) = (&self.scores(class)[..len], &mut shares[..len]);
            for row in 0..len {
                shares[row] = rough_exp(scores[row] - highest[row]);
                totals[row] += shares[row];
            }
        }
        for row in 0..len {
            losses[row] = ln(totals[row]) + highest[row];
            totals[row] = 1.0 / totals[row];
        }
        (0..len).for_each(|row| losses[row] -= self.raw[[self.targets[row] as usize, row]]);
        for shares in shares.chunks_mut(len) {
            shares.iter_mut().zip(&totals).for_each(|(share, per_total)| *share *= per_total);
        }
        shares
    }

    /// Weights the gradients, and narrows them to `f32`.
    #[simd]
    fn narrow<S: Simd>(&self, _: S, columns: &mut Columns, pairs: &mut [GradientPair]) -> Extent {
        // The magnitudes of floats are in the order of their bits.
        const LARGEST: i32 = 1e30f32.to_bits() as i32;
        let (len, [to_gradient, to_hessian]) = (pairs.len().min(BLOCK), self.factors);
        let (weights, pairs, mut most) = (&self.weights[..len], &mut pairs[..len], [0; 2]);
        for row in 0..len {
            columns.hessians[row] *= weights[row] * to_hessian;
            let gradient =
                ((columns.gradients[row] * weights[row] * to_gradient) as f32).to_bits() as i32;
            let hessian = (columns.hessians[row] as f32).to_bits() as i32;
            let sizes = [(gradient & i32::MAX).min(LARGEST), (hessian & i32::MAX).min(LARGEST)];
            pairs[row] = GradientPair {
                gradient: f32::from_bits((sizes[0] | (gradient & i32::MIN)) as u32),
                hessian: f32::from_bits(sizes[1] as u32),
            };
            most = [most[0].max(sizes[0]), most[1].max(sizes[1])];
        }
        let [most_gradient, most_hessian] = most.map(|bits| f32::from_bits(bits as u32).into());
        Extent {
            most_gradient,
            most_hessian,
            total_hessian: sum(&columns.hessians[..len]).min(1e33),
        }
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
