//! Priority sampling (Duffield, Lund and Thorup 2007) of the rows that get lowered refits.
//!
//! A row's size is its count times the square of the leverage that no closed form covers. Its
//! priority is its size over a uniform number. The rows of highest priority, each weighted by the
//! inverse of its chance, estimate any total without bias, and a longer list extends a shorter one.

use crate::pass::remote::Portable;
use serde::{Deserialize, Serialize};

use rustc_hash::FxHashMap;

use super::survey::Uneven;
use crate::data::{Block, Row, RowReader, Sample, Submodel};
use crate::error::Result;
use crate::kernels::{Lane, TILE, multiply};
use crate::pass::leverage::Leverage;
use crate::pass::predictor::Predictor;
use crate::pass::{Merge, Pass, Scratch};
use crate::random::scramble;

/// Up to this many rows, equal rows are merged and a row's uniform number comes from its
/// content, so that reordering or repeating rows does not change which are refitted.
const BY_CONTENT: usize = 20_000;
/// The rows that are listed unless more are asked for.
const LISTED: usize = 512;
/// Those that come back whole from other processes.
const FETCHED: usize = 32;
/// A row with one event is always refitted if its leverage exceeds this. A small sample could
/// miss it, and show no sign of having done so.
pub const ROUGH_LEVERAGE: f64 = 0.046_4;
/// The roughness of such a row.
const ALWAYS: f64 = ROUGH_LEVERAGE * ROUGH_LEVERAGE * ROUGH_LEVERAGE;

/// A level's rows are taken to have this many times the mean leverage together, up to a limit.
const FELLOWS: f64 = 10.0;
const MOST_FELLOWS: f64 = 0.1;

/// A row with events.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Ranked {
    /// Its position.
    pub row: usize,
    /// Its events, with those of equal rows.
    pub events: f64,
    /// Its leverage.
    pub leverage: f64,
    /// Bits that look random. The high ones give its uniform number.
    pub bits: u64,
    priority: f64,
}

impl Ranked {
    /// Its priority follows from these.
    pub fn new(row: usize, events: f64, leverage: f64, bits: u64) -> Self {
        let uniform = ((bits >> 11) + 1) as f64 / (1u64 << 53) as f64;
        let mut ranked =
            Self { row, events, leverage, bits, priority: events * leverage * leverage / uniform };
        // A row without a leverage could never be listed, and only a refit can tell its value.
        if ranked.roughness() > ALWAYS || ranked.priority.is_nan() {
            ranked.priority = if ranked.is_fragile() { f64::INFINITY } else { f64::MAX };
        }
        ranked
    }

    /// What its chance of being drawn goes by.
    pub fn size(&self) -> f64 {
        self.events * self.leverage * self.leverage
    }

    /// About what the series leaves out for this row.
    pub fn roughness(&self) -> f64 {
        self.events * self.leverage.powi(3)
    }

    /// The same row, sure to be drawn.
    pub fn certain(self) -> Self {
        Self { priority: f64::MAX, ..self }
    }

    fn is_certain(&self) -> bool {
        self.priority >= f64::MAX
    }

    /// Whether its one event may be all that determines some direction, if its leverage is that
    /// among the rows with events.
    fn is_fragile(&self) -> bool {
        self.events < 1.5 && self.leverage > 0.9
    }
}

/// Rows with events, the highest priority first.
#[derive(Default, Serialize, Deserialize)]
pub struct Ranking {
    /// The listed rows.
    pub rows: Vec<Ranked>,
    /// The number of rows with events, listed or not.
    pub count: usize,
    /// The sum of all sizes.
    pub size: f64,
    /// The greatest leverage.
    pub peak: f64,
    /// See [`super::levels::Levels::add_overlaps`].
    pub overlaps: Vec<f64>,
    /// The first few rows themselves, where fetching them would take a pass of its own.
    pub fetched: Fetched,
    limit: usize,
    threshold: f64,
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

fn by_priority(a: &Ranked, b: &Ranked) -> std::cmp::Ordering {
    b.priority.total_cmp(&a.priority).then(a.row.cmp(&b.row))
}

impl Ranking {
    /// Counts a row, and lists it if its priority is high enough.
    pub fn offer(&mut self, ranked: Ranked) {
        self.count += 1;
        self.peak = self.peak.max(ranked.leverage);
        self.size += ranked.size();
        if ranked.priority >= self.threshold {
            self.rows.push(ranked);
        }
    }

