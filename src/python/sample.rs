//! The design under some frequencies, and the passes that Python asks for directly.

use std::sync::Arc;

use numpy::{IntoPyArray, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

use super::hessian::Hessian;
use super::monitor::Monitor;
use super::{Grid, Vector, grid, rows_of};
use crate::control::Control;
use crate::cox::RiskSets;
use crate::data::{Row, Sample, Submodel};
use crate::error::require;
use crate::error::{Error, Result};
use crate::linalg::add_sparse;
use crate::memory::{guarded, zeros};
use crate::pass::evaluate::Query;
use crate::pass::moments::Weighting;
use crate::solver::Null;

/// The part of some work that this process does. Waiting for other processes is best done on the
/// caller's own thread, where Ctrl-C reaches it.
pub fn cost(sample: &Sample, work: usize) -> usize {
    if sample.remote.is_some() { 0 } else { work }
}

/// See [`Sample`]. Coefficients are those of the standardised columns in view.
#[pyclass(frozen, name = "Sample", module = "modelavg._core")]
pub struct PySample(pub Sample);

impl PySample {
    /// Runs `work`, which costs about `passes` products with the columns in view.
    fn run<T: Send>(
        &self,
        monitor: &Bound<Monitor>,
        passes: usize,
        work: impl FnOnce(&Sample) -> Result<T> + Send,
    ) -> PyResult<T> {
        let cost = cost(&self.0, passes.saturating_mul(self.0.rows() * (self.0.width() + 10)));
        let watched =
            |control: &Arc<Control>| work(&Sample { control: control.clone(), ..self.0.clone() });
        monitor.get().run(monitor.py(), cost, watched)
    }

    fn take(&self, rows: &[usize]) -> PyResult<Vec<Row>> {
        require(rows.iter().all(|&row| row < self.0.rows()), "the rows")?;
        Ok(self.0.take(rows)?)
    }

    fn risk_sets(&self) -> Result<&RiskSets> {
        self.0.table.risk_sets.as_ref().ok_or(Error::Bug("no risk sets".into()))
    }

    fn coefficients<'a>(&self, beta: &'a PyReadonlyArray1<f64>) -> PyResult<&'a [f64]> {
        require(beta.as_array().len() == self.0.width(), "the coefficients")?;
        Ok(beta.as_slice()?)
    }
}

#[pymethods]
impl PySample {
    /// The same rows with only some terms in view.
    fn select(&self, terms: Vec<usize>) -> PyResult<Self> {
        require(terms.iter().all(|&term| term < self.0.terms.len()), "the terms")?;
        Ok(Self(self.0.select(&terms)))
    }

    /// The same view under other frequencies.
    fn with_frequency(&self, frequency: PyReadonlyArray1<f64>) -> PyResult<Self> {
        require(frequency.as_array().len() == self.0.rows(), "the frequencies")?;
        Ok(Self(self.0.with_frequency(frequency.as_array().to_vec())))
    }

