//! Fits of many candidates on one sample, and the quadratic subproblem of their weights.
//!
//! One candidate goes through four steps:
//!
//! 1. `plan` says which of its columns and rows have a maximum likelihood estimate, from what
//!    `identification` found once for all candidates.
//! 2. `starts` takes its start and its first Hessian from a `quadratic` model of the loss: the full
//!    model's, or one of the `anchors`.
//! 3. [`newton`] solves it, in lockstep with others so that they share each sweep.
//! 4. `completion` and `unseen` fill in the directions that the plan left out.
//!
//! Where a fixed effect can be `absorbed`, those steps are taken without its columns.

mod absorbed;
pub mod aliasing;
mod anchors;
mod candidates;
mod completion;
mod directions;
mod engine;
mod identification;
pub mod newton;
mod null;
mod plan;
mod quadratic;
mod separation;
pub mod simplex;
mod starts;
mod unseen;

pub use absorbed::Absorbed;
pub use candidates::{Fits, Forms, Members, Summary};
pub use completion::empty_level_total;
pub use engine::{Engine, Fit, Settings, Status};
pub use null::Null;
pub use plan::Plan;
pub use quadratic::QuadraticModel;
