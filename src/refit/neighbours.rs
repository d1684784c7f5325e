//! The rows that a rough row's refit moves: those that share a small level with it.

use std::borrow::Cow;
use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::levels::{Levels, totals};
use super::ranking::Ranked;
use crate::design::{Block, Column, Layout, Row, Sample};
use crate::error::Result;
use crate::pass::moments::Weighting;
use crate::pass::remote::Kind;
use crate::pass::{Listed, Pass, Scratch};

/// In a shorter table, true refits cost too little to be worth avoiding.
const FEWEST_OBSERVATIONS: f64 = 1_000.0;
/// A level with more events is as smooth as the rest of the table.
const MOST_EVENTS: f64 = 200.0;
/// A level with more than this share of the rows is nearly as dear to refit as all of them.
const LARGEST_SHARE: f64 = 0.05;
/// The most observations that are gathered.
const MOST_GATHERED: f64 = 500_000.0;
/// Beyond this leverage a refit is close to separation, and its quadratic model is no guide.
const HIGHEST_LEVERAGE: f64 = 0.7;

/// A rough row whose leverage comes from small levels.
pub struct LocalRow {
    /// Its values.
    pub row: Row,
    /// Its events, with those of equal rows.
    pub events: f64,
}

/// Such rows, and all the rows of their small levels.
#[derive(Default)]
pub struct Neighbours {
    /// The rough rows.
    pub rough: Vec<LocalRow>,
    /// The rows of their levels, in order.
    rows: Vec<Row>,
    /// For a level's slot, its places in `rows`.
    members: FxHashMap<usize, Vec<usize>>,
}

/// The rows with weight in any of some levels.
#[derive(Serialize, Deserialize)]
pub struct InLevels<'a> {
    layout: Cow<'a, Layout>,
    columns: Vec<Column>,
    /// For each slot, whether its level is one of them.
    wanted: Vec<bool>,
}

impl Pass for InLevels<'_> {
    const KIND: Kind = Kind::InLevels;
    type Sums = Listed<Row>;

    fn cost(&self) -> usize {
        self.layout.linear_cost()
    }

    fn add(&self, block: &Block, _: &mut Scratch, sums: &mut Listed<Row>) {
        let factors = self.layout.codes(block);
        let is_wanted = |&row: &usize| {
            block.weight[row] > 0.0
                && factors
                    .iter()
                    .any(|(slots, codes)| self.wanted[slots.start + codes[row] as usize])
        };
        sums.0.extend((0..block.filled).filter(is_wanted).map(|row| block.row(&self.columns, row)));
    }
}

/// Flags the small levels among the slots `met`, the smallest first while there is room.
fn small_levels(met: BTreeSet<usize>, events: &[f64], sizes: &[f64]) -> Vec<bool> {
    let mut met: Vec<usize> = met.into_iter().collect();
    met.retain(|&slot| events[slot] < MOST_EVENTS && sizes[slot] <= LARGEST_SHARE * sizes[0]);
    met.sort_by(|&a, &b| sizes[a].total_cmp(&sizes[b]));
    let (mut is_small, mut gathered) = (vec![false; sizes.len()], 0.0);
    for slot in met {
        gathered += sizes[slot];
        is_small[slot] = gathered <= MOST_GATHERED;
    }
    is_small
}

impl Neighbours {
    /// Finds which of the `rough` rows can be refitted locally. Each of those is ranked anew, by
    /// the leverage that its small levels leave, and so need no longer be sure to be drawn.
    pub fn find(sample: &Sample, levels: &Levels, rough: &mut [Ranked]) -> Result<Self> {
        let Levels { layout, events, .. } = levels;
        let mut found = Self::default();
        if rough.is_empty() || layout.factors.is_empty() {
            return Ok(found);
        }
        let sizes = totals(layout, &sample.gram(Weighting::Plain, Vec::new())?);
        if sizes[0] < FEWEST_OBSERVATIONS {
            return Ok(found);
        }
        let rows = sample.take(&rough.iter().map(|ranked| ranked.row).collect::<Vec<_>>())?;
        let met = rows.iter().flat_map(|row| levels.of(row, layout));
        let is_small = small_levels(met.collect(), events, &sizes);
        let mut wanted = vec![false; layout.width];
        for (ranked, row) in rough.iter_mut().zip(rows) {
            let small: Vec<usize> =
                levels.of(&row, layout).filter(|&slot| is_small[slot]).collect();
            let explained: f64 = small.iter().map(|&slot| events[slot].recip()).sum();
            // The refit's step is longer than its first term by up to 1 / (1 - h).
            let left = (ranked.leverage - explained).abs() / (1.0 - ranked.leverage);
            let left = left.max(0.01 * ranked.leverage);
            let smoother = Ranked::new(ranked.row, ranked.events, left, ranked.bits);
            if ranked.leverage <= HIGHEST_LEVERAGE && !smoother.is_certain() {
                *ranked = smoother;
                small.iter().for_each(|&slot| wanted[slot] = true);
                found.rough.push(LocalRow { row, events: ranked.events });
            }
        }
        if found.rough.is_empty() {
            return Ok(found);
        }
        let columns = sample.columns.to_vec();
        found.members =
            (0..layout.width).filter(|&slot| wanted[slot]).map(|slot| (slot, Vec::new())).collect();
        found.rows = sample.run(InLevels { layout: Cow::Borrowed(layout), columns, wanted })?.0;
        for (place, row) in found.rows.iter().enumerate() {
            for slot in levels.of(row, layout) {
                found.members.entry(slot).and_modify(|members| members.push(place));
            }
        }
        Ok(found)
    }

    /// Whether the rows of a slot's level were gathered.
    pub fn has(&self, slot: usize) -> bool {
        self.members.contains_key(&slot)
    }

    /// The rows in any of some such levels.
    pub fn in_levels(&self, slots: &[usize]) -> impl Iterator<Item = &Row> {
        let mut places: Vec<usize> =
            slots.iter().flat_map(|slot| &self.members[slot]).copied().collect();
        places.sort();
        places.dedup();
        places.into_iter().map(|place| &self.rows[place])
    }
}
