//! What answers the model between its turns: tools, or a game.

use std::collections::HashMap;
use std::path::PathBuf;

use rlsmith_base::Failure;
use rlsmith_engine::{Launcher, Monitor};
use rlsmith_transformer::{Call, Tool};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::python::{Fault, Python};
use crate::task::{Task, USUAL_TIMEOUT_SECS};

/// Where a model's tools are, which is stored with it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Toolbox {
    pub names: Vec<String>,
    pub folder: PathBuf,
    pub timeout_secs: f64,
}

pub enum World {
    None,
    Tools(Tools),
    Game(Game),
}

pub struct Tools {
    python: Python,
    timeout_secs: f64,
}

pub struct Game {
    python: Python,
    timeout_secs: f64,
}

/// What a game gives at its start, or for an action.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Step {
    pub observation: String,
    pub reward: f64,
    pub is_over: bool,
    pub error: Option<String>,
}

impl Toolbox {
    pub fn of(task: &Task) -> Option<Self> {
        let timeout_secs = task.timeout_secs.unwrap_or(USUAL_TIMEOUT_SECS);
        (!task.tools.is_empty()).then(|| Self { names: task.tools.clone(), folder: task.folder.clone(), timeout_secs })
    }
}

impl World {
    pub fn of(task: &Task, launcher: Option<Launcher>) -> Self {
        let Some(name) = &task.env else { return Self::with_tools(Toolbox::of(task).as_ref(), launcher) };
        let subject = json!({"name": name, "args": task.args});
        let python = Python::new(format!("the game {name}"), "game", subject, &task.folder, launcher);
        Self::Game(Game { python, timeout_secs: task.timeout_secs.unwrap_or(USUAL_TIMEOUT_SECS) })
    }

    pub fn with_tools(toolbox: Option<&Toolbox>, launcher: Option<Launcher>) -> Self {
        toolbox.map_or(Self::None, |own| {
            let python = Python::new("the tools".into(), "tools", json!(own.names), &own.folder, launcher);
            Self::Tools(Tools { python, timeout_secs: own.timeout_secs })
        })
    }

    /// Returns its tools, as their signatures describe them.
    pub fn start(&mut self, monitor: &Monitor) -> Result<Vec<Tool>, Failure> {
        match self {
            Self::None => Ok(Vec::new()),
            Self::Game(game) => game.python.start(monitor).map(|_| Vec::new()),
            Self::Tools(tools) => {
                let described = tools.python.start(monitor)?.clone();
                serde_json::from_value(described).map_err(|error| tools.python.unusable(&error.to_string()))
            }
        }
    }
}

impl Tools {
    /// A failure is a result like any other, for the model to read. Equal calls are made once.
    pub(super) fn call(&mut self, calls: &[&Call], monitor: &Monitor) -> Result<Vec<String>, Failure> {
        let mut known: HashMap<String, String> = HashMap::new();
        let mut results = Vec::new();
        for call in calls {
            let question = json!(call);
            let key = question.to_string();
            if !known.contains_key(&key) {
                let result =
                    self.python.ask(&question, self.timeout_secs, monitor)?.unwrap_or_else(|fault| match fault {
                        Fault::Raised(cause) => format!("Error: {}", cause.lines().next().unwrap_or_default()),
                        Fault::Died(_) => "Error: the tool crashed".into(),
                        Fault::TimedOut => format!("Error: the tool gave no result in {} s", self.timeout_secs),
                    });
                known.insert(key.clone(), result);
            }
            results.push(known[&key].clone());
        }
        Ok(results)
    }
}

impl Game {
    /// Starts an instance for each seed.
    pub(super) fn reset(&mut self, seeds: &[u64], monitor: &Monitor) -> Result<Vec<Step>, Failure> {
        let each = |(instance, seed)| self.ask(json!({"instance": instance, "seed": seed}), monitor);
        seeds.iter().enumerate().map(each).collect()
    }

    pub(super) fn step(&mut self, instance: usize, action: &str, monitor: &Monitor) -> Result<Step, Failure> {
        self.ask(json!({"instance": instance, "action": action}), monitor)
    }

    fn ask(&mut self, question: serde_json::Value, monitor: &Monitor) -> Result<Step, Failure> {
        let failed =
            |fault: Fault| Step { is_over: true, error: Some(fault.in_words(self.timeout_secs)), ..Step::default() };
        Ok(self.python.ask(&question, self.timeout_secs, monitor)?.unwrap_or_else(failed))
    }
}
