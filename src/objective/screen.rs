//! Each term's score statistic against the intercept-only fit, by which terms are ranked.

use std::ops::Range;

use super::Objective;
use crate::control::runs;
use crate::data::{Layout, Sample, Submodel};
use crate::error::Result;
use crate::linalg::{Basis, Cholesky, dot, gather, scatter};
use crate::pass::evaluate::Query;
use crate::pass::screen::{MarginalSums, Marginals};

/// Columns in one pass, so that wide tables are shared out too.
const COLUMNS_IN_PASS: usize = 1_024;
/// A column is constant if centring leaves less than this share of its sum of squares.
const CONSTANT: f64 = 1e-13;

/// A chi-squared statistic.
#[derive(Clone, Copy, Default)]
pub struct Statistic {
    /// Its value.
    pub value: f64,
    /// Its degrees of freedom.
    pub freedom: usize,
}

fn with_intercept(columns: Range<usize>) -> Vec<usize> {
    [0].into_iter().chain(columns).collect()
}

/// The statistic of a factor, or of one number, from its `slots`. Other terms have none.
fn from_marginals(layout: &Layout, sums: &MarginalSums, slots: &[usize]) -> Option<Statistic> {
    let MarginalSums { score, total, square, .. } = sums;
    let &first = slots.first()?;
    match layout.factor_of(first) {
        Some(factor) if factor.slope.is_none() => {
            // The cells without a column count as one.
            let cells = factor.range();
            let baseline = |sums: &[f64]| {
                sums[cells.start] + sums[first + slots.len()..cells.end].iter().sum::<f64>()
            };
            let levels = (slots.iter().map(|&level| (score[level], total[level])))
                .chain([(baseline(score), baseline(total))])
                .filter(|&(_, total)| total > 0.0);
            let value = levels.clone().map(|(score, total)| score.powi(2) / total).sum();
            Some(Statistic { value, freedom: levels.count().saturating_sub(1) })
        }
        None if slots.len() == 1 => {
            let spread = square[first] - total[first].powi(2) / total[0];
            let centred = score[first] - score[0] * total[first] / total[0];
            Some(match spread > CONSTANT * square[first] {
                true => Statistic { value: centred.powi(2) / spread, freedom: 1 },
                false => Statistic::default(),
            })
        }
        _ => None,
    }
}

/// The statistics of some `terms`, each from a small Hessian of its own.
pub fn by_hessians<O: Objective + ?Sized>(
    objective: &O,
    sample: &Sample,
    intercept: f64,
    terms: &[usize],
) -> Result<Vec<Statistic>> {
    let submodel = |&term: &usize| {
        Submodel::new(sample, with_intercept(sample.terms[term].clone()), Vec::new())
    };
    let submodels: Vec<_> = terms.iter().map(submodel).collect();
    let widest = submodels.iter().map(|submodel| submodel.columns.len()).max().unwrap_or(1);
    let beta = scatter(&[intercept], &[0], widest);
    let queries = submodels
        .iter()
        .map(|submodel| Query::new(submodel, &beta[..submodel.columns.len()], true));
    let evaluations = objective.evaluate(sample, &Vec::from_iter(queries))?;
    let statistics = evaluations.iter().map(|at| {
        let kept = Basis::of_all(&at.hessian, sample.rows()).kept;
        let mut score = gather(&at.gradient, &kept);
        Cholesky::of(&at.hessian, &kept).forward(&mut score);
        Statistic { value: dot(&score, &score), freedom: kept.len().saturating_sub(1) }
    });
    Ok(statistics.collect())
}

/// A GLM's statistics, over the intercept-only fit's Pearson statistic.
///
/// For a numeric column without an offset, this is its squared correlation with the response.
pub fn by_marginals<O: Objective + ?Sized>(
    objective: &O,
    sample: &Sample,
    intercept: f64,
) -> Result<Vec<Statistic>> {
    let terms = &sample.terms;
    let groups = runs(terms.len(), COLUMNS_IN_PASS, |term| terms[term].len());
    let columns_of = |group: &Range<usize>| terms[group.start].start..terms[group.end - 1].end;
    let pass = |group| Marginals {
        family: objective.family(),
        layout: Layout::new(sample, &with_intercept(columns_of(group))),
        intercept,
    };
    let passes: Vec<_> = groups.iter().map(pass).collect();

    let mut statistics = vec![Statistic::default(); terms.len()];
    let mut others = Vec::new();
    let mut pearson = 0.0;
    for ((group, pass), sums) in groups.iter().zip(&passes).zip(sample.sweep(&passes)?) {
        let sums = pass.unpack(&sums);
        pearson = sums.pearson.max(f64::MIN_POSITIVE);
        // The pass has the intercept, and then the group's columns.
        let skipped = columns_of(group).start - 1;
        for term in group.clone() {
            let slots = &pass.layout.slots[terms[term].start - skipped..terms[term].end - skipped];
            match from_marginals(&pass.layout, &sums, slots) {
                Some(statistic) => statistics[term] = statistic,
                None => others.push(term),
            }
        }
    }
    for (&term, statistic) in others.iter().zip(by_hessians(objective, sample, intercept, &others)?)
    {
        statistics[term] = statistic;
    }
    statistics.iter_mut().for_each(|statistic| statistic.value /= pearson);
    Ok(statistics)
}
