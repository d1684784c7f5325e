//! Which columns repeat earlier ones.

use std::sync::{Arc, Mutex};

use super::elimination::Elimination;
use super::matrix::longest;

use super::{Matrix, Sparse, Triangle, add_scaled, dot, gather, scatter};

/// An entry of a null vector is rounding if it moves the rows this much less than the largest does.
const ROUNDING: f64 = 1e-11;
/// It is sure not to be rounding from this share on.
const SIGNIFICANT: f64 = 1e-6;

/// So many vectors stay in cache while a large factor goes past them.
const TOGETHER: usize = 24;
/// The sets of columns that a [`Span`] remembers. Candidates come in an order in which few differ.
const REMEMBERED: usize = 8;

/// The columns of a Gram matrix that are independent of those before them.
#[derive(Default)]
pub struct Basis {
    /// The independent columns, in order.
    pub kept: Vec<usize>,
    /// Each other column, with a null vector that is 1 there and 0 on the other dropped columns.
    pub dropped: Vec<(usize, Sparse)>,
}

/// The `others` that depend on the `levels` and on the others before them, with their null vectors.
fn dependent(
    gram: &Matrix,
    levels: &[usize],
    others: &[usize],
    rows: usize,
) -> Vec<(usize, Sparse)> {
    let rounding = 1e-14 * ((rows as f64).sqrt() / 10.0).max(2.0);
    let (elimination, within) = Elimination::new(gram, levels, others);
    let mut factor = Triangle::default();
    let mut kept = Vec::new();
    let mut dropped = Vec::new();
    let mut prepared = Vec::new();
    for (place, &column) in others.iter().enumerate() {
        if place % TOGETHER == 0 {
            // The next few columns go through the factor so far together.
            let lines = within.chunks(others.len()).skip(place).take(TOGETHER);
            prepared = lines.rev().map(|line| gather(line, &kept)).collect();
            factor.forward_from(0, &mut prepared);
        }
        let line = &within[place * others.len()..];
        let mut entries: Vec<f64> = prepared.pop().unwrap_or_default();
        let done = entries.len();
        entries.extend(kept[done..].iter().map(|&k| line[k]));
        factor.forward_from(done, &mut [&mut entries]);
        let pivot = line[place] - dot(&entries, &entries);
        let diagonal = gram.get(column, column);
        if pivot <= 1e-6 * diagonal {
            let mut mix: Vec<f64> = entries.iter().map(|entry| -entry).collect();
            factor.backward(&mut mix);
            let mut of_others = scatter(&mix, &kept, others.len());
            of_others[place] = 1.0;
            let mut effects = vec![0.0; levels.len()];
            elimination.centre_levels(&of_others, &mut effects);
            let columns = others.iter().chain(levels).copied();
            let mut null: Sparse = columns.zip(of_others.into_iter().chain(effects)).collect();
            // The pivot's rounding error grows with the size of the combination that cancels.
            let square = |&(column, entry): &(usize, f64)| entry * entry * gram.get(column, column);
            if pivot <= rounding * null.iter().map(square).sum::<f64>() {
                null.retain(|entry| square(entry) > ROUNDING * ROUNDING * diagonal);
                null.shrink_to_fit();
                null.sort_unstable_by_key(|entry| entry.0);
                dropped.push((column, null));
                continue;
            }
        }
        factor.push(&entries, pivot, diagonal);
        kept.push(place);
    }
    dropped
}

/// The last of the `levels` that each of some null vectors involves, once the vectors before it
/// have been cleared from it. These levels can be dropped in the place of the vectors' own columns.
fn last_levels<'a>(
    gram: &Matrix,
    levels: &[usize],
    nulls: impl Iterator<Item = &'a Sparse>,
) -> Vec<usize> {
    let mut found: Vec<(usize, Vec<f64>)> = Vec::new();
    for null in nulls {
        let (columns, moves): (Vec<usize>, Vec<f64>) =
            null.iter().map(|&(c, entry)| (c, entry * gram.get(c, c).sqrt())).unzip();
        let largest = moves.iter().fold(0.0, |most: f64, moved| most.max(moved.abs()));
        let mut moves = gather(&scatter(&moves, &columns, gram.size), levels);
        for (place, earlier) in &found {
            let share = moves[*place] / earlier[*place];
            add_scaled(&mut moves, -share, earlier);
        }
        if let Some(place) = moves.iter().rposition(|moved| moved.abs() > SIGNIFICANT * largest) {
            found.push((place, moves));
        }
    }
    let mut places: Vec<usize> = found.into_iter().map(|(place, _)| place).collect();
    places.sort_unstable();
    gather(levels, &places)
}

