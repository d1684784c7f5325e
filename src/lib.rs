//! The numerical core of modelavg.
//!
//! Whatever touches rows is a [`pass::Pass`]. The solvers see only merged sums, and the few rows
//! that they ask for by position. Each layer uses only those listed before it:
//!
//! 1. [`kernels`] and [`linalg`]: arithmetic on blocks of rows, and on their sums.
//! 2. [`family`]: what one row contributes. [`data`]: the rows.
//! 3. [`pass`]: sums over the rows.
//! 4. [`objective`]: the loss of a GLM, of least squares or of Cox's model.
//! 5. [`solver`]: fits of many candidates.
//! 6. [`refit`]: those fits again, with a count lowered or a row left out.
//! 7. [`partitions`] and `python`: the ways in from outside.

pub mod control;
pub mod data;
pub mod error;
pub mod family;
pub mod kernels;
pub mod linalg;
pub mod memory;
pub mod objective;
pub mod partitions;
pub mod pass;
pub mod predict;
#[cfg(feature = "python")]
mod python;
pub mod random;
pub mod refit;
pub mod solver;
