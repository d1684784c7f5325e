//! The one copy of the covariates.

use memmap2::{MmapMut, MmapOptions};
use ndarray::{ArrayView1, ArrayView2};

use crate::control::map;
use crate::error::{Error, Result};
use crate::kernels::{BLOCK, PADDING, standardise, vectorised};

/// Values that one task copies or scales.
const TASK: usize = 1 << 16;

/// A factor's code in each row.
pub struct Factor {
    /// Padded to whole blocks.
    pub codes: Vec<u32>,
    /// The number of codes.
    pub levels: usize,
    /// The dense column that multiplies its indicators, in an interaction with a number.
    pub slope: Option<usize>,
}

/// A stored value is `(value - centre) / scale`, which lies in [-1, 1].
#[derive(Clone, Copy)]
pub struct Scaling {
    /// A typical value, which outliers do not move.
    pub centre: f64,
    /// The least value.
    pub least: f64,
    /// The greatest value.
    pub most: f64,
}

impl Scaling {
    /// What multiplies a centred value. A column that varies only in its last bits is constant.
    pub fn factor(&self) -> f64 {
        let range = self.most - self.least;
        if range > (4.0 * f64::EPSILON * self.most.abs()).max(1e-290) { range.recip() } else { 0.0 }
    }

    /// The range, or one for a constant column.
    pub fn scale(&self) -> f64 {
        if self.factor() > 0.0 { self.most - self.least } else { 1.0 }
    }
}

/// Dense columns, block by block and column by column within each; and factors.
pub struct Storage {
    /// Rows without the padding.
    pub rows: usize,
    /// Rows in a block.
    pub height: usize,
    /// One for each dense column.
    pub scalings: Vec<Scaling>,
    /// The factors.
    pub factors: Vec<Factor>,
    values: MmapMut,
}

impl Storage {
    const UNSCALED: Scaling = Scaling { centre: 0.0, least: 0.0, most: 1.0 };

    fn allocate(rows: usize, width: usize, factors: Vec<Factor>) -> Result<Self> {
        let height = rows.next_multiple_of(PADDING).min(BLOCK);
        let bytes = rows.next_multiple_of(height) * width * size_of::<f64>();
        let mut options = MmapOptions::new();
        let large = bytes >= 4 << 20;
        if !large {
            options.populate();
        }
        let values = options.len(bytes).map_anon().map_err(|_| Error::OutOfMemory(bytes))?;
        // Page faults would cost more than the copy. It is only advice, so a refusal is harmless.
        #[cfg(target_os = "linux")]
        if large {
            values.advise(memmap2::Advice::HugePage).ok();
        }
        let mut storage =
            Self { rows, height, scalings: vec![Self::UNSCALED; width], factors, values };
        for factor in &mut storage.factors {
            factor.codes.resize(rows.next_multiple_of(height), 0);
        }
        Ok(storage)
    }

    /// Copies and standardises `dense`, after a column of ones.
    pub fn new(
        rows: usize,
        dense: &[ArrayView2<f64>],
        factors: Vec<Factor>,
        given: Option<Vec<Scaling>>,
    ) -> Result<Self> {
        let width = 1 + dense.iter().map(ArrayView2::ncols).sum::<usize>();
        let mut storage = Self::allocate(rows, width, factors)?;
        let height = storage.height;
        // Tall tables are shared out by blocks, and wide ones by columns.
        let columns_in_task = (TASK / height).min(width);
        let blocks_in_task = if columns_in_task < width { 1 } else { TASK / (height * width) };
        let sources: Vec<_> = dense.iter().flat_map(|part| part.columns()).collect();
        let copied =
            map(storage.tasks(blocks_in_task, columns_in_task), |(block, first, values)| {
                let (mut extremes, mut centres) =
                    (vec![[f64::INFINITY, f64::NEG_INFINITY, 0.0]; columns_in_task], Vec::new());
                for (k, values) in values.chunks_mut(height).enumerate() {
                    let top = (block + k / width) * height;
                    let column = first + k % width;
                    let values = &mut values[..height.min(rows - top)];
                    let Some(source) = column.checked_sub(1).map(|column| &sources[column]) else {
                        values.fill(1.0);
                        continue;
                    };
                    match source.as_slice() {
                        Some(source) => values.copy_from_slice(&source[top..][..values.len()]),
                        None => {
                            (top..).zip(&mut *values).for_each(|(row, value)| *value = source[row])
                        }
                    }
                    vectorised(
                        #[inline(always)]
                        || widen(&mut extremes[k % width], values),
                    );
                    if top == 0 {
                        centres.push(typical(source));
                    }
                }
                (first, extremes, centres)
            });
        let (mut ranges, mut centres) =
            (vec![[f64::INFINITY, f64::NEG_INFINITY, 0.0]; width], vec![0.0]);
        for (first, extremes, more) in copied {
            centres.extend(more);
            for (range, [least, most, poison]) in ranges[first..].iter_mut().zip(extremes) {
                *range = [range[0].min(least), range[1].max(most), range[2] + poison];
            }
        }
        for (column, &[least, most, poison]) in ranges.iter().enumerate().skip(1) {
            if !(poison + most - least).is_finite() {
                let row = sources[column - 1].iter().position(|value| !(2.0 * value).is_finite());
                return Err(Error::NotFinite { row: row.unwrap_or(0), column: column - 1 });
            }
            storage.scalings[column] = Scaling { centre: centres[column], least, most };
        }
        // A slope's columns are zero outside their level, so it is not centred.
        for slope in storage.factors.iter().filter_map(|factor| factor.slope) {
            let Scaling { least, most, .. } = storage.scalings[slope];
            storage.scalings[slope] =
                Scaling { centre: 0.0, least: least.min(0.0), most: most.max(0.0) };
        }
        if let Some(given) = given {
            storage.scalings = given;
        }
        let scalings = storage.scalings.clone();
        map(storage.tasks(blocks_in_task, columns_in_task), |(block, first, values)| {
            for (k, values) in values.chunks_mut(height).enumerate() {
                let top = (block + k / width) * height;
                let column = first + k % width;
                standardise(
                    &mut values[..height.min(rows - top)],
                    scalings[column].centre,
                    scalings[column].factor(),
                );
            }
        });
        Ok(storage)
    }

