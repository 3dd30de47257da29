//! What the user asked of a language task.

use rlsmith_base::Error;
use rlsmith_chat::Source;
use rlsmith_engine::{Limits, Observer};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::checker;
use crate::data::Dataset;
use crate::methods::{Config, Method, Setting};
use crate::task::Task;

const MOST_STEPS: u64 = 1_000_000_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub task: Task,
    pub goal: Goal,
    /// The whole request's, which stores it. Here it counts cores.
    #[serde(skip)]
    pub jobs: Option<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Goal {
    Fit(Search),
    Train(Training),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Search {
    pub limits: Limits,
    /// Updates in every trial, in place of lengths that follow the scores.
    pub trial_steps: Option<u64>,
    /// All that suit the task, if it is empty.
    pub methods: Vec<Method>,
    pub settings: Map<String, Value>,
    pub no_tune: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Training {
    pub method: Method,
    pub settings: Map<String, Value>,
    pub steps: u64,
}

impl Task {
    /// Checks the rows, and only then fetches the model, which may take minutes.
    pub fn resolved(self, observer: &mut dyn Observer) -> Result<Self, Error> {
        let mut task = self.with_checkers_resolved(observer)?;
        if task.source.url.is_none() {
            task.source.settle(&task.folder)?;
        }
        if task.source.is_native() {
            task.source.fetch(observer)?;
        }
        Ok(task)
    }

    pub(crate) fn with_checkers_resolved(mut self, observer: &mut dyn Observer) -> Result<Self, Error> {
        self.validate()?;
        checker::validate(&self, &Dataset::load(&self, 0)?)?;
        for written in [Some(&mut self.check), self.second_check.as_mut()].into_iter().flatten() {
            let tables = match written {
                Value::Array(tables) => &mut tables[..],
                table => std::slice::from_mut(table),
            };
            // Only a judge has a model.
            for table in tables.iter_mut().filter(|table| table["model"].is_string()) {
                let mut source = Source::deserialize(&*table).map_err(|error| Error::Input(error.to_string()))?;
                source.settle(&self.folder)?;
                source.fetch(observer)?;
                (table["model"], table["commit"]) = (source.model.into(), source.commit.into());
            }
        }
        Ok(self)
    }
}

impl Request {
    pub fn new(task: Task, goal: Goal) -> Self {
        Self { task, goal, jobs: None }
    }

    /// Those that were asked for, or else all.
    pub(crate) fn methods(&self) -> Vec<Method> {
        match &self.goal {
            Goal::Fit(search) => Method::ALL
                .into_iter()
                .filter(|own| search.methods.is_empty() || search.methods.contains(own))
                .collect(),
            Goal::Train(training) => vec![training.method],
        }
    }

    pub(crate) fn settings(&self) -> &Map<String, Value> {
        match &self.goal {
            Goal::Fit(search) => &search.settings,
            Goal::Train(training) => &training.settings,
        }
    }

    /// The updates of every trial, if they are fixed.
    pub(crate) fn steps(&self) -> Option<u64> {
        match &self.goal {
            Goal::Fit(search) => search.trial_steps,
            Goal::Train(training) => Some(training.steps),
        }
    }

    pub fn is_training(&self) -> bool {
        matches!(self.goal, Goal::Train(_))
    }

    pub fn limits(&self) -> Limits {
        if let Goal::Fit(search) = &self.goal { search.limits.clone() } else { Limits::default() }
    }

    pub fn limits_mut(&mut self) -> Option<&mut Limits> {
        if let Goal::Fit(search) = &mut self.goal { Some(&mut search.limits) } else { None }
    }

    /// Checks all that needs no file, and fills in the default budget.
    pub fn settle(&mut self) -> Result<(), Error> {
        self.task.validate()?;
        if self.steps().is_some_and(|steps| !(1..=MOST_STEPS).contains(&steps)) {
            return Err(Error::Input(format!("the number of steps must be from 1 to {MOST_STEPS}")));
        }
        let methods = self.methods();
        for name in self.settings().keys() {
            let setting = Setting::named(name).map_err(Error::Input)?;
            if !methods.iter().any(|&method| setting.is_for(method)) {
                return Err(Error::Input(format!(
                    "no method in --algo has the setting `{name}`; leave one of them out"
                )));
            }
        }
        for method in methods {
            Config::new(method, self.settings()).map_err(Error::Input)?;
        }
        self.limits_mut().map_or(Ok(()), |limits| limits.settle(None))
    }
}
