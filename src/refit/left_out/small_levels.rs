//! Leaving a row out of a small level, in closed form.
//!
//! One Newton step says nothing of a row that is alone in its level: without it, the level gets the
//! mean effect of the others. Where a level's total is fitted exactly, as for Poisson data, the
//! step is also poor in any small level. With Y events, its effect changes by `log((Y - y) / (Y - mu))`.

use serde::{Deserialize, Serialize};

use crate::data::{Block, Column, FactorSlots, Row, Sample};
use crate::error::Result;

use crate::pass::totals::Sums;
use crate::refit::tied_levels::tied_levels;
use crate::solver::{Engine, Fit, empty_level_total};

/// One Newton step says nothing of a row whose leverage is closer to one than this.
pub const LEAST_REMAINDER: f64 = 1e-4;
/// In a Poisson level of more rows, one step does well enough for the rows without events.
const FEW_ROWS: f64 = 200.0;
/// A row has all of a total if it has this share.
const ALL: f64 = 1.0 - 1e-10;

/// The change in a row's linear predictor after one Newton step without it.
#[inline(always)]
pub fn one_step(form: f64, score: f64, curvature: f64) -> f64 {
    form * score / (1.0 - curvature * form).max(LEAST_REMAINDER)
}

/// The logarithm, quicker than the library's for the many rows of large levels.
fn log_near_one(value: f64) -> f64 {
    let x = value - 1.0;
    if x.abs() < 0.01 {
        x * (1.0 - x * (1.0 / 2.0 - x * (1.0 / 3.0 - x * (1.0 / 4.0 - x / 5.0))))
    } else {
        value.ln()
    }
}

/// Every level in view, by its slot in the totals.
#[derive(Serialize, Deserialize)]
pub struct SmallLevels {
    /// See [`crate::objective::Objective::fits_level_totals`].
    fits_totals: bool,
    event_size: f64,
    overall: Sums,
    factors: Vec<FactorSlots>,
    levels: Vec<Sums>,
    /// Whether no closed form holds for it: see [`tied_levels`].
    is_tied: Vec<bool>,
    /// Whether any row needs more than one Newton step.
    pub has_closed_forms: bool,
}

/// One of a fit's factors.
#[derive(Serialize, Deserialize)]
pub struct Effects {
    slots: FactorSlots,
    /// Each level's effect less the mean of all rows', or NaN if it has no column of its own.
    centred: Vec<f64>,
    /// How that mean follows the log of the overall rate, through the levels' pseudo-counts.
    elasticity: f64,
}

/// One copy of a row, in one fit.
#[derive(Clone, Copy)]
pub struct Observation {
    /// Its response.
    pub y: f64,
    /// Its offset.
    pub offset: f64,
    /// Its weight.
    pub copy_weight: f64,
    /// Its score, times that.
    pub score: f64,
    /// Its curvature, likewise.
    pub curvature: f64,
    /// `x' H^-1 x`, or zero if it is separated.
    pub form: f64,
}

impl Observation {
    /// Its part in a total of responses.
    fn events(&self) -> f64 {
        self.copy_weight * self.y
    }

    /// Its part in a total of exposures.
    fn exposure(&self) -> f64 {
        self.copy_weight * self.offset.exp()
    }
}

/// What leaving a row out does, as far as that is known without a refit.
pub struct Change {
    /// The change in its linear predictor.
    pub shift: f64,
    /// The part of its form that no closed form covers; infinite if only a refit can tell.
    pub remaining_form: f64,
    /// Whether the rank or the separation changes.
    pub is_degenerate: bool,
}

