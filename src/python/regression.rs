//! A sample with its objective, and the passes that Python asks of it directly.

use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

use super::hessian::Hessian;
use super::monitor::Monitor;
use super::objective::PyObjective;
use super::sample::{self, PySample, coefficients};
use super::{Grid, Vector, column_of, grid, one_each, positions, rows_of};
use crate::data::{Sample, Submodel};
use crate::error::{Result, require};
use crate::objective::Regression;
use crate::pass::evaluate::Evaluation;
use crate::pass::residuals::Clusters;
use crate::solver::Null;

/// A convex function's value and gradient, with a Hessian that is empty unless it was asked for.
#[pyclass(frozen, get_all, module = "modelavg._core")]
pub struct Expansion {
    value: f64,
    gradient: Py<PyArray1<f64>>,
    hessian: Py<Hessian>,
}

#[pymethods]
impl Expansion {
    #[new]
    fn new(value: f64, gradient: Py<PyArray1<f64>>, hessian: Py<Hessian>) -> Self {
        Self { value, gradient, hessian }
    }
}

impl Expansion {
    /// From the core's own.
    pub fn of(py: Python, at: Evaluation) -> PyResult<Self> {
        Ok(Self::new(
            at.loss,
            at.gradient.into_pyarray(py).unbind(),
            Py::new(py, Hessian::from(at.hessian))?,
        ))
    }
}

/// Each term's chi-squared statistic; see [`crate::objective::Objective::screen`].
#[pyclass(frozen, get_all, module = "modelavg._core")]
pub struct Statistics {
    values: Py<PyArray1<f64>>,
    freedom: Py<PyArray1<isize>>,
}

/// See [`crate::pass::residuals::Spread`].
#[pyclass(frozen, get_all, module = "modelavg._core")]
pub struct Spread {
    squares: f64,
    expected: f64,
    pearson: f64,
    leverages: f64,
}

/// See [`Regression`], whose methods these are. Rows that are `excluded` are given in order.
#[pyclass(frozen, name = "Regression", module = "modelavg._core")]
pub struct PyRegression(pub Regression);

impl PyRegression {
    /// Runs `work`, which costs about `passes` products with the columns in view.
    fn run<T: Send>(
        &self,
        monitor: &Bound<Monitor>,
        passes: usize,
        work: impl FnOnce(&Regression) -> Result<T> + Send,
    ) -> PyResult<T> {
        sample::run(&self.0.sample, monitor, passes, |sample| work(&self.0.on(sample)))
    }
}

#[pymethods]
impl PyRegression {
    #[new]
    fn new(
        sample: &PySample,
        objective: &PyObjective,
        event_size: f64,
        has_sampling_weights: bool,
    ) -> Self {
        Self(Regression {
            sample: Sample { event_size, has_sampling_weights, ..sample.0.clone() },
            objective: objective.0.clone(),
        })
    }

    #[getter]
    fn sample(&self) -> PySample {
        PySample(self.0.sample.clone())
    }

    fn screen(&self, monitor: &Bound<Monitor>) -> PyResult<Statistics> {
        let found = self.run(monitor, 8, |own| {
            own.objective.screen(&own.sample, Null::new(own, false)?.intercept)
        })?;
        Ok(Statistics {
            values: column_of(monitor.py(), &found, |own| own.value),
            freedom: column_of(monitor.py(), &found, |own| own.freedom as isize),
        })
    }

    #[pyo3(signature = (monitor, beta, hessian, excluded=Vec::new()))]
    fn expand(
        &self,
        monitor: &Bound<Monitor>,
        beta: PyReadonlyArray1<f64>,
        hessian: bool,
        excluded: Vec<usize>,
    ) -> PyResult<Expansion> {
        let beta = coefficients(&self.0.sample, &beta)?;
        let passes = 4 + if hessian { beta.len() / 2 } else { 0 };
        Expansion::of(
            monitor.py(),
            self.run(monitor, passes, |own| own.expand(beta, excluded, hessian))?,
        )
    }

