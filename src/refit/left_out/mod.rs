//! The jackknife's left-out linear predictors.
//!
//! Every row gets `one_step` of Newton's method, or the closed form of its `small_levels`. A sample
//! of rows, drawn by their [`influence`], gets true `refits`. The criterion is the loss of a
//! [`mixture`] of those values, and `weights/jackknife.py` minimises it.

pub mod influence;
pub mod mixture;
mod one_step;
mod refits;
mod small_levels;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use rustc_hash::FxHashMap;

pub use refits::LeftOutValue;

use super::sampling::Drawn;
use crate::control::{Control, try_map};
use crate::error::{Error, Result, require};
use crate::pass::evaluate::Evaluation;
use crate::solver::{Engine, Fit, Members};
use influence::Influence;
use mixture::{Mix, Mixture};
use one_step::OneStep;
use small_levels::SmallLevels;

/// Fits that are already this close, in standard errors, need no further step.
const TOLERANCE: f64 = 1e-6;

/// Some converged candidates with weights, and what true refits add to their one-step values.
pub struct Weighted<'a> {
    /// The candidates.
    pub numbers: &'a [usize],
    /// Their weights.
    pub weights: &'a [f64],
    /// The refitted rows, in order.
    pub rows: &'a [usize],
    /// For each of those, each candidate's correction.
    pub corrections: &'a [f64],
}

/// See the module. It holds the fits that have converged, by the caller's numbers.
pub struct LeftOut {
    /// Fits the candidates.
    pub engine: Engine,
    fits: FxHashMap<usize, Fit>,
    levels: Arc<SmallLevels>,
    /// The unit in which the loss is measured.
    unit: f64,
}

impl LeftOut {
    /// With no candidate yet.
    pub fn new(engine: Engine, unit: f64) -> Result<Self> {
        let levels = Arc::new(SmallLevels::new(&engine)?);
        Ok(Self { engine, fits: FxHashMap::default(), levels, unit })
    }

    /// Has what follows watched through `control`.
    pub fn watch(&mut self, control: &Arc<Control>) {
        self.engine.rows.watch(control);
    }

    /// Whether closed forms cover some rows in the candidates that have their factors.
    pub fn has_closed_forms(&self) -> bool {
        self.levels.has_closed_forms
    }

    /// Those of some separated rows that no closed form covers.
    pub fn uncovered(&self, rows: &[usize]) -> Result<Vec<usize>> {
        let rows = self.engine.original().take(rows)?;
        Ok(rows.iter().filter(|row| !self.levels.covers(row)).map(|row| row.index).collect())
    }

    /// Gives earlier fits Hessians of their own, and says for which of them that worked.
    pub fn converge(
        &mut self,
        numbers: &[usize],
        members: Members,
        betas: &[f64],
    ) -> Result<Vec<bool>> {
        let fits = self.engine.converge(members, betas, TOLERANCE, Ok)?;
        self.fits.extend(numbers.iter().copied().zip(fits.into_iter().flatten()));
        Ok(self.converged(numbers)?.iter().map(|fit| fit.factor().is_some()).collect())
    }

    fn converged(&self, numbers: &[usize]) -> Result<Vec<&Fit>> {
        let fits: Option<Vec<_>> = numbers.iter().map(|number| self.fits.get(number)).collect();
        fits.ok_or(Error::Bug("a row was left out of a fit before it converged".into()))
    }

    fn one_step<'a>(&self, fits: &[&'a Fit]) -> OneStep<'a> {
        OneStep::new(&self.engine, &self.levels, fits.iter().copied())
    }

    /// The rows that some candidates must refit, and `wanted` more.
    pub fn draw(&self, numbers: &[usize], wanted: usize) -> Result<Vec<Drawn>> {
        let fits = self.converged(numbers)?;
        let pass = Influence { values: self.one_step(&fits), limit: wanted, unit: self.unit };
        let mut priorities = self.engine.original().run(pass)?;
        priorities.order(wanted);
        Ok(priorities.draw(wanted).unwrap_or_default())
    }

    /// The values for each candidate and then each row, to within the row's `allowed` error.
    pub fn refit(
        &self,
        numbers: &[usize],
        rows: &[usize],
        allowed: &[f64],
    ) -> Result<Vec<LeftOutValue>> {
        require(allowed.len() == rows.len(), "the errors allowed")?;
        refits::refit(&self.engine, &self.levels, &self.converged(numbers)?, rows, allowed)
    }

    fn mixture(&self, weighted: &Weighted) -> Result<Arc<Mixture<'_>>> {
        let Weighted { numbers, weights, rows, corrections } = *weighted;
        let values = self.one_step(&self.converged(numbers)?);
        require(weights.len() == values.count(), "the weights")?;
        require(corrections.len() == rows.len() * weights.len(), "the corrections")?;
        Ok(Arc::new(Mixture {
            values,
            weights: weights.to_vec(),
            rows: rows.to_vec(),
            corrections: corrections.to_vec(),
        }))
    }

    /// The loss of a mixture. Its derivatives are along each candidate less the mixture, and last
    /// along the mixture itself.
    pub fn expand(&self, weighted: &Weighted, hessian: bool) -> Result<Evaluation> {
        let pass = [Mix { mixture: self.mixture(weighted)?, outside: self.one_step(&[]), hessian }];
        Ok(pass[0].evaluation(&self.engine.original().sweep(&pass)?[0]))
    }

    /// The slope of the loss from a mixture towards each fit's one-step values; NaN if it failed.
    fn slopes_towards(&self, mixture: &Arc<Mixture>, fits: &[&Fit]) -> Result<Vec<f64>> {
        let pass = [Mix { mixture: mixture.clone(), outside: self.one_step(fits), hessian: false }];
        let sums = self.engine.original().sweep(&pass)?.remove(0);
        let mut slopes = pass[0].slopes(&sums).iter().copied();
        Ok(fits
            .iter()
            .map(|fit| fit.factor().and_then(|_| slopes.next()).unwrap_or(f64::NAN))
            .collect())
    }

    /// Those slopes for candidates that have converged.
    pub fn slopes(&self, weighted: &Weighted, numbers: &[usize]) -> Result<Vec<f64>> {
        let mixture = self.mixture(weighted)?;
        let fits = self.converged(numbers)?;
        let batches = self.engine.sample().batches(fits.len(), |_| 0);
        Ok(try_map(batches, |batch| self.slopes_towards(&mixture, &fits[batch]))?.concat())
    }

    /// The same for earlier fits that converge on the way, and are not kept.
    pub fn slopes_in_passing(
        &self,
        weighted: &Weighted,
        members: Members,
        betas: &[f64],
    ) -> Result<Vec<f64>> {
        let mixture = self.mixture(weighted)?;
        let of_batch = |fits: Vec<Fit>| self.slopes_towards(&mixture, &Vec::from_iter(&fits));
        Ok(self.engine.converge(members, betas, TOLERANCE, of_batch)?.concat())
    }
}
