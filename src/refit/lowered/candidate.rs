//! One candidate's lowered refits, and the penalty that they give.

use rustc_hash::FxHashMap;

use super::series::Series;
use crate::data::Row;
use crate::error::Result;
use crate::linalg::{add_scaled, dot};
use crate::random::scramble;
use crate::refit::perturbed;
use crate::refit::sampling::{Drawn, Estimate, REPLICATES, Ranked};
use crate::solver::newton::Problem;
use crate::solver::{Engine, Fit, Plan};

/// From this leverage on, the fit's Hessian would converge too slowly.
const OWN_HESSIAN: f64 = 0.3;
/// From this leverage on, a row's drop is nothing like its series.
pub const NEARLY_ALONE: f64 = 0.9;
/// A row at its level's mean has no leverage within the level, and is given this to divide by.
const LEAST_LEVERAGE: f64 = 1e-60;
/// The error that is allowed for in the largest row not drawn, as a share of its size. Sweeps of
/// heavy-tailed designs breached the contract with less.
const MISSED: f64 = 0.15;
/// Signs that alternate from one replicate to the next.
const ALTERNATING: u64 = 0xaaaa_aaaa_aaaa_aaaa;

/// Rows by their positions.
pub type Rows = FxHashMap<usize, Row>;

/// A candidate whose penalty is being refined. Its refits are kept from one stage to the next.
pub struct Candidate {
    /// Its fit, ended at an evaluated point.
    pub fit: Fit,
    /// Its series.
    pub series: Series,
    /// The rows refitted so far.
    pub drops: FxHashMap<usize, RowDrop>,
}

/// How far a row's linear predictor drops without one of its events.
#[derive(Clone, Copy)]
pub struct RowDrop {
    /// By its refit; NaN if that failed.
    refitted: f64,
    /// About how far that is off, for stopping early.
    pub stopping_error: f64,
    /// By the series.
    by_series: f64,
    /// The row's `x' H^-1 x`.
    pub leverage: f64,
}

/// What is known of a row's drop before its refit is solved.
pub struct Started {
    by_series: f64,
    leverage: f64,
    /// The refit's own plan, if the row is separated there.
    plan: Option<Plan>,
}

/// An estimated penalty.
pub struct Penalty {
    /// NaN if a refit failed.
    pub value: f64,
    /// See [`Estimate::errors`].
    pub sampling_errors: [f64; REPLICATES],
    /// About how far the refits are off together, for stopping early.
    pub stopping_error: f64,
}

/// A row, as one fit sees it.
struct Located {
    /// Its values in the fit's columns.
    x: Vec<f64>,
    /// `H^-1 x`. To first order, lowering its count moves the coefficients by minus this.
    direction: Vec<f64>,
    /// `x' H^-1 x`.
    leverage: f64,
}

impl Candidate {
    /// Whether its fit has not failed.
    pub fn is_usable(&self) -> bool {
        self.series.total().is_finite()
    }

    /// Multiplies by the inverse of the fit's Hessian, and returns the quadratic form.
    fn solve(&self, vector: &mut [f64]) -> f64 {
        self.fit.problem.factor.as_ref().map_or(f64::NAN, |factor| factor.solve(vector))
    }

    fn locate(&self, row: &Row) -> Located {
        let mut x = row.values(&self.fit.plan.submodel.columns);
        if let Some(within) = &self.series.within {
            within.centre(row, &self.fit, &mut x);
        }
        let mut direction = x.clone();
        let leverage = self.solve(&mut direction).clamp(LEAST_LEVERAGE, f64::INFINITY);
        Located { x, direction, leverage }
    }

    /// Brings what the series says of the rows refitted so far up to a change in the series.
    pub fn update_series_drops(&mut self, rows: &Rows) {
        let mut drops = std::mem::take(&mut self.drops);
        for (position, drop) in &mut drops {
            let row = &rows[position];
            let Located { direction, leverage, .. } = self.locate(row);
            drop.by_series = self.series.of_row(row, &direction, leverage).drop;
        }
        self.drops = drops;
    }

    /// Sets up a row's refit, whose drop may be off by what `allowed` makes of its leverage.
    ///
    /// Lowering a count by one adds `x' beta` to the loss, which is a linear term.
    pub fn start(
        &self,
        engine: &Engine,
        row: &Row,
        is_fragile: bool,
        allowed: impl Fn(f64) -> f64,
    ) -> Result<(Problem, Started)> {
        let Located { x, direction, leverage: h } = self.locate(row);
        let series = self.series.of_row(row, &direction, h);
        let mut started = Started { by_series: series.drop, leverage: h, plan: None };
        let within = self.series.within.as_ref();
        if let Some(within) = within {
            started.by_series += within.drop_of_level(row);
        }
        // Within levels, a level that loses its only event simply drops out.
        let is_fragile = is_fragile && within.is_none();
        if is_fragile {
            let plan = engine.plan(self.fit.plan.kept(), Some(row.index))?;
            if plan.submodel.excluded.binary_search(&row.index).is_ok() {
                // The separated rows follow the others, by more than any leverage tells.
                let tolerance = (allowed(h) / 10.0).max(1e-10);
                let refit = engine.warm_start(&plan, &self.fit.beta, tolerance);
                started.plan = Some(plan);
                return Ok((refit, started));
            }
        }

        // The start has the series' second order too, where that is known and small. The thresholds
        // here only choose a start, and so change the time and not the solution.
        let mut step: Vec<f64> = direction.iter().map(|entry| -entry).collect();
        let mut length = h.sqrt();
        let mut second_step = series.second_gradient;
        let second_square = self.solve(&mut second_step);
        if second_square > 0.0 && second_square < 0.1 * h {
            add_scaled(&mut step, -0.5, &second_step);
            length = second_square.sqrt() / 2.0;
        } else if h < NEARLY_ALONE && series.drop < 3.0 * h {
            // Exact for a row whose leverage comes from a small level alone.
            step.iter_mut().for_each(|entry| *entry *= series.drop / h);
        }

        // An error of one standard error moves the row by at most the root of its leverage.
        let mut refit = perturbed(&self.fit, x.clone(), &step, length, allowed(h) / h.sqrt());
        refit.first_rate = 4.0 * (series.drop / h - 1.0).abs();
        // The fit itself is a known point of the refit, and gives it a first secant.
        refit.accepted = self.fit.problem.beta.clone();
        refit.gradient = x;
        refit.loss = f64::INFINITY;
        if is_fragile {
            // The row's mean may fall below the fit's remaining gradient, which must then stay in.
            add_scaled(&mut refit.linear_term, 1.0, &self.fit.problem.gradient);
            refit.factor = None;
            refit.tolerance = (refit.tolerance / 100.0).max(1e-11);
        } else if (OWN_HESSIAN..NEARLY_ALONE).contains(&h) {
            refit.factor = None;
            refit.last_step = Some(h.sqrt());
        }
        if let Some(within) = within {
            within.bend(row, &self.fit, &mut refit);
        }
        Ok((refit, started))
    }

