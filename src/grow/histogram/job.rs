//! Applying one split of a boosted tree, and searching its children.
//!
//! Only the child with fewer rows is summed from them. Its sibling's sums and histogram are the
//! parent's minus its own. A job has two stages, each of which can be divided into tasks:
//!
//! 1. The *sum* stage partitions and sums parts of the rows.
//! 2. The *search* stage searches ranges of the features.
//!
//! A histogram is filled either by rows in the first stage, and then merged from the tasks' parts,
//! or by features in the second. The sums are integers, so neither choice can change a tree.

use std::ops::Range;

use fearless_simd::Simd;

use super::node::{HistogramNode, Method};
use super::reduce::merge_and_subtract;
use super::row_search::{Found, RowSearch};
use super::rows::{Spans, needs_all_rows};
use super::workspace::Worker;
use super::{NodeSpans, TreeContext};
use crate::model::Split;
use crate::split::{BestSplit, Bin, NodeSearch, NodeSums};

/// The split that a job applies.
struct ParentSplit<'j> {
    best_split: BestSplit,
    sums: NodeSums,
    summed_is_left: bool,
    /// Where the model's form of the split is put.
    applied: &'j mut Option<Split>,
}

pub(super) struct Job<'j, 'r> {
    /// The rows, until the sum stage hands them to the nodes.
    pub rows: NodeSpans<'r>,
    parent: Option<ParentSplit<'j>>,
    pub summed: &'j mut HistogramNode<'r>,
    pub sibling: Option<&'j mut HistogramNode<'r>>,
    /// Whether `summed` gets a histogram. If only its sibling needs one, and its own rows are few,
    /// they are instead removed from the parent's histogram.
    pub builds_histogram: bool,
    pub fills_by_features: bool,
    /// What the sum stage's tasks filled, apart from the first, which is `summed`'s histogram.
    pub partial_histograms: Vec<Vec<Bin>>,
    /// Whether the job has a search stage.
    pub is_searched: bool,
    /// The searches of `summed` and of `sibling`.
    searches: [Option<NodeSearch<'j>>; 2],
}

pub(super) struct SumTask<'t, 'r> {
    rows: NodeSpans<'r>,
    /// The split, and whether its left child is the one to sum.
    split: Option<(&'t BestSplit, bool)>,
    fills_histogram: bool,
}

pub(super) struct Summed<'r> {
    split: Option<Split>,
    /// The rows of the summed node and of its sibling.
    rows: [NodeSpans<'r>; 2],
    sums: NodeSums,
    histogram: Option<Vec<Bin>>,
}

pub(super) enum SearchTask<'t, 'r> {
    Bins(BinSearch<'t, 'r>),
    /// The index is 0 for the summed node and 1 for its sibling.
    Rows(usize, RowSearch<'t, 'r>),
}

/// Completes and scans both nodes' bins of a range of slots.
pub(super) struct BinSearch<'t, 'r> {
    slots: Range<usize>,
    bins: [Option<&'t mut [Bin]>; 2],
    searches: [Option<&'t NodeSearch<'t>>; 2],
    /// The summed node's rows, if the bins do not account for them yet.
    unfilled: Option<&'t Spans<'r>>,
    partial_histograms: &'t [Vec<Bin>],
}

impl<'j, 'r> Job<'j, 'r> {
    /// Sums a node that has its rows already.
    pub fn of_node(node: &'j mut HistogramNode<'r>, is_searched: bool) -> Self {
        Self {
            rows: std::mem::take(&mut node.rows),
            parent: None,
            builds_histogram: node.method == Method::Histogram,
            summed: node,
            sibling: None,
            fills_by_features: false,
            partial_histograms: Vec::new(),
            is_searched,
            searches: [None, None],
        }
    }

    /// If a child is to be searched from a histogram, the parent must have one.
    pub fn of_split<S>(
        context: &TreeContext<S>,
        mut parent: HistogramNode<'r>,
        best_split: BestSplit,
        applied: &'j mut Option<Split>,
        [left, right]: &'j mut [HistogramNode<'r>; 2],
    ) -> Self {
        let summed_is_left = left.n_rows <= right.n_rows;
        let (summed, sibling) = if summed_is_left { (left, right) } else { (right, left) };
        sibling.histogram = parent.histogram.take_if(|_| sibling.method == Method::Histogram);
        context.histograms.give_back(parent.histogram);
        let builds_histogram = summed.method == Method::Histogram
            || (sibling.histogram.is_some()
                && context.search_size(summed.n_rows).needs_histogram(context.rules.layout));
        Self {
            rows: parent.rows,
            parent: Some(ParentSplit { best_split, sums: parent.sums, summed_is_left, applied }),
            sibling: Some(sibling),
            builds_histogram,
            ..Self::of_node(summed, true)
        }
    }

