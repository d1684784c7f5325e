//! How a set of columns is laid out for a pass.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Block, Column, Row, Sample};
use crate::kernels::{self, Codes, Lane, TILE};
use crate::linalg::{Matrix, runs_by};
use crate::memory;

/// A factor's run of slots, one for each code.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct FactorSlots {
    /// The factor.
    pub factor: usize,
    /// The slot of its code 0.
    pub start: usize,
    /// The number of its codes.
    pub levels: usize,
    /// The stored column that multiplies its indicators, in an interaction with a number.
    pub slope: Option<usize>,
}

impl FactorSlots {
    /// The slots.
    pub fn range(&self) -> Range<usize> {
        self.start..self.start + self.levels
    }
}

/// Passes sum into slots: the dense columns first, then every code of each factor.
#[derive(Clone, Serialize, Deserialize)]
pub struct Layout {
    /// The stored columns.
    pub dense: Vec<usize>,
    /// The factors, the one with most levels last.
    pub factors: Vec<FactorSlots>,
    /// Each column's slot.
    pub slots: Vec<usize>,
    /// The number of slots.
    pub width: usize,
}

/// The columns and rows of one model.
#[derive(Clone, Serialize, Deserialize)]
pub struct Submodel {
    /// Positions in the sample's view, in order.
    pub columns: Vec<usize>,
    /// Their layout.
    pub layout: Layout,
    /// Rows left out, in order.
    pub excluded: Vec<usize>,
}

