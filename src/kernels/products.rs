//! Products of a block's columns with a few vectors, tiled to stay in registers.

use pulp::Simd;

use super::{Lane, kernel};

/// Vectors that share each load of a column.
pub const TILE: usize = 4;

/// Chosen columns of a block.
#[derive(Clone, Copy)]
pub struct Columns<'a> {
    /// The block, column after column.
    pub values: &'a [f64],
    /// The distance between columns.
    pub stride: usize,
    /// The rows to use.
    pub rows: usize,
    /// The columns to use.
    pub chosen: &'a [usize],
}

impl<'a> Columns<'a> {
    /// The chosen column at `position`.
    #[inline(always)]
    pub fn get(&self, position: usize) -> &'a [f64] {
        &self.values[self.chosen[position] * self.stride..][..self.rows]
    }

    /// The first `count` chosen columns.
    pub fn first(&self, count: usize) -> Self {
        Self { chosen: &self.chosen[..count], ..*self }
    }
}

#[inline(always)]
fn combine_tile<S: Simd, const K: usize>(
    simd: S,
    x: Columns,
    coefficients: &[[f64; TILE]],
    start: &[f64],
    out: &mut [Lane],
) {
    let width = 2 * S::F64_LANES;
    let last = x.chosen.iter().max().map_or(0, |column| column * x.stride);
    assert!(last + x.rows <= x.values.len() && x.rows.is_multiple_of(width));
    for row in (0..x.rows).step_by(width) {
        let start = S::as_simd_f64s(&start[row..row + width]).0;
        let mut sums = [[start[0], start[1]]; K];
        for (&column, coefficients) in x.chosen.iter().zip(coefficients) {
            let at = column * x.stride + row;
            // SAFETY: the assertion above covers the last rows of the furthest column.
            let values = S::as_simd_f64s(unsafe { x.values.get_unchecked(at..at + width) }).0;
            for k in 0..K {
                let coefficient = simd.splat_f64s(coefficients[k]);
                sums[k][0] = simd.mul_add_e_f64s(values[0], coefficient, sums[k][0]);
                sums[k][1] = simd.mul_add_e_f64s(values[1], coefficient, sums[k][1]);
            }
        }
        for k in 0..K {
            S::as_mut_simd_f64s(&mut out[k][row..row + width]).0.copy_from_slice(&sums[k]);
        }
    }
}

kernel! {
    /// Sets `out[k]` to `start` plus the sum over j of `coefficients[j][k]` times column j.
    pub fn combine<'a>(
        simd, x: Columns<'a>, coefficients: &'a [[f64; TILE]], start: &'a [f64],
        out: &'a mut [Lane],
    ) -> () {
        match out.len() {
            1 => combine_tile::<S, 1>(simd, x, coefficients, start, out),
            2 => combine_tile::<S, 2>(simd, x, coefficients, start, out),
            3 => combine_tile::<S, 3>(simd, x, coefficients, start, out),
            _ => combine_tile::<S, TILE>(simd, x, coefficients, start, out),
        }
    }
}

#[inline(always)]
fn dot_tile<S: Simd, const K: usize, const J: usize>(
    simd: S,
    left: &[Lane],
    x: Columns,
    first: usize,
    out: &mut [f64],
    stride: [usize; 2],
) {
    let count = x.rows / S::F64_LANES;
    let (mut lanes, mut columns) = ([&[][..]; K], [&[][..]; J]);
    for k in 0..K {
        lanes[k] = &S::as_simd_f64s(&left[k]).0[..count];
    }
    for (j, column) in columns.iter_mut().enumerate() {
        *column = &S::as_simd_f64s(x.get(first + j)).0[..count];
    }
    let mut sums = [[simd.splat_f64s(0.0); J]; K];
    for i in 0..count {
        for k in 0..K {
            for j in 0..J {
                sums[k][j] = simd.mul_add_e_f64s(lanes[k][i], columns[j][i], sums[k][j]);
            }
        }
    }
    for k in 0..K {
        for j in 0..J {
            out[k * stride[0] + (first + j) * stride[1]] += simd.reduce_sum_f64s(sums[k][j]);
        }
    }
}

#[inline(always)]
fn dot_rows<S: Simd, const K: usize>(
    simd: S,
    left: &[Lane],
    x: Columns,
    out: &mut [f64],
    stride: [usize; 2],
) {
    let mut first = 0;
    while first < x.chosen.len() {
        // Four columns go as two pairs: a lone column cannot hide the latency of its sums.
        first += match x.chosen.len() - first {
            1 => (dot_tile::<S, K, 1>(simd, left, x, first, out, stride), 1).1,
            2 | 4 => (dot_tile::<S, K, 2>(simd, left, x, first, out, stride), 2).1,
            _ => (dot_tile::<S, K, 3>(simd, left, x, first, out, stride), 3).1,
        };
    }
}