    /// The centre and the scale of each column in view.
    fn scaling<'py>(&self, py: Python<'py>) -> (Vector<'py>, Vector<'py>) {
        let scalings = self.0.columns.iter().map(|&column| self.0.table.scaling(column));
        let (centres, scales): (Vec<_>, Vec<_>) = scalings.map(|s| (s.centre, s.scale())).unzip();
        (centres.into_pyarray(py), scales.into_pyarray(py))
    }

    /// Each term's marginal statistic and its degrees of freedom.
    fn screen<'py>(
        &self,
        monitor: &Bound<'py, Monitor>,
    ) -> PyResult<(Vector<'py>, Vector<'py, usize>)> {
        let found =
            self.run(monitor, 8, |sample| sample.screen(Null::new(sample, false)?.intercept))?;
        let (statistics, freedom): (Vec<_>, Vec<_>) = found.into_iter().unzip();
        Ok((statistics.into_pyarray(monitor.py()), freedom.into_pyarray(monitor.py())))
    }

    /// The loss and its gradient, and its Hessian if that is wanted.
    fn expand<'py>(
        &self,
        monitor: &Bound<'py, Monitor>,
        beta: PyReadonlyArray1<f64>,
        hessian: bool,
    ) -> PyResult<(f64, Vector<'py>, Hessian)> {
        let (py, beta) = (monitor.py(), self.coefficients(&beta)?);
        let at = self.run(monitor, 4 + if hessian { beta.len() / 2 } else { 0 }, |sample| {
            Ok(sample
                .evaluate(&[Query { submodel: &Submodel::full(sample), beta, hessian }])?
                .remove(0))
        })?;
        Ok((at.loss, at.gradient.into_pyarray(py), at.hessian.into()))
    }

    /// The loss at each row of coefficients.
    fn losses<'py>(
        &self,
        monitor: &Bound<'py, Monitor>,
        betas: PyReadonlyArray2<f64>,
    ) -> PyResult<Vector<'py>> {
        let (width, betas) = (self.0.width(), rows_of(&betas, self.0.width())?);
        let losses = self.run(monitor, 3 * betas.len() / width, |sample| sample.losses(betas))?;
        Ok(losses.into_pyarray(monitor.py()))
    }

    /// Each row's linear predictor, without the offset.
    fn linear_predictor<'py>(
        &self,
        monitor: &Bound<'py, Monitor>,
        beta: PyReadonlyArray1<f64>,
    ) -> PyResult<Vector<'py>> {
        let beta = self.coefficients(&beta)?;
        Ok(self.run(monitor, 4, |sample| sample.linear_predictor(beta))?.into_pyarray(monitor.py()))
    }

    /// The sum of squared residuals without the `excluded` rows, its expectation given that those
    /// rows determine `columns`, and Pearson's statistic.
    fn spread(
        &self,
        monitor: &Bound<Monitor>,
        beta: PyReadonlyArray1<f64>,
        columns: Vec<usize>,
        excluded: Vec<usize>,
    ) -> PyResult<(f64, f64, f64)> {
        let beta = self.coefficients(&beta)?;
        let found = self.run(monitor, 8 + beta.len(), |sample| {
            sample.spread(beta, &Submodel::new(sample, columns, excluded))
        })?;
        Ok((found.squares, found.expected, found.pearson))
    }

    /// See [`Sample::leverage_moment`].
    fn leverage_moment(
        &self,
        monitor: &Bound<Monitor>,
        beta: PyReadonlyArray1<f64>,
        columns: Vec<usize>,
        k: f64,
    ) -> PyResult<Hessian> {
        let beta = self.coefficients(&beta)?;
        let moment = self.run(monitor, 8 + 2 * beta.len(), |sample| {
            sample.leverage_moment(beta, &Submodel::new(sample, columns, Vec::new()), k)
        })?;
        Ok(moment.into())
    }

    /// See [`Sample::fourth_moments`].
    fn fourth_moments<'py>(
        &self,
        monitor: &Bound<'py, Monitor>,
        beta: PyReadonlyArray1<f64>,
        directions: PyReadonlyArray2<f64>,
        k: f64,
    ) -> PyResult<Vector<'py>> {
        let (beta, directions) = (self.coefficients(&beta)?, rows_of(&directions, self.0.width())?);
        let passes = 4 + directions.len() / beta.len();
        let moments =
            self.run(monitor, passes, |sample| sample.fourth_moments(beta, directions, k))?;
        Ok(moments.into_pyarray(monitor.py()))
    }

    /// What to add to the intercept so that the means add up to the responses.
    fn balance(&self, monitor: &Bound<Monitor>, beta: PyReadonlyArray1<f64>) -> PyResult<f64> {
        let beta = self.coefficients(&beta)?;
        self.run(monitor, 4, |sample| sample.balance(beta))
    }

    /// The Poisson model of a Cox sample's events that has the same fit at `beta`.
    fn as_poisson(&self, monitor: &Bound<Monitor>, beta: PyReadonlyArray1<f64>) -> PyResult<Self> {
        let (beta, sets) = (self.coefficients(&beta)?, self.risk_sets()?);
        let table = self.run(monitor, 8, |sample| {
            Ok(sample.table.with_exposures(&sets.log_exposures(
                sample,
                &Submodel::full(sample),
                beta,
            )?))
        })?;
        Ok(Self(Sample { weight: table.weight.clone(), table: Arc::new(table), ..self.0.clone() }))
    }

    /// Each row's score residual in a Cox model.
    fn cox_scores<'py>(
        &self,
        monitor: &Bound<'py, Monitor>,
        beta: PyReadonlyArray1<f64>,
    ) -> PyResult<Grid<'py>> {
        let (beta, sets) = (self.coefficients(&beta)?, self.risk_sets()?);
        let scores = self.run(monitor, 40, |sample| sets.scores(sample, beta))?;
        grid(monitor.py(), scores, self.0.rows(), beta.len())
    }

    /// The cross-products of the scores of all rows but `excluded`, which are in order.
    fn meat(
        &self,
        monitor: &Bound<Monitor>,
        beta: PyReadonlyArray1<f64>,
        excluded: Vec<usize>,
    ) -> PyResult<Hessian> {
        let beta = self.coefficients(&beta)?;
        Ok(self.run(monitor, 4 + beta.len(), |sample| sample.meat(beta, excluded))?.into())
    }

    /// The Hessian of their loss.
    fn information(
        &self,
        monitor: &Bound<Monitor>,
        beta: PyReadonlyArray1<f64>,
        excluded: Vec<usize>,
    ) -> PyResult<Hessian> {
        let (beta, submodel) =
            (self.coefficients(&beta)?, &Submodel { excluded, ..Submodel::full(&self.0) });
        let at = self.run(monitor, 4 + beta.len(), |sample| {
            Ok(sample.evaluate(&[Query { submodel, beta, hessian: true }])?.remove(0))
        })?;
        Ok(at.hessian.into())
    }

    /// The standardised values of some rows.
    fn rows<'py>(&self, py: Python<'py>, rows: Vec<usize>) -> PyResult<Grid<'py>> {
        let mut values = guarded(|| Ok(zeros(rows.len() * self.0.width())))?;
        for (values, row) in values.chunks_mut(self.0.width()).zip(self.take(&rows)?) {
            add_sparse(values, 1.0, &row.entries);
        }
        grid(py, values, rows.len(), self.0.width())
    }

    /// For each of some rows, its response, offset, weight and trials.
    fn responses<'py>(&self, py: Python<'py>, rows: Vec<usize>) -> PyResult<Grid<'py>> {
        let beside = |row: Row| [row.y, row.offset, row.weight, row.trials];
        grid(py, self.take(&rows)?.into_iter().flat_map(beside).collect(), rows.len(), 4)
    }

    /// The centre, least and greatest value of each dense column, the intercept first.
    fn ranges(&self) -> Vec<[f64; 3]> {
        self.0.table.storage.scalings.iter().map(|s| [s.centre, s.least, s.most]).collect()
    }

    /// The mean of each standardised column.
    fn means<'py>(&self, monitor: &Bound<'py, Monitor>) -> PyResult<Vector<'py>> {
        let gram =
            self.run(monitor, self.0.width(), |sample| sample.gram(Weighting::Plain, Vec::new()))?;
        Ok(gram[0]
            .iter()
            .map(|sum| sum / gram[0][0])
            .collect::<Vec<_>>()
            .into_pyarray(monitor.py()))
    }

    /// At each event time, the weighted sum of some fits' log cumulative baseline hazards.
    fn log_baseline<'py>(
        &self,
        monitor: &Bound<'py, Monitor>,
        betas: PyReadonlyArray2<f64>,
        weights: Vec<f64>,
    ) -> PyResult<Vector<'py>> {
        let betas = rows_of(&betas, self.0.width())?;
        let sets = self.risk_sets()?;
        Ok(self
            .run(monitor, 8 * weights.len(), |sample| sets.log_baseline(sample, betas, &weights))?
            .into_pyarray(monitor.py()))
    }
}
