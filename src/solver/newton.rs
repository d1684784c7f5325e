//! Damped Newton steps for a batch of problems in lockstep, one sweep for each step.
//!
//! Each [`Problem`] minimises the loss of some columns and rows, plus that of a few extra rows, plus
//! a linear term. After each sweep it does this:
//!
//! 1. If the objective rose, it goes part of the way back, and asks for a new Hessian.
//! 2. Otherwise it finds a step from the Hessian that it has. That may be an old one or a
//!    neighbour's, which BFGS corrects by the steps taken since.
//! 3. It estimates the error that the step will leave, from how fast the steps have been shrinking.
//!    If that is within the tolerance, it takes the step and ends without another sweep.
//! 4. It keeps its Hessian for as long as steps with it converge faster than a new one would repay.
//!
//! Lengths are in standard errors: the root of the Newton decrement.

use std::sync::Arc;

use crate::control::map;
use crate::data::Submodel;
use crate::error::Result;
use crate::family::Family;
use crate::linalg::{Cholesky, Matrix, add_scaled, dot, norm1};
use crate::objective::Regression;
use crate::pass::evaluate::{Evaluation, ExtraRow, Query, gradient_cost};

/// A problem that needs more has failed. An outlying row can take one for each unit that it moves.
pub const MOST_EVALUATIONS: usize = 400;
/// A Hessian that needs more corrections than this is about to be replaced in any case.
const MOST_SECANTS: usize = 12;
/// A step is at most this many times the size of the coefficients. Where all curvature has
/// vanished, it could otherwise be too long for backtracking to undo.
const LONGEST_STEP: f64 = 1e3;
/// A change in a linear predictor over which a quadratic model is poor.
const FAR: f64 = 0.5;
/// A change of one in a linear predictor counts as at least this many standard errors.
const LEAST_INFORMATION: f64 = 0.1;
/// Rows that are running off are moved this many steps at once.
const RUNNING_STRIDE: f64 = 6.0;
/// The ratio of two steps may understate the next such ratio by about this factor.
const RATE_MARGIN: f64 = 4.0;
/// A Hessian whose steps each leave more than this share undone is replaced, whatever that costs.
const SLOWEST_RATE: f64 = 0.4;
/// The relative rounding error of a loss, which is a long sum.
const LOSS_ROUNDING: f64 = 4e-15;
/// From this many coefficients on, factoring a Hessian is worth a task of its own.
const SHARED_FROM: usize = 40;
/// What a sweep costs each query beside its rows, in multiply-adds.
const QUERY_OVERHEAD: usize = 4_000;

/// Where a problem stands.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum State {
    #[default]
    Running,
    Converged,
    Failed,
}

/// A step that was taken, and what it changed in the gradient.
pub struct Secant {
    step: Vec<f64>,
    change: Vec<f64>,
}

/// Adds its value and derivatives at some coefficients to an evaluation.
pub type OwnTerm = Box<dyn Fn(&[f64], &mut Evaluation) + Send + Sync>;

/// Minimises the loss of `submodel`, plus that of `extra`, plus `linear_term' beta`.
#[derive(Default)]
pub struct Problem {
    // What is minimised.
    /// The columns and rows of the sample; none if only `extra` counts.
    pub submodel: Option<Arc<Submodel>>,
    /// See [`Query::family`].
    pub family: Option<Family>,
    /// Further rows.
    pub extra: Vec<ExtraRow>,
    /// Empty if there is none.
    pub linear_term: Vec<f64>,
    /// Any other term.
    pub own_term: Option<OwnTerm>,

    // Where it starts.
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

    // When it ends.
    /// The error allowed in `beta`, in standard errors.
    pub tolerance: f64,
    /// Whether some rows are expected to run off, and are to be hurried on their way.
    pub may_run_off: bool,
    /// Whether to end at a point that was evaluated, so that `gradient` belongs to `beta`.
    pub verify: bool,

    // How far it has come.
    /// Whether it has ended, and how.
    pub state: State,
    /// About how large the error in `beta` is, once it has converged.
    pub error: f64,
    /// The objective at the solution.
    pub loss: f64,
    /// The gradient at the last point evaluated.
    pub gradient: Vec<f64>,
    /// The number of evaluations so far.
    pub evaluations: usize,
    /// The last point that lowered the objective.
    pub accepted: Vec<f64>,
    /// The steps taken since the Hessian was summed.
    pub secants: Vec<Secant>,
}

