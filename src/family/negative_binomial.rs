//! The negative binomial distribution with the log link. Its variance is `mean + mean^2 / theta`.
//!
//! A count is that of the successes before theta failures, where the odds of a success are
//! `mean / theta`. So the loss is a binomial one, in which no large terms cancel.

use libm::lgamma;
use pulp::Simd;
use serde::{Deserialize, Serialize};

use super::{Bounds, Constants, Distribution, ETA_LIMIT};
use crate::kernels::{Pack, RowLoss, Terms, exp, log1p};

/// With this theta, no count that the package accepts can be told from a Poisson one.
const POISSON_THETA: f64 = 1e30;
/// From here on, the terms of Stirling's series that are used leave an error under 1e-15.
const STIRLING_FROM: f64 = 24.0;

/// See the module.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct NegativeBinomial {
    theta: f64,
    log_theta: f64,
}

impl NegativeBinomial {
    /// From `1 / theta`, which is zero for Poisson counts.
    pub fn new(overdispersion: f64) -> Self {
        let theta = overdispersion.recip().min(POISSON_THETA);
        Self { theta, log_theta: theta.ln() }
    }
}

impl RowLoss for NegativeBinomial {
    #[inline(always)]
    fn terms<S: Simd, const N: usize>(self, eta: Pack<S, N>, y: Pack<S, N>) -> Terms<Pack<S, N>> {
        let one = eta.splat(1.0);
        let theta = eta.splat(self.theta);
        let log_odds = eta - eta.splat(self.log_theta);
        let lesser_odds = exp(-log_odds.abs().clamp(ETA_LIMIT));
        let likely = one / (one + lesser_odds);
        let unlikely = lesser_odds * likely;
        let success = log_odds.if_positive(likely, unlikely);
        let failure = log_odds.if_positive(unlikely, likely);
        let surprises = log_odds.if_positive(theta, y);
        Terms {
            loss: surprises.mul_add(log_odds.abs(), (theta + y) * log1p(lesser_odds)),
            score: theta * success - y * failure,
            curvature: (theta + y) * likely * unlikely,
            variance: theta * success,
        }
    }
}

/// `lgamma(x + step) - lgamma(x)`, with all its digits even where x is huge.
fn log_gamma_ratio(x: f64, step: f64) -> f64 {
    if x < STIRLING_FROM {
        return lgamma(x + step) - lgamma(x);
    }
    let series = |x: f64| {
        let inverse_square = (x * x).recip();
        let terms = [-1.0 / 1680.0, 1.0 / 1260.0, -1.0 / 360.0, 1.0 / 12.0];
        terms.iter().fold(0.0, |sum, term| sum * inverse_square + term) / x
    };
    let leading = (x - 0.5) * (step / x).ln_1p() + step * ((x + step).ln() - 1.0);
    leading + series(x + step) - series(x)
}

impl Distribution for NegativeBinomial {
    fn bounds(&self) -> Bounds {
        Bounds { lower: Some(0.0), upper: None }
    }

    /// The constant is `lgamma(y + 1) + lgamma(theta) - lgamma(y + theta)`.
    fn constants(&self, y: f64, _: f64) -> Constants {
        if y == 0.0 {
            return Constants { constant: 0.0, magnitude: 1.0 };
        }
        let lesser = self.theta.min(y + 1.0);
        let greater = self.theta.max(y + 1.0);
        let constant = lgamma(lesser) - log_gamma_ratio(greater, lesser - 1.0);
        Constants { constant, magnitude: 1.0 + lesser + constant.abs() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn its_probabilities_follow_their_recurrence_at_any_theta() {
        let mean: f64 = 7.0;
        for theta in [0.01, 1.0, 23.5, 40.0, 1e9, f64::INFINITY] {
            let family = NegativeBinomial::new(1.0 / theta);
            let mut log_probability = -family.theta * (mean / family.theta).ln_1p();
            for y in (0..60).map(f64::from) {
                let loss = super::super::Vectorised::terms_of_row(&family, mean.ln(), y).loss;
                assert!((loss + family.constants(y, 1.0).constant + log_probability).abs() < 1e-11);
                log_probability +=
                    (mean / (y + 1.0) * (1.0 + y / theta) / (1.0 + mean / theta)).ln();
            }
        }
    }
}
