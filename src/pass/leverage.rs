//! The quadratic form `x' H^-1 x` of each row.

use serde::{Deserialize, Serialize};
use std::borrow::Cow;

use crate::design::{Block, FactorSlots, Layout};
use crate::kernels::{Lane, TILE, add_squares, combine, look_up};
use crate::linalg::{Cholesky, scatter};
use crate::memory;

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
    /// The entries of the inverse that a row with factors can meet.
    Coded {
        /// For each tile of dense columns, their entries by slot. Those of levels are doubled.
        dense: Vec<Vec<[f64; TILE]>>,
        /// The diagonal, by slot.
        diagonal: Vec<f64>,
        /// The doubled entries between each two factors.
        crossings: Vec<Crossing>,
    },
}

/// A value for each pair of codes of two factors, the second's varying fastest.
#[derive(Serialize, Deserialize)]
struct Crossing {
    factors: [FactorSlots; 2],
    values: Vec<f64>,
}

impl Form {
    fn coded(layout: &Layout, factor: &Cholesky) -> Self {
        let rows = layout.beside_largest();
        let (diagonal, inverse) = factor.inverse_rows(&rows);
        let mut lines = vec![None; layout.width];
        for (&column, line) in rows.iter().zip(inverse.chunks(factor.size())) {
            lines[layout.slots[column]] = Some(line);
        }
        // A slot without a column, such as a baseline's, has zeros.
        let by_slot =
            |slot: usize| scatter(lines[slot].unwrap_or(&[]), &layout.slots, layout.width);
        let count = layout.dense.len();
        let mut dense = vec![vec![[0.0; TILE]; layout.width]; count.div_ceil(TILE)];
        for column in 0..count {
            for (slot, entry) in by_slot(column).into_iter().enumerate() {
                dense[column / TILE][slot][column % TILE] =
                    if slot < count { entry } else { 2.0 * entry };
            }
        }
        // The largest factor, whose rows are not at hand, sorts last and so is always second.
        let (mut factors, mut crossings) = (layout.factors.clone(), Vec::new());
        factors.sort_by_key(|slots| slots.levels);
        for (k, &first) in factors.iter().enumerate() {
            for &second in &factors[k + 1..] {
                let mut values = memory::with_capacity(first.levels * second.levels);
                for line in (first.start..first.start + first.levels).map(by_slot) {
                    values.extend(line[second.start..][..second.levels].iter().map(|x| 2.0 * x));
                }
                crossings.push(Crossing { factors: [first, second], values });
            }
        }
        Self::Coded { dense, diagonal: scatter(&diagonal, &layout.slots, layout.width), crossings }
    }
}

impl<'a> Leverage<'a> {
    /// `factor` is that of H, on the layout's columns.
    pub fn new(layout: &'a Layout, factor: &Cholesky) -> Self {
        let size = factor.size();
        let form = if layout.factors.is_empty() && factor.is_plain() {
            let whitener = factor.whitener();
            let entry =
                |row: usize, column| if row < size { whitener[row * size + column] } else { 0.0 };
            let tile = |first: usize| {
                let columns = 0..size.min(first + TILE);
                columns.map(|column| std::array::from_fn(|k| entry(first + k, column))).collect()
            };
            Form::Dense((0..size).step_by(TILE).map(tile).collect())
        } else {
            Form::coded(layout, factor)
        };
        Self { layout: Cow::Borrowed(layout), form }
    }

    /// Roughly the multiply-adds for each row.
    pub fn cost(&self) -> usize {
        self.layout.quadratic_cost()
    }

    /// Fills `out` with the form of each row.
    pub fn compute(&self, block: &Block, scratch: &mut [Lane; TILE], out: &mut [f64]) {
        out[..block.rows].fill(0.0);
        match &self.form {
            Form::Dense(tiles) => {
                for (k, tile) in tiles.iter().enumerate() {
                    let lanes = &mut scratch[..tile.len() - k * TILE];
                    combine(block.dense(&self.layout).first(tile.len()), tile, &Lane::ZERO, lanes);
                    add_squares(lanes, &mut out[..block.rows]);
                }
            }
            Form::Coded { dense, diagonal, crossings } => {
                let (x, codes) = (block.dense(&self.layout), self.layout.codes(block));
                for (tile, first) in dense.iter().zip((0..).step_by(TILE)) {
                    let count = TILE.min(x.chosen.len() - first);
                    combine(x, tile, &Lane::ZERO, &mut scratch[..count]);
                    look_up(&codes, tile, scratch);
                    for (k, lane) in scratch[..count].iter().enumerate() {
                        let products = x.get(first + k).iter().zip(lane.iter());
                        out.iter_mut().zip(products).for_each(|(out, (x, sum))| *out += x * sum);
                    }
                }
                for (slots, codes) in codes {
                    let own = &diagonal[slots];
                    out.iter_mut().zip(codes).for_each(|(out, &code)| *out += own[code as usize]);
                }
                for Crossing { factors: [first, second], values } in crossings {
                    let pairs = block.codes(first.factor).iter().zip(block.codes(second.factor));
                    for (out, (&a, &b)) in out.iter_mut().zip(pairs) {
                        *out += values[a as usize * second.levels + b as usize];
                    }
                }
            }
        }
    }
}
