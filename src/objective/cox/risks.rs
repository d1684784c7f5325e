//! The passes that sum the rows' risks over each risk set.

use super::RiskSets;
use crate::data::{Block, Sample, Submodel};
use crate::error::Result;
use crate::kernels::{Lane, TILE, exponentiate};
use crate::linalg::{add_scaled, norm1};
use crate::pass::predictor::Predictor;
use crate::pass::{Merge, Pass, Scratch};

/// Columns lie in [-1, 1], so coefficients of this absolute sum cannot make a risk overflow.
const TAME: f64 = 200.0;

/// The rows' risks `exp(eta)` under a few models.
///
/// Where they could overflow, each node has a peak: the greatest `eta` at it or at an ancestor.
/// Its sums are then in units of the peak's risk.
#[derive(Clone)]
pub struct Risks<'a> {
    /// Who is at risk when.
    pub sets: &'a RiskSets,
    /// The models.
    pub predictor: Predictor<'a>,
    excluded: Vec<Vec<usize>>,

    peaks: Option<Vec<[f64; TILE]>>,
}

impl<'a> Risks<'a> {
    /// Prepares up to [`TILE`] models.
    pub fn new(
        sets: &'a RiskSets,
        sample: &Sample,
        models: &[(&'a Submodel, &[f64])],
    ) -> Result<Self> {
        let mut risks = Self {
            predictor: Predictor::new(sample, models),
            excluded: models.iter().map(|model| model.0.excluded.clone()).collect(),
            sets,
            peaks: None,
        };
        if models.iter().any(|model| norm1(model.1) > TAME) {
            let mut peaks = sample.run_in_memory(Peaks(risks.clone()))?.0;
            for (node, parent) in sets.edges() {
                peaks[node] = std::array::from_fn(|k| peaks[node][k].max(peaks[parent][k]));
            }
            risks.peaks = Some(peaks);
        }
        Ok(risks)
    }

    /// The log of the unit of a node's sums.
    pub fn peak(&self, node: usize, model: usize) -> f64 {
        self.peaks.as_ref().map_or(0.0, |peaks| peaks[node][model])
    }

    /// A parent's unit in those of its child, which is at most one.
    pub fn ratio(&self, (node, parent): (usize, usize), model: usize) -> f64 {
        match self.peak(parent, model) {
            f64::NEG_INFINITY => 0.0,
            peak if peak == self.peak(node, model) => 1.0,
            peak => (peak - self.peak(node, model)).exp(),
        }
    }

    fn exclude(&self, block: &Block, lanes: &mut [Lane; TILE], value: f64) {
        for (lane, excluded) in lanes.iter_mut().zip(&self.excluded) {
            excluded[block.among(excluded)].iter().for_each(|row| lane[row - block.first] = value);
        }
    }

    /// Turns a block's linear predictors into what [`Self::at`] reads.
    pub fn prepare(&self, block: &Block, eta: &mut [Lane; TILE]) {
        if self.peaks.is_some() {
            return self.exclude(block, eta, f64::NEG_INFINITY);
        }
        let models = &mut eta[..self.predictor.models()];
        models.iter_mut().for_each(|eta| exponentiate(&mut eta[..block.rows]));
        self.exclude(block, eta, 0.0);
    }

    /// A row's risk in the units of a node, from its `prepared` value.
    #[inline]
    pub fn at(&self, prepared: f64, node: usize, model: usize) -> f64 {
        match &self.peaks {
            None => prepared,
            Some(_) if prepared == f64::NEG_INFINITY => 0.0,
            Some(peaks) => (prepared - peaks[node][model]).exp(),
        }
    }

    /// Each node's sums over its risk set: of each model's risk, or with `by_slot` of the one
    /// model's risk times each slot.
    pub fn sum(&self, sample: &Sample, by_slot: bool) -> Result<RiskSums> {
        let pass = AtRisk { risks: self.clone(), by_slot };
        let width = pass.width();
        let mut values = sample.run_in_memory(pass)?;
        let stride = 2 * width + 2;
        for edge @ (node, parent) in self.sets.edges() {
            let (above, below) = values.split_at_mut(node * stride);
            let own = &mut below[..width];
            let inherited = &above[parent * stride..];
            if by_slot {
                add_scaled(own, self.ratio(edge, 0), inherited);
            } else {
                (0..TILE).for_each(|k| own[k] += self.ratio(edge, k) * inherited[k]);
            }
        }
        Ok(RiskSums { values, width })
    }
}

/// What [`Risks::sum`] finds.
pub struct RiskSums {
    values: Vec<f64>,
    width: usize,
}

/// The sums at one event time.
pub struct Time<'a> {
    /// Over the rows at risk.
    pub at_risk: &'a [f64],
    /// Over the events.
    pub tied: &'a [f64],
    /// The events' total weight.
    pub weight: f64,
    /// Their number.
    pub events: f64,
}

impl RiskSums {
    /// Those of a time's node.
    pub fn at(&self, node: usize) -> Time<'_> {
        let (at_risk, rest) = self.values[node * (2 * self.width + 2)..].split_at(self.width);
        Time {
            at_risk,
            tied: &rest[..self.width],
            weight: rest[self.width],
            events: rest[self.width + 1],
        }
    }
}

