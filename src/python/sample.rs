//! The design under some frequencies, and what can be asked of its rows without an objective.

use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;

use super::monitor::Monitor;
use super::{Grid, Vector, column_of, grid};
use crate::data::{Row, Sample};
use crate::error::{Result, require};
use crate::linalg::add_sparse;
use crate::memory::{guarded, zeros};

/// The part of some work that this process does. Waiting for other processes is best done on the
/// caller's own thread, where Ctrl-C reaches it.
pub fn cost(sample: &Sample, work: usize) -> usize {
    if sample.remote.is_some() { 0 } else { work }
}

/// Runs `work` on a sample. It costs about `passes` products with the columns in view.
pub fn run<T: Send>(
    sample: &Sample,
    monitor: &Bound<Monitor>,
    passes: usize,
    work: impl FnOnce(Sample) -> Result<T> + Send,
) -> PyResult<T> {
    let cost = cost(sample, passes.saturating_mul(sample.rows() * (sample.width() + 10)));
    monitor.get().run(monitor.py(), cost, |control| {
        work(Sample { control: control.clone(), ..sample.clone() })
    })
}

/// An array with a coefficient for each column in view.
pub fn coefficients<'a>(sample: &Sample, beta: &'a PyReadonlyArray1<f64>) -> PyResult<&'a [f64]> {
    require(beta.as_array().len() == sample.width(), "the coefficients")?;
    Ok(beta.as_slice()?)
}

/// A standardised column is the original less its centre, over its scale.
#[pyclass(frozen, get_all, module = "modelavg._core")]
pub struct Scalings {
    centres: Py<PyArray1<f64>>,
    scales: Py<PyArray1<f64>>,
    least: Py<PyArray1<f64>>,
    most: Py<PyArray1<f64>>,
}

impl Scalings {
    fn new(py: Python, scalings: &[crate::data::Scaling]) -> Self {
        Self {
            centres: column_of(py, scalings, |own| own.centre),
            scales: column_of(py, scalings, |own| own.scale()),
            least: column_of(py, scalings, |own| own.least),
            most: column_of(py, scalings, |own| own.most),
        }
    }
}

/// What some rows have beside their covariates; see [`Row`].
#[pyclass(frozen, get_all, module = "modelavg._core")]
pub struct Responses {
    y: Py<PyArray1<f64>>,
    offset: Py<PyArray1<f64>>,
    weight: Py<PyArray1<f64>>,
    copy_weight: Py<PyArray1<f64>>,
}

/// See [`Sample`]. Coefficients are those of the standardised columns in view.
#[pyclass(frozen, name = "Sample", module = "modelavg._core")]
pub struct PySample(pub Sample);

impl PySample {
    fn take(&self, rows: &[usize]) -> PyResult<Vec<Row>> {
        require(rows.iter().all(|&row| row < self.0.rows()), "the rows")?;
        Ok(self.0.take(rows)?)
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

    /// Those of the columns in view.
    fn scalings(&self, py: Python) -> Scalings {
        Scalings::new(
            py,
            &Vec::from_iter(self.0.columns.iter().map(|&column| self.0.table.scaling(column))),
        )
    }

    /// Those of the table's stored columns, the intercept first.
    fn stored_scalings(&self, py: Python) -> Scalings {
        Scalings::new(py, &self.0.table.storage.scalings)
    }

    /// The mean of each standardised column.
    fn means<'py>(&self, monitor: &Bound<'py, Monitor>) -> PyResult<Vector<'py>> {
        Ok(run(&self.0, monitor, self.0.width(), |sample| sample.means())?
            .into_pyarray(monitor.py()))
    }

    /// Each row's linear predictor, without the offset.
    fn linear_predictor<'py>(
        &self,
        monitor: &Bound<'py, Monitor>,
        beta: PyReadonlyArray1<f64>,
    ) -> PyResult<Vector<'py>> {
        let beta = coefficients(&self.0, &beta)?;
        Ok(run(&self.0, monitor, 4, |sample| sample.linear_predictor(beta))?
            .into_pyarray(monitor.py()))
    }

    /// The standardised values of some rows.
    fn rows<'py>(&self, py: Python<'py>, rows: Vec<usize>) -> PyResult<Grid<'py>> {
        let mut values = guarded(|| Ok(zeros(rows.len() * self.0.width())))?;
        for (values, row) in values.chunks_mut(self.0.width()).zip(self.take(&rows)?) {
            add_sparse(values, 1.0, &row.entries);
        }
        grid(py, values, rows.len(), self.0.width())
    }

    /// Those of some rows.
    fn responses(&self, py: Python, rows: Vec<usize>) -> PyResult<Responses> {
        let rows = Self(self.0.bare()).take(&rows)?;
        Ok(Responses {
            y: column_of(py, &rows, |row| row.y),
            offset: column_of(py, &rows, |row| row.offset),
            weight: column_of(py, &rows, |row| row.weight),
            copy_weight: column_of(py, &rows, |row| row.copy_weight),
        })
    }
}
