//! The jackknife's criterion, as the weight solver asks for it.

use numpy::{IntoPyArray, PyArray1, PyArray2, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

use super::engine::{PyEngine, betas_of, cost_of_fits, members_of};
use super::monitor::Monitor;
use super::regression::Expansion;
use super::{Vector, column_of, grid, positions, rows_of};
use crate::error::{Result, require};
use crate::refit::left_out::{LeftOut, LeftOutValue, Weighted};
use crate::refit::sampling::{Estimate, REPLICATES};

/// See [`Weighted`]. It is read from the attributes of its namesake in `fitting/left_out.py`.
#[derive(FromPyObject)]
struct Mixture<'py> {
    numbers: PyReadonlyArray1<'py, isize>,
    weights: PyReadonlyArray1<'py, f64>,
    rows: PyReadonlyArray1<'py, isize>,
    corrections: PyReadonlyArray2<'py, f64>,
}

impl Mixture<'_> {
    fn borrowed(&self) -> PyResult<Weighted<'_>> {
        let numbers = positions(&self.numbers)?;
        Ok(Weighted {
            numbers,
            weights: self.weights.as_slice()?,
            rows: positions(&self.rows)?,
            corrections: rows_of(&self.corrections, numbers.len())?,
        })
    }
}

/// Some rows, with their chances of being drawn.
#[pyclass(frozen, get_all, module = "modelavg._core")]
pub struct DrawnRows {
    rows: Py<PyArray1<isize>>,
    chances: Py<PyArray1<f64>>,
}

/// A row for each candidate, and a column for each row of the table; see [`LeftOutValue`].
#[pyclass(frozen, get_all, module = "modelavg._core")]
pub struct LeftOutValues {
    one_step: Py<PyArray2<f64>>,
    refitted: Py<PyArray2<f64>>,
}

/// See [`LeftOut`], whose methods these are.
#[pyclass(name = "LeftOutRefits", module = "modelavg._core")]
pub struct PyLeftOut(LeftOut);

impl PyLeftOut {
    /// Runs `work`, which costs about as much as `fits` fits.
    fn run<T: Send>(
        &mut self,
        monitor: &Bound<Monitor>,
        fits: usize,
        work: impl FnOnce(&mut LeftOut) -> Result<T> + Send,
    ) -> PyResult<T> {
        monitor.get().run(monitor.py(), cost_of_fits(self.0.engine.sample(), fits), |control| {
            self.0.watch(control);
            work(&mut self.0)
        })
    }
}

#[pymethods]
impl PyLeftOut {
    #[new]
    fn new(monitor: &Bound<Monitor>, engine: &PyEngine, unit: f64) -> PyResult<Self> {
        monitor
            .get()
            .run(monitor.py(), 0, |control| LeftOut::new(engine.engine.under(control), unit))
            .map(Self)
    }

    #[getter]
    fn has_closed_forms(&self) -> bool {
        self.0.has_closed_forms()
    }

    fn uncovered(&mut self, monitor: &Bound<Monitor>, rows: Vec<usize>) -> PyResult<Vec<usize>> {
        self.run(monitor, 0, |own| own.uncovered(&rows))
    }

    fn converge(
        &mut self,
        monitor: &Bound<Monitor>,
        numbers: Vec<usize>,
        members: PyReadonlyArray2<bool>,
        betas: PyReadonlyArray2<f64>,
    ) -> PyResult<Vec<bool>> {
        let members = members_of(self.0.engine.sample(), &members)?;
        let betas = betas_of(self.0.engine.sample(), members, &betas)?;
        self.run(monitor, members.count, |own| own.converge(&numbers, members, betas))
    }

    fn draw(
        &mut self,
        monitor: &Bound<Monitor>,
        numbers: Vec<usize>,
        wanted: usize,
    ) -> PyResult<DrawnRows> {
        let drawn = self.run(monitor, numbers.len(), |own| own.draw(&numbers, wanted))?;
        Ok(DrawnRows {
            rows: column_of(monitor.py(), &drawn, |own| own.row as isize),
            chances: column_of(monitor.py(), &drawn, |own| own.chance),
        })
    }

    fn refit(
        &mut self,
        monitor: &Bound<Monitor>,
        numbers: Vec<usize>,
        rows: Vec<usize>,
        allowed: Vec<f64>,
    ) -> PyResult<LeftOutValues> {
        let values = self
            .run(monitor, numbers.len() * rows.len(), |own| own.refit(&numbers, &rows, &allowed))?;
        let table = |entry: fn(&LeftOutValue) -> f64| {
            grid(monitor.py(), values.iter().map(entry).collect(), numbers.len(), rows.len())
                .map(Bound::unbind)
        };
        Ok(LeftOutValues {
            one_step: table(|own| own.one_step)?,
            refitted: table(|own| own.refitted)?,
        })
    }

    fn expand(
        &mut self,
        monitor: &Bound<Monitor>,
        mixture: Mixture,
        hessian: bool,
    ) -> PyResult<Expansion> {
        let weighted = mixture.borrowed()?;
        let at =
            self.run(monitor, weighted.numbers.len() + 1, |own| own.expand(&weighted, hessian))?;
        Expansion::of(monitor.py(), at)
    }

    fn slopes<'py>(
        &mut self,
        monitor: &Bound<'py, Monitor>,
        mixture: Mixture,
        numbers: Vec<usize>,
    ) -> PyResult<Vector<'py>> {
        let weighted = mixture.borrowed()?;
        Ok(self
            .run(monitor, numbers.len(), |own| own.slopes(&weighted, &numbers))?
            .into_pyarray(monitor.py()))
    }

    fn slopes_in_passing<'py>(
        &mut self,
        monitor: &Bound<'py, Monitor>,
        mixture: Mixture,
        members: PyReadonlyArray2<bool>,
        betas: PyReadonlyArray2<f64>,
    ) -> PyResult<Vector<'py>> {
        let weighted = mixture.borrowed()?;
        let members = members_of(self.0.engine.sample(), &members)?;
        let betas = betas_of(self.0.engine.sample(), members, &betas)?;
        let slopes = self.run(monitor, 2 * members.count, |own| {
            own.slopes_in_passing(&weighted, members, betas)
        })?;
        Ok(slopes.into_pyarray(monitor.py()))
    }
}

/// An entry for each of some totals; see [`Estimate`].
#[pyclass(frozen, get_all, module = "modelavg._core")]
pub struct Estimates {
    totals: Py<PyArray1<f64>>,
    undrawn: Py<PyArray1<f64>>,
    errors: Py<PyArray2<f64>>,
}

/// Estimates a total from each row of `values`, whose columns were drawn with some `chances`.
#[pyfunction]
pub fn estimate_totals(
    values: PyReadonlyArray2<f64>,
    chances: PyReadonlyArray1<f64>,
    signs: PyReadonlyArray1<u8>,
) -> PyResult<Estimates> {
    let py = values.py();
    let values = values.as_array();
    let chances = chances.as_slice()?;
    let signs = signs.as_slice()?;
    require(values.ncols() == chances.len() && signs.len() == chances.len(), "the sample")?;
    let mut estimates = vec![Estimate::default(); values.nrows()];
    for ((total, row), &value) in values.indexed_iter() {
        estimates[total].add(value, chances[row], signs[row].into());
    }
    let errors = estimates.iter().flat_map(|own| own.errors).collect();
    Ok(Estimates {
        totals: column_of(py, &estimates, |own| own.total),
        undrawn: column_of(py, &estimates, |own| own.undrawn),
        errors: grid(py, errors, estimates.len(), REPLICATES)?.unbind(),
    })
}
