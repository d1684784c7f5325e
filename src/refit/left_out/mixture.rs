//! The jackknife's criterion: the loss of a weighted sum of the candidates' left-out values.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::one_step::OneStep;
use crate::data::Block;
use crate::kernels::{BLOCK, Columns, dots, gram};
use crate::linalg::{Matrix, add_scaled, dot};
use crate::pass::evaluate::Evaluation;
use crate::pass::remote::Portable;
use crate::pass::{Pass, Scratch};

/// A weighted sum of some fits' values, corrected on a few rows.
#[derive(Serialize, Deserialize)]
pub struct Mixture<'a> {
    /// The fits.
    pub values: OneStep<'a>,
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
/// The sums are the loss, the gradient, the slope towards each fit `outside`, and the Hessian.
#[derive(Serialize, Deserialize)]
pub struct Mix<'a> {
    /// The mixture.
    pub mixture: Arc<Mixture<'a>>,
    /// Fits outside it.
    pub outside: OneStep<'a>,
    /// Whether to sum the Hessian.
    pub hessian: bool,
}

impl Mix<'_> {
    /// One for each fit in the mixture, and one for the mixture itself.
    fn columns(&self) -> usize {
        self.mixture.values.count() + 1
    }

    /// Among its sums, the slope of the loss towards each fit outside the mixture.
    pub fn slopes<'s>(&self, sums: &'s [f64]) -> &'s [f64] {
        &sums[1 + self.columns()..][..self.outside.count()]
    }

    /// The loss and its derivatives.
    pub fn evaluation(&self, sums: &[f64]) -> Evaluation {
        let columns = self.columns();
        let lower = &sums[1 + columns + self.outside.count()..];
        let size = if self.hessian { columns } else { 0 };
        let hessian = Matrix::from_fn(size, Vec::new(), |a, b| lower[a.max(b) * size + a.min(b)]);
        Evaluation { loss: sums[0], gradient: sums[1..=columns].to_vec(), hessian }
    }
}

impl Portable for Mix<'_> {
    const NAME: &'static str = "mix";
}

impl Pass for Mix<'_> {
    type Sums = Vec<f64>;

    fn cost(&self) -> usize {
        self.mixture.values.cost() + self.outside.cost()
    }

    fn size(&self) -> usize {
        let columns = self.columns();
        1 + columns + self.outside.count() + if self.hessian { columns * columns } else { 0 }
    }

    fn add(&self, block: &Block, scratch: &mut Scratch, sums: &mut Vec<f64>) {
        let Mixture { values, weights, rows, corrections } = &*self.mixture;
        let count = values.count();
        let mut made = std::mem::take(&mut scratch.made);
        made.resize((count + 1) * BLOCK, 0.0);
        let (columns, mixed) = made.split_at_mut(count * BLOCK);
        mixed.fill(0.0);
        values.for_each(block, scratch, |k, scratch| {
            let column = &mut columns[k * BLOCK..][..BLOCK];
            column.copy_from_slice(&scratch.eta[0]);
            block
                .among(rows)
                .for_each(|at| column[rows[at] - block.first] += corrections[at * count + k]);
            add_scaled(mixed, weights[k], column);
        });
        columns.chunks_mut(BLOCK).for_each(|column| add_scaled(column, -1.0, mixed));
        let [score, curvature, ..] = &mut scratch.weights;
        score.copy_from_slice(mixed);
        add_scaled(score, 1.0, block.offset);
        sums[0] += values.family.differentiate(block.y, block.weight, score, curvature);
        self.outside.for_each(block, scratch, |k, scratch| {
            add_scaled(&mut scratch.eta[0], -1.0, mixed);
            sums[count + 2 + k] += dot(&scratch.eta[0][..block.filled], &scratch.weights[0]);
        });
        let chosen: Vec<usize> = (0..=count).collect();
        let x = Columns { values: &made, stride: BLOCK, rows: block.rows, chosen: &chosen };
        dots(&scratch.weights[..1], x, &mut sums[1..], [0, 1]);
        if self.hessian {
            gram(
                x,
                &scratch.weights[1],
                &mut scratch.spare,
                &mut sums[count + 2 + self.outside.count()..],
                count + 1,
            );
        }
        scratch.made = made;
    }
}
