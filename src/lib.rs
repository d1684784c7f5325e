//! The numerical core of modelavg.
//!
//! Whatever touches rows is a [`pass::Pass`]. The solvers in [`solver`] and [`refit`]
//! see only merged sums and the few rows that they ask for by position.

pub mod control;
pub mod cox;
pub mod data;
pub mod error;
pub mod family;
pub mod kernels;
pub mod linalg;
pub mod memory;
pub mod partitions;
pub mod pass;
pub mod predict;
#[cfg(feature = "python")]
mod python;
pub mod random;
pub mod refit;
pub mod solver;
