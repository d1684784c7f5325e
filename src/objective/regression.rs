//! A sample with the objective that is minimised on it, and what follows from one of its fits.

use std::sync::Arc;

use super::Objective;
use crate::control::{runs, try_map};
use crate::data::{Sample, Submodel};
use crate::error::Result;
use crate::family::Family;
use crate::kernels::TILE;
use crate::linalg::{Cholesky, Matrix};
use crate::pass::evaluate::{Evaluation, Query};
use crate::pass::leverage::Leverage;
use crate::pass::moments::Weighting;
use crate::pass::predictor::{Fitted, Predictor};
use crate::pass::residuals::{Dispersion, FourthMoments, InterceptScore, OfEachRow, Spread};

/// Coefficient vectors whose losses one sweep finds. More would only take more memory.
const LOSSES_IN_SWEEP: usize = 256;
/// Steps of the intercept alone converge quadratically, so after one this short nothing is left.
const BALANCED: f64 = 1e-6;
/// Far more steps than any balance needs.
const MOST_BALANCING_STEPS: usize = 100;

/// See the module. In its methods, `beta` has every column in view.
#[derive(Clone)]
pub struct Regression {
    /// The rows and columns.
    pub sample: Sample,
    /// The loss.
    pub objective: Arc<dyn Objective>,
}

impl Regression {
    /// The same objective on another sample.
    pub fn on(&self, sample: Sample) -> Self {
        Self { sample, objective: self.objective.clone() }
    }

    /// See [`Objective::family`].
    pub fn family(&self) -> Family {
        self.objective.family()
    }

    /// See [`Objective::evaluate`].
    pub fn evaluate(&self, queries: &[Query]) -> Result<Vec<Evaluation>> {
        self.objective.evaluate(&self.sample, queries)
    }

    /// The loss of all rows but `excluded`, its gradient, and if asked its Hessian.
    pub fn expand(&self, beta: &[f64], excluded: Vec<usize>, hessian: bool) -> Result<Evaluation> {
        let submodel = &Submodel { excluded, ..Submodel::full(&self.sample) };
        Ok(self.evaluate(&[Query::new(submodel, beta, hessian)])?.remove(0))
    }

    /// The loss at each of several coefficient vectors, which stand one after the other. Each may
    /// have a parameter of its own for the family.
    pub fn losses(&self, betas: &[f64], parameters: Option<&[f64]>) -> Result<Vec<f64>> {
        let submodel = &Submodel::full(&self.sample);
        let width = self.sample.width();
        let query = |k: usize| Query {
            family: parameters.map(|own| self.family().with_parameter(own[k])),
            ..Query::new(submodel, &betas[k * width..][..width], false)
        };
        let batches = try_map(runs(betas.len() / width, LOSSES_IN_SWEEP, |_| 1), |batch| {
            let evaluations = self.evaluate(&Vec::from_iter(batch.map(query)))?;
            Ok(Vec::from_iter(evaluations.iter().map(|at| at.loss)))
        })?;
        Ok(batches.concat())
    }

    fn fitted<'a>(&self, full: &'a Submodel, beta: &[f64]) -> Fitted<'a> {
        Fitted::new(&self.sample, self.family(), full, beta)
    }

    /// The rows' forms in the inverse of a fit's information on the columns and rows of `submodel`.
    fn leverage<'a>(&self, fitted: &Fitted, submodel: &'a Submodel) -> Result<Leverage<'a>> {
        let information = self.sample.gram_of(submodel, Weighting::Variance(fitted.clone()))?;
        Ok(Leverage::new(&submodel.layout, &Cholesky::new(&information)))
    }

    /// The spread of the scores on the rows of `submodel`, whose columns those rows determine.
    pub fn spread(&self, beta: &[f64], submodel: &Submodel) -> Result<Spread> {
        let full = Submodel::full(&self.sample);
        let fitted = self.fitted(&full, beta);
        let leverage = self.leverage(&fitted, submodel)?;
        self.sample.run(Dispersion { fitted, leverage, excluded: submodel.excluded.clone() })
    }

    /// `sum h (w + k / 2) x x'`, with w the variance and h the leverage in `submodel`.
    pub fn leverage_moment(&self, beta: &[f64], submodel: &Submodel, k: f64) -> Result<Matrix> {
        let full = Submodel::full(&self.sample);
        let fitted = self.fitted(&full, beta);
        let leverage = self.leverage(&fitted, submodel)?;
        self.sample.gram_of(&full, Weighting::Leverage { fitted, leverage, k })
    }

    /// See [`FourthMoments`]. The directions stand one after the other.
    pub fn fourth_moments(&self, beta: &[f64], directions: &[f64], k: f64) -> Result<Vec<f64>> {
        let sample = &self.sample;
        let full = Submodel::full(sample);
        let models: Vec<_> = directions.chunks(sample.width()).map(|u| (&full, u)).collect();
        let mut sums = sample.run(FourthMoments {
            fitted: self.fitted(&full, beta),
            directions: models.chunks(TILE).map(|tile| Predictor::new(sample, tile)).collect(),
            k,
        })?;
        sums.truncate(models.len());
        Ok(sums)
    }

    /// What the model expects of the scores' cross-products, over all rows but `excluded`.
    pub fn expected_meat(&self, beta: &[f64], excluded: Vec<usize>) -> Result<Matrix> {
        let full = Submodel::full(&self.sample);
        self.sample.gram(Weighting::ExpectedSquare(self.fitted(&full, beta)), excluded)
    }

    /// See [`OfEachRow::Score`].
    pub fn row_scores(&self, beta: &[f64]) -> Result<Vec<f64>> {
        let full = Submodel::full(&self.sample);
        Ok(self.sample.run(OfEachRow::Score(self.fitted(&full, beta)))?.0)
    }

    /// See [`OfEachRow::Variance`].
    pub fn row_variances(&self, beta: &[f64]) -> Result<Vec<f64>> {
        let full = Submodel::full(&self.sample);
        Ok(self.sample.run(OfEachRow::Variance(self.fitted(&full, beta)))?.0)
    }

    /// What to add to the intercept so that its score is zero. Under a canonical link the means
    /// then add up to the responses. The rows `excluded` do not count.
    pub fn balance(&self, beta: &[f64], excluded: &[usize]) -> Result<f64> {
        let full = Submodel::full(&self.sample);
        let mut moved = beta.to_vec();
        for _ in 0..MOST_BALANCING_STEPS {
            let sums =
                self.sample.run(InterceptScore(self.fitted(&full, &moved), excluded.to_vec()))?;
            if sums[1] == 0.0 {
                break;
            }
            let step = -sums[0] / sums[1];
            if let Some(exact) = self.objective.exact_intercept_step(step) {
                return Ok(exact);
            }
            // The curvature changes by at most a factor of e in a unit, so this never overshoots.
            moved[0] += step.abs().ln_1p().copysign(step);
            if step.abs() < BALANCED {
                break;
            }
        }
        Ok(moved[0] - beta[0])
    }
}
