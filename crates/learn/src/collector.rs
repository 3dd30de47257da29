//! Turns raw steps into transitions between decisions, stacking frames and holding actions as a policy does.
//!
//! Every instance steps every time, but each decides on its own schedule: one whose episode ends in the middle of a
//! held action decides afresh while the others go on holding theirs.

use rlsmith_env::{Episodes, Status};
use rlsmith_policy::internal::{ActionMap, FrameStack};
use serde::{Deserialize, Serialize};

use crate::LearnError;
use crate::archive::Archive;
use crate::curriculum::{Curriculum, Method};
use crate::learner::{Agent, Context};
use crate::shaper::{Earnings, Shaper};

/// Beyond this a continuous decision can only come from a network that has blown up.
const LARGEST_DECISION: f32 = 1e8;

/// What an agent decides on.
pub(crate) struct Situation<'a> {
    pub instance: usize,
    pub features: &'a [f32],
    /// Empty if everything is legal.
    pub mask: &'a [bool],
    pub starts_episode: bool,
}

/// What came of a decision. Stacks are raw.
pub(crate) struct Transition<'a> {
    pub instance: usize,
    pub stack: &'a [f64],
    pub decision: &'a [f32],
    pub reward: f32,
    pub next_stack: &'a [f64],
    pub next_mask: &'a [bool],
    pub terminated: bool,
    pub truncated: bool,
}

#[derive(Clone, Serialize, Deserialize)]
struct Lane {
    /// The observations up to the decision that is held or due.
    stack: Vec<f64>,
    decision: Vec<f32>,
    /// Steps left in the held decision; at 0 a decision is due.
    holds: usize,
    reward: f64,
    discounted_return: f64,
    /// What the state of the held decision was thought to be worth, if a curriculum needs it.
    #[serde(default)]
    value: f32,
}

pub(crate) struct Collector {
    lanes: Vec<Lane>,
    features: Vec<f32>,
    next_stack: Vec<f64>,
    actions: Vec<f64>,
    shaper: Option<Shaper>,
    pub earnings: Earnings,
    /// Where the environment has several levels.
    pub curriculum: Option<Curriculum>,
}

impl Collector {
    pub fn new(context: &Context) -> Self {
        let (encoder, instances) = (&context.normaliser.encoder, context.settings.n_envs);
        let (stack, decision) = (vec![0.0; encoder.raw_len()], vec![0.0; context.actions.decision_len()]);
        // An instance that waits for its episode to start must still be sent a valid action.
        let mut action = vec![0.0; decision.len()];
        context.actions.decode(&decision, &mut action);
        Self {
            features: vec![0.0; encoder.width()],
            next_stack: stack.clone(),
            actions: action.repeat(instances),
            shaper: None,
            earnings: Earnings::default(),
            curriculum: None,
            lanes: vec![Lane { stack, decision, holds: 0, reward: 0.0, discounted_return: 0.0, value: 0.0 }; instances],
        }
    }

