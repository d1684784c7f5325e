//! Where fits start: the first quadratic model, and the problems that begin from one.

use std::sync::Arc;

use super::newton::{Problem, State};
use super::{Engine, Plan, QuadraticModel};
use crate::error::Result;
use crate::linalg::Cholesky;

/// A Hessian is off by about the typical change in the linear predictor since it was summed, and so
/// is a step with it. This many times that is allowed for.
const HESSIAN_MARGIN: f64 = 4.0;

impl Engine {
    /// The root mean square of the change in the rows' linear predictors, weighted by their
    /// variances, in a move of this squared `distance` in standard errors.
    pub(super) fn typical_change(&self, distance: f64) -> f64 {
        (distance / self.regression().objective.null_information(&self.null.totals)).sqrt()
    }

    /// Expands the loss around the fit on all columns; or around the intercept-only fit, if the
    /// columns are too many or their fit fails.
    pub(super) fn quadratic_model(&self, guess: Option<&[f64]>) -> Result<QuadraticModel> {
        let width = self.sample().width();
        // With under two observations for each column, a GLM's fit is wild and a poor centre.
        let fewest = if self.regression().objective.is_quadratic() { width } else { 2 * width };
        let mut fitted = None;
        if let Some(absorbed) = &self.absorbed {
            fitted = Some(absorbed.outer(&absorbed.engine.quadratic.beta)?);
        } else if fewest < self.null.totals.all.weight.round() as usize {
            let plan = self.full_plan()?;
            let mut problem = [self.first_start(plan, guess)];
            self.solve(&mut problem)?;
            fitted = self.complete(plan, &problem[0], self.null.intercept)?.map(|own| own.beta);
        }
        let is_fitted = fitted.is_some();
        let beta = fitted.unwrap_or_else(|| self.null.beta(width));
        let expansion = self.regression().expand(&beta, Vec::new(), true)?;
        Ok(QuadraticModel { columns: (0..width).collect(), beta, is_fitted, expansion })
    }

    /// The problem of the model with every column, for which there is no quadratic model yet.
    fn first_start(&self, plan: &Plan, guess: Option<&[f64]>) -> Problem {
        let null = &self.null;
        let null_beta = plan.reduce(&null.beta(self.sample().width()));
        // The cross-products weighted by the counts estimate the Hessian at the solution.
        let borrowed = null.gram_y().filter(|_| self.identification.is_none());
        let mut problem = Problem {
            submodel: Some(plan.submodel.clone()),
            beta: guess.map_or_else(|| null_beta.clone(), |guess| plan.reduce(guess)),
            fallback: guess.map(|_| (null_beta, null.loss)),
            factor: borrowed.map(|gram| Arc::new(Cholesky::new(gram))),
            tolerance: match self.regression().objective.is_quadratic() {
                true => f64::INFINITY,
                false => QuadraticModel::tolerance(plan),
            },
            ..Problem::default()
        };
        // The totals may give the first step without a pass.
        if let Some(at) = null.evaluation().filter(|_| borrowed.is_some() && guess.is_none()) {
            problem.advance(at, self.regression(), null.totals.magnitude);
            // That step leaves the events' mean linear predictor as it was. It is to rise by half
            // its variance.
            let change = self.typical_change(self.sample().event_size * problem.drift.powi(2));
            problem.beta[0] += if change < 1.0 { change * change / 2.0 } else { 0.0 };
        }
        problem
    }

    /// Starts from a quadratic model that has the plan's columns, with its Hessian.
    pub(super) fn cold_start(
        &self,
        quadratic: &QuadraticModel,
        plan: &Plan,
        tolerance: f64,
    ) -> Problem {
        let objective = &*self.regression().objective;
        let event_size = self.sample().event_size;
        let mut projection = quadratic.project_plan(objective, plan);
        let drift = (projection.distance / event_size).sqrt();
        // Where every row is separated, there is not even an intercept.
        if let Some(intercept) = projection.beta.first_mut() {
            *intercept += objective.start_correction(&self.null.totals, projection.distance);
        }
        Problem {
            submodel: Some(plan.submodel.clone()),
            fallback: Some((self.null.beta(projection.beta.len()), self.null.loss + event_size)),
            beta: projection.beta,
            factor: Some(Arc::new(projection.factor)),
            drift,
            // The start is itself one Newton step from the model's centre.
            last_step: Some(drift),
            first_rate: HESSIAN_MARGIN * self.typical_change(projection.distance),
            loss: projection.loss,
            state: if objective.is_quadratic() { State::Converged } else { State::Running },
            tolerance,
            ..Problem::default()
        }
    }

    /// Starts from earlier coefficients, with a Hessian of its own.
    pub fn warm_start(&self, plan: &Plan, beta: &[f64], tolerance: f64) -> Problem {
        Problem {
            submodel: Some(plan.submodel.clone()),
            beta: plan.reduce(beta),
            tolerance,
            ..Problem::default()
        }
    }
}
