//! The quadratic form `x' H^-1 x` of each row.

use serde::{Deserialize, Serialize};
use std::borrow::Cow;

use crate::data::{Block, FactorSlots, Layout};
use crate::kernels::{Lane, TILE, add_squares, combine, look_up};
use crate::linalg::Cholesky;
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
        let inverse = factor.inverse();
        let columns = layout.columns_by_slot();
        // A slot without a column, such as a baseline's, has zeros.
        let entry =
            |a: usize, b: usize| columns[a].zip(columns[b]).map_or(0.0, |(a, b)| inverse.get(a, b));
        let count = layout.dense.len();
        let mut dense = vec![vec![[0.0; TILE]; layout.width]; count.div_ceil(TILE)];
        for column in 0..count {
            for (slot, entries) in dense[column / TILE].iter_mut().enumerate() {
                entries[column % TILE] = entry(column, slot) * if slot < count { 1.0 } else { 2.0 };
            }
        }
        let mut crossings = Vec::new();
        for (k, &first) in layout.factors.iter().enumerate() {
            for &second in &layout.factors[k + 1..] {
                let mut values = memory::with_capacity(first.levels * second.levels);
                first
                    .range()
                    .for_each(|a| values.extend(second.range().map(|b| 2.0 * entry(a, b))));
                crossings.push(Crossing { factors: [first, second], values });
            }
        }
        let diagonal = (0..layout.width).map(|slot| entry(slot, slot)).collect();
        Self::Coded { dense, diagonal, crossings }
    }
}

impl<'a> Leverage<'a> {
    /// `factor` is that of H, on the layout's columns.
    pub fn new(layout: &'a Layout, factor: &Cholesky) -> Self {
        let size = factor.size();
        let whitener = layout.factors.is_empty().then(|| factor.whitener()).flatten();
        let form = if let Some(whitener) = whitener {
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
                let x = block.dense(&self.layout);
                let codes = self.layout.codes(block);
                for (tile, first) in dense.iter().zip((0..).step_by(TILE)) {
                    let count = TILE.min(x.chosen.len() - first);
                    combine(x, tile, &Lane::ZERO, &mut scratch[..count]);
                    look_up(&codes, tile, &mut scratch[..count]);
                    for (k, lane) in scratch[..count].iter().enumerate() {
                        let products = x.get(first + k).iter().zip(lane.iter());
                        out.iter_mut().zip(products).for_each(|(out, (x, sum))| *out += x * sum);
                    }
                }
                for factor in codes {
                    let own = &diagonal[factor.slots.clone()];
                    for (out, (code, value)) in out.iter_mut().zip(factor.entries()) {
                        *out += value * value * own[code];
                    }
                }
                for Crossing { factors: [first, second], values } in crossings {
                    let pairs = block.factor(first).entries().zip(block.factor(second).entries());
                    for (out, ((a, left), (b, right))) in out.iter_mut().zip(pairs) {
                        *out += left * right * values[a * second.levels + b];
                    }
                }
            }
        }
    }
}
