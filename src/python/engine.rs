//! Candidate fits. A candidate is a row of flags, one for each term in view.

use numpy::{IntoPyArray, PyArray1, PyArray2, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

use super::hessian::Hessian;
use super::monitor::Monitor;
use super::regression::{Expansion, PyRegression};
use super::sample::{self, coefficients};
use super::{Vector, column_of, grid, one_each, rows_of};
use crate::data::Sample;
use crate::error::{Result, require};
use crate::linalg::Sparse;
use crate::memory::guarded;
use crate::objective::Regression;
use crate::refit::lowered::Lowering;
use crate::solver::{Engine, Fit, Members, Settings};

/// Roughly the multiply-adds of `fits` fits, as far as this process does them.
pub fn cost_of_fits(sample: &Sample, fits: usize) -> usize {
    let each = (sample.rows() + sample.width() + 150) * (sample.width() + 10).pow(2) / 2;
    sample::cost(sample, fits.saturating_mul(each))
}

/// The candidates in an array of flags.
pub fn members_of<'a>(
    sample: &Sample,
    members: &'a PyReadonlyArray2<bool>,
) -> PyResult<Members<'a>> {
    Ok(Members { flags: rows_of(members, sample.terms.len())?, count: members.as_array().nrows() })
}

/// The coefficients in an array with a row for each of `members`.
pub fn betas_of<'a>(
    sample: &Sample,
    members: Members,
    betas: &'a PyReadonlyArray2<f64>,
) -> PyResult<&'a [f64]> {
    require(betas.as_array().nrows() == members.count, "the coefficients")?;
    rows_of(betas, sample.width())
}

/// See [`Settings`]. It is read from the attributes of its namesake in `fitting/engine.py`.
#[derive(FromPyObject)]
struct EngineSettings {
    saturated_rank: Option<f64>,
    guess: Option<Vec<f64>>,
    precedence: Vec<usize>,
}

/// See [`crate::solver::Fits`] and [`crate::solver::Summary`].
#[pyclass(frozen, get_all, name = "Fits", module = "modelavg._core")]
pub struct PyFits {
    coefs: Py<PyArray2<f64>>,
    status: Py<PyArray1<u8>>,
    loss: Py<PyArray1<f64>>,
    rank: Py<PyArray1<f64>>,
    /// See [`Lowering::first_penalty`]; NaN unless the engine is for lowering.
    first_penalty: Py<PyArray1<f64>>,
    drift: Py<PyArray1<f64>>,
    error: Py<PyArray1<f64>>,
    /// Rows as they were given, not merged.
    separated: Py<PyArray1<isize>>,
    aliased: Vec<usize>,
    separating: Vec<usize>,
    runaways: Vec<usize>,
    has_unseen: bool,
}

/// See [`crate::solver::Plan`].
#[pyclass(frozen, get_all, name = "Plan", module = "modelavg._core")]
pub struct PyPlan {
    /// The columns that are not aliased.
    kept: Vec<usize>,
    /// Those of them that the rows which are not separated determine.
    determined: Vec<usize>,
    aliased: Vec<usize>,
    separated: Vec<usize>,
    /// The directions in which only the separated rows change.
    free_directions: Vec<Sparse>,
    /// The distinct ways in which those rows move along them, towards their bounds.
    moves: Vec<Sparse>,
}

/// See [`crate::solver::Forms`].
#[pyclass(frozen, get_all, name = "Forms", module = "modelavg._core")]
pub struct PyForms {
    first: Py<PyArray1<f64>>,
    mixed: Py<PyArray1<f64>>,
    second: Py<PyArray1<f64>>,
}

/// See [`Engine`], whose methods these are.
#[pyclass(frozen, name = "Engine", module = "modelavg._core")]
pub struct PyEngine {
    pub engine: Engine,
    /// The same engine, if it was prepared for lowered refits.
    pub lowering: Option<Lowering>,
}

impl PyEngine {
    fn build(
        monitor: &Bound<Monitor>,
        regression: &Regression,
        settings: EngineSettings,
        build: impl FnOnce(Regression, &Settings) -> Result<Self> + Send,
    ) -> PyResult<Self> {
        let EngineSettings { saturated_rank, guess, precedence } = settings;
        let sample = &regression.sample;
        require(guess.as_ref().is_none_or(|guess| guess.len() == sample.width()), "the guess")?;
        require(precedence.len() == sample.width(), "the precedence")?;
        monitor.get().run(monitor.py(), cost_of_fits(sample, 3), |control| {
            let watched = regression.on(Sample { control: control.clone(), ..sample.clone() });
            build(watched, &Settings { saturated_rank, guess, precedence })
        })
    }

    /// Runs `work`, which costs about as much as `fits` fits.
    fn run<T: Send>(
        &self,
        monitor: &Bound<Monitor>,
        fits: usize,
        work: impl FnOnce(&Engine) -> Result<T> + Send,
    ) -> PyResult<T> {
        let cost = cost_of_fits(self.engine.sample(), fits);
        monitor.get().run(monitor.py(), cost, |control| work(&self.engine.under(control)))
    }
}

#[pymethods]
impl PyEngine {
    #[new]
    fn new(
        monitor: &Bound<Monitor>,
        regression: &PyRegression,
        settings: EngineSettings,
    ) -> PyResult<Self> {
        Self::build(monitor, &regression.0, settings, |regression, settings| {
            Ok(Self { engine: Engine::new(regression, settings)?, lowering: None })
        })
    }

