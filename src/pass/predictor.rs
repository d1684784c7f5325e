//! Linear predictors of a few models at once.

use serde::{Deserialize, Serialize};

use std::borrow::Cow;

use super::Aligned;
use crate::data::{Block, FactorSlots, Layout, Sample, Submodel};
use crate::family::Family;
use crate::kernels::{Lane, ONES, TILE, Wide, combine, dots, look_up, tally};

/// A few coefficient vectors on the union of their columns.
#[derive(Clone, Serialize, Deserialize)]
pub struct Predictor<'a> {
    /// The layout of the union.
    pub layout: Cow<'a, Layout>,
    /// For each model, the slot of each of its columns.
    pub slots: Vec<Cow<'a, [usize]>>,
    /// The models that each slot has room for: a tile's, or a panel's.
    pub lanes: usize,
    /// For each slot, every model's coefficient.
    coefficients: Aligned,
}

impl<'a> Predictor<'a> {
    /// Prepares up to [`TILE`] models, each given as its submodel and coefficients.
    pub fn new(sample: &Sample, models: &[(&'a Submodel, &[f64])]) -> Self {
        Self::with_lanes(sample, models, TILE)
    }

    /// The same for up to `lanes` models.
    pub fn with_lanes(sample: &Sample, models: &[(&'a Submodel, &[f64])], lanes: usize) -> Self {
        let first = models[0].0;
        let (layout, slots): (_, Vec<_>) = if models.iter().all(|m| std::ptr::eq(m.0, first)) {
            (
                Cow::Borrowed(&first.layout),
                vec![Cow::Borrowed(&first.layout.slots[..]); models.len()],
            )
        } else {
            let mut slot_of = vec![usize::MAX; sample.width()];
            models.iter().flat_map(|m| &m.0.columns).for_each(|&column| slot_of[column] = 0);
            let union: Vec<usize> = (0..sample.width()).filter(|&c| slot_of[c] == 0).collect();
            let layout = Layout::new(sample, &union);
            union.iter().zip(&layout.slots).for_each(|(&column, &slot)| slot_of[column] = slot);
            let slots = models.iter().map(|m| crate::linalg::gather(&slot_of, &m.0.columns).into());
            (Cow::Owned(layout), slots.collect())
        };
        let mut coefficients = Aligned::zeros(lanes * layout.width);
        for (k, (_, beta)) in models.iter().enumerate() {
            for (&slot, &value) in slots[k].iter().zip(*beta) {
                coefficients[slot * lanes + k] = value;
            }
        }
        Self { layout, slots, lanes, coefficients }
    }

    /// One model that has only `factors`, with an effect in each of their slots.
    pub fn of_levels(factors: &[FactorSlots], effects: &[f64]) -> Self {
        let width = effects.len();
        let layout =
            Layout { dense: Vec::new(), factors: factors.to_vec(), slots: Vec::new(), width };
        let mut coefficients = Aligned::zeros(TILE * width);
        coefficients.iter_mut().step_by(TILE).zip(effects).for_each(|(own, effect)| *own = *effect);
        Self { layout: Cow::Owned(layout), slots: vec![Cow::default()], lanes: TILE, coefficients }
    }

    /// The number of models.
    pub fn models(&self) -> usize {
        self.slots.len()
    }

    /// Roughly the multiply-adds for each row.
    pub fn cost(&self) -> usize {
        self.models() * self.layout.linear_cost()
    }

    /// A panel's coefficients, by slot.
    pub fn panel(&self) -> &[Wide] {
        &self.coefficients.0
    }

    /// Sets `eta[k]` to `start` plus the linear predictor of a tile's model k.
    pub fn predict(&self, block: &Block, start: &[f64], eta: &mut [Lane; TILE]) {
        let coefficients = self.coefficients.as_chunks().0;
        let eta = &mut eta[..self.models()];
        combine(block.dense(&self.layout), coefficients, start, eta);
        if !self.layout.factors.is_empty() {
            look_up(&self.layout.codes(block), coefficients, eta);
        }
    }

    /// Adds `X' values[k]` to `out[slot][k]`, for a tile.
    pub fn add_scores(&self, block: &Block, values: &[Lane; TILE], out: &mut [f64]) {
        dots(&values[..self.models()], block.dense(&self.layout), out, [1, TILE]);
        if !self.layout.factors.is_empty() {
            tally(&self.layout.codes(block), values, self.models(), out, TILE);
        }
    }
}

/// One fit of a GLM, as a pass sees it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Fitted<'a> {
    family: Family,
    has_sampling_weights: bool,
    predictor: Predictor<'a>,
}

impl<'a> Fitted<'a> {
    /// The fit with the coefficients `beta` for the columns of `submodel`.
    pub fn new(sample: &Sample, family: Family, submodel: &'a Submodel, beta: &[f64]) -> Self {
        Self {
            family,
            has_sampling_weights: sample.has_sampling_weights,
            predictor: Predictor::new(sample, &[(submodel, beta)]),
        }
    }

    /// Roughly the multiply-adds for each row.
    pub fn cost(&self) -> usize {
        self.predictor.cost()
    }

    /// Puts each row's score and its variance, times `weight`, in the first two of `lanes`.
    pub fn scores_and_variances(&self, block: &Block, weight: &[f64], lanes: &mut [Lane; TILE]) {
        self.predictor.predict(block, block.offset, lanes);
        let [score, variance, ..] = lanes;
        self.family.scores_and_variances(block.y, weight, score, variance);
    }

    /// Puts each row's weighted score and curvature in the first two of `lanes`.
    pub fn scores_and_curvatures(&self, block: &Block, weight: &[f64], lanes: &mut [Lane; TILE]) {
        self.predictor.predict(block, block.offset, lanes);
        let [score, curvature, ..] = lanes;
        self.family.differentiate(block.y, weight, score, curvature);
    }

    /// Each row's sampling weight, or ones. The variance of a weighted score has such a weight
    /// twice, and any other kind once.
    pub fn sampling_weights<'b>(&self, block: &Block<'b>) -> &'b [f64] {
        if self.has_sampling_weights { block.given_weight } else { &ONES[..block.rows] }
    }

    /// The scores and variances of one copy of each row.
    pub fn per_copy(&self, block: &Block, lanes: &mut [Lane; TILE]) {
        self.scores_and_variances(block, block.copy_weight, lanes);
    }
}
