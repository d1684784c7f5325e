//! Cox's partial likelihood with Efron's ties, strata and delayed entry.
//!
//! The response is the event indicator. Given the baseline hazard, the events follow a Poisson
//! model, which is how rows are treated where they are taken one at a time. It runs in memory only.

mod likelihood;
mod monotone;
mod risks;
mod scores;
#[cfg(test)]
mod tests;
mod tree;

use std::sync::Arc;

pub use tree::RiskSets;

use super::{Ended, LogLinear, Objective, Regression, Statistic, loss_of_intercept, screen};
use crate::data::{Response, Row, Sample, Submodel};
use crate::error::{Result, require};
use crate::family::{Family, Poisson};
use crate::linalg::Matrix;
use crate::pass::evaluate::{Evaluation, ExtraRow, Query};
use crate::pass::residuals::Clusters;
use crate::pass::totals::{Asked, Totals};

/// Each event adds the log of a risk set's total to the loss, which is seldom more than this.
const LOG_RISK: f64 = 20.0;

/// See the module.
pub struct Cox(pub RiskSets);

impl Cox {
    /// The Poisson regression of the events that has the same fit, `beta`.
    pub fn as_poisson(&self, sample: &Sample, beta: &[f64]) -> Result<Regression> {
        let table = &sample.table;
        let mut offset = self.0.log_exposures(sample, &Submodel::full(sample), beta)?;
        let mut frequency = table.weight.to_vec();
        for (frequency, weight) in frequency.iter_mut().zip(table.weights.iter().flatten()) {
            *frequency /= weight.max(f64::MIN_POSITIVE);
        }
        for (row, log_exposure) in offset.iter_mut().enumerate() {
            if log_exposure.is_finite() {
                *log_exposure += table.offset.as_ref().map_or(0.0, |own| own[row]);
            } else {
                // The row is at risk at no event time.
                *log_exposure = 0.0;
                frequency[row] = 0.0;
            }
        }
        let response = Response {
            y: table.y.clone(),
            offset: Some(offset),
            frequency: Some(frequency),
            trials: None,
            weights: table.weights.clone(),
        };
        let table = Arc::new(table.with_response(response));
        let sample = Sample { weight: table.weight.clone(), table, ..sample.clone() };
        Ok(Regression { sample, objective: Arc::new(LogLinear) })
    }
}

impl Objective for Cox {
    fn family(&self) -> Family {
        Family::Poisson(Poisson)
    }

    fn evaluate(&self, sample: &Sample, queries: &[Query]) -> Result<Vec<Evaluation>> {
        self.0.evaluate(sample, queries)
    }

    fn totals(&self, sample: &Sample, _: bool) -> Result<Totals> {
        let totals = sample.totals(self.family(), Asked::default())?;
        let magnitude = totals.all.weight + LOG_RISK * totals.all.response;
        Ok(Totals { constant: 0.0, magnitude, ..totals })
    }

    /// Rows with equal covariates still differ in their times.
    fn merge_equal_rows(&self, _: &Sample) -> Option<(Sample, f64)> {
        None
    }

    fn null_intercept(&self, totals: &Totals) -> f64 {
        if totals.all.response > 0.0 { 0.0 } else { f64::NEG_INFINITY }
    }

    fn null_loss(&self, sample: &Sample, totals: &Totals) -> Result<Option<f64>> {
        loss_of_intercept(self, sample, totals).map(Some)
    }

    fn screen(&self, sample: &Sample, intercept: f64) -> Result<Vec<Statistic>> {
        let terms = Vec::from_iter(0..sample.terms.len());
        let mut statistics = screen::by_hessians(self, sample, intercept, &terms)?;
        let observations: f64 = sample.weight.iter().sum();
        statistics.iter_mut().for_each(|statistic| statistic.value /= observations);
        Ok(statistics)
    }

    /// Only contrasts within risk sets count, and those make up the Hessian at zero.
    fn identifying_gram(&self, sample: &Sample) -> Result<Option<Matrix>> {
        let submodel = &Submodel::full(sample);
        let beta = &vec![0.0; sample.width()];
        Ok(Some(self.evaluate(sample, &[Query::new(submodel, beta, true)])?.remove(0).hessian))
    }

    fn log_exposures(
        &self,
        sample: &Sample,
        submodel: &Submodel,
        beta: &[f64],
    ) -> Result<Option<Vec<f64>>> {
        self.0.log_exposures(sample, submodel, beta).map(Some)
    }

    /// A row has no terms of its own. Only starts use this, and those can do without.
    fn add_row(&self, _: &mut Evaluation, _: &[f64], _: &ExtraRow) {}

    /// The separated rows add no terms of their own, but join the others' risk sets.
    fn loss_of_separated(
        &self,
        sample: &Sample,
        others: Query,
        _: &mut dyn Iterator<Item = &Row>,
        beta: &mut [f64],
    ) -> Result<f64> {
        beta[0] = 0.0;
        let full = Submodel::full(sample);
        let all = Query::new(&full, beta, false);
        let at = self.evaluate(sample, &[all, others])?;
        Ok(at[0].loss - at[1].loss)
    }

    fn runaways(&self, sample: &Sample, ended: Ended) -> Result<Vec<usize>> {
        monotone::runaways(&self.0, sample, ended)
    }

    fn meat(&self, sample: &Sample, beta: &[f64], excluded: Vec<usize>) -> Result<Matrix> {
        require(excluded.is_empty(), "a part of a partial likelihood")?;
        self.0.meat(sample, beta)
    }

    fn cluster_scores(
        &self,
        sample: &Sample,
        beta: &[f64],
        clusters: Clusters,
    ) -> Result<Vec<f64>> {
        require(clusters.excluded.is_empty(), "a part of a partial likelihood")?;
        self.0.cluster_scores(sample, beta, clusters)
    }
}
