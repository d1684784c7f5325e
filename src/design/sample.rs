//! A view of the table: some of its terms, under some frequencies.

use std::sync::Arc;

use super::{Column, Layout, Table};
use crate::control::Control;
use crate::family::Family;
use crate::kernels::{Columns, Lane, PADDING};

/// What a fit sees. Folds, splits and resamples differ only in `weight`.
#[derive(Clone)]
pub struct Sample {
    /// The shared rows.
    pub table: Arc<Table>,
    /// The columns in view, the intercept first. Coefficients are indexed by position here.
    pub columns: Arc<[Column]>,
    /// The positions of each term in view.
    pub terms: Arc<[std::ops::Range<usize>]>,
    /// Each row's frequency times its trials.
    pub weight: Arc<Vec<f64>>,
    /// Cancellation and progress.
    pub control: Arc<Control>,
}

/// One row, taken out of the table.
#[derive(Clone)]
pub struct Row {
    /// Its position.
    pub index: usize,
    /// Its non-zero columns in view.
    pub entries: Vec<(usize, f64)>,
    /// Its response.
    pub y: f64,
    /// Its offset.
    pub offset: f64,
    /// Its weight in the sample.
    pub weight: f64,
}

impl Row {
    /// The inner product with coefficients for every column in view.
    pub fn dot(&self, coefficients: &[f64]) -> f64 {
        self.entries.iter().map(|&(column, value)| value * coefficients[column]).sum()
    }

    /// The values in `columns`, which are in order.
    pub fn values(&self, columns: &[usize]) -> Vec<f64> {
        let mut values = vec![0.0; columns.len()];
        for (column, value) in &self.entries {
            if let Ok(position) = columns.binary_search(column) {
                values[position] = *value;
            }
        }
        values
    }
}

/// The rows that a pass sees at once. Rows of padding have weight zero.
pub struct Block<'a> {
    /// The position of the first row.
    pub first: usize,
    /// Rows, with padding.
    pub rows: usize,
    /// The responses.
    pub y: &'a [f64],
    /// The offsets.
    pub offset: &'a [f64],
    /// The weights.
    pub weight: &'a [f64],
    /// The whole table.
    pub table: &'a Table,
    values: &'a [f64],
}

impl<'a> Block<'a> {
    /// The dense columns of a layout.
    pub fn dense(&self, layout: &'a Layout) -> Columns<'a> {
        let stride = self.table.storage.height;
        Columns { values: self.values, stride, rows: self.rows, chosen: &layout.dense }
    }

    /// A factor's codes.
    pub fn codes(&self, factor: usize) -> &'a [u32] {
        &self.table.storage.factors[factor].codes[self.first..][..self.rows]
    }

    /// The weights, with zeros at the positions in `excluded`, which are in order.
    pub fn weight_without<'b>(&'b self, excluded: &[usize], scratch: &'b mut Lane) -> &'b [f64] {
        let after = &excluded[excluded.partition_point(|&row| row < self.first)..];
        let inside = &after[..after.partition_point(|&row| row < self.first + self.rows)];
        if inside.is_empty() {
            return self.weight;
        }
        scratch[..self.rows].copy_from_slice(self.weight);
        inside.iter().for_each(|row| scratch[row - self.first] = 0.0);
        &scratch[..self.rows]
    }
}

impl Sample {
    /// The whole table, under its own frequencies.
    pub fn new(table: Arc<Table>) -> Self {
        Self {
            columns: table.columns.as_slice().into(),
            terms: table.terms.as_slice().into(),
            weight: table.weight.clone(),
            control: Arc::default(),
            table,
        }
    }

    /// The same rows with only some of the terms in view.
    pub fn select(&self, terms: &[usize]) -> Self {
        let (mut columns, mut ranges) = (vec![self.columns[0]], Vec::new());
        for &term in terms {
            let start = columns.len();
            columns.extend_from_slice(&self.columns[self.terms[term].clone()]);
            ranges.push(start..columns.len());
        }
        Self { columns: columns.into(), terms: ranges.into(), ..self.clone() }
    }

    /// The same view under other frequencies.
    pub fn with_frequency(&self, frequency: Vec<f64>) -> Self {
        let weight = super::weigh(self.table.storage.pad(frequency), self.table.trials.as_deref());
        Self { weight: Arc::new(weight), ..self.clone() }
    }

    /// The same view under the table's own frequencies.
    pub fn whole(&self) -> Self {
        Self { weight: self.table.weight.clone(), ..self.clone() }
    }

    /// The response's distribution.
    pub fn family(&self) -> Family {
        self.table.family
    }

    /// The number of rows in the table.
    pub fn rows(&self) -> usize {
        self.table.storage.rows
    }

    /// The number of columns in view.
    pub fn width(&self) -> usize {
        self.columns.len()
    }

    /// One block of rows.
    pub fn block(&self, block: usize) -> Block<'_> {
        let table = &*self.table;
        let first = block * table.storage.height;
        let rows = (self.rows() - first).next_multiple_of(PADDING).min(table.storage.height);
        let offset = table.offset.as_ref().map_or(&*Lane::ZERO, |offset| &offset[first..]);
        Block {
            first,
            rows,
            y: &table.y[first..][..rows],
            offset: &offset[..rows],
            weight: &self.weight[first..][..rows],
            table,
            values: table.storage.block(block),
        }
    }

    /// One row.
    pub fn row(&self, index: usize) -> Row {
        let storage = &self.table.storage;
        let values = &storage.block(index / storage.height)[index % storage.height..];
        let values = self.columns.iter().map(|column| match *column {
            Column::Dense(stored) => values[stored * storage.height],
            Column::Level { factor, code } => {
                f64::from(storage.factors[factor].codes[index] as usize == code)
            }
        });
        Row {
            index,
            entries: values.enumerate().filter(|(_, value)| *value != 0.0).collect(),
            y: self.table.y[index],
            offset: self.table.offset.as_ref().map_or(0.0, |offset| offset[index]),
            weight: self.weight[index],
        }
    }
}
