//! Reads a task file. docs/tasks.md specifies it.

use std::path::Path;

use rlsmith_base::Error;
use rlsmith_base::config::{Document, Entry};
use rlsmith_base::text::parse_count;
use rlsmith_env::formula::{Limit, RESERVED};
use rlsmith_logs::LogsSpec;
use rlsmith_native::Kind;
use rlsmith_native::fmu::{Wiring, formula_name};
use serde_json::{Map, Value};

use super::{Baseline, EnvSpec};
use crate::task::{ArgumentRange, Quantity, Task, Variation};

const MAX_NAMED_NUMBERS: u64 = 100_000;
const MAX_INFO: usize = 256;
const PYTHON_KEYWORDS: &str = "as assert async await break class continue def del elif except finally for from \
    global import in is lambda max min nonlocal None pass raise return round try while with yield";

/// `given` names the file. What else it holds wins over the file.
pub(super) fn read(given: EnvSpec) -> Result<EnvSpec, Error> {
    Document::read(Path::new(&given.name))?.with(|top| {
        let keys = [
            "env",
            "goal",
            "score",
            "max_episode_steps",
            "args",
            "validation_args",
            "test_args",
            "observation",
            "info",
            "variation",
            "vary",
            "baseline",
            "limits",
            "logs",
            "fmu",
        ];
        let [
            env,
            goal,
            score,
            max_steps,
            args,
            validation_args,
            test_args,
            observation,
            info,
            variations,
            vary,
            baseline,
            limits,
            logs,
            fmu,
        ] = top.fields(keys)?;
        let mut logs = logs.map(LogsSpec::read).transpose()?;
        if let Some(own) = &given.logs {
            logs = Some(LogsSpec::at(&own.file, logs));
        }
        if env.is_none() && logs.is_none() {
            return Err(
                top.mistake("the environment is not named; start the file with env = \"FILE.py:CLASS\", or an id")
            );
        }
        let under = |own: Option<Entry>, given: &Map<String, Value>| {
            Ok::<_, Error>(
                own.map(|entry| entry.table())
                    .transpose()?
                    .unwrap_or_default()
                    .into_iter()
                    .chain(given.clone())
                    .collect(),
            )
        };
        let mut task = Task {
            file: given.name.clone(),
            goal: goal.map(|goal| goal.text()).transpose()?.unwrap_or_default().trim().into(),
            observation: observation.map(observation_names).transpose()?.unwrap_or_default(),
            info: info.map(info_names).transpose()?.unwrap_or_default(),
            variations: variations.map(Variation::read_all).transpose()?.unwrap_or_default(),
            vary: Vec::new(),
        };
        for entry in vary.map(|table| table.entries()).transpose()?.unwrap_or_default() {
            task.add_range(ArgumentRange::read(entry)?);
        }
        for argument in given.args.keys() {
            task.pin(argument);
        }
        for range in &given.task.vary {
            task.add_range(range.clone());
        }
        let baseline = match baseline.filter(|_| given.baseline.is_none() && given.who.is_none()) {
            Some(entry) => {
                Baseline::find(entry.text()?, &entry.beside(".")).map_err(|problem| entry.mistake(problem))?
            }
            None => given.baseline.clone(),
        };
        let name = env.map(env_name).transpose()?.unwrap_or_default();
        let fmu = fmu.map(|table| wiring(table, &name, &mut task)).transpose()?;
        Ok(EnvSpec {
            name,
            fmu,
            baseline,
            limits: match limits {
                Some(entry) if given.limits.is_empty() => limit_texts(entry)?,
                _ => given.limits.clone(),
            },
            logs,
            args: under(args, &given.args)?,
            validation_args: under(validation_args, &given.validation_args)?,
            test_args: under(test_args, &given.test_args)?,
            metric: given.metric.clone().or(score.map(metric).transpose()?.flatten()),
            max_episode_steps: given
                .max_episode_steps
                .or(max_steps.map(|steps| steps.parsed(parse_count)).transpose()?),
            task,
            ..given.clone()
        })
    })
}