kernel! {
    /// Adds the inner product of `left[k]` and column j to `out[k * stride[0] + j * stride[1]]`.
    pub fn dots<'a>(
        simd, left: &'a [Lane], x: Columns<'a>, out: &'a mut [f64], stride: [usize; 2],
    ) -> () {
        match left.len() {
            1 => dot_rows::<S, 1>(simd, left, x, out, stride),
            2 => dot_rows::<S, 2>(simd, left, x, out, stride),
            3 => dot_rows::<S, 3>(simd, left, x, out, stride),
            _ => dot_rows::<S, TILE>(simd, left, x, out, stride),
        }
    }
}

kernel! {
    /// The elementwise product.
    pub fn multiply<'a>(_simd, a: &'a [f64], b: &'a [f64], out: &'a mut [f64]) -> () {
        for ((out, a), b) in out.iter_mut().zip(a).zip(b) {
            *out = a * b;
        }
    }
}

kernel! {
    /// Adds the square of each lane to `out`.
    pub fn add_squares<'a>(_simd, lanes: &'a [Lane], out: &'a mut [f64]) -> () {
        for lane in lanes {
            for (out, value) in out.iter_mut().zip(lane.iter()) {
                *out += value * value;
            }
        }
    }
}

kernel! {
    /// Replaces each value by `(value - centre) * factor`.
    pub fn standardise<'a>(_simd, values: &'a mut [f64], centre: f64, factor: f64) -> () {
        for value in values {
            *value = (*value - centre) * factor;
        }
    }
}

kernel! {
    /// For column j, adds `sum r x`, `sum v x` and `sum v x^2` to `out[j]` and one and two
    /// strides on.
    pub fn marginals<'a>(
        simd, x: Columns<'a>, r: &'a [f64], v: &'a [f64], out: &'a mut [f64], stride: usize,
    ) -> () {
        for column in 0..x.chosen.len() {
            let mut sums = [simd.splat_f64s(0.0); 3];
            let weights = S::as_simd_f64s(r).0.iter().zip(S::as_simd_f64s(v).0);
            for (&x, (&r, &v)) in S::as_simd_f64s(x.get(column)).0.iter().zip(weights) {
                let weighted = simd.mul_f64s(v, x);
                sums[0] = simd.mul_add_e_f64s(r, x, sums[0]);
                sums[1] = simd.add_f64s(weighted, sums[1]);
                sums[2] = simd.mul_add_e_f64s(weighted, x, sums[2]);
            }
            for k in 0..3 {
                out[k * stride + column] += simd.reduce_sum_f64s(sums[k]);
            }
        }
    }
}

/// Adds the lower triangle of `X' diag(weight) X` to `out`. Entries above it are scratch.
pub fn gram(
    x: Columns,
    weight: &[f64],
    scratch: &mut [Lane; TILE],
    out: &mut [f64],
    stride: usize,
) {
    // The short tile goes first, where the triangle is narrow.
    let mut first = 0;
    let mut end = (x.chosen.len() + TILE - 1) % TILE + 1;
    while end <= x.chosen.len() {
        for (lane, column) in scratch.iter_mut().zip(first..end) {
            multiply(weight, x.get(column), lane);
        }
        dots(&scratch[..end - first], x.first(end), &mut out[first * stride..], [stride, 1]);
        (first, end) = (end, end + TILE);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gram_matches_a_triple_loop() {
        let values: Vec<f64> = (0..48 * 11).map(|i| f64::from(i).sin()).collect();
        let weight: Vec<f64> = (0..48).map(f64::from).collect();
        for width in 1..=9 {
            let chosen: Vec<usize> = (2..2 + width).collect();
            let x = Columns { values: &values, stride: 48, rows: 32, chosen: &chosen };
            let mut out = vec![0.0; width * width];
            gram(x, &weight, &mut [Lane::ZERO; TILE], &mut out, width);
            for (a, b) in (0..width).flat_map(|a| (0..=a).map(move |b| (a, b))) {
                let sum: f64 = (0..32).map(|i| weight[i] * x.get(a)[i] * x.get(b)[i]).sum();
                assert!((out[a * width + b] - sum).abs() < 1e-11);
            }
        }
    }
}
