//! Encodes a dataset once, and grows any number of CART trees on it. Single trees, pruning and
//! forests all use it.

use std::sync::Arc;

use fearless_simd::Simd;

use super::{TreeParams, monotone};
use crate::data::{Dataset, Encoding, RowIndex, Sample, Table, Target};
use crate::error::ensure;
use crate::grow::exact::{ExactContext, ExactNode, ExactSplitter, Targets, grow_in_parallel};
use crate::grow::{self, GrowthLimits};
use crate::memory::{count_workers, ensure_memory};
use crate::model::{Builder, Criterion, Model, NodeStats, Output, Tree, Voting};
use crate::prune::PruningPath;
use crate::rng::{Purpose, Rng};
use crate::simd::with_simd;
use crate::split::Thresholds;
use crate::{Progress, Result};

/// The memory, for each row, that a thread needs to search one feature of a node.
const SEARCH_BYTES_PER_ROW: usize = 48;
/// About the most memory that growing a tree takes for each row. This and the next two estimates
/// allow for buffers that are twice as large as they need to be.
const TREE_BYTES_PER_ROW: usize = 240;
/// The extra memory for each row and output, if there are several targets.
const BYTES_PER_ROW_AND_OUTPUT: usize = 64;
/// The memory for each class's sums over candidate splits.
const BYTES_PER_CLASS: usize = 1 << 15;
/// Integer weights count as copies of rows only if their sum is below this, well within an `i32`.
const MAX_COPIES: f64 = 1e9;
/// The relative tolerance that lets a gain pass if it equals `min_impurity_decrease` up to
/// rounding.
const ROUNDING: f64 = 1e-12;

/// How a node chooses among features whose best splits have equal gains.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TieBreak {
    /// The features are searched in their own order, unless `max_features` draws a subset.
    ByPosition,
    /// The features are always searched in a random order.
    Random,
}

/// An encoded dataset, with the parameters of the trees that are grown on it.
pub(super) struct Trainer<'a> {
    pub data: &'a Dataset<'a>,
    pub context: ExactContext<'a>,
    /// The weight of each row of the encoded table.
    pub weights: Option<Vec<f64>>,
    /// Whether integer weights are treated as copies of the row, which is faster and gives the same
    /// tree.
    pub weights_are_copies: bool,
    /// All rows of the encoded table, sorted by class if there are classes.
    pub rows: Vec<u32>,
    params: &'a TreeParams,
}

impl<'a> Trainer<'a> {
    /// Checks the parameters against the data, and encodes the table.
    pub fn new(
        data: &'a Dataset<'a>,
        params: &'a TreeParams,
        tie_break: TieBreak,
        progress: &'a Progress,
    ) -> Result<Self> {
        params.check()?;
        ensure!(
            data.offset.is_none() && data.communicator.is_local(),
            "only a booster takes an offset, or rows that are spread over workers"
        );
        let (criterion, thresholds) = (params.criterion_for(data.target), params.thresholds);
        ensure!(
            Output::of(data.target).suits(criterion, false),
            "criterion {criterion:?} does not suit this kind of target"
        );
        if criterion == Criterion::Poisson {
            check_counts(data)?;
        }
        let directions = monotone::checked(&params.monotonic, data)?;
        let encoding =
            if thresholds == Thresholds::Random { Encoding::Values } else { Encoding::Ranks };
        let table = Table::encode(data, encoding, progress)?;
        ensure_memory([n_scratch_bytes(data, table.n_rows)])?;
        let mut rows: Vec<u32> = (0..table.n_rows as u32).collect();
        let targets = Targets::new(data.target, criterion, &table);
        if let Some(labels) = targets.labels() {
            rows.sort_by_key(|&row| labels[row as usize]);
        }
        let weights = data.weights.map(|weights| table.select(weights));
        let weights_are_copies = weights.as_ref().is_some_and(|weights| {
            weights.iter().all(|w| w.fract() == 0.0) && weights.iter().sum::<f64>() < MAX_COPIES
        });
        let (n_rows, n_features) = (table.n_rows, table.columns.len());
        let n_drawn = params.max_features.map_or(n_features, |most| most.min(n_features));
        let context = ExactContext {
            features: data.features,
            index: RowIndex::new(&table, n_drawn)?,
            table,
            targets,
            criterion,
            thresholds,
            shuffles_levels: params.shuffle_levels.unwrap_or(false),
            n_drawn: (tie_break == TieBreak::Random || n_drawn < n_features).then_some(n_drawn),
            min_rows_to_split: params.min_samples_split.of(n_rows),
            count_repeats: params.count_repeats,
            min_leaf_rows: params.min_samples_leaf.map_or(1, |count| count.of(n_rows)),
            min_leaf_weight_share: params.min_weight_fraction_leaf,
            directions,
            progress,
        };
        Ok(Self { data, context, weights, weights_are_copies, rows, params })
    }

    /// Fills `sample` with `rows` and their weights. They must be a subsequence of [`Self::rows`].
    pub fn sample_rows(&'a self, rows: &[u32], sample: &mut Sample<'a>) {
        match &self.weights {
            Some(weights) if self.weights_are_copies => {
                sample.fill(
                    rows,
                    self.context.targets.labels(),
                    |row| weights[row as usize] as u32,
                    None,
                );
            }
            weights => sample.fill(rows, self.context.targets.labels(), |_| 1, weights.as_deref()),
        }
    }

