//! The quadratic subproblem on the simplex, which needs no rows.
//!
//! It is an active-set method, so weights outside the solution are exactly zero. It minimises over
//! the face of the candidates that have weight, and then lets in the candidate of least cost: the
//! derivative of the objective in its weight. It ends once none costs less than the face's own.

use crate::linalg::{Cholesky, Triangle, add_scaled, dot};

/// Candidates that join the working set each time that all costs are found. That is
/// dear among a million candidates, so it is done only once the working set has nothing cheaper.
const ENTERING: usize = 64;

/// Minimise `q(B'w) + linear'w` over the simplex, where `q` is a convex quadratic.
pub struct Subproblem<'a> {
    /// `B`, a row for each candidate.
    pub points: &'a [f64],
    /// Each candidate's penalty; infinity excludes it.
    pub linear: &'a [f64],
    /// The point at which `q` is given.
    pub centre: &'a [f64],
    /// The gradient of `q` there.
    pub gradient: &'a [f64],
    /// Multiplies by the Hessian of `q`.
    pub curve: &'a (dyn Fn(&[f64]) -> Vec<f64> + Sync),
}

/// Candidates with weight, and a factor of the curvature along their differences from the first.
#[derive(Default)]
struct Face {
    members: Vec<(usize, f64)>,
    edges: Vec<Vec<f64>>,
    factor: Triangle,
}

