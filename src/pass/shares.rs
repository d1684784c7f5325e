//! Passes of Poisson models whose means are made to add up to each level's total.
//!
//! They need all of a level's rows at once, so they take a whole stretch at its first block.

use super::evaluate::gradient_cost;
use super::predictor::Predictor;
use super::{Aligned, Listed, Pass, Scratch};
use crate::data::{Block, Grouped, Layout, Sample, Stretch, Submodel};
use crate::kernels::{
    BLOCK, Covariates, Divisors, LevelSums, PANEL, Runs, Wide, add_grams, add_level_squares,
    add_residuals, predict_panel, share_out,
};
use crate::linalg::{Matrix, add_scaled};

/// Grouped rows, with what each level's means add up to.
pub struct Totalled {
    /// The rows. The levels with events come first.
    pub grouped: Grouped,
    /// For each level, its events, or else its pseudo-count.
    pub totals: Vec<f64>,
    /// The number of levels with events. The others tell nothing of the coefficients.
    pub with_events: usize,
}

/// Up to [`PANEL`] models of such rows.
pub struct Panel<'a> {
    rows: &'a Totalled,
    predictor: Predictor<'a>,
}

impl<'a> Panel<'a> {
    /// Each model is given as its submodel and coefficients.
    pub fn new(rows: &'a Totalled, models: &[(&'a Submodel, &[f64])]) -> Self {
        Self { rows, predictor: Predictor::with_lanes(&rows.grouped.sample, models, PANEL) }
    }

    fn sample(&self) -> &Sample {
        &self.rows.grouped.sample
    }

    fn layout(&self) -> &Layout {
        &self.predictor.layout
    }

    /// The levels of a stretch, seen from the row `first`.
    fn runs(&self, stretch: &Stretch, first: usize) -> Runs<'a> {
        let Totalled { grouped, totals, .. } = self.rows;
        let levels = stretch.levels.clone();
        Runs { first, rows: &grouped.rows[levels.clone()], totals: &totals[levels] }
    }

    /// Calls `visit` with each block of a stretch, its columns, and its part of the `values`.
    fn for_each_block(
        &self,
        stretch: &Stretch,
        values: &mut [Wide],
        mut visit: impl FnMut(&Block, Covariates, &mut [Wide]),
    ) {
        for (block, values) in stretch.blocks.clone().zip(values.chunks_mut(BLOCK)) {
            let block = self.sample().block(block);
            let factors = &self.layout().codes(&block);
            visit(&block, Covariates { dense: block.dense(self.layout()), factors }, values);
        }
    }

    /// Fills `means` with the weighted means of a stretch, and returns its losses.
    fn means(&self, stretch: &Stretch, means: &mut Vec<Wide>, divisors: &mut Divisors) -> Wide {
        let models = self.predictor.models();
        let rows = stretch.blocks.start * BLOCK..stretch.blocks.end * BLOCK;
        means.resize(rows.len(), Wide::default());
        self.for_each_block(stretch, means, |block, x, eta| {
            predict_panel(models, x, block.offset, self.predictor.panel(), eta);
        });
        let y = &self.sample().table.y[rows.clone()];
        let weight = &self.sample().weight[rows.clone()];
        share_out(models, self.runs(stretch, rows.start), y, weight, means, divisors)
    }
}

/// A matrix that a [`Shares`] pass sums for each model, beside its loss and gradient.
#[derive(Clone, Copy, PartialEq)]
pub enum Moments {
    /// No matrix.
    None,
    /// The cross-products within the levels, weighted by the means: the Hessian.
    OfMeans,
    /// The same weighted by the events, and so about the events' own centres.
    OfEvents,
    /// What measuring the events from the means' centres would add to that.
    OfScores,
}

/// The sums are the losses, the gradients by slot, the levels' squares, and the cross-products.
pub struct Shares<'a>(pub Panel<'a>, pub Moments);

