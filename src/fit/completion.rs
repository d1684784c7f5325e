//! Fits the directions along which rows are separated, to pseudo-counts on those rows.
//!
//! The rule is in docs/mathematics.md, under "When the MLE does not exist".

use rustc_hash::FxHashSet;

use super::newton::{self, ExtraRow, Problem, State};
use crate::design::Sample;
use crate::error::Result;
use crate::linalg::{Basis, Cholesky, Matrix, add_scaled};

/// The trial fit has pseudo-counts this much smaller, so that it is nearly the separated limit.
const TRIAL: f64 = 1e-8;
/// A row is extreme if the trial moves it more than this many times as far as the median row.
const EXTREME: f64 = 3.0;
/// Newton's method is quick from within this distance on the scale of the link.
const NEAR: f64 = 8.0;

/// A separated row, seen from the side on which its response is zero.
pub struct Separated {
    /// Its non-zero products with the directions.
    pub entries: Vec<(usize, f64)>,
    /// Its weight.
    pub weight: f64,
    /// Its mean under the intercept alone.
    pub null_mean: f64,
    /// Its linear predictor before the directions are fitted.
    pub start: f64,
}

impl Separated {
    fn linear_predictor(&self, steps: &[f64]) -> f64 {
        self.start + self.entries.iter().map(|&(k, value)| value * steps[k]).sum::<f64>()
    }
}

/// The cross-products of the rows, each weighted by its null mean and its `shares`.
fn gram(rows: &[Separated], shares: &[f64], size: usize) -> Matrix {
    let mut gram = Matrix::zeros(size);
    for (row, share) in rows.iter().zip(shares) {
        gram.add_outer(share * row.weight * row.null_mean, &row.entries);
    }
    gram
}

/// The steps along the directions that fit the pseudo-counts times `factor`, if they are found.
/// The rows have these `shares` in the leverages.
///
/// An extreme value in another column can leave a row hundreds of units from its pseudo-count,
/// where Newton's method crawls. So the rows start only a part of their way out, which is doubled
/// after each fit.
fn fit(
    sample: &Sample,
    rows: &[Separated],
    shares: &[f64],
    size: usize,
    factor: f64,
) -> Result<Option<Vec<f64>>> {
    let cholesky = Cholesky::new(&gram(rows, shares, size));
    let inverse = cholesky.inverse();
    let (mut pseudo_counts, mut targets, mut steps) = (Vec::new(), Vec::new(), vec![0.0; size]);
    for (row, share) in rows.iter().zip(shares) {
        let pairs = row.entries.iter().flat_map(|a| row.entries.iter().map(move |b| (a, b)));
        let form: f64 = pairs.map(|(a, b)| a.1 * b.1 * inverse[a.0][b.0]).sum();
        let pseudo_count = row.null_mean / (1.0 + 2.0 / (sample.event_size * share * form));
        let target = sample.family().link(pseudo_count).clamp(-200.0, 200.0);
        let pull = share * row.weight * row.null_mean * (target - row.start);
        row.entries.iter().for_each(|&(k, value)| steps[k] += pull * value);
        pseudo_counts.push(factor * pseudo_count);
        targets.push(target);
    }
    // The first steps are the least squares fit of the pseudo-counts' links.
    cholesky.solve(&mut steps);
    let misses: Vec<f64> = rows
        .iter()
        .zip(&targets)
        .map(|(row, target)| row.linear_predictor(&steps) - target)
        .collect();
    let doublings =
        (misses.iter().fold(1.0, |most, miss| (miss.abs() / NEAR).max(most))).log2().ceil();
    let mut further = vec![0.0; size];
    for left in (0..=doublings as i32).rev() {
        let extra = rows.iter().enumerate().map(|(k, row)| ExtraRow {
            entries: row.entries.clone(),
            y: pseudo_counts[k],
            offset: targets[k] + misses[k] * 0.5f64.powi(left),
            weight: row.weight,
        });
        let mut problem = [Problem {
            extra: extra.collect(),
            beta: further.iter().map(|step| 2.0 * step).collect(),
            tolerance: if left == 0 && factor == 1.0 { 1e-12 } else { 1e-3 * factor.sqrt() },
            ..Problem::default()
        }];
        let magnitude = 10.0 * size as f64 * sample.event_size * factor;
        newton::solve(sample, magnitude, &mut problem)?;
        let [Problem { state: State::Converged, beta, .. }] = problem else { return Ok(None) };
        further = beta;
    }
    add_scaled(&mut steps, 1.0, &further);
    Ok(Some(steps))
}

/// One far row would take nearly all the leverage, and its pseudo-count would flatten the slope.
/// So a row's share falls with the fourth power of its move in a trial fit, beyond the usual one.
fn shares(sample: &Sample, rows: &[Separated], size: usize) -> Result<Vec<f64>> {
    let equal = vec![1.0; rows.len()];
    let pattern = |row: &Separated| row.entries.iter().map(|e| (e.0, e.1.to_bits())).collect();
    if rows.iter().map(pattern).collect::<FxHashSet<Vec<_>>>().len() <= size {
        // Each kind of row has a direction to itself, as empty levels do, so shares cancel.
        return Ok(equal);
    }
    let Some(trial) = fit(sample, rows, &equal, size, TRIAL)? else { return Ok(equal) };
    let moved =
        |row: &Separated| row.linear_predictor(&trial) - sample.family().link(row.null_mean);
    let moves: Vec<f64> = rows.iter().map(|row| moved(row).abs()).collect();
    let mut order: Vec<usize> = (0..rows.len()).collect();
    order.sort_by(|&a, &b| moves[a].total_cmp(&moves[b]));
    let mut left = rows.iter().map(|row| row.weight).sum::<f64>() / 2.0;
    let middle = order.iter().find(|&&k| {
        left -= rows[k].weight;
        left <= 0.0
    });
    let usual = EXTREME * moves[*middle.unwrap_or(&0)];
    Ok(moves.iter().map(|moved| (usual / moved).min(1.0).powi(4)).collect())
}

/// Moves `beta` along the `directions` to the fit of the pseudo-counts, and says whether that
/// worked. The rows' entries are their products with those directions.
pub fn complete(
    sample: &Sample,
    mut rows: Vec<Separated>,
    directions: &[Vec<f64>],
    beta: &mut [f64],
) -> Result<bool> {
    let all = gram(&rows, &vec![1.0; rows.len()], directions.len());
    let needed = Basis::of_all(&all, rows.len()).kept;
    for row in &mut rows {
        row.entries.retain_mut(|(k, _)| needed.binary_search(k).map(|place| *k = place).is_ok());
    }
    let shares = shares(sample, &rows, needed.len())?;
    let Some(steps) = fit(sample, &rows, &shares, needed.len(), 1.0)? else { return Ok(false) };
    for (&k, step) in needed.iter().zip(steps) {
        add_scaled(beta, step, &directions[k]);
    }
    Ok(true)
}
