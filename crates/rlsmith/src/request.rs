//! What the user asked for. The command line, Python and Rust all fill in this, and a run stores it.

use std::path::Path;

use rlsmith_base::Error;
use rlsmith_chat::Llm;
use rlsmith_control::{self as control, EnvCheck, EnvSpec, Search, Training};
use rlsmith_engine::store::Manifest;
use rlsmith_engine::{Limits, Observer, Options};
use rlsmith_external::{self as external, Study};
use rlsmith_language as language;
use rlsmith_offline as offline;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

const MAX_JOBS: usize = 4096;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "StoredRequest", into = "StoredRequest")]
pub struct Request {
    pub goal: Goal,
    pub seed: u64,
    /// `None` for every core, and 0 for the caller's own process.
    pub jobs: Option<usize>,
    pub extras: Extras,
}

/// The kind of problem, with what is particular to it.
#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "a run has one")]
pub enum Goal {
    Control(control::Request),
    Tune(external::Request),
    Language(language::Request),
    Offline(offline::Request),
}

/// What a run writes down beside its results.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Extras {
    pub tensorboard: bool,
    /// The owner's own fields of the Reward Report.
    pub about: Map<String, Value>,
}

impl Goal {
    pub fn fit(env: EnvSpec, search: Search) -> Self {
        Self::Control(control::Request { env, goal: control::Goal::Fit(search), about: Map::new() })
    }

    pub fn train(env: EnvSpec, training: Training) -> Self {
        Self::Control(control::Request { env, goal: control::Goal::Train(training), about: Map::new() })
    }
}

impl Request {
    pub fn new(goal: Goal, seed: u64, jobs: Option<usize>) -> Self {
        Self { goal, seed, jobs, extras: Extras::default() }
    }

    /// Refuses one that is not sound.
    pub(crate) fn stored(manifest: &Manifest) -> Result<Self, Error> {
        let mut request: Self = manifest.request()?;
        if let Goal::Control(own) = &mut request.goal {
            EnvCheck::stored(manifest)?;
            // The project has moved, and the command is likeliest to be given in its new place.
            if own.env.folder.is_absolute() && !own.env.folder.exists() {
                own.env.folder = std::env::current_dir().unwrap_or_default();
            }
        }
        request.validated().map_err(|error| manifest.damaged(error))
    }

    pub fn read(run: &Path) -> Result<Self, Error> {
        Self::stored(&Manifest::read(run)?)
    }

    /// With its task file read, and its model downloaded.
    pub fn resolved(mut self, observer: &mut dyn Observer) -> Result<Self, Error> {
        self.goal = match self.goal {
            Goal::Control(own) => match own.resolved()? {
                own if own.env.name.is_empty() => Goal::Offline(crate::logs_alone::request(own)?),
                own => Goal::Control(own),
            },
            Goal::Language(mut own) => {
                own.settle()?;
                Goal::Language(language::Request { task: own.task.resolved(observer)?, ..own })
            }
            other => other,
        };
        if let Some(llm) = self.llm_mut() {
            llm.resolve(Path::new("."), observer)?;
        }
        Ok(self)
    }

    /// The oldest format of run that can hold it.
    pub(crate) fn format(&self) -> u64 {
        match &self.goal {
            Goal::Control(own) if !own.env.needs_format_2() => 1,
            Goal::Tune(own) if own.study.editing.is_none() => 1,
            _ => 2,
        }
    }

    /// Checks all that can be checked before any work, and fills in the default budget.
    pub(crate) fn validated(mut self) -> Result<Self, Error> {
        control::check_about(&self.extras.about).map_err(Error::Input)?;
        if let Some(jobs) = self.jobs.filter(|&jobs| jobs > MAX_JOBS) {
            return Err(Error::Input(format!("--jobs is {jobs}; use at most {MAX_JOBS}")));
        }
        match &mut self.goal {
            Goal::Control(own) => {
                own.about = self.extras.about.clone();
                own.settle()?;
            }
            Goal::Tune(own) => own.settle()?,
            Goal::Offline(own) => own.settle()?,
            Goal::Language(own) => {
                own.jobs = self.jobs;
                own.settle()?;
            }
        }
        Ok(self)
    }

    /// Whether `--jobs 0` would run the user's code in the caller's process. A trainer or checker always gets its own.
    pub fn can_run_in_process(&self) -> bool {
        matches!(self.goal, Goal::Control(_))
    }

