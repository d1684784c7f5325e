//! Cox's partial likelihood with Efron's ties, strata and delayed entry.
//!
//! It takes two passes. The first sums the risk at each event time. From those sums each row has
//! an expected number of events, and the second pass is then a Poisson model's. The intercept
//! plays no part, and is held at zero by a unit curvature.

use std::borrow::Cow;

use faer::MatRef;
use serde::{Deserialize, Serialize};

use crate::control::{map, try_map};
use crate::design::{Block, Layout, Sample};
use crate::error::Result;
use crate::kernels::{TILE, exponentiate};
use crate::linalg::{add_scaled, product};
use crate::pass::evaluate::{Evaluation, Query, Tile};
use crate::pass::predictor::Predictor;
use crate::pass::remote::Kind;
use crate::pass::{Pass, Scratch};

/// The event times are numbered stratum by stratum, each in order of time.
pub struct RiskSets {
    /// For each row, the times at which it is at risk. An event is at the last of them.
    pub spans: Vec<[usize; 2]>,
    /// For each time, whether it is the first of its stratum.
    pub opens: Vec<bool>,
}

impl RiskSets {
    /// A block's rows that are ever at risk, each with its last time and, if it entered late,
    /// the time before its first.
    fn at_risk<'a>(block: &'a Block) -> impl Iterator<Item = (usize, usize, Option<usize>)> + 'a {
        let sets = block.table.risk_sets.as_ref().expect("survival data has risk sets");
        let spans = sets.spans[block.first..][..block.filled].iter().enumerate();
        let spans = spans.filter(|(row, [first, end])| first < end && block.weight[*row] > 0.0);
        spans.map(|(row, &[first, end])| (row, end - 1, (!sets.opens[first]).then(|| first - 1)))
    }

    /// Turns the changes at each time, `width` of every `stride` values, into totals at risk.
    fn accumulate(&self, sums: &mut [f64], stride: usize, width: usize) {
        for time in (1..self.opens.len()).rev().filter(|&time| !self.opens[time]) {
            let (earlier, later) = sums[(time - 1) * stride..].split_at_mut(stride);
            add_scaled(&mut earlier[..width], 1.0, later);
        }
    }
}

/// For each time: the change in the risk, the risk of the events, and their number; for each of
/// a tile's models, or with `by_slot` times each slot of one model.
#[derive(Serialize, Deserialize)]
pub struct AtRisk<'a> {
    predictor: Cow<'a, Predictor<'a>>,
    times: usize,
    by_slot: bool,
}

impl AtRisk<'_> {
    fn width(&self) -> usize {
        if self.by_slot { self.predictor.layout.width } else { TILE }
    }
}

impl Pass for AtRisk<'_> {
    const KIND: Kind = Kind::AtRisk;
    type Sums = Vec<f64>;

    fn cost(&self) -> usize {
        self.predictor.cost() + 30 * self.width()
    }

    fn size(&self) -> usize {
        self.times * (2 * self.width() + 1)
    }

    fn add(&self, block: &Block, scratch: &mut Scratch, sums: &mut Vec<f64>) {
        self.predictor.predict(block, block.offset, &mut scratch.eta);
        let risks = &mut scratch.eta[..self.predictor.models()];
        risks.iter_mut().for_each(|eta| exponentiate(&mut eta[..block.rows]));
        let (width, mut entries) = (self.width(), Vec::new());
        for (row, last, before) in RiskSets::at_risk(block) {
            if self.by_slot {
                self.predictor.layout.read_row(block, row, &mut entries);
                entries.iter_mut().for_each(|entry| entry.1 *= risks[0][row]);
            } else {
                entries.clear();
                entries.extend(risks.iter().map(|risk| risk[row]).enumerate());
            }
            let (weight, events) = (block.weight[row], block.weight[row] * block.y[row]);
            let at = last * (2 * width + 1);
            sums[at + 2 * width] += events;
            for &(k, risk) in &entries {
                sums[at + k] += weight * risk;
                sums[at + width + k] += events * risk;
                if let Some(before) = before {
                    sums[before * (2 * width + 1) + k] -= weight * risk;
                }
            }
        }
    }
}

/// Efron's denominators at one time, each with the share of the tied events' risk that it lacks.
fn denominators(risk: f64, tied: f64, events: f64) -> impl Iterator<Item = (f64, f64)> {
    (0..events.round() as usize).map(move |k| (k as f64 / events, risk - k as f64 / events * tied))
}

/// A tile's pass, given for each time each model's cumulative hazard, and the part of it that
/// a tied event is spared.
#[derive(Serialize, Deserialize)]
pub struct Residuals<'a> {
    tile: Tile<'a>,
    hazards: Vec<[[f64; TILE]; 2]>,
}

impl Pass for Residuals<'_> {
    const KIND: Kind = Kind::Residuals;
    type Sums = Vec<f64>;

    fn cost(&self) -> usize {
        self.tile.cost() + 100
    }

    fn size(&self) -> usize {
        self.tile.size()
    }

    fn add(&self, block: &Block, scratch: &mut Scratch, sums: &mut Vec<f64>) {
        let predictor = self.tile.predictor();
        predictor.predict(block, block.offset, &mut scratch.spare);
        let events = &mut scratch.eta[0];
        crate::kernels::multiply(block.weight, block.y, events);
        for (loss, eta) in sums.iter_mut().zip(&mut scratch.spare[..predictor.models()]) {
            *loss -= crate::linalg::dot(&events[..block.rows], eta);
            exponentiate(&mut eta[..block.rows]);
        }
        scratch.eta.iter_mut().chain(&mut scratch.variance).for_each(|lane| lane.fill(0.0));
        for (row, last, before) in RiskSets::at_risk(block) {
            let ([total, spared], earlier) =
                (self.hazards[last], before.map_or([0.0; TILE], |time| self.hazards[time][0]));
            for k in 0..predictor.models() {
                let expected =
                    scratch.spare[k][row] * (total[k] - earlier[k] - block.y[row] * spared[k]);
                scratch.variance[k][row] = block.weight[row] * expected;
                scratch.eta[k][row] = block.weight[row] * (expected - block.y[row]);
            }
        }
        self.tile.add_derivatives(block, scratch, sums);
    }
}

