//! Sums over the scores and variances of one fit of a GLM, for its dispersion and its errors.

use serde::{Deserialize, Serialize};

use super::leverage::Leverage;
use super::predictor::{Fitted, Predictor};
use super::remote::Portable;
use super::{Listed, Merge, Pass, Scratch};
use crate::data::{Block, Layout};
use crate::kernels::{Lane, TILE};
use crate::linalg::dot;

/// The pass that finds a fit's [`Spread`].
#[derive(Serialize, Deserialize)]
pub struct Dispersion<'a> {
    /// The fit.
    pub fitted: Fitted<'a>,
    /// In the inverse of its information.
    pub leverage: Leverage<'a>,
    /// The rows, in order, that do not count.
    pub excluded: Vec<usize>,
}

/// What estimates of the dispersion are made of.
#[derive(Default, Serialize, Deserialize)]
pub struct Spread {
    /// The sum of the squared scores: under a canonical link, `sum (y - mean)^2`.
    pub squares: f64,
    /// `sum variance (1 - leverage)`, which is the expectation of that at a dispersion of one.
    pub expected: f64,
    /// Pearson's statistic.
    pub pearson: f64,
    /// `sum leverage (1 - leverage)`.
    pub leverages: f64,
}

impl Merge for Spread {
    fn empty(_: usize) -> Self {
        Self::default()
    }

    fn merge(&mut self, later: Self) {
        self.squares += later.squares;
        self.expected += later.expected;
        self.pearson += later.pearson;
        self.leverages += later.leverages;
    }
}

impl Portable for Dispersion<'_> {
    const NAME: &'static str = "dispersion";
}

impl Pass for Dispersion<'_> {
    type Sums = Spread;

    fn cost(&self) -> usize {
        self.fitted.cost() + self.leverage.cost() + 40
    }

    fn add(&self, block: &Block, scratch: &mut Scratch, sums: &mut Spread) {
        self.fitted.per_copy(block, &mut scratch.eta);
        let weight = block.weight_without(&self.excluded, &mut scratch.weights[0]);
        let sampling_weight = self.fitted.sampling_weights(block);
        let [score, variance, form, _] = &mut scratch.eta;
        self.leverage.compute(block, &mut scratch.spare, form);
        for row in (0..block.filled).filter(|&row| weight[row] > 0.0) {
            let copies = block.copies(weight, row);
            let square = copies * score[row].powi(2);
            sums.squares += square / sampling_weight[row];
            let leverage = variance[row] * form[row];
            sums.expected += copies * variance[row] * (1.0 - leverage);
            sums.leverages += copies * leverage * (1.0 - leverage);
            sums.pearson += square / variance[row];
        }
    }
}

/// For each direction u, `sum w (w + k / 2) (x'u)^4`, where w is the variance.
#[derive(Serialize, Deserialize)]
pub struct FourthMoments<'a> {
    /// The fit.
    pub fitted: Fitted<'a>,
    /// The directions, a tile at a time.
    pub directions: Vec<Predictor<'a>>,
    /// How much less than one row a row with a small mean counts; see `inference/floor.py`.
    pub k: f64,
}

impl Portable for FourthMoments<'_> {
    const NAME: &'static str = "fourth moments";
}

impl Pass for FourthMoments<'_> {
    type Sums = Vec<f64>;

    fn cost(&self) -> usize {
        self.directions.iter().map(|tile| tile.cost() + 4 * TILE).sum()
    }

    fn size(&self) -> usize {
        TILE * self.directions.len()
    }

    fn add(&self, block: &Block, scratch: &mut Scratch, sums: &mut Vec<f64>) {
        self.fitted.per_copy(block, &mut scratch.weights);
        let weights = &mut scratch.weights[1][..block.filled];
        let sampling_weights = self.fitted.sampling_weights(block);
        for (row, (w, sampling)) in weights.iter_mut().zip(sampling_weights).enumerate() {
            let copies = block.copies(block.weight, row);
            *w *= copies * sampling * sampling * (*w + sampling * self.k / 2.0);
        }
        for (tile, sums) in self.directions.iter().zip(sums.chunks_mut(TILE)) {
            tile.predict(block, &Lane::ZERO, &mut scratch.eta);
            for (sum, along) in sums.iter_mut().zip(&mut scratch.eta[..tile.models()]) {
                along.iter_mut().for_each(|value| *value = value.powi(4));
                *sum += dot(weights, along);
            }
        }
    }
}

