//! The design under some frequencies, and the passes that Python asks for directly.

use std::sync::Arc;

use numpy::{IntoPyArray, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::monitor::Monitor;
use super::{Grid, Vector, grid, require, rows_of, square};
use crate::control::Control;
use crate::design::{Response, Sample, Shape, Table};
use crate::error::Result;
use crate::family::Family;
use crate::fit::Null;
use crate::pass::evaluate::Query;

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
        let cost = passes.saturating_mul(self.0.rows() * (self.0.width() + 10));
        let watched =
            |control: &Arc<Control>| work(&Sample { control: control.clone(), ..self.0.clone() });
        monitor.get().run(monitor.py(), cost, watched)
    }

    fn coefficients<'a>(&self, beta: &'a PyReadonlyArray1<f64>) -> PyResult<&'a [f64]> {
        require(beta.as_array().len() == self.0.width(), "the coefficients")?;
        Ok(beta.as_slice()?)
    }
}

#[pymethods]
impl PySample {
    #[new]
    #[expect(clippy::too_many_arguments, reason = "the parts of a design")]
    fn new(
        monitor: &Bound<Monitor>,
        family: &str,
        dense: Vec<PyReadonlyArray2<f64>>,
        codes: Vec<PyReadonlyArray1<u32>>,
        widths: PyReadonlyArray1<isize>,
        coded: PyReadonlyArray1<bool>,
        y: PyReadonlyArray1<f64>,
        optional: [Option<PyReadonlyArray1<f64>>; 3],
    ) -> PyResult<Self> {
        let family = match family {
            "poisson" => Family::Poisson,
            "gaussian" => Family::Gaussian,
            "binomial" => Family::Binomial,
            _ => return Err(PyValueError::new_err(format!("unknown family {family}"))),
        };
        // Room for the padding saves a second copy.
        let copy = |values: &PyReadonlyArray1<f64>| {
            let mut copy = Vec::with_capacity(values.as_array().len() + crate::kernels::BLOCK);
            copy.extend(values.as_array().iter());
            copy
        };
        let [offset, frequency, trials] = optional.map(|values| values.as_ref().map(copy));
        let response = Response { y: copy(&y), offset, frequency, trials };
        let dense: Vec<_> = dense.iter().map(|part| part.as_array()).collect();
        let codes = codes.iter().map(|codes| codes.as_array().to_vec()).collect();
        let terms = widths
            .as_slice()?
            .iter()
            .map(|width| width.unsigned_abs())
            .zip(coded.as_slice()?.iter().copied());
        let cost = 16 * dense.iter().map(|part| part.len()).sum::<usize>();
        let table = monitor
            .get()
            .run(monitor.py(), cost, |_| Table::new(family, &dense, codes, terms, response))?;
        Ok(Self(Sample::new(Arc::new(table))))
    }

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
        let (centres, scales): (Vec<_>, Vec<_>) = scalings.map(|s| (s.centre, s.scale)).unzip();
        (centres.into_pyarray(py), scales.into_pyarray(py))
    }

    /// Each term's marginal statistic and its degrees of freedom.
    fn screen<'py>(
        &self,
        monitor: &Bound<'py, Monitor>,
    ) -> PyResult<(Vector<'py>, Vector<'py, usize>)> {
        let found = self.run(monitor, 8, |sample| sample.screen(Null::new(sample)?.intercept))?;
        let (statistics, freedom): (Vec<_>, Vec<_>) = found.into_iter().unzip();
        Ok((statistics.into_pyarray(monitor.py()), freedom.into_pyarray(monitor.py())))
    }

    /// The loss and its gradient, and its Hessian if that is wanted.
    fn expand<'py>(
        &self,
        monitor: &Bound<'py, Monitor>,
        beta: PyReadonlyArray1<f64>,
        hessian: bool,
    ) -> PyResult<(f64, Vector<'py>, Grid<'py>)> {
        let (py, beta) = (monitor.py(), self.coefficients(&beta)?);
        let at = self.run(monitor, 4 + if hessian { beta.len() / 2 } else { 0 }, |sample| {
            Ok(sample.evaluate(&[Query { shape: &Shape::full(sample), beta, hessian }])?.remove(0))
        })?;
        Ok((at.loss, at.gradient.into_pyarray(py), square(py, at.hessian)?))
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

    /// Pearson's statistic without the `excluded` rows, and the cross-products of the scores.
    fn spread<'py>(
        &self,
        monitor: &Bound<'py, Monitor>,
        beta: PyReadonlyArray1<f64>,
        excluded: Vec<usize>,
    ) -> PyResult<(f64, Grid<'py>)> {
        let beta = self.coefficients(&beta)?;
        let (pearson, meat) =
            self.run(monitor, 4 + beta.len(), |sample| sample.spread(beta, excluded))?;
        Ok((pearson, square(monitor.py(), meat)?))
    }

    /// The standardised values of some rows.
    fn rows<'py>(&self, py: Python<'py>, rows: Vec<usize>) -> PyResult<Grid<'py>> {
        require(rows.iter().all(|&row| row < self.0.rows()), "the rows")?;
        let mut values = vec![0.0; rows.len() * self.0.width()];
        for (values, &row) in values.chunks_mut(self.0.width()).zip(&rows) {
            self.0.row(row).entries.into_iter().for_each(|(column, value)| values[column] = value);
        }
        grid(py, values, rows.len(), self.0.width())
    }
}