    /// Forgets rows that cannot be among the first `limit` and one.
    pub fn prune(&mut self, limit: usize) {
        self.limit = limit;
        if self.rows.len() / 2 > self.limit {
            self.threshold = self.rows.select_nth_unstable_by(self.limit, by_priority).1.priority;
            self.rows.truncate(self.limit + 1);
        }
    }
}

impl Merge for Ranking {
    fn empty(pairs: usize) -> Self {
        Self { overlaps: vec![0.0; pairs], ..Self::default() }
    }

    fn merge(&mut self, later: Self) {
        self.rows.extend(later.rows.into_iter().filter(|row| row.priority >= self.threshold));
        later
            .fetched
            .rows
            .into_iter()
            .for_each(|(priority, row)| self.fetched.offer(priority, || row));
        self.count += later.count;
        self.size += later.size;
        self.overlaps.merge(later.overlaps);
        self.peak = self.peak.max(later.peak);
        self.prune(self.limit);
    }
}

/// What the closed forms of the levels take off the leverages.
#[derive(Serialize, Deserialize)]
pub struct Smoothing<'a> {
    /// The levels.
    pub uneven: Uneven,
    /// The leverage in a candidate without factors, from which they take nothing.
    pub without_factors: Leverage<'a>,
    /// The rows, in order, to which they do not apply.
    pub certain: Vec<usize>,
}

impl Smoothing<'_> {
    /// Lowers the `leverages` of a block's rows with events.
    fn apply(
        &self,
        block: &Block,
        events: &Lane,
        leverages: &mut Lane,
        scratch: [&mut [Lane; TILE]; 2],
    ) {
        let ([[plain, ..], spare], Uneven { levels, factors, smooth }) = (scratch, &self.uneven);
        self.without_factors.compute(block, spare, plain);

        for row in (0..block.rows).filter(|&row| events[row] > 0.0) {
            let slots =
                factors.iter().map(|slots| slots.start + block.codes(slots.factor)[row] as usize);
            let remaining =
                levels.split(slots.clone(), leverages[row], *smooth).remaining.max(plain[row]);
            // In a small level the error also follows the leverages of the row's fellows, which may
            // be many times the mean.
            let fellows = (FELLOWS * smooth).min(MOST_FELLOWS)
                * slots.map(|slot| levels.events(slot).recip()).sum::<f64>();
            leverages[row] = (remaining * (remaining + fellows)).sqrt();
        }
        self.certain[block.among(&self.certain)]
            .iter()
            .for_each(|row| leverages[row - block.first] = 1.0);
    }
}

/// The pass that ranks the rows with events.
#[derive(Serialize, Deserialize)]
pub struct Rank<'a> {
    leverage: Leverage<'a>,
    smoothing: Option<Smoothing<'a>>,
    /// A generic direction, and the constant that makes it independent of the columns' centres.
    fingerprint: Option<(Predictor<'a>, f64)>,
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
        self.smoothing.as_ref().map_or(0, |smoothing| smoothing.uneven.levels.pairs())
    }

    fn add(&self, block: &Block, scratch: &mut Scratch, sums: &mut Ranking) {
        let [events, leverage, ..] = &mut scratch.weights;
        multiply(block.weight, block.y, events);
        self.leverage.compute(block, &mut scratch.spare, leverage);
        if let Some(smoothing) = &self.smoothing {
            smoothing.uneven.levels.add_overlaps(block, events, &mut sums.overlaps);
            smoothing.apply(block, events, leverage, [&mut scratch.eta, &mut scratch.spare]);
        }
        if let Some((predictor, _)) = &self.fingerprint {
            predictor.predict(block, &Lane::ZERO, &mut scratch.eta);
        }
        for k in (0..block.rows).filter(|&k| events[k] > 0.0) {
            let (row, events, leverage) = (block.first + k, events[k], leverage[k]);
            let bits = match &self.fingerprint {
                Some((_, constant)) => (scratch.eta[0][k] + constant).to_bits(),
                None => scramble(row as u64),
            };
            let ranked = Ranked::new(row, events, leverage, bits);
            if let Some(reader) = &self.reader {
                sums.fetched.offer(ranked.priority, || reader.read(block, k));
            }
            sums.offer(ranked);
        }
        sums.prune(self.limit);
    }
}

