//! Sums over the residuals and variances of one fit, for its dispersion, errors and balance.

use serde::{Deserialize, Serialize};

use super::leverage::Leverage;
use super::moments::Weighting;
use super::predictor::Predictor;
use super::remote::Portable;
use super::{Pass, Scratch};
use crate::data::{Block, Sample, Submodel};
use crate::error::Result;
use crate::family::Family;
use crate::kernels::{Lane, TILE, respond};
use crate::linalg::{Cholesky, Matrix, dot};

/// A fit, as the passes here see it.
#[derive(Serialize, Deserialize)]
pub struct Fitted<'a>(Predictor<'a>);

impl Fitted<'_> {
    /// The residual and the variance of one copy of each row, in the first two of `lanes`.
    pub fn per_copy(&self, block: &Block, lanes: &mut [Lane; TILE]) {
        self.0.predict(block, block.offset, lanes);
        let [residual, variance, ..] = lanes;
        respond(block.table.family, block.y, block.trials, residual, variance);
    }
}

/// The copies of a row that has this weight.
pub fn copies(block: &Block, weight: &[f64], row: usize) -> f64 {
    if weight[row] > 0.0 { weight[row] / block.trials[row] } else { 0.0 }
}

/// The sums are those of [`Spread`], in order.
#[derive(Serialize, Deserialize)]
pub struct Dispersion<'a> {
    fitted: Fitted<'a>,
    leverage: Leverage<'a>,
    excluded: Vec<usize>,
}

/// What estimates of the dispersion are made of.
pub struct Spread {
    /// `sum (y - mean)^2`.
    pub squares: f64,
    /// `sum variance (1 - leverage)`, which is the expectation of that at a dispersion of one.
    pub expected: f64,
    /// Pearson's statistic.
    pub pearson: f64,
}

impl Portable for Dispersion<'_> {
    const NAME: &'static str = "dispersion";
}

impl Pass for Dispersion<'_> {
    type Sums = Vec<f64>;

    fn cost(&self) -> usize {
        self.fitted.0.cost() + self.leverage.cost() + 40
    }

    fn size(&self) -> usize {
        3
    }

    fn add(&self, block: &Block, scratch: &mut Scratch, sums: &mut Vec<f64>) {
        self.fitted.per_copy(block, &mut scratch.eta);
        let weight = block.weight_without(&self.excluded, &mut scratch.variance[0]);
        let [residual, variance, form, _] = &mut scratch.eta;
        self.leverage.compute(block, &mut scratch.spare, form);
        for row in (0..block.filled).filter(|&row| weight[row] > 0.0) {
            let copies = copies(block, weight, row);
            let square = copies * residual[row].powi(2);
            sums[0] += square;
            sums[1] += copies * variance[row] * (1.0 - variance[row] * form[row]);
            sums[2] += square / variance[row];
        }
    }
}

/// For each direction u, `sum w (w + k / 2) (x'u)^4`, where w is the variance.
#[derive(Serialize, Deserialize)]
pub struct FourthMoments<'a> {
    fitted: Fitted<'a>,
    directions: Vec<Predictor<'a>>,
    k: f64,
}

impl Portable for FourthMoments<'_> {
    const NAME: &'static str = "fourth moments";
}

impl Pass for FourthMoments<'_> {
    type Sums = Vec<f64>;

    fn cost(&self) -> usize {
        self.directions.iter().map(|tile| tile.cost() + 4 * TILE).sum()
    }

    fn size(&self) -> usize {
        TILE * self.directions.len()
    }

    fn add(&self, block: &Block, scratch: &mut Scratch, sums: &mut Vec<f64>) {
        self.fitted.per_copy(block, &mut scratch.variance);
        let weights = &mut scratch.variance[1][..block.filled];
        for (row, w) in weights.iter_mut().enumerate() {
            *w *= copies(block, block.weight, row) * (*w + self.k / 2.0);
        }
        for (tile, sums) in self.directions.iter().zip(sums.chunks_mut(TILE)) {
            tile.predict(block, &Lane::ZERO, &mut scratch.eta);
            for (sum, along) in sums.iter_mut().zip(&mut scratch.eta[..tile.models()]) {
                along.iter_mut().for_each(|value| *value = value.powi(4));
                *sum += dot(weights, along);
            }
        }
    }
}

