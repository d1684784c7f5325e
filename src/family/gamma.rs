//! The gamma distribution with the log link. The loss is `y / mean + log(mean)`, and with the
//! constant it is half the deviance. The Python layer estimates the dispersion.

use pulp::Simd;
use serde::{Deserialize, Serialize};

use super::{Bounds, Constants, Distribution, ETA_LIMIT};
use crate::kernels::{Pack, RowLoss, Terms, exp};

/// See the module.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Gamma;

impl RowLoss for Gamma {
    #[inline(always)]
    fn terms<S: Simd, const N: usize>(self, eta: Pack<S, N>, y: Pack<S, N>) -> Terms<Pack<S, N>> {
        let one = eta.splat(1.0);
        let ratio = y * exp(-eta.clamp(ETA_LIMIT));
        // Were only the ratio capped, the loss would fall without end beyond the cap.
        let loss = ratio - (-eta).at_most(ETA_LIMIT);
        Terms { loss, score: one - ratio, curvature: ratio, variance: one }
    }
}

impl Distribution for Gamma {
    fn bounds(&self) -> Bounds {
        Bounds::default()
    }

    fn constants(&self, y: f64, _: f64) -> Constants {
        // Only rows without weight have a response of zero.
        let log = y.max(f64::MIN_POSITIVE).ln();
        Constants { constant: -1.0 - log, magnitude: 2.0 + log.abs() }
    }
}
