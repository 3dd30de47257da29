//! Hindsight experience replay (Andrychowicz et al., 2017): each step is replayed as if the goal had been one that its
//! episode reached later.
//!
//! Departure: an episode is relabelled once, when it ends, since the environment that knows the rewards may be slow to
//! call. The new transitions stand alone, so their targets hold one reward.

use std::ops::Range;

use rand::RngExt;
use rlsmith_env::Episodes;

use crate::algorithms::Agent;
use crate::context::Context;
use crate::error::LearnError;
use crate::transition::Transition;

#[derive(Clone)]
struct Step {
    decision: Vec<f32>,
    reward: f32,
    costs: Vec<f32>,
    next_mask: Vec<bool>,
    terminated: bool,
}

#[derive(Clone, Default)]
struct Episode {
    /// One more than there are steps, or none if its start was missed.
    observations: Vec<Vec<f64>>,
    steps: Vec<Step>,
}

pub(crate) struct Hindsight {
    achieved: Range<usize>,
    desired: Range<usize>,
    episodes: Vec<Episode>,
    /// Whether reaching the goal has always ended its episode. `None` until one has been reached.
    pub ends_at_goal: Option<bool>,
}

pub(crate) fn unavailable() -> LearnError {
    LearnError::Input(
        "`hindsight` needs a single agent's Dict observation with `achieved_goal` and `desired_goal`, and a method \
         `compute_reward(achieved_goal, desired_goal, info)` that works with an empty info; set hindsight=0"
            .into(),
    )
}

impl Hindsight {
    pub fn new(context: &Context) -> Option<Self> {
        let [achieved, desired] = Some(&context.spaces).filter(|_| context.settings.hindsight > 0)?.goals()?;
        let episodes = vec![Episode::default(); context.settings.n_envs];
        Some(Self { achieved, desired, episodes, ends_at_goal: None })
    }

    pub fn begin(&mut self, instance: usize, observation: &[f64]) {
        self.episodes[instance] = Episode { observations: vec![observation.into()], steps: Vec::new() };
    }

    pub fn note(&mut self, transition: &Transition, observation: &[f64]) {
        let Transition { instance, decision, reward, costs, next_mask, terminated, .. } = *transition;
        let episode = &mut self.episodes[instance];
        if !episode.observations.is_empty() {
            episode.observations.push(observation.into());
            let (decision, costs, next_mask) = (decision.into(), costs.into(), next_mask.into());
            episode.steps.push(Step { decision, reward, costs, next_mask, terminated });
        }
    }

    /// Shows the agent the episode that an instance has just ended, with other goals.
    pub fn relabel(
        &mut self,
        instance: usize,
        episodes: &mut Episodes,
        agent: &mut dyn Agent,
        context: &mut Context,
    ) -> Result<(), LearnError> {
        let Episode { observations, steps } = std::mem::take(&mut self.episodes[instance]);
        let len = steps.len();
        if len == 0 {
            return Ok(());
        }
        let copies = (0..len).flat_map(|step| std::iter::repeat_n(step, context.settings.hindsight));
        // Each is a step and the observation that gives its goal. The last shows what reaching a goal pays.
        let mut picks: Vec<_> = copies.map(|step| (step, context.rng.random_range(step + 1..=len))).collect();
        picks.push((len - 1, len));
        let reached = |at: usize| &observations[at][self.achieved.clone()];
        let achieved: Vec<f64> = picks.iter().flat_map(|pick| reached(pick.0 + 1)).copied().collect();
        let desired: Vec<f64> = picks.iter().flat_map(|pick| reached(pick.1)).copied().collect();
        let rewards = episodes.batch_mut().goal_rewards(&achieved, &desired)?;
        let rewards = rewards.filter(|own| own.len() == picks.len()).ok_or_else(unavailable)?;
        let mut rewards: Vec<f32> =
            rewards.iter().map(|own| (own * context.settings.action_repeat as f64) as f32).collect();
        let best = rewards.pop().unwrap_or_default();
        for step in steps.iter().filter(|step| step.reward >= best) {
            self.ends_at_goal = Some(step.terminated && self.ends_at_goal != Some(false));
        }

        let encoder = &context.normaliser.encoder;
        let [mut stack, mut next_stack] = [(); 2].map(|()| vec![0.0; encoder.raw_len()]);
        let mut observation = observations[0].clone();
        for (&(at, goal), reward) in picks.iter().zip(rewards) {
            let first = (at + 1).saturating_sub(encoder.frames());
            for (number, original) in observations.iter().enumerate().take(at + 2).skip(first) {
                observation.copy_from_slice(original);
                observation[self.desired.clone()].copy_from_slice(reached(goal));
                if number == first {
                    encoder.start_stack(&mut next_stack, &observation);
                    next_stack[encoder.frames_len()..].fill(first as f64);
                } else {
                    stack.copy_from_slice(&next_stack);
                    encoder.push_frame(&mut next_stack, &observation, &[], f64::NAN);
                }
            }
            let step = &steps[at];
            // An end that reaching the real goal brought would not have come with another goal.
            let terminated =
                (reward >= best && self.ends_at_goal == Some(true)) || (step.terminated && step.reward < best);
            agent.imagine(Transition {
                instance,
                stack: &stack,
                decision: &step.decision,
                reward,
                costs: &step.costs,
                next_stack: &next_stack,
                next_mask: &step.next_mask,
                terminated,
                truncated: !terminated,
            });
        }
        Ok(())
    }
}
