//! Passes over the left-out linear predictors, without their offsets, as far as one Newton step and
//! the closed forms of small levels give them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::ranking::{Ranked, Ranking};
use super::small_levels::{Effects, Observation, SmallLevels, one_step};
use crate::control::map;
use crate::data::Block;
use crate::family::Family;
use crate::kernels::{BLOCK, Columns, PANEL, dots, gram};
use crate::linalg::{add_scaled, dot};
use crate::pass::hats::Hats;
use crate::pass::remote::Portable;
use crate::pass::{Pass, Scratch};
use crate::random::scramble;
use crate::solver::{Engine, Fit};

/// What a fit has beside its coefficients and its Hessian.
#[derive(Serialize, Deserialize)]
struct Beside {
    /// Its separated rows, in order.
    separated: Vec<usize>,
    /// Their completed linear predictors.
    completed: Vec<f64>,
    factors: Vec<Effects>,
}

impl Beside {
    fn new(engine: &Engine, levels: &SmallLevels, fit: &Fit) -> Self {
        let plan = &fit.plan;
        let separated = engine.rows.original_rows(plan.submodel.excluded.clone());
        let complete = |&row: &usize| {
            let merged = engine.rows.merged_row(row);
            plan.separated[plan.separated.partition_point(|other| other.index < merged)]
                .dot(&fit.beta)
        };
        let completed = separated.iter().map(complete).collect();
        Self { separated, completed, factors: levels.effects(engine.sample(), fit) }
    }
}

/// Computes some fits' values.
#[derive(Serialize, Deserialize)]
pub struct Stepper<'a> {
    /// The fits, a panel at a time.
    panels: Vec<Hats<'a>>,
    fits: Vec<Beside>,
    levels: Arc<SmallLevels>,
    family: Family,
    is_exact: bool,
}

impl<'a> Stepper<'a> {
    /// Passes over any fit that failed. The others must have Hessians of their own.
    pub fn new(
        engine: &Engine,
        levels: &Arc<SmallLevels>,
        fits: impl IntoIterator<Item = &'a Fit>,
    ) -> Self {
        let (mut models, mut own) = (Vec::new(), Vec::new());
        for (fit, factor) in fits.into_iter().filter_map(|fit| Some((fit, fit.factor()?))) {
            models.push((&*fit.plan.submodel, &fit.problem.beta[..], factor));
            own.push(Beside::new(engine, levels, fit));
        }
        let panels =
            map(models.chunks(PANEL).collect(), |models| Hats::new(engine.original(), models));
        Self {
            panels,
            fits: own,
            levels: levels.clone(),
            family: engine.regression().family(),
            is_exact: engine.regression().objective.is_quadratic(),
        }
    }

    /// The number of its fits.
    pub fn count(&self) -> usize {
        self.fits.len()
    }

    fn cost(&self) -> usize {
        self.panels.iter().map(Hats::cost).sum::<usize>() + 60 * self.count()
    }

    /// Calls `visit` with the number of each fit in turn. `scratch.eta` then has each row's value,
    /// one copy's residual and variance, and the part of `x' H^-1 x` that no closed form covers.
    fn for_each(
        &self,
        block: &Block,
        scratch: &mut Scratch,
        mut visit: impl FnMut(usize, &mut Scratch),
    ) {
        let special = if self.fits.is_empty() { Vec::new() } else { self.levels.rows_in(block) };
        for (panel, hats) in self.panels.iter().enumerate() {
            hats.for_each(block, scratch, |lane, scratch| {
                self.step(PANEL * panel + lane, block, &special, scratch);
                visit(PANEL * panel + lane, scratch);
            });
        }
    }

