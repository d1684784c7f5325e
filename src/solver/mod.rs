//! The one engine: fits of many candidates on one sample, each with a status.

pub mod aliasing;
mod anchors;
mod completion;
mod directions;
mod identification;

pub mod newton;
mod null;
mod plan;
mod quadratic;
mod separation;
pub mod simplex;
mod unseen;

use std::sync::Arc;

pub use completion::empty_level_total;
pub use null::Null;
pub use plan::Plan;
pub use quadratic::QuadraticModel;

use crate::control::{Control, try_map};
use crate::data::{Sample, Submodel};
use crate::error::Result;
use crate::linalg::{Basis, Cholesky, Matrix};
use crate::objective::{Ended, Merged, Regression};

use crate::refit::roughness::Roughness;
use crate::refit::series::with_intercept_part;
use identification::{Core, Identification};
use newton::{Problem, State};

/// What became of a candidate.
#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum Status {
    Fitted = 0,
    Diverged = 1,
    /// Its rank reaches the number of observations.
    Saturated = 2,
    /// Its partial likelihood rises without end.
    Monotone = 3,
}

/// What an engine's fits are for.
#[derive(Clone, Copy)]
pub struct Purpose {
    /// Whether they are to be refitted with lowered counts.
    pub lowering: bool,
    /// Whether a candidate may have as many coefficients as there are observations.
    pub may_saturate: bool,
}

/// One candidate's fit.
pub struct Fit {
    /// How it was fitted.
    pub plan: Plan,
    /// Whether it may be used.
    pub status: Status,
    /// Coefficients for every column in view.
    pub beta: Vec<f64>,
    /// The loss over all rows.
    pub loss: f64,
    /// The finished problem.
    pub problem: Problem,
    /// The columns along which a Cox fit has run off.
    pub runaways: Vec<usize>,
}

impl Fit {
    /// The factor of its last Hessian, unless it failed.
    pub fn factor(&self) -> Option<&Cholesky> {
        self.problem.factor.as_deref().filter(|_| self.status == Status::Fitted)
    }
}

/// Everything that a sample's candidates share.
#[derive(Clone)]
pub struct Engine {
    /// The regression, as given and with equal rows merged. The fits use the merged rows.
    pub rows: Merged,
    /// The intercept-only fit of the merged rows.
    pub null: Null,
    /// `X' diag(y) X`, for counts.
    pub gram_y: Option<Arc<Matrix>>,
    /// What lowered refits need, if those are to come.
    pub roughness: Option<Roughness>,
    /// The quadratic model.
    pub reference: Arc<QuadraticModel>,
    /// Whether a candidate may have as many coefficients as there are observations.
    may_saturate: bool,
    identification: Option<Arc<Identification>>,
}

impl Engine {
    /// Prepares to fit candidates made of the terms in view. `guess` is near the fit on them all.
    /// Of columns that repeat each other, the one of highest `precedence` number is aliased.
    pub fn new(
        original: Regression,
        purpose: Purpose,
        guess: Option<&[f64]>,
        precedence: &[usize],
    ) -> Result<Self> {
        let rows = Merged::new(original);
        let (regression, sample) = (&rows.regression, &rows.regression.sample);
        let null = Null::new(regression, true)?;
        let gram_y = null.totals.columns.as_ref().map(|columns| columns.gram_y.clone());
        let roughness = gram_y
            .as_ref()
            .filter(|_| purpose.lowering)
            .map(|gram| Roughness::new(sample, &null.totals, gram))
            .transpose()?;
        let fragile = roughness.as_ref().map_or(Vec::new(), |rough| rough.fragile.to_vec());
        // If the rows with events have full rank, and keep it without any one event, all is
        // regular.
        let full_rank = |gram: &Arc<Matrix>| Basis::of_all(gram, sample.rows()).dropped.is_empty();
        let regular = fragile.is_empty() && gram_y.as_ref().is_some_and(full_rank);
        let core = (!regular).then(|| Core::new(regression, &null, &fragile)).transpose()?;
        let found = core.as_ref().and_then(|core| core.beta.clone());
        let identification = core
            .map(|core| Identification::new(regression, core, precedence))
            .transpose()?
            .flatten();
        let mut engine = Self {
            rows,
            null,
            gram_y,
            roughness,
            reference: Arc::default(),
            may_saturate: purpose.may_saturate,
            identification: identification.map(Arc::new),
        };
        engine.reference = Arc::new(QuadraticModel::new(&engine, found.as_deref().or(guess))?);
        if let (Some(roughness), Some(gram_y)) = (&engine.roughness, &engine.gram_y) {
            engine.roughness = Some(engine.rank(roughness, gram_y, 0)?);
        }
        Ok(engine)
    }

