//! The Rust interface to `fit`.

use std::path::PathBuf;
use std::time::Duration;

use rlsmith_base::Error;
use rlsmith_control::{EnvSpec, Environments, Outcome, Search};
use rlsmith_engine::Silent;
use rlsmith_env::{Batch, BatchEnv, Environment};
use rlsmith_learn::Algorithm;

use crate::request::{Goal, Request};

/// A search for a policy. Its options are those of `rlsmith fit`: the first limit reached ends it, and with none the
/// budget is five minutes.
#[must_use]
pub struct Fit {
    name: String,
    environments: Environments,
    search: Search,
    algorithms: Vec<String>,
    assignments: Vec<String>,
    max_episode_steps: Option<u64>,
    seed: u64,
    jobs: Option<usize>,
    out: Option<PathBuf>,
}

impl Fit {
    /// `make` builds one instance, and is called from several threads. `name` labels the run.
    pub fn new<E: Environment + 'static>(name: &str, make: impl Fn() -> E + Send + Sync + 'static) -> Self {
        let open = move |instances| Ok(Box::new(Batch::new(instances, &make)?) as Box<dyn BatchEnv>);
        Self {
            name: name.into(),
            environments: Environments::native(open),
            search: Search::default(),
            algorithms: Vec::new(),
            assignments: Vec::new(),
            max_episode_steps: None,
            seed: 0,
            jobs: None,
            out: None,
        }
    }

    /// Wall time for everything, the final test included.
    pub fn budget(mut self, budget: Duration) -> Self {
        self.search.limits.secs = Some(budget.as_secs_f64());
        self
    }

    /// Steps of the environment in all, evaluation included.
    pub fn env_steps(mut self, steps: u64) -> Self {
        self.search.limits.env_steps = Some(steps);
        self
    }

    pub fn trials(mut self, trials: u64) -> Self {
        self.search.limits.trials = Some(trials);
        self
    }

    /// Trains every trial for this many steps, in place of lengths that follow the learning curves.
    pub fn trial_steps(mut self, steps: u64) -> Self {
        self.search.trial_steps = Some(steps);
        self
    }

    /// Stops once a policy validates at this score.
    pub fn target(mut self, score: f64) -> Self {
        self.search.limits.target = Some(score);
        self
    }

    /// Allows an algorithm, such as `"ppo"`. If none is named, all that suit the spaces are allowed.
    pub fn algorithm(mut self, name: &str) -> Self {
        self.algorithms.push(name.into());
        self
    }

    /// Fixes a setting, written as on the command line: `.set("net_arch", "[64, 64]")`, `.set("gamma", 0.98)`.
    pub fn set(mut self, name: &str, value: impl std::fmt::Display) -> Self {
        self.assignments.push(format!("{name}={value}"));
        self
    }

    /// Cuts off episodes at this length.
    pub fn max_episode_steps(self, steps: u64) -> Self {
        Self { max_episode_steps: Some(steps), ..self }
    }

    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// How many trials run at once. The default is one on each core.
    pub fn jobs(self, jobs: usize) -> Self {
        Self { jobs: Some(jobs), ..self }
    }

    /// The run's folder, which must be new or empty. The default is a new one under `runs/`.
    pub fn out(self, folder: impl Into<PathBuf>) -> Self {
        Self { out: Some(folder.into()), ..self }
    }

    /// Searches, tests the winner, and writes the run's folder. It prints nothing.
    pub fn run(mut self) -> Result<Outcome, Error> {
        self.search.algorithms = self
            .algorithms
            .iter()
            .map(|name| Algorithm::parse(name))
            .collect::<Result<_, _>>()
            .map_err(Error::Input)?;
        self.search.settings = self
            .assignments
            .iter()
            .map(|text| rlsmith_base::text::parse_assignment(text))
            .collect::<Result<_, _>>()
            .map_err(Error::Input)?;
        let env = EnvSpec { is_object: true, max_episode_steps: self.max_episode_steps, ..EnvSpec::named(self.name) };
        let request = Request::new(Goal::fit(env, self.search), self.seed, self.jobs);
        crate::run::fit(request, self.out, &self.environments, &mut Silent)
    }
}
