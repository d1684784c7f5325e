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

/// Asks for huge pages under a block so large that it comes fresh from the system each time. Its
/// page faults would otherwise cost more than filling it. It is only advice, so a refusal is harmless.
#[cfg(target_os = "linux")]
fn advise<T>(values: &mut Vec<T>) {
    const PAGE: usize = 1 << 21;
    let bytes = values.capacity() * size_of::<T>();
    if bytes >= 16 * PAGE {
        let skipped = values.as_ptr().addr().wrapping_neg() % PAGE;
        let first = values.as_mut_ptr().wrapping_byte_add(skipped);
        // SAFETY: The pages lie within the vector's own block, and this advice changes no value.
        unsafe {
            libc::madvise(first.cast(), (bytes - skipped) / PAGE * PAGE, libc::MADV_HUGEPAGE)
        };
    }
}

#[cfg(not(target_os = "linux"))]
fn advise<T>(_: &mut Vec<T>) {}

/// A vector of zeros.
pub fn zeros<T: bytemuck::Zeroable>(length: usize) -> Vec<T> {
    let values = bytemuck::allocation::try_zeroed_vec(length);
    check(values.is_ok(), length.saturating_mul(size_of::<T>() / size_of::<f64>()));
    let mut values = values.unwrap_or_default();
    advise(&mut values);
    values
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
    advise(&mut values);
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
