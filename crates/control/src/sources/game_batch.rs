//! Scores a game of several agents, and plays the sides that are not the policy's.

use rand::SeedableRng;
use rlsmith_env::{Agents, BatchEnv, Controller, EnvError, Frame, InfoTally, Spaces};
use rlsmith_nn::Rng;
use rlsmith_policy::internal::ActionMap;

/// Who moves for the sides that are not scored.
pub(super) enum Opponent {
    /// Whoever plays the batch, as in training.
    Caller,
    Random,
    /// With an instance for each agent of each game.
    Baseline(Box<dyn Controller>),
}

pub(super) struct GameBatch {
    batch: Box<dyn BatchEnv>,
    agents: Agents,
    opponent: Opponent,
    map: ActionMap,
    /// For each instance, its episode's seed and the opponent's draws.
    games: Vec<(u64, Rng)>,
    decision: Vec<f32>,
    actions: Vec<f64>,
}

impl GameBatch {
    pub fn new(batch: Box<dyn BatchEnv>, agents: Agents, opponent: Opponent) -> Self {
        let map = ActionMap::new(&batch.spaces().action, true);
        let games = vec![(0, Rng::seed_from_u64(0)); batch.instances()];
        Self { decision: vec![0.0; map.decision_len()], actions: Vec::new(), batch, agents, opponent, map, games }
    }

    fn begin(&mut self, instance: usize, seed: u64) -> Result<(), EnvError> {
        // Another stream than that of the policy's own draws.
        let draws = seed.rotate_left(32);
        self.games[instance] = (seed, Rng::seed_from_u64(draws));
        let Opponent::Baseline(controller) = &mut self.opponent else { return Ok(()) };
        let count = self.agents.names.len();
        (instance * count..(instance + 1) * count).try_for_each(|lane| controller.begin(lane, draws))
    }
}

impl BatchEnv for GameBatch {
    fn spaces(&self) -> &Spaces {
        self.batch.spaces()
    }

    fn instances(&self) -> usize {
        self.batch.instances()
    }

    fn reset_all(&mut self, seeds: &[u64], frame: &mut Frame) -> Result<(), EnvError> {
        seeds.iter().enumerate().try_for_each(|(instance, &seed)| self.begin(instance, seed))?;
        self.batch.reset_all(seeds, frame)
    }

    fn reset(&mut self, instance: usize, seed: u64, frame: &mut Frame) -> Result<bool, EnvError> {
        self.begin(instance, seed)?;
        self.batch.reset(instance, seed, frame)
    }

    fn step(&mut self, actions: &[f64], frame: &mut Frame) -> Result<(), EnvError> {
        actions.clone_into(&mut self.actions);
        let games = self.games.iter_mut().zip(self.actions.chunks_mut(self.decision.len()));
        for (instance, ((seed, rng), action)) in games.enumerate() {
            let turn = frame.turn(instance).filter(|turn| !turn.is_last() && !self.agents.is_scored(turn.agent, *seed));
            match (&mut self.opponent, turn) {
                (Opponent::Random, Some(_)) => {
                    self.map.random_decision(frame.mask(instance), rng, &mut self.decision);
                    self.map.decode(&self.decision, action);
                }
                (Opponent::Baseline(controller), Some(turn)) => {
                    let lane = instance * self.agents.names.len() + turn.agent;
                    controller.reward(lane, turn.reward);
                    controller.act(lane, frame.observation(instance), frame.mask(instance), action)?;
                    self.map
                        .reals
                        .iter()
                        .for_each(|real| action[real.slot] = action[real.slot].clamp(real.low, real.high));
                }
                _ => {}
            }
        }
        self.batch.step(&self.actions, frame)?;
        for (instance, (seed, _)) in self.games.iter().enumerate() {
            let share = frame.turn(instance).map(|turn| turn.reward * self.agents.weight(turn.agent, *seed));
            frame.rewards[instance] = share.unwrap_or_default();
        }
        Ok(())
    }

    fn distinct_episodes(&self) -> Option<usize> {
        // Each is played from every side, and against draws of its own.
        self.batch.distinct_episodes().filter(|_| !self.agents.compete())
    }

    fn tally_info(&mut self) {
        self.batch.tally_info();
    }

    fn info_tallies(&self, instance: usize) -> Vec<InfoTally> {
        self.batch.info_tallies(instance)
    }

    fn show_state(&mut self) {
        self.batch.show_state();
    }

    fn vary(&mut self, instance: usize, args: &str, options: &str) -> Result<(), EnvError> {
        self.batch.vary(instance, args, options)
    }
}
