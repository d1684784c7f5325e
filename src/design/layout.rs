//! How a set of columns is laid out for a pass.

use serde::{Deserialize, Serialize};

use super::{Block, Column, Sample};
use crate::kernels::{self, Codes, Lane, TILE};
use crate::linalg::Matrix;

/// A factor's run of slots, one for each code.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct FactorSlots {
    /// The factor.
    pub factor: usize,
    /// The slot of its code 0.
    pub start: usize,
    /// The number of its codes.
    pub levels: usize,
}

/// Passes sum into slots: the dense columns first, then every code of each factor.
#[derive(Clone, Serialize, Deserialize)]
pub struct Layout {
    /// The stored columns.
    pub dense: Vec<usize>,
    /// The factors.
    pub factors: Vec<FactorSlots>,
    /// Each column's slot.
    pub slots: Vec<usize>,
    /// The number of slots.
    pub width: usize,
}

/// The columns and rows of one model.
#[derive(Clone, Serialize, Deserialize)]
pub struct Shape {
    /// Positions in the sample's view, in order.
    pub columns: Vec<usize>,
    /// Their layout.
    pub layout: Layout,
    /// Rows left out, in order.
    pub excluded: Vec<usize>,
}

impl Shape {
    /// The model with `columns` on all rows but `excluded`.
    pub fn new(sample: &Sample, columns: Vec<usize>, excluded: Vec<usize>) -> Self {
        Self { layout: Layout::new(sample, &columns), columns, excluded }
    }

    /// Every column in view, on every row.
    pub fn full(sample: &Sample) -> Self {
        Self::new(sample, (0..sample.width()).collect(), Vec::new())
    }
}

impl Layout {
    /// Lays out the columns at some positions of the sample's view.
    pub fn new(sample: &Sample, columns: &[usize]) -> Self {
        let mut width =
            columns.iter().filter(|&&c| matches!(sample.columns[c], Column::Dense(_))).count();
        let (mut dense, mut factors) = (Vec::with_capacity(width), Vec::<FactorSlots>::new());
        let slots = columns.iter().map(|&column| match sample.columns[column] {
            Column::Dense(stored) => {
                dense.push(stored);
                dense.len() - 1
            }
            Column::Level { factor, code } => {
                if factors.last().is_none_or(|last| last.factor != factor) {
                    let levels = sample.table.storage.factors[factor].levels;
                    factors.push(FactorSlots { factor, start: width, levels });
                    width += levels;
                }
                factors[factors.len() - 1].start + code
            }
        });
        let slots = slots.collect();
        Self { dense, factors, slots, width }
    }

    /// The positions of the columns that are not levels of the largest factor. No row has two of
    /// those levels, so these columns' rows and the diagonal hold all of a Gram matrix.
    pub fn beside_largest(&self) -> Vec<usize> {
        let levels = self.largest().map_or(0..0, |slots| slots.start..slots.start + slots.levels);
        (0..self.slots.len()).filter(|&column| !levels.contains(&self.slots[column])).collect()
    }

    /// The factor with the most levels.
    pub fn largest(&self) -> Option<&FactorSlots> {
        self.factors.iter().max_by_key(|slots| slots.levels)
    }

    /// Each factor's slots, with its codes in a block.
    pub fn codes<'a>(&self, block: &Block<'a>) -> Vec<Codes<'a>> {
        let coded = |f: &FactorSlots| (f.start..f.start + f.levels, block.codes(f.factor));
        self.factors.iter().map(coded).collect()
    }

    /// Roughly the multiply-adds that a linear function of one row costs. Codes are not vectorised.
    pub fn linear_cost(&self) -> usize {
        self.dense.len() + 4 * self.factors.len()
    }

    /// The same for a quadratic function.
    pub fn quadratic_cost(&self) -> usize {
        let (dense, factors) = (self.dense.len(), self.factors.len());
        dense * (dense + 6) / 2 + 6 * factors * (2 * dense + factors)
    }

    /// The same for a cubic function.
    pub fn cubic_cost(&self) -> usize {
        let (dense, all) = (self.dense.len(), self.dense.len() + self.factors.len());
        (dense + 3).pow(3) / 6 + 2 * (all.pow(3) - dense.pow(3))
    }

    /// Adds the weighted cross-products of a block to the lower triangle of `out`, by slot.
    pub fn add_gram(
        &self,
        block: &Block,
        weight: &[f64],
        scratch: &mut [Lane; TILE],
        out: &mut [f64],
    ) {
        let x = block.dense(self);
        kernels::gram(x, weight, scratch, out, self.width);
        if self.factors.is_empty() {
            return;
        }
        let codes = self.codes(block);
        for first in (0..self.dense.len()).step_by(TILE) {
            let count = TILE.min(self.dense.len() - first);
            (0..count).for_each(|k| kernels::multiply(weight, x.get(first + k), &mut scratch[k]));
            kernels::tally_rows(&codes, scratch, count, &mut out[first..], self.width);
        }
        for (k, a) in self.factors.iter().enumerate() {
            for b in &self.factors[..k] {
                let out = &mut out[a.start * self.width + b.start..];
                for ((&a, &b), weight) in
                    block.codes(a.factor).iter().zip(block.codes(b.factor)).zip(weight)
                {
                    out[a as usize * self.width + b as usize] += weight;
                }
            }
        }
    }

    /// The symmetric matrix, by column, of what [`Self::add_gram`] summed.
    pub fn unpack_gram(&self, sums: &[f64]) -> Matrix {
        Matrix::from_fn(self.slots.len(), |a, b| {
            let (a, b) = (self.slots[a].max(self.slots[b]), self.slots[a].min(self.slots[b]));
            // A code's product with itself is its product with the intercept, which is slot 0.
            sums[a * self.width + if a == b && a >= self.dense.len() { 0 } else { b }]
        })
    }

    /// Fills `entries` with the slots and values of one row of a block, in order of slot.
    pub fn read_row(&self, block: &Block, row: usize, entries: &mut Vec<(usize, f64)>) {
        let x = block.dense(self);
        entries.clear();
        entries.extend((0..self.dense.len()).map(|slot| (slot, x.get(slot)[row])));
        entries.extend(
            self.factors.iter().map(|f| (f.start + block.codes(f.factor)[row] as usize, 1.0)),
        );
    }
}