/// A Newton step that has been found, and not yet taken.
struct Step {
    /// What is to be subtracted from the coefficients.
    descent: Vec<f64>,
    /// Twice the fall in the loss that the quadratic model promises.
    decrement: f64,
    /// In standard errors.
    length: f64,
    /// Its length over that of the step before.
    ratio: Option<f64>,
    /// Whether its Hessian was summed at this very point.
    is_fresh: bool,
}

/// Multiplies by the inverse of the factored Hessian as BFGS would have updated it by `secants`.
fn precondition(factor: &Cholesky, secants: &[Secant], vector: &mut [f64]) {
    let Some((Secant { step, change }, earlier)) = secants.split_last() else {
        factor.solve(vector);
        return;
    };
    let curvature = dot(step, change);
    let along = dot(step, vector) / curvature;
    add_scaled(vector, -along, change);
    precondition(factor, earlier, vector);
    add_scaled(vector, along - dot(change, vector) / curvature, step);
}

impl Step {
    /// Rows that run off move one unit at each step, whose length falls by the root of e.
    fn is_running_off(&self) -> bool {
        self.is_fresh
            && self.length < 0.1
            && self.ratio.is_some_and(|ratio| (0.55..0.65).contains(&ratio))
    }

    /// The rate at which its Hessian would converge if it were held fixed. For a new one, that is
    /// about as fast as the curvature has been changing.
    fn rate_if_held(&self, events: f64) -> f64 {
        match (self.is_fresh, self.ratio) {
            (true, Some(ratio)) => 2.0 * ratio,
            (true, None) => self.length / events.sqrt(),
            (false, ratio) => ratio.unwrap_or(0.0),
        }
    }
}

impl Problem {
    /// The coefficients, if it has converged.
    pub fn solution(&self) -> Option<&[f64]> {
        (self.state == State::Converged).then_some(&self.beta)
    }