impl Submodel {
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
        let stored = &sample.table.storage.factors;
        let mut dense = Vec::new();
        let mut used = Vec::new();
        for &column in columns {
            match sample.columns[column] {
                Column::Dense(stored) => dense.push(stored),
                Column::Level { factor, .. } if used.last() != Some(&factor) => used.push(factor),
                Column::Level { .. } => {}
            }
        }
        used.sort_unstable_by_key(|&factor| (stored[factor].levels, factor));
        used.dedup();
        let (mut factors, mut starts, mut width) = (Vec::new(), vec![0; stored.len()], dense.len());
        for factor in used {
            let levels = stored[factor].levels;
            let slope = stored[factor].slope;
            factors.push(FactorSlots { factor, start: width, levels, slope });
            starts[factor] = width;
            width += levels;
        }
        let mut dense_slots = 0..;
        let slots = columns.iter().map(|&column| match sample.columns[column] {
            Column::Dense(_) => dense_slots.next().unwrap_or_default(),
            Column::Level { factor, code } => starts[factor] + code,
        });
        Self { slots: slots.collect(), dense, factors, width }
    }

    /// Whether it has a factor.
    pub fn has(&self, factor: usize) -> bool {
        self.factors.iter().any(|slots| slots.factor == factor)
    }

    /// The factor that a slot belongs to, unless it is dense.
    pub fn factor_of(&self, slot: usize) -> Option<&FactorSlots> {
        self.factors.iter().rfind(|slots| slots.start <= slot)
    }

    /// The runs of columns that are levels of one factor.
    pub fn runs(&self) -> Vec<Range<usize>> {
        runs_by(self.slots.len(), |column| self.factor_of(self.slots[column]).map(|f| f.factor))
    }

    /// Each slot's column, if it has one. A baseline has none.
    pub fn columns_by_slot(&self) -> Vec<Option<usize>> {
        let mut columns = vec![None; self.width];
        self.slots.iter().enumerate().for_each(|(column, &slot)| columns[slot] = Some(column));
        columns
    }

    /// Some vectors by slot, one after another, as the same vectors by column.
    pub fn by_column(&self, vectors: &[f64]) -> Vec<f64> {
        let mut values = memory::with_capacity(vectors.len() / self.width * self.slots.len());
        for vector in vectors.chunks(self.width) {
            values.extend(self.slots.iter().map(|&slot| vector[slot]));
        }
        values
    }

    /// A bound on how far a change in its coefficients moves any row's linear predictor.
    pub fn farthest(&self, change: &[f64]) -> f64 {
        let (mut dense, mut levels) = (0.0, vec![0.0f64; self.factors.len()]);
        for (&slot, change) in self.slots.iter().zip(change) {
            match self.factors.iter().rposition(|slots| slots.start <= slot) {
                Some(factor) => levels[factor] = levels[factor].max(change.abs()),
                None => dense += change.abs(),
            }
        }
        dense + levels.iter().sum::<f64>()
    }

    /// The factors in a block.
    pub fn codes<'a>(&self, block: &Block<'a>) -> Vec<Codes<'a>> {
        self.factors.iter().map(|slots| block.factor(slots)).collect()
    }

    /// Roughly the multiply-adds that a linear function of one row costs. Codes are not vectorised.
    pub fn linear_cost(&self) -> usize {
        self.dense.len() + 4 * self.factors.len()
    }

    /// The same for a quadratic function.
    pub fn quadratic_cost(&self) -> usize {
        let dense = self.dense.len();
        let factors = self.factors.len();
        dense * (dense + 6) / 2 + 6 * factors * (2 * dense + factors)
    }

    /// The same for a cubic function.
    pub fn cubic_cost(&self) -> usize {
        let dense = self.dense.len();
        let all = self.dense.len() + self.factors.len();
        (dense + 3).pow(3) / 6 + 2 * (all.pow(3) - dense.pow(3))
    }

    /// The sums of cross-products that each slot has: one for each slot before the largest
    /// factor's, and one for its own square.
    pub fn stride(&self) -> usize {
        self.factors.last().map_or(self.width, |largest| largest.start + 1)
    }

    /// The number of all those sums.
    pub fn gram_size(&self) -> usize {
        self.width * self.stride()
    }

    /// Adds a block's weighted products of each slot with the slots before it.
    pub fn add_gram(
        &self,
        block: &Block,
        weight: &[f64],
        scratch: &mut [Lane; TILE],
        out: &mut [f64],
    ) {
        let x = block.dense(self);
        let stride = self.stride();
        kernels::gram(x, weight, scratch, out, stride);
        if self.factors.is_empty() {
            return;
        }
        let factors = self.codes(block);
        for first in (0..self.dense.len()).step_by(TILE) {
            let count = TILE.min(self.dense.len() - first);
            (0..count).for_each(|k| kernels::multiply(weight, x.get(first + k), &mut scratch[k]));
            kernels::tally(&factors, scratch, count, &mut out[first..], stride);
        }
        for (k, factor) in factors.iter().enumerate() {
            let out = &mut out[factor.slots.start * stride..];
            let weight = match factor.slope {
                Some(values) => {
                    kernels::multiply(weight, values, &mut scratch[0]);
                    for ((code, value), weight) in factor.entries().zip(scratch[0].iter()) {
                        out[code * stride + stride - 1] += weight * value;
                    }
                    &scratch[0]
                }
                None => weight,
            };
            for other in &factors[..k] {
                let out = &mut out[other.slots.start..];
                for ((&a, (b, value)), weight) in
                    factor.codes.iter().zip(other.entries()).zip(weight)
                {
                    out[a as usize * stride + b] += weight * value;
                }
            }
        }
    }

    /// Where [`Self::add_gram`] sums the product of two slots, unless that is always zero.
    #[inline]
    pub fn place(&self, a: usize, b: usize) -> Option<usize> {
        let later = a.max(b);
        let earlier = a.min(b);
        let stride = self.stride();
        if a != b {
            return (earlier + 1 < stride).then_some(later * stride + earlier);
        }
        Some(match self.factor_of(a) {
            None => a * stride + a,
            // An indicator's square is its product with the intercept, which is slot 0.
            Some(FactorSlots { slope: None, .. }) => a * stride,
            Some(_) => a * stride + stride - 1,
        })
    }

    /// The symmetric matrix, by column, of what [`Self::add_gram`] summed.
    pub fn unpack_gram(&self, sums: &[f64]) -> Matrix {
        self.unpack_part(&self.slots, self.runs(), |place| sums[place])
    }

    /// The same for the columns in some `slots`, which have these `runs`.
    pub fn unpack_part(
        &self,
        slots: &[usize],
        runs: Vec<Range<usize>>,
        sum: impl Fn(usize) -> f64,
    ) -> Matrix {
        Matrix::from_fn(slots.len(), runs, |a, b| self.place(slots[a], slots[b]).map_or(0.0, &sum))
    }

    /// Fills `entries` with the slots and values of one row of a block, in order of slot.
    pub fn read_row(&self, block: &Block, row: usize, entries: &mut Vec<(usize, f64)>) {
        let x = block.dense(self);
        entries.clear();
        entries.extend((0..self.dense.len()).map(|slot| (slot, x.get(slot)[row])));
        entries.extend(self.factors.iter().map(|slots| {
            let Codes { codes, slope, .. } = block.factor(slots);
            (slots.start + codes[row] as usize, slope.map_or(1.0, |values| values[row]))
        }));
    }
}

/// Takes rows out of blocks, on every column in view.
#[derive(Serialize, Deserialize)]
pub struct RowReader {
    layout: Layout,
    columns: Vec<Option<usize>>,
}

impl RowReader {
    /// For a sample's view.
    pub fn new(sample: &Sample) -> Self {
        let layout = Submodel::full(sample).layout;
        Self { columns: layout.columns_by_slot(), layout }
    }

    /// One row of a block.
    pub fn read(&self, block: &Block, row: usize) -> Row {
        let mut entries = Vec::with_capacity(self.layout.dense.len() + self.layout.factors.len());
        self.layout.read_row(block, row, &mut entries);
        entries.retain_mut(|(place, value)| {
            *value != 0.0 && self.columns[*place].map(|column| *place = column).is_some()
        });
        entries.sort_unstable_by_key(|entry| entry.0);
        Row {
            index: block.first + row,
            entries,
            codes: (0..block.table.storage.factors.len())
                .map(|factor| block.codes(factor)[row])
                .collect(),
            y: block.y[row],
            offset: block.offset[row],
            weight: block.weight[row],
            copy_weight: block.copy_weight[row],
        }
    }
}
