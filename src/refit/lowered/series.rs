//! The leading terms of a lowered refit's drop, whose total over the rows takes linear time.
//!
//! With `h_ij = x_i' H^-1 x_j`, the drop is `h_ii + sum_j mu_j h_ij^3 / 2 + ...`. Summed over the
//! events, the first term is a trace, and the second an inner product of third moments.

use std::borrow::Cow;
use std::sync::Arc;

use faer::MatRef;

use super::Lowering;
use super::levels::{HigherTerms, ModelLevels};
use super::leverages::Leverages;
use super::within::Within;
use crate::control::map;
use crate::data::{Row, Submodel};
use crate::error::Result;
use crate::linalg::{Matrix, add_scaled, dot, product};
use crate::pass::evaluate::gradient_cost;
use crate::pass::moments::{Moment, Weighting};
use crate::pass::predictor::Fitted;
use crate::solver::{Engine, Fit};

/// The widest model whose third moments are kept: 8 bytes times the cube of this.
const WIDEST: usize = 160;
/// The most third moments that are summed at once.
const MOST_MOMENTS: usize = 1 << 24;
/// Beyond this, rounding spoils contractions of raw moments with the inverse Hessian.
const WORST_CONDITION: f64 = 1e6;
/// A sum of squared leverages below which a few refits estimate the second term well enough.
const SMALL: f64 = 3e-3;
/// A first sample has at most this many rows.
const FEW_ROWS: usize = 16;

/// One candidate's series.
#[derive(Default)]
pub struct Series {
    /// The total of the first term; NaN if the fit failed.
    trace: f64,
    events: f64,
    /// Its levels, if they matter.
    levels: Option<ModelLevels>,
    /// Present if the fit is of the inner columns. The absorbed levels' drops are then apart.
    pub within: Option<Arc<Within>>,
    /// The total of the terms that the levels give.
    higher: HigherTerms,
    /// The rows, in order, of which it leaves out too much in this candidate.
    pub high_leverage_rows: Vec<usize>,
    /// The most by which it is likely to overstate their drops.
    pub overstatement: f64,
    /// See [`super::leverages::LeverageSums::outlier_effect`].
    pub outlier_effect: f64,
    /// Without this, the second term has only the parts of the intercept and the levels.
    pub second_order: Option<SecondOrder>,
}

/// The second term in full.
pub struct SecondOrder {
    total: f64,
    /// `sum mu x x x`, a full cube.
    third_moments: Vec<f64>,
    /// Whether those are a neighbour's. That leaves more to the refits, but biases nothing.
    is_borrowed: bool,
}

/// One row's part in a series.
pub struct RowSeries {
    /// Its drop.
    pub drop: f64,
    /// `sum_j mu_j (x_j' H^-1 x)^2 x_j`; zero where the third moments are not known.
    pub second_gradient: Vec<f64>,
}

/// The sum of the `leverages` of `count` events, with the intercept's part of their second terms.
/// That part is exact, since `h_ij - 1 / events` has mean zero.
pub fn with_intercept_part(leverages: f64, count: f64, events: f64) -> f64 {
    leverages + (1.5 * leverages - count / events) / events
}

impl Series {
    /// For each fit, the first term with the intercept's part of the second. Where levels matter,
    /// or a trace would lose too many digits, a pass goes through each row's leverage.
    pub fn first_order(lowering: &Lowering, fits: &[Fit]) -> Result<Vec<Self>> {
        if let Some((absorbed, within)) = lowering.refits_within() {
            let series = |trace| Self {
                trace,
                events: lowering.events(),
                within: Some(within.clone()),
                ..Self::default()
            };
            return Ok(within.traces(absorbed, fits)?.into_iter().map(series).collect());
        }
        let begun = map(fits.iter().collect(), |fit| {
            let submodel = &fit.plan.submodel;
            let levels = lowering.levels_of(&submodel.layout);
            let mut series =
                Self { trace: f64::NAN, events: lowering.events(), levels, ..Self::default() };
            let Some(factor) = fit.factor() else { return (series, None) };
            if series.levels.is_some() || factor.condition() >= WORST_CONDITION {
                let pass = Leverages::new(&lowering.engine, fit, factor, series.levels.clone());
                return (series, Some(pass));
            }
            series.trace = lowering.trace(submodel, factor);
            (series, None)
        });
        let (mut series, passes): (Vec<_>, Vec<_>) = begun.into_iter().unzip();
        let (owners, passes): (Vec<_>, Vec<_>) =
            passes.into_iter().enumerate().filter_map(|(k, pass)| Some((k, pass?))).unzip();
        for (k, found) in owners.into_iter().zip(lowering.engine.sample().sweep(&passes)?) {
            let own = &mut series[k];
            own.trace = found.trace;
            own.higher = found.higher;
            own.overstatement = found.overstatement();
            own.outlier_effect = found.outlier_effect;
            if let Some(model) = &own.levels {
                own.high_leverage_rows = found.high_leverage_rows(&model.levels);
            }
        }
        Ok(series)
    }

    /// See [`with_intercept_part`]. Leverages within levels have no part of the intercept's to lose.
    fn with_intercept_part(&self, leverages: f64, count: f64) -> f64 {
        with_intercept_part(leverages, if self.within.is_some() { 0.0 } else { count }, self.events)
    }

    /// The total of the terms that need only the Hessian.
    pub fn first_terms(&self) -> f64 {
        self.with_intercept_part(self.trace, self.events)
    }

    /// The total of the absorbed levels' drops.
    pub fn absorbed(&self) -> f64 {
        self.within.as_ref().map_or(0.0, |within| within.of_levels)
    }

