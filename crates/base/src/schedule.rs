//! DUMP (Wang et al., 2025): what to practise next, among a simulator's levels or a language task's sources.

/// For scores from 0 to 1.
const TEMPERATURE: f64 = 0.1;
/// The share of draws that are made as if there were no schedule.
pub const UNIFORM_SHARE: f64 = 0.2;

pub struct Subject {
    /// What it gets without a schedule.
    pub share: f64,
    /// Its recent mean absolute advantage.
    pub score: f64,
    pub visits: u64,
}

/// A softmax over the scores plus an upper confidence bound. `visits` counts those of all subjects.
pub fn weights(subjects: &[Subject], visits: u64) -> Vec<f64> {
    let total = (visits as f64 + 1.0).ln();
    let bound = |subject: &Subject| subject.score + (2.0 * total / (subject.visits as f64 + 1.0)).sqrt();
    let highest = subjects.iter().map(bound).fold(0.0, f64::max);
    subjects.iter().map(|subject| subject.share * ((bound(subject) - highest) / TEMPERATURE).exp()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weights_match_hand_computed_ones() {
        // The bounds are 0.5 + sqrt(2 ln 100 / 80) = 0.8393 and 0 + sqrt(2 ln 100 / 21) = 0.6623.
        let subjects =
            [Subject { share: 0.5, score: 0.5, visits: 79 }, Subject { share: 0.25, score: 0.0, visits: 20 }];
        let found = weights(&subjects, 99);
        assert!(found[0] == 0.5 && (found[1] - 0.25 * 0.1702).abs() < 1e-4, "{found:?}");
    }
}
