//! What `rlsmith check` says of a bare FMU: its variables, and a task file to start from.

use std::fmt::{self, Display};
use std::path::Path;

use serde::Serialize;

use super::archive::no_binary;
use super::model::{Model, Type, Variable};
use super::wiring::formula_name;

/// Large models have thousands. The JSON has all of them.
const SHOWN_OF_A_KIND: usize = 40;

#[derive(Serialize)]
pub struct Listing {
    model: String,
    fmi_version: u8,
    platforms: Vec<String>,
    one_instance_per_process: bool,
    variables: Vec<Variable>,
    task_file: String,
    /// Why it cannot run here.
    pub problem: Option<String>,
}

fn quoted(text: &str) -> String {
    // JSON's strings are TOML's too, and stay on one line, as a key must.
    serde_json::Value::from(text).to_string().replace('\u{7f}', "\\u007f")
}

fn key(name: &str) -> String {
    let is_bare = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_bare { name.into() } else { quoted(name) }
}

fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}

fn input_line(input: &Variable) -> String {
    let given = if input.kind == Type::Boolean { Some((0.0, 1.0)) } else { input.min.zip(input.max) };
    match given.filter(|(low, high)| low < high && high - low < 1e9) {
        Some((low, high)) => format!("{} = [{low:?}, {high:?}]", key(&input.name)),
        None => {
            let middle = input.start.unwrap_or(0.0);
            let low = input.min.unwrap_or(f64::MIN).max(middle - 1.0);
            format!("{} = [{low:?}, {:?}]  # A guess: the FMU gives no bounds.", key(&input.name), middle + 1.0)
        }
    }
}

fn task_file(file: &Path, model: &Model) -> String {
    let numbers = || model.variables.iter().filter(|own| own.kind != Type::String);
    let with = |causality: &'static str| numbers().filter(move |own| own.causality == causality);
    let step_size = model.step_size.unwrap_or(0.1);
    let steps =
        model.stop_time.map_or(200.0, |stop| ((stop - model.start_time) / step_size).round().clamp(10.0, 1000.0));
    let outputs: Vec<_> = with("output").map(|own| quoted(&own.name)).collect();
    let first = with("output").next().map_or("time".into(), |own| formula_name(&own.name));
    let mut lines = vec![
        format!("env = {}", quoted(&file.to_string_lossy())),
        format!("max_episode_steps = {steps}\n\n[fmu]"),
        format!("step_size = {step_size:?}  # Seconds between decisions."),
        format!("outputs = [{}]  # What the policy sees.", outputs.join(", ")),
        format!("reward = \"-abs({first})\"  # Replace this with what you want."),
        format!("# terminated = \"abs({first}) > 100\"\n\n[fmu.inputs]  # What the policy sets."),
    ];
    lines.extend(with("input").map(input_line));
    lines.push("\n[fmu.start]  # Drawn for each episode.".into());
    let states = numbers().filter(|own| own.is_settable && own.kind.is_real() && own.causality != "input");
    for variable in states.take(8) {
        let start = variable.start.unwrap_or(0.0);
        let spread = if start == 0.0 { 0.1 } else { start.abs() / 10.0 };
        lines.push(format!(
            "# {} = [{:?}, {:?}]",
            key(&variable.name),
            (start - spread) as f32,
            (start + spread) as f32
        ));
    }
    lines.push("\n[fmu.signals]  # Set points, and inputs that the policy does not set.".into());
    lines.push("# target = { range = [0, 1], hold = [5, 10] }".into());
    lines.join("\n")
}

impl Listing {
    pub fn of(file: &Path) -> Result<Self, String> {
        let (model, platforms) = Model::of_archive(file)?;
        Ok(Self {
            task_file: task_file(file, &model),
            problem: no_binary(&platforms),
            model: model.name,
            fmi_version: model.version,
            platforms,
            one_instance_per_process: model.is_solitary,
            variables: model.variables,
        })
    }
}

fn describe(variable: &Variable) -> String {
    let figures = [("start", variable.start), ("min", variable.min), ("max", variable.max)];
    let figures = figures.into_iter().filter_map(|(label, value)| Some(format!("{label} {:?}", value?)));
    let kind = (!variable.kind.is_real()).then(|| variable.kind.name(3).to_lowercase());
    let parts = kind.into_iter().chain(figures).chain([variable.unit.clone(), variable.description.clone()]);
    parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join(", ")
}

/// All but the task file is in comments, so that the whole can be saved as one.
impl Display for Listing {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut comment = |text: String| writeln!(out, "{}", format!("# {}", one_line(&text)).trim_end());
        comment(format!("{}: FMI {}, with binaries for: {}", self.model, self.fmi_version, self.platforms.join(", ")))?;
        self.problem.iter().try_for_each(|problem| comment(format!("It cannot run here: {problem}.")))?;
        if self.one_instance_per_process {
            comment("It allows one instance in a process, so each will get its own.".into())?;
        }
        let kinds = ["input", "output", "parameter"];
        for (index, title) in ["Inputs", "Outputs", "Parameters", "Others"].into_iter().enumerate() {
            let is_own = |own: &&Variable| kinds.iter().position(|kind| *kind == own.causality).unwrap_or(3) == index;
            let own: Vec<_> = self.variables.iter().filter(is_own).collect();
            let shown = &own[..own.len().min(SHOWN_OF_A_KIND)];
            let width = shown.iter().map(|own| own.name.chars().count().min(60)).max().unwrap_or(0);
            comment(format!("{title}{}", if own.is_empty() { ": none" } else { "" }))?;
            shown.iter().try_for_each(|own| comment(format!("  {:width$}  {}", own.name, describe(own))))?;
            if own.len() > shown.len() {
                comment(format!("  and {} more, which --json lists", own.len() - shown.len()))?;
            }
        }
        write!(
            out,
            "\n# A task file to start from. Save it, edit it, and give it to `rlsmith fit`.\n{}",
            self.task_file
        )
    }
}
