//! What decides, for every candidate at once, whether its MLE exists and is unique.

use std::sync::Arc;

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
    /// Cross-products over the whole table, which decide what is aliased.
    pub whole: Matrix,
    /// Cross-products under the sample's frequencies, if those differ.
    pub present: Option<Matrix>,
    /// Cross-products of rows that no candidate can separate.
    pub core: Matrix,
    /// The rows that the core leaves undetermined. Only they can be separated.
    pub suspects: Vec<Row>,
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
    pub fn new(sample: &Sample, null: &Null, fragile: &[usize]) -> Result<Option<Self>> {
        if sample.family() == Family::Cox {
            // Only contrasts within risk sets count, and the Hessian at zero holds just those.
            let contrasts =
                |sample: &Sample| sample.expand(&null.beta(sample.width())).map(|at| at.hessian);
            let (core, whole) = (contrasts(sample)?, contrasts(&sample.whole())?);
            return Ok(Some(Self {
                present: sample.is_resampled().then(|| core.clone()),
                whole,
                core,
                suspects: Vec::new(),
            }));
        }
        let core = match sample.family() {
            Family::Binomial => sample.gram(Weighting::Plain, perfectly_fitted(sample, null)?)?,
            _ => sample.gram(Weighting::Pinned, fragile.to_vec())?,
        };
        let basis = Basis::of_all(&core, sample.rows());
        if basis.dropped.is_empty() {
            return Ok(None);
        }
        let suspects = sample.rows_where(&directions(&basis), Test::Beyond(NEGLIGIBLE))?;
        let resampled = sample.is_resampled();
        Ok(Some(Self {
            whole: sample.whole().gram(Weighting::Plain, Vec::new())?,
            present: resampled.then(|| sample.gram(Weighting::Plain, Vec::new())).transpose()?,
            core,
            suspects: sample.take(&suspects)?,
        }))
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
