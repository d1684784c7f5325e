//! Which rows can be fitted ever better without end.

use super::directions::NEGLIGIBLE;
use crate::control::Control;
use crate::error::Result;
use crate::linalg::{Sparse, add_scaled, dot};
use crate::solver::simplex::Subproblem;

/// For each of some vectors with `size` entries, whether a direction is positive on it while
/// negative on none.
///
/// This linear program is solved through the point of their convex hull nearest the origin. If
/// that is not the origin, it is such a direction for them all. If it is, the vectors that
/// combine to it are zero in every such direction, and their span is projected out.
pub fn separable(vectors: &[Sparse], size: usize, control: &Control) -> Result<Vec<bool>> {
    let mut found = peel(vectors, size);
    let left = || vectors.iter().enumerate().filter(|(position, _)| !found[*position]);
    let mut axes: Vec<usize> = left().flat_map(|(_, vector)| vector).map(|entry| entry.0).collect();
    axes.sort_unstable();
    axes.dedup();
    let on_axes = |vector: &Sparse| {
        let mut full = crate::memory::zeros(axes.len());
        vector.iter().for_each(|&(k, value)| full[axes.partition_point(|&axis| axis < k)] = value);
        full
    };
    let mut open: Vec<_> = left().map(|(position, vector)| (position, on_axes(vector))).collect();
    loop {
        control.check()?;
        open.retain_mut(|(_, vector)| normalise(vector, NEGLIGIBLE));
        let Some(size) = open.first().map(|(_, vector)| vector.len()) else { break };
        let points: Vec<f64> = open.iter().flat_map(|(_, vector)| vector).copied().collect();
        let (linear, origin) = (vec![0.0; open.len()], vec![0.0; size]);
        let hull = Subproblem {
            points: &points,
            linear: &linear,
            centre: &origin,
            gradient: &origin,
            curve: &<[f64]>::to_vec,
        };
        let members = hull.solve(&[(0, 1.0)], 1e-15);
        let mut nearest = origin.clone();
        members.iter().for_each(|&(k, weight)| add_scaled(&mut nearest, weight, &open[k].1));
        if dot(&nearest, &nearest) > 1e-15
            && open.iter().all(|(_, vector)| dot(vector, &nearest) > 0.0)
        {
            open.iter().for_each(|&(position, _)| found[position] = true);
            break;
        }
        for (member, _) in members.into_iter().filter(|&(_, weight)| weight > 1e-9) {
            let mut axis = open[member].1.clone();
            if normalise(&mut axis, 10.0 * NEGLIGIBLE) {
                open.iter_mut().for_each(|(_, vector)| {
                    let along = dot(vector, &axis);
                    add_scaled(vector, -along, &axis);
                });
            }
        }
    }
    Ok(found)
}

/// Flags the vectors that one coordinate separates, as an empty level's does, and then those that
/// one separates among the rest.
fn peel(vectors: &[Sparse], size: usize) -> Vec<bool> {
    let mut found = vec![false; vectors.len()];
    loop {
        let mut signs = vec![[false; 2]; size];
        let left = vectors.iter().zip(&found).filter(|(_, found)| !**found);
        for &(k, value) in left.flat_map(|(vector, _)| vector) {
            signs[k][usize::from(value > 0.0)] = true;
        }
        if signs.iter().all(|[negative, positive]| negative == positive) {
            return found;
        }
        for (found, vector) in found.iter_mut().zip(vectors) {
            *found |= vector.iter().any(|&(k, _)| signs[k][0] != signs[k][1]);
        }
    }
}

/// Scales a vector to unit length, unless it is shorter than `least`.
fn normalise(vector: &mut [f64], least: f64) -> bool {
    let length = dot(vector, vector).sqrt();
    vector.iter_mut().for_each(|entry| *entry /= length.max(least));
    length > least
}

#[cfg(test)]
mod tests {
    use super::*;

    fn separated(vectors: &[[f64; 2]]) -> Vec<bool> {
        let sparse =
            |vector: &[f64; 2]| (0..).zip(*vector).filter(|entry| entry.1 != 0.0).collect();
        separable(&Vec::from_iter(vectors.iter().map(sparse)), 2, &Control::default()).unwrap()
    }

    #[test]
    fn opposed_vectors_are_not_separable_and_the_rest_are() {
        let vectors = [[1.0, 1.0], [-2.0, -2.0], [1.0, -3.0], [0.0, 0.0], [-1.0, -1.5]];
        assert_eq!(separated(&vectors), [false, false, true, false, true]);
    }

    #[test]
    fn vectors_around_the_origin_are_not_separable() {
        assert_eq!(separated(&[[1.0, 0.1], [-1.0, 1.0], [-1.0, -1.0]]), [false; 3]);
    }

    #[test]
    fn one_coordinate_can_make_way_for_another() {
        assert_eq!(separated(&[[1.0, -1.0], [0.0, 1.0]]), [true; 2]);
    }
}
