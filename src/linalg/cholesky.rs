//! Cholesky factors that eliminate the largest factor of a model first.
//!
//! With L levels and q other columns, a factorisation costs L q^2 + q^3, and a solve costs L q.

use std::ops::Range;

use faer::linalg::matmul::matmul;
use faer::{Accum, MatRef, Par};

use super::elimination::Elimination;
use super::matrix::longest;
use super::triangle::Triangle;
use super::{Matrix, add_scaled, dot, product};

/// The factor `L` of `L L'`. Its rows have the levels first, and then the other columns in order.
#[derive(Clone, Default)]
pub struct Cholesky {
    /// The positions of the levels.
    levels: Range<usize>,
    elimination: Elimination,
    /// The factor of the Schur complement.
    within: Triangle,
}

impl Cholesky {
    /// Factors a symmetric matrix that is positive semidefinite up to rounding.
    pub fn new(matrix: &Matrix) -> Self {
        Self::of(matrix, &Vec::from_iter(0..matrix.size))
    }

    /// Factors the part of such a matrix in some columns.
    pub fn of(matrix: &Matrix, columns: &[usize]) -> Self {
        let levels = longest(&matrix.runs_among(columns));
        let others = [&columns[..levels.start], &columns[levels.end..]].concat();
        let (elimination, within) = Elimination::new(matrix, &columns[levels.clone()], &others);
        let sizes: Vec<f64> = others.iter().map(|&column| matrix.get(column, column)).collect();
        Self { levels, elimination, within: Triangle::new(&within, &sizes) }
    }

    /// The number of rows.
    pub fn size(&self) -> usize {
        self.levels.len() + self.within.size()
    }

    /// The position of each level, with the reciprocal of its diagonal entry.
    pub fn level_variances(&self) -> impl Iterator<Item = (usize, f64)> {
        self.levels.clone().zip(self.elimination.scales.iter().map(|scale| scale * scale))
    }

    /// A lower bound on the condition number.
    pub fn condition(&self) -> f64 {
        self.within.condition
    }

    /// Roughly the multiply-adds that it took.
    pub fn cost(&self) -> usize {
        self.size() * self.within.size() * (self.within.size() + 40)
    }

    /// The rows of the inverse of `L`, one after another, if nothing was eliminated.
    pub fn whitener(&self) -> Option<Vec<f64>> {
        self.levels.is_empty().then(|| self.within.whitener())
    }

    /// Multiplies by the inverse of `L`.
    pub fn forward(&self, vector: &mut [f64]) {
        if !self.levels.is_empty() {
            vector[..self.levels.end].rotate_left(self.levels.start);
            let (levels, others) = vector.split_at_mut(self.levels.len());
            self.elimination.centre_others(levels, others);
            levels.iter_mut().zip(&self.elimination.scales).for_each(|(x, by)| *x *= by);
        }
        self.within.forward(&mut vector[self.levels.len()..]);
    }

    /// Multiplies by the inverse of `L'`.
    pub fn backward(&self, vector: &mut [f64]) {
        self.within.backward(&mut vector[self.levels.len()..]);
        if !self.levels.is_empty() {
            let (levels, others) = vector.split_at_mut(self.levels.len());
            levels.iter_mut().zip(&self.elimination.scales).for_each(|(x, by)| *x *= by);
            self.elimination.centre_levels(others, levels);
            vector[..self.levels.end].rotate_right(self.levels.start);
        }
    }

    /// The part of `L' vector` after the levels, which their entries do not enter.
    pub fn whiten_others(&self, vector: &[f64]) -> Vec<f64> {
        let others = [&vector[..self.levels.start], &vector[self.levels.end..]].concat();
        self.within.transposed_times(&others)
    }

    /// Multiplies `vector` by the inverse matrix, and returns their quadratic form.
    pub fn solve(&self, vector: &mut [f64]) -> f64 {
        self.forward(vector);
        let form = dot(vector, vector);
        self.backward(vector);
        form
    }

    /// The inverse matrix, without its entries between two different levels. No row of the table
    /// meets those, so leverages and traces never need them.
    pub fn inverse(&self) -> Matrix {
        let count = self.levels.len();
        let others = self.within.size();
        let within = self.within.inverse();
        if count == 0 {
            return Matrix::dense(others, within);
        }
        let means = self.elimination.means(others);
        let mut inverse = Matrix::zeros(self.size(), vec![self.levels.clone()]);
        matmul(
            inverse.view_mut().subcols_mut(self.levels.start, count),
            Accum::Replace,
            MatRef::from_row_major_slice(&within, others, others),
            MatRef::from_row_major_slice(&means, others, count),
            -1.0,
            Par::Seq,
        );
        let mut diagonal: Vec<f64> = self.elimination.scales.iter().map(|own| own * own).collect();
        for (k, row) in inverse.full_rows().enumerate() {
            let line = &mut inverse[row];
            let (before, after) = within[k * others..][..others].split_at(self.levels.start);
            line[..self.levels.start].copy_from_slice(before);
            line[self.levels.end..].copy_from_slice(after);
            let products = line[self.levels.clone()].iter().zip(&means[k * count..]);
            diagonal.iter_mut().zip(products).for_each(|(entry, (own, mean))| *entry -= own * mean);
        }
        inverse.level_diagonal_mut().copy_from_slice(&diagonal);
        inverse
    }

    /// The whole inverse matrix.
    pub fn dense_inverse(&self) -> Matrix {
        let partial = self.inverse();
        let size = self.size();
        let count = self.levels.len();
        if count == 0 {
            return partial;
        }
        let means = self.elimination.means(size - count);
        let means = MatRef::from_row_major_slice(&means, size - count, count);
        let between = product(means.transpose(), partial.view().subcols(self.levels.start, count));
        let mut inverse = Matrix::dense(size, partial.values());
        for (level, between) in self.levels.clone().zip(between.chunks(count)) {
            add_scaled(&mut inverse[level][self.levels.clone()], -1.0, between);
            inverse[level][level] = partial.get(level, level);
        }
        inverse
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn solves_and_inverts_on_every_path() {
        for (size, run) in [(5, 0..0), (51, 0..0), (30, 3..25), (20, 0..20), (90, 60..80)] {
            let matrix = Matrix::from_fn(size, vec![run.clone()], |a, b| match a.abs_diff(b) {
                0 => 4.0,
                apart => 0.7f64.powi(apart as i32),
            });
            let truth: Vec<f64> = (0..size).map(|k| k as f64 - 2.0).collect();
            let factor = Cholesky::new(&matrix);
            assert_eq!(factor.levels.len(), run.len());
            let mut solved = matrix.times(&truth);
            let inverted = factor.dense_inverse().times(&solved);
            factor.solve(&mut solved);
            for k in 0..size {
                assert!((solved[k] - truth[k]).abs() + (inverted[k] - truth[k]).abs() < 1e-11);
            }
            let trace = factor.inverse().trace_with(&matrix, &Vec::from_iter(0..size));
            assert!((trace - size as f64).abs() < 1e-11);
        }
    }
}
