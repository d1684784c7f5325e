//! Which columns repeat earlier ones.

use super::{Cholesky, Matrix};

/// The columns of a Gram matrix that are independent of those before them.
#[derive(Default)]
pub struct Basis {
    /// The independent columns, in order.
    pub kept: Vec<usize>,
    /// Each other column, with a null vector that is 1 there and 0 on the other dropped columns.
    pub dropped: Vec<(usize, Vec<f64>)>,
    /// The factor of the kept columns.
    pub factor: Cholesky,
}

impl Basis {
    /// Examines `columns` of a Gram matrix that was summed over `rows` rows.
    pub fn new(gram: &Matrix, columns: &[usize], rows: usize) -> Self {
        let rounding = 1e-14 * ((rows as f64).sqrt() / 10.0).max(2.0);
        let mut basis = Self { kept: Vec::new(), dropped: Vec::new(), factor: Cholesky::default() };
        for &column in columns {
            let diagonal = gram[column][column];
            let mut entries = super::gather(&gram[column], &basis.kept);
            let pivot = basis.factor.pivot(&mut entries, diagonal);
            if pivot <= 1e-6 * diagonal {
                // The pivot's rounding error grows with the size of the combination that cancels.
                let mut mix = entries.clone();
                basis.factor.backward(&mut mix);
                let sizes = basis.kept.iter().zip(&mix).map(|(&k, c)| c * c * gram[k][k]);
                if pivot <= rounding * (diagonal + sizes.sum::<f64>()) {
                    mix.iter_mut().for_each(|entry| *entry = -*entry);
                    let mut null = super::scatter(&mix, &basis.kept, gram.size);
                    null[column] = 1.0;
                    basis.dropped.push((column, null));
                    continue;
                }
            }
            basis.factor.push(&entries, pivot, diagonal);
            basis.kept.push(column);
        }
        basis
    }

    /// Examines every column.
    pub fn of_all(gram: &Matrix, rows: usize) -> Self {
        Self::new(gram, &(0..gram.size).collect::<Vec<_>>(), rows)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_later_of_dependent_columns_is_dropped() {
        let mut gram = Matrix::zeros(4);
        for i in 0..9 {
            let (a, b) = (f64::from(i).sin(), f64::from(i).cos());
            gram.add_outer(1.0, &[(0, a), (1, b), (2, 2.0 * a - b), (3, a * b)]);
        }
        let basis = Basis::of_all(&gram, 9);
        assert_eq!(basis.kept, [0, 1, 3]);
        let null = &basis.dropped[0].1;
        assert!((null[0] + 2.0).abs() + (null[1] - 1.0).abs() < 1e-12 && null[2] == 1.0);
    }
}
