//! The binomial distribution with the complementary log-log link: a success is at least one event,
//! where `exp(eta)` are expected. The response is as in [`super::Binomial`].

use pulp::Simd;
use serde::{Deserialize, Serialize};

use super::{Binomial, Bounds, Constants, Distribution, ETA_LIMIT, Family};
use crate::kernels::{Pack, RowLoss, Terms, exp, exp_m1_near_zero, log};

/// Below this many expected events, `1 - exp(-events)` would lose digits.
const FEW_EVENTS: f64 = 0.3;

/// See the module.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Cloglog;

/// Its mirror image, the log-log link. It describes separated successes, whose pseudo-counts of failures
/// could be too small to take from one.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Loglog;

#[inline(always)]
fn terms_of<S: Simd, const N: usize>(
    eta: Pack<S, N>,
    successes: Pack<S, N>,
    failures: Pack<S, N>,
) -> Terms<Pack<S, N>> {
    let one = eta.splat(1.0);
    let events = exp(eta.clamp(ETA_LIMIT));
    let capped = events.at_most(ETA_LIMIT);
    let failure = exp(-capped);
    let of_few = -exp_m1_near_zero(-capped.at_most(FEW_EVENTS));
    let success = (capped - eta.splat(FEW_EVENTS)).if_positive(one - failure, of_few);
    let events_given_success = capped / success;
    // The derivative of the log of the probability of a success.
    let slope = events_given_success * failure;
    // Beyond the cap, a success's loss must go on rising.
    let beyond_cap = (eta + eta.splat(ETA_LIMIT)).at_most(0.0);
    Terms {
        loss: failures * events - successes * (log(success) + beyond_cap),
        score: failures * events - successes * slope,
        curvature: failures * events + successes * slope * (events_given_success - one),
        variance: capped * slope,
    }
}

impl RowLoss for Cloglog {
    #[inline(always)]
    fn terms<S: Simd, const N: usize>(self, eta: Pack<S, N>, y: Pack<S, N>) -> Terms<Pack<S, N>> {
        terms_of(eta, y, y.splat(1.0) - y)
    }
}

impl RowLoss for Loglog {
    #[inline(always)]
    fn terms<S: Simd, const N: usize>(self, eta: Pack<S, N>, y: Pack<S, N>) -> Terms<Pack<S, N>> {
        let mirrored = terms_of(-eta, y.splat(1.0) - y, y);
        Terms { score: -mirrored.score, ..mirrored }
    }
}

impl Distribution for Cloglog {
    fn link(&self, mean: f64) -> f64 {
        (-(-mean).ln_1p()).ln()
    }

    fn mean(&self, eta: f64) -> f64 {
        -(-eta.clamp(-ETA_LIMIT, ETA_LIMIT).exp()).exp_m1()
    }

    fn bounds(&self) -> Bounds {
        Binomial.bounds()
    }

    fn mirror_image(&self) -> Option<Family> {
        Some(Family::Loglog(Loglog))
    }

    fn constants(&self, y: f64, trials: f64) -> Constants {
        Binomial.constants(y, trials)
    }
}

impl Distribution for Loglog {
    fn link(&self, mean: f64) -> f64 {
        -(-mean.ln()).ln()
    }

    fn mean(&self, eta: f64) -> f64 {
        (-(-eta).exp().min(ETA_LIMIT)).exp()
    }

    fn bounds(&self) -> Bounds {
        Binomial.bounds()
    }

    fn mirror_image(&self) -> Option<Family> {
        Some(Family::Cloglog(Cloglog))
    }

    fn slope_of_log_mean(&self, eta: f64) -> Option<f64> {
        Some((-eta).exp())
    }

    fn constants(&self, y: f64, trials: f64) -> Constants {
        Binomial.constants(y, trials)
    }
}
