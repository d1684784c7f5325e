//! Copies a design into the core.

use std::sync::Arc;

use numpy::{PyReadonlyArray1, PyReadonlyArray2};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::monitor::Monitor;
use super::sample::PySample;
use crate::cox::RiskSets;
use crate::data::{Column, Factor, Response, Sample, Scaling, Table};
use crate::error::require;
use crate::family::Family;

/// A factor's codes, their number, their columns, and the slope that multiplies them.
#[derive(FromPyObject)]
struct CodedParts<'py>(PyReadonlyArray1<'py, u32>, usize, Vec<usize>, Option<usize>);

/// The parts of a design, from a dict. See [`Table`].
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Parts<'py> {
    family: String,
    dense: Vec<PyReadonlyArray2<'py, f64>>,
    slopes: Vec<PyReadonlyArray2<'py, f64>>,
    factors: Vec<CodedParts<'py>>,
    widths: PyReadonlyArray1<'py, isize>,

    y: PyReadonlyArray1<'py, f64>,
    offset: Option<PyReadonlyArray1<'py, f64>>,
    frequency: Option<PyReadonlyArray1<'py, f64>>,
    trials: Option<PyReadonlyArray1<'py, f64>>,
    /// A partition's first row, and the centre, least and greatest value of each dense column.
    #[pyo3(default)]
    partition: Option<(usize, Vec<[f64; 3]>)>,
    #[pyo3(default)]
    risk_sets: Option<(PyReadonlyArray2<'py, isize>, PyReadonlyArray1<'py, bool>)>,
    /// Pairs of columns with the covariance of their errors.
    #[pyo3(default)]
    noise: Vec<(usize, usize, f64)>,
}

/// A copy with room for the padding, which saves a second one.
fn copy(values: &PyReadonlyArray1<f64>) -> Vec<f64> {
    let mut copy = Vec::with_capacity(values.as_array().len() + crate::kernels::BLOCK);
    copy.extend(values.as_array().iter());
    copy
}

/// The sample of all rows and terms.
#[pyfunction]
pub fn build_sample(monitor: &Bound<Monitor>, parts: Parts) -> PyResult<PySample> {
    let family = match parts.family.as_str() {
        "poisson" => Family::Poisson,
        "gaussian" => Family::Gaussian,
        "binomial" => Family::Binomial,
        "cox" => Family::Cox,
        other => return Err(PyValueError::new_err(format!("unknown family {other}"))),
    };
    let [offset, frequency, trials] =
        [&parts.offset, &parts.frequency, &parts.trials].map(|values| values.as_ref().map(copy));
    let response = Response { y: copy(&parts.y), offset, frequency, trials };
    let dense: Vec<_> =
        parts.dense.iter().chain(&parts.slopes).map(|part| part.as_array()).collect();
    let first_slope = 1 + parts.dense.iter().map(|part| part.as_array().ncols()).sum::<usize>();
    let factors = parts.factors.iter().map(|CodedParts(codes, levels, columns, slope)| {
        let slope = slope.map(|slope| first_slope + slope);
        (Factor { codes: codes.as_array().to_vec(), levels: *levels, slope }, &columns[..])
    });
    let factors = factors.collect();
    let widths = parts.widths.as_slice()?.iter().map(|width| width.unsigned_abs());
    let (origin, scalings) = parts.partition.unzip();
    let scalings = scalings.map(|all| {
        all.into_iter().map(|[centre, least, most]| Scaling { centre, least, most }).collect()
    });
    let cost = 16 * dense.iter().map(|part| part.len()).sum::<usize>();
    let mut table = monitor.get().run(monitor.py(), cost, |_| {
        Table::new(family, &dense, factors, widths, response, scalings)
    })?;
    table.origin = origin.unwrap_or(0);
    table.risk_sets = parts.risk_sets.map(|(spans, opens)| {
        let spans = spans.as_array();
        let spans =
            spans.rows().into_iter().map(|span| [span[0], span[1]].map(isize::unsigned_abs));
        RiskSets::new(spans.collect(), opens.as_array().to_vec())
    });
    require(table.risk_sets.is_some() == (family == Family::Cox), "the risk sets")?;
    for (a, b, covariance) in parts.noise {
        let (Some(&Column::Dense(a)), Some(&Column::Dense(b))) =
            (table.columns.get(a), table.columns.get(b))
        else {
            return Err(PyValueError::new_err("only dense columns can carry measurement error"));
        };
        let scalings = &table.storage.scalings;
        table.noise.push((a, b, covariance / scalings[a].scale() / scalings[b].scale()));
    }
    Ok(PySample(Sample::new(Arc::new(table))))
}
