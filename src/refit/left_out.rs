//! True refits with one copy of a row left out, for the jackknife.

use super::small_levels::{LEAST_REMAINDER, Observation, SmallLevels};
use crate::data::Row;
use crate::error::Result;

use crate::kernels::Terms;
use crate::linalg::dot;
use crate::pass::evaluate::ExtraRow;
use crate::solver::newton::{MOST_EVALUATIONS, State};
use crate::solver::{Engine, Fit, Status};

/// A refit that takes more steps is probably running off to infinity.
const MOST_STEPS: usize = 16;
/// So is one that moves its row further than this, though rounding may bring it to rest.
const FARTHEST: f64 = 12.0;
/// From this leverage on, the fit's Hessian would converge too slowly.
const OWN_HESSIAN: f64 = 0.1;
/// No refit need be more precise than this, in standard errors.
const PRECISE: f64 = 1e-8;

impl Engine {
    /// For each fit and then each row, the left-out value that the passes give it and the true one,
    /// which may be off by the row's `allowed` error.
    ///
    /// The true one is NaN where leaving the row out may change the fit's rank or separation, so
    /// that it takes a new engine.
    pub fn left_out(
        &self,
        levels: &SmallLevels,
        fits: &[&Fit],
        rows: &[usize],
        allowed: &[f64],
    ) -> Result<Vec<[f64; 2]>> {
        let (sample, family) = (self.sample(), self.regression().family());
        let is_quadratic = self.regression().objective.is_quadratic();
        let taken: Vec<Row> = self.original().take(rows)?;
        let factors: Vec<_> = fits.iter().map(|fit| levels.effects(sample, fit)).collect();
        let start = |k: usize| {
            let (owner, place) = (k / rows.len(), k % rows.len());
            let (fit, row) = (fits[owner], &taken[place]);
            let merged = self.rows.merged_row(row.index);
            let is_separated = fit.plan.submodel.excluded.binary_search(&merged).is_ok();
            let x = row.values(&fit.plan.submodel.columns);
            let mut step = x.clone();
            let form = fit
                .factor()
                .filter(|_| !is_separated)
                .map_or(0.0, |factor| factor.solve(&mut step));
            let eta = row.dot(&fit.beta);
            let Terms { loss, score: residual, curvature: variance, .. } =
                family.terms_of_row(eta + row.offset, row.y).map(|term| term * row.trials);
            let own = Observation {
                y: row.y,
                offset: row.offset,
                trials: row.trials,
                residual,
                variance,
                form,
            };
            let departure = levels.departure_of(&factors[owner], row, &own);

            step.iter_mut().for_each(|step| *step *= departure.change / form);
            // This much change in the row's linear predictor is one standard error.
            let unit = (form * sample.event_size).sqrt();
            let tolerance = (allowed[place] / unit).max(PRECISE);
            let mut problem =
                fit.refit(vec![0.0; x.len()], &step, departure.change.abs() / unit, tolerance);
            problem.first_rate = 2.0 * departure.change.abs() + 4.0 * variance * form;
            if let Some((_, most)) = &mut problem.fallback {
                *most -= loss;
            }
            if variance * form > OWN_HESSIAN {
                problem.factor = None;
            }
            let entries = x.iter().copied().enumerate().filter(|entry| entry.1 != 0.0).collect();
            problem.extra.push(ExtraRow {
                entries,
                y: row.y,
                offset: row.offset,
                weight: -row.trials,
            });
            problem.evaluations = MOST_EVALUATIONS - MOST_STEPS;
            let is_alone = 1.0 - variance * form < LEAST_REMAINDER;
            if fit.status != Status::Fitted || is_separated || is_alone || departure.is_degenerate {
                problem.state = State::Failed;
            } else if is_quadratic {
                problem.state = State::Converged;
            }
            Ok((problem, (x, eta, departure.change)))
        };
        self.refit(fits.len() * rows.len(), start, |_, problem, (x, eta, change)| {
            let refitted = dot(&x, &problem.beta);
            let has_run_off = !is_quadratic && (refitted - eta).abs() > FARTHEST;
            let is_found = problem.state == State::Converged && !has_run_off;
            Ok([eta + change, if is_found { refitted } else { f64::NAN }])
        })
    }
}