    /// Pieces of the values, each with its first block and first column.
    fn tasks(&mut self, blocks: usize, columns: usize) -> Vec<(usize, usize, &mut [f64])> {
        let height = self.height;
        let width = self.scalings.len();
        let groups = bytemuck::cast_slice_mut(&mut self.values).chunks_mut(blocks * height * width);
        groups
            .enumerate()
            .flat_map(|(g, group)| {
                let pieces = group.chunks_mut(blocks * columns * height).enumerate();
                pieces.map(move |(k, piece)| (g * blocks, k * columns, piece))
            })
            .collect()
    }

    /// A copy of some rows, with the same scaling.
    pub fn take(&self, rows: &[usize]) -> Result<Self> {
        let factors = (self.factors.iter())
            .map(|f| Factor { codes: crate::linalg::gather(&f.codes, rows), ..*f });
        let mut copy = Self::allocate(rows.len(), self.scalings.len(), factors.collect())?;
        copy.scalings.clone_from(&self.scalings);
        let height = copy.height;
        let width = self.scalings.len();
        map(copy.tasks(1, width), |(block, _, values)| {
            for (column, values) in values.chunks_mut(height).enumerate() {
                for (value, &row) in values.iter_mut().zip(&rows[block * height..]) {
                    *value = self.get(row, column);
                }
            }
        });
        Ok(copy)
    }

    /// The number of blocks.
    pub fn blocks(&self) -> usize {
        self.rows.div_ceil(self.height)
    }

    /// One block's dense columns.
    pub fn block(&self, block: usize) -> &[f64] {
        let size = self.height * self.scalings.len();
        &bytemuck::cast_slice(&self.values)[block * size..][..size]
    }

    /// One stored value.
    pub fn get(&self, row: usize, column: usize) -> f64 {
        self.block(row / self.height)[column * self.height + row % self.height]
    }

    /// Extends a value for each row with zeros to whole blocks.
    pub fn pad(&self, mut values: Vec<f64>) -> Vec<f64> {
        let length = self.blocks() * self.height;
        values.reserve_exact(length - values.len());
        values.resize(length, 0.0);
        values
    }
}

/// The middle of a few rows spread over a column. It is saved with a fit, so it is a blend
/// and not any one row's value.
fn typical(column: &ArrayView1<f64>) -> f64 {
    let mut values: [f64; 7] = std::array::from_fn(|k| column[(2 * k + 1) * column.len() / 14]);
    values.sort_unstable_by(f64::total_cmp);
    values[3] + ((values[2] - values[3]) + (values[4] - values[3])) / 4.0
}

/// Updates the least and greatest value, and a sum that turns to NaN if any is not finite.
#[inline(always)]
fn widen(extremes: &mut [f64; 3], values: &[f64]) {
    let (mut least, mut most, mut poison) = ([extremes[0]; 8], [extremes[1]; 8], [0.0; 8]);
    let mut visit = |lane: usize, value: f64| {
        least[lane] = if value < least[lane] { value } else { least[lane] };
        most[lane] = if value > most[lane] { value } else { most[lane] };
        poison[lane] += value * 0.0;
    };
    let (groups, rest) = values.as_chunks::<8>();
    for group in groups {
        (0..8).for_each(|lane| visit(lane, group[lane]));
    }
    rest.iter().for_each(|&value| visit(0, value));
    *extremes = [
        least.into_iter().fold(f64::INFINITY, f64::min),
        most.into_iter().fold(f64::NEG_INFINITY, f64::max),
        extremes[2] + poison.iter().sum::<f64>(),
    ];
}
