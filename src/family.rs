//! Response distributions with their canonical links. The vector forms are in `kernels`.

use std::sync::LazyLock;

/// The loss is the negative log-likelihood less its constant; for Gaussian data, half the
/// squared error. A binomial response is a proportion, with its trials in the weight.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    Poisson,
    Gaussian,
    Binomial,
    /// The response is the event indicator, and [`crate::cox`] has the partial likelihood.
    Cox,
}

impl Family {
    /// The way in which a row's linear predictor can run off while its loss keeps falling:
    /// -1 or 1, or 0 if the row pins it.
    pub fn escape(self, y: f64) -> f64 {
        match self {
            Self::Poisson | Self::Binomial | Self::Cox if y == 0.0 => -1.0,
            Self::Binomial if y == 1.0 => 1.0,
            _ => 0.0,
        }
    }

    /// The linear predictor that gives a mean.
    pub fn link(self, mean: f64) -> f64 {
        match self {
            Self::Poisson | Self::Cox => mean.ln(),
            Self::Gaussian => mean,
            Self::Binomial => (mean / (1.0 - mean)).ln(),
        }
    }

    /// The constant that the loss of one row leaves out.
    pub fn constant(self, y: f64, trials: f64) -> f64 {
        match self {
            Self::Poisson => log_factorial(y),
            Self::Gaussian | Self::Cox => 0.0,
            Self::Binomial => {
                log_factorial(y * trials) + log_factorial(trials - y * trials)
                    - log_factorial(trials)
            }
        }
    }
}

fn log_factorial(count: f64) -> f64 {
    static SMALL: LazyLock<Vec<f64>> =
        LazyLock::new(|| (0..256).map(|k| libm::lgamma(f64::from(k) + 1.0)).collect());
    match SMALL.get(count as usize) {
        Some(&value) if f64::from(count as u32) == count => value,
        _ => libm::lgamma(count + 1.0),
    }
}
