//! The kernel for [`Shallow`] trees: every split is tested for a block of rows at once.

use fearless_simd::prelude::*;
use fearless_simd::{i8x16, u8x16};
use fearless_simd_macros::simd;
use ndarray::{ArrayViewMut2, ShapeBuilder};

use crate::data::{Features, Kind, key};
use crate::model::{PAGE_LEVELS, Planes, Shallow, ShallowTree};

/// The rows in a plane.
pub(super) const BLOCK: usize = 256;
/// Trees whose values are added to a row's score while it is in a register.
const TREES_TOGETHER: usize = 4;

/// Ranks are stored less 128, since SSE2 and AVX2 compare only signed bytes.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Plane([i8; BLOCK]);

#[derive(Default)]
pub(super) struct Buffers {
    keys: Vec<i64>,
    planes: Vec<Plane>,
    scores: Vec<[f64; BLOCK]>,
}

impl Buffers {
    /// Adds the trees, in order, to the first `n_scores` of each row of `outputs`, for up to
    /// [`BLOCK`] rows from `first_row`.
    #[simd]
    pub fn add_trees<S: Simd>(
        &mut self,
        simd: S,
        model: (&Shallow, &[Kind], usize),
        rows: (&Features, usize),
        mut outputs: ArrayViewMut2<f64>,
    ) {
        let ((shallow, kinds, n_scores), n_rows) = (model, outputs.nrows());
        self.fill_planes(shallow, kinds, rows, n_rows);
        let mut leaves = [Plane([0; BLOCK]); TREES_TOGETHER];
        self.scores.resize(n_scores, [0.0; BLOCK]);
        for (score, sums) in self.scores.iter_mut().enumerate() {
            let sums = &mut sums[..n_rows];
            sums.iter_mut().zip(outputs.column(score)).for_each(|(sum, start)| *sum = *start);
            let mut trees = shallow.trees[score..].iter().step_by(n_scores).peekable();
            while trees.peek().is_some() {
                // Adding negative zero changes no number.
                let mut values = [&[-0.0; 256]; TREES_TOGETHER];
                for (place, tree) in trees.by_ref().take(TREES_TOGETHER).enumerate() {
                    let (planes, leaves) = (&self.planes, (&mut leaves[place], n_rows));
                    if n_rows <= S::i8s::LEN {
                        find_leaves::<S, 1>(simd, shallow, tree, planes, leaves);
                    } else {
                        find_leaves::<S, 4>(simd, shallow, tree, planes, leaves);
                    }
                    values[place] = shallow.values[tree.first_value..]
                        .first_chunk()
                        .expect("there are spare values");
                }
                for (row, sum) in sums.iter_mut().enumerate() {
                    for place in 0..TREES_TOGETHER {
                        *sum += values[place][leaves[place].0[row] as u8 as usize];
                    }
                }
            }
            outputs.column_mut(score).iter_mut().zip(sums).for_each(|(output, sum)| *output = *sum);
        }
    }

    #[inline(always)]
    fn fill_planes(
        &mut self,
        shallow: &Shallow,
        kinds: &[Kind],
        (features, first_row): (&Features, usize),
        n_rows: usize,
    ) {
        self.planes.resize(2 * shallow.planes.len(), Plane([0; BLOCK]));
        self.keys.resize(n_rows, 0);
        let mut read = None;
        for ((feature, making), [first, second]) in
            shallow.planes.iter().zip(self.planes.as_chunks_mut().0)
        {
            if read.replace(feature) != Some(feature) {
                let keys = ArrayViewMut2::from_shape((n_rows, 1).f(), &mut self.keys);
                features.read_keys(
                    [first_row, *feature],
                    kinds,
                    keys.expect("the buffer has this size"),
                );
            }
            let keys = &self.keys[..n_rows.min(BLOCK)];
            match making {
                Planes::Ranks(finder) => {
                    finder
                        .count_below(keys, |row, rank| first.0[row % BLOCK] = rank as i8 ^ i8::MIN);
                    for (row, &key) in keys.iter().enumerate() {
                        let is_gap = key == key::MISSING;
                        second.0[row] = if is_gap { i8::MIN } else { first.0[row] };
                        first.0[row] = if is_gap { i8::MAX } else { first.0[row] };
                    }
                }
                Planes::Page(page) => {
                    for (row, &level) in keys.iter().enumerate() {
                        first.0[row] = (level / 8 % 16) as i8;
                        second.0[row] =
                            i8::from(level / i64::from(PAGE_LEVELS) == i64::from(*page))
                                << (level % 8);
                    }
                }
            }
        }
    }
}

/// `GROUP` vectors of rows are held in registers.
#[inline(always)]
fn find_leaves<S: Simd, const GROUP: usize>(
    simd: S,
    shallow: &Shallow,
    tree: &ShallowTree,
    planes: &[Plane],
    (leaves, n_rows): (&mut Plane, usize),
) {
    let (lanes, zero) = (S::i8s::LEN, S::i8s::splat(simd, 0));
    for start in (0..BLOCK).step_by(GROUP * lanes).take_while(|&start| start < n_rows) {
        let mut reached = [zero; GROUP];
        for test in &tree.tests {
            let (leftmost, right) =
                (S::i8s::splat(simd, test.leftmost as i8), S::i8s::splat(simd, test.right as i8));
            if test.pages.is_empty() {
                let (plane, rank) =
                    (&planes[test.plane as usize], S::i8s::splat(simd, test.rank as i8 ^ i8::MIN));
                for (index, reached) in reached.iter_mut().enumerate() {
                    let goes_right = load(simd, plane, start + index * lanes).simd_gt(rank);
                    *reached = (reached.simd_eq(leftmost) & goes_right).select(right, *reached);
                }
                continue;
            }
            let mut listed = [zero; GROUP];
            let pages = &shallow.pages[test.pages.start as usize..test.pages.end as usize];
            for (page, [bytes, bits]) in
                pages.iter().zip(planes[test.plane as usize..].as_chunks().0)
            {
                let set = S::i8s::block_splat(u8x16::load_array(simd, *page).bitcast::<i8x16<S>>());
                for (index, listed) in listed.iter_mut().enumerate() {
                    let places: S::u8s = load(simd, bytes, start + index * lanes).bitcast();
                    *listed |= set.swizzle_dyn_within_blocks(places)
                        & load(simd, bits, start + index * lanes);
                }
            }
            let listed_go_right = S::mask8s::splat(simd, test.rank == 0);
            for (reached, listed) in reached.iter_mut().zip(listed) {
                let goes_right = listed.simd_eq(zero) ^ listed_go_right;
                *reached = (reached.simd_eq(leftmost) & goes_right).select(right, *reached);
            }
        }
        for (index, reached) in reached.into_iter().enumerate() {
            reached.store_slice(&mut leaves.0[start + index * lanes..][..lanes]);
        }
    }
}

#[inline(always)]
fn load<S: Simd>(simd: S, plane: &Plane, start: usize) -> S::i8s {
    S::i8s::from_slice(simd, &plane.0[start..start + S::i8s::LEN])
}
