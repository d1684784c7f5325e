//! Symmetric matrices of cross-products.
//!
//! No row of a table has two levels of one factor, so their block is diagonal. Of the largest such
//! block only the diagonal is stored: with L levels and q other columns, a matrix holds q (L + q)
//! numbers, and not (L + q)^2.

use std::ops::{Index, IndexMut, Range};

use faer::{MatMut, MatRef};
use serde::{Deserialize, Serialize};

use super::{add_scaled, dot};
use crate::kernels::vectorised;
use crate::memory;

/// A shorter diagonal block is not worth treating apart.
const SHORTEST_RUN: usize = 16;
/// So many lines of a matrix's transpose stay in cache.
const COLUMNS_AT_ONCE: usize = 32;

/// A symmetric matrix. Indexing gives a row, which must be one of [`Self::full_rows`].
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Matrix {
    /// Rows, and columns.
    pub size: usize,
    /// Runs of columns whose block is diagonal.
    runs: Vec<Range<usize>>,
    /// The longest of those.
    levels: Range<usize>,
    /// The diagonal of its block.
    diagonal: Vec<f64>,
    /// All the other rows, one after another.
    lines: Vec<f64>,
}

impl Clone for Matrix {
    fn clone(&self) -> Self {
        Self {
            size: self.size,
            runs: self.runs.clone(),
            levels: self.levels.clone(),
            diagonal: self.diagonal.clone(),
            lines: memory::copy(&self.lines),
        }
    }
}

/// The runs of consecutive positions in `0..count` that have the same group.
pub fn runs_by<T: PartialEq>(
    count: usize,
    group: impl Fn(usize) -> Option<T>,
) -> Vec<Range<usize>> {
    let mut runs = Vec::new();
    let mut start = 0;
    for end in 1..=count {
        if end == count || group(end).is_none() || group(end) != group(start) {
            if end - start >= SHORTEST_RUN {
                runs.push(start..end);
            }
            start = end;
        }
    }
    runs
}

/// The longest of some runs, or an empty one.
pub fn longest(runs: &[Range<usize>]) -> Range<usize> {
    runs.iter().max_by_key(|run| run.len()).cloned().unwrap_or_default()
}

impl Matrix {
    /// Zeros, whose block stays diagonal in each of the `runs`.
    pub fn zeros(size: usize, runs: Vec<Range<usize>>) -> Self {
        let levels = longest(&runs);
        let lines = memory::zeros((size - levels.len()) * size);
        Self { size, runs, diagonal: vec![0.0; levels.len()], levels, lines }
    }

