//! Passes over the left-out linear predictors that one Newton step gives, without their offsets.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::ranking::{Ranked, Ranking};
use crate::design::Block;
use crate::family::Family;
use crate::fit::{Engine, Fit};
use crate::kernels::{BLOCK, Columns, Lane, dots, gram, respond};
use crate::linalg::{add_scaled, dot};
use crate::pass::leverage::Leverage;
use crate::pass::predictor::Predictor;
use crate::pass::remote::Kind;
use crate::pass::{Pass, Scratch, scramble};

/// One Newton step says nothing of a row whose leverage is closer to one than this.
pub const LEAST_REMAINDER: f64 = 1e-4;

/// The change in a row's linear predictor after one Newton step without it.
pub fn one_step(form: f64, residual: f64, variance: f64) -> f64 {
    form * residual / (1.0 - variance * form).max(LEAST_REMAINDER)
}

/// Computes one fit's values.
#[derive(Serialize, Deserialize)]
pub struct Stepper<'a> {
    predictor: Predictor<'a>,
    leverage: Leverage<'a>,
    separated: Vec<usize>,
}

impl<'a> Stepper<'a> {
    /// `None` if the fit failed. It must have a Hessian of its own.
    pub fn new(engine: &Engine, fit: &'a Fit) -> Option<Self> {
        let shape = &*fit.plan.shape;
        Some(Self {
            leverage: Leverage::new(&shape.layout, fit.factor()?),
            predictor: Predictor::new(&engine.original, &[(shape, &fit.problem.beta)]),
            separated: engine.original_rows(shape.excluded.clone()),
        })
    }

    fn cost(&self) -> usize {
        self.predictor.cost() + self.leverage.cost() + 60
    }

    /// Fills `scratch.eta` with each row's value, and one copy's residual, variance and `x' H^-1 x`.
    fn compute(&self, block: &Block, scratch: &mut Scratch) {
        self.predictor.predict(block, &Lane::ZERO, &mut scratch.eta);
        let [eta, residual, variance, form] = &mut scratch.eta;
        self.leverage.compute(block, &mut scratch.spare, form);
        for ((sum, eta), offset) in residual.iter_mut().zip(eta.iter()).zip(block.offset) {
            *sum = eta + offset;
        }
        respond(block.table.family, block.y, block.trials, residual, variance);
        // A separated row has no step: it needs a fit of its own.
        self.separated[block.among(&self.separated)]
            .iter()
            .for_each(|row| form[row - block.first] = 0.0);
        crate::kernels::vectorised(|| {
            for row in 0..BLOCK {
                eta[row] += one_step(form[row], residual[row], variance[row]);
            }
        });
    }
}

/// Ranks the rows by how much one step may miss of them in any of some fits.
#[derive(Serialize, Deserialize)]
pub struct Influence<'a> {
    /// The fits.
    pub steppers: Vec<Stepper<'a>>,
    /// The rows to list.
    pub limit: usize,
    /// The unit in which the loss is measured.
    pub unit: f64,
}

impl Pass for Influence<'_> {
    const KIND: Kind = Kind::Influence;
    type Sums = Ranking;

    fn cost(&self) -> usize {
        self.steppers.iter().map(Stepper::cost).sum()
    }

    fn add(&self, block: &Block, scratch: &mut Scratch, sums: &mut Ranking) {
        let mut worst = [[0.0f64; 3]; BLOCK];
        for stepper in &self.steppers {
            stepper.compute(block, scratch);
            let [_, residual, variance, form] = &scratch.eta;
            for (row, worst) in worst[..block.filled].iter_mut().enumerate() {
                let own = [
                    (residual[row] / self.unit).abs().powi(3) + (variance[row] / self.unit).powi(2),
                    form[row] * self.unit,
                    variance[row] * form[row],
                ];
                *worst = std::array::from_fn(|k| worst[k].max(own[k]));
            }
        }
        // For Gaussian data one step is exact, unless the row alone determines some direction.
        let exact = block.table.family == Family::Gaussian;
        for (row, &[size, form, leverage]) in worst[..block.filled].iter().enumerate() {
            if block.weight[row] > 0.0 && (!exact || leverage > 0.99) {
                let (size, index) =
                    (size * block.weight[row] / block.trials[row], block.first + row);
                let ranked = Ranked::new(index, size, form, scramble(index as u64));
                sums.offer(if leverage > 0.2 || size * form * form > 3e-3 {
                    ranked.certain()
                } else {
                    ranked
                });
            }
        }
        sums.prune(self.limit);
    }
}

