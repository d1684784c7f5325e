//! Tweedie's compound Poisson distribution with the log link. Its variance goes as `mean^p`, for a
//! power p between 1 and 2.
//!
//! The loss is the quasi-likelihood's, `mean^(2 - p) / (2 - p) + y mean^(1 - p) / (p - 1)`. With the
//! constant it is half the deviance.

use pulp::Simd;
use serde::{Deserialize, Serialize};

use super::{Bounds, Constants, Distribution, ETA_LIMIT};
use crate::kernels::{Pack, RowLoss, Terms, exp};

/// See the module.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Tweedie {
    /// `p - 1`.
    above_one: f64,
    /// `2 - p`.
    below_two: f64,
}

impl Tweedie {
    /// From its power.
    pub fn new(power: f64) -> Self {
        Self { above_one: power - 1.0, below_two: 2.0 - power }
    }
}

impl RowLoss for Tweedie {
    #[inline(always)]
    fn terms<S: Simd, const N: usize>(self, eta: Pack<S, N>, y: Pack<S, N>) -> Terms<Pack<S, N>> {
        let above_one = eta.splat(self.above_one);
        let below_two = eta.splat(self.below_two);
        let expected = exp((below_two * eta).clamp(ETA_LIMIT));
        let observed = y * exp((-above_one * eta).clamp(ETA_LIMIT));
        let of_observed = observed * eta.splat(self.above_one.recip());
        Terms {
            loss: expected.mul_add(eta.splat(self.below_two.recip()), of_observed),
            score: expected - observed,
            curvature: below_two.mul_add(expected, above_one * observed),
            variance: expected,
        }
    }
}

impl Distribution for Tweedie {
    fn bounds(&self) -> Bounds {
        Bounds { lower: Some(0.0), upper: None }
    }

    fn slope_of_log_mean(&self, _: f64) -> Option<f64> {
        Some(1.0)
    }

    fn expected_events(&self, mean: f64) -> f64 {
        mean.powf(self.below_two)
    }

    fn constants(&self, y: f64, _: f64) -> Constants {
        if y == 0.0 {
            return Constants::default();
        }
        let least_loss = y.powf(self.below_two) / (self.above_one * self.below_two);
        Constants { constant: -least_loss, magnitude: 2.0 * least_loss }
    }
}
