//! Sweeps over partitions that other processes hold. They run the very passes that run in memory.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Merge, Pass};
use crate::data::Sample;
use crate::error::Result;

/// Has each partition [`answer`] a request, and returns the [`merge`] of the answers in order.
pub type Ask = Arc<dyn Fn(&[u8]) -> Result<Vec<u8>> + Send + Sync>;

/// A sample's rows, held elsewhere.
#[derive(Clone)]
pub struct Remote {
    /// Their number.
    pub rows: usize,
    /// Asks them under the table's own frequencies.
    pub whole: Ask,
    /// Asks them under the sample's, if those differ.
    pub resampled: Option<Ask>,
}

impl Remote {
    pub(super) fn sweep<P: Pass>(&self, passes: &[P]) -> Result<Vec<P::Sums>> {
        let ask = self.resampled.as_ref().unwrap_or(&self.whole);
        let reply = ask(&postcard::to_stdvec(&(P::KIND, passes))?)?;
        Ok(postcard::from_bytes::<(Kind, _)>(&reply)?.1)
    }
}

fn answer_as<P: Pass + DeserializeOwned>(sample: &Sample, passes: &[u8]) -> Result<Vec<u8>> {
    let sums = sample.sweep(&postcard::from_bytes::<Vec<P>>(passes)?)?;
    Ok(postcard::to_stdvec(&(P::KIND, sums))?)
}

fn merge_as<P: Pass>(first: &[u8], later: &[&[u8]]) -> Result<Vec<u8>> {
    let mut totals: Vec<P::Sums> = postcard::from_bytes(first)?;
    for reply in later {
        let (_, sums): (Kind, Vec<P::Sums>) = postcard::from_bytes(reply)?;
        totals.iter_mut().zip(sums).for_each(|(total, later)| total.merge(later));
    }
    Ok(postcard::to_stdvec(&(P::KIND, totals))?)
}

macro_rules! kinds {
    ($($kind:ident in $module:path),*) => {
        /// Every pass.
        #[derive(Clone, Copy, Serialize, Deserialize)]
        pub enum Kind { $($kind),* }

        /// One partition's sums for a request.
        pub fn answer(sample: &Sample, request: &[u8]) -> Result<Vec<u8>> {
            let (kind, passes) = postcard::take_from_bytes(request)?;
            match kind {
                $(Kind::$kind => { use $module as home; answer_as::<home::$kind>(sample, passes) })*
            }
        }

        /// The answer of consecutive partitions together.
        pub fn merge(first: &[u8], later: &[&[u8]]) -> Result<Vec<u8>> {
            let (kind, sums) = postcard::take_from_bytes(first)?;
            match kind {
                $(Kind::$kind => { use $module as home; merge_as::<home::$kind>(sums, later) })*
            }
        }
    };
}

kinds!(
    Tile in super::evaluate,
    TotalsPass in super::totals,
    Moment in super::moments,
    Marginals in super::screen,
    Predict in super::rows,
    Select in super::rows,
    Take in super::rows,
    Rank in crate::refit::ranking,
    Survey in crate::refit::survey,
    Influence in crate::refit::one_step,
    Mix in crate::refit::one_step,
    Dispersion in super::residuals,
    FourthMoments in super::residuals,
    InterceptScore in super::residuals,
    Remainders in crate::solver::aliasing,
    Peaks in crate::cox::risks,
    AtRisk in crate::cox::risks,
    Scores in crate::cox::scores,
    Residuals in crate::cox
);
