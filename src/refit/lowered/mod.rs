//! KL-MA's penalty: the sum, over the events, of how far the row's linear predictor drops when the
//! candidate is refitted without that event.
//!
//! A penalty is known at three levels of accuracy. `weights/kl_search.py` decides who needs which:
//!
//! 1. [`Lowering::first_penalty`], from whatever Hessian the fit had, without a pass.
//! 2. [`Penalties::converge`], a `series` from the candidate's own Hessian, with the closed forms of
//!    small `levels`.
//! 3. [`Penalties::refit`], that series corrected by true refits of a sample of the rows.
//!
//! A row is *fragile* if it may be separated once it loses its only event. A level is *tied* if
//! other rows would be separated with it. A fragile row that only empties one level that is not
//! tied has a closed form, and any other is *irregular*.
//!
//! This is for Poisson regression alone, so the variance of a row is its mean.

mod candidate;
mod levels;
pub mod leverages;
mod penalties;
pub mod ranking;
mod series;
#[cfg(test)]
mod tests;
mod within;

use std::sync::Arc;

pub use candidate::Penalty;
pub use penalties::{Converged, Penalties};

use super::sampling::{Drawn, Priorities};
use super::tied_levels::tied_levels;

use crate::data::{Column, Layout, Row, Sample, Submodel};
use crate::error::{Error, Result};
use crate::linalg::{Basis, Cholesky, Matrix};
use crate::objective::{Merged, Regression};
use crate::pass::leverage::Leverage;
use crate::solver::{Absorbed, Engine, Fit, Null, Settings};
use candidate::NEARLY_ALONE;
use levels::{Levels, ModelLevels};
use ranking::{ClosedForms, Ranking};
use series::with_intercept_part;
use within::Within;

/// A row stands out if its leverage is this many times the mean, and nearly high. The series then
/// needs each row's own leverage, and not only their sum.
const STANDS_OUT: f64 = 10.0;
const NEARLY_HIGH: f64 = 0.04;

/// An engine, with what all its candidates share for their lowered refits.
#[derive(Clone)]
pub struct Lowering {
    /// Fits the candidates.
    pub engine: Engine,
    /// The number of fragile rows that no closed form covers.
    pub irregular: usize,
    /// `X' diag(y) X`.
    gram_y: Arc<Matrix>,
    /// The order in which rows get true refits.
    ranking: Arc<Ranking>,
    /// The rows, in order, that may be separated once they lose their only event.
    fragile: Arc<[usize]>,
    /// The levels, if some rows stand out or some levels are small.
    levels: Option<Arc<Levels>>,
    /// What the refits share, if the engine has absorbed a fixed effect.
    within: Option<Arc<Within>>,
}

/// Ranks the rows by their leverage among the rows with events, which needs no fit.
fn rank_by_events(sample: &Sample, gram_y: &Matrix, wanted: usize) -> Result<Ranking> {
    let kept = Basis::of_all(gram_y, sample.rows()).kept;
    let layout = Layout::new(sample, &kept);
    Ranking::new(sample, Leverage::new(&layout, &Cholesky::of(gram_y, &kept)), None, wanted)
}

impl Lowering {
    /// Prepares to fit and refit candidates made of the terms in view.
    pub fn new(regression: Regression, settings: &Settings) -> Result<Self> {
        let rows = Merged::new(regression);
        let null = Null::new(&rows.regression, true)?;
        let sample = &rows.regression.sample;
        let gram_y = null.gram_y().ok_or(Error::Bug("only counts can be lowered".into()))?.clone();

        let ranking = rank_by_events(sample, &gram_y, 0)?;
        let fragile = ranking.priorities.rows.iter().filter(|row| row.is_fragile());
        let mut fragile: Vec<usize> = fragile.map(|own| own.row).collect();
        fragile.sort_unstable();

        let levels = Levels::new(&null.totals);
        let mean_leverage = sample.width() as f64 / null.totals.all.response;
        let stands_out =
            ranking.priorities.greatest_leverage > NEARLY_HIGH.max(STANDS_OUT * mean_leverage);
        let engine = Engine::with_fragile_rows(rows, null, settings, &fragile)?;
        let within =
            engine.absorbed.clone().map(|own| Within::new(own, engine.null.totals.clone()));
        let mut lowering = Self {
            within: within.transpose()?.map(Arc::new),
            engine,
            irregular: fragile.len(),
            gram_y,
            ranking: Arc::new(ranking),
            fragile: fragile.into(),
            levels: (stands_out || levels.has_small(None)).then(|| Arc::new(levels)),
        };
        if let Some(levels) = lowering.factor_levels()? {
            lowering.rank_beside_closed_forms(levels, 0)?;
        }
        Ok(lowering)
    }

    /// The rows with events.
    pub fn priorities(&self) -> &Priorities {
        &self.ranking.priorities
    }

    fn events(&self) -> f64 {
        self.engine.null.totals.all.response
    }

    /// `trace(H^-1 X' diag(y) X)`, the first term of a candidate's penalty.
    fn trace(&self, submodel: &Submodel, factor: &Cholesky) -> f64 {
        factor.inverse().trace_with(&self.gram_y, &submodel.columns)
    }

