//! A quadratic model of the loss, which gives each candidate a start and a Hessian.

use std::sync::Arc;

use super::Plan;
use crate::data::{Row, Sample};

use crate::linalg::{Cholesky, dot, gather};
use crate::objective::Objective;
use crate::pass::evaluate::{Evaluation, ExtraRow};

/// The information in a standardised column with which the two ends of its range are known to
/// differ by within half a unit of the linear predictor.
const AMPLE: f64 = 4.0;
/// An error, in standard errors, that is reached only once any outlying row has run off.
const TIGHT: f64 = 1e-6;

/// The loss expanded around one point.
#[derive(Default)]
pub struct QuadraticModel {
    /// Its columns, in order. The engine's own has all those in view.
    pub columns: Vec<usize>,
    /// Their coefficients.
    pub beta: Vec<f64>,
    /// Whether that is their fit. If they are too many for one, it is the intercept-only fit.
    pub is_fitted: bool,
    /// The expansion.
    pub expansion: Evaluation,
}

/// The minimum of the quadratic model over some columns.
pub struct Projection {
    /// Its coefficients.
    pub beta: Vec<f64>,
    /// The factor of its Hessian.
    pub factor: Cholesky,
    /// Its squared distance from the model's centre, in standard errors.
    pub distance: f64,
    /// The model's value there.
    pub loss: f64,
}

impl QuadraticModel {
    /// The error allowed in its fit, in standard errors. In a small level, a fraction of one
    /// changes the Hessian a lot.
    pub(super) fn tolerance(plan: &Plan) -> f64 {
        if plan.submodel.layout.factors.is_empty() { 0.3 } else { 0.03 }
    }

    /// The error to allow in a plan's fit, if `tolerance` is asked for.
    ///
    /// An approximate fit is safe only if many rows inform each numeric column over its whole range. An
    /// outlying row may be all of a column's curvature. Newton's steps are then tiny until that row
    /// has run off, however far the other rows would take the coefficient afterwards.
    pub fn safe_tolerance(&self, sample: &Sample, plan: &Plan, tolerance: f64) -> f64 {
        let hessian = &self.expansion.hessian;
        let is_thin = |place: usize| {
            let centring = hessian.get(0, place).powi(2) / hessian.get(0, 0).max(f64::MIN_POSITIVE);
            let is_level = sample.table.is_indicator(sample.columns[self.columns[place]]);
            !is_level && hessian.get(place, place) - centring < AMPLE * sample.event_size
        };
        match tolerance > TIGHT && self.places(&plan.kept()).into_iter().skip(1).any(is_thin) {
            true => TIGHT,
            false => tolerance,
        }
    }

    /// The positions among its own of some of its `columns`, which are in order.
    fn places(&self, columns: &[usize]) -> Vec<usize> {
        let mut own = self.columns.iter().enumerate();
        columns
            .iter()
            .filter_map(|column| own.find(|own| own.1 == column))
            .map(|own| own.0)
            .collect()
    }

    /// The expansion without some rows' terms.
    fn without(&self, objective: &dyn Objective, rows: &[Arc<Row>]) -> Evaluation {
        let mut at = self.expansion.clone();
        let mut entries = Vec::new();
        for row in rows {
            let own = |&(column, value)| Some((self.columns.binary_search(&column).ok()?, value));
            entries.clear();
            entries.extend(row.entries.iter().filter_map(own));
            let cancelling = ExtraRow {
                entries,
                y: row.y,
                offset: row.offset,
                weight: -row.weight,
                family: None,
            };
            objective.add_row(&mut at, &self.beta, &cancelling);
            entries = cancelling.entries;
        }
        at
    }

    /// Minimises the quadratic model of the rows and columns that a plan fits.
    pub fn project_plan(&self, objective: &dyn Objective, plan: &Plan) -> Projection {
        if plan.separated.is_empty() {
            return self.project(&plan.submodel.columns);
        }
        self.minimise(&self.without(objective, &plan.separated), &plan.submodel.columns)
    }

    /// Minimises the quadratic model with every coefficient outside `columns` at zero.
    pub fn project(&self, columns: &[usize]) -> Projection {
        self.minimise(&self.expansion, columns)
    }

    fn minimise(&self, expansion: &Evaluation, columns: &[usize]) -> Projection {
        let Evaluation { loss, gradient, hessian } = expansion;
        let columns = &self.places(columns);
        let mut shift: Vec<f64> = self.beta.iter().map(|beta| -beta).collect();
        columns.iter().for_each(|&column| shift[column] = 0.0);
        let pull = hessian.times(&shift);
        let mut step: Vec<f64> = columns.iter().map(|&c| -gradient[c] - pull[c]).collect();
        let factor = Cholesky::of(hessian, columns);
        factor.solve(&mut step);
        columns.iter().zip(&step).for_each(|(&column, &step)| shift[column] = step);
        let distance = dot(&shift, &hessian.times(&shift)).max(0.0);
        crate::linalg::add_scaled(&mut step, 1.0, &gather(&self.beta, columns));
        Projection {
            beta: step,
            factor,
            distance,
            loss: loss + dot(gradient, &shift) + distance / 2.0,
        }
    }
}
