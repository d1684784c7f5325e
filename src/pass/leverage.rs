//! The quadratic form `x' H^-1 x` of each row.

use serde::{Deserialize, Serialize};
use std::borrow::Cow;

use crate::design::{Block, Layout};
use crate::kernels::{Lane, TILE, add_squares, combine};
use crate::linalg::{Cholesky, Matrix};

/// Computes a block's forms for one matrix.
#[derive(Serialize, Deserialize)]
pub struct Leverage<'a> {
    layout: Cow<'a, Layout>,
    form: Form,
}

#[derive(Serialize, Deserialize)]
enum Form {
    /// Rows of the whitener in tiles, each as long as its last row.
    Dense(Vec<Vec<[f64; TILE]>>),
    /// The inverse by slot, of which a row with factors needs few entries.
    Coded(Matrix),
}

impl<'a> Leverage<'a> {
    /// `factor` is that of H, on the layout's columns.
    pub fn new(layout: &'a Layout, factor: &Cholesky) -> Self {
        let size = factor.size();
        let form = if layout.factors.is_empty() && factor.is_plain() {
            let whitener = factor.whitener();
            let entry = |row: usize, column| if row < size { whitener[row * size + column] } else { 0.0 };
            let tile = |first: usize| {
                let columns = 0..size.min(first + TILE);
                columns.map(|column| std::array::from_fn(|k| entry(first + k, column))).collect()
            };
            Form::Dense((0..size).step_by(TILE).map(tile).collect())
        } else {
            let (inverse, mut by_slot) = (factor.inverse(), Matrix::zeros(layout.width));
            for (a, &row) in layout.slots.iter().enumerate() {
                layout
                    .slots
                    .iter()
                    .zip(&inverse[a])
                    .for_each(|(&slot, &entry)| by_slot[row][slot] = entry);
            }
            Form::Coded(by_slot)
        };
        Self { layout: Cow::Borrowed(layout), form }
    }

    /// Roughly the multiply-adds for each row.
    pub fn cost(&self) -> usize {
        self.layout.quadratic_cost()
    }

    /// Fills `out` with the form of each row, at least of those where `wanted` is not zero.
    pub fn compute(
        &self,
        block: &Block,
        wanted: &[f64],
        scratch: &mut [Lane; TILE],
        out: &mut [f64],
    ) {
        out[..block.rows].fill(0.0);
        match &self.form {
            Form::Dense(tiles) => {
                for (k, tile) in tiles.iter().enumerate() {
                    let lanes = &mut scratch[..tile.len() - k * TILE];
                    combine(block.dense(&self.layout).first(tile.len()), tile, &Lane::ZERO, lanes);
                    add_squares(lanes, &mut out[..block.rows]);
                }
            }
            Form::Coded(inverse) => {
                let mut entries = Vec::new();
                for row in (0..block.rows).filter(|&row| wanted[row] != 0.0) {
                    self.layout.read_row(block, row, &mut entries);
                    for (k, &(a, value)) in entries.iter().enumerate() {
                        let line = &inverse[a];
                        let left: f64 =
                            entries[..k].iter().map(|&(b, other)| line[b] * other).sum();
                        out[row] += value * (2.0 * left + value * line[a]);
                    }
                }
            }
        }
    }
}
