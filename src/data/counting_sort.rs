//! Grouping items by a small integer key, as transposing a sparse matrix does.

/// Calls `put` with each item and its position in key order, and returns where each key's run
/// starts, with one more entry for the end. Items with the same key come out in reverse order.
/// `items` is called twice.
pub(super) fn counting_sort<T, I: Iterator<Item = (usize, T)>>(
    n_keys: usize,
    items: impl Fn() -> I,
    mut put: impl FnMut(usize, T),
) -> Vec<usize> {
    let mut starts = vec![0; n_keys + 1];
    items().for_each(|(key, _)| starts[key] += 1);
    (0..n_keys).for_each(|key| starts[key + 1] += starts[key]);
    items().for_each(|(key, item)| {
        starts[key] -= 1;
        put(starts[key], item);
    });
    starts
}

/// A list of items for each row.
#[derive(Default)]
pub(crate) struct ByRow<T> {
    starts: Vec<usize>,
    pub items: Vec<T>,
}

impl<T: Copy + Default> ByRow<T> {
    /// `items` yields pairs of a row and an item. It is called several times.
    pub fn new<I: Iterator<Item = (usize, T)>>(n_rows: usize, items: impl Fn() -> I) -> Self {
        let mut sorted = vec![T::default(); items().count()];
        let starts = counting_sort(n_rows, items, |position, item| sorted[position] = item);
        Self { starts, items: sorted }
    }

    #[inline(always)]
    pub fn row(&self, row: usize) -> &[T] {
        let ends = &self.starts[row..][..2];
        &self.items[ends[0]..ends[1]]
    }
}
