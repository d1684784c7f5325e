//! Parallel maps, cancellation and progress.

use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rayon::ThreadPool;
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

/// A wait for the helpers' last items is mostly shorter than this, and so than a sleep.
const SPIN: Duration = Duration::from_micros(300);

thread_local! {
    /// The pool that helps this thread, if it is none of the pool's own.
    static HELPERS: Cell<Option<&'static ThreadPool>> = const { Cell::new(None) };
}

/// Runs `work` on this thread, with a pool to help in each [`map`].
///
/// Handing short work to another thread, and waiting to be woken, would take as long as the work.
pub fn with_helpers<T>(pool: &'static ThreadPool, work: impl FnOnce() -> T) -> T {
    let earlier = HELPERS.replace(Some(pool));
    let done = work();
    HELPERS.set(earlier);
    done
}

/// This thread and the pool's take the items in turn.
fn share<T: Send, U: Send>(
    pool: &ThreadPool,
    items: Vec<T>,
    work: impl Fn(T) -> U + Sync,
) -> Vec<U> {
    let helpers = pool.current_num_threads().min(items.len() - 1);
    let queue = Mutex::new(items.into_iter().enumerate());
    let done = Mutex::new(Vec::new());
    let next = || queue.lock().expect("taking an item cannot panic").next();
    let take_turns = || {
        let own: Vec<_> = std::iter::from_fn(next).map(|(k, item)| (k, work(item))).collect();
        done.lock().expect("storing cannot panic").extend(own);
    };
    let running = AtomicUsize::new(helpers);
    pool.in_place_scope(|scope| {
        (0..helpers).for_each(|_| {
            scope.spawn(|_| {
                take_turns();
                running.fetch_sub(1, Relaxed);
            })
        });
        // Maps within an item are done in place, since the helpers are busy.
        HELPERS.set(None);
        take_turns();
        let waiting = Instant::now();
        while running.load(Relaxed) > 0 && waiting.elapsed() < SPIN {
            std::hint::spin_loop();
        }
    });
    let mut done = done.into_inner().expect("storing cannot panic");
    done.sort_unstable_by_key(|(k, _)| *k);
    done.into_iter().map(|(_, result)| result).collect()
}

/// Maps in order: in parallel on a pool's thread or one with helpers, and in place on any other.
///
/// Rayon's global pool is never started, because a forked child would inherit it without threads.
pub fn map<T: Send, U: Send>(items: Vec<T>, work: impl Fn(T) -> U + Sync + Send) -> Vec<U> {
    match HELPERS.get() {
        _ if items.len() < 2 => items.into_iter().map(work).collect(),
        Some(pool) => with_helpers(pool, || share(pool, items, work)),
        None if rayon::current_thread_index().is_some() => {
            items.into_par_iter().with_max_len(1).map(work).collect()
        }
        None => items.into_iter().map(work).collect(),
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
    let mut runs = Vec::new();
    let mut start = 0;
    let mut spent = 0;
    for item in 0..count {
        spent += cost(item);
        if spent >= budget || item + 1 == count {
            runs.push(start..item + 1);
            (start, spent) = (item + 1, 0);
        }
    }
    runs
}
