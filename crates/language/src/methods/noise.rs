//! The correction for a checker with known rates of false positives and false negatives.
//!
//! The backward and forward corrections (Cai et al., 2025) are affine in the reward, so a group's standardisation
//! cancels them. What noise really changes is that a group of replies which are all wrong, or all right, looks mixed and
//! gets advantages as large as any. So each group is weighted by how well its verdicts are expected to track the truth.

const GRID: usize = 64;

/// The correlation between verdict and truth, averaged over the true pass rates that would explain these rewards.
pub(super) fn reliability(rewards: &[f64], [false_positives, false_negatives]: [f64; 2]) -> f64 {
    if false_positives + false_negatives == 0.0 {
        return 1.0;
    }
    let contrast = 1.0 - false_positives - false_negatives;
    let passed: f64 = rewards.iter().map(|reward| reward.clamp(0.0, 1.0)).sum();
    let failed = rewards.len() as f64 - passed;
    let (mut sum, mut total) = (0.0, 0.0);
    for point in 0..GRID {
        // Even steps of the angle give Jeffreys' prior, under which most prompts are very easy or very hard.
        let rate = ((point as f64 + 0.5) / GRID as f64 * std::f64::consts::FRAC_PI_2).sin().powi(2);
        let seen = false_positives + contrast * rate;
        let likelihood = seen.powf(passed) * (1.0 - seen).powf(failed);
        sum += likelihood * contrast * (rate * (1.0 - rate) / (seen * (1.0 - seen))).sqrt();
        total += likelihood;
    }
    sum / total
}

#[cfg(test)]
mod tests {
    use super::*;

    const RATES: [f64; 2] = [0.1, 0.3];

    fn group(passed: usize, size: usize) -> Vec<f64> {
        (0..size).map(|at| f64::from(at < passed)).collect()
    }

    #[test]
    fn a_large_group_is_weighted_by_the_correlation_at_its_true_rate() {
        // A true rate of a half shows as 0.4, and 0.6 sqrt(0.25 / 0.24) = 0.612.
        assert!((reliability(&group(100, 250), RATES) - 0.612).abs() < 0.01);
        assert_eq!(reliability(&group(1, 8), [0.0; 2]), 1.0);
    }

    #[test]
    fn a_group_that_noise_alone_explains_counts_for_less() {
        let [hard, middling, easy] = [3, 13, 23].map(|passed| reliability(&group(passed, 32), RATES));
        assert!(hard < 0.6 * middling && easy < 0.6 * middling, "{hard} {middling} {easy}");
    }

    #[test]
    fn the_affine_corrections_are_unbiased_and_standardisation_cancels_them() {
        let [p, n] = RATES;
        let backward = |reward: f64| (reward - p) / (1.0 - p - n);
        let forward = |reward: f64| if reward == 1.0 { n } else { n - 1.0 };
        let expected =
            |rule: &dyn Fn(f64) -> f64| [p, 1.0 - n].map(|chance| chance * rule(1.0) + (1.0 - chance) * rule(0.0));
        let [wrong, right] = expected(&backward);
        assert!(wrong.abs() < 1e-12 && (right - 1.0).abs() < 1e-12);
        let [wrong, right] = expected(&forward);
        assert!((right - wrong - (1.0 - p - n)).abs() < 1e-12 && right.abs() < 1e-12);

        let loss = super::super::loss::Loss { variant: super::super::loss::Variant::Grpo, kl_coef: 0.0, max_tokens: 1 };
        let first = |rule: &dyn Fn(f64) -> f64| {
            loss.advantages(&group(1, 4).into_iter().map(rule).collect::<Vec<_>>(), &[1; 4])[0]
        };
        assert!((first(&backward) - 1.5).abs() < 1e-3 && (first(&forward) - 1.5).abs() < 1e-3);
    }
}