    /// The sum, over the events, of the drop that [`Self::of_row`] gives.
    pub fn total(&self) -> f64 {
        let two_terms = match &self.second_order {
            Some(second) => self.trace + second.total,
            None => self.first_terms() + self.higher.second,
        };
        self.absorbed() + self.higher.further + two_terms
    }

    /// Whether it guesses the second term from leverages, which fails for a row in a heavy tail.
    pub fn is_guessed(&self) -> bool {
        (self.levels.is_some() || self.within.is_some()) && self.second_order.is_none()
    }

    /// Whether third moments, `borrowed` or its own, would improve it and can be trusted, and cost
    /// less than the refits that they save where `rows` are to be drawn.
    pub fn second_order_pays(
        &self,
        lowering: &Lowering,
        fit: &Fit,
        rows: usize,
        borrowed: bool,
    ) -> bool {
        let sample = lowering.engine.sample();
        let priorities = lowering.priorities();
        if self.within.is_some() || priorities.certain().saturating_add(rows) >= priorities.count {
            // Third moments within levels would be dense, and refits of every row need no series.
            return false;
        }
        let layout = &fit.plan.submodel.layout;
        let would_improve =
            self.second_order.as_ref().is_none_or(|known| known.is_borrowed && !borrowed);
        let can_be_trusted =
            fit.factor().is_some_and(|factor| factor.condition() < WORST_CONDITION);

        // Without levels, the first few rows will be enough only if the second term is small. With
        // them, their closed forms have most of it.
        let will_grow = priorities.size > SMALL && layout.factors.is_empty();
        let expected_rows = if will_grow { 2 * rows.max(32) } else { rows };
        let moments_cost = layout.cubic_cost() + 4 * layout.width.pow(4) / sample.rows();
        let is_cheaper =
            layout.width <= WIDEST && moments_cost <= expected_rows * gradient_cost(layout);
        // On partitions a pass is dear in itself, so the first few rows are tried without it.
        let is_worth_a_pass = sample.remote.is_none() || expected_rows > FEW_ROWS;
        would_improve && can_be_trusted && is_cheaper && is_worth_a_pass
    }

    /// The second term of several fits. They share the moments weighted by the counts and, if
    /// `borrowed`, those weighted by the means, which are then the largest fit's.
    pub fn second_order(
        engine: &Engine,
        fits: &[&Fit],
        borrowed: bool,
    ) -> Result<Vec<SecondOrder>> {
        let sample = engine.sample();
        let mut union: Vec<usize> =
            fits.iter().flat_map(|fit| &fit.plan.submodel.columns).copied().collect();
        union.sort_unstable();
        union.dedup();
        let union = Submodel::new(sample, union, Vec::new());
        let width = union.layout.width;
        if fits.len() > 1 && (width > WIDEST || fits.len() * width.pow(3) > MOST_MOMENTS) {
            let (left, right) = fits.split_at(fits.len() / 2);
            let mut found = Self::second_order(engine, left, borrowed)?;
            found.extend(Self::second_order(engine, right, borrowed)?);
            return Ok(found);
        }

        let moment = |submodel, weighting| Moment {
            submodel: Cow::Borrowed(submodel),
            weighting,
            cubic: true,
        };
        let mut passes = vec![moment(&union, Weighting::Response)];
        let lender =
            fits.iter().max_by_key(|fit| fit.plan.submodel.columns.len()).filter(|_| borrowed);
        for fit in lender.map_or(fits, std::slice::from_ref) {
            let own = &*fit.plan.submodel;
            let fitted = Fitted::new(sample, engine.regression().family(), own, &fit.problem.beta);
            passes.push(moment(if borrowed { &union } else { own }, Weighting::Variance(fitted)));
        }
        let sums = sample.sweep(&passes)?;

        Ok(map(fits.iter().enumerate().collect(), |(k, fit)| {
            let columns = &fit.plan.submodel.columns;
            let in_union: Vec<usize> =
                columns.iter().map(|c| union.columns.partition_point(|u| u < c)).collect();
            let third_moments = match borrowed {
                true => cube(&passes[1], &sums[1], &in_union),
                false => cube(&passes[k + 1], &sums[k + 1], &Vec::from_iter(0..columns.len())),
            };
            let inverse = fit.factor().expect("a usable fit has a factor").dense_inverse();
            let by_counts = cube(&passes[0], &sums[0], &in_union);
            let total = dot(&transform(&third_moments, &inverse), &by_counts) / 2.0;
            SecondOrder { total, third_moments, is_borrowed: borrowed }
        }))
    }

    /// The part of a row with leverage `h`, whose `direction` is `H^-1 x`.
    pub fn of_row(&self, row: &Row, direction: &[f64], h: f64) -> RowSeries {
        let size = direction.len();
        let mut second_gradient = vec![0.0; size];
        let higher = self.levels.as_ref().map_or(HigherTerms::default(), |model| {
            model.levels.split(row.levels(&model.factors), h, model.mean_leverage).higher
        });
        let Some(SecondOrder { third_moments, .. }) = &self.second_order else {
            let drop = self.with_intercept_part(h, 1.0) + higher.second + higher.further;
            return RowSeries { drop, second_gradient };
        };
        for (layer, &along) in third_moments.chunks(size * size).zip(direction) {
            for (line, across) in layer.chunks(size).zip(direction) {
                add_scaled(&mut second_gradient, along * across, line);
            }
        }
        RowSeries {
            drop: h + dot(&second_gradient, direction) / 2.0 + higher.further,
            second_gradient,
        }
    }
}

/// Every entry of a third moment in some columns.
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
