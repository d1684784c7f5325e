//! Left-out linear predictors, without their offsets, as far as one Newton step and the closed
//! forms of small levels give them. They are made block by block, and never stored.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::small_levels::{Effects, Observation, SmallLevels, one_step};
use crate::control::map;
use crate::data::Block;
use crate::family::Family;
use crate::kernels::{BLOCK, PANEL};

use crate::pass::hats::Hats;

use crate::pass::Scratch;
use crate::solver::{Engine, Fit};

/// What one fit needs for the rows that one Newton step does not do for.
#[derive(Serialize, Deserialize)]
struct Exceptions {
    /// Its separated rows, in order.
    separated: Vec<usize>,
    /// Their completed linear predictors.
    completed: Vec<f64>,
    /// Its factors, for the rows in small levels.
    factors: Vec<Effects>,
}

impl Exceptions {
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
pub struct OneStep<'a> {
    /// The fits, a panel at a time.
    panels: Vec<Hats<'a>>,
    fits: Vec<Exceptions>,
    levels: Arc<SmallLevels>,
    /// The response's.
    pub family: Family,
    /// Whether one step is exact, as it is for a quadratic loss.
    pub is_exact: bool,
}

impl<'a> OneStep<'a> {
    /// Passes over any fit that failed. The others must have Hessians of their own.
    pub fn new(
        engine: &Engine,
        levels: &Arc<SmallLevels>,
        fits: impl IntoIterator<Item = &'a Fit>,
    ) -> Self {
        let mut models = Vec::new();
        let mut own = Vec::new();
        for (fit, factor) in fits.into_iter().filter_map(|fit| Some((fit, fit.factor()?))) {
            models.push((&*fit.plan.submodel, &fit.problem.beta[..], factor));
            own.push(Exceptions::new(engine, levels, fit));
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

    /// Roughly the multiply-adds for each row.
    pub fn cost(&self) -> usize {
        self.panels.iter().map(Hats::cost).sum::<usize>() + 60 * self.count()
    }

    /// Calls `visit` with the number of each fit in turn. `scratch.eta` then has each row's value,
    /// one copy's score and curvature, and the part of `x' H^-1 x` that no closed form covers.
    pub fn for_each(
        &self,
        block: &Block,
        scratch: &mut Scratch,
        mut visit: impl FnMut(usize, &mut Scratch),
    ) {
        let in_small_levels =
            if self.fits.is_empty() { Vec::new() } else { self.levels.rows_in(block) };
        for (panel, hats) in self.panels.iter().enumerate() {
            hats.for_each(block, scratch, |lane, scratch| {
                self.step(PANEL * panel + lane, block, &in_small_levels, scratch);
                visit(PANEL * panel + lane, scratch);
            });
        }
    }

    /// Turns one fit's linear predictors into the left-out ones.
    fn step(&self, fit: usize, block: &Block, in_small_levels: &[usize], scratch: &mut Scratch) {
        let Exceptions { separated, completed, factors } = &self.fits[fit];
        let [eta, score, curvature, form] = &mut scratch.eta;
        for k in block.among(separated) {
            // A separated row has no step.
            (eta[separated[k] - block.first], form[separated[k] - block.first]) =
                (completed[k], 0.0);
        }
        for ((sum, eta), offset) in score.iter_mut().zip(eta.iter()).zip(block.offset) {
            *sum = eta + offset;
        }
        self.family.differentiate(block.y, block.copy_weight, score, curvature);
        crate::kernels::vectorised(|| {
            for row in 0..BLOCK {
                eta[row] += one_step(form[row], score[row], curvature[row]);
            }
        });
        // Only a closed form, or a refit, can tell a separated row's value.
        separated[block.among(separated)]
            .iter()
            .for_each(|row| form[row - block.first] = f64::INFINITY);
        for &row in in_small_levels.iter().filter(|_| !factors.is_empty()) {
            let own = Observation {
                y: block.y[row],
                offset: block.offset[row],
                copy_weight: block.copy_weight[row],
                score: score[row],
                curvature: curvature[row],
                form: if form[row].is_finite() { form[row] } else { 0.0 },
            };
            let change = self.levels.change_without(
                factors,
                |factor| block.codes(factor)[row] as usize,
                &own,
            );
            eta[row] += change.shift - one_step(own.form, own.score, own.curvature);
            form[row] = change.remaining_form;
        }
    }
}
