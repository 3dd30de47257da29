//! Results in words.

mod code;
pub mod conditions;
pub mod language;
pub mod logs;

use rlsmith::internal::base::text;
use rlsmith::internal::base::text::counted;
use rlsmith::internal::control::{Behaviour, Comparison, EnvCheck, Pace, Score, Standing};
use rlsmith::internal::external::Tuned;
use rlsmith::internal::learn::settings::{Range, Setting};
use rlsmith::internal::learn::{Algorithm, Config, setting_names, uses_of};
use rlsmith::{Estimate, Outcome};

fn table<'a>(rows: impl IntoIterator<Item = (&'a str, String)>) -> String {
    rows.into_iter().map(|(label, value)| format!("  {label:<17} {value}\n")).collect()
}

fn tokens_spent(tokens: Option<u64>) -> Option<(&'static str, String)> {
    Some(("language model", format!("{} tokens", text::count(tokens?))))
}

pub fn estimate(estimate: &Estimate) -> String {
    let [mean, low, high] = estimate.in_digits();
    format!("{mean}  (95% interval {low} to {high}, {})", counted(estimate.episodes, "episode"))
}

/// A traceback is left to the JSON and the report, apart from its last line.
fn bear_in_mind(warnings: &[String]) -> String {
    let shortened = |warning: &String| match warning.split_once('\n') {
        Some((first, rest)) => format!("  - {first} ({})\n", rest.lines().next_back().unwrap_or_default().trim()),
        None => format!("  - {warning}\n"),
    };
    let listed: String = warnings.iter().map(shortened).collect();
    if listed.is_empty() { listed } else { format!("\nBear in mind\n{listed}") }
}

fn standing(standing: &Standing) -> Vec<(&'static str, String)> {
    let estimates = [("your controller", standing.baseline), ("gain over it", standing.gain)];
    let estimates = estimates.into_iter().filter_map(|(label, own)| Some((label, estimate(&own?))));
    estimates.chain(standing.limits_in_words()).collect()
}

pub fn behaviour(score: &Score) -> String {
    let rows = standing(&score.standing).into_iter().chain(score.behaviour.in_words());
    (table(rows) + &bear_in_mind(&score.warnings)).trim_end().into()
}

