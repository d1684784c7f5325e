//! Tells a Cox fit that has run off from one whose coefficient is only large.

use super::RiskSets;
use crate::data::Sample;
use crate::error::Result;
use crate::linalg::{Cholesky, norm1};
use crate::objective::Ended;
use crate::pass::evaluate::Query;

/// Columns have a range of one, so coefficients below this leave every risk within bounds.
const LARGE: f64 = 10.0;
/// A variance that has grown this many times since the start has all but lost its curvature.
const FLATTENED: f64 = 1e7;
/// A pivot this many times below its diagonal is mostly rounding.
const SINGULAR: f64 = 1e12;
/// Towards infinity each step is about one over the gap between two rows, which is far more than
/// this share of the coefficient.
const SETTLED: f64 = 1e-3;

/// The columns along which the partial likelihood rises without end.
///
/// The curvature all but vanishes there. So it does along a column with one extreme value, but
/// then Newton's steps come to an end, whereas towards infinity they never shrink.
pub fn runaways(sets: &RiskSets, sample: &Sample, ended: Ended) -> Result<Vec<usize>> {
    let Ended { submodel, accepted, solution, identifying_gram } = ended;
    let columns = &submodel.columns;
    let columns_where = |test: &dyn Fn(usize) -> bool| {
        (0..columns.len()).filter(|&k| test(k)).map(|k| columns[k]).collect()
    };
    if norm1(accepted) < LARGE {
        return Ok(Vec::new());
    }
    let Some(beta) = solution else {
        return Ok(columns_where(&|k| accepted[k].abs() > LARGE));
    };
    let at = sets.evaluate(sample, &[Query::new(submodel, beta, true)])?.remove(0);
    let factor = Cholesky::new(&at.hessian);
    let mut step = at.gradient;
    factor.solve(&mut step);
    let variances = factor.inverse();
    let variances_at_zero = Cholesky::of(identifying_gram, columns).inverse();
    Ok(columns_where(&|k| {
        let is_settled = step[k].abs() < SETTLED * accepted[k].abs()
            && at.hessian[k][k] > 0.0
            && factor.condition() < SINGULAR;
        variances[k][k] > FLATTENED * variances_at_zero[k][k] && !is_settled
    }))
}
