//! From a block's linear predictors to its loss and derivatives, for any loss of one row.

use pulp::Simd;

use super::pack::Pack;
use super::{PADDING, kernel};

/// What one row of weight one contributes. Derivatives are in its linear predictor.
#[derive(Clone, Copy, Debug)]
pub struct Terms<T> {
    /// The negative log-likelihood, less a constant.
    pub loss: T,
    /// The first derivative of the loss. Under a canonical link it is `mean - y`.
    pub score: T,
    /// The second derivative, from which Newton's method gets its Hessian.
    pub curvature: T,
    /// The variance of the score at a dispersion of one, which is the expected curvature.
    pub variance: T,
}

impl<T> Terms<T> {
    /// A function of each.
    #[inline(always)]
    pub fn map<U>(self, function: impl Fn(T) -> U) -> Terms<U> {
        Terms {
            loss: function(self.loss),
            score: function(self.score),
            curvature: function(self.curvature),
            variance: function(self.variance),
        }
    }
}

/// A loss that the kernels can evaluate. What a kernel does not use of it costs nothing.
pub trait RowLoss: Copy {
    /// The terms of some rows. They must be finite even for the padding, whose response is zero.
    fn terms<S: Simd, const N: usize>(self, eta: Pack<S, N>, y: Pack<S, N>) -> Terms<Pack<S, N>>;
}

/// Takes `N` vectors of rows at a time.
#[inline(always)]
fn differentiate_by<S: Simd, const N: usize>(
    simd: S,
    row_loss: impl RowLoss,
    inputs: [&[f64]; 2],
    outputs: [&mut [f64]; 2],
) -> f64 {
    let [y, weight] = inputs.map(|values| S::as_simd_f64s(values).0.as_chunks::<N>().0);
    let [eta, curvature] =
        outputs.map(|values| S::as_mut_simd_f64s(values).0.as_chunks_mut::<N>().0);
    let mut total = simd.splat_f64s(0.0);
    for ((&y, &weight), (eta, curvature)) in y.iter().zip(weight).zip(eta.iter_mut().zip(curvature))
    {
        let terms = row_loss.terms(Pack(simd, *eta), Pack(simd, y));
        let weight = Pack(simd, weight);
        for k in 0..N {
            total = simd.mul_add_e_f64s(weight.1[k], terms.loss.1[k], total);
        }
        *eta = (weight * terms.score).1;
        *curvature = (weight * terms.curvature).1;
    }
    simd.reduce_sum_f64s(total)
}

kernel! {
    /// Returns the weighted loss, turns `eta` into the weighted scores, and fills `curvature` with
    /// the weighted curvatures.
    pub fn differentiate<'a, L: RowLoss>(
        simd, row_loss: L, y: &'a [f64], weight: &'a [f64], eta: &'a mut [f64],
        curvature: &'a mut [f64],
    ) -> f64 {
        if 4 * S::F64_LANES <= PADDING {
            differentiate_by::<S, 4>(simd, row_loss, [y, weight], [eta, curvature])
        } else {
            differentiate_by::<S, 2>(simd, row_loss, [y, weight], [eta, curvature])
        }
    }
}