pub fn outcome(outcome: &Outcome) -> String {
    let details = &outcome.details;
    let run = text::quoted_path(&outcome.run);
    let config =
        Algorithm::parse(&outcome.algorithm).and_then(|algorithm| Config::new(algorithm).with(&outcome.config));
    let mut changes = config.map_or(outcome.config.clone(), |config| config.changes());
    let formula = changes.shift_remove("reward");
    let changes: Vec<String> = changes.iter().map(|(name, value)| text::assignment(name, value)).collect();
    let acting = if details.samples { ", sampling its actions" } else { "" };
    let mut rows = vec![
        ("test score", estimate(&outcome.test)),
        ("random play", estimate(&outcome.random)),
        ("algorithm", format!("{}, trained for {} steps{acting}", outcome.algorithm, text::count(details.train_steps))),
        (
            "settings",
            if changes.is_empty() {
                "the defaults".into()
            } else {
                format!("{}; the rest at their defaults", changes.join(" "))
            },
        ),
    ];
    rows.splice(2..2, details.behaviour.iter().flat_map(Behaviour::in_words));
    rows.splice(1..1, standing(&details.standing));
    rows.splice(1..1, details.opponent.iter().map(|own| ("played against", format!("{own}, from each side in turn"))));
    rows.extend(formula.map(|formula| ("reward", text::plain(&formula).replace('\n', &format!("\n{:20}", "")))));
    rows.extend(tokens_spent(details.llm_tokens));
    rows.extend((!details.farmed_trials.is_empty()).then(|| {
        let own = if details.farmed_trials.contains(&details.best_trial) { ", this one among them" } else { "" };
        (
            "farming",
            format!(
                "in {}{own}, the reward rose and the score did not; see the report",
                counted(details.farmed_trials.len(), "trial")
            ),
        )
    }));
    rows.extend((!details.schedule.is_empty()).then(|| {
        ("schedule", format!("{} along the way, listed in result.json", counted(details.schedule.len(), "change")))
    }));
    let evolved: Vec<String> = details.evolved.iter().map(|(name, value)| text::assignment(name, value)).collect();
    rows.extend((!evolved.is_empty()).then(|| ("evolved to", evolved.join(" "))));
    match details.train_secs {
        Some(secs) => {
            rows.push(("speed", format!("{} steps a second", text::count((outcome.env_steps as f64 / secs) as u64))))
        }
        None => {
            let scores: Vec<String> = outcome.seed_scores.iter().map(|&score| text::score(score)).collect();
            rows.push((
                "across seeds",
                match scores.len() {
                    0 | 1 => "these settings were trained this long only once, so another seed may do worse".into(),
                    seeds => format!("on {seeds} training seeds these settings validated at {}", scores.join(", ")),
                },
            ));
            let failed = if details.failed_trials > 0 {
                format!(" ({} gave no policy)", details.failed_trials)
            } else {
                String::new()
            };
            let steps = text::count(outcome.env_steps);
            let secs = text::secs(outcome.wall_secs);
            rows.push(("search", format!("{}{failed}, {steps} steps, {secs}", counted(outcome.trials, "trial"))));
        }
    }

    let extend = text::longer_search(&outcome.run, outcome.wall_secs);
    let lead = details.lead();
    let verdict = match (outcome.learned || lead.is_some(), outcome.still_rising, details.train_secs) {
        (true, false, _) | (true, true, Some(_)) => String::new(),
        (true, true, None) => format!("\nScores were still rising at the end, so more time should help: {extend}\n"),
        (false, ..) if details.too_few_episodes => format!(
            "\nThere were too few episodes to tell whether anything was learned. Test it on more: \
             rlsmith eval {run} --episodes {}\n",
            (10 * outcome.test.episodes).max(100)
        ),
        (false, _, Some(_)) => "\nNothing was learned: the policy is not clearly better than random play. Train \
             for longer, or let `rlsmith fit` choose the settings.\n"
            .into(),
        (false, _, None) => format!(
            "\nNothing was learned: the policy is not clearly better than random play. Check that the \
             observation shows what the task needs and that the reward marks progress (`--design-reward search` \
             looks for one that does), or search for longer: {extend}\n"
        ),
    };
    let mut next = vec![
        ("read the report", text::quoted_path(&outcome.run.join("report.html"))),
        ("use it", format!("policy = rlsmith.load({})", serde_json::json!(outcome.run))),
    ];
    next.push(("export it", format!("rlsmith export {run} --format onnx --out policy.onnx")));
    if let Some(command) = &details.retrain {
        next.push(("score it again", format!("rlsmith eval {run} --episodes 1000")));
        next.extend(details.train_secs.is_none().then(|| ("retrain it", command.clone())));
    }
    let is_new = |warning: &&String| lead.as_ref().is_none_or(|lead| !lead.text.contains(*warning));
    let warnings = bear_in_mind(&outcome.warnings.iter().filter(is_new).cloned().collect::<Vec<_>>());
    let lead = lead.map_or(String::new(), |lead| format!("{}.\n{}\n\n", lead.headline, lead.text));
    let heading = format!("{lead}Mean {} on unseen seeds of {}", details.metric, details.env);
    let rules = details
        .rules
        .as_ref()
        .map_or(String::new(), |rules| format!("\nThe test score is that of these rules:\n\n{rules}\n"));
    format!("{heading}\n{}{rules}{verdict}{warnings}\nSaved in {run}\n{}", table(rows), table(next).trim_end())
}

pub fn tuned(tuned: &Tuned) -> String {
    if let Some(edited) = &tuned.edited {
        return code::outcome(tuned, edited);
    }
    let listed =
        |scores: &[f64]| scores.iter().take(20).map(|&score| text::score(score)).collect::<Vec<_>>().join(", ");
    let path = |name: &str| text::quoted_path(&tuned.run.join(name));
    let failed = if tuned.failed_trials > 0 { format!(" ({} failed)", tuned.failed_trials) } else { String::new() };
    let rows = [
        ("test score", estimate(&tuned.test).replace("episodes", "seeds")),
        ("on each seed", listed(&tuned.test_scores)),
        ("in the search", listed(&tuned.seed_scores)),
        (
            "settings",
            tuned.config.iter().map(|(name, value)| text::assignment(name, value)).collect::<Vec<_>>().join(" "),
        ),
        ("search", format!("{}{failed}, {}", counted(tuned.trials, "trial"), text::secs(tuned.wall_secs))),
    ];
    let next = [
        ("read the report", Some(path("report.html"))),
        ("its saved files", tuned.test_trials.first().map(|trial| path(&format!("trials/{trial}")))),
        ("retrain it", tuned.retrain.clone()),
    ];
    let next = table(next.into_iter().filter_map(|(label, value)| Some((label, value?))));
    let run = text::quoted_path(&tuned.run);
    let warnings = bear_in_mind(&tuned.warnings);
    format!(
        "Mean score of {} on unseen seeds\n{}{warnings}\nSaved in {run}\n{}",
        tuned.study,
        table(rows),
        next.trim_end()
    )
}

