//! Merging rows with the same covariates, which changes no fit and no lowered refit.

use std::collections::hash_map::Entry;
use std::hash::Hasher;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet, FxHasher};

use super::{Response, Sample, Storage};

/// Smaller tables gain less than the search costs.
const FEWEST_ROWS: usize = 2_000;
/// Merging must leave at most this share of the rows, which also bounds the memory it takes.
const LARGEST_SHARE: f64 = 0.5;

/// The distinct rows of a table, and which of them each row is.
pub struct Distinct {
    storage: Arc<Storage>,
    /// For each row of the table, its distinct row.
    pub groups: Arc<[u32]>,
}

/// The bits of a row's values and codes.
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
        let mut seen = FxHashMap::default();
        let mut firsts = Vec::new();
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

    /// The sum of some value over the rows that each distinct row stands for.
    fn total(&self, value: impl Fn(usize) -> f64) -> Vec<f64> {
        let mut totals = vec![0.0; self.storage.rows];
        for (row, &group) in self.groups.iter().enumerate() {
            totals[group as usize] += value(row);
        }
        totals
    }

    /// Its mean under a sample's weights; `otherwise` where those are all zero.
    pub fn mean(&self, sample: &Sample, value: impl Fn(usize) -> f64, otherwise: f64) -> Vec<f64> {
        let weights = self.total(|row| sample.weight[row]);
        let totals = self.total(|row| sample.weight[row] * value(row));
        let mean =
            |(total, weight): (f64, f64)| if weight > 0.0 { total / weight } else { otherwise };
        totals.into_iter().zip(weights).map(mean).collect()
    }

    /// The sample of the distinct rows, with their total weights, their mean responses, and `offset`.
    pub fn merge(&self, sample: &Sample, offset: Option<Vec<f64>>) -> Sample {
        let table = &*sample.table;
        let y = self.mean(sample, |row| table.y[row], 0.0);
        let frequency = Some(self.total(|row| table.weight[row]));
        let response = Response { y, offset, frequency, ..Response::default() };
        let merged = table.with_rows(self.storage.clone(), response);
        let weight = if sample.is_resampled() {
            Arc::new(self.storage.pad(self.total(|row| sample.weight[row])))
        } else {
            merged.weight.clone()
        };
        Sample { table: Arc::new(merged), weight, ..sample.clone() }
    }
}

impl Sample {
    /// The table's distinct rows, if they are in memory and few enough to be worth merging.
    pub fn distinct_rows(&self) -> Option<&Distinct> {
        let table = &*self.table;
        // Searched outside the cell: a worker that blocked on it could be asked to fill it too.
        if self.remote.is_none() && table.distinct.get().is_none() {
            table.distinct.set(Distinct::find(&table.storage)).ok();
        }
        table.distinct.get()?.as_ref()
    }
}
