//! Lowered refits that are exact on a row's neighbours, and quadratic on all the other rows.
//!
//! With `u_j = x_j' delta`, the step `delta` minimises
//!
//! ```text
//! delta' H delta / 2 + x' delta + sum over the neighbours of mu_j (exp(u_j) - 1 - u_j - u_j^2 / 2)
//! ```
//!
//! which takes no pass. In the coordinates `z = L' delta`, where `H = L L'`, its Hessian is the
//! identity but for a few directions, so conjugate gradients end in a few steps.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::levels::Levels;
use super::neighbours::{LocalRow, Neighbours};
use crate::control::{Control, try_map};
use crate::design::{Row, Shape};
use crate::error::Result;
use crate::fit::Fit;
use crate::kernels::{PADDING, exponentiate};
use crate::linalg::{Cholesky, add_scaled, dot};

/// The length of the last gradient. What is left is far below the error of the quadratic model.
const TOLERANCE: f64 = 1e-6;
const MOST_STEPS: usize = 60;

/// Some rows as one fit sees them.
struct Local<'a> {
    factor: &'a Cholesky,
    columns: &'a [usize],
    /// The rows' non-zero values, each with its position among the fit's columns.
    entries: Vec<(usize, f64)>,
    /// Each row's part of the entries.
    spans: Vec<Range<usize>>,
    means: Vec<f64>,
}

impl<'a> Local<'a> {
    fn new(fit: &'a Fit, factor: &'a Cholesky, rows: impl Iterator<Item = &'a Row>) -> Self {
        let Shape { columns, excluded, .. } = &*fit.plan.shape;
        let mut positions = vec![None; fit.beta.len()];
        columns.iter().enumerate().for_each(|(k, &column)| positions[column] = Some(k));
        let (mut entries, mut spans, mut means) = (Vec::new(), Vec::new(), Vec::new());
        for row in rows.filter(|row| excluded.binary_search(&row.index).is_err()) {
            let start = entries.len();
            entries.extend(row.entries.iter().filter_map(|&(c, x)| Some((positions[c]?, x))));
            spans.push(start..entries.len());
            means.push(row.weight * (row.offset + row.dot(&fit.beta)).exp());
        }
        Self { factor, columns, entries, spans, means }
    }

    fn rows(&self) -> impl Iterator<Item = &[(usize, f64)]> {
        self.spans.iter().map(|span| &self.entries[span.clone()])
    }

    /// How far each row moves along a direction in `z`.
    fn moves(&self, direction: &[f64]) -> Vec<f64> {
        let mut delta = direction.to_vec();
        self.factor.backward(&mut delta);
        self.rows().map(|row| row.iter().map(|&(k, value)| value * delta[k]).sum()).collect()
    }

    /// The rows' part of the gradient in `z`, given each one's `u` and `exp(u)`.
    fn pull(&self, shifts: &[f64], growths: &[f64]) -> Vec<f64> {
        let mut pull = vec![0.0; self.columns.len()];
        for (j, row) in self.rows().enumerate() {
            let excess = self.means[j] * (growths[j] - 1.0 - shifts[j]);
            row.iter().for_each(|&(k, value)| pull[k] += excess * value);
        }
        self.factor.forward(&mut pull);
        pull
    }

    /// How far the linear predictor of `row` falls when it loses an event.
    fn drop(&self, row: &Row) -> f64 {
        let mut x = row.values(self.columns);
        self.factor.forward(&mut x);
        let (leverage, count) = (dot(&x, &x), self.means.len());
        let (mut z, mut gradient) = (vec![0.0; x.len()], x.clone());
        let mut direction: Vec<f64> = x.iter().map(|entry| -entry).collect();
        let (mut shifts, mut growths) =
            (vec![0.0; count], vec![1.0; count.next_multiple_of(PADDING)]);
        for step in 0..MOST_STEPS {
            let moves = self.moves(&direction);
            let length = if step == 0 {
                // Exact for a row whose leverage comes from its level alone.
                -(-leverage.min(0.9)).ln_1p() / leverage
            } else {
                let bend =
                    (0..count).map(|j| self.means[j] * (growths[j] - 1.0) * moves[j].powi(2));
                let newton =
                    -dot(&gradient, &direction) / (dot(&direction, &direction) + bend.sum::<f64>());
                // Curvature holds only while no row moves by much more than one.
                let furthest = moves.iter().fold(0.0, |most: f64, moved| most.max(moved.abs()));
                newton / (newton.abs() * furthest).max(1.0)
            };
            add_scaled(&mut z, length, &direction);
            add_scaled(&mut shifts, length, &moves);
            growths.fill(0.0);
            growths[..count].copy_from_slice(&shifts);
            exponentiate(&mut growths);
            let mut next = self.pull(&shifts, &growths);
            add_scaled(&mut next, 1.0, &z);
            add_scaled(&mut next, 1.0, &x);
            let square = dot(&next, &next);
            if square < TOLERANCE * TOLERANCE {
                break;
            }
            // Polak and Ribière's share of the last direction.
            let kept = ((square - dot(&next, &gradient)) / dot(&gradient, &gradient)).max(0.0);
            direction
                .iter_mut()
                .zip(&next)
                .for_each(|(entry, slope)| *entry = kept * *entry - slope);
            gradient = next;
        }
        -dot(&x, &z)
    }
}

/// The drop of each rough row that has neighbours in this fit, by its position in the table.
pub fn drops(
    fit: &Fit,
    levels: &Levels,
    neighbours: &Neighbours,
    control: &Control,
) -> Result<FxHashMap<usize, f64>> {
    let Some(factor) = fit.factor() else { return Ok(FxHashMap::default()) };
    // Rough rows in the same small levels have the same neighbours.
    let mut groups: BTreeMap<Vec<usize>, Vec<&Row>> = BTreeMap::new();
    for LocalRow { row, .. } in &neighbours.rough {
        let slots = levels.of(row, &fit.plan.shape.layout).filter(|&slot| neighbours.has(slot));
        groups.entry(slots.collect()).or_default().push(row);
    }
    groups.remove(&Vec::new());
    let found = try_map(groups.into_iter().collect(), |(slots, rough)| {
        control.check()?;
        let local = Local::new(fit, factor, neighbours.in_levels(&slots));
        Ok(rough.iter().map(|row| (row.index, local.drop(row))).collect::<Vec<_>>())
    })?;
    Ok(found.into_iter().flatten().collect())
}
