//! Candidate fits and refits. A candidate is a row of flags, one for each term in view.

use std::collections::BTreeSet;
use std::sync::Mutex;

use numpy::{IntoPyArray, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;
use rustc_hash::FxHashSet;

use super::hessian::Hessian;
use super::monitor::Monitor;
use super::regression::PyRegression;
use super::{Grid, Vector, grid, matrix_of, rows_of};
use crate::control::{Control, runs, try_map};
use crate::data::Sample;
use crate::error::Result;
use crate::error::require;

use crate::linalg::{Cholesky, Sparse, dot, gather};
use crate::memory::{guarded, zeros};
use crate::solver::newton::Problem;
use crate::solver::{Engine, Fit, Plan, Purpose, QuadraticModel, Status};

/// Rows of flags.
#[derive(Clone, Copy)]
pub struct Members<'a> {
    flags: &'a [bool],
    pub count: usize,
    terms: usize,
}

impl<'a> Members<'a> {
    pub fn new(engine: &Engine, members: &'a PyReadonlyArray2<bool>) -> PyResult<Self> {
        let terms = engine.sample().terms.len();
        Ok(Self { flags: rows_of(members, terms)?, count: members.as_array().nrows(), terms })
    }

    fn flags(&self, candidate: usize) -> &'a [bool] {
        &self.flags[candidate * self.terms..][..self.terms]
    }

    fn columns(&self, engine: &Engine, candidate: usize) -> Vec<usize> {
        engine.columns(self.flags(candidate))
    }
}

/// Roughly the multiply-adds of one fit.
pub fn fit_cost(sample: &Sample) -> usize {
    super::sample::cost(
        sample,
        (sample.rows() + sample.width() + 150) * (sample.width() + 10).pow(2) / 2,
    )
}

/// Refits earlier fits until each ends at an evaluated point, with a Hessian of its own.
pub fn polish<T: Send>(
    engine: &Engine,
    members: Members,
    betas: &[f64],
    tolerance: f64,
    keep: impl Fn(Vec<Fit>) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let width = engine.sample().width();
    let start = |k: usize, plan: &Plan| match engine.regression().objective.is_quadratic() {
        true => engine.cold_start(&engine.reference, plan, tolerance),
        false => Problem {
            verify: true,
            ..engine.warm_start(plan, &betas[k * width..][..width], tolerance)
        },
    };
    engine.fit(members.count, |k| members.columns(engine, k), start, |_, fits| keep(fits))
}

/// What [`PyEngine::fit`] returns: an entry for each candidate, and then the [`Findings`].
#[derive(IntoPyObject)]
struct Fits<'py> {
    coefs: Grid<'py>,
    loss: Vector<'py>,
    rank: Vector<'py>,
    status: Vector<'py, u8>,
    series: Vector<'py>,
    drift: Vector<'py>,
    error: Vector<'py>,
    separated: Vector<'py, usize>,
    aliased: Vec<usize>,
    loose: Vec<usize>,
    runaways: Vec<usize>,
    unseen: bool,
}

/// See [`Plan`].
#[pyclass(frozen, get_all, name = "Plan", module = "modelavg._core")]
struct PyPlan {
    /// The columns that are not aliased.
    kept: Vec<usize>,
    /// Those of them that the rows which are not separated determine.
    determined: Vec<usize>,
    aliased: Vec<usize>,
    separated: Vec<usize>,
    /// The directions in which only the separated rows change.
    loose: Vec<Sparse>,
    /// The distinct ways in which those rows move along them, towards their bounds.
    moves: Vec<Sparse>,
}

/// What any of the candidates met.
#[derive(Default)]
struct Findings {
    separated: BTreeSet<usize>,
    aliased: BTreeSet<usize>,
    loose: BTreeSet<usize>,
    runaways: BTreeSet<usize>,
    unseen: bool,
}

impl Findings {
    fn add(&mut self, fit: &Fit) {
        self.runaways.extend(&fit.runaways);
        if fit.status == Status::Fitted {
            self.separated.extend(&fit.plan.submodel.excluded);
            self.aliased.extend(&fit.plan.aliased);
            self.loose.extend(fit.plan.separating());
            self.unseen |= !fit.plan.unseen.is_empty();
        }
    }
}

/// One candidate's entries in [`Fits`].
#[derive(Clone, Default)]
struct Summary {
    status: u8,
    loss: f64,
    rank: f64,
    series: f64,
    drift: f64,
    error: f64,
}

