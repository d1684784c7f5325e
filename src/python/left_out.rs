//! The jackknife's criterion, as the weight solver asks for it.

use std::sync::Arc;

use numpy::{IntoPyArray, PyReadonlyArray2};
use pyo3::prelude::*;
use rustc_hash::FxHashMap;

use super::engine::{Members, PyEngine, polish};
use super::monitor::Monitor;
use super::{Grid, Vector, grid, square};
use crate::control::try_map;
use crate::error::Result;
use crate::error::require;
use crate::linalg::Matrix;
use crate::refit::one_step::{Influence, Mix, Mixture, Stepper};
use crate::refit::small_levels::SmallLevels;
use crate::solver::{Engine, Fit};

/// Fits that are already this close need no further step before rows are left out.
const TOLERANCE: f64 = 1e-6;

/// Prepared candidates with their weights, corrected rows in order, and each row's corrections.
#[derive(FromPyObject)]
struct Blend(Vec<usize>, Vec<f64>, Vec<usize>, Vec<f64>);

/// Holds the fits of the candidates that have been prepared, by number.
#[pyclass(module = "modelavg._core")]
pub struct LeftOut {
    engine: PyEngine,
    fits: FxHashMap<usize, Fit>,
    levels: Arc<SmallLevels>,
    /// The unit in which the loss is measured.
    unit: f64,
}

impl LeftOut {
    fn prepared(&self, numbers: &[usize]) -> PyResult<Vec<&Fit>> {
        let fits: Vec<_> = numbers.iter().filter_map(|number| self.fits.get(number)).collect();
        require(fits.len() == numbers.len(), "the candidates, which must be prepared")?;
        Ok(fits)
    }

    fn mixture(
        &self,
        Blend(numbers, weights, rows, corrections): Blend,
    ) -> PyResult<Arc<Mixture<'_>>> {
        let stepper = self.stepper(self.prepared(&numbers)?);
        require(
            weights.len() == stepper.count() && corrections.len() == rows.len() * weights.len(),
            "the mixture",
        )?;
        Ok(Arc::new(Mixture { stepper, weights, rows, corrections }))
    }

    fn prices(&self, engine: &Engine, mixture: &Arc<Mixture>, fits: &[&Fit]) -> Result<Vec<f64>> {
        let pass = Mix {
            mixture: mixture.clone(),
            priced: self.stepper(fits.iter().copied()),
            hessian: false,
        };
        let mut prices = engine.original().run(pass)?.into_iter().skip(mixture.weights.len() + 2);
        Ok(fits
            .iter()
            .map(|fit| fit.factor().and_then(|_| prices.next()).unwrap_or(f64::NAN))
            .collect())
    }

    fn stepper<'a>(&self, fits: impl IntoIterator<Item = &'a Fit>) -> Stepper<'a> {
        Stepper::new(&self.engine.0, &self.levels, fits)
    }
}

#[pymethods]
impl LeftOut {
    #[new]
    fn new(monitor: &Bound<Monitor>, engine: &PyEngine, unit: f64) -> PyResult<Self> {
        let levels = Arc::new(engine.run(monitor, 0, SmallLevels::new)?);
        Ok(Self { engine: PyEngine(engine.0.clone()), fits: FxHashMap::default(), levels, unit })
    }

    /// Whether closed forms cover some rows in the candidates that have their factors.
    #[getter]
    fn has_closed_forms(&self) -> bool {
        self.levels.has_special
    }

    /// Those of some separated rows that no closed form covers.
    fn uncovered(&self, rows: Vec<usize>) -> PyResult<Vec<usize>> {
        require(rows.iter().all(|&row| row < self.engine.0.original().rows()), "the rows")?;
        let rows = self.engine.0.original().take(&rows)?;
        Ok(rows.iter().filter(|row| !self.levels.covers(row)).map(|row| row.index).collect())
    }

    /// Gives some candidates Hessians of their own, and says for which of them that worked.
    fn prepare(
        &mut self,
        monitor: &Bound<Monitor>,
        numbers: Vec<usize>,
        members: PyReadonlyArray2<bool>,
        betas: PyReadonlyArray2<f64>,
    ) -> PyResult<Vec<bool>> {
        let members = Members::new(&self.engine.0, &members)?;
        let betas = self.engine.betas(&betas, members.count)?;
        let fits = self
            .engine
            .run(monitor, members.count, |engine| polish(engine, members, betas, TOLERANCE, Ok))?;
        self.fits.extend(numbers.iter().copied().zip(fits.into_iter().flatten()));
        Ok(self.prepared(&numbers)?.iter().map(|fit| fit.factor().is_some()).collect())
    }

