//! The sums from which each column's score statistic at the intercept-only fit follows, in time
//! linear in the columns.

use serde::{Deserialize, Serialize};

use super::remote::Portable;
use super::{Pass, Scratch};
use crate::data::{Block, Layout};
use crate::family::Family;
use crate::kernels;

/// Adds each row's value to the sum for its code.
fn add_by_code(codes: &[u32], values: &[f64], sums: &mut [f64]) {
    codes.iter().zip(values).for_each(|(&code, value)| sums[code as usize] += value);
}

/// The pass that finds the [`MarginalSums`] of some columns.
#[derive(Serialize, Deserialize)]
pub struct Marginals {
    /// The response's.
    pub family: Family,
    /// The columns, the intercept first.
    pub layout: Layout,
    /// That of the intercept-only fit.
    pub intercept: f64,
}

/// Sums for each slot, with `v` the variance of a row's score.
pub struct MarginalSums<'a> {
    /// Of x times the score.
    pub score: &'a [f64],
    /// Of `v x`.
    pub total: &'a [f64],
    /// Of `v x^2`, for dense columns.
    pub square: &'a [f64],
    /// Pearson's statistic.
    pub pearson: f64,
}

impl Marginals {
    /// Names the parts of its sums.
    pub fn unpack<'a>(&self, sums: &'a [f64]) -> MarginalSums<'a> {
        let width = self.layout.width;
        let part = |k: usize| &sums[k * width..][..width];
        MarginalSums { score: part(0), total: part(1), square: part(2), pearson: sums[3 * width] }
    }
}

impl Portable for Marginals {
    const NAME: &'static str = "marginals";
}

impl Pass for Marginals {
    type Sums = Vec<f64>;

    fn cost(&self) -> usize {
        8 * self.layout.linear_cost() + 40
    }

    fn size(&self) -> usize {
        3 * self.layout.width + 1
    }

    fn add(&self, block: &Block, scratch: &mut Scratch, sums: &mut Vec<f64>) {
        let width = self.layout.width;
        let [score, variance, ..] = &mut scratch.eta;
        score.iter_mut().zip(block.offset).for_each(|(eta, offset)| *eta = offset + self.intercept);
        self.family.scores_and_variances(block.y, block.weight, score, variance);
        let terms = score[..block.rows].iter().zip(variance.iter());
        sums[3 * width] += terms.map(|(s, v)| s * s / v.max(f64::MIN_POSITIVE)).sum::<f64>();
        for slots in &self.layout.factors {
            add_by_code(block.codes(slots.factor), score, &mut sums[slots.start..]);
            add_by_code(block.codes(slots.factor), variance, &mut sums[width + slots.start..]);
        }
        kernels::marginals(block.dense(&self.layout), score, variance, sums, width);
    }
}
