//! Turns raw steps into transitions between decisions, stacking frames and holding actions as a policy does.
//!
//! Every instance steps every time, but each decides on its own schedule: one whose episode ends in the middle of a
//! held action decides afresh while the others go on holding theirs.

use rand::RngExt;
use rlsmith_env::{Episodes, Status};
use rlsmith_policy::internal::ActionMap;

use crate::algorithms::Agent;
use crate::archive::Archive;
use crate::context::Context;
use crate::curriculum::{Curriculum, Method};
use crate::error::LearnError;
use crate::hindsight::Hindsight;
use crate::shaper::{Earnings, Shaper};
use crate::transition::{InstanceState, Situation, Transition};

/// Beyond this a continuous decision can only come from a network that has blown up.
const LARGEST_DECISION: f32 = 1e8;
/// A policy that sees rewards goes without them in this share of its episodes, since its user may not give it any.
const HIDDEN_REWARD_SHARE: f32 = 0.25;

pub(crate) struct Collector {
    pub instances: Vec<InstanceState>,
    features: Vec<f32>,
    next_stack: Vec<f64>,
    actions: Vec<f64>,
    shaper: Option<Shaper>,
    hindsight: Option<Hindsight>,
    pub earnings: Earnings,
    /// Where the environment has several levels.
    pub curriculum: Option<Curriculum>,
    /// The lowest and highest reward of a decision so far, with zero between them.
    reward_range: (f64, f64),
}

impl Collector {
    pub fn new(context: &Context) -> Self {
        let encoder = &context.normaliser.encoder;
        let stack = vec![0.0; encoder.raw_len()];
        let decision = vec![0.0; context.actions.decision_len()];
        // An instance that waits for its episode to start must still be sent a valid action.
        let mut action = vec![0.0; decision.len()];
        context.actions.decode(&decision, &mut action);
        let state = InstanceState {
            stack,
            decision,
            holds: 0,
            reward: 0.0,
            discounted_return: 0.0,
            value: 0.0,
            costs: Vec::new(),
            hides_reward: false,
        };
        Self {
            features: vec![0.0; context.input_len()],
            next_stack: state.stack.clone(),
            actions: action.repeat(context.settings.n_envs),
            shaper: None,
            hindsight: Hindsight::new(context),
            earnings: Earnings::default(),
            curriculum: None,
            reward_range: (0.0, 0.0),
            instances: vec![state; context.settings.n_envs],
        }
    }

    /// Picks the levels of the episodes that are about to be started.
    pub fn choose_levels(&mut self, episodes: &mut Episodes, context: &mut Context) {
        let shares = episodes.batch().level_shares();
        if self.curriculum.as_ref().map_or(0, Curriculum::level_count) != shares.len() {
            self.curriculum = (shares.len() > 1).then(|| Curriculum::new(&shares, self.instances.len()));
        }
        // A batch's first seeds are its own, so these episodes are never replays.
        for instance in 0..self.instances.len() {
            self.choose_level(instance, episodes, context);
        }
    }

    /// Returns the seed, if the episode is to be one that was played before.
    fn choose_level(&mut self, instance: usize, episodes: &mut Episodes, context: &mut Context) -> Option<u64> {
        let (level, seed) = self.curriculum.as_mut()?.begin(instance, context.settings.curriculum, &mut context.rng);
        episodes.choose_level(instance, level);
        seed
    }

    /// Tells the curriculum of the decision that an instance has just completed.
    fn inform_curriculum(
        &mut self,
        instance: usize,
        episodes: &Episodes,
        agent: &mut dyn Agent,
        context: &mut Context,
    ) {
        let Some(curriculum) = &mut self.curriculum else { return };
        let state = &self.instances[instance];
        curriculum.note(instance, state.value, state.reward, context.normaliser.reward_map()(state.reward as f32));
        if let Status::Ended { terminated } = episodes.status(instance) {
            context.glance(instance, &self.next_stack, false, &mut self.features);
            let final_value = if terminated { 0.0 } else { agent.value(&self.features, &[], context) };
            curriculum.end(instance, episodes.seed(instance), final_value, context.settings.gamma);
        }
    }

