//! Where an objective writes its gradients and hessians. They are weighted and narrowed to `f32` a
//! block of rows at a time, in plain loops that the compiler vectorises.

use fearless_simd::Simd;
use fearless_simd_macros::simd;
use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis};

use super::{Objective, Scores};
use crate::Result;
use crate::error::ensure;
use crate::math::power_of_two_below;
use crate::parallel::{Message, map_runs, threads_for};
use crate::simd::with_simd;

/// Sums are taken over blocks of this many rows, and within a block in `LANES` interleaved partial
/// sums. The order of additions is then the same on any number of threads and any instruction set.
pub(super) const BLOCK: usize = 512;
const LANES: usize = 8;
/// About the CPU cycles that a loss takes for one raw score.
const CYCLES_PER_SCORE: usize = 6;
/// Gradients and hessians are clipped to this magnitude, so that their sums stay finite.
const MAX_MAGNITUDE: f32 = 1e30;
/// A block's sum of hessians is clipped to this, for the same reason.
const MAX_BLOCK_HESSIAN: f64 = 1e33;
/// A unit is at least this, so that its inverse is finite.
const MIN_UNIT: f64 = 1e-300;

/// One row's loss, and its first and second derivatives with respect to the raw score.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Terms {
    pub loss: f64,
    pub gradient: f64,
    pub hessian: f64,
}

/// A loss that depends on one row's target and one raw score alone. Mark its methods
/// `#[inline(always)]` and keep them free of branches, and the loop over the rows is vectorised.
pub trait RowLoss: Copy + Sync {
    /// The exponential of the score that [`Self::terms`] needs, if any, such as the mean under a
    /// log link. It is computed in a loop of its own, because one long chain of dependent
    /// operations keeps the processor from overlapping rows.
    #[inline(always)]
    fn exponential(self, _score: f64) -> f64 {
        0.0
    }

    /// The loss and its derivatives for a row of weight one. `exponential` is the result of
    /// [`Self::exponential`] for this score. For a classifier, `y` is the index of the class.
    fn terms(self, y: f64, score: f64, exponential: f64) -> Terms;
}

/// The scales by which gradients and hessians are divided before they are stored as `f32`.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Units {
    pub gradient: f64,
    pub hessian: f64,
}

/// A row's weighted gradient and hessian, in the [`Units`] of its [`Gradients`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct GradientPair {
    pub gradient: f32,
    pub hessian: f32,
}

/// The maxima and the total from which quantization chooses its scales for one output.
#[derive(Clone, Copy, Default)]
pub(crate) struct GradientBounds {
    pub max_gradient: f64,
    pub max_hessian: f64,
    pub total_hessian: f64,
}

/// The totals of one output over some rows. All outputs have the same loss and weight.
#[derive(Clone, Copy, Default)]
struct Summary {
    bounds: GradientBounds,
    loss: f64,
    weight: f64,
}

impl Summary {
    fn merge(self, other: Self) -> Self {
        let bounds = GradientBounds {
            max_gradient: self.bounds.max_gradient.max(other.bounds.max_gradient),
            max_hessian: self.bounds.max_hessian.max(other.bounds.max_hessian),
            total_hessian: self.bounds.total_hessian + other.bounds.total_hessian,
        };
        Self { bounds, loss: self.loss + other.loss, weight: self.weight + other.weight }
    }
}

impl Message<5> for Summary {
    fn to_floats(self) -> [f64; 5] {
        let Self { bounds, loss, weight } = self;
        [bounds.max_gradient, bounds.max_hessian, bounds.total_hessian, loss, weight]
    }

    fn from_floats([max_gradient, max_hessian, total_hessian, loss, weight]: [f64; 5]) -> Self {
        Self { bounds: GradientBounds { max_gradient, max_hessian, total_hessian }, loss, weight }
    }
}

/// The gradients and hessians of all rows, which an [`Objective`] writes.
pub struct Gradients {
    /// The shape is (outputs, rows).
    pub(crate) pairs: Array2<GradientPair>,
    /// One entry for each output.
    pub(crate) bounds: Vec<GradientBounds>,
    /// Both units are powers of two, so dividing by them is exact.
    pub(crate) units: Units,
    /// Each row's weighted loss. It is empty unless [`Self::with_row_losses`] was called.
    pub(crate) row_losses: Vec<f64>,
}

impl Gradients {
    pub(crate) fn new(objective: &dyn Objective, scores: &Scores) -> Self {
        let Units { gradient, hessian } = objective.units(scores);
        let [gradient, hessian] =
            [gradient, hessian].map(|unit| power_of_two_below(unit.max(MIN_UNIT)));
        let pairs = Array2::default(scores.raw.dim());
        Self {
            pairs,
            bounds: Vec::new(),
            units: Units { gradient, hessian },
            row_losses: Vec::new(),
        }
    }

