//! Choosing the vector instructions at run time. Every choice gives the same results, bit for bit.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use fearless_simd::{Level, Simd, SimdBase};

use crate::Result;
use crate::error::ensure;

/// The widest instruction set allowed, as its position in [`InstructionSet::ALL`].
static CEILING: AtomicU8 = AtomicU8::new(InstructionSet::Avx512 as u8);

/// A family of vector instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum InstructionSet {
    /// What every CPU of the target has: SSE2 on x86-64, Neon on Arm.
    Portable,
    /// AVX2 and the rest of x86-64-v3.
    Avx2,
    /// AVX-512 as on Ice Lake, Zen 4 and later.
    Avx512,
}

impl InstructionSet {
    const ALL: [Self; 3] = [Self::Portable, Self::Avx2, Self::Avx512];

    /// The instruction sets that this CPU has, from the narrowest to the widest.
    pub fn available() -> impl DoubleEndedIterator<Item = Self> {
        Self::ALL.into_iter().filter(|set| set.level().is_some())
    }

    /// The instruction set in use, which is the widest available unless another was forced.
    pub fn current() -> Self {
        let allowed = |set: &Self| *set as u8 <= CEILING.load(Relaxed);
        Self::available().rfind(allowed).unwrap_or(Self::Portable)
    }

    /// Makes the whole process use this instruction set from now on.
    pub fn force(self) -> Result<()> {
        ensure!(self.level().is_some(), "this CPU does not have {}", self.name());
        CEILING.store(self as u8, Relaxed);
        Ok(())
    }

    /// `"portable"`, `"avx2"` or `"avx512"`.
    pub fn name(self) -> &'static str {
        ["portable", "avx2", "avx512"][self as usize]
    }

    /// The token that proves that this CPU has the instructions.
    pub(crate) fn level(self) -> Option<Level> {
        match self {
            Self::Portable => Some(Level::baseline()),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => Level::new().as_avx2().map(Level::Avx2),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => Level::new().as_avx512().map(Level::Avx512),
            #[cfg(not(target_arch = "x86_64"))]
            _ => None,
        }
    }
}

/// Evaluates `$body` with `$simd` bound to the token of the current instruction set, or of `$set`.
/// fearless_simd's own `dispatch!` would also compile everything for SSE4.2.
macro_rules! with_simd {
    ($simd:ident => $body:expr) => {
        $crate::simd::with_simd!($crate::InstructionSet::current(), $simd => $body)
    };
    ($set:expr, $simd:ident => $body:expr) => {{
        use fearless_simd::{Level, Simd};
        match $set.level() {
            #[cfg(target_arch = "x86_64")]
            Some(Level::Avx512($simd)) => $simd.vectorize(#[inline(always)] || $body),
            #[cfg(target_arch = "x86_64")]
            Some(Level::Avx2($simd)) => $simd.vectorize(#[inline(always)] || $body),
            #[cfg(target_arch = "x86_64")]
            _ => {
                let $simd = Level::baseline().as_sse2().expect("x86-64 includes SSE2");
                $simd.vectorize(#[inline(always)] || $body)
            }
            #[cfg(not(target_arch = "x86_64"))]
            _ => fearless_simd::dispatch!(Level::baseline(), $simd => $body),
        }
    }};
}
pub(crate) use with_simd;

/// A vector whose lanes hold 0, 1, 2, and so on.
#[inline(always)]
pub(crate) fn lane_numbers<S: Simd, V: SimdBase<S, Element: From<i32>>>(simd: S) -> V {
    V::from_fn(simd, |lane| (lane as i32).into())
}
