//! Hessians and other sums of cross-products, which Python seldom needs in full.

use std::sync::OnceLock;

use numpy::{IntoPyArray, PyArray1, PyArray2, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

use super::{Grid, Vector, column_of, grid, rows_of};
use crate::error::require;
use crate::linalg::{Cholesky, Matrix, dot};
use crate::memory::{copy, guarded, with_capacity};

/// With so many levels for each other column, the levels are nearly all of the work.
const LEVELS_FOR_A_COLUMN: usize = 100;

/// A symmetric matrix that is zero but for some blocks along its diagonal, and its factor once
/// that has been needed.
#[pyclass(frozen, module = "modelavg._core")]
pub struct Hessian(Vec<Matrix>, OnceLock<Cholesky>);

impl From<Matrix> for Hessian {
    fn from(matrix: Matrix) -> Self {
        Self::of(vec![matrix])
    }
}

impl Hessian {
    fn of(blocks: Vec<Matrix>) -> Self {
        Self(blocks, OnceLock::new())
    }

    /// Rows, and columns.
    pub fn size(&self) -> usize {
        self.0.iter().map(|block| block.size).sum()
    }

    /// The product with a vector.
    pub fn times(&self, vector: &[f64]) -> Vec<f64> {
        let mut product = Vec::with_capacity(vector.len());
        for block in &self.0 {
            product.extend(block.times(&vector[product.len()..][..block.size]));
        }
        product
    }

    /// The factor of its only block.
    fn factor(&self) -> &Cholesky {
        self.1.get_or_init(|| Cholesky::new(&self.0[0]))
    }

    /// That factor, if nearly all its columns are levels.
    pub fn factor_of_levels(&self) -> Option<&Cholesky> {
        let [matrix] = &self.0[..] else { return None };
        (matrix.size > LEVELS_FOR_A_COLUMN * matrix.full_rows().count()).then(|| self.factor())
    }

    /// Its block, if it has only one.
    pub fn single(&self) -> PyResult<&Matrix> {
        require(self.0.len() == 1, "a matrix of several blocks")?;
        Ok(&self.0[0])
    }

    fn map(&self, function: impl Fn(f64) -> f64) -> PyResult<Self> {
        Ok(guarded(|| Ok(Self::of(self.0.iter().map(|block| block.map(&function)).collect())))?)
    }
}

#[pymethods]
impl Hessian {
    #[new]
    fn new(values: PyReadonlyArray2<f64>) -> PyResult<Self> {
        let size = values.as_array().nrows();
        let values = rows_of(&values, size)?;
        Ok(guarded(|| Ok(Matrix::dense(size, copy(values))))?.into())
    }

    /// The matrix with these blocks.
    #[staticmethod]
    fn joined(blocks: Vec<Bound<Self>>) -> PyResult<Self> {
        Ok(guarded(|| {
            Ok(Self::of(blocks.iter().flat_map(|block| block.get().0.clone()).collect()))
        })?)
    }

    fn __truediv__(&self, divisor: f64) -> PyResult<Self> {
        self.map(|entry| entry / divisor)
    }

    fn __abs__(&self) -> PyResult<Self> {
        self.map(f64::abs)
    }

    fn __matmul__<'py>(&self, vector: PyReadonlyArray1<'py, f64>) -> PyResult<Vector<'py>> {
        require(vector.as_array().len() == self.size(), "the vector")?;
        Ok(self.times(vector.as_slice()?).into_pyarray(vector.py()))
    }

    /// The quadratic form of a vector in the inverse matrix.
    fn inverse_square(&self, vector: PyReadonlyArray1<f64>) -> PyResult<f64> {
        let matrix = self.single()?;
        require(vector.as_array().len() == matrix.size, "the vector")?;
        let mut own = vector.as_array().to_vec();
        Ok(vector.py().detach(|| guarded(|| Ok(self.factor().solve(&mut own))))?)
    }

    /// The quadratic form of each row of `vectors`.
    fn squares<'py>(&self, vectors: PyReadonlyArray2<'py, f64>) -> PyResult<Vector<'py>> {
        let rows = rows_of(&vectors, self.size())?.chunks(self.size().max(1));
        let squares: Vec<f64> = rows.map(|row| dot(row, &self.times(row))).collect();
        Ok(squares.into_pyarray(vectors.py()))
    }

    /// Those of a single block.
    fn parts(&self, py: Python) -> PyResult<HessianParts> {
        let matrix = self.single()?;
        let levels = Vec::from_iter(matrix.levels());
        let others = matrix.size - levels.len();
        let mut rows = guarded(|| Ok(with_capacity(others * matrix.size)))?;
        matrix.full_rows().for_each(|row| rows.extend_from_slice(&matrix[row]));
        Ok(HessianParts {
            first_level: matrix.levels().start,
            diagonal: column_of(py, &levels, |&level| matrix.get(level, level)),
            other_rows: grid(py, rows, others, matrix.size)?.unbind(),
        })
    }

    /// Every entry of a single block.
    fn to_array<'py>(&self, py: Python<'py>) -> PyResult<Grid<'py>> {
        let matrix = self.single()?;
        grid(py, guarded(|| Ok(matrix.values()))?, matrix.size, matrix.size)
    }
}

/// A matrix as it is stored; see [`Matrix`].
#[pyclass(frozen, get_all, module = "modelavg._core")]
pub struct HessianParts {
    /// The first column of its diagonal block.
    first_level: usize,
    diagonal: Py<PyArray1<f64>>,
    other_rows: Py<PyArray2<f64>>,
}
