//! The binomial distribution with the probit link. The response is as in [`super::Binomial`].

use pulp::Simd;
use serde::{Deserialize, Serialize};

use super::{Binomial, Bounds, Constants, Distribution, ETA_LIMIT, Vectorised};
use crate::kernels::{Pack, RowLoss, Terms, exp, log, log1p, mills_ratio};

/// The log of the root of two pi.
const LOG_NORMALISER: f64 = 0.918_938_533_204_672_8;
/// Further out, the curvature is one to eight digits, and would be lost in rounding.
const FARTHEST: f64 = 1e4;
/// Newton's method finds any quantile to all its digits in fewer.
const QUANTILE_STEPS: usize = 8;

/// See the module.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Probit;

impl RowLoss for Probit {
    #[inline(always)]
    fn terms<S: Simd, const N: usize>(self, eta: Pack<S, N>, y: Pack<S, N>) -> Terms<Pack<S, N>> {
        // Work with the less likely outcome, so that both tails keep their digits.
        let one = eta.splat(1.0);
        let surprises = eta.if_positive(one - y, y);
        let others = eta.if_positive(y, one - y);
        let distance = eta.abs().at_most(FARTHEST);
        let minus_log_density = (eta * eta).mul_add(eta.splat(0.5), eta.splat(LOG_NORMALISER));
        let density = exp(-minus_log_density.at_most(ETA_LIMIT));
        let ratio = mills_ratio(distance);
        let unlikely = density * ratio;

        // Each outcome's hazard is the density over its probability.
        let inverse_of_both = one / (ratio * (one - unlikely));
        let surprise_hazard = (one - unlikely) * inverse_of_both;
        let other_hazard = unlikely * inverse_of_both;
        let outwards = surprises * surprise_hazard - others * other_hazard;
        Terms {
            loss: surprises * (minus_log_density - log(ratio))
                + others * log1p(other_hazard * ratio),
            score: eta.if_positive(outwards, -outwards),
            curvature: surprises * surprise_hazard * (surprise_hazard - distance)
                + others * other_hazard * (other_hazard + distance),
            variance: surprise_hazard * other_hazard,
        }
    }
}

impl Distribution for Probit {
    /// A success's loss is minus the log of the mean. It is convex, so Newton's method converges
    /// from below.
    fn link(&self, mean: f64) -> f64 {
        if mean > 0.5 {
            return -self.link(1.0 - mean);
        }
        let mut eta = -(-2.0 * mean.ln()).sqrt();
        for _ in 0..QUANTILE_STEPS {
            let at = self.terms_of_row(eta, 1.0);
            eta -= (at.loss + mean.ln()) / at.score;
        }
        eta
    }

    fn mean(&self, eta: f64) -> f64 {
        (-self.terms_of_row(eta, 1.0).loss.min(ETA_LIMIT)).exp()
    }

    fn bounds(&self) -> Bounds {
        Binomial.bounds()
    }

    fn slope_of_log_mean(&self, eta: f64) -> Option<f64> {
        Some(-self.terms_of_row(eta, 1.0).score)
    }

    fn constants(&self, y: f64, trials: f64) -> Constants {
        Binomial.constants(y, trials)
    }
}
