//! Which rows get true refits, and what their sample says of the total over all rows.
//!
//! This is priority sampling (Duffield, Lund and Thorup 2007). A row's size is its events times the
//! square of its leverage, which is about what the approximation misses of it. Its priority is its
//! size over a uniform number. The rows of highest priority, each weighted by the inverse of its
//! chance, estimate any total without bias, and a longer list extends a shorter one.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use crate::pass::Merge;

/// A row with one event is always refitted if its leverage exceeds this, the cube root of 1e-4. A
/// small sample could miss it, and show no sign of having done so.
pub const HIGH_LEVERAGE: f64 = 0.046_4;
/// So is any row whose events times its cubed leverage exceed those of such a row.
const ALWAYS: f64 = HIGH_LEVERAGE * HIGH_LEVERAGE * HIGH_LEVERAGE;
/// The number of plausible errors that come with each estimate. The weights are solved again under
/// each, which takes no pass.
pub const REPLICATES: usize = 6;

/// A row that may be drawn.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Ranked {
    /// Its position.
    pub row: usize,
    /// Its events, with those of equal rows; or what plays their part in the jackknife.
    pub events: f64,
    /// The part of its leverage that no closed form covers.
    pub leverage: f64,
    /// Bits that look random. The high ones give its uniform number, and the low ones its signs.
    pub bits: u64,
    /// See the module.
    pub priority: f64,
}

impl Ranked {
    /// Its priority follows from these.
    pub fn new(row: usize, events: f64, leverage: f64, bits: u64) -> Self {
        let uniform = ((bits >> 11) + 1) as f64 / (1u64 << 53) as f64;
        let priority = events * leverage * leverage / uniform;
        let mut ranked = Self { row, events, leverage, bits, priority };
        // A row without a leverage could never be listed, and only a refit can tell its value.
        if ranked.third_order_size() > ALWAYS || priority.is_nan() {
            ranked.priority = if ranked.is_fragile() { f64::INFINITY } else { f64::MAX };
        }
        ranked
    }

    /// What its chance of being drawn goes by.
    pub fn size(&self) -> f64 {
        self.events * self.leverage * self.leverage
    }

    /// About what a series of the second order leaves out for this row.
    pub fn third_order_size(&self) -> f64 {
        self.events * self.leverage.powi(3)
    }

    /// The same row, sure to be drawn.
    pub fn certain(self) -> Self {
        Self { priority: f64::MAX, ..self }
    }

    fn is_certain(&self) -> bool {
        self.priority >= f64::MAX
    }

    /// Whether its one event may be all that determines some direction, if its leverage is that
    /// among the rows with events. Without the event, it may then be separated.
    pub fn is_fragile(&self) -> bool {
        self.events < 1.5 && self.leverage > 0.9
    }
}

fn by_priority(a: &Ranked, b: &Ranked) -> Ordering {
    b.priority.total_cmp(&a.priority).then(a.row.cmp(&b.row))
}

/// A row that has been drawn.
#[derive(Clone, Copy)]
pub struct Drawn {
    /// Its position.
    pub row: usize,
    /// See [`Ranked::events`].
    pub events: f64,
    /// Its chance of being drawn.
    pub chance: f64,
    /// A sign for each replicate. It is the same in every candidate, as the sample is.
    pub signs: u64,
}

/// The rows of highest priority among those offered.
#[derive(Default, Serialize, Deserialize)]
pub struct Priorities {
    /// The listed rows. After [`Self::order`], the highest priority is first.
    pub rows: Vec<Ranked>,
    /// The number of rows offered, listed or not.
    pub count: usize,
    /// The sum of all their sizes.
    pub size: f64,
    /// The greatest of their leverages.
    pub greatest_leverage: f64,
    /// The number that are always drawn. They are listed beyond any limit.
    always: usize,
    limit: usize,
    threshold: f64,
}

impl Priorities {
    /// Counts a row, and lists it if its priority is high enough.
    pub fn offer(&mut self, ranked: Ranked) {
        self.count += 1;
        self.always += usize::from(ranked.is_certain());
        self.greatest_leverage = self.greatest_leverage.max(ranked.leverage);
        self.size += ranked.size();
        if ranked.priority >= self.threshold {
            self.rows.push(ranked);
        }
    }

    /// Forgets rows that cannot be among those always drawn, the next `limit`, and one more.
    pub fn prune(&mut self, limit: usize) {
        self.limit = limit;
        let listed = limit.saturating_add(self.always);
        if self.rows.len() / 2 > listed {
            self.threshold = self.rows.select_nth_unstable_by(listed, by_priority).1.priority;
            self.rows.truncate(listed + 1);
        }
    }

