//! What all of a sample's candidates share, and the loop that fits them in batches.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::identification::{Identification, Inseparable};
use super::newton::{self, Problem, State};
use super::plan::Completed;
use super::{Absorbed, Null, Plan, QuadraticModel};
use crate::control::{Control, try_map};
use crate::data::Sample;
use crate::error::Result;
use crate::family::Bounds;
use crate::linalg::{Basis, Cholesky, Matrix};
use crate::objective::{Ended, Merged, Regression};
use crate::pass::evaluate::Query;
use crate::pass::totals::Totals;

/// What became of a candidate. `fitting/fits.py` has the same numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(u8)]
pub enum Status {
    #[default]
    Fitted = 0,
    Diverged = 1,
    /// Its rank reaches the number of observations.
    Saturated = 2,
    /// Its partial likelihood rises without end.
    Monotone = 3,
}

/// How an engine is to fit.
#[derive(Clone, Default)]
pub struct Settings {
    /// The rank at which a candidate is refused as saturated, if any is.
    pub saturated_rank: Option<f64>,
    /// Coefficients near the fit on all columns, if any are known.
    pub guess: Option<Vec<f64>>,
    /// Of columns that repeat each other, the one with the highest number here is aliased.
    pub precedence: Vec<usize>,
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
    /// The columns along which it has run off, if it is [`Status::Monotone`].
    pub runaways: Vec<usize>,
}

impl Fit {
    /// The factor of its last Hessian, unless it failed.
    pub fn factor(&self) -> Option<&Cholesky> {
        self.problem.factor.as_deref().filter(|_| self.status == Status::Fitted)
    }
}

/// See the module.
#[derive(Clone)]
pub struct Engine {
    /// The regression, as given and with equal rows merged. The fits use the merged rows.
    pub rows: Merged,
    /// The intercept-only fit.
    pub null: Null,
    /// The quadratic model of the loss on all columns.
    pub quadratic: Arc<QuadraticModel>,
    /// The engine that fits without the largest fixed effect, where there can be one.
    pub absorbed: Option<Arc<Absorbed>>,
    pub(super) saturated_rank: Option<f64>,
    /// Absent if no candidate can be aliased or separated.
    pub(super) identification: Option<Arc<Identification>>,
    full_plan: Arc<OnceLock<Plan>>,
}

impl Engine {
    /// Prepares to fit candidates made of the terms in view.
    pub fn new(regression: Regression, settings: &Settings) -> Result<Self> {
        let rows = Merged::new(regression);
        let null = Null::new(&rows.regression, true)?;
        Self::with_fragile_rows(rows, null, settings, &[])
    }

    /// The same, for refits in which the response of any one of the `fragile` rows may be zero.
    pub fn with_fragile_rows(
        rows: Merged,
        null: Null,
        settings: &Settings,
        fragile: &[usize],
    ) -> Result<Self> {
        let regression = &rows.regression;
        // All is regular if the rows with events have full rank, and keep it without any one event.
        let has_full_rank = |gram: &Arc<Matrix>| {
            (0..gram.size).all(|column| gram.get(column, column) > 0.0)
                && Basis::of_all(gram, regression.sample.rows()).dropped.is_empty()
        };
        let is_regular = fragile.is_empty() && null.gram_y().is_some_and(has_full_rank);

        let mut guess = settings.guess.clone();
        let mut identification = None;
        if !is_regular {
            let inseparable = Inseparable::new(regression, &null, fragile)?;
            guess = inseparable.beta.or(guess);
            identification =
                Identification::new(regression, inseparable.gram, &settings.precedence)?;
        }
        Self::assemble(rows, null, identification, settings.saturated_rank, guess.as_deref())
    }

    /// Finds the first quadratic model, once it is known what can be aliased or separated.
    pub(super) fn assemble(
        rows: Merged,
        null: Null,
        identification: Option<Identification>,
        saturated_rank: Option<f64>,
        guess: Option<&[f64]>,
    ) -> Result<Self> {
        let mut engine = Self {
            rows,
            null,
            quadratic: Arc::default(),
            absorbed: None,
            saturated_rank,
            identification: identification.map(Arc::new),
            full_plan: Arc::default(),
        };
        engine.absorbed = Absorbed::new(&engine, guess)?.map(Arc::new);
        engine.quadratic = Arc::new(engine.quadratic_model(guess)?);
        Ok(engine)
    }

