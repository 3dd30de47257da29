//! Chooses actions for a batch, by a policy or at random.

use rand::SeedableRng;
use rlsmith_env::{Episodes, Status};
use rlsmith_nn::Rng;
use rlsmith_policy::internal::{ActionMap, Memory, Model, Workspace};

use super::disturbance::Disturber;

pub(super) struct Player<'a> {
    /// `None` plays at random.
    trained: Option<(&'a Model, Vec<Memory>, Workspace)>,
    map: ActionMap,
    decision: Vec<f32>,
    rng: Rng,
    /// One for each instance, or none.
    pub disturbers: Vec<Disturber>,
    pub actions: Vec<f64>,
}

impl<'a> Player<'a> {
    pub fn new(model: Option<&'a Model>, episodes: &Episodes) -> Self {
        let map = ActionMap::new(&episodes.spaces().action, true);
        let instances = episodes.instances();
        let trained = model.map(|model| (model, vec![model.memory(); instances], model.workspace(0)));
        let decision = vec![0.0; map.decision_len()];
        let actions = vec![0.0; map.decision_len() * instances];
        Self { trained, map, decision, rng: Rng::seed_from_u64(0), disturbers: Vec::new(), actions }
    }

    /// Fills in `actions` for the batch as it stands. Draws follow from the episode's seed, so an episode is the
    /// same whichever worker plays it.
    #[inline]
    pub fn choose(&mut self, episodes: &Episodes) {
        let frame = episodes.frame();
        for (instance, action) in self.actions.chunks_exact_mut(self.decision.len()).enumerate() {
            let status = episodes.status(instance);
            let mask = frame.mask(instance);
            if status == Status::Started {
                self.rng = Rng::seed_from_u64(!episodes.seed(instance));
            }
            match &mut self.trained {
                _ if status == Status::Waiting => {}
                Some((model, memories, workspace)) => {
                    if status == Status::Started {
                        memories[instance].started = false;
                        workspace.rng = self.rng.clone();
                    }
                    let observation = frame.observation(instance);
                    let memory = &mut memories[instance];
                    let Some(disturber) = self.disturbers.get_mut(instance) else {
                        model.act(observation, mask, model.samples, memory, workspace, action);
                        continue;
                    };
                    if status == Status::Started {
                        disturber.begin(episodes.seed(instance));
                    }
                    model.act(disturber.sense(observation), mask, model.samples, memory, workspace, action);
                    disturber.delay(action, &self.map, mask);
                }
                None => {
                    self.map.random_decision(mask, &mut self.rng, &mut self.decision);
                    self.map.decode(&self.decision, action);
                }
            }
        }
    }
}
