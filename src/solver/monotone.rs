//! Tells a Cox fit that has run off from one whose coefficient is only large.

use super::newton::{Problem, State};
use super::{Engine, Plan};
use crate::error::Result;
use crate::family::Family;
use crate::linalg::{Cholesky, norm1};
use crate::pass::evaluate::Query;

/// Columns have a range of one, so coefficients below this leave every risk within bounds.
const LARGE: f64 = 10.0;
/// A variance that has grown this many times since the start has all but lost its curvature.
const FLATTENED: f64 = 1e7;
/// A pivot this many times below its diagonal is mostly rounding.
const SINGULAR: f64 = 1e12;

impl Engine {
    /// The columns along which a Cox model's partial likelihood rises without end.
    ///
    /// The curvature all but vanishes there. So it does along a column with one extreme value, but
    /// then Newton's steps come to an end, whereas towards infinity they never shrink.
    pub(super) fn runaways(&self, plan: &Plan, problem: &Problem) -> Result<Vec<usize>> {
        let (Some(identification), Family::Cox) = (&self.identification, self.sample().family())
        else {
            return Ok(Vec::new());
        };
        let (columns, beta) = (&plan.submodel.columns, &problem.accepted);
        let chosen = |test: &dyn Fn(usize) -> bool| {
            (0..columns.len()).filter(|&k| test(k)).map(|k| columns[k]).collect()
        };
        if norm1(beta) < LARGE {
            return Ok(Vec::new());
        }
        if problem.state != State::Converged {
            return Ok(chosen(&|k| beta[k].abs() > LARGE));
        }
        let query = Query { submodel: &plan.submodel, beta: &problem.beta, hessian: true };
        let at = self.sample().evaluate(&[query])?.remove(0);
        let factor = Cholesky::new(&at.hessian);
        let mut step = at.gradient;
        factor.solve(&mut step);
        let contrasts = &identification.present.as_ref().unwrap_or(&identification.whole).gram;
        let (now, at_zero) = (factor.inverse(), Cholesky::of(contrasts, columns).inverse());
        Ok(chosen(&|k| {
            let settled = step[k].abs() < 1e-3 * beta[k].abs()
                && at.hessian[k][k] > 0.0
                && factor.condition() < SINGULAR;
            now[k][k] > FLATTENED * at_zero[k][k] && !settled
        }))
    }
}
