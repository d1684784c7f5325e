//! One candidate's leverages, row by row: what its series comes to, and which rows it cannot do.

use serde::{Deserialize, Serialize};

use super::levels::{HigherTerms, Levels, ModelLevels};
use crate::data::Block;
use crate::kernels::multiply;
use crate::linalg::{Cholesky, add_scaled, dot};
use crate::pass::leverage::Leverage;
use crate::pass::predictor::Fitted;
use crate::pass::remote::Portable;
use crate::pass::{Merge, Pass, Scratch};
use crate::refit::sampling::HIGH_LEVERAGE;
use crate::solver::{Engine, Fit};

/// A leverage that no level with an event explains.
const FAR_OUT: f64 = 1.5;

/// The pass over one fit's rows.
#[derive(Serialize, Deserialize)]
pub struct Leverages<'a> {
    leverage: Leverage<'a>,
    fitted: Fitted<'a>,
    levels: Option<ModelLevels>,
}

/// A row whose series may leave out too much.
#[derive(Serialize, Deserialize)]
struct Suspect {
    row: usize,
    events: f64,
    smallest: Option<usize>,
    remaining: f64,
}

/// What that pass finds.
#[derive(Default, Serialize, Deserialize)]
pub struct LeverageSums {
    /// The sum of the events' leverages. Row by row, it loses half the digits that a trace does.
    pub trace: f64,
    /// The sum of their higher terms.
    pub higher: HigherTerms,
    /// The greatest `mean * leverage^1.5` among rows that are far out. Even without events, such a row
    /// can add half its product with `h^1.5` to the drop of a row of leverage h.
    pub outlier_effect: f64,
    /// For each level, the sum of its rows' means times their leverages.
    level_leverages: Vec<f64>,
    suspects: Vec<Suspect>,
}

impl Merge for LeverageSums {
    fn empty(size: usize) -> Self {
        Self { level_leverages: vec![0.0; size], ..Self::default() }
    }

    fn merge(&mut self, later: Self) {
        self.trace += later.trace;
        self.outlier_effect = self.outlier_effect.max(later.outlier_effect);
        self.higher.add(1.0, later.higher);
        add_scaled(&mut self.level_leverages, 1.0, &later.level_leverages);
        self.suspects.extend(later.suspects);
    }
}

/// Whether the series may leave out too much of a row to which its level leaves the leverage
/// `remaining`. The rows of that level move unevenly by at most its product with `spread`, which
/// is the mean of what it leaves to them all.
fn is_high(remaining: f64, spread: f64) -> bool {
    remaining * (remaining + 3.0 * spread) > HIGH_LEVERAGE * HIGH_LEVERAGE
}

impl LeverageSums {
    /// The most by which the series is likely to overstate the drops of rows of high leverage. Where other rows'
    /// means rise as a row's falls, it falls by as little as `log(1 + h)`.
    pub fn overstatement(&self) -> f64 {
        let most = |h: f64| h - h.ln_1p() + HigherTerms::of_group(h).sum();
        self.suspects.iter().map(|suspect| suspect.events * most(suspect.remaining)).sum()
    }

    /// The rows that need true refits in this candidate, in order.
    pub fn high_leverage_rows(&self, levels: &Levels) -> Vec<usize> {
        let spread =
            |slot: usize| (self.level_leverages[slot] - 1.0).clamp(0.0, 1.0) / levels.events(slot);
        let is_high_here =
            |row: &&Suspect| is_high(row.remaining, row.smallest.map_or(0.0, spread));
        self.suspects.iter().filter(is_high_here).map(|suspect| suspect.row).collect()
    }
}

impl<'a> Leverages<'a> {
    /// `factor` is that of the fit's Hessian.
    pub fn new(
        engine: &Engine,
        fit: &'a Fit,
        factor: &Cholesky,
        levels: Option<ModelLevels>,
    ) -> Self {
        let submodel = &*fit.plan.submodel;
        let fitted =
            Fitted::new(engine.sample(), engine.regression().family(), submodel, &fit.problem.beta);
        Self { leverage: Leverage::new(&submodel.layout, factor), fitted, levels }
    }
}

impl Portable for Leverages<'_> {
    const NAME: &'static str = "leverages";
}

impl Pass for Leverages<'_> {
    type Sums = LeverageSums;

    fn cost(&self) -> usize {
        self.leverage.cost() + self.fitted.cost() + 40
    }

    fn size(&self) -> usize {
        self.levels.as_ref().map_or(0, |levels| levels.levels.slots())
    }

    fn add(&self, block: &Block, scratch: &mut Scratch, sums: &mut LeverageSums) {
        let [events, forms, ..] = &mut scratch.weights;
        multiply(block.weight, block.y, events);
        self.leverage.compute(block, &mut scratch.spare, forms);
        sums.trace += dot(&events[..block.rows], forms);
        let Some(ModelLevels { levels, factors, mean_leverage }) = &self.levels else { return };
        let factors: Vec<_> = factors.iter().map(|slots| block.factor(slots)).collect();
        let slots = |row: usize| factors.iter().map(move |f| f.slots.start + f.codes[row] as usize);
        let is_far_out = |row: &usize| forms[*row] > FAR_OUT;
        if !factors.is_empty() || (0..block.filled).any(|row| is_far_out(&row)) {
            self.fitted.scores_and_variances(block, block.weight, &mut scratch.eta);
            let means = &scratch.eta[1];
            for row in 0..block.filled {
                slots(row).for_each(|slot| sums.level_leverages[slot] += means[row] * forms[row]);
            }
            for row in (0..block.filled).filter(is_far_out) {
                // A row's own share of its leverage is at most one, but for a separated row's.
                let own = means[row] * forms[row];
                sums.outlier_effect =
                    sums.outlier_effect.max(if own < 1.0 { own * forms[row].sqrt() } else { 0.0 });
            }
        }
        for row in (0..block.filled).filter(|&row| events[row] > 0.0) {
            let split = levels.split(slots(row), forms[row], *mean_leverage);
            sums.higher.add(events[row], split.higher);
            // The spread is not known yet, but it matters only up to the level's own leverage.
            if is_high(split.remaining, forms[row] - split.remaining) {
                let smallest = split.smallest;
                let remaining = split.remaining;
                sums.suspects.push(Suspect {
                    row: block.first + row,
                    events: events[row],
                    smallest,
                    remaining,
                });
            }
        }
    }
}