    fn losses<'py>(
        &self,
        monitor: &Bound<'py, Monitor>,
        betas: PyReadonlyArray2<f64>,
        parameters: Option<PyReadonlyArray1<f64>>,
    ) -> PyResult<Vector<'py>> {
        let passes = 3 * betas.as_array().nrows();
        let parameters = one_each(&parameters, betas.as_array().nrows())?;
        let betas = rows_of(&betas, self.0.sample.width())?;
        Ok(self
            .run(monitor, passes, |own| own.losses(betas, parameters))?
            .into_pyarray(monitor.py()))
    }

    fn spread(
        &self,
        monitor: &Bound<Monitor>,
        beta: PyReadonlyArray1<f64>,
        columns: Vec<usize>,
        excluded: Vec<usize>,
    ) -> PyResult<Spread> {
        let beta = coefficients(&self.0.sample, &beta)?;
        let submodel = Submodel::new(&self.0.sample, columns, excluded);
        let found = self.run(monitor, 8 + beta.len(), |own| own.spread(beta, &submodel))?;
        Ok(Spread {
            squares: found.squares,
            expected: found.expected,
            pearson: found.pearson,
            leverages: found.leverages,
        })
    }

    fn leverage_moment(
        &self,
        monitor: &Bound<Monitor>,
        beta: PyReadonlyArray1<f64>,
        columns: Vec<usize>,
        k: f64,
    ) -> PyResult<Hessian> {
        let beta = coefficients(&self.0.sample, &beta)?;
        let submodel = Submodel::new(&self.0.sample, columns, Vec::new());
        Ok(self
            .run(monitor, 8 + 2 * beta.len(), |own| own.leverage_moment(beta, &submodel, k))?
            .into())
    }

    fn fourth_moments<'py>(
        &self,
        monitor: &Bound<'py, Monitor>,
        beta: PyReadonlyArray1<f64>,
        directions: PyReadonlyArray2<f64>,
        k: f64,
    ) -> PyResult<Vector<'py>> {
        let passes = 4 + directions.as_array().nrows();
        let beta = coefficients(&self.0.sample, &beta)?;
        let directions = rows_of(&directions, beta.len())?;
        Ok(self
            .run(monitor, passes, |own| own.fourth_moments(beta, directions, k))?
            .into_pyarray(monitor.py()))
    }

    fn row_scores<'py>(
        &self,
        monitor: &Bound<'py, Monitor>,
        beta: PyReadonlyArray1<f64>,
    ) -> PyResult<Vector<'py>> {
        let beta = coefficients(&self.0.sample, &beta)?;
        Ok(self.run(monitor, 4, |own| own.row_scores(beta))?.into_pyarray(monitor.py()))
    }

    fn row_variances<'py>(
        &self,
        monitor: &Bound<'py, Monitor>,
        beta: PyReadonlyArray1<f64>,
    ) -> PyResult<Vector<'py>> {
        let beta = coefficients(&self.0.sample, &beta)?;
        Ok(self.run(monitor, 4, |own| own.row_variances(beta))?.into_pyarray(monitor.py()))
    }

    fn balance(
        &self,
        monitor: &Bound<Monitor>,
        beta: PyReadonlyArray1<f64>,
        excluded: Vec<usize>,
    ) -> PyResult<f64> {
        let beta = coefficients(&self.0.sample, &beta)?;
        self.run(monitor, 4, |own| own.balance(beta, &excluded))
    }

    fn meat(
        &self,
        monitor: &Bound<Monitor>,
        beta: PyReadonlyArray1<f64>,
        excluded: Vec<usize>,
    ) -> PyResult<Hessian> {
        let beta = coefficients(&self.0.sample, &beta)?;
        Ok(self
            .run(monitor, 4 + beta.len(), |own| own.objective.meat(&own.sample, beta, excluded))?
            .into())
    }

    fn expected_meat(
        &self,
        monitor: &Bound<Monitor>,
        beta: PyReadonlyArray1<f64>,
        excluded: Vec<usize>,
    ) -> PyResult<Hessian> {
        let beta = coefficients(&self.0.sample, &beta)?;
        Ok(self.run(monitor, 4 + beta.len(), |own| own.expected_meat(beta, excluded))?.into())
    }

    fn cluster_scores<'py>(
        &self,
        monitor: &Bound<'py, Monitor>,
        beta: PyReadonlyArray1<f64>,
        clusters: PyReadonlyArray1<isize>,
        excluded: Vec<usize>,
    ) -> PyResult<Grid<'py>> {
        let beta = coefficients(&self.0.sample, &beta)?;
        let codes = positions(&clusters)?;
        require(codes.len() == self.0.sample.rows(), "the clusters")?;
        let count = codes.iter().max().map_or(0, |last| last + 1);
        let clusters = Clusters { codes, count, excluded: &excluded };
        let sums =
            self.run(monitor, 40, |own| own.objective.cluster_scores(&own.sample, beta, clusters))?;
        grid(monitor.py(), sums, count, beta.len())
    }
}
