//! Rows that other processes hold, as the partitions of a Dask table are.

use std::sync::Arc;

use crate::error::Result;

/// Sends a request to every partition, and returns their answers merged in order.
pub type Ask = Arc<dyn Fn(&[u8]) -> Result<Vec<u8>> + Send + Sync>;

/// A sample's rows, held elsewhere.
#[derive(Clone)]
pub struct Remote {
    /// Their number.
    pub rows: usize,
    /// Asks them under the table's own frequencies.
    pub whole: Ask,
    /// Asks them under the sample's, if those differ.
    pub resampled: Option<Ask>,
}
