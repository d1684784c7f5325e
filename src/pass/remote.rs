//! Sweeps over partitions that other processes hold. They run the very passes that run in memory.
//!
//! A request is the name of a kind of pass, and then the passes. An answer is the same name, and
//! then their sums. [`crate::partitions`] is the other end, and knows the passes by name.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Merge, Pass};
use crate::data::{Remote, Sample};
use crate::error::Result;

/// A pass that can be sent to other processes. It must be listed in [`crate::partitions`].
pub trait Portable: Pass<Sums: Serialize + DeserializeOwned> + Serialize {
    /// What it is called in a request.
    const NAME: &'static str;
}

/// Has all partitions run some passes, and returns the sums of each pass.
pub(super) fn sweep<P: Portable>(remote: &Remote, passes: &[P]) -> Result<Vec<P::Sums>> {
    let ask = remote.resampled.as_ref().unwrap_or(&remote.whole);
    let answer = ask(&postcard::to_stdvec(&(P::NAME, passes))?)?;
    let (_, sums): (&str, _) = postcard::from_bytes(&answer)?;
    Ok(sums)
}

/// One partition's answer to a request for passes of a known kind.
pub fn answer<P: Portable + DeserializeOwned>(sample: &Sample, request: &[u8]) -> Result<Vec<u8>> {
    let (name, passes): (&str, Vec<P>) = postcard::from_bytes(request)?;
    Ok(postcard::to_stdvec(&(name, sample.sweep(&passes)?))?)
}

/// The answer of consecutive partitions together.
pub fn merge<P: Portable>(first: &[u8], later: &[&[u8]]) -> Result<Vec<u8>> {
    let (name, mut totals): (&str, Vec<P::Sums>) = postcard::from_bytes(first)?;
    for answer in later {
        let (_, sums): (&str, Vec<P::Sums>) = postcard::from_bytes(answer)?;
        totals.iter_mut().zip(sums).for_each(|(total, later)| total.merge(later));
    }
    Ok(postcard::to_stdvec(&(name, totals))?)
}
