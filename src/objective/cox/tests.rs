//! The partial likelihood against Efron's formula, written out.

use super::*;
use crate::data::testing::{column, sample_of};

/// Three event times, with ties at the first two. One row enters late.
const SPANS: [[usize; 2]; 8] = [[0, 1], [0, 1], [0, 1], [0, 2], [0, 2], [1, 3], [0, 3], [0, 3]];
const EVENTS: [f64; 8] = [1.0, 1.0, 0.0, 1.0, 1.0, 1.0, 0.0, 0.0];

fn model() -> (Cox, Sample) {
    let sample = sample_of(&[column(8, 1.3), column(8, 2.9)], EVENTS.to_vec());
    (Cox(RiskSets::new(SPANS.to_vec(), vec![true, false, false])), sample)
}

fn efron(sample: &Sample, beta: &[f64]) -> f64 {
    let eta = sample.linear_predictor(beta).unwrap();
    let mut loss = 0.0;
    for time in 0..3 {
        let is_at_risk = |row: &usize| (SPANS[*row][0]..SPANS[*row][1]).contains(&time);
        let is_event = |row: &usize| EVENTS[*row] == 1.0 && SPANS[*row][1] == time + 1;
        let at_risk: f64 = (0..8).filter(is_at_risk).map(|row| eta[row].exp()).sum();
        let events: Vec<usize> = (0..8).filter(is_event).collect();
        let tied: f64 = events.iter().map(|&row| eta[row].exp()).sum();
        for (k, &row) in events.iter().enumerate() {
            loss += (at_risk - tied * k as f64 / events.len() as f64).ln() - eta[row];
        }
    }
    loss
}

fn expand(cox: &Cox, sample: &Sample, beta: &[f64]) -> Evaluation {
    let submodel = &Submodel::full(sample);
    cox.evaluate(sample, &[Query::new(submodel, beta, true)]).unwrap().remove(0)
}

#[test]
fn the_loss_and_its_derivatives_are_efrons() {
    let (cox, sample) = model();
    // The second is large enough for the risks to be rescaled.
    for beta in [[0.0, 0.8, -1.5], [0.0, 150.0, -90.0]] {
        let at = expand(&cox, &sample, &beta);
        assert!((at.loss - efron(&sample, &beta)).abs() < 1e-10);
        for k in 1..3 {
            let [below, above] = [-1e-5, 1e-5].map(|step| {
                let mut moved = beta;
                moved[k] += step;
                expand(&cox, &sample, &moved)
            });
            assert!(((above.loss - below.loss) / 2e-5 - at.gradient[k]).abs() < 1e-7);
            assert!(
                ((above.gradient[1] - below.gradient[1]) / 2e-5 - at.hessian[k][1]).abs() < 1e-7
            );
        }
    }
}

#[test]
fn the_rows_scores_add_up_to_the_gradient_and_their_squares_to_the_meat() {
    let (cox, sample) = model();
    let beta = [0.0, 0.8, -1.5];
    let each_row = Clusters { codes: &Vec::from_iter(0..8), count: 8, excluded: &[] };
    let scores = cox.cluster_scores(&sample, &beta, each_row).unwrap();
    let meat = cox.meat(&sample, &beta, Vec::new()).unwrap();
    let gradient = expand(&cox, &sample, &beta).gradient;
    for k in 1..3 {
        let total: f64 = scores.chunks(3).map(|score| score[k]).sum();
        let products: f64 = scores.chunks(3).map(|score| score[k] * score[1]).sum();
        assert!((total - gradient[k]).abs() < 1e-13);
        assert!((products - meat[k][1]).abs() < 1e-13);
    }
}
