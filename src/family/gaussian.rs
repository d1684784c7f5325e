//! The normal distribution with the identity link. The loss is half the squared error, and the
//! Python layer estimates the variance.

use pulp::Simd;
use serde::{Deserialize, Serialize};

use super::{Bounds, Constants, Distribution};
use crate::kernels::{Pack, RowLoss, Terms};

/// See the module.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Gaussian;

impl RowLoss for Gaussian {
    #[inline(always)]
    fn terms<S: Simd, const N: usize>(self, eta: Pack<S, N>, y: Pack<S, N>) -> Terms<Pack<S, N>> {
        let error = eta - y;
        let one = eta.splat(1.0);
        Terms { loss: error * error * eta.splat(0.5), score: error, curvature: one, variance: one }
    }
}

impl Distribution for Gaussian {
    fn link(&self, mean: f64) -> f64 {
        mean
    }

    fn mean(&self, eta: f64) -> f64 {
        eta
    }

    fn bounds(&self) -> Bounds {
        Bounds::default()
    }

    fn constants(&self, y: f64, _: f64) -> Constants {
        Constants { constant: 0.0, magnitude: y * y }
    }
}