    pub fn nodes(&self) -> impl Iterator<Item = &HistogramNode<'r>> {
        std::iter::once(&*self.summed).chain(self.sibling.as_deref())
    }

    /// Whether the sum stage can have several tasks.
    pub fn can_divide_rows<S>(&self, context: &TreeContext<S>) -> bool {
        !self
            .parent
            .as_ref()
            .is_some_and(|parent| needs_all_rows(context.rules.table, &parent.best_split))
    }

    /// Runs both stages on one thread.
    pub fn run<'a: 'j, S: Simd>(&mut self, context: &TreeContext<'a, S>, worker: &mut Worker) {
        let rows = std::mem::take(&mut self.rows);
        let summed = self.sum_task(rows).run(context, worker);
        self.finish_sums([summed]);
        self.prepare_searches(context, worker);
        let mut found = [Found::default(), Found::default()];
        self.for_each_search_task(context, 1, |task| {
            Found::merge_both(&mut found, task.run(context, worker))
        });
        self.finish_searches(context, worker, found);
    }

    pub fn sum_tasks(&mut self, n_parts: usize) -> impl Iterator<Item = SumTask<'_, 'r>> {
        let (parts, job) = (std::mem::take(&mut self.rows).divide(n_parts), &*self);
        Vec::from_iter(parts.map(|rows| job.sum_task(rows))).into_iter()
    }

    fn sum_task(&self, rows: NodeSpans<'r>) -> SumTask<'_, 'r> {
        let split = self.parent.as_ref().map(|parent| (&parent.best_split, parent.summed_is_left));
        SumTask { rows, split, fills_histogram: self.builds_histogram && !self.fills_by_features }
    }

    /// Takes the results of the sum stage's tasks, in order.
    pub fn finish_sums(&mut self, parts: impl IntoIterator<Item = Summed<'r>>) {
        self.summed.sums = NodeSums::default();
        for Summed { split, rows: [summed_rows, sibling_rows], sums, histogram } in parts {
            self.summed.rows.append(summed_rows);
            self.summed.sums = self.summed.sums + sums;
            match self.summed.histogram {
                None => self.summed.histogram = histogram,
                Some(_) => self.partial_histograms.extend(histogram),
            }
            if let (Some(parent), Some(sibling)) = (&mut self.parent, &mut self.sibling) {
                *parent.applied = split;
                sibling.rows.append(sibling_rows);
            }
        }
    }

    /// Must be called once the summed node has the sums of all workers.
    pub fn prepare_searches<'a: 'j, S>(
        &mut self,
        context: &TreeContext<'a, S>,
        worker: &mut Worker,
    ) {
        self.summed.n_rows = context.rules.layout.unpack(self.summed.sums.bin).n_rows as usize;
        if let (Some(parent), Some(sibling)) = (&self.parent, &mut self.sibling) {
            sibling.sums = parent.sums - self.summed.sums;
        }
        if self.builds_histogram && self.fills_by_features {
            self.summed.histogram = Some(context.histograms.take(context.rules.layout));
        }
        if self.is_searched {
            let nodes = [Some(&*self.summed), self.sibling.as_deref()];
            self.searches = nodes.map(|node| context.prepare(node?, &mut worker.sampler));
        }
    }

    /// Divides the search stage for about `n_parts` threads.
    pub fn for_each_search_task<'t, S>(
        &'t mut self,
        context: &TreeContext<S>,
        n_parts: usize,
        mut visit: impl FnMut(SearchTask<'t, 'r>),
    ) {
        let layout = context.rules.layout;
        let parts_of = |node: &'t mut HistogramNode<'r>| {
            (node.method, node.histogram.as_deref_mut(), &node.rows.drawn)
        };
        let (summed_method, summed_bins, summed_rows) = parts_of(self.summed);
        let (sibling_method, sibling_bins, sibling_rows) =
            self.sibling.as_deref_mut().map_or((Method::None, None, summed_rows), parts_of);
        let (methods, searches) =
            ([summed_method, sibling_method], self.searches.each_ref().map(Option::as_ref));
        let mut remaining = [summed_bins, sibling_bins];
        if remaining.iter().any(Option::is_some) {
            let unfilled =
                (self.fills_by_features || !self.builds_histogram).then_some(summed_rows);
            let searches =
                [0, 1].map(|side| searches[side].filter(|_| methods[side] == Method::Histogram));
            let partial_histograms = &self.partial_histograms[..];
            let mut visit_slots = |slots: Range<usize>| {
                let len = layout.span_of(slots.clone()).len();
                let bins = remaining.each_mut().map(|bins| bins.as_mut()?.split_off_mut(..len));
                visit(SearchTask::Bins(BinSearch {
                    slots,
                    bins,
                    searches,
                    unfilled,
                    partial_histograms,
                }));
            };
            match unfilled {
                Some(_) => layout.blocks.iter().cloned().for_each(&mut visit_slots),
                None => layout.divide_slots(n_parts).for_each(&mut visit_slots),
            }
        }
        for (side, rows) in [summed_rows, sibling_rows].into_iter().enumerate() {
            let has_histogram = methods[side] == Method::Histogram;
            if let Some(search) = searches[side]
                && (!has_histogram || !layout.unbinned.is_empty())
            {
                let parts = RowSearch::divide(context, search, rows, has_histogram, n_parts);
                parts.for_each(|part| visit(SearchTask::Rows(side, part)));
            }
        }
    }

