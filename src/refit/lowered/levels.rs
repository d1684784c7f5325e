//! The lowered refit of a level of a factor, in closed form.
//!
//! A Poisson likelihood splits into a level's total and the shares of its rows in that total. The
//! total is fitted exactly, so with Y events it falls by `-log(1 - 1 / Y)`, whatever else is in the
//! model. A level that loses its only event falls to its pseudo-count. What is left of the row's
//! refit is as smooth as the leverage that the level leaves, `h - 1 / Y`.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::series::with_intercept_part;
use crate::data::{Block, FactorSlots, Layout};
use crate::pass::totals::{Sums, Totals};
use crate::solver::empty_level_total;

/// A level with more events is as smooth as the rest of the table.
const FEW_EVENTS: f64 = 200.0;

/// The terms of a drop's series beyond the first, which is the leverage.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct HigherTerms {
    /// The second term, without the intercept's part.
    pub second: f64,
    /// All those after it.
    pub further: f64,
}

impl HigherTerms {
    /// Those of a leverage that comes from a group of rows fitted alone, as a rare dummy's does.
    pub fn of_group(leverage: f64) -> Self {
        let h = leverage.clamp(0.0, 0.9);
        let second = h * h / 2.0;
        // Below this the logarithm would cost more, and lose more digits, than its series.
        let further = match h > 0.02 {
            true => -(-h).ln_1p() - h - second,
            false => second * h * (2.0 / 3.0 + h / 2.0),
        };
        Self { second, further }
    }

    /// Adds `factor` times some more.
    pub fn add(&mut self, factor: f64, more: Self) {
        self.second += factor * more.second;
        self.further += factor * more.further;
    }

