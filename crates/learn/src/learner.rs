//! The value that is trained.

use rand::SeedableRng;
use rlsmith_base::{Role, Seeds, mix};
use rlsmith_env::{Episodes, EpisodesState, Spaces};
use rlsmith_nn::{Rng, slice};
use rlsmith_policy::internal::Model;

use crate::algorithms::{Agent, Config};
use crate::archive::Archive;
use crate::collector::Collector;
use crate::context::Context;
use crate::error::LearnError;
use crate::lagrangian::Lagrangian;

pub struct Learner {
    config: Config,
    seed: u64,
    pub(crate) context: Context,
    pub(crate) collector: Collector,
    pub(crate) agent: Box<dyn Agent>,
    /// The episodes that were under way in the checkpoint that this was loaded from.
    interrupted: Option<EpisodesState>,
}

impl Learner {
    /// `planned_steps` is the length over which schedules run; training may stop before it or go on after.
    pub fn new(config: Config, spaces: Spaces, seed: u64, planned_steps: u64) -> Result<Self, LearnError> {
        config.algorithm().suits(&spaces).map_err(LearnError::Input)?;
        let mut context = Context::new(config.settings(), spaces, seed, planned_steps);
        if context.settings.population > 1 && context.settings.n_envs > 1 {
            return Err(LearnError::Input(
                "a population takes turns in one instance; set n_envs=1, and use no vector environment".into(),
            ));
        }
        let agent = config.build(&mut context)?;
        Ok(Self { collector: Collector::new(&context), config, seed, context, agent, interrupted: None })
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn spaces(&self) -> &Spaces {
        &self.context.spaces
    }

    /// The settings that a population's fittest member has arrived at.
    pub fn evolved(&self) -> Option<&Config> {
        self.agent.evolved()
    }

    /// Changes settings that are declared live. The attached batch's episodes go on.
    pub fn reconfigure(&mut self, config: &Config) -> Result<(), LearnError> {
        let mut checkpoint = Vec::new();
        self.save(None, &mut checkpoint)?;
        *self = Self::load(&checkpoint, Some(config))?;
        Ok(())
    }

    /// Steps of the environment so far.
    pub fn steps(&self) -> u64 {
        self.context.steps
    }

    /// What each term of the reward formula has paid for a step, on average, since this was last called.
    pub fn take_earnings(&mut self) -> Vec<f64> {
        std::mem::take(&mut self.collector.earnings).means()
    }

    /// The episodes begun on each level since this was last called; empty if there are no levels.
    pub fn take_practice(&mut self) -> Vec<u32> {
        self.collector
            .curriculum
            .iter_mut()
            .flat_map(|curriculum| &mut curriculum.practice)
            .map(std::mem::take)
            .collect()
    }

    /// Makes what follows differ from other learners loaded from the same checkpoint.
    pub fn reseed(&mut self, seed: u64) {
        self.seed = seed;
        self.context.rng = Rng::seed_from_u64(seed);
        self.interrupted = None;
    }

    /// Takes up a batch before training on it: goes on with a checkpoint's episodes where the environment can
    /// restore them, and otherwise starts new ones.
    pub fn attach(&mut self, episodes: &mut Episodes) -> Result<(), LearnError> {
        if episodes.spaces() != &self.context.spaces || episodes.instances() != self.context.settings.n_envs {
            let Spaces { observation, action, .. } = &self.context.spaces;
            let n_envs = self.context.settings.n_envs;
            return Err(LearnError::Input(format!(
                "this learner trains on {n_envs} instances with observations {observation} and actions {action}, \
                 and the environment now differs; start a new training"
            )));
        }
        let limits = episodes.batch().limits().len();
        if limits != self.context.lagrangian.len() {
            if self.steps() > 0 {
                return Err(LearnError::Input(
                    "limits cannot change once training has begun; start a new training".into(),
                ));
            }
            self.context.lagrangian = Lagrangian::new(limits);
        }
        if !self.interrupted.take().is_some_and(|state| episodes.restore(state)) {
            self.agent.abandon_episodes(&self.collector.instances, &self.context);
            self.collector.choose_levels(episodes, &mut self.context);
            episodes.start(Seeds::new(Role::Training, mix(self.seed, self.steps())))?;
            self.collector.begin(episodes, &mut self.context);
        }
        Ok(())
    }

    /// Steps each instance of the attached batch once, and learns if that is due. Says whether an episode ended.
    #[inline]
    pub fn step(&mut self, episodes: &mut Episodes) -> Result<bool, LearnError> {
        let ended = !self.agent.is_busy() && self.collector.step(episodes, self.agent.as_mut(), &mut self.context)?;
        self.agent.learn(&self.collector.instances, &mut self.context)?;
        Ok(ended)
    }

    /// Trains for `steps` more steps, rounded up to whole steps of the batch. How training is cut into such calls
    /// makes no difference to its result.
    pub fn advance(&mut self, episodes: &mut Episodes, steps: u64) -> Result<(), LearnError> {
        let end = self.steps().saturating_add(steps);
        while self.steps() < end {
            self.step(episodes)?;
        }
        Ok(())
    }

    /// The greedy policy as it stands.
    pub fn policy(&self) -> Result<Model, LearnError> {
        let (network, head) = self.agent.actor();
        if !slice::squared_norm(network.parameters()).is_finite() {
            return Err(LearnError::Diverged("weights"));
        }
        let (network, head) = self.agent.distilled(&self.context).unwrap_or_else(|| (network.clone(), head));
        Ok(Model {
            spaces: self.context.spaces.clone(),
            encoder: self.context.normaliser.encoder.clone(),
            network,
            head,
            scale_wide_actions: self.context.scales_wide_actions,
            actions: self.context.actions.clone(),
            action_repeat: self.context.settings.action_repeat,
            samples: false,
            has_inferred_spaces: false,
        })
    }

    /// Everything needed to go on: weights, optimisers, normalisers, stored experience and the generator, and the
    /// episodes under way in the attached batch if it can save them.
    pub fn save(&mut self, attached: Option<&Episodes>, out: &mut dyn std::io::Write) -> Result<(), LearnError> {
        let mut under_way = attached.map_or_else(|| self.interrupted.clone(), Episodes::state);
        let mut identity = (self.config.clone(), self.context.spaces.clone(), self.seed, self.context.planned_steps);
        Archive::write(out, |archive| {
            archive.value("identity", &mut identity)?;
            archive.value("episodes", &mut under_way)?;
            self.persist(archive)
        })
    }

    /// Refuses what is not an intact checkpoint, without building a learner.
    pub fn verify(bytes: &[u8]) -> Result<(), LearnError> {
        Archive::read(bytes).map(drop)
    }

    /// Reads a checkpoint. `config` may change the settings that are declared live.
    pub fn load(bytes: &[u8], config: Option<&Config>) -> Result<Self, LearnError> {
        let mut archive = Archive::read(bytes)?;
        let (stored, spaces, seed, planned_steps): (Config, Spaces, u64, u64) = archive.get("identity")?;
        let config = config.unwrap_or(&stored);
        if config.algorithm() != stored.algorithm() {
            return Err(LearnError::Input(format!(
                "the checkpoint is of {}, not {}",
                stored.algorithm(),
                config.algorithm()
            )));
        }
        let differs = |name| config.values().get(name) != stored.values().get(name);
        let is_population = stored.settings().population > 1;
        let mut fixed = config.algorithm().settings().filter(|setting| !setting.live || is_population);
        if let Some(setting) = fixed.find(|setting| differs(setting.name)) {
            let name = setting.name;
            return Err(LearnError::Input(format!(
                "`{name}` cannot change once training has begun; start a new training"
            )));
        }
        let mut learner = Self::new(config.clone(), spaces, seed, planned_steps)?;
        learner.interrupted = archive.get("episodes")?;
        learner.persist(&mut archive)?;
        Ok(learner)
    }

    fn persist(&mut self, archive: &mut Archive) -> Result<(), LearnError> {
        archive.value("steps", &mut self.context.steps)?;
        self.context.normaliser.persist(archive)?;
        archive.value_if_any("lagrangian", &mut self.context.lagrangian)?;
        self.collector.persist(archive)?;
        self.agent.persist(archive, &mut self.context)?;
        // Last, since rebuilding a population draws from it.
        archive.value("rng", &mut self.context.rng)
    }
}