impl Summary {
    fn of(engine: &Engine, fit: &Fit) -> Self {
        let Fit { plan, problem, .. } = fit;
        Self {
            status: fit.status as u8,
            loss: fit.loss,
            rank: plan.rank() as f64,
            series: fit
                .factor()
                .map_or(f64::NAN, |factor| engine.first_penalty(&plan.submodel, factor)),
            drift: problem.drift,
            // Where rounding stopped it sooner, another try would do no better.
            error: fit.factor().map_or(0.0, |_| problem.error.min(problem.tolerance)),
        }
    }
}

/// See [`Engine`].
#[pyclass(frozen, name = "Engine", module = "modelavg._core")]
pub struct PyEngine(pub Engine);

impl PyEngine {
    pub fn run<T: Send>(
        &self,
        monitor: &Bound<Monitor>,
        fits: usize,
        work: impl FnOnce(&Engine) -> Result<T> + Send,
    ) -> PyResult<T> {
        let cost = fits.saturating_mul(fit_cost(self.0.sample()));
        monitor.get().run(monitor.py(), cost, |control| work(&self.0.under(control)))
    }

    pub fn betas<'a>(&self, betas: &'a PyReadonlyArray2<f64>, count: usize) -> PyResult<&'a [f64]> {
        require(betas.as_array().nrows() == count, "the coefficients")?;
        rows_of(betas, self.0.sample().width())
    }
}

#[pymethods]
impl PyEngine {
    #[new]
    fn new(
        monitor: &Bound<Monitor>,
        regression: &PyRegression,
        lowering: bool,
        guess: Option<Vec<f64>>,
        precedence: Vec<usize>,

        may_saturate: bool,
    ) -> PyResult<Self> {
        let sample = &regression.0.sample;
        require(guess.as_ref().is_none_or(|guess| guess.len() == sample.width()), "the guess")?;
        require(precedence.len() == sample.width(), "the precedence")?;
        let build = |control: &std::sync::Arc<Control>| {
            Engine::new(
                regression.0.on(Sample { control: control.clone(), ..sample.clone() }),
                Purpose { lowering, may_saturate },
                guess.as_deref(),
                &precedence,
            )
        };
        Ok(Self(monitor.get().run(monitor.py(), 3 * fit_cost(sample), build)?))
    }

    /// The merged rows, and what to add to their loss.
    fn condensed(&self) -> (PyRegression, f64) {
        (PyRegression(self.0.regression().clone()), self.0.rows.shift)
    }

    /// The constant that the loss leaves out of the negative log-likelihood.
    fn constant(&self, monitor: &Bound<Monitor>) -> PyResult<f64> {
        match self.0.rows.has_merged_rows() {
            false => Ok(self.0.null.totals.constant),
            true => self.run(monitor, 1, |engine| {
                Ok(engine.regression().objective.totals(engine.original(), false)?.constant)
            }),
        }
    }

    /// The sum of the responses.
    #[getter]
    fn events(&self) -> f64 {
        self.0.null.totals.all.response
    }

    /// The size of the terms that the loss sums.
    #[getter]
    fn magnitude(&self) -> f64 {
        self.0.null.totals.magnitude
    }

    /// Columns that would be taken for repeats of others, and are not quite.
    #[getter]
    fn near_repeats(&self) -> Vec<usize> {
        self.0.near_repeats().to_vec()
    }