    /// The same engine, watched through `control`.
    pub fn under(&self, control: &Arc<Control>) -> Self {
        let mut engine = self.clone();
        engine.rows.watch(control);
        engine
    }

    /// The regression that the fits use.
    pub fn regression(&self) -> &Regression {
        &self.rows.regression
    }

    /// Its rows.
    pub fn sample(&self) -> &Sample {
        &self.rows.regression.sample
    }

    /// The rows as they were given.
    pub fn original(&self) -> &Sample {
        &self.rows.original.sample
    }

    /// The columns of the candidate that has the flagged terms.
    pub fn columns(&self, member: &[bool]) -> Vec<usize> {
        let terms = self.sample().terms.iter().zip(member).filter(|(_, has)| **has);
        [0].into_iter().chain(terms.flat_map(|(term, _)| term.clone())).collect()
    }

    /// Plans the fit of `columns`; see [`Plan::new`].
    pub fn plan(&self, columns: Vec<usize>, emptied: Option<usize>) -> Result<Plan> {
        self.sample().control.check()?;
        Plan::new(self.regression(), self.identification.as_deref(), columns, emptied)
    }

    /// Completes a solution; see [`Plan::complete`].
    pub fn complete_from(
        &self,
        plan: &Plan,
        problem: &Problem,
        intercept: f64,
    ) -> Result<Option<(Vec<f64>, f64)>> {
        if problem.state != State::Converged {
            return Ok(None);
        }
        plan.complete(self.regression(), self.identification.as_deref(), intercept, &problem.beta)
    }

    fn complete(&self, plan: &Plan, problem: &Problem) -> Result<Option<(Vec<f64>, f64)>> {
        self.complete_from(plan, problem, self.null.intercept)
    }

    /// The root mean square of the change in the rows' linear predictors, weighted by their
    /// variances, in a move of this squared `distance` in standard errors.
    fn typical_change(&self, distance: f64) -> f64 {
        (distance / self.regression().objective.null_information(&self.null.totals)).sqrt()
    }

    /// Starts from a quadratic model that has the plan's columns, with its Hessian.
    pub fn cold_start(&self, reference: &QuadraticModel, plan: &Plan, tolerance: f64) -> Problem {
        let objective = &*self.regression().objective;
        let mut projection = reference.project_plan(objective, plan);
        let drift = (projection.distance / self.sample().event_size).sqrt();
        // Where every row is separated, there is not even an intercept.
        if let Some(intercept) = projection.beta.first_mut() {
            *intercept += objective.start_correction(&self.null.totals, projection.distance);
        }
        Problem {
            submodel: Some(plan.submodel.clone()),
            fallback: Some((
                self.null.beta(projection.beta.len()),
                self.null.loss + self.sample().event_size,
            )),
            beta: projection.beta,
            factor: Some(Arc::new(projection.factor)),
            drift,
            // The start is itself one Newton step from the reference.
            last_step: Some(drift),
            first_rate: 4.0 * self.typical_change(projection.distance),
            loss: projection.loss,
            state: if objective.is_quadratic() { State::Converged } else { State::Running },
            tolerance,
            ..Problem::default()
        }
    }

