//! Response distributions with their links: what one row contributes, given its linear predictor.
//!
//! A family is one file that implements [`RowLoss`] and [`Distribution`], and one line in the
//! list below. Nothing else in the core names it.

mod binomial;
mod cloglog;
mod gamma;
mod gaussian;
mod negative_binomial;
mod poisson;
mod probit;
mod tweedie;

use std::ops::Deref;
use std::sync::LazyLock;

use pulp::Simd;
use serde::{Deserialize, Serialize};

pub use binomial::Binomial;
pub use cloglog::{Cloglog, Loglog};
pub use gamma::Gamma;
pub use gaussian::Gaussian;
pub use negative_binomial::NegativeBinomial;
pub use poisson::Poisson;
pub use probit::Probit;
pub use tweedie::Tweedie;

use crate::kernels::{self, Fitting, Pack, RowLoss, Terms, Wide};

macro_rules! families {
    ($($name:literal => $family:ident $(::$new:ident)?),* $(,)?) => {
        /// Any of the families, as a value that a pass can carry. It has the methods of
        /// [`Distribution`].
        #[derive(Clone, Copy, Debug, Serialize, Deserialize)]
        pub enum Family { $($family($family)),* }

        impl Family {
            /// The family that the Python layer calls `name`. Most have no use for a `parameter`.
            pub fn named(name: &str, parameter: f64) -> Option<Self> {
                match name {
                    $($name => Some(Self::$family($family $(::$new(parameter))?)),)*
                    _ => None,
                }
            }

            /// The same family with another parameter.
            pub fn with_parameter(self, parameter: f64) -> Self {
                match self {
                    $(Self::$family(_) => Self::$family($family $(::$new(parameter))?),)*
                }
            }

            #[cfg(test)]
            fn all() -> Vec<Self> {
                [$($name),*].map(|name| Self::named(name, 1.3).unwrap()).to_vec()
            }
        }

        impl Deref for Family {
            type Target = dyn Distribution;

            fn deref(&self) -> &Self::Target {
                match self { $(Self::$family(own) => own),* }
            }
        }
    };
}

families! {
    "binomial" => Binomial,
    "cloglog" => Cloglog,
    "gamma" => Gamma,
    "gaussian" => Gaussian,
    "loglog" => Loglog,
    "negbin" => NegativeBinomial::new,
    "poisson" => Poisson,
    "probit" => Probit,
    "tweedie" => Tweedie::new,
}

/// Far beyond any fit, yet small enough that sums neither overflow nor go subnormal.
const ETA_LIMIT: f64 = 300.0;

/// The responses that a mean can approach and never reach, such as a count of zero. Rows that have
/// one are the only rows that can be separated.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Bounds {
    /// The response whose loss keeps falling as the linear predictor falls.
    pub lower: Option<f64>,
    /// The response whose loss keeps falling as it rises.
    pub upper: Option<f64>,
}

impl Bounds {
    /// The way in which a row's linear predictor can run off while its loss keeps falling:
    /// -1 or 1, or 0 if the row pins it.
    #[inline]
    pub fn escape(self, y: f64) -> f64 {
        if self.lower == Some(y) {
            -1.0
        } else if self.upper == Some(y) {
            1.0
        } else {
            0.0
        }
    }
}

/// Sums over some rows that do not depend on the coefficients.
#[derive(Clone, Copy, Default)]
pub struct Constants {
    /// What the loss leaves out of the negative log-likelihood; or, where that needs a dispersion,
    /// of half the deviance.
    pub constant: f64,
    /// Roughly the size of the terms that the loss adds up, which sets its rounding error.
    pub magnitude: f64,
}

/// What the core needs of a family beside its loss.
pub trait Distribution: Vectorised {
    /// The linear predictor that gives a mean. Most families have the log link.
    fn link(&self, mean: f64) -> f64 {
        mean.ln()
    }

    /// The mean at a linear predictor.
    fn mean(&self, eta: f64) -> f64 {
        eta.clamp(-ETA_LIMIT, ETA_LIMIT).exp()
    }

    /// See [`Bounds`].
    fn bounds(&self) -> Bounds;

    /// The family of `1 - y` at minus the linear predictor, where that is another one.
    fn mirror_image(&self) -> Option<Family> {
        None
    }

    /// The slope of the log of the mean, for a family whose loss grows faster than linearly as the
    /// linear predictor falls. Under such a loss, one separated row far below its pseudo-count
    /// would lift all the others, so Poisson's stands in for it.
    fn slope_of_log_mean(&self, _eta: f64) -> Option<f64> {
        None
    }

    /// How many events a row with a small `mean` is expected to have, times the size of one.
    fn expected_events(&self, mean: f64) -> f64 {
        mean
    }

    /// The constants of a row, for each unit of its weight.
    fn constants(&self, y: f64, trials: f64) -> Constants;

    /// The weighted sums of the constants of some rows.
    fn total_constants(&self, y: &[f64], trials: &[f64], weight: &[f64]) -> Constants {
        let mut total = Constants::default();
        for ((&y, &trials), weight) in y.iter().zip(trials).zip(weight) {
            // The padding has no trials.
            let own = self.constants(y, trials.max(f64::MIN_POSITIVE));
            total.constant += weight * own.constant;
            total.magnitude += weight * own.magnitude;
        }
        total
    }
}

