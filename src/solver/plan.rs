//! How one candidate is fitted: which columns and rows Newton's method gets, and how the
//! directions that they leave undetermined are completed.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::completion::{self, Separated};
use super::directions::{ByColumn, directions};
use super::identification::{Identification, with_rows};
use super::separation::separable;
use crate::data::{Row, Submodel};
use crate::error::Result;
use crate::linalg::{Basis, Sparse, add_sparse, gather, scatter};
use crate::objective::Regression;
use crate::pass::evaluate::Query;

/// A smaller entry of a direction is taken for rounding, and its column is not named to the user.
const TAKES_PART: f64 = 1e-6;

/// One candidate's columns and rows.
#[derive(Clone)]
pub struct Plan {
    /// The part that has an MLE. Its excluded rows are the separated ones.
    pub submodel: Arc<Submodel>,
    /// Columns that repeat others throughout the table. Their coefficients are zero.
    pub aliased: Vec<usize>,
    /// The directions in which that part's fit does not change, each with the column it stands for.
    pub free: Vec<(usize, Sparse)>,
    /// Those of the directions in which no row of the sample changes, separated or not.
    pub unseen: Vec<Sparse>,
    /// The rows that those with events leave undetermined, whether or not they are separated.
    pub unpinned: Vec<Arc<Row>>,
    /// The separated rows.
    pub separated: Vec<Arc<Row>>,
    /// How many of the free directions come first, and are absorbed by a profiled baseline.
    shifting: usize,
}

/// A fit on all columns.
pub struct Completed {
    /// Its coefficients.
    pub beta: Vec<f64>,
    /// What the separated rows add to the loss.
    pub separated_loss: f64,
}

impl Plan {
    /// Plans the fit of `columns`, with the response of row `emptied`, if any, taken as zero.
    ///
    /// Columns that repeat others go first. The rows that pin their linear predictors then leave some
    /// directions open, along which a linear program finds the rows that can all run off at once.
    pub fn new(
        regression: &Regression,
        identification: Option<&Identification>,
        columns: Vec<usize>,
        emptied: Option<usize>,
    ) -> Result<Self> {
        let sample = &regression.sample;
        let bounds = regression.family().bounds();
        let regular = |columns, aliased| Self {
            submodel: Arc::new(Submodel::new(sample, columns, Vec::new())),
            aliased,
            free: Vec::new(),
            unseen: Vec::new(),
            unpinned: Vec::new(),
            separated: Vec::new(),
            shifting: 0,
        };
        let Some(identification) = identification else { return Ok(regular(columns, Vec::new())) };
        let rows = sample.rows();
        let whole = identification.whole.basis(&identification.by_precedence(columns));
        let aliased = whole.dropped.iter().map(|(column, _)| *column).collect();
        let mut kept = whole.kept;
        kept.sort_unstable();
        let present = identification.present.as_ref().map(|present| present.basis(&kept));
        let unseen = present.as_ref().map_or(Vec::new(), |basis| directions(&basis.dropped));
        let mut free = Vec::new();
        // A profiled baseline absorbs what the sample leaves open, so no row is separated along it.
        if let Some(present) = present.filter(|_| identification.log_exposures.is_some()) {
            (kept, free) = (present.kept, present.dropped);
        }
        let escape =
            |row: &Row| bounds.escape(if emptied == Some(row.index) { 0.0 } else { row.y });
        let suspects = identification.suspects.iter();
        let pinned = suspects.clone().map(Arc::as_ref).filter(|row| escape(row) == 0.0);
        let lowered = emptied.map(|_| with_rows(&identification.inseparable, pinned));
        let mut basis = match &lowered {
            Some(gram) => Basis::new(gram, &kept, rows),
            None => identification.pinned.basis(&kept),
        };
        if basis.dropped.is_empty() && free.is_empty() {
            return Ok(regular(kept, aliased));
        }
        let open = ByColumn::new(&directions(&basis.dropped), sample.width());
        let mut unpinned = Vec::new();
        let mut escapes = Vec::new();
        for row in suspects.filter(|row| escape(row) != 0.0) {
            let mut moves = open.moves(row);
            if !moves.is_empty() {
                moves.iter_mut().for_each(|moved| moved.1 *= escape(row));
                unpinned.push(row.clone());
                escapes.push(moves);
            }
        }
        let is_separated = separable(&escapes, basis.dropped.len(), &sample.control)?;
        let flagged = || unpinned.iter().zip(&is_separated);
        if is_separated.contains(&false) {
            let held = flagged().filter(|(_, flag)| !**flag).map(|(row, _)| row.as_ref());
            let gram = with_rows(lowered.as_ref().unwrap_or(&identification.pinned.gram), held);
            basis = Basis::new(&gram, &kept, rows);
        }
        let separated: Vec<_> =
            flagged().filter(|(_, flag)| **flag).map(|(row, _)| row.clone()).collect();
        let shifting = free.len();
        free.extend(basis.dropped);
        Ok(Self {
            submodel: Arc::new(Submodel::new(
                sample,
                basis.kept,
                separated.iter().map(|row| row.index).collect(),
            )),
            aliased,
            free,
            unseen,
            unpinned,
            separated,
            shifting,
        })
    }

