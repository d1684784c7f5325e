//! Each term's score statistic at the intercept-only fit, in time linear in the columns.

use crate::pass::remote::Portable;
use serde::{Deserialize, Serialize};

use std::ops::Range;

use super::evaluate::Query;
use super::{Pass, Scratch};
use crate::data::{Block, Layout, Sample, Submodel};
use crate::error::Result;
use crate::kernels::{self, respond};
use crate::linalg::{Basis, Cholesky, dot, gather};

/// Adds each row's value to the sum for its code.
fn add_by_code(codes: &[u32], values: &[f64], sums: &mut [f64]) {
    codes.iter().zip(values).for_each(|(&code, value)| sums[code as usize] += value);
}

/// Columns in one pass, so that wide tables are shared out too.
const COLUMNS: usize = 1_024;

/// For each slot, `sum x (mean - y)`, `sum v x` and `sum v x^2`; then Pearson's statistic.
#[derive(Serialize, Deserialize)]
pub struct Marginals {
    layout: Layout,
    intercept: f64,
}

impl Portable for Marginals {
    const NAME: &'static str = "marginals";
}

impl Pass for Marginals {
    type Sums = Vec<f64>;

    fn cost(&self) -> usize {
        8 * self.layout.linear_cost() + 40
    }

    fn size(&self) -> usize {
        3 * self.layout.width + 1
    }

    fn add(&self, block: &Block, scratch: &mut Scratch, sums: &mut Vec<f64>) {
        let (x, width) = (block.dense(&self.layout), self.layout.width);
        let [residual, variance, ..] = &mut scratch.eta;
        residual
            .iter_mut()
            .zip(block.offset)
            .for_each(|(eta, offset)| *eta = offset + self.intercept);
        respond(block.table.family, block.y, block.weight, residual, variance);
        let terms = residual[..block.rows].iter().zip(variance.iter());
        sums[3 * width] += terms.map(|(r, v)| r * r / v.max(f64::MIN_POSITIVE)).sum::<f64>();
        for slots in &self.layout.factors {
            add_by_code(block.codes(slots.factor), residual, &mut sums[slots.start..]);
            add_by_code(block.codes(slots.factor), variance, &mut sums[width + slots.start..]);
        }
        kernels::marginals(x, residual, variance, sums, width);
    }
}

/// A term's statistic and its degrees of freedom.
pub type Statistic = (f64, usize);

impl Sample {
    /// Each term's score statistic, over the intercept-only model's Pearson statistic.
    ///
    /// For a numeric column without an offset, this is its squared correlation with the response.
    pub fn screen(&self, intercept: f64) -> Result<Vec<Statistic>> {
        if self.table.risk_sets.is_some() {
            let columns = |term: usize| [0].into_iter().chain(self.terms[term].clone()).collect();
            let terms: Vec<_> = (0..self.terms.len())
                .map(|term| (term, Submodel::new(self, columns(term), Vec::new())))
                .collect();
            let (mut statistics, total) =
                (vec![(0.0, 0); terms.len()], self.weight.iter().sum::<f64>());
            self.screen_jointly(intercept, &terms, &mut statistics)?;
            return Ok(statistics
                .into_iter()
                .map(|(statistic, freedom)| (statistic / total, freedom))
                .collect());
        }
        let groups = crate::control::runs(self.terms.len(), COLUMNS, |term| self.terms[term].len());
        let span =
            |terms: &Range<usize>| self.terms[terms.start].start..self.terms[terms.end - 1].end;
        let with_intercept =
            |columns: Range<usize>| [0].into_iter().chain(columns).collect::<Vec<_>>();
        let passes: Vec<_> = (groups.iter())
            .map(|terms| Marginals {
                layout: Layout::new(self, &with_intercept(span(terms))),
                intercept,
            })
            .collect();
        let (mut statistics, mut joint, mut pearson) = (Vec::new(), Vec::new(), 0.0);
        for ((terms, pass), sums) in groups.iter().zip(&passes).zip(self.sweep(&passes)?) {
            let (layout, first) = (&pass.layout, span(terms).start - 1);
            let (score, rest) = sums.split_at(layout.width);
            let (total, square) = rest.split_at(layout.width);
            pearson = square[layout.width].max(f64::MIN_POSITIVE);
            for term in terms.clone() {
                let columns = &self.terms[term];
                let slots = &layout.slots[columns.start - first..columns.end - first];
                statistics.push(match *slots {
                    [slot, ..] if layout.factor_of(slot).is_some_and(|f| f.slope.is_none()) => {
                        // The cells without a column count as one.
                        let cells = layout.factor_of(slot).map_or(0..0, |factor| factor.range());
                        let baseline = |sums: &[f64]| {
                            sums[cells.start]
                                + sums[slot + slots.len()..cells.end].iter().sum::<f64>()
                        };
                        let levels = (slots.iter().map(|&level| (score[level], total[level])))
                            .chain([(baseline(score), baseline(total))])
                            .filter(|&(_, total)| total > 0.0);
                        let statistic = levels.clone().map(|(score, total)| score.powi(2) / total);
                        (statistic.sum(), levels.count().saturating_sub(1))
                    }
                    [slot] if slot < layout.dense.len() => {
                        let spread = square[slot] - total[slot].powi(2) / total[0];
                        let centred = score[slot] - score[0] * total[slot] / total[0];
                        if spread > 1e-13 * square[slot] {
                            (centred.powi(2) / spread, 1)
                        } else {
                            (0.0, 0)
                        }
                    }
                    _ => {
                        joint.push((
                            term,
                            Submodel::new(self, with_intercept(columns.clone()), Vec::new()),
                        ));
                        (0.0, 0)
                    }
                });
            }
        }
        self.screen_jointly(intercept, &joint, &mut statistics)?;
        Ok(statistics
            .into_iter()
            .map(|(statistic, freedom)| (statistic / pearson, freedom))
            .collect())
    }

    /// Other terms of several columns need their own small Hessians.
    fn screen_jointly(
        &self,
        intercept: f64,
        terms: &[(usize, Submodel)],
        out: &mut [Statistic],
    ) -> Result<()> {
        let widest = terms.iter().map(|(_, submodel)| submodel.columns.len()).max().unwrap_or(1);
        let beta = crate::linalg::scatter(&[intercept], &[0], widest);
        let queries: Vec<_> = terms
            .iter()
            .map(|(_, submodel)| Query {
                submodel,
                beta: &beta[..submodel.columns.len()],
                hessian: true,
            })
            .collect();
        for ((term, _), evaluation) in terms.iter().zip(self.evaluate(&queries)?) {
            let basis = Basis::of_all(&evaluation.hessian, self.rows());
            let mut score = gather(&evaluation.gradient, &basis.kept);
            Cholesky::of(&evaluation.hessian, &basis.kept).forward(&mut score);
            out[*term] = (dot(&score, &score), basis.kept.len().saturating_sub(1));
        }
        Ok(())
    }
}
