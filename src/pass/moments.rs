//! Weighted moments of the columns, of order two and three.

use crate::pass::remote::Portable;
use serde::{Deserialize, Serialize};
use std::borrow::Cow;

use super::leverage::Leverage;
use super::predictor::Fitted;
use super::{Pass, Scratch};
use crate::data::{Block, Sample, Submodel};
use crate::error::Result;
use crate::family::Bounds;
use crate::kernels;
use crate::linalg::Matrix;

/// What multiplies each row's weight in a moment.
#[derive(Serialize, Deserialize)]
pub enum Weighting<'a> {
    /// Nothing.
    Plain,
    /// The response.
    Response,
    /// One on rows that pin their linear predictor, and zero on the others.
    Pinned(Bounds),
    /// The variance of the score in a fit.
    Variance(Fitted<'a>),
    /// That, times any sampling weight: what the model expects of the squared score.
    ExpectedSquare(Fitted<'a>),
    /// For each copy of the row, its squared score in a fit.
    SquaredScore(Fitted<'a>),
    /// For each copy of the row, its leverage times the sum of its variance and half of `k`.
    Leverage { fitted: Fitted<'a>, leverage: Leverage<'a>, k: f64 },
}

/// `sum w x x'`, or with `cubic` `sum w x x x`, by slot.
#[derive(Serialize, Deserialize)]
pub struct Moment<'a> {
    /// The columns and rows.
    pub submodel: Cow<'a, Submodel>,
    /// The weights.
    pub weighting: Weighting<'a>,
    /// Whether the order is three.
    pub cubic: bool,
}

/// Where the square of slots up to `slot` starts in a third moment's sums.
fn layer(slot: usize) -> usize {
    slot * (slot + 1) * (2 * slot + 1) / 6
}

impl Moment<'_> {
    /// One entry of a third moment, by column.
    pub fn entry(&self, sums: &[f64], columns: [usize; 3]) -> f64 {
        let [a, b, c] = columns.map(|column| self.submodel.layout.slots[column]);
        let most = a.max(b).max(c);
        let least = a.min(b).min(c);
        sums[layer(most) + (a + b + c - most - least) * (most + 1) + least]
    }

    fn add_cubic(&self, block: &Block, scratch: &mut Scratch, sums: &mut [f64]) {
        let layout = &self.submodel.layout;
        let x = block.dense(layout);
        let weight = &scratch.weights[0][..block.rows];
        for a in 0..layout.dense.len() {
            kernels::multiply(weight, x.get(a), &mut scratch.eta[0]);
            kernels::gram(
                x.first(a + 1),
                &scratch.eta[0],
                &mut scratch.spare,
                &mut sums[layer(a)..],
                a + 1,
            );
        }
        if layout.factors.is_empty() {
            return;
        }
        let mut entries = Vec::new();
        for (row, &weight) in weight.iter().enumerate().filter(|(_, weight)| **weight != 0.0) {
            layout.read_row(block, row, &mut entries);
            for (i, &(a, own)) in entries.iter().enumerate().skip(layout.dense.len()) {
                let weight = weight * own;
                for (j, &(b, value)) in entries[..=i].iter().enumerate() {
                    let line = &mut sums[layer(a) + b * (a + 1)..];
                    entries[..=j].iter().for_each(|&(c, other)| line[c] += weight * value * other);
                }
            }
        }
    }
}

impl Portable for Moment<'_> {
    const NAME: &'static str = "moment";
}

impl Pass for Moment<'_> {
    type Sums = Vec<f64>;

    fn cost(&self) -> usize {
        if self.cubic {
            self.submodel.layout.cubic_cost()
        } else {
            self.submodel.layout.quadratic_cost()
        }
    }

    fn size(&self) -> usize {
        if self.cubic {
            layer(self.submodel.layout.width)
        } else {
            self.submodel.layout.gram_size()
        }
    }

    fn add(&self, block: &Block, scratch: &mut Scratch, sums: &mut Vec<f64>) {
        let weight = block.weight_without(&self.submodel.excluded, &mut scratch.spare[0]);
        let out = &mut scratch.weights[0][..block.rows];
        match &self.weighting {
            Weighting::Plain => out.copy_from_slice(weight),
            Weighting::Response => kernels::multiply(weight, block.y, out),
            Weighting::Pinned(bounds) => {
                for ((out, weight), &y) in out.iter_mut().zip(weight).zip(block.y) {
                    *out = if bounds.escape(y) == 0.0 { *weight } else { 0.0 };
                }
            }
            Weighting::Variance(fitted) => {
                fitted.scores_and_variances(block, weight, &mut scratch.eta);
                out.copy_from_slice(&scratch.eta[1][..block.rows]);
            }
            Weighting::ExpectedSquare(fitted) => {
                fitted.scores_and_variances(block, weight, &mut scratch.eta);
                kernels::multiply(fitted.sampling_weights(block), &scratch.eta[1], out);
            }
            Weighting::SquaredScore(fitted) => {
                fitted.per_copy(block, &mut scratch.eta);
                for (row, (out, score)) in out.iter_mut().zip(scratch.eta[0].iter()).enumerate() {
                    *out = block.copies(weight, row) * score * score;
                }
            }
            Weighting::Leverage { fitted, leverage, k } => {
                (0..block.rows).for_each(|row| out[row] = block.copies(weight, row));
                fitted.per_copy(block, &mut scratch.eta);
                let [_, variance, form, _] = &mut scratch.eta;
                leverage.compute(block, &mut scratch.spare, form);
                for (row, sampling) in fitted.sampling_weights(block).iter().enumerate() {
                    let leverage = variance[row] * form[row];
                    out[row] *= leverage * sampling * (variance[row] + sampling * k / 2.0);
                }
            }
        }
        if self.cubic {
            self.add_cubic(block, scratch, sums);
        } else {
            self.submodel.layout.add_gram(block, &scratch.weights[0], &mut scratch.spare, sums);
        }
    }
}

impl Sample {
    /// The mean of each column in view.
    pub fn means(&self) -> Result<Vec<f64>> {
        let sums = &self.gram(Weighting::Plain, Vec::new())?[0];
        Ok(sums.iter().map(|sum| sum / sums[0]).collect())
    }

    /// The weighted cross-products of every column in view, over all rows but `excluded`.
    pub fn gram(&self, weighting: Weighting, excluded: Vec<usize>) -> Result<Matrix> {
        self.gram_of(&Submodel { excluded, ..Submodel::full(self) }, weighting)
    }

    /// The weighted cross-products of a submodel's columns, over its rows.
    pub fn gram_of(&self, submodel: &Submodel, weighting: Weighting) -> Result<Matrix> {
        let pass = Moment { submodel: Cow::Borrowed(submodel), weighting, cubic: false };
        Ok(submodel.layout.unpack_gram(&self.run(pass)?))
    }
}