impl Shares<'_> {
    /// The number of values of one model in each of the four parts of the sums.
    fn parts(&self) -> [usize; 4] {
        let layout = self.0.layout();
        let squares = layout.width * layout.width;
        match self.1 {
            Moments::None => [1, layout.width, 0, 0],
            Moments::OfScores => [1, layout.width, squares, 0],
            Moments::OfMeans | Moments::OfEvents => [1, layout.width, squares, layout.gram_size()],
        }
    }

    /// The loss, the gradient and the matrix of each model.
    pub fn unpack(&self, sums: &Aligned) -> Vec<(f64, Vec<f64>, Matrix)> {
        let layout = self.0.layout();
        let (gradient, rest) = sums.0[1..].split_at(layout.width);
        let (squares, gram) = rest.split_at(self.parts()[2]);
        let of_model = |(k, slots): (usize, &std::borrow::Cow<[usize]>)| {
            let square = |a: usize, b: usize| squares[a * layout.width + b].0[k];
            let entry = |a: usize, b: usize| {
                let square = if a == b { square(a, a) } else { square(a, b) + square(b, a) };
                match self.1 {
                    Moments::OfScores => square,
                    _ => layout.place(a, b).map_or(0.0, |place| gram[place].0[k]) - square,
                }
            };
            let size = if self.1 == Moments::None { 0 } else { slots.len() };
            let matrix = Matrix::from_fn(size, Vec::new(), |a, b| entry(slots[a], slots[b]));
            (sums[k], slots.iter().map(|&slot| gradient[slot].0[k]).collect(), matrix)
        };
        self.0.predictor.slots.iter().enumerate().map(of_model).collect()
    }
}

impl Pass for Shares<'_> {
    type Sums = Aligned;

    fn cost(&self) -> usize {
        let layout = self.0.layout();
        let moments = if self.1 == Moments::None { 0 } else { 4 * layout.quadratic_cost() };
        PANEL * gradient_cost(layout) + moments
    }

    fn size(&self) -> usize {
        PANEL * self.parts().iter().sum::<usize>()
    }

    fn add(&self, block: &Block, scratch: &mut Scratch, sums: &mut Aligned) {
        let Self(panel, moments) = self;
        let has_events = |stretch: &&Stretch| stretch.levels.start < panel.rows.with_events;
        let Some(stretch) = panel.rows.grouped.stretch_at(block.first / BLOCK).filter(has_events)
        else {
            return;
        };
        let layout = panel.layout();
        let models = panel.predictor.models();
        let losses = panel.means(stretch, &mut scratch.stretch, &mut Divisors::default());
        add_scaled(sums, 1.0, &losses.0);

        let (gradient, rest) = sums.0[1..].split_at_mut(layout.width);
        let (squares, gram) = rest.split_at_mut(self.parts()[2]);
        let mut open = LevelSums::new(layout.dense.len(), layout.width);
        panel.for_each_block(stretch, &mut scratch.stretch, |block, x, values| {
            let runs = panel.runs(stretch, block.first);
            if *moments == Moments::OfEvents {
                for (row, value) in values.iter_mut().enumerate() {
                    *value = Wide([block.weight[row] * block.y[row]; PANEL]);
                }
            }
            if matches!(moments, Moments::OfMeans | Moments::OfEvents) {
                add_grams(models, x, values, layout.stride(), gram);
                add_level_squares(x, values, runs, &mut open, squares);
            }
            add_residuals(models, x, block.y, block.weight, values, gradient);
            if *moments == Moments::OfScores {
                add_level_squares(x, values, runs, &mut open, squares);
            }
        });
    }
}

/// For each level, the log of what its rows' weighted means would add up to without its effect.
pub struct LogSums<'a>(pub Panel<'a>);

impl Pass for LogSums<'_> {
    type Sums = Listed<Wide>;

    fn cost(&self) -> usize {
        PANEL * gradient_cost(self.0.layout())
    }

    fn add(&self, block: &Block, scratch: &mut Scratch, sums: &mut Listed<Wide>) {
        let Some(stretch) = self.0.rows.grouped.stretch_at(block.first / BLOCK) else { return };
        let mut divisors = Divisors::default();
        self.0.means(stretch, &mut scratch.stretch, &mut divisors);
        for (mut greatest, log_sum) in divisors.greatest.into_iter().zip(divisors.log_sums) {
            add_scaled(&mut greatest.0, 1.0, &log_sum.0);
            sums.0.push(greatest);
        }
    }
}