impl SmallLevels {
    /// For an engine's fits.
    pub fn new(engine: &Engine) -> Result<Self> {
        let sample = engine.sample();
        let totals = &engine.null.totals;
        let fits_totals = engine.regression().objective.fits_level_totals();
        // Closed forms for levels that can be separated need their pseudo-counts, as totals.
        let is_tied = if fits_totals || engine.regression().family().bounds().lower.is_none() {
            tied_levels(engine)?
        } else {
            vec![true; totals.levels.len()]
        };
        let may_have_singletons =
            sample.table.weights.is_some() || totals.levels.iter().any(|level| level.weight == 1.0);
        Ok(Self {
            fits_totals,
            event_size: sample.event_size,
            overall: totals.all,
            factors: totals.factors.clone(),
            levels: totals.levels.clone(),
            is_tied,
            has_closed_forms: !totals.factors.is_empty() && (fits_totals || may_have_singletons),
        })
    }

    /// Whether a closed form covers a separated row.
    pub fn covers(&self, row: &Row) -> bool {
        let is_regular = |slot: usize| self.levels[slot].response == 0.0 && !self.is_tied[slot];
        row.levels(&self.factors).any(is_regular)
    }

    /// Whether a row, whose level in each factor is given by `code`, needs more than one Newton
    /// step in a fit with all the factors.
    #[inline]
    fn has_closed_form(&self, y: f64, copy_weight: f64, code: impl Fn(usize) -> usize) -> bool {
        let most_weight = if self.fits_totals { FEW_ROWS.max(copy_weight) } else { copy_weight };
        let is_small = |slots: &FactorSlots| {
            let level = &self.levels[slots.start + code(slots.factor)];
            level.weight <= most_weight || (self.fits_totals && level.response == 0.0)
        };
        (self.fits_totals && y > 0.0) || self.factors.iter().any(is_small)
    }

    /// The rows of a block that may need more than one Newton step.
    pub fn rows_in(&self, block: &Block) -> Vec<usize> {
        if !self.has_closed_forms {
            return Vec::new();
        }
        let has_closed_form = |&row: &usize| {
            block.weight[row] > 0.0
                && self.has_closed_form(block.y[row], block.copy_weight[row], |factor| {
                    block.codes(factor)[row] as usize
                })
        };
        (0..block.filled).filter(has_closed_form).collect()
    }

    /// The factors that a fit has.
    pub fn effects(&self, sample: &Sample, fit: &Fit) -> Vec<Effects> {
        let kept = fit.plan.kept();
        let of_factor = |slots: &FactorSlots| {
            let (levels, mut effects) = (&self.levels[slots.range()], vec![f64::NAN; slots.levels]);
            for &column in &kept {
                if let Column::Level { factor, code } = sample.columns[column]
                    && factor == slots.factor
                {
                    effects[code] = fit.beta[column];
                }
            }
            let own = effects.iter().zip(levels).filter(|(effect, _)| !effect.is_nan());
            let mean =
                own.map(|(effect, level)| effect * level.weight).sum::<f64>() / self.overall.weight;
            let empty = levels.iter().filter(|level| self.fits_totals && level.response == 0.0);
            let following = empty.map(|level| {
                level.weight / (1.0 + 2.0 * self.expected(level.offset) / self.event_size)
            });
            let centred = effects.iter().map(|effect| effect - mean).collect();
            let has_columns = effects.iter().any(|effect| !effect.is_nan());
            let elasticity = following.sum::<f64>() / self.overall.weight;
            has_columns.then_some(Effects { slots: *slots, centred, elasticity })
        };
        self.factors.iter().filter_map(of_factor).collect()
    }

    /// The events of some exposure at the overall rate.
    fn expected(&self, exposure: f64) -> f64 {
        exposure * self.overall.response / self.overall.offset
    }

    /// What leaving out a row multiplies the overall rate by.
    fn change_in_rate(&self, row: &Observation) -> f64 {
        (1.0 - row.events() / self.overall.response) / (1.0 - row.exposure() / self.overall.offset)
    }

    /// The [`Self::change_without`] of any row, as the passes find it.
    pub fn change_of(&self, factors: &[Effects], row: &Row, own: &Observation) -> Change {
        let code = |factor: usize| row.codes[factor] as usize;
        self.change_without(
            if self.has_closed_form(row.y, row.copy_weight, code) { factors } else { &[] },
            code,
            own,
        )
    }