/// The intercept's score, and then its curvature, over all rows but some, which are in order.
#[derive(Serialize, Deserialize)]
pub struct InterceptScore<'a>(pub Fitted<'a>, pub Vec<usize>);

impl Portable for InterceptScore<'_> {
    const NAME: &'static str = "intercept score";
}

impl Pass for InterceptScore<'_> {
    type Sums = Vec<f64>;

    fn cost(&self) -> usize {
        self.0.cost() + 30
    }

    fn size(&self) -> usize {
        2
    }

    fn add(&self, block: &Block, scratch: &mut Scratch, sums: &mut Vec<f64>) {
        let weight = block.weight_without(&self.1, &mut scratch.spare[0]);
        self.0.scores_and_curvatures(block, weight, &mut scratch.eta);
        for (sum, lane) in sums.iter_mut().zip(&scratch.eta) {
            *sum += lane[..block.rows].iter().sum::<f64>();
        }
    }
}

/// One number for each row, summed over its copies.
#[derive(Serialize, Deserialize)]
pub enum OfEachRow<'a> {
    /// Its weighted score.
    Score(Fitted<'a>),
    /// The variance of that.
    Variance(Fitted<'a>),
}

impl Portable for OfEachRow<'_> {
    const NAME: &'static str = "of each row";
}

impl Pass for OfEachRow<'_> {
    type Sums = Listed<f64>;

    fn cost(&self) -> usize {
        let (Self::Score(fitted) | Self::Variance(fitted)) = self;
        fitted.cost() + 30
    }

    fn add(&self, block: &Block, scratch: &mut Scratch, sums: &mut Listed<f64>) {
        let (Self::Score(fitted) | Self::Variance(fitted)) = self;
        fitted.scores_and_variances(block, block.weight, &mut scratch.eta);
        let [scores, variances, ..] = &scratch.eta;
        match self {
            Self::Score(_) => sums.0.extend_from_slice(&scores[..block.filled]),
            Self::Variance(_) => {
                let rows = variances[..block.filled].iter().zip(fitted.sampling_weights(block));
                sums.0.extend(rows.map(|(variance, sampling)| variance * sampling));
            }
        }
    }
}

/// The rows' clusters, whose errors may be dependent.
#[derive(Clone, Copy)]
pub struct Clusters<'a> {
    /// Each row's cluster.
    pub codes: &'a [usize],
    /// The number of clusters.
    pub count: usize,
    /// The rows, in order, that do not count.
    pub excluded: &'a [usize],
}

/// For each cluster and then each slot, the sum of its rows' scores.
pub struct ClusterScores<'a> {
    /// The fit.
    pub fitted: Fitted<'a>,
    /// Its layout.
    pub layout: &'a Layout,
    /// The clusters.
    pub clusters: Clusters<'a>,
}

impl Pass for ClusterScores<'_> {
    type Sums = Vec<f64>;

    fn cost(&self) -> usize {
        8 * self.fitted.cost() + 30
    }

    fn size(&self) -> usize {
        self.clusters.count * self.layout.width
    }

    fn add(&self, block: &Block, scratch: &mut Scratch, sums: &mut Vec<f64>) {
        let weight = block.weight_without(self.clusters.excluded, &mut scratch.spare[0]);
        self.fitted.scores_and_variances(block, weight, &mut scratch.eta);
        let mut entries = Vec::new();
        for (row, &score) in scratch.eta[0][..block.filled].iter().enumerate() {
            let cluster = self.clusters.codes[block.first + row];
            self.layout.read_row(block, row, &mut entries);
            crate::linalg::add_sparse(&mut sums[cluster * self.layout.width..], score, &entries);
        }
    }
}
