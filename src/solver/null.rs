//! The intercept-only fit, from which everything else starts.

use std::sync::Arc;

use super::newton::{self, Problem};
use crate::data::Submodel;
use crate::error::{Error, Result};
use crate::linalg::Matrix;
use crate::objective::Regression;
use crate::pass::evaluate::Evaluation;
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
    /// Fails if no finite intercept fits. `for_fitting` says that other fits are to follow.
    pub fn new(regression: &Regression, for_fitting: bool) -> Result<Self> {
        let Regression { sample, objective } = regression;
        let totals = Arc::new(objective.totals(sample, for_fitting)?);
        let intercept = objective.null_intercept(&totals);
        if !intercept.is_finite() {
            return Err(Error::NoVariation);
        }
        if let Some(loss) = objective.null_loss(sample, &totals)? {
            return Ok(Self { intercept, loss, totals });
        }
        let submodel = Some(Arc::new(Submodel::new(sample, vec![0], Vec::new())));
        let mut problem =
            [Problem { submodel, beta: vec![intercept], tolerance: 1e-10, ..Problem::default() }];
        newton::solve(regression, totals.magnitude, &mut problem)?;
        Ok(Self { intercept: problem[0].beta[0], loss: problem[0].loss, totals })
    }

    /// `X' diag(y) X`, if the totals have it.
    pub fn gram_y(&self) -> Option<&Arc<Matrix>> {
        self.totals.columns.as_ref().map(|columns| &columns.gram_y)
    }

    /// Its loss and gradient in the model with every column, if the totals tell those.
    pub fn evaluation(&self) -> Option<Evaluation> {
        let ColumnTotals { gram_y, exposed } = self.totals.columns.as_ref()?;
        let rate = self.totals.all.response / self.totals.all.offset;
        let gradient =
            exposed.iter().zip(&gram_y[0]).map(|(exposed, events)| rate * exposed - events);
        Some(Evaluation { loss: self.loss, gradient: gradient.collect(), ..Evaluation::default() })
    }

    /// Its coefficients in a model of `width` columns.
    pub fn beta(&self, width: usize) -> Vec<f64> {
        (0..width).map(|column| if column == 0 { self.intercept } else { 0.0 }).collect()
    }
}
