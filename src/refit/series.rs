//! The leading terms of a lowered refit's drop, whose total over the rows takes linear time.
//!
//! With `h_ij = x_i' H^-1 x_j`, the drop is `h_ii + sum_j mu_j h_ij^3 / 2 + ...`.

use crate::pass::remote::Kind;
use serde::{Deserialize, Serialize};
use std::borrow::Cow;

use faer::MatRef;

use super::ranking::Ranking;
use crate::control::map;
use crate::design::{Sample, Shape};
use crate::error::Result;
use crate::fit::{Engine, Fit};
use crate::linalg::{Matrix, add_scaled, dot, product};
use crate::pass::leverage::Leverage;
use crate::pass::moments::{Moment, Weighting};
use crate::pass::predictor::Predictor;
use crate::pass::{Pass, Scratch};

/// The widest model whose third moments are kept: 8 bytes times the cube of this.
const WIDEST: usize = 160;
/// Beyond this, rounding spoils contractions of raw moments with the inverse Hessian.
const WORST_CONDITION: f64 = 1e6;

/// A sum of squared leverages below which a few refits estimate the second term well enough.
const SMALL: f64 = 3e-3;

/// One candidate's series.
#[derive(Default)]
pub struct Series {
    trace: f64,
    second: f64,
    /// The totals of [`rare_part`], and its mean leverage, which is infinite if it is not used.
    rare: [f64; 2],
    mean: f64,
    /// `sum mu x x x`, a full cube; empty if only the intercept's part of the second term is used.
    third: Vec<f64>,
    /// Whether those are a neighbour's. That leaves more to the refits, but biases nothing.
    borrowed: bool,
    events: f64,
}

/// A row's leverage above the `mean` mostly comes from a rare level, whose events are fitted
/// alone. Returns that part's second term, and its further terms.
fn rare_part(h: f64, mean: f64) -> [f64; 2] {
    let excess = (h - mean).clamp(0.0, 0.9);
    let second = excess * excess / 2.0;
    let cubic = second * excess * (2.0 / 3.0 + excess / 2.0);
    [second, if excess > 0.02 { -(-excess).ln_1p() - excess - second } else { cubic }]
}

/// The sums over the events of the leverage and of its [`rare_part`]. Row by row, the first
/// loses only half the digits that the trace does.
#[derive(Serialize, Deserialize)]
pub struct Leverages<'a> {
    leverage: Leverage<'a>,
    mean: f64,
}

impl Pass for Leverages<'_> {
    const KIND: Kind = Kind::Leverages;
    type Sums = Vec<f64>;

    fn cost(&self) -> usize {
        self.leverage.cost()
    }

    fn size(&self) -> usize {
        3
    }

    fn add(&self, block: &crate::design::Block, scratch: &mut Scratch, sums: &mut Vec<f64>) {
        let [events, forms, ..] = &mut scratch.eta;
        crate::kernels::multiply(block.weight, block.y, events);
        self.leverage.compute(block, &mut scratch.spare, forms);
        sums[0] += dot(&events[..block.rows], forms);
        for (events, &h) in
            events[..block.rows].iter().zip(forms.iter()).filter(|row| *row.1 > self.mean)
        {
            add_scaled(&mut sums[1..], *events, &rare_part(h, self.mean));
        }
    }
}

/// The intercept's part of the second term is exact, since `h_ij - 1 / events` has mean zero.
pub fn with_intercept_part(leverages: f64, count: f64, events: f64) -> f64 {
    leverages + (1.5 * leverages - count / events) / events
}

impl Series {
    /// For each fit, the first term, with the intercept's part of the second; and, at the price of
    /// a pass, the part of any rare levels. The total is NaN where the fit failed.
    pub fn first_order(engine: &Engine, fits: &[&Fit], has_rare_rows: bool) -> Result<Vec<Self>> {
        let events = engine.null.totals.response;
        let begun = map(fits.to_vec(), |fit| {
            let shape = &fit.plan.shape;
            let mean =
                if has_rare_rows { shape.columns.len() as f64 / events } else { f64::INFINITY };
            let series = Self { trace: f64::NAN, events, mean, ..Self::default() };
            match fit.factor() {
                Some(factor) if has_rare_rows || factor.condition() >= WORST_CONDITION => (
                    series,
                    Some(Leverages { leverage: Leverage::new(&shape.layout, factor), mean }),
                ),
                Some(factor) => (Self { trace: engine.trace(shape, factor), ..series }, None),
                None => (series, None),
            }
        });
        let (mut series, passes): (Vec<_>, Vec<_>) = begun.into_iter().unzip();
        let (owners, passes): (Vec<_>, Vec<_>) =
            passes.into_iter().enumerate().filter_map(|(k, pass)| Some((k, pass?))).unzip();
        for (k, sums) in owners.into_iter().zip(engine.sample().sweep(&passes)?) {
            (series[k].trace, series[k].rare) = (sums[0], [sums[1], sums[2]]);
        }
        Ok(series)
    }

    /// The total that needs only the Hessian.
    pub fn plain(&self) -> f64 {
        with_intercept_part(self.trace, self.events, self.events)
    }

    /// The sum over the rows of the count times [`Self::drop`].
    pub fn total(&self) -> f64 {
        self.rare[1]
            + if self.is_second_order() {
                self.trace + self.second
            } else {
                self.plain() + self.rare[0]
            }
    }

    /// Whether it has the rare levels' part.
    pub fn has_rare_part(&self) -> bool {
        self.mean.is_finite()
    }

