//! A Cholesky factor that grows by rows and never breaks down.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::{MatMut, Par};

use super::{Matrix, add_scaled, dot, product};
use crate::memory;

/// Pivots are raised to this share of their diagonal, which is about their rounding error.
const PIVOT_FLOOR: f64 = 1e-15;
/// From this size on, faer's blocked factorisation repays its overhead.
const BLOCKED_FROM: usize = 48;

/// The lower triangle `L` of `L L'`, packed by rows, with reciprocals on the diagonal.
#[derive(Clone, Default)]
pub struct Cholesky {
    size: usize,
    packed: Vec<f64>,
    /// The largest ratio of a diagonal entry to its pivot: a lower bound on the condition number.
    pub condition: f64,
}

/// The transposed factor, in the upper triangle, if the matrix is positive definite.
fn blocked_factor(matrix: &Matrix) -> Option<Matrix> {
    let (size, mut factor) = (matrix.size, matrix.clone());
    let lower = MatMut::from_column_major_slice_mut(&mut factor.values, size, size);
    let mut scratch =
        MemBuffer::new(cholesky_in_place_scratch::<f64>(size, Par::Seq, Default::default()));
    let stack = MemStack::new(&mut scratch);
    cholesky_in_place(lower, Default::default(), Par::Seq, stack, Default::default()).ok()?;
    Some(factor)
}

impl Cholesky {
    /// Factors a symmetric matrix that is positive semidefinite up to rounding.
    pub fn new(matrix: &Matrix) -> Self {
        let size = matrix.size;
        let blocked = (size >= BLOCKED_FROM).then(|| blocked_factor(matrix)).flatten();
        let mut factor =
            Self { packed: memory::with_capacity(size * (size + 1) / 2), ..Self::default() };
        let mut scratch = Vec::with_capacity(size);
        for row in 0..size {
            scratch.clear();
            let pivot = if let Some(blocked) = &blocked {
                scratch.extend((0..row).map(|column| blocked[column][row]));
                blocked[row][row].powi(2)
            } else {
                scratch.extend_from_slice(&matrix[row][..row]);
                factor.pivot(&mut scratch, matrix[row][row])
            };
            factor.push(&scratch, pivot, matrix[row][row]);
        }
        factor
    }

    /// The number of rows.
    pub fn size(&self) -> usize {
        self.size
    }

    fn row(&self, row: usize) -> (&[f64], f64) {
        let (diagonal, left) = self.packed[row * (row + 1) / 2..][..=row].split_last().unwrap();
        (left, *diagonal)
    }

    /// Turns a new row's entries left of the diagonal into the factor's, and returns its pivot.
    pub fn pivot(&self, entries: &mut [f64], diagonal: f64) -> f64 {
        self.forward(entries);
        diagonal - dot(entries, entries)
    }

    /// Appends a row that [`Self::pivot`] prepared.
    pub fn push(&mut self, entries: &[f64], pivot: f64, diagonal: f64) {
        let pivot = pivot.abs().max(PIVOT_FLOOR * diagonal).max(1e-200);
        self.condition = self.condition.max(diagonal / pivot);
        memory::reserve(&mut self.packed, entries.len() + 1);
        self.packed.extend_from_slice(entries);
        self.packed.push(pivot.sqrt().recip());
        self.size += 1;
    }

    /// Keeps the first `size` rows.
    pub fn truncate(&mut self, size: usize) {
        self.size = self.size.min(size);
        self.packed.truncate(self.size * (self.size + 1) / 2);
    }

    /// Multiplies by the inverse of `L`.
    pub fn forward(&self, vector: &mut [f64]) {
        for row in 0..self.size {
            let (left, reciprocal) = self.row(row);
            vector[row] = (vector[row] - dot(left, vector)) * reciprocal;
        }
    }

    /// Multiplies by the inverse of `L'`.
    pub fn backward(&self, vector: &mut [f64]) {
        for row in (0..self.size).rev() {
            let (left, reciprocal) = self.row(row);
            vector[row] *= reciprocal;
            let solved = vector[row];
            add_scaled(vector, -solved, left);
        }
    }

    /// Multiplies `vector` by the inverse matrix, and returns their quadratic form.
    pub fn solve(&self, vector: &mut [f64]) -> f64 {
        self.forward(vector);
        let form = dot(vector, vector);
        self.backward(vector);
        form
    }

    /// The inverse of `L`.
    pub fn whitener(&self) -> Matrix {
        let mut inverse = Matrix::zeros(self.size);
        for row in 0..self.size {
            let (left, reciprocal) = self.row(row);
            let (above, rest) = inverse.values.split_at_mut(row * self.size);
            for (k, entry) in left.iter().enumerate() {
                add_scaled(rest, -entry * reciprocal, &above[k * self.size..][..=k]);
            }
            rest[row] = reciprocal;
        }
        inverse
    }

    /// The inverse matrix.
    pub fn inverse(&self) -> Matrix {
        let whitener = self.whitener();
        Matrix { size: self.size, values: product(whitener.view().transpose(), whitener.view()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn solves_and_inverts_on_both_paths() {
        for size in [5, BLOCKED_FROM + 3] {
            let matrix = Matrix::from_fn(size, |a, b| 0.7f64.powi(a.abs_diff(b) as i32));
            let truth: Vec<f64> = (0..size).map(|k| k as f64 - 2.0).collect();
            let factor = Cholesky::new(&matrix);
            let mut solved = matrix.times(&truth);
            let inverted = factor.inverse().times(&solved);
            factor.solve(&mut solved);
            for k in 0..size {
                assert!((solved[k] - truth[k]).abs() + (inverted[k] - truth[k]).abs() < 1e-11);
            }
        }
    }
}
