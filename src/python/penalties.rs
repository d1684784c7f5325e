//! KL-MA's penalties, as the weight solver asks for them.

use numpy::{PyArray1, PyArray2, PyReadonlyArray2};
use pyo3::prelude::*;

use super::engine::{PyEngine, betas_of, cost_of_fits, members_of};
use super::monitor::Monitor;
use super::{column_of, grid};
use crate::error::{Error, Result, require};
use crate::refit::lowered::Penalties;
use crate::refit::sampling::REPLICATES;

/// An entry for each candidate; see [`crate::refit::lowered::Converged`].
#[pyclass(frozen, get_all, module = "modelavg._core")]
pub struct Converged {
    coefs: Py<PyArray2<f64>>,
    loss: Py<PyArray1<f64>>,
    series: Py<PyArray1<f64>>,
    first_terms: Py<PyArray1<f64>>,
    overstatement: Py<PyArray1<f64>>,
}

/// An entry for each candidate; see [`crate::refit::lowered::Penalty`].
#[pyclass(frozen, get_all, module = "modelavg._core")]
pub struct Refitted {
    values: Py<PyArray1<f64>>,
    sampling_errors: Py<PyArray2<f64>>,
    stopping_errors: Py<PyArray1<f64>>,
}

/// See [`Penalties`], whose methods these are.
#[pyclass(name = "LoweredRefits", module = "modelavg._core")]
pub struct PyPenalties(Penalties);

impl PyPenalties {
    /// Runs `work`, which costs about as much as `fits` fits.
    fn run<T: Send>(
        &mut self,
        monitor: &Bound<Monitor>,
        fits: usize,
        work: impl FnOnce(&mut Penalties) -> Result<T> + Send,
    ) -> PyResult<T> {
        let cost = cost_of_fits(self.0.lowering.engine.sample(), fits);
        monitor.get().run(monitor.py(), cost, |control| {
            self.0.watch(control);
            work(&mut self.0)
        })
    }
}

#[pymethods]
impl PyPenalties {
    #[new]
    fn new(engine: &PyEngine) -> PyResult<Self> {
        let lowering = engine
            .lowering
            .clone()
            .ok_or(Error::Bug("this engine was not prepared for lowered refits".into()))?;
        Ok(Self(Penalties::new(lowering)))
    }

    /// The number of distinct rows with events.
    #[getter]
    fn rows(&self) -> usize {
        self.0.lowering.priorities().count
    }

    /// The number of those that are always refitted.
    #[getter]
    fn certain_rows(&self) -> usize {
        self.0.lowering.priorities().certain()
    }

    /// The number whose refit may be separated, in a way that no closed form covers.
    #[getter]
    fn irregular_rows(&self) -> usize {
        self.0.lowering.irregular
    }

    /// The sum over the events of the squared leverage that no closed form covers.
    #[getter]
    fn squared_leverage(&self) -> f64 {
        self.0.lowering.priorities().size
    }

    fn converge(
        &mut self,
        monitor: &Bound<Monitor>,
        numbers: Vec<usize>,
        members: PyReadonlyArray2<bool>,
        betas: PyReadonlyArray2<f64>,
        tolerance: f64,
    ) -> PyResult<Converged> {
        let py = monitor.py();
        let sample = self.0.lowering.engine.sample();
        let members = members_of(sample, &members)?;
        let betas = betas_of(sample, members, &betas)?;
        let width = sample.width();
        require(members.count == numbers.len(), "the candidates")?;
        let (coefs, found) = self
            .run(monitor, members.count, |own| own.converge(&numbers, members, betas, tolerance))?;

        Ok(Converged {
            coefs: grid(py, coefs, found.len(), width)?.unbind(),
            loss: column_of(py, &found, |own| own.loss),
            series: column_of(py, &found, |own| own.series),
            first_terms: column_of(py, &found, |own| own.first_terms),
            overstatement: column_of(py, &found, |own| own.overstatement),
        })
    }

    fn refit(
        &mut self,
        monitor: &Bound<Monitor>,
        numbers: Vec<usize>,
        sampled: Option<usize>,
        budget: f64,
    ) -> PyResult<Refitted> {
        let py = monitor.py();
        let rows = sampled.unwrap_or(usize::MAX).min(self.rows()) + self.certain_rows();
        let found =
            self.run(monitor, numbers.len() * rows, |own| own.refit(&numbers, sampled, budget))?;
        let errors = found.iter().flat_map(|own| own.sampling_errors).collect();
        Ok(Refitted {
            values: column_of(py, &found, |own| own.value),
            sampling_errors: grid(py, errors, found.len(), REPLICATES)?.unbind(),
            stopping_errors: column_of(py, &found, |own| own.stopping_error),
        })
    }
}
