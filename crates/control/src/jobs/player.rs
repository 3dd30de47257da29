//! Chooses actions for a batch: by a policy, by a controller or at random.

use rand::SeedableRng;
use rlsmith_env::{Controller, EnvError, Episodes, Status};
use rlsmith_nn::Rng;
use rlsmith_policy::internal::{ActionMap, Memory, Model, Workspace};

use super::disturbance::Disturber;

pub enum Actor<'a> {
    Random,
    Model(&'a Model),
    Controller(&'a mut dyn Controller),
}

pub(super) struct Player<'a> {
    actor: Actor<'a>,
    /// A model's, for each instance: a memory for each agent.
    memories: Vec<(Vec<Memory>, Workspace)>,
    agents: usize,
    map: ActionMap,
    decision: Vec<f32>,
    rng: Rng,
    /// One for each instance, or none.
    pub disturbers: Vec<Disturber>,
    pub actions: Vec<f64>,
}

impl<'a> Player<'a> {
    pub fn new(actor: Actor<'a>, episodes: &Episodes) -> Self {
        let map = ActionMap::new(&episodes.spaces().action, true);
        let instances = episodes.instances();
        let agents = episodes.spaces().agent_count();
        let memories = match actor {
            Actor::Model(model) => vec![(vec![model.memory(); agents], model.workspace(0)); instances],
            _ => Vec::new(),
        };
        let decision = vec![0.0; map.decision_len()];
        let actions = vec![0.0; map.decision_len() * instances];
        Self { actor, memories, agents, map, decision, rng: Rng::seed_from_u64(0), disturbers: Vec::new(), actions }
    }

    /// Fills in `actions` for the batch as it stands. Draws follow from the episode's seed, so an episode is the
    /// same whichever worker plays it.
    #[inline]
    pub fn choose(&mut self, episodes: &Episodes) -> Result<(), EnvError> {
        let frame = episodes.frame();
        for (instance, action) in self.actions.chunks_exact_mut(self.decision.len()).enumerate() {
            let mut disturber = self.disturbers.get_mut(instance);
            match episodes.status(instance) {
                Status::Waiting => continue,
                Status::Started => {
                    let seed = episodes.seed(instance);
                    self.rng = Rng::seed_from_u64(!seed);
                    if let Some((memories, workspace)) = self.memories.get_mut(instance) {
                        memories.iter_mut().for_each(|memory| memory.started = false);
                        workspace.rng = self.rng.clone();
                    }
                    if let Actor::Controller(controller) = &mut self.actor {
                        (0..self.agents)
                            .try_for_each(|agent| controller.begin(instance * self.agents + agent, seed))?;
                    }
                    disturber.iter_mut().for_each(|disturber| disturber.begin(seed));
                }
                _ => {}
            }
            let (observation, mask) = (frame.observation(instance), frame.mask(instance));
            let observation = disturber.as_mut().map_or(observation, |disturber| disturber.sense(observation));
            let (agent, reward) = match frame.turn(instance) {
                Some(turn) if turn.is_last() => continue,
                Some(turn) => (turn.agent, turn.reward),
                None => (0, frame.rewards[instance]),
            };
            let may_overstep = match &mut self.actor {
                Actor::Model(model) => {
                    let (memories, workspace) = &mut self.memories[instance];
                    memories[agent].reward = reward;
                    model.act(observation, mask, model.samples, &mut memories[agent], workspace, action);
                    model.has_inferred_spaces
                }
                Actor::Controller(controller) => {
                    let lane = instance * self.agents + agent;
                    controller.reward(lane, reward);
                    controller.act(lane, observation, mask, action).map(|()| true)?
                }
                Actor::Random => {
                    self.map.random_decision(mask, &mut self.rng, &mut self.decision);
                    self.map.decode(&self.decision, action);
                    false
                }
            };
            for real in self.map.reals.iter().filter(|_| may_overstep) {
                action[real.slot] = action[real.slot].clamp(real.low, real.high);
            }
            if let Some(disturber) = disturber {
                disturber.delay(action, &self.map, mask);
            }
        }
        Ok(())
    }
}
