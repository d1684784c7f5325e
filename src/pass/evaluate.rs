//! The loss with its gradient and Hessian, for many models in one sweep.
//!
//! At averaged coefficients this is the smooth part of every weight criterion, C* included.

use super::predictor::Predictor;
use super::{Aligned, Pass, Scratch};
use crate::data::{Block, Layout, Sample, Submodel};
use crate::error::Result;
use crate::kernels::{BLOCK, Covariates, Fitting, PANEL, TILE, add_gradients, add_grams, respond};
use crate::linalg::{Matrix, gather};
use crate::pass::remote::Portable;
use serde::{Deserialize, Serialize};
use std::borrow::Cow;

/// Roughly the multiply-adds of one row's mean and loss.
const RESPONSE_COST: usize = 24;

/// The most sums of one Hessian with which a panel of them stays in cache.
const LARGEST_PANEL: usize = 1 << 15;
/// Unpacking this many sums is worth another thread.
const SHARED_FROM: usize = 1 << 14;

/// A model, and whether its Hessian is wanted.
#[derive(Clone, Copy)]
pub struct Query<'a> {
    /// Its columns and rows.
    pub submodel: &'a Submodel,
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

/// Whether models with this layout are evaluated in panels. Beside very many dense columns, codes
/// cost too little to matter.
pub fn suits_panels(layout: &Layout) -> bool {
    layout.dense.len() <= 16 * layout.factors.len()
}

/// Roughly the multiply-adds for each row of a query without its Hessian.
pub fn gradient_cost(layout: &Layout) -> usize {
    2 * (layout.dense.len() + 2 * layout.factors.len()) + RESPONSE_COST
}

/// A few queries that share each row: a tile of them, or with factors a panel.
///
/// The sums are the losses, then the gradients by slot, then the Hessians by slot.
#[derive(Serialize, Deserialize)]
pub struct Tile<'a> {
    predictor: Predictor<'a>,
    excluded: Vec<Cow<'a, [usize]>>,
    /// The layout of each model whose Hessian is wanted.
    curved: Vec<Option<Cow<'a, Layout>>>,
    /// Whether those are summed side by side, on the union of their columns.
    side_by_side: bool,
}

impl<'a> Tile<'a> {
    /// The pass for up to `lanes` queries, which is [`TILE`] or [`PANEL`].
    pub fn new(sample: &Sample, queries: &[Query<'a>], lanes: usize) -> Self {
        let models: Vec<_> = queries.iter().map(|query| (query.submodel, query.beta)).collect();
        let predictor = Predictor::with_lanes(sample, &models, lanes);
        let layout =
            |query: &Query<'a>| query.hessian.then_some(Cow::Borrowed(&query.submodel.layout));
        let curved: Vec<_> = queries.iter().map(layout).collect();
        Self {
            side_by_side: lanes == PANEL
                && curved.iter().flatten().count() > 1
                && predictor.layout.gram_size() <= LARGEST_PANEL,
            excluded: queries.iter().map(|query| Cow::from(&query.submodel.excluded)).collect(),
            predictor,
            curved,
        }
    }

    fn curved(&self) -> impl Iterator<Item = &Layout> {
        self.curved.iter().flatten().map(Cow::as_ref)
    }

    fn hessians_start(&self) -> usize {
        self.predictor.lanes * (1 + self.predictor.layout.width)
    }

    /// Adds a tile's gradients from the residuals in `scratch.eta`, and its Hessians from
    /// `scratch.variance`.
    pub fn add_derivatives(&self, block: &Block, scratch: &mut Scratch, sums: &mut [f64]) {
        self.predictor.add_scores(block, &scratch.eta, &mut sums[TILE..]);
        let mut at = self.hessians_start();
        for (layout, variance) in self.curved.iter().zip(&scratch.variance) {
            if let Some(layout) = layout {
                layout.add_gram(block, variance, &mut scratch.spare, &mut sums[at..]);
                at += layout.gram_size();
            }
        }
    }

    fn add_tile(&self, block: &Block, scratch: &mut Scratch, sums: &mut [f64]) {
        self.predictor.predict(block, block.offset, &mut scratch.eta);
        for (k, excluded) in self.excluded.iter().enumerate() {
            let weight = block.weight_without(excluded, &mut scratch.spare[0]);
            let (eta, variance) = (&mut scratch.eta[k], &mut scratch.variance[k]);
            sums[k] += respond(block.table.family, block.y, weight, eta, variance);
        }
        self.add_derivatives(block, scratch, sums);
    }

    fn add_panel(&self, block: &Block, scratch: &mut Scratch, sums: &mut Aligned) {
        let (layout, models) = (&self.predictor.layout, self.predictor.models());
        let mut excluded = [0; BLOCK];
        for (k, rows) in self.excluded.iter().enumerate() {
            rows[block.among(rows)].iter().for_each(|row| excluded[row - block.first] |= 1 << k);
        }
        let weights =
            &mut scratch.wide[0][..if self.curved().next().is_some() { block.rows } else { 0 }];
        let x = Covariates { dense: block.dense(layout), factors: &layout.codes(block) };
        let coefficients = self.predictor.panel();
        let &Block { y, offset, weight, .. } = block;
        let fitting = Fitting { models, x, y, offset, weight, excluded: &excluded, coefficients };
        add_gradients(block.table.family, fitting, weights, &mut sums.0);
        let mut at = self.hessians_start();
        if self.side_by_side {
            return add_grams(models, x, weights, layout.stride(), &mut sums.0[at / PANEL..]);
        }
        for (k, layout) in self.curved.iter().enumerate() {
            if let Some(layout) = layout {
                let variance = &mut scratch.variance[0];
                variance.iter_mut().zip(&*weights).for_each(|(own, wide)| *own = wide.0[k]);
                layout.add_gram(block, variance, &mut scratch.spare, &mut sums[at..]);
                at += layout.gram_size();
            }
        }
    }

    /// Each query's answer.
    pub fn unpack(&self, sums: &[f64]) -> Vec<Evaluation> {
        let Predictor { layout: union, slots, lanes, .. } = &self.predictor;
        let mut hessians = &sums[self.hessians_start()..];
        let answers = self.curved.iter().enumerate().map(|(k, layout)| {
            let hessian = match layout {
                None => Matrix::default(),
                Some(layout) if self.side_by_side => {
                    union.unpack_part(&slots[k], layout.runs(), |place| hessians[place * PANEL + k])
                }
                Some(layout) => {
                    let own;
                    (own, hessians) = hessians.split_at(layout.gram_size());
                    layout.unpack_gram(own)
                }
            };
            let gradient = slots[k].iter().map(|slot| sums[lanes * (1 + slot) + k]).collect();
            Evaluation { loss: sums[k], gradient, hessian }
        });
        answers.collect()
    }
}

impl Portable for Tile<'_> {
    const NAME: &'static str = "tile";
}

