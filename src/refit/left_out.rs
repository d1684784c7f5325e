//! True refits with one copy of a row left out, for the jackknife.

use super::one_step::{LEAST_REMAINDER, one_step};
use crate::design::{Row, Sample};
use crate::error::Result;
use crate::family::Family;
use crate::fit::newton::{ExtraRow, State};
use crate::fit::{Engine, Fit, Status};
use crate::kernels::respond_once;
use crate::linalg::dot;

/// A refit that takes more steps is probably running off to infinity.
const MOST_STEPS: usize = 16;

impl Engine {
    /// For each fit and then each row, the one-step and the true left-out value. That is NaN where leaving the row out
    /// may change the fit's rank or separation, so that it takes a new engine.
    pub fn left_out(&self, fits: &[&Fit], rows: &[usize]) -> Result<Vec<[f64; 2]>> {
        let (sample, family): (&Sample, _) = (self.sample(), self.sample().family());
        let taken: Vec<Row> = self.original.take(rows)?;
        let start = |k: usize| {
            let (fit, row) = (&fits[k / rows.len()], &taken[k % rows.len()]);
            let merged = self
                .condensed
                .groups
                .as_ref()
                .map_or(row.index, |groups| groups[row.index] as usize);
            let unusable = fit.status != Status::Fitted
                || fit.plan.shape.excluded.binary_search(&merged).is_ok();
            let x = row.values(&fit.plan.shape.columns);
            let (mut step, weight) = (x.clone(), row.trials);
            let form =
                fit.problem.factor.as_ref().map_or(f64::NAN, |factor| factor.solve(&mut step));
            let eta = row.offset + dot(&x, &fit.problem.beta);
            let [loss, residual, variance] =
                respond_once(family, eta, row.y).map(|term| term * weight);
            let change = if unusable { 0.0 } else { one_step(form, residual, variance) };
            step.iter_mut().for_each(|step| *step *= change / form);
            let mut problem = fit.refit(
                vec![0.0; x.len()],
                &step,
                change.abs() / (form * sample.event_size).sqrt(),
                1e-8,
            );
            if let Some((_, most)) = &mut problem.retreat {
                *most -= loss;
            }
            if variance * form > 0.1 {
                problem.factor = None;
            }
            let entries = x.iter().copied().enumerate().filter(|entry| entry.1 != 0.0).collect();
            problem.extra.push(ExtraRow { entries, y: row.y, offset: row.offset, weight: -weight });
            problem.evaluations = crate::fit::newton::MOST_EVALUATIONS - MOST_STEPS;
            if unusable || 1.0 - variance * form < LEAST_REMAINDER {
                problem.state = State::Failed;
            } else if family == Family::Gaussian {
                problem.state = State::Converged;
            }
            Ok((problem, (x, eta - row.offset + change)))
        };
        self.refit(sample, fits.len() * rows.len(), start, |_, problem, (x, stepped)| {
            Ok([
                stepped,
                if problem.state == State::Converged { dot(&x, &problem.beta) } else { f64::NAN },
            ])
        })
    }
}
