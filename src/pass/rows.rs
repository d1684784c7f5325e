//! Passes that return something for each row, or pick rows out.

use super::predictor::Predictor;
use super::{Listed, Pass, Scratch};
use crate::design::{Block, Sample, Shape};
use crate::error::Result;
use crate::kernels::{Lane, TILE};

/// Lists what `pick` makes of each row's position and linear predictor, without the offset.
struct Pick<'a, F> {
    predictor: Predictor<'a>,
    pick: &'a F,
}

impl<T: Send, F: Fn(usize, f64) -> Option<T> + Sync> Pass for Pick<'_, F> {
    type Sums = Listed<T>;

    fn cost(&self) -> usize {
        self.predictor.cost() + 10 * self.predictor.models()
    }

    fn start(&self) -> Listed<T> {
        Listed(Vec::new())
    }

    fn add(&self, block: &Block, scratch: &mut Scratch, sums: &mut Listed<T>) {
        self.predictor.predict(block, &Lane::ZERO, &mut scratch.eta);
        let rows = block.first..block.table.storage.rows.min(block.first + block.rows);
        for eta in &scratch.eta[..self.predictor.models()] {
            sums.0.extend(
                rows.clone().zip(eta.iter()).filter_map(|(row, &eta)| (self.pick)(row, eta)),
            );
        }
    }
}

impl Sample {
    /// The linear predictor of each row, without the offset.
    pub fn linear_predictor(&self, beta: &[f64]) -> Result<Vec<f64>> {
        let shape = Shape::full(self);
        let predictor = Predictor::new(self, &[(&shape, beta)]);
        Ok(self.run(Pick { predictor, pick: &|_, eta| Some(eta) })?.0)
    }

    /// The rows with weight, in order, for which `test` accepts the position and the product
    /// with any of the `vectors`.
    pub fn rows_where(
        &self,
        vectors: &[Vec<f64>],
        test: impl Fn(usize, f64) -> bool + Sync,
    ) -> Result<Vec<usize>> {
        let shape = Shape::full(self);
        let pick = |row: usize, value| (self.weight[row] > 0.0 && test(row, value)).then_some(row);
        let passes = vectors.chunks(TILE).map(|vectors| {
            let models: Vec<_> = vectors.iter().map(|vector| (&shape, &vector[..])).collect();
            Pick { predictor: Predictor::new(self, &models), pick: &pick }
        });
        let found = self.sweep(&passes.collect::<Vec<_>>())?;
        let mut rows: Vec<usize> = found.into_iter().flat_map(|rows| rows.0).collect();
        rows.sort_unstable();
        rows.dedup();
        Ok(rows)
    }
}
