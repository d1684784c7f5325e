//! True refits with one copy of a row left out.

use super::small_levels::{Effects, LEAST_REMAINDER, Observation, SmallLevels};
use crate::data::Row;
use crate::error::Result;
use crate::linalg::dot;
use crate::pass::evaluate::ExtraRow;
use crate::refit::{perturbed, solve_refits};
use crate::solver::newton::{MOST_EVALUATIONS, Problem, State};
use crate::solver::{Engine, Fit, Status};

/// A refit that takes more steps is probably running off to infinity.
const MOST_STEPS: usize = 16;
/// So is one that moves its row further than this, though rounding may bring it to rest.
const FARTHEST: f64 = 12.0;
/// From this leverage on, the fit's Hessian would converge too slowly.
const OWN_HESSIAN: f64 = 0.1;
/// No refit need be more precise than this, in standard errors.
const PRECISE: f64 = 1e-8;

/// A row's linear predictor, without its offset, in a fit that leaves it out.
pub struct LeftOutValue {
    /// As the passes give it.
    pub one_step: f64,
    /// By a refit. It is NaN where leaving the row out may change the fit's rank or separation, so
    /// that it takes a new engine.
    pub refitted: f64,
}

/// What is known of a row before its refit is solved.
struct Started {
    /// Its values in the fit's columns.
    x: Vec<f64>,
    /// Its linear predictor in the fit.
    fitted: f64,
    one_step: f64,
}

/// Sets up the refit without one copy of a row, whose value may be off by `allowed`.
fn start(
    engine: &Engine,
    levels: &SmallLevels,
    fit: &Fit,
    factors: &[Effects],
    row: &Row,
    allowed: f64,
) -> (Problem, Started) {
    let submodel = &fit.plan.submodel;
    let is_separated = submodel.excluded.binary_search(&engine.rows.merged_row(row.index)).is_ok();
    let x = row.values(&submodel.columns);
    let mut step = x.clone();
    let form = fit.factor().filter(|_| !is_separated).map_or(0.0, |factor| factor.solve(&mut step));
    let fitted = row.dot(&fit.beta);
    let terms = engine.regression().family().terms_of_row(fitted + row.offset, row.y);
    let terms = terms.map(|term| term * row.copy_weight);
    let leverage = terms.curvature * form;
    let own = Observation {
        y: row.y,
        offset: row.offset,
        copy_weight: row.copy_weight,
        score: terms.score,
        curvature: terms.curvature,
        form,
    };
    let change = levels.change_of(factors, row, &own);

    // It starts where the row has the value that the passes give it.
    step.iter_mut().for_each(|step| *step *= change.shift / form);
    // This much change in the row's linear predictor is one standard error.
    let unit = (form * engine.sample().event_size).sqrt();
    let tolerance = (allowed / unit).max(PRECISE);
    let mut problem =
        perturbed(fit, vec![0.0; x.len()], &step, change.shift.abs() / unit, tolerance);
    // The fit's Hessian is off by the row's own part in it, and by how far the rows move.
    problem.first_rate = 2.0 * change.shift.abs() + 4.0 * leverage;
    if leverage > OWN_HESSIAN {
        problem.factor = None;
    }
    if let Some((_, most)) = &mut problem.fallback {
        *most -= terms.loss;
    }
    let entries = x.iter().copied().enumerate().filter(|entry| entry.1 != 0.0).collect();
    problem.extra.push(ExtraRow {
        entries,
        y: row.y,
        offset: row.offset,
        weight: -row.copy_weight,
        family: None,
    });
    problem.evaluations = MOST_EVALUATIONS - MOST_STEPS;

    let is_alone = 1.0 - leverage < LEAST_REMAINDER;
    if fit.status != Status::Fitted || is_separated || is_alone || change.is_degenerate {
        problem.state = State::Failed;
    } else if engine.regression().objective.is_quadratic() {
        problem.state = State::Converged;
    }
    (problem, Started { x, fitted, one_step: fitted + change.shift })
}

/// The values for each fit and then each row. Those of a row may be off by its `allowed` error.
pub fn refit(
    engine: &Engine,
    levels: &SmallLevels,
    fits: &[&Fit],
    rows: &[usize],
    allowed: &[f64],
) -> Result<Vec<LeftOutValue>> {
    let rows: Vec<Row> = engine.original().take(rows)?;
    let factors: Vec<_> = fits.iter().map(|fit| levels.effects(engine.sample(), fit)).collect();
    let can_run_off = !engine.regression().objective.is_quadratic();
    let start = |k: usize| {
        let owner = k / rows.len();
        let place = k % rows.len();
        Ok(start(engine, levels, fits[owner], &factors[owner], &rows[place], allowed[place]))
    };
    solve_refits(engine, fits.len() * rows.len(), start, |_, problem, started| {
        let has_run_off = |value: &f64| can_run_off && (value - started.fitted).abs() > FARTHEST;
        let refitted = problem.solution().map(|beta| dot(&started.x, beta));
        let refitted = refitted.filter(|value| !has_run_off(value)).unwrap_or(f64::NAN);
        Ok(LeftOutValue { one_step: started.one_step, refitted })
    })
}
