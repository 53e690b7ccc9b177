//! The values of a column that has few, which a sample of its rows could miss.

use std::collections::BTreeSet;

use super::key;

/// The cache has many more slots than a column has bins, so keys seldom evict each other.
const CACHE_BITS: u32 = 12;

/// Collects the keys that are not missing, and gives up once they are more than `most`.
pub(super) struct Distinct {
    most: usize,
    keys: BTreeSet<i64>,
    /// The last key seen with each hash, which spares nearly every row a search.
    cache: Vec<i64>,
}

impl Distinct {
    pub fn new(most: usize) -> Self {
        Self { most, keys: BTreeSet::new(), cache: vec![key::MISSING; 1 << CACHE_BITS] }
    }

    pub fn add(&mut self, keys: &[i64]) {
        if self.are_too_many() {
            return;
        }
        for &key in keys {
            let cached = &mut self.cache[key::hash(key, CACHE_BITS)];
            if *cached != key && key != key::MISSING {
                *cached = key;
                if self.keys.insert(key) && self.are_too_many() {
                    return;
                }
            }
        }
    }

    pub fn are_too_many(&self) -> bool {
        self.keys.len() > self.most
    }

    /// In order, unless they were too many.
    pub fn keys(&self) -> Option<Vec<i64>> {
        (!self.are_too_many()).then(|| self.keys.iter().copied().collect())
    }
}
