//! Kernels that take a row at a time, with one model in each lane of a vector.
//!
//! Looking up a level's coefficient cannot be done for many rows at once. It can for many models.

use bytemuck::{Pod, Zeroable};
use pulp::Simd;
use serde::{Deserialize, Serialize};

use super::pack::Pack;
use super::{Codes, Columns, RowLoss, kernel};

/// Models in a panel.
pub const PANEL: usize = 8;
/// Rows that go through each operation together, to hide its latency.
pub(super) const ROWS: usize = 8;

/// One value for each model of a panel, in one cache line.
#[derive(Clone, Copy, Default, Pod, Zeroable, Serialize, Deserialize)]
#[repr(C, align(64))]
pub struct Wide(pub [f64; PANEL]);

/// For each byte, a one in every lane whose bit is clear.
static KEPT: [Wide; 1 << PANEL] = {
    let (mut table, mut k) = ([Wide([0.0; PANEL]); 1 << PANEL], 0);
    while k < PANEL << PANEL {
        let bits = k / PANEL;
        let lane = k % PANEL;
        table[bits].0[lane] = (1 - (bits >> lane & 1)) as f64;
        k += 1;
    }
    table
};

/// A block's columns. The dense ones have the first slots.
#[derive(Clone, Copy)]
pub struct Covariates<'a> {
    /// The dense columns.
    pub dense: Columns<'a>,
    /// The factors.
    pub factors: &'a [Codes<'a>],
}

/// Where a vector is among [`Wide`] values, which narrower vectors take in several parts.
#[derive(Clone, Copy)]
pub(super) struct Part<S>(pub S, pub usize);

impl<S: Simd> Part<S> {
    #[inline(always)]
    pub(super) fn load(self, wide: &Wide) -> S::f64s {
        S::as_simd_f64s(&wide.0).0[self.1]
    }

    #[inline(always)]
    pub(super) fn store(self, wide: &mut Wide, value: S::f64s) {
        S::as_mut_simd_f64s(&mut wide.0).0[self.1] = value;
    }

    #[inline(always)]
    pub(super) fn add(self, wide: &mut Wide, value: S::f64s) {
        self.store(wide, self.0.add_f64s(self.load(wide), value));
    }

    /// The values of some rows, each in every lane.
    #[inline(always)]
    pub(super) fn spread(self, values: &[f64], first: usize) -> Pack<S, ROWS> {
        let mut pack = Pack(self.0, [self.0.splat_f64s(0.0); ROWS]);
        for (lane, &value) in pack.1.iter_mut().zip(&values[first..first + ROWS]) {
            *lane = self.0.splat_f64s(value);
        }
        pack
    }

    /// The weights of some rows, with zeros in the lanes that leave them out.
    #[inline(always)]
    fn weights(self, weight: &[f64], excluded: &[u8], first: usize) -> Pack<S, ROWS> {
        let mut pack = self.spread(weight, first);
        let excluded = &excluded[first..first + ROWS];
        if excluded != [0; ROWS] {
            for (lane, &bits) in pack.1.iter_mut().zip(excluded) {
                *lane = self.0.mul_f64s(*lane, self.load(&KEPT[bits as usize]));
            }
        }
        pack
    }

    /// One value, for each of the rows.
    #[inline(always)]
    fn repeat(self, wide: &Wide) -> Pack<S, ROWS> {
        Pack(self.0, [self.load(wide); ROWS])
    }

    /// The values of some rows.
    #[inline(always)]
    pub(super) fn rows(self, values: &[Wide], first: usize) -> Pack<S, ROWS> {
        let mut pack = Pack(self.0, [self.0.splat_f64s(0.0); ROWS]);
        for (lane, wide) in pack.1.iter_mut().zip(&values[first..first + ROWS]) {
            *lane = self.load(wide);
        }
        pack
    }

    #[inline(always)]
    pub(super) fn store_rows(self, values: &mut [Wide], first: usize, pack: Pack<S, ROWS>) {
        for (wide, lane) in values[first..first + ROWS].iter_mut().zip(pack.1) {
            self.store(wide, lane);
        }
    }

    /// Adds the sum over the rows of `a * b` to `total`.
    #[inline(always)]
    pub(super) fn add_products(self, total: &mut Wide, a: Pack<S, ROWS>, b: Pack<S, ROWS>) {
        let mut sums = [self.load(total), self.0.splat_f64s(0.0)];
        for row in 0..ROWS {
            sums[row % 2] = self.0.mul_add_e_f64s(a.1[row], b.1[row], sums[row % 2]);
        }
        self.store(total, self.0.add_f64s(sums[0], sums[1]));
    }

