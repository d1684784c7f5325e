//! What is minimised: the loss of a GLM, of least squares, or of Cox's model.
//!
//! The solvers put the same queries to every [`Objective`]. Its provided methods are right for any
//! GLM, so a new family needs no objective of its own. The others override what differs:
//!
//! - [`LogLinear`], Poisson regression, for the closed forms that its totals allow;
//! - [`Conditional`], the same given the totals of a fixed effect's levels;
//! - [`LeastSquares`], which is quadratic, and can be corrected for measurement error;
//! - [`Cox`], whose partial likelihood is no sum over rows.

mod conditional;
pub mod cox;
mod least_squares;
mod log_linear;
mod merged;
mod regression;
mod screen;

pub use conditional::Conditional;
pub use cox::Cox;
pub use least_squares::{ErrorCovariance, LeastSquares};
pub use log_linear::LogLinear;
pub use merged::Merged;
pub use regression::Regression;
pub use screen::Statistic;

use crate::data::{Row, Sample, Submodel};
use crate::error::Result;
use crate::family::Family;
use crate::linalg::Matrix;
use crate::pass::evaluate::{Evaluation, ExtraRow, Query};
use crate::pass::moments::Weighting;
use crate::pass::predictor::Fitted;
use crate::pass::residuals::{ClusterScores, Clusters};
use crate::pass::totals::{Asked, Totals};

/// A loss of the coefficients, on any sample.
pub trait Objective: Send + Sync {
    /// The distribution of one row, for the rows that solvers handle one at a time.
    fn family(&self) -> Family;

    /// Answers the queries. Neighbours should share most of their columns.
    fn evaluate(&self, sample: &Sample, queries: &[Query]) -> Result<Vec<Evaluation>> {
        sample.evaluate(self.family(), queries)
    }

    /// Whether a quadratic model of the loss is exact, so that one Newton step solves any fit.
    fn is_quadratic(&self) -> bool {
        false
    }

    /// Whether a level's effect is the log of its events over those expected without the effect.
    fn fits_level_totals(&self) -> bool {
        false
    }

    // What fits start from.

    /// The sums that involve no coefficient. `for_fitting` asks for any that would speed up fits.
    fn totals(&self, sample: &Sample, _for_fitting: bool) -> Result<Totals> {
        sample.totals(self.family(), Asked::default())
    }

    /// The sample with its equal rows merged, if that changes no fit, and what to add to its loss.
    ///
    /// A GLM's loss is linear in the response, so rows with one linear predictor can be averaged.
    fn merge_equal_rows(&self, sample: &Sample) -> Option<(Sample, f64)> {
        if sample.table.offset.is_some() {
            return None;
        }
        Some((sample.distinct_rows()?.merge(sample, None), 0.0))
    }

    /// The coefficient of the intercept-only fit, or a start for it. It is not finite if no
    /// intercept fits.
    fn null_intercept(&self, totals: &Totals) -> f64 {
        let all = totals.all;
        self.family().link(all.response / all.weight) - all.offset / all.weight
    }

    /// The loss at that intercept, if it is the fit and not only a start.
    fn null_loss(&self, sample: &Sample, totals: &Totals) -> Result<Option<f64>> {
        if sample.table.offset.is_some() {
            return Ok(None);
        }
        loss_of_intercept(self, sample, totals).map(Some)
    }

    /// About the information on the intercept in that fit.
    fn null_information(&self, totals: &Totals) -> f64 {
        let family = self.family();
        let mean = totals.all.response / totals.all.weight;
        totals.all.weight * family.terms_of_row(family.link(mean), mean).variance
    }

    /// What to add to the intercept of a start that a quadratic model gives, at the squared
    /// `distance` from that model's centre.
    fn start_correction(&self, _totals: &Totals, _distance: f64) -> f64 {
        0.0
    }

    /// The change in the intercept that makes its score zero, if Newton's `step` tells it.
    fn exact_intercept_step(&self, _step: f64) -> Option<f64> {
        None
    }

    /// Each term's score statistic against the intercept-only fit, per observation and in units of
    /// that fit's dispersion.
    fn screen(&self, sample: &Sample, intercept: f64) -> Result<Vec<Statistic>> {
        screen::by_marginals(self, sample, intercept)
    }

