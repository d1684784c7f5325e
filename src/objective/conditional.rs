//! Poisson regression, conditional on the totals of one fixed effect's levels.
//!
//! Given the other coefficients, a level's effect is `log(events / sum of its means without it)`.
//! With that put in, the loss is multinomial in the rows' shares of their level (Hausman, Hall and
//! Griliches 1984). It has the same minimum, and no coefficient for any level. Its Hessian is what
//! eliminating the levels would leave of the whole one.
//!
//! The intercept cancels from the shares. It is kept apart from the others, and stays at zero.

use super::{LogLinear, Objective, loss_of_intercept};
use crate::data::{Sample, Submodel};
use crate::error::Result;
use crate::family::Family;
use crate::kernels::{BLOCK, PANEL, Wide};
use crate::linalg::{Matrix, Sparse, add_sparse, sparse_dot};
use crate::pass::evaluate::{Evaluation, Query};
use crate::pass::shares::{LogSums, Moments, Panel, Shares, Totalled};
use crate::pass::totals::Totals;

/// A submodel and its coefficients.
pub type Model<'a> = (&'a Submodel, &'a [f64]);

/// See the module. Samples that it is given must be that of its own rows.
pub struct Conditional {
    /// The rows.
    pub rows: Totalled,
    /// The sum of their responses.
    pub events: f64,
}

impl Conditional {
    /// The loss, the gradient and some moments of each model.
    fn sums(&self, sample: &Sample, models: &[Model], moments: Moments) -> Result<Vec<Evaluation>> {
        let pass = |models| Shares(Panel::new(&self.rows, models), moments);
        let passes: Vec<_> = models.chunks(PANEL).map(pass).collect();
        let sums = sample.sweep_in_memory(&passes)?;
        let found = passes.iter().zip(&sums).flat_map(|(pass, sums)| pass.unpack(sums));
        let without_intercept = |(loss, mut gradient, mut hessian): (f64, Vec<f64>, Matrix)| {
            gradient[0] = 0.0;
            for column in 0..hessian.size {
                hessian[0][column] = 0.0;
                hessian[column][0] = 0.0;
            }
            Evaluation { loss, gradient, hessian }
        };
        Ok(found.map(without_intercept).collect())
    }

    /// Some moments of each model.
    pub fn moments(
        &self,
        sample: &Sample,
        models: &[Model],
        moments: Moments,
    ) -> Result<Vec<Matrix>> {
        Ok(self.sums(sample, models, moments)?.into_iter().map(|at| at.hessian).collect())
    }

    /// For each level, and each of up to [`PANEL`] models, what is taken off the log of the
    /// level's total to give its effect.
    pub fn log_sums(&self, sample: &Sample, models: &[Model]) -> Result<Vec<Wide>> {
        Ok(sample.run_in_memory(LogSums(Panel::new(&self.rows, models)))?.0)
    }

    /// The same for one level and one model, with its gradient and, if asked, its Hessian. Those
    /// are the mean and the covariance of the level's rows, weighted by their shares.
    pub fn log_sum_of(&self, level: usize, (submodel, beta): Model, hessian: bool) -> Evaluation {
        let grouped = &self.rows.grouped;
        let columns = submodel.layout.columns_by_slot();
        let read = |row: usize, entries: &mut Sparse| {
            let block = grouped.sample.block(row / BLOCK);
            submodel.layout.read_row(&block, row % BLOCK, entries);
            entries.retain_mut(|(slot, _)| {
                *slot > 0 && columns[*slot].map(|column| *slot = column).is_some()
            });
            block.offset[row % BLOCK] + block.weight[row % BLOCK].ln() + sparse_dot(entries, beta)
        };
        let mut entries = Sparse::new();
        let logs: Vec<f64> =
            grouped.rows[level].clone().map(|row| read(row, &mut entries)).collect();
        let greatest = logs.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let loss = greatest + logs.iter().map(|log| (log - greatest).exp()).sum::<f64>().ln();

        let mut gradient = vec![0.0; beta.len()];
        let mut squares = Matrix::zeros(if hessian { beta.len() } else { 0 }, Vec::new());
        for row in grouped.rows[level].clone() {
            let share = (read(row, &mut entries) - loss).exp();
            add_sparse(&mut gradient, share, &entries);
            if hessian {
                squares.add_outer(share, &entries);
            }
        }
        if hessian {
            squares.add_outer(-1.0, &Sparse::from_iter(gradient.iter().copied().enumerate()));
        }
        Evaluation { loss, gradient, hessian: squares }
    }
}

impl Objective for Conditional {
    fn family(&self) -> Family {
        LogLinear.family()
    }

    fn evaluate(&self, sample: &Sample, queries: &[Query]) -> Result<Vec<Evaluation>> {
        let mut evaluations = vec![Evaluation::default(); queries.len()];
        for (hessian, moments) in [(false, Moments::None), (true, Moments::OfMeans)] {
            let alike = || (0..queries.len()).filter(|&k| queries[k].hessian == hessian);
            let models: Vec<_> = alike().map(|k| (queries[k].submodel, queries[k].beta)).collect();
            for (k, mut at) in alike().zip(self.sums(sample, &models, moments)?) {
                if hessian {
                    at.hessian[0][0] = self.events;
                }
                evaluations[k] = at;
            }
        }
        Ok(evaluations)
    }

    fn totals(&self, sample: &Sample, _: bool) -> Result<Totals> {
        LogLinear.totals(sample, false)
    }

    fn merge_equal_rows(&self, _: &Sample) -> Option<(Sample, f64)> {
        None
    }

    fn null_intercept(&self, _: &Totals) -> f64 {
        0.0
    }

    fn null_loss(&self, sample: &Sample, totals: &Totals) -> Result<Option<f64>> {
        loss_of_intercept(self, sample, totals).map(Some)
    }

    fn null_information(&self, _: &Totals) -> f64 {
        self.events
    }
}
