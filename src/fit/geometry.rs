//! What decides, for every candidate at once, whether its MLE exists and is unique.

use std::sync::Arc;

use super::aliasing::near_repeats;
use super::newton::{self, Problem};
use super::null::Null;
use crate::design::{Row, Sample, Shape};
use crate::error::Result;
use crate::family::Family;
use crate::linalg::{Basis, Matrix, norm1};
use crate::pass::moments::Weighting;
use crate::pass::rows::Test;

/// A product with a null vector of unit absolute sum is rounding if it is below this.
pub const NEGLIGIBLE: f64 = 1e-8;

/// Exists only for a sample in which some candidate may be aliased or separated.
pub struct Geometry {
    /// Cross-products over the whole table, which decide what is aliased. For a Cox model these
    /// and the next are of contrasts within risk sets, since nothing else counts.
    pub whole: Matrix,
    /// Cross-products under the sample's frequencies, if those differ.
    pub present: Option<Matrix>,
    /// Cross-products of rows that no candidate can separate.
    pub core: Matrix,
    /// The rows that the core leaves undetermined. Only they can be separated.
    pub suspects: Vec<Row>,
    /// For a Cox model, each row's log exposure without covariates. The suspects' offsets have it.
    pub log_exposures: Vec<f64>,
    /// Each column's place in the order in which columns claim a direction that they share.
    pub precedence: Vec<usize>,
    /// Columns that would be taken for repeats of others, and are not quite.
    pub near_repeats: Vec<usize>,
}

/// Null vectors scaled for comparison with [`NEGLIGIBLE`].
pub fn directions(basis: &Basis) -> Vec<Vec<f64>> {
    let scaled = |null: &Vec<f64>| {
        let size = norm1(null);
        null.iter()
            .map(|entry| if entry.abs() < 1e-13 * size { 0.0 } else { entry / size })
            .collect()
    };
    basis.dropped.iter().map(|(_, null)| scaled(null)).collect()
}

impl Geometry {
    /// Examines the sample. `fragile` rows count as if their response might be lowered to zero.
    pub fn new(
        sample: &Sample,
        null: &Null,
        fragile: &[usize],
        precedence: &[usize],
    ) -> Result<Option<Self>> {
        let core = match sample.family() {
            Family::Binomial => sample.gram(Weighting::Plain, perfectly_fitted(sample, null)?)?,
            _ => sample.gram(Weighting::Pinned, fragile.to_vec())?,
        };
        let basis = Basis::of_all(&core, sample.rows());
        let risk_sets = sample.table.risk_sets.as_ref();
        if basis.dropped.is_empty() && risk_sets.is_none() {
            return Ok(None);
        }
        let suspects = sample.rows_where(&directions(&basis), Test::Beyond(NEGLIGIBLE))?;
        let plain = |sample: &Sample| sample.gram(Weighting::Plain, Vec::new());
        let mut geometry = Self {
            whole: plain(&sample.whole())?,
            present: None,
            core,
            suspects: sample.take(&suspects)?,
            log_exposures: Vec::new(),
            precedence: precedence.to_vec(),
            near_repeats: Vec::new(),
        };
        if !sample.is_resampled() && !basis.dropped.is_empty() {
            let order = geometry.by_precedence((0..sample.width()).collect());
            geometry.near_repeats = near_repeats(sample, &geometry.whole, &order)?;
        }
        let Some(risk_sets) = risk_sets else {
            geometry.present = sample.is_resampled().then(|| plain(sample)).transpose()?;
            return Ok(Some(geometry));
        };
        let zero = null.beta(sample.width());
        let contrasts = |sample: &Sample| sample.expand(&zero).map(|at| at.hessian);
        geometry.whole = contrasts(&sample.whole())?;
        geometry.present = sample.is_resampled().then(|| contrasts(sample)).transpose()?;
        let log_exposures = risk_sets.log_exposures(sample, &Shape::full(sample), &zero)?;
        geometry.suspects.retain_mut(|row| {
            row.offset += log_exposures[row.index];
            row.offset.is_finite()
        });
        Ok(Some(Self { log_exposures, ..geometry }))
    }

    /// Some columns in their order of precedence.
    pub fn by_precedence(&self, mut columns: Vec<usize>) -> Vec<usize> {
        columns.sort_by_key(|&column| self.precedence[column]);
        columns
    }
}

/// The binomial rows that the model with every column comes to fit without error.
///
/// Newton's method drives the separated rows there, and any row that some candidate separates
/// is separated in that model too.
fn perfectly_fitted(sample: &Sample, null: &Null) -> Result<Vec<usize>> {
    let kept = Basis::of_all(&sample.gram(Weighting::Plain, Vec::new())?, sample.rows()).kept;
    let mut problem = [Problem {
        beta: null.beta(kept.len()),
        shape: Some(Arc::new(Shape::new(sample, kept.clone(), Vec::new()))),
        tolerance: 1e-6,
        ..Problem::default()
    }];
    newton::solve(sample, null.totals.magnitude, &mut problem)?;
    let beta = crate::linalg::scatter(&problem[0].beta, &kept, sample.width());
    sample.rows_where(&[beta], Test::Escaped(9.2))
}
