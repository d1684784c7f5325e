//! How one candidate is fitted: which columns and rows Newton's method gets, and how the
//! directions that they leave undetermined are completed.

use std::sync::Arc;

use super::geometry::{Geometry, NEGLIGIBLE, directions};
use super::newton::{self, ExtraRow, Problem, State};
use super::separation::separable;
use crate::design::{Row, Sample, Shape};
use crate::error::Result;
use crate::kernels::respond_once;
use crate::linalg::{Basis, Cholesky, Matrix, add_scaled, dot, gather, scatter};

/// One candidate's columns and rows.
#[derive(Clone)]
pub struct Plan {
    /// The part that has an MLE. Its excluded rows are the separated ones.
    pub shape: Arc<Shape>,
    /// Columns that repeat earlier ones throughout the table. Their coefficients are zero.
    pub aliased: Vec<usize>,
    /// The directions in which that part's fit does not change, each with the column it stands for.
    pub loose: Vec<(usize, Vec<f64>)>,
    /// Those of the directions in which no row of the sample changes, separated or not.
    pub unseen: Vec<Vec<f64>>,
    separated: Vec<Row>,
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
        };
        let Some(geometry) = geometry else { return Ok(regular(columns, Vec::new())) };
        let rows = sample.rows();
        let whole = Basis::new(&geometry.whole, &columns, rows);
        let (kept, aliased) = (whole.kept, whole.dropped.iter().map(|d| d.0).collect());
        let escape = |row: &Row| {
            sample.family().escape(if emptied == Some(row.index) { 0.0 } else { row.y })
        };
        let (pinned, free): (Vec<&Row>, Vec<&Row>) =
            geometry.suspects.iter().partition(|row| escape(row) == 0.0);
        let mut gram = geometry.core.clone();
        pinned.iter().for_each(|row| gram.add_outer(row.weight, &row.entries));
        let mut basis = Basis::new(&gram, &kept, rows);
        if basis.dropped.is_empty() {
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
        let unseen =
            geometry.present.as_ref().map(|present| directions(&Basis::new(present, &kept, rows)));
        Ok(Self {
            shape: Arc::new(Shape::new(
                sample,
                basis.kept,
                separated.iter().map(|row| row.index).collect(),
            )),
            aliased,
            loose: basis.dropped,
            unseen: unseen.unwrap_or_default(),
            separated,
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
        let loose = self.loose.iter().filter(|_| !self.separated.is_empty());
        loose.flat_map(|(_, null)| (0..null.len()).filter(|&column| null[column].abs() > 1e-6))
    }

    /// The number of coefficients that the sample determines.
    pub fn rank(&self) -> usize {
        (self.shape.columns.len() + self.loose.len()).saturating_sub(self.unseen.len())
    }

    /// Coefficients for the shape's columns that fit its rows as `beta`, on all columns, does.
    pub fn reduce(&self, beta: &[f64]) -> Vec<f64> {
        let mut reduced = gather(beta, &self.shape.columns);
        for (column, null) in &self.loose {
            add_scaled(&mut reduced, -beta[*column], &gather(null, &self.shape.columns));
        }
        reduced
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
        if !self.separated.is_empty() && !self.fit_separated(sample, intercept, &mut beta)? {
            return Ok(None);
        }
        if let Some(Geometry { whole, present: Some(present), .. }) =
            geometry.filter(|_| !self.unseen.is_empty())
        {
            self.fill_unseen(sample, whole, present, &mut beta);
        }
        let loss = |row: &Row| {
            row.weight * respond_once(sample.family(), row.offset + row.dot(&beta), row.y)[0]
        };
        let loss = self.separated.iter().map(loss).sum();
        Ok(Some((beta, loss)))
    }

    /// Fits the loose directions, on the separated rows, to responses moved slightly off their bound.
    fn fit_separated(&self, sample: &Sample, intercept: f64, beta: &mut [f64]) -> Result<bool> {
        let family = sample.family();
        // A lowered row still holds its one event here, so the bound is found from the mean's side.
        let bound = |row: &Row| if family.escape(row.y) > 0.0 { 1.0 } else { 0.0 };
        let distance = |row: &Row| respond_once(family, row.offset + intercept, bound(row))[1];
        let weighted_gram = |directions: &[Vec<f64>]| {
            let mut gram = Matrix::zeros(directions.len());
            for row in &self.separated {
                gram.add_outer(row.weight * distance(row).abs(), &project(row, directions));
            }
            gram
        };
        let loose = directions(&Basis { dropped: self.loose.clone(), ..Basis::default() });
        let basis = Basis::of_all(&weighted_gram(&loose), self.separated.len());
        let loose: Vec<_> = basis.kept.iter().map(|&k| loose[k].clone()).collect();
        let inverse = basis.factor.inverse();
        let mut problem =
            [Problem { beta: vec![0.0; loose.len()], tolerance: 1e-12, ..Problem::default() }];
        for row in &self.separated {
            let entries = project(row, &loose);
            let pairs = entries.iter().flat_map(|a| entries.iter().map(move |b| (a, b)));
            let form: f64 = pairs.map(|(a, b)| a.1 * b.1 * inverse[a.0][b.0]).sum();
            let y = bound(row) + distance(row) / (1.0 + 2.0 / form);
            let offset = row.offset + row.dot(beta);
            let pull =
                row.weight * distance(row).abs() * (family.link(y).clamp(-200.0, 200.0) - offset);
            entries.iter().for_each(|&(k, value)| problem[0].beta[k] += pull * value);
            problem[0].extra.push(ExtraRow { entries, y, offset, weight: row.weight });
        }
        basis.factor.solve(&mut problem[0].beta);
        newton::solve(sample, 10.0 * loose.len() as f64, &mut problem)?;
        loose
            .iter()
            .zip(&problem[0].beta)
            .for_each(|(direction, &t)| add_scaled(beta, t, direction));
        Ok(problem[0].state == State::Converged)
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