    pub(crate) fn name(&self) -> &str {
        match &self.goal {
            Goal::Control(own) => &own.env.name,
            Goal::Tune(own) => &own.name,
            Goal::Offline(own) => &own.name,
            Goal::Language(own) => &own.task.name,
        }
    }

    /// Whether the problem was passed as an object, and so cannot be found again by its name.
    pub(crate) fn is_object(&self) -> bool {
        match &self.goal {
            Goal::Control(own) => own.env.is_object,
            Goal::Tune(own) => own.is_function,
            Goal::Offline(_) => false,
            Goal::Language(own) => own.task.is_object,
        }
    }

    pub(crate) fn options(&self) -> Options {
        let limits = match &self.goal {
            Goal::Control(own) => own.limits(),
            Goal::Tune(own) => own.study.limits.clone(),
            Goal::Offline(own) => own.limits.clone(),
            Goal::Language(own) => own.limits(),
        };
        Options { limits, seed: self.seed, tensorboard: self.extras.tensorboard }
    }

    /// What the `--llm-` options said, where they apply.
    pub(crate) fn llm_mut(&mut self) -> Option<&mut Llm> {
        match &mut self.goal {
            Goal::Control(own) => Some(&mut own.search_mut()?.language_model()?.llm),
            Goal::Tune(own) => Some(&mut own.study.editing.as_mut()?.llm),
            Goal::Language(own) => Some(&mut own.task.llm),
            Goal::Offline(_) => None,
        }
    }

    /// `None` for a run that takes no budget.
    pub(crate) fn limits_mut(&mut self) -> Option<&mut Limits> {
        match &mut self.goal {
            Goal::Control(own) => Some(&mut own.search_mut()?.limits),
            Goal::Tune(own) => Some(&mut own.study.limits),
            Goal::Offline(own) => Some(&mut own.limits),
            Goal::Language(own) => own.limits_mut(),
        }
    }
}

/// Format 1 has `env` and `goal`, and keeps a study's name and folder where it keeps an environment's. Format 2 may have
/// `language` or `offline` in their place.
#[derive(Default, Serialize, Deserialize)]
struct StoredRequest {
    #[serde(skip_serializing_if = "Option::is_none")]
    env: Option<EnvSpec>,
    #[serde(skip_serializing_if = "Option::is_none")]
    goal: Option<Format1Goal>,
    #[serde(skip_serializing_if = "Option::is_none")]
    language: Option<language::Request>,
    #[serde(skip_serializing_if = "Option::is_none")]
    offline: Option<offline::Request>,
    seed: u64,
    jobs: Option<usize>,
    #[serde(default)]
    extras: Extras,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Format1Goal {
    Fit(Search),
    Train(Training),
    Tune(Study),
}

impl TryFrom<StoredRequest> for Request {
    type Error = &'static str;

    fn try_from(
        StoredRequest { env, goal, language, offline, seed, jobs, extras }: StoredRequest,
    ) -> Result<Self, Self::Error> {
        let goal = match env.zip(goal) {
            Some((env, Format1Goal::Fit(search))) => Goal::fit(env, search),
            Some((env, Format1Goal::Train(training))) => Goal::train(env, training),
            Some((env, Format1Goal::Tune(study))) => {
                Goal::Tune(external::Request { name: env.name, folder: env.folder, is_function: env.is_object, study })
            }
            None => language.map(Goal::Language).or(offline.map(Goal::Offline)).ok_or("it names no problem")?,
        };
        Ok(Self { goal, seed, jobs, extras })
    }
}

impl From<Request> for StoredRequest {
    fn from(Request { goal, seed, jobs, extras }: Request) -> Self {
        let common = Self { seed, jobs, extras, ..Self::default() };
        let (env, goal) = match goal {
            Goal::Control(own) => match own.goal {
                control::Goal::Fit(search) => (own.env, Format1Goal::Fit(search)),
                control::Goal::Train(training) => (own.env, Format1Goal::Train(training)),
            },
            Goal::Tune(external::Request { name, folder, is_function, study }) => {
                (EnvSpec { name, folder, is_object: is_function, ..EnvSpec::default() }, Format1Goal::Tune(study))
            }
            Goal::Language(own) => return Self { language: Some(own), ..common },
            Goal::Offline(own) => return Self { offline: Some(own), ..common },
        };
        Self { env: Some(env), goal: Some(goal), ..common }
    }
}
