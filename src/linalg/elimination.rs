//! Eliminates the levels of one factor from a matrix of cross-products.
//!
//! The block of its L levels is diagonal. Eliminating it centres each of the q other columns on
//! its mean within each level, and leaves their q by q Schur complement.

use std::borrow::Cow;

use faer::MatRef;

use super::triangle::LEAST_PIVOT;
use super::{Matrix, Sparse, add_scaled, add_sparse, dot, product, sparse_dot};
use crate::kernels::vectorised;
use crate::memory;

/// Means are kept sparse if at most one in this many is not zero, as when each level meets only a
/// few of another factor's. Vector arithmetic on them all is about so much quicker.
const SPARSE: usize = 12;
/// The levels of one product. Their sums then stay in cache.
const LEVELS_AT_ONCE: usize = 2_048;

/// Each other column's mean within each level.
#[derive(Clone)]
enum Means {
    /// Column after column.
    Dense(Vec<f64>),
    /// For each level, those that are not zero.
    Sparse(Vec<Sparse>),
}

/// What eliminating some levels leaves behind.
#[derive(Clone)]
pub(super) struct Elimination {
    /// The reciprocal root of each level's diagonal entry.
    pub scales: Vec<f64>,
    means: Means,
}

impl Default for Elimination {
    fn default() -> Self {
        Self { scales: Vec::new(), means: Means::Dense(Vec::new()) }
    }
}

impl Elimination {
    /// Eliminates `levels`, whose block is diagonal. Also returns the cross-products of the
    /// `others` about their means within those levels, row after row.
    pub fn new(matrix: &Matrix, levels: &[usize], others: &[usize]) -> (Self, Vec<f64>) {
        let mut within = memory::with_capacity(others.len() * others.len());
        others.iter().for_each(|&row| matrix.gather_into(row, others, &mut within));
        if levels.is_empty() {
            return (Self::default(), within);
        }
        let totals = levels.iter().map(|&level| matrix.get(level, level).abs().max(LEAST_PIVOT));
        let scales: Vec<f64> = totals.map(|total| total.sqrt().recip()).collect();
        let means = match sparse_sums(matrix, levels, others) {
            Some(sums) => Means::Sparse(sparse_means(sums, &scales, &mut within, others.len())),
            None => Means::Dense(dense_means(matrix, levels, others, &scales, &mut within)),
        };
        (Self { scales, means }, within)
    }

    /// Takes from each of the `others` its means' inner product with the `levels`.
    pub fn centre_others(&self, levels: &[f64], others: &mut [f64]) {
        match &self.means {
            Means::Dense(means) => vectorised(
                #[inline(always)]
                || {
                    for (entry, means) in others.iter_mut().zip(means.chunks(levels.len().max(1))) {
                        *entry -= dot(means, levels);
                    }
                },
            ),
            Means::Sparse(means) => means
                .iter()
                .zip(levels)
                .for_each(|(means, entry)| add_sparse(others, -entry, means)),
        }
    }

    /// Takes from each of the `levels` its means' inner product with the `others`.
    pub fn centre_levels(&self, others: &[f64], levels: &mut [f64]) {
        match &self.means {
            Means::Dense(means) => vectorised(
                #[inline(always)]
                || {
                    for (entry, means) in others.iter().zip(means.chunks(levels.len().max(1))) {
                        add_scaled(levels, -entry, means);
                    }
                },
            ),
            Means::Sparse(means) => levels
                .iter_mut()
                .zip(means)
                .for_each(|(entry, own)| *entry -= sparse_dot(own, others)),
        }
    }

    /// The means of all the `others`, column after column.
    pub fn means(&self, others: usize) -> Cow<'_, [f64]> {
        match &self.means {
            Means::Dense(means) => means.into(),
            Means::Sparse(means) => {
                let mut dense = memory::zeros(others * means.len());
                for (level, own) in means.iter().enumerate() {
                    own.iter().for_each(|&(k, mean)| dense[k * means.len() + level] = mean);
                }
                dense.into()
            }
        }
    }
}

/// For each level, its entries among the `others` that are not zero, if those are few.
fn sparse_sums(matrix: &Matrix, levels: &[usize], others: &[usize]) -> Option<Vec<Sparse>> {
    // The columns that are numbers have no zeros, so among a few others it cannot pay.
    if others.len() < 8 * SPARSE {
        return None;
    }
    let mut room = levels.len() * others.len() / SPARSE;
    let mut sums = vec![Sparse::new(); levels.len()];
    let mut line = Vec::with_capacity(levels.len());
    for (k, &row) in others.iter().enumerate() {
        line.clear();
        matrix.gather_into(row, levels, &mut line);
        for (own, &sum) in sums.iter_mut().zip(&line).filter(|(_, sum)| **sum != 0.0) {
            room = room.checked_sub(1)?;
            own.push((k, sum));
        }
    }
    Some(sums)
}

/// Turns those into means, and takes their part out of the cross-products `within`.
fn sparse_means(
    mut sums: Vec<Sparse>,
    scales: &[f64],
    within: &mut [f64],
    others: usize,
) -> Vec<Sparse> {
    for (own, scale) in sums.iter_mut().zip(scales) {
        for &(k, sum) in &*own {
            add_sparse(&mut within[k * others..], -sum * scale * scale, own);
        }
        own.iter_mut().for_each(|(_, sum)| *sum *= scale * scale);
    }
    sums
}

/// The means in full, with their part taken out of the cross-products `within`.
fn dense_means(
    matrix: &Matrix,
    levels: &[usize],
    others: &[usize],
    scales: &[f64],
    within: &mut [f64],
) -> Vec<f64> {
    let mut means = memory::zeros(others.len() * levels.len());
    let mut sums = memory::with_capacity(others.len() * levels.len().min(LEVELS_AT_ONCE));
    for (first, some) in (0..).step_by(LEVELS_AT_ONCE).zip(levels.chunks(LEVELS_AT_ONCE)) {
        sums.clear();
        others.iter().for_each(|&row| matrix.gather_into(row, some, &mut sums));
        for (means, sums) in means.chunks_mut(levels.len()).zip(sums.chunks(some.len())) {
            for ((mean, sum), scale) in means[first..].iter_mut().zip(sums).zip(&scales[first..]) {
                *mean = sum * (scale * scale);
            }
        }
        let sums = MatRef::from_row_major_slice(&sums, others.len(), some.len());
        let means = MatRef::from_row_major_slice(&means, others.len(), levels.len());
        add_scaled(within, -1.0, &product(sums, means.subcols(first, some.len()).transpose()));
    }
    means
}
