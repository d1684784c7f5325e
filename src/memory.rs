//! Allocations that may be too large for the machine.
//!
//! Rust ends the process when an ordinary allocation fails. Everything that grows with the square
//! of the columns is therefore allocated here, and a failure unwinds to [`guarded`].

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use crate::error::{Error, Result};

/// An allocation of this many bytes must leave [`HEADROOM`] for the small ones that follow it.
const LARGE: usize = 1 << 20;
const HEADROOM: usize = 64 << 20;

struct Exhausted(usize);

fn check(allocated: bool, values: usize) {
    let bytes = values.saturating_mul(size_of::<f64>());
    let has_headroom = || {
        let mut probe = Vec::<u8>::new();
        let found = probe.try_reserve_exact(HEADROOM).is_ok();
        // An allocation that is never used would be optimised away.
        std::hint::black_box(&probe);
        found
    };
    if !allocated || (bytes >= LARGE && !has_headroom()) {
        resume_unwind(Box::new(Exhausted(bytes)));
    }
}

/// A vector of zeros.
pub fn zeros<T: bytemuck::Zeroable>(length: usize) -> Vec<T> {
    let values = bytemuck::allocation::try_zeroed_vec(length);
    check(values.is_ok(), length.saturating_mul(size_of::<T>() / size_of::<f64>()));
    values.unwrap_or_default()
}

/// Makes room for `more` values.
pub fn reserve(values: &mut Vec<f64>, more: usize) {
    if values.capacity() - values.len() < more {
        check(values.try_reserve(more).is_ok(), values.len().saturating_add(more));
    }
}

/// An empty vector with room for `length` values.
pub fn with_capacity(length: usize) -> Vec<f64> {
    let mut values = Vec::new();
    reserve(&mut values, length);
    values
}

/// A copy of some values.
pub fn copy(values: &[f64]) -> Vec<f64> {
    let mut copy = with_capacity(values.len());
    copy.extend_from_slice(values);
    copy
}

/// Runs `work`, and turns a failed allocation or a panic in it into an error.
pub fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|cause| {
        Err(match cause.downcast::<Exhausted>() {
            Ok(exhausted) => Error::OutOfMemory(exhausted.0),
            Err(_) => Error::Bug("the core panicked".into()),
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_impossible_allocation_is_an_error() {
        assert!(matches!(guarded(|| Ok(zeros::<f64>(1 << 58))), Err(Error::OutOfMemory(_))));
        assert!(matches!(guarded(|| Ok(with_capacity(1 << 58))), Err(Error::OutOfMemory(_))));
    }

    #[test]
    fn a_panic_is_reported_as_a_bug() {
        assert!(matches!(guarded::<()>(|| panic!("on purpose")), Err(Error::Bug(_))));
    }
}