    /// What the next sweep is to find of the sample's rows, if any count.
    fn query(&self) -> Option<Query<'_>> {
        let query = Query::new(self.submodel.as_ref()?, &self.beta, self.factor.is_none());
        Some(Query { family: self.family, ..query })
    }

    /// The evaluation of no rows, with room for the extra ones.
    fn empty_evaluation(&self) -> Evaluation {
        let size = self.beta.len();
        let hessian = Matrix::for_vectors(size, self.extra.iter().map(|row| &row.entries[..]));
        Evaluation { loss: 0.0, gradient: vec![0.0; size], hessian }
    }

    fn add_own_terms(&self, family: Family, evaluation: &mut Evaluation) {
        evaluation.loss += dot(&self.linear_term, &self.beta);
        add_scaled(&mut evaluation.gradient, 1.0, &self.linear_term);
        for row in &self.extra {
            evaluation.add_row(family, &self.beta, row);
        }
        if let Some(add) = &self.own_term {
            add(&self.beta, evaluation);
        }
    }

    /// Goes back if the objective rose by more than its `rounding`, and says whether it did.
    fn backtrack(&mut self, loss: f64, rounding: f64, event_size: f64) -> bool {
        if let Some((safe, most)) = self.fallback.take()
            && (loss.is_nan() || loss > most + rounding)
        {
            self.beta = safe;
            self.factor = None;
            self.last_step = None;
            self.accepted.clear();
            return true;
        }
        if self.accepted.is_empty() || loss <= self.loss + rounding {
            return false;
        }
        // A rise far beyond the fall that was promised means that some mean has exploded.
        let promised = event_size * self.last_step.unwrap_or(0.0).powi(2);
        let share = if loss - self.loss < 10.0 * promised { 0.4 } else { 0.1 };
        for (beta, accepted) in self.beta.iter_mut().zip(&self.accepted) {
            *beta = accepted + share * (*beta - accepted);
        }
        self.last_step = self.last_step.map(|step| step * share);
        self.factor = None;
        true
    }

    /// Remembers the step that led to a point with this `gradient`, unless it is lost in rounding.
    fn add_secant(&mut self, gradient: &[f64], magnitude: f64) {
        let mut secant = Secant { step: self.beta.clone(), change: gradient.to_vec() };
        add_scaled(&mut secant.step, -1.0, &self.accepted);
        add_scaled(&mut secant.change, -1.0, &self.gradient);
        if dot(&secant.step, &secant.change) > 1e-24 * magnitude
            && self.secants.len() < MOST_SECANTS
        {
            self.secants.push(secant);
        }
    }

    /// Takes in an evaluation that lowered the objective, and finds the step from there.
    fn next_step(&mut self, evaluation: Evaluation, magnitude: f64, event_size: f64) -> Step {
        let is_fresh = self.factor.is_none();
        if is_fresh {
            self.drift = 0.0;
            self.secants.clear();
        } else if !self.accepted.is_empty() {
            self.add_secant(&evaluation.gradient, magnitude);
        }
        let factor =
            self.factor.get_or_insert_with(|| Arc::new(Cholesky::new(&evaluation.hessian)));
        let mut descent = evaluation.gradient.clone();
        precondition(factor, &self.secants, &mut descent);
        let decrement = dot(&descent, &evaluation.gradient).abs();
        self.loss = evaluation.loss;
        self.gradient = evaluation.gradient;
        let length = (decrement / event_size).sqrt();
        Step {
            descent,
            decrement,
            length,
            ratio: self.last_step.map(|last| length / last),
            is_fresh,
        }
    }

    /// The share of a step that will be left to do after it, with a margin.
    fn share_left(&mut self, step: &Step) -> f64 {
        let share = match step.ratio {
            // With a fresh Hessian, convergence is quadratic.
            Some(ratio) if step.is_fresh => step.length.max(RATE_MARGIN * ratio * ratio),
            Some(ratio) => (RATE_MARGIN * ratio).max(std::mem::take(&mut self.first_rate)),
            None => 1.0,
        };
        share.min(1.0)
    }

    /// Whether a new Hessian would save more steps than it costs. The present one converges at
    /// `rate`, and the error must still shrink by `factor`.
    fn repays_new_hessian(&self, rate: f64, factor: f64, rows: usize) -> bool {
        let cost_in_gradients = self.submodel.as_ref().map_or(0.0, |submodel| {
            let factoring = self.factor.as_ref().map_or(0, |factor| factor.cost());
            let gradient = rows * gradient_cost(&submodel.layout) + QUERY_OVERHEAD;
            (rows * submodel.layout.quadratic_cost() + factoring) as f64 / gradient as f64
        });
        let steps_left = factor.ln() / rate.max(1e-3).ln();
        // Even a new one takes about two steps, and may itself have to be replaced.
        rate > SLOWEST_RATE || steps_left > 2.0 + 1.5 * cost_in_gradients
    }

    fn take(&mut self, step: &Step, multiple: f64) {
        self.accepted.clone_from(&self.beta);
        add_scaled(&mut self.beta, -multiple, &step.descent);
        self.drift += multiple * step.length;
        self.last_step = Some(multiple * step.length);
    }

    /// Takes one step, given the evaluation at `beta`. `magnitude` is as for [`solve`].
    pub fn advance(&mut self, mut evaluation: Evaluation, regression: &Regression, magnitude: f64) {
        let event_size = regression.sample.event_size;
        self.add_own_terms(regression.family(), &mut evaluation);
        // Under a parameter of its own, the loss may be far larger than the engine's.
        let magnitude = if self.family.is_some() { magnitude.max(self.loss) } else { magnitude };
        self.evaluations += 1;
        if self.evaluations > MOST_EVALUATIONS {
            self.state = State::Failed;
            return;
        }
        let trusted = if self.accepted.is_empty() { &self.beta } else { &self.accepted };
        let rounding = LOSS_ROUNDING * magnitude * (1.0 + norm1(trusted));
        if self.backtrack(evaluation.loss, rounding, event_size) {
            return;
        }
        let step = self.next_step(evaluation, magnitude, event_size);
        if !(step.decrement + self.loss).is_finite() {
            self.state = State::Failed;
            return;
        }

        // Near separation a step can be nothing in standard errors and still move some rows far.
        let farthest = match &self.submodel {
            Some(submodel) => submodel.layout.farthest(&step.descent),
            None => norm1(&step.descent),
        };
        let distance = step.length.max(LEAST_INFORMATION * farthest);
        let share_left = self.share_left(&step);
        // A step that moves a row far changes its curvature, so the steps before it are no guide.
        self.error = if self.verify || farthest > FAR { distance } else { distance * share_left };

        // The gradient's rounding error allows no less.
        let events = magnitude / event_size;
        let tolerance = self.tolerance.max(1e-15 * events.sqrt());
        let has_stalled = step.is_fresh
            && step.decrement < rounding
            && step.ratio.is_some_and(|ratio| ratio > 0.9);
        if has_stalled || self.error <= tolerance {
            self.state = State::Converged;
            if !has_stalled && !self.verify {
                self.loss -= step.decrement / 2.0;
                self.take(&step, 1.0);
            }
            return;
        }

        if self.repays_new_hessian(
            step.rate_if_held(events),
            tolerance / distance,
            regression.sample.rows(),
        ) {
            self.factor = None;
        }
        let wanted = if self.may_run_off && step.is_running_off() { RUNNING_STRIDE } else { 1.0 };
        let longest = LONGEST_STEP * (1.0 + norm1(&self.beta)) / norm1(&step.descent);
        self.take(&step, longest.min(wanted));
    }
}

