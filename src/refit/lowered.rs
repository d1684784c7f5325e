//! KL-MA's penalty: the sum over events of how far the linear predictor drops without the event.

use std::sync::Arc;

use super::ranking::{Ranked, Ranking};
use super::series::Series;
pub use super::series::with_intercept_part;
use crate::design::Row;
use crate::error::Result;
use crate::fit::newton::{Problem, State};
use crate::fit::{Engine, Fit, Plan};
use crate::linalg::{add_scaled, dot};

/// Plausible errors reported with each penalty.
pub const REPLICATES: usize = 6;

/// Samples of up to this many rows of a table that long use a neighbour's third moments.
const BORROW_UP_TO: usize = 24;
const BORROW_FROM_ROWS: usize = 2_000;
/// From this leverage on, the fit's Hessian would converge too slowly.
const OWN_HESSIAN: f64 = 0.3;

/// A candidate whose penalty is being sharpened. Refits are kept from one round to the next.
pub struct Sharpening {
    /// Its fit, ended at an evaluated point.
    pub fit: Fit,
    /// Its series.
    pub series: Series,
    /// The true drop of each row refitted so far, in the ranking's order, with the series' drop.
    drops: Vec<[f64; 2]>,
}

/// An estimated penalty.
pub struct Penalty {
    /// NaN if a refit failed.
    pub value: f64,
    /// Errors as large as the sampling error; those of different candidates are correlated alike.
    pub errors: [f64; REPLICATES],
}

impl Sharpening {
    /// Begins with the first-order series.
    pub fn begin(engine: &Engine, fits: Vec<Fit>) -> Result<Vec<Self>> {
        let series = Series::first_order(engine, &fits.iter().collect::<Vec<_>>(), false)?;
        Ok(fits
            .into_iter()
            .zip(series)
            .map(|(fit, series)| Self { fit, series, drops: Vec::new() })
            .collect())
    }

    /// A row's values `x`, `H^-1 x` and leverage.
    fn locate(&self, row: &Row) -> (Vec<f64>, Vec<f64>, f64) {
        let x = row.values(&self.fit.plan.shape.columns);
        let mut v = x.clone();
        let h = self.fit.problem.factor.as_ref().map_or(f64::NAN, |factor| factor.solve(&mut v));
        (x, v, h)
    }

    /// Sets up a row's refit, whose drop may be off by `allowed(h)`. Returns it with the series'
    /// drop, and with a plan of its own if the refit is separated where the fit is not.
    fn start(
        &self,
        engine: &Engine,
        row: &Row,
        fragile: bool,
        allowed: impl Fn(f64) -> f64,
    ) -> Result<(Problem, (f64, Option<Plan>))> {
        let (x, v, h) = self.locate(row);
        let (series, mut bend) = self.series.drop(&v, h);
        if fragile {
            let own = engine.plan(self.fit.plan.kept(), Some(row.index))?;
            if own.shape.excluded.binary_search(&row.index).is_ok() {
                return Ok((engine.warm_start(&own, &self.fit.beta, 1e-10), (series, Some(own))));
            }
        }
        let (mut step, mut length) = (v.iter().map(|v| -v).collect::<Vec<_>>(), h.sqrt());
        let second = self.fit.problem.factor.as_ref().map_or(0.0, |factor| factor.solve(&mut bend));
        if second > 0.0 && second < 0.1 * h {
            add_scaled(&mut step, -0.5, &bend);
            length = second.sqrt() / 2.0;
        }
        let mut refit = self.fit.refit(x.clone(), &step, length, allowed(h) / h.sqrt());
        // The fit itself is a known point of the refit, and gives it a first secant.
        (refit.accepted, refit.gradient, refit.loss) =
            (self.fit.problem.beta.clone(), x, f64::INFINITY);
        if fragile {
            // The row's mean may fall below the fit's remaining gradient, which must then stay in.
            add_scaled(&mut refit.tilt, 1.0, &self.fit.problem.gradient);
            (refit.factor, refit.tolerance) = (None, 1e-11);
        } else if (OWN_HESSIAN..0.9).contains(&h) {
            // Exact for a row whose leverage comes from a rare level alone.
            refit.beta.clone_from(&self.fit.problem.beta);
            add_scaled(&mut refit.beta, (-h).ln_1p() / h, &v);
            (refit.factor, refit.last_step) = (None, Some(h.sqrt()));
        }
        Ok((refit, (series, None)))
    }

    fn finish(
        &self,
        engine: &Engine,
        row: &Row,
        refit: &Problem,
        own: Option<Plan>,
    ) -> Result<f64> {
        if let Some(plan) = own {
            let intercept = engine.null.intercept + (-engine.null.totals.response.recip()).ln_1p();
            let completed = engine.complete_from(&plan, refit, intercept)?;
            return Ok(
                completed.map_or(f64::NAN, |(beta, _)| row.dot(&self.fit.beta) - row.dot(&beta))
            );
        }
        let mut change = self.fit.problem.beta.clone();
        add_scaled(&mut change, -1.0, &refit.beta);
        let drop = dot(&row.values(&self.fit.plan.shape.columns), &change);
        Ok(if refit.state == State::Converged { drop } else { f64::NAN })
    }

