//! Random streams. Each belongs to a task, never to a thread, so scheduling cannot change a model.

use fearless_simd::prelude::*;
use rand_xoshiro::SplitMix64;
use rand_xoshiro::rand_core::{Rng as _, SeedableRng};

/// What a stream is used for. Changing these numbers would change every seeded model.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Rows = 1,
    Splits = 2,
    Bins = 3,
    Shuffles = 4,
    HoldOuts = 5,
}

#[derive(Clone)]
pub(crate) struct Rng(SplitMix64);

impl Rng {
    pub fn stream(seed: u64, purpose: Purpose, index: usize) -> Self {
        Self::keyed(seed).child(purpose as u64).child(index as u64)
    }

    /// A stream to pass to a search that draws nothing.
    pub fn unused() -> Self {
        Self::keyed(0)
    }

    fn keyed(key: u64) -> Self {
        Self(SplitMix64::seed_from_u64(key))
    }

    /// Derives an independent stream for each `index`, without advancing this stream.
    #[inline(always)]
    pub fn child(&self, index: u64) -> Self {
        let key = self.clone().0.next_u64().wrapping_add(index);
        Self::keyed(Self::keyed(key).0.next_u64())
    }

    /// The streams of a node's two children.
    #[inline(always)]
    pub fn fork(mut self) -> [Self; 2] {
        [Self::keyed(self.0.next_u64()), Self::keyed(self.0.next_u64())]
    }

    /// Uniform on `0..bound`, to within `bound / 2⁶⁴`.
    #[inline(always)]
    pub fn below(&mut self, bound: usize) -> usize {
        ((u128::from(self.0.next_u64()) * bound as u128) >> 64) as usize
    }

    /// For each lane, a number in `0..bound` that depends only on this stream and the lane's index.
    /// It is uniform to within `bound / 2¹⁶`.
    #[inline(always)]
    pub fn below_in_lanes<S: Simd>(&self, indices: S::i32s, bounds: S::i32s) -> S::i32s {
        let key = self.child(u64::MAX).0.next_u64() as u32;
        // These are the constants of MurmurHash3's finalizer.
        let mut bits = indices.bitcast::<S::u32s>() + key;
        bits = (bits ^ (bits >> 16)) * 0x85eb_ca6b;
        bits = (bits ^ (bits >> 13)) * 0xc2b2_ae35;
        (((bits >> 16) * bounds.bitcast::<S::u32s>()) >> 16).bitcast()
    }

    pub fn shuffled(&mut self, items: &[u32]) -> Vec<u32> {
        let mut items = items.to_vec();
        (1..items.len()).for_each(|position| items.swap(position, self.below(position + 1)));
        items
    }

    /// Uniform on `[0, 1)`.
    #[inline(always)]
    pub fn unit(&mut self) -> f64 {
        (self.0.next_u64() >> 11) as f64 / (1u64 << 53) as f64
    }
}

/// Draws from `0..len` without replacement, by a partial Fisher-Yates shuffle. Drawing and
/// resetting take time proportional to the number of draws, not to `len`.
#[derive(Clone)]
pub(crate) struct Sampler {
    items: Vec<u32>,
    /// The position in `items` of each draw since the last reset.
    taken: Vec<u32>,
}

impl Sampler {
    pub fn new(len: usize) -> Self {
        Self { items: (0..len as u32).collect(), taken: Vec::new() }
    }

    /// Must be called at most `len` times between resets.
    #[inline(always)]
    pub fn draw(&mut self, rng: &mut Rng) -> usize {
        let front = self.taken.len();
        let position = front + rng.below(self.items.len() - front);
        self.taken.push(position as u32);
        let displaced = self.items[front];
        std::mem::replace(&mut self.items[position], displaced) as usize
    }

    /// Restores the original order, so that later draws depend only on their random stream.
    #[inline(always)]
    pub fn reset(&mut self) {
        for &position in &self.taken {
            self.items[position as usize] = position;
        }
        self.taken.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sampler_gives_each_item_once_and_forgets_earlier_draws() {
        let mut sampler = Sampler::new(50);
        let mut draw_all = || {
            let mut rng = Rng::stream(1, Purpose::Splits, 0);
            let drawn: Vec<_> = (0..50).map(|_| sampler.draw(&mut rng)).collect();
            sampler.reset();
            drawn
        };
        let mut first = draw_all();
        assert_eq!(first, draw_all());
        first.sort_unstable();
        assert!(first.into_iter().eq(0..50));
    }
}