    /// The entries of `table` at the rows' places.
    #[inline(always)]
    fn look_up(self, table: &[Wide], places: [usize; ROWS]) -> Pack<S, ROWS> {
        let mut pack = Pack(self.0, [self.0.splat_f64s(0.0); ROWS]);
        for (lane, place) in pack.1.iter_mut().zip(places) {
            *lane = self.load(&table[place]);
        }
        pack
    }

    /// Adds each row's value to `table`, at its place.
    #[inline(always)]
    fn tally(self, table: &mut [Wide], places: [usize; ROWS], pack: Pack<S, ROWS>) {
        for (lane, place) in pack.1.into_iter().zip(places) {
            self.add(&mut table[place], lane);
        }
    }

    /// `pack` times the numbers by which a factor's indicators are multiplied, if any.
    #[inline(always)]
    fn sloped(self, factor: &Codes, first: usize, pack: Pack<S, ROWS>) -> Pack<S, ROWS> {
        match factor.slope {
            Some(values) => pack * self.spread(values, first),
            None => pack,
        }
    }

    /// Adds the products of some rows' `scores` with their columns to the `gradient`, by slot.
    #[inline(always)]
    pub(super) fn add_scores(
        self,
        x: Covariates,
        first: usize,
        scores: Pack<S, ROWS>,
        gradient: &mut [Wide],
    ) {
        for (slot, sum) in gradient[..x.dense.chosen.len()].iter_mut().enumerate() {
            self.add_products(sum, scores, self.spread(x.dense.get(slot), first));
        }
        for factor in x.factors {
            let products = self.sloped(factor, first, scores);
            self.tally(&mut gradient[factor.slots.clone()], places(factor, first, 1), products);
        }
    }

    /// `start` plus the linear predictors of some rows.
    #[inline(always)]
    pub(super) fn predict(
        self,
        x: Covariates,
        first: usize,
        coefficients: &[Wide],
        start: Pack<S, ROWS>,
    ) -> Pack<S, ROWS> {
        let mut eta = start;
        for (slot, coefficient) in coefficients[..x.dense.chosen.len()].iter().enumerate() {
            eta = self.spread(x.dense.get(slot), first).mul_add(self.repeat(coefficient), eta);
        }
        for factor in x.factors {
            let effects =
                self.look_up(&coefficients[factor.slots.clone()], places(factor, first, 1));
            eta = eta + self.sloped(factor, first, effects);
        }
        eta
    }
}

/// The codes of some rows, times `stride`.
#[inline(always)]
fn places(factor: &Codes, first: usize, stride: usize) -> [usize; ROWS] {
    let mut places = [0; ROWS];
    for (place, &code) in places.iter_mut().zip(&factor.codes[first..first + ROWS]) {
        *place = code as usize * stride;
    }
    places
}

/// Those places, each moved on by the row's code of another factor.
#[inline(always)]
fn crossed(mut lines: [usize; ROWS], other: &Codes, first: usize) -> [usize; ROWS] {
    for (line, place) in lines.iter_mut().zip(places(other, first, 1)) {
        *line += other.slots.start + place;
    }
    lines
}

/// What the models of a panel are fitted to.
pub struct Fitting<'a> {
    /// The number of models.
    pub models: usize,
    /// The columns.
    pub x: Covariates<'a>,
    /// The responses.
    pub y: &'a [f64],
    /// The offsets.
    pub offset: &'a [f64],
    /// The weights.
    pub weight: &'a [f64],
    /// For each row, a bit for each model that leaves it out.
    pub excluded: &'a [u8],
    /// The coefficients, by slot.
    pub coefficients: &'a [Wide],
}

kernel! {
    /// Adds the losses to `sums[0]` and the gradients, by slot, to the rest. Unless it is empty,
    /// fills `curvatures` with each row's weighted curvature.
    pub fn add_gradients<'a, L: RowLoss>(
        simd, row_loss: L, fitting: Fitting<'a>, curvatures: &'a mut [Wide], sums: &'a mut [Wide],
    ) -> () {
        add_gradients_with(simd, row_loss, fitting, curvatures, sums)
    }
}

