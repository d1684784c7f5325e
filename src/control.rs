//! Parallel maps, cancellation and progress.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use rayon::prelude::*;

use crate::error::{Error, Result};

/// Shared between one computation and the thread that watches it.
#[derive(Default)]
pub struct Control {
    cancelled: AtomicBool,
    done: AtomicUsize,
    total: AtomicUsize,
}

impl Control {
    /// Asks the workers to stop at their next block.
    pub fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
    }

    /// Fails once the computation has been cancelled.
    pub fn check(&self) -> Result<()> {
        if self.cancelled.load(Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// Announces `fits` more fits.
    pub fn expect(&self, fits: usize) {
        self.total.fetch_add(fits, Relaxed);
    }

    /// Records `fits` finished fits.
    pub fn advance(&self, fits: usize) {
        self.done.fetch_add(fits, Relaxed);
    }

    /// Fits finished, and fits announced.
    pub fn progress(&self) -> (usize, usize) {
        (self.done.load(Relaxed), self.total.load(Relaxed))
    }
}

/// Maps in order: in parallel on a pool's thread, and in place on any other.
///
/// Rayon's global pool is never started, because a forked child would inherit it without threads.
pub fn map<T: Send, U: Send>(items: Vec<T>, work: impl Fn(T) -> U + Sync + Send) -> Vec<U> {
    if items.len() > 1 && rayon::current_thread_index().is_some() {
        items.into_par_iter().with_max_len(1).map(work).collect()
    } else {
        items.into_iter().map(work).collect()
    }
}

/// [`map`] for work that can fail.
pub fn try_map<T: Send, U: Send>(
    items: Vec<T>,
    work: impl Fn(T) -> Result<U> + Sync + Send,
) -> Result<Vec<U>> {
    map(items, work).into_iter().collect()
}

/// Cuts `0..count` into consecutive runs, each ending once its items' costs reach `budget`.
pub fn runs(
    count: usize,
    budget: usize,
    cost: impl Fn(usize) -> usize,
) -> Vec<std::ops::Range<usize>> {
    let (mut runs, mut start, mut spent) = (Vec::new(), 0, 0);
    for item in 0..count {
        spent += cost(item);
        if spent >= budget || item + 1 == count {
            runs.push(start..item + 1);
            (start, spent) = (item + 1, 0);
        }
    }
    runs
}