    /// Turns one fit's linear predictors into the left-out ones.
    fn step(&self, fit: usize, block: &Block, special: &[usize], scratch: &mut Scratch) {
        let Beside { separated, completed, factors } = &self.fits[fit];
        let [eta, residual, variance, form] = &mut scratch.eta;
        for k in block.among(separated) {
            // A separated row has no step.
            (eta[separated[k] - block.first], form[separated[k] - block.first]) =
                (completed[k], 0.0);
        }
        for ((sum, eta), offset) in residual.iter_mut().zip(eta.iter()).zip(block.offset) {
            *sum = eta + offset;
        }
        self.family.differentiate(block.y, block.trials, residual, variance);
        crate::kernels::vectorised(|| {
            for row in 0..BLOCK {
                eta[row] += one_step(form[row], residual[row], variance[row]);
            }
        });
        // Only a closed form, or a refit, can tell a separated row's value.
        separated[block.among(separated)]
            .iter()
            .for_each(|row| form[row - block.first] = f64::INFINITY);
        for &row in special.iter().filter(|_| !factors.is_empty()) {
            let own = Observation {
                y: block.y[row],
                offset: block.offset[row],
                trials: block.trials[row],
                residual: residual[row],
                variance: variance[row],
                form: if form[row].is_finite() { form[row] } else { 0.0 },
            };
            let departure =
                self.levels.departure(factors, |factor| block.codes(factor)[row] as usize, &own);
            eta[row] += departure.change - one_step(own.form, own.residual, own.variance);
            form[row] = departure.rough_form;
        }
    }
}

/// Ranks the rows by how much one step may miss of them in any of some fits.
#[derive(Serialize, Deserialize)]
pub struct Influence<'a> {
    /// The fits.
    pub stepper: Stepper<'a>,
    /// The rows to list.
    pub limit: usize,
    /// The unit in which the loss is measured.
    pub unit: f64,
}

impl Portable for Influence<'_> {
    const NAME: &'static str = "influence";
}

impl Pass for Influence<'_> {
    type Sums = Ranking;

    fn cost(&self) -> usize {
        self.stepper.cost()
    }

    fn add(&self, block: &Block, scratch: &mut Scratch, sums: &mut Ranking) {
        let mut worst = [[0.0f64; 3]; BLOCK];
        self.stepper.for_each(block, scratch, |_, scratch| {
            let [_, residual, variance, form] = &scratch.eta;
            for (row, [size, rough_form, leverage]) in worst[..block.filled].iter_mut().enumerate()
            {
                let own_size =
                    (residual[row] / self.unit).abs().powi(3) + (variance[row] / self.unit).powi(2);
                let own_form = form[row] * self.unit;
                if own_size * own_form.powi(2) > *size * rough_form.powi(2)
                    || own_form.is_infinite()
                {
                    (*size, *rough_form) = (own_size, own_form);
                }
                *leverage = leverage.max(variance[row] * form[row]);
            }
        });
        // For Gaussian data one step is exact, unless the row alone determines some direction.
        let exact = self.stepper.is_exact;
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
    pub stepper: Stepper<'a>,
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
    pub priced: Stepper<'a>,
    /// Whether to sum the Hessian.
    pub hessian: bool,
}

impl Portable for Mix<'_> {
    const NAME: &'static str = "mix";
}

impl Pass for Mix<'_> {
    type Sums = Vec<f64>;

    fn cost(&self) -> usize {
        self.mixture.stepper.cost() + self.priced.cost()
    }

    fn size(&self) -> usize {
        let columns = self.mixture.stepper.count() + 1;
        1 + columns + self.priced.count() + if self.hessian { columns * columns } else { 0 }
    }

    fn add(&self, block: &Block, scratch: &mut Scratch, sums: &mut Vec<f64>) {
        let Mixture { stepper, weights, rows, corrections } = &*self.mixture;
        let (count, mut made) = (stepper.count(), std::mem::take(&mut scratch.made));
        made.resize((count + 1) * BLOCK, 0.0);
        let (columns, mixed) = made.split_at_mut(count * BLOCK);
        mixed.fill(0.0);
        stepper.for_each(block, scratch, |k, scratch| {
            let column = &mut columns[k * BLOCK..][..BLOCK];
            column.copy_from_slice(&scratch.eta[0]);
            block
                .among(rows)
                .for_each(|at| column[rows[at] - block.first] += corrections[at * count + k]);
            add_scaled(mixed, weights[k], column);
        });
        columns.chunks_mut(BLOCK).for_each(|column| add_scaled(column, -1.0, mixed));
        let [residual, variance, ..] = &mut scratch.weights;
        residual.copy_from_slice(mixed);
        add_scaled(residual, 1.0, block.offset);
        sums[0] += stepper.family.differentiate(block.y, block.weight, residual, variance);
        self.priced.for_each(block, scratch, |k, scratch| {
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
                &mut sums[count + 2 + self.priced.count()..],
                count + 1,
            );
        }
        scratch.made = made;
    }
}