/// The kernels, compiled for one loss. Every [`RowLoss`] has them.
pub trait Vectorised {
    /// The terms of one row of weight one.
    fn terms_of_row(&self, eta: f64, y: f64) -> Terms<f64>;

    /// See [`kernels::differentiate`].
    fn differentiate(
        &self,
        y: &[f64],
        weight: &[f64],
        eta: &mut [f64],
        curvature: &mut [f64],
    ) -> f64;

    /// Turns `eta` into the weighted scores, and fills `variance` with the weighted variances.
    fn scores_and_variances(
        &self,
        y: &[f64],
        weight: &[f64],
        eta: &mut [f64],
        variance: &mut [f64],
    );

    /// See [`kernels::add_gradients`].
    fn add_gradients(&self, fitting: Fitting, curvatures: &mut [Wide], sums: &mut [Wide]);
}

/// A loss with its expected curvature in place of the observed one.
#[derive(Clone, Copy)]
struct Expected<L>(L);

impl<L: RowLoss> RowLoss for Expected<L> {
    #[inline(always)]
    fn terms<S: Simd, const N: usize>(self, eta: Pack<S, N>, y: Pack<S, N>) -> Terms<Pack<S, N>> {
        let terms = self.0.terms(eta, y);
        Terms { curvature: terms.variance, ..terms }
    }
}

impl<L: RowLoss> Vectorised for L {
    fn terms_of_row(&self, eta: f64, y: f64) -> Terms<f64> {
        self.terms(Pack(pulp::Scalar, [eta]), Pack(pulp::Scalar, [y])).map(|pack| pack.1[0])
    }

    fn differentiate(
        &self,
        y: &[f64],
        weight: &[f64],
        eta: &mut [f64],
        curvature: &mut [f64],
    ) -> f64 {
        kernels::differentiate(*self, y, weight, eta, curvature)
    }

    fn scores_and_variances(
        &self,
        y: &[f64],
        weight: &[f64],
        eta: &mut [f64],
        variance: &mut [f64],
    ) {
        kernels::differentiate(Expected(*self), y, weight, eta, variance);
    }

    fn add_gradients(&self, fitting: Fitting, curvatures: &mut [Wide], sums: &mut [Wide]) {
        kernels::add_gradients(*self, fitting, curvatures, sums);
    }
}

/// The log of a count's factorial. Small counts, which are most, are looked up.
fn log_factorial(count: f64) -> f64 {
    static SMALL: LazyLock<Vec<f64>> =
        LazyLock::new(|| (0..256).map(|k| libm::lgamma(f64::from(k) + 1.0)).collect());
    match SMALL.get(count as usize) {
        Some(&value) if f64::from(count as u32) == count => value,
        _ => libm::lgamma(count + 1.0),
    }
}

/// These hold every family in the list to its own loss.
#[cfg(test)]
mod tests {
    use super::*;

    const PREDICTORS: [f64; 4] = [-2.5, -0.3, 0.4, 1.7];

    #[test]
    fn scores_and_curvatures_are_the_derivatives_of_the_loss() {
        let step = 1e-5;
        for family in Family::all() {
            for (eta, y) in PREDICTORS.into_iter().zip([0.2, 1.0, 0.6, 0.1]) {
                let [below, at, above] =
                    [-step, 0.0, step].map(|by| family.terms_of_row(eta + by, y));
                assert!(((above.loss - below.loss) / (2.0 * step) - at.score).abs() < 1e-7);
                assert!(((above.score - below.score) / (2.0 * step) - at.curvature).abs() < 1e-7);
            }
        }
    }

    #[test]
    fn at_the_mean_the_score_vanishes_and_the_curvature_is_the_variance() {
        for family in Family::all() {
            for eta in PREDICTORS {
                let at = family.terms_of_row(eta, family.mean(eta));
                assert!(at.score.abs() < 1e-12, "{family:?}");
                assert!((at.curvature - at.variance).abs() < 1e-12, "{family:?}");
                assert!((family.link(family.mean(eta)) - eta).abs() < 1e-12, "{family:?}");
            }
        }
    }

    #[test]
    fn far_out_the_terms_are_finite_and_the_loss_is_convex() {
        for family in Family::all() {
            for eta in [-1e7, -700.0, -40.0, 40.0, 700.0, 1e7] {
                for at in [0.0, 0.5, 1.0].map(|y| family.terms_of_row(eta, y)) {
                    assert!((at.loss + at.score + at.curvature + at.variance).is_finite());
                    assert!(at.curvature >= 0.0 && at.variance > 0.0, "{family:?} at {eta}");
                }
            }
        }
    }

    #[test]
    fn the_loss_of_a_row_at_a_bound_falls_as_it_escapes() {
        for family in Family::all() {
            let bounds = family.bounds();
            for y in [bounds.lower, bounds.upper].into_iter().flatten() {
                let slope = |eta| family.terms_of_row(eta, y).score * bounds.escape(y);
                assert!(PREDICTORS.into_iter().all(|eta| slope(eta) < 0.0), "{family:?}");
            }
        }
    }
}
