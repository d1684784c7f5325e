//! Products with factors, which look up or add to one slot for each row.
//!
//! A slot holds a value for each model of a tile, so one vector operation serves them all. Each
//! factor is given as its first slot and its codes.

use super::{BLOCK, Lane, TILE, kernel};

#[inline(always)]
fn add(sum: &mut [f64; TILE], term: &[f64; TILE]) {
    *sum = std::array::from_fn(|k| sum[k] + term[k]);
}

kernel! {
    /// Adds each row's levels' coefficients to `eta`.
    pub fn look_up<'a>(
        _simd, factors: &'a [(usize, &'a [u32])], coefficients: &'a [[f64; TILE]],
        eta: &'a mut [Lane; TILE],
    ) -> () {
        let mut sums = [[0.0; TILE]; BLOCK];
        for &(start, codes) in factors {
            let levels = &coefficients[start..];
            for (sum, &code) in sums.iter_mut().zip(codes) {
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
        _simd, factors: &'a [(usize, &'a [u32])], values: &'a [Lane; TILE],
        out: &'a mut [[f64; TILE]],
    ) -> () {
        let mut rows = [[0.0; TILE]; BLOCK];
        for (row, entry) in rows.iter_mut().enumerate() {
            *entry = std::array::from_fn(|k| values[k].0[row]);
        }
        for &(start, codes) in factors {
            let levels = &mut out[start..];
            for (row, &code) in rows.iter().zip(codes) {
                add(&mut levels[code as usize], row);
            }
        }
    }
}