impl Ranking {
    /// Ranks the rows with events, and lists at least `wanted` beyond those always refitted.
    pub fn new(
        sample: &Sample,
        leverage: Leverage,
        smoothing: Option<Smoothing>,
        wanted: usize,
    ) -> Result<Self> {
        let submodel = Submodel::full(sample);
        let by_content = sample.rows() <= BY_CONTENT;
        let fingerprint = by_content.then(|| {
            let direction: Vec<f64> =
                (0..sample.width()).map(|c| (c as f64 + 2.5).sqrt().sin()).collect();
            let least = sample.columns.iter().map(|&column| sample.table.scaling(column));
            let least = least.map(|scaling| (scaling.least - scaling.centre) * scaling.factor());
            let constant = -least.zip(&direction).map(|(least, d)| least * d).sum::<f64>();
            (Predictor::new(sample, &[(&submodel, &direction)]), constant)
        });
        // Events times leverage add up to the columns, which bounds the rows always refitted.
        let always = (sample.width() as f64 / ROUGH_LEVERAGE) as usize;
        let listed = wanted.max(LISTED).saturating_add(always);
        let limit = if by_content { usize::MAX } else { listed };
        let reader = sample.remote.is_some().then(|| RowReader::new(sample));
        let mut ranking = sample.run(Rank { leverage, smoothing, fingerprint, limit, reader })?;
        if by_content {
            ranking.merge_equal_rows();
        }
        ranking.order(listed);
        Ok(ranking)
    }

    /// Lists the first `listed` rows and one more, in order.
    pub fn order(&mut self, listed: usize) {
        if listed < self.rows.len() {
            self.rows.select_nth_unstable_by(listed, by_priority);
            self.rows.truncate(listed + 1);
        }
        self.rows.sort_unstable_by(by_priority);
    }

    fn merge_equal_rows(&mut self) {
        let mut first = FxHashMap::with_capacity_and_hasher(self.rows.len(), Default::default());
        let mut merged: Vec<Ranked> = Vec::with_capacity(self.rows.len());
        for row in &self.rows {
            match *first.entry((row.bits, row.leverage.to_bits())).or_insert(merged.len()) {
                known if known < merged.len() => merged[known].events += row.events,
                _ => merged.push(*row),
            }
        }
        // Only leading digits count, which rounding in the sums almost never reaches.
        let leading = |value: f64| (value * 1.000_123_456_789).to_bits() >> 36;
        let rank = |row: Ranked| {
            let bits = scramble(leading(f64::from_bits(row.bits)) << 32 | leading(row.leverage));
            Ranked::new(row.row, row.events, row.leverage, bits)
        };
        self.rows = merged.into_iter().map(rank).collect();
        self.count = self.rows.len();
    }

    /// The number of rows that are always refitted.
    pub fn certain(&self) -> usize {
        self.rows.partition_point(Ranked::is_certain)
    }

    /// The positions, in order, of the rows whose lowered refit may be separated.
    pub fn fragile(&self) -> Vec<usize> {
        let mut rows: Vec<usize> =
            self.rows.iter().filter(|row| row.is_fragile()).map(|row| row.row).collect();
        rows.sort_unstable();
        rows
    }

    /// The rows always refitted and `wanted` more, each with its chance of being drawn; or
    /// `None` if too few are listed.
    pub fn draw(&self, wanted: usize) -> Option<Vec<(Ranked, f64)>> {
        let taken = self.certain().saturating_add(wanted);
        let threshold = match self.rows.get(taken) {
            Some(next) => next.priority,
            None if self.rows.len() == self.count => 0.0,
            None => return None,
        };
        let chance = |row: &Ranked| match row.is_certain() {
            true => 1.0,
            false => (row.size() / threshold).min(1.0),
        };
        Some(self.rows.iter().take(taken).map(|row| (*row, chance(row))).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Such a row was counted but never listed, so the search for a long enough list never ended.
    #[test]
    fn a_row_whose_priority_is_not_a_number_is_always_drawn() {
        let mut ranking = Ranking::default();
        ranking.offer(Ranked::new(0, 1.0, 0.01, scramble(0)));
        ranking.offer(Ranked::new(1, f64::INFINITY, 0.0, scramble(1)));
        ranking.offer(Ranked::new(2, 1.0, f64::NAN, scramble(2)));
        ranking.order(usize::MAX);
        let drawn = ranking.draw(16).expect("every row is listed");
        let rows: Vec<_> = drawn.iter().map(|(ranked, chance)| (ranked.row, *chance)).collect();
        assert_eq!(rows, [(1, 1.0), (2, 1.0), (0, 1.0)]);
    }
}
