//! The objectives, of which each of Python's likelihoods chooses one.

use std::sync::Arc;

use numpy::{IntoPyArray, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

use super::monitor::Monitor;
use super::regression::PyRegression;
use super::sample::{PySample, coefficients, run};
use super::{Vector, rows_of};
use crate::control::try_map;
use crate::error::{Error, require};
use crate::family::Family;
use crate::kernels::Terms;
use crate::objective::cox::RiskSets;
use crate::objective::{Cox, ErrorCovariance, Glm, LeastSquares, LogLinear, Objective};

/// See [`Objective`].
#[pyclass(frozen, name = "Objective", module = "modelavg._core")]
pub struct PyObjective(pub Arc<dyn Objective>);

impl PyObjective {
    /// One of the terms of each pair of a linear predictor and a response.
    fn each<'py>(
        &self,
        eta: PyReadonlyArray1<'py, f64>,
        y: PyReadonlyArray1<f64>,
        term: fn(Terms<f64>) -> f64,
    ) -> PyResult<Vector<'py>> {
        require(eta.as_array().len() == y.as_array().len(), "the responses")?;
        let family = self.0.family();
        let rows = eta.as_array().into_iter().zip(y.as_array());
        Ok(Vec::from_iter(rows.map(|(&eta, &y)| term(family.terms_of_row(eta, y))))
            .into_pyarray(eta.py()))
    }
}

#[pymethods]
impl PyObjective {
    /// The GLM of a family.
    #[staticmethod]
    fn glm(family: &str, parameter: f64) -> PyResult<Self> {
        let known = Family::named(family, parameter)
            .ok_or_else(|| Error::Bug(format!("the core has no family {family:?}")))?;
        Ok(Self(Arc::new(Glm(known))))
    }

    /// Poisson regression.
    #[staticmethod]
    fn log_linear() -> Self {
        Self(Arc::new(LogLinear))
    }

    /// Least squares.
    #[staticmethod]
    fn least_squares() -> Self {
        Self(Arc::new(LeastSquares::default()))
    }

    /// Least squares, given the covariance of the measurement errors in all of a sample's columns.
    #[staticmethod]
    fn corrected_least_squares(
        sample: &PySample,
        covariance: PyReadonlyArray2<f64>,
    ) -> PyResult<Self> {
        let entries = covariance.as_array();
        let entries = entries.indexed_iter().filter(|(_, value)| **value != 0.0);
        let errors: Vec<_> =
            entries.map(|((a, b), &value)| ErrorCovariance { columns: [a, b], value }).collect();
        Ok(Self(Arc::new(LeastSquares::corrected(&sample.0, &errors)?)))
    }

    /// The partial likelihood.
    #[staticmethod]
    fn cox(model: &PyCox) -> Self {
        Self(model.0.clone())
    }

    /// See [`Objective::is_quadratic`].
    #[getter]
    fn is_quadratic(&self) -> bool {
        self.0.is_quadratic()
    }

    /// For each of some parameters of the family, the constant of some weighted responses.
    fn constants<'py>(
        &self,
        monitor: &Bound<'py, Monitor>,
        parameters: Vec<f64>,
        y: Vec<f64>,
        weights: Vec<f64>,
    ) -> PyResult<Vector<'py>> {
        let trials = vec![1.0; y.len()];
        let constants =
            monitor.get().run(monitor.py(), 200 * parameters.len() * y.len(), |control| {
                try_map(parameters, |parameter| {
                    control.check()?;
                    let family = self.0.family().with_parameter(parameter);
                    Ok(family.total_constants(&y, &trials, &weights).constant)
                })
            })?;
        Ok(constants.into_pyarray(monitor.py()))
    }

    /// The scores of some rows of weight one.
    fn scores<'py>(
        &self,
        eta: PyReadonlyArray1<'py, f64>,
        y: PyReadonlyArray1<f64>,
    ) -> PyResult<Vector<'py>> {
        self.each(eta, y, |terms| terms.score)
    }

    /// Their losses.
    fn losses<'py>(
        &self,
        eta: PyReadonlyArray1<'py, f64>,
        y: PyReadonlyArray1<f64>,
    ) -> PyResult<Vector<'py>> {
        self.each(eta, y, |terms| terms.loss)
    }
}

/// See [`Cox`].
#[pyclass(frozen, name = "Cox", module = "modelavg._core")]
pub struct PyCox(Arc<Cox>);

#[pymethods]
impl PyCox {
    /// See [`RiskSets`].
    #[new]
    fn new(spans: PyReadonlyArray2<isize>, opens: PyReadonlyArray1<bool>) -> PyResult<Self> {
        let spans =
            rows_of(&spans, 2)?.as_chunks().0.iter().map(|span| span.map(isize::unsigned_abs));
        Ok(Self(Arc::new(Cox(RiskSets::new(spans.collect(), opens.as_array().to_vec())))))
    }

    /// See [`Cox::as_poisson`].
    fn as_poisson(
        &self,
        monitor: &Bound<Monitor>,
        sample: &PySample,
        beta: PyReadonlyArray1<f64>,
    ) -> PyResult<PyRegression> {
        let beta = coefficients(&sample.0, &beta)?;
        Ok(PyRegression(run(&sample.0, monitor, 8, |sample| self.0.as_poisson(&sample, beta))?))
    }

    /// See [`RiskSets::log_baseline`].
    fn log_baseline<'py>(
        &self,
        monitor: &Bound<'py, Monitor>,
        sample: &PySample,
        betas: PyReadonlyArray2<f64>,
        weights: Vec<f64>,
    ) -> PyResult<Vector<'py>> {
        let betas = rows_of(&betas, sample.0.width())?;
        let Cox(sets) = &*self.0;
        let logs = run(&sample.0, monitor, 8 * weights.len(), |sample| {
            sets.log_baseline(&sample, betas, &weights)
        })?;
        Ok(logs.into_pyarray(monitor.py()))
    }
}
