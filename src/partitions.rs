//! What a process does for the partitions that it holds: it runs passes, and merges their sums.
//!
//! The list of passes stands here, above every layer that defines one.

use serde::de::DeserializeOwned;

use crate::data::Sample;
use crate::error::{Error, Result};
use crate::pass::remote::{self, Portable};
use crate::{pass, refit, solver};

type Message = Result<Vec<u8>>;

/// How to serve one kind of pass.
struct Service {
    name: &'static str,
    answer: fn(&Sample, &[u8]) -> Message,
    merge: fn(&[u8], &[&[u8]]) -> Message,
}

const fn service<P: Portable + DeserializeOwned>() -> Service {
    Service { name: P::NAME, answer: remote::answer::<P>, merge: remote::merge::<P> }
}

static SERVICES: &[Service] = &[
    service::<pass::evaluate::Tile>(),
    service::<pass::moments::Moment>(),
    service::<pass::residuals::Dispersion>(),
    service::<pass::residuals::FourthMoments>(),
    service::<pass::residuals::InterceptScore>(),
    service::<pass::residuals::OfEachRow>(),
    service::<pass::rows::Predict>(),
    service::<pass::rows::Select>(),
    service::<pass::rows::Take>(),
    service::<pass::screen::Marginals>(),
    service::<pass::totals::TotalsPass>(),
    service::<solver::aliasing::Remainders>(),
    service::<refit::lowered::ranking::Rank>(),
    service::<refit::lowered::leverages::Leverages>(),
    service::<refit::left_out::influence::Influence>(),
    service::<refit::left_out::mixture::Mix>(),
];

/// The service for the pass that a request or an answer begins by naming.
fn service_for(message: &[u8]) -> Result<&'static Service> {
    let (name, _): (&str, _) = postcard::take_from_bytes(message)?;
    let found = SERVICES.iter().find(|service| service.name == name);
    found.ok_or_else(|| Error::Bug(format!("no pass is listed as {name:?}")))
}

/// One partition's sums for a request.
pub fn answer(sample: &Sample, request: &[u8]) -> Message {
    (service_for(request)?.answer)(sample, request)
}

/// The answer of consecutive partitions together.
pub fn merge(first: &[u8], later: &[&[u8]]) -> Message {
    (service_for(first)?.merge)(first, later)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_passes_share_a_name() {
        let names: std::collections::BTreeSet<_> = SERVICES.iter().map(|own| own.name).collect();
        assert_eq!(names.len(), SERVICES.len());
    }
}
