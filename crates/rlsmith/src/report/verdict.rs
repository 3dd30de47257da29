//! Whether to trust a run's result and what to do next, in plain words.

use rlsmith_base::text;
use rlsmith_base::text::{counted, score};
use rlsmith_search::statistics::Estimate;
use serde::Serialize;

use super::stored::{Findings, Run};
use crate::request::Goal;

/// Fewer test episodes than this may miss a rare failure altogether.
const FEW_EPISODES: usize = 30;

#[derive(Serialize)]
pub(super) struct Verdict {
    /// good, doubtful, bad or open.
    tone: &'static str,
    pub headline: String,
    summary: String,
    figures: Vec<Figure>,
    cautions: Vec<String>,
    next: Vec<Step>,
    rules: Option<String>,
}

#[derive(Serialize)]
struct Figure {
    label: &'static str,
    value: String,
    note: String,
}

#[derive(Serialize)]
struct Step {
    advice: String,
    command: Option<String>,
}

fn figure(label: &'static str, estimate: &Estimate, unit: &str) -> Figure {
    let (low, high, count) = (score(estimate.ci_low), score(estimate.ci_high), counted(estimate.episodes, unit));
    Figure { label, value: score(estimate.mean), note: format!("95% interval {low} to {high}, {count}") }
}

impl Verdict {
    fn new(tone: &'static str, headline: &str, summary: String) -> Self {
        Self { tone, headline: headline.into(), summary, figures: vec![], cautions: vec![], next: vec![], rules: None }
    }

    fn advise(&mut self, advice: &str, command: Option<String>) {
        self.next.push(Step { advice: advice.into(), command });
    }
}

pub(super) fn of(run: &Run) -> Verdict {
    let mut verdict = match &run.result {
        Some(result) if run.study().is_some() => tuned(run, result),
        Some(result) => finished(run, result),
        None => unfinished(run),
    };
    let farming = run.leader().and_then(|trial| super::rewards::farming(run, trial));
    verdict.cautions.extend(farming.map(|farming| format!("The best trial's reward may be farmed: {farming}.")));
    if run.failed() > 0 && run.leader().is_some() {
        let (failed, all) = (run.failed(), counted(run.trials.len(), "trial"));
        verdict.cautions.push(format!("{failed} of {all} failed; the causes are under Failures."));
    }
    verdict.cautions.extend(
        run.result
            .iter()
            .flat_map(|result| &result.warnings)
            .take(8)
            .map(|warning| format!("Warning: {}", warning.lines().next().unwrap_or_default())),
    );
    verdict
}

fn unfinished(run: &Run) -> Verdict {
    let resume = Some(format!("rlsmith resume {}", run.shell_word()));
    let leader = run.leader().and_then(|trial| trial.best?.score);
    if leader.is_none() && run.failed() > 0 && run.trials.iter().all(|trial| trial.stint.is_none()) {
        let summary = format!("{} failed, and none gave a result.", counted(run.failed(), "trial"));
        let mut verdict = Verdict::new("bad", "Every trial failed", summary);
        verdict.advise("Mend the cause that is listed first under Failures, and start a new run.", None);
        return verdict;
    }
    let summary = "It is still going on, or was stopped. There is no test score until it ends, and the best validation \
                   score flatters, because it was picked for being the highest.";
    let mut verdict = Verdict::new("open", "This run has not finished", summary.into());
    verdict.figures.extend(leader.map(|best| Figure {
        label: "Best validation score",
        value: score(best.mean),
        note: format!("among {}", counted(run.trials.len(), "trial")),
    }));
    verdict.figures.extend(run.random().map(|random| figure("Random play", &random, "episode")));
    verdict.advise("If it has stopped, go on from where it was:", resume);
    verdict
}

