//! The kernels that find each channel's sum to the left of each cut.
//! `codes` has a code for each point, and slack after them.

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::Fixed;
use super::candidates::Room;
use super::points::{Channel, Points, SUMS};
use crate::simd::{load, starts, store};

/// `count` cuts, each `1 << shift` codes after the last, of which the first keeps `low` left.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    pub low: i32,
    pub high: i32,
    pub shift: u32,
    pub count: usize,
}

impl Grid {
    #[inline(always)]
    fn cuts<S: Simd, F: Fixed>(self, simd: S, start: usize) -> F::Ints<S> {
        let lanes = F::Ints::<S>::from_fn(simd, |lane| (lane as i32 + 1).into());
        let ends = ((lanes + F::from(start as i32)) << self.shift) + F::from(self.low - 1);
        ends.min(F::from(self.high))
    }
}

/// Compares every point with every cut, a cut in each lane. It has no branch and no sort, so it
/// is fastest for few points or few cuts. Without a grid, the cuts are the points' own codes.
#[inline(always)]
pub(super) fn by_comparing<S: Simd, F: Fixed>(
    simd: S,
    points: &Points<F>,
    codes: &[i32],
    grid: Option<Grid>,
    mut room: Room<F>,
) {
    let zero = F::Ints::<S>::splat(simd, F::default());
    let splat = |amount: F| F::Ints::<S>::splat(simd, amount);
    for start in starts::<S, F::Ints<S>>(grid.map_or(points.len, |grid| grid.count)) {
        let cuts = match grid {
            Some(grid) => grid.cuts::<S, F>(simd, start),
            None => {
                let own = &codes[start..start + F::Ints::<S>::LEN];
                F::Ints::<S>::from_fn(simd, |lane| own[lane].into())
            }
        };
        store(cuts, room.cuts(), start);
        let mut first = 0;
        if let Some((weights, sums)) = weights_and_sums(points) {
            let (mut weight, mut sum) = (zero, zero);
            for ((&code, &amount), &target) in codes.iter().zip(weights).zip(sums) {
                let right = splat(code.into()).simd_gt(cuts);
                weight += right.select(zero, splat(amount));
                sum += right.select(zero, splat(target));
            }
            store(weight, room.sums(0), start);
            store(sum, room.sums(1), start);
            first = 2;
        }
        for (index, channel) in points.channels.iter().enumerate().skip(first) {
            let mut sum = zero;
            for (&code, &amount) in
                codes[channel.points.clone()].iter().zip(points.amounts(channel))
            {
                sum += splat(code.into()).simd_gt(cuts).select(zero, splat(amount));
            }
            store(sum, room.sums(index), start);
        }
    }
}

/// The two channels of a numeric target, which one pass can serve.
#[inline(always)]
fn weights_and_sums<F: Fixed>(points: &Points<F>) -> Option<(&[F], &[F])> {
    let [weights, sums, ..] = &points.channels[..] else { return None };
    (sums.layer == SUMS).then(|| (points.amounts(weights), points.amounts(sums)))
}

/// Fills a histogram and accumulates it. Codes past the grid fall into one more bucket.
#[simd]
pub(super) fn by_buckets<S: Simd, F: Fixed>(
    simd: S,
    points: &Points<F>,
    codes: &mut [i32],
    grid: Grid,
    mut room: Room<F>,
) {
    let zero = F::Ints::<S>::splat(simd, F::default());
    for start in starts::<S, S::i32s>(points.len) {
        let codes_here: S::i32s = load(simd, codes, start);
        let buckets = (codes_here - grid.low) >> grid.shift;
        let last = S::i32s::splat(simd, grid.count as i32);
        store(codes_here.simd_gt(grid.high).select(last, buckets), codes, start);
    }
    for channel in 0..points.channels.len() {
        for start in starts::<S, F::Ints<S>>(grid.count + 1) {
            store(zero, room.sums(channel), start);
        }
    }
    let mut first = 0;
    if let Some((weights, sums)) = weights_and_sums(points) {
        let (weight_buckets, sum_buckets) = room.first_two_sums();
        let len = grid.count + 1;
        let (weight_buckets, sum_buckets) = (&mut weight_buckets[..len], &mut sum_buckets[..len]);
        for ((&bucket, &weight), &sum) in codes.iter().zip(weights).zip(sums) {
            weight_buckets[bucket as u32 as usize] += weight;
            sum_buckets[bucket as u32 as usize] += sum;
        }
        first = 2;
    }
    for (index, channel) in points.channels.iter().enumerate().skip(first) {
        let buckets = room.sums(index);
        for (&bucket, &amount) in codes[channel.points.clone()].iter().zip(points.amounts(channel))
        {
            buckets[bucket as u32 as usize] += amount;
        }
    }
    for channel in 0..points.channels.len() {
        accumulate::<S, F>(simd, room.sums(channel), grid.count);
    }
    for start in starts::<S, F::Ints<S>>(grid.count) {
        store(grid.cuts::<S, F>(simd, start), room.cuts(), start);
    }
}

