//! What is asked of a whole list of candidates: their fits, and forms in their Hessians.

use std::collections::BTreeSet;
use std::sync::Mutex;

use super::newton::Problem;
use super::{Engine, Fit, Plan, QuadraticModel, Status};
use crate::control::{runs, try_map};
use crate::error::Result;
use crate::linalg::{Cholesky, Matrix, dot, gather};
use crate::memory;

/// Candidates whose forms one task finds. Each takes only a factorisation.
const FORMS_IN_TASK: usize = 256;

/// Some candidates, each a row of flags for the terms in view.
#[derive(Clone, Copy)]
pub struct Members<'a> {
    /// The rows, one after another.
    pub flags: &'a [bool],
    /// The number of candidates.
    pub count: usize,
}

impl<'a> Members<'a> {
    /// One candidate's flags.
    pub fn get(&self, candidate: usize) -> &'a [bool] {
        let terms = self.flags.len() / self.count;
        &self.flags[candidate * terms..][..terms]
    }
}

/// What is kept of one fit beside its coefficients.
#[derive(Clone, Default)]
pub struct Summary {
    /// Whether it may be used.
    pub status: Status,
    /// Infinite unless it may.
    pub loss: f64,
    /// The number of coefficients that the sample determines.
    pub rank: usize,
    /// What the caller made of it.
    pub penalty: f64,
    /// See [`Problem::drift`].
    pub drift: f64,
    /// About how far its coefficients are from the solution, in standard errors.
    pub error: f64,
}

impl Summary {
    fn of(fit: &Fit, penalty: f64) -> Self {
        let problem = &fit.problem;
        Self {
            status: fit.status,
            loss: fit.loss,
            rank: fit.plan.rank(),
            penalty,
            drift: problem.drift,
            // Where rounding stopped it sooner, another try would do no better.
            error: fit.factor().map_or(0.0, |_| problem.error.min(problem.tolerance)),
        }
    }
}

/// The fits of some candidates, and what any of them met.
#[derive(Default)]
pub struct Fits {
    /// Each candidate's coefficients, for every column in view.
    pub coefs: Vec<f64>,
    /// One for each candidate.
    pub summaries: Vec<Summary>,
    /// The merged rows that are separated.
    pub separated: BTreeSet<usize>,
    /// The columns that repeat others.
    pub aliased: BTreeSet<usize>,
    /// The columns along which rows are separated.
    pub separating: BTreeSet<usize>,
    /// The columns along which a fit has run off.
    pub runaways: BTreeSet<usize>,
    /// Whether the frequencies leave out a direction that the whole table has.
    pub has_unseen: bool,
}

impl Fits {
    fn store(&mut self, candidate: usize, fit: &Fit, summary: Summary) {
        self.coefs[candidate * fit.beta.len()..][..fit.beta.len()].copy_from_slice(&fit.beta);
        self.summaries[candidate] = summary;
        self.runaways.extend(&fit.runaways);
        if fit.status == Status::Fitted {
            self.aliased.extend(&fit.plan.aliased);
            self.note_separation(&fit.plan);
        }
    }

    /// Takes in what one plan leaves undetermined.
    pub(super) fn note_separation(&mut self, plan: &Plan) {
        self.separated.extend(&plan.submodel.excluded);
        self.separating.extend(plan.separating());
        self.has_unseen |= !plan.unseen.is_empty();
    }
}

/// Forms in P, the inverse of one candidate's part of a Hessian, for two vectors a and b.
pub struct Forms {
    /// `a' P a`.
    pub first: f64,
    /// `a' P b`.
    pub mixed: f64,
    /// `b' P b`.
    pub second: f64,
}