    /// In a fit's own Hessian a level's entry is its events, so that it adds one to the trace. This
    /// is what the levels add beyond that in an earlier one, where a small level may be far off.
    fn excess_of_levels(&self, submodel: &Submodel, factor: &Cholesky) -> f64 {
        let sample = self.engine.sample();
        let levels = factor.level_variances().map(|(k, variance)| (submodel.columns[k], variance));
        levels
            .filter(|&(column, _)| sample.table.is_indicator(sample.columns[column]))
            .map(|(column, variance)| self.gram_y.get(column, column) * variance - 1.0)
            .sum()
    }

    /// The least that the levels in a model's layout add to its penalty.
    fn least_of_levels(&self, model: &Layout) -> f64 {
        let absorbed = self.engine.absorbed.as_ref().map(|own| own.factor);
        let overlaps = &self.ranking.overlaps;
        self.levels.as_ref().map_or(0.0, |levels| levels.least_total(model, absorbed, overlaps))
    }

    /// A fit's penalty as far as its last Hessian and the levels' totals tell it. It errs on the low
    /// side, and is NaN if the fit failed.
    pub fn first_penalty(&self, fit: &Fit) -> f64 {
        let Some(factor) = fit.factor() else { return f64::NAN };
        let submodel = &fit.plan.submodel;
        let smooth = match &self.within {
            Some(within) => within.first_penalty(submodel),
            None => {
                let trace = self.trace(submodel, factor) - self.excess_of_levels(submodel, factor);
                with_intercept_part(trace, self.events(), self.events())
            }
        };
        smooth + self.least_of_levels(&submodel.layout)
    }

    /// The absorbed fixed effect, if refits too can do without its columns. They can if nothing
    /// else needs a closed form, and no row has a direction nearly to itself.
    fn refits_within(&self) -> Option<(&Absorbed, &Arc<Within>)> {
        let absorbed = self.engine.absorbed.as_deref()?;
        let is_smooth = self.irregular == 0
            && self.priorities().greatest_leverage <= NEARLY_ALONE
            && self.levels.as_ref().is_none_or(|levels| !levels.has_small(Some(absorbed.factor)));
        Some((absorbed, self.within.as_ref().filter(|_| is_smooth)?))
    }

    /// The engine of the refits.
    fn refitting(&self) -> &Engine {
        self.refits_within().map_or(&self.engine, |(absorbed, _)| &absorbed.engine)
    }

    /// The levels as one model has them, if they matter.
    fn levels_of(&self, model: &Layout) -> Option<ModelLevels> {
        let levels = self.levels.clone()?;
        let is_level = |slot: &&usize| model.factor_of(**slot).is_some_and(|f| f.slope.is_none());
        let other_columns = model.slots.len() - model.slots.iter().filter(is_level).count();
        Some(ModelLevels {
            levels,
            factors: self.engine.null.totals.factors_in(model),
            mean_leverage: other_columns as f64 / self.events(),
        })
    }

    /// The levels of the model with every column, if they matter and the table has factors.
    fn factor_levels(&self) -> Result<Option<ModelLevels>> {
        if self.levels.is_none() || self.engine.null.totals.factors.is_empty() {
            return Ok(None);
        }
        Ok(self.levels_of(&self.engine.full_plan()?.submodel.layout))
    }

    /// The fragile rows that do more than empty one level that is not tied.
    fn irregular_rows(&self, levels: &Levels) -> Result<Vec<usize>> {
        if self.fragile.is_empty() {
            return Ok(Vec::new());
        }
        let is_tied = tied_levels(&self.engine)?;
        let has_closed_form = |row: &Row| {
            let slots = row.levels(&self.engine.null.totals.factors);
            let emptied: Vec<usize> = slots.filter(|&slot| levels.events(slot) < 1.5).collect();
            matches!(emptied[..], [slot] if !is_tied[slot])
        };
        let rows = self.engine.sample().take(&self.fragile)?;
        Ok(rows.iter().filter(|row| !has_closed_form(row)).map(|row| row.index).collect())
    }

    /// Ranks the rows by the leverage that the `levels` leave them in the model with every column.
    fn rank_beside_closed_forms(&mut self, levels: ModelLevels, wanted: usize) -> Result<()> {
        let sample = self.engine.sample();
        let full = &self.engine.full_plan()?.submodel;
        let hessian = &self.engine.quadratic.expansion.hessian;
        let is_dense = |&column: &usize| matches!(sample.columns[column], Column::Dense(_));
        let dense: Vec<usize> = full.columns.iter().copied().filter(is_dense).collect();
        let dense_layout = Layout::new(sample, &dense);
        let closed_forms = ClosedForms {
            irregular: self.irregular_rows(&levels.levels)?,
            without_factors: Leverage::new(&dense_layout, &Cholesky::of(hessian, &dense)),
            levels,
        };
        self.irregular = closed_forms.irregular.len();
        let leverage = Leverage::new(&full.layout, &Cholesky::of(hessian, &full.columns));
        self.ranking = Arc::new(Ranking::new(sample, leverage, Some(closed_forms), wanted)?);
        Ok(())
    }

    /// The rows always refitted and `wanted` more. If too few are listed, that takes a pass.
    fn draw(&mut self, wanted: usize) -> Result<Vec<Drawn>> {
        if let Some(drawn) = self.priorities().draw(wanted) {
            return Ok(drawn);
        }
        match self.factor_levels()? {
            Some(levels) => self.rank_beside_closed_forms(levels, wanted)?,
            None => {
                self.ranking = Arc::new(rank_by_events(self.engine.sample(), &self.gram_y, wanted)?)
            }
        }
        Ok(self.priorities().draw(wanted).unwrap_or_default())
    }
}
