//! Predictions straight from the caller's array.

use ndarray::{ArrayView1, ArrayView2, s};

use crate::control::map;
use crate::linalg::{add_scaled, dot};

const ROWS_IN_TASK: usize = 2_048;

/// Fills `out` with `coefficients[0] + x * coefficients[1..] + offset`, or its exponential, and
/// says whether every such sum was finite.
pub fn predict(
    x: ArrayView2<f64>,
    coefficients: &[f64],
    offset: Option<ArrayView1<f64>>,
    exponentiate: bool,
    out: &mut [f64],
) -> bool {
    let slopes = &coefficients[1..];
    let finite = map(out.chunks_mut(ROWS_IN_TASK).enumerate().collect(), |(task, out)| {
        let rows = task * ROWS_IN_TASK..task * ROWS_IN_TASK + out.len();
        let x = x.slice(s![rows.clone(), ..]);
        out.fill(coefficients[0]);
        if x.strides()[0] == 1 && x.nrows() > 1 {
            for (column, &slope) in x.columns().into_iter().zip(slopes) {
                add_scaled(out, slope, column.as_slice().unwrap_or_default());
            }
        } else if !slopes.is_empty() {
            let x = x.as_standard_layout();
            let lines = x.as_slice().unwrap_or_default().chunks(slopes.len());
            out.iter_mut().zip(lines).for_each(|(out, line)| *out += dot(line, slopes));
        }
        if let Some(offset) = offset {
            out.iter_mut().zip(offset.slice(s![rows])).for_each(|(out, offset)| *out += offset);
        }
        let finite = out.iter().fold(true, |finite, value| finite & value.is_finite());
        if exponentiate {
            crate::kernels::exponentiate(out);
        }
        finite
    });
    finite.into_iter().all(|finite| finite)
}