    /// The point of the quadratic model, with the gradient and Hessian there.
    fn reference<'py>(&self, py: Python<'py>) -> PyResult<(Vector<'py>, Vector<'py>, Hessian)> {
        let (beta, at) =
            guarded(|| Ok((self.0.reference.beta.clone(), self.0.reference.expansion.clone())))?;
        Ok((beta.into_pyarray(py), at.gradient.into_pyarray(py), at.hessian.into()))
    }

    /// Fits each candidate to within `tolerance` standard errors, from earlier fits if given.
    fn fit<'py>(
        &self,
        monitor: &Bound<'py, Monitor>,
        members: PyReadonlyArray2<bool>,
        tolerance: f64,
        starts: Option<PyReadonlyArray2<f64>>,
    ) -> PyResult<Fits<'py>> {
        let (py, members, width) =
            (monitor.py(), Members::new(&self.0, &members)?, self.0.sample().width());
        let starts = starts.as_ref().map(|starts| self.betas(starts, members.count)).transpose()?;
        // Batches write into shared arrays, so that a million candidates are never held twice.
        let coefs = guarded(|| Ok(zeros(members.count * width)))?;
        let shared =
            Mutex::new((coefs, vec![Summary::default(); members.count], Findings::default()));
        self.run(monitor, members.count, |engine| {
            let start = |k: usize, reference: &QuadraticModel, plan: &Plan| {
                let tolerance = reference.safe_tolerance(engine.sample(), plan, tolerance);
                let cold = engine.cold_start(reference, plan, tolerance);
                match starts {
                    Some(starts) => Problem {
                        beta: plan.reduce(&starts[k * width..][..width]),
                        last_step: None,
                        ..cold
                    },
                    None => cold,
                }
            };
            engine.fit_anchored(
                members.count,
                |k| members.flags(k),
                start,
                |numbers, fits| {
                    let own: Vec<_> = fits.iter().map(|fit| Summary::of(engine, fit)).collect();
                    let (coefs, summaries, found) = &mut *shared.lock().expect("no writer panics");
                    for ((&k, fit), summary) in numbers.iter().zip(fits).zip(own) {
                        coefs[k * width..][..width].copy_from_slice(&fit.beta);
                        summaries[k] = summary;
                        found.add(fit);
                    }
                },
            )
        })?;
        let (coefs, summaries, found) = shared.into_inner().expect("no writer panics");
        let column = |entry: fn(&Summary) -> f64| {
            Vec::from_iter(summaries.iter().map(entry)).into_pyarray(py)
        };
        Ok(Fits {
            coefs: grid(py, coefs, members.count, width)?,
            loss: column(|summary| summary.loss),
            rank: column(|summary| summary.rank),
            series: column(|summary| summary.series),
            drift: column(|summary| summary.drift),
            error: column(|summary| summary.error),
            status: Vec::from_iter(summaries.iter().map(|summary| summary.status)).into_pyarray(py),
            separated: self
                .0
                .rows
                .original_rows(found.separated.into_iter().collect())
                .into_pyarray(py),
            aliased: found.aliased.into_iter().collect(),
            loose: found.loose.into_iter().collect(),
            runaways: found.runaways.into_iter().collect(),
            unseen: found.unseen,
        })
    }

    /// How one candidate is fitted.
    fn plan(&self, monitor: &Bound<Monitor>, member: PyReadonlyArray1<bool>) -> PyResult<PyPlan> {
        let columns = self.0.columns(member.as_slice()?);
        let plan = self.run(monitor, 1, |engine| engine.plan(columns, None))?;
        let (sample, mut seen, mut moves) = (self.0.sample(), FxHashSet::default(), Vec::new());
        for (row, mut own) in plan.separated.iter().zip(plan.moves(sample.width())) {
            own.iter_mut()
                .for_each(|entry| entry.1 *= self.0.regression().family().bounds().escape(row.y));
            if seen.insert(Vec::from_iter(own.iter().map(|entry| (entry.0, entry.1.to_bits())))) {
                moves.push(own);
            }
        }
        Ok(PyPlan {
            kept: plan.kept(),
            determined: plan.submodel.columns.clone(),
            separated: self.0.rows.original_rows(plan.submodel.excluded.clone()),
            loose: plan.directions(),
            aliased: plan.aliased,
            moves,
        })
    }

    /// For each candidate, `a' P a`, `a' P b`, `b' P b` and the trace of P times `traced`, where
    /// P is the inverse of its part of `hessian`.
    fn forms<'py>(
        &self,
        monitor: &Bound<'py, Monitor>,
        members: PyReadonlyArray2<bool>,
        hessian: &Hessian,
        vectors: PyReadonlyArray2<f64>,
        traced: Option<PyReadonlyArray2<f64>>,
    ) -> PyResult<Grid<'py>> {
        let (members, size) = (Members::new(&self.0, &members)?, self.0.sample().width());
        let hessian = hessian.single()?;
        let (a, b) = self.betas(&vectors, 2)?.split_at(size);
        let traced =
            traced.as_ref().map(|traced| matrix_of(traced, size, Vec::new())).transpose()?;
        let forms = self.run(monitor, members.count / 8, |engine| {
            try_map(runs(members.count, 256, |_| 1), |batch| {
                let mut forms = Vec::new();
                for candidate in batch {
                    let columns = engine.plan(members.columns(engine, candidate), None)?.kept();
                    let factor = Cholesky::of(hessian, &columns);
                    let [mut a, mut b] = [a, b].map(|vector| gather(vector, &columns));
                    factor.forward(&mut a);
                    factor.forward(&mut b);
                    let trace =
                        traced.as_ref().map_or(0.0, |m| factor.inverse().trace_with(m, &columns));
                    forms.extend([dot(&a, &a), dot(&a, &b), dot(&b, &b), trace]);
                }
                Ok(forms)
            })
        })?;
        grid(monitor.py(), forms.concat(), members.count, 4)
    }
}