    /// Takes up episodes that have just been started.
    pub fn begin(&mut self, episodes: &Episodes, context: &mut Context) {
        for (instance, state) in self.instances.iter_mut().enumerate() {
            state.begin(episodes.frame().observation(instance), context);
        }
        context.normaliser.refresh();
    }

    /// Steps every instance once. Says whether an episode ended.
    #[inline]
    pub fn step(
        &mut self,
        episodes: &mut Episodes,
        agent: &mut dyn Agent,
        context: &mut Context,
    ) -> Result<bool, LearnError> {
        let action_len = context.actions.decision_len();
        let uses_curriculum = self.curriculum.is_some() && context.settings.curriculum != Method::None;
        for (instance, state) in self.instances.iter_mut().enumerate() {
            let status = episodes.status(instance);
            if state.holds == 0 && status != Status::Waiting {
                let mask = episodes.frame().mask(instance);
                let starts_episode = status == Status::Started;
                state.decide(instance, mask, starts_episode, &mut self.features, agent, context)?;
                if let Some(hindsight) = self.hindsight.as_mut().filter(|_| starts_episode) {
                    hindsight.begin(instance, episodes.frame().observation(instance));
                }
                if uses_curriculum {
                    state.value = agent.value(&self.features, mask, context);
                    if !state.value.is_finite() {
                        return Err(LearnError::Diverged("value estimates"));
                    }
                }
                state.holds = context.settings.action_repeat;
            }
            context.actions.decode(&state.decision, &mut self.actions[instance * action_len..]);
        }
        if self.shaper.is_none() && !context.settings.reward.is_empty() {
            self.shaper = Some(Shaper::new(&context.settings.reward, episodes)?);
        }
        if let Some(shaper) = &mut self.shaper {
            shaper.before_step(episodes);
        }
        let before = episodes.steps();
        episodes.step(&self.actions)?;
        context.steps += episodes.steps() - before;
        if let Some(shaper) = &mut self.shaper {
            let is_held =
                |instance: usize| self.instances[instance].holds_on(&context.actions, episodes.frame().mask(instance));
            shaper.after_step(episodes, &self.actions, context.settings.gamma, is_held, &mut self.earnings)?;
        }

        let mut any_ended = false;
        for instance in 0..self.instances.len() {
            let state = &mut self.instances[instance];
            let frame = episodes.frame();
            let status = episodes.status(instance);
            let observation = frame.observation(instance);
            let mask = frame.mask(instance);
            if status == Status::Started {
                state.begin(observation, context);
                continue;
            }
            let has_failed = episodes.has_failed(instance);
            if !has_failed {
                state.reward += self.shaper.as_ref().map_or(frame.rewards[instance], |shaper| shaper.reward(instance));
                if !state.costs.is_empty() {
                    for (cost, reading) in state.costs.iter_mut().zip(frame.readings(instance)) {
                        *cost += reading.cost as f32;
                    }
                }
            }
            let ended = status != Status::Running;
            if !ended && state.holds_on(&context.actions, mask) {
                state.holds -= 1;
                continue;
            }
            self.next_stack.copy_from_slice(&state.stack);
            let mut terminated = status == Status::Ended { terminated: true };
            let (lowest, highest) = self.reward_range;
            if !has_failed {
                state.push_frame(&mut self.next_stack, observation, frame.rewards[instance], context);
                self.reward_range = (lowest.min(state.reward), highest.max(state.reward));
            } else if lowest < 0.0 {
                // An end would spare the penalties to come. So a failure counts as the worst of steps, leading nowhere.
                state.reward = lowest - (highest - lowest);
                terminated = false;
            } else {
                state.reward = 0.0;
            }
            state.discounted_return = state.discounted_return * f64::from(context.settings.gamma) + state.reward;
            context.normaliser.add_return(state.discounted_return);
            let transition = Transition {
                instance,
                stack: &state.stack,
                decision: &state.decision,
                reward: state.reward as f32,
                costs: &state.costs,
                next_stack: &self.next_stack,
                next_mask: mask,
                terminated,
                truncated: ended && !terminated,
            };
            if let Some(hindsight) = self.hindsight.as_mut().filter(|_| !has_failed) {
                hindsight.note(&transition, observation);
            }
            agent.observe(transition, context);
            if !state.costs.is_empty() {
                context.lagrangian.note_decision(state.reward, &state.costs);
                state.costs.fill(0.0);
                if ended && !has_failed {
                    let period = agent.response_decisions(context);
                    let limits = episodes.batch().limits();
                    context.lagrangian.note_episode(limits, frame.readings(instance), period, &context.settings);
                }
            }
            if uses_curriculum {
                self.inform_curriculum(instance, episodes, agent, context);
            }
            let state = &mut self.instances[instance];
            state.holds = 0;
            state.reward = 0.0;
            if ended {
                if let Some(hindsight) = &mut self.hindsight {
                    hindsight.relabel(instance, episodes, agent, context)?;
                }
                let is_ready = match self.choose_level(instance, episodes, context) {
                    Some(seed) => episodes.replay(instance, seed)?,
                    None => episodes.restart(instance)?,
                };
                if is_ready {
                    self.instances[instance].begin(episodes.frame().observation(instance), context);
                }
            } else {
                std::mem::swap(&mut state.stack, &mut self.next_stack);
                context.normaliser.add_newest(&state.stack);
            }
            any_ended |= ended;
        }
        context.normaliser.refresh();
        Ok(any_ended)
    }

