//! KL-MA's penalty: the sum over events of how far the linear predictor drops without the event.

use rustc_hash::FxHashMap;

use super::ranking::{Ranked, Ranking};
use super::series::Series;
use crate::data::Row;
use crate::error::{Error, Result};
use crate::linalg::{add_scaled, dot};
use crate::random::scramble;
use crate::solver::newton::{Problem, State};
use crate::solver::{Engine, Fit, Plan};

/// Plausible errors reported with each penalty.
pub const REPLICATES: usize = 6;

/// Samples of up to this many rows of a table that long use a neighbour's third moments.
const BORROW_UP_TO: usize = 24;
const BORROW_FROM_ROWS: usize = 2_000;
/// From this leverage on, the fit's Hessian would converge too slowly.
const OWN_HESSIAN: f64 = 0.3;

/// The error that is allowed for in the largest row not drawn, as a share of its size.
const MISSED: f64 = 0.15;

/// The sign that some random bits give an error in one replicate.
fn sign(bits: u64, replicate: usize) -> f64 {
    if bits >> replicate & 1 == 0 { 1.0 } else { -1.0 }
}

/// A candidate whose penalty is being sharpened. Refits are kept from one round to the next.
pub struct Sharpening {
    /// Its fit, ended at an evaluated point.
    pub fit: Fit,
    /// Its series.
    pub series: Series,
    /// The rows refitted so far.
    drops: FxHashMap<usize, Fall>,
}

/// How far a row's linear predictor falls.
#[derive(Clone, Copy, Default)]
struct Fall {
    /// By its refit.
    refitted: f64,
    /// About how far that is off, for stopping early.
    error: f64,
    /// By the series.
    series: f64,
    leverage: f64,
}

/// A row that is refitted.
#[derive(Clone, Copy)]
struct Pick {
    row: usize,
    /// Its events, with those of the equal rows that it stands for.
    events: f64,
    /// Its chance of being drawn.
    chance: f64,
    /// Bits that look random, and are the same in every candidate.
    bits: u64,
}

/// An estimated penalty.
pub struct Penalty {
    /// NaN if a refit failed.
    pub value: f64,
    /// Errors as large as the sampling error; those of different candidates are correlated alike.
    pub errors: [f64; REPLICATES],
    /// About how far the refits are off together, for stopping early.
    pub unfinished: f64,
}

impl Sharpening {
    /// Begins with the first-order series.
    pub fn begin(engine: &Engine, fits: Vec<Fit>) -> Result<Vec<Self>> {
        let series = Series::first_order(engine, &fits)?;
        Ok(fits
            .into_iter()
            .zip(series)
            .map(|(fit, series)| Self { fit, series, drops: FxHashMap::default() })
            .collect())
    }

    fn is_usable(&self) -> bool {
        self.series.total().is_finite()
    }

    /// A row's values `x`, `H^-1 x` and leverage.
    fn locate(&self, row: &Row) -> (Vec<f64>, Vec<f64>, f64) {
        let x = row.values(&self.fit.plan.submodel.columns);
        let mut v = x.clone();
        let h = self.fit.problem.factor.as_ref().map_or(f64::NAN, |factor| factor.solve(&mut v));
        (x, v, h)
    }

    /// Sets up a row's refit, whose drop may be off by `allowed(h)`. Returns it with what is known
    /// of the drop, and with a plan of its own if the refit is separated where the fit is not.
    fn start(
        &self,
        engine: &Engine,
        row: &Row,
        fragile: bool,
        allowed: impl Fn(f64) -> f64,
    ) -> Result<(Problem, (Fall, Option<Plan>))> {
        let (x, v, h) = self.locate(row);
        let (series, mut bend) = self.series.drop(row, &v, h);
        let drop = Fall { series, leverage: h, ..Fall::default() };
        if fragile {
            let own = engine.plan(self.fit.plan.kept(), Some(row.index))?;
            if own.submodel.excluded.binary_search(&row.index).is_ok() {
                // The separated rows follow the others, by more than any leverage tells.
                let refit = engine.warm_start(&own, &self.fit.beta, (allowed(h) / 10.0).max(1e-10));
                return Ok((refit, (drop, Some(own))));
            }
        }
        let (mut step, mut length) = (v.iter().map(|v| -v).collect::<Vec<_>>(), h.sqrt());
        let second = self.fit.problem.factor.as_ref().map_or(0.0, |factor| factor.solve(&mut bend));
        if second > 0.0 && second < 0.1 * h {
            add_scaled(&mut step, -0.5, &bend);
            length = second.sqrt() / 2.0;
        } else if h < 0.9 && series < 3.0 * h {
            // Exact for a row whose leverage comes from a small level alone.
            step.iter_mut().for_each(|entry| *entry *= series / h);
        }
        let mut refit = self.fit.refit(x.clone(), &step, length, allowed(h) / h.sqrt());
        refit.first_rate = 4.0 * (series / h - 1.0).abs();
        // The fit itself is a known point of the refit, and gives it a first secant.
        (refit.accepted, refit.gradient, refit.loss) =
            (self.fit.problem.beta.clone(), x, f64::INFINITY);
        if fragile {
            // The row's mean may fall below the fit's remaining gradient, which must then stay in.
            add_scaled(&mut refit.linear_term, 1.0, &self.fit.problem.gradient);
            (refit.factor, refit.tolerance) = (None, (refit.tolerance / 100.0).max(1e-11));
        } else if (OWN_HESSIAN..0.9).contains(&h) {
            (refit.factor, refit.last_step) = (None, Some(h.sqrt()));
        }
        Ok((refit, (drop, None)))
    }

