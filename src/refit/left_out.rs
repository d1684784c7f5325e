//! Linear predictors with one copy of the row left out of the fit, for the jackknife.

use super::Engine;
use crate::design::{Block, Row, Sample};
use crate::error::Result;
use crate::family::Family;
use crate::fit::newton::{ExtraRow, State};
use crate::fit::{Fit, Status};
use crate::kernels::{Lane, respond, respond_once};
use crate::linalg::dot;
use crate::pass::leverage::Leverage;
use crate::pass::predictor::Predictor;
use crate::pass::{Listed, Pass, Scratch};

/// One Newton step says nothing of a row whose leverage is closer to one than this.
const LEAST_REMAINDER: f64 = 1e-4;
/// A refit that takes more steps is probably running off to infinity.
const MOST_STEPS: usize = 16;

/// The change in a row's linear predictor after one Newton step without it.
fn one_step(form: f64, residual: f64, variance: f64) -> f64 {
    form * residual / (1.0 - variance * form).max(LEAST_REMAINDER)
}

/// What to make of each row's one-step value.
#[derive(Clone, Copy)]
pub enum Want<'a> {
    /// The value.
    Values,
    /// For each block, the values' inner product with this.
    Against(&'a [f64]),
    /// Instead of the value, the row's leverage and its step, in turn.
    Influence,
}

struct OneStep<'a> {
    predictor: Predictor<'a>,
    leverage: Leverage<'a>,
    excluded: &'a [usize],
    want: Want<'a>,
}

impl Pass for OneStep<'_> {
    type Sums = Listed<f64>;

    fn cost(&self) -> usize {
        self.predictor.cost() + self.leverage.cost() + 60
    }

    fn start(&self) -> Listed<f64> {
        Listed(Vec::new())
    }

    fn add(&self, block: &Block, scratch: &mut Scratch, sums: &mut Listed<f64>) {
        let rows = block.rows.min(block.table.storage.rows - block.first);
        self.predictor.predict(block, &Lane::ZERO, &mut scratch.eta);
        let [eta, residual, variance, form] = &mut scratch.eta;
        self.leverage.compute(block, block.weight, &mut scratch.spare, form);
        residual
            .iter_mut()
            .zip(eta.iter().zip(block.offset))
            .for_each(|(sum, (eta, offset))| *sum = eta + offset);
        let copy = &mut scratch.variance[0][..block.rows];
        match &block.table.trials {
            Some(trials) => copy.copy_from_slice(&trials[block.first..][..block.rows]),
            None => copy.fill(1.0),
        }
        respond(block.table.family, block.y, copy, residual, variance);
        for &row in
            self.excluded.iter().filter(|row| (block.first..block.first + rows).contains(row))
        {
            // A separated row has no step: it needs a fit of its own.
            (form[row - block.first], residual[row - block.first]) =
                (1.0 / variance[row - block.first], 0.0);
        }
        let steps = (0..rows).map(|k| one_step(form[k], residual[k], variance[k]));
        if let Want::Influence = self.want {
            return sums
                .0
                .extend(steps.enumerate().flat_map(|(k, step)| [form[k] * variance[k], step]));
        }
        eta.iter_mut().zip(steps).for_each(|(eta, step)| *eta += step);
        match self.want {
            Want::Against(other) => sums.0.push(dot(&eta[..rows], &other[block.first..])),
            _ => sums.0.extend_from_slice(&eta[..rows]),
        }
    }
}

impl Engine {
    /// For each fit, which has its own Hessian, what is wanted of its one-step left-out values;
    /// nothing if the fit failed.
    pub fn one_step(&self, fits: &[Fit], want: Want) -> Result<Vec<Vec<f64>>> {
        let excluded: Vec<_> =
            fits.iter().map(|fit| self.original_rows(fit.plan.shape.excluded.clone())).collect();
        let passes = fits.iter().zip(&excluded).filter_map(|(fit, excluded)| {
            let (shape, factor) = (
                &*fit.plan.shape,
                fit.problem.factor.as_ref().filter(|_| fit.status == Status::Fitted)?,
            );
            let predictor = Predictor::new(&self.original, &[(shape, &fit.problem.beta)]);
            Some(OneStep {
                predictor,
                leverage: Leverage::new(&shape.layout, factor),
                excluded,
                want,
            })
        });
        let mut answers = self.original.sweep(&passes.collect::<Vec<_>>())?.into_iter();
        let answer = |fit: &Fit| (fit.status == Status::Fitted).then(|| answers.next()).flatten();
        Ok(fits
            .iter()
            .map(answer)
            .map(|values| values.map_or(Vec::new(), |values| values.0))
            .collect())
    }

    /// For each fit and then each row, the one-step and the true left-out value. That is NaN where leaving the row out
    /// may change the fit's rank or separation, so that it takes a new engine.
    pub fn left_out(&self, fits: &[Fit], rows: &[usize]) -> Result<Vec<[f64; 2]>> {
        let (sample, family): (&Sample, _) = (self.sample(), self.sample().family());
        let taken: Vec<Row> = rows.iter().map(|&row| self.original.row(row)).collect();
        let start = |k: usize| {
            let (fit, row) = (&fits[k / rows.len()], &taken[k % rows.len()]);
            let merged = self
                .condensed
                .groups
                .as_ref()
                .map_or(row.index, |groups| groups[row.index] as usize);
            let unusable = fit.status != Status::Fitted
                || fit.plan.shape.excluded.binary_search(&merged).is_ok();
            let x = row.values(&fit.plan.shape.columns);
            let (mut step, weight) = (x.clone(), self.original.table.trials(row.index));
            let form =
                fit.problem.factor.as_ref().map_or(f64::NAN, |factor| factor.solve(&mut step));
            let eta = row.offset + dot(&x, &fit.problem.beta);
            let [loss, residual, variance] =
                respond_once(family, eta, row.y).map(|term| term * weight);
            let change = if unusable { 0.0 } else { one_step(form, residual, variance) };
            step.iter_mut().for_each(|step| *step *= change / form);
            let mut problem =
                fit.refit(vec![0.0; x.len()], &step, change.abs() / form.sqrt(), 1e-8);
            if let Some((_, most)) = &mut problem.retreat {
                *most -= loss;
            }
            if variance * form > 0.1 {
                problem.factor = None;
            }
            let entries = x.iter().copied().enumerate().filter(|entry| entry.1 != 0.0).collect();
            problem.extra.push(ExtraRow { entries, y: row.y, offset: row.offset, weight: -weight });
            problem.evaluations = crate::fit::newton::MOST_EVALUATIONS - MOST_STEPS;
            if unusable || 1.0 - variance * form < LEAST_REMAINDER {
                problem.state = State::Failed;
            } else if family == Family::Gaussian {
                problem.state = State::Converged;
            }
            Ok((problem, (x, eta - row.offset + change)))
        };
        self.refit(sample, fits.len() * rows.len(), start, |_, problem, (x, stepped)| {
            Ok([
                stepped,
                if problem.state == State::Converged { dot(&x, &problem.beta) } else { f64::NAN },
            ])
        })
    }
}