    /// Both together.
    pub fn sum(&self) -> f64 {
        self.second + self.further
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Level {
    events: f64,
    /// What it adds to the intercept's leverage.
    leverage: f64,
    higher: HigherTerms,
}

/// Every level in view, by its slot in [`Totals`].
#[derive(Serialize, Deserialize)]
pub struct Levels {
    factors: Vec<FactorSlots>,
    levels: Vec<Level>,
    /// For each factor, the sum over the events of its levels' higher terms.
    totals: Vec<f64>,
}

/// The levels as one model has them.
#[derive(Clone, Serialize, Deserialize)]
pub struct ModelLevels {
    /// All levels.
    pub levels: Arc<Levels>,
    /// The slots of the model's factors.
    pub factors: Vec<FactorSlots>,
    /// The mean leverage that its other columns give.
    pub mean_leverage: f64,
}

/// A row's drop, as far as its leverage and its levels tell it.
pub struct Split {
    /// The slot of its level with the fewest events.
    pub smallest: Option<usize>,
    /// The leverage that this level leaves.
    pub remaining: f64,
    /// The terms that follow the leverage.
    pub higher: HigherTerms,
}

/// How far the log of a level's total drops when it loses one of its events.
pub fn drop_of_level(level: &Sums, totals: &Totals) -> f64 {
    if level.response >= 1.5 {
        return -(-level.response.recip()).ln_1p();
    }
    let rate = (totals.all.response - 1.0) / totals.all.offset;
    -empty_level_total(level.offset * rate, 1.0).ln()
}

fn pairs<T>(items: &[T]) -> impl Iterator<Item = (&T, &T)> {
    items.iter().enumerate().flat_map(|(k, a)| items[..k].iter().map(move |b| (a, b)))
}

impl Levels {
    /// From a sample's totals.
    pub fn new(totals: &Totals) -> Self {
        let all = totals.all.response;
        let level = |sums: &Sums| {
            let events = sums.response;
            if events < 0.5 {
                return Level::default();
            }
            let drop = drop_of_level(sums, totals);
            let leverage = events.recip() - all.recip();
            let second = leverage * (leverage - all.recip()) / 2.0;
            let further = drop - with_intercept_part(events.recip(), 1.0, all) - second;
            Level { events, leverage, higher: HigherTerms { second, further } }
        };
        let levels: Vec<Level> = totals.levels.iter().map(level).collect();
        let total = |slots: &FactorSlots| {
            levels[slots.range()].iter().map(|l| l.events * l.higher.sum()).sum()
        };
        Self {
            totals: totals.factors.iter().map(total).collect(),
            factors: totals.factors.clone(),
            levels,
        }
    }

    /// The number of slots.
    pub fn slots(&self) -> usize {
        self.levels.len()
    }

    /// A level's events.
    pub fn events(&self, slot: usize) -> f64 {
        self.levels[slot].events
    }

    /// Whether any level has few events, but some, in a factor other than `apart`.
    pub fn has_small(&self, apart: Option<usize>) -> bool {
        let others = self.factors.iter().filter(|slots| Some(slots.factor) != apart);
        let mut levels = others.flat_map(|slots| &self.levels[slots.range()]);
        levels.any(|level| level.events > 0.0 && level.events < FEW_EVENTS)
    }

    /// The number of pairs of factors.
    pub fn pairs(&self) -> usize {
        self.factors.len() * self.factors.len().saturating_sub(1) / 2
    }

    /// For each pair of factors, adds the terms of the larger of a row's two levels to `overlaps`.
    /// They count for nothing if that level contains the smaller.
    pub fn add_overlaps(&self, block: &Block, events: &[f64], overlaps: &mut [f64]) {
        let rows: Vec<usize> = (0..block.rows).filter(|&row| events[row] > 0.0).collect();
        for ((a, b), overlap) in pairs(&self.factors).zip(overlaps) {
            let codes = [block.codes(a.factor), block.codes(b.factor)];
            for &row in &rows {
                let first = &self.levels[a.start + codes[0][row] as usize];
                let second = &self.levels[b.start + codes[1][row] as usize];
                let larger = if first.events < second.events { second } else { first };
                *overlap += events[row] * larger.higher.sum().abs();
            }
        }
    }

    /// The least that a model's factors add to its penalty: what each would add alone, less the
    /// `overlaps` of its pairs. An `absorbed` factor is not in its layout, and adds only overlaps.
    pub fn least_total(&self, model: &Layout, absorbed: Option<usize>, overlaps: &[f64]) -> f64 {
        let has = |slots: &FactorSlots| model.has(slots.factor) || absorbed == Some(slots.factor);
        let own =
            self.factors.iter().zip(&self.totals).filter(|(slots, _)| model.has(slots.factor));
        let shared = pairs(&self.factors).zip(overlaps).filter(|((a, b), _)| has(a) && has(b));
        own.map(|(_, total)| total).sum::<f64>() - shared.map(|(_, overlap)| overlap).sum::<f64>()
    }

    /// Splits the leverage `h` of a row with events, which is in the levels `slots`. `mean_leverage` is
    /// the mean leverage that the model's other columns give.
    #[inline]
    pub fn split(&self, slots: impl Iterator<Item = usize>, h: f64, mean_leverage: f64) -> Split {
        let mut smallest = None;
        let mut own = Level { events: f64::INFINITY, ..Level::default() };
        let mut others = HigherTerms::default();
        let mut explained = mean_leverage;
        for slot in slots {
            let level = self.levels[slot];
            others.add(1.0, level.higher);
            explained += level.leverage;
            if level.events < own.events {
                (smallest, own) = (Some(slot), level);
            }
        }
        others.add(-1.0, own.higher);
        let remaining = (h - own.events.recip()).max(0.0);
        // A level that contains the smallest adds no leverage, and so no higher terms.
        let most = HigherTerms::of_group(remaining);
        let capped = if others.second < most.second { others } else { most };
        let mut higher = HigherTerms::of_group(h - explained);
        higher.add(1.0, own.higher);
        higher.add(1.0, capped);
        Split { smallest, remaining, higher }
    }
}