    /// Zeros, to which the outer products of some sparse vectors are to be added.
    pub fn for_vectors<'a>(size: usize, vectors: impl Iterator<Item = &'a [(usize, f64)]>) -> Self {
        // A run that reaches a column must start after every column that it shares a vector with.
        let mut earliest = vec![0; size];
        for pair in vectors.flat_map(|entries| entries.windows(2)) {
            earliest[pair[1].0] = earliest[pair[1].0].max(pair[0].0 + 1);
        }
        let mut run = 0..0;
        let mut start = 0;
        for (column, &earliest) in earliest.iter().enumerate() {
            start = start.max(earliest);
            if column + 1 - start > run.len() {
                run = start..column + 1;
            }
        }
        Self::zeros(size, Vec::from_iter((run.len() >= SHORTEST_RUN).then_some(run)))
    }

    /// The matrix with these values, row after row.
    pub fn dense(size: usize, values: Vec<f64>) -> Self {
        Self { size, lines: values, ..Self::default() }
    }

    /// The matrix with the given entries, which are zero off the diagonal in each of the `runs`.
    pub fn from_fn(
        size: usize,
        runs: Vec<Range<usize>>,
        entry: impl Fn(usize, usize) -> f64,
    ) -> Self {
        let mut matrix = Self::zeros(size, runs);
        // Entries are often read from sums that are laid out by level, so a few levels go at a time.
        for first in (0..size).step_by(COLUMNS_AT_ONCE) {
            let columns = first..size.min(first + COLUMNS_AT_ONCE);
            for row in matrix.full_rows() {
                let line = matrix[row][columns.clone()].iter_mut().zip(columns.clone());
                line.for_each(|(own, column)| *own = entry(row, column));
            }
        }
        matrix.diagonal = matrix.levels().map(|level| entry(level, level)).collect();
        matrix
    }

    /// The columns of whose block only the diagonal is stored.
    pub fn levels(&self) -> Range<usize> {
        self.levels.clone()
    }

    /// That diagonal.
    pub fn level_diagonal_mut(&mut self) -> &mut [f64] {
        &mut self.diagonal
    }

    /// The rows that are stored in full.
    pub fn full_rows(&self) -> impl Iterator<Item = usize> + use<> {
        (0..self.levels.start).chain(self.levels.end..self.size)
    }

    fn start_of(&self, row: usize) -> usize {
        assert!(!self.levels.contains(&row), "a level's row is not stored");
        self.size * if row < self.levels.start { row } else { row - self.levels.len() }
    }

    /// One entry.
    pub fn get(&self, row: usize, column: usize) -> f64 {
        match (self.levels.contains(&row), self.levels.contains(&column)) {
            (false, _) => self[row][column],
            (true, false) => self[column][row],
            (true, true) if row == column => self.diagonal[row - self.levels.start],
            (true, true) => 0.0,
        }
    }

    /// Appends a row's entries in some columns to `out`.
    pub fn gather_into(&self, row: usize, columns: &[usize], out: &mut Vec<f64>) {
        if self.levels.contains(&row) {
            out.extend(columns.iter().map(|&column| self.get(row, column)));
        } else {
            let line = &self[row];
            out.extend(columns.iter().map(|&column| line[column]));
        }
    }

    /// The runs of positions among `columns` whose block is diagonal.
    pub fn runs_among(&self, columns: &[usize]) -> Vec<Range<usize>> {
        if self.runs.is_empty() {
            return Vec::new();
        }
        runs_by(columns.len(), |k| self.runs.iter().position(|run| run.contains(&columns[k])))
    }

    /// The product with a vector.
    pub fn times(&self, vector: &[f64]) -> Vec<f64> {
        let (mut product, levels) = (vec![0.0; self.size], self.levels());
        for (level, entry) in levels.clone().zip(&self.diagonal) {
            product[level] = entry * vector[level];
        }
        vectorised(
            #[inline(always)]
            || {
                for row in self.full_rows() {
                    product[row] = dot(&self[row], vector);
                    add_scaled(
                        &mut product[levels.clone()],
                        vector[row],
                        &self[row][levels.clone()],
                    );
                }
            },
        );
        product
    }

    /// The trace of the product with the part of `other` in `columns`, which must be diagonal
    /// wherever this matrix stores only a diagonal.
    pub fn trace_with(&self, other: &Self, columns: &[usize]) -> f64 {
        let own = columns[self.levels()].iter().zip(&self.diagonal);
        let mut trace: f64 = own.map(|(&column, entry)| entry * other.get(column, column)).sum();
        let mut others = Vec::with_capacity(columns.len());
        for row in self.full_rows() {
            let own = &self[row];
            others.clear();
            other.gather_into(columns[row], columns, &mut others);
            // An entry beside the levels stands for its mirror image too.
            trace += dot(own, &others) + dot(&own[self.levels()], &others[self.levels()]);
        }
        trace
    }

    /// Visits each stored entry with its row and column, but not its mirror image.
    pub fn for_each_pair(&self, mut visit: impl FnMut(usize, usize, f64)) {
        self.levels().zip(&self.diagonal).for_each(|(level, &entry)| visit(level, level, entry));
        for row in self.full_rows() {
            let line = &self[row];
            let later_levels = self.levels.start.max(row + 1)..self.levels.end;
            (0..=row).chain(later_levels).for_each(|column| visit(row, column, line[column]));
        }
    }

    /// Adds `weight * x x'` for the vector with the given non-zero entries.
    pub fn add_outer(&mut self, weight: f64, entries: &[(usize, f64)]) {
        for &(a, left) in entries {
            if self.levels.contains(&a) {
                self.diagonal[a - self.levels.start] += weight * left * left;
            } else {
                let row = &mut self[a];
                entries.iter().for_each(|&(b, right)| row[b] += weight * left * right);
            }
        }
    }

    /// The matrix with a function applied to each entry. It must leave zero as it is.
    pub fn map(&self, function: impl Fn(f64) -> f64) -> Self {
        let mut mapped = self.clone();
        let entries = mapped.lines.iter_mut().chain(&mut mapped.diagonal);
        entries.for_each(|entry| *entry = function(*entry));
        mapped
    }

    /// Adds `factor` times a matrix that is stored alike.
    pub fn add_scaled(&mut self, factor: f64, other: &Self) {
        add_scaled(&mut self.lines, factor, &other.lines);
        add_scaled(&mut self.diagonal, factor, &other.diagonal);
    }

    /// Every entry, row after row.
    pub fn values(&self) -> Vec<f64> {
        let mut values = memory::zeros(self.size * self.size);
        for row in self.full_rows() {
            values[row * self.size..][..self.size].copy_from_slice(&self[row]);
            self.levels().for_each(|level| values[level * self.size + row] = self[row][level]);
        }
        self.levels().for_each(|level| values[level * (self.size + 1)] = self.get(level, level));
        values
    }

    /// The full rows, for faer.
    pub fn view(&self) -> MatRef<'_, f64> {
        MatRef::from_row_major_slice(&self.lines, self.size - self.levels.len(), self.size)
    }

    /// The same, to be changed.
    pub fn view_mut(&mut self) -> MatMut<'_, f64> {
        MatMut::from_row_major_slice_mut(&mut self.lines, self.size - self.levels.len(), self.size)
    }
}

impl Index<usize> for Matrix {
    type Output = [f64];
    #[inline(always)]
    fn index(&self, row: usize) -> &[f64] {
        &self.lines[self.start_of(row)..][..self.size]
    }
}

impl IndexMut<usize> for Matrix {
    #[inline(always)]
    fn index_mut(&mut self, row: usize) -> &mut [f64] {
        let start = self.start_of(row);
        &mut self.lines[start..][..self.size]
    }
}
