//! The penalty against its definition: a whole new fit for each lowered count.

use std::sync::Arc;

use super::*;
use crate::data::testing::{column, counts, panel_of, sample_of};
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
    let fits = engine.fit_all(BOTH_TERMS, 1e-11, None, None, &|_| 0.0).unwrap();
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
    let series = penalties.converge(&[0], BOTH_TERMS, &start, 1e-10).unwrap().1[0].series;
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

#[test]
fn refits_within_levels_give_the_penalty_of_the_levels_own_columns() {
    // One level spans several blocks. Of the others, some have one event or none.
    let rows = 900;
    let codes = Vec::from_iter((0..rows as u32).map(|row| if row % 3 > 0 { 7 } else { row / 9 }));
    let scarce = |row: usize| if codes[row] > 80 && !row.is_multiple_of(7) { 0.0 } else { 1.0 };
    let y = Vec::from_iter(counts(rows).iter().enumerate().map(|(row, y)| y * scarce(row)));
    let columns = [column(rows, 0.3), column(rows, 1.1)];
    let [absorbed, dummies] = [true, false].map(|is_fixed| {
        let sample = panel_of(&columns, codes.clone(), is_fixed, y.clone());
        let settings =
            Settings { precedence: (0..sample.width()).collect(), ..Settings::default() };
        let flags = vec![true; sample.terms.len()];
        let members = Members { flags: &flags, count: 1 };
        let regression = Regression { sample, objective: Arc::new(LogLinear) };
        let lowering = Lowering::new(regression, &settings).unwrap();
        assert_eq!(lowering.refits_within().is_some(), is_fixed);
        let start = lowering.engine.quadratic.beta.clone();
        let mut penalties = Penalties::new(lowering);
        let (mut found, fits) = penalties.converge(&[0], members, &start, 1e-10).unwrap();
        found.extend([fits[0].loss, penalties.refit(&[0], None, 1e-9).unwrap()[0].value]);
        found
    });
    for (absorbed, dummies) in absorbed.iter().zip(dummies) {
        assert!((absorbed - dummies).abs() < 1e-8, "{absorbed} is not {dummies}");
    }
}
