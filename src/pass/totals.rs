//! Sums over a sample that involve no coefficient: over all of it, and over each level.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::remote::Portable;
use super::{Pass, Scratch};
use crate::data::{Block, Column, FactorSlots, Layout, Sample, Submodel};
use crate::error::Result;
use crate::family::Family;
use crate::kernels::{self, TILE};
use crate::linalg::{Matrix, gather};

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
    /// Of the responses times the offsets.
    pub weighted_offset: f64,
    /// For Poisson data, if they were asked for.
    pub columns: Option<ColumnTotals>,
}

/// The sums over the columns in view that Poisson fits begin with.
#[derive(Clone)]
pub struct ColumnTotals {
    /// `X' diag(y) X`.
    pub gram_y: Arc<Matrix>,
    /// Each column's sum, weighted by the exposures.
    pub exposed: Vec<f64>,
}

impl Totals {
    /// The slots of those of its factors that a model has.
    pub fn factors_in(&self, model: &Layout) -> Vec<FactorSlots> {
        self.factors.iter().copied().filter(|slots| model.has(slots.factor)).collect()
    }
}

/// The pass behind [`Totals`]. The sums are those over all rows, the levels', and the columns'.
#[derive(Serialize, Deserialize)]
pub struct TotalsPass<'a> {
    levels: Cow<'a, Layout>,
    columns: Option<Cow<'a, Layout>>,
}

/// The totals that come before the levels'.
const OVERALL: usize = 6;

impl TotalsPass<'_> {
    fn columns_start(&self) -> usize {
        OVERALL + TILE * self.levels.width
    }
}

impl Portable for TotalsPass<'_> {
    const NAME: &'static str = "totals";
}

impl Pass for TotalsPass<'_> {
    type Sums = Vec<f64>;

    fn cost(&self) -> usize {
        40 + 2 * self.levels.linear_cost()
            + self.columns.as_ref().map_or(0, |all| all.quadratic_cost())
    }

    fn size(&self) -> usize {
        self.columns_start() + self.columns.as_ref().map_or(0, |all| all.width + all.gram_size())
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
            let terms = [1.0, y, offset[row], constant, size, y * block.offset[row]];
            (0..OVERALL).for_each(|k| own[k] += weight * terms[k]);
        }
        crate::linalg::add_scaled(sums, 1.0, &own);
        let products = &mut scratch.variance;
        for (lane, values) in products.iter_mut().zip([block.y, &kernels::ONES, offset]) {
            kernels::multiply(block.weight, values, lane);
        }
        if !self.levels.factors.is_empty() {
            kernels::tally(&self.levels.codes(block), products, 3, &mut sums[OVERALL..], TILE);
        }
        if let Some(all) = &self.columns {
            let (exposed, gram) = sums[self.columns_start()..].split_at_mut(all.width);
            all.add_gram(block, &products[0], &mut scratch.spare, gram);
            products.swap(0, 2);
            kernels::dots(&products[..1], block.dense(all), exposed, [0, 1]);
            kernels::tally(&all.codes(block), products, 1, exposed, 1);
        }
    }
}

impl Sample {
    /// The sums that involve no coefficient; `of_columns` asks for a Poisson sample's too.
    pub fn totals(&self, of_columns: bool) -> Result<Totals> {
        let is_level = |&column: &usize| match self.columns[column] {
            Column::Level { factor, .. } => self.table.storage.factors[factor].slope.is_none(),
            Column::Dense(_) => false,
        };
        let layout = Layout::new(self, &Vec::from_iter((0..self.width()).filter(is_level)));
        let all =
            (of_columns && self.family() == Family::Poisson).then(|| Submodel::full(self).layout);
        let pass =
            TotalsPass { levels: Cow::Borrowed(&layout), columns: all.as_ref().map(Cow::Borrowed) };
        let (columns_start, sums) = (pass.columns_start(), self.run(pass)?);
        let columns = all.map(|all| {
            let (exposed, gram) = sums[columns_start..].split_at(all.width);
            ColumnTotals {
                gram_y: Arc::new(all.unpack_gram(gram)),
                exposed: gather(exposed, &all.slots),
            }
        });
        let level = |own: &[f64]| Sums { response: own[0], weight: own[1], offset: own[2] };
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
            levels: sums[OVERALL..columns_start].chunks(TILE).map(level).collect(),
            weighted_offset: sums[5],
            columns,
        })
    }
}