    /// Whether the second term is whole.
    pub fn is_second_order(&self) -> bool {
        !self.third.is_empty()
    }

    /// Whether third moments cost less than refitting `rows` rows, and can be trusted.
    pub fn pays(
        &self,
        sample: &Sample,
        ranking: &Ranking,
        fit: &Fit,
        rows: usize,
        borrowed: bool,
    ) -> bool {
        let better = !self.is_second_order() || (self.borrowed && !borrowed);
        let layout = &fit.plan.shape.layout;
        let moments = layout.cubic_cost() + 4 * layout.width.pow(4) / sample.rows();
        // Unless the second term is small, the first few rows will not be enough without it.
        let expected = if ranking.size > SMALL { rows.max(32) } else { rows };
        let refits = 2 * expected * crate::pass::evaluate::gradient_cost(layout);
        let sound =
            fit.problem.factor.as_ref().is_some_and(|factor| factor.condition() < WORST_CONDITION);
        better
            && sound
            && layout.width <= WIDEST
            && moments <= refits
            && ranking.draw(rows).is_none_or(|drawn| drawn.len() < ranking.count)
    }

    /// The second term in full, and the moments behind it, for several fits. They share the moments weighted by the counts and,
    /// if `borrowed`, those weighted by the means, which are then the largest fit's.
    pub fn second_order(
        engine: &Engine,
        fits: &[&Fit],
        borrowed: bool,
    ) -> Result<Vec<(f64, Vec<f64>)>> {
        let sample = engine.sample();
        let mut union: Vec<usize> =
            fits.iter().flat_map(|fit| &fit.plan.shape.columns).copied().collect();
        union.sort_unstable();
        union.dedup();
        let union = Shape::new(sample, union, Vec::new());
        if fits.len() > 1
            && (union.layout.width > WIDEST || fits.len() * union.layout.width.pow(3) > 1 << 24)
        {
            let (left, right) = fits.split_at(fits.len() / 2);
            let mut series = Self::second_order(engine, left, borrowed)?;
            series.extend(Self::second_order(engine, right, borrowed)?);
            return Ok(series);
        }
        let mut passes = vec![Moment {
            shape: Cow::Borrowed(&union),
            weighting: Weighting::Response,
            cubic: true,
        }];
        let lender =
            fits.iter().max_by_key(|fit| fit.plan.shape.columns.len()).filter(|_| borrowed);
        passes.extend(lender.map_or(fits, std::slice::from_ref).iter().map(|fit| {
            let predictor = Predictor::new(sample, &[(&fit.plan.shape, &fit.problem.beta)]);
            let shape = if borrowed { &union } else { &fit.plan.shape };
            Moment {
                shape: Cow::Borrowed(shape),
                weighting: Weighting::Variance(predictor),
                cubic: true,
            }
        }));
        let sums = sample.sweep(&passes)?;
        Ok(map(fits.iter().enumerate().collect(), |(k, fit)| {
            let columns = &fit.plan.shape.columns;
            let factor = fit.problem.factor.as_deref().expect("a converged fit has a factor");
            let within: Vec<usize> =
                columns.iter().map(|c| union.columns.partition_point(|u| u < c)).collect();
            let third = match borrowed {
                true => cube(&passes[1], &sums[1], &within),
                false => {
                    cube(&passes[k + 1], &sums[k + 1], &(0..columns.len()).collect::<Vec<_>>())
                }
            };
            let second = dot(
                &transform(&third, &factor.dense_inverse()),
                &cube(&passes[0], &sums[0], &within),
            );
            (second / 2.0, third)
        }))
    }

    /// Takes in what [`Self::second_order`] found.
    pub fn raise(&mut self, (second, third): (f64, Vec<f64>), borrowed: bool) {
        self.borrowed = borrowed;
        (self.second, self.third) = (second, third);
    }

    /// For a row with leverage `h` and `v = H^-1 x`, the series' drop and
    /// `sum_j mu_j (x_j' v)^2 x_j`, which is zero where the third moments are not known.
    pub fn drop(&self, v: &[f64], h: f64) -> (f64, Vec<f64>) {
        let mut bend = vec![0.0; v.len()];
        let [second, further] = rare_part(h, self.mean);
        if !self.is_second_order() {
            return (with_intercept_part(h, 1.0, self.events) + second + further, bend);
        }
        for (layer, &along) in self.third.chunks(v.len().pow(2)).zip(v) {
            layer
                .chunks(v.len())
                .zip(v)
                .for_each(|(line, across)| add_scaled(&mut bend, along * across, line));
        }
        (h + dot(&bend, v) / 2.0 + further, bend)
    }
}

fn cube(moment: &Moment, sums: &[f64], columns: &[usize]) -> Vec<f64> {
    let mut cube = Vec::with_capacity(columns.len().pow(3));
    for (&a, &b) in columns.iter().flat_map(|a| columns.iter().map(move |b| (a, b))) {
        cube.extend(columns.iter().map(|&c| moment.entry(sums, [a, b, c])));
    }
    cube
}

/// Multiplies a cube by a symmetric matrix along each of its axes.
fn transform(cube: &[f64], matrix: &Matrix) -> Vec<f64> {
    // Each product works on the last axis and moves it to the front.
    let turn = |cube: &[f64]| {
        let lines = MatRef::from_row_major_slice(cube, matrix.size.pow(2), matrix.size);
        product(matrix.view(), lines.transpose())
    };
    turn(&turn(&turn(cube)))
}
