//! The kernels that find each channel's sum to the left of each cut.
//! `codes` has a code for each point, and slack after them.

use fearless_simd::prelude::*;

use super::Fixed;
use super::candidates::Room;
use super::levels::MOST_FOR_ALL_SUBSETS;
use super::points::{Channel, Points, SUMS, WEIGHTS};
use crate::buffer::{Buffer, steps};
use crate::simd::lane_numbers;

/// `count` cuts, each `1 << shift` codes after the last, of which the first keeps `low` left.
#[derive(Clone, Copy)]
pub(super) struct Cuts {
    pub low: i32,
    pub high: i32,
    pub shift: u32,
    pub count: usize,
}

impl Cuts {
    #[inline(always)]
    pub fn lanes<S: Simd, F: Fixed>(self, simd: S, start: usize) -> F::Ints<S> {
        let numbers = lane_numbers::<S, F::Ints<S>>(simd) + F::from(start as i32 + 1);
        ((numbers << self.shift) + F::from(self.low - 1)).min(F::from(self.high))
    }
}

/// Compares every point with every cut, a cut in each lane. It has no branch and no sort, so it
/// is fastest for few points or few cuts. Without a grid, the cuts are the points' own codes.
#[inline(always)]
pub(super) fn by_comparing<S: Simd, F: Fixed>(
    simd: S,
    points: &Points<F>,
    codes: &Buffer<i32>,
    grid: Option<Cuts>,
    mut room: Room<F>,
) {
    let (zero, len) = (F::splat(simd, F::default()), points.len);
    let weights = &points.layers[WEIGHTS][..len];
    for start in steps(grid.map_or(len, |grid| grid.count), F::lanes(simd)) {
        let cuts = match grid {
            Some(grid) => grid.lanes::<S, F>(simd, start),
            None => F::widen(simd, codes, start),
        };
        room.store_cuts(start, cuts);
        let (codes, mut weight) = (&codes[..len], zero);
        if points.by_class() {
            let (continues, channel_of) = (&points.continues[..len], &points.channel_of[..len]);
            for point in steps(len, 1) {
                weight &= continues[point];
                weight += if_left(simd, codes[point], cuts, weights[point]);
                room.store_sums(channel_of[point] as usize, start, weight);
            }
        } else {
            let (targets, mut sum) = (&points.layers[SUMS][..len], zero);
            for point in steps(len, 1) {
                weight += if_left(simd, codes[point], cuts, weights[point]);
                sum += if_left(simd, codes[point], cuts, targets[point]);
            }
            room.store_sums(0, start, weight);
            room.store_sums(1, start, sum);
        }
        for channel in points.first_further()..points.channels.len() {
            let (amounts, mut sum) = (&points.layer(points.channels[channel].layer)[..len], zero);
            for point in steps(len, 1) {
                sum += if_left(simd, codes[point], cuts, amounts[point]);
            }
            room.store_sums(channel, start, sum);
        }
    }
}

#[inline(always)]
fn if_left<S: Simd, F: Fixed>(simd: S, code: i32, cuts: F::Ints<S>, amount: F) -> F::Ints<S> {
    let is_right = F::splat(simd, code.into()).simd_gt(cuts);
    is_right.select(F::splat(simd, F::default()), F::splat(simd, amount))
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
        let mut of_level = [F::default(); MOST_FOR_ALL_SUBSETS];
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
