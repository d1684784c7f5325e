//! The partial likelihood with its derivatives, and the baseline hazard.
//!
//! It takes two passes. The first sums the risk at each event time. From those sums each row has
//! an expected number of events, and the second pass is then a Poisson model's. The intercept
//! plays no part, and is held at zero by a unit curvature.

use faer::MatRef;

use super::RiskSets;
use super::risks::Risks;
use crate::control::{map, runs, try_map};
use crate::data::{Block, Sample, Submodel};
use crate::error::Result;
use crate::family::{Family, Poisson};
use crate::kernels::TILE;
use crate::linalg::{Matrix, add_scaled, dot, product};
use crate::memory;
use crate::pass::evaluate::{Evaluation, Query, Tile};
use crate::pass::{Pass, Scratch};

/// Event times whose means are multiplied at once: enough for a fast product, in little memory.
const TIMES_IN_TASK: usize = 4_096;
/// What is left of a column's curvature is only rounding below this share of it.
const ROUNDING: f64 = 1e-13;

/// The baseline hazards of a few models, per unit of each node's risk.
struct Hazards<'a> {
    risks: Risks<'a>,
    /// For each node, summed over the times below it.
    cumulative: Vec<[f64; TILE]>,
    /// For each time, the part of its hazard that a tied event is spared.
    spared: Vec<[f64; TILE]>,
    /// The sum of the logs of the partial likelihood's denominators.
    log_denominators: [f64; TILE],
}

/// A tile's pass, given its hazards.
struct Residuals<'a> {
    tile: Tile<'a>,
    hazards: Hazards<'a>,
}

impl Pass for Residuals<'_> {
    type Sums = Vec<f64>;

    fn cost(&self) -> usize {
        self.tile.cost() + 100
    }

    fn size(&self) -> usize {
        self.tile.size()
    }

    fn add(&self, block: &Block, scratch: &mut Scratch, sums: &mut Vec<f64>) {
        let Hazards { risks, cumulative, spared, .. } = &self.hazards;
        let models = risks.predictor.models();
        risks.predictor.predict(block, block.offset, &mut scratch.spare);
        let events = &mut scratch.eta[0];
        crate::kernels::multiply(block.weight, block.y, events);
        for (loss, eta) in sums.iter_mut().zip(&scratch.spare[..models]) {
            *loss -= dot(&events[..block.rows], eta);
        }
        risks.prepare(block, &mut scratch.spare);
        scratch.eta.iter_mut().chain(&mut scratch.weights).for_each(|lane| lane.fill(0.0));
        let sets = risks.sets;
        for (row, span) in sets.at_risk(block) {
            let mut expected = [0.0; TILE];
            let mut add = |node: usize, sign: f64, hazards: &[f64; TILE]| {
                for k in 0..models {
                    expected[k] += sign * risks.at(scratch.spare[k][row], node, k) * hazards[k];
                }
            };
            sets.attachments(span, |node| add(node, 1.0, &cumulative[node]));
            if block.y[row] > 0.0 {
                add(sets.node(span[1] - 1), -1.0, &spared[span[1] - 1]);
            }
            for (k, expected) in expected[..models].iter().enumerate() {
                scratch.weights[k][row] = block.weight[row] * expected;
                scratch.eta[k][row] = block.weight[row] * (expected - block.y[row]);
            }
        }
        self.tile.add_derivatives(block, scratch, sums);
    }
}

/// `log(exp(a) + exp(b))`.
fn log_sum(a: f64, b: f64) -> f64 {
    let least = a.min(b);
    let most = a.max(b);
    if least == f64::NEG_INFINITY { most } else { most + (least - most).exp().ln_1p() }
}

impl RiskSets {
    fn hazards<'a>(
        &'a self,
        sample: &Sample,
        models: &[(&'a Submodel, &[f64])],
    ) -> Result<Hazards<'a>> {
        let risks = Risks::new(self, sample, models)?;
        let sums = risks.sum(sample, false)?;
        let mut cumulative = vec![[0.0; TILE]; self.nodes()];
        let mut spared = vec![[0.0; TILE]; self.times()];
        let mut log_denominators = [0.0; TILE];
        for (time, spared) in spared.iter_mut().enumerate() {
            let node = self.node(time);
            let at = sums.at(node);
            let weight = at.mean_weight();
            for share in at.shares() {
                for k in 0..models.len() {
                    let risk = at.remaining(share, k);
                    log_denominators[k] += weight * (risk.ln() + risks.peak(node, k));
                    cumulative[node][k] += weight / risk;
                    spared[k] += weight * share / risk;
                }
            }
        }
        for edge @ (node, parent) in self.edges().rev() {
            let below = cumulative[node];
            for (k, hazard) in below.into_iter().enumerate().take(models.len()) {
                cumulative[parent][k] += risks.ratio(edge, k) * hazard;
            }
        }
        Ok(Hazards { risks, cumulative, spared, log_denominators })
    }