impl Pass for Tile<'_> {
    type Sums = Aligned;

    fn cost(&self) -> usize {
        let Predictor { layout, lanes, .. } = &self.predictor;
        let hessians = match self.side_by_side {
            true => 2 * layout.quadratic_cost(),
            false => self.curved().map(Layout::quadratic_cost).sum(),
        };
        let models = if *lanes == PANEL { PANEL } else { self.curved.len() };
        models * gradient_cost(layout) + hessians
    }

    fn size(&self) -> usize {
        self.hessians_start()
            + match self.side_by_side {
                true => PANEL * self.predictor.layout.gram_size(),
                false => self.curved().map(Layout::gram_size).sum(),
            }
    }

    fn add(&self, block: &Block, scratch: &mut Scratch, sums: &mut Aligned) {
        match self.predictor.lanes {
            PANEL => self.add_panel(block, scratch, sums),
            _ => self.add_tile(block, scratch, sums),
        }
    }
}

impl Sample {
    /// Answers the queries in one sweep. Neighbours should share most of their columns.
    pub fn evaluate(&self, queries: &[Query]) -> Result<Vec<Evaluation>> {
        if let Some(risk_sets) = &self.table.risk_sets {
            return risk_sets.evaluate(self, queries);
        }
        // Panels are fullest if those with Hessians and those without go apart.
        let kind =
            |&k: &usize| suits_panels(&queries[k].submodel.layout).then_some(queries[k].hessian);
        let mut order: Vec<usize> = (0..queries.len()).collect();
        order.sort_by_key(kind);
        let mut tiles = Vec::new();
        for alike in order.chunk_by(|a, b| kind(a) == kind(b)) {
            let lanes = if kind(&alike[0]).is_some() { PANEL } else { TILE };
            tiles.extend(
                alike.chunks(lanes).map(|own| Tile::new(self, &gather(queries, own), lanes)),
            );
        }
        let summed: Vec<_> = tiles.iter().zip(self.sweep(&tiles)?).collect();
        let unpack = |(tile, sums): (&Tile, Aligned)| tile.unpack(&sums);
        let answers = match summed.iter().any(|(tile, _)| tile.size() > SHARED_FROM) {
            true => crate::control::map(summed, unpack),
            false => summed.into_iter().map(unpack).collect(),
        };
        let mut evaluations = vec![Evaluation::default(); queries.len()];
        order.iter().zip(answers.into_iter().flatten()).for_each(|(&k, at)| evaluations[k] = at);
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
        let layout = &query.submodel.layout;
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
        let submodel = Submodel::full(self);
        let batches =
            crate::control::try_map(betas.chunks(256 * self.width()).collect(), |betas| {
                let queries = betas.chunks(self.width()).map(|beta| Query {
                    submodel: &submodel,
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
        Ok(self
            .evaluate(&[Query { submodel: &Submodel::full(self), beta, hessian: true }])?
            .remove(0))
    }
}
