//! A dataset made ready for growing any number of trees.

use std::sync::Arc;

use fearless_simd::Simd;

use super::{TreeParams, directions};
use crate::data::{Dataset, RowIndex, Sample, Spacing, Table, Target};
use crate::error::ensure;
use crate::grow::{self, NodeSplitter, Problem, Region, Shape, Targets};
use crate::memory::{count_workers, ensure_room};
use crate::model::{Builder, Criterion, Model, NodeStats, Output, Tree};
use crate::prune::Links;
use crate::rng::{Purpose, Rng};
use crate::simd::with_simd;
use crate::split::Thresholds;
use crate::{Progress, Result};

/// What a thread needs to search one feature of a node.
const SEARCH_BYTES_A_ROW: usize = 48;

pub(super) struct Training<'a> {
    pub data: &'a Dataset<'a>,
    pub problem: Problem<'a>,
    /// For each row of the table.
    pub weights: Option<Vec<f64>>,
    /// Whole weights are treated as copies of the row, which is faster and gives the same tree.
    pub weights_are_copies: bool,
    /// The table's rows, in order of class if there are classes.
    pub order: Vec<u32>,
    params: &'a TreeParams,
}

impl<'a> Training<'a> {
    /// With `shuffle`, ties between features are broken at random and not by position.
    pub fn new(
        data: &'a Dataset<'a>,
        params: &'a TreeParams,
        shuffle: bool,
        progress: &'a Progress,
    ) -> Result<Self> {
        params.check()?;
        let (criterion, thresholds) = (params.criterion_for(data.target), params.thresholds);
        ensure!(
            Output::of(data.target).suits(criterion, false),
            "criterion {criterion:?} does not suit this kind of target"
        );
        if criterion == Criterion::Poisson {
            check_counts(data)?;
        }
        let directions = directions::checked(&params.monotonic, data)?;
        let spacing =
            if thresholds == Thresholds::Random { Spacing::Values } else { Spacing::Ranks };
        let table = Table::encode(data, spacing, progress)?;
        ensure_room([n_scratch_bytes(data, table.n_rows)])?;
        let mut order: Vec<u32> = (0..table.n_rows as u32).collect();
        let targets = Targets::new(data.target, criterion, &table);
        if let Some(labels) = targets.labels() {
            order.sort_by_key(|&row| labels[row as usize]);
        }
        let weights = data.weights.map(|weights| table.select(weights));
        let weights_are_copies = weights.as_ref().is_some_and(|weights| {
            weights.iter().all(|w| w.fract() == 0.0) && weights.iter().sum::<f64>() < 1e9
        });
        let n_features = table.columns.len();
        let n_drawn = params.max_features.map_or(n_features, |most| most.min(n_features));
        let problem = Problem {
            features: data.features,
            index: RowIndex::new(&table, n_drawn)?,
            table,
            targets,
            criterion,
            thresholds,
            shuffles_levels: params.shuffle_levels,
            n_drawn: (shuffle || n_drawn < n_features).then_some(n_drawn),
            min_rows_to_split: params.min_samples_split,
            count_repeats: params.count_repeats,
            min_leaf_rows: params.min_samples_leaf,
            min_leaf_weight_share: params.min_weight_fraction_leaf,
            directions,
            progress,
        };
        Ok(Self { data, problem, weights, weights_are_copies, order, params })
    }

    /// Fills `sample` with the given rows, a part of `order`, at their own weights.
    pub fn sample_rows(&'a self, rows: &[u32], sample: &mut Sample<'a>) {
        match &self.weights {
            Some(weights) if self.weights_are_copies => {
                sample.fill(
                    rows,
                    self.problem.targets.labels(),
                    |row| weights[row as usize] as u32,
                    None,
                );
            }
            weights => sample.fill(rows, self.problem.targets.labels(), |_| 1, weights.as_deref()),
        }
    }

    /// How many of so many trees may be grown at once.
    pub fn count_workers(&self, n_trees: usize) -> Result<usize> {
        let Problem { table, index, .. } = &self.problem;
        count_workers(n_trees, n_scratch_bytes(self.data, table.n_rows) + index.n_scratch_bytes())
    }

