//! The loss with its gradient and Hessian, for many models in one sweep.
//!
//! At averaged coefficients this is the smooth part of every weight criterion, C* included.

use super::predictor::Predictor;
use super::{Pass, Scratch};
use crate::design::{Block, Layout, Sample, Shape};
use crate::error::Result;
use crate::kernels::{TILE, respond};
use crate::linalg::Matrix;
use crate::pass::remote::Kind;
use serde::{Deserialize, Serialize};
use std::borrow::Cow;

/// Roughly the multiply-adds of one row's mean and loss.
const RESPONSE_COST: usize = 24;

/// A model, and whether its Hessian is wanted.
pub struct Query<'a> {
    /// Its columns and rows.
    pub shape: &'a Shape,
    /// Its coefficients.
    pub beta: &'a [f64],
    /// Whether to sum the Hessian.
    pub hessian: bool,
}

/// The answer to a [`Query`].
#[derive(Clone, Default)]
pub struct Evaluation {
    /// The loss.
    pub loss: f64,
    /// Its gradient.
    pub gradient: Vec<f64>,
    /// Its Hessian, or an empty matrix.
    pub hessian: Matrix,
}

/// Roughly the multiply-adds for each row of a query without its Hessian.
pub fn gradient_cost(layout: &Layout) -> usize {
    2 * layout.linear_cost() + RESPONSE_COST
}

/// The sums are the losses, then the gradients by slot, then the Hessians by slot.
#[derive(Serialize, Deserialize)]
pub struct Tile<'a> {
    predictor: Predictor<'a>,
    excluded: Vec<Cow<'a, [usize]>>,
    /// The layout of each model whose Hessian is wanted.
    curved: Vec<Option<Cow<'a, Layout>>>,
}

impl<'a> Tile<'a> {
    /// The pass for up to [`TILE`] queries.
    pub fn new(sample: &Sample, queries: &[Query<'a>]) -> Self {
        let models: Vec<_> = queries.iter().map(|query| (query.shape, query.beta)).collect();
        Self {
            predictor: Predictor::new(sample, &models),
            excluded: queries.iter().map(|query| Cow::from(&query.shape.excluded)).collect(),
            curved: queries
                .iter()
                .map(|query| query.hessian.then_some(Cow::Borrowed(&query.shape.layout)))
                .collect(),
        }
    }

    fn curved(&self) -> impl Iterator<Item = &Layout> {
        self.curved.iter().flatten().map(Cow::as_ref)
    }

    fn hessians_start(&self) -> usize {
        TILE * (1 + self.predictor.layout.width)
    }

    /// Adds the gradients from the residuals in `scratch.eta`, and the Hessians from `scratch.variance`.
    pub fn add_derivatives(&self, block: &Block, scratch: &mut Scratch, sums: &mut [f64]) {
        self.predictor.add_scores(block, &scratch.eta, &mut sums[TILE..]);
        let mut at = self.hessians_start();
        for (layout, variance) in self.curved.iter().zip(&scratch.variance) {
            if let Some(layout) = layout {
                layout.add_gram(block, variance, &mut scratch.spare, &mut sums[at..]);
                at += layout.width.pow(2);
            }
        }
    }

    /// Each query's answer.
    pub fn unpack(&self, sums: &[f64]) -> impl Iterator<Item = Evaluation> {
        let mut hessians = &sums[self.hessians_start()..];
        self.curved.iter().enumerate().map(move |(k, layout)| {
            let gradient =
                self.predictor.slots[k].iter().map(|slot| sums[TILE * (1 + slot) + k]).collect();
            let mut hessian = Matrix::default();
            if let Some(layout) = layout {
                hessian = layout.unpack_gram(hessians);
                hessians = &hessians[layout.width.pow(2)..];
            }
            Evaluation { loss: sums[k], gradient, hessian }
        })
    }
}

impl Pass for Tile<'_> {
    const KIND: Kind = Kind::Tile;
    type Sums = Vec<f64>;

    fn cost(&self) -> usize {
        let hessians: usize = self.curved().map(Layout::quadratic_cost).sum();
        2 * self.predictor.cost() + self.curved.len() * RESPONSE_COST + hessians
    }

    fn size(&self) -> usize {
        self.hessians_start() + self.curved().map(|layout| layout.width.pow(2)).sum::<usize>()
    }

    fn add(&self, block: &Block, scratch: &mut Scratch, sums: &mut Vec<f64>) {
        self.predictor.predict(block, block.offset, &mut scratch.eta);
        for (k, excluded) in self.excluded.iter().enumerate() {
            let weight = block.weight_without(excluded, &mut scratch.spare[0]);
            sums[k] += respond(
                block.table.family,
                block.y,
                weight,
                &mut scratch.eta[k],
                &mut scratch.variance[k],
            );
        }
        self.add_derivatives(block, scratch, sums);
    }
}

impl Sample {
    /// Answers the queries in one sweep. Neighbours should share most of their columns.
    pub fn evaluate(&self, queries: &[Query]) -> Result<Vec<Evaluation>> {
        if let Some(risk_sets) = &self.table.risk_sets {
            return risk_sets.evaluate(self, queries);
        }
        let tiles: Vec<Tile> =
            queries.chunks(TILE).map(|queries| Tile::new(self, queries)).collect();
        let sums = self.sweep(&tiles)?;
        let mut evaluations: Vec<_> =
            tiles.iter().zip(&sums).flat_map(|(tile, sums)| tile.unpack(sums)).collect();
        if !self.table.noise.is_empty() {
            let total = self.weight.iter().sum();
            queries
                .iter()
                .zip(&mut evaluations)
                .for_each(|(query, at)| self.remove_noise(query, total, at));
        }
        Ok(evaluations)
    }

    /// Corrected least squares: takes off what measurement errors add to the expected loss.
    fn remove_noise(&self, query: &Query, total: f64, at: &mut Evaluation) {
        let layout = &query.shape.layout;
        let position =
            |stored| layout.slots.iter().position(|&slot| layout.dense.get(slot) == Some(&stored));
        for &(a, b, covariance) in &self.table.noise {
            let (Some(a), Some(b)) = (position(a), position(b)) else { continue };
            at.loss -= total * covariance * query.beta[a] * query.beta[b] / 2.0;
            at.gradient[a] -= total * covariance * query.beta[b];
            if query.hessian {
                at.hessian[a][b] -= total * covariance;
            }
        }
    }

    /// The loss at each of several coefficient vectors for every column in view.
    pub fn losses(&self, betas: &[f64]) -> Result<Vec<f64>> {
        let shape = Shape::full(self);
        let batches =
            crate::control::try_map(betas.chunks(256 * self.width()).collect(), |betas| {
                let queries = betas.chunks(self.width()).map(|beta| Query {
                    shape: &shape,
                    beta,
                    hessian: false,
                });
                Ok(self
                    .evaluate(&queries.collect::<Vec<_>>())?
                    .iter()
                    .map(|at| at.loss)
                    .collect::<Vec<_>>())
            })?;
        Ok(batches.concat())
    }

    /// The loss, gradient and Hessian at coefficients for every column in view.
    pub fn expand(&self, beta: &[f64]) -> Result<Evaluation> {
        Ok(self.evaluate(&[Query { shape: &Shape::full(self), beta, hessian: true }])?.remove(0))
    }
}
