//! Vector `exp` and `log1p`, accurate to a few units in the last place.

use pulp::Simd;

use super::kernel;
use super::pack::Pack;

/// `exp` is valid for arguments within this distance of zero.
const EXP_RANGE: f64 = 708.0;

/// Adding this rounds to a whole number, and leaves it in the low bits with the exponent's bias.
const ROUNDER: f64 = (3u64 << 51) as f64 + 1023.0;
/// What the nearest double to log 2 lacks of it.
const LN_2_REST: f64 = 2.319_046_813_846_299_6e-17;
/// Log 2 with its low bits cleared, so that whole multiples are exact without a fused multiply.
const LN_2_HIGH: f64 = f64::from_bits(std::f64::consts::LN_2.to_bits() & !0xfff);
const LN_2_LOW: f64 = (std::f64::consts::LN_2 - LN_2_HIGH) + LN_2_REST;

const INVERSE_FACTORIALS: [f64; 13] = {
    let mut table = [1.0; 13];
    let mut k = 1;
    while k < table.len() {
        table[k] = table[k - 1] / k as f64;
        k += 1;
    }
    table
};

#[inline(always)]
fn polynomial<S: Simd, const N: usize, const TERMS: usize>(
    x: Pack<S, N>,
    coefficients: &[f64; TERMS],
) -> Pack<S, N> {
    let mut sum = x.splat(coefficients[TERMS - 1]);
    for k in (0..TERMS - 1).rev() {
        sum = sum.mul_add(x, x.splat(coefficients[k]));
    }
    sum
}

/// The exponential, by a Taylor series once the whole powers of two are taken out.
#[inline(always)]
pub fn exp<S: Simd, const N: usize>(x: Pack<S, N>) -> Pack<S, N> {
    let mut power = x.mul_add(x.splat(std::f64::consts::LOG2_E), x.splat(ROUNDER));
    let whole = power - x.splat(ROUNDER);
    let rest = whole.mul_add(x.splat(-LN_2_LOW), whole.mul_add(x.splat(-LN_2_HIGH), x));
    // pulp has no 64-bit shift; the compiler turns this loop into one.
    for bits in bytemuck::cast_slice_mut::<_, u64>(&mut power.1) {
        *bits <<= 52;
    }
    polynomial(rest, &INVERSE_FACTORIALS) * power
}

/// `log(1 + x)` for x in [0, 1], as twice the inverse hyperbolic tangent of `x / (2 + x)`.
#[inline(always)]
pub fn log1p<S: Simd, const N: usize>(x: Pack<S, N>) -> Pack<S, N> {
    const SERIES: [f64; 15] = {
        let mut table = [0.0; 15];
        let mut k = 0;
        while k < table.len() {
            table[k] = 2.0 / (2 * k + 1) as f64;
            k += 1;
        }
        table
    };
    let ratio = x / (x + x.splat(2.0));
    ratio * polynomial(ratio * ratio, &SERIES)
}

kernel! {
    /// Replaces each value by its exponential. Any length will do, and so will any value.
    pub fn exponentiate<'a>(simd, values: &'a mut [f64]) -> () {
        if !values.iter().fold(true, |tame, value| tame & (value.abs() < EXP_RANGE)) {
            return values.iter_mut().for_each(|value| *value = value.exp());
        }
        let (vectors, rest) = S::as_mut_simd_f64s(values);
        for vector in vectors {
            *vector = exp(Pack(simd, [*vector])).1[0];
        }
        simd.partial_store_f64s(rest, exp(Pack(simd, [simd.partial_load_f64s(rest)])).1[0]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exp_matches_the_standard_library() {
        for step in -70_000..70_000 {
            let x = f64::from(step) * 0.010_11;
            assert!((exp(Pack(pulp::Scalar, [x])).1[0] / x.exp() - 1.0).abs() < 7e-16, "{x}");
        }
    }

    #[test]
    fn log1p_matches_the_standard_library() {
        for step in 1..=10_000 {
            let x = (f64::from(step) / 1e4).powi(3);
            assert!((log1p(Pack(pulp::Scalar, [x])).1[0] / x.ln_1p() - 1.0).abs() < 7e-16, "{x}");
        }
    }
}
