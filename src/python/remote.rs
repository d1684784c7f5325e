//! Both ends of a sweep over partitions. Python carries the bytes between them.

use std::sync::Arc;

use pyo3::prelude::*;

use super::monitor::Monitor;
use super::sample::PySample;
use crate::data::{Ask, Remote, Sample};
use crate::error::Error;
use crate::partitions;

fn ask(callable: Py<PyAny>) -> Ask {
    Arc::new(move |request| {
        let reply = Python::attach(|py| callable.call1(py, (request,))?.extract(py));
        reply.map_err(|error| Error::Remote(Box::new(error)))
    })
}

/// A sample with the columns of `like`, whose `rows` rows answer through the callables.
#[pyfunction]
pub fn distribute(
    like: &PySample,
    rows: usize,
    whole: Py<PyAny>,
    resampled: Option<Py<PyAny>>,
) -> PySample {
    let remote = Some(Remote { rows, whole: ask(whole), resampled: resampled.map(ask) });
    PySample(Sample { remote, ..like.0.clone() })
}

/// One partition's answer to a request.
#[pyfunction]
pub fn answer(monitor: &Bound<Monitor>, sample: &PySample, request: &[u8]) -> PyResult<Vec<u8>> {
    monitor.get().run(monitor.py(), 0, |_| partitions::answer(&sample.0, request))
}

/// The answer of consecutive partitions together.
#[pyfunction]
pub fn merge(first: &[u8], later: Vec<Vec<u8>>) -> PyResult<Vec<u8>> {
    Ok(partitions::merge(first, &later.iter().map(Vec::as_slice).collect::<Vec<_>>())?)
}