impl RiskSets {
    fn risks(&self, sample: &Sample, predictor: &Predictor, by_slot: bool) -> Result<Vec<f64>> {
        let pass = AtRisk { predictor: Cow::Borrowed(predictor), times: self.opens.len(), by_slot };
        let width = pass.width();
        let mut sums = sample.run(pass)?;
        self.accumulate(&mut sums, 2 * width + 1, width);
        Ok(sums)
    }

    /// What the Poisson Hessian exceeds the Cox one by: the squares of the risk sets' means.
    fn mean_squares(&self, sample: &Sample, query: &Query) -> Result<Vec<f64>> {
        let (layout, width): (&Layout, _) = (&query.shape.layout, query.shape.layout.width);
        let sums =
            self.risks(sample, &Predictor::new(sample, &[(query.shape, query.beta)]), true)?;
        let parts = map(sums.chunks(4_096 * (2 * width + 1)).collect(), |times| {
            let mut means = Vec::new();
            for time in times.chunks(2 * width + 1) {
                for (share, total) in denominators(time[0], time[width], time[2 * width]) {
                    means.extend(
                        layout
                            .slots
                            .iter()
                            .map(|&slot| (time[slot] - share * time[width + slot]) / total),
                    );
                }
            }
            let means = MatRef::from_row_major_slice(
                &means,
                means.len() / query.beta.len(),
                query.beta.len(),
            );
            product(means.transpose(), means)
        });
        let mut total = vec![0.0; query.beta.len().pow(2)];
        parts.iter().for_each(|part| add_scaled(&mut total, 1.0, part));
        Ok(total)
    }

    fn evaluate_tile(&self, sample: &Sample, queries: &[Query]) -> Result<Vec<Evaluation>> {
        let tile = Tile::new(sample, queries);
        let (mut logs, mut total, mut hazards) = ([0.0; TILE], [0.0; TILE], Vec::new());
        for (time, &opens) in
            self.risks(sample, tile.predictor(), false)?.chunks(2 * TILE + 1).zip(&self.opens)
        {
            let mut spared = [0.0; TILE];
            total = if opens { [0.0; TILE] } else { total };
            for k in 0..queries.len() {
                for (share, risk) in denominators(time[k], time[TILE + k], time[2 * TILE]) {
                    logs[k] += risk.ln();
                    total[k] += risk.recip();
                    spared[k] += share / risk;
                }
            }
            hazards.push([total, spared]);
        }
        let pass = [Residuals { tile, hazards }];
        let sums = sample.sweep(&pass)?.remove(0);
        let mut evaluations: Vec<_> = pass[0].tile.unpack(&sums).collect();
        for ((at, query), log) in evaluations.iter_mut().zip(queries).zip(logs) {
            at.loss = if log.is_finite() {
                at.loss + log + query.beta[0].powi(2) / 2.0
            } else {
                f64::INFINITY
            };
            at.gradient[0] = query.beta[0];
            if query.hessian {
                let (size, raw) = (at.hessian.size, at.hessian.clone());
                add_scaled(&mut at.hessian.values, -1.0, &self.mean_squares(sample, query)?);
                // What is left of a column that is constant in every risk set is only rounding.
                let flat: Vec<usize> =
                    (0..size).filter(|&k| k == 0 || at.hessian[k][k] < 1e-12 * raw[k][k]).collect();
                for (k, other) in
                    flat.into_iter().flat_map(|k| (0..size).map(move |other| (k, other)))
                {
                    (at.hessian[k][other], at.hessian[other][k]) = (0.0, 0.0);
                }
                at.hessian[0][0] = 1.0;
            }
        }
        Ok(evaluations)
    }

    /// See [`Sample::evaluate`].
    pub fn evaluate(&self, sample: &Sample, queries: &[Query]) -> Result<Vec<Evaluation>> {
        Ok(try_map(queries.chunks(TILE).collect(), |queries| self.evaluate_tile(sample, queries))?
            .concat())
    }

    /// At each time, the sum over the models of their weight times the log of their Breslow
    /// cumulative hazard.
    pub fn log_baseline(
        &self,
        sample: &Sample,
        betas: &[f64],
        weights: &[f64],
    ) -> Result<Vec<f64>> {
        let (shape, mut mean) = (crate::design::Shape::full(sample), vec![0.0; self.opens.len()]);
        for (betas, weights) in betas.chunks(TILE * sample.width()).zip(weights.chunks(TILE)) {
            let models: Vec<_> = betas.chunks(sample.width()).map(|beta| (&shape, beta)).collect();
            let (risks, mut total) =
                (self.risks(sample, &Predictor::new(sample, &models), false)?, [0.0; TILE]);
            for ((time, &opens), mean) in risks.chunks(2 * TILE + 1).zip(&self.opens).zip(&mut mean)
            {
                for (k, weight) in weights.iter().enumerate() {
                    total[k] = time[2 * TILE] / time[k] + if opens { 0.0 } else { total[k] };
                    *mean += weight * total[k].ln();
                }
            }
        }
        Ok(mean)
    }
}
