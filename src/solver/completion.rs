//! Fits the directions along which rows are separated, to pseudo-counts on those rows.
//!
//! The rule is in docs/mathematics.md, under "When the MLE does not exist".

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::newton::{self, Problem, State};
use crate::error::Result;
use crate::family::{Family, Poisson};
use crate::linalg::{Basis, Cholesky, Matrix, Sparse, add_scaled, add_sparse, sparse_dot};
use crate::objective::Regression;
use crate::pass::evaluate::ExtraRow;

/// The trial fit has pseudo-counts this much smaller, so that it is nearly the separated limit.
const TRIAL: f64 = 1e-8;
/// A row is extreme if the trial moves it more than this many times as far as the median row.
const EXTREME: f64 = 3.0;
/// Newton's method is quick from within this distance on the scale of the link.
const NEAR: f64 = 8.0;

/// The fitted total of a level without events, whose rows would have `expected` events at the
/// overall rate. It is the sum of their pseudo-counts.
pub fn empty_level_total(expected: f64, event_size: f64) -> f64 {
    expected / (1.0 + 2.0 * expected / event_size)
}

/// A separated row, seen from the side on which its response is zero.
pub struct Separated {
    /// Its non-zero products with the directions.
    pub entries: Sparse,
    /// Its weight, times the events that a unit of its mean stands for.
    pub weight: f64,
    /// Its family, seen from that side.
    pub family: Family,
    /// Its mean under the intercept alone.
    pub null_mean: f64,
    /// Its linear predictor before the directions are fitted.
    pub start: f64,
}

/// Where a separated row would be fitted on its own.
#[derive(Clone, Copy)]
struct Target {
    pseudo_count: f64,
    /// The linear predictor that has it as its mean.
    eta: f64,
}

impl Separated {
    /// Its weighted events under the intercept alone.
    fn expected(&self) -> f64 {
        self.weight * self.null_mean
    }

    fn linear_predictor(&self, steps: &[f64]) -> f64 {
        self.start + sparse_dot(&self.entries, steps)
    }

    /// The row that pulls it towards a `target`, which it has missed by `miss` so far.
    fn pull(&self, target: Target, miss: f64, factor: f64) -> ExtraRow {
        let Target { pseudo_count, eta } = target;
        let y = factor * pseudo_count;
        let Some(slope) = self.family.slope_of_log_mean(eta) else {
            let entries = self.entries.clone();
            let family = Some(self.family);
            return ExtraRow { entries, y, offset: eta + miss, weight: self.weight, family };
        };
        // The log of the mean is taken to be linear, as it is at the target.
        ExtraRow {
            entries: self.entries.iter().map(|&(k, value)| (k, slope * value)).collect(),
            y,
            offset: pseudo_count.ln() + slope * miss,
            weight: self.weight / slope,
            family: Some(Family::Poisson(Poisson)),
        }
    }

    /// Its quadratic form in a matrix.
    fn form(&self, matrix: &Matrix) -> f64 {
        let pairs = self.entries.iter().flat_map(|a| self.entries.iter().map(move |b| (a, b)));
        pairs.map(|(a, b)| a.1 * b.1 * matrix.get(a.0, b.0)).sum()
    }

    /// The same number for rows that move alike, and almost surely for no others.
    fn kind(&self) -> u64 {
        let mix = |hash: u64, &(k, value): &(usize, f64)| {
            FxBuildHasher.hash_one((hash, k, value.to_bits()))
        };
        self.entries.iter().fold(0, mix)
    }
}