    /// An engine whose fits can be refitted with lowered counts.
    #[staticmethod]
    fn for_lowering(
        monitor: &Bound<Monitor>,
        regression: &PyRegression,
        settings: EngineSettings,
    ) -> PyResult<Self> {
        Self::build(monitor, &regression.0, settings, |regression, settings| {
            let lowering = Lowering::new(regression, settings)?;
            Ok(Self { engine: lowering.engine.clone(), lowering: Some(lowering) })
        })
    }

    /// The regression on the merged rows.
    #[getter]
    fn merged(&self) -> PyRegression {
        PyRegression(self.engine.regression().clone())
    }

    /// What to add to its loss to get that of the rows as they were given.
    #[getter]
    fn shift(&self) -> f64 {
        self.engine.rows.shift
    }

    /// The sum of the responses.
    #[getter]
    fn events(&self) -> f64 {
        self.engine.null.totals.all.response
    }

    /// The size of the terms that the loss sums.
    #[getter]
    fn magnitude(&self) -> f64 {
        self.engine.null.totals.magnitude
    }

    #[getter]
    fn near_repeats(&self) -> Vec<usize> {
        self.engine.near_repeats().to_vec()
    }

    fn levels_at_bounds(&self) -> Vec<[usize; 2]> {
        self.engine.levels_at_bounds()
    }

    /// The point around which the quadratic model is expanded.
    #[getter]
    fn centre<'py>(&self, py: Python<'py>) -> Vector<'py> {
        self.engine.quadratic.beta.clone().into_pyarray(py)
    }

    /// The loss of the merged rows there.
    fn quadratic_model(&self, py: Python) -> PyResult<Expansion> {
        Expansion::of(py, guarded(|| Ok(self.engine.quadratic.expansion.clone()))?)
    }

    fn constant(&self, monitor: &Bound<Monitor>) -> PyResult<f64> {
        self.run(monitor, usize::from(self.engine.rows.has_merged_rows()), Engine::constant)
    }

    fn fit(
        &self,
        monitor: &Bound<Monitor>,
        members: PyReadonlyArray2<bool>,
        tolerance: f64,
        starts: Option<PyReadonlyArray2<f64>>,
        parameters: Option<PyReadonlyArray1<f64>>,
    ) -> PyResult<PyFits> {
        let py = monitor.py();
        let sample = self.engine.sample();
        let members = members_of(sample, &members)?;
        let starts = starts.as_ref().map(|starts| betas_of(sample, members, starts)).transpose()?;
        let parameters = one_each(&parameters, members.count)?;
        let penalty =
            |fit: &Fit| self.lowering.as_ref().map_or(f64::NAN, |own| own.first_penalty(fit));
        let fits = self.run(monitor, members.count, |engine| {
            engine.fit_all(members, tolerance, starts, parameters, &penalty)
        })?;
        let summaries = &fits.summaries;
        let separated = self.engine.rows.original_rows(Vec::from_iter(fits.separated));
        Ok(PyFits {
            coefs: grid(py, fits.coefs, members.count, sample.width())?.unbind(),
            status: column_of(py, summaries, |own| own.status as u8),
            loss: column_of(py, summaries, |own| own.loss),
            rank: column_of(py, summaries, |own| own.rank as f64),
            first_penalty: column_of(py, summaries, |own| own.penalty),
            drift: column_of(py, summaries, |own| own.drift),
            error: column_of(py, summaries, |own| own.error),
            separated: column_of(py, &separated, |&row| row as isize),
            aliased: Vec::from_iter(fits.aliased),
            separating: Vec::from_iter(fits.separating),
            runaways: Vec::from_iter(fits.runaways),
            has_unseen: fits.has_unseen,
        })
    }

    fn plan(&self, monitor: &Bound<Monitor>, member: PyReadonlyArray1<bool>) -> PyResult<PyPlan> {
        let columns = self.engine.columns(member.as_slice()?);
        self.run(monitor, 1, |engine| {
            let plan = engine.plan(columns, None)?;
            Ok(PyPlan {
                kept: plan.kept(),
                determined: plan.submodel.columns.clone(),
                separated: engine.rows.original_rows(plan.submodel.excluded.clone()),
                free_directions: plan.directions(),
                moves: plan.distinct_moves(engine.regression()),
                aliased: plan.aliased,
            })
        })
    }

    fn forms(
        &self,
        monitor: &Bound<Monitor>,
        members: PyReadonlyArray2<bool>,
        hessian: &Hessian,
        first: PyReadonlyArray1<f64>,
        second: PyReadonlyArray1<f64>,
    ) -> PyResult<PyForms> {
        let py = monitor.py();
        let sample = self.engine.sample();
        let members = members_of(sample, &members)?;
        let hessian = hessian.single()?;
        let vectors = [coefficients(sample, &first)?, coefficients(sample, &second)?];
        let forms =
            self.run(monitor, members.count / 8, |engine| engine.forms(members, hessian, vectors))?;
        Ok(PyForms {
            first: column_of(py, &forms, |own| own.first),
            mixed: column_of(py, &forms, |own| own.mixed),
            second: column_of(py, &forms, |own| own.second),
        })
    }

    fn traces<'py>(
        &self,
        monitor: &Bound<'py, Monitor>,
        members: PyReadonlyArray2<bool>,
        hessian: &Hessian,
        meat: &Hessian,
    ) -> PyResult<Vector<'py>> {
        let members = members_of(self.engine.sample(), &members)?;
        let hessian = hessian.single()?;
        let meat = meat.single()?;
        let traces =
            self.run(monitor, members.count / 8, |engine| engine.traces(members, hessian, meat))?;
        Ok(traces.into_pyarray(monitor.py()))
    }
}
