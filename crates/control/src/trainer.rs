//! One learner and its environment in the caller's hands, for outside optimisers to drive.

use std::path::Path;
use std::sync::Arc;

use rlsmith_base::files::stream_atomically;
use rlsmith_base::{Error, Failure, Role, Seeds};
use rlsmith_engine::{Merge, Monitor, ScoreRequest, platform};
use rlsmith_env::Episodes;
use rlsmith_learn::{Config, Learner};
use rlsmith_policy::Policy;
use rlsmith_search::statistics::Estimate;
use serde_json::{Map, Value};

use crate::check::SAFETY_CAP;
use crate::jobs::{Actor, Evaluation, play};
use crate::memory;
use crate::sources::{Handling, Provider, Source};
use crate::spec::EnvSpec;

pub struct Trainer {
    // Before the source, so that the batch gives its instances back before they are closed.
    training: Episodes,
    source: Box<dyn Source>,
    learner: Learner,
    env: EnvSpec,
    episode_cap: u64,
}

fn failed(error: impl Into<Failure>) -> Error {
    error.into().into()
}

impl Trainer {
    pub fn new(
        env: EnvSpec,
        provider: &dyn Provider,
        mut config: Config,
        seed: u64,
        planned_steps: u64,
    ) -> Result<Self, Error> {
        let n_envs = config.settings().n_envs;
        Self::around(env, provider, n_envs, Handling::default(), |training| {
            config.set("n_envs", &training.instances().into()).map_err(Error::Input)?;
            memory::check_fit(&config, training.spaces(), planned_steps, platform::total_bytes())
                .map_err(Error::Input)?;
            Learner::new(config, training.spaces().clone(), seed, planned_steps).map_err(failed)
        })
    }

    pub fn read(path: &Path) -> Result<Learner, Error> {
        let refuse = |problem: &dyn std::fmt::Display| Error::Input(format!("{}: {problem}", path.display()));
        if !path.is_file() {
            return Err(refuse(&"there is no such file; give one that `save` wrote"));
        }
        Learner::load(&std::fs::read(path).map_err(|error| refuse(&error))?, None).map_err(|error| refuse(&error))
    }

    pub fn resume(learner: Learner, env: EnvSpec, provider: &dyn Provider) -> Result<Self, Error> {
        let handling = Handling::for_spaces(learner.spaces());
        Self::around(env, provider, learner.config().settings().n_envs, handling, |_| Ok(learner))
    }

    fn around(
        env: EnvSpec,
        provider: &dyn Provider,
        n_envs: usize,
        handling: Handling,
        learner: impl FnOnce(&Episodes) -> Result<Learner, Error>,
    ) -> Result<Self, Error> {
        env.validate()?;
        let mut source = crate::sources::with_task(provider.source(&env, None, Arc::default()), &env);
        source.handle(handling);
        let batch = source.open(Role::Training, n_envs).map_err(failed)?;
        let episode_cap = env.max_episode_steps.or(source.facts().step_limit).unwrap_or(SAFETY_CAP);
        let mut training = Episodes::new(batch, episode_cap);
        let mut learner = learner(&training)?;
        learner.attach(&mut training).map_err(failed)?;
        Ok(Self { training, source, learner, env, episode_cap })
    }

    pub fn steps(&self) -> u64 {
        self.learner.steps()
    }

    pub fn config(&self) -> &Config {
        self.learner.config()
    }

    /// Trains until `steps` in all, or until `should_stop` says so.
    pub fn train_until(&mut self, steps: u64, mut should_stop: impl FnMut() -> bool) -> Result<(), Error> {
        while self.learner.steps() < steps && !should_stop() {
            if let Err(error) = self.learner.step(&mut self.training) {
                // The step was broken off halfway, so any further training needs new episodes.
                _ = self.learner.attach(&mut self.training);
                return Err(failed(error));
            }
        }
        Ok(())
    }

    pub fn set(&mut self, values: &Map<String, Value>) -> Result<(), Error> {
        let config = self.config().clone().with(values).map_err(Error::Input)?;
        memory::check_fit(&config, self.training.spaces(), self.steps(), platform::total_bytes())
            .map_err(Error::Input)?;
        self.learner.reconfigure(&config).map_err(failed)
    }

    pub fn policy(&self) -> Result<Policy, Error> {
        self.learner.policy().map(Policy::from_model).map_err(failed)
    }

    /// The same `seed` gives the same episodes, whatever the trainer.
    pub fn evaluate(&mut self, role: Role, episodes: usize, seed: u64) -> Result<Estimate, Error> {
        if episodes < 2 {
            return Err(Error::Input(format!("episodes is {episodes}; an interval needs at least 2")));
        }
        let policy = self.policy()?;
        let request = ScoreRequest { seeds: Seeds::new(role, seed), first: 0, episodes, most_steps: None };
        let plan = Evaluation::new(request, self.episode_cap, self.env.metric.is_some());
        let mut batch = Episodes::new(self.source.open(role, 1).map_err(failed)?, self.episode_cap);
        let mut played = play(Actor::Model(policy.model()), &plan, &mut batch, &Monitor::default())?;
        Merge::settle(&mut played, &request);
        played.estimate()
    }

    pub fn save(&mut self, path: &Path) -> Result<(), Error> {
        let written = stream_atomically(path, |file| self.learner.save(Some(&self.training), file));
        written.map_err(|error| Error::Input(format!("{}: {error}", path.display())))
    }
}
