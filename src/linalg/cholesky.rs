//! A Cholesky factor that grows by rows and never breaks down.
//!
//! The levels of one factor have a diagonal block. Taken first, they leave that block of `L`
//! diagonal too, so that with q other columns a level costs q^2, and not the square of all columns.

use std::ops::Range;

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::{MatMut, MatRef, Par};

use super::{Matrix, add_scaled, dot, product};
use crate::kernels::vectorised;
use crate::memory;

/// Pivots are raised to this share of their diagonal, which is about their rounding error.
const PIVOT_FLOOR: f64 = 1e-15;
const LEAST_PIVOT: f64 = 1e-200;
/// From this size on, faer's blocked factorisation repays its overhead.
const BLOCKED_FROM: usize = 48;
/// A shorter diagonal block is not worth taking first.
const ELIMINATED_FROM: usize = 16;

/// The lower triangle `L` of `L L'`, with reciprocals on the diagonal.
#[derive(Clone, Default)]
pub struct Cholesky {
    size: usize,
    /// The rows of the diagonal block, which come first in `L`.
    eliminated: Vec<f64>,
    /// The number of the matrix's rows that stand before that block.
    before: usize,
    /// The other rows, one after another.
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

/// The longest run of `columns` whose block is diagonal, or an empty one if it would not pay.
pub fn diagonal_run(matrix: &Matrix, columns: &[usize]) -> Range<usize> {
    let (mut longest, mut start) = (0..0, 0);
    for (end, &column) in columns.iter().enumerate() {
        let row = &matrix[column];
        if let Some(met) = columns[start..end].iter().rposition(|&other| row[other] != 0.0) {
            start += met + 1;
        }
        if end + 1 - start > longest.len() {
            longest = start..end + 1;
        }
    }
    let others = columns.len() - longest.len();
    let pays = longest.len() >= ELIMINATED_FROM && others < BLOCKED_FROM.max(longest.len());
    if pays { longest } else { 0..0 }
}

impl Cholesky {
    /// Factors a symmetric matrix that is positive semidefinite up to rounding.
    pub fn new(matrix: &Matrix) -> Self {
        let size = matrix.size;
        let mut order: Vec<usize> = (0..size).collect();
        let run = diagonal_run(matrix, &order);
        order[..run.end].rotate_left(run.start);
        let mut factor = Self::of_diagonal(run.clone().map(|row| matrix[row][row]));
        let is_blocked = run.is_empty() && size >= BLOCKED_FROM;
        let blocked = is_blocked.then(|| blocked_factor(matrix)).flatten();
        let all = factor.start_of(size);
        memory::reserve(&mut factor.packed, all);
        let mut scratch = Vec::with_capacity(size);
        for (place, &row) in order.iter().enumerate().skip(run.len()) {
            scratch.clear();
            let pivot = if let Some(blocked) = &blocked {
                scratch.extend((0..row).map(|column| blocked[column][row]));
                blocked[row][row].powi(2)
            } else {
                let entries = &matrix[row];
                scratch.extend(order[..place].iter().map(|&column| entries[column]));
                factor.pivot(&mut scratch, entries[row])
            };
            factor.push(&scratch, pivot, matrix[row][row]);
        }
        factor.with_rows_before(run.start)
    }

    /// The factor of a diagonal matrix, to which more rows can be pushed.
    pub fn of_diagonal(entries: impl Iterator<Item = f64>) -> Self {
        let eliminated: Vec<f64> =
            entries.map(|d| d.abs().max(LEAST_PIVOT).sqrt().recip()).collect();
        Self { size: eliminated.len(), eliminated, ..Self::default() }
    }

    /// Takes the first rows that were pushed to stand, in the matrix, before the diagonal block.
    pub fn with_rows_before(self, before: usize) -> Self {
        Self { before, ..self }
    }

    /// The number of rows.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Whether the rows of `L` are in the matrix's order, and all of them full.
    pub fn is_plain(&self) -> bool {
        self.eliminated.is_empty()
    }

    fn start_of(&self, row: usize) -> usize {
        let first = self.eliminated.len();
        (row * (row + 1) - first * (first + 1)) / 2
    }

    #[inline(always)]
    fn row(&self, row: usize) -> (&[f64], f64) {
        let (diagonal, left) = self.packed[self.start_of(row)..][..=row].split_last().unwrap();
        (left, *diagonal)
    }

    /// Turns a new row's entries left of the diagonal into the factor's, and returns its pivot.
    pub fn pivot(&self, entries: &mut [f64], diagonal: f64) -> f64 {
        self.forward(entries);
        diagonal - dot(entries, entries)
    }

