//! Which rows can be fitted ever better without end.

use super::geometry::NEGLIGIBLE;
use crate::control::Control;
use crate::error::Result;
use crate::linalg::{add_scaled, dot};
use crate::simplex::Subproblem;

/// The positions of the vectors on which some direction is positive while negative on none.
///
/// This linear program is solved through the point of their convex hull nearest the origin. If
/// that is not the origin, it is such a direction for them all. If it is, the vectors that
/// combine to it are zero in every such direction, and their span is projected out.
pub fn separable(vectors: Vec<Vec<f64>>, control: &Control) -> Result<Vec<usize>> {
    let mut open: Vec<(usize, Vec<f64>)> = vectors.into_iter().enumerate().collect();
    let mut found = peel(&mut open);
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
            hessian: None,
        };
        let members = hull.solve(&[(0, 1.0)], 1e-15);
        let mut nearest = origin.clone();
        members.iter().for_each(|&(k, weight)| add_scaled(&mut nearest, weight, &open[k].1));
        if dot(&nearest, &nearest) > 1e-15
            && open.iter().all(|(_, vector)| dot(vector, &nearest) > 0.0)
        {
            found.extend(open.iter().map(|(position, _)| position));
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
    found.sort_unstable();
    Ok(found)
}

/// Removes and returns the vectors that one coordinate separates, as an empty level's does.
fn peel(open: &mut Vec<(usize, Vec<f64>)>) -> Vec<usize> {
    let size = open.first().map_or(0, |(_, vector)| vector.len());
    let one_sided = |k: &usize| {
        open.iter().all(|(_, v)| v[*k] >= 0.0) || open.iter().all(|(_, v)| v[*k] <= 0.0)
    };
    let axes: Vec<usize> = (0..size).filter(one_sided).collect();
    let peeled = open.extract_if(.., |(_, vector)| axes.iter().any(|&k| vector[k] != 0.0));
    peeled.map(|(position, _)| position).collect()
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

    #[test]
    fn opposed_vectors_are_not_separable_and_the_rest_are() {
        let vectors = vec![
            vec![1.0, 1.0],
            vec![-2.0, -2.0],
            vec![1.0, -3.0],
            vec![0.0, 0.0],
            vec![-1.0, -1.5],
        ];
        assert_eq!(separable(vectors, &Control::default()).unwrap(), [2, 4]);
    }

    #[test]
    fn vectors_around_the_origin_are_not_separable() {
        let vectors = vec![vec![1.0, 0.1], vec![-1.0, 1.0], vec![-1.0, -1.0]];
        assert!(separable(vectors, &Control::default()).unwrap().is_empty());
    }
}
