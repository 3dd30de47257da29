//! Whether to trust a run's result. The result and the report both take their verdict from here.

use rlsmith_base::text::{counted, percent, score};
use rlsmith_search::statistics::{Estimate, mean};
use serde::Deserialize;

use crate::trial::{Detail, Direction, Trial, TrialStatus};

/// Fewer test episodes than this may miss a rare failure altogether.
const FEW_EPISODES: usize = 30;
/// Two trainings can agree by chance, and their interval is then far too narrow.
const FEWEST_CONFIRMING_SEEDS: usize = 3;

#[derive(Clone, Debug, Deserialize)]
pub struct Evidence {
    pub best_trial: usize,
    /// Over episodes where there is a baseline, and otherwise over trainings.
    #[serde(alias = "estimated_value", alias = "agreement")]
    pub test: Estimate,
    /// The score of random play on the same test.
    pub random: Option<Estimate>,
    /// That of what the user has today, and the paired difference from it.
    pub baseline: Option<Estimate>,
    pub gain: Option<Estimate>,
    /// Whether `test` is only an estimate from logs.
    #[serde(default)]
    pub untested: bool,
    /// What the winner's settings scored in the search, on each of their seeds.
    pub seed_scores: Vec<f64>,
}

impl Evidence {
    pub(crate) fn new(best_trial: usize, test: Estimate) -> Self {
        Self { best_trial, test, random: None, baseline: None, gain: None, untested: false, seed_scores: Vec::new() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Conclusion {
    /// The artifact is clearly better than the baseline.
    Better,
    /// The test rules out any gain that would matter.
    NotBetter,
    /// Only for a paired gain.
    Worse,
    /// The test was too thin to tell it from the baseline.
    TooClose,
    /// Trained again, the settings clearly kept at least half of their lead.
    Confirmed,
    /// They were not confirmed, and clearly did worse than in the search.
    FellShort,
    /// The test was too thin to tell.
    Unconfirmed,
    /// There was nothing to test it on.
    Untested,
}

#[derive(Clone, Debug)]
pub struct Verdict {
    pub conclusion: Conclusion,
    pub doubts: Vec<String>,
    /// The conclusion, unless that is from a paired gain.
    pub against_random: Option<Conclusion>,
}

impl Conclusion {
    pub fn of_gain(gain: &Estimate, direction: Direction) -> Self {
        let ends = [gain.ci_low, gain.ci_high].map(|end| direction.sign() * end);
        if ends.iter().all(|&end| end > 0.0) {
            Self::Better
        } else if ends.iter().all(|&end| end < 0.0) {
            Self::Worse
        } else {
            Self::TooClose
        }
    }
}

impl Verdict {
    fn new(conclusion: Conclusion, doubts: Vec<String>) -> Self {
        Self { conclusion, doubts, against_random: None }
    }

    pub(crate) fn of<D: Detail>(evidence: &Evidence, trials: &[Trial<D>], direction: Direction, round: u64) -> Self {
        let paired = evidence.gain.map(|gain| Conclusion::of_gain(&gain, direction));
        if let Some(random) = &evidence.random {
            let validation = trials.get(evidence.best_trial).and_then(|trial| trial.best?.score);
            let verdict = against_baseline(evidence, random, validation, direction);
            let against_random = Some(verdict.conclusion);
            return Self { conclusion: paired.unwrap_or(verdict.conclusion), against_random, ..verdict };
        }
        if let Some(conclusion) = paired.or(evidence.untested.then_some(Conclusion::Untested)) {
            return Self::new(conclusion, Vec::new());
        }
        let failed = trials.iter().filter(|trial| trial.test_round == Some(round) && trial.has_failed_by_fault());
        against_search(evidence, median_score(trials), failed.count(), direction)
    }

    /// good, doubtful or bad.
    pub(crate) fn tone(&self) -> &'static str {
        match self.conclusion {
            Conclusion::Better if self.doubts.is_empty() => "good",
            Conclusion::Confirmed => "good",
            Conclusion::NotBetter | Conclusion::Worse => "bad",
            _ => "doubtful",
        }
    }
}

fn is_clearly_better(one: &Estimate, other: &Estimate, direction: Direction) -> bool {
    if direction == Direction::Maximise { one.clearly_above(other) } else { other.clearly_above(one) }
}

/// Whether the intervals leave room for a gain of a third of the episodes' deviation, or for any gain where rare losses
/// make that deviation a poor measure.
fn may_hide_a_gain(test: &Estimate, baseline: &Estimate, direction: Direction) -> bool {
    let margins = |own: &Estimate| {
        let [below, above] = [own.mean - own.ci_low, own.ci_high - own.mean];
        if direction == Direction::Maximise { [below, above] } else { [above, below] }
    };
    let [own, other] = [test, baseline].map(margins);
    let most = direction.sign() * (test.mean - baseline.mean) + own[1].hypot(other[0]);
    let deviation = (other[0] + other[1]) / 4.0 * (baseline.episodes as f64).sqrt();
    let has_rare_losses = [own, other].iter().any(|[worse, better]| *worse > 1.1 * better);
    most > if has_rare_losses { 0.0 } else { deviation / 3.0 }
}

pub(crate) fn failures_warning<D: Detail>(trials: &[Trial<D>]) -> Option<String> {
    let failed = trials.iter().filter(|trial| trial.has_failed_by_fault()).count();
    let all = counted(trials.len(), "trial");
    (failed > 0).then(|| format!("{failed} of {all} failed; the causes are under Failures in the report."))
}

fn against_baseline(
    evidence: &Evidence,
    baseline: &Estimate,
    validation: Option<Estimate>,
    direction: Direction,
) -> Verdict {
    let test = &evidence.test;
    let mut doubts = Vec::new();
    if !is_clearly_better(test, baseline, direction) {
        let is_open = may_hide_a_gain(test, baseline, direction);
        if is_open && test.episodes < FEW_EPISODES {
            doubts.push(format!(
                "The test's {} are too few to tell whether it is any better.",
                counted(test.episodes, "episode")
            ));
        }
        return Verdict::new(if is_open { Conclusion::TooClose } else { Conclusion::NotBetter }, doubts);
    }
    let lead_of = |score: f64| direction.sign() * (score - baseline.mean);
    let lead = lead_of(test.mean);
    if (2..FEW_EPISODES).contains(&test.episodes) {
        doubts.push(format!(
            "The test had only {}, so it could have missed a failure that happens in {} of them.",
            counted(test.episodes, "episode"),
            percent(test.missable_rate())
        ));
    }
    if let Some(seen) = validation
        && is_clearly_better(&seen, test, direction)
        && lead_of(seen.mean) > 1.1 * lead
    {
        doubts.push(format!("It validated at {}, well above its test score. Trust the test.", score(seen.mean)));
    }
    // A baseline that is very far below makes every seed's lead look alike, so the score's own size counts too.
    let own = validation.map_or(test.mean, |seen| seen.mean);
    let noise = validation.map_or(0.0, |seen| (seen.ci_high - seen.ci_low) / 2.0);
    let tolerance = (0.25 * own.abs()).max(0.005 * lead).max(noise);
    let weakest = evidence.seed_scores.iter().copied().min_by(|a, b| lead_of(*a).total_cmp(&lead_of(*b)));
    if let Some(weak) = weakest.filter(|&weak| lead_of(weak) < (0.5 * lead).max(lead_of(own) - tolerance)) {
        doubts.push(format!(
            "On another training seed these settings reached only {}. The score above holds for this policy, \
             but training again may not repeat it.",
            score(weak)
        ));
    }
    Verdict::new(Conclusion::Better, doubts)
}

/// Of the settings that the search trained to the end.
fn median_score<D: Detail>(trials: &[Trial<D>]) -> Option<f64> {
    let whole = trials.iter().filter(|trial| matches!(trial.status, TrialStatus::Finished) && !trial.is_repeat());
    rlsmith_search::statistics::median(whole.filter_map(Trial::score).collect())
}

/// Confirmation rests on the worse end of the interval alone, so that thinner evidence can never bring it.
fn against_search(evidence: &Evidence, typical: Option<f64>, failed: usize, direction: Direction) -> Verdict {
    let test = &evidence.test;
    let sign = direction.sign();
    let seen = mean(&evidence.seed_scores);
    let lead = typical.map_or(0.0, |typical| sign * (seen - typical)).max(0.0);
    let worse_end = (sign * test.ci_low).min(sign * test.ci_high);
    let better_end = (sign * test.ci_low).max(sign * test.ci_high);
    // The mean of equal scores may differ from them by rounding.
    let rounding = 1e-9 * seen.abs();
    let keeps_lead = worse_end >= sign * seen - 0.5 * lead - rounding;
    let was_lucky = better_end < sign * seen - rounding;

    let mut doubts = Vec::new();
    if was_lucky {
        doubts.push(format!("In the search they scored {}, which was partly luck. Trust the test.", score(seen)));
    } else if !keeps_lead {
        doubts.push(format!(
            "In the search they scored {}, and the test's interval is too wide to tell how much of that holds. \
             Raise test_seeds to narrow it.",
            score(seen)
        ));
    }
    if test.episodes < FEWEST_CONFIRMING_SEEDS {
        doubts.push(format!("The test had only {}, which may agree by chance.", counted(test.episodes, "training")));
    }
    if failed > 0 {
        doubts.push(format!("The score leaves out {} on unseen seeds that failed.", counted(failed, "training")));
    }
    let conclusion = if keeps_lead && test.episodes >= FEWEST_CONFIRMING_SEEDS && failed == 0 {
        Conclusion::Confirmed
    } else if was_lucky {
        Conclusion::FellShort
    } else {
        Conclusion::Unconfirmed
    };
    Verdict::new(conclusion, doubts)
}

#[cfg(test)]
mod tests {
    use super::Conclusion::*;
    use super::*;

    /// The winner scored 100 in the search, and the median trial 60. Lower is better for the mirrored case.
    fn retrained(scores: &[f64], failed: usize) -> Conclusion {
        let [maximised, minimised] = [Direction::Maximise, Direction::Minimise].map(|direction| {
            let sign = direction.sign();
            let test = Estimate::of(&scores.iter().map(|score| sign * score).collect::<Vec<_>>());
            let evidence = Evidence { seed_scores: vec![sign * 100.0], ..Evidence::new(0, test) };
            against_search(&evidence, Some(sign * 60.0), failed, direction).conclusion
        });
        assert_eq!(maximised, minimised);
        maximised
    }

    #[test]
    fn settings_are_confirmed_only_by_enough_trainings_that_keep_half_the_lead() {
        assert_eq!(retrained(&[98.0, 100.0, 102.0], 0), Confirmed);
        assert_eq!(retrained(&[89.0, 90.0, 91.0], 0), Confirmed);
        assert_eq!(retrained(&[69.0, 70.0, 71.0], 0), FellShort);
        assert_eq!(retrained(&[40.0, 70.0, 100.0], 0), Unconfirmed);
        assert_eq!(retrained(&[100.0, 100.0], 0), Unconfirmed);
        assert_eq!(retrained(&[98.0, 100.0, 102.0], 1), Unconfirmed);
    }

    #[test]
    fn a_gain_counts_only_if_its_whole_interval_is_on_one_side() {
        let judge = |wins: usize, losses: usize| {
            let after: Vec<f64> = (0..100).map(|row| f64::from(row < wins)).collect();
            let before: Vec<f64> = (0..100).map(|row| f64::from(row >= 100 - losses)).collect();
            Conclusion::of_gain(&Estimate::of_gain(&after, &before), Direction::Maximise)
        };
        assert_eq!([judge(0, 0), judge(3, 0), judge(30, 22)], [TooClose; 3]);
        assert_eq!([judge(8, 0), judge(40, 15), judge(15, 40)], [Better, Better, Worse]);
    }

    #[test]
    fn thinner_evidence_never_brings_a_confirmation() {
        for centre in (50..130).step_by(5).map(f64::from) {
            let by_spread = [0.1, 1.0, 3.0, 10.0, 30.0, 100.0]
                .map(|spread| retrained(&[centre - spread, centre, centre + spread], 0) == Confirmed);
            let by_count = [32, 16, 8, 4, 2, 1]
                .map(|pairs| retrained(&[centre - 10.0, centre + 10.0].repeat(pairs), 0) == Confirmed);
            for confirmed in [by_spread, by_count] {
                assert!(
                    confirmed.is_sorted_by(|thick, thin| thick >= thin) && !confirmed[5],
                    "{centre}: {confirmed:?}"
                );
            }
        }
    }

    #[test]
    fn an_artifact_is_held_against_the_baseline_and_each_weakness_is_named() {
        let around = |centre: f64, pairs| Estimate::of(&[centre - 5.0, centre + 5.0].repeat(pairs));
        let judge = |test, validation, seed_scores: &[f64]| {
            let baseline = around(10.0, 50);
            let evidence = Evidence { seed_scores: seed_scores.into(), ..Evidence::new(0, test) };
            let verdict = against_baseline(&evidence, &baseline, Some(validation), Direction::Maximise);
            (verdict.tone(), verdict.doubts.concat())
        };
        let sound = around(50.0, 50);
        assert_eq!(judge(sound, sound, &[50.0, 41.0]), ("good", String::new()));
        assert_eq!(judge(around(10.0, 50), sound, &[]).0, "bad");
        for ((tone, doubts), words) in [
            (
                judge(around(50.0, 5), sound, &[]),
                "only 10 episodes, so it could have missed a failure that happens in 26%",
            ),
            (judge(around(13.0, 3), sound, &[]), "too few to tell"),
            (judge(sound, around(55.0, 50), &[]), "validated at 55"),
            (judge(sound, sound, &[50.0, 29.0]), "reached only 29"),
        ] {
            assert!(tone == "doubtful" && doubts.contains(words), "{doubts}");
        }
    }

    #[test]
    fn seeds_that_disagree_are_named_however_bad_the_baseline_is() {
        let [test, baseline] = [910.0, -30_426.0].map(|centre| Estimate::of(&[centre - 5.0, centre + 5.0].repeat(50)));
        let doubts = |seed_scores: &[f64]| {
            let evidence = Evidence { seed_scores: seed_scores.into(), ..Evidence::new(0, test) };
            against_baseline(&evidence, &baseline, Some(test), Direction::Maximise).doubts.concat()
        };
        assert!(doubts(&[910.0, 634.0, 919.0, 532.0, 252.0]).contains("reached only 252"));
        assert_eq!(doubts(&[910.0, 850.0]), "");
    }
}