    /// What leaving out a row does in a fit with these `factors`. `code` gives its level in each.
    #[inline]
    pub fn change_without(
        &self,
        factors: &[Effects],
        code: impl Fn(usize) -> usize,
        row: &Observation,
    ) -> Change {
        let own = factors
            .iter()
            .map(|effects| (effects, effects.slots.start + code(effects.slots.factor)));
        let stepped = Change {
            shift: one_step(row.form, row.score, row.curvature),
            remaining_form: row.form,
            is_degenerate: false,
        };

        let mut alone = own
            .clone()
            .filter(|&(_, slot)| self.levels[slot].weight * ALL <= row.copy_weight)
            .peekable();
        let known = match alone.peek() {
            Some(_) => self.without_level(alone, row),
            None if self.fits_totals => {
                self.without_share(own.map(|(_, slot)| slot), row, stepped.shift)
            }
            None => return stepped,
        };
        known.unwrap_or(Change { remaining_form: f64::INFINITY, is_degenerate: true, ..stepped })
    }

    /// For a row that is alone in some levels. Of those, at most one has a column: the rest repeat
    /// it.
    fn without_level<'a>(
        &self,
        alone: impl Iterator<Item = (&'a Effects, usize)>,
        row: &Observation,
    ) -> Option<Change> {
        let mut change = None;
        for (effects, slot) in alone {
            let code = slot - effects.slots.start;
            // In a fit with fewer factors, a baseline would be left to itself.
            if self.is_tied[slot] || code == 0 {
                return None;
            }
            let mut to_mean =
                -effects.centred[code] / (1.0 - row.copy_weight / self.overall.weight);
            if effects.elasticity > 0.0 {
                to_mean += effects.elasticity * self.change_in_rate(row).ln();
            }
            change = change.or(to_mean.is_finite().then_some(to_mean));
        }
        Some(Change { shift: change?, remaining_form: 0.0, is_degenerate: true })
    }

    /// For a Poisson row that shares its levels with others. `stepped` is one Newton step's.
    fn without_share(
        &self,
        slots: impl Iterator<Item = usize> + Clone,
        row: &Observation,
        stepped: f64,
    ) -> Option<Change> {
        let events = |slot: &usize| self.levels[*slot].response;
        let Some(smallest) = slots.clone().min_by(|a, b| events(a).total_cmp(&events(b))) else {
            return Some(Change { shift: stepped, remaining_form: row.form, is_degenerate: false });
        };
        let Sums { response: own, offset: exposure, .. } = self.levels[smallest];
        let mean = row.curvature;
        let is_degenerate = row.events() >= ALL * own;
        // The level's fitted total, with the row and without it.
        let mut fitted = own;
        let mut left = own - row.events();
        if is_degenerate {
            if self.is_tied[smallest] {
                return None;
            }
            let expected = self.expected(exposure - row.exposure()) * self.change_in_rate(row);
            left = empty_level_total(expected, self.event_size);
        }
        if own == 0.0 {
            fitted = empty_level_total(self.expected(exposure), self.event_size);
        }
        if fitted - mean < LEAST_REMAINDER * fitted {
            return None;
        }
        let mut change = log_near_one(left / (fitted - mean));
        if own == 0.0 {
            return Some(Change { shift: change, remaining_form: 0.0, is_degenerate });
        }
        if row.form == 0.0 {
            // It is separated, but not as a level.
            return None;
        }
        change += stepped - row.score / (own - mean);
        // The row is further from the mean of its level's other rows than from that of them all.
        let remaining_form = (row.form - own.recip()).max(0.0) / (1.0 - mean / own).powi(2);
        for slot in slots.filter(|&slot| slot != smallest) {
            if row.events() >= ALL * events(&slot) {
                return None;
            }
            // A level that contains the smallest adds no leverage, and so nothing here.
            let step = row.score * (events(&slot) - mean).recip().min(remaining_form);
            change += log_near_one(1.0 + step) - step;
        }
        change.is_finite().then_some(Change { shift: change, remaining_form, is_degenerate })
    }
}
