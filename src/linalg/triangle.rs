//! A dense Cholesky factor that grows by rows and never breaks down.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::triangular_inverse::invert_lower_triangular;
use faer::{MatMut, MatRef, Par};

use super::{add_scaled, dot, product};
use crate::kernels::vectorised;
use crate::memory;

/// Pivots are raised to this share of their diagonal, which is about their rounding error.
const PIVOT_FLOOR: f64 = 1e-15;
/// No pivot is less.
pub const LEAST_PIVOT: f64 = 1e-200;
/// From this size on, faer's blocked factorisation repays its overhead.
const BLOCKED_FROM: usize = 48;

/// The lower triangle `L` of `L L'`, with reciprocals on the diagonal.
#[derive(Clone, Default)]
pub struct Triangle {
    size: usize,
    /// The rows, one after another.
    packed: Vec<f64>,
    /// The largest ratio of a diagonal entry to its pivot: a lower bound on the condition number.
    pub condition: f64,
}

/// The factor, column after column, if the matrix is positive definite.
fn blocked_factor(values: &[f64], size: usize) -> Option<Vec<f64>> {
    let mut factor = memory::copy(values);
    let lower = MatMut::from_column_major_slice_mut(&mut factor, size, size);
    let mut scratch =
        MemBuffer::new(cholesky_in_place_scratch::<f64>(size, Par::Seq, Default::default()));
    let stack = MemStack::new(&mut scratch);
    cholesky_in_place(lower, Default::default(), Par::Seq, stack, Default::default()).ok()?;
    Some(factor)
}

fn start_of(row: usize) -> usize {
    row * (row + 1) / 2
}

impl Triangle {
    /// Factors a symmetric matrix, given row after row, that is positive semidefinite up to
    /// rounding. Each pivot's rounding error is in proportion to its entry of `sizes`.
    pub fn new(values: &[f64], sizes: &[f64]) -> Self {
        let size = sizes.len();
        let mut factor = Self { packed: memory::with_capacity(start_of(size)), ..Self::default() };
        let blocked = (size >= BLOCKED_FROM).then(|| blocked_factor(values, size)).flatten();
        let mut entries = Vec::with_capacity(size);
        for row in 0..size {
            entries.clear();
            let pivot = if let Some(blocked) = &blocked {
                entries.extend((0..row).map(|column| blocked[column * size + row]));
                blocked[row * size + row].powi(2)
            } else {
                entries.extend_from_slice(&values[row * size..][..row]);
                factor.pivot(&mut entries, values[row * size + row])
            };
            factor.push(&entries, pivot, sizes[row]);
        }
        factor
    }

    /// The number of rows.
    pub fn size(&self) -> usize {
        self.size
    }

    #[inline(always)]
    fn row(&self, row: usize) -> (&[f64], f64) {
        let (diagonal, left) = self.packed[start_of(row)..][..=row].split_last().unwrap();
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
        self.packed.truncate(start_of(self.size));
    }

    /// Multiplies by the inverse of `L`.
    pub fn forward(&self, vector: &mut [f64]) {
        self.forward_from(0, &mut [vector]);
    }

    /// The same for several vectors, which read each row once between them. Their entries before
    /// `first` have been done.
    pub fn forward_from(&self, first: usize, vectors: &mut [impl AsMut<[f64]>]) {
        vectorised(
            #[inline(always)]
            || {
                for row in first..self.size {
                    let (left, reciprocal) = self.row(row);
                    for vector in vectors.iter_mut().map(AsMut::as_mut) {
                        vector[row] = (vector[row] - dot(left, vector)) * reciprocal;
                    }
                }
            },
        );
    }

    /// Multiplies by the inverse of `L'`.
    pub fn backward(&self, vector: &mut [f64]) {
        vectorised(
            #[inline(always)]
            || {
                for row in (0..self.size).rev() {
                    let (left, reciprocal) = self.row(row);
                    vector[row] *= reciprocal;
                    let solved = vector[row];
                    if solved != 0.0 {
                        add_scaled(vector, -solved, left);
                    }
                }
            },
        );
    }

    /// The product of `L'` with a vector.
    pub fn transposed_times(&self, vector: &[f64]) -> Vec<f64> {
        let mut product = vec![0.0; self.size];
        for (row, &entry) in vector.iter().enumerate() {
            let (left, reciprocal) = self.row(row);
            add_scaled(&mut product, entry, left);
            product[row] = entry / reciprocal;
        }
        product
    }

    /// The rows of the inverse of `L`, one after another.
    pub fn whitener(&self) -> Vec<f64> {
        let size = self.size;
        let mut rows = memory::zeros(size * size);
        if size < BLOCKED_FROM {
            for (k, row) in rows.chunks_mut(size.max(1)).enumerate() {
                row[k] = 1.0;
                self.backward(row);
            }
            return rows;
        }
        let mut factor = memory::zeros(size * size);
        for (row, line) in factor.chunks_mut(size).enumerate() {
            let (left, reciprocal) = self.row(row);
            line[..row].copy_from_slice(left);
            line[row] = reciprocal.recip();
        }
        invert_lower_triangular(
            MatMut::from_row_major_slice_mut(&mut rows, size, size),
            MatRef::from_row_major_slice(&factor, size, size),
            Par::Seq,
        );
        rows
    }

    /// The inverse of `L L'`, row after row.
    pub fn inverse(&self) -> Vec<f64> {
        let whitener = self.whitener();
        let whitener = MatRef::from_row_major_slice(&whitener, self.size, self.size);
        product(whitener.transpose(), whitener)
    }
}
