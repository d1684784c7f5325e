//! The loss with its gradient and Hessian, for many models in one sweep.
//!
//! At averaged coefficients this is the smooth part of every weight criterion, C* included.

use super::predictor::Predictor;
use super::{Aligned, Pass, Scratch};
use crate::data::{Block, Layout, Sample, Submodel};
use crate::error::Result;
use crate::family::Family;
use crate::kernels::{BLOCK, Covariates, Fitting, PANEL, TILE, add_grams};
use crate::linalg::{Matrix, Sparse, add_sparse, gather, sparse_dot};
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
    /// The GLM's family with a parameter of this model's own, if it has one.
    pub family: Option<Family>,
}

impl<'a> Query<'a> {
    /// A query in the objective's own family.
    pub fn new(submodel: &'a Submodel, beta: &'a [f64], hessian: bool) -> Self {
        Self { submodel, beta, hessian, family: None }
    }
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

impl Evaluation {
    /// Adds one row's terms at `beta`. A negative weight takes the row out.
    pub fn add_row(&mut self, family: Family, beta: &[f64], row: &ExtraRow) {
        let eta = row.offset + sparse_dot(&row.entries, beta);
        let terms =
            row.family.unwrap_or(family).terms_of_row(eta, row.y).map(|term| term * row.weight);
        self.loss += terms.loss;
        add_sparse(&mut self.gradient, terms.score, &row.entries);
        if self.hessian.size > 0 {
            self.hessian.add_outer(terms.curvature, &row.entries);
        }
    }
}

/// A row that counts beside a sample's, or with a negative weight cancels one of them.
#[derive(Default)]
pub struct ExtraRow {
    /// Its non-zero values, by position among the model's coefficients.
    pub entries: Sparse,
    /// Its response.
    pub y: f64,
    /// Its offset.
    pub offset: f64,
    /// Its weight.
    pub weight: f64,
    /// Its family, if that is not the objective's.
    pub family: Option<Family>,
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
    /// Each query's. Those of a panel are the same.
    families: Vec<Family>,
    predictor: Predictor<'a>,
    excluded: Vec<Cow<'a, [usize]>>,
    /// The layout of each model whose Hessian is wanted.
    curved: Vec<Option<Cow<'a, Layout>>>,
    /// Whether those are summed side by side, on the union of their columns.
    side_by_side: bool,
}

impl<'a> Tile<'a> {
    /// The pass for up to `lanes` queries, which is [`TILE`] or [`PANEL`].
    pub fn new(sample: &Sample, family: Family, queries: &[Query<'a>], lanes: usize) -> Self {
        let models: Vec<_> = queries.iter().map(|query| (query.submodel, query.beta)).collect();
        let predictor = Predictor::with_lanes(sample, &models, lanes);
        let layout =
            |query: &Query<'a>| query.hessian.then_some(Cow::Borrowed(&query.submodel.layout));
        let curved: Vec<_> = queries.iter().map(layout).collect();
        Self {
            families: queries.iter().map(|query| query.family.unwrap_or(family)).collect(),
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

    /// Adds a tile's gradients from the scores in `scratch.eta`, and its Hessians from
    /// `scratch.weights`.
    pub fn add_derivatives(&self, block: &Block, scratch: &mut Scratch, sums: &mut [f64]) {
        self.predictor.add_scores(block, &scratch.eta, &mut sums[TILE..]);
        let mut at = self.hessians_start();
        for (layout, curvature) in self.curved.iter().zip(&scratch.weights) {
            if let Some(layout) = layout {
                layout.add_gram(block, curvature, &mut scratch.spare, &mut sums[at..]);
                at += layout.gram_size();
            }
        }
    }

    fn add_tile(&self, block: &Block, scratch: &mut Scratch, sums: &mut [f64]) {
        self.predictor.predict(block, block.offset, &mut scratch.eta);
        for (k, excluded) in self.excluded.iter().enumerate() {
            let weight = block.weight_without(excluded, &mut scratch.spare[0]);
            sums[k] += self.families[k].differentiate(
                block.y,
                weight,
                &mut scratch.eta[k],
                &mut scratch.weights[k],
            );
        }
        self.add_derivatives(block, scratch, sums);
    }

    fn add_panel(&self, block: &Block, scratch: &mut Scratch, sums: &mut Aligned) {
        let layout = &self.predictor.layout;
        let models = self.predictor.models();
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
        self.families[0].add_gradients(fitting, weights, &mut sums.0);
        let mut at = self.hessians_start();
        if self.side_by_side {
            return add_grams(models, x, weights, layout.stride(), &mut sums.0[at / PANEL..]);
        }
        for (k, layout) in self.curved.iter().enumerate() {
            if let Some(layout) = layout {
                let curvature = &mut scratch.weights[0];
                curvature.iter_mut().zip(&*weights).for_each(|(own, wide)| *own = wide.0[k]);
                layout.add_gram(block, curvature, &mut scratch.spare, &mut sums[at..]);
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
    /// Answers the queries of a GLM in one sweep. Neighbours should share most of their columns.
    pub fn evaluate(&self, family: Family, queries: &[Query]) -> Result<Vec<Evaluation>> {
        // Panels are fullest if those with Hessians and those without go apart.
        let kind = |&k: &usize| {
            let Query { submodel, hessian, family, .. } = queries[k];
            (suits_panels(&submodel.layout) && family.is_none()).then_some(hessian)
        };
        let mut order: Vec<usize> = (0..queries.len()).collect();
        order.sort_by_key(kind);
        let mut tiles = Vec::new();
        for alike in order.chunk_by(|a, b| kind(a) == kind(b)) {
            let lanes = if kind(&alike[0]).is_some() { PANEL } else { TILE };
            tiles.extend(
                alike
                    .chunks(lanes)
                    .map(|own| Tile::new(self, family, &gather(queries, own), lanes)),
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
        Ok(evaluations)
    }
}
