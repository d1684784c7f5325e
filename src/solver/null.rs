//! The intercept-only fit, from which everything else starts.

use std::sync::Arc;

use super::newton::{self, Problem};
use crate::data::{Sample, Submodel};
use crate::error::{Error, Result};
use crate::family::Family;
use crate::pass::evaluate::{Evaluation, Query};
use crate::pass::totals::{ColumnTotals, Totals};

/// The intercept-only fit.
#[derive(Clone)]
pub struct Null {
    /// Its coefficient.
    pub intercept: f64,
    /// Its loss.
    pub loss: f64,
    /// The sample's totals.
    pub totals: Arc<Totals>,
}

impl Null {
    /// Fails if no finite intercept fits. See [`Sample::totals`] for `of_columns`.
    pub fn new(sample: &Sample, of_columns: bool) -> Result<Self> {
        let (family, totals) = (sample.family(), Arc::new(sample.totals(of_columns)?));
        let intercept = match family {
            Family::Poisson => family.link(totals.response / totals.offset),
            Family::Cox if totals.response > 0.0 => 0.0,
            Family::Cox => return Err(Error::NoVariation),
            _ => family.link(totals.response / totals.weight) - totals.offset / totals.weight,
        };
        if !intercept.is_finite() {
            return Err(Error::NoVariation);
        }
        if family == Family::Poisson {
            let loss = totals.response * (1.0 - intercept) - totals.weighted_offset;
            return Ok(Self { intercept, loss, totals });
        }
        let submodel = Submodel::new(sample, vec![0], Vec::new());
        if family != Family::Binomial || sample.table.offset.is_none() {
            let query = Query { submodel: &submodel, beta: &[intercept], hessian: false };
            return Ok(Self { intercept, loss: sample.evaluate(&[query])?[0].loss, totals });
        }
        let submodel = Some(Arc::new(submodel));
        let mut problem =
            [Problem { submodel, beta: vec![intercept], tolerance: 1e-10, ..Problem::default() }];
        newton::solve(sample, totals.magnitude, &mut problem)?;
        Ok(Self { intercept: problem[0].beta[0], loss: problem[0].loss, totals })
    }

    /// Its loss and gradient in the model with every column, if the totals tell those.
    pub fn evaluation(&self) -> Option<Evaluation> {
        let ColumnTotals { gram_y, exposed } = self.totals.columns.as_ref()?;
        let rate = self.totals.response / self.totals.offset;
        let gradient =
            exposed.iter().zip(&gram_y[0]).map(|(exposed, events)| rate * exposed - events);
        Some(Evaluation { loss: self.loss, gradient: gradient.collect(), ..Evaluation::default() })
    }

    /// Its coefficients in a model of `width` columns.
    pub fn beta(&self, width: usize) -> Vec<f64> {
        (0..width).map(|column| if column == 0 { self.intercept } else { 0.0 }).collect()
    }
}
