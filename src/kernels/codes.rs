//! Products with factors, which look up or add to one slot for each row.
//!
//! A slot holds a value for each model of a tile, so one vector operation serves them all.

use std::ops::Range;

use super::{BLOCK, Lane, TILE, kernel};

/// A factor's slots, and its code in each row.
pub type Codes<'a> = (Range<usize>, &'a [u32]);

#[inline(always)]
fn by_row(values: &[Lane; TILE]) -> [[f64; TILE]; BLOCK] {
    let mut rows = [[0.0; TILE]; BLOCK];
    for (row, entry) in rows.iter_mut().enumerate() {
        *entry = std::array::from_fn(|k| values[k].0[row]);
    }
    rows
}

#[inline(always)]
fn add(sum: &mut [f64; TILE], term: &[f64; TILE]) {
    *sum = std::array::from_fn(|k| sum[k] + term[k]);
}

kernel! {
    /// Adds each row's levels' coefficients to `eta`.
    pub fn look_up<'a>(
        _simd, factors: &'a [Codes<'a>], coefficients: &'a [[f64; TILE]],
        eta: &'a mut [Lane; TILE],
    ) -> () {
        let mut sums = [[0.0; TILE]; BLOCK];
        for (slots, codes) in factors {
            let levels = &coefficients[slots.clone()];
            for (sum, &code) in sums.iter_mut().zip(*codes) {
                add(sum, &levels[code as usize]);
            }
        }
        let [a, b, c, d] = eta;
        for (row, sum) in sums.iter().enumerate() {
            a.0[row] += sum[0];
            b.0[row] += sum[1];
            c.0[row] += sum[2];
            d.0[row] += sum[3];
        }
    }
}

kernel! {
    /// Adds each row's `values` to the slots of its levels.
    pub fn tally<'a>(
        _simd, factors: &'a [Codes<'a>], values: &'a [Lane; TILE],
        out: &'a mut [[f64; TILE]],
    ) -> () {
        let rows = by_row(values);
        for (slots, codes) in factors {
            let levels = &mut out[slots.clone()];
            for (row, &code) in rows.iter().zip(*codes) {
                add(&mut levels[code as usize], row);
            }
        }
    }
}

kernel! {
    /// The same for the first `count` of the `values`, where slots are `stride` apart in `out`.
    pub fn tally_rows<'a>(
        _simd, factors: &'a [Codes<'a>], values: &'a [Lane; TILE], count: usize,
        out: &'a mut [f64], stride: usize,
    ) -> () {
        let (rows, mut subtotals) = (by_row(values), [[0.0; TILE]; BLOCK]);
        let mut add_to = |slot: usize, terms: &[f64; TILE]| {
            let sums = &mut out[slot * stride..][..count];
            (0..TILE).filter(|&k| k < count).for_each(|k| sums[k] += terms[k]);
        };
        for (slots, codes) in factors {
            let coded = rows.iter().zip(*codes);
            if slots.len() > BLOCK {
                coded.for_each(|(row, &code)| add_to(slots.start + code as usize, row));
                continue;
            }
            // Subtotals keep the rounding of long, equal sums below the rank tolerance.
            coded.for_each(|(row, &code)| add(&mut subtotals[code as usize], row));
            for (slot, subtotal) in slots.clone().zip(&mut subtotals) {
                add_to(slot, &std::mem::take(subtotal));
            }
        }
    }
}