    // Whether a fit exists.

    /// Cross-products whose rank is that of the Hessian, unless the plain ones are such.
    fn identifying_gram(&self, _sample: &Sample) -> Result<Option<Matrix>> {
        Ok(None)
    }

    /// Where a baseline is profiled out, its part of each row's linear predictor in one fit.
    fn log_exposures(
        &self,
        _sample: &Sample,
        _submodel: &Submodel,
        _beta: &[f64],
    ) -> Result<Option<Vec<f64>>> {
        Ok(None)
    }

    /// Adds one row to a quadratic model of the loss at `beta`, as far as that can be done.
    fn add_row(&self, at: &mut Evaluation, beta: &[f64], row: &ExtraRow) {
        at.add_row(self.family(), beta, row);
    }

    /// What the `separated` rows add to the loss of the `others`, whose fit was completed to `beta`
    /// on all columns. Coefficients that the loss ignores may be reset.
    fn loss_of_separated(
        &self,
        _sample: &Sample,
        others: Query,
        separated: &mut dyn Iterator<Item = &Row>,
        beta: &mut [f64],
    ) -> Result<f64> {
        let family = others.family.unwrap_or(self.family());
        let loss =
            |row: &Row| row.weight * family.terms_of_row(row.offset + row.dot(beta), row.y).loss;
        Ok(separated.map(loss).sum())
    }

    /// The columns along which a fit has run off though no row of it was found to be separated.
    fn runaways(&self, _sample: &Sample, _ended: Ended) -> Result<Vec<usize>> {
        Ok(Vec::new())
    }

    // Sandwich errors. Here `beta` has every column in view.

    /// The cross-products of the scores of all rows but `excluded`, which are in order.
    fn meat(&self, sample: &Sample, beta: &[f64], excluded: Vec<usize>) -> Result<Matrix> {
        glm_meat(self.family(), sample, beta, excluded)
    }

    /// For each cluster and then each column, the sum of its rows' scores.
    fn cluster_scores(
        &self,
        sample: &Sample,
        beta: &[f64],
        clusters: Clusters,
    ) -> Result<Vec<f64>> {
        glm_cluster_scores(self.family(), sample, beta, clusters)
    }
}

/// Where Newton's method left a fit.
pub struct Ended<'a> {
    /// Its columns and rows.
    pub submodel: &'a Submodel,
    /// The last point that lowered the loss.
    pub accepted: &'a [f64],
    /// Its solution, if it converged.
    pub solution: Option<&'a [f64]>,
    /// See [`Objective::identifying_gram`].
    pub identifying_gram: &'a Matrix,
}

/// The GLM of any family.
pub struct Glm(pub Family);

impl Objective for Glm {
    fn family(&self) -> Family {
        self.0
    }

    fn totals(&self, sample: &Sample, _: bool) -> Result<Totals> {
        let totals = sample.totals(self.0, Asked::default())?;
        // A family cannot tell from a response of zero how large that row's loss is.
        let magnitude = totals.magnitude.max(sample.event_size * totals.all.weight);
        Ok(Totals { magnitude, ..totals })
    }
}

/// The loss at [`Objective::null_intercept`], by a pass.
fn loss_of_intercept<O: Objective + ?Sized>(
    objective: &O,
    sample: &Sample,
    totals: &Totals,
) -> Result<f64> {
    let submodel = &Submodel::new(sample, vec![0], Vec::new());
    let beta = &[objective.null_intercept(totals)];
    Ok(objective.evaluate(sample, &[Query::new(submodel, beta, false)])?[0].loss)
}

fn glm_meat(family: Family, sample: &Sample, beta: &[f64], excluded: Vec<usize>) -> Result<Matrix> {
    let full = Submodel::full(sample);
    sample.gram(Weighting::SquaredScore(Fitted::new(sample, family, &full, beta)), excluded)
}

fn glm_cluster_scores(
    family: Family,
    sample: &Sample,
    beta: &[f64],
    clusters: Clusters,
) -> Result<Vec<f64>> {
    let full = Submodel::full(sample);
    let fitted = Fitted::new(sample, family, &full, beta);
    let sums = sample.run_in_memory(ClusterScores { fitted, layout: &full.layout, clusters })?;
    Ok(full.layout.by_column(&sums))
}
