//! Small dense algebra on the merged sums.

mod cholesky;
mod elimination;
mod matrix;
mod rank;
mod triangle;

use faer::{Accum, MatMut, MatRef, Par};

use crate::memory;

pub use cholesky::Cholesky;
pub use matrix::{Matrix, longest, runs_by};
pub use rank::{Basis, Span};
pub use triangle::Triangle;

/// A vector's non-zero entries, each after its position, in order.
pub type Sparse = Vec<(usize, f64)>;

/// The product of two matrices, row after row.
pub fn product(left: MatRef<f64>, right: MatRef<f64>) -> Vec<f64> {
    let rows = left.nrows();
    let columns = right.ncols();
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

/// The inner product of a sparse vector and a full one.
pub fn sparse_dot(entries: &[(usize, f64)], vector: &[f64]) -> f64 {
    entries.iter().map(|&(position, value)| value * vector[position]).sum()
}

/// Adds `factor` times a sparse vector to `y`.
pub fn add_sparse(y: &mut [f64], factor: f64, entries: &[(usize, f64)]) {
    entries.iter().for_each(|&(position, value)| y[position] += factor * value);
}

/// A sparse vector in full.
pub fn in_full(entries: &[(usize, f64)], length: usize) -> Vec<f64> {
    let mut vector = memory::zeros(length);
    add_sparse(&mut vector, 1.0, entries);
    vector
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