    /// The same engine, watched through `control`.
    pub fn under(&self, control: &Arc<Control>) -> Self {
        let mut engine = self.clone();
        engine.rows.watch(control);
        if let Some(absorbed) = &mut engine.absorbed {
            Arc::make_mut(absorbed).engine.rows.watch(control);
        }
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

    /// What the loss leaves out of the negative log-likelihood. Merging rows loses it, so that it
    /// then takes a pass.
    pub fn constant(&self) -> Result<f64> {
        if !self.rows.has_merged_rows() {
            return Ok(self.null.totals.constant);
        }
        Ok(self.regression().objective.totals(self.original(), false)?.constant)
    }

    /// Columns that would be taken for repeats of others, and are not quite.
    pub fn near_repeats(&self) -> &[usize] {
        self.identification.as_ref().map_or(&[], |identification| &identification.near_repeats)
    }

    /// The columns of the candidate that has the flagged terms.
    pub fn columns(&self, member: &[bool]) -> Vec<usize> {
        let Sample { terms, fixed, .. } = self.sample();
        let own = terms.iter().zip(member).filter(|(_, has)| **has).map(|(term, _)| term);
        [0].into_iter().chain(own.chain(fixed.iter()).flat_map(Range::clone)).collect()
    }

    /// For each fixed effect, the number of its levels whose responses are all at the lower bound,
    /// and all at the upper.
    pub fn levels_at_bounds(&self) -> Vec<[usize; 2]> {
        let Totals { factors, levels, .. } = &*self.null.totals;
        let Bounds { lower, upper } = self.regression().family().bounds();
        let count = |effect: &Range<usize>| {
            let factor = self.sample().factor_of(effect);
            let slots = factors.iter().find(|slots| Some(slots.factor) == factor);
            let own = &levels[slots.map_or(0..0, |slots| slots.range())];
            [lower, upper].map(|bound| {
                let present = own.iter().filter(|sums| sums.weight > 0.0);
                present.filter(|sums| Some(sums.response / sums.weight) == bound).count()
            })
        };
        self.sample().fixed.iter().map(count).collect()
    }

    /// Plans the fit of `columns`; see [`Plan::new`].
    pub fn plan(&self, columns: Vec<usize>, emptied: Option<usize>) -> Result<Plan> {
        self.sample().control.check()?;
        Plan::new(self.regression(), self.identification.as_deref(), columns, emptied)
    }

    /// The plan of the model with every column.
    pub fn full_plan(&self) -> Result<&Plan> {
        if let Some(known) = self.full_plan.get() {
            return Ok(known);
        }
        let plan = self.plan((0..self.sample().width()).collect(), None)?;
        Ok(self.full_plan.get_or_init(|| plan))
    }

    /// Runs some problems to their end.
    pub fn solve(&self, problems: &mut [Problem]) -> Result<()> {
        newton::solve(self.regression(), self.null.totals.magnitude, problems)
    }

    /// Completes a problem's solution, if it has one; see [`Plan::complete`].
    pub fn complete(
        &self,
        plan: &Plan,
        problem: &Problem,
        null_intercept: f64,
    ) -> Result<Option<Completed>> {
        let Some(solution) = problem.solution() else { return Ok(None) };
        let fit = Query { family: problem.family, ..Query::new(&plan.submodel, solution, false) };
        plan.complete(self.regression(), self.identification.as_deref(), null_intercept, fit)
    }

    /// Fits candidates in batches, and returns what `keep` makes of each batch's fits.
    ///
    /// `columns` and `start` are given a candidate's number, below `count`.
    pub(super) fn fit<T: Send>(
        &self,
        count: usize,
        columns: impl Fn(usize) -> Vec<usize> + Sync,
        start: impl Fn(usize, &Plan) -> Problem + Sync,
        keep: impl Fn(Range<usize>, Vec<Fit>) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let sample = self.sample();
        sample.control.expect(count);
        try_map(sample.batches(count, |k| columns(k).len()), |batch| {
            let plans: Vec<Plan> =
                batch.clone().map(|k| self.plan(columns(k), None)).collect::<Result<_>>()?;
            let problems =
                batch.clone().zip(&plans).map(|(k, plan)| match self.is_saturated(plan) {
                    true => Problem { state: State::Failed, ..Problem::default() },
                    false => start(k, plan),
                });
            let mut problems: Vec<Problem> = problems.collect();
            self.solve(&mut problems)?;
            let mut fits = Vec::with_capacity(plans.len());
            for (plan, problem) in plans.into_iter().zip(problems) {
                fits.push(self.conclude(plan, problem)?);
            }
            let kept = keep(batch.clone(), fits);
            sample.control.advance(batch.len());
            kept
        })
    }

    fn is_saturated(&self, plan: &Plan) -> bool {
        // Fractional frequencies may add up to a whole number but for rounding.
        self.saturated_rank.is_some_and(|limit| plan.rank() as f64 >= limit - 1e-6)
    }

    /// The fit that a finished problem stands for.
    fn conclude(&self, plan: Plan, problem: Problem) -> Result<Fit> {
        let runaways = self.runaways(&plan, &problem)?;
        let status = match self.complete(&plan, &problem, self.null.intercept)? {
            _ if !runaways.is_empty() => Status::Monotone,
            Some(Completed { beta, separated_loss }) => {
                let loss = separated_loss + problem.loss + self.rows.shift;
                return Ok(Fit { plan, status: Status::Fitted, beta, loss, problem, runaways });
            }
            None if self.is_saturated(&plan) => Status::Saturated,
            None => Status::Diverged,
        };
        let beta = vec![0.0; self.sample().width()];
        Ok(Fit { plan, status, beta, loss: f64::INFINITY, problem, runaways })
    }

    /// See [`crate::objective::Objective::runaways`].
    fn runaways(&self, plan: &Plan, problem: &Problem) -> Result<Vec<usize>> {
        let Some(identification) = &self.identification else { return Ok(Vec::new()) };
        let ended = Ended {
            submodel: &plan.submodel,
            accepted: &problem.accepted,
            solution: problem.solution(),
            identifying_gram: &identification
                .present
                .as_ref()
                .unwrap_or(&identification.whole)
                .gram,
        };
        self.regression().objective.runaways(self.sample(), ended)
    }
}