/// The cross-products of the rows, each weighted by its expected events and its `shares`.
fn gram(rows: &[Separated], shares: &[f64], size: usize) -> Matrix {
    let mut gram = Matrix::for_vectors(size, rows.iter().map(|row| &row.entries[..]));
    for (row, share) in rows.iter().zip(shares) {
        gram.add_outer(share * row.expected(), &row.entries);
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
    regression: &Regression,
    rows: &[Separated],
    shares: &[f64],
    size: usize,
    factor: f64,
) -> Result<Option<Vec<f64>>> {
    let cholesky = Cholesky::new(&gram(rows, shares, size));
    let inverse = cholesky.inverse();
    let mut targets = Vec::new();
    let mut steps = vec![0.0; size];
    for (row, share) in rows.iter().zip(shares) {
        let form = row.form(&inverse);
        let pseudo_count =
            row.null_mean / (1.0 + 2.0 / (regression.sample.event_size * share * form));
        let eta = row.family.link(pseudo_count).clamp(-200.0, 200.0);
        let pull = share * row.expected() * (eta - row.start);
        add_sparse(&mut steps, pull, &row.entries);
        targets.push(Target { pseudo_count, eta });
    }
    // The first steps are the least squares fit of the pseudo-counts' links.
    cholesky.solve(&mut steps);
    let misses: Vec<f64> = rows
        .iter()
        .zip(&targets)
        .map(|(row, target)| row.linear_predictor(&steps) - target.eta)
        .collect();
    let in_logs =
        |k: usize| misses[k] * rows[k].family.slope_of_log_mean(targets[k].eta).unwrap_or(1.0);
    let farthest = (0..rows.len()).fold(NEAR, |most, k| in_logs(k).abs().max(most));
    let doublings = (farthest / NEAR).log2().ceil();
    let mut further = vec![0.0; size];
    for left in (0..=doublings as i32).rev() {
        let part = 0.5f64.powi(left);
        let extra =
            rows.iter().enumerate().map(|(k, row)| row.pull(targets[k], part * misses[k], factor));
        let mut problem = [Problem {
            extra: extra.collect(),
            beta: further.iter().map(|step| 2.0 * step).collect(),
            tolerance: if left == 0 && factor == 1.0 { 1e-12 } else { 1e-3 * factor.sqrt() },
            ..Problem::default()
        }];
        let magnitude = 10.0 * size as f64 * regression.sample.event_size * factor;
        newton::solve(regression, magnitude, &mut problem)?;
        let [Problem { state: State::Converged, beta, .. }] = problem else { return Ok(None) };
        further = beta;
    }
    add_scaled(&mut steps, 1.0, &further);
    Ok(Some(steps))
}

/// One row of each kind that shares its directions with other kinds. Any other kind has one to
/// itself, as an empty level does, and so flattens no slope.
fn kinds_that_share(rows: &[Separated], size: usize) -> FxHashMap<u64, &Separated> {
    let mut kinds: FxHashMap<_, _> = rows.iter().map(|row| (row.kind(), row)).collect();
    if kinds.len() <= size {
        kinds.clear();
    }
    loop {
        let (mut users, count) = (vec![0; size], kinds.len());
        kinds.values().flat_map(|row| &row.entries).for_each(|&(k, _)| users[k] += 1);
        kinds.retain(|_, row| row.entries.iter().all(|&(k, _)| users[k] > 1));
        if kinds.len() == count {
            return kinds;
        }
    }
}

/// One far row would take nearly all the leverage, and its pseudo-count would flatten the slope.
/// So a row's share falls with the fourth power of its move in a trial fit, beyond the usual one.
fn shares(regression: &Regression, rows: &[Separated], size: usize) -> Result<Vec<f64>> {
    let equal = vec![1.0; rows.len()];
    let sharing = kinds_that_share(rows, size);
    if sharing.is_empty() {
        return Ok(equal);
    }
    let Some(trial) = fit(regression, rows, &equal, size, TRIAL)? else { return Ok(equal) };
    let moved = |row: &Separated| row.linear_predictor(&trial) - row.family.link(row.null_mean);
    let moves: Vec<f64> = rows.iter().map(|row| moved(row).abs()).collect();
    let mut order: Vec<usize> = (0..rows.len()).collect();
    order.sort_by(|&a, &b| moves[a].total_cmp(&moves[b]));
    let mut left = rows.iter().map(|row| row.weight).sum::<f64>() / 2.0;
    let middle = order.iter().find(|&&k| {
        left -= rows[k].weight;
        left <= 0.0
    });
    let usual = EXTREME * moves[*middle.unwrap_or(&0)];
    let share = |(row, moved): (&Separated, f64)| match sharing.contains_key(&row.kind()) {
        true => (usual / moved).min(1.0).powi(4),
        false => 1.0,
    };
    Ok(rows.iter().zip(moves).map(share).collect())
}

/// Moves `beta` along the `directions` to the fit of the pseudo-counts, and says whether that
/// worked. The rows' entries are their products with those directions.
pub fn complete(
    regression: &Regression,
    mut rows: Vec<Separated>,
    directions: &[Sparse],
    beta: &mut [f64],
) -> Result<bool> {
    let all = gram(&rows, &vec![1.0; rows.len()], directions.len());
    let needed = Basis::of_all(&all, rows.len()).kept;
    for row in &mut rows {
        row.entries.retain_mut(|(k, _)| needed.binary_search(k).map(|place| *k = place).is_ok());
    }
    let shares = shares(regression, &rows, needed.len())?;
    let Some(steps) = fit(regression, &rows, &shares, needed.len(), 1.0)? else { return Ok(false) };
    for (&k, step) in needed.iter().zip(steps) {
        add_sparse(beta, step, &directions[k]);
    }
    Ok(true)
}
