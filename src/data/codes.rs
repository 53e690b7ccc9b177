//! Codes packed into one to four bytes each, and the kernel that gathers them.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::{Ordering, compiler_fence};

use fearless_simd::prelude::*;

use super::sort::bit_length;
use crate::buffer::{Buffer, SLACK, steps};

/// A code is read as four bytes and masked, so every buffer ends in this many spare bytes.
pub(super) const PADDING: usize = 3;

/// The number of bytes needed for codes up to `max_code`.
pub(super) fn width(max_code: u32) -> usize {
    bit_length(max_code.into()).div_ceil(8).max(1) as usize
}

pub(super) fn pack(codes: &[u32], width: usize) -> Vec<u8> {
    if width == 1 {
        return codes.iter().map(|&code| code as u8).chain([0; PADDING]).collect();
    }
    let mut bytes = vec![0; codes.len() * width + PADDING];
    for (row, code) in codes.iter().enumerate() {
        bytes[row * width..][..4].copy_from_slice(&code.to_le_bytes());
    }
    bytes
}

/// Row indices with a known upper bound, so that one bounds check covers all reads by them.
#[derive(Clone, Copy)]
pub(crate) struct RowIds<'a> {
    /// The rows, followed by up to three others that complete the last group of four.
    padded: &'a [i32],
    len: usize,
    limit: usize,
}

impl<'a> RowIds<'a> {
    #[inline(always)]
    pub fn new<S: Simd>(simd: S, ids: &'a Buffer<i32>, start: usize, len: usize) -> Self {
        // Within these bounds no index is masked, so the vectors below cover all of `padded`.
        let padded = &ids[start..start + len + SLACK][..len.next_multiple_of(4)];
        let mut max_ids = S::u32s::splat(simd, 0);
        for offset in steps(len, S::i32s::LEN) {
            max_ids =
                max_ids.max(ids.load::<S, S::i32s>(simd, start + offset).bitcast::<S::u32s>());
        }
        Self { padded, len, limit: max_ids.reduce_max() as usize + 1 }
    }

    #[inline(always)]
    pub fn as_slice(self) -> &'a [i32] {
        &self.padded[..self.len]
    }
}

/// One column's codes, `stride` bytes apart.
#[derive(Clone, Copy)]
pub(crate) struct Codes<'a> {
    bytes: &'a [u8],
    stride: usize,
    mask: u32,
}

impl<'a> Codes<'a> {
    #[inline(always)]
    pub(super) fn new(bytes: &'a [u8], stride: usize, width: usize) -> Self {
        Self { bytes, stride, mask: u32::MAX >> (32 - 8 * width) }
    }

    /// Returns a function that reads the code of a row. It must be called only with rows of `rows`.
    #[inline(always)]
    fn reader(self, rows: RowIds) -> impl Fn(i32) -> i32 {
        assert!((rows.limit - 1) * self.stride + PADDING < self.bytes.len());
        move |row| {
            let start = self.bytes.as_ptr().wrapping_add(row as u32 as usize * self.stride);
            // SAFETY: both callers pass only rows of `rows`, whose four bytes were checked above.
            (u32::from_le(unsafe { start.cast::<u32>().read_unaligned() }) & self.mask) as i32
        }
    }

    #[inline(always)]
    pub fn gather(self, rows: RowIds, codes: &mut Buffer<i32>) {
        let read = self.reader(rows);
        let groups = codes[..rows.padded.len()].as_chunks_mut::<4>().0;
        for (codes, rows) in groups.iter_mut().zip(rows.padded.as_chunks::<4>().0) {
            for (code, &row) in codes.iter_mut().zip(rows) {
                *code = read(row);
                // Without the fence, the compiler assembles the four codes into a vector, which is
                // slower.
                compiler_fence(Ordering::SeqCst);
            }
        }
    }

    /// As [`Self::gather`], but contiguous bytes get their own copy of the loop, which needs no
    /// multiplication and no mask. That pays off only for many rows.
    #[inline(always)]
    pub fn gather_many(self, rows: RowIds, codes: &mut Buffer<i32>) {
        if self.stride == 1 {
            Self { stride: 1, mask: u8::MAX.into(), ..self }.gather(rows, codes);
        } else {
            self.gather(rows, codes);
        }
    }

    /// For each of `positions`, calls `visit` with the code of that row and with that position's
    /// element of each slice in `items`. The codes must fit in a byte.
    #[inline(always)]
    pub fn for_each_byte<T: Copy, const N: usize>(
        self,
        rows: RowIds,
        positions: Range<usize>,
        items: [&[T]; N],
        mut visit: impl FnMut(u8, [T; N]),
    ) {
        let bytes = Self { mask: u8::MAX.into(), ..self };
        let ids = &rows.padded[positions.clone()];
        let items = items.map(|items| &items[positions.clone()]);
        // Contiguous codes get their own copy of the loop, which needs no multiplication.
        if self.stride == 1 {
            visit_in_fours(ids, items, Self { stride: 1, ..bytes }.reader(rows), &mut visit);
        } else {
            visit_in_fours(ids, items, bytes.reader(rows), &mut visit);
        }
    }

    #[inline(always)]
    pub fn get(self, row: usize) -> i32 {
        let word = self.bytes[row * self.stride..].first_chunk().expect("buffers are padded");
        (u32::from_le_bytes(*word) & self.mask) as i32
    }
}

#[inline(always)]
fn visit_in_fours<T: Copy, const N: usize>(
    rows: &[i32],
    items: [&[T]; N],
    read: impl Fn(i32) -> i32,
    visit: &mut impl FnMut(u8, [T; N]),
) {
    let (fours, rest) = rows.as_chunks::<4>();
    let item_fours = items.map(|items| &items.as_chunks::<4>().0[..fours.len()]);
    for index in 0..fours.len() {
        // All four are read before any is used, so that their cache misses overlap.
        for (lane, code) in fours[index].map(&read).into_iter().enumerate() {
            visit(code as u8, item_fours.map(|fours| fours[index][lane]));
        }
    }
    for (position, &row) in (rows.len() - rest.len()..).zip(rest) {
        visit(read(row) as u8, items.map(|items| items[position]));
    }
}
