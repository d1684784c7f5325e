//! What a fold or resample says of the levels that it lacks.

use crate::data::Sample;
use crate::linalg::{
    Cholesky, Matrix, Sparse, add_sparse, dot, in_full, longest, runs_by, sparse_dot,
};

/// Multiplies by the matrix of a quadratic form: the sum, over the terms and over all the table's
/// rows, of the squared distance of the term's effect from its mean in the sample.
fn spread(sample: &Sample, whole: &Matrix, present: &Matrix, vector: &[f64]) -> Vec<f64> {
    let mean: Vec<f64> = present[0].iter().map(|sum| sum / present[0][0]).collect();
    let mut out = vec![0.0; vector.len()];
    for term in sample.terms.iter().chain(sample.fixed.iter()) {
        let part = &vector[term.clone()];
        let centre = dot(&mean[term.clone()], part);
        let total = dot(&whole[0][term.clone()], part);
        let is_diagonal =
            longest(&whole.runs_among(&Vec::from_iter(term.clone()))).len() == term.len();
        for a in term.clone() {
            let others = if is_diagonal { a..a + 1 } else { term.clone() };
            out[a] = others.map(|b| whole.get(a, b) * vector[b]).sum::<f64>()
                - whole[0][a] * centre
                - mean[a] * (total - whole[0][0] * centre);
        }
    }
    out
}

/// Moves along the `unseen` directions until each term's effect, on the rows that the sample
/// lacks, is nearest to its mean on the rows that it has. No baseline level enters this.
///
/// `whole` and `present` are the cross-products of the table and of the sample.
pub fn fill(
    sample: &Sample,
    whole: &Matrix,
    present: &Matrix,
    unseen: &[Sparse],
    beta: &mut [f64],
) {
    // Absent levels of the largest factor do not bear on each other.
    let is_level =
        |k: usize| matches!(unseen[k][..], [(column, _)] if whole.levels().contains(&column));
    let mut normal =
        Matrix::zeros(unseen.len(), runs_by(unseen.len(), |k| is_level(k).then_some(())));
    for k in normal.full_rows() {
        let image = spread(sample, whole, present, &in_full(&unseen[k], beta.len()));
        normal[k]
            .iter_mut()
            .zip(unseen)
            .for_each(|(entry, other)| *entry = sparse_dot(other, &image));
    }
    let levels = &unseen[normal.levels()];
    for (entry, level) in normal.level_diagonal_mut().iter_mut().zip(levels) {
        *entry = whole.get(level[0].0, level[0].0);
    }
    let pull = spread(sample, whole, present, beta);
    let mut steps: Vec<f64> = unseen.iter().map(|direction| sparse_dot(direction, &pull)).collect();
    Cholesky::new(&normal).solve(&mut steps);
    unseen.iter().zip(steps).for_each(|(direction, step)| add_sparse(beta, -step, direction));
}
