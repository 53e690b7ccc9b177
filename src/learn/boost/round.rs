//! One round of boosting: draw the rows, and share out a tree for each output among the threads.

use std::borrow::Cow;
use std::sync::Arc;

use ndarray::{Array2, Axis};

use super::tree::Task;
use super::{BoostParams, Context};
use crate::data::{Features, Table};
use crate::grow::{Constraints, Workspace};
use crate::loss::{Gradients, Loss, Scores};
use crate::model::Tree;
use crate::parallel::{Team, hand_out};
use crate::rng::{Purpose, Rng};
use crate::split::Layout;
use crate::{Progress, Result};

/// A thread gets a shard only of at least this many rows.
const LEAST_SHARD_ROWS: usize = 8192;

/// What all rounds share.
pub(super) struct Rounds<'a> {
    pub params: &'a BoostParams,
    pub loss: Loss,
    pub features: &'a Features<'a>,
    pub table: &'a Table,
    pub layout: &'a Layout,
    pub constraints: Constraints,
    pub progress: &'a Progress,
    pub team: Team<'a>,
    /// Over the whole team.
    pub n_rows: usize,
    /// The hessian of an ordinary row.
    pub row_hessian: f64,
    /// Whether trees may be grown on each row. Empty if on all.
    is_open: Vec<bool>,
    n_open: usize,
    /// The rounds that were kept from an earlier fit.
    n_kept: usize,
}

impl<'a> Rounds<'a> {
    /// `held_out` are rows of the table.
    pub fn new(
        context: &'a Context,
        params: &'a BoostParams,
        held_out: &[u32],
        row_hessian: f64,
    ) -> Result<Self> {
        let &Context { loss, data, ref layout, n_rows, progress, .. } = context;
        let (table, team) = (context.table(), data.team);
        let mut is_open = vec![true; if held_out.is_empty() { 0 } else { table.n_rows }];
        held_out.iter().for_each(|&row| is_open[row as usize] = false);
        let (features, constraints) = (data.features, params.constraints(data)?);
        let n_open = table.n_rows - held_out.len();
        Ok(Self {
            params,
            loss,
            features,
            table,
            layout,
            constraints,
            progress,
            team,
            n_rows,
            row_hessian,
            is_open,
            n_open,
            n_kept: context.model.n_rounds(),
        })
    }

    /// Classes share out the threads first, since their trees need no merging.
    pub fn workspaces(&self, n_outputs: usize, n_threads: usize) -> Vec<Workspace> {
        let n_workspaces = if self.team.is_alone() { n_outputs.min(n_threads) } else { 1 };
        let most_shards =
            if self.params.max_bins.is_some() { self.table.n_rows / LEAST_SHARD_ROWS } else { 1 };
        let n_shards = n_threads.div_ceil(n_workspaces).min(most_shards).max(1);
        let (layout, n_features) = (self.layout, self.table.columns.len());
        (0..n_workspaces)
            .map(|_| Workspace::new(layout, n_features, n_shards, n_threads > n_workspaces))
            .collect()
    }

    /// About the most that a round may yet allocate.
    pub fn n_scratch_bytes(&self, workspaces: &[Workspace]) -> usize {
        let n_searching =
            (self.layout.unbinned.len() * workspaces.len()).min(2 * rayon::current_num_threads());
        let n_leaves = self.params.max_leaf_nodes.unwrap_or(usize::MAX).min(self.n_rows);
        let of_one = |workspace: &Workspace| {
            workspace.n_histogram_bytes(self.layout, n_leaves) + 48 * self.table.n_rows
        };
        workspaces.iter().map(of_one).sum::<usize>() + 48 * n_searching * self.table.n_rows
    }

    /// Grows a tree for each output, and adds it to the scores.
    pub fn play(
        &self,
        round: usize,
        workspaces: &mut [Workspace],
        scores: &mut Scores,
        gradients: &Gradients,
    ) -> Vec<Arc<Tree>> {
        let Gradients { pairs, extents, units } = gradients;
        let (is_drawn, n_outputs) = (self.draw_rows(round), pairs.nrows());
        let task = |(output, pairs)| {
            let rng = Rng::stream(self.params.seed, Purpose::Splits, round * n_outputs + output);
            Task {
                pairs,
                extent: extents[output],
                units: *units,
                is_drawn: is_drawn.as_deref(),
                rng,
                rate: self.rate(round),
            }
        };
        let mut tasks = pairs.outer_iter().filter_map(|row| row.to_slice()).enumerate().map(task);
        if n_outputs == 1
            && let (Some(workspace), Some(task)) = (workspaces.first_mut(), tasks.next())
        {
            let grown = self.grow(workspace, task, scores);
            rows_of(&mut scores.raw).for_each(|raw| self.advance(workspace, &grown, raw));
            return vec![Arc::new(grown.tree)];
        }
        // Log loss reads no scores while it grows, so each class can move its own meanwhile.
        let mut raw = std::mem::take(&mut scores.raw);
        let tasks = tasks.zip(rows_of(&mut raw)).take_while(|_| !self.progress.is_cancelled());
        let trees = hand_out(workspaces, tasks, |workspace, (task, raw)| {
            let grown = self.grow(workspace, task, scores);
            self.advance(workspace, &grown, raw);
            Arc::new(grown.tree)
        });
        scores.raw = raw;
        trees
    }

    fn rate(&self, round: usize) -> f64 {
        let BoostParams { learning_rate, rate_rises, n_rounds, .. } = *self.params;
        let done = ((round - self.n_kept) as f64 + 0.5) / (n_rounds - self.n_kept) as f64;
        learning_rate * if rate_rises { 0.2 + 1.6 * done } else { 1.0 }
    }

    /// Exactly the share asked for, each subset as likely as any other.
    fn draw_rows(&self, round: usize) -> Option<Cow<'_, [bool]>> {
        let (mut rng, mut n_left) =
            (Rng::stream(self.params.seed, Purpose::Rows, round), self.n_open);
        let mut wanted = ((self.params.subsample * n_left as f64) as usize).max(1);
        if wanted == n_left {
            return (!self.is_open.is_empty()).then_some(Cow::Borrowed(&self.is_open));
        }
        let draw = |row: usize| {
            let is_open = self.is_open.get(row).copied().unwrap_or(true);
            let is_drawn = is_open & (rng.below(n_left) < wanted);
            wanted -= usize::from(is_drawn);
            n_left -= usize::from(is_open);
            is_drawn
        };
        Some((0..self.table.n_rows).map(draw).collect())
    }
}

fn rows_of<T>(matrix: &mut Array2<T>) -> impl Iterator<Item = &mut [T]> {
    matrix.axis_iter_mut(Axis(0)).filter_map(|row| row.into_slice())
}