/// A file is looked for beside the task file, also where it is written as a module or with Windows' separators.
fn env_name(entry: Entry) -> Result<String, Error> {
    let name = entry.text()?.trim();
    if name.is_empty() || name.to_lowercase().ends_with(".toml") {
        return Err(entry.mistake("`env` must name an environment, as in \"FILE.py:CLASS\" or a Gymnasium id"));
    }
    if Kind::of(name).is_some() {
        return match entry.beside(&name.replace('\\', "/")) {
            file if file.is_file() => Ok(file.to_string_lossy().into()),
            file => Err(entry.mistake(no_file(&file))),
        };
    }
    let Some((place, own)) = name.rsplit_once(':') else { return Ok(name.into()) };
    let is_file = place.ends_with(".py");
    match entry.beside(&if is_file { place.replace('\\', "/") } else { format!("{place}.py") }) {
        file if file.is_file() => Ok(format!("{}:{own}", file.display())),
        file if is_file && !place.starts_with('~') => Err(entry.mistake(no_file(&file))),
        _ => Ok(name.into()),
    }
}

fn no_file(file: &Path) -> String {
    format!("there is no file {}; paths start from the task file's folder", file.display())
}

/// The outputs name the observation, unless the task does so itself.
fn wiring(table: Entry, name: &str, task: &mut Task) -> Result<Wiring, Error> {
    if Kind::of(name) != Some(Kind::Fmu) {
        return Err(table.key_mistake("[fmu] is for an `env` that ends in .fmu; leave it out"));
    }
    let wiring = Wiring::read(table)?;
    if task.observation.is_empty() {
        for output in &wiring.outputs {
            let mut name = formula_name(output);
            while is_reserved(&name) || task.observation.iter().any(|own| own.name == name) {
                name.push('_');
            }
            task.observation.push(Quantity { name, about: String::new() });
        }
    }
    let names = task.names();
    let whole = Wiring { names: names.observation, info: names.info, ..wiring.clone() };
    whole.check_against(Path::new(name)).map_err(|problem| table.key_mistake(problem))?;
    Ok(wiring)
}

/// Names also appear in printed rules, which are Python.
fn is_reserved(name: &str) -> bool {
    RESERVED.into_iter().chain(PYTHON_KEYWORDS.split_whitespace()).any(|word| word == name)
}

fn metric(entry: Entry) -> Result<Option<String>, Error> {
    match entry.text()?.trim() {
        "return" => Ok(None),
        metric => match super::check_metric(metric) {
            Ok(()) => Ok(Some(metric.into())),
            Err(problem) => Err(entry.mistake(format!("`score` must be \"return\" or a metric, and {problem}"))),
        },
    }
}

fn limit_texts(entry: Entry) -> Result<Vec<String>, Error> {
    let text = |item: Entry| Ok(Limit::parse(item.text()?).map_err(|problem| item.mistake(problem))?.text);
    entry.items().unwrap_or(vec![entry]).into_iter().map(text).collect()
}

fn is_word(name: &str) -> bool {
    name.starts_with(char::is_alphabetic) && name.chars().all(|c| c.is_alphanumeric() || c == '_')
}

fn observation_names(table: Entry) -> Result<Vec<Quantity>, Error> {
    let mut names = Vec::new();
    let mut seen = std::collections::HashSet::new();
    for entry in table.entries()? {
        if !is_word(entry.key) || is_reserved(entry.key) {
            return Err(entry.key_mistake(format!(
                "`{}` cannot be a name in a formula; use another word, of letters, digits and _",
                entry.key
            )));
        }
        let [size, about] = if entry.is_table() { entry.fields(["size", "about"])? } else { [None, Some(entry)] };
        let about = about.map(|about| about.text()).transpose()?.unwrap_or_default().trim();
        let size = size.map(|size| size.parsed(parse_count)).transpose()?;
        if names.len() as u64 + size.unwrap_or(1) > MAX_NAMED_NUMBERS {
            return Err(
                entry.mistake(format!("an observation has at most {MAX_NAMED_NUMBERS} numbers; check the sizes"))
            );
        }
        for index in 0..size.unwrap_or(1) {
            let name = if size.is_some() { format!("{}_{index}", entry.key) } else { entry.key.into() };
            if !seen.insert(name.clone()) {
                return Err(entry.key_mistake(format!("`{name}` is named twice; rename one")));
            }
            names.push(Quantity { name, about: about.chars().take(200).collect() });
        }
    }
    Ok(names)
}