    /// Lists those rows, in order.
    pub fn order(&mut self, limit: usize) {
        let listed = limit.saturating_add(self.always);
        if listed < self.rows.len() {
            self.rows.select_nth_unstable_by(listed, by_priority);
            self.rows.truncate(listed + 1);
        }
        self.rows.sort_unstable_by(by_priority);
    }

    /// The number of rows that are always drawn.
    pub fn certain(&self) -> usize {
        self.rows.partition_point(Ranked::is_certain)
    }

    /// The rows that are always drawn and `wanted` more; or `None` if too few are listed.
    pub fn draw(&self, wanted: usize) -> Option<Vec<Drawn>> {
        let taken = self.certain().saturating_add(wanted);
        let threshold = match self.rows.get(taken) {
            Some(next) => next.priority,
            None if self.rows.len() == self.count => 0.0,
            None => return None,
        };
        let drawn = self.rows.iter().take(taken).map(|own| {
            let chance = if own.is_certain() { 1.0 } else { (own.size() / threshold).min(1.0) };
            Drawn { row: own.row, events: own.events, chance, signs: own.bits }
        });
        Some(drawn.collect())
    }
}

impl Merge for Priorities {
    fn empty(_: usize) -> Self {
        Self::default()
    }

    fn merge(&mut self, later: Self) {
        self.rows.extend(later.rows.into_iter().filter(|row| row.priority >= self.threshold));
        self.count += later.count;
        self.always += later.always;
        self.size += later.size;
        self.greatest_leverage = self.greatest_leverage.max(later.greatest_leverage);
        self.prune(self.limit);
    }
}

/// Horvitz and Thompson's estimate of a total over all rows, with errors that it might have.
#[derive(Clone, Copy, Default)]
pub struct Estimate {
    /// The total.
    pub total: f64,
    /// The part of it that stands for the rows not drawn.
    pub undrawn: f64,
    /// Each has the variance of the total. They come from random signs on the drawn rows, so those
    /// of different candidates are correlated as their true errors are.
    pub errors: [f64; REPLICATES],
}

impl Estimate {
    /// Adds the value of a row that was drawn with some chance. See [`Drawn::signs`].
    pub fn add(&mut self, value: f64, chance: f64, signs: u64) {
        let weighted = value / chance;
        self.total += weighted;
        self.undrawn += weighted - value;
        self.add_error(weighted * (1.0 - chance).sqrt(), signs);
    }

    /// Allows for an independent error of some size.
    pub fn add_error(&mut self, size: f64, signs: u64) {
        for (replicate, error) in self.errors.iter_mut().enumerate() {
            *error += if signs >> replicate & 1 == 0 { size } else { -size };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::scramble;

    /// Such a row was counted but never listed, so the search for a long enough list never ended.
    #[test]
    fn a_row_whose_priority_is_not_a_number_is_always_drawn() {
        let mut priorities = Priorities::default();
        priorities.offer(Ranked::new(0, 1.0, 0.01, scramble(0)));
        priorities.offer(Ranked::new(1, f64::INFINITY, 0.0, scramble(1)));
        priorities.offer(Ranked::new(2, 1.0, f64::NAN, scramble(2)));
        priorities.order(usize::MAX);
        let drawn = priorities.draw(16).expect("every row is listed");
        let rows: Vec<_> = drawn.iter().map(|own| (own.row, own.chance)).collect();
        assert_eq!(rows, [(1, 1.0), (2, 1.0), (0, 1.0)]);
    }

    #[test]
    fn the_estimate_has_no_bias_and_its_errors_have_its_variance() {
        let rows = 200;
        let samples = 4_000;
        let leverage = |row: usize| 1e-4 * (1 + row) as f64;
        let truth: f64 = (0..rows).map(|row| leverage(row).powi(3)).sum();
        let mut bias = 0.0;
        let mut squares = 0.0;
        let mut claimed = 0.0;
        for sample in 0..samples {
            let mut priorities = Priorities::default();
            for row in 0..rows {
                priorities.offer(Ranked::new(
                    row,
                    1.0,
                    leverage(row),
                    scramble((sample * rows + row) as u64),
                ));
            }
            priorities.order(usize::MAX);
            let mut estimate = Estimate::default();
            for drawn in priorities.draw(20).unwrap() {
                estimate.add(leverage(drawn.row).powi(3), drawn.chance, drawn.signs);
            }
            bias += (estimate.total - truth) / samples as f64;
            squares += (estimate.total - truth).powi(2);
            claimed +=
                estimate.errors.iter().map(|error| error * error).sum::<f64>() / REPLICATES as f64;
        }
        assert!(bias.abs() < 0.01 * truth);
        assert!((claimed / squares - 1.0).abs() < 0.1);
    }
}
