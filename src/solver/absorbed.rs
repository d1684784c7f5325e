//! Poisson fits in which the largest fixed effect takes no part in Newton's method.
//!
//! An engine of the [`Conditional`] objective fits the other columns, and one more pass gives the
//! effects. A step then costs nothing for each level. The fits are those that the levels' own
//! columns would give, and nothing outside the solver and the lowered refits sees the difference.

use std::ops::Range;
use std::sync::Arc;

use super::identification::Identification;
use super::{Engine, Fit, Fits, Members, Null, Status, empty_level_total};
use crate::control::try_map;
use crate::data::{Grouped, Row, Submodel};
use crate::error::Result;
use crate::kernels::PANEL;
use crate::linalg::Matrix;
use crate::memory;
use crate::objective::{Conditional, Merged, Regression};
use crate::pass::shares::Totalled;
use crate::pass::totals::Sums;

/// Fewer levels cost less as columns than it does to sort the rows.
const FEWEST_LEVELS: usize = 50;
/// With more other columns, a panel of their Hessians would be too large.
const MOST_OTHERS: usize = 400;
/// A column's part in a repeat is rounding if it moves the rows this much less than the repeat does.
const ROUNDING: f64 = 1e-6;

/// See the module. *Outer* coefficients have every column in view, and *inner* ones lack the levels.
#[derive(Clone)]
pub struct Absorbed {
    /// The inner engine.
    pub engine: Engine,
    /// Its objective.
    pub conditional: Arc<Conditional>,
    /// The stored factor.
    pub factor: usize,
    /// The totals of its levels, by code.
    pub sums: Arc<[Sums]>,
    /// Its outer columns.
    columns: Range<usize>,
    /// What the outer loss has beyond the inner one.
    shift: f64,
}

/// The inner column of an outer one, unless that is among the `levels`.
fn inner_column(levels: &Range<usize>, column: usize) -> Option<usize> {
    match column < levels.start {
        true => Some(column),
        false => column.checked_sub(levels.end).map(|after| levels.start + after),
    }
}

/// One value for each outer column, without those of the `levels`.
fn without<T: Copy>(levels: &Range<usize>, values: &[T]) -> Vec<T> {
    [&values[..levels.start], &values[levels.end..]].concat()
}

/// Has the inner columns repeat each other just as the outer ones do, once the `levels` are there.
///
/// Cross-products within the levels would be left to rounding for a column that those explain. So
/// each column is written in the independent ones, as the outer engine found it.
fn inner_identification(outer: &Identification, levels: &Range<usize>) -> Option<Identification> {
    let gram = &outer.whole.gram;
    let dropped = outer.whole.basis(&outer.by_precedence((0..gram.size).collect())).dropped;
    if dropped.is_empty() {
        return None;
    }
    let size = gram.size - levels.len();
    let mut shares: Vec<_> = (0..size).map(|column| vec![(column, 1.0)]).collect();
    for (repeat, null) in &dropped {
        let own = inner_column(levels, *repeat)?;
        shares[own].clear();
        for &(column, entry) in null.iter().filter(|entry| ![0, *repeat].contains(&entry.0)) {
            let moved = entry * (gram.get(column, column) / gram.get(*repeat, *repeat)).sqrt();
            if let Some(column) = inner_column(levels, column).filter(|_| moved.abs() > ROUNDING) {
                shares[column].push((own, -entry));
            }
        }
    }
    let mut gram = Matrix::zeros(size, Vec::new());
    shares.iter().for_each(|shares| gram.add_outer(1.0, shares));
    Some(Identification::of_repeats(gram, without(levels, &outer.precedence)))
}

impl Absorbed {
    /// That of an engine, if it suits. `guess` is near the outer fit on all columns.
    pub(super) fn new(outer: &Engine, guess: Option<&[f64]>) -> Result<Option<Self>> {
        let Regression { sample, objective } = outer.regression();
        // Of equals the first, as in the precedence of columns.
        let largest = sample.fixed.iter().enumerate().rev().max_by_key(|(_, own)| own.len());
        let Some((effect, columns)) = largest.filter(|(_, own)| {
            own.len() >= FEWEST_LEVELS && sample.width() - own.len() <= MOST_OTHERS
        }) else {
            return Ok(None);
        };
        let totals = &outer.null.totals;
        let slots = totals.factors.iter().find(|own| Some(own.factor) == sample.factor_of(columns));
        let Some(slots) =
            slots.filter(|_| objective.fits_level_totals() && sample.remote.is_none())
        else {
            return Ok(None);
        };
        let sums = &totals.levels[slots.range()];
        let present = (0..sums.len()).filter(|&code| sums[code].weight > 0.0);
        let (with_events, empty): (Vec<_>, Vec<_>) =
            present.partition(|&code| sums[code].response > 0.0);
        // Each level without events leaves one direction free. Any other needs the general plan.
        if outer.full_plan()?.free.len() != sums.len() - with_events.len() {
            return Ok(None);
        }

        let rate = totals.all.response / totals.all.offset;
        let pseudo_count =
            |&code: &usize| empty_level_total(rate * sums[code].offset, sample.event_size);
        let mut totals: Vec<f64> = with_events.iter().map(|&code| sums[code].response).collect();
        let of_events: f64 = totals.iter().map(|events| events * events.ln()).sum();
        totals.extend(empty.iter().map(pseudo_count));
        let shift = totals.iter().sum::<f64>() - of_events + outer.rows.shift;

        let count = with_events.len();
        let grouped = Grouped::new(sample, effect, slots.factor, [with_events, empty])?;
        let inner_sample = grouped.sample.clone();
        let conditional = Arc::new(Conditional {
            rows: Totalled { grouped, totals, with_events: count },
            events: outer.null.totals.all.response,
        });
        let rows = Merged::new(Regression { sample: inner_sample, objective: conditional.clone() });
        let null = Null::new(&rows.regression, false)?;
        let identification =
            outer.identification.as_ref().and_then(|own| inner_identification(own, columns));
        let guess = guess.map(|guess| inner_coefficients(columns, guess));
        // Each level uses up an observation.
        let levels = conditional.rows.totals.len() as f64;
        let saturated_rank = outer.saturated_rank.map(|rank| rank - (levels - 1.0));
        Ok(Some(Self {
            engine: Engine::assemble(rows, null, identification, saturated_rank, guess.as_deref())?,
            conditional,
            factor: slots.factor,
            sums: sums.into(),
            columns: columns.clone(),
            shift,
        }))
    }

