//! Why a computation ended without a result. A fit that fails is a status, not an error.

/// Bad input, an interruption, or a fault of this package's own.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("interrupted")]
    Cancelled,
    #[error("row {row} of dense column {column} is not finite")]
    NotFinite { row: usize, column: usize },
    #[error("the response is at its bound in every row used, so no model can be fitted")]
    NoVariation,
    #[error("not enough memory for {0} more bytes; use fewer columns, levels or threads")]
    OutOfMemory(usize),
    #[error(
        "a pass could not be sent or read; do all workers have this version of modelavg? ({0})"
    )]
    Wire(#[from] postcard::Error),
    /// What another process, or the way to it, raised.
    #[error("{0}")]
    Remote(Box<dyn std::error::Error + Send + Sync>),
    /// A panic, or arguments that the Python layer should never have passed.
    #[error("{0}. This is a bug in modelavg, not in the input: please report it")]
    Bug(String),
}

/// The result of anything that can be refused or interrupted.
pub type Result<T> = std::result::Result<T, Error>;

/// Fails, as a bug, unless what the caller passed is as it must be.
pub fn require(condition: bool, what: &str) -> Result<()> {
    if condition { Ok(()) } else { Err(Error::Bug(format!("the core cannot use {what}"))) }
}
