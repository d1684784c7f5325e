//! Vector exponentials, logarithms and normal tails, accurate to a few units in the last place.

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

/// `exp(x) - 1` for x within 0.3 of zero.
#[inline(always)]
pub fn exp_m1_near_zero<S: Simd, const N: usize>(x: Pack<S, N>) -> Pack<S, N> {
    const AFTER_ONE: &[f64; 12] = INVERSE_FACTORIALS.last_chunk().unwrap();
    x * polynomial(x, AFTER_ONE)
}

/// Twice the inverse hyperbolic tangent, by some terms of its series.
#[inline(always)]
fn twice_atanh<S: Simd, const N: usize, const TERMS: usize>(x: Pack<S, N>) -> Pack<S, N> {
    let series = const {
        let mut table = [0.0; TERMS];
        let mut k = 0;
        while k < TERMS {
            table[k] = 2.0 / (2 * k + 1) as f64;
            k += 1;
        }
        table
    };
    x * polynomial(x * x, &series)
}

/// `log(1 + x)` for x in [0, 1].
#[inline(always)]
pub fn log1p<S: Simd, const N: usize>(x: Pack<S, N>) -> Pack<S, N> {
    twice_atanh::<S, N, 15>(x / (x + x.splat(2.0)))
}

/// The logarithm of a positive number that is not subnormal.
#[inline(always)]
pub fn log<S: Simd, const N: usize>(x: Pack<S, N>) -> Pack<S, N> {
    // x is a power of two times a rest, which lies within a factor of root two of one.
    const LEAST_REST: u64 = std::f64::consts::FRAC_1_SQRT_2.to_bits();
    const TWO_TO_52: f64 = (1u64 << 52) as f64;
    let mut power = x;
    let mut rest = x;
    let lanes = bytemuck::cast_slice_mut::<_, u64>(&mut power.1).iter_mut();
    for (power, rest) in lanes.zip(bytemuck::cast_slice_mut::<_, u64>(&mut rest.1)) {
        let bits = rest.wrapping_add(1f64.to_bits() - LEAST_REST);
        *power = bits >> 52 | TWO_TO_52.to_bits();
        *rest = (bits & ((1 << 52) - 1)) + LEAST_REST;
    }
    let power = power - x.splat(TWO_TO_52 + 1023.0);
    let one = x.splat(1.0);
    let of_rest = twice_atanh::<S, N, 10>((rest - one) / (rest + one));
    power.mul_add(x.splat(std::f64::consts::LN_2), of_rest)
}

/// The normal distribution's tail beyond x over its density at x, for x from 0 up.
#[inline(always)]
pub fn mills_ratio<S: Simd, const N: usize>(x: Pack<S, N>) -> Pack<S, N> {
    /// `(x + 5)` times the ratio, in powers of `(x - 5) / (x + 5)`. It is the interpolant at the
    /// Chebyshev nodes of [-1, 1], worked out to 50 digits.
    const POLYNOMIAL: [f64; 22] = [
        1.9280810471531566,
        -1.6678665951889602,
        1.241547061574112,
        -0.785911075546513,
        0.41364471572283257,
        -0.17325473408858127,
        0.052125502566804774,
        -0.00750328279751953,
        -0.001999963221976319,
        0.001365858972460602,
        -0.00014882715858108018,
        -0.0001247347706242904,
        4.1797125108612746e-05,
        9.972185047784481e-06,
        -6.911540871716396e-06,
        -8.312058543802341e-07,
        1.0518405364537404e-06,
        9.084093631967981e-08,
        -1.4317350442869585e-07,
        -1.3040741682711164e-08,
        1.2401133980442927e-08,
        1.3515990755087705e-09,
    ];
    let five = x.splat(5.0);
    let inverse = x.splat(1.0) / (x + five);
    inverse * polynomial((x - five) * inverse, &POLYNOMIAL)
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
    fn log_matches_the_standard_library() {
        for step in -70_000..70_000 {
            let x = (f64::from(step) * 0.010_11).exp();
            assert!(
                (log(Pack(pulp::Scalar, [x])).1[0] - x.ln()).abs() <= 7e-16 * x.ln().abs(),
                "{x}"
            );
        }
    }

    #[test]
    fn mills_ratio_matches_the_error_function() {
        for step in 0..2_500 {
            let scaled = f64::from(step) / 128.0;
            let tail =
                libm::erfc(scaled) * (scaled * scaled).exp() * std::f64::consts::FRAC_PI_2.sqrt();
            let x = scaled * std::f64::consts::SQRT_2;
            assert!((mills_ratio(Pack(pulp::Scalar, [x])).1[0] / tail - 1.0).abs() < 3e-15, "{x}");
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