impl Engine {
    /// Fits each candidate to within `tolerance` standard errors, from earlier fits if `starts` has
    /// them, and under a parameter of its own for the family if `parameters` has them. `penalty` sees
    /// each fit while it still has its Hessian.
    pub fn fit_all(
        &self,
        members: Members,
        tolerance: f64,
        starts: Option<&[f64]>,
        parameters: Option<&[f64]>,
        penalty: &(dyn Fn(&Fit) -> f64 + Sync),
    ) -> Result<Fits> {
        if let Some(absorbed) = &self.absorbed {
            return absorbed.fit_all(self, members, tolerance, starts, penalty);
        }
        let width = self.sample().width();
        // A quadratic loss is minimised by its cold start, which takes no step afterwards.
        let starts = starts.filter(|_| !self.regression().objective.is_quadratic());
        let start = |k: usize, quadratic: &QuadraticModel, plan: &Plan| {
            let tolerance = quadratic.safe_tolerance(self.sample(), plan, tolerance);
            let mut problem = self.cold_start(quadratic, plan, tolerance);
            if let Some(starts) = starts {
                problem.beta = plan.reduce(&starts[k * width..][..width]);
                problem.last_step = None;
            }
            if let Some(parameters) = parameters {
                problem.family = Some(self.regression().family().with_parameter(parameters[k]));
                // The intercept-only fit's loss is that of another parameter.
                problem.fallback = None;
            }
            problem
        };
        // Batches write into shared arrays, so that a million candidates are never held twice.
        let all = Mutex::new(Fits {
            coefs: memory::zeros(members.count * width),
            summaries: vec![Summary::default(); members.count],
            ..Fits::default()
        });
        self.fit_anchored(members, start, |numbers, fits| {
            let summaries: Vec<_> = fits.iter().map(|fit| Summary::of(fit, penalty(fit))).collect();
            let mut all = all.lock().expect("no writer panics");
            for ((&candidate, fit), summary) in numbers.iter().zip(fits).zip(summaries) {
                all.store(candidate, fit, summary);
            }
        })?;
        Ok(all.into_inner().expect("no writer panics"))
    }

    /// Takes earlier fits, whose coefficients are `betas`, to within `tolerance`. Each ends at an
    /// evaluated point with a Hessian of its own, as refits need. `keep` is given each batch.
    pub fn converge<T: Send>(
        &self,
        members: Members,
        betas: &[f64],
        tolerance: f64,
        keep: impl Fn(Vec<Fit>) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let width = self.sample().width();
        let start = |k: usize, plan: &Plan| {
            if self.regression().objective.is_quadratic() {
                return self.cold_start(&self.quadratic, plan, tolerance);
            }
            Problem {
                verify: true,
                ..self.warm_start(plan, &betas[k * width..][..width], tolerance)
            }
        };
        self.fit(members.count, |k| self.columns(members.get(k)), start, |_, fits| keep(fits))
    }

    /// What `work` makes of the factor of each candidate's part of `hessian`, and of its columns.
    fn map_factors<T: Send>(
        &self,
        members: Members,
        hessian: &Matrix,
        work: impl Fn(&Cholesky, &[usize]) -> T + Sync,
    ) -> Result<Vec<T>> {
        let of_candidate = |candidate: usize| {
            let columns = self.plan(self.columns(members.get(candidate)), None)?.kept();
            Ok(work(&Cholesky::of(hessian, &columns), &columns))
        };
        let tasks = runs(members.count, FORMS_IN_TASK, |_| 1);
        let found = try_map(tasks, |task| task.map(of_candidate).collect::<Result<Vec<T>>>())?;
        Ok(found.into_iter().flatten().collect())
    }

    /// Each candidate's forms of two vectors.
    pub fn forms(
        &self,
        members: Members,
        hessian: &Matrix,
        vectors: [&[f64]; 2],
    ) -> Result<Vec<Forms>> {
        self.map_factors(members, hessian, |factor, columns| {
            let [mut a, mut b] = vectors.map(|vector| gather(vector, columns));
            factor.forward(&mut a);
            factor.forward(&mut b);
            Forms { first: dot(&a, &a), mixed: dot(&a, &b), second: dot(&b, &b) }
        })
    }

    /// For each candidate, `trace(H^-1 J)` on its columns.
    pub fn traces(&self, members: Members, hessian: &Matrix, meat: &Matrix) -> Result<Vec<f64>> {
        self.map_factors(members, hessian, |factor, columns| {
            factor.inverse().trace_with(meat, columns)
        })
    }
}
