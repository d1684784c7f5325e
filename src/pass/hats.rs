//! Each row's linear predictor and `x' H^-1 x`, in a few fits at once.

use serde::{Deserialize, Serialize};

use super::evaluate::suits_panels;
use super::leverage::Leverage;
use super::predictor::Predictor;
use super::{Aligned, Scratch};
use crate::data::{Block, Sample, Submodel};
use crate::kernels::{Covariates, Lane, PANEL, predict_with_forms};
use crate::linalg::Cholesky;

/// The most entries of one inverse for which a panel of them is worth its memory.
const LARGEST_PANEL: usize = 1 << 17;

/// A fit's submodel, its coefficients, and the factor of its Hessian.
pub type Model<'a> = (&'a Submodel, &'a [f64], &'a Cholesky);

/// See the module.
#[derive(Serialize, Deserialize)]
pub enum Hats<'a> {
    /// With a fit in each lane. The inverses are laid out as the sums of cross-products are.
    Panel { predictor: Predictor<'a>, inverses: Aligned },
    /// One after another.
    Apart(Vec<(Predictor<'a>, Leverage<'a>)>),
}

impl<'a> Hats<'a> {
    /// For up to [`PANEL`] fits.
    pub fn new(sample: &Sample, fits: &[Model<'a>]) -> Self {
        let models: Vec<_> = fits.iter().map(|&(submodel, beta, _)| (submodel, beta)).collect();
        let predictor = Predictor::with_lanes(sample, &models, PANEL);
        let layout = &predictor.layout;
        if fits.len() == 1 || !suits_panels(layout) || layout.gram_size() > LARGEST_PANEL {
            let own = |&(submodel, beta, factor): &Model<'a>| {
                (
                    Predictor::new(sample, &[(submodel, beta)]),
                    Leverage::new(&submodel.layout, factor),
                )
            };
            return Self::Apart(fits.iter().map(own).collect());
        }
        let mut inverses = Aligned::zeros(PANEL * layout.gram_size());
        for (lane, (slots, (_, _, factor))) in predictor.slots.iter().zip(fits).enumerate() {
            factor.inverse().for_each_pair(|a, b, entry| {
                if let Some(place) = layout.place(slots[a], slots[b]) {
                    inverses.0[place].0[lane] += if a == b { entry } else { 2.0 * entry };
                }
            });
        }
        Self::Panel { predictor, inverses }
    }

    /// Roughly the multiply-adds for each row.
    pub fn cost(&self) -> usize {
        match self {
            Self::Panel { predictor, .. } => {
                predictor.cost() + 2 * predictor.layout.quadratic_cost()
            }
            Self::Apart(fits) => fits.iter().map(|(eta, form)| eta.cost() + form.cost()).sum(),
        }
    }

    /// Calls `visit` with the number of each fit in turn. The first lane of `scratch.eta` then has
    /// its linear predictors, without the offsets, and the last its forms.
    pub fn for_each(
        &self,
        block: &Block,
        scratch: &mut Scratch,
        mut visit: impl FnMut(usize, &mut Scratch),
    ) {
        match self {
            Self::Panel { predictor, inverses } => {
                let layout = &predictor.layout;
                let models = predictor.models();
                let x = Covariates { dense: block.dense(layout), factors: &layout.codes(block) };
                let out = scratch.wide.each_mut().map(|wide| &mut wide[..]);
                predict_with_forms(models, x, predictor.panel(), &inverses.0, layout.stride(), out);
                for k in 0..models {
                    let [eta, .., form] = &mut scratch.eta;
                    for (own, all) in [eta, form].into_iter().zip(&scratch.wide) {
                        own.iter_mut().zip(all).for_each(|(own, all)| *own = all.0[k]);
                    }
                    visit(k, scratch);
                }
            }
            Self::Apart(fits) => {
                for (k, (predictor, leverage)) in fits.iter().enumerate() {
                    predictor.predict(block, &Lane::ZERO, &mut scratch.eta);
                    let [.., form] = &mut scratch.eta;
                    leverage.compute(block, &mut scratch.spare, form);
                    visit(k, scratch);
                }
            }
        }
    }
}
