//! Products with factors, which look up or add to one slot for each row.
//!
//! A slot holds a value for each model of a tile, so one vector operation serves them all.

use std::ops::Range;

use super::{BLOCK, Lane, ONES, TILE, kernel};

/// A factor in a block.
pub struct Codes<'a> {
    /// Its slots.
    pub slots: Range<usize>,
    /// Its code in each row.
    pub codes: &'a [u32],
    /// In an interaction with a number, what multiplies each row's indicator.
    pub slope: Option<&'a [f64]>,
}

impl<'a> Codes<'a> {
    /// Each row's code, and its value in that code's column.
    #[inline(always)]
    pub fn entries(&self) -> impl Iterator<Item = (usize, f64)> + use<'a> {
        let values = self.slope.unwrap_or(&ONES);
        self.codes.iter().zip(values).map(|(&code, &value)| (code as usize, value))
    }
}

#[inline(always)]
fn by_row(values: &[Lane; TILE]) -> [[f64; TILE]; BLOCK] {
    let mut rows = [[0.0; TILE]; BLOCK];
    for (row, entry) in rows.iter_mut().enumerate() {
        *entry = std::array::from_fn(|k| values[k].0[row]);
    }
    rows
}

#[inline(always)]
fn add(sum: &mut [f64; TILE], value: f64, term: &[f64; TILE]) {
    *sum = std::array::from_fn(|k| sum[k] + value * term[k]);
}

kernel! {
    /// Adds each row's levels' coefficients to `eta`.
    pub fn look_up<'a>(
        _simd, factors: &'a [Codes<'a>], coefficients: &'a [[f64; TILE]], eta: &'a mut [Lane],
    ) -> () {
        if let [eta] = eta {
            for factor in factors {
                let levels = &coefficients[factor.slots.clone()];
                for (eta, (code, value)) in eta.iter_mut().zip(factor.entries()) {
                    *eta += value * levels[code][0];
                }
            }
            return;
        }
        let mut sums = [[0.0; TILE]; BLOCK];
        for factor in factors {
            let levels = &coefficients[factor.slots.clone()];
            for (sum, (code, value)) in sums.iter_mut().zip(factor.entries()) {
                add(sum, value, &levels[code]);
            }
        }
        for (k, eta) in eta.iter_mut().enumerate().take(TILE) {
            eta.0.iter_mut().zip(&sums).for_each(|(eta, sum)| *eta += sum[k]);
        }
    }
}

kernel! {
    /// Adds the first `count` of each row's `values` to the slots of its levels, which are
    /// `stride` apart in `out`.
    pub fn tally<'a>(
        _simd, factors: &'a [Codes<'a>], values: &'a [Lane; TILE], count: usize,
        out: &'a mut [f64], stride: usize,
    ) -> () {
        let (rows, mut subtotals) = (by_row(values), [[0.0; TILE]; BLOCK]);
        let mut add_to = |slot: usize, value: f64, terms: &[f64; TILE]| {
            let sums = &mut out[slot * stride..][..count];
            (0..TILE).filter(|&k| k < count).for_each(|k| sums[k] += value * terms[k]);
        };
        for factor in factors {
            let coded = rows.iter().zip(factor.entries());
            if factor.slots.len() > BLOCK {
                coded.for_each(|(row, (code, value))| add_to(factor.slots.start + code, value, row));
                continue;
            }
            // Subtotals keep the rounding of long, equal sums below the rank tolerance.
            coded.for_each(|(row, (code, value))| add(&mut subtotals[code], value, row));
            for (slot, subtotal) in factor.slots.clone().zip(&mut subtotals) {
                add_to(slot, 1.0, &std::mem::take(subtotal));
            }
        }
    }
}