    /// The columns that are not aliased, in order.
    pub fn kept(&self) -> Vec<usize> {
        let mut columns = self.submodel.columns.clone();
        columns.extend(self.free.iter().map(|free| free.0));
        columns.sort_unstable();
        columns
    }

    /// The columns that take part in a direction of separation.
    pub fn separating(&self) -> impl Iterator<Item = usize> {
        let free = self.free[self.shifting..].iter().filter(|_| !self.separated.is_empty());
        free.flat_map(|(_, null)| null)
            .filter(|entry| entry.1.abs() > TAKES_PART)
            .map(|entry| entry.0)
    }

    /// The free directions, scaled to an absolute sum of one.
    pub fn directions(&self) -> Vec<Sparse> {
        directions(&self.free)
    }

    /// How far each separated row moves along each of those. `width` is the sample's.
    pub fn moves(&self, width: usize) -> impl Iterator<Item = Sparse> {
        let by_column = ByColumn::new(&self.directions(), width);
        self.separated.iter().map(move |row| by_column.moves(row))
    }

    /// The distinct ways in which those rows move, with a move towards a row's bound as positive.
    pub fn distinct_moves(&self, regression: &Regression) -> Vec<Sparse> {
        let bounds = regression.family().bounds();
        let mut seen = FxHashSet::default();
        let mut distinct = Vec::new();
        for (row, mut moves) in self.separated.iter().zip(self.moves(regression.sample.width())) {
            moves.iter_mut().for_each(|entry| entry.1 *= bounds.escape(row.y));
            if seen.insert(Vec::from_iter(moves.iter().map(|entry| (entry.0, entry.1.to_bits())))) {
                distinct.push(moves);
            }
        }
        distinct
    }

    /// The number of coefficients that the sample determines.
    pub fn rank(&self) -> usize {
        (self.submodel.columns.len() + self.free.len()).saturating_sub(self.unseen.len())
    }

    /// Coefficients for the submodel's columns that fit its rows as `beta`, on all columns, does.
    pub fn reduce(&self, beta: &[f64]) -> Vec<f64> {
        let mut reduced = beta.to_vec();
        for (column, null) in &self.free {
            let along = reduced[*column];
            add_sparse(&mut reduced, -along, null);
        }
        gather(&reduced, &self.submodel.columns)
    }

    /// Extends the submodel's `fit` to all columns.
    ///
    /// `intercept` is the intercept-only fit's. `None` means that the completion failed.
    pub fn complete(
        &self,
        regression: &Regression,
        identification: Option<&Identification>,
        intercept: f64,
        fit: Query,
    ) -> Result<Option<Completed>> {
        let sample = &regression.sample;
        let mut beta = scatter(fit.beta, &self.submodel.columns, sample.width());
        if let Some(identification) = identification.filter(|_| !self.separated.is_empty())
            && !self.fit_separated(regression, identification, intercept, &mut beta)?
        {
            return Ok(None);
        }
        if let Some(Identification { whole, present: Some(present), .. }) =
            identification.filter(|_| !self.unseen.is_empty())
        {
            super::unseen::fill(sample, &whole.gram, &present.gram, &self.unseen, &mut beta);
        }
        if self.separated.is_empty() {
            return Ok(Some(Completed { beta, separated_loss: 0.0 }));
        }

        let separated = &mut self.separated.iter().map(Arc::as_ref);
        let separated_loss =
            regression.objective.loss_of_separated(sample, fit, separated, &mut beta)?;
        Ok(Some(Completed { beta, separated_loss }))
    }

    /// Fits the free directions, on the separated rows, to responses moved slightly off their
    /// bound.
    fn fit_separated(
        &self,
        regression: &Regression,
        identification: &Identification,
        intercept: f64,
        beta: &mut [f64],
    ) -> Result<bool> {
        let sample = &regression.sample;
        let family = regression.family();
        let free = directions(&self.free[self.shifting..]);
        let by_column = ByColumn::new(&free, sample.width());
        let reduced = gather(beta, &self.submodel.columns);
        let log_exposures = regression.objective.log_exposures(sample, &self.submodel, &reduced)?;
        let log_exposures = log_exposures.as_ref().zip(identification.log_exposures.as_ref());
        let rows = self.separated.iter().map(|row| {
            // A row of successes is mirrored. A lowered row, which still holds its event, is not.
            let is_mirrored = family.bounds().escape(row.y) > 0.0;
            let side = if is_mirrored { -1.0 } else { 1.0 };
            let family = family.mirror_image().filter(|_| is_mirrored).unwrap_or(family);
            let null_mean = family.mean(side * (row.offset + intercept));
            let baseline =
                log_exposures.map_or(0.0, |(fitted, null)| fitted[row.index] - null[row.index]);
            Separated {
                entries: by_column.moves(row).into_iter().map(|(k, x)| (k, side * x)).collect(),
                weight: row.weight * (family.expected_events(null_mean) / null_mean),
                family,
                null_mean,
                start: side * (row.offset + baseline + row.dot(beta)),
            }
        });
        completion::complete(regression, rows.collect(), &free, beta)
    }
}
