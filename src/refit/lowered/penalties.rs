//! The penalties of the candidates that may have weight, refined stage by stage.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Lowering;
use super::candidate::{Candidate, Penalty, Rows};
use super::series::Series;
use crate::control::Control;
use crate::data::Row;
use crate::error::{Error, Result};
use crate::refit::sampling::Drawn;
use crate::refit::solve_refits;
use crate::solver::Members;

/// Samples of up to this many rows use a neighbour's third moments. For larger ones, a candidate's
/// own save more refits than they cost.
const BORROW_UP_TO: usize = 24;
/// In a shorter table, the candidates' means differ too much for that.
const BORROW_FROM_ROWS: usize = 2_000;

/// What a candidate's own Hessian tells. Penalties are NaN if its fit failed.
pub struct Converged {
    /// Its loss.
    pub loss: f64,
    /// The total of its series.
    pub series: f64,
    /// What [`Lowering::first_penalty`] would now give.
    pub first_terms: f64,
    /// The most by which its rows of high leverage are likely to make the series too high.
    pub overstatement: f64,
}

/// See the module. Candidates are known by the caller's numbers.
pub struct Penalties {
    /// What the candidates share.
    pub lowering: Lowering,
    candidates: FxHashMap<usize, Candidate>,
}

impl Penalties {
    /// With no candidate yet.
    pub fn new(lowering: Lowering) -> Self {
        Self { lowering, candidates: FxHashMap::default() }
    }

    /// Has what follows watched through `control`.
    pub fn watch(&mut self, control: &Arc<Control>) {
        self.lowering.engine = self.lowering.engine.under(control);
    }

    /// Takes earlier fits to within `tolerance`, and finds their series. Their coefficients come
    /// first, one after the other.
    pub fn converge(
        &mut self,
        numbers: &[usize],
        members: Members,
        betas: &[f64],
        tolerance: f64,
    ) -> Result<(Vec<f64>, Vec<Converged>)> {
        let lowering = &self.lowering;
        let absorbed = lowering.refits_within().map(|(absorbed, _)| absorbed);
        let inner = absorbed.map(|absorbed| absorbed.inner(betas));
        let betas = inner.as_deref().unwrap_or(betas);
        let batches = lowering.refitting().converge(members, betas, tolerance, |fits| {
            let series = Series::first_order(lowering, &fits)?;
            Ok(fits.into_iter().zip(series))
        })?;
        let mut coefs = Vec::new();
        let mut found = Vec::with_capacity(numbers.len());
        for (&number, (fit, series)) in numbers.iter().zip(batches.into_iter().flatten()) {
            coefs.extend_from_slice(&fit.beta);
            found.push(Converged {
                loss: absorbed.map_or(fit.loss, |absorbed| absorbed.outer_loss(fit.loss)),
                series: series.total(),
                first_terms: series.absorbed()
                    + series.first_terms()
                    + lowering.least_of_levels(&fit.plan.submodel.layout),
                overstatement: series.overstatement,
            });
            self.candidates.insert(number, Candidate { fit, series, drops: FxHashMap::default() });
        }
        if let Some(absorbed) = absorbed {
            coefs = absorbed.outer(&coefs)?;
        }
        Ok((coefs, found))
    }

    /// The penalties of converged candidates, from true refits of the rows of high leverage and of
    /// `sampled` more. Stopping the refits early costs each penalty at most about `budget`.
    ///
    /// Without `sampled`, every row is refitted. That is final, so the candidates are forgotten.
    pub fn refit(
        &mut self,
        numbers: &[usize],
        sampled: Option<usize>,
        budget: f64,
    ) -> Result<Vec<Penalty>> {
        let taken: Option<Vec<_>> =
            numbers.iter().map(|number| self.candidates.remove(number)).collect();
        let mut candidates =
            taken.ok_or(Error::Bug("a candidate was refitted before it converged".into()))?;
        let wanted = sampled.unwrap_or(usize::MAX);
        let drawn = self.lowering.draw(wanted)?;
        let has_every_row = drawn.len() == self.lowering.priorities().count;
        let rows = self.fetch(&drawn, &candidates)?;
        self.raise_series(&mut candidates, wanted, &rows)?;
        let sample_of =
            |own: &Candidate| if has_every_row { drawn.clone() } else { own.sample(&drawn, &rows) };
        let samples: Vec<Vec<Drawn>> = candidates.iter().map(sample_of).collect();

        // Each refit gets a share of the budget. For a sample it is the share that would do if the
        // errors were independent. They are then added up in full, and the contract's test asks for
        // a smaller budget if that is too much. Where all rows are refitted, no such test follows.
        let even_share = (drawn.len() as f64).powf(if sampled.is_some() { -0.5 } else { -1.0 });
        self.refit_due(&mut candidates, &samples, &rows, Budget { total: budget, even_share })?;

        let undrawn = &self.lowering.priorities().rows[drawn.len()..];
        let penalties = candidates
            .iter()
            .zip(&samples)
            .map(|(own, sample)| own.penalty(sample, has_every_row, undrawn));
        let penalties = penalties.collect();
        if sampled.is_some() {
            self.candidates.extend(numbers.iter().copied().zip(candidates));
        }
        Ok(penalties)
    }

