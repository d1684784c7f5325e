//! Sums over a sample that involve no coefficient: over all of it, and over each level.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::remote::Portable;
use super::{Merge, Pass, Scratch};
use crate::data::{Block, FactorSlots, Layout, Sample, Submodel};
use crate::error::Result;
use crate::family::{Constants, Family};
use crate::kernels::{self, TILE};
use crate::linalg::{Matrix, gather};

/// Weighted sums over some rows.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Sums {
    /// Of the weights.
    pub weight: f64,
    /// Of the responses.
    pub response: f64,
    /// Of the offsets; or of the exposures, if those were [`Asked`] for.
    pub offset: f64,
}

/// Sums over the whole sample, and over each level.
#[derive(Clone)]
pub struct Totals {
    /// Over all rows.
    pub all: Sums,
    /// Of the responses times the offsets.
    pub weighted_offset: f64,
    /// See [`Constants::constant`].
    pub constant: f64,
    /// See [`Constants::magnitude`].
    pub magnitude: f64,
    /// The factors in view, but for interactions with numbers.
    pub factors: Vec<FactorSlots>,
    /// The sums of each of their levels, by slot.
    pub levels: Vec<Sums>,
    /// If they were [`Asked`] for.
    pub columns: Option<ColumnTotals>,
}

/// The sums over the columns in view that log-linear fits begin with.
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

/// What to sum beside the totals that every objective needs.
#[derive(Clone, Copy, Default)]
pub struct Asked {
    /// The exponentials of the offsets, in place of the offsets.
    pub exposures: bool,
    /// The [`ColumnTotals`].
    pub columns: bool,
}

/// The pass behind [`Totals`].
#[derive(Serialize, Deserialize)]
pub struct TotalsPass<'a> {
    family: Family,
    sums_exposures: bool,
    levels: Cow<'a, Layout>,
    columns: Option<Cow<'a, Layout>>,
}

/// What that pass has summed so far.
#[derive(Default, Serialize, Deserialize)]
pub struct Tallies {
    all: Sums,
    weighted_offset: f64,
    constant: f64,
    magnitude: f64,
    /// A tile for each level; then the columns' exposures, and their cross-products.
    by_slot: Vec<f64>,
}

impl Tallies {
    fn add_overall(&mut self, more: &Self) {
        self.all.weight += more.all.weight;
        self.all.response += more.all.response;
        self.all.offset += more.all.offset;
        self.weighted_offset += more.weighted_offset;
        self.constant += more.constant;
        self.magnitude += more.magnitude;
    }
}

impl Merge for Tallies {
    fn empty(size: usize) -> Self {
        Self { by_slot: Vec::empty(size), ..Self::default() }
    }

    fn merge(&mut self, later: Self) {
        self.add_overall(&later);
        self.by_slot.merge(later.by_slot);
    }
}

impl Portable for TotalsPass<'_> {
    const NAME: &'static str = "totals";
}

impl Pass for TotalsPass<'_> {
    type Sums = Tallies;

    fn cost(&self) -> usize {
        40 + 2 * self.levels.linear_cost()
            + self.columns.as_ref().map_or(0, |all| all.quadratic_cost())
    }

    fn size(&self) -> usize {
        TILE * self.levels.width
            + self.columns.as_ref().map_or(0, |all| all.width + all.gram_size())
    }

    fn add(&self, block: &Block, scratch: &mut Scratch, sums: &mut Tallies) {
        let offset = &mut scratch.eta[0][..block.rows];
        offset.copy_from_slice(block.offset);
        if self.sums_exposures && block.table.offset.is_some() {
            kernels::exponentiate(offset);
        } else if self.sums_exposures {
            offset.fill(1.0);
        }

        let Constants { constant, magnitude } =
            self.family.total_constants(block.y, block.trials, block.weight);
        let mut own = Tallies { constant, magnitude, ..Tallies::default() };
        for (row, (&weight, &y)) in block.weight.iter().zip(block.y).enumerate() {
            own.all.weight += weight;
            own.all.response += weight * y;
            own.all.offset += weight * offset[row];
            own.weighted_offset += weight * (y * block.offset[row]);
        }
        sums.add_overall(&own);

        let (by_level, by_column) = sums.by_slot.split_at_mut(TILE * self.levels.width);
        let products = &mut scratch.weights;
        for (lane, values) in products.iter_mut().zip([block.y, &kernels::ONES, offset]) {
            kernels::multiply(block.weight, values, lane);
        }
        if !self.levels.factors.is_empty() {
            kernels::tally(&self.levels.codes(block), products, 3, by_level, TILE);
        }
        if let Some(all) = &self.columns {
            let (exposed, gram) = by_column.split_at_mut(all.width);
            all.add_gram(block, &products[0], &mut scratch.spare, gram);
            products.swap(0, 2);
            kernels::dots(&products[..1], block.dense(all), exposed, [0, 1]);
            kernels::tally(&all.codes(block), products, 1, exposed, 1);
        }
    }
}

impl Sample {
    /// The sums that involve no coefficient.
    pub fn totals(&self, family: Family, asked: Asked) -> Result<Totals> {
        let is_indicator = |&column: &usize| self.table.is_indicator(self.columns[column]);
        let levels = Layout::new(self, &Vec::from_iter((0..self.width()).filter(is_indicator)));
        let all = asked.columns.then(|| Submodel::full(self).layout);
        let found = self.run(TotalsPass {
            family,
            sums_exposures: asked.exposures,
            levels: Cow::Borrowed(&levels),
            columns: all.as_ref().map(Cow::Borrowed),
        })?;
        let (by_level, by_column) = found.by_slot.split_at(TILE * levels.width);
        let columns = all.map(|all| {
            let (exposed, gram) = by_column.split_at(all.width);
            ColumnTotals {
                gram_y: Arc::new(all.unpack_gram(gram)),
                exposed: gather(exposed, &all.slots),
            }
        });
        let level = |own: &[f64]| Sums { response: own[0], weight: own[1], offset: own[2] };
        Ok(Totals {
            all: found.all,
            weighted_offset: found.weighted_offset,
            constant: found.constant,
            magnitude: found.magnitude,
            factors: levels.factors,
            levels: by_level.chunks(TILE).map(level).collect(),
            columns,
        })
    }
}
