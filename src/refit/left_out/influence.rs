//! The pass that gives each row its priority for a left-out refit.

use serde::{Deserialize, Serialize};

use super::one_step::OneStep;
use crate::data::Block;
use crate::kernels::BLOCK;
use crate::pass::remote::Portable;
use crate::pass::{Pass, Scratch};
use crate::random::scramble;
use crate::refit::sampling::{Priorities, Ranked};

/// A row is always refitted if its leverage exceeds this in any of the fits, or if one step may
/// miss [`LARGEST_MISS`] of its loss. A small sample could pass over it, and show no sign of that.
/// [`Ranked::new`] adds the rows whose third-order term is large.
const HIGH_LEVERAGE: f64 = 0.2;
const LARGEST_MISS: f64 = 3e-3;
/// Even an exact step fails for a row that alone determines some direction.
const NEARLY_ALONE: f64 = 0.99;

/// A row's *form* is `x' H^-1 x`. One step moves it by `score * form`, and is off by about the square
/// of that. So it misses about `size * form^2` of the row's loss, where the size is `|score|^3`, plus
/// the squared curvature for rows whose score happens to be small. This is the worst over some fits.
#[derive(Clone, Copy, Default)]
struct Worst {
    size: f64,
    form: f64,
    leverage: f64,
}

/// Ranks the rows by how much one step may miss of them in any of some fits.
#[derive(Serialize, Deserialize)]
pub struct Influence<'a> {
    /// The fits.
    pub values: OneStep<'a>,
    /// The rows to list.
    pub limit: usize,
    /// The unit in which the loss is measured.
    pub unit: f64,
}

impl Portable for Influence<'_> {
    const NAME: &'static str = "influence";
}

impl Pass for Influence<'_> {
    type Sums = Priorities;

    fn cost(&self) -> usize {
        self.values.cost()
    }

    fn add(&self, block: &Block, scratch: &mut Scratch, sums: &mut Priorities) {
        let mut worst = [Worst::default(); BLOCK];
        self.values.for_each(block, scratch, |_, scratch| {
            let [_, score, curvature, form] = &scratch.eta;
            for (row, worst) in worst[..block.filled].iter_mut().enumerate() {
                let size =
                    (score[row] / self.unit).abs().powi(3) + (curvature[row] / self.unit).powi(2);
                let own_form = form[row] * self.unit;
                if size * own_form.powi(2) > worst.size * worst.form.powi(2)
                    || own_form.is_infinite()
                {
                    worst.size = size;
                    worst.form = own_form;
                }
                worst.leverage = worst.leverage.max(curvature[row] * form[row]);
            }
        });
        for (row, &Worst { size, form, leverage }) in worst[..block.filled].iter().enumerate() {
            if block.weight[row] > 0.0 && (!self.values.is_exact || leverage > NEARLY_ALONE) {
                let size = size * block.weight[row] / block.copy_weight[row];
                let position = block.first + row;
                let ranked = Ranked::new(position, size, form, scramble(position as u64));
                let is_certain = leverage > HIGH_LEVERAGE || size * form * form > LARGEST_MISS;
                sums.offer(if is_certain { ranked.certain() } else { ranked });
            }
        }
        sums.prune(self.limit);
    }
}
