//! Damped Newton steps for a batch of problems in lockstep, one sweep for each step.
//!
//! A problem keeps a Hessian, its own or a neighbour's, for as long as steps with it converge
//! faster than a new one would repay.

use std::sync::Arc;

use crate::control::map;
use crate::data::Submodel;
use crate::error::Result;
use crate::family::Family;
use crate::linalg::{Cholesky, Matrix, add_scaled, dot, norm1};
use crate::objective::Regression;
use crate::pass::evaluate::{Evaluation, ExtraRow, Query, gradient_cost};

/// A problem that needs more has failed.
pub const MOST_EVALUATIONS: usize = 400;

const MOST_SECANTS: usize = 12;
/// A step is at most this many times the size of the coefficients.
const LONGEST_STEP: f64 = 1e3;

/// A change in a linear predictor over which a quadratic model is poor.
const FAR: f64 = 0.5;
/// Rows that are running off are moved this many steps at once.
const RUNNING_STRIDE: f64 = 6.0;

/// Where a problem stands.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum State {
    #[default]
    Running,
    Converged,
    Failed,
}

/// Minimises the loss of `submodel`, plus that of `extra`, plus `linear_term' beta`.
#[derive(Default)]
pub struct Problem {
    /// The columns and rows of the sample; none if only `extra` counts.
    pub submodel: Option<Arc<Submodel>>,
    /// Further rows.
    pub extra: Vec<ExtraRow>,
    /// A linear term, or empty.
    pub linear_term: Vec<f64>,
    /// The start, and then the solution.
    pub beta: Vec<f64>,
    /// A safe point to start from instead, if the loss at `beta` is above the given one.
    pub fallback: Option<(Vec<f64>, f64)>,
    /// The factor of a Hessian to begin with, and then the last one used.
    pub factor: Option<Arc<Cholesky>>,
    /// How far `beta` is from where that Hessian was summed, in standard errors.
    pub drift: f64,
    /// The length of the step that led to `beta`, in standard errors, if there was one.
    pub last_step: Option<f64>,
    /// The least share of the first step that will be left to do after it. A start may be so good
    /// that the step's length does not show it.
    pub first_rate: f64,
    /// The error allowed in `beta`, in standard errors.
    pub tolerance: f64,
    /// Whether some rows are expected to run off, and are to be hurried on their way.
    pub may_run_off: bool,
    /// Whether to end at a point that was evaluated, so that `gradient` belongs to `beta`.
    pub verify: bool,
    /// About how large that error is, once it has converged.
    pub error: f64,
    /// The objective at the solution.
    pub loss: f64,
    /// The gradient at the last point evaluated.
    pub gradient: Vec<f64>,
    /// The number of evaluations so far.
    pub evaluations: usize,
    /// Whether it has ended, and how.
    pub state: State,
    /// The last point that lowered the objective.
    pub accepted: Vec<f64>,
    /// The steps taken since the Hessian was summed, each with the change in the gradient.
    pub secants: Vec<[Vec<f64>; 2]>,
}

/// Multiplies by the inverse of the factored Hessian as BFGS would have updated it by `secants`.
fn precondition(factor: &Cholesky, secants: &[[Vec<f64>; 2]], vector: &mut [f64]) {
    let Some(([step, change], earlier)) = secants.split_last() else {
        factor.solve(vector);
        return;
    };
    let curvature = dot(step, change);
    let along = dot(step, vector) / curvature;
    add_scaled(vector, -along, change);
    precondition(factor, earlier, vector);
    add_scaled(vector, along - dot(change, vector) / curvature, step);
}

impl Problem {
    fn add_own_terms(&self, family: Family, evaluation: &mut Evaluation) {
        evaluation.loss += dot(&self.linear_term, &self.beta);
        add_scaled(&mut evaluation.gradient, 1.0, &self.linear_term);
        for row in &self.extra {
            evaluation.add_row(family, &self.beta, row);
        }
    }

    /// Falls back if the objective rose, and says whether it did.
    fn backtrack(&mut self, loss: f64, noise: f64, event_size: f64) -> bool {
        if let Some((safe, _)) =
            self.fallback.take().filter(|(_, most)| loss.is_nan() || loss > most + noise)
        {
            (self.beta, self.factor, self.last_step) = (safe, None, None);
            self.accepted.clear();
            return true;
        }
        if self.accepted.is_empty() || loss <= self.loss + noise {
            return false;
        }
        let expected = event_size * self.last_step.unwrap_or(0.0).powi(2);
        let shrink = if loss - self.loss < 10.0 * expected { 0.4 } else { 0.1 };
        for (beta, accepted) in self.beta.iter_mut().zip(&self.accepted) {
            *beta = accepted + shrink * (*beta - accepted);
        }
        self.last_step = self.last_step.map(|step| step * shrink);
        self.factor = None;
        true
    }

    /// What a Hessian costs, in gradients.
    fn hessian_cost(&self, rows: usize) -> f64 {
        self.submodel.as_ref().map_or(0.0, |submodel| {
            let factoring = self.factor.as_ref().map_or(0, |factor| factor.cost());
            let gradient = rows * gradient_cost(&submodel.layout) + 4_000;
            (rows * submodel.layout.quadratic_cost() + factoring) as f64 / gradient as f64
        })
    }

