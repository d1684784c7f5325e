//! Vector kernels, written once over [`pulp::Simd`] and chosen at run time.
//!
//! Every slice of rows has a length that is a multiple of [`PADDING`].

mod codes;
mod elementary;
mod pack;
mod panel;
mod products;
mod response;
mod shares;

use std::ops::{Deref, DerefMut};
use std::sync::LazyLock;

use pulp::Arch;

pub use codes::{Codes, look_up, tally};
pub use elementary::{exp, exp_m1_near_zero, exponentiate, log, log1p, mills_ratio};
pub use pack::Pack;
pub use panel::{Covariates, Fitting, PANEL, Wide, add_gradients, add_grams, predict_with_forms};
pub use products::{
    Columns, TILE, add_squares, combine, dots, gram, marginals, multiply, standardise,
};
pub use response::{RowLoss, Terms, differentiate};
pub use shares::{
    Divisors, LevelSums, Runs, add_level_squares, add_residuals, predict_panel, share_out,
};

/// Rows in a block. Not a power of two, so that columns fall in different cache sets.
pub const BLOCK: usize = 240;
/// Two of the widest vectors.
pub const PADDING: usize = 16;

/// A one for each row of a block.
pub static ONES: [f64; BLOCK] = [1.0; BLOCK];

/// One value for each row of a block, aligned for any vector.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Lane([f64; BLOCK]);

impl Lane {
    /// All zeros.
    pub const ZERO: Self = Self([0.0; BLOCK]);
}

impl Deref for Lane {
    type Target = [f64];
    fn deref(&self) -> &[f64] {
        &self.0
    }
}

impl DerefMut for Lane {
    fn deref_mut(&mut self) -> &mut [f64] {
        &mut self.0
    }
}

/// The widest instruction set present, unless `MODELAVG_SIMD` asks for a narrower one.
static ARCH: LazyLock<Arch> = LazyLock::new(|| match std::env::var("MODELAVG_SIMD").as_deref() {
    Ok("portable") => Arch::Scalar,
    #[cfg(target_arch = "x86_64")]
    Ok("avx2") => pulp::x86::V3::try_new().map_or(Arch::Scalar, Arch::V3),
    _ => Arch::new(),
});

/// The name of the instruction set in use.
pub fn instruction_set() -> &'static str {
    match *ARCH {
        #[cfg(target_arch = "x86_64")]
        Arch::V4(_) => "avx512",
        #[cfg(target_arch = "x86_64")]
        Arch::V3(_) => "avx2",
        #[cfg(target_arch = "aarch64")]
        Arch::Neon(_) => "neon",
        _ => "portable",
    }
}

/// Runs a plain loop, compiled for the instruction set in use.
#[inline(always)]
pub fn vectorised(work: impl FnOnce()) {
    ARCH.dispatch(work);
}

/// Defines a function whose body is compiled once for each instruction set, as `S`.
macro_rules! kernel {
    ($(#[$doc:meta])* $vis:vis fn $name:ident<$a:lifetime $(, $generic:ident: $bound:path)?>(
        $simd:ident, $($arg:ident: $type:ty),* $(,)?
    ) -> $output:ty $body:block) => {
        $(#[$doc])*
        $vis fn $name<$a $(, $generic: $bound)?>($($arg: $type),*) -> $output {
            struct Call<$a $(, $generic)?> { $($arg: $type),* }
            impl<$a $(, $generic: $bound)?> pulp::WithSimd for Call<$a $(, $generic)?> {
                type Output = $output;
                #[inline(always)]
                fn with_simd<S: pulp::Simd>(self, $simd: S) -> $output {
                    let Self { $($arg),* } = self;
                    $body
                }
            }
            $crate::kernels::ARCH.dispatch(Call { $($arg),* })
        }
    };
}
use kernel;
