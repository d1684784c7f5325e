//! The loss with its gradient and Hessian, for many models in one sweep.
//!
//! At averaged coefficients this is the smooth part of every weight criterion, C* included.

use super::predictor::Predictor;
use super::{Pass, Scratch};
use crate::design::{Block, Layout, Sample, Shape};
use crate::error::Result;
use crate::kernels::{TILE, respond};
use crate::linalg::Matrix;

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
struct Tile<'a> {
    queries: &'a [Query<'a>],
    predictor: Predictor<'a>,
}

impl Tile<'_> {
    fn curved(&self) -> impl Iterator<Item = &Layout> {
        self.queries.iter().filter(|query| query.hessian).map(|query| &query.shape.layout)
    }

    fn hessians_start(&self) -> usize {
        TILE * (1 + self.predictor.layout.width)
    }

    fn unpack(&self, sums: &[f64], out: &mut Vec<Evaluation>) {
        let mut hessians = &sums[self.hessians_start()..];
        for (k, query) in self.queries.iter().enumerate() {
            let gradient =
                self.predictor.slots[k].iter().map(|slot| sums[TILE * (1 + slot) + k]).collect();
            let mut hessian = Matrix::default();
            if query.hessian {
                hessian = query.shape.layout.unpack_gram(hessians);
                hessians = &hessians[query.shape.layout.width.pow(2)..];
            }
            out.push(Evaluation { loss: sums[k], gradient, hessian });
        }
    }
}

impl Pass for Tile<'_> {
    type Sums = Vec<f64>;

    fn cost(&self) -> usize {
        let hessians: usize = self.curved().map(Layout::quadratic_cost).sum();
        2 * self.predictor.cost() + self.queries.len() * RESPONSE_COST + hessians
    }

    fn size(&self) -> usize {
        self.hessians_start() + self.curved().map(|layout| layout.width.pow(2)).sum::<usize>()
    }

    fn start(&self) -> Vec<f64> {
        vec![0.0; self.size()]
    }

    fn add(&self, block: &Block, scratch: &mut Scratch, sums: &mut Vec<f64>) {
        let Scratch { eta, variance, spare } = scratch;
        self.predictor.predict(block, block.offset, eta);
        let mut at = self.hessians_start();
        for (k, query) in self.queries.iter().enumerate() {
            let weight = block.weight_without(&query.shape.excluded, &mut spare[0]);
            sums[k] += respond(block.table.family, block.y, weight, &mut eta[k], &mut variance[k]);
            if query.hessian {
                query.shape.layout.add_gram(block, &variance[k], spare, &mut sums[at..]);
                at += query.shape.layout.width.pow(2);
            }
        }
        self.predictor.add_scores(block, eta, &mut sums[TILE..]);
    }
}

impl Sample {
    /// Answers the queries in one sweep. Neighbours should share most of their columns.
    pub fn evaluate(&self, queries: &[Query]) -> Result<Vec<Evaluation>> {
        let tile = |queries| {
            let queries: &[Query] = queries;
            let models: [_; TILE] = std::array::from_fn(|k| {
                let query = &queries[k.min(queries.len() - 1)];
                (query.shape, query.beta)
            });
            Tile { queries, predictor: Predictor::new(self, &models[..queries.len()]) }
        };
        let tiles: Vec<Tile> = queries.chunks(TILE).map(tile).collect();
        let mut evaluations = Vec::with_capacity(queries.len());
        for (tile, sums) in tiles.iter().zip(self.sweep(&tiles)?) {
            tile.unpack(&sums, &mut evaluations);
        }
        Ok(evaluations)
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
