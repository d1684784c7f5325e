//! Kernels for a panel of models in which each level's total is shared out among its rows.
//!
//! They take a stretch of rows in which each level's are consecutive.

use std::ops::Range;

use pulp::Simd;

use super::panel::{Part, ROWS};
use super::{Covariates, Wide, exp, kernel, log};

/// A share this far below its level's greatest, in logs, is as good as none.
const LEAST_LOG_SHARE: f64 = 700.0;

/// Linear predictors up to this size lose no digits that matter if they are left as they are.
const SAFE: f64 = 30.0;

/// The levels of a stretch.
#[derive(Clone, Copy)]
pub struct Runs<'a> {
    /// The position of its first row.
    pub first: usize,
    /// The positions of each level's rows.
    pub rows: &'a [Range<usize>],
    /// What each level's means add up to.
    pub totals: &'a [f64],
}

impl Runs<'_> {
    #[inline(always)]
    fn local(&self, level: usize) -> Range<usize> {
        self.rows[level].start - self.first..self.rows[level].end - self.first
    }
}

/// What sharing out leaves for each level, with room for a few more.
#[derive(Default)]
pub struct Divisors {
    /// Its greatest linear predictor; or zero, where none is large.
    pub greatest: Vec<Wide>,
    /// The log of its rows' weighted exponentials, each measured from that.
    pub log_sums: Vec<Wide>,
}

kernel! {
    /// Fills `eta` with each row's linear predictors.
    pub fn predict_panel<'a>(
        simd, models: usize, x: Covariates<'a>, offset: &'a [f64], coefficients: &'a [Wide],
        eta: &'a mut [Wide],
    ) -> () {
        for part in (0..models.div_ceil(S::F64_LANES)).map(|part| Part(simd, part)) {
            for first in (0..x.dense.rows).step_by(ROWS) {
                let own = part.predict(x, first, coefficients, part.spread(offset, first));
                part.store_rows(eta, first, own);
            }
        }
    }
}

kernel! {
    /// Turns the linear predictors in `values` into weighted means that add up to each level's
    /// total. Returns minus the sum of the responses times the logs of the rows' shares.
    pub fn share_out<'a>(
        simd, models: usize, runs: Runs<'a>, y: &'a [f64], weight: &'a [f64],
        values: &'a mut [Wide], divisors: &'a mut Divisors,
    ) -> Wide {
        let count = runs.rows.len();
        let Divisors { greatest, log_sums } = divisors;
        greatest.clear();
        greatest.resize(count, Wide::default());
        log_sums.clear();
        log_sums.resize(count.next_multiple_of(ROWS), Wide([1.0; _]));
        let mut losses = Wide::default();
        for part in 0..models.div_ceil(S::F64_LANES) {
            let part = Part(simd, part);
            if largest_size(part, values) > SAFE {
                // Measured from the level's greatest, no exponential overflows.
                for (level, greatest) in greatest.iter_mut().enumerate() {
                    subtract_greatest(part, &mut values[runs.local(level)], greatest);
                }
            }
            for first in (0..values.len()).step_by(ROWS) {
                let eta = part.rows(values, first);
                let weight = part.spread(weight, first);
                part.add_products(&mut losses, weight * part.spread(y, first), -eta);
                part.store_rows(values, first, weight * exp(eta.clamp(LEAST_LOG_SHARE)));
            }
            for (level, &total) in runs.totals.iter().enumerate() {
                scale_to(part, total, &mut values[runs.local(level)], &mut log_sums[level]);
            }
            for first in (0..count).step_by(ROWS) {
                let logs = log(part.rows(log_sums, first));
                part.store_rows(log_sums, first, logs);
            }
            for (log_sum, &total) in log_sums.iter().zip(runs.totals) {
                part.add(&mut losses, simd.mul_f64s(part.load(log_sum), simd.splat_f64s(total)));
            }
        }
        losses
    }
}

#[inline(always)]
fn largest_size<S: Simd>(part: Part<S>, values: &[Wide]) -> f64 {
    let simd = part.0;
    let mut sizes = [simd.splat_f64s(0.0); ROWS];
    for first in (0..values.len()).step_by(ROWS) {
        for (size, own) in sizes.iter_mut().zip(part.rows(values, first).abs().1) {
            *size = simd.max_f64s(*size, own);
        }
    }
    let mut largest = 0.0f64;
    for size in sizes {
        largest = largest.max(simd.reduce_max_f64s(size));
    }
    largest
}

#[inline(always)]
fn subtract_greatest<S: Simd>(part: Part<S>, values: &mut [Wide], greatest: &mut Wide) {
    let mut most = part.load(&values[0]);
    for value in &values[1..] {
        most = part.0.max_f64s(most, part.load(value));
    }
    for value in values {
        part.store(value, part.0.sub_f64s(part.load(value), most));
    }
    part.store(greatest, most);
}

