//! Poisson regression. It is a GLM like any other, but its means are products, so that totals give
//! much in closed form that would otherwise take a pass.

use super::Objective;
use crate::data::Sample;
use crate::error::Result;
use crate::family::{Family, Poisson};
use crate::pass::totals::{Asked, Totals};

/// See the module.
pub struct LogLinear;

impl Objective for LogLinear {
    fn family(&self) -> Family {
        Family::Poisson(Poisson)
    }

    fn fits_level_totals(&self) -> bool {
        true
    }

    fn totals(&self, sample: &Sample, for_fitting: bool) -> Result<Totals> {
        let mut totals =
            sample.totals(self.family(), Asked { exposures: true, columns: for_fitting })?;
        if sample.event_size != 1.0 {
            // The family takes an event to be of size one, which it is not for amounts.
            totals.magnitude = sample.event_size * totals.all.weight + 4.0 * totals.all.response;
        }
        Ok(totals)
    }

    /// Rows with different exposures merge too, into one with their mean exposure.
    fn merge_equal_rows(&self, sample: &Sample) -> Option<(Sample, f64)> {
        let distinct = sample.distinct_rows()?;
        let Some(offset) = &sample.table.offset else {
            return Some((distinct.merge(sample, None), 0.0));
        };
        let exposures = distinct.mean(sample, |row| offset[row].exp(), 1.0);
        let pooled: Vec<f64> = exposures.into_iter().map(f64::ln).collect();
        let mut shift = 0.0;
        for (row, &group) in distinct.groups.iter().enumerate() {
            shift +=
                sample.weight[row] * sample.table.y[row] * (pooled[group as usize] - offset[row]);
        }
        Some((distinct.merge(sample, Some(pooled)), shift))
    }

    fn null_intercept(&self, totals: &Totals) -> f64 {
        (totals.all.response / totals.all.offset).ln()
    }

    fn null_loss(&self, _: &Sample, totals: &Totals) -> Result<Option<f64>> {
        Ok(Some(totals.all.response * (1.0 - self.null_intercept(totals)) - totals.weighted_offset))
    }

    fn null_information(&self, totals: &Totals) -> f64 {
        totals.all.response
    }

    /// Leaving out variation in the linear predictor raises the mean of its exponential.
    fn start_correction(&self, totals: &Totals, distance: f64) -> f64 {
        -distance / (2.0 * totals.all.response)
    }

    /// The step is the observed total over the fitted one, less one.
    fn exact_intercept_step(&self, step: f64) -> Option<f64> {
        Some(step.ln_1p())
    }
}
