//! Small samples for unit tests.

use std::sync::Arc;

use ndarray::Array2;

use super::{Factor, Response, Sample, Table};

/// Values between -1 and 1 that follow no pattern of another `pace`.
pub fn column(rows: usize, pace: f64) -> Vec<f64> {
    (0..rows).map(|row| (pace * (row * row + 1) as f64).sin()).collect()
}

/// Counts from 0 to 3.
pub fn counts(rows: usize) -> Vec<f64> {
    column(rows, 0.77).iter().map(|value| (1.9 * (value + 1.0)).floor()).collect()
}

/// The sample in which each of the `columns` is a term.
pub fn sample_of(columns: &[Vec<f64>], y: Vec<f64>) -> Sample {
    let x = Array2::from_shape_fn((y.len(), columns.len()), |(row, column)| columns[column][row]);
    let response = Response { y, ..Response::default() };
    let table = Table::new(&[x.view()], Vec::new(), columns.iter().map(|_| 1), response, None);
    Sample::new(Arc::new(table.unwrap()))
}

/// The same with a factor of some `codes`, which is a fixed effect or else the last term.
pub fn panel_of(columns: &[Vec<f64>], codes: Vec<u32>, is_fixed: bool, y: Vec<f64>) -> Sample {
    let x = Array2::from_shape_fn((y.len(), columns.len()), |(row, column)| columns[column][row]);
    let levels = 1 + *codes.iter().max().unwrap() as usize;
    let own = Vec::from_iter(columns.len() + 1..columns.len() + levels);
    let factors = vec![(Factor { codes, levels, slope: None }, &own[..])];
    let widths = columns.iter().map(|_| 1).chain([own.len()]);
    let table =
        Table::new(&[x.view()], factors, widths, Response { y, ..Response::default() }, None);
    Sample::new(Arc::new(Table { fixed: usize::from(is_fixed), ..table.unwrap() }))
}