    /// Starts from earlier coefficients, with a Hessian of its own.
    pub fn warm_start(&self, plan: &Plan, beta: &[f64], tolerance: f64) -> Problem {
        Problem {
            submodel: Some(plan.submodel.clone()),
            beta: plan.reduce(beta),
            tolerance,
            ..Problem::default()
        }
    }

    /// Fits candidates in batches, and returns what `keep` makes of each batch's fits.
    ///
    /// `columns` and `start` are given a candidate's number, below `count`.
    pub fn fit<T: Send>(
        &self,
        count: usize,
        columns: impl Fn(usize) -> Vec<usize> + Sync,
        start: impl Fn(usize, &Plan) -> Problem + Sync,
        keep: impl Fn(std::ops::Range<usize>, Vec<Fit>) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let (sample, width) = (self.sample(), self.sample().width());
        sample.control.expect(count);
        try_map(sample.batches(count, |k| columns(k).len()), |batch| {
            let plans =
                batch.clone().map(|k| self.plan(columns(k), None)).collect::<Result<Vec<_>>>()?;
            let saturated = |plan: &Plan| {
                !self.may_saturate && plan.rank() as f64 >= self.null.totals.all.weight - 1e-6
            };
            let problems = batch.clone().zip(&plans).map(|(k, plan)| match saturated(plan) {
                true => Problem { state: State::Failed, ..Problem::default() },
                false => start(k, plan),
            });
            let mut problems: Vec<Problem> = problems.collect();
            newton::solve(self.regression(), self.null.totals.magnitude, &mut problems)?;
            let mut fits = Vec::with_capacity(plans.len());
            for (plan, problem) in plans.into_iter().zip(problems) {
                let failure = if saturated(&plan) { Status::Saturated } else { Status::Diverged };
                let (status, beta, loss) = match self.complete(&plan, &problem)? {
                    Some((beta, loss)) => {
                        (Status::Fitted, beta, loss + problem.loss + self.rows.shift)
                    }
                    None => (failure, vec![0.0; width], f64::INFINITY),
                };
                let runaways = self.runaways(&plan, &problem)?;
                let mut fit = Fit { plan, status, beta, loss, problem, runaways };
                if !fit.runaways.is_empty() {
                    (fit.status, fit.beta, fit.loss) =
                        (Status::Monotone, vec![0.0; width], f64::INFINITY);
                }
                fits.push(fit);
            }
            let kept = keep(batch.clone(), fits);
            sample.control.advance(batch.len());
            kept
        })
    }

    /// Columns that would be taken for repeats of others, and are not quite.
    pub fn near_repeats(&self) -> &[usize] {
        self.identification.as_ref().map_or(&[], |identification| &identification.near_repeats)
    }

    /// `trace(H^-1 X' diag(y) X)`, the first term of a candidate's penalty.
    pub fn trace(&self, submodel: &Submodel, factor: &Cholesky) -> f64 {
        let trace = |gram: &Arc<Matrix>| factor.inverse().trace_with(gram, &submodel.columns);
        self.gram_y.as_ref().map_or(f64::NAN, trace)
    }

    /// The penalty as far as a Hessian and the levels' totals tell it, without a pass. It errs on
    /// the low side.
    pub fn first_penalty(&self, submodel: &Submodel, factor: &Cholesky) -> f64 {
        let Some(roughness) = &self.roughness else { return f64::NAN };
        let events = self.null.totals.all.response;
        with_intercept_part(self.trace(submodel, factor), events, events)
            + roughness.least_of_levels(&submodel.layout)
    }

    /// See [`crate::objective::Objective::runaways`].
    fn runaways(&self, plan: &Plan, problem: &Problem) -> Result<Vec<usize>> {
        let Some(identification) = &self.identification else { return Ok(Vec::new()) };
        let ended = Ended {
            submodel: &plan.submodel,
            accepted: &problem.accepted,
            solution: (problem.state == State::Converged).then_some(&problem.beta),
            identifying_gram: &identification
                .present
                .as_ref()
                .unwrap_or(&identification.whole)
                .gram,
        };
        self.regression().objective.runaways(self.sample(), ended)
    }
}
