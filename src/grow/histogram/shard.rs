//! One thread's share of a boosted tree's rows.

use std::ops::Range;

use fearless_simd::Simd;
use fearless_simd_macros::simd;

use crate::buffer::Buffer;
use crate::data::{Features, RowIds, Table};
use crate::grow::partitioner::Partitioner;
use crate::model::Split;
use crate::split::{BestSplit, Bin, HistogramBuilder, HistogramLayout, NodeSums, QuantizedPair};

/// Rows, in an order that makes each node a range.
#[derive(Default)]
struct RowPartition {
    ids: Buffer<i32>,
    /// By the node's number.
    spans: Vec<Range<usize>>,
}

#[derive(Default)]
pub(crate) struct Shard {
    /// The rows that the tree is grown on.
    drawn: RowPartition,
    /// The rows that were held out or not drawn, which only need their leaves.
    undrawn: RowPartition,
    /// This shard's part of the histogram that was built last. The first shard builds its part in the
    /// node's own histogram instead.
    pub(super) histogram: Vec<Bin>,
    partitioner: Partitioner,
    builder: HistogramBuilder,
}

impl Shard {
    /// Starts a tree on those of `rows` that are drawn, or on all.
    pub fn fill(&mut self, rows: Range<usize>, is_drawn: Option<&[bool]>) {
        let (Self { drawn, undrawn, .. }, mut n_drawn) = (self, rows.len());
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

    /// The other rows in a node.
    pub fn undrawn_rows(&self, node: usize) -> &[i32] {
        &self.undrawn.ids[self.undrawn.spans[node].clone()]
    }

    /// The children take the next two numbers.
    #[simd]
    pub(super) fn apply_split<S: Simd>(
        &mut self,
        simd: S,
        table: &Table,
        features: &Features,
        node: usize,
        choice: &BestSplit,
    ) -> Split {
        let (drawn, undrawn) = (&mut self.drawn, &mut self.undrawn);
        let rows = RowIds::new(simd, &drawn.ids, drawn.spans[node].start, drawn.spans[node].len());
        let (split, threshold_code) =
            self.partitioner.route(simd, table, features, rows, choice, false);
        drawn.partition(simd, &mut self.partitioner, node, threshold_code);

        let span = undrawn.spans[node].clone();
        if span.is_empty() {
            undrawn.spans.extend([0..0, 0..0]);
        } else {
            let rows = RowIds::new(simd, &undrawn.ids, span.start, span.len());
            let threshold_code = self.partitioner.follow(table, features, rows, choice, &split);
            undrawn.partition(simd, &mut self.partitioner, node, threshold_code);
        }
        split
    }

    /// Sums a node's drawn rows. With a histogram, that goes into `own`, or else into the shard's.
    pub(super) fn sum<S: Simd>(
        &mut self,
        simd: S,
        layout: &HistogramLayout,
        gradients: &[QuantizedPair],
        node: usize,
        with_histogram: bool,
        own: Option<&mut [Bin]>,
    ) -> NodeSums {
        if with_histogram && own.is_none() && self.histogram.is_empty() {
            self.histogram = layout.histogram();
        }
        let histogram = own.or(with_histogram.then_some(&mut self.histogram));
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
