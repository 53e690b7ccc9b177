//! One thread's share of a boosted tree's rows.

use std::ops::Range;

use fearless_simd::Simd;
use fearless_simd_macros::simd;

use crate::buffer::Buffer;
use crate::data::{Features, RowIds, Table};
use crate::grow::partitioner::Partitioner;
use crate::model::Split;
use crate::split::{BestSplit, Bin, HistogramBuilder, HistogramLayout, NodeSums, QuantizedPair};

/// Row indices, ordered so that each node's rows are contiguous.
#[derive(Default)]
struct RowPartition {
    ids: Buffer<i32>,
    /// Each node's range of `ids`, indexed by the node's number.
    spans: Vec<Range<usize>>,
}

/// A range of the table's rows, which one thread partitions and sums.
#[derive(Default)]
pub(crate) struct Shard {
    /// The rows that the tree is grown on.
    drawn: RowPartition,
    /// The rows that were held out or not drawn. They are partitioned only to find their leaves.
    undrawn: RowPartition,
    /// This shard's part of the histogram that was built last. The first shard builds its part in
    /// the node's own histogram instead.
    pub(super) histogram: Vec<Bin>,
    partitioner: Partitioner,
    builder: HistogramBuilder,
}

impl Shard {
    /// Starts a tree on the `rows` that `is_drawn` marks, or on all of them if it is `None`.
    pub fn fill(&mut self, rows: Range<usize>, is_drawn: Option<&[bool]>) {
        let Self { drawn, undrawn, .. } = self;
        let mut n_drawn = rows.len();
        drawn.ids.reserve(rows.len());
        if let Some(is_drawn) = is_drawn {
            undrawn.ids.reserve(rows.len());
            n_drawn = 0;
            for (position, row) in rows.clone().enumerate() {
                *drawn.ids.at_mut(n_drawn) = row as i32;
                *undrawn.ids.at_mut(position - n_drawn) = row as i32;
                n_drawn += usize::from(is_drawn[row]);
            }
        } else {
            drawn.ids.iter_mut().zip(rows.clone()).for_each(|(id, row)| *id = row as i32);
        }
        for (partition, len) in [(drawn, n_drawn), (undrawn, rows.len() - n_drawn)] {
            partition.spans.clear();
            partition.spans.push(0..len);
        }
    }

    pub(super) fn n_nodes(&self) -> usize {
        self.drawn.spans.len()
    }

    /// The drawn rows in a node, in increasing order.
    pub fn rows(&self, node: usize) -> &[i32] {
        &self.drawn.ids[self.drawn.spans[node].clone()]
    }

    /// The rows in a node that were held out or not drawn.
    pub fn undrawn_rows(&self, node: usize) -> &[i32] {
        &self.undrawn.ids[self.undrawn.spans[node].clone()]
    }

    /// Partitions a node's rows, and returns the model's form of the split. The children take the
    /// next two node numbers.
    #[simd]
    pub(super) fn apply_split<S: Simd>(
        &mut self,
        simd: S,
        table: &Table,
        features: &Features,
        node: usize,
        best_split: &BestSplit,
    ) -> Split {
        let (drawn, undrawn) = (&mut self.drawn, &mut self.undrawn);
        let rows = RowIds::new(simd, &drawn.ids, drawn.spans[node].start, drawn.spans[node].len());
        let (split, threshold_code) =
            self.partitioner.route(simd, table, features, rows, best_split, false);
        drawn.partition(simd, &mut self.partitioner, node, threshold_code);

        let span = undrawn.spans[node].clone();
        if span.is_empty() {
            undrawn.spans.extend([0..0, 0..0]);
        } else {
            let rows = RowIds::new(simd, &undrawn.ids, span.start, span.len());
            let threshold_code = self.partitioner.follow(table, features, rows, best_split, &split);
            undrawn.partition(simd, &mut self.partitioner, node, threshold_code);
        }
        split
    }

    /// Sums a node's drawn rows. If `with_histogram`, it also fills `node_histogram`, or the
    /// shard's own histogram if that is `None`.
    pub(super) fn sum<S: Simd>(
        &mut self,
        simd: S,
        layout: &HistogramLayout,
        gradients: &[QuantizedPair],
        node: usize,
        with_histogram: bool,
        node_histogram: Option<&mut [Bin]>,
    ) -> NodeSums {
        if with_histogram && node_histogram.is_none() && self.histogram.is_empty() {
            self.histogram = layout.histogram();
        }
        let histogram = node_histogram.or(with_histogram.then_some(&mut self.histogram));
        let RowPartition { ids, spans } = &self.drawn;
        self.builder.build(simd, layout, &ids[spans[node].clone()], gradients, histogram)
    }
}

impl RowPartition {
    #[inline(always)]
    fn partition<S: Simd>(
        &mut self,
        simd: S,
        partitioner: &mut Partitioner,
        node: usize,
        threshold_code: i32,
    ) {
        let span = self.spans[node].clone();
        let middle =
            span.start + partitioner.partition(simd, threshold_code, span.clone(), [&mut self.ids]);
        self.spans.extend([span.start..middle, middle..span.end]);
    }
}
