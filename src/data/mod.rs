//! The design in row blocks: centred and scaled columns, and factors as codes.
//!
//! A [`Table`] owns the rows, and a [`Sample`] is a view of it under some frequencies. Neither knows
//! what is fitted to them.

mod distinct;
mod grouped;
mod layout;
mod remote;
mod sample;
mod storage;
#[cfg(test)]
pub mod testing;

use serde::{Deserialize, Serialize};

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use ndarray::ArrayView2;

pub use distinct::Distinct;
pub use grouped::{Grouped, Stretch};
pub use layout::{FactorSlots, Layout, RowReader, Submodel};
pub use remote::{Ask, Remote};
pub use sample::{Block, Row, Sample};
pub use storage::{Factor, Scaling, Storage};

use crate::error::{Error, Result};

/// Where the values of one coefficient's column are.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Column {
    /// A stored column. The first is the intercept.
    Dense(usize),
    /// The indicator of one code of a factor. Baselines, such as code 0, have no column.
    Level { factor: usize, code: usize },
}

/// What is known of each row beside its covariates.
#[derive(Default)]
pub struct Response {
    /// The count, measurement or proportion.
    pub y: Vec<f64>,
    /// Added to the linear predictor.
    pub offset: Option<Vec<f64>>,
    /// Copies of the row.
    pub frequency: Option<Vec<f64>>,
    /// Binomial trials in each copy.
    pub trials: Option<Vec<f64>>,
    /// The user's weights, scaled to a mean of one.
    pub weights: Option<Vec<f64>>,
}

/// The rows that every candidate, fold and resample shares.
pub struct Table {
    /// The covariates.
    pub storage: Arc<Storage>,
    /// Every column, the intercept first.
    pub columns: Vec<Column>,
    /// Each term's columns.
    pub terms: Vec<Range<usize>>,
    /// How many of those, at the end, are fixed effects: factors that every model has.
    pub fixed: usize,
    /// The response, padded to whole blocks.
    pub y: Vec<f64>,
    /// The offset, likewise.
    pub offset: Option<Vec<f64>>,
    /// The binomial trials, likewise.
    pub trials: Option<Vec<f64>>,
    /// The user's weights, likewise.
    pub weights: Option<Vec<f64>>,
    /// What multiplies the loss of one copy of a row: the product of those two.
    pub copy_weight: Option<Vec<f64>>,
    /// The frequency times that, and zero in the padding.
    pub weight: Arc<Vec<f64>>,
    /// The position of the first row, if this is one partition of a longer table.
    pub origin: usize,
    /// Its distinct rows, once they have been looked for.
    distinct: OnceLock<Option<distinct::Distinct>>,
}

impl Table {
    /// Copies a design whose terms have these `widths`. Each factor comes with the columns of its
    /// codes from 1 on. The other columns are the `dense` ones in turn, which end with the factors'
    /// slopes. A partition is given the `scalings` of the whole table.
    pub fn new(
        dense: &[ArrayView2<f64>],
        factors: Vec<(Factor, &[usize])>,
        widths: impl Iterator<Item = usize>,
        response: Response,
        scalings: Option<Vec<Scaling>>,
    ) -> Result<Self> {
        let mut width = 1;
        let terms: Vec<_> = widths
            .map(|own| {
                width += own;
                width - own..width
            })
            .collect();
        let mut coded = vec![None; width];
        for (factor, (_, columns)) in factors.iter().enumerate() {
            for (code, &column) in (1..).zip(*columns) {
                coded[column] = Some(Column::Level { factor, code });
            }
        }
        let mut stored = 0;
        let mut next_dense = || {
            stored += 1;
            Column::Dense(stored - 1)
        };
        let columns =
            coded.into_iter().map(|level| level.unwrap_or_else(&mut next_dense)).collect();
        let factors: Vec<Factor> = factors.into_iter().map(|(factor, _)| factor).collect();
        stored += factors.iter().filter(|factor| factor.slope.is_some()).count();

        let rows = response.y.len();
        let optional = [&response.offset, &response.frequency, &response.trials, &response.weights];
        let lengths = (dense.iter().map(ArrayView2::nrows))
            .chain(factors.iter().map(|factor| factor.codes.len()))
            .chain(optional.into_iter().flatten().map(Vec::len));
        let is_in_range = |factor: &Factor| {
            factor.codes.iter().max().is_some_and(|&code| (code as usize) < factor.levels)
        };
        if rows == 0
            || { lengths }.any(|length| length != rows)
            || stored != 1 + dense.iter().map(ArrayView2::ncols).sum::<usize>()
            || scalings.as_ref().is_some_and(|scalings| scalings.len() != stored)
            || !factors.iter().all(is_in_range)
        {
            return Err(Error::Bug("the parts of the design do not fit together".into()));
        }
        let storage = Arc::new(Storage::new(rows, dense, factors, scalings)?);
        Ok(Self::assemble(storage, columns, terms, response))
    }

    fn assemble(
        storage: Arc<Storage>,
        columns: Vec<Column>,
        terms: Vec<Range<usize>>,
        response: Response,
    ) -> Self {
        let trials = response.trials.map(|trials| storage.pad(trials));
        let weights = response.weights.map(|weights| storage.pad(weights));
        let copy_weight = match trials.clone() {
            Some(trials) => Some(weigh(trials, weights.as_deref())),
            None => weights.clone(),
        };
        let frequency = response.frequency.unwrap_or_else(|| vec![1.0; storage.rows]);
        Self {
            y: storage.pad(response.y),
            offset: response.offset.map(|offset| storage.pad(offset)),
            weight: Arc::new(weigh(storage.pad(frequency), copy_weight.as_deref())),
            trials,
            weights,
            copy_weight,
            storage,
            columns,
            terms,
            fixed: 0,
            origin: 0,

            distinct: OnceLock::new(),
        }
    }

    /// The same covariates with another response.
    pub fn with_response(&self, response: Response) -> Self {
        self.with_rows(self.storage.clone(), response)
    }

    /// The same columns of other rows.
    fn with_rows(&self, storage: Arc<Storage>, response: Response) -> Self {
        let table = Self::assemble(storage, self.columns.clone(), self.terms.clone(), response);
        Self { fixed: self.fixed, ..table }
    }

    /// Whether a column is the indicator of a level, and not its product with a number.
    pub fn is_indicator(&self, column: Column) -> bool {
        match column {
            Column::Level { factor, .. } => self.storage.factors[factor].slope.is_none(),
            Column::Dense(_) => false,
        }
    }

    /// How a column was standardised.
    pub fn scaling(&self, column: Column) -> Scaling {
        self.storage.scalings[match column {
            Column::Dense(stored) => stored,
            // An indicator is as unscaled as the intercept.
            Column::Level { factor, .. } => self.storage.factors[factor].slope.unwrap_or(0),
        }]
    }
}

/// Some values times their `factors`, if there are any.
fn weigh(mut values: Vec<f64>, factors: Option<&[f64]>) -> Vec<f64> {
    for (value, factor) in values.iter_mut().zip(factors.unwrap_or_default()) {
        *value *= factor;
    }
    values
}