    /// Appends a row that [`Self::pivot`] prepared.
    pub fn push(&mut self, entries: &[f64], pivot: f64, diagonal: f64) {
        let pivot = pivot.abs().max(PIVOT_FLOOR * diagonal).max(LEAST_PIVOT);
        self.condition = self.condition.max(diagonal / pivot);
        memory::reserve(&mut self.packed, entries.len() + 1);
        self.packed.extend_from_slice(entries);
        self.packed.push(pivot.sqrt().recip());
        self.size += 1;
    }

    /// Keeps the first `size` rows.
    pub fn truncate(&mut self, size: usize) {
        self.size = self.size.min(size);
        self.packed.truncate(self.start_of(self.size));
    }

    /// Multiplies by the inverse of `L`.
    pub fn forward(&self, vector: &mut [f64]) {
        vector[..self.before + self.eliminated.len()].rotate_left(self.before);
        vector.iter_mut().zip(&self.eliminated).for_each(|(entry, by)| *entry *= by);
        vectorised(
            #[inline(always)]
            || {
                for row in self.eliminated.len()..self.size {
                    let (left, reciprocal) = self.row(row);
                    vector[row] = (vector[row] - dot(left, vector)) * reciprocal;
                }
            },
        );
    }

    /// Multiplies by the inverse of `L'`.
    pub fn backward(&self, vector: &mut [f64]) {
        vectorised(
            #[inline(always)]
            || {
                for row in (self.eliminated.len()..self.size).rev() {
                    let (left, reciprocal) = self.row(row);
                    vector[row] *= reciprocal;
                    let solved = vector[row];
                    if solved != 0.0 {
                        add_scaled(vector, -solved, left);
                    }
                }
            },
        );
        vector.iter_mut().zip(&self.eliminated).for_each(|(entry, by)| *entry *= by);
        vector[..self.before + self.eliminated.len()].rotate_right(self.before);
    }

    /// Multiplies `vector` by the inverse matrix, and returns their quadratic form.
    pub fn solve(&self, vector: &mut [f64]) -> f64 {
        self.forward(vector);
        let form = dot(vector, vector);
        self.backward(vector);
        form
    }

    /// The rows of the inverse of `L`, one after another, without those of the diagonal block.
    pub fn whitener(&self) -> Vec<f64> {
        let first = self.eliminated.len();
        let mut rows = memory::zeros((self.size - first) * self.size);
        for (k, row) in rows.chunks_mut(self.size.max(1)).enumerate() {
            row[first + k] = 1.0;
            self.backward(row);
        }
        rows
    }

    /// The diagonal of the inverse matrix, and some of its rows, one after another.
    pub fn inverse_rows(&self, rows: &[usize]) -> (Vec<f64>, Vec<f64>) {
        let (whitener, size) = (self.whitener(), self.size);
        let mut diagonal = vec![0.0; size];
        for (entry, reciprocal) in diagonal[self.before..].iter_mut().zip(&self.eliminated) {
            *entry = reciprocal * reciprocal;
        }
        let mut chosen = memory::with_capacity((size - self.eliminated.len()) * rows.len());
        for line in whitener.chunks(size.max(1)) {
            diagonal.iter_mut().zip(line).for_each(|(sum, entry)| *sum += entry * entry);
            chosen.extend(rows.iter().map(|&row| line[row]));
        }
        let lines = size - self.eliminated.len();
        let mut values = product(
            MatRef::from_row_major_slice(&chosen, lines, rows.len()).transpose(),
            MatRef::from_row_major_slice(&whitener, lines, size),
        );
        rows.iter().enumerate().for_each(|(k, &row)| values[k * size + row] = diagonal[row]);
        (diagonal, values)
    }

    /// The inverse matrix.
    pub fn inverse(&self) -> Matrix {
        let rows: Vec<usize> = (0..self.size).collect();
        Matrix { size: self.size, values: self.inverse_rows(&rows).1 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn solves_and_inverts_on_every_path() {
        for (size, run) in [(5, 0..0), (BLOCKED_FROM + 3, 0..0), (30, 3..25), (20, 0..20)] {
            let matrix = Matrix::from_fn(size, |a, b| match a.abs_diff(b) {
                0 => 4.0,
                _ if run.contains(&a) && run.contains(&b) => 0.0,
                apart => 0.7f64.powi(apart as i32),
            });
            let truth: Vec<f64> = (0..size).map(|k| k as f64 - 2.0).collect();
            let factor = Cholesky::new(&matrix);
            assert_eq!(factor.eliminated.len(), run.len());
            let mut solved = matrix.times(&truth);
            let inverted = factor.inverse().times(&solved);
            factor.solve(&mut solved);
            for k in 0..size {
                assert!((solved[k] - truth[k]).abs() + (inverted[k] - truth[k]).abs() < 1e-11);
            }
        }
    }
}
