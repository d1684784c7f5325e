//! The `modelavg._core` extension. Only this module knows of Python, and it only converts.
//!
//! Arguments are arrays, or objects whose attributes fill a struct. Results are classes with named
//! fields, which `_core.pyi` lists.

mod engine;
mod hessian;
mod left_out;
mod monitor;
mod objective;
mod penalties;
mod regression;
mod remote;
mod sample;
mod table;

use numpy::{IntoPyArray, PyArray1, PyArray2, PyArrayMethods, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::exceptions::{PyKeyboardInterrupt, PyMemoryError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

use crate::error::{Error, require};

use crate::memory::guarded;
use crate::solver::simplex::Subproblem;
use hessian::Hessian;

pyo3::create_exception!(
    _core,
    NotFinite,
    PyValueError,
    "Its arguments are the row and the dense column."
);
pyo3::create_exception!(_core, NoVariation, PyValueError, "No finite intercept fits the sample.");

type Vector<'py, T = f64> = Bound<'py, PyArray1<T>>;
type Grid<'py> = Bound<'py, PyArray2<f64>>;

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        match error {
            Error::Cancelled => PyKeyboardInterrupt::new_err(()),
            Error::NotFinite { row, column } => NotFinite::new_err((row, column)),
            Error::NoVariation => NoVariation::new_err(error.to_string()),
            Error::OutOfMemory(_) => PyMemoryError::new_err(error.to_string()),
            Error::Remote(cause) => match cause.downcast::<PyErr>() {
                Ok(raised) => *raised,
                Err(other) => PyRuntimeError::new_err(other.to_string()),
            },
            // Not a ValueError, which callers take for bad input.
            Error::Bug(_) | Error::Wire(_) => PyRuntimeError::new_err(error.to_string()),
        }
    }
}

fn grid(py: Python<'_>, values: Vec<f64>, rows: usize, columns: usize) -> PyResult<Grid<'_>> {
    values.into_pyarray(py).reshape([rows, columns])
}

/// An array with one entry of each item.
fn column_of<T, U: numpy::Element>(
    py: Python,
    items: &[T],
    entry: impl Fn(&T) -> U,
) -> Py<PyArray1<U>> {
    Vec::from_iter(items.iter().map(entry)).into_pyarray(py).unbind()
}

/// The values of an optional array, which must have `count` of them.
fn one_each<'a>(
    values: &'a Option<PyReadonlyArray1<f64>>,
    count: usize,
) -> PyResult<Option<&'a [f64]>> {
    let values = values.as_ref().map(PyReadonlyArray1::as_slice).transpose()?;
    require(values.is_none_or(|values| values.len() == count), "the parameters")?;
    Ok(values)
}

/// The values of a matrix in C order with `columns` columns. NumPy's slices allow either order.
fn rows_of<'a, T: numpy::Element>(
    matrix: &'a PyReadonlyArray2<T>,
    columns: usize,
) -> PyResult<&'a [T]> {
    let view = matrix.as_array();
    require(view.is_standard_layout() && view.ncols() == columns, "a matrix")?;
    Ok(matrix.as_slice()?)
}

/// An array of positions, which NumPy holds as signed numbers.
fn positions<'a>(array: &'a PyReadonlyArray1<isize>) -> PyResult<&'a [usize]> {
    Ok(bytemuck::cast_slice(array.as_slice()?))
}

/// Minimises a quadratic in `points' w`, given at `centre`, plus `linear' w`, starting from
/// `weights`.
#[pyfunction]
pub fn solve_subproblem<'py>(
    points: PyReadonlyArray2<'py, f64>,
    linear: PyReadonlyArray1<f64>,
    centre: PyReadonlyArray1<f64>,
    gradient: PyReadonlyArray1<f64>,
    hessian: &Hessian,
    weights: PyReadonlyArray1<f64>,
    tolerance: f64,
) -> PyResult<Vector<'py>> {
    let centre = centre.as_slice()?;
    let weights = weights.as_slice()?;
    let problem = Subproblem {
        points: rows_of(&points, centre.len())?,
        linear: linear.as_slice()?,
        centre,
        gradient: gradient.as_slice()?,
        curve: &|vector| hessian.times(vector),
    };
    let count = weights.len();
    let size = centre.len();
    let lengths =
        [problem.points.len(), problem.linear.len(), problem.gradient.len(), hessian.size()];
    require(lengths == [count * size, count, size, size], "the subproblem")?;
    let start: Vec<_> =
        weights.iter().copied().enumerate().filter(|member| member.1 > 0.0).collect();
    require(!start.is_empty(), "the starting weights")?;
    let mut solved = vec![0.0; count];
    let solve = || {
        // Only a start from one candidate is far from the solution.
        let factor = (start.len() == 1 && count > 1).then(|| hessian.factor_of_levels()).flatten();
        let nearer = factor.map(|factor| problem.start_without_levels(factor, &start, tolerance));
        Ok(problem.solve(nearer.as_ref().unwrap_or(&start), tolerance))
    };
    for (candidate, weight) in points.py().detach(|| guarded(solve))? {
        solved[candidate] = weight;
    }
    Ok(solved.into_pyarray(points.py()))
}

/// For each row of `x`, `intercept + x' slopes + offset`, or with `exponentiate` its exponential.
/// `None` if a row's sum is not finite.
#[pyfunction]
pub fn predict<'py>(
    monitor: &Bound<'py, monitor::Monitor>,
    x: PyReadonlyArray2<f64>,
    coefficients: PyReadonlyArray1<f64>,
    offset: Option<PyReadonlyArray1<f64>>,
    exponentiate: bool,
) -> PyResult<Option<Vector<'py>>> {
    let x = x.as_array();
    let coefficients = coefficients.as_slice()?;
    let offset = offset.as_ref().map(|offset| offset.as_array());
    require(
        coefficients.len() == 1 + x.ncols()
            && offset.is_none_or(|offset| offset.len() == x.nrows()),
        "the rows",
    )?;
    let out = PyArray1::zeros(monitor.py(), x.nrows(), false);
    let mut borrow = out.readwrite();
    let values = borrow.as_slice_mut()?;
    let work = |_: &_| Ok(crate::predict::predict(x, coefficients, offset, exponentiate, values));
    let finite = monitor.get().run(monitor.py(), 4 * (x.len() + 4 * x.nrows()), work)?;
    drop(borrow);
    Ok(finite.then_some(out))
}

/// The name of the instruction set in use.
#[pyfunction]
pub fn instruction_set() -> &'static str {
    crate::kernels::instruction_set()
}

#[pymodule]
mod _core {
    #[pymodule_export]
    use super::{
        NoVariation, NotFinite,
        engine::{PyEngine, PyFits, PyForms, PyPlan},
        hessian::{Hessian, HessianParts},
        instruction_set,
        left_out::{DrawnRows, Estimates, LeftOutValues, PyLeftOut, estimate_totals},
        monitor::Monitor,
        objective::{PyCox, PyObjective},
        penalties::{Converged, PyPenalties, Refitted},
        predict,
        regression::{Expansion, PyRegression, Spread, Statistics},
        remote::{answer, distribute, merge},
        sample::{PySample, Responses, Scalings},
        solve_subproblem,
        table::build_sample,
    };

    #[pymodule_export]
    const REPLICATES: usize = crate::refit::sampling::REPLICATES;

    #[pymodule_export]
    #[expect(non_upper_case_globals, reason = "Python's own name for it")]
    const __version__: &str = env!("CARGO_PKG_VERSION");
}
