//! The rows of a boosted tree's node.
//!
//! All row indices are in one array. A node owns a list of *spans* of it, and a split hands those on
//! to the children. So threads can take different nodes, or parts of one node, without any locks.

use fearless_simd::Simd;
use fearless_simd_macros::simd;

use crate::buffer::Buffer;
use crate::data::{Features, RowIds, Table};
use crate::grow::partitioner::Partitioner;
use crate::model::Split;
use crate::parallel::divide;
use crate::split::BestSplit;

/// Rows are partitioned in blocks of up to this many, which stay in cache. No span is longer.
const BLOCK_ROWS: usize = 4096;

/// Spans of row indices. The indices increase within a span, and from one span to the next unless
/// a split has been undone.
#[derive(Default)]
pub(crate) struct Spans<'a>(Vec<&'a mut [i32]>);

/// A node's rows.
#[derive(Default)]
pub(crate) struct NodeSpans<'a> {
    /// The rows that the tree is grown on.
    pub drawn: Spans<'a>,
    /// The rows that were held out or not drawn. They are partitioned only to find their leaves.
    pub undrawn: Spans<'a>,
}

/// One thread's workspace for partitioning rows.
#[derive(Default)]
pub(super) struct BlockPartitioner {
    block: Buffer<i32>,
    partitioner: Partitioner,
}

impl<'a> Spans<'a> {
    fn new(rows: &'a mut [i32]) -> Self {
        Self(rows.chunks_mut(BLOCK_ROWS).collect())
    }

    pub fn len(&self) -> usize {
        self.spans().map(<[i32]>::len).sum()
    }

    pub fn spans(&self) -> impl Iterator<Item = &[i32]> {
        self.0.iter().map(|span| &**span)
    }

    /// The rows in increasing order.
    pub fn sorted(&self) -> Vec<i32> {
        let mut rows = self.0.concat();
        rows.sort();
        rows
    }

    /// Copies the rows to the start of `buffer`, and returns their number.
    #[inline(always)]
    pub(super) fn copy_to(&self, buffer: &mut Buffer<i32>) -> usize {
        copy(&self.0, buffer)
    }

    /// Divides the rows into runs of about the same length.
    fn divide(self, n_parts: usize) -> impl Iterator<Item = Self> {
        let (parts, mut spans) = (divide(self.len(), n_parts), self.0.into_iter());
        let mut current: &mut [i32] = &mut [];
        parts.map(move |part| {
            let (mut taken, mut n_wanted) = (Vec::new(), part.len());
            while n_wanted > 0 {
                if current.is_empty() {
                    current = spans.next().expect("the parts have as many rows as the spans");
                }
                let len = n_wanted.min(current.len());
                taken.extend(current.split_off_mut(..len));
                n_wanted -= len;
            }
            Self(taken)
        })
    }

    /// Partitions blocks of up to `max_rows` rows, each within the memory of its own spans. `route`
    /// routes a block's rows and returns their threshold code. It is called at least once.
    #[inline(always)]
    fn partition<S: Simd>(
        mut self,
        simd: S,
        BlockPartitioner { block, partitioner }: &mut BlockPartitioner,
        max_rows: usize,
        mut route: impl FnMut(&mut Partitioner, RowIds) -> i32,
    ) -> [Self; 2] {
        let mut children = [(); 2].map(|()| Self(Vec::with_capacity(self.0.len())));
        let mut waiting = &mut self.0[..];
        loop {
            let mut n_rows = 0;
            let fits = |span: &&&mut [i32]| {
                n_rows += span.len();
                n_rows <= max_rows
            };
            let n_spans = waiting.iter().take_while(fits).count();
            let spans = waiting.split_off_mut(..n_spans).unwrap_or_default();
            let len = copy(spans, block);
            let threshold_code = route(partitioner, RowIds::new(simd, block, 0, len));
            let n_left = partitioner.partition(simd, threshold_code, 0..len, [block]);
            let mut start = 0;
            for span in spans.iter_mut().map(std::mem::take) {
                let len = span.len();
                span.copy_from_slice(&block[start..][..len]);
                let (left, right) = span.split_at_mut(n_left.saturating_sub(start).min(len));
                for (child, rows) in children.iter_mut().zip([left, right]) {
                    if !rows.is_empty() {
                        child.0.push(rows);
                    }
                }
                start += len;
            }
            if waiting.is_empty() {
                return children;
            }
        }
    }
}

