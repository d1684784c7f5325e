//! Runs work on a thread pool without the GIL, watching for Ctrl-C and reporting progress.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::time::Duration;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::control::{Control, with_helpers};
use crate::error::Result;
use crate::memory::guarded;

/// Work of fewer multiply-adds is done before another thread could wake.
const INLINE_COST: usize = 5_000_000;
/// Work of fewer is done before anyone could press Ctrl-C, so the caller's thread takes part.
const UNWATCHED_COST: usize = 500_000_000;
const WATCH_INTERVAL: Duration = Duration::from_millis(50);

static CORES: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));

/// Pools by process and size. A forked child finds none of its own and starts anew. The lock is
/// held only with the GIL, so never across a fork.
static POOLS: Mutex<Vec<(u32, &'static ThreadPool)>> = Mutex::new(Vec::new());

fn pool(_gil: Python, threads: usize) -> PyResult<&'static ThreadPool> {
    let mut pools = POOLS.lock().unwrap_or_else(PoisonError::into_inner);
    let process = std::process::id();
    if let Some(found) = pools
        .iter()
        .find(|(owner, pool)| *owner == process && pool.current_num_threads() == threads)
    {
        return Ok(found.1);
    }
    let built = ThreadPoolBuilder::new().num_threads(threads).stack_size(16 << 20).build();
    let pool =
        &*Box::leak(Box::new(built.map_err(|error| PyRuntimeError::new_err(error.to_string()))?));
    pools.push((process, pool));
    Ok(pool)
}

/// How to run: on how many threads, and whom to tell of progress.
#[pyclass(frozen, module = "modelavg._core")]
pub struct Monitor {
    /// The number of threads.
    #[pyo3(get)]
    threads: usize,
    /// Called now and then with the fits done and announced. What it raises stops the work.
    report: Option<Py<PyAny>>,
}

#[pymethods]
impl Monitor {
    #[new]
    #[pyo3(signature = (threads=None, report=None))]
    fn new(threads: Option<usize>, report: Option<Py<PyAny>>) -> Self {
        Self { threads: threads.unwrap_or(*CORES).max(1), report }
    }

    /// Reports progress that the core does not see.
    fn tell(&self, py: Python, done: usize, total: usize) -> PyResult<()> {
        self.report.as_ref().map_or(Ok(()), |report| report.call1(py, (done, total)).map(drop))
    }
}

impl Monitor {
    /// Runs `work`, which costs roughly `cost` multiply-adds.
    pub fn run<T: Send>(
        &self,
        py: Python,
        cost: usize,
        work: impl FnOnce(&Arc<Control>) -> Result<T> + Send,
    ) -> PyResult<T> {
        let control = Arc::new(Control::default());
        let work = |control: &_| guarded(|| work(control));
        if cost < INLINE_COST * if self.threads == 1 { 20 } else { 1 } {
            return Ok(py.detach(|| work(&control))?);
        }
        if self.threads > 1 && cost < UNWATCHED_COST {
            let helpers = pool(py, self.threads - 1)?;
            return Ok(py.detach(|| with_helpers(helpers, || work(&control)))?);
        }
        // Callers that each ask for one thread must not queue for the same one.
        let shared = if self.threads > 1 { Some(pool(py, self.threads)?) } else { None };
        py.detach(|| {
            let (sender, receiver) = channel();
            let control = &control;
            let job = move || drop(sender.send(work(control)));
            let watch = move || loop {
                match receiver.recv_timeout(WATCH_INTERVAL) {
                    Ok(result) => return Ok(result?),
                    Err(RecvTimeoutError::Disconnected) => {
                        return Err(PyRuntimeError::new_err("a worker failed"));
                    }
                    Err(RecvTimeoutError::Timeout) => {
                        self.look(control).inspect_err(|_| control.cancel())?
                    }
                }
            };
            match shared {
                Some(pool) => pool.in_place_scope(|scope| (scope.spawn(|_| job()), watch()).1),
                None => std::thread::scope(|scope| (scope.spawn(job), watch()).1),
            }
        })
    }

    fn look(&self, control: &Control) -> PyResult<()> {
        Python::attach(|py| {
            py.check_signals()?;
            let (done, total) = control.progress();
            self.tell(py, done, total)
        })
    }
}