    /// What the Poisson Hessian exceeds the Cox one by: the squares of the risk sets' means.
    fn mean_squares(&self, sample: &Sample, query: &Query) -> Result<Vec<f64>> {
        let slots = &query.submodel.layout.slots;
        let columns = query.beta.len();
        let sums = Risks::new(self, sample, &[(query.submodel, query.beta)])?.sum(sample, true)?;
        let parts = map(runs(self.times(), TIMES_IN_TASK, |_| 1), |times| {
            let mut means = Vec::new();
            for at in times.map(|time| sums.at(self.node(time))) {
                for share in at.shares() {
                    let total = at.remaining(share, 0) / at.mean_weight().sqrt();
                    memory::reserve(&mut means, columns);
                    means.extend(slots.iter().map(|&slot| at.remaining(share, slot) / total));
                }
            }
            let means = MatRef::from_row_major_slice(&means, means.len() / columns, columns);
            product(means.transpose(), means)
        });
        let mut total = memory::zeros(columns * columns);
        parts.iter().for_each(|part| add_scaled(&mut total, 1.0, part));
        Ok(total)
    }

    /// Turns the Poisson Hessian into the Cox one.
    fn centre_hessian(&self, sample: &Sample, query: &Query, at: &mut Evaluation) -> Result<()> {
        let size = at.hessian.size;
        let raw: Vec<f64> = (0..size).map(|k| at.hessian.get(k, k)).collect();
        let mut values = at.hessian.values();
        add_scaled(&mut values, -1.0, &self.mean_squares(sample, query)?);
        at.hessian = Matrix::dense(size, values);
        for (k, raw) in raw.into_iter().enumerate() {
            // What is left of a column that is constant in every risk set is only rounding.
            if k == 0 || at.hessian[k][k] < ROUNDING * raw {
                at.hessian[k].fill(0.0);
                (0..size).for_each(|other| at.hessian[other][k] = 0.0);
            }
        }
        at.hessian[0][0] = 1.0;
        Ok(())
    }

    fn evaluate_tile(&self, sample: &Sample, queries: &[Query]) -> Result<Vec<Evaluation>> {
        let models: Vec<_> = queries.iter().map(|query| (query.submodel, query.beta)).collect();
        let hazards = self.hazards(sample, &models)?;
        let logs = hazards.log_denominators;
        let pass = [Residuals {
            tile: Tile::new(sample, Family::Poisson(Poisson), queries, TILE),
            hazards,
        }];
        let sums = sample.sweep_in_memory(&pass)?.remove(0);
        let mut evaluations = pass[0].tile.unpack(&sums);
        for ((at, query), log) in evaluations.iter_mut().zip(queries).zip(logs) {
            at.loss = if log.is_finite() {
                at.loss + log + query.beta[0].powi(2) / 2.0
            } else {
                f64::INFINITY
            };
            at.gradient[0] = query.beta[0];
            if query.hessian {
                self.centre_hessian(sample, query, at)?;
            }
        }
        Ok(evaluations)
    }

    /// The negative log partial likelihood of each query, with its derivatives.
    pub fn evaluate(&self, sample: &Sample, queries: &[Query]) -> Result<Vec<Evaluation>> {
        Ok(try_map(queries.chunks(TILE).collect(), |queries| self.evaluate_tile(sample, queries))?
            .concat())
    }

    /// For each row, the log of one model's baseline hazard over its time at risk. As an offset,
    /// this makes a Poisson model of the events that has the same fit.
    pub fn log_exposures(
        &self,
        sample: &Sample,
        submodel: &Submodel,
        beta: &[f64],
    ) -> Result<Vec<f64>> {
        let Hazards { risks, cumulative, .. } = self.hazards(sample, &[(submodel, beta)])?;
        let log_exposure = |&span: &[usize; 2]| {
            let mut total = f64::NEG_INFINITY;
            self.attachments(span, |node| {
                if cumulative[node][0] > 0.0 {
                    total = log_sum(total, cumulative[node][0].ln() - risks.peak(node, 0));
                }
            });
            total
        };
        Ok(self.spans.iter().map(log_exposure).collect())
    }

    /// At each time, the sum over the models of their weight times the log of their Breslow
    /// cumulative hazard.
    pub fn log_baseline(
        &self,
        sample: &Sample,
        betas: &[f64],
        weights: &[f64],
    ) -> Result<Vec<f64>> {
        let submodel = Submodel::full(sample);
        let tiles = betas.chunks(TILE * sample.width()).zip(weights.chunks(TILE));
        let mut mean = vec![0.0; self.times()];
        for (betas, weights) in tiles {
            let models: Vec<_> =
                betas.chunks(sample.width()).map(|beta| (&submodel, beta)).collect();
            let risks = Risks::new(self, sample, &models)?;
            let sums = risks.sum(sample, false)?;
            let mut logs = [f64::NEG_INFINITY; TILE];
            for (time, mean) in mean.iter_mut().enumerate() {
                let node = self.node(time);
                let at = sums.at(node);
                for (k, weight) in weights.iter().enumerate() {
                    let step = (at.weight / at.at_risk[k]).ln() - risks.peak(node, k);
                    logs[k] = if self.opens[time] { step } else { log_sum(logs[k], step) };
                    *mean += weight * logs[k];
                }
            }
        }
        Ok(mean)
    }
}
