//! One round of boosting: draw the rows, and grow a tree for each output on the available threads.

use std::borrow::Cow;
use std::sync::Arc;

use ndarray::{Array2, Axis};

use super::tree::TreeTask;
use super::{BoosterSettings, Context};
use crate::Result;
use crate::grow::histogram::{Constraints, Workspace};
use crate::model::Tree;
use crate::objective::{Gradients, Scores};
use crate::parallel::map_with_workers;
use crate::rng::{Purpose, Rng};

/// A tree's rows are divided among threads in shards of at least this many rows.
const MIN_SHARD_ROWS: usize = 8192;

/// About the memory, for each row, that one tree takes while it grows. One search of a feature
/// without bins takes about the same.
const SCRATCH_BYTES_PER_ROW: usize = 48;

/// What all rounds of one booster share.
pub(super) struct Rounds<'a> {
    pub context: &'a Context<'a>,
    pub settings: &'a BoosterSettings,
    pub constraints: Constraints,
    /// The hessian of an ordinary row, in the units of the gradients.
    pub row_hessian: f64,
    seed: u64,
    /// For each row, whether trees may be grown on it. It is empty if no row is held out.
    is_trainable: Vec<bool>,
    n_trainable: usize,
}

impl<'a> Rounds<'a> {
    /// No tree is grown on the `excluded` rows of the table.
    pub fn new(
        context: &'a Context,
        settings: &'a BoosterSettings,
        seed: u64,
        excluded: &[u32],
        row_hessian: f64,
    ) -> Result<Self> {
        let n_rows = context.table.n_rows;
        let mut is_trainable = vec![true; if excluded.is_empty() { 0 } else { n_rows }];
        excluded.iter().for_each(|&row| is_trainable[row as usize] = false);
        let constraints = context.constraints(settings.max_features)?;
        let n_trainable = n_rows - excluded.len();
        Ok(Self { context, settings, constraints, row_hessian, seed, is_trainable, n_trainable })
    }

    /// Whether two rounds on the same gradients would give the same trees.
    pub fn is_deterministic(&self) -> bool {
        self.settings.is_deterministic(self.context.params, self.constraints.n_features)
    }

    /// One workspace for each tree that is grown at the same time. Threads go to separate outputs
    /// before they go to shards of one tree, since separate trees need no merging of histograms.
    pub fn workspaces(&self, n_outputs: usize, n_threads: usize) -> Vec<Workspace> {
        let Context { params, data, table, layout, .. } = self.context;
        let n_workspaces = data.communicator.max_concurrent(n_outputs).min(n_threads);
        let max_shards = if params.max_bins.is_some() { table.n_rows / MIN_SHARD_ROWS } else { 1 };
        let n_shards = n_threads.div_ceil(n_workspaces).min(max_shards).max(1);
        let workspace =
            |_| Workspace::new(layout, table.columns.len(), n_shards, n_threads > n_workspaces);
        (0..n_workspaces).map(workspace).collect()
    }

    /// About the most memory that a round may still allocate.
    pub fn n_scratch_bytes(&self, workspaces: &[Workspace]) -> usize {
        let Context { table, layout, n_rows, .. } = self.context;
        let n_searches =
            (layout.unbinned.len() * workspaces.len()).min(2 * rayon::current_num_threads());
        let n_leaves = self.settings.max_leaf_nodes.min(*n_rows);
        let histograms =
            workspaces.iter().map(|workspace| workspace.n_histogram_bytes(layout, n_leaves));
        histograms.sum::<usize>()
            + SCRATCH_BYTES_PER_ROW * (workspaces.len() + n_searches) * table.n_rows
    }

    /// Grows a tree for each output, and adds it to the scores. `n_done` is the number of rounds
    /// that this fit has added so far.
    pub fn grow_round(
        &self,
        n_done: usize,
        workspaces: &mut [Workspace],
        scores: &mut Scores,
        gradients: &Gradients,
    ) -> Vec<Arc<Tree>> {
        let Gradients { pairs, bounds, units, .. } = gradients;
        let settings = self.settings;
        let round = self.context.model.n_rounds() + n_done;
        let n_outputs = pairs.nrows();
        let is_drawn = self.draw_rows(round);
        let learning_rate = settings.learning_rate
            * settings.schedule.factor((n_done as f64 + 0.5) / settings.n_rounds as f64);
        let task = |(output, pairs)| TreeTask {
            pairs,
            bounds: bounds[output],
            units: *units,
            is_drawn: is_drawn.as_deref(),
            rng: Rng::stream(self.seed, Purpose::Splits, round * n_outputs + output),
            learning_rate,
        };
        let mut tasks = pairs.outer_iter().filter_map(|row| row.to_slice()).enumerate().map(task);
        if n_outputs == 1
            && let (Some(workspace), Some(task)) = (workspaces.first_mut(), tasks.next())
        {
            let grown = self.grow_tree(workspace, task, scores);
            rows_of(&mut scores.raw).for_each(|raw| self.add_to_scores(workspace, &grown, raw));
            return vec![Arc::new(grown.tree)];
        }
        // With several outputs no leaf is refitted, so growing a tree reads no raw scores, and each
        // output can update its own while the others grow.
        let mut raw = std::mem::take(&mut scores.raw);
        let tasks =
            tasks.zip(rows_of(&mut raw)).take_while(|_| !self.context.progress.is_cancelled());
        let trees = map_with_workers(workspaces, tasks, |workspace, (task, raw)| {
            let grown = self.grow_tree(workspace, task, scores);
            self.add_to_scores(workspace, &grown, raw);
            Arc::new(grown.tree)
        });
        scores.raw = raw;
        trees
    }

    /// Whether each row is in a round's sample, or `None` if all are. The sample has exactly the
    /// share that was asked for, and every such subset is equally likely.
    fn draw_rows(&self, round: usize) -> Option<Cow<'_, [bool]>> {
        let mut rng = Rng::stream(self.seed, Purpose::Rows, round);
        let mut n_left = self.n_trainable;
        let mut n_to_draw = ((self.context.params.subsample * n_left as f64) as usize).max(1);
        if n_to_draw == n_left {
            return (!self.is_trainable.is_empty()).then_some(Cow::Borrowed(&self.is_trainable));
        }
        let draw = |row: usize| {
            let is_trainable = self.is_trainable.get(row).copied().unwrap_or(true);
            let is_drawn = is_trainable & (rng.below(n_left) < n_to_draw);
            n_to_draw -= usize::from(is_drawn);
            n_left -= usize::from(is_trainable);
            is_drawn
        };
        Some((0..self.context.table.n_rows).map(draw).collect())
    }
}

fn rows_of<T>(matrix: &mut Array2<T>) -> impl Iterator<Item = &mut [T]> {
    matrix.axis_iter_mut(Axis(0)).filter_map(|row| row.into_slice())
}
