//! Left-out values against their definition: a whole new fit without the row.

use super::*;
use crate::data::Sample;
use crate::data::testing::{column, counts, sample_of};
use crate::objective::{LeastSquares, LogLinear, Objective, Regression};
use crate::solver::Settings;

const ROWS: usize = 60;
const BOTH_TERMS: Members = Members { flags: &[true, true], count: 1 };

fn engine_of(sample: Sample, objective: &Arc<dyn Objective>) -> Engine {
    let settings = Settings { precedence: vec![0, 1, 2], ..Settings::default() };
    Engine::new(Regression { sample, objective: objective.clone() }, &settings).unwrap()
}

/// The largest errors of one step and of the refits, over all rows.
fn errors(objective: Arc<dyn Objective>) -> [f64; 2] {
    let sample = sample_of(&[column(ROWS, 1.3), column(ROWS, 2.9)], counts(ROWS));
    let mut left_out = LeftOut::new(engine_of(sample.clone(), &objective), 1.0).unwrap();
    let start = left_out.engine.quadratic.beta.clone();
    assert_eq!(left_out.converge(&[0], BOTH_TERMS, &start).unwrap(), [true]);
    let values = left_out.refit(&[0], &Vec::from_iter(0..ROWS), &[0.0; ROWS]).unwrap();

    let mut largest = [0.0f64; 2];
    for (row, value) in values.iter().enumerate() {
        let without =
            sample.with_frequency((0..ROWS).map(|other| f64::from(other != row)).collect());
        let fits = engine_of(without, &objective)
            .fit_all(BOTH_TERMS, 1e-11, None, None, &|_| 0.0)
            .unwrap();
        let truth = sample.linear_predictor(&fits.coefs).unwrap()[row];
        assert!(value.refitted.is_finite());
        largest[0] = largest[0].max((value.one_step - truth).abs());
        largest[1] = largest[1].max((value.refitted - truth).abs());
    }
    largest
}

#[test]
fn one_step_is_exact_for_least_squares() {
    assert!(errors(Arc::new(LeastSquares::default())).iter().all(|&error| error < 1e-12));
}

#[test]
fn for_counts_one_step_is_near_and_a_refit_is_right() {
    let [one_step, refitted] = errors(Arc::new(LogLinear));
    assert!(one_step > 1e-5 && one_step < 0.02);
    assert!(refitted < 1e-6);
}