/// `a.b = "..."` reaches into a nested dictionary.
fn info_names(table: Entry) -> Result<Vec<Quantity>, Error> {
    let mut names = Vec::new();
    for entry in table.entries()? {
        if !entry.key.split('.').all(is_word) {
            return Err(
                entry.key_mistake(format!("`{}` cannot be a name in a formula; use letters, digits and _", entry.key))
            );
        } else if entry.is_table() {
            names.extend(
                info_names(entry)?
                    .into_iter()
                    .map(|inner| Quantity { name: format!("{}.{}", entry.key, inner.name), ..inner }),
            );
        } else {
            names.push(Quantity { name: entry.key.into(), about: entry.text()?.trim().chars().take(200).collect() });
        }
        if names.len() > MAX_INFO {
            return Err(entry.key_mistake(format!(
                "over {MAX_INFO} entries of info are named; keep those that a reward could use"
            )));
        }
    }
    Ok(names)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const TASK: &str = r#"env = "CartPole-v1"
goal = """
Stay up,
à tout prix."""
score = "info.won"

[args]
from = 2024-01-31
mass = 1_000

[observation]
x = "place"
rays = { size = 2 }
angle = "tilt"

[info]
arm.gap = "to go"
"#;

    fn read_bytes(bytes: &[u8]) -> Result<EnvSpec, String> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("task.toml");
        std::fs::write(&path, bytes).unwrap();
        let given =
            EnvSpec { args: Map::from_iter([("mass".into(), 5.into())]), ..EnvSpec::named(path.to_string_lossy()) };
        let mut env = read(given).map_err(|error| error.to_string())?;
        env.task.file.clear();
        Ok(env)
    }

    #[test]
    fn a_task_reads_the_same_however_an_editor_saved_it() {
        let env = read_bytes(TASK.as_bytes()).unwrap();
        assert_eq!(
            (env.name.as_str(), env.metric.as_deref(), env.task.goal.as_str()),
            ("CartPole-v1", Some("info.won"), "Stay up,\nà tout prix.")
        );
        assert_eq!(json!(env.args), json!({"from": "2024-01-31", "mass": 5}));
        assert_eq!(
            json!(env.task.names()),
            json!({"observation": ["x", "rays_0", "rays_1", "angle"], "info": ["arm.gap"]})
        );
        let windows = TASK.replace('\n', "\r\n");
        let wide =
            |unit: fn(u16) -> [u8; 2]| format!("\u{feff}{windows}").encode_utf16().flat_map(unit).collect::<Vec<u8>>();
        let saved = [
            format!("\u{feff}{windows}").into_bytes(),
            wide(u16::to_le_bytes),
            wide(u16::to_be_bytes),
            windows.chars().map(|c| c as u8).collect(),
            TASK.replace('\n', "\r").into_bytes(),
            TASK.replace(" = ", "\u{a0}=\t").trim_end().into(),
        ];
        for bytes in saved.iter() {
            assert_eq!(read_bytes(bytes).as_ref(), Ok(&env));
        }
    }

    #[test]
    fn mistakes_are_shown_with_line_and_column() {
        let cases = [
            ("score =", "scor =", "line 5, column 1: `scor` means nothing here (did you mean `score`?)"),
            ("\"info.won\"", "\"won\"", "line 5, column 9: `score` must be"),
            ("\"place\"", "“place”", "use straight quotes"),
            ("size = 2", "size = 0", "line 13, column 17: `0` is not a count"),
            ("angle =", "reward =", "line 14, column 1: `reward` cannot be a name"),
            ("angle =", "rays_1 =", "named twice"),
            ("1_000", "nan", "line 9, column 8: `mass` must be a finite number"),
            ("CartPole-v1", "gone.py:Env", "line 1, column 7: there is no file"),
            ("1_000", &"[".repeat(100_000), "line 9"),
        ];
        for (old, new, words) in cases {
            let message = read_bytes(TASK.replace(old, new).as_bytes()).unwrap_err();
            assert!(message.contains(words) && message.len() < 600, "{message}");
        }
    }
}