    pub(crate) fn with_row_losses(self) -> Self {
        Self { row_losses: vec![0.0; self.pairs.ncols()], ..self }
    }

    /// Evaluates `loss` on each row of a model with one output. It applies the rows' weights, and
    /// returns the weighted mean loss.
    pub fn write_by_row(&mut self, scores: &Scores, loss: impl RowLoss) -> f64 {
        self.write_by_block(scores, &ByRow(loss))
    }

    /// Takes each row's loss, and gradients and hessians with the shape of [`Scores::raw`]. It
    /// applies the rows' weights, and returns the weighted mean loss.
    pub fn write_arrays(
        &mut self,
        scores: &Scores,
        losses: &[f64],
        gradients: ArrayView2<f64>,
        hessians: ArrayView2<f64>,
    ) -> Result<f64> {
        let shape = scores.raw.dim();
        ensure!(
            losses.len() == shape.1 && gradients.dim() == shape && hessians.dim() == shape,
            "an objective must give {} losses, and gradients and hessians of shape {shape:?}",
            shape.1
        );
        ensure!(gradients.iter().all(|gradient| !gradient.is_nan()), "a gradient is NaN");
        ensure!(hessians.iter().all(|hessian| *hessian >= 0.0), "a hessian is negative or NaN");
        Ok(self.write_by_block(
            scores,
            &Arrays { losses, gradients: gradients.view(), hessians: hessians.view() },
        ))
    }

    pub(super) fn write_by_block(&mut self, scores: &Scores, loss: &impl BlockLoss) -> f64 {
        let (n_outputs, units) = (scores.n_outputs(), self.units);
        let row_losses =
            self.row_losses.chunks_mut(BLOCK).chain(std::iter::repeat_with(Default::default));
        let blocks = self.pairs.axis_chunks_iter_mut(Axis(1), BLOCK).zip(row_losses);
        let write_block = |(index, (pairs, row_losses)): (usize, (ArrayViewMut2<_>, _))| {
            let rows = index * BLOCK..index * BLOCK + pairs.ncols();
            let mut buffer = [0.0; BLOCK];
            let block = Block {
                first_row: rows.start,
                targets: scores.targets(rows.clone(), &mut buffer),
                weights: scores.weights(rows.clone()),
                raw: scores.raw.slice_axis(Axis(1), rows.into()),
            };
            with_simd!(simd => evaluate_block(simd, loss, &block, units, pairs, row_losses))
        };
        let n_threads = threads_for(CYCLES_PER_SCORE * scores.raw.len());
        let block_summaries = map_runs(n_threads, blocks.enumerate(), write_block);
        let mut summaries = vec![Summary::default(); n_outputs];
        for by_output in block_summaries {
            for (total, summary) in summaries.iter_mut().zip(by_output) {
                *total = total.merge(summary);
            }
        }
        scores.communicator.all_reduce(&mut summaries, Summary::merge);
        self.bounds = summaries.iter().map(|summary| summary.bounds).collect();
        summaries[0].loss / summaries[0].weight
    }
}

/// Up to [`BLOCK`] adjacent rows.
pub(super) struct Block<'a> {
    first_row: usize,
    pub targets: &'a [f64],
    weights: &'a [f64],
    /// The raw scores, with shape (outputs, rows).
    pub raw: ArrayView2<'a, f64>,
}

impl Block<'_> {
    /// The number of rows. Capping it at [`BLOCK`] lets the compiler drop the bounds checks on
    /// arrays of that length.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.targets.len().min(BLOCK)
    }

    #[inline(always)]
    pub fn scores(&self, output: usize) -> &[f64] {
        &self.raw.row(output).to_slice().expect("an output's scores are contiguous")[..self.len()]
    }
}

/// A loss that is evaluated on a block of rows, for any number of outputs.
pub(super) trait BlockLoss: Sync {
    /// Sets the writer's losses. For each output in turn, it sets the writer's gradients and
    /// hessians and then calls [`BlockWriter::finish_output`].
    fn write<S: Simd>(&self, simd: S, block: &Block, writer: &mut BlockWriter);
}

/// Evaluates a [`RowLoss`] on each row of a block.
struct ByRow<L>(L);

impl<L: RowLoss> BlockLoss for ByRow<L> {
    #[inline(always)]
    fn write<S: Simd>(&self, simd: S, block: &Block, writer: &mut BlockWriter) {
        let (len, row_loss) = (block.len(), self.0);
        let (targets, scores) = (&block.targets[..len], &block.scores(0)[..len]);
        // The array of gradients holds the exponentials until the second loop overwrites them.
        for row in 0..len {
            writer.gradients[row] = row_loss.exponential(scores[row]);
        }
        for row in 0..len {
            let Terms { loss, gradient, hessian } =
                row_loss.terms(targets[row], scores[row], writer.gradients[row]);
            writer.losses[row] = loss;
            writer.gradients[row] = gradient;
            writer.hessians[row] = hessian;
        }
        writer.finish_output(simd, block);
    }
}

