//! Merging rows with the same covariates, which changes no fit and no lowered refit.

use std::collections::hash_map::Entry;
use std::hash::Hasher;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet, FxHasher};

use super::{Response, Sample, Storage, Table};
use crate::family::Family;

/// Smaller tables gain less than the search costs.
const FEWEST_ROWS: usize = 2_000;
/// Merging must leave at most this share of the rows, which also bounds the memory it takes.
const LARGEST_SHARE: f64 = 0.5;

/// The distinct rows of a table, and which of them each row is.
pub struct Distinct {
    storage: Arc<Storage>,
    groups: Arc<[u32]>,
}

/// A sample with as few rows as will give the same fits.
#[derive(Clone)]
pub struct Condensed {
    /// The merged rows.
    pub sample: Sample,
    /// What to add to their loss to get the original's.
    pub shift: f64,
    /// The merged row of each original row, if any were merged.
    pub groups: Option<Arc<[u32]>>,
}

impl Condensed {
    /// The merged row of an original row.
    pub fn merged_row(&self, row: usize) -> usize {
        self.groups.as_ref().map_or(row, |groups| groups[row] as usize)
    }
}

fn words(storage: &Storage, row: usize) -> impl Iterator<Item = u64> {
    let values = storage.block(row / storage.height)[row % storage.height..].iter();
    let codes = storage.factors.iter().map(move |factor| u64::from(factor.codes[row]));
    values.step_by(storage.height).map(|value| value.to_bits()).chain(codes)
}

fn hash(storage: &Storage, row: usize) -> u64 {
    let mut hasher = FxHasher::default();
    // Round numbers differ only in their high bits, which this hasher would lose.
    words(storage, row).for_each(|word| hasher.write_u64(word ^ (word >> 32)));
    hasher.finish()
}

/// Tells from a few scattered rows, by the birthday effect, whether a search is worth making.
fn has_repeats(storage: &Storage) -> bool {
    let draws = 4 * storage.rows.isqrt();
    let rows: FxHashSet<usize> = (0..draws)
        .map(|draw| crate::random::scramble(draw as u64) as usize % storage.rows)
        .collect();
    let seen: FxHashSet<u64> = rows.iter().map(|&row| hash(storage, row)).collect();
    rows.len() - seen.len() >= 4
}

impl Distinct {
    fn find(storage: &Storage) -> Option<Self> {
        if !(FEWEST_ROWS..u32::MAX as usize).contains(&storage.rows) || !has_repeats(storage) {
            return None;
        }
        let (mut seen, mut firsts) = (FxHashMap::default(), Vec::new());
        let mut groups = Vec::with_capacity(storage.rows);
        for row in 0..storage.rows {
            let group = match seen.entry(hash(storage, row)) {
                Entry::Vacant(entry) => *entry.insert(firsts.len()),
                Entry::Occupied(entry)
                    if words(storage, row).eq(words(storage, firsts[*entry.get()])) =>
                {
                    *entry.get()
                }
                Entry::Occupied(_) => firsts.len(),
            };
            if group == firsts.len() {
                firsts.push(row);
                if firsts.len() as f64 > LARGEST_SHARE * storage.rows as f64 {
                    return None;
                }
            }
            groups.push(group as u32);
        }
        Some(Self { storage: Arc::new(storage.take(&firsts).ok()?), groups: groups.into() })
    }

    fn total(&self, value: impl Fn(usize) -> f64) -> Vec<f64> {
        let mut totals = vec![0.0; self.storage.rows];
        for (row, &group) in self.groups.iter().enumerate() {
            totals[group as usize] += value(row);
        }
        totals
    }
}

impl Sample {
    /// Merges rows with equal covariates, where there are many and the likelihood allows it.
    pub fn condense(&self) -> Condensed {
        let table = &*self.table;
        let mergeable = match table.family {
            Family::Poisson => true,
            Family::Binomial => table.offset.is_none(),
            Family::Gaussian | Family::Cox => false,
        };
        // Searched outside the cell: a worker that blocked on it could be asked to fill it too.
        if mergeable && self.remote.is_none() && table.distinct.get().is_none() {
            table.distinct.set(Distinct::find(&table.storage)).ok();
        }
        let Some(Some(distinct)) = table.distinct.get() else {
            return Condensed { sample: self.clone(), shift: 0.0, groups: None };
        };
        let weight = distinct.total(|row| self.weight[row]);
        let mean = |totals: Vec<f64>, empty: f64| -> Vec<f64> {
            totals
                .iter()
                .zip(&weight)
                .map(|(total, &w)| if w > 0.0 { total / w } else { empty })
                .collect()
        };
        let y = mean(distinct.total(|row| self.weight[row] * table.y[row]), 0.0);
        let mut shift = 0.0;
        let offset = table.offset.as_ref().map(|offset| {
            let exposure = mean(distinct.total(|row| self.weight[row] * offset[row].exp()), 1.0);
            let merged: Vec<f64> = exposure.into_iter().map(f64::ln).collect();
            for (row, &group) in distinct.groups.iter().enumerate() {
                shift += self.weight[row] * table.y[row] * (merged[group as usize] - offset[row]);
            }
            merged
        });
        let frequency = Some(distinct.total(|row| table.weight[row]));
        let merged = Table::assemble(
            table.family,
            distinct.storage.clone(),
            table.columns.clone(),
            table.terms.clone(),
            Response { y, offset, frequency, trials: None },
        );
        let weight = if self.is_resampled() {
            Arc::new(distinct.storage.pad(weight))
        } else {
            merged.weight.clone()
        };
        let sample = Sample { table: Arc::new(merged), weight, ..self.clone() };
        Condensed { sample, shift, groups: Some(distinct.groups.clone()) }
    }
}