    /// Takes what the search stage's tasks found in the summed node and in its sibling.
    pub fn finish_searches<S: Simd>(
        &mut self,
        context: &TreeContext<S>,
        worker: &mut Worker,
        found: [Found; 2],
    ) {
        context.histograms.give_back(self.partial_histograms.drain(..));
        if !self.is_searched {
            return;
        }
        let nodes = std::iter::once(&mut *self.summed).chain(self.sibling.as_deref_mut());
        for ((node, search), found) in nodes.zip(&self.searches).zip(found) {
            if let Some(search) = search {
                let best = found.best_split(context, worker, search, &node.rows.drawn);
                node.best_split = search.rules.with_l2_penalty(best, search.sums);
                node.hidden_gain = context.refiner.hidden_gain(
                    &search.rules,
                    search.sums,
                    node.best_split.as_ref(),
                );
            }
            let is_useless = node.best_split.is_none() || node.method != Method::Histogram;
            let pool = context.histograms;
            pool.give_back(
                node.histogram.take_if(|_| is_useless || pool.is_exhausted(context.rules.layout)),
            );
        }
    }
}

impl<'r> SumTask<'_, 'r> {
    pub fn run<S: Simd>(self, context: &TreeContext<S>, worker: &mut Worker) -> Summed<'r> {
        let (simd, table, layout) = (context.simd, context.rules.table, context.rules.layout);
        let (split, rows) = match self.split {
            Some((best_split, summed_is_left)) => {
                let (split, [left, right]) = self.rows.partition(
                    simd,
                    &mut worker.partitioner,
                    table,
                    context.features,
                    best_split,
                );
                (Some(split), if summed_is_left { [left, right] } else { [right, left] })
            }
            None => (None, [self.rows, NodeSpans::default()]),
        };
        let mut histogram = self.fills_histogram.then(|| context.histograms.take(layout));
        let spans = rows[0].drawn.spans();
        let sums = match &mut histogram {
            Some(bins) => worker.builder.build(
                simd,
                layout,
                spans,
                context.quantized,
                0..layout.slots.len(),
                bins,
            ),
            None => NodeSums::of(layout, spans, context.quantized),
        };
        Summed { split, rows, sums, histogram }
    }
}

impl SearchTask<'_, '_> {
    /// Returns what it found in the summed node and in its sibling.
    pub fn run<S: Simd>(self, context: &TreeContext<S>, worker: &mut Worker) -> [Found; 2] {
        match self {
            Self::Bins(search) => search.run(context, worker).map(Found::from),
            Self::Rows(side, search) => {
                let mut found = [Found::default(), Found::default()];
                found[side] = search.run(context, worker);
                found
            }
        }
    }
}

impl BinSearch<'_, '_> {
    fn run<S: Simd>(
        mut self,
        context: &TreeContext<S>,
        worker: &mut Worker,
    ) -> [Option<BestSplit>; 2] {
        let (simd, layout, gradients) = (context.simd, context.rules.layout, &*context.quantized);
        let slots = &layout.slots[self.slots.clone()];
        match (&mut self.bins, self.unfilled) {
            ([Some(summed), sibling], unfilled) => {
                if let Some(rows) = unfilled {
                    worker.builder.build(simd, layout, rows.spans(), gradients, self.slots, summed);
                }
                merge_and_subtract(
                    simd,
                    slots,
                    self.partial_histograms,
                    summed,
                    sibling.as_deref_mut(),
                );
            }
            ([None, Some(sibling)], Some(rows)) => {
                worker.builder.remove(simd, layout, rows.spans(), gradients, self.slots, sibling);
            }
            _ => {}
        }
        [0, 1].map(|side| {
            worker.scanner.scan_bins(simd, self.searches[side]?, slots, self.bins[side].as_mut()?)
        })
    }
}