    /// The drop that a solved refit gives.
    pub fn finish(
        &self,
        engine: &Engine,
        row: &Row,
        refit: &Problem,
        started: Started,
    ) -> Result<RowDrop> {
        let Started { by_series, leverage, plan } = started;
        let refitted = match plan {
            Some(plan) => {
                // Pseudo-counts follow the overall rate, which has lost the event too.
                let null = &engine.null;
                let intercept = null.intercept + (-null.totals.all.response.recip()).ln_1p();
                let completed = engine.complete(&plan, refit, intercept)?;
                completed.map(|lowered| row.dot(&self.fit.beta) - row.dot(&lowered.beta))
            }
            None => refit.solution().map(|lowered| {
                let mut change = self.fit.problem.beta.clone();
                add_scaled(&mut change, -1.0, lowered);
                let within = self.series.within.as_ref();
                dot(&row.values(&self.fit.plan.submodel.columns), &change)
                    + within.map_or(0.0, |within| within.drop_of_effect(row, &self.fit, lowered))
            }),
        };
        let stopping_error = refit.error * leverage.sqrt();
        Ok(RowDrop { refitted: refitted.unwrap_or(f64::NAN), stopping_error, by_series, leverage })
    }

    /// The rows that it refits: those `drawn` for all candidates, and its own of high leverage.
    pub fn sample(&self, drawn: &[Drawn], rows: &Rows) -> Vec<Drawn> {
        let own = &self.series.high_leverage_rows;
        let certain = |&row: &usize| Drawn {
            row,
            events: rows[&row].weight * rows[&row].y,
            chance: 1.0,
            signs: 0,
        };
        let shared = drawn.iter().filter(|drawn| own.binary_search(&drawn.row).is_err());
        shared.copied().chain(own.iter().map(certain)).collect()
    }

    /// Allows for errors of which the sample shows no sign, by the largest of the `undrawn` rows.
    fn allow_for_undrawn(&self, undrawn: &[Ranked], estimate: &mut Estimate) {
        let largest = |size: fn(&Ranked) -> f64| undrawn.iter().map(size).fold(0.0, f64::max);
        let columns = &self.fit.plan.submodel.columns;

        // In a candidate that fits some rows very badly, their leverage can be this many times
        // what the ranking assumed. Up to twice is within the margin of the contract's test.
        let inflation = 1.0 + self.series.first_terms() - columns.len() as f64;
        if inflation > 2.0 {
            estimate.add_error(inflation.powi(3) * largest(Ranked::third_order_size), ALTERNATING);
        }

        // A row's second term may have been badly guessed, or it may move an outlier far.
        let guessed = if self.series.is_guessed() { largest(Ranked::size) } else { 0.0 };
        let through_outlier = self.series.outlier_effect
            * largest(|row| row.events * row.leverage * row.leverage.sqrt());
        let missed = MISSED * (guessed + through_outlier);
        if missed > 0.0 {
            // Such errors differ from candidate to candidate, so each has signs of its own.
            let signs = columns.iter().fold(0, |bits, &column| scramble(bits ^ column as u64));
            estimate.add_error(missed, signs);
        }
    }

    /// The series plus the estimated total of what it misses; or, if the `sample` has every row,
    /// the total of the refits. `undrawn` are the listed rows that it does not have.
    pub fn penalty(&self, sample: &[Drawn], has_every_row: bool, undrawn: &[Ranked]) -> Penalty {
        if !self.is_usable() {
            return Penalty {
                value: f64::NAN,
                sampling_errors: [0.0; REPLICATES],
                stopping_error: 0.0,
            };
        }
        let total = if has_every_row { 0.0 } else { self.series.total() };
        let mut estimate = Estimate { total, ..Estimate::default() };
        self.allow_for_undrawn(undrawn, &mut estimate);
        let mut stopping_error = 0.0;
        for drawn in sample {
            let drop = self.drops[&drawn.row];
            let counted = if has_every_row { 0.0 } else { drop.by_series };
            estimate.add(drawn.events * (drop.refitted - counted), drawn.chance, drawn.signs);
            stopping_error += drawn.events * drop.stopping_error / drawn.chance;
        }
        Penalty { value: estimate.total, sampling_errors: estimate.errors, stopping_error }
    }
}
