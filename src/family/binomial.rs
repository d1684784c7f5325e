//! The binomial distribution with the logit link. The response is the proportion of successes, and
//! the trials are in the row's weight.

use pulp::Simd;
use serde::{Deserialize, Serialize};

use super::{Bounds, Constants, Distribution, ETA_LIMIT, log_factorial};
use crate::kernels::{Pack, RowLoss, Terms, exp, log1p};

/// See the module.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Binomial;

impl RowLoss for Binomial {
    #[inline(always)]
    fn terms<S: Simd, const N: usize>(self, eta: Pack<S, N>, y: Pack<S, N>) -> Terms<Pack<S, N>> {
        // Work with the less likely outcome, so that both tails keep their digits.
        let one = eta.splat(1.0);
        let odds = exp(-eta.abs().clamp(ETA_LIMIT));
        let likely = one / (one + odds);
        let unlikely = odds * likely;
        let surprises = eta.if_positive(one - y, y);
        let excess = unlikely - surprises;
        let variance = likely * unlikely;
        Terms {
            loss: surprises.mul_add(eta.abs(), log1p(odds)),
            score: eta.if_positive(-excess, excess),
            curvature: variance,
            variance,
        }
    }
}

impl Distribution for Binomial {
    fn link(&self, mean: f64) -> f64 {
        (mean / (1.0 - mean)).ln()
    }

    fn mean(&self, eta: f64) -> f64 {
        1.0 / (1.0 + (-eta).clamp(-ETA_LIMIT, ETA_LIMIT).exp())
    }

    fn bounds(&self) -> Bounds {
        Bounds { lower: Some(0.0), upper: Some(1.0) }
    }

    fn constants(&self, y: f64, trials: f64) -> Constants {
        let successes = y * trials;
        let orders =
            log_factorial(successes) + log_factorial(trials - successes) - log_factorial(trials);
        let constant = orders / trials;
        Constants { constant, magnitude: 1.0 + y + constant.abs() }
    }
}