fn finished(run: &Run, result: &Findings) -> Verdict {
    let (folder, is_search) = (run.shell_word(), !matches!(run.manifest.request.goal, Goal::Train(_)));
    let extend = is_search.then(|| longer_search(run, result));
    let random = result.random.unwrap_or(result.test);
    let summary = format!(
        "On episodes that played no part in training or choosing it, its mean {} is {}, where random play gets {}.",
        run.metric(),
        score(result.test.mean),
        score(random.mean)
    );
    let mut verdict = if result.learned == Some(true) {
        let cautions = doubts(run, result, &random);
        let mut verdict = match cautions.is_empty() {
            true => Verdict::new("good", "The policy clearly beats random play", summary),
            false => Verdict::new("doubtful", "The policy beats random play, with reservations", summary),
        };
        verdict.cautions = cautions;
        match (result.still_rising, &extend) {
            (true, Some(_)) => verdict.advise("Scores were still rising, so more time should help:", extend),
            _ => verdict
                .advise("Whether this score is good enough is for you to judge: the task's best is not known.", None),
        }
        if !run.manifest.request.env.is_object {
            let shaken = format!("rlsmith eval {folder} --observation-noise 0.1 --action-delay 1");
            verdict.advise("See how it copes with noisy sensors and late actions:", Some(shaken));
        }
        verdict.advise("Export it:", Some(format!("rlsmith export {folder} --format onnx --out policy.onnx")));
        verdict
    } else {
        let mut verdict = Verdict::new("bad", "Nothing was learned", format!("Do not use this policy. {summary}"));
        verdict.advise(
            "Check that the observation shows what the task needs, and that the reward marks progress. \
             With --design-reward search, fit looks for a reward that does.",
            None,
        );
        match extend {
            Some(_) => verdict.advise("If both do, search for longer:", extend),
            None => verdict.advise("If both do, train for longer, or let `rlsmith fit` choose the settings.", None),
        }
        verdict
    };
    verdict.figures = vec![
        figure("Test score", &result.test, "episode"),
        figure("Random play", &random, "episode"),
        spent(run, result),
    ];
    verdict.rules = result.rules.clone();
    verdict
}

fn longer_search(run: &Run, result: &Findings) -> String {
    format!("rlsmith resume {} --budget {}", run.shell_word(), text::secs((2.0 * result.wall_secs).max(30.0)))
}

fn tuned(run: &Run, result: &Findings) -> Verdict {
    let (test, seeds) = (&result.test, counted(result.test.episodes, "seed"));
    let summary = format!(
        "Trained again on {seeds} that played no part in choosing them, they score {} on average.",
        score(test.mean)
    );
    let mut verdict = Verdict::new("good", "The best settings were confirmed on unseen seeds", summary);
    verdict.figures.push(figure("Test score", test, "seed"));
    let seen = rlsmith_search::statistics::mean(&result.seed_scores);
    if run.sign() * seen > (run.sign() * test.ci_low).max(run.sign() * test.ci_high) {
        (verdict.tone, verdict.headline) = ("doubtful", "The best settings did less well on unseen seeds".into());
        verdict
            .cautions
            .push(format!("In the search they scored {}, which was partly luck. Trust the test.", score(seen)));
    }
    let start = run.trials.first().and_then(|first| first.score());
    verdict.figures.extend(start.map(|start| Figure {
        label: "The starting settings",
        value: score(start),
        note: "on one seed".into(),
    }));
    verdict.figures.push(spent(run, result));
    verdict.advise("What the trainer saved in each test is in that trial's folder, under trials/ in the run.", None);
    verdict.advise(
        "If the best score was still rising below, search for longer.",
        Some(longer_search(run, result)).filter(|_| !run.manifest.request.env.is_object),
    );
    verdict
}

fn spent(run: &Run, result: &Findings) -> Figure {
    let steps = if result.env_steps > 0 { format!("{} steps ", text::count(result.env_steps)) } else { String::new() };
    let note = format!("{steps}in {}", text::secs(result.wall_secs));
    Figure {
        label: "Spent",
        value: counted(run.trials.iter().filter(|trial| trial.test_round.is_none()).count(), "trial"),
        note,
    }
}

fn doubts(run: &Run, result: &Findings, random: &Estimate) -> Vec<String> {
    let (mut doubts, lead) = (Vec::new(), result.test.mean - random.mean);
    if result.test.episodes < FEW_EPISODES {
        doubts.push(format!(
            "The test had only {}, so a rare failure may have gone unseen.",
            counted(result.test.episodes, "episode")
        ));
    }
    let validation = run.leader().and_then(|trial| trial.best?.score);
    if let Some(seen) =
        validation.filter(|seen| seen.clearly_above(&result.test) && seen.mean - result.test.mean > 0.1 * lead)
    {
        doubts.push(format!("It validated at {}, well above its test score. Trust the test.", score(seen.mean)));
    }
    if let Some(worst) = result.seed_scores.iter().copied().find(|seed| seed - random.mean < 0.5 * lead) {
        doubts.push(format!(
            "On another training seed these settings reached only {}. The score above holds for this policy, \
             but training again may not repeat it.",
            score(worst)
        ));
    }
    doubts
}
