//! Scratch memory for the kernels, read and written by whole vectors.
//!
//! Most nodes are tiny, and for them bounds checks and loop remainders cost more than the work
//! itself. So instead of being checked, an index is masked to the capacity, which is a power of
//! two. One vector's worth of padding follows the capacity, so a vector can start at any masked
//! index.
#![allow(unsafe_code)]

use std::arch::asm;
use std::ops::{Deref, DerefMut};

use fearless_simd::{Simd, SimdBase};

/// The padding at the end of a buffer, which is the most 32-bit lanes in any vector.
pub(crate) const SLACK: usize = 16;

pub(crate) struct Buffer<T> {
    /// There are `mask + 1 + SLACK` items. Pages that are never written take no memory.
    items: Box<[T]>,
    mask: usize,
}

impl<T: Copy + Default> Default for Buffer<T> {
    fn default() -> Self {
        Self::zeroed(0)
    }
}

impl<T: Copy + Default> Buffer<T> {
    #[cold]
    fn zeroed(len: usize) -> Self {
        let capacity = (len + SLACK).next_power_of_two();
        Self { items: vec![T::default(); capacity + SLACK].into(), mask: capacity - 1 }
    }

    /// Grows the buffer if needed, so that a vector can start at any index up to `len + SLACK`.
    /// Growing discards the contents and zeroes the buffer.
    #[inline(always)]
    pub fn reserve(&mut self, len: usize) {
        if len + SLACK > self.mask {
            *self = Self::zeroed(len + 1);
        }
    }

    /// A pointer to the item at `start`. At least `SLACK` more items follow it.
    #[inline(always)]
    fn pointer(&self, start: usize) -> *const T {
        debug_assert!(start <= self.mask);
        self.items.as_ptr().wrapping_add(start & self.mask)
    }

    #[inline(always)]
    fn pointer_mut(&mut self, start: usize) -> *mut T {
        debug_assert!(start <= self.mask);
        self.items.as_mut_ptr().wrapping_add(start & self.mask)
    }

    #[inline(always)]
    pub fn at(&self, index: usize) -> T {
        // SAFETY: a masked index is within the items.
        unsafe { *self.pointer(index) }
    }

    #[inline(always)]
    pub fn at_mut(&mut self, index: usize) -> &mut T {
        // SAFETY: a masked index is within the items.
        unsafe { &mut *self.pointer_mut(index) }
    }

    #[inline(always)]
    pub fn array<const N: usize>(&self, start: usize) -> &[T; N] {
        const { assert!(N <= SLACK) };
        // SAFETY: at least `SLACK` items follow a masked index.
        unsafe { &*self.pointer(start).cast() }
    }

    #[inline(always)]
    pub fn array_mut<const N: usize>(&mut self, start: usize) -> &mut [T; N] {
        const { assert!(N <= SLACK) };
        // SAFETY: at least `SLACK` items follow a masked index.
        unsafe { &mut *self.pointer_mut(start).cast() }
    }

    #[inline(always)]
    pub fn load<S: Simd, V: SimdBase<S, Element = T>>(&self, simd: S, start: usize) -> V {
        V::from_slice(simd, &self.array::<SLACK>(start)[..V::LEN])
    }

    #[inline(always)]
    pub fn store<S: Simd, V: SimdBase<S, Element = T>>(&mut self, start: usize, vector: V) {
        vector.store_slice(&mut self.array_mut::<SLACK>(start)[..V::LEN]);
    }
}

/// A buffer that is borrowed for a long loop. Its address and mask can stay in registers, whereas
/// those of a [`Buffer`] are loaded again after each store.
pub(crate) struct BufferView<'a, T> {
    items: &'a mut [T],
    mask: usize,
}

impl<T> Buffer<T> {
    #[inline(always)]
    pub fn view(&mut self) -> BufferView<'_, T> {
        BufferView { items: &mut self.items, mask: self.mask }
    }
}

impl<T> BufferView<'_, T> {
    #[inline(always)]
    fn array(&mut self, start: usize) -> &mut [T; SLACK] {
        debug_assert!(start <= self.mask);
        // SAFETY: at least `SLACK` items follow a masked index.
        unsafe { &mut *self.items.as_mut_ptr().wrapping_add(start & self.mask).cast() }
    }

    #[inline(always)]
    pub fn load<S: Simd, V: SimdBase<S, Element = T>>(&mut self, simd: S, start: usize) -> V {
        V::from_slice(simd, &self.array(start)[..V::LEN])
    }

    #[inline(always)]
    pub fn store<S: Simd, V: SimdBase<S, Element = T>>(&mut self, start: usize, vector: V) {
        vector.store_slice(&mut self.array(start)[..V::LEN]);
    }
}

impl<T> Deref for Buffer<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        &self.items
    }
}

impl<T> DerefMut for Buffer<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.items
    }
}

/// Yields `0, step, 2 · step, …` below `len`, in a way that the compiler cannot unroll.
///
/// The compiler unrolls any loop whose length it can work out, which only slows down the short
/// loops of the kernels.
#[inline(always)]
pub(crate) fn steps(len: usize, step: usize) -> impl Iterator<Item = usize> {
    let mut next = 0;
    std::iter::from_fn(move || {
        let start = next;
        (start < len).then(|| {
            next = opaque(start + step);
            start
        })
    })
}

/// Returns its argument, but hides the value from the optimiser. It costs no instruction.
#[inline(always)]
fn opaque(mut number: usize) -> usize {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: the assembly is empty.
    unsafe {
        asm!("/* {0} */", inout(reg) number, options(pure, nomem, nostack, preserves_flags));
    }
    number
}

/// Asks for an item to be brought into the cache. The index may be out of bounds.
#[inline(always)]
pub(crate) fn prefetch<T>(items: &[T], index: usize) {
    let _address = items.as_ptr().wrapping_add(index);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing and cannot fault.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_address.cast());
    }
}
