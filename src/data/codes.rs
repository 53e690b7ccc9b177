//! Codes packed into one to four bytes each, and the kernel that gathers them.
#![allow(unsafe_code)]

use super::sort::bit_length;

/// A code is read as four bytes and masked, so every buffer ends in this many spare bytes.
pub(super) const PADDING: usize = 3;

/// The bytes that codes up to `largest` take.
pub(super) fn width(largest: u32) -> usize {
    bit_length(largest.into()).div_ceil(8).max(1) as usize
}

pub(super) fn pack(codes: &[u32], width: usize) -> Vec<u8> {
    let mut bytes = vec![0; codes.len() * width + PADDING];
    for (row, code) in codes.iter().enumerate() {
        bytes[row * width..][..4].copy_from_slice(&code.to_le_bytes());
    }
    bytes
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

    #[inline(always)]
    pub fn get(self, row: u32) -> i32 {
        let start = row as usize * self.stride;
        assert!(start < self.bytes.len().saturating_sub(PADDING));
        // SAFETY: four bytes from `start` are in the slice. Indexing would check twice.
        let word = unsafe { self.bytes.as_ptr().add(start).cast::<u32>().read_unaligned() };
        (u32::from_le(word) & self.mask) as i32
    }

    #[inline(always)]
    pub fn gather(self, rows: &[u32], codes: &mut [i32]) {
        for (code, &row) in codes.iter_mut().zip(rows) {
            *code = self.get(row);
        }
    }
}
