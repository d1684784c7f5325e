//! A copy of a sample's rows in the order of one fixed effect's levels.
//!
//! A pass can then finish each level before it begins the next, and keeps nothing for each level.

use std::ops::Range;
use std::sync::Arc;

use super::{Response, Sample};
use crate::error::Result;
use crate::kernels::BLOCK;
use crate::linalg::gather;

/// A stretch takes no more levels once it has this many rows. Its values then stay in cache, and
/// its padding is a small part of it.
const STRETCH: usize = 8 * BLOCK - 40;

/// Consecutive blocks that hold whole levels.
pub struct Stretch {
    /// Its blocks.
    pub blocks: Range<usize>,
    /// Its levels, by their places in [`Grouped::codes`].
    pub levels: Range<usize>,
}

/// See the module.
pub struct Grouped {
    /// The rows with weight, without that fixed effect in view.
    pub sample: Sample,
    /// The levels, in the order of their rows.
    pub codes: Vec<usize>,
    /// The rows of each of those.
    pub rows: Vec<Range<usize>>,
    /// They cover the blocks, in order.
    pub stretches: Vec<Stretch>,
}

impl Grouped {
    /// Groups a sample by its fixed effect number `effect`, which is the stored `factor`. The
    /// levels come in some `parts`, each of which begins a new stretch.
    pub fn new(
        sample: &Sample,
        effect: usize,
        factor: usize,
        parts: [Vec<usize>; 2],
    ) -> Result<Self> {
        let table = &*sample.table;
        let factor = &table.storage.factors[factor];
        let present = || (0..sample.rows()).filter(|&row| sample.weight[row] > 0.0);
        let mut sizes = vec![0; factor.levels];
        present().for_each(|row| sizes[factor.codes[row] as usize] += 1);

        let mut rows = Vec::new();
        let mut stretches: Vec<Stretch> = Vec::new();
        let mut next_row = vec![0; factor.levels];
        let (mut first, mut end, mut first_level) = (0, 0, 0);
        for part in &parts {
            for (k, &code) in part.iter().enumerate() {
                next_row[code] = end;
                rows.push(end..end + sizes[code]);
                end += sizes[code];
                if end - first >= STRETCH || k + 1 == part.len() {
                    end = end.next_multiple_of(BLOCK);
                    let blocks = first / BLOCK..end / BLOCK;
                    stretches.push(Stretch { blocks, levels: first_level..rows.len() });
                    (first, first_level) = (end, rows.len());
                }
            }
        }

        // The padding repeats the first row, without its weight.
        let mut sources = vec![0; end];
        let mut weights = vec![0.0; end];
        for row in present() {
            let place = &mut next_row[factor.codes[row] as usize];
            sources[*place] = row;
            weights[*place] = sample.weight[row];
            *place += 1;
        }
        let response = Response {
            y: gather(&table.y, &sources),
            offset: table.offset.as_ref().map(|offset| gather(offset, &sources)),
            frequency: Some(weights),
            ..Response::default()
        };
        let copy = Arc::new(table.with_rows(Arc::new(table.storage.take(&sources)?), response));
        let sample = Sample { weight: copy.weight.clone(), table: copy, ..sample.without(effect) };
        Ok(Self { sample, codes: parts.concat(), rows, stretches })
    }

    /// The stretch that begins with a block, if one does.
    pub fn stretch_at(&self, block: usize) -> Option<&Stretch> {
        let place = self.stretches.binary_search_by_key(&block, |own| own.blocks.start).ok()?;
        Some(&self.stretches[place])
    }
}
