//! The value that is trained, and the interface that each algorithm fills in.

use rand::SeedableRng;
use rlsmith_base::{Cause, Failure, Role, Seeds, mix};
use rlsmith_env::{EnvError, Episodes, EpisodesState, Spaces};
use rlsmith_nn::{Network, Rng, slice};
use rlsmith_policy::internal::{ActionMap, Head, Model};

use crate::archive::Archive;
use crate::collector::{Collector, Situation, Transition};
use crate::normaliser::Normaliser;
use crate::off_policy::{Dqn, Sac, Td3};
use crate::ppo::Ppo;
use crate::settings::{SETTINGS, Settings};
use crate::{Algorithm, Config, off_policy};

#[derive(Debug, thiserror::Error)]
pub enum LearnError {
    #[error(transparent)]
    Environment(#[from] EnvError),
    #[error(
        "the learner diverged: its {0} stopped being finite, though the environment's numbers were sound; lower \
         learning_rate, or set norm_obs and norm_reward"
    )]
    Diverged(&'static str),
    #[error("cannot write a checkpoint: {0}")]
    Io(#[from] std::io::Error),
    /// The settings or the checkpoint cannot be used.
    #[error("{0}")]
    Input(String),
}

impl From<LearnError> for Failure {
    fn from(error: LearnError) -> Self {
        let cause = match error {
            LearnError::Environment(_) => Cause::Environment,
            LearnError::Diverged(_) => Cause::Diverged,
            LearnError::Io(_) => Cause::Storage,
            LearnError::Input(_) => Cause::Settings,
        };
        Self::new(cause, error)
    }
}

/// What every algorithm works with.
pub(crate) struct Context {
    pub settings: Settings,
    pub actions: ActionMap,
    pub mask_len: usize,
    pub normaliser: Normaliser,
    pub rng: Rng,
    /// Steps of the environment so far.
    pub steps: u64,
    /// The steps over which schedules run.
    pub planned_steps: u64,
}

impl Context {
    pub fn new(config: &Config, spaces: &Spaces, seed: u64, planned_steps: u64) -> Self {
        let settings = config.settings();
        Self {
            actions: ActionMap::new(&spaces.action, scales_wide_actions(config)),
            mask_len: spaces.mask_len(),
            normaliser: Normaliser::new(&spaces.observation, &settings),
            rng: Rng::seed_from_u64(seed),
            steps: 0,
            planned_steps,
            settings,
        }
    }

    /// The share of the planned training that is done.
    pub fn progress(&self) -> f32 {
        (self.steps as f32 / self.planned_steps.max(1) as f32).min(1.0)
    }

    pub fn learning_rate(&self) -> f32 {
        self.settings.learning_rate.at(self.progress())
    }

    pub fn input_len(&self) -> usize {
        self.normaliser.encoder.width()
    }
}

fn scales_wide_actions(config: &Config) -> bool {
    config.values().get("scale_wide_actions").is_none_or(|value| value == true)
}

pub(crate) trait Agent: Send {
    fn decide(&mut self, situation: Situation, context: &mut Context, decision: &mut [f32]);

    fn observe(&mut self, transition: Transition, context: &mut Context);

    /// Called after every step of the batch; the agent knows when an update is due.
    fn learn(&mut self, collector: &Collector, context: &mut Context) -> Result<(), LearnError>;

    /// The episodes under way will not be continued.
    fn abandon_episodes(&mut self, collector: &Collector, context: &Context);

    fn actor(&self) -> (&Network, Head);

    /// What it takes a state to be worth, in training rewards.
    fn value(&mut self, features: &[f32], mask: &[bool], context: &Context) -> f32;

    /// What is deployed in place of the actor, if that differs.
    fn distilled(&self, _context: &Context) -> Option<(Network, Head)> {
        None
    }

    /// Whether it has learning to catch up on before it wants another step.
    fn is_busy(&self) -> bool {
        false
    }

    /// The settings that the actor has arrived at, if they evolve.
    fn evolved(&self) -> Option<&Config> {
        None
    }

    fn persist(&mut self, archive: &mut Archive, context: &mut Context) -> Result<(), LearnError>;
}

pub struct Learner {
    config: Config,
    spaces: Spaces,
    seed: u64,
    context: Context,
    collector: Collector,
    agent: Box<dyn Agent>,
    /// The episodes that were under way in the checkpoint that this was loaded from.
    interrupted: Option<EpisodesState>,
}

impl Learner {
    /// `planned_steps` is the length over which schedules run; training may stop before it or go on after.
    pub fn new(config: Config, spaces: Spaces, seed: u64, planned_steps: u64) -> Result<Self, LearnError> {
        config.algorithm().suits(&spaces).map_err(LearnError::Input)?;
        let mut context = Context::new(&config, &spaces, seed, planned_steps);
        if context.settings.population > 1 && context.settings.n_envs > 1 {
            return Err(LearnError::Input(
                "a population takes turns in one instance; set n_envs=1, and use no vector environment".into(),
            ));
        }
        if context.settings.has_experts() && (context.settings.use_sde || context.settings.population > 1) {
            return Err(LearnError::Input(
                "policy=experts cannot go with use_sde or a population; leave one out".into(),
            ));
        }
        let agent: Box<dyn Agent> = match config.algorithm() {
            Algorithm::Ppo => Box::new(Ppo::new(&mut context)),
            Algorithm::Dqn => off_policy::agent::<Dqn>(&config, &mut context),
            Algorithm::Sac => off_policy::agent::<Sac>(&config, &mut context),
            Algorithm::Td3 => off_policy::agent::<Td3>(&config, &mut context),
        };
        Ok(Self { collector: Collector::new(&context), config, spaces, seed, context, agent, interrupted: None })
    }

    pub fn config(&self) -> &Config {
        &self.config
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
        (self.seed, self.context.rng, self.interrupted) = (seed, Rng::seed_from_u64(seed), None);
    }

    /// Takes up a batch before training on it: goes on with a checkpoint's episodes where the environment can
    /// restore them, and otherwise starts new ones.
    pub fn attach(&mut self, episodes: &mut Episodes) -> Result<(), LearnError> {
        if episodes.spaces() != &self.spaces || episodes.instances() != self.context.settings.n_envs {
            let (Spaces { observation, action, .. }, n_envs) = (&self.spaces, self.context.settings.n_envs);
            return Err(LearnError::Input(format!(
                "this learner trains on {n_envs} instances with observations {observation} and actions {action}, \
                 and the environment now differs; start a new training"
            )));
        }
        if !self.interrupted.take().is_some_and(|state| episodes.restore(state)) {
            self.agent.abandon_episodes(&self.collector, &self.context);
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
        self.agent.learn(&self.collector, &mut self.context)?;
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
            spaces: self.spaces.clone(),
            encoder: self.context.normaliser.encoder.clone(),
            network,
            head,
            scale_wide_actions: scales_wide_actions(&self.config),
            actions: self.context.actions.clone(),
            action_repeat: self.context.settings.action_repeat,
            samples: false,
        })
    }

    /// Everything needed to go on: weights, optimisers, normalisers, stored experience and the generator, and the
    /// episodes under way in the attached batch if it can save them.
    pub fn save(&mut self, attached: Option<&Episodes>, out: &mut dyn std::io::Write) -> Result<(), LearnError> {
        let mut under_way = attached.map_or_else(|| self.interrupted.clone(), Episodes::state);
        let mut identity = (self.config.clone(), self.spaces.clone(), self.seed, self.context.planned_steps);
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
        if let Some(setting) =
            SETTINGS.iter().find(|setting| (!setting.live || stored.settings().population > 1) && differs(setting.name))
        {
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
        self.collector.persist(archive)?;
        self.agent.persist(archive, &mut self.context)?;
        // Last, since rebuilding a population draws from it.
        archive.value("rng", &mut self.context.rng)
    }
}