/// Prefix sums in place.
#[inline(always)]
fn accumulate<S: Simd, F: Fixed>(_: S, sums: &mut [F], count: usize) {
    let mut before = F::default();
    for group in sums[..count.next_multiple_of(4)].as_chunks_mut::<4>().0 {
        for sum in group {
            before = F::wrap(before.as_().wrapping_add(sum.as_()));
            *sum = before;
        }
    }
}

/// Sweeps `sorted[..len]`, items of code and place, with a cut wherever the next item's code
/// differs. `before` holds each channel's sum over earlier items. Returns how many cuts it made.
pub(super) fn by_sweeping<F: Fixed>(
    points: &Points<F>,
    sorted: &[u64],
    len: usize,
    before: &mut [F],
    mut room: Room<F>,
) -> usize {
    let steps = || sorted[..=len].windows(2).map(|pair| (pair[0], pair[0] >> 32 != pair[1] >> 32));
    for (index, (channel, before)) in points.channels.iter().zip(before).enumerate() {
        let (amounts, sums) = (points.amounts(channel), room.sums(index));
        let (mut sum, mut count, none) = (*before, 0, F::default());
        for (item, is_cut) in steps() {
            let place = (item as u32 as usize).wrapping_sub(channel.points.start);
            // Chosen without a branch: the classes of neighbouring points are unpredictable.
            let amount = amounts[place.min(amounts.len() - 1)];
            sum += std::hint::select_unpredictable(place < amounts.len(), amount, none);
            sums[count] = sum;
            count += usize::from(is_cut);
        }
        *before = sum;
    }
    steps().fold(0, |count, (item, is_cut)| {
        room.cuts()[count] = ((item >> 32) as i32).into();
        count + usize::from(is_cut)
    })
}

/// One channel's sum for one cut, a point in each lane.
#[inline(always)]
pub(super) fn at_cut<F: Fixed>(
    points: &Points<F>,
    channel: &Channel<F>,
    codes: &[i32],
    cut: i32,
) -> F {
    let pairs = codes[channel.points.clone()].iter().zip(points.amounts(channel));
    let none = F::default();
    pairs.fold(none, |sum, (&code, &amount)| sum + if code <= cut { amount } else { none })
}

/// Every way to divide codes `0..n_levels` in two, each as the bit mask of one side.
/// The last level stays on the right, since a mirror image is the same split.
#[inline(always)]
pub(super) fn of_subsets<F: Fixed>(
    points: &Points<F>,
    codes: &[i32],
    n_levels: usize,
    mut room: Room<F>,
) -> usize {
    let count = 1 << (n_levels - 1);
    for (index, channel) in points.channels.iter().enumerate() {
        let mut of_level = [F::default(); super::levels::MOST_FOR_ALL_SUBSETS];
        for (&code, &amount) in codes[channel.points.clone()].iter().zip(points.amounts(channel)) {
            of_level[code as usize] += amount;
        }
        let sums = &mut room.sums(index)[..count];
        sums[0] = F::default();
        for (level, &amount) in of_level[..n_levels - 1].iter().enumerate() {
            let (without, with) = sums.split_at_mut(1 << level);
            with.iter_mut().zip(without).for_each(|(with, without)| *with = *without + amount);
        }
    }
    room.cuts()[..count].iter_mut().zip(0..).for_each(|(cut, mask)| *cut = F::from(mask));
    count
}
