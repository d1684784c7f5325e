//! Which columns repeat earlier ones.

use std::ops::Range;

use super::cholesky::diagonal_run;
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
        Self::eliminating(gram, columns, diagonal_run(gram, columns), rows)
            .or_else(|| Self::eliminating(gram, columns, 0..0, rows))
            .expect("no column stands before an empty run")
    }

    /// The same, with the diagonal block of the columns in `run` taken first. That is `None` if
    /// it would drop a column that stands before them, and so has the better claim.
    fn eliminating(
        gram: &Matrix,
        columns: &[usize],
        run: Range<usize>,
        rows: usize,
    ) -> Option<Self> {
        let rounding = 1e-14 * ((rows as f64).sqrt() / 10.0).max(2.0);
        let (kept, empty): (Vec<usize>, Vec<usize>) =
            columns[run.clone()].iter().partition(|&&column| gram[column][column] > 0.0);
        let levels = kept.len();
        let factor = Cholesky::of_diagonal(kept.iter().map(|&column| gram[column][column]));
        let dropped = empty.into_iter().map(|c| (c, super::scatter(&[1.0], &[c], gram.size)));
        let mut basis = Self { kept, dropped: dropped.collect(), factor };
        for (place, &column) in columns.iter().enumerate().filter(|(place, _)| !run.contains(place))
        {
            let diagonal = gram[column][column];
            let mut entries = super::gather(&gram[column], &basis.kept);
            let pivot = basis.factor.pivot(&mut entries, diagonal);
            if pivot <= 1e-6 * diagonal {
                // The pivot's rounding error grows with the size of the combination that cancels.
                let mut mix = entries.clone();
                basis.factor.backward(&mut mix);
                let sizes = basis.kept.iter().zip(&mix).map(|(&k, c)| c * c * gram[k][k]);
                if pivot <= rounding * (diagonal + sizes.sum::<f64>()) {
                    if place < run.start {
                        return None;
                    }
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
        basis.kept[..levels + run.start].rotate_right(run.start);
        Some(Self { factor: basis.factor.with_rows_before(run.start), ..basis })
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
    fn taking_a_factor_first_changes_nothing() {
        // Columns 2 to 21 are levels, of which 7 is empty. Column 23 is constant within them.
        for baseline in [0, 1] {
            let mut gram = Matrix::zeros(24);
            for i in (0..210usize).filter(|i| i % 21 != 6 && i % 21 >= baseline) {
                let (level, x) = (i % 21, i as f64);
                let mut row = vec![(0, 1.0), (1, x.sin()), (22, x.cos()), (23, level as f64)];
                row.extend((level > 0).then_some((level + 1, 1.0)));
                gram.add_outer(1.0, &row);
            }
            let columns: Vec<usize> = (0..24).collect();
            let found = Basis::of_all(&gram, 210);
            let expected = Basis::eliminating(&gram, &columns, 0..0, 210).unwrap();
            assert_eq!(found.factor.is_plain(), baseline == 1);
            assert_eq!(found.kept, expected.kept);
            let close = |a: &[f64], b: &[f64]| a.iter().zip(b).all(|(a, b)| (a - b).abs() < 1e-9);
            for (a, b) in found.dropped.iter().zip(&expected.dropped) {
                assert!(a.0 == b.0 && close(&a.1, &b.1));
            }
            assert!(close(&found.factor.inverse().values, &expected.factor.inverse().values));
        }
    }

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
