//! How one candidate is fitted: which columns and rows Newton's method gets, and how the
//! directions that they leave undetermined are completed.

use std::sync::Arc;

use super::completion::{self, Separated};
use super::geometry::{Geometry, NEGLIGIBLE, directions};
use super::separation::separable;
use crate::design::{Row, Sample, Shape};
use crate::error::Result;
use crate::family::Family;
use crate::kernels::respond_once;
use crate::linalg::{Basis, Cholesky, Matrix, add_scaled, dot, gather, scatter};
use crate::pass::evaluate::Query;

/// One candidate's columns and rows.
#[derive(Clone)]
pub struct Plan {
    /// The part that has an MLE. Its excluded rows are the separated ones.
    pub shape: Arc<Shape>,
    /// Columns that repeat others throughout the table. Their coefficients are zero.
    pub aliased: Vec<usize>,
    /// The directions in which that part's fit does not change, each with the column it stands for.
    pub loose: Vec<(usize, Vec<f64>)>,
    /// Those of the directions in which no row of the sample changes, separated or not.
    pub unseen: Vec<Vec<f64>>,
    separated: Vec<Row>,
    /// How many of the loose directions come first, and move a Cox model's risk sets as wholes.
    shifting: usize,
}

/// A row's products with some directions, those that are only rounding left out.
fn project(row: &Row, directions: &[Vec<f64>]) -> Vec<(usize, f64)> {
    let products = directions.iter().map(|direction| row.dot(direction)).enumerate();
    products.filter(|(_, product)| product.abs() > NEGLIGIBLE).collect()
}

impl Plan {
    /// Plans the fit of `columns`, with the response of row `emptied`, if any, taken as zero.
    pub fn new(
        sample: &Sample,
        geometry: Option<&Geometry>,
        columns: Vec<usize>,
        emptied: Option<usize>,
    ) -> Result<Self> {
        let regular = |columns, aliased| Self {
            shape: Arc::new(Shape::new(sample, columns, Vec::new())),
            aliased,
            loose: Vec::new(),
            unseen: Vec::new(),
            separated: Vec::new(),
            shifting: 0,
        };
        let Some(geometry) = geometry else { return Ok(regular(columns, Vec::new())) };
        let rows = sample.rows();
        let whole = Basis::new(&geometry.whole, &geometry.by_precedence(columns), rows);
        let (mut kept, aliased) = (whole.kept, whole.dropped.iter().map(|d| d.0).collect());
        kept.sort_unstable();
        let present = geometry.present.as_ref().map(|present| Basis::new(present, &kept, rows));
        let unseen = present.as_ref().map_or(Vec::new(), directions);
        let mut loose = Vec::new();
        if let Some(present) = present.filter(|_| sample.family() == Family::Cox) {
            (kept, loose) = (present.kept, present.dropped);
        }
        let escape = |row: &Row| {
            sample.family().escape(if emptied == Some(row.index) { 0.0 } else { row.y })
        };
        let (pinned, free): (Vec<&Row>, Vec<&Row>) =
            geometry.suspects.iter().partition(|row| escape(row) == 0.0);
        let mut gram = geometry.core.clone();
        pinned.iter().for_each(|row| gram.add_outer(row.weight, &row.entries));
        let mut basis = Basis::new(&gram, &kept, rows);
        if basis.dropped.is_empty() && loose.is_empty() {
            return Ok(regular(kept, aliased));
        }
        let open = directions(&basis);
        let moving = free.into_iter().map(|row| (row, project(row, &open)));
        let moving: Vec<_> = moving.filter(|(_, entries)| !entries.is_empty()).collect();
        let signed = moving.iter().map(|(row, entries)| {
            let mut vector = vec![0.0; open.len()];
            entries.iter().for_each(|&(k, value)| vector[k] = escape(row) * value);
            vector
        });
        let found = separable(signed.collect(), &sample.control)?;
        if found.len() < moving.len() {
            let others = moving.iter().enumerate().filter(|(k, _)| found.binary_search(k).is_err());
            others.for_each(|(_, (row, _))| gram.add_outer(row.weight, &row.entries));
            basis = Basis::new(&gram, &kept, rows);
        }
        let separated: Vec<Row> = found.iter().map(|&k| moving[k].0.clone()).collect();
        let shifting = loose.len();
        loose.extend(basis.dropped);
        Ok(Self {
            shape: Arc::new(Shape::new(
                sample,
                basis.kept,
                separated.iter().map(|row| row.index).collect(),
            )),
            aliased,
            loose,
            unseen,
            separated,
            shifting,
        })
    }

    /// The columns that are not aliased, in order.
    pub fn kept(&self) -> Vec<usize> {
        let mut columns = self.shape.columns.clone();
        columns.extend(self.loose.iter().map(|loose| loose.0));
        columns.sort_unstable();
        columns
    }

    /// The columns that take part in a direction of separation.
    pub fn separating(&self) -> impl Iterator<Item = usize> {
        let loose = self.loose[self.shifting..].iter().filter(|_| !self.separated.is_empty());
        loose.flat_map(|(_, null)| (0..null.len()).filter(|&column| null[column].abs() > 1e-6))
    }

