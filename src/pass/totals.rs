//! Sums over a sample that involve no coefficient: over all of it, and over each level.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::remote::Kind;
use super::{Pass, Scratch};
use crate::design::{Block, Column, FactorSlots, Layout, Sample};
use crate::error::Result;
use crate::family::Family;
use crate::kernels::{self, TILE};

/// Sums over some rows.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Sums {
    /// Of the weights.
    pub weight: f64,
    /// Of the responses.
    pub response: f64,
    /// Of the offsets, or for Poisson data of the exposures.
    pub offset: f64,
}

/// Sums over the whole sample.
#[derive(Clone)]
pub struct Totals {
    /// Of the weights.
    pub weight: f64,
    /// Of the responses.
    pub response: f64,
    /// Of the offsets, or for Poisson data of the exposures.
    pub offset: f64,
    /// Of the constants that the loss leaves out.
    pub constant: f64,
    /// Roughly of the sizes of the loss's terms, which sets its rounding error.
    pub magnitude: f64,
    /// The factors in view, but for interactions with numbers.
    pub factors: Vec<FactorSlots>,
    /// The sums of each of their levels, by slot.
    pub levels: Vec<Sums>,
}

impl Totals {
    /// The slots of those of its factors that a model has.
    pub fn factors_in(&self, model: &Layout) -> Vec<FactorSlots> {
        self.factors.iter().copied().filter(|slots| model.has(slots.factor)).collect()
    }
}

/// The pass behind [`Totals`].
#[derive(Serialize, Deserialize)]
pub struct TotalsPass<'a>(Cow<'a, Layout>);

/// The totals that come before the levels'.
const OVERALL: usize = 5;

impl Pass for TotalsPass<'_> {
    const KIND: Kind = Kind::TotalsPass;
    type Sums = Vec<f64>;

    fn cost(&self) -> usize {
        40 + 2 * self.0.linear_cost()
    }

    fn size(&self) -> usize {
        OVERALL + TILE * self.0.width
    }

    fn add(&self, block: &Block, scratch: &mut Scratch, sums: &mut Vec<f64>) {
        let family = block.table.family;
        let offset = &mut scratch.eta[0][..block.rows];
        offset.copy_from_slice(block.offset);
        if family == Family::Poisson && block.table.offset.is_some() {
            kernels::exponentiate(offset);
        } else if family == Family::Poisson {
            offset.fill(1.0);
        }
        let mut own = [0.0; OVERALL];
        for (row, (&weight, &y)) in block.weight.iter().zip(block.y).enumerate() {
            let trials = block.trials[row].max(f64::MIN_POSITIVE);
            let constant = family.constant(y, trials) / trials;
            let size = match family {
                Family::Gaussian => y * y,
                Family::Cox => 1.0 + 20.0 * y,
                _ => 1.0 + y + constant.abs(),
            };
            let terms = [1.0, y, offset[row], constant, size];
            (0..OVERALL).for_each(|k| own[k] += weight * terms[k]);
        }
        crate::linalg::add_scaled(sums, 1.0, &own);
        if !self.0.factors.is_empty() {
            for (lane, values) in scratch.spare.iter_mut().zip([&kernels::ONES, block.y, offset]) {
                kernels::multiply(block.weight, values, lane);
            }
            kernels::tally(&self.0.codes(block), &scratch.spare, 3, &mut sums[OVERALL..], TILE);
        }
    }
}

impl Sample {
    /// The sums that involve no coefficient.
    pub fn totals(&self) -> Result<Totals> {
        let is_level = |&column: &usize| match self.columns[column] {
            Column::Level { factor, .. } => self.table.storage.factors[factor].slope.is_none(),
            Column::Dense(_) => false,
        };
        let layout = Layout::new(self, &Vec::from_iter((0..self.width()).filter(is_level)));
        let sums = self.run(TotalsPass(Cow::Borrowed(&layout)))?;
        let level = |own: &[f64]| Sums { weight: own[0], response: own[1], offset: own[2] };
        Ok(Totals {
            weight: sums[0],
            response: sums[1],
            offset: sums[2],
            constant: sums[3],
            // The pass takes an event to be of size one.
            magnitude: match self.event_size {
                1.0 => sums[4],
                size => size * sums[0] + 4.0 * sums[1],
            },
            factors: layout.factors,
            levels: sums[OVERALL..].chunks(TILE).map(level).collect(),
        })
    }
}
