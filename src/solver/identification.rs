//! What decides, for every candidate at once, whether its MLE exists and is unique.

use std::sync::Arc;

use super::aliasing::near_repeats;
use super::directions::{NEGLIGIBLE, directions};
use super::newton::{self, Problem};
use super::null::Null;
use crate::data::{Row, Sample, Submodel};
use crate::error::Result;
use crate::family::Bounds;
use crate::linalg::{Basis, Matrix, Span, in_full, scatter};
use crate::objective::Regression;
use crate::pass::moments::Weighting;
use crate::pass::rows::Test;

/// A row counts as fitted without error from this chance of the other outcome down.
/// To suspect a row wrongly costs only time.
const ESCAPED: f64 = 1e-4;

/// Exists only for a sample in which some candidate may be aliased or separated.
pub struct Identification {
    /// Cross-products over the whole table, which decide what is aliased. These and the
    /// next are those of [`crate::objective::Objective::identifying_gram`].
    pub whole: Span,
    /// Cross-products under the sample's frequencies, if those differ.
    pub present: Option<Span>,
    /// Cross-products of rows that no candidate can separate.
    pub inseparable: Arc<Matrix>,
    /// The rows that those leave undetermined. Only they can be separated.
    pub suspects: Vec<Arc<Row>>,
    /// The inseparable rows, with the suspects whose responses pin their linear predictors.
    pub pinned: Span,
    /// Where a baseline is profiled out, its part of each row's linear predictor without covariates.
    /// The suspects' offsets have it.
    pub log_exposures: Option<Vec<f64>>,
    /// Each column's place in the order in which columns claim a direction that they share.
    pub precedence: Vec<usize>,
    /// Columns that would be taken for repeats of others, and are not quite.
    pub near_repeats: Vec<usize>,
}

/// The rows that no candidate can separate.
pub struct Inseparable {
    /// Their cross-products.
    pub gram: Matrix,
    /// The fit on every column, if it took one to find them.
    pub beta: Option<Vec<f64>>,
}

impl Inseparable {
    /// `fragile` rows count as if their response might be lowered to zero.
    pub fn new(regression: &Regression, null: &Null, fragile: &[usize]) -> Result<Self> {
        let bounds = regression.family().bounds();
        if bounds.upper.is_some() {
            // Where the response has two bounds, most rows are at one, so few pin anything alone.
            return Self::by_fitting(regression, null, bounds);
        }
        Ok(Self {
            gram: regression.sample.gram(Weighting::Pinned(bounds), fragile.to_vec())?,
            beta: None,
        })
    }

    /// All rows but those that the model with every column comes to fit without error.
    ///
    /// Newton's method drives the separated rows there, and any row that some candidate separates
    /// is separated in that model too. That takes a step for each unit of the linear predictor, so the
    /// levels that have only one outcome are set aside first.
    fn by_fitting(regression: &Regression, null: &Null, bounds: Bounds) -> Result<Self> {
        let sample = &regression.sample;
        let mut perfect = in_pure_levels(sample, null)?;
        let gram = sample.gram(Weighting::Plain, perfect.clone())?;
        let kept = Basis::of_all(&gram, sample.rows()).kept;
        if kept.is_empty() {
            return Ok(Self { gram, beta: None });
        }
        let mut problem = [Problem {
            beta: null.beta(kept.len()),
            submodel: Some(Arc::new(Submodel::new(sample, kept.clone(), perfect.clone()))),
            tolerance: 1e-6,
            may_run_off: true,
            ..Problem::default()
        }];
        newton::solve(regression, null.totals.magnitude, &mut problem)?;
        let beta = scatter(&problem[0].beta, &kept, sample.width());
        let known = perfect.len();
        let [below, above] = [ESCAPED, 1.0 - ESCAPED].map(|mean| regression.family().link(mean));
        let has_escaped = Test::Escaped { bounds, below, above };
        perfect.extend(sample.rows_where(std::slice::from_ref(&beta), has_escaped)?);
        perfect.sort_unstable();
        perfect.dedup();
        Ok(match perfect.len() == known {
            true => Self { gram, beta: Some(beta) },
            false => Self { gram: sample.gram(Weighting::Plain, perfect)?, beta: None },
        })
    }
}

/// The binomial rows, in order, of the levels that have only successes or only failures.
fn in_pure_levels(sample: &Sample, null: &Null) -> Result<Vec<usize>> {
    let totals = &null.totals;
    let pure: Vec<f64> = (totals.levels.iter())
        .map(|sums| f64::from(sums.weight > 0.0 && [0.0, sums.weight].contains(&sums.response)))
        .collect();
    if !pure.contains(&1.0) {
        return Ok(Vec::new());
    }
    sample.rows_in_levels(&totals.factors, &pure)
}

