//! Lowered refits within the levels of an absorbed fixed effect.
//!
//! A row's mean is its level's total times its share of that. The total drops by the closed form in
//! `levels`, alike in every candidate. The log of the share drops as a row's linear predictor does
//! in any other fit, with the row measured from its level's mean.

use std::sync::Arc;

use super::levels::drop_of_level;
use super::series::with_intercept_part;
use crate::data::{Row, Submodel};
use crate::error::Result;
use crate::linalg::{Cholesky, Matrix, add_scaled, dot};
use crate::pass::evaluate::Evaluation;
use crate::pass::shares::Moments;
use crate::pass::totals::Totals;
use crate::solver::newton::Problem;
use crate::solver::{Absorbed, Fit};

/// What all candidates share. Rows, fits and matrices here have the inner columns.
pub struct Within {
    absorbed: Arc<Absorbed>,
    totals: Arc<Totals>,
    /// The cross-products of the events, about their own means within the levels.
    of_events: Matrix,
    /// The same about the means that the centre of the quadratic model gives.
    at_centre: Matrix,
    /// The sum, over the events, of their levels' drops.
    pub of_levels: f64,
}

impl Within {
    /// `totals` are the outer engine's.
    pub fn new(absorbed: Arc<Absorbed>, totals: Arc<Totals>) -> Result<Self> {
        let engine = &absorbed.engine;
        let centre = [(&Submodel::full(engine.sample()), &engine.quadratic.beta[..])];
        let moments = |kind| absorbed.conditional.moments(engine.sample(), &centre, kind);
        let of_events = moments(Moments::OfEvents)?.remove(0);
        let mut at_centre = moments(Moments::OfScores)?.remove(0);
        at_centre.add_scaled(1.0, &of_events);
        let with_events = absorbed.sums.iter().filter(|sums| sums.response > 0.0);
        let of_levels = with_events.map(|sums| sums.response * drop_of_level(sums, &totals)).sum();
        Ok(Self { absorbed, totals, of_events, at_centre, of_levels })
    }

    /// A candidate's penalty, as far as the centre of the quadratic model tells it.
    pub fn first_penalty(&self, submodel: &Submodel) -> f64 {
        let columns = &submodel.columns;
        let factor = Cholesky::of(&self.absorbed.engine.quadratic.expansion.hessian, columns);
        let events = self.totals.all.response;
        let trace = factor.inverse().trace_with(&self.at_centre, columns);
        self.of_levels + with_intercept_part(trace, 0.0, events)
    }

    /// For each fit, the sum of the events' leverages; NaN if it failed. `absorbed` is watched.
    pub fn traces(&self, absorbed: &Absorbed, fits: &[Fit]) -> Result<Vec<f64>> {
        let models: Vec<_> =
            fits.iter().map(|fit| (&*fit.plan.submodel, &fit.problem.beta[..])).collect();
        let usable: Vec<usize> = (0..fits.len()).filter(|&k| fits[k].factor().is_some()).collect();
        let models = crate::linalg::gather(&models, &usable);
        let of_scores =
            absorbed.conditional.moments(absorbed.engine.sample(), &models, Moments::OfScores)?;
        let mut traces = vec![f64::NAN; fits.len()];
        for (k, of_scores) in usable.into_iter().zip(of_scores) {
            let inverse = fits[k].factor().expect("it is usable").inverse();
            let columns = &fits[k].plan.submodel.columns;
            traces[k] = inverse.trace_with(&self.of_events, columns)
                + inverse.trace_with(&of_scores, &Vec::from_iter(0..columns.len()));
        }
        Ok(traces)
    }

    /// How far the log of the total of a row's level drops.
    pub fn drop_of_level(&self, row: &Row) -> f64 {
        drop_of_level(&self.absorbed.sums[row.codes[self.absorbed.factor] as usize], &self.totals)
    }

    /// The log of what a row's share is divided by. Its gradient is the level's mean.
    fn log_sum(&self, row: &Row, fit: &Fit, beta: &[f64]) -> Evaluation {
        let level = self.absorbed.level_of(row);
        self.absorbed.conditional.log_sum_of(level, (&fit.plan.submodel, beta), false)
    }

    /// Measures a row's values `x` from its level's mean in a fit.
    pub fn centre(&self, row: &Row, fit: &Fit, x: &mut [f64]) {
        add_scaled(x, -1.0, &self.log_sum(row, fit, &fit.problem.beta).gradient);
        x[0] = 0.0;
    }

    /// Lowering a count adds the log of the row's share to the loss. Given a `refit` that has only
    /// the tangent of that at the fit, this adds the rest.
    pub fn bend(&self, row: &Row, fit: &Fit, refit: &mut Problem) {
        let at_fit = self.log_sum(row, fit, &fit.problem.beta);
        add_scaled(&mut refit.linear_term, 1.0, &at_fit.gradient);
        let constant = at_fit.loss - dot(&at_fit.gradient, &fit.problem.beta);
        let level = self.absorbed.level_of(row);
        let conditional = self.absorbed.conditional.clone();
        let submodel = fit.plan.submodel.clone();
        refit.own_term = Some(Box::new(move |beta, at| {
            let own = conditional.log_sum_of(level, (&submodel, beta), at.hessian.size > 0);
            at.loss += constant - own.loss;
            add_scaled(&mut at.gradient, -1.0, &own.gradient);
            at.hessian.add_scaled(-1.0, &own.hessian);
        }));
    }

    /// How far the effect of a row's level drops, from a fit to its `lowered` coefficients.
    pub fn drop_of_effect(&self, row: &Row, fit: &Fit, lowered: &[f64]) -> f64 {
        let [before, after] =
            [&fit.problem.beta[..], lowered].map(|beta| self.log_sum(row, fit, beta).loss);
        self.drop_of_level(row) + (after - before)
    }
}