    /// Grows one tree on the given rows, a part of `order`, with all threads.
    pub fn grow_one(&'a self, rows: &[u32]) -> Result<Tree> {
        let n_features = self.problem.table.columns.len();
        let n_helpers = count_workers(n_features, SEARCH_BYTES_A_ROW * rows.len())?;
        with_simd!(simd => {
            let mut splitter = NodeSplitter::new(simd, &self.problem);
            self.sample_rows(rows, &mut splitter.sample);
            let (root, shape) = self.start(&mut splitter, 0);
            let tree = grow::grow_in_parallel(&mut splitter, root, shape, n_helpers, &mut Builder::default());
            self.finish(tree, &splitter.sample)
        })
    }

    /// Grows the tree with this index on the splitter's sample, on this thread.
    pub fn grow<S: Simd>(
        &self,
        splitter: &mut NodeSplitter<S>,
        builder: &mut Builder,
        index: usize,
    ) -> Result<Tree> {
        let (root, shape) = self.start(splitter, index);
        let tree = grow::grow(splitter, root, shape, builder);
        self.finish(tree, &splitter.sample)
    }

    fn start<S: Simd>(&self, splitter: &mut NodeSplitter<S>, index: usize) -> (Region, Shape) {
        let shape = Shape {
            max_depth: self.params.max_depth.unwrap_or(usize::MAX),
            max_leaves: self.params.max_leaf_nodes,
            // A gain that equals the limit must pass, whatever the rounding.
            min_gain: self.params.min_impurity_decrease * splitter.sample.weight() * (1.0 - 1e-12),
        };
        (splitter.root(Rng::stream(self.params.seed, Purpose::Splits, index)), shape)
    }

    fn finish(&self, mut tree: Tree, sample: &Sample) -> Result<Tree> {
        let Problem { table, targets, criterion, directions, progress, .. } = &self.problem;
        progress.check()?;
        if let (Targets::Vectors(vectors), Criterion::AbsoluteError) = (targets, criterion) {
            let leaves =
                self.model(vec![Arc::new(tree.clone())]).apply(self.data.features, progress)?;
            tree = vectors
                .add_medians(tree, sample, |row| leaves[[table.source_row(row), 0]] as usize);
        }
        if !directions.is_empty() && tree.centres().is_empty() {
            // Once clipped, the leaves cannot tell what the splits gained.
            let output = Output::of(self.data.target);
            let NodeStats { gains, values, .. } = NodeStats::of(&tree, output, *criterion)?;
            let centres = if output == Output::Number { values } else { Vec::new() };
            tree = tree.with_gains(gains).with_centres(centres);
        }
        let (tree, alpha) = (tree.made_monotone(directions), self.params.ccp_alpha);
        Ok(if alpha > 0.0 { self.links(&tree)?.cut(alpha) } else { tree })
    }

    pub fn links<'t>(&self, tree: &'t Tree) -> Result<Links<'t>> {
        Links::new(tree, Output::of(self.data.target), self.problem.criterion, self.params.prune_on)
    }

    pub fn model(&self, trees: Vec<Arc<Tree>>) -> Model {
        let kinds = self.data.kinds.as_slice().into();
        Model {
            trees,
            kinds,
            output: Output::of(self.data.target),
            criterion: self.problem.criterion,
            additive: None,
        }
    }
}

/// About the most that growing one tree allocates. Buffers may be twice their need.
fn n_scratch_bytes(data: &Dataset, n_rows: usize) -> usize {
    let output = Output::of(data.target);
    let per_row = 240 + if output.n_targets() > 1 { 64 * output.width() } else { 0 };
    n_rows * per_row + output.width().min(n_rows) * (1 << 15)
}

fn check_counts(data: &Dataset) -> Result<()> {
    let (values, width) = match data.target {
        Target::Vectors { values, width, .. } => (values, width),
        Target::Numbers(values) => (values, 1),
        Target::Classes { .. } => return Ok(()),
    };
    let counted =
        || values.iter().enumerate().filter(|(place, _)| data.weight(place / width) > 0.0);
    for (place, y) in counted() {
        ensure!(
            *y >= 0.0,
            "Some value(s) of y are negative which is not allowed for Poisson regression: see row {}",
            place / width
        );
    }
    ensure!(
        counted().any(|(_, y)| *y > 0.0),
        "Sum of y is not strictly positive which is necessary for Poisson regression: all are 0"
    );
    Ok(())
}
