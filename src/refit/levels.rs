//! What each level of a factor adds to the drop of its rows, beyond their leverage.
//!
//! Were the factor alone, a level with Y events would fall by `-log(1 - 1 / Y)`. Beside other
//! terms that is still nearly its part, so the series takes it from a table.

use serde::{Deserialize, Serialize};

use crate::design::{FactorSlots, Layout, Row, Sample, Shape};
use crate::kernels::TILE;
use crate::linalg::{Matrix, add_scaled, scatter};

/// For a leverage that comes from a group of rows fitted alone, the drop's second term and the
/// sum of its further terms.
pub fn later_terms(leverage: f64) -> [f64; 2] {
    let h = leverage.clamp(0.0, 0.9);
    let second = h * h / 2.0;
    let cubic = second * h * (2.0 / 3.0 + h / 2.0);
    [second, if h > 0.02 { -(-h).ln_1p() - h - second } else { cubic }]
}

/// Every level in view, by slot.
#[derive(Serialize, Deserialize)]
pub struct Levels {
    /// The layout of all columns.
    pub layout: Layout,
    /// The events of each level.
    pub events: Vec<f64>,
    /// Its part of the leverage, of the second term and of the further ones, and then padding.
    pub parts: Vec<[f64; TILE]>,
}

impl Levels {
    /// `gram_y` is `X' diag(y) X`.
    pub fn new(sample: &Sample, gram_y: &Matrix) -> Self {
        let layout = Shape::full(sample).layout;
        let events = totals(&layout, gram_y);
        let intercept = gram_y[0][0].recip();
        let parts = events.iter().map(|&events| {
            // The intercept's part is counted apart. An empty baseline may be left with rounding.
            let leverage = if events < 0.5 { 0.0 } else { events.recip() - intercept };
            let [second, further] = later_terms(leverage);
            [leverage, second - leverage * intercept / 2.0, further, 0.0]
        });
        Self { parts: parts.collect(), layout, events }
    }

    /// The slots of the factors that a model has.
    pub fn factors_in<'a>(&'a self, model: &'a Layout) -> impl Iterator<Item = &'a FactorSlots> {
        let has = |slots: &&FactorSlots| model.factors.iter().any(|own| own.factor == slots.factor);
        self.layout.factors.iter().filter(has)
    }

    /// The slots of a row's levels, in the factors that a model has.
    pub fn of<'a>(&'a self, row: &'a Row, model: &'a Layout) -> impl Iterator<Item = usize> {
        self.factors_in(model).map(|slots| {
            let mut own = row.entries.iter().map(|&(column, _)| self.layout.slots[column]);
            own.find(|slot| slots.range().contains(slot)).unwrap_or(slots.start)
        })
    }

    /// The sum of those levels' parts.
    pub fn parts_of(&self, row: &Row, model: &Layout) -> [f64; TILE] {
        let mut sums = [0.0; TILE];
        self.of(row, model).for_each(|slot| add_scaled(&mut sums, 1.0, &self.parts[slot]));
        sums
    }
}

/// Each level's total, by slot, from the cross-products of all columns.
pub fn totals(layout: &Layout, gram: &Matrix) -> Vec<f64> {
    let mut totals = scatter(&gram[0], &layout.slots, layout.width);
    for slots in &layout.factors {
        // The baseline has no column, and gets what the others leave.
        totals[slots.start] = gram[0][0] - totals[slots.range()].iter().sum::<f64>();
    }
    totals
}
