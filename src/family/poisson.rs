//! The Poisson distribution with the log link. The loss is `mean - y log(mean)`.

use pulp::Simd;
use serde::{Deserialize, Serialize};

use super::{Bounds, Constants, Distribution, ETA_LIMIT, log_factorial};
use crate::kernels::{Pack, RowLoss, Terms, exp};

/// See the module.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Poisson;

impl RowLoss for Poisson {
    #[inline(always)]
    fn terms<S: Simd, const N: usize>(self, eta: Pack<S, N>, y: Pack<S, N>) -> Terms<Pack<S, N>> {
        let mean = exp(eta.clamp(ETA_LIMIT));
        // Were only the mean capped, the loss would fall without end beyond the cap.
        let loss = mean - y * eta.at_most(ETA_LIMIT);
        Terms { loss, score: mean - y, curvature: mean, variance: mean }
    }
}

impl Distribution for Poisson {
    fn bounds(&self) -> Bounds {
        Bounds { lower: Some(0.0), upper: None }
    }

    fn constants(&self, y: f64, _: f64) -> Constants {
        let constant = log_factorial(y);
        Constants { constant, magnitude: 1.0 + y + constant.abs() }
    }
}