impl Basis {
    /// Examines `columns` of a Gram matrix that was summed over `rows` rows.
    pub fn new(gram: &Matrix, columns: &[usize], rows: usize) -> Self {
        let (present, empty): (Vec<usize>, Vec<usize>) =
            columns.iter().partition(|&&column| gram.get(column, column) > 0.0);
        let run = longest(&gram.runs_among(&present));
        let before = &present[..run.start];
        let levels = &present[run.clone()];
        let after = &present[run.end..];
        let mut repeats = dependent(gram, levels, &[before, after].concat(), rows);
        // The levels were taken first, but the columns before them have the better claim.
        let wronged = repeats.iter().filter(|(column, _)| before.contains(column));
        let yielding = last_levels(gram, levels, wronged.map(|(_, null)| null));
        if !yielding.is_empty() {
            let levels: Vec<usize> =
                levels.iter().copied().filter(|c| !yielding.contains(c)).collect();
            repeats = dependent(gram, &levels, &[before, &yielding, after].concat(), rows);
        }
        let empty = empty.into_iter().map(|column| (column, vec![(column, 1.0)]));
        Self::without(columns, empty.chain(repeats).collect(), gram.size)
    }

    fn without(columns: &[usize], dropped: Vec<(usize, Sparse)>, size: usize) -> Self {
        let mut is_kept = vec![true; size];
        dropped.iter().for_each(|(column, _)| is_kept[*column] = false);
        Self { kept: columns.iter().copied().filter(|&column| is_kept[column]).collect(), dropped }
    }

    /// Examines every column.
    pub fn of_all(gram: &Matrix, rows: usize) -> Self {
        Self::new(gram, &Vec::from_iter(0..gram.size), rows)
    }
}

/// Some columns, and their basis.
type Examined = (Vec<usize>, Basis);

/// A Gram matrix of which many sets of columns are to be examined.
pub struct Span {
    /// The matrix.
    pub gram: Arc<Matrix>,
    /// For each column, whether it takes part in any null vector. No other need be looked at.
    is_involved: Vec<bool>,
    /// What was found for the last few sets of such columns. With fixed effects, many candidates
    /// have the same.
    known: Mutex<Vec<Arc<Examined>>>,
    rows: usize,
}

impl Span {
    /// The matrix was summed over `rows` rows.
    pub fn new(gram: Matrix, rows: usize) -> Self {
        let order = Vec::from_iter(0..gram.size);
        let basis = Basis::new(&gram, &order, rows);
        Self::with_basis(gram.into(), rows, &order, basis)
    }

    /// The same, given the `basis` of all its columns in some `order`.
    pub fn with_basis(gram: Arc<Matrix>, rows: usize, order: &[usize], basis: Basis) -> Self {
        let mut is_involved = vec![false; gram.size];
        for (_, null) in &basis.dropped {
            null.iter().for_each(|&(column, _)| is_involved[column] = true);
        }
        let involved = order.iter().copied().filter(|&column| is_involved[column]).collect();
        Self { gram, is_involved, known: Mutex::new(vec![Arc::new((involved, basis))]), rows }
    }

    /// The same as [`Basis::new`].
    pub fn basis(&self, columns: &[usize]) -> Basis {
        let involved: Vec<usize> =
            columns.iter().copied().filter(|&c| self.is_involved[c]).collect();
        let known = || self.known.lock().expect("no holder panics");
        let earlier = known().iter().find(|own| own.0 == involved).cloned();
        let found = earlier.unwrap_or_else(|| {
            let basis = Basis::new(&self.gram, &involved, self.rows);
            let found = Arc::new((involved, basis));
            let mut known = known();
            // The first stays, since it was not found in this way, and may differ in its last bits.
            known.truncate(REMEMBERED - 1);
            known.insert(1, found.clone());
            found
        });
        Basis::without(columns, found.1.dropped.clone(), self.gram.size)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn taking_a_factor_first_changes_nothing() {
        // Columns 2 to 21 are levels, of which 7 is empty. Column 23 is constant within them.
        for baseline in [0, 1] {
            let [found, expected] = [Some(2..22), None].map(|run| {
                let mut gram = Matrix::zeros(24, Vec::from_iter(run));
                for i in (0..210usize).filter(|i| i % 21 != 6 && i % 21 >= baseline) {
                    let level = i % 21;
                    let x = i as f64;
                    let mut row = vec![(0, 1.0), (1, x.sin()), (22, x.cos()), (23, level as f64)];
                    row.extend((level > 0).then_some((level + 1, 1.0)));
                    gram.add_outer(1.0, &row);
                }
                Span::new(gram, 210).basis(&Vec::from_iter(0..24))
            });
            assert_eq!(found.kept, expected.kept);
            assert_eq!(found.dropped.len(), 2 + baseline);
            for ((_, a), (_, b)) in found.dropped.iter().zip(&expected.dropped) {
                assert_eq!(a.len(), b.len());
                assert!(a.iter().zip(b).all(|(a, b)| a.0 == b.0 && (a.1 - b.1).abs() < 1e-9));
            }
        }
    }

    #[test]
    fn the_later_of_dependent_columns_is_dropped() {
        let mut gram = Matrix::zeros(4, Vec::new());
        for i in 0..9 {
            let a = f64::from(i).sin();
            let b = f64::from(i).cos();
            gram.add_outer(1.0, &[(0, a), (1, b), (2, 2.0 * a - b), (3, a * b)]);
        }
        let basis = Basis::of_all(&gram, 9);
        assert_eq!(basis.kept, [0, 1, 3]);
        let null = &basis.dropped[0].1;
        assert!((null[0].1 + 2.0).abs() + (null[1].1 - 1.0).abs() < 1e-12 && null[2] == (2, 1.0));
    }
}
