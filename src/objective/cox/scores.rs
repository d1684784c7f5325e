//! Each row's score residual under Efron's rule, and the passes that make sandwich errors of them.

use super::RiskSets;
use super::risks::Risks;
use crate::data::{Block, Sample, Submodel};
use crate::error::Result;
use crate::kernels::{BLOCK, Columns, gram, multiply};
use crate::linalg::{Matrix, add_scaled, add_sparse};
use crate::memory;
use crate::pass::residuals::Clusters;
use crate::pass::{Pass, Scratch};

/// A row's score is the sum, over its risk sets, of its expected less its observed events, times
/// its distance from the set's mean. All vectors are by slot, and in slot 0 every mean is one.
struct Scores<'a> {
    risks: Risks<'a>,
    /// For each node, the hazard times the mean, summed over the times below it.
    exposed: Vec<f64>,
    /// For each time, the part of that which a tied event is spared.
    spared: Vec<f64>,
    /// For each time, the mean with which its events are compared.
    means: Vec<f64>,
}

impl<'a> Scores<'a> {
    fn new(sets: &'a RiskSets, sample: &Sample, full: &'a Submodel, beta: &[f64]) -> Result<Self> {
        let width = full.layout.width;
        let risks = Risks::new(sets, sample, &[(full, beta)])?;
        let sums = risks.sum(sample, true)?;
        let mut exposed = memory::zeros(sets.nodes() * width);
        let mut spared = memory::zeros(sets.times() * width);
        let mut means = memory::zeros(sets.times() * width);
        for time in 0..sets.times() {
            let at = sums.at(sets.node(time));
            for share in at.shares() {
                let total = at.remaining(share, 0);
                let hazard = at.mean_weight() / total;
                for slot in 0..width {
                    let mean = at.remaining(share, slot) / total;
                    exposed[sets.node(time) * width + slot] += mean * hazard;
                    spared[time * width + slot] += share * mean * hazard;
                    means[time * width + slot] += mean / at.events;
                }
            }
        }
        for edge @ (node, parent) in sets.edges().rev() {
            let (above, below) = exposed.split_at_mut(node * width);
            add_scaled(&mut above[parent * width..][..width], risks.ratio(edge, 0), below);
        }
        Ok(Self { risks, exposed, spared, means })
    }

    fn width(&self) -> usize {
        self.risks.predictor.layout.width
    }

    fn cost(&self) -> usize {
        self.risks.predictor.cost() + 20 * self.width()
    }

    /// Visits each row of a block that is ever at risk, with the score of one copy of it.
    fn for_each(&self, block: &Block, scratch: &mut Scratch, mut visit: impl FnMut(usize, &[f64])) {
        let Risks { sets, predictor, .. } = &self.risks;
        let width = self.width();
        predictor.predict(block, block.offset, &mut scratch.eta);
        self.risks.prepare(block, &mut scratch.eta);
        let mut entries = Vec::new();
        let mut score = vec![0.0; width];
        for (row, span) in sets.at_risk(block) {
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
            predictor.layout.read_row(block, row, &mut entries);
            add_sparse(&mut score, residual, &entries);
            visit(row, &score);
        }
    }
}

/// The lower triangle of the scores' cross-products, by slot.
struct Meat<'a>(Scores<'a>);

impl Pass for Meat<'_> {
    type Sums = Vec<f64>;

    fn cost(&self) -> usize {
        self.0.cost() + self.size() / 2
    }

    fn size(&self) -> usize {
        self.0.width().pow(2)
    }

    fn add(&self, block: &Block, scratch: &mut Scratch, sums: &mut Vec<f64>) {
        let width = self.0.width();
        let mut values = std::mem::take(&mut scratch.made);
        values.clear();
        values.resize(width * BLOCK, 0.0);
        self.0.for_each(block, scratch, |row, score| {
            values[row..]
                .iter_mut()
                .step_by(BLOCK)
                .zip(score)
                .for_each(|(own, entry)| *own = *entry);
        });
        let chosen = &Vec::from_iter(0..width);
        let scores = Columns { values: &values, stride: BLOCK, rows: block.rows, chosen };
        // Each copy's score has that copy's weight.
        multiply(block.weight, block.copy_weight, &mut scratch.weights[0]);
        gram(scores, &scratch.weights[0][..block.rows], &mut scratch.spare, sums, width);
        scratch.made = values;
    }
}

/// For each cluster and then each slot, the sum of its rows' scores.
struct ByCluster<'a>(Scores<'a>, Clusters<'a>);

impl Pass for ByCluster<'_> {
    type Sums = Vec<f64>;

    fn cost(&self) -> usize {
        self.0.cost()
    }

    fn size(&self) -> usize {
        self.1.count * self.0.width()
    }

    fn add(&self, block: &Block, scratch: &mut Scratch, sums: &mut Vec<f64>) {
        let Self(scores, clusters) = self;
        scores.for_each(block, scratch, |row, score| {
            let cluster = clusters.codes[block.first + row];
            add_scaled(&mut sums[cluster * score.len()..], block.weight[row], score);
        });
    }
}

impl RiskSets {
    /// The cross-products of the rows' scores.
    pub(super) fn meat(&self, sample: &Sample, beta: &[f64]) -> Result<Matrix> {
        let full = Submodel::full(sample);
        let sums = sample.run_in_memory(Meat(Scores::new(self, sample, &full, beta)?))?;
        let slots = &full.layout.slots;
        let width = full.layout.width;
        let entry =
            |a: usize, b: usize| sums[slots[a].max(slots[b]) * width + slots[a].min(slots[b])];
        Ok(Matrix::from_fn(slots.len(), Vec::new(), entry))
    }

    /// For each cluster and then each column, the sum of its rows' scores.
    pub(super) fn cluster_scores(
        &self,
        sample: &Sample,
        beta: &[f64],
        clusters: Clusters,
    ) -> Result<Vec<f64>> {
        let full = Submodel::full(sample);
        let scores = Scores::new(self, sample, &full, beta)?;
        Ok(full.layout.by_column(&sample.run_in_memory(ByCluster(scores, clusters))?))
    }
}
