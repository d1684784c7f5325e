//! The levels for which no closed form holds, because other rows are separated with them.

use crate::error::Result;
use crate::solver::Engine;

/// Flags each level, by its slot in the totals, that would not be separated on its own.
///
/// A level with events is tied if the rows with events leave one of its rows undetermined. One
/// without is tied if its rows do not all move alike, or if it shares a row with another such.
pub fn tied_levels(engine: &Engine) -> Result<Vec<bool>> {
    let factors = &engine.null.totals.factors;
    let levels = &engine.null.totals.levels;
    let full = engine.full_plan()?;
    let is_empty = |slot: &usize| levels[*slot].response == 0.0;

    let mut is_tied = vec![false; levels.len()];
    for slot in full.unpinned.iter().flat_map(|row| row.levels(factors)) {
        is_tied[slot] = !is_empty(&slot);
    }
    let mut first_moves = vec![None; levels.len()];
    for (row, moves) in full.separated.iter().zip(full.moves(engine.sample().width())) {
        let is_shared = row.levels(factors).filter(is_empty).count() > 1;
        for slot in row.levels(factors).filter(is_empty) {
            is_tied[slot] |=
                is_shared || *first_moves[slot].get_or_insert_with(|| moves.clone()) != moves;
        }
    }
    Ok(is_tied)
}