    /// Takes one step, given the evaluation at `beta`.
    pub fn advance(&mut self, mut evaluation: Evaluation, regression: &Regression, magnitude: f64) {
        let sample = &regression.sample;
        self.add_own_terms(regression.family(), &mut evaluation);
        self.evaluations += 1;
        let size = if self.accepted.is_empty() { &self.beta } else { &self.accepted };
        let noise = 4e-15 * magnitude * (1.0 + norm1(size));
        if self.evaluations > MOST_EVALUATIONS {
            self.state = State::Failed;
        }
        if self.state == State::Failed || self.backtrack(evaluation.loss, noise, sample.event_size)
        {
            return;
        }
        let fresh = self.factor.is_none();
        if fresh {
            self.drift = 0.0;
            self.secants.clear();
        } else if !self.accepted.is_empty() {
            let mut secant = [self.beta.clone(), evaluation.gradient.clone()];
            add_scaled(&mut secant[0], -1.0, &self.accepted);
            add_scaled(&mut secant[1], -1.0, &self.gradient);
            if dot(&secant[0], &secant[1]) > 1e-24 * magnitude && self.secants.len() < MOST_SECANTS
            {
                self.secants.push(secant);
            }
        }
        let factor =
            self.factor.get_or_insert_with(|| Arc::new(Cholesky::new(&evaluation.hessian)));
        let mut step = evaluation.gradient.clone();
        precondition(factor, &self.secants, &mut step);
        let decrement = dot(&step, &evaluation.gradient).abs();
        (self.loss, self.gradient) = (evaluation.loss, evaluation.gradient);
        if !(decrement + self.loss).is_finite() {
            self.state = State::Failed;
            return;
        }
        let mut length = (decrement / sample.event_size).sqrt();
        let events = magnitude / sample.event_size;
        let ratio = self.last_step.map(|last| length / last);
        // The share of this step that will be left to do after it, with a margin.
        let rate = match ratio {
            Some(ratio) if fresh => length.max(4.0 * ratio * ratio).min(1.0),
            Some(ratio) => (4.0 * ratio).max(std::mem::take(&mut self.first_rate)).min(1.0),
            None => 1.0,
        };
        let tolerance = self.tolerance.max(1e-15 * events.sqrt());
        let stalled = fresh && decrement < noise && ratio.is_some_and(|ratio| ratio > 0.9);
        // Near separation a step can be nothing in standard errors and still move some rows far.
        let farthest = self
            .submodel
            .as_ref()
            .map_or_else(|| norm1(&step), |submodel| submodel.layout.farthest(&step));
        let reach = length.max(0.1 * farthest);
        // A step that moves a row far changes its curvature, so the steps before it are no guide.
        self.error = reach * if self.verify || farthest > FAR { 1.0 } else { rate };
        if stalled || self.error <= tolerance {
            self.state = State::Converged;
            if stalled || self.verify {
                return;
            }
            self.loss -= decrement / 2.0;
        } else {
            // Held fixed, a new Hessian converges about as fast as the curvature has been changing.
            let held = if fresh {
                ratio.map_or(length / events.sqrt(), |r| 2.0 * r)
            } else {
                ratio.unwrap_or(0.0)
            };
            let steps_left = (tolerance / reach).ln() / held.max(1e-3).ln();
            // Rows that run off move one unit at each step, whose length falls by the root of e.
            let is_running_off = self.may_run_off
                && fresh
                && length < 0.1
                && ratio.is_some_and(|r| (0.55..0.65).contains(&r));
            if held > 0.4 || steps_left > 2.0 + 1.5 * self.hessian_cost(sample.rows()) {
                self.factor = None;
            }
            // Where all curvature has vanished, a step can be too long for backtracking to undo.
            let longest = if is_running_off { RUNNING_STRIDE } else { 1.0 };
            let shrink = (LONGEST_STEP * (1.0 + norm1(&self.beta)) / norm1(&step)).min(longest);
            step.iter_mut().for_each(|entry| *entry *= shrink);
            length *= shrink;
        }
        self.accepted.clone_from(&self.beta);
        add_scaled(&mut self.beta, -1.0, &step);
        self.drift += length;
        self.last_step = Some(length);
    }
}

/// Runs the problems to their end. `magnitude` is the size of the terms that the loss sums.
pub fn solve(regression: &Regression, magnitude: f64, problems: &mut [Problem]) -> Result<()> {
    let sample = &regression.sample;
    loop {
        sample.control.check()?;
        let running: Vec<_> = problems.iter_mut().filter(|p| p.state == State::Running).collect();
        if running.is_empty() {
            return Ok(());
        }
        let queries = running.iter().filter_map(|p| {
            Some(Query {
                submodel: p.submodel.as_ref()?,
                beta: &p.beta,
                hessian: p.factor.is_none(),
            })
        });
        let mut answers = regression.evaluate(&queries.collect::<Vec<_>>())?.into_iter();
        let heavy =
            running.iter().any(|problem| problem.beta.len() > 40 && problem.factor.is_none());
        let work = running.into_iter().map(|problem| {
            let size = problem.beta.len();
            let answer = problem.submodel.as_ref().and_then(|_| answers.next());
            let empty = || Evaluation {
                loss: 0.0,
                gradient: vec![0.0; size],
                hessian: Matrix::for_vectors(
                    size,
                    problem.extra.iter().map(|row| &row.entries[..]),
                ),
            };
            let answer = answer.unwrap_or_else(empty);
            (problem, answer)
        });
        let advance = |(problem, answer): (&mut Problem, _)| {
            if sample.control.check().is_ok() {
                problem.advance(answer, regression, magnitude);
            }
        };
        if heavy {
            map(work.collect(), advance);
        } else {
            work.for_each(advance);
        }
    }
}