/// The first and second derivatives of the loss in the intercept.
#[derive(Serialize, Deserialize)]
pub struct InterceptScore<'a>(Predictor<'a>);

impl Portable for InterceptScore<'_> {
    const NAME: &'static str = "intercept score";
}

impl Pass for InterceptScore<'_> {
    type Sums = Vec<f64>;

    fn cost(&self) -> usize {
        self.0.cost() + 30
    }

    fn size(&self) -> usize {
        2
    }

    fn add(&self, block: &Block, scratch: &mut Scratch, sums: &mut Vec<f64>) {
        self.0.predict(block, block.offset, &mut scratch.eta);
        let [residual, variance, ..] = &mut scratch.eta;
        respond(block.table.family, block.y, block.weight, residual, variance);
        sums[0] += residual[..block.rows].iter().sum::<f64>();
        sums[1] += variance[..block.rows].iter().sum::<f64>();
    }
}

impl Sample {
    /// The factor of the Hessian at `beta`, which is on all columns, for some columns and rows.
    fn information(&self, full: &Submodel, beta: &[f64], submodel: &Submodel) -> Result<Cholesky> {
        let weighting = Weighting::Variance(Predictor::new(self, &[(full, beta)]));
        Ok(Cholesky::new(&self.gram_of(submodel, weighting)?))
    }

    /// The residuals' spread at `beta`, on the rows of `submodel`, whose columns they determine.
    pub fn spread(&self, beta: &[f64], submodel: &Submodel) -> Result<Spread> {
        let full = Submodel::full(self);
        let sums = self.run(Dispersion {
            fitted: Fitted(Predictor::new(self, &[(&full, beta)])),
            leverage: Leverage::new(&submodel.layout, &self.information(&full, beta, submodel)?),
            excluded: submodel.excluded.clone(),
        })?;
        Ok(Spread { squares: sums[0], expected: sums[1], pearson: sums[2] })
    }

    /// `sum h (w + k / 2) x x'`, with h the leverage on the columns of `submodel`.
    pub fn leverage_moment(&self, beta: &[f64], submodel: &Submodel, k: f64) -> Result<Matrix> {
        let full = Submodel::full(self);
        let leverage = Leverage::new(&submodel.layout, &self.information(&full, beta, submodel)?);
        let fitted = Fitted(Predictor::new(self, &[(&full, beta)]));
        self.gram_of(&full, Weighting::Leverage { fitted, leverage, k })
    }

    /// See [`FourthMoments`]. The directions stand one after the other.
    pub fn fourth_moments(&self, beta: &[f64], directions: &[f64], k: f64) -> Result<Vec<f64>> {
        let full = Submodel::full(self);
        let models: Vec<_> = directions.chunks(self.width()).map(|u| (&full, u)).collect();
        let mut sums = self.run(FourthMoments {
            fitted: Fitted(Predictor::new(self, &[(&full, beta)])),
            directions: models.chunks(TILE).map(|tile| Predictor::new(self, tile)).collect(),
            k,
        })?;
        sums.truncate(models.len());
        Ok(sums)
    }

    /// What to add to the intercept of `beta` so that the means add up to the responses.
    pub fn balance(&self, beta: &[f64]) -> Result<f64> {
        let (full, mut moved) = (Submodel::full(self), beta.to_vec());
        for _ in 0..100 {
            let sums = self.run(InterceptScore(Predictor::new(self, &[(&full, &moved)])))?;
            let newton = -sums[0] / sums[1];
            if self.family() == Family::Poisson {
                return Ok(newton.ln_1p());
            }
            // The curvature changes by at most a factor of e in a unit, so this never overshoots.
            moved[0] += newton.abs().ln_1p().copysign(newton);
            if newton.abs() < 1e-6 {
                break;
            }
        }
        Ok(moved[0] - beta[0])
    }
}