    fn finish(
        &self,
        engine: &Engine,
        row: &Row,
        refit: &Problem,
        own: Option<Plan>,
    ) -> Result<f64> {
        if let Some(plan) = own {
            let intercept =
                engine.null.intercept + (-engine.null.totals.all.response.recip()).ln_1p();
            let completed = engine.complete_from(&plan, refit, intercept)?;
            return Ok(
                completed.map_or(f64::NAN, |(beta, _)| row.dot(&self.fit.beta) - row.dot(&beta))
            );
        }
        let mut change = self.fit.problem.beta.clone();
        add_scaled(&mut change, -1.0, &refit.beta);
        let drop = dot(&row.values(&self.fit.plan.submodel.columns), &change);
        Ok(if refit.state == State::Converged { drop } else { f64::NAN })
    }

    /// The rows that it refits: those `drawn` for all candidates, and its own rough ones.
    fn picks(&self, drawn: &[Pick], rows: &FxHashMap<usize, Row>) -> Vec<Pick> {
        let rough = &self.series.rough;
        let own = |&row: &usize| Pick {
            row,
            events: rows[&row].weight * rows[&row].y,
            chance: 1.0,
            bits: 0,
        };
        let shared = drawn.iter().filter(|pick| rough.binary_search(&pick.row).is_err());
        shared.copied().chain(rough.iter().map(own)).collect()
    }

    /// `neglected` are the listed rows that were not drawn.
    fn penalty(&self, picks: &[Pick], complete: bool, neglected: &[Ranked]) -> Penalty {
        let most = |size: fn(&Ranked) -> f64| neglected.iter().map(size).fold(0.0, f64::max);
        let mut penalty = Penalty {
            value: if complete { 0.0 } else { self.series.total() },
            errors: [0.0; REPLICATES],
            unfinished: 0.0,
        };
        // In a candidate that fits some rows very badly, their leverage can be this many times
        // what the ranking assumed, and the sample is no guide to them.
        let inflation = 1.0 + self.series.plain() - self.fit.plan.submodel.columns.len() as f64;
        if inflation > 2.0 {
            penalty.errors = std::array::from_fn(|k| {
                (-1f64).powi(k as i32) * inflation.powi(3) * most(Ranked::roughness)
            });
        }
        // The sample shows no sign of a row that it has missed: one that was badly guessed, or one
        // that moves a row far out.
        let guessed = if self.series.is_guessed() { most(Ranked::size) } else { 0.0 };
        let missed = MISSED
            * (guessed
                + self.series.spike * most(|row| row.events * row.leverage * row.leverage.sqrt()));
        if missed > 0.0 {
            let bits = self
                .fit
                .plan
                .submodel
                .columns
                .iter()
                .fold(0, |bits, &column| scramble(bits ^ column as u64));
            penalty
                .errors
                .iter_mut()
                .enumerate()
                .for_each(|(k, error)| *error += sign(bits, k) * missed);
        }
        if !self.is_usable() {
            penalty.value = f64::NAN;
            return penalty;
        }
        for Pick { row, events, chance, bits } in picks {
            let Fall { refitted, error, series, .. } = self.drops[row];
            penalty.unfinished += events * error / chance;
            let correction = events * (refitted - if complete { 0.0 } else { series }) / chance;
            penalty.value += correction;
            for (k, error) in penalty.errors.iter_mut().enumerate() {
                *error += sign(*bits, k) * correction * (1.0 - chance).sqrt();
            }
        }
        penalty
    }
}

