//! Checks each named loss against finite differences of its own value.

use ndarray::Array2;

use super::*;
use crate::Features;

const STEP: f64 = 1e-3;

/// The mean loss, and the first row's gradient in the first output.
fn evaluate(objective: &dyn Objective, scores: &Scores) -> (f64, f64) {
    let mut gradients = Gradients::new(objective, scores);
    let loss = objective.gradients(scores, &mut gradients).unwrap();
    (loss, f64::from(gradients.pairs[[0, 0]].gradient) * gradients.units.gradient)
}

#[test]
fn gradients_follow_the_loss_and_initial_scores_minimise_it() {
    let x = Array2::<f64>::zeros((7, 1));
    let features = Features::from(x.view());
    let numbers = Target::Numbers(&[0.5, 1.0, 2.5, 3.0, 4.0, 7.0, 30.0]);
    let classes = [
        Target::Classes { labels: &[0, 1, 1, 1, 0, 1, 1], n_classes: 2 },
        Target::Classes { labels: &[0, 1, 2, 1, 0, 1, 1], n_classes: 3 },
    ];
    let regression = REGRESSION_LOSSES.iter().map(|loss| (loss, numbers));
    let classification =
        CLASSIFICATION_LOSSES.iter().flat_map(|loss| classes.map(|target| (loss, target)));
    for ((name, construct), target) in regression.chain(classification) {
        let (objective, data) = (&*construct(0.7), Dataset::new(&features, target).unwrap());
        let mut scores = Scores::new(&data, objective.n_outputs(target));
        for (output, score) in objective.initial_scores(&scores).into_iter().enumerate() {
            scores.raw.row_mut(output).fill(score);
        }
        scores.residual_scale = objective.residual_scale(&scores);
        let loss_after = |step: f64, n_rows: usize| {
            let mut moved = scores.clone();
            (0..n_rows).for_each(|row| moved.raw[[0, row]] += step);
            evaluate(objective, &moved).0
        };
        let (loss, gradient) = evaluate(objective, &scores);
        let derivative = 7.0 * (loss_after(STEP, 1) - loss_after(-STEP, 1)) / (2.0 * STEP);
        // Squared error and the deviances give the gradient of half their loss.
        assert!(
            [1.0, 2.0].iter().any(|factor| (derivative / gradient - factor).abs() < 1e-3),
            "{name}"
        );
        // Huber's loss starts from the median, which is only near its minimum.
        assert!(
            *name == "huber" || loss <= loss_after(0.01, 7).min(loss_after(-0.01, 7)),
            "{name}"
        );
    }
}