    /// The inner coefficients of some outer ones, which stand one after the other.
    pub fn inner(&self, betas: &[f64]) -> Vec<f64> {
        let width = self.engine.sample().width() + self.columns.len();
        betas.chunks(width).flat_map(|beta| inner_coefficients(&self.columns, beta)).collect()
    }

    /// A row of the outer sample, on the inner columns.
    pub fn inner_row(&self, mut row: Row) -> Row {
        row.entries.retain_mut(|(column, _)| {
            inner_column(&self.columns, *column).map(|inner| *column = inner).is_some()
        });
        row
    }

    /// The place among the grouped levels of a row with events.
    pub fn level_of(&self, row: &Row) -> usize {
        let Totalled { grouped, with_events, .. } = &self.conditional.rows;
        grouped.codes[..*with_events]
            .partition_point(|&code| code < row.codes[self.factor] as usize)
    }

    /// The outer loss of an inner one.
    pub fn outer_loss(&self, loss: f64) -> f64 {
        loss + self.shift
    }

    /// The outer coefficients of some inner ones, which stand one after the other.
    pub fn outer(&self, betas: &[f64]) -> Result<Vec<f64>> {
        let sample = self.engine.sample();
        let full = Submodel::full(sample);
        let Totalled { grouped, totals, .. } = &self.conditional.rows;
        let log_totals: Vec<f64> = totals.iter().map(|total| total.ln()).collect();
        let width = sample.width() + self.columns.len();
        let mut outer = memory::zeros(betas.len() / sample.width() * width);
        let panels = betas.chunks(PANEL * sample.width()).zip(outer.chunks_mut(PANEL * width));
        try_map(panels.collect(), |(betas, outer)| {
            let models: Vec<_> = betas.chunks(sample.width()).map(|beta| (&full, beta)).collect();
            let log_sums = self.conditional.log_sums(sample, &models)?;
            for (k, ((_, beta), outer)) in models.iter().zip(outer.chunks_mut(width)).enumerate() {
                let effects = log_totals.iter().zip(&log_sums).map(|(log, sums)| log - sums.0[k]);
                self.fill(beta, grouped.codes.iter().copied().zip(effects), outer);
            }
            Ok(())
        })?;
        Ok(outer)
    }

    /// Sets `outer` from the inner coefficients `beta`, and the `effects` by code.
    fn fill(
        &self,
        beta: &[f64],
        effects: impl Iterator<Item = (usize, f64)> + Clone,
        outer: &mut [f64],
    ) {
        // The baseline stands for a moment in the column before the levels.
        let by_code = &mut outer[self.columns.start - 1..self.columns.end];
        if self.conditional.rows.totals.len() < by_code.len() {
            // As in `unseen`, a level that the sample lacks has the mean effect of its rows.
            let total: f64 = effects.clone().map(|(code, own)| self.sums[code].weight * own).sum();
            by_code.fill(total / self.engine.null.totals.all.weight);
        }
        effects.for_each(|(code, effect)| by_code[code] = effect);
        let baseline = by_code[0];
        by_code.iter_mut().for_each(|effect| *effect -= baseline);
        let (before, after) = beta.split_at(self.columns.start);
        outer[..self.columns.start].copy_from_slice(before);
        outer[self.columns.end..].copy_from_slice(after);
        outer[0] = baseline;
    }

    /// See [`Engine::fit_all`]. `penalty` sees the inner fits.
    pub(super) fn fit_all(
        &self,
        outer: &Engine,
        members: Members,
        tolerance: f64,
        starts: Option<&[f64]>,
        penalty: &(dyn Fn(&Fit) -> f64 + Sync),
    ) -> Result<Fits> {
        let starts = starts.map(|starts| self.inner(starts));
        let mut fits = self.engine.fit_all(members, tolerance, starts.as_deref(), None, penalty)?;
        fits.coefs = self.outer(&fits.coefs)?;
        let centre = self.engine.quadratic.expansion.loss;
        for summary in &mut fits.summaries {
            // First penalties come from the Hessian at the centre, and not from the fit's last.
            summary.drift = match summary.status {
                Status::Fitted => (2.0 * (summary.loss - centre).abs()).sqrt(),
                _ => 0.0,
            };
            summary.loss += self.shift;
            summary.rank += self.conditional.rows.totals.len() - 1;
        }
        let after = |&column: &usize| column + self.columns.len();
        let later = fits.aliased.split_off(&self.columns.start);
        fits.aliased.extend(later.iter().map(after));
        fits.note_separation(outer.full_plan()?);
        Ok(fits)
    }
}

fn inner_coefficients(levels: &Range<usize>, beta: &[f64]) -> Vec<f64> {
    let mut inner = without(levels, beta);
    inner[0] = 0.0;
    inner
}
