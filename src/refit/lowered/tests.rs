//! The penalty against its definition: a whole new fit for each lowered count.

use std::sync::Arc;

use super::*;
use crate::data::testing::{column, counts, sample_of};
use crate::objective::LogLinear;
use crate::solver::Members;

const ROWS: usize = 300;
const BOTH_TERMS: Members = Members { flags: &[true, true], count: 1 };

fn lowering_of(y: Vec<f64>) -> Lowering {
    let sample = sample_of(&[column(ROWS, 1.3), column(ROWS, 2.9)], y);
    let settings = Settings { precedence: vec![0, 1, 2], ..Settings::default() };
    Lowering::new(Regression { sample, objective: Arc::new(LogLinear) }, &settings).unwrap()
}

fn linear_predictor(y: Vec<f64>) -> Vec<f64> {
    let engine = lowering_of(y).engine;
    let fits = engine.fit_all(BOTH_TERMS, 1e-11, None, None, |_| 0.0).unwrap();
    engine.sample().linear_predictor(&fits.coefs).unwrap()
}

fn literal_penalty() -> f64 {
    let y = counts(ROWS);
    let eta = linear_predictor(y.clone());
    let part_of_row = |row: usize| {
        let mut lowered = y.clone();
        lowered[row] -= 1.0;
        y[row] * (eta[row] - linear_predictor(lowered)[row])
    };
    (0..ROWS).filter(|&row| y[row] > 0.0).map(part_of_row).sum()
}

#[test]
fn each_degree_comes_nearer_to_the_literal_penalty() {
    let truth = literal_penalty();
    let mut penalties = Penalties::new(lowering_of(counts(ROWS)));
    let start = penalties.lowering.engine.quadratic.beta.clone();
    let series = penalties.converge(&[0], BOTH_TERMS, &start, 1e-10).unwrap()[0].series;
    let sampled = penalties.refit(&[0], Some(16), 1e-7).unwrap().remove(0);
    let exact = penalties.refit(&[0], None, 1e-9).unwrap().remove(0);

    assert!((series - truth).abs() < 1e-2);
    assert!((sampled.value - truth).abs() < 1e-4);
    let largest_error =
        sampled.sampling_errors.iter().fold(0.0, |most, error| error.abs().max(most));
    assert!((sampled.value - truth).abs() < 3.0 * largest_error);
    assert!((exact.value - truth).abs() < 1e-8);
    assert_eq!(exact.sampling_errors.map(f64::abs), [0.0; 6]);
}
