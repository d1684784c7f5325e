//! A view of the table: some of its terms, under some frequencies.

use serde::{Deserialize, Serialize};

use std::ops::Range;
use std::sync::Arc;

use super::{Column, FactorSlots, Layout, Remote, Submodel, Table};
use crate::control::Control;

use crate::kernels::{Codes, Columns, Lane, ONES, PADDING};
use crate::linalg::{Sparse, sparse_dot};

/// What a fit sees. Folds, splits and resamples differ only in `weight`.
#[derive(Clone)]
pub struct Sample {
    /// The shared rows.
    pub table: Arc<Table>,
    /// The columns in view, the intercept first. Coefficients are indexed by position here.
    pub columns: Arc<[Column]>,
    /// The positions of each term in view.
    pub terms: Arc<[Range<usize>]>,
    /// Those of each fixed effect. They follow the terms, and every model has them.
    pub fixed: Arc<[Range<usize>]>,
    /// Each row's frequency times the weight of one copy of it.
    pub weight: Arc<Vec<f64>>,
    /// How much of the loss is one event: 1, but for amounts in arbitrary units.
    pub event_size: f64,
    /// Whether the table's weights say how many units a row stands for, and not how precise it is.
    pub has_sampling_weights: bool,
    /// Cancellation and progress.
    pub control: Arc<Control>,
    /// Where the rows are, if not here. The table then serves only to describe the columns.
    pub remote: Option<Remote>,
}

/// One row, taken out of the table.
#[derive(Clone, Serialize, Deserialize)]
pub struct Row {
    /// Its position.
    pub index: usize,
    /// Its non-zero columns in view.
    pub entries: Sparse,
    /// Its code in each of the table's factors.
    pub codes: Vec<u32>,
    /// Its response.
    pub y: f64,
    /// Its offset.
    pub offset: f64,
    /// Its weight in the sample.
    pub weight: f64,
    /// The weight of one copy of it.
    pub copy_weight: f64,
}

impl Row {
    /// The inner product with coefficients for every column in view.
    pub fn dot(&self, coefficients: &[f64]) -> f64 {
        sparse_dot(&self.entries, coefficients)
    }

    /// The slot of its level in each of some factors.
    pub fn levels(&self, factors: &[FactorSlots]) -> impl Iterator<Item = usize> {
        factors.iter().map(|slots| slots.start + self.codes[slots.factor] as usize)
    }

    /// The values in `columns`, which are in order.
    pub fn values(&self, columns: &[usize]) -> Vec<f64> {
        let (mut values, mut position) = (vec![0.0; columns.len()], 0);
        for &(column, value) in &self.entries {
            // Among dense columns it is mostly the next.
            if columns.get(position).is_some_and(|&next| next < column) {
                position += columns[position..].partition_point(|&other| other < column);
            }
            if columns.get(position) == Some(&column) {
                values[position] = value;
                position += 1;
            }
        }
        values
    }
}

