//! Passes that return something for each row, or pick rows out.

use serde::{Deserialize, Serialize};

use super::predictor::Predictor;
use super::remote::Portable;
use super::{Listed, Pass, Scratch};
use crate::data::{Block, FactorSlots, Row, RowReader, Sample, Submodel};
use crate::error::Result;
use crate::family::Bounds;
use crate::kernels::{Lane, TILE};

/// Each row's linear predictor, without the offset.
#[derive(Serialize, Deserialize)]
pub struct Predict<'a>(Predictor<'a>);

impl Portable for Predict<'_> {
    const NAME: &'static str = "predict";
}

impl Pass for Predict<'_> {
    type Sums = Listed<f64>;

    fn cost(&self) -> usize {
        self.0.cost() + 10
    }

    fn add(&self, block: &Block, scratch: &mut Scratch, sums: &mut Listed<f64>) {
        self.0.predict(block, &Lane::ZERO, &mut scratch.eta);
        sums.0.extend_from_slice(&scratch.eta[0][..block.filled]);
    }
}

/// What a row's product with a vector must be for the row to be selected.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Test {
    /// Larger than this in size.
    Beyond(f64),
    /// With the offset, beyond the limit on the side to which the row can escape.
    Escaped { bounds: Bounds, below: f64, above: f64 },
}

/// The positions of the rows with weight that pass a test.
#[derive(Serialize, Deserialize)]
pub struct Select<'a>(Predictor<'a>, Test);

impl Portable for Select<'_> {
    const NAME: &'static str = "select";
}

impl Pass for Select<'_> {
    type Sums = Listed<usize>;

    fn cost(&self) -> usize {
        self.0.cost() + 10 * self.0.models()
    }

    fn add(&self, block: &Block, scratch: &mut Scratch, sums: &mut Listed<usize>) {
        self.0.predict(block, &Lane::ZERO, &mut scratch.eta);
        let passes = |row: usize, product: f64| match self.1 {
            Test::Beyond(limit) => product.abs() > limit,
            Test::Escaped { bounds, below, above } => {
                let side = bounds.escape(block.y[row]);
                let eta = product + block.offset[row];
                (side < 0.0 && eta < below) || (side > 0.0 && eta > above)
            }
        };
        let selected = |&row: &usize| {
            block.weight[row] > 0.0
                && scratch.eta[..self.0.models()].iter().any(|eta| passes(row, eta[row]))
        };
        sums.0.extend((0..block.filled).filter(selected).map(|row| block.first + row));
    }
}

/// Rows by position.
#[derive(Serialize, Deserialize)]
pub struct Take {
    /// Reads the columns in view.
    pub reader: RowReader,
    /// The positions, in order.
    pub rows: Vec<usize>,
}

impl Portable for Take {
    const NAME: &'static str = "take";
}

impl Pass for Take {
    type Sums = Listed<Row>;

    fn cost(&self) -> usize {
        1
    }

    fn add(&self, block: &Block, _: &mut Scratch, sums: &mut Listed<Row>) {
        let rows = self.rows[block.among(&self.rows)].iter();
        sums.0.extend(rows.map(|row| self.reader.read(block, row - block.first)));
    }
}

impl Sample {
    /// Some rows, in the order given.
    pub fn take(&self, rows: &[usize]) -> Result<Vec<Row>> {
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        let reader = RowReader::new(self);
        if self.remote.is_none() {
            let height = self.table.storage.height;
            return Ok(rows
                .iter()
                .map(|row| reader.read(&self.block(row / height), row % height))
                .collect());
        }
        let mut wanted = rows.to_vec();
        wanted.sort_unstable();
        wanted.dedup();
        let found = self.run(Take { reader, rows: wanted })?.0;
        Ok(rows
            .iter()
            .map(|&row| found[found.partition_point(|other| other.index < row)].clone())
            .collect())
    }

    /// The linear predictor of each row, without the offset.
    pub fn linear_predictor(&self, beta: &[f64]) -> Result<Vec<f64>> {
        Ok(self.run(Predict(Predictor::new(self, &[(&Submodel::full(self), beta)])))?.0)
    }

    /// The rows with weight, in order, that are in any level of the `factors` whose slot is flagged
    /// by a one.
    pub fn rows_in_levels(&self, factors: &[FactorSlots], flags: &[f64]) -> Result<Vec<usize>> {
        Ok(self.run(Select(Predictor::of_levels(factors, flags), Test::Beyond(0.5)))?.0)
    }

    /// The rows with weight, in order, whose product with any of the `vectors` passes `test`.
    pub fn rows_where(&self, vectors: &[Vec<f64>], test: Test) -> Result<Vec<usize>> {
        let submodel = Submodel::full(self);
        let passes = vectors.chunks(TILE).map(|vectors| {
            let models: Vec<_> = vectors.iter().map(|vector| (&submodel, &vector[..])).collect();
            Select(Predictor::new(self, &models), test)
        });
        let found = self.sweep(&passes.collect::<Vec<_>>())?;
        let mut rows: Vec<usize> = found.into_iter().flat_map(|rows| rows.0).collect();
        rows.sort_unstable();
        rows.dedup();
        Ok(rows)
    }
}
