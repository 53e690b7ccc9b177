//! The negative log-likelihood of classes: logistic for two, and softmax for more.

use fearless_simd::Simd;
use fearless_simd_macros::simd;

use super::gradients::{BLOCK, Block, BlockLoss, BlockWriter};
use super::{Gradients, Link, Objective, RowLoss, Scores, Terms, Weighted};
use crate::error::ensure;
use crate::math::{approximate_exp, approximate_ln_1p, ln};
use crate::quantile::quantile;
use crate::{Dataset, Result, Target};

/// A class without weight starts from the log of this share, which is low but finite.
const MIN_CLASS_SHARE: f64 = 1e-15;
/// The most iterations in the search for the initial score under offsets.
const MAX_NEWTON_STEPS: usize = 200;
/// That search ends at a Newton step smaller than this. Gradients have only about eight digits.
const NEWTON_TOLERANCE: f64 = 1e-7;

/// The negative log-likelihood of classes. Two classes have one raw score, and more have one each.
#[derive(Clone, Copy, Debug)]
pub struct LogLoss;

impl Objective for LogLoss {
    fn initial_scores(&self, scores: &Scores) -> Vec<f64> {
        let log_share =
            |class: usize| ln(scores.mean(|y, _| (y == class as f64).into()).max(MIN_CLASS_SHARE));
        match scores.n_classes() {
            Some(2) => vec![logit_after_offsets(scores, log_share(1) - log_share(0))],
            _ => (0..scores.n_outputs()).map(log_share).collect(),
        }
    }

    fn gradients(&self, scores: &Scores, out: &mut Gradients) -> Result<f64> {
        Ok(match scores.n_outputs() {
            1 => out.write_by_row(scores, Logistic),
            _ => out.write_by_block(scores, &Softmax),
        })
    }

    fn link(&self) -> Link {
        Link::Logit
    }

    fn n_outputs(&self, target: Target) -> usize {
        match target {
            Target::Classes { n_classes, .. } if n_classes > 2 => n_classes,
            _ => 1,
        }
    }

    fn check(&self, data: &Dataset, name: &str) -> Result<()> {
        ensure!(
            matches!(data.target, Target::Classes { .. }),
            "log loss needs {name} to be classes"
        );
        Ok(())
    }
}

#[derive(Clone, Copy)]
struct Logistic;

impl RowLoss for Logistic {
    #[inline(always)]
    fn exponential(self, score: f64) -> f64 {
        approximate_exp(-score.abs())
    }

    /// `odds` is the odds of the less likely class. Working from those keeps the precision of a row
    /// that is predicted with confidence.
    #[inline(always)]
    fn terms(self, y: f64, score: f64, odds: f64) -> Terms {
        let sign = 2.0 * y - 1.0;
        let margin = sign * score;
        let max_probability = 1.0 / (1.0 + odds);
        let (wrong_probability, negative_margin) =
            if margin > 0.0 { (odds * max_probability, 0.0) } else { (max_probability, margin) };
        Terms {
            loss: approximate_ln_1p(odds) - negative_margin,
            gradient: -sign * wrong_probability,
            hessian: odds * max_probability * max_probability,
        }
    }
}

struct Softmax;

impl BlockLoss for Softmax {
    #[inline(always)]
    fn write<S: Simd>(&self, simd: S, block: &Block, writer: &mut BlockWriter) {
        let (len, n_classes) = (block.len(), block.raw.nrows());
        let probabilities = softmax(simd, block, &mut writer.losses);
        // Friedman's factor K / (K − 1) corrects for K scores having only K − 1 degrees of freedom.
        let factor = n_classes as f64 / (n_classes - 1) as f64;
        for class in 0..n_classes {
            let (of_class, targets) = (&probabilities[class * len..][..len], &block.targets[..len]);
            for row in 0..len {
                writer.gradients[row] = of_class[row] - f64::from(targets[row] == class as f64);
                writer.hessians[row] = factor * of_class[row] * (1.0 - of_class[row]);
            }
            writer.finish_output(simd, block);
        }
    }
}

/// Returns the block's probabilities, flattened from shape (classes, rows), and writes each row's
/// loss to `losses`.
#[simd]
fn softmax<S: Simd>(_: S, block: &Block, losses: &mut [f64; BLOCK]) -> Vec<f64> {
    let (len, n_classes) = (block.len(), block.raw.nrows());
    let (mut highest, mut totals) = ([f64::NEG_INFINITY; BLOCK], [0.0; BLOCK]);
    for class in 0..n_classes {
        for (highest, &score) in highest.iter_mut().zip(block.scores(class)) {
            *highest = if score > *highest { score } else { *highest };
        }
    }
    let mut probabilities = vec![0.0; n_classes * len];
    for (class, of_class) in probabilities.chunks_mut(len).enumerate() {
        let (scores, of_class) = (&block.scores(class)[..len], &mut of_class[..len]);
        for row in 0..len {
            of_class[row] = approximate_exp(scores[row] - highest[row]);
            totals[row] += of_class[row];
        }
    }
    for row in 0..len {
        losses[row] = ln(totals[row]) + highest[row];
        totals[row] = 1.0 / totals[row];
    }
    (0..len).for_each(|row| losses[row] -= block.raw[[block.targets[row] as usize, row]]);
    for of_class in probabilities.chunks_mut(len) {
        of_class.iter_mut().zip(&totals).for_each(|(probability, inverse)| *probability *= inverse);
    }
    probabilities
}

/// The best constant to add to the offsets in `scores`, given the `logit` of the second class's
/// share.
fn logit_after_offsets(scores: &Scores, logit: f64) -> f64 {
    let offsets = scores.raw();
    if offsets.iter().all(|offset| *offset == 0.0) {
        return logit;
    }
    // Newton's method, kept within a bracket of the root by bisection. A row with an extreme offset
    // can leave no hessian at the first guess.
    let mut low = logit - offsets.fold(f64::MIN, |highest, &offset| highest.max(offset));
    let mut high = logit - offsets.fold(f64::MAX, |lowest, &offset| lowest.min(offset));
    let mut unweighted: Vec<_> =
        offsets.iter().map(|&value| Weighted { value, weight: 1.0 }).collect();
    let mut constant = logit - quantile(&mut unweighted, 0.5);
    for _ in 0..MAX_NEWTON_STEPS {
        let terms = |y, offset: f64| {
            Logistic.terms(y, offset + constant, Logistic.exponential(offset + constant))
        };
        let gradient = scores.mean(|y, offset| terms(y, offset).gradient);
        let next = constant - gradient / scores.mean(|y, offset| terms(y, offset).hessian);
        if (next - constant).abs() < NEWTON_TOLERANCE {
            return next;
        }
        if gradient < 0.0 {
            low = constant;
        } else {
            high = constant;
        }
        constant = if low < next && next < high { next } else { low.midpoint(high) };
    }
    constant
}
