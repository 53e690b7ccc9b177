//! Collects all distinct values of a column that has few, since a sample of rows could miss some.

use std::collections::BTreeSet;

use super::key;

/// The cache has many more slots than a column has bins, so keys seldom evict each other.
const CACHE_BITS: u32 = 12;

/// Collects the distinct keys that are not missing, and gives up once there are more than `limit`.
pub(super) struct Distinct {
    limit: usize,
    keys: BTreeSet<i64>,
    /// The last key seen with each hash, which lets nearly every row skip the search of `keys`.
    cache: Vec<i64>,
}

impl Distinct {
    pub fn new(limit: usize) -> Self {
        Self { limit, keys: BTreeSet::new(), cache: vec![key::MISSING; 1 << CACHE_BITS] }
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
        self.keys.len() > self.limit
    }

    /// The keys in increasing order, or `None` if there were too many.
    pub fn keys(&self) -> Option<Vec<i64>> {
        (!self.are_too_many()).then(|| self.keys.iter().copied().collect())
    }
}
