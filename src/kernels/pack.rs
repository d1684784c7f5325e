//! A few vectors that go through each operation together.
//!
//! `exp` is one long chain of dependent operations. Only interleaved chains keep a core busy.

use std::ops::{Add, Div, Mul, Neg, Sub};

use pulp::Simd;

/// `N` vectors.
#[derive(Clone, Copy)]
pub struct Pack<S: Simd, const N: usize>(pub S, pub [S::f64s; N]);

/// Evaluates `$lane` for each `$k`. A closure would not inherit the instruction set.
macro_rules! each {
    ($pack:expr, $k:ident => $lane:expr) => {{
        let mut out = $pack;
        for $k in 0..N {
            out.1[$k] = $lane;
        }
        out
    }};
}

macro_rules! operators {
    ($($name:ident $method:ident $vector:ident),*) => {$(
        impl<S: Simd, const N: usize> $name for Pack<S, N> {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                each!(self, k => self.0.$vector(self.1[k], other.1[k]))
            }
        }
    )*};
}
operators!(Add add add_f64s, Sub sub sub_f64s, Mul mul mul_f64s, Div div div_f64s);

impl<S: Simd, const N: usize> Neg for Pack<S, N> {
    type Output = Self;
    #[inline(always)]
    fn neg(self) -> Self {
        each!(self, k => self.0.neg_f64s(self.1[k]))
    }
}

impl<S: Simd, const N: usize> Pack<S, N> {
    /// `value` in every lane.
    #[inline(always)]
    pub fn splat(self, value: f64) -> Self {
        Self(self.0, [self.0.splat_f64s(value); N])
    }

    /// `self * factor + term`, fused where the processor can.
    #[inline(always)]
    pub fn mul_add(self, factor: Self, term: Self) -> Self {
        each!(self, k => self.0.mul_add_e_f64s(self.1[k], factor.1[k], term.1[k]))
    }

    /// The size of each lane.
    #[inline(always)]
    pub fn abs(self) -> Self {
        each!(self, k => self.0.abs_f64s(self.1[k]))
    }

    /// The lesser of each lane and `limit`.
    #[inline(always)]
    pub fn at_most(self, limit: f64) -> Self {
        let simd = self.0;
        let most = self.splat(limit);
        each!(self, k => simd.min_f64s(most.1[k], self.1[k]))
    }

    /// The nearest value within `limit` of zero.
    #[inline(always)]
    pub fn clamp(self, limit: f64) -> Self {
        let simd = self.0;
        let least = self.splat(-limit);
        let capped = self.at_most(limit);
        each!(self, k => simd.max_f64s(least.1[k], capped.1[k]))
    }

    /// `yes` in the lanes that are above zero, and `no` in the others.
    #[inline(always)]
    pub fn if_positive(self, yes: Self, no: Self) -> Self {
        let simd = self.0;
        let zero = self.0.splat_f64s(0.0);
        each!(self, k => simd.select_f64s(simd.greater_than_f64s(self.1[k], zero), yes.1[k], no.1[k]))
    }
}