/// Makes some values add up to `total`, and keeps the `sum` that they had.
#[inline(always)]
fn scale_to<S: Simd>(part: Part<S>, total: f64, values: &mut [Wide], sum: &mut Wide) {
    let mut own = part.0.splat_f64s(0.0);
    for value in &*values {
        own = part.0.add_f64s(own, part.load(value));
    }
    let factor = part.0.div_f64s(part.0.splat_f64s(total), own);
    for value in values {
        part.store(value, part.0.mul_f64s(part.load(value), factor));
    }
    part.store(sum, own);
}

kernel! {
    /// Turns a block's weighted means into their scores, and adds the gradients by slot.
    pub fn add_residuals<'a>(
        simd, models: usize, x: Covariates<'a>, y: &'a [f64], weight: &'a [f64],
        values: &'a mut [Wide], gradient: &'a mut [Wide],
    ) -> () {
        for part in (0..models.div_ceil(S::F64_LANES)).map(|part| Part(simd, part)) {
            for first in (0..x.dense.rows).step_by(ROWS) {
                let events = part.spread(weight, first) * part.spread(y, first);
                let scores = part.rows(values, first) - events;
                part.store_rows(values, first, scores);
                part.add_scores(x, first, scores, gradient);
            }
        }
    }
}

/// One level's sums of some values times each column, while its rows are gone through.
pub struct LevelSums {
    /// By slot. Between levels, all are zero.
    sums: Vec<Wide>,
    /// The dense slots, and then those of other factors' levels that its rows are in.
    slots: Vec<usize>,
    is_listed: Vec<bool>,
}

impl LevelSums {
    /// For a layout of `width` slots, of which the first are `dense`.
    pub fn new(dense: usize, width: usize) -> Self {
        Self {
            sums: vec![Wide::default(); width],
            slots: (0..dense).collect(),
            is_listed: vec![false; width],
        }
    }

    /// Adds some `rows` of a block, each with its `values`.
    #[inline(always)]
    fn add<S: Simd>(&mut self, simd: S, x: Covariates, values: &[Wide], rows: Range<usize>) {
        let dense = &mut self.sums[..x.dense.chosen.len()];
        for row in rows.clone() {
            for (sum, column) in dense.iter_mut().zip(x.dense.chosen) {
                let entry = x.dense.values[column * x.dense.stride + row];
                add_product(simd, sum, &values[row], &Wide([entry; _]));
            }
        }
        for factor in x.factors {
            for row in rows.clone() {
                let slot = factor.slots.start + factor.codes[row] as usize;
                let entry = factor.slope.map_or(1.0, |slope| slope[row]);
                add_product(simd, &mut self.sums[slot], &values[row], &Wide([entry; _]));
                if !std::mem::replace(&mut self.is_listed[slot], true) {
                    self.slots.push(slot);
                }
            }
        }
    }

    /// Adds the outer product of the sums over `total` to `squares`, and begins the next level.
    #[inline(always)]
    fn finish<S: Simd>(&mut self, simd: S, dense: usize, total: f64, squares: &mut [Wide]) {
        let width = self.sums.len();
        let share = Wide([total.recip(); _]);
        for (k, &a) in self.slots.iter().enumerate() {
            let mut mean = Wide::default();
            add_product(simd, &mut mean, &self.sums[a], &share);
            let line = &mut squares[a * width..][..width];
            for &b in &self.slots[..=k] {
                add_product(simd, &mut line[b], &mean, &self.sums[b]);
            }
        }
        for &slot in &self.slots {
            self.sums[slot] = Wide::default();
            self.is_listed[slot] = false;
        }
        self.slots.truncate(dense);
    }
}

#[inline(always)]
fn add_product<S: Simd>(simd: S, sum: &mut Wide, a: &Wide, b: &Wide) {
    for part in 0..super::PANEL / S::F64_LANES {
        let part = Part(simd, part);
        part.store(sum, simd.mul_add_e_f64s(part.load(a), part.load(b), part.load(sum)));
    }
}

kernel! {
    /// For each level that ends in a block, adds `s s' / total` to `squares`, where s sums its
    /// rows' `values` times their columns. The entry of two slots is shared between its two places.
    ///
    /// `runs.first` is the block's first row. `open` carries a level on to the next block.
    pub fn add_level_squares<'a>(
        simd, x: Covariates<'a>, values: &'a [Wide], runs: Runs<'a>, open: &'a mut LevelSums,
        squares: &'a mut [Wide],
    ) -> () {
        let end = runs.first + x.dense.rows;
        let earlier = runs.rows.partition_point(|rows| rows.end <= runs.first);
        for (rows, &total) in runs.rows.iter().zip(runs.totals).skip(earlier) {
            if rows.start >= end {
                break;
            }
            let inside = rows.start.max(runs.first) - runs.first..rows.end.min(end) - runs.first;
            open.add(simd, x, values, inside);
            if rows.end <= end {
                open.finish(simd, x.dense.chosen.len(), total, squares);
            }
        }
    }
}
