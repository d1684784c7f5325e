//! Numbers that look random, and are the same in every run.

/// A fixed function of a word whose bits look random.
pub fn scramble(word: u64) -> u64 {
    (0..3).fold(word.wrapping_add(1), |word, _| {
        let word = word.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        word ^ (word >> 29)
    })
}