    /// The drawn rows, and any other that some candidate refits or has refitted.
    fn fetch(&self, drawn: &[Drawn], candidates: &[Candidate]) -> Result<Rows> {
        let own = candidates
            .iter()
            .flat_map(|own| own.series.high_leverage_rows.iter().chain(own.drops.keys()));
        let mut needed: Vec<usize> =
            drawn.iter().map(|drawn| drawn.row).chain(own.copied()).collect();
        needed.sort_unstable();
        needed.dedup();
        let fetched = &self.lowering.ranking.fetched;
        let at_hand: Option<Vec<Row>> =
            needed.iter().map(|&row| fetched.get(row).cloned()).collect();
        let mut rows = at_hand.map_or_else(|| self.lowering.engine.sample().take(&needed), Ok)?;
        if let Some((absorbed, _)) = self.lowering.refits_within() {
            rows = rows.into_iter().map(|row| absorbed.inner_row(row)).collect();
        }
        Ok(needed.into_iter().zip(rows).collect())
    }

    /// Gives the series of some candidates their whole second term, where that saves refits.
    fn raise_series(&self, candidates: &mut [Candidate], wanted: usize, rows: &Rows) -> Result<()> {
        let lowering = &self.lowering;
        // A small level's mean differs too much between candidates for one's moments to serve
        // another.
        let has_small_levels =
            lowering.levels.as_ref().is_some_and(|levels| levels.has_small(None));
        let borrowed = wanted <= BORROW_UP_TO
            && lowering.engine.sample().rows() >= BORROW_FROM_ROWS
            && !has_small_levels;
        let pays = |own: &&mut Candidate| {
            own.is_usable() && own.series.second_order_pays(lowering, &own.fit, wanted, borrowed)
        };
        let mut rising: Vec<_> = candidates.iter_mut().filter(pays).collect();
        if rising.is_empty() {
            return Ok(());
        }
        let fits: Vec<_> = rising.iter().map(|candidate| &candidate.fit).collect();
        let found = Series::second_order(&lowering.engine, &fits, borrowed)?;
        for (candidate, second_order) in rising.iter_mut().zip(found) {
            candidate.series.second_order = Some(second_order);
            candidate.update_series_drops(rows);
        }
        Ok(())
    }

    /// Refits each row of each candidate's sample that has not yet been refitted well enough.
    fn refit_due(
        &self,
        candidates: &mut [Candidate],
        samples: &[Vec<Drawn>],
        rows: &Rows,
        budget: Budget,
    ) -> Result<()> {
        let engine = self.lowering.refitting();
        let mut due: Vec<(usize, &Drawn)> = Vec::new();
        for (owner, candidate) in candidates.iter().enumerate().filter(|(_, own)| own.is_usable()) {
            let is_due = |drawn: &&Drawn| {
                let known = candidate.drops.get(&drawn.row);
                known.is_none_or(|drop| {
                    drop.stopping_error > budget.allowed(candidate, drawn, drop.leverage)
                })
            };
            due.extend(samples[owner].iter().filter(is_due).map(|drawn| (owner, drawn)));
        }
        let start = |k: usize| {
            let (owner, drawn) = due[k];
            let candidate = &candidates[owner];
            let is_fragile = self.lowering.fragile.binary_search(&drawn.row).is_ok();
            candidate.start(engine, &rows[&drawn.row], is_fragile, |h| {
                budget.allowed(candidate, drawn, h)
            })
        };
        let drops = solve_refits(engine, due.len(), start, |k, refit, started| {
            let (owner, drawn) = due[k];
            candidates[owner].finish(engine, &rows[&drawn.row], &refit, started)
        })?;
        for ((owner, drawn), drop) in due.into_iter().zip(drops) {
            candidates[owner].drops.insert(drawn.row, drop);
        }
        Ok(())
    }
}

/// The error allowed in one penalty for stopping its refits early.
#[derive(Clone, Copy)]
struct Budget {
    total: f64,
    /// What each drawn row may use of it, if they are alike.
    even_share: f64,
}

impl Budget {
    /// The error allowed in one row's drop. Half of the budget is shared out evenly, and half by
    /// the rows' parts in the penalty.
    fn allowed(self, candidate: &Candidate, drawn: &Drawn, leverage: f64) -> f64 {
        let weight = drawn.events / drawn.chance;
        let share = (weight * leverage / (candidate.series.total() - candidate.series.absorbed()))
            .max(self.even_share)
            / 2.0;
        self.total * share / weight
    }
}