/// The rows that move along any null vector of a basis.
fn undetermined(sample: &Sample, basis: &Basis) -> Result<Vec<Row>> {
    // Empty levels, which may be thousands, go as one vector. Its entries are unlikely to cancel.
    let (mut vectors, mut empty) = (Vec::new(), vec![0.0; sample.width()]);
    for direction in directions(&basis.dropped) {
        match direction[..] {
            [(column, _)] => empty[column] = 2.0 + (column as f64).sin(),
            _ => vectors.push(in_full(&direction, sample.width())),
        }
    }
    vectors.extend(empty.iter().any(|&entry| entry != 0.0).then_some(empty));
    sample.take(&sample.rows_where(&vectors, Test::Beyond(NEGLIGIBLE))?)
}

/// Some cross-products, with those of more rows added.
pub fn with_rows<'a>(gram: &Matrix, rows: impl Iterator<Item = &'a Row>) -> Matrix {
    let mut gram = gram.clone();
    rows.for_each(|row| gram.add_outer(row.weight, &row.entries));
    gram
}

impl Identification {
    /// Examines the sample, given the cross-products of its [`Inseparable`] rows.
    pub fn new(
        regression: &Regression,
        inseparable: Matrix,
        precedence: &[usize],
    ) -> Result<Option<Self>> {
        let Regression { sample, objective } = regression;
        let rows = sample.rows();
        let basis = Basis::of_all(&inseparable, rows);
        let log_exposures =
            objective.log_exposures(sample, &Submodel::full(sample), &vec![0.0; sample.width()])?;
        // A baseline can absorb a direction that the rows themselves would determine.
        if basis.dropped.is_empty() && log_exposures.is_none() {
            return Ok(None);
        }
        let mut suspects = undetermined(sample, &basis)?;
        if let Some(log_exposures) = &log_exposures {
            suspects.retain_mut(|row| {
                row.offset += log_exposures[row.index];
                row.offset.is_finite()
            });
        }
        let plain = |sample: &Sample| sample.gram(Weighting::Plain, Vec::new());
        let mut whole = plain(&sample.whole())?;
        let mut order: Vec<usize> = (0..sample.width()).collect();
        order.sort_by_key(|&column| precedence[column]);
        let mut of_whole = Basis::new(&whole, &order, rows);
        let near_repeats = match sample.is_resampled() || basis.dropped.is_empty() {
            true => Vec::new(),
            false => near_repeats(sample, &whole, &of_whole)?,
        };
        if let Some(own) = objective.identifying_gram(&sample.whole())? {
            of_whole = Basis::new(&own, &order, rows);
            whole = own;
        }
        let present = match sample.is_resampled() {
            true => Some(objective.identifying_gram(sample)?.map_or_else(|| plain(sample), Ok)?),
            false => None,
        };
        let is_pinned = |row: &&Row| regression.family().bounds().escape(row.y) == 0.0;
        let inseparable = Arc::new(inseparable);
        let pinned = match suspects.iter().any(|row| is_pinned(&row)) {
            true => Span::new(with_rows(&inseparable, suspects.iter().filter(is_pinned)), rows),
            false => {
                Span::with_basis(inseparable.clone(), rows, &Vec::from_iter(0..order.len()), basis)
            }
        };
        Ok(Some(Self {
            whole: Span::with_basis(whole.into(), rows, &order, of_whole),
            present: present.map(|gram| Span::new(gram, rows)),
            pinned,
            inseparable,
            suspects: suspects.into_iter().map(Arc::new).collect(),
            log_exposures,
            precedence: precedence.to_vec(),
            near_repeats,
        }))
    }

    /// That of a sample in which nothing is separated, and the columns repeat as those of `gram` do.
    pub fn of_repeats(gram: Matrix, precedence: Vec<usize>) -> Self {
        let rows = gram.size;
        Self {
            whole: Span::new(gram.clone(), rows),
            present: None,
            pinned: Span::new(gram.clone(), rows),
            inseparable: gram.into(),
            suspects: Vec::new(),
            log_exposures: None,
            precedence,
            near_repeats: Vec::new(),
        }
    }

    /// Some columns in their order of precedence.
    pub fn by_precedence(&self, mut columns: Vec<usize>) -> Vec<usize> {
        columns.sort_by_key(|&column| self.precedence[column]);
        columns
    }
}
