//! Logs without a simulator, in words.

use rlsmith::internal::base::text::{self, counted};
use rlsmith::internal::learn::offline::Method;
use rlsmith::internal::offline::{LogsCheck, Outcome};

use super::{bear_in_mind, describe, table};

pub fn outcome(outcome: &Outcome) -> String {
    let run = text::quoted_path(&outcome.run);
    let figure =
        |(label, value, note): (&str, String, String)| table([(&*label.to_lowercase(), format!("{value}  ({note})"))]);
    let settings: Vec<String> = outcome.config.iter().map(|(name, value)| text::assignment(name, value)).collect();
    let rows = [
        ("algorithm", format!("{}, trained for {} updates", outcome.algorithm, text::count(outcome.train_steps))),
        ("settings", settings.join(" ")),
        ("search", format!("{}, {}", counted(outcome.trials, "trial"), text::secs(outcome.wall_secs))),
    ];
    let next = [
        ("read the report", text::quoted_path(&outcome.run.join("report.html"))),
        ("export it", format!("rlsmith export {run} --format onnx --out policy.onnx")),
        ("test it", format!("rlsmith eval {run} --env FILE.py:CLASS")),
    ];
    format!(
        "{}.\n{}{}{}\nSaved in {run}\n{}",
        outcome.headline(),
        outcome.figures().into_iter().map(figure).collect::<String>(),
        table(rows),
        bear_in_mind(&outcome.warnings),
        table(next).trim_end()
    )
}

pub fn check(name: &str, check: &LogsCheck) -> String {
    let rows = [
        ("observations", check.spaces.observation.to_string()),
        ("actions", check.spaces.action.to_string()),
        ("logged", format!("{} in {}", counted(check.steps, "step"), counted(check.episodes, "episode"))),
        ("mean return", check.mean_return.map_or("there are no rewards".into(), text::score)),
    ];
    format!("{name}\n{}{}", table(rows), bear_in_mind(&check.problems)).trim_end().into()
}

pub fn settings(only: Option<Method>) -> String {
    let mut text = String::new();
    let mut listed = Vec::new();
    for setting in Method::ALL.into_iter().filter(|&own| only.is_none_or(|only| only == own)).flat_map(Method::settings)
    {
        if !listed.contains(&setting.name) {
            listed.push(setting.name);
            let users = Method::ALL.into_iter().filter(|method| method.settings().any(|own| own.name == setting.name));
            let users: Vec<_> = users.map(Method::name).collect();
            text +=
                &format!("{}\n    {}\n    {}: {}\n", setting.name, setting.help, users.join(", "), describe(setting));
        }
    }
    text.trim_end().into()
}
