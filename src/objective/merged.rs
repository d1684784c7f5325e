//! A regression on as few rows as will give the same fits.

use std::sync::Arc;

use super::Regression;
use crate::control::Control;

/// A regression, and the same with its equal rows merged.
#[derive(Clone)]
pub struct Merged {
    /// As it was given.
    pub original: Regression,
    /// On the merged rows, which are the original ones if none were merged.
    pub regression: Regression,
    /// What to add to its loss to get the original's.
    pub shift: f64,
    /// The merged row of each original row, if any were merged.
    groups: Option<Arc<[u32]>>,
}

impl Merged {
    /// Merges rows with equal covariates, where there are many and the objective allows it.
    pub fn new(original: Regression) -> Self {
        let Some((sample, shift)) = original.objective.merge_equal_rows(&original.sample) else {
            return Self { regression: original.clone(), original, shift: 0.0, groups: None };
        };
        let groups = original.sample.distinct_rows().map(|distinct| distinct.groups.clone());
        Self { regression: original.on(sample), original, shift, groups }
    }

    /// Whether any rows were merged.
    pub fn has_merged_rows(&self) -> bool {
        self.groups.is_some()
    }

    /// Has its passes watched through `control`.
    pub fn watch(&mut self, control: &Arc<Control>) {
        self.original.sample.control = control.clone();
        self.regression.sample.control = control.clone();
    }

    /// The merged row of an original row.
    pub fn merged_row(&self, row: usize) -> usize {
        self.groups.as_ref().map_or(row, |groups| groups[row] as usize)
    }

    /// The original rows that are among the merged rows `rows`, which are in order.
    pub fn original_rows(&self, rows: Vec<usize>) -> Vec<usize> {
        let Some(groups) = self.groups.as_ref().filter(|_| !rows.is_empty()) else {
            return rows;
        };
        let is_among = |&row: &usize| {
            self.original.sample.weight[row] > 0.0
                && rows.binary_search(&(groups[row] as usize)).is_ok()
        };
        (0..groups.len()).filter(is_among).collect()
    }
}