#[inline(always)]
fn copy(spans: &[&mut [i32]], buffer: &mut Buffer<i32>) -> usize {
    buffer.reserve(spans.iter().map(|span| span.len()).sum());
    spans.iter().fold(0, |start, span| {
        buffer[start..][..span.len()].copy_from_slice(span);
        start + span.len()
    })
}

impl<'a> NodeSpans<'a> {
    /// Fills `ids` with the rows from `first` on. `is_drawn` marks the drawn ones among those, and
    /// is `None` if all are.
    #[inline(always)]
    pub fn new(ids: &'a mut [i32], first: usize, is_drawn: Option<&[bool]>) -> Self {
        let mut n_drawn = ids.len();
        if let Some(is_drawn) = is_drawn {
            n_drawn = is_drawn.iter().map(|&is_drawn| usize::from(is_drawn)).sum();
            let (mut next_drawn, mut next_undrawn) = (0, n_drawn);
            for (row, &is_drawn) in (first as i32..).zip(is_drawn) {
                ids[std::hint::select_unpredictable(is_drawn, next_drawn, next_undrawn)] = row;
                next_drawn += usize::from(is_drawn);
                next_undrawn += usize::from(!is_drawn);
            }
        } else {
            ids.iter_mut().zip(first..).for_each(|(id, row)| *id = row as i32);
        }
        let (drawn, undrawn) = ids.split_at_mut(n_drawn);
        Self { drawn: Spans::new(drawn), undrawn: Spans::new(undrawn) }
    }

    pub fn append(&mut self, other: Self) {
        for (own, other) in [(&mut self.drawn, other.drawn), (&mut self.undrawn, other.undrawn)] {
            if own.0.is_empty() { *own = other } else { own.0.extend(other.0) }
        }
    }

    pub(super) fn divide(self, n_parts: usize) -> impl Iterator<Item = Self> {
        let parts = self.drawn.divide(n_parts).zip(self.undrawn.divide(n_parts));
        parts.map(|(drawn, undrawn)| Self { drawn, undrawn })
    }

    /// Returns the model's form of the split, and the rows of the left and the right child.
    #[simd]
    pub(super) fn partition<S: Simd>(
        self,
        simd: S,
        workspace: &mut BlockPartitioner,
        table: &Table,
        features: &Features,
        best_split: &BestSplit,
    ) -> (Split, [NodeSpans<'a>; 2]) {
        let max_rows = if needs_all_rows(table, best_split) { usize::MAX } else { BLOCK_ROWS };
        let mut split = None;
        let [left, right] = self.drawn.partition(
            simd,
            workspace,
            max_rows,
            #[inline(always)]
            |partitioner, rows| {
                let routed = partitioner.route(simd, table, features, rows, best_split, false);
                split = Some(routed.0);
                routed.1
            },
        );
        let split = split.expect("at least one block is routed");
        let mut children = [left, right].map(|drawn| Self { drawn, ..Self::default() });
        if !self.undrawn.0.is_empty() {
            [children[0].undrawn, children[1].undrawn] = self.undrawn.partition(
                simd,
                workspace,
                BLOCK_ROWS,
                #[inline(always)]
                |partitioner, rows| partitioner.follow(table, features, rows, best_split, &split),
            );
        }
        (split, children)
    }
}

/// Whether a split's threshold depends on all of a node's rows, as that of a numeric feature without
/// bins does. Those rows must then be partitioned together.
pub(super) fn needs_all_rows(table: &Table, best_split: &BestSplit) -> bool {
    let column = &table.columns[best_split.feature];
    column.levels.is_none() && column.edges.is_empty()
}
