//! What all candidates share for their lowered refits: which rows may matter, and in what order.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::levels::Levels;
use super::ranking::{Ranking, Smoothing};
use super::survey::Uneven;
use crate::data::{Column, Layout, Sample};
use crate::error::Result;
use crate::linalg::{Basis, Cholesky, Matrix};
use crate::pass::leverage::Leverage;
use crate::pass::totals::Totals;
use crate::solver::{Engine, Plan};

/// See the module.
#[derive(Clone)]
pub struct Roughness {
    /// The order in which rows get true refits.
    pub ranking: Arc<Ranking>,
    /// The rows, in order, whose lowered refit may be separated.
    pub fragile: Arc<[usize]>,
    /// How many of them no closed form covers.
    pub irregular: usize,
    /// The levels, if some rows have leverages far above the rest, or some levels are small.
    pub levels: Option<Arc<Levels>>,
}

/// Ranks the rows by their leverage among the rows with events, which needs no fit.
fn rank_by_events(sample: &Sample, gram_y: &Matrix, wanted: usize) -> Result<Ranking> {
    let kept = Basis::of_all(gram_y, sample.rows()).kept;
    let layout = Layout::new(sample, &kept);
    Ranking::new(sample, Leverage::new(&layout, &Cholesky::of(gram_y, &kept)), None, wanted)
}

impl Roughness {
    /// What can be told before any fit. `gram_y` is `X' diag(y) X`.
    pub fn new(sample: &Sample, totals: &Totals, gram_y: &Matrix) -> Result<Self> {
        let (ranking, levels) = (rank_by_events(sample, gram_y, 0)?, Levels::new(totals));
        let mean = sample.width() as f64 / totals.all.response;
        let has_rare_rows = ranking.peak > 0.04 && ranking.peak > 10.0 * mean;
        let fragile = ranking.fragile();
        Ok(Self {
            levels: (has_rare_rows || levels.has_small()).then(|| Arc::new(levels)),
            irregular: fragile.len(),
            fragile: fragile.into(),
            ranking: Arc::new(ranking),
        })
    }

    /// A model's view of the levels.
    pub fn uneven(&self, totals: &Totals, model: &Layout) -> Option<Uneven> {
        let factors = totals.factors_in(model);
        let in_factors = |slot: &&usize| model.factor_of(**slot).is_some_and(|f| f.slope.is_none());
        let others = model.slots.len() - model.slots.iter().filter(in_factors).count();
        Some(Uneven {
            levels: self.levels.clone()?,
            factors,
            smooth: others as f64 / totals.all.response,
        })
    }

    /// The least that its levels add to a model's penalty.
    pub fn least_of_levels(&self, model: &Layout) -> f64 {
        self.levels.as_ref().map_or(0.0, |levels| levels.least_total(model, &self.ranking.overlaps))
    }

    /// Whether a row's lowered refit may be separated.
    pub fn is_fragile(&self, row: usize) -> bool {
        self.fragile.binary_search(&row).is_ok()
    }
}

impl Engine {
    /// The fragile rows that do more than empty one level.
    ///
    /// A level's closed form holds if the rows with events pin each of its rows. Otherwise, rows
    /// outside it may be separated with it, or it shares its pseudo-counts with another.
    fn irregular_rows(
        &self,
        roughness: &Roughness,
        levels: &Levels,
        full: &Plan,
    ) -> Result<Vec<usize>> {
        let (sample, factors) = (self.sample(), &self.null.totals.factors);
        let tied: FxHashSet<usize> =
            full.unpinned.iter().flat_map(|row| row.levels(factors)).collect();
        let mut rows = sample.take(&roughness.fragile)?;
        rows.retain(|row| {
            let mut emptied = row.levels(factors).filter(|&slot| levels.events(slot) < 1.5);
            emptied.next().is_none_or(|slot| tied.contains(&slot)) || emptied.next().is_some()
        });
        Ok(rows.into_iter().map(|row| row.index).collect())
    }

    /// Ranks the rows anew, listing at least `wanted` beyond those always refitted.
    ///
    /// With levels, it is by the leverage that they leave in the model with every column.
    pub fn rank(&self, roughness: &Roughness, gram_y: &Matrix, wanted: usize) -> Result<Roughness> {
        let (sample, totals) = (self.sample(), &self.null.totals);
        let Some(levels) = roughness.levels.as_ref().filter(|_| !totals.factors.is_empty()) else {
            let ranking = match roughness.ranking.draw(wanted) {
                Some(_) => roughness.ranking.clone(),
                None => Arc::new(rank_by_events(sample, gram_y, wanted)?),
            };
            return Ok(Roughness { ranking, ..roughness.clone() });
        };
        let full = self.plan((0..sample.width()).collect(), None)?;
        let (submodel, hessian) = (&full.submodel, &self.reference.expansion.hessian);
        let is_dense = |&column: &usize| matches!(sample.columns[column], Column::Dense(_));
        let dense: Vec<usize> = submodel.columns.iter().copied().filter(is_dense).collect();
        let (dense_layout, certain) =
            (Layout::new(sample, &dense), self.irregular_rows(roughness, levels, &full)?);
        let smoothing = roughness.uneven(totals, &submodel.layout).map(|uneven| Smoothing {
            uneven,
            without_factors: Leverage::new(&dense_layout, &Cholesky::of(hessian, &dense)),
            certain: certain.clone(),
        });
        let leverage = Leverage::new(&submodel.layout, &Cholesky::of(hessian, &submodel.columns));
        let ranking = Arc::new(Ranking::new(sample, leverage, smoothing, wanted)?);
        Ok(Roughness { ranking, irregular: certain.len(), ..roughness.clone() })
    }
}
