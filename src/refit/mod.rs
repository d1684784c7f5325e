//! The lowered and the left-out refits.
//!
//! Each is the engine's own Newton iteration on a slightly changed objective. Where refitting
//! every row would cost the square of the rows, a series gives the total, and true refits of a
//! priority sample of rows both correct it and measure what error is left.

pub mod left_out;
mod levels;
pub mod lowered;
pub mod one_step;
pub mod ranking;
pub mod roughness;
pub mod series;
pub mod small_levels;
pub mod survey;

use std::sync::Arc;

use crate::control::try_map;
use crate::error::Result;
use crate::solver::newton::{self, Problem};
use crate::solver::{Engine, Fit};

impl Fit {
    /// The refit whose objective is the fit's own plus `linear_term' beta`, from the start `beta + step`.
    ///
    /// The fit's remaining gradient is taken off, so that the difference between the two
    /// solutions is exact even where it is smaller than the fit's tolerance.
    fn refit(
        &self,
        mut linear_term: Vec<f64>,
        step: &[f64],
        length: f64,
        tolerance: f64,
    ) -> Problem {
        let base = &self.problem;
        crate::linalg::add_scaled(&mut linear_term, -1.0, &base.gradient);
        let mut beta = base.beta.clone();
        crate::linalg::add_scaled(&mut beta, 1.0, step);
        Problem {
            submodel: Some(Arc::clone(&self.plan.submodel)),
            fallback: Some((
                base.beta.clone(),
                base.loss + crate::linalg::dot(&linear_term, &base.beta),
            )),
            factor: base.factor.clone(),
            last_step: Some(length),
            linear_term,
            beta,
            tolerance,
            ..Problem::default()
        }
    }
}

impl Engine {
    /// Solves `count` refits in batches. `start` gives each one's problem, with anything that
    /// `finish` needs beside the solution.
    fn refit<N, T: Send>(
        &self,

        count: usize,
        start: impl Fn(usize) -> Result<(Problem, N)> + Sync,
        finish: impl Fn(usize, Problem, N) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let sample = self.sample();
        sample.control.expect(count);
        let batches = try_map(sample.batches(count, |_| sample.width()), |batch| {
            let (mut problems, notes): (Vec<_>, Vec<_>) =
                batch.clone().map(&start).collect::<Result<_>>()?;
            newton::solve(self.regression(), self.null.totals.magnitude, &mut problems)?;
            sample.control.advance(batch.len());
            batch
                .zip(problems)
                .zip(notes)
                .map(|((k, problem), note)| finish(k, problem, note))
                .collect::<Result<Vec<T>>>()
        })?;
        Ok(batches.into_iter().flatten().collect())
    }
}
