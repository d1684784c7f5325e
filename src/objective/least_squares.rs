//! Least squares, corrected for any measurement errors of known covariance.
//!
//! Errors of covariance S in the columns add `beta' S beta / 2` to the expected loss of each
//! observation, and `S beta` to its expected score. The correction takes those off.

use super::{Objective, glm_cluster_scores, glm_meat, loss_of_intercept};
use crate::data::{Column, Sample, Submodel};
use crate::error::{Result, require};
use crate::family::{Family, Gaussian};
use crate::linalg::{Matrix, add_scaled};
use crate::pass::evaluate::{Evaluation, Query};
use crate::pass::residuals::Clusters;
use crate::pass::totals::Totals;

/// One entry of the covariance of the measurement errors.
#[derive(Clone, Copy)]
pub struct ErrorCovariance {
    /// The two columns.
    pub columns: [usize; 2],
    /// The covariance of their errors.
    pub value: f64,
}

/// See the module.
#[derive(Default)]
pub struct LeastSquares {
    /// The entries that are not zero, for stored columns in their standardised units.
    errors: Vec<ErrorCovariance>,
}

impl LeastSquares {
    /// From the `errors` of some of a sample's columns, in those columns' own units.
    pub fn corrected(sample: &Sample, errors: &[ErrorCovariance]) -> Result<Self> {
        let stored = |column: usize| match sample.columns.get(column) {
            Some(&Column::Dense(stored)) => Some(stored),
            _ => None,
        };
        let scalings = &sample.table.storage.scalings;
        let standardise = |entry: &ErrorCovariance| {
            let a = stored(entry.columns[0])?;
            let b = stored(entry.columns[1])?;
            let value = entry.value / scalings[a].scale() / scalings[b].scale();
            Some(ErrorCovariance { columns: [a, b], value })
        };
        let standardised: Vec<_> = errors.iter().filter_map(standardise).collect();
        require(standardised.len() == errors.len(), "measurement error in a factor")?;
        Ok(Self { errors: standardised })
    }

    /// The entries that a submodel has, by position among its columns.
    fn errors_in(&self, submodel: &Submodel) -> impl Iterator<Item = ErrorCovariance> {
        let layout = &submodel.layout;
        let position =
            |stored| layout.slots.iter().position(|&slot| layout.dense.get(slot) == Some(&stored));
        self.errors.iter().filter_map(move |entry| {
            let columns = [position(entry.columns[0])?, position(entry.columns[1])?];
            Some(ErrorCovariance { columns, ..*entry })
        })
    }

    /// What the errors add to the expected score of each observation.
    fn bias(&self, sample: &Sample, beta: &[f64]) -> Vec<f64> {
        let mut bias = vec![0.0; beta.len()];
        for ErrorCovariance { columns: [a, b], value } in self.errors_in(&Submodel::full(sample)) {
            bias[a] += value * beta[b];
        }
        bias
    }
}

impl Objective for LeastSquares {
    fn family(&self) -> Family {
        Family::Gaussian(Gaussian)
    }

    fn evaluate(&self, sample: &Sample, queries: &[Query]) -> Result<Vec<Evaluation>> {
        let mut evaluations = sample.evaluate(self.family(), queries)?;
        if self.errors.is_empty() {
            return Ok(evaluations);
        }
        let observations: f64 = sample.weight.iter().sum();
        for (query, at) in queries.iter().zip(&mut evaluations) {
            for ErrorCovariance { columns: [a, b], value } in self.errors_in(query.submodel) {
                let total = observations * value;
                at.loss -= total * query.beta[a] * query.beta[b] / 2.0;
                at.gradient[a] -= total * query.beta[b];
                if query.hessian {
                    at.hessian[a][b] -= total;
                }
            }
        }
        Ok(evaluations)
    }

    fn is_quadratic(&self) -> bool {
        true
    }

    /// One pass fits every candidate, so there is little to gain, and the spread of the merged
    /// responses would be lost.
    fn merge_equal_rows(&self, _: &Sample) -> Option<(Sample, f64)> {
        None
    }

    fn null_loss(&self, sample: &Sample, totals: &Totals) -> Result<Option<f64>> {
        loss_of_intercept(self, sample, totals).map(Some)
    }

    /// At the solution the uncorrected scores add up to the observations times the bias.
    fn meat(&self, sample: &Sample, beta: &[f64], excluded: Vec<usize>) -> Result<Matrix> {
        let mut meat = glm_meat(self.family(), sample, beta, excluded)?;
        if !self.errors.is_empty() {
            let bias = self.bias(sample, beta).into_iter().enumerate();
            let bias: Vec<_> = bias.filter(|entry| entry.1 != 0.0).collect();
            meat.add_outer(-sample.weight.iter().sum::<f64>(), &bias);
        }
        Ok(meat)
    }

    fn cluster_scores(
        &self,
        sample: &Sample,
        beta: &[f64],
        clusters: Clusters,
    ) -> Result<Vec<f64>> {
        let mut sums = glm_cluster_scores(self.family(), sample, beta, clusters)?;
        if !self.errors.is_empty() {
            let bias = self.bias(sample, beta);
            for (&cluster, weight) in clusters.codes.iter().zip(sample.weight.iter()) {
                add_scaled(&mut sums[cluster * beta.len()..], -weight, &bias);
            }
        }
        Ok(sums)
    }
}