/// Slices that are arguments are known not to overlap, which those in a kernel's body are not.
#[inline(always)]
fn add_gradients_with<S: Simd>(
    simd: S,
    row_loss: impl RowLoss,
    fitting: Fitting,
    curvatures: &mut [Wide],
    sums: &mut [Wide],
) {
    let Fitting { models, x, y, offset, weight, excluded, coefficients } = fitting;
    let (total, gradient) = sums.split_first_mut().expect("the losses come first");
    for part in 0..models.div_ceil(S::F64_LANES) {
        let part = Part(simd, part);
        let mut losses = Wide::default();
        for first in (0..x.dense.rows).step_by(ROWS) {
            let eta = part.predict(x, first, coefficients, part.spread(offset, first));
            let terms = row_loss.terms(eta, part.spread(y, first));
            let weight = part.weights(weight, excluded, first);
            part.add_products(&mut losses, weight, terms.loss);
            if !curvatures.is_empty() {
                part.store_rows(curvatures, first, weight * terms.curvature);
            }
            part.add_scores(x, first, weight * terms.score, gradient);
        }
        part.add(total, part.load(&losses));
    }
}

kernel! {
    /// Fills in each row's linear predictors, and its quadratic forms. Their matrices are laid out
    /// in `entries` as [`add_grams`] has its sums, with what shares a place added up.
    pub fn predict_with_forms<'a>(
        simd, models: usize, x: Covariates<'a>, coefficients: &'a [Wide], entries: &'a [Wide],
        stride: usize, out: [&'a mut [Wide]; 2],
    ) -> () {
        let dense = x.dense.chosen.len();
        let [predictors, forms] = out;
        for part in 0..models.div_ceil(S::F64_LANES) {
            let part = Part(simd, part);
            let zero = part.repeat(&Wide::default());
            for first in (0..x.dense.rows).step_by(ROWS) {
                part.store_rows(predictors, first, part.predict(x, first, coefficients, zero));
                let column = |slot| x.dense.get(slot);
                let mut form = zero;
                for a in 0..dense {
                    let mut line = zero;
                    for (b, entry) in entries[a * stride..][..=a].iter().enumerate() {
                        line = part.spread(column(b), first).mul_add(part.repeat(entry), line);
                    }
                    form = part.spread(column(a), first).mul_add(line, form);
                }
                for (k, factor) in x.factors.iter().enumerate() {
                    let entries = &entries[factor.slots.start * stride..];
                    let lines = places(factor, first, stride);
                    let mut line = zero;
                    for b in 0..dense {
                        line = part.spread(column(b), first).mul_add(part.look_up(&entries[b..], lines), line);
                    }
                    for other in &x.factors[..k] {
                        let crossing = part.look_up(entries, crossed(lines, other, first));
                        line = line + part.sloped(other, first, crossing);
                    }
                    if factor.slope.is_some() {
                        let square = part.look_up(&entries[stride - 1..], lines);
                        line = line + part.sloped(factor, first, square);
                    }
                    form = form + part.sloped(factor, first, line);
                }
                part.store_rows(forms, first, form);
            }
        }
    }
}

kernel! {
    /// Adds the weighted cross-products to `sums`, laid out as `Layout::add_gram` has them.
    pub fn add_grams<'a>(
        simd, models: usize, x: Covariates<'a>, weights: &'a [Wide], stride: usize,
        sums: &'a mut [Wide],
    ) -> () {
        let dense = x.dense.chosen.len();
        for part in 0..models.div_ceil(S::F64_LANES) {
            let part = Part(simd, part);
            for first in (0..x.dense.rows).step_by(ROWS) {
                let weight = part.rows(weights, first);
                for a in 0..dense {
                    let left = weight * part.spread(x.dense.get(a), first);
                    for (b, sum) in sums[a * stride..][..=a].iter_mut().enumerate() {
                        part.add_products(sum, left, part.spread(x.dense.get(b), first));
                    }
                }
                for (k, factor) in x.factors.iter().enumerate() {
                    let sums = &mut sums[factor.slots.start * stride..];
                    let lines = places(factor, first, stride);
                    let left = part.sloped(factor, first, weight);
                    for b in 0..dense {
                        part.tally(&mut sums[b..], lines, left * part.spread(x.dense.get(b), first));
                    }
                    for other in &x.factors[..k] {
                        part.tally(sums, crossed(lines, other, first), part.sloped(other, first, left));
                    }
                    if factor.slope.is_some() {
                        part.tally(&mut sums[stride - 1..], lines, part.sloped(factor, first, left));
                    }
                }
            }
        }
    }
}