pub fn env_check(name: &str, check: &EnvCheck, pace: &Pace, comparisons: &[Comparison]) -> String {
    let EnvCheck { spaces, episode_steps: (shortest, longest), reward_range: (low, high), .. } = check;
    let batch = check.facts.fixed_instances.map_or(String::new(), |instances| format!(", in batches of {instances}"));
    let share = pace.simulator_share.map(|share| format!("; {:.0}% of the time of training with PPO", 100.0 * share));
    let share = share.unwrap_or_default();
    let rows = [
        ("observations", spaces.observation.to_string()),
        ("actions", format!("{}{}", spaces.action, if spaces.masked { ", with a mask" } else { "" })),
        ("speed", format!("{} steps a second{batch}{share}", text::count((1.0 / check.step_secs).round() as u64))),
        ("repeatable", if check.repeatable { "yes" } else { "no" }.into()),
        ("episode lengths", format!("{shortest} to {longest} steps, {:.0} on average", check.mean_episode_steps)),
        ("rewards", format!("{} to {} a step", text::score(*low), text::score(*high))),
        ("random play", estimate(&check.random)),
        ("algorithms", check.algorithms().iter().map(|algorithm| algorithm.name()).collect::<Vec<_>>().join(", ")),
    ];
    let baseline = check.baseline.map(|baseline| ("your controller", estimate(&baseline.score)));
    let mut text = format!(
        "{name}\n{}\n",
        table(
            rows.into_iter().chain(spaces.agents.as_ref().map(|agents| ("agents", agents.to_string()))).chain(baseline)
        )
    );
    text += &if check.problems.is_empty() {
        "No problems found.\n".into()
    } else {
        format!("{}:\n", counted(check.problems.len(), "problem"))
    };
    text.extend(check.problems.iter().map(|problem| format!("  - {problem}\n")));
    text.extend(pace.advice.iter().map(|advice| format!("{advice}.\n")));
    if !comparisons.is_empty() {
        let verdict = |agrees| match agrees {
            Some(true) => "agree",
            Some(false) => "DIFFER",
            None => "skipped",
        };
        text += "\nAgainst the original\n";
        text += &table(comparisons.iter().map(|row| (row.aspect, format!("{:<9}{}", verdict(row.agrees), row.detail))));
    }
    text.trim_end().into()
}

pub fn settings(only: Option<Algorithm>) -> String {
    let mut text = String::new();
    for uses in setting_names().into_iter().filter_map(|name| uses_of(name).ok()) {
        // Algorithms that have it alike share a line.
        let mut lines: Vec<(Vec<Algorithm>, String)> = Vec::new();
        for &(algorithm, setting) in &uses {
            let described = describe(setting);
            match lines.iter_mut().find(|line| line.1 == described) {
                Some(line) => line.0.push(algorithm),
                None => lines.push((vec![algorithm], described)),
            }
        }
        lines.retain(|(algorithms, _)| only.is_none_or(|only| algorithms.contains(&only)));
        if !lines.is_empty() {
            text += &format!("{}\n    {}\n", uses[0].1.name, uses[0].1.help);
        }
        for (algorithms, described) in lines {
            let names: Vec<_> = algorithms.iter().map(|algorithm| algorithm.name()).collect();
            text += &format!("    {}: {described}\n", names.join(", "));
        }
    }
    text.trim_end().into()
}

fn describe(setting: &Setting) -> String {
    let searched = match setting.search {
        Range::Fixed => String::new(),
        Range::Linear(low, high) | Range::Log(low, high) | Range::NearOne(low, high) => {
            format!("; searched from {low} to {high}")
        }
        Range::Ordered(choices) | Range::Unordered(choices) => format!("; searched in {}", choices.replace('"', "")),
    };
    let default = Some(setting.default.trim_matches('"')).filter(|default| !default.is_empty()).unwrap_or("none");
    format!("{}; default {default}{searched}", setting.kind)
}
