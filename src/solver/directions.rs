//! Directions in which the coefficients can move while most rows stay as they are.
//!
//! There is one for each empty level, so they are kept sparse.

use crate::data::Row;
use crate::linalg::Sparse;

/// A product with a direction is rounding if it is below this.
pub const NEGLIGIBLE: f64 = 1e-8;

/// Null vectors, scaled to an absolute sum of one.
pub fn directions(dropped: &[(usize, Sparse)]) -> Vec<Sparse> {
    let scaled = |(_, null): &(usize, Sparse)| {
        let size: f64 = null.iter().map(|entry| entry.1.abs()).sum();
        let kept = null.iter().filter(|entry| entry.1.abs() >= 1e-13 * size);
        kept.map(|&(column, entry)| (column, entry / size)).collect()
    };
    dropped.iter().map(scaled).collect()
}

/// For each column, its entries in some directions.
pub struct ByColumn(Vec<Sparse>);

impl ByColumn {
    /// The directions have `width` columns.
    pub fn new(directions: &[Sparse], width: usize) -> Self {
        let mut columns = vec![Vec::new(); width];
        for (k, direction) in directions.iter().enumerate() {
            direction.iter().for_each(|&(column, entry)| columns[column].push((k, entry)));
        }
        Self(columns)
    }

    /// How far a row moves along each direction. What is only rounding is left out.
    pub fn moves(&self, row: &Row) -> Sparse {
        let mut moves = Sparse::new();
        for &(column, value) in &row.entries {
            for &(k, entry) in &self.0[column] {
                match moves.binary_search_by_key(&k, |moved| moved.0) {
                    Ok(place) => moves[place].1 += value * entry,
                    Err(place) => moves.insert(place, (k, value * entry)),
                }
            }
        }
        moves.retain(|moved| moved.1.abs() > NEGLIGIBLE);
        moves
    }
}
