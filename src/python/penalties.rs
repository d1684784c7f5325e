//! KL-MA's penalties, as the weight solver asks for them.

use numpy::{IntoPyArray, PyReadonlyArray2};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use rustc_hash::FxHashMap;

use super::engine::{Members, PyEngine, fit_cost, polish};
use super::monitor::Monitor;
use super::{Grid, Vector, grid};
use crate::error::require;
use crate::refit::lowered::{REPLICATES, Sharpening};
use crate::refit::roughness::Roughness;
use crate::solver::Engine;

/// KL-MA's penalties, sharpened candidate by candidate.
#[pyclass(module = "modelavg._core")]
pub struct Penalties {
    engine: Engine,
    /// The distinct rows with events.
    #[pyo3(get)]
    rows: usize,
    /// Those that are always refitted.
    #[pyo3(get)]
    certain: usize,
    /// Those whose refit may be separated, in a way that no closed form covers.
    #[pyo3(get)]
    irregular: usize,
    /// The sum over the events of the squared leverage that no closed form covers.
    #[pyo3(get)]
    squares: f64,

    candidates: FxHashMap<usize, Sharpening>,
}

/// What polishing finds of some candidates. Penalties are NaN where a fit failed.
#[derive(IntoPyObject)]
struct Polished<'py> {
    coefs: Grid<'py>,
    loss: Vector<'py>,
    series: Vector<'py>,
    /// The series as far as it needs no pass.
    first_terms: Vector<'py>,
    /// The most by which its rough rows are likely to make the series too high.
    overstatement: Vector<'py>,
}

#[pymethods]
impl Penalties {
    #[new]
    fn new(engine: &PyEngine) -> PyResult<Self> {
        let Some(Roughness { ranking, irregular, .. }) = &engine.0.roughness else {
            return Err(PyValueError::new_err("this engine was not prepared for lowered refits"));
        };
        Ok(Self {
            engine: engine.0.clone(),
            rows: ranking.count,
            certain: ranking.certain(),
            irregular: *irregular,
            squares: ranking.size,

            candidates: FxHashMap::default(),
        })
    }

    /// Finishes the fits of the candidates `numbers`, whose flags and coefficients are given.
    fn polish<'py>(
        &mut self,
        monitor: &Bound<'py, Monitor>,
        numbers: Vec<usize>,
        members: PyReadonlyArray2<bool>,
        betas: PyReadonlyArray2<f64>,
        tolerance: f64,
    ) -> PyResult<Polished<'py>> {
        let (py, owner) = (monitor.py(), PyEngine(self.engine.clone()));
        let (members, betas) =
            (Members::new(&owner.0, &members)?, owner.betas(&betas, numbers.len())?);
        require(members.count == numbers.len(), "the candidates")?;
        let begun = owner.run(monitor, numbers.len(), |engine| {
            polish(engine, members, betas, tolerance, |fits| Sharpening::begin(engine, fits))
        })?;
        let begun: Vec<Sharpening> = begun.into_iter().flatten().collect();
        let column = |entry: &dyn Fn(&Sharpening) -> f64| {
            Vec::from_iter(begun.iter().map(entry)).into_pyarray(py)
        };
        let levels = |own: &Sharpening| {
            self.engine
                .roughness
                .as_ref()
                .map_or(0.0, |roughness| roughness.least_of_levels(&own.fit.plan.submodel.layout))
        };
        let coefs = begun.iter().flat_map(|own| &own.fit.beta).copied().collect();
        let polished = Polished {
            coefs: grid(py, coefs, numbers.len(), owner.0.sample().width())?,
            loss: column(&|own| own.fit.loss),
            series: column(&|own| own.series.total()),
            first_terms: column(&|own| own.series.plain() + levels(own)),
            overstatement: column(&|own| own.series.overstatement),
        };
        self.candidates.extend(numbers.into_iter().zip(begun));
        Ok(polished)
    }

    /// The penalties of polished candidates from refits of `rows` sampled rows, or of all rows,
    /// with a row of plausible sampling errors for each, and how far its refits are unfinished.
    /// Refits of all rows are final, and are not kept.
    fn sharpen<'py>(
        &mut self,
        monitor: &Bound<'py, Monitor>,
        numbers: Vec<usize>,
        rows: Option<usize>,
        budget: f64,
    ) -> PyResult<(Vector<'py>, Grid<'py>, Vector<'py>)> {
        let (py, wanted) = (monitor.py(), rows.unwrap_or(usize::MAX));
        let taken: Option<Vec<_>> =
            numbers.iter().map(|number| self.candidates.remove(number)).collect();
        require(taken.is_some(), "the candidates, which must be polished")?;
        let mut taken = taken.unwrap_or_default();
        let refits = wanted.min(self.rows) + self.certain;
        let cost = (numbers.len() * refits).saturating_mul(fit_cost(self.engine.sample()));
        let engine = &mut self.engine;
        let penalties = monitor.get().run(py, cost, |control| {
            *engine = engine.under(control);
            engine.sharpen(&mut taken, wanted, budget)
        })?;
        if rows.is_some() {
            self.candidates.extend(numbers.iter().copied().zip(taken));
        }
        let values: Vec<f64> = penalties.iter().map(|penalty| penalty.value).collect();
        let errors = penalties.iter().flat_map(|penalty| penalty.errors).collect();
        let unfinished: Vec<f64> = penalties.iter().map(|penalty| penalty.unfinished).collect();
        Ok((
            values.into_pyarray(py),
            grid(py, errors, numbers.len(), REPLICATES)?,
            unfinished.into_pyarray(py),
        ))
    }
}