impl Time<'_> {
    /// Efron's rule: for each tied event, the share of the events' risk that has left the set.
    pub fn shares(&self) -> impl Iterator<Item = f64> {
        (0..self.events.round() as usize).map(|k| k as f64 / self.events)
    }

    /// The weight of each of Efron's terms: as in R's `coxph`, the mean of the events'.
    pub fn mean_weight(&self) -> f64 {
        self.weight / self.events
    }

    /// One of the sums, once that share has left.
    pub fn remaining(&self, share: f64, k: usize) -> f64 {
        self.at_risk[k] - share * self.tied[k]
    }
}

/// The greatest of some values for each model.
struct Greatest(Vec<[f64; TILE]>);

impl Merge for Greatest {
    fn empty(size: usize) -> Self {
        Self(vec![[f64::NEG_INFINITY; TILE]; size / TILE])
    }

    fn merge(&mut self, later: Self) {
        for (own, later) in self.0.as_flattened_mut().iter_mut().zip(later.0.as_flattened()) {
            *own = own.max(*later);
        }
    }
}

/// The greatest linear predictor of the rows attached to each node.
struct Peaks<'a>(Risks<'a>);

impl Pass for Peaks<'_> {
    type Sums = Greatest;

    fn cost(&self) -> usize {
        self.0.predictor.cost() + 40
    }

    fn size(&self) -> usize {
        self.0.sets.nodes() * TILE
    }

    fn add(&self, block: &Block, scratch: &mut Scratch, peaks: &mut Greatest) {
        self.0.predictor.predict(block, block.offset, &mut scratch.eta);
        self.0.exclude(block, &mut scratch.eta, f64::NEG_INFINITY);
        let sets = self.0.sets;
        for (row, span) in sets.at_risk(block) {
            sets.attachments(span, |node| {
                for (peak, eta) in peaks.0[node].iter_mut().zip(&scratch.eta) {
                    *peak = peak.max(eta[row]);
                }
            });
        }
    }
}

/// For each node: the risk of the rows attached to it, and the risk, weight and number of its events.
struct AtRisk<'a> {
    risks: Risks<'a>,
    by_slot: bool,
}

impl AtRisk<'_> {
    fn width(&self) -> usize {
        if self.by_slot { self.risks.predictor.layout.width } else { TILE }
    }
}

impl Pass for AtRisk<'_> {
    type Sums = Vec<f64>;

    fn cost(&self) -> usize {
        self.risks.predictor.cost() + 30 * self.width()
    }

    fn size(&self) -> usize {
        self.risks.sets.nodes() * (2 * self.width() + 2)
    }

    fn add(&self, block: &Block, scratch: &mut Scratch, sums: &mut Vec<f64>) {
        let predictor = &self.risks.predictor;
        predictor.predict(block, block.offset, &mut scratch.eta);
        self.risks.prepare(block, &mut scratch.eta);
        let width = self.width();
        let mut entries = Vec::new();
        let stride = 2 * width + 2;
        let sets = self.risks.sets;
        for (row, span) in sets.at_risk(block) {
            if self.by_slot {
                predictor.layout.read_row(block, row, &mut entries);
            }
            let add = |node: usize, weight: f64, out: &mut [f64]| {
                let risk =
                    |model: usize| weight * self.risks.at(scratch.eta[model][row], node, model);
                if self.by_slot {
                    let risk = risk(0);
                    entries.iter().for_each(|&(slot, value)| out[slot] += risk * value);
                } else {
                    (0..predictor.models()).for_each(|model| out[model] += risk(model));
                }
            };
            let weight = block.weight[row];
            sets.attachments(span, |node| add(node, weight, &mut sums[node * stride..]));
            if block.y[row] > 0.0 {
                let node = sets.node(span[1] - 1);
                add(node, weight, &mut sums[node * stride + width..]);
                sums[node * stride + 2 * width] += weight;
                sums[node * stride + 2 * width + 1] += block.copies(block.weight, row);
            }
        }
    }
}