    /// The rows most in need of true refits in some candidates and `wanted` more, with their
    /// chances of being drawn.
    fn draw(
        &self,
        monitor: &Bound<Monitor>,
        numbers: Vec<usize>,
        wanted: usize,
    ) -> PyResult<(Vec<usize>, Vec<f64>)> {
        let fits = self.prepared(&numbers)?;
        self.engine.run(monitor, fits.len(), |engine| {
            let mut limit = wanted.saturating_add(4_096);
            loop {
                let mut ranking = engine.original().run(Influence {
                    stepper: self.stepper(fits.clone()),
                    limit,
                    unit: self.unit,
                })?;
                ranking.order(limit);
                if let Some(drawn) = ranking.draw(wanted) {
                    return Ok(drawn
                        .into_iter()
                        .map(|(ranked, chance)| (ranked.row, chance))
                        .unzip());
                }
                limit = limit.saturating_mul(8);
            }
        })
    }

    /// For each candidate and then each of `rows`, the left-out value that the passes give and the
    /// true one, to within the row's `allowed` error.
    fn refit<'py>(
        &self,
        monitor: &Bound<'py, Monitor>,
        numbers: Vec<usize>,
        rows: Vec<usize>,
        allowed: Vec<f64>,
    ) -> PyResult<Grid<'py>> {
        require(allowed.len() == rows.len(), "the errors allowed")?;
        require(rows.iter().all(|&row| row < self.engine.0.original().rows()), "the rows")?;
        let (fits, count) = (self.prepared(&numbers)?, numbers.len() * rows.len());
        let values = self
            .engine
            .run(monitor, count, |engine| engine.left_out(&self.levels, &fits, &rows, &allowed))?;
        grid(monitor.py(), values.into_flattened(), count, 2)
    }

    /// The loss, gradient and perhaps Hessian that [`Mix`] sums.
    fn expand<'py>(
        &self,
        monitor: &Bound<'py, Monitor>,
        blend: Blend,
        hessian: bool,
    ) -> PyResult<(f64, Vector<'py>, Grid<'py>)> {
        let (py, size, mixture) = (monitor.py(), blend.0.len() + 1, self.mixture(blend)?);
        let sums = self.engine.run(monitor, size, |engine| {
            engine.original().run(Mix { mixture, priced: self.stepper([]), hessian })
        })?;
        let lower = &sums[1 + size..];
        let curvature = Matrix::from_fn(if hessian { size } else { 0 }, Vec::new(), |a, b| {
            lower[a.max(b) * size + a.min(b)]
        });
        Ok((sums[0], sums[1..=size].to_vec().into_pyarray(py), square(py, &curvature)?))
    }

    /// The slope of the loss from the mixture towards each of some prepared candidates.
    fn price_prepared<'py>(
        &self,
        monitor: &Bound<'py, Monitor>,
        blend: Blend,
        numbers: Vec<usize>,
    ) -> PyResult<Vector<'py>> {
        let (fits, mixture) = (self.prepared(&numbers)?, self.mixture(blend)?);
        let prices = self.engine.run(monitor, fits.len(), |engine| {
            try_map(engine.sample().batches(fits.len(), |_| 0), |batch| {
                self.prices(engine, &mixture, &fits[batch])
            })
        })?;
        Ok(prices.concat().into_pyarray(monitor.py()))
    }

    /// The same for candidates that are fitted on the way, and not kept; NaN if a fit fails.
    fn price<'py>(
        &self,
        monitor: &Bound<'py, Monitor>,
        blend: Blend,
        members: PyReadonlyArray2<bool>,
        betas: PyReadonlyArray2<f64>,
    ) -> PyResult<Vector<'py>> {
        let members = Members::new(&self.engine.0, &members)?;
        let (betas, mixture) = (self.engine.betas(&betas, members.count)?, self.mixture(blend)?);
        let prices = self.engine.run(monitor, 2 * members.count, |engine| {
            polish(engine, members, betas, TOLERANCE, |fits| {
                self.prices(engine, &mixture, &Vec::from_iter(&fits))
            })
        })?;
        Ok(prices.concat().into_pyarray(monitor.py()))
    }
}
