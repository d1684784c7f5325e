//! Copies a design into the core. Each struct here is read from the attributes of its namesake in
//! `data/stored.py`.

use std::sync::Arc;

use numpy::{PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

use super::monitor::Monitor;
use super::sample::PySample;
use crate::data::{Factor, Response, Sample, Scaling, Table};
use crate::error::require;
use crate::kernels::BLOCK;

/// A factor, or its interaction with one number.
#[derive(FromPyObject)]
struct StoredFactor<'py> {
    codes: PyReadonlyArray1<'py, u32>,
    levels: usize,
    /// The columns of its codes from 1 on.
    columns: Vec<usize>,
    /// Which of the slopes multiplies it.
    slope: Option<usize>,
}

/// The covariates.
#[derive(FromPyObject)]
pub struct StoredColumns<'py> {
    dense: Vec<PyReadonlyArray2<'py, f64>>,
    slopes: Vec<PyReadonlyArray2<'py, f64>>,
    factors: Vec<StoredFactor<'py>>,
    /// The columns of each term.
    widths: PyReadonlyArray1<'py, isize>,
    /// How many of the terms, at the end, are fixed effects.
    fixed: usize,
}

/// See [`Response`].
#[derive(FromPyObject)]
pub struct ResponseArrays<'py> {
    y: PyReadonlyArray1<'py, f64>,
    offset: Option<PyReadonlyArray1<'py, f64>>,
    frequency: Option<PyReadonlyArray1<'py, f64>>,
    trials: Option<PyReadonlyArray1<'py, f64>>,
    weights: Option<PyReadonlyArray1<'py, f64>>,
}

/// Where a partition stands in a longer table.
#[derive(FromPyObject)]
pub struct Placement<'py> {
    first_row: usize,
    /// Of the whole table's dense columns.
    centres: PyReadonlyArray1<'py, f64>,
    least: PyReadonlyArray1<'py, f64>,
    most: PyReadonlyArray1<'py, f64>,
}

impl Placement<'_> {
    fn scalings(&self) -> Vec<Scaling> {
        let ranges = self.least.as_array().into_iter().zip(self.most.as_array());
        let columns = self.centres.as_array().into_iter().zip(ranges);
        columns.map(|(&centre, (&least, &most))| Scaling { centre, least, most }).collect()
    }
}

/// A copy with room for the padding, which saves a second one.
fn copy(values: &PyReadonlyArray1<f64>) -> Vec<f64> {
    let mut copy = Vec::with_capacity(values.as_array().len() + BLOCK);
    copy.extend(values.as_array().iter());
    copy
}

/// The sample of all rows and terms.
#[pyfunction]
pub fn build_sample(
    monitor: &Bound<Monitor>,
    columns: StoredColumns,
    response: ResponseArrays,
    placement: Option<Placement>,
) -> PyResult<PySample> {
    let response = Response {
        y: copy(&response.y),
        offset: response.offset.as_ref().map(copy),
        frequency: response.frequency.as_ref().map(copy),
        trials: response.trials.as_ref().map(copy),
        weights: response.weights.as_ref().map(copy),
    };
    let dense: Vec<_> =
        columns.dense.iter().chain(&columns.slopes).map(|part| part.as_array()).collect();
    let first_slope = 1 + columns.dense.iter().map(|part| part.as_array().ncols()).sum::<usize>();
    let factors = columns.factors.iter().map(|own| {
        let slope = own.slope.map(|slope| first_slope + slope);
        (
            Factor { codes: own.codes.as_array().to_vec(), levels: own.levels, slope },
            &own.columns[..],
        )
    });
    let factors = factors.collect();
    let widths = columns.widths.as_slice()?.iter().map(|width| width.unsigned_abs());
    let scalings = placement.as_ref().map(Placement::scalings);
    let cost = 16 * dense.iter().map(|part| part.len()).sum::<usize>();
    let mut table = monitor
        .get()
        .run(monitor.py(), cost, |_| Table::new(&dense, factors, widths, response, scalings))?;
    require(columns.fixed <= table.terms.len(), "the fixed effects")?;
    table.fixed = columns.fixed;
    table.origin = placement.map_or(0, |placement| placement.first_row);
    Ok(PySample(Sample::new(Arc::new(table))))
}
