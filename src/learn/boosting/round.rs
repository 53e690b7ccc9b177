//! One round of boosting: draw the rows, and grow a tree for each output on the available threads.

use std::sync::Arc;

use ndarray::{Array2, Axis};

use super::tree::TreeTask;
use super::{BoosterSettings, Context};
use crate::Result;
use crate::grow::histogram::{Constraints, Workspace};
use crate::model::Tree;
use crate::objective::{Gradients, Scores};
use crate::parallel::{self, map_with_workers, n_threads};
use crate::rng::{Purpose, Rng};

/// The most rounds whose samples of rows are drawn at once. Each takes a byte for each row.
const MAX_SAMPLES_AHEAD: usize = 16;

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
    /// The samples of the next few rounds, with the next one last.
    samples: Vec<Vec<bool>>,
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
        Ok(Self {
            context,
            settings,
            constraints,
            row_hessian,
            seed,
            is_trainable,
            n_trainable,
            samples: Vec::new(),
        })
    }

    /// Whether two rounds on the same gradients would give the same trees.
    pub fn is_deterministic(&self) -> bool {
        self.settings.is_deterministic(self.context.params, self.constraints.n_features)
    }

    /// How many of a round's trees are grown at the same time. Threads go to separate outputs before
    /// they share one tree, since separate trees need not wait for each other.
    fn n_at_once(&self, n_outputs: usize) -> usize {
        self.context.data.communicator.max_concurrent(n_outputs).min(n_threads())
    }

    /// About the most memory that a round may still allocate.
    pub fn n_scratch_bytes(&self, workspaces: &[Workspace], n_outputs: usize) -> usize {
        let Context { table, layout, n_rows, .. } = self.context;
        let n_trees = self.n_at_once(n_outputs);
        let n_searches = if layout.unbinned.is_empty() {
            0
        } else {
            n_threads().min(n_trees * layout.unbinned.len())
        };
        let n_leaves = self.settings.max_leaf_nodes.min(*n_rows);
        let new = Workspace::default();
        let pools = workspaces
            .iter()
            .chain(std::iter::repeat(&new))
            .take(n_trees)
            .map(|workspace| &workspace.histograms);
        pools
            .map(|pool| pool.n_bytes_needed(layout, n_leaves, n_threads() / n_trees))
            .sum::<usize>()
            + SCRATCH_BYTES_PER_ROW * (n_trees + n_searches) * table.n_rows
    }

    /// Grows a tree for each output, and adds it to the scores. `n_done` is the number of rounds
    /// that this fit has added so far.
    pub fn grow_round(
        &mut self,
        n_done: usize,
        workspaces: &mut Vec<Workspace>,
        scores: &mut Scores,
        gradients: &Gradients,
    ) -> Vec<Arc<Tree>> {
        let Gradients { pairs, bounds, units, .. } = gradients;
        let settings = self.settings;
        let round = self.context.model.n_rounds() + n_done;
        let n_outputs = pairs.nrows();
        let n_at_once = self.n_at_once(n_outputs);
        workspaces.resize_with(workspaces.len().max(n_at_once), Workspace::default);
        let workspaces = &mut workspaces[..n_at_once];
        let sample = self.next_sample(round, settings.n_rounds - n_done);
        let is_trainable = Some(&self.is_trainable[..]).filter(|rows| !rows.is_empty());
        let is_drawn = sample.as_deref().or(is_trainable);
        let learning_rate = settings.learning_rate
            * settings.schedule.factor((n_done as f64 + 0.5) / settings.n_rounds as f64);
        let task = |(output, pairs)| TreeTask {
            pairs,
            bounds: bounds[output],
            units: *units,
            is_drawn,
            rng: Rng::stream(self.seed, Purpose::Splits, round * n_outputs + output),
            learning_rate,
        };
        let mut tasks = pairs.outer_iter().filter_map(|row| row.to_slice()).enumerate().map(task);
        if n_outputs == 1
            && let (Some(workspace), Some(task)) = (workspaces.first_mut(), tasks.next())
        {
            let grown = self.grow_tree(workspace, task, scores);
            rows_of(&mut scores.raw).for_each(|raw| grown.add_to(raw));
            return vec![Arc::new(grown.tree)];
        }
        // With several outputs no leaf is refitted, so growing a tree reads no raw scores, and each
        // output can update its own while the others grow.
        let mut raw = std::mem::take(&mut scores.raw);
        let tasks =
            tasks.zip(rows_of(&mut raw)).take_while(|_| !self.context.progress.is_cancelled());
        let trees = map_with_workers(workspaces, tasks, |workspace, (task, raw)| {
            let grown = self.grow_tree(workspace, task, scores);
            grown.add_to(raw);
            Arc::new(grown.tree)
        });
        scores.raw = raw;
        trees
    }

    /// Whether each row is in a round's sample, or `None` if rows are not sampled. One sample must be
    /// drawn in sequence, so threads draw those of several rounds at once.
    fn next_sample(&mut self, round: usize, n_rounds_left: usize) -> Option<Vec<bool>> {
        let n_to_draw = ((self.context.params.subsample * self.n_trainable as f64) as usize).max(1);
        if self.samples.is_empty() && n_to_draw < self.n_trainable {
            let n_ahead = n_threads().min(MAX_SAMPLES_AHEAD).min(n_rounds_left);
            self.samples = parallel::map((round..round + n_ahead).rev(), |round| {
                self.draw_rows(round, n_to_draw)
            });
        }
        self.samples.pop()
    }

    /// Draws exactly this many rows. Every such subset is equally likely.
    fn draw_rows(&self, round: usize, mut n_to_draw: usize) -> Vec<bool> {
        let mut rng = Rng::stream(self.seed, Purpose::Rows, round);
        let mut n_left = self.n_trainable;
        let draw = |row: usize| {
            let is_trainable = self.is_trainable.get(row).copied().unwrap_or(true);
            let is_drawn = is_trainable & (rng.below(n_left) < n_to_draw);
            n_to_draw -= usize::from(is_drawn);
            n_left -= usize::from(is_trainable);
            is_drawn
        };
        (0..self.context.table.n_rows).map(draw).collect()
    }
}

fn rows_of<T>(matrix: &mut Array2<T>) -> impl Iterator<Item = &mut [T]> {
    matrix.axis_iter_mut(Axis(0)).filter_map(|row| row.into_slice())
}