/// The rows that a pass sees at once. Rows of padding have weight zero.
pub struct Block<'a> {
    /// The position of the first row in the whole table.
    pub first: usize,
    /// Rows, without padding.
    pub filled: usize,
    /// The weight of one copy of each row.
    pub copy_weight: &'a [f64],
    /// Its binomial trials.
    pub trials: &'a [f64],
    /// The weight that the user gave it.
    pub given_weight: &'a [f64],
    local: usize,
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
        &self.table.storage.factors[factor].codes[self.local..][..self.rows]
    }

    /// A factor of a layout.
    pub fn factor(&self, slots: &FactorSlots) -> Codes<'a> {
        let column =
            |stored: usize| &self.values[stored * self.table.storage.height..][..self.rows];
        Codes {
            slots: slots.range(),
            codes: self.codes(slots.factor),
            slope: slots.slope.map(column),
        }
    }

    /// The copies of a row that has `weight[row]`.
    pub fn copies(&self, weight: &[f64], row: usize) -> f64 {
        if weight[row] > 0.0 { weight[row] / self.copy_weight[row] } else { 0.0 }
    }

    /// The part of `rows`, which are in order, that lies in this block.
    pub fn among(&self, rows: &[usize]) -> Range<usize> {
        rows.partition_point(|&row| row < self.first)
            ..rows.partition_point(|&row| row < self.first + self.filled)
    }

    /// The weights, with zeros at the positions in `excluded`, which are in order.
    pub fn weight_without<'b>(&'b self, excluded: &[usize], scratch: &'b mut Lane) -> &'b [f64] {
        let inside = &excluded[self.among(excluded)];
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
        let (terms, fixed) = table.terms.split_at(table.terms.len() - table.fixed);
        Self {
            columns: table.columns.as_slice().into(),
            terms: terms.into(),
            fixed: fixed.into(),
            weight: table.weight.clone(),
            event_size: 1.0,
            has_sampling_weights: false,
            control: Arc::default(),
            remote: None,
            table,
        }
    }

    /// The same rows with only some of the terms in view.
    pub fn select(&self, terms: &[usize]) -> Self {
        self.with_view(terms.iter().map(|&term| &self.terms[term]), self.fixed.iter())
    }

    /// The same rows without one of the fixed effects in view.
    pub fn without(&self, effect: usize) -> Self {
        let (before, after) = (&self.fixed[..effect], &self.fixed[effect + 1..]);
        self.with_view(self.terms.iter(), before.iter().chain(after))
    }

    /// The same rows with only the intercept in view.
    pub fn bare(&self) -> Self {
        self.with_view([].iter(), [].iter())
    }

    /// The same rows with only some runs of columns in view, as its terms and its fixed effects.
    fn with_view<'a>(
        &self,
        terms: impl Iterator<Item = &'a Range<usize>>,
        fixed: impl Iterator<Item = &'a Range<usize>>,
    ) -> Self {
        let mut columns = vec![self.columns[0]];
        let mut append = |run: &Range<usize>| {
            columns.extend_from_slice(&self.columns[run.clone()]);
            columns.len() - run.len()..columns.len()
        };
        let terms = terms.map(&mut append).collect();
        let fixed = fixed.map(&mut append).collect();
        Self { columns: columns.into(), terms, fixed, ..self.clone() }
    }

    /// The same view under other frequencies.
    pub fn with_frequency(&self, frequency: Vec<f64>) -> Self {
        let weight =
            super::weigh(self.table.storage.pad(frequency), self.table.copy_weight.as_deref());
        Self { weight: Arc::new(weight), ..self.clone() }
    }

    /// The same view under the table's own frequencies.
    pub fn whole(&self) -> Self {
        let remote = self.remote.clone().map(|remote| Remote { resampled: None, ..remote });
        Self { weight: self.table.weight.clone(), remote, ..self.clone() }
    }

    /// Whether the frequencies are other than the table's own.
    pub fn is_resampled(&self) -> bool {
        self.remote.as_ref().map_or(!Arc::ptr_eq(&self.weight, &self.table.weight), |remote| {
            remote.resampled.is_some()
        })
    }

    /// Cuts `count` fits into batches that advance in lockstep, given each one's columns.
    ///
    /// In memory, small batches share out well. Elsewhere each sweep is dear, so only the size
    /// of the Hessians limits a batch.
    pub fn batches(&self, count: usize, columns: impl Fn(usize) -> usize) -> Vec<Range<usize>> {
        let (budget, least) =
            if self.remote.is_some() { (1 << 24, 256) } else { (1 << 21, 1 << 16) };
        // The levels of the largest factor have no rows of their own in a Hessian.
        let full_rows =
            self.width() - crate::linalg::longest(&Submodel::full(self).layout.runs()).len();
        crate::control::runs(count, budget, |k| match self.width() * full_rows > least {
            true => (columns(k) * columns(k).min(full_rows)).max(least),
            false => least,
        })
    }

    /// The number of rows in the table.
    pub fn rows(&self) -> usize {
        self.remote.as_ref().map_or(self.table.storage.rows, |remote| remote.rows)
    }

    /// The number of columns in view.
    pub fn width(&self) -> usize {
        self.columns.len()
    }

    /// The stored factor of a fixed effect, unless it has one level and so no column.
    pub fn factor_of(&self, effect: &Range<usize>) -> Option<usize> {
        match self.columns[effect.clone()].first()? {
            Column::Level { factor, .. } => Some(*factor),
            Column::Dense(_) => None,
        }
    }

    /// One block of rows.
    pub fn block(&self, block: usize) -> Block<'_> {
        let table = &*self.table;
        let first = block * table.storage.height;
        let rows = (table.storage.rows - first).next_multiple_of(PADDING).min(table.storage.height);
        let offset = table.offset.as_ref().map_or(&*Lane::ZERO, |offset| &offset[first..]);
        fn or_ones(values: &Option<Vec<f64>>, first: usize, rows: usize) -> &[f64] {
            &values.as_ref().map_or(&ONES[..], |values| &values[first..])[..rows]
        }
        Block {
            first: table.origin + first,
            local: first,
            filled: rows.min(table.storage.rows - first),
            copy_weight: or_ones(&table.copy_weight, first, rows),
            trials: or_ones(&table.trials, first, rows),
            given_weight: or_ones(&table.weights, first, rows),
            rows,
            y: &table.y[first..][..rows],
            offset: &offset[..rows],
            weight: &self.weight[first..][..rows],
            table,
            values: table.storage.block(block),
        }
    }
}
