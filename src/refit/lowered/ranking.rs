//! The pass that gives each row with events its priority for a lowered refit.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::levels::ModelLevels;
use crate::data::{Block, Row, RowReader, Sample, Submodel};
use crate::error::Result;
use crate::kernels::{Lane, TILE, multiply};
use crate::pass::leverage::Leverage;
use crate::pass::predictor::Predictor;
use crate::pass::remote::Portable;
use crate::pass::{Merge, Pass, Scratch};
use crate::random::scramble;
use crate::refit::sampling::{Priorities, Ranked};

/// Up to this many rows, equal rows are merged and a row's uniform number comes from its
/// content, so that reordering or repeating rows does not change which are refitted.
const BY_CONTENT: usize = 20_000;
/// The rows that are listed unless more are asked for. Few samples grow beyond it.
const LISTED: usize = 2_048;
/// Those that come back whole from other processes, which is enough for a first sample.
const FETCHED: usize = 32;
/// A level's other rows are taken to have this many times the mean leverage together, up to a
/// limit. Both only set a row's chance of being drawn, which biases no total.
const OTHERS_IN_LEVEL: f64 = 10.0;
const MOST_OF_OTHERS: f64 = 0.1;

/// What the pass finds.
#[derive(Default, Serialize, Deserialize)]
pub struct Ranking {
    /// The rows with events.
    pub priorities: Priorities,
    /// See [`super::levels::Levels::add_overlaps`].
    pub overlaps: Vec<f64>,
    /// The first few rows themselves, where fetching them would take a pass of its own.
    pub fetched: Fetched,
}

/// The rows of highest priority among those offered.
#[derive(Default, Serialize, Deserialize)]
pub struct Fetched {
    rows: Vec<(f64, Row)>,
    threshold: f64,
}

impl Fetched {
    fn offer(&mut self, priority: f64, row: impl FnOnce() -> Row) {
        if priority > self.threshold {
            self.rows.push((priority, row()));
        }
        if self.rows.len() > 2 * FETCHED {
            self.threshold =
                self.rows.select_nth_unstable_by(FETCHED, |a, b| b.0.total_cmp(&a.0)).1.0;
            self.rows.truncate(FETCHED);
        }
    }

    /// The row at a position, if it is here.
    pub fn get(&self, position: usize) -> Option<&Row> {
        self.rows.iter().map(|(_, row)| row).find(|row| row.index == position)
    }
}

impl Merge for Ranking {
    fn empty(pairs: usize) -> Self {
        Self { overlaps: vec![0.0; pairs], ..Self::default() }
    }

    fn merge(&mut self, later: Self) {
        self.priorities.merge(later.priorities);
        self.overlaps.merge(later.overlaps);
        for (priority, row) in later.fetched.rows {
            self.fetched.offer(priority, || row);
        }
    }
}

/// What the closed forms of the levels take off the leverages.
#[derive(Serialize, Deserialize)]
pub struct ClosedForms<'a> {
    /// The levels of the model with every column.
    pub levels: ModelLevels,
    /// The leverage in a candidate without factors, from which they take nothing.
    pub without_factors: Leverage<'a>,
    /// The rows, in order, to which they do not apply.
    pub irregular: Vec<usize>,
}

impl ClosedForms<'_> {
    /// Lowers the `leverages` of a block's rows with events.
    fn apply(
        &self,
        block: &Block,
        events: &Lane,
        leverages: &mut Lane,
        scratch: [&mut [Lane; TILE]; 2],
    ) {
        let [[without_factors, ..], spare] = scratch;
        let ModelLevels { levels, factors, mean_leverage } = &self.levels;
        self.without_factors.compute(block, spare, without_factors);
        for row in (0..block.rows).filter(|&row| events[row] > 0.0) {
            let slots =
                factors.iter().map(|slots| slots.start + block.codes(slots.factor)[row] as usize);
            let split = levels.split(slots.clone(), leverages[row], *mean_leverage);
            let remaining = split.remaining.max(without_factors[row]);
            // In a small level the error also follows the leverages of its other rows, which may
            // be many times the mean.
            let others = (OTHERS_IN_LEVEL * mean_leverage).min(MOST_OF_OTHERS)
                * slots.map(|slot| levels.events(slot).recip()).sum::<f64>();
            leverages[row] = (remaining * (remaining + others)).sqrt();
        }
        for row in &self.irregular[block.among(&self.irregular)] {
            leverages[row - block.first] = 1.0;
        }
    }
}

/// A number for each row that equal rows share, and almost surely no others.
#[derive(Serialize, Deserialize)]
struct Fingerprint<'a> {
    /// A direction with no pattern.
    direction: Predictor<'a>,
    /// What makes the product with it independent of the columns' centres, which depend on the
    /// order of the rows.
    constant: f64,
}

