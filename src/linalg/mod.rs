//! Small dense algebra on the merged sums.

mod cholesky;
mod rank;

use serde::{Deserialize, Serialize};

use std::ops::{Index, IndexMut};

use faer::{Accum, MatMut, MatRef, Par};

use crate::memory;

pub use cholesky::Cholesky;
pub use rank::Basis;

/// A square matrix, row after row.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Matrix {
    /// Rows, and columns.
    pub size: usize,
    /// The entries.
    pub values: Vec<f64>,
}

impl Clone for Matrix {
    fn clone(&self) -> Self {
        Self { size: self.size, values: memory::copy(&self.values) }
    }
}

impl Matrix {
    /// All zeros.
    pub fn zeros(size: usize) -> Self {
        Self { size, values: memory::zeros(size * size) }
    }

    /// The matrix with the given entries.
    pub fn from_fn(size: usize, entry: impl Fn(usize, usize) -> f64) -> Self {
        let mut values = memory::with_capacity(size * size);
        for row in 0..size {
            values.extend((0..size).map(|column| entry(row, column)));
        }
        Self { size, values }
    }

    /// The rows and columns at `positions`.
    pub fn select(&self, positions: &[usize]) -> Self {
        let mut values = memory::with_capacity(positions.len().pow(2));
        for row in positions.iter().map(|&position| &self[position]) {
            values.extend(positions.iter().map(|&position| row[position]));
        }
        Self { size: positions.len(), values }
    }

    /// The product with a vector.
    pub fn times(&self, vector: &[f64]) -> Vec<f64> {
        (0..self.size).map(|row| dot(&self[row], vector)).collect()
    }

    /// Adds `weight * x x'` for the vector with the given non-zero entries.
    pub fn add_outer(&mut self, weight: f64, entries: &[(usize, f64)]) {
        for &(a, left) in entries {
            for &(b, right) in entries {
                self[a][b] += weight * left * right;
            }
        }
    }

    /// A view for faer.
    pub fn view(&self) -> MatRef<'_, f64> {
        MatRef::from_row_major_slice(&self.values, self.size, self.size)
    }
}

impl Index<usize> for Matrix {
    type Output = [f64];
    fn index(&self, row: usize) -> &[f64] {
        &self.values[row * self.size..][..self.size]
    }
}

impl IndexMut<usize> for Matrix {
    fn index_mut(&mut self, row: usize) -> &mut [f64] {
        &mut self.values[row * self.size..][..self.size]
    }
}

/// The product of two matrices, row after row.
pub fn product(left: MatRef<f64>, right: MatRef<f64>) -> Vec<f64> {
    let (rows, columns) = (left.nrows(), right.ncols());
    let mut values = memory::zeros(rows * columns);
    let out = MatMut::from_row_major_slice_mut(&mut values, rows, columns);
    faer::linalg::matmul::matmul(out, Accum::Replace, left, right, 1.0, Par::Seq);
    values
}

/// The inner product over the shorter length.
#[inline(always)]
pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    let length = a.len().min(b.len());
    let ((a, a_rest), (b, b_rest)) = (a[..length].as_chunks::<8>(), b[..length].as_chunks::<8>());
    let rest: f64 = a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum();
    if a.is_empty() {
        return rest;
    }
    let mut sums = [0.0; 8];
    for (a, b) in a.iter().zip(b) {
        for lane in 0..8 {
            sums[lane] += a[lane] * b[lane];
        }
    }
    rest + sums.iter().sum::<f64>()
}

/// Adds `factor * x` to `y`.
#[inline(always)]
pub fn add_scaled(y: &mut [f64], factor: f64, x: &[f64]) {
    for (y, x) in y.iter_mut().zip(x) {
        *y += factor * x;
    }
}

/// The entries at `positions`.
pub fn gather<T: Copy>(values: &[T], positions: &[usize]) -> Vec<T> {
    positions.iter().map(|&position| values[position]).collect()
}

/// A vector of `length` zeros, but for `values` at `positions`.
pub fn scatter(values: &[f64], positions: &[usize], length: usize) -> Vec<f64> {
    let mut out = memory::zeros(length);
    for (&position, &value) in positions.iter().zip(values) {
        out[position] = value;
    }
    out
}

/// The sum of absolute values.
pub fn norm1(values: &[f64]) -> f64 {
    values.iter().map(|value| value.abs()).sum()
}
