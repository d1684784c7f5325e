//! A quadratic model of the loss on every column, which gives each candidate a start and a Hessian.

use std::sync::Arc;

use super::Engine;
use super::newton::{self, Problem};
use crate::error::Result;
use crate::family::Family;
use crate::linalg::{Cholesky, dot, gather};
use crate::pass::evaluate::Evaluation;

/// The loss expanded around one point.
#[derive(Default)]
pub struct Reference {
    /// The fit on every column, or the intercept-only fit where the columns are too many for that.
    pub beta: Vec<f64>,
    /// The expansion.
    pub expansion: Evaluation,
}

/// The minimum of the quadratic model over some columns.
pub struct Projection {
    /// Its coefficients.
    pub beta: Vec<f64>,
    /// The factor of its Hessian.
    pub factor: Cholesky,
    /// Its squared distance from the reference, in standard errors.
    pub distance: f64,
    /// The model's value there.
    pub loss: f64,
}

impl Reference {
    pub(super) fn new(engine: &Engine, guess: Option<&[f64]>) -> Result<Self> {
        let (sample, null) = (engine.sample(), &engine.null);
        let mut beta = null.beta(sample.width());
        let gaussian = sample.family() == Family::Gaussian;
        if sample.width() * if gaussian { 1 } else { 2 } < null.totals.weight.round() as usize {
            let plan = engine.plan((0..sample.width()).collect(), None)?;
            // The cross-products weighted by the counts estimate the Hessian at the solution.
            let borrowed = engine.gram_y.as_ref().filter(|_| engine.geometry.is_none());
            let tolerance = match gaussian {
                true => f64::INFINITY,
                // In a small level, a fraction of a standard error changes the Hessian a lot.
                false if plan.shape.layout.factors.is_empty() => 0.3,
                false => 0.01,
            };
            let mut problem = [Problem {
                shape: Some(plan.shape.clone()),
                beta: plan.reduce(guess.unwrap_or(&beta)),
                retreat: guess.map(|_| (plan.reduce(&beta), null.loss)),
                factor: borrowed.map(|gram| Arc::new(Cholesky::new(gram))),
                tolerance,
                ..Problem::default()
            }];
            newton::solve(sample, null.totals.magnitude, &mut problem)?;
            let fitted = engine.complete(&plan, &problem[0])?;
            beta = fitted.map_or(beta, |(beta, _)| beta);
        }
        Ok(Self { expansion: sample.expand(&beta)?, beta })
    }

    /// Minimises the quadratic model with every coefficient outside `columns` at zero.
    pub fn project(&self, columns: &[usize]) -> Projection {
        let Evaluation { loss, gradient, hessian } = &self.expansion;
        let mut shift: Vec<f64> = self.beta.iter().map(|beta| -beta).collect();
        columns.iter().for_each(|&column| shift[column] = 0.0);
        let pull = hessian.times(&shift);
        let mut step: Vec<f64> = columns.iter().map(|&c| -gradient[c] - pull[c]).collect();
        let factor = Cholesky::of(hessian, columns);
        factor.solve(&mut step);
        columns.iter().zip(&step).for_each(|(&column, &step)| shift[column] = step);
        let distance = dot(&shift, &hessian.times(&shift)).max(0.0);
        crate::linalg::add_scaled(&mut step, 1.0, &gather(&self.beta, columns));
        Projection {
            beta: step,
            factor,
            distance,
            loss: loss + dot(gradient, &shift) + distance / 2.0,
        }
    }
}