/// A weighted sum of some fits' values, corrected on a few rows.
#[derive(Serialize, Deserialize)]
pub struct Mixture<'a> {
    /// The fits.
    pub steppers: Vec<Stepper<'a>>,
    /// Their weights.
    pub weights: Vec<f64>,
    /// The corrected rows, in order.
    pub rows: Vec<usize>,
    /// For each of those, each fit's correction.
    pub corrections: Vec<f64>,
}

/// The loss of a mixture, as that of a GLM whose columns are each fit's values less the
/// mixture, and then the mixture itself. Differences keep the digits that the weights depend on.
///
/// The sums are the loss, the gradient, the slope towards each fit `priced`, and the Hessian.
#[derive(Serialize, Deserialize)]
pub struct Mix<'a> {
    /// The mixture.
    pub mixture: Arc<Mixture<'a>>,
    /// Fits outside it.
    pub priced: Vec<Stepper<'a>>,
    /// Whether to sum the Hessian.
    pub hessian: bool,
}

impl Pass for Mix<'_> {
    const KIND: Kind = Kind::Mix;
    type Sums = Vec<f64>;

    fn cost(&self) -> usize {
        self.mixture.steppers.iter().chain(&self.priced).map(Stepper::cost).sum()
    }

    fn size(&self) -> usize {
        let columns = self.mixture.steppers.len() + 1;
        1 + columns + self.priced.len() + if self.hessian { columns * columns } else { 0 }
    }

    fn add(&self, block: &Block, scratch: &mut Scratch, sums: &mut Vec<f64>) {
        let Mixture { steppers, weights, rows, corrections } = &*self.mixture;
        let (count, mut made) = (steppers.len(), std::mem::take(&mut scratch.made));
        made.resize((count + 1) * BLOCK, 0.0);
        let (columns, mixed) = made.split_at_mut(count * BLOCK);
        mixed.fill(0.0);
        for (k, column) in columns.chunks_mut(BLOCK).enumerate() {
            steppers[k].compute(block, scratch);
            column.copy_from_slice(&scratch.eta[0]);
            block
                .among(rows)
                .for_each(|at| column[rows[at] - block.first] += corrections[at * count + k]);
            add_scaled(mixed, weights[k], column);
        }
        columns.chunks_mut(BLOCK).for_each(|column| add_scaled(column, -1.0, mixed));
        let [residual, variance, ..] = &mut scratch.variance;
        residual.copy_from_slice(mixed);
        add_scaled(residual, 1.0, block.offset);
        sums[0] += respond(block.table.family, block.y, block.weight, residual, variance);
        for (stepper, price) in self.priced.iter().zip(&mut sums[count + 2..]) {
            stepper.compute(block, scratch);
            add_scaled(&mut scratch.eta[0], -1.0, mixed);
            *price += dot(&scratch.eta[0][..block.filled], &scratch.variance[0]);
        }
        let chosen: Vec<usize> = (0..=count).collect();
        let x = Columns { values: &made, stride: BLOCK, rows: block.rows, chosen: &chosen };
        dots(&scratch.variance[..1], x, &mut sums[1..], [0, 1]);
        if self.hessian {
            gram(
                x,
                &scratch.variance[1],
                &mut scratch.spare,
                &mut sums[count + 2 + self.priced.len()..],
                count + 1,
            );
        }
        scratch.made = made;
    }
}
