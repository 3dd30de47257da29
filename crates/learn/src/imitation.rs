//! The loss by which an actor imitates decisions.

use rlsmith_nn::Matrix;
use rlsmith_policy::internal::{ActionMap, Head};

/// tanh never reaches a bound, and chasing one would drive the outputs to infinity.
const NEARLY_ONE: f32 = 0.995;
/// Where the actor also gives its own deviation, a clone explores with this.
const CLONE_LOG_STD: f32 = -2.0;

/// The probabilities of a choice's entries, from their logits in `rows` of a column.
pub(crate) fn softmax(outputs: &Matrix, rows: std::ops::Range<usize>, column: usize) -> impl Iterator<Item = f32> {
    let logits = rows.map(move |row| outputs[(row, column)]);
    let top = logits.clone().fold(f32::MIN, f32::max);
    let weights = logits.map(move |logit| (logit - top).exp());
    let total: f32 = weights.clone().sum();
    weights.map(move |weight| weight / total)
}

/// Fills in the gradient of the mean of each column's loss times its weight.
///
/// The loss is the cross-entropy for a choice, and half the squared error for a real. Through tanh it is the matching
/// loss, whose gradient is the error itself. An output beyond the bound that its decision lies on has none.
pub(crate) fn differentiate(
    actions: &ActionMap,
    head: &Head,
    outputs: &Matrix,
    decisions: &Matrix,
    weights: &[f32],
    gradient: &mut Matrix,
) {
    let share = 1.0 / weights.len() as f32;
    let reals = actions.reals.len();
    for (row, real) in actions.reals.iter().enumerate() {
        let columns = outputs.row(row).iter().zip(decisions.row(row)).zip(weights);
        for (to, ((&output, &decision), weight)) in gradient.row_mut(row).iter_mut().zip(columns) {
            let error = if head.is_squashed() {
                output.tanh() - decision.clamp(-NEARLY_ONE, NEARLY_ONE)
            } else if real.spans_bounds && decision.abs() >= 1.0 && output * decision > 1.0 {
                0.0
            } else {
                output - decision
            };
            *to = share * weight * error;
        }
    }
    if *head == Head::SquashedGaussian {
        for row in reals..2 * reals {
            for (to, output) in gradient.row_mut(row).iter_mut().zip(outputs.row(row)) {
                *to = 0.1 * share * (output - CLONE_LOG_STD);
            }
        }
    }
    for (part, choice) in actions.choices.iter().enumerate() {
        let rows = reals + choice.entries.start..reals + choice.entries.end;
        for (column, weight) in weights.iter().enumerate() {
            let picked = rows.start + decisions[(reals + part, column)] as usize;
            for (row, probability) in rows.clone().zip(softmax(outputs, rows.clone(), column)) {
                gradient[(row, column)] = share * weight * (probability - f32::from(row == picked));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rlsmith_env::Space;

    use super::*;

    #[test]
    fn the_gradient_is_that_of_the_stated_losses() {
        let actions = ActionMap::new(&Space::tuple([Space::continuous(&[-1.0], &[1.0]), Space::discrete(2)]), true);
        let column = |values: &[f32]| {
            let mut matrix = Matrix::zeros(values.len(), 1);
            matrix.set_column(0, 0, values);
            matrix
        };
        let gradient_at = |head, outputs: &[f32], decisions: &[f32]| {
            let mut gradient = Matrix::zeros(3, 1);
            differentiate(&actions, &head, &column(outputs), &column(decisions), &[2.0], &mut gradient);
            [0, 1, 2].map(|row| gradient[(row, 0)])
        };
        let loss = |[real, first, second]: [f64; 3]| {
            2.0 * (real.cosh().ln() - 0.5 * real + (first.exp() + second.exp()).ln() - second)
        };
        let at = [0.3, 1.0, -0.5];
        for (index, found) in
            gradient_at(Head::SquashedGreedy, &at.map(|own| own as f32), &[0.5, 1.0]).into_iter().enumerate()
        {
            let [above, below] = [1e-6, -1e-6].map(|step| {
                let mut moved = at;
                moved[index] += step;
                loss(moved)
            });
            assert!((f64::from(found) - (above - below) / 2e-6).abs() < 1e-5);
        }
        assert_eq!(gradient_at(Head::Greedy, &[1.5, 0.0, 0.0], &[0.5, 0.0]), [2.0, -1.0, 1.0]);
        assert_eq!(gradient_at(Head::Greedy, &[1.5, 0.0, 0.0], &[1.0, 0.0])[0], 0.0);
    }
}