    /// Picks the levels of the episodes that are about to be started.
    pub fn choose_levels(&mut self, episodes: &mut Episodes, context: &mut Context) {
        let shares = episodes.batch().level_shares();
        if self.curriculum.as_ref().map_or(0, Curriculum::level_count) != shares.len() {
            self.curriculum = (shares.len() > 1).then(|| Curriculum::new(&shares, self.lanes.len()));
        }
        // A batch's first seeds are its own, so these episodes are never replays.
        for instance in 0..self.lanes.len() {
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
    fn inform_curriculum(&mut self, instance: usize, episodes: &Episodes, agent: &mut dyn Agent, context: &Context) {
        let (Some(curriculum), lane) = (&mut self.curriculum, &self.lanes[instance]) else { return };
        curriculum.note(instance, lane.value, lane.reward, context.normaliser.reward_map()(lane.reward as f32));
        if let Status::Ended { terminated } = episodes.status(instance) {
            context.normaliser.encoder.encode(&self.next_stack, &mut self.features);
            let final_value = if terminated { 0.0 } else { agent.value(&self.features, &[], context) };
            curriculum.end(instance, episodes.seed(instance), final_value, context.settings.gamma);
        }
    }

    /// Takes up episodes that have just been started.
    pub fn begin(&mut self, episodes: &Episodes, context: &mut Context) {
        for (instance, lane) in self.lanes.iter_mut().enumerate() {
            lane.begin(episodes.frame().observation(instance), context);
        }
        context.normaliser.refresh();
    }

    /// The raw stack on which an instance's latest or next decision rests.
    pub fn stack(&self, instance: usize) -> &[f64] {
        &self.lanes[instance].stack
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
        let is_guided = self.curriculum.is_some() && context.settings.curriculum != Method::None;
        for (instance, lane) in self.lanes.iter_mut().enumerate() {
            let status = episodes.status(instance);
            if lane.holds == 0 && status != Status::Waiting {
                context.normaliser.encoder.encode(&lane.stack, &mut self.features);
                let (mask, starts_episode) = (episodes.frame().mask(instance), status == Status::Started);
                agent.decide(
                    Situation { instance, features: &self.features, mask, starts_episode },
                    context,
                    &mut lane.decision,
                );
                if !lane.decision.iter().all(|value| value.abs() < LARGEST_DECISION) {
                    return Err(LearnError::Diverged("action"));
                }
                if is_guided {
                    lane.value = agent.value(&self.features, mask, context);
                    if !lane.value.is_finite() {
                        return Err(LearnError::Diverged("value estimates"));
                    }
                }
                lane.holds = context.settings.action_repeat;
            }
            context.actions.decode(&lane.decision, &mut self.actions[instance * action_len..]);
        }
        if self.shaper.is_none() && !context.settings.reward.is_empty() {
            self.shaper = Some(Shaper::new(&context.settings.reward, episodes)?);
        }
        self.shaper.iter_mut().for_each(|shaper| shaper.before_step(episodes));
        let before = episodes.steps();
        episodes.step(&self.actions)?;
        context.steps += episodes.steps() - before;
        if let Some(shaper) = &mut self.shaper {
            let is_held =
                |instance: usize| self.lanes[instance].holds_on(&context.actions, episodes.frame().mask(instance));
            shaper.after_step(episodes, &self.actions, context.settings.gamma, is_held, &mut self.earnings)?;
        }

        let mut any_ended = false;
        for instance in 0..self.lanes.len() {
            let lane = &mut self.lanes[instance];
            let (frame, status) = (episodes.frame(), episodes.status(instance));
            let (observation, mask) = (frame.observation(instance), frame.mask(instance));
            if status == Status::Started {
                lane.begin(observation, context);
                continue;
            }
            lane.reward += self.shaper.as_ref().map_or(frame.rewards[instance], |shaper| shaper.reward(instance));
            let ended = status != Status::Running;
            if !ended && lane.holds_on(&context.actions, mask) {
                lane.holds -= 1;
                continue;
            }
            self.next_stack.copy_from_slice(&lane.stack);
            self.next_stack.push_frame(observation);
            lane.discounted_return = lane.discounted_return * f64::from(context.settings.gamma) + lane.reward;
            context.normaliser.add_return(lane.discounted_return);
            let terminated = status == Status::Ended { terminated: true };
            let transition = Transition {
                instance,
                stack: &lane.stack,
                decision: &lane.decision,
                reward: lane.reward as f32,
                next_stack: &self.next_stack,
                next_mask: mask,
                terminated,
                truncated: ended && !terminated,
            };
            agent.observe(transition, context);
            if is_guided {
                self.inform_curriculum(instance, episodes, agent, context);
            }
            let lane = &mut self.lanes[instance];
            (lane.holds, lane.reward) = (0, 0.0);
            if ended {
                let is_ready = match self.choose_level(instance, episodes, context) {
                    Some(seed) => episodes.replay(instance, seed)?,
                    None => episodes.restart(instance)?,
                };
                if is_ready {
                    self.lanes[instance].begin(episodes.frame().observation(instance), context);
                }
            } else {
                std::mem::swap(&mut lane.stack, &mut self.next_stack);
                context.normaliser.add_observation(observation);
            }
            any_ended |= ended;
        }
        context.normaliser.refresh();
        Ok(any_ended)
    }

    pub fn persist(&mut self, archive: &mut Archive) -> Result<(), LearnError> {
        archive.value_if_any("earnings", &mut self.earnings)?;
        archive.value_if_any("curriculum", &mut self.curriculum)?;
        archive.value("lanes", &mut self.lanes)
    }
}

impl Lane {
    fn begin(&mut self, observation: &[f64], context: &mut Context) {
        self.stack.start_with(observation);
        (self.holds, self.reward, self.discounted_return) = (0, 0.0, 0.0);
        context.normaliser.add_observation(observation);
    }

    /// Whether the decision lasts beyond the step that has just been taken.
    fn holds_on(&self, actions: &ActionMap, mask: &[bool]) -> bool {
        self.holds > 1 && actions.allows(&self.decision, mask)
    }
}