    pub fn persist(&mut self, archive: &mut Archive) -> Result<(), LearnError> {
        archive.value_if_any("earnings", &mut self.earnings)?;
        archive.value_if_any("curriculum", &mut self.curriculum)?;
        archive.value_if_any("reward_range", &mut self.reward_range)?;
        if let Some(hindsight) = &mut self.hindsight {
            archive.value("hindsight.ends_at_goal", &mut hindsight.ends_at_goal)?;
        }
        archive.value("lanes", &mut self.instances)
    }
}

impl InstanceState {
    pub fn begin(&mut self, observation: &[f64], context: &mut Context) {
        context.normaliser.encoder.start_stack(&mut self.stack, observation);
        self.holds = 0;
        self.reward = 0.0;
        self.discounted_return = 0.0;
        self.costs.clear();
        self.costs.resize(context.lagrangian.len(), 0.0);
        self.hides_reward = context.settings.memory_sees_reward && context.rng.random::<f32>() < HIDDEN_REWARD_SHARE;
        context.normaliser.add_newest(&self.stack);
    }

    /// Leaves the features that it decided on in `features`.
    #[inline]
    pub fn decide(
        &mut self,
        instance: usize,
        mask: &[bool],
        starts_episode: bool,
        features: &mut [f32],
        agent: &mut dyn Agent,
        context: &mut Context,
    ) -> Result<(), LearnError> {
        context.perceive(instance, &self.stack, starts_episode, features);
        agent.decide(Situation { instance, features, mask, starts_episode }, context, &mut self.decision);
        let is_sound = self.decision.iter().all(|value| value.abs() < LARGEST_DECISION);
        if is_sound { Ok(()) } else { Err(LearnError::Diverged("action")) }
    }

    /// Adds to a copy of the stack what came of the decision.
    #[inline]
    pub fn push_frame(&self, stack: &mut [f64], observation: &[f64], reward: f64, context: &Context) {
        let reward = if self.hides_reward { f64::NAN } else { reward };
        context.normaliser.encoder.push_frame(stack, observation, &self.decision, reward);
    }

    /// Whether the decision lasts beyond the step that has just been taken.
    fn holds_on(&self, actions: &ActionMap, mask: &[bool]) -> bool {
        self.holds > 1 && actions.allows(&self.decision, mask)
    }
}
