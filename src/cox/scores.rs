//! Each row's score residual under Efron's rule, from which sandwich errors are made.

use super::RiskSets;
use super::risks::{Risks, at_risk};
use crate::data::{Block, Sample, Submodel};
use crate::error::Result;
use crate::linalg::add_scaled;
use crate::memory;
use crate::pass::{Listed, Pass, Scratch};

/// A row's score is the sum, over its risk sets, of its expected less its observed events, times
/// its distance from the set's mean. All vectors are by slot, and in slot 0 every mean is one.
pub struct Scores<'a> {
    risks: Risks<'a>,
    /// For each node, the hazard times the mean, summed over the times below it.
    exposed: Vec<f64>,
    /// For each time, the part of that which a tied event is spared.
    spared: Vec<f64>,
    /// For each time, the mean with which its events are compared.
    means: Vec<f64>,
}

impl Pass for Scores<'_> {
    type Sums = Listed<f64>;

    fn cost(&self) -> usize {
        self.risks.predictor.cost() + 20 * self.risks.predictor.layout.width
    }

    fn add(&self, block: &Block, scratch: &mut Scratch, scores: &mut Listed<f64>) {
        let layout = &self.risks.predictor.layout;
        self.risks.predictor.predict(block, block.offset, &mut scratch.eta);
        self.risks.prepare(block, &mut scratch.eta);
        let (width, columns, start) = (layout.width, layout.slots.len(), scores.0.len());
        memory::reserve(&mut scores.0, block.filled * columns);
        scores.0.resize(start + block.filled * columns, 0.0);
        let (mut entries, mut score) = (Vec::new(), vec![0.0; width]);
        let (sets, rows) = at_risk(block);
        for (row, span) in rows {
            let risk = |node: usize| self.risks.at(scratch.eta[0][row], node, 0);
            // First the part from the means, in which slot 0 has the observed less the expected.
            score.fill(0.0);
            sets.attachments(span, |node| {
                add_scaled(&mut score, -risk(node), &self.exposed[node * width..]);
            });
            if block.y[row] > 0.0 {
                let time = span[1] - 1;
                add_scaled(&mut score, risk(sets.node(time)), &self.spared[time * width..]);
                add_scaled(&mut score, 1.0, &self.means[time * width..]);
            }
            let residual = -score[0];
            layout.read_row(block, row, &mut entries);
            entries.iter().for_each(|&(slot, value)| score[slot] += residual * value);
            for (out, &slot) in scores.0[start + row * columns..].iter_mut().zip(&layout.slots) {
                *out = block.weight[row] * score[slot];
            }
        }
    }
}

impl RiskSets {
    /// Row after row, the gradient of the loss that is due to all copies of the row.
    pub fn scores(&self, sample: &Sample, beta: &[f64]) -> Result<Vec<f64>> {
        let submodel = Submodel::full(sample);
        let width = submodel.layout.width;
        let risks = Risks::new(self, sample, &[(&submodel, beta)])?;
        let sums = risks.sum(self, sample, true)?;
        let mut exposed = memory::zeros(self.nodes() * width);
        let [mut spared, mut means] = [(); 2].map(|()| memory::zeros(self.times() * width));
        for time in 0..self.times() {
            let at = sums.at(self.node(time));
            for share in at.shares() {
                let total = at.remaining(share, 0);
                for slot in 0..width {
                    let mean = at.remaining(share, slot) / total;
                    exposed[self.node(time) * width + slot] += mean / total;
                    spared[time * width + slot] += share * mean / total;
                    means[time * width + slot] += mean / at.events;
                }
            }
        }
        for edge @ (node, parent) in self.edges().rev() {
            let (above, below) = exposed.split_at_mut(node * width);
            add_scaled(&mut above[parent * width..][..width], risks.ratio(edge, 0), below);
        }
        Ok(sample.run_in_memory(Scores { risks, exposed, spared, means })?.0)
    }
}
