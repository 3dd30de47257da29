//! The value that is trained.

use rand::SeedableRng;
use rlsmith_base::{Role, Seeds, mix};
use rlsmith_env::{Episodes, EpisodesState, Form, Spaces};
use rlsmith_nn::{Network, Rng, slice};
use rlsmith_policy::internal::Model;

use crate::algorithms::{Agent, Config};
use crate::archive::{self, Archive};
use crate::averaging::Average;
use crate::collector::Collector;
use crate::context::Context;
use crate::error::LearnError;
use crate::hindsight;
use crate::lagrangian::Lagrangian;
use crate::turns::Turns;

pub struct Learner {
    config: Config,
    seed: u64,
    pub(crate) context: Context,
    pub(crate) collector: Collector,
    /// With several agents it steps in the collector's place, with the collector's instances as its lanes.
    turns: Option<Turns>,
    average: Option<Average>,
    pub(crate) agent: Box<dyn Agent>,
    /// The episodes that were under way in the checkpoint that this was loaded from.
    interrupted: Option<EpisodesState>,
}

/// Those of every actor, and then any extractor's.
fn weights(agent: &dyn Agent, context: &Context) -> Vec<f32> {
    let others = agent.other_actors();
    let networks = [agent.actor().0].into_iter().chain(&others).map(Network::parameters);
    networks.chain(context.perception.iter().map(|own| own.extractor.parameters())).collect::<Vec<_>>().concat()
}

impl Learner {
    /// `planned_steps` is the length over which schedules run; training may stop before it or go on after.
    pub fn new(config: Config, spaces: Spaces, seed: u64, planned_steps: u64) -> Result<Self, LearnError> {
        config.algorithm().suits(&spaces).map_err(LearnError::Input)?;
        let mut context = Context::new(config.settings(), spaces, seed, planned_steps)?;
        if context.settings.hindsight > 0 && context.spaces.goals().is_none() {
            return Err(hindsight::unavailable());
        }
        if context.settings.population > 1 && context.settings.n_envs > 1 {
            return Err(LearnError::Input(
                "a population takes turns in one instance; set n_envs=1, and use one agent and no vector environment"
                    .into(),
            ));
        }
        let agent = config.build(&mut context)?;
        let turns = Turns::new(&context)?;
        let average = (context.settings.weight_averaging > 0.0).then(Average::default);
        Ok(Self {
            collector: Collector::new(&context),
            turns,
            average,
            config,
            seed,
            context,
            agent,
            interrupted: None,
        })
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
        let n_envs = self.context.settings.n_envs / self.context.spaces.agent_count();
        if !episodes.spaces().are_like(&self.context.spaces) || episodes.instances() != n_envs {
            let Spaces { observation, action, .. } = &self.context.spaces;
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
        if self.interrupted.take().is_some_and(|state| episodes.restore(state)) {
            return Ok(());
        }
        self.agent.abandon_episodes(&self.collector.instances, &mut self.context);
        let seeds = Seeds::new(Role::Training, mix(self.seed, self.steps()));
        let Some(turns) = &mut self.turns else {
            self.collector.choose_levels(episodes, &mut self.context);
            episodes.start(seeds)?;
            self.collector.begin(episodes, &mut self.context);
            return Ok(());
        };
        if !self.context.global_states.is_empty() {
            episodes.batch_mut().show_state();
        }
        episodes.start(seeds)?;
        for instance in 0..n_envs {
            turns.begin(instance, &mut self.collector.instances, episodes, self.agent.as_mut(), &mut self.context);
        }
        Ok(())
    }

    fn take_turns(&mut self, episodes: &mut Episodes) -> Result<bool, LearnError> {
        let pool = self.turns.as_ref().and_then(|turns| turns.pool.as_ref());
        let snapshot = pool.is_some_and(|pool| pool.is_due(self.steps())).then(|| self.policy()).transpose()?;
        let Some(turns) = &mut self.turns else { return Ok(false) };
        turns.pool.iter_mut().zip(snapshot).for_each(|(pool, snapshot)| pool.add(snapshot));
        turns.step(&mut self.collector.instances, episodes, self.agent.as_mut(), &mut self.context)
    }

    /// Steps each instance of the attached batch once, and learns if that is due. Says whether an episode ended.
    #[inline]
    pub fn step(&mut self, episodes: &mut Episodes) -> Result<bool, LearnError> {
        let ended = if self.turns.is_some() {
            self.take_turns(episodes)?
        } else {
            !self.agent.is_busy() && self.collector.step(episodes, self.agent.as_mut(), &mut self.context)?
        };
        self.agent.learn(&self.collector.instances, &mut self.context)?;
        if let Some(average) = self.average.as_mut().filter(|average| average.is_due(self.context.steps)) {
            average.add(
                weights(self.agent.as_ref(), &self.context),
                self.context.steps,
                self.context.settings.weight_averaging,
            );
        }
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
        if !slice::squared_norm(&weights(self.agent.as_ref(), &self.context)).is_finite() {
            return Err(LearnError::Diverged("weights"));
        }
        let (network, head) = self.agent.actor();
        let distilled = self.agent.distilled(&self.context);
        let average = self.average.as_ref().filter(|_| distilled.is_none());
        let (network, head) = distilled.unwrap_or_else(|| (network.clone(), head));
        let perception = self.context.perception.as_ref();
        let mut model = Model {
            spaces: self.context.spaces.clone(),
            encoder: self.context.normaliser.encoder.clone(),
            design: perception.map(|own| own.design.clone()).unwrap_or_default(),
            extractor: perception.map(|own| own.extractor.clone()),
            network,
            other_networks: self.agent.other_actors(),
            head,
            scale_wide_actions: self.context.scales_wide_actions,
            actions: self.context.actions.clone(),
            action_repeat: self.context.settings.action_repeat,
            samples: false,
            has_inferred_spaces: false,
        };
        average.inspect(|average| average.apply(&mut model));
        Ok(model)
    }

    /// Everything needed to go on: weights, optimisers, normalisers, stored experience and the generator, and the
    /// episodes under way in the attached batch if it can save them.
    pub fn save(&mut self, attached: Option<&Episodes>, out: &mut dyn std::io::Write) -> Result<(), LearnError> {
        let mut under_way = attached.map_or_else(|| self.interrupted.clone(), Episodes::state);
        let mut identity = (self.config.clone(), self.context.spaces.clone(), self.seed, self.context.planned_steps);
        let encoder = &self.context.normaliser.encoder;
        let is_plain = self.context.perception.is_none()
            && self.turns.is_none()
            && self.average.is_none()
            && self.context.settings.hindsight == 0
            && self.context.settings.model_steps == 0
            && encoder.view().is_none()
            && encoder.parts().iter().all(|part| part.form == Form::Plain);
        Archive::write(out, if is_plain { 1 } else { archive::FORMAT }, |archive| {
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
        self.context.perception.iter_mut().try_for_each(|perception| perception.persist(archive))?;
        self.turns.iter_mut().try_for_each(|turns| turns.persist(archive, &mut self.context))?;
        self.average.iter_mut().try_for_each(|average| average.persist(archive))?;
        self.agent.persist(archive, &mut self.context)?;
        // Last, since rebuilding a population draws from it.
        archive.value("rng", &mut self.context.rng)
    }
}
