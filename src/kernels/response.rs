//! Each family's loss, residual and variance, from the linear predictor.

use pulp::Simd;

use super::elementary::{EXP_RANGE, exp, log1p};
use super::pack::Pack;
use super::{PADDING, kernel};
use crate::family::Family;

/// Far beyond any fit, yet small enough that sums neither overflow nor go subnormal.
const ETA_LIMIT: f64 = 300.0;

/// The loss, `mean - y` and the variance, for a weight of one.
#[inline(always)]
pub(super) fn unit<S: Simd, const N: usize>(
    family: Family,
    eta: Pack<S, N>,
    y: Pack<S, N>,
) -> [Pack<S, N>; 3] {
    let one = eta.splat(1.0);
    match family {
        Family::Poisson | Family::Cox => {
            let mean = exp(eta.clamp(ETA_LIMIT));
            // Were only the mean capped, the loss would fall without end beyond the cap.
            [mean - y * eta.at_most(ETA_LIMIT), mean - y, mean]
        }
        Family::Gaussian => [(eta - y) * (eta - y) * eta.splat(0.5), eta - y, one],
        Family::Binomial => {
            // Work with the less likely outcome, so that both tails keep their digits.
            let odds = exp(-eta.abs().clamp(ETA_LIMIT));
            let likely = one / (one + odds);
            let (unlikely, surprises) = (odds * likely, eta.if_positive(one - y, y));
            let excess = unlikely - surprises;
            [
                surprises.mul_add(eta.abs(), log1p(odds)),
                eta.if_positive(-excess, excess),
                likely * unlikely,
            ]
        }
    }
}

#[inline(always)]
fn respond_as<S: Simd, const N: usize>(
    simd: S,
    family: Family,
    inputs: [&[f64]; 2],
    outputs: [&mut [f64]; 2],
) -> f64 {
    let [y, weight] = inputs.map(|values| S::as_simd_f64s(values).0.as_chunks::<N>().0);
    let [eta, variance] =
        outputs.map(|values| S::as_mut_simd_f64s(values).0.as_chunks_mut::<N>().0);
    let mut total = simd.splat_f64s(0.0);
    for ((&y, &weight), (eta, variance)) in y.iter().zip(weight).zip(eta.iter_mut().zip(variance)) {
        let ([loss, residual, spread], weight) =
            (unit(family, Pack(simd, *eta), Pack(simd, y)), Pack(simd, weight));
        for k in 0..N {
            total = simd.mul_add_e_f64s(weight.1[k], loss.1[k], total);
        }
        (*eta, *variance) = ((weight * residual).1, (weight * spread).1);
    }
    simd.reduce_sum_f64s(total)
}

#[inline(always)]
fn respond_in<S: Simd, const N: usize>(
    simd: S,
    family: Family,
    inputs: [&[f64]; 2],
    outputs: [&mut [f64]; 2],
) -> f64 {
    // A constant family in each arm keeps the choice out of the loop.
    match family {
        Family::Poisson | Family::Cox => respond_as::<S, N>(simd, Family::Poisson, inputs, outputs),
        Family::Gaussian => respond_as::<S, N>(simd, Family::Gaussian, inputs, outputs),
        Family::Binomial => respond_as::<S, N>(simd, Family::Binomial, inputs, outputs),
    }
}

kernel! {
    /// Returns the weighted loss, turns `eta` into `weight * (mean - y)`, and fills `variance`
    /// with `weight` times the variance function.
    pub fn respond<'a>(
        simd, family: Family, y: &'a [f64], weight: &'a [f64], eta: &'a mut [f64],
        variance: &'a mut [f64],
    ) -> f64 {
        if 4 * S::F64_LANES <= PADDING {
            respond_in::<S, 4>(simd, family, [y, weight], [eta, variance])
        } else {
            respond_in::<S, 2>(simd, family, [y, weight], [eta, variance])
        }
    }
}

/// One row's loss, `mean - y` and variance, for a weight of one.
pub fn respond_once(family: Family, eta: f64, y: f64) -> [f64; 3] {
    unit(family, Pack(pulp::Scalar, [eta]), Pack(pulp::Scalar, [y])).map(|pack| pack.1[0])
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
