//! Functions of one row block whose sums merge, and the sweep that maps them over a sample.

pub mod evaluate;
pub mod hats;
pub mod leverage;
pub mod moments;
pub mod predictor;
pub mod remote;
pub mod residuals;
pub mod rows;
pub mod screen;
pub mod shares;
pub mod totals;

use crate::control::{runs, try_map};
use crate::data::{Block, Sample};
use crate::error::{Result, require};
use crate::kernels::{BLOCK, Lane, PANEL, TILE, Wide};
use remote::Portable;
use serde::{Deserialize, Serialize};

/// Passes take a block in turn, while it is in cache, until their cost per row reaches this.
const SLAB_COST: usize = 3_000;
/// Tasks to aim for in a sweep. It must not depend on the thread count, since it orders the sums.
const TASKS: usize = 32;
/// The fewest multiply-adds that are worth a task.
const TASK_COST: usize = 600_000;
/// The most values that a slab's partial sums may hold together.
const PARTIAL_SUMS: usize = 1 << 22;

/// Working space for one block.
pub struct Scratch {
    /// For linear predictors, and then scores.
    pub eta: [Lane; TILE],
    /// For the rows' weights in a Hessian or another sum of products.
    pub weights: [Lane; TILE],
    /// For the kernels.
    pub spare: [Lane; TILE],
    /// For a panel's values.
    pub wide: [[Wide; BLOCK]; 2],
    /// For columns that a pass makes itself.
    pub made: Vec<f64>,
    /// For a panel's values in several blocks.
    pub stretch: Vec<Wide>,
}

/// One result for each block, and a way to merge them.
pub trait Pass: Sync {
    /// What the blocks add up to.
    type Sums: Merge;

    /// Roughly the multiply-adds for each row.
    fn cost(&self) -> usize;

    /// The number of values that the sums start with.
    fn size(&self) -> usize {
        0
    }

    /// Adds one block.
    fn add(&self, block: &Block, scratch: &mut Scratch, sums: &mut Self::Sums);
}

/// Sums over consecutive runs of rows, joined.
pub trait Merge: Send {
    /// The sums of no rows, for a pass of this size.
    fn empty(size: usize) -> Self;

    /// Takes in the sums of the rows that follow.
    fn merge(&mut self, later: Self);
}

impl Merge for Vec<f64> {
    fn empty(size: usize) -> Self {
        crate::memory::zeros(size)
    }

    fn merge(&mut self, later: Self) {
        crate::linalg::add_scaled(self, 1.0, &later);
    }
}

/// Numbers in whole cache lines, which panels read and add to.
#[derive(Clone, Serialize, Deserialize)]
pub struct Aligned(pub Vec<Wide>);

impl Aligned {
    /// At least `length` zeros.
    pub fn zeros(length: usize) -> Self {
        Self(crate::memory::zeros(length.div_ceil(PANEL)))
    }
}

impl std::ops::Deref for Aligned {
    type Target = [f64];
    fn deref(&self) -> &[f64] {
        bytemuck::cast_slice(&self.0)
    }
}

impl std::ops::DerefMut for Aligned {
    fn deref_mut(&mut self) -> &mut [f64] {
        bytemuck::cast_slice_mut(&mut self.0)
    }
}

impl Merge for Aligned {
    fn empty(size: usize) -> Self {
        Self::zeros(size)
    }

    fn merge(&mut self, later: Self) {
        crate::linalg::add_scaled(self, 1.0, &later);
    }
}

/// Items collected in row order.
#[derive(Serialize, Deserialize)]
pub struct Listed<T>(pub Vec<T>);

impl<T: Send> Merge for Listed<T> {
    fn empty(_: usize) -> Self {
        Self(Vec::new())
    }

    fn merge(&mut self, later: Self) {
        self.0.extend(later.0);
    }
}

impl Sample {
    /// Runs several passes in one sweep over the rows, wherever those are.
    pub fn sweep<P: Portable>(&self, passes: &[P]) -> Result<Vec<P::Sums>> {
        match &self.remote {
            _ if passes.is_empty() => Ok(Vec::new()),
            Some(remote) => remote::sweep(remote, passes),
            None => self.sweep_in_memory(passes),
        }
    }

    /// The same for passes that cannot be sent to other processes.
    ///
    /// The passes are cut into slabs, and the blocks into runs. A task is one slab on one run. The
    /// runs of a slab merge in order, so the thread count changes no bit.
    pub fn sweep_in_memory<P: Pass>(&self, passes: &[P]) -> Result<Vec<P::Sums>> {
        require(self.remote.is_none(), "this pass on partitions")?;
        let slabs = runs(passes.len(), SLAB_COST, |k| passes[k].cost());
        let blocks = self.table.storage.blocks();
        let mut tasks = Vec::new();
        for slab in &slabs {
            let slab = &passes[slab.clone()];
            let work = self.rows() * slab.iter().map(P::cost).sum::<usize>();
            let size = 1 + slab.iter().map(P::size).sum::<usize>();
            let pieces = (TASKS.div_ceil(slabs.len()).min(blocks))
                .min(work / (TASK_COST + 100 * size))
                .min((PARTIAL_SUMS / size).max(2))
                .max(1);
            tasks.extend(
                (0..pieces).map(|k| (slab, k * blocks / pieces..(k + 1) * blocks / pieces)),
            );
        }
        let parts = try_map(tasks, |(slab, blocks)| {
            let lanes = [Lane::ZERO; TILE];
            let mut scratch = Scratch {
                eta: lanes,
                weights: lanes,
                spare: lanes,
                wide: [[Wide::default(); BLOCK]; 2],
                made: Vec::new(),
                stretch: Vec::new(),
            };
            let mut sums: Vec<_> = slab.iter().map(|pass| P::Sums::empty(pass.size())).collect();
            for block in blocks.clone() {
                self.control.check()?;
                let block = self.block(block);
                for (pass, sums) in slab.iter().zip(&mut sums) {
                    pass.add(&block, &mut scratch, sums);
                }
            }
            Ok((blocks.start, sums))
        })?;
        let mut merged: Vec<P::Sums> = Vec::with_capacity(passes.len());
        for (first_block, sums) in parts {
            if first_block == 0 {
                merged.extend(sums);
            } else {
                let slab = merged.len() - sums.len();
                merged[slab..].iter_mut().zip(sums).for_each(|(total, later)| total.merge(later));
            }
        }
        Ok(merged)
    }

    /// Runs one pass.
    pub fn run<P: Portable>(&self, pass: P) -> Result<P::Sums> {
        Ok(self.sweep(&[pass])?.remove(0))
    }

    /// Runs one pass that cannot be sent to other processes.
    pub fn run_in_memory<P: Pass>(&self, pass: P) -> Result<P::Sums> {
        Ok(self.sweep_in_memory(&[pass])?.remove(0))
    }
}
