//! Numbers that are read in order and are mostly small integers, such as the sizes of leaves.

use crate::math::round;

/// This byte means that the number is the next one in `others`.
const ESCAPE: u8 = u8::MAX;

/// A list that takes one byte per number, plus a float for each number that does not fit in a byte.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct CompactNumbers {
    small: Vec<u8>,
    others: Vec<f64>,
}

impl CompactNumbers {
    #[inline(always)]
    pub fn push(&mut self, number: f64) {
        let byte = round(number) as u8;
        let fits = byte != ESCAPE && f64::from(byte) == number;
        self.small.push(if fits { byte } else { ESCAPE });
        if !fits {
            self.others.push(number);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = f64> {
        let mut others = self.others.iter().copied();
        let read = move |&byte| if byte == ESCAPE { others.next() } else { Some(f64::from(byte)) };
        self.small.iter().map_while(read)
    }

    pub fn clear(&mut self) {
        self.small.clear();
        self.others.clear();
    }
}