impl Subproblem<'_> {
    fn point(&self, candidate: usize) -> &[f64] {
        &self.points[candidate * self.centre.len()..][..self.centre.len()]
    }

    fn slope(&self, members: &[(usize, f64)]) -> Vec<f64> {
        let mut shift = vec![0.0; self.centre.len()];
        for &(candidate, weight) in members {
            for ((shift, point), centre) in
                shift.iter_mut().zip(self.point(candidate)).zip(self.centre)
            {
                *shift += weight * (point - centre);
            }
        }
        let mut slope = (self.curve)(&shift);
        add_scaled(&mut slope, 1.0, self.gradient);
        slope
    }

    fn cost(&self, candidate: usize, slope: &[f64]) -> f64 {
        dot(self.point(candidate), slope) + self.linear[candidate]
    }

    /// Moves to the minimum on the face, dropping members whose weight reaches zero on the way.
    ///
    /// Where members are affinely dependent, the factor's floored pivot gives a long step along
    /// the flat direction, which ends at the boundary.
    fn descend(&self, face: &mut Face) {
        while face.members.len() > 1 {
            let anchor = face.members[0].0;
            for &(candidate, _) in &face.members[face.edges.len() + 1..] {
                let mut edge = self.point(candidate).to_vec();
                add_scaled(&mut edge, -1.0, self.point(anchor));
                let curved = (self.curve)(&edge);
                let mut entries: Vec<f64> = face.edges.iter().map(|e| dot(e, &curved)).collect();
                let diagonal = dot(&edge, &curved).max(1e-60);
                let pivot = face.factor.pivot(&mut entries, diagonal);
                face.factor.push(&entries, pivot, diagonal);
                face.edges.push(edge);
            }
            let slope = self.slope(&face.members);
            let others = face.members[1..].iter().zip(&face.edges);
            let mut step: Vec<f64> = others
                .map(|(member, edge)| {
                    self.linear[anchor] - self.linear[member.0] - dot(edge, &slope)
                })
                .collect();
            face.factor.forward(&mut step);
            face.factor.backward(&mut step);
            step.insert(0, -step.iter().sum::<f64>());
            let blocking = (0..step.len())
                .filter(|&k| step[k] < 0.0 && face.members[k].1 + step[k] <= 0.0)
                .map(|k| (k, -face.members[k].1 / step[k]))
                .min_by(|a, b| a.1.total_cmp(&b.1));
            let length = blocking.map_or(1.0, |(_, length)| length);
            for (member, change) in face.members.iter_mut().zip(&step) {
                member.1 = (member.1 + length * change).max(0.0);
            }
            let Some((leaving, _)) = blocking else { return };
            face.members.remove(leaving);
            face.edges.truncate(leaving.saturating_sub(1));
            face.factor.truncate(face.edges.len());
        }
    }

    /// The members of `pool` whose cost is below the face's by more than `tolerance`, with
    /// their costs. `slope` is the face's.
    fn cheaper_than_face(
        &self,
        face: &Face,
        slope: &[f64],
        pool: impl Iterator<Item = usize>,
        tolerance: f64,
    ) -> Vec<(f64, usize)> {
        let costs = face.members.iter().map(|member| self.cost(member.0, slope));
        let limit = costs.fold(f64::INFINITY, f64::min) - tolerance;
        pool.map(|k| (self.cost(k, slope), k)).filter(|(cost, _)| *cost < limit).collect()
    }

    /// A start near the solution, for points that are nearly all levels of a fixed effect. It is
    /// the solution were the average free to choose those levels' effects, which leaves only a few
    /// coordinates. `factor` is that of the Hessian.
    pub fn start_without_levels(
        &self,
        factor: &Cholesky,
        start: &[(usize, f64)],
        tolerance: f64,
    ) -> Vec<(usize, f64)> {
        let whitened = |point| factor.whiten_others(point);
        let points: Vec<f64> = self.points.chunks(self.centre.len()).flat_map(whitened).collect();
        let centre = whitened(self.centre);
        let mut gradient = self.gradient.to_vec();
        factor.forward(&mut gradient);
        let reduced = Subproblem {
            points: &points,
            linear: self.linear,
            gradient: &gradient[gradient.len() - centre.len()..],
            centre: &centre,
            curve: &<[f64]>::to_vec,
        };
        reduced.solve(start, tolerance)
    }

    /// Returns the candidates with weight, and their weights, starting from `start`.
    pub fn solve(&self, start: &[(usize, f64)], tolerance: f64) -> Vec<(usize, f64)> {
        let mut face = Face { members: start.to_vec(), ..Face::default() };
        face.members.sort_by(|a, b| b.1.total_cmp(&a.1));
        self.descend(&mut face);
        let by_cost = |a: &(f64, usize), b: &(f64, usize)| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1));
        // Rounding can make the method cycle. The caller judges the result by its gap.
        // A face has at most one member more than the points have coordinates, and few enter twice.
        let mut budget = 200 + 40 * self.centre.len();
        let mut pool = Vec::new();
        while budget > 0 {
            let slope = self.slope(&face.members);
            let mut entering =
                self.cheaper_than_face(&face, &slope, pool.iter().copied(), tolerance);
            if entering.is_empty() {
                entering = self.cheaper_than_face(&face, &slope, 0..self.linear.len(), tolerance);
                if entering.len() > ENTERING {
                    entering.select_nth_unstable_by(ENTERING, by_cost);
                    entering.truncate(ENTERING);
                }
                pool.extend(entering.iter().map(|entry| entry.1));
            }
            let Some((_, best)) = entering.into_iter().min_by(by_cost) else { break };
            face.members.push((best, 0.0));
            self.descend(&mut face);
            let has_stayed = face.members.last().is_some_and(|last| last.0 == best);
            budget -= if has_stayed { 1 } else { budget.min(50) };
        }
        face.members.retain(|member| member.1 > 0.0);
        let total: f64 = face.members.iter().map(|member| member.1).sum();
        face.members.iter().map(|&(candidate, weight)| (candidate, weight / total)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_penalty_breaks_the_tie_between_the_diagonals_of_a_square() {
        let problem = Subproblem {
            points: &[0.0, 0.0, 1.0, 0.0, 0.0, 1.0, 1.0, 1.0, 1.0, 1.0],
            linear: &[0.0, 1e-6, 1e-6, 0.0, f64::INFINITY],
            centre: &[0.5, 0.5],
            gradient: &[0.0, 0.0],
            curve: &<[f64]>::to_vec,
        };
        let mut weights = problem.solve(&[(1, 0.5), (2, 0.5)], 1e-12);
        weights.retain(|member| member.1 > 1e-12);
        weights.sort_by_key(|member| member.0);
        assert_eq!(weights.iter().map(|member| member.0).collect::<Vec<_>>(), [0, 3]);
        assert!((weights[0].1 - 0.5).abs() < 1e-12);
    }
}
