//! One thread's share of a boosted tree's rows.

use std::ops::Range;

use fearless_simd::Simd;
use fearless_simd_macros::simd;

use super::divide::Divider;
use crate::buffer::Buffer;
use crate::data::{Features, RowIds, Table};
use crate::model::Split;
use crate::split::{Bin, Choice, Filler, Layout, NodeSums, QuantizedPair};

/// Rows, in an order that makes each node a range.
#[derive(Default)]
struct Group {
    ids: Buffer<i32>,
    /// By the node's number.
    spans: Vec<Range<usize>>,
}

#[derive(Default)]
pub(crate) struct Shard {
    /// The rows that the tree is grown on, and those that only follow them to the leaves.
    groups: [Group; 2],
    /// Of the node last summed, unless that had one of its own.
    pub(super) histogram: Vec<Bin>,
    divider: Divider,
    filler: Filler,
}

impl Shard {
    /// Starts a tree on those of `rows` that are drawn, or on all.
    pub fn fill(&mut self, rows: Range<usize>, is_drawn: Option<&[bool]>) {
        let ([drawn, others], mut n_drawn) = (&mut self.groups, rows.len());
        drawn.ids.make_room(rows.len());
        if let Some(is_drawn) = is_drawn {
            others.ids.make_room(rows.len());
            n_drawn = 0;
            for (place, row) in rows.clone().enumerate() {
                *drawn.ids.at_mut(n_drawn) = row as i32;
                *others.ids.at_mut(place - n_drawn) = row as i32;
                n_drawn += usize::from(is_drawn[row]);
            }
        } else {
            drawn.ids.iter_mut().zip(rows.clone()).for_each(|(id, row)| *id = row as i32);
        }
        for (group, len) in [(drawn, n_drawn), (others, rows.len() - n_drawn)] {
            group.spans.clear();
            group.spans.push(0..len);
        }
    }

    pub(super) fn n_nodes(&self) -> usize {
        self.groups[0].spans.len()
    }

    /// The drawn rows in a node, in increasing order.
    pub fn rows(&self, node: usize) -> &[i32] {
        &self.groups[0].ids[self.groups[0].spans[node].clone()]
    }

    /// The other rows in a node.
    pub fn followers(&self, node: usize) -> &[i32] {
        &self.groups[1].ids[self.groups[1].spans[node].clone()]
    }

    /// The children take the next two numbers.
    #[simd]
    pub(super) fn divide<S: Simd>(
        &mut self,
        simd: S,
        data: (&Table, &Features),
        node: usize,
        choice: &Choice,
    ) -> Split {
        let [drawn, others] = &mut self.groups;
        let rows = RowIds::new(simd, &drawn.ids, drawn.spans[node].start, drawn.spans[node].len());
        let (split, cut) = self.divider.route(simd, data, rows, choice, false);
        drawn.partition(simd, &mut self.divider, node, cut);

        let span = others.spans[node].clone();
        if span.is_empty() {
            others.spans.extend([0..0, 0..0]);
        } else {
            let rows = RowIds::new(simd, &others.ids, span.start, span.len());
            let cut = self.divider.follow(data, rows, choice, &split);
            others.partition(simd, &mut self.divider, node, cut);
        }
        split
    }

    pub(super) fn sum<S: Simd>(
        &mut self,
        simd: S,
        (layout, gradients): (&Layout, &[QuantizedPair]),
        node: usize,
        with_histogram: bool,
        own: Option<&mut [Bin]>,
    ) -> NodeSums {
        if with_histogram && own.is_none() && self.histogram.is_empty() {
            self.histogram = layout.histogram();
        }
        let histogram = own.or(with_histogram.then_some(&mut self.histogram));
        let Group { ids, spans } = &self.groups[0];
        self.filler.fill(simd, layout, (&ids[spans[node].clone()], gradients), histogram)
    }
}

impl Group {
    #[inline(always)]
    fn partition<S: Simd>(&mut self, simd: S, divider: &mut Divider, node: usize, cut: i32) {
        let span = self.spans[node].clone();
        let middle = span.start + divider.partition(simd, cut, span.clone(), [&mut self.ids]);
        self.spans.extend([span.start..middle, middle..span.end]);
    }
}
