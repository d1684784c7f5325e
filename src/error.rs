//! Why a computation ended without a result. A fit that fails is a status, not an error.

/// Bad input, or an interruption.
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
    #[error("the core failed, which is a bug in modelavg: please report it with the input")]
    Internal,
    #[error(
        "a pass could not be sent or read; do all workers have this version of modelavg? ({0})"
    )]
    Wire(#[from] postcard::Error),
    #[error("{0}")]
    Remote(Box<dyn std::error::Error + Send + Sync>),
    #[error("{0}")]
    Shape(String),
}

/// The result of anything that can be refused or interrupted.
pub type Result<T> = std::result::Result<T, Error>;