/// Runs the problems to their end. `magnitude` is the size of the terms that the loss sums.
pub fn solve(regression: &Regression, magnitude: f64, problems: &mut [Problem]) -> Result<()> {
    let control = &regression.sample.control;
    loop {
        control.check()?;
        let running: Vec<_> =
            problems.iter_mut().filter(|own| own.state == State::Running).collect();
        if running.is_empty() {
            return Ok(());
        }
        let queries: Vec<_> = running.iter().filter_map(|problem| problem.query()).collect();
        let mut answers = regression.evaluate(&queries)?.into_iter();
        let is_worth_sharing =
            running.iter().any(|own| own.beta.len() > SHARED_FROM && own.factor.is_none());
        let answered = running.into_iter().map(|problem| {
            let answer = problem.submodel.as_ref().and_then(|_| answers.next());
            let answer = answer.unwrap_or_else(|| problem.empty_evaluation());
            (problem, answer)
        });
        let advance = |(problem, answer): (&mut Problem, _)| {
            if control.check().is_ok() {
                problem.advance(answer, regression, magnitude);
            }
        };
        if is_worth_sharing {
            map(answered.collect(), advance);
        } else {
            answered.for_each(advance);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::testing::sample_of;
    use crate::objective::LogLinear;

    /// Two groups of four rows, with 6 events and 12. The model fits each group's total.
    fn two_groups() -> Regression {
        let group = vec![0.0, 0.0, 0.0, 0.0, 1.0, 1.0, 1.0, 1.0];
        let counts = vec![1.0, 0.0, 3.0, 2.0, 5.0, 2.0, 4.0, 1.0];
        Regression { sample: sample_of(&[group], counts), objective: Arc::new(LogLinear) }
    }

    fn problem_from(regression: &Regression, start: [f64; 2]) -> Problem {
        let submodel = Some(Arc::new(Submodel::full(&regression.sample)));
        Problem { submodel, beta: start.to_vec(), tolerance: 1e-10, ..Problem::default() }
    }

    fn assert_fits_means(regression: &Regression, problem: Problem, means: [f64; 2]) {
        let mut problems = [problem];
        solve(regression, 50.0, &mut problems).unwrap();
        let eta = regression.sample.linear_predictor(problems[0].solution().unwrap()).unwrap();
        assert!((eta[0].exp() - means[0]).abs() + (eta[7].exp() - means[1]).abs() < 1e-9);
    }

    #[test]
    fn it_converges_from_starts_where_plain_newton_overshoots_or_crawls() {
        let regression = two_groups();
        for start in [[0.0, 0.0], [-25.0, 0.0], [20.0, -30.0]] {
            assert_fits_means(&regression, problem_from(&regression, start), [1.5, 3.0]);
        }
    }

    #[test]
    fn a_borrowed_hessian_that_is_far_off_changes_no_solution() {
        let regression = two_groups();
        for size in [1e-3, 1e3] {
            let factor = Cholesky::new(&Matrix::dense(2, vec![size, 0.0, 0.0, size]));
            let problem =
                Problem { factor: Some(Arc::new(factor)), ..problem_from(&regression, [0.0; 2]) };
            assert_fits_means(&regression, problem, [1.5, 3.0]);
        }
    }

    #[test]
    fn a_linear_term_lowers_a_count_and_a_negative_row_leaves_one_out() {
        let regression = two_groups();
        let row = regression.sample.take(&[4]).unwrap().remove(0);
        let lowered =
            Problem { linear_term: row.values(&[0, 1]), ..problem_from(&regression, [0.0; 2]) };
        assert_fits_means(&regression, lowered, [1.5, 11.0 / 4.0]);
        let extra = vec![ExtraRow {
            entries: row.entries,
            y: row.y,
            offset: 0.0,
            weight: -1.0,
            family: None,
        }];
        let left_out = Problem { extra, ..problem_from(&regression, [0.0; 2]) };
        assert_fits_means(&regression, left_out, [1.5, 7.0 / 3.0]);
    }

    #[test]
    fn a_problem_without_a_minimum_fails() {
        let regression = two_groups();
        // More events are taken away than there are.
        let mut problems =
            [Problem { linear_term: vec![30.0, 0.0], ..problem_from(&regression, [0.0; 2]) }];
        solve(&regression, 50.0, &mut problems).unwrap();
        assert_eq!(problems[0].state, State::Failed);
    }
}
