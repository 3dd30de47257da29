//! A Reward Report (Gilbert et al., 2022): what was optimised, what was measured, how, and with what limits.

use rlsmith_base::text::{counted, score};
use rlsmith_base::{Role, text};
use serde::Serialize;
use serde_json::{Map, Value};

use super::about;
use crate::check::EnvCheck;
use crate::detail::{StoredRun, formula_of};
use crate::outcome::Outcome;
use crate::request::Request;
use crate::spec::EnvSpec;

type Rows = Vec<(&'static str, String)>;

#[derive(Serialize)]
pub(super) struct Section {
    title: &'static str,
    rows: Rows,
}

pub(super) fn sections(
    request: &Request,
    check: &EnvCheck,
    run: &StoredRun,
    outcome: Option<&Outcome>,
) -> Vec<Section> {
    let env = &request.env;
    let given = &request.about;
    let mut owner: Rows =
        about::FIELDS.iter().filter_map(|(key, label)| Some((*label, about::text_of(given.get(*key)?)))).collect();
    if owner.is_empty() {
        owner.push((
            "Not given",
            "Owner, purpose and deployment can be added with: rlsmith report RUN --about FILE".into(),
        ));
    }
    let sections = [
        ("From the owner", owner),
        ("What was optimised", optimised(env, check, run)),
        ("What was measured", measured(env, check)),
        ("How it was evaluated", evaluated(env, outcome)),
        ("Known limits", limits(check, outcome)),
    ];
    sections.into_iter().map(|(title, rows)| Section { title, rows }).collect()
}

fn assignments(values: &Map<String, Value>) -> String {
    values.iter().map(|(key, value)| text::assignment(key, value)).collect::<Vec<_>>().join(", ")
}

fn optimised(env: &EnvSpec, check: &EnvCheck, run: &StoredRun) -> Rows {
    let (low, high) = check.reward_range;
    let range =
        if low == high { format!("always {}", score(low)) } else { format!("from {} to {}", score(low), score(high)) };
    let mut rows = vec![("Reward", format!("The environment's own: {range} a step in random play."))];
    let goal = &env.task.goal;
    if !goal.is_empty() {
        rows.insert(0, ("Goal", goal.clone()));
    }
    let Some(trial) = run.leader() else { return rows };
    rows.extend(formula_of(trial).map(|formula| ("Trained instead on", formula.into())));
    let setting = |name: &str| trial.candidate.values.get(name).unwrap_or(&Value::Null);
    if let Some(gamma) = setting("gamma").as_f64() {
        let horizon = setting("action_repeat").as_f64().unwrap_or(1.0) / (1.0 - gamma);
        let reach =
            if horizon.is_finite() { format!("about {horizon:.0} steps") } else { "any number of steps".into() };
        rows.push(("Horizon", format!("Discounted by {gamma} a decision, so rewards {reach} ahead still count.")));
    }
    if setting("rnd_coef").as_f64() > Some(0.0) {
        rows.push((
            "Bonus",
            "Training also paid for reaching unfamiliar observations. The score leaves that out.".into(),
        ));
    }
    let steps = text::count(trial.best.map_or(0, |best| best.train_steps));
    rows.push(("Learner", format!("{}, trained for {steps} steps in trial {}.", trial.candidate.algorithm, trial.id)));
    rows
}

fn measured(env: &EnvSpec, check: &EnvCheck) -> Rows {
    let score = match &env.metric {
        Some(metric) if env.bare_metric().is_some() => format!("The last value of {metric} in each episode."),
        Some(metric) => format!("{metric} over each episode's steps."),
        None => "The plain sum of the environment's rewards over an episode.".into(),
    };
    let arguments = if env.args.is_empty() { String::new() } else { format!(", with {}", assignments(&env.args)) };
    vec![
        ("Score", score),
        ("Environment", format!("{}{arguments}", env.label())),
        ("Observations", check.spaces.observation.to_string()),
        ("Actions", format!("{}{}", check.spaces.action, if check.spaces.masked { ", with a mask" } else { "" })),
        (
            "Episodes",
            format!(
                "{:.0} steps on average in random play, and cut off if they reach {}.",
                check.mean_episode_steps, check.episode_cap
            ),
        ),
    ]
}

fn evaluated(env: &EnvSpec, outcome: Option<&Outcome>) -> Rows {
    let mut rows = vec![(
        "Seeds",
        "Training, validation and test draw on three sets of seeds that do not \
         overlap. The search saw only the first two."
            .into(),
    )];
    for (label, role) in [("Validation differs by", Role::Validation), ("The test differs by", Role::Test)] {
        let changed: Map<_, _> =
            env.args_for(role).into_iter().filter(|(key, value)| env.args.get(key) != Some(value)).collect();
        rows.extend((!changed.is_empty()).then(|| (label, assignments(&changed))));
    }
    for (label, role) in [("Trained on", Role::Training), ("Validated on", Role::Validation), ("Tested on", Role::Test)]
    {
        rows.extend((!env.task.variations.is_empty()).then(|| (label, env.task.variation_names(role).join(", "))));
    }
    let ranges: Vec<String> = env.task.vary.iter().map(ToString::to_string).collect();
    rows.extend((!ranges.is_empty()).then(|| ("Arguments varied", ranges.join(", "))));
    rows.extend(env.baseline.as_ref().map(|baseline| ("Compared with", baseline.label())));
    rows.extend((!env.limits.is_empty()).then(|| ("Limits", env.limits.join(", "))));
    rows.push((
        "Test",
        outcome.map_or("Not yet played.".into(), |result| {
            let acting = if result.details.samples { "drawing its actions" } else { "taking its likeliest actions" };
            format!(
                "{} of the saved policy, {acting}, after it had been chosen.",
                counted(result.test.episodes, "episode")
            )
        }),
    ));
    if let Some(scores) = outcome.map(|result| &result.seed_scores).filter(|scores| scores.len() > 1) {
        let listed: Vec<String> = scores.iter().take(20).map(|&each| score(each)).collect();
        rows.push(("Across training seeds", format!("The winner's settings validated at {}.", listed.join(", "))));
    }
    rows
}

fn limits(check: &EnvCheck, outcome: Option<&Outcome>) -> Rows {
    let mut rows = vec![(
        "Scope",
        "The score is a mean in this simulator. It says nothing of conditions that the simulator lacks.".into(),
    )];
    if let Some(result) = outcome {
        if result.seed_scores.len() < 2 {
            rows.push((
                "One training seed",
                "These settings were trained once, so training again may give another score.".into(),
            ));
        }
        if result.still_rising {
            rows.push(("Unfinished learning", "Validation scores were still rising when training ended.".into()));
        }
    }
    rows.extend(check.problems.iter().map(|problem| ("In the environment", problem.clone())));
    rows
}