    /// `neglected` is the greatest events times cubed leverage of a row that was not drawn.
    fn penalty(&self, drawn: &[(Ranked, f64)], complete: bool, neglected: f64) -> Penalty {
        let mut penalty = Penalty {
            value: if complete { 0.0 } else { self.series.total() },
            errors: [0.0; REPLICATES],
        };
        // In a candidate that fits some rows very badly, their leverage can be this many times
        // what the ranking assumed, and the sample is no guide to them.
        let inflation = 1.0 + self.series.plain() - self.fit.plan.shape.columns.len() as f64;
        if inflation > 2.0 {
            penalty.errors =
                std::array::from_fn(|k| (-1f64).powi(k as i32) * inflation.powi(3) * neglected);
        }
        if self.series.total().is_nan() {
            penalty.value = f64::NAN;
        }
        for ((row, chance), [drop, series]) in drawn.iter().zip(&self.drops) {
            let correction = row.events * (drop - if complete { 0.0 } else { *series }) / chance;
            penalty.value += correction;
            for (k, error) in penalty.errors.iter_mut().enumerate() {
                let sign = if row.bits >> k & 1 == 0 { 1.0 } else { -1.0 };
                *error += sign * correction * (1.0 - chance).sqrt();
            }
        }
        penalty
    }
}

impl Engine {
    /// The penalties of `candidates` from true refits of the roughest rows and `wanted` more.
    /// The refits' own errors add up to about `budget` in each.
    pub fn sharpen(
        &mut self,
        candidates: &mut [Sharpening],
        wanted: usize,
        budget: f64,
    ) -> Result<Vec<Penalty>> {
        let (Some(gram_y), Some(mut ranking)) = (self.gram_y.clone(), self.ranking.clone()) else {
            return Err(crate::error::Error::Shape(
                "this engine was not prepared for lowered refits".into(),
            ));
        };
        if ranking.draw(wanted).is_none() {
            ranking = Arc::new(Ranking::new(self.sample(), &gram_y, wanted)?);
            self.ranking = Some(ranking.clone());
        }
        let (sample, drawn) = (self.sample(), ranking.draw(wanted).unwrap_or_default());
        let rows = sample.take(&drawn.iter().map(|(ranked, _)| ranked.row).collect::<Vec<_>>())?;
        let usable = |candidate: &Sharpening| candidate.series.total().is_finite();
        let lacking =
            candidates.iter_mut().filter(|c| ranking.has_rare_rows() && !c.series.has_rare_part());
        let lacking: Vec<_> = lacking.collect();
        let series =
            Series::first_order(self, &lacking.iter().map(|c| &c.fit).collect::<Vec<_>>(), true)?;
        lacking.into_iter().zip(series).for_each(|(candidate, series)| candidate.series = series);
        // A rare level's mean differs too much between candidates for one's moments to serve another.
        let borrowed =
            wanted <= BORROW_UP_TO && sample.rows() >= BORROW_FROM_ROWS && !ranking.has_rare_rows();
        let mut rising: Vec<_> = (candidates.iter_mut())
            .filter(|c| usable(c) && c.series.pays(sample, &ranking, &c.fit, wanted, borrowed))
            .collect();
        if !rising.is_empty() {
            let series = Series::second_order(
                self,
                &rising.iter().map(|c| &c.fit).collect::<Vec<_>>(),
                borrowed,
            )?;
            for (candidate, series) in rising.iter_mut().zip(series) {
                candidate.series.raise(series, borrowed);
                for (k, row) in rows.iter().enumerate().take(candidate.drops.len()) {
                    let (_, v, h) = candidate.locate(row);
                    candidate.drops[k][1] = candidate.series.drop(&v, h).0;
                }
            }
        }
        // Each candidate's refits are numbered from where the one before it ends.
        let mut ends = vec![0];
        for candidate in candidates.iter() {
            let missing = if usable(candidate) {
                drawn.len().saturating_sub(candidate.drops.len())
            } else {
                0
            };
            ends.push(ends[ends.len() - 1] + missing);
        }
        let job = |k: usize| {
            let owner = ends.partition_point(|&end| end <= k) - 1;
            let place = candidates[owner].drops.len() + k - ends[owner];
            (&candidates[owner], &rows[place], drawn[place])
        };
        // Errors in sampled refits are partly random, and partly common to all candidates.
        let even_share = (drawn.len() as f64).powf(if wanted == usize::MAX { -1.0 } else { -0.5 });
        let drops = self.refit(
            sample,
            ends[ends.len() - 1],
            |k| {
                let (candidate, row, (ranked, chance)) = job(k);
                let weight = ranked.events / chance;
                let share = |h: f64| (weight * h / candidate.series.total()).max(even_share) / 2.0;
                let (problem, note) = candidate
                    .start(self, row, ranked.is_fragile(), |h| budget * share(h) / weight)?;
                Ok((problem, (row, note)))
            },
            |k, refit, (row, (series, own))| Ok([job(k).0.finish(self, row, &refit, own)?, series]),
        )?;
        let neglected =
            ranking.rows[drawn.len()..].iter().map(Ranked::roughness).fold(0.0, f64::max);
        let penalties = candidates.iter_mut().zip(ends.windows(2)).map(|(candidate, ends)| {
            candidate.drops.extend_from_slice(&drops[ends[0]..ends[1]]);
            candidate.penalty(&drawn, drawn.len() == ranking.count, neglected)
        });
        Ok(penalties.collect())
    }
}