    /// How many of `n_trees` trees the threads and the memory allow to be grown at once.
    pub fn count_workers(&self, n_trees: usize) -> Result<usize> {
        let ExactContext { table, index, .. } = &self.context;
        count_workers(n_trees, n_scratch_bytes(self.data, table.n_rows) + index.n_scratch_bytes())
    }

    /// Grows one tree with all threads. `rows` must be a subsequence of [`Self::rows`].
    pub fn grow_one(&'a self, rows: &[u32]) -> Result<Tree> {
        let n_features = self.context.table.columns.len();
        let n_threads = count_workers(n_features, SEARCH_BYTES_PER_ROW * rows.len())?;
        with_simd!(simd => {
            let mut splitter = ExactSplitter::new(simd, &self.context);
            self.sample_rows(rows, &mut splitter.sample);
            let (root, limits) = self.start(&mut splitter, 0);
            let builder = &mut Builder::default();
            let tree = grow_in_parallel(&mut splitter, root, limits, n_threads, builder);
            self.finish(tree, &splitter.sample)
        })
    }

    /// Grows the tree with this index on the splitter's sample, on this thread.
    pub fn grow<S: Simd>(
        &self,
        splitter: &mut ExactSplitter<S>,
        builder: &mut Builder,
        index: usize,
    ) -> Result<Tree> {
        let (root, limits) = self.start(splitter, index);
        let tree = grow::grow(splitter, root, limits, builder);
        self.finish(tree, &splitter.sample)
    }

    /// The root and the growth limits of the tree with this index.
    fn start<S: Simd>(
        &self,
        splitter: &mut ExactSplitter<S>,
        index: usize,
    ) -> (ExactNode, GrowthLimits) {
        let limits = GrowthLimits {
            max_depth: self.params.max_depth.unwrap_or(usize::MAX),
            max_leaves: self.params.max_leaf_nodes,
            min_gain: self.params.min_impurity_decrease
                * splitter.sample.weight()
                * (1.0 - ROUNDING),
        };
        (splitter.root(Rng::stream(self.params.seed, Purpose::Splits, index)), limits)
    }

    /// Completes a grown tree: adds medians for absolute error, enforces monotonicity, and prunes.
    fn finish(&self, mut tree: Tree, sample: &Sample) -> Result<Tree> {
        let ExactContext { table, targets, criterion, directions, progress, .. } = &self.context;
        progress.check()?;
        if let (Targets::Vectors(vectors), Criterion::AbsoluteError) = (targets, criterion) {
            let leaves =
                self.model(vec![Arc::new(tree.clone())]).apply(self.data.features, progress)?;
            tree = vectors
                .add_medians(tree, sample, |row| leaves[[table.source_row(row), 0]] as usize);
        }
        if !directions.is_empty() && tree.node_values().is_empty() {
            // Making the tree monotone clips its leaf values, after which the gains cannot be
            // recovered from them. So they are stored first.
            let output = Output::of(self.data.target);
            let NodeStats { gains, values, .. } = NodeStats::of(&tree, output, *criterion)?;
            let node_values = if output == Output::Number { values } else { Vec::new() };
            tree = tree.with_gains(gains).with_node_values(node_values);
        }
        let (tree, alpha) = (tree.made_monotone(directions), self.params.ccp_alpha);
        Ok(if alpha > 0.0 { self.pruning_path(&tree)?.prune(alpha) } else { tree })
    }

    pub fn pruning_path<'t>(&self, tree: &'t Tree) -> Result<PruningPath<'t>> {
        PruningPath::new(
            tree,
            Output::of(self.data.target),
            self.context.criterion,
            self.params.prune_on,
        )
    }

    pub fn model(&self, trees: Vec<Arc<Tree>>) -> Model {
        let kinds = self.data.kinds.as_slice().into();
        Model {
            trees,
            kinds,
            output: Output::of(self.data.target),
            criterion: self.context.criterion,
            voting: Voting::Soft,
            additive: None,
        }
    }
}

fn n_scratch_bytes(data: &Dataset, n_rows: usize) -> usize {
    let output = Output::of(data.target);
    let per_row = TREE_BYTES_PER_ROW
        + if output.n_targets() > 1 { BYTES_PER_ROW_AND_OUTPUT * output.width() } else { 0 };
    n_rows * per_row + output.width().min(n_rows) * BYTES_PER_CLASS
}

/// Checks that the targets suit the Poisson criterion. The messages begin as scikit-learn's do.
fn check_counts(data: &Dataset) -> Result<()> {
    let (values, width) = match data.target {
        Target::Vectors { values, width, .. } => (values, width),
        Target::Numbers(values) => (values, 1),
        Target::Classes { .. } => return Ok(()),
    };
    let counted =
        || values.iter().enumerate().filter(|(position, _)| data.weight(position / width) > 0.0);
    for (position, y) in counted() {
        ensure!(
            *y >= 0.0,
            "Some value(s) of y are negative which is not allowed for Poisson regression: see row {}",
            position / width
        );
    }
    ensure!(
        counted().any(|(_, y)| *y > 0.0),
        "Sum of y is not strictly positive which is necessary for Poisson regression: all are 0"
    );
    Ok(())
}