    /// The number of coefficients that the sample determines.
    pub fn rank(&self) -> usize {
        (self.shape.columns.len() + self.loose.len()).saturating_sub(self.unseen.len())
    }

    /// Coefficients for the shape's columns that fit its rows as `beta`, on all columns, does.
    pub fn reduce(&self, beta: &[f64]) -> Vec<f64> {
        let mut reduced = beta.to_vec();
        for (column, null) in &self.loose {
            let along = reduced[*column];
            add_scaled(&mut reduced, -along, null);
        }
        gather(&reduced, &self.shape.columns)
    }

    /// Extends the shape's fit to all columns, and returns that with the separated rows' loss.
    ///
    /// `intercept` is the intercept-only fit's. `None` means that the completion failed.
    pub fn complete(
        &self,
        sample: &Sample,
        geometry: Option<&Geometry>,
        intercept: f64,
        reduced: &[f64],
    ) -> Result<Option<(Vec<f64>, f64)>> {
        let mut beta = scatter(reduced, &self.shape.columns, sample.width());
        if let Some(geometry) = geometry.filter(|_| !self.separated.is_empty())
            && !self.fit_separated(sample, geometry, intercept, &mut beta)?
        {
            return Ok(None);
        }
        if let Some(Geometry { whole, present: Some(present), .. }) =
            geometry.filter(|_| !self.unseen.is_empty())
        {
            self.fill_unseen(sample, whole, present, &mut beta);
        }
        if sample.family() == Family::Cox && !self.separated.is_empty() {
            // The separated rows add no terms of their own, but join the others' risk sets.
            beta[0] = 0.0;
            let at = sample.evaluate(&[
                Query { shape: &Shape::full(sample), beta: &beta, hessian: false },
                Query { shape: &self.shape, beta: reduced, hessian: false },
            ])?;
            return Ok(Some((beta, at[0].loss - at[1].loss)));
        }
        let loss = |row: &Row| {
            row.weight * respond_once(sample.family(), row.offset + row.dot(&beta), row.y)[0]
        };
        let loss = self.separated.iter().map(loss).sum();
        Ok(Some((beta, loss)))
    }

    /// Fits the loose directions, on the separated rows, to responses moved slightly off their bound.
    fn fit_separated(
        &self,
        sample: &Sample,
        geometry: &Geometry,
        intercept: f64,
        beta: &mut [f64],
    ) -> Result<bool> {
        let family = sample.family();
        let dropped = self.loose[self.shifting..].to_vec();
        let loose = directions(&Basis { dropped, ..Basis::default() });
        let reduced = gather(beta, &self.shape.columns);
        let log_exposures = (sample.table.risk_sets.as_ref())
            .map(|sets| sets.log_exposures(sample, &self.shape, &reduced))
            .transpose()?;
        let rows = self.separated.iter().map(|row| {
            // A row of successes is mirrored. A lowered row, which still holds its event, is not.
            let side = if family.escape(row.y) > 0.0 { -1.0 } else { 1.0 };
            let baseline = log_exposures
                .as_ref()
                .map_or(0.0, |fitted| fitted[row.index] - geometry.log_exposures[row.index]);
            Separated {
                entries: project(row, &loose).into_iter().map(|(k, x)| (k, side * x)).collect(),
                weight: row.weight,
                null_mean: respond_once(family, side * (row.offset + intercept), 0.0)[1],
                start: side * (row.offset + baseline + row.dot(beta)),
            }
        });
        completion::complete(sample, rows.collect(), &loose, beta)
    }

    /// Moves along the unseen directions until each term's effect, on the rows that the sample
    /// lacks, is nearest to its mean on the rows that it has. No baseline level enters this.
    fn fill_unseen(&self, sample: &Sample, whole: &Matrix, present: &Matrix, beta: &mut [f64]) {
        let mean: Vec<f64> = present[0].iter().map(|sum| sum / present[0][0]).collect();
        let spread = |vector: &Vec<f64>| {
            let mut out = vec![0.0; vector.len()];
            for term in sample.terms.iter() {
                let part = &vector[term.clone()];
                let (centre, total) =
                    (dot(&mean[term.clone()], part), dot(&whole[0][term.clone()], part));
                for a in term.clone() {
                    out[a] = dot(&whole[a][term.clone()], part)
                        - whole[0][a] * centre
                        - mean[a] * (total - whole[0][0] * centre);
                }
            }
            out
        };
        let images: Vec<Vec<f64>> = self.unseen.iter().map(spread).collect();
        let normal = Matrix::from_fn(images.len(), |a, b| dot(&images[a], &self.unseen[b]));
        let mut step: Vec<f64> = images.iter().map(|image| dot(image, beta)).collect();
        Cholesky::new(&normal).solve(&mut step);
        self.unseen.iter().zip(step).for_each(|(direction, t)| add_scaled(beta, -t, direction));
    }
}
