//! Quadratic models nearer to the candidates than the full model's.
//!
//! A candidate that lacks a strong term is far from the full model, which gives it a poor start
//! and a poor Hessian. But it is near its *anchor*: the same strong terms with all the weak ones.
//! The 2^k candidates that differ only in k weak terms share one, and most need a single pass.

use rustc_hash::FxHashMap;

use super::newton::Problem;
use super::quadratic::QuadraticModel;
use super::{Engine, Fit, Members, Plan};
use crate::control::{map, runs, try_map};
use crate::data::Submodel;
use crate::error::Result;

use crate::linalg::gather;
use crate::pass::evaluate::Query;

/// Leaving out all the weak terms changes a row's linear predictor by at most about this.
const WEAK: f64 = 0.15;
/// An anchor costs about as much as it saves on this many candidates.
const SMALLEST_GROUP: usize = 4;
/// Finding the weak terms takes two factorisations for each term. That is worth it from this many
/// candidates for each term.
const CANDIDATES_FOR_A_TERM: usize = 8;

/// The most values that the anchors' Hessians may hold at once.
const HELD: usize = 1 << 23;

/// Some candidates that start from the same quadratic model.
struct Group {
    /// The terms of their anchor, unless it is the full model.
    anchor: Option<Vec<bool>>,
    /// Their numbers.
    candidates: Vec<usize>,
}

impl Engine {
    /// Fits the candidates, and hands each batch of fits to `keep`, with their numbers.
    ///
    /// `start` gives a candidate's problem, given the nearest quadratic model.
    pub(super) fn fit_anchored(
        &self,
        members: Members,
        start: impl Fn(usize, &QuadraticModel, &Plan) -> Problem + Sync,
        keep: impl Fn(&[usize], &[Fit]) + Sync,
    ) -> Result<()> {
        let groups = self.groups(members)?;
        let size = self.quadratic.expansion.hessian.full_rows().count() * self.sample().width();
        for some in runs(groups.len(), HELD, |k| if groups[k].anchor.is_some() { size } else { 0 })
        {
            let groups = &groups[some];
            let mut numbers = Vec::new();
            let mut quadratics = Vec::new();
            let anchors = self.anchors(groups)?;
            for (group, anchor) in groups.iter().zip(&anchors) {
                numbers.extend(&group.candidates);
                quadratics.resize(numbers.len(), anchor.as_ref().unwrap_or(&self.quadratic));
            }
            self.fit(
                numbers.len(),
                |k| self.columns(members.get(numbers[k])),
                |k, plan| start(numbers[k], quadratics[k], plan),
                |batch, fits| {
                    keep(&numbers[batch], &fits);
                    Ok(())
                },
            )?;
        }
        Ok(())
    }

    /// Flags the weakest terms, as many as can be left out together with little change.
    fn weak_terms(&self) -> Result<Vec<bool>> {
        let terms = &self.sample().terms;
        let kept = self.full_plan()?.kept();
        let change_without = |left_out: &[usize]| {
            let is_left_out =
                |column: &usize| left_out.iter().any(|&term| terms[term].contains(column));
            let columns: Vec<usize> = kept.iter().copied().filter(|c| !is_left_out(c)).collect();
            self.typical_change(self.quadratic.project(&columns).distance)
        };
        let mut order: Vec<usize> = (0..terms.len()).collect();
        let alone = map(order.clone(), |term| change_without(&[term]));
        order.sort_by(|&a, &b| alone[a].total_cmp(&alone[b]));
        let counts: Vec<usize> = (1..=terms.len()).collect();
        let count = counts.partition_point(|&count| change_without(&order[..count]) <= WEAK);
        Ok((0..terms.len()).map(|term| order[..count].contains(&term)).collect())
    }

    /// Groups the candidates by their anchors.
    fn groups(&self, members: Members) -> Result<Vec<Group>> {
        let count = members.count;
        if self.regression().objective.is_quadratic()
            || !self.quadratic.is_fitted
            || count < CANDIDATES_FOR_A_TERM * self.sample().terms.len()
        {
            return Ok(vec![Group { anchor: None, candidates: (0..count).collect() }]);
        }
        let weak = self.weak_terms()?;
        let mut by_anchor: FxHashMap<Vec<bool>, Vec<usize>> = FxHashMap::default();
        for candidate in 0..count {
            let anchor = members.get(candidate).iter().zip(&weak).map(|(has, weak)| has | weak);
            by_anchor.entry(anchor.collect()).or_default().push(candidate);
        }
        let group = |(anchor, candidates): (Vec<bool>, Vec<usize>)| {
            let is_own = anchor.contains(&false) && candidates.len() >= SMALLEST_GROUP;
            Group { anchor: is_own.then_some(anchor), candidates }
        };
        let mut groups: Vec<Group> = by_anchor.into_iter().map(group).collect();
        groups.sort_unstable_by_key(|group| group.candidates[0]);
        Ok(groups)
    }

    /// The quadratic model at each group's anchor; none where it has no anchor, or no fit.
    fn anchors(&self, groups: &[Group]) -> Result<Vec<Option<QuadraticModel>>> {
        let sample = self.sample();
        let columns: Vec<Vec<usize>> = groups
            .iter()
            .flat_map(|group| &group.anchor)
            .map(|terms| self.columns(terms))
            .collect();
        let batches = try_map(sample.batches(columns.len(), |k| columns[k].len()), |batch| {
            let columns = &columns[batch];
            let plans: Vec<_> =
                columns.iter().map(|own| self.plan(own.clone(), None)).collect::<Result<_>>()?;
            let mut problems: Vec<_> = plans
                .iter()
                .map(|plan| self.cold_start(&self.quadratic, plan, QuadraticModel::tolerance(plan)))
                .collect();
            self.solve(&mut problems)?;
            let mut points = Vec::new();
            for ((plan, problem), columns) in plans.iter().zip(&problems).zip(columns) {
                let fitted = self.complete(plan, problem, self.null.intercept)?;
                points.push(fitted.map(|fitted| {
                    (
                        Submodel::new(sample, columns.clone(), Vec::new()),
                        gather(&fitted.beta, columns),
                    )
                }));
            }
            let queries: Vec<_> = points
                .iter()
                .flatten()
                .map(|(submodel, beta)| Query::new(submodel, beta, true))
                .collect();
            let mut expansions = self.regression().evaluate(&queries)?.into_iter();
            let quadratic = |point: Option<(Submodel, Vec<f64>)>| {
                let (Submodel { columns, .. }, beta) = point?;
                Some(QuadraticModel {
                    columns,
                    beta,
                    expansion: expansions.next()?,
                    is_fitted: true,
                })
            };
            Ok(points.into_iter().map(quadratic).collect::<Vec<_>>())
        })?;
        let mut found = batches.into_iter().flatten();
        Ok(groups
            .iter()
            .map(|group| group.anchor.as_ref().and_then(|_| found.next().flatten()))
            .collect())
    }
}
