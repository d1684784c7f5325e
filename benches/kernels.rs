//! The kernels on one core, beside that core's peak arithmetic and memory bandwidth.

use std::hint::black_box;
use std::time::Instant;

use modelavg::family::Family;
use modelavg::kernels::{self, BLOCK, Columns, Lane, TILE};
use pulp::{Simd, WithSimd};

/// Independent chains of multiply-adds that never leave the registers.
struct Peak(usize);

impl WithSimd for Peak {
    type Output = usize;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> usize {
        let factor = black_box(simd.splat_f64s(0.5));
        let mut sums = black_box([factor; 12]);
        for _ in 0..self.0 {
            for sum in &mut sums {
                *sum = simd.mul_add_e_f64s(factor, factor, *sum);
            }
        }
        black_box(sums);
        self.0 * sums.len() * S::F64_LANES
    }
}

/// Billions each second of whatever `work` counts, in the best of several runs.
fn rate(repeats: usize, mut work: impl FnMut() -> usize) -> f64 {
    let mut run = || {
        let started = Instant::now();
        (0..repeats).map(|_| work()).sum::<usize>() as f64 / started.elapsed().as_secs_f64() / 1e9
    };
    (0..9).map(|_| run()).fold(0.0, f64::max)
}

fn main() {
    let peak = rate(10, || pulp::Arch::new().dispatch(Peak(100_000)));
    let memory = vec![1.0; 1 << 25];
    let read = rate(1, || (black_box(modelavg::linalg::dot(&memory, &memory)), 8 * memory.len()).1);
    println!(
        "{}: peak {peak:.1} G multiply-adds/s, reading {read:.1} GB/s",
        kernels::instruction_set()
    );
    let (mut lanes, mut spare) = ([Lane::ZERO; TILE], [Lane::ZERO; TILE]);
    for width in [8, 31, 201] {
        let (values, chosen) = (Lane::ZERO.repeat(width + 1), Vec::from_iter(0..width));
        let aligned = &values[values.as_ptr().align_offset(64)..];
        let x = Columns { values: aligned, stride: BLOCK, rows: BLOCK, chosen: &chosen };
        let (coefficients, mut out) = (vec![[0.1; TILE]; width], vec![0.0; width * width]);
        let tile = TILE * BLOCK * width;
        let rates = [
            rate(2_000, || (kernels::combine(x, &coefficients, &Lane::ZERO, &mut lanes), tile).1),
            rate(2_000, || (kernels::dots(&lanes, x, &mut out, [1, TILE]), tile).1),
            rate(100, || {
                (
                    kernels::gram(x, &lanes[0], &mut spare, &mut out, width),
                    BLOCK * width * (width + 1) / 2,
                )
                    .1
            }),
        ];
        let [forward, backward, gram] = rates.map(|rate| 100.0 * rate / peak);
        println!(
            "{width:3} columns, share of peak: predictors {forward:.0}%, scores {backward:.0}%, Hessian {gram:.0}%"
        );
    }
    for name in ["poisson", "binomial", "negbin", "gamma", "tweedie", "probit", "cloglog"] {
        let family = Family::named(name, 1.5).expect("it is listed");
        let [eta, variance, y, weight] = &mut lanes;
        let rows =
            rate(10_000, || (black_box(family.differentiate(y, weight, eta, variance)), BLOCK).1);
        println!("{name} mean, loss and variance: {:.2} ns a row", rows.recip());
    }
}