impl<'a> Fingerprint<'a> {
    fn new(sample: &Sample, full: &'a Submodel) -> Self {
        let direction: Vec<f64> =
            (0..sample.width()).map(|c| (c as f64 + 2.5).sqrt().sin()).collect();
        let scalings = sample.columns.iter().map(|&column| sample.table.scaling(column));
        let least = scalings.map(|scaling| (scaling.least - scaling.centre) * scaling.factor());
        let constant = -least.zip(&direction).map(|(least, d)| least * d).sum::<f64>();
        Self { direction: Predictor::new(sample, &[(full, &direction)]), constant }
    }
}

/// See the module.
#[derive(Serialize, Deserialize)]
pub struct Rank<'a> {
    leverage: Leverage<'a>,
    closed_forms: Option<ClosedForms<'a>>,
    fingerprint: Option<Fingerprint<'a>>,
    /// The rows to list.
    limit: usize,
    /// Reads the rows to be fetched, if any are.
    reader: Option<RowReader>,
}

impl Portable for Rank<'_> {
    const NAME: &'static str = "rank";
}

impl Pass for Rank<'_> {
    type Sums = Ranking;

    fn cost(&self) -> usize {
        self.leverage.cost() + 40
    }

    fn size(&self) -> usize {
        self.closed_forms.as_ref().map_or(0, |forms| forms.levels.levels.pairs())
    }

    fn add(&self, block: &Block, scratch: &mut Scratch, sums: &mut Ranking) {
        let [events, leverage, ..] = &mut scratch.weights;
        multiply(block.weight, block.y, events);
        self.leverage.compute(block, &mut scratch.spare, leverage);
        if let Some(forms) = &self.closed_forms {
            forms.levels.levels.add_overlaps(block, events, &mut sums.overlaps);
            forms.apply(block, events, leverage, [&mut scratch.eta, &mut scratch.spare]);
        }
        if let Some(fingerprint) = &self.fingerprint {
            fingerprint.direction.predict(block, &Lane::ZERO, &mut scratch.eta);
        }
        for k in (0..block.rows).filter(|&k| events[k] > 0.0) {
            let row = block.first + k;
            let bits = match &self.fingerprint {
                Some(fingerprint) => (scratch.eta[0][k] + fingerprint.constant).to_bits(),
                None => scramble(row as u64),
            };
            let ranked = Ranked::new(row, events[k], leverage[k], bits);
            if let Some(reader) = &self.reader {
                sums.fetched.offer(ranked.priority, || reader.read(block, k));
            }
            sums.priorities.offer(ranked);
        }
        sums.priorities.prune(self.limit);
    }
}

/// Merges the rows that have one fingerprint, and draws their uniform numbers from it.
fn merge_equal_rows(rows: &[Ranked]) -> Vec<Ranked> {
    let mut first = FxHashMap::with_capacity_and_hasher(rows.len(), Default::default());
    let mut merged: Vec<Ranked> = Vec::with_capacity(rows.len());
    for row in rows {
        match *first.entry((row.bits, row.leverage.to_bits())).or_insert(merged.len()) {
            known if known < merged.len() => merged[known].events += row.events,
            _ => merged.push(*row),
        }
    }
    // Only leading digits count, which rounding in the sums almost never reaches. The factor moves
    // round numbers away from where those digits change.
    let leading = |value: f64| (value * 1.000_123_456_789).to_bits() >> 36;
    let rank = |row: Ranked| {
        let bits = scramble(leading(f64::from_bits(row.bits)) << 32 | leading(row.leverage));
        Ranked::new(row.row, row.events, row.leverage, bits)
    };
    merged.into_iter().map(rank).collect()
}

impl Ranking {
    /// Ranks the rows with events, and lists at least `wanted` beyond those always refitted.
    pub fn new(
        sample: &Sample,
        leverage: Leverage,
        closed_forms: Option<ClosedForms>,
        wanted: usize,
    ) -> Result<Self> {
        let full = Submodel::full(sample);
        let by_content = sample.rows() <= BY_CONTENT;
        let listed = wanted.max(LISTED);
        let mut ranking = sample.run(Rank {
            leverage,
            closed_forms,
            fingerprint: by_content.then(|| Fingerprint::new(sample, &full)),
            limit: if by_content { usize::MAX } else { listed },
            reader: sample.remote.is_some().then(|| RowReader::new(sample)),
        })?;
        let priorities = &mut ranking.priorities;
        if by_content {
            priorities.rows = merge_equal_rows(&priorities.rows);
            priorities.count = priorities.rows.len();
        }
        priorities.order(listed);
        Ok(ranking)
    }
}