impl Engine {
    /// Gives the series of some candidates their whole second term, where that saves refits.
    fn raise_series(
        &self,
        ranking: &Ranking,
        candidates: &mut [Sharpening],
        wanted: usize,
        rows: &FxHashMap<usize, Row>,
    ) -> Result<()> {
        let sample = self.sample();
        // A small level's mean differs too much between candidates for one's moments to serve
        // another.
        let is_even = self.roughness.as_ref().is_some_and(|roughness| {
            roughness.levels.as_ref().is_none_or(|levels| !levels.has_small())
        });
        let borrowed = wanted <= BORROW_UP_TO && sample.rows() >= BORROW_FROM_ROWS && is_even;
        let mut rising: Vec<_> = (candidates.iter_mut())
            .filter(|c| c.is_usable() && c.series.pays(sample, ranking, &c.fit, wanted, borrowed))
            .collect();
        if rising.is_empty() {
            return Ok(());
        }
        let fits: Vec<_> = rising.iter().map(|candidate| &candidate.fit).collect();
        let raised = Series::second_order(self, &fits, borrowed)?;
        for (candidate, series) in rising.iter_mut().zip(raised) {
            candidate.series.raise(series, borrowed);
            let mut drops = std::mem::take(&mut candidate.drops);
            for (row, Fall { series, .. }) in &mut drops {
                let (_, v, h) = candidate.locate(&rows[row]);
                *series = candidate.series.drop(&rows[row], &v, h).0;
            }
            candidate.drops = drops;
        }
        Ok(())
    }

    /// The penalties of `candidates` from true refits of the roughest rows and `wanted` more.
    /// The refits' own errors add up to at most about `budget` in each.
    pub fn sharpen(
        &mut self,
        candidates: &mut [Sharpening],
        wanted: usize,
        budget: f64,
    ) -> Result<Vec<Penalty>> {
        let (Some(gram_y), Some(mut roughness)) = (self.gram_y.clone(), self.roughness.clone())
        else {
            return Err(Error::Bug("this engine was not prepared for lowered refits".into()));
        };
        if roughness.ranking.draw(wanted).is_none() {
            roughness = self.rank(&roughness, &gram_y, wanted)?;
            self.roughness = Some(roughness.clone());
        }
        let (sample, ranking) = (self.sample(), &roughness.ranking);
        let pick = |(Ranked { row, events, bits, .. }, chance)| Pick { row, events, chance, bits };
        let drawn: Vec<Pick> =
            ranking.draw(wanted).unwrap_or_default().into_iter().map(pick).collect();
        let complete = drawn.len() == ranking.count;
        let own = candidates.iter().flat_map(|c| c.series.rough.iter().chain(c.drops.keys()));
        let mut needed: Vec<usize> =
            drawn.iter().map(|pick| pick.row).chain(own.copied()).collect();
        needed.sort_unstable();
        needed.dedup();
        let fetched: Option<Vec<Row>> =
            needed.iter().map(|&row| ranking.fetched.get(row).cloned()).collect();
        let rows = fetched.map_or_else(|| sample.take(&needed), Ok)?;
        let rows: FxHashMap<usize, Row> = needed.into_iter().zip(rows).collect();
        self.raise_series(ranking, candidates, wanted, &rows)?;
        let picks: Vec<Vec<Pick>> = (candidates.iter())
            .map(|candidate| if complete { drawn.clone() } else { candidate.picks(&drawn, &rows) })
            .collect();
        // Errors in sampled refits are partly random, and partly common to all candidates.
        let even_share = (drawn.len() as f64).powf(if wanted == usize::MAX { -1.0 } else { -0.5 });
        let allowed = |candidate: &Sharpening, pick: &Pick, h: f64| {
            let weight = pick.events / pick.chance;
            let share = (weight * h / candidate.series.total()).max(even_share) / 2.0;
            budget * share / weight
        };
        let mut jobs: Vec<(usize, &Pick)> = Vec::new();
        for (owner, candidate) in candidates.iter().enumerate().filter(|(_, c)| c.is_usable()) {
            let is_due = |pick: &&Pick| {
                candidate
                    .drops
                    .get(&pick.row)
                    .is_none_or(|drop| drop.error > allowed(candidate, pick, drop.leverage))
            };
            jobs.extend(picks[owner].iter().filter(is_due).map(|pick| (owner, pick)));
        }
        let start = |k: usize| {
            let (candidate, pick) = (&candidates[jobs[k].0], jobs[k].1);
            candidate.start(self, &rows[&pick.row], roughness.is_fragile(pick.row), |h| {
                allowed(candidate, pick, h)
            })
        };
        let drops = self.refit(jobs.len(), start, |k, refit, (drop, own)| {
            let (owner, pick) = jobs[k];
            let refitted = candidates[owner].finish(self, &rows[&pick.row], &refit, own)?;
            Ok(Fall { refitted, error: refit.error * drop.leverage.sqrt(), ..drop })
        })?;
        for ((owner, pick), drop) in jobs.into_iter().zip(drops) {
            candidates[owner].drops.insert(pick.row, drop);
        }
        let neglected = &ranking.rows[drawn.len()..];
        let penalty = |(candidate, picks): (&Sharpening, Vec<Pick>)| {
            candidate.penalty(&picks, complete, neglected)
        };
        Ok(candidates.iter().zip(picks).map(penalty).collect())
    }
}
