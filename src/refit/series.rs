//! The leading terms of a lowered refit's drop, whose total over the rows takes linear time.
//!
//! With `h_ij = x_i' H^-1 x_j`, the drop is `h_ii + sum_j mu_j h_ij^3 / 2 + ...`.

use std::borrow::Cow;

use faer::MatRef;

use super::levels::Later;
use super::ranking::Ranking;
use super::survey::{Survey, Uneven};
use crate::control::map;
use crate::data::{Row, Sample, Submodel};
use crate::error::Result;
use crate::linalg::{Matrix, add_scaled, dot, product};
use crate::pass::moments::{Moment, Weighting};
use crate::pass::predictor::Fitted;
use crate::solver::{Engine, Fit};

/// The widest model whose third moments are kept: 8 bytes times the cube of this.
const WIDEST: usize = 160;
/// Beyond this, rounding spoils contractions of raw moments with the inverse Hessian.
const WORST_CONDITION: f64 = 1e6;

/// A sum of squared leverages below which a few refits estimate the second term well enough.
const SMALL: f64 = 3e-3;

/// A first sample has at most this many rows.
const FEW_ROWS: usize = 16;

/// One candidate's series.
#[derive(Default)]
pub struct Series {
    trace: f64,
    second: f64,
    /// Its view of the levels, if the table is uneven, and the total of the terms that they give.
    uneven: Option<Uneven>,
    later: Later,
    /// The rows, in order, of which it leaves out too much in this candidate.
    pub rough: Vec<usize>,
    /// The most by which it is likely to overstate their drops.
    pub overstatement: f64,
    /// See [`super::survey::Surveyed::spike`].
    pub spike: f64,
    /// `sum mu x x x`, a full cube; empty if only the intercept's part of the second term is used.
    third: Vec<f64>,
    /// Whether those are a neighbour's. That leaves more to the refits, but biases nothing.
    borrowed: bool,
    events: f64,
}

/// The intercept's part of the second term is exact, since `h_ij - 1 / events` has mean zero.
pub fn with_intercept_part(leverages: f64, count: f64, events: f64) -> f64 {
    leverages + (1.5 * leverages - count / events) / events
}

impl Series {
    /// For each fit, the first term, with the intercept's part of the second; and in an uneven
    /// table, at the price of a pass, the levels' terms. The total is NaN where the fit failed.
    pub fn first_order(engine: &Engine, fits: &[Fit]) -> Result<Vec<Self>> {
        let totals = &engine.null.totals;
        let begun = map(fits.iter().collect(), |fit| {
            let submodel = &fit.plan.submodel;
            let uneven = engine.roughness.as_ref().and_then(|r| r.uneven(totals, &submodel.layout));
            let series =
                Self { trace: f64::NAN, events: totals.all.response, uneven, ..Self::default() };
            match fit.factor() {
                Some(factor)
                    if series.uneven.is_some() || factor.condition() >= WORST_CONDITION =>
                {
                    let survey = Survey::new(engine, fit, factor, series.uneven.clone());
                    (series, Some(survey))
                }
                Some(factor) => (Self { trace: engine.trace(submodel, factor), ..series }, None),
                None => (series, None),
            }
        });
        let (mut series, passes): (Vec<_>, Vec<_>) = begun.into_iter().unzip();
        let (owners, passes): (Vec<_>, Vec<_>) =
            passes.into_iter().enumerate().filter_map(|(k, pass)| Some((k, pass?))).unzip();
        for (k, found) in owners.into_iter().zip(engine.sample().sweep(&passes)?) {
            let own = &mut series[k];
            (own.trace, own.later, own.overstatement) =
                (found.trace, found.later, found.overstatement());
            own.spike = found.spike;
            own.rough =
                own.uneven.as_ref().map_or(Vec::new(), |uneven| found.rough_rows(&uneven.levels));
        }
        Ok(series)
    }

    /// The total that needs only the Hessian.
    pub fn plain(&self) -> f64 {
        with_intercept_part(self.trace, self.events, self.events)
    }

    /// The sum over the rows of the count times [`Self::drop`].
    pub fn total(&self) -> f64 {
        self.later.further
            + if self.is_second_order() {
                self.trace + self.second
            } else {
                self.plain() + self.later.second
            }
    }

    /// Whether it guesses the second term from leverages, which fails for a row in a heavy tail.
    pub fn is_guessed(&self) -> bool {
        self.uneven.is_some() && !self.is_second_order()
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
        let layout = &fit.plan.submodel.layout;
        let moments = layout.cubic_cost() + 4 * layout.width.pow(4) / sample.rows();
        // Without levels, the first few rows will be enough only if the second term is small. With
        // them, their closed forms have most of it.
        let is_needed = ranking.size > SMALL && layout.factors.is_empty();
        let expected = if is_needed { 2 * rows.max(32) } else { rows };
        let refits = expected * crate::pass::evaluate::gradient_cost(layout);
        let sound =
            fit.problem.factor.as_ref().is_some_and(|factor| factor.condition() < WORST_CONDITION);
        better
            && sound
// Elsewhere a pass is dear in itself, so the first few rows are tried without it.
&& (sample.remote.is_none() || expected > FEW_ROWS)
            && layout.width <= WIDEST
            && moments <= refits
            && ranking.draw(rows).is_none_or(|drawn| drawn.len() < ranking.count)
    }

    /// The second term in full, and the moments behind it, for several fits. They share the moments
    /// weighted by the counts and, if `borrowed`, those weighted by the means, which are then the
    /// largest fit's.
    pub fn second_order(
        engine: &Engine,
        fits: &[&Fit],
        borrowed: bool,
    ) -> Result<Vec<(f64, Vec<f64>)>> {
        let sample = engine.sample();
        let mut union: Vec<usize> =
            fits.iter().flat_map(|fit| &fit.plan.submodel.columns).copied().collect();
        union.sort_unstable();
        union.dedup();
        let union = Submodel::new(sample, union, Vec::new());
        if fits.len() > 1
            && (union.layout.width > WIDEST || fits.len() * union.layout.width.pow(3) > 1 << 24)
        {
            let (left, right) = fits.split_at(fits.len() / 2);
            let mut series = Self::second_order(engine, left, borrowed)?;
            series.extend(Self::second_order(engine, right, borrowed)?);
            return Ok(series);
        }
        let mut passes = vec![Moment {
            submodel: Cow::Borrowed(&union),
            weighting: Weighting::Response,
            cubic: true,
        }];
        let lender =
            fits.iter().max_by_key(|fit| fit.plan.submodel.columns.len()).filter(|_| borrowed);
        passes.extend(lender.map_or(fits, std::slice::from_ref).iter().map(|fit| {
            let predictor = Fitted::new(
                sample,
                engine.regression().family(),
                &fit.plan.submodel,
                &fit.problem.beta,
            );
            let submodel = if borrowed { &union } else { &fit.plan.submodel };
            Moment {
                submodel: Cow::Borrowed(submodel),
                weighting: Weighting::Variance(predictor),
                cubic: true,
            }
        }));
        let sums = sample.sweep(&passes)?;
        Ok(map(fits.iter().enumerate().collect(), |(k, fit)| {
            let columns = &fit.plan.submodel.columns;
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
    pub fn drop(&self, row: &Row, v: &[f64], h: f64) -> (f64, Vec<f64>) {
        let mut bend = vec![0.0; v.len()];
        let Later { second, further } = self.uneven.as_ref().map_or(Later::default(), |uneven| {
            uneven.levels.split(row.levels(&uneven.factors), h, uneven.smooth).later
        });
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
