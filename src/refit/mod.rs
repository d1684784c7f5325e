//! The lowered and the left-out refits.
//!
//! Each is the engine's own Newton iteration on a slightly changed objective. Refitting every row
//! would cost the square of the rows. So an approximation gives the total over all rows, and true
//! refits of a [`sampling`] of them both correct that total and measure the error that is left.

pub mod left_out;
pub mod lowered;
pub mod sampling;
mod tied_levels;

use std::sync::Arc;

use crate::control::try_map;
use crate::error::Result;
use crate::linalg::{add_scaled, dot};
use crate::solver::newton::Problem;
use crate::solver::{Engine, Fit};

/// The problem whose objective is a fit's own plus `linear_term' beta`. It starts a `step` away
/// from the fit, which is `length` standard errors.
///
/// The fit's remaining gradient is taken off, so that the difference between the two solutions is
/// exact even where it is smaller than the fit's tolerance.
fn perturbed(
    fit: &Fit,
    mut linear_term: Vec<f64>,
    step: &[f64],
    length: f64,
    tolerance: f64,
) -> Problem {
    let base = &fit.problem;
    add_scaled(&mut linear_term, -1.0, &base.gradient);
    let mut beta = base.beta.clone();
    add_scaled(&mut beta, 1.0, step);
    Problem {
        submodel: Some(Arc::clone(&fit.plan.submodel)),
        fallback: Some((base.beta.clone(), base.loss + dot(&linear_term, &base.beta))),
        factor: base.factor.clone(),
        last_step: Some(length),
        linear_term,
        beta,
        tolerance,
        ..Problem::default()
    }
}

/// Solves `count` refits in batches. `start` gives each one's problem, with a note of anything that
/// `finish` needs beside the solution.
fn solve_refits<Note, T: Send>(
    engine: &Engine,
    count: usize,
    start: impl Fn(usize) -> Result<(Problem, Note)> + Sync,
    finish: impl Fn(usize, Problem, Note) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let sample = engine.sample();
    sample.control.expect(count);
    let batches = try_map(sample.batches(count, |_| sample.width()), |batch| {
        let (mut problems, notes): (Vec<_>, Vec<_>) =
            batch.clone().map(&start).collect::<Result<_>>()?;
        engine.solve(&mut problems)?;
        sample.control.advance(batch.len());
        let solved = batch.zip(problems).zip(notes);
        solved.map(|((k, problem), note)| finish(k, problem, note)).collect::<Result<Vec<T>>>()
    })?;
    Ok(batches.into_iter().flatten().collect())
}