/// Copies a block's terms from arrays that the objective has already computed.
struct Arrays<'a> {
    losses: &'a [f64],
    gradients: ArrayView2<'a, f64>,
    hessians: ArrayView2<'a, f64>,
}

impl BlockLoss for Arrays<'_> {
    #[inline(always)]
    fn write<S: Simd>(&self, simd: S, block: &Block, writer: &mut BlockWriter) {
        let len = block.len();
        writer.losses[..len].copy_from_slice(&self.losses[block.first_row..][..len]);
        for output in 0..self.gradients.nrows() {
            for row in 0..len {
                writer.gradients[row] = self.gradients[[output, block.first_row + row]];
                writer.hessians[row] = self.hessians[[output, block.first_row + row]];
            }
            writer.finish_output(simd, block);
        }
    }
}

/// Buffers for a block's unweighted losses and derivatives, and the gradient pairs that they
/// become.
pub(super) struct BlockWriter<'a> {
    pub losses: [f64; BLOCK],
    pub gradients: [f64; BLOCK],
    pub hessians: [f64; BLOCK],
    units: Units,
    pairs: ArrayViewMut2<'a, GradientPair>,
    /// One entry for each output that is finished.
    bounds: Vec<GradientBounds>,
}

impl BlockWriter<'_> {
    /// Weights the gradients and hessians, and stores them as the pairs of the next output.
    #[simd]
    pub fn finish_output<S: Simd>(&mut self, _: S, block: &Block) {
        // The magnitudes of floats are ordered as their bits are, so clipping uses integer minima,
        // which vectorise on every instruction set.
        const MAX_BITS: i32 = MAX_MAGNITUDE.to_bits() as i32;
        let len = block.len();
        let gradient_scale = self.units.gradient.recip();
        let hessian_scale = self.units.hessian.recip();
        let pairs = self
            .pairs
            .row_mut(self.bounds.len())
            .into_slice()
            .expect("an output's pairs are contiguous");
        let (weights, pairs) = (&block.weights[..len], &mut pairs[..len]);
        let mut maxima = [0; 2];
        for row in 0..len {
            self.hessians[row] *= weights[row] * hessian_scale;
            let gradient =
                ((self.gradients[row] * weights[row] * gradient_scale) as f32).to_bits() as i32;
            let hessian = (self.hessians[row] as f32).to_bits() as i32;
            let magnitudes =
                [(gradient & i32::MAX).min(MAX_BITS), (hessian & i32::MAX).min(MAX_BITS)];
            pairs[row] = GradientPair {
                gradient: f32::from_bits((magnitudes[0] | (gradient & i32::MIN)) as u32),
                hessian: f32::from_bits(magnitudes[1] as u32),
            };
            maxima = [maxima[0].max(magnitudes[0]), maxima[1].max(magnitudes[1])];
        }
        let [max_gradient, max_hessian] = maxima.map(|bits| f32::from_bits(bits as u32).into());
        let total_hessian = sum(&self.hessians[..len]).min(MAX_BLOCK_HESSIAN);
        self.bounds.push(GradientBounds { max_gradient, max_hessian, total_hessian });
    }
}

/// Fills `pairs`, and `row_losses` unless that is empty. Returns a summary for each output.
#[simd]
fn evaluate_block<S: Simd, L: BlockLoss>(
    simd: S,
    loss: &L,
    block: &Block,
    units: Units,
    pairs: ArrayViewMut2<GradientPair>,
    row_losses: &mut [f64],
) -> Vec<Summary> {
    let bounds = Vec::with_capacity(pairs.nrows());
    let mut writer = BlockWriter {
        losses: [0.0; _],
        gradients: [0.0; _],
        hessians: [0.0; _],
        units,
        pairs,
        bounds,
    };
    loss.write(simd, block, &mut writer);
    writer.losses.iter_mut().zip(block.weights).for_each(|(loss, weight)| *loss *= weight);
    row_losses.copy_from_slice(&writer.losses[..row_losses.len()]);
    let (loss, weight) = (sum(&writer.losses[..block.len()]), sum(block.weights));
    writer.bounds.into_iter().map(|bounds| Summary { bounds, loss, weight }).collect()
}

/// A sum in [`LANES`] partial sums, which vectorises and has a fixed order.
#[inline(always)]
fn sum(items: &[f64]) -> f64 {
    let (groups, rest) = items.as_chunks::<LANES>();
    let mut sums = [0.0; LANES];
    for group in groups {
        (0..LANES).for_each(|lane| sums[lane] += group[lane]);
    }
    sums.iter().chain(rest).sum()
}
