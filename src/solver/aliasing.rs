//! Whether a column that seems to repeat others does so exactly.
//!
//! Cross-products lose half the digits, so they cannot tell an exact repeat from a column of which
//! a ten-millionth is its own, such as the cube of a year. The rows themselves can.

use serde::{Deserialize, Serialize};

use crate::data::{Block, Sample, Submodel};
use crate::error::Result;
use crate::kernels::{Lane, TILE, multiply};
use crate::linalg::{Basis, Cholesky, Matrix, add_scaled, dot, gather, in_full, scatter};
use crate::pass::predictor::Predictor;
use crate::pass::remote::Portable;
use crate::pass::{Pass, Scratch};

/// The relative error of values that were computed in double precision, or written to 15 digits.
const DOUBLE: f64 = 2e-14;
/// The same for values that were once held in single precision, or written to 7 digits.
const SINGLE: f64 = 1e-6;
/// Values this many standard deviations from zero lose digits in their powers and products.
const FAR_FROM_ZERO: f64 = 25.0;
/// Each refinement of a null vector gains at least one digit.
const MOST_REFINEMENTS: usize = 8;

/// For a few null vectors v, the sum of squares of `X v`, and then `X'X v` by slot.
#[derive(Serialize, Deserialize)]
pub struct Remainders<'a>(Predictor<'a>);

impl Portable for Remainders<'_> {
    const NAME: &'static str = "remainders";
}

impl Pass for Remainders<'_> {
    type Sums = Vec<f64>;

    fn cost(&self) -> usize {
        2 * self.0.cost() + 10
    }

    fn size(&self) -> usize {
        TILE * (1 + self.0.layout.width)
    }

    fn add(&self, block: &Block, scratch: &mut Scratch, sums: &mut Vec<f64>) {
        self.0.predict(block, &Lane::ZERO, &mut scratch.eta);
        for (k, sum) in sums[..self.0.models()].iter_mut().enumerate() {
            multiply(block.weight, &scratch.eta[k], &mut scratch.weights[k]);
            *sum += dot(&scratch.eta[k][..block.rows], &scratch.weights[k]);
        }
        self.0.add_scores(block, &scratch.weights, &mut sums[TILE..]);
    }
}

/// How large a row's product with a null vector can be from the rounding of its values alone.
///
/// Published tables often hold a total beside its parts, each rounded to about 7 digits. So that is
/// assumed, unless the columns are all far from zero and show more digits, as powers of a year do.
fn rounding(sample: &Sample, null: &[f64]) -> f64 {
    let is_single = |x: f64| (f64::from(x as f32) - x).abs() <= DOUBLE * x.abs();
    let mut size = 0.0;
    let mut all_single = true;
    let mut all_far = true;
    // The intercept, which comes first, is exact.
    for (&column, entry) in sample.columns.iter().zip(null).skip(1) {
        let scaling = sample.table.scaling(column);
        let distance = scaling.least.abs().max(scaling.most.abs()) * scaling.factor();
        size += entry.abs() * (1.0 + distance);
        if entry.abs() > 1e-5 {
            all_single &= is_single(scaling.least) && is_single(scaling.most);
            all_far &= distance > FAR_FROM_ZERO;
        }
    }
    (size + null[0].abs()) * if all_far && !all_single { DOUBLE } else { SINGLE }
}

/// The columns that `gram` cannot tell from the others of its `basis`, though the rows can.
pub fn near_repeats(sample: &Sample, gram: &Matrix, basis: &Basis) -> Result<Vec<usize>> {
    let Basis { kept, dropped } = basis;
    // Fixed effects repeat only each other, and indicators do that exactly.
    let named = sample.fixed.first().map_or(sample.width(), |effect| effect.start);
    let present =
        dropped.iter().filter(|&&(column, _)| column < named && gram.get(column, column) > 0.0);
    let mut dropped: Vec<_> =
        present.map(|(column, null)| (*column, in_full(null, gram.size))).collect();
    if dropped.is_empty() {
        return Ok(Vec::new());
    }
    let full = Submodel::full(sample);
    let factor = Cholesky::of(gram, kept);
    for _ in 0..MOST_REFINEMENTS {
        let models: Vec<_> = dropped.iter().map(|(_, null)| (&full, &null[..])).collect();
        let passes = models.chunks(TILE).map(|tile| Remainders(Predictor::new(sample, tile)));
        let sums = sample.sweep(&passes.collect::<Vec<_>>())?;
        let mut answers = sums.iter().flat_map(|sums| (0..TILE).map(move |k| (sums, k)));
        dropped.retain_mut(|(_, null)| {
            let (sums, k) = answers.next().expect("each vector has an answer");
            let slots = gather(&full.layout.slots, kept);
            let mut error: Vec<f64> =
                slots.iter().map(|slot| sums[TILE * (1 + slot) + k]).collect();
            factor.solve(&mut error);
            add_scaled(null, -1.0, &scatter(&error, kept, sample.width()));
            (sums[k] / gram[0][0]).sqrt() > rounding(sample, null)
        });
    }
    Ok(dropped.into_iter().map(|(column, _)| column).collect())
}
