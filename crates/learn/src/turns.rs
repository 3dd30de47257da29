//! Turns a game's turns into transitions. Each agent of each instance has a *lane*, which the algorithms take for an
//! instance of its own. A lane's transition runs from one of its turns to its next.

use rand::RngExt;
use rlsmith_env::{Agents, Episodes, Space, Status, Turn};
use rlsmith_policy::internal::Encoder;

use crate::algorithms::Agent;
use crate::archive::Archive;
use crate::context::Context;
use crate::error::LearnError;
use crate::normaliser::Normaliser;
use crate::self_play::{Opponent, Pool};
use crate::transition::{InstanceState, Transition};

pub(crate) struct Turns {
    agents: Agents,
    /// Only in a competitive game.
    pub pool: Option<Pool>,
    /// For each instance. Without one, the learner plays every side.
    opponents: Vec<Option<Opponent>>,
    /// For each lane, whether its next decision is its episode's first.
    is_new: Vec<bool>,
    /// Of the global state, if a critic sees it.
    normaliser: Option<Normaliser>,
    features: Vec<f32>,
    next_stack: Vec<f64>,
    actions: Vec<f64>,
}

impl Turns {
    /// `None` if there is only one agent.
    pub fn new(context: &Context) -> Result<Option<Self>, LearnError> {
        let Some(agents) = context.spaces.agents.clone() else { return Ok(None) };
        let settings = &context.settings;
        if settings.action_repeat > 1 || !settings.reward.is_empty() {
            let message = "with several agents, `action_repeat` and `reward` cannot be set; leave them out";
            return Err(LearnError::Input(message.into()));
        }
        let instances = settings.n_envs / agents.names.len();
        let bounds = vec![0.0; agents.state_len];
        let normaliser = || Normaliser::around(Encoder::new(&Space::continuous(&bounds, &bounds), 1), &[], settings);
        // A last turn must still be sent a valid action.
        let mut action = vec![0.0; context.actions.decision_len()];
        context.actions.decode(&vec![0.0; action.len()], &mut action);
        Ok(Some(Self {
            pool: agents.compete().then(Pool::new),
            opponents: (0..instances).map(|_| None).collect(),
            is_new: vec![false; settings.n_envs],
            normaliser: (!context.global_states.is_empty()).then(normaliser),
            features: vec![0.0; context.input_len()],
            next_stack: vec![0.0; context.normaliser.encoder.raw_len()],
            actions: action.repeat(instances),
            agents,
        }))
    }

    fn lane(&self, instance: usize, agent: usize) -> usize {
        instance * self.agents.names.len() + agent
    }

    /// The turn in an instance, unless it is an opponent's.
    fn own_turn<'a>(&self, episodes: &'a Episodes, instance: usize) -> Option<Turn<'a>> {
        let is_own = |turn: &Turn| self.agents.is_scored(turn.agent, episodes.seed(instance));
        episodes.frame().turn(instance).filter(|turn| self.opponents[instance].is_none() || is_own(turn))
    }

    /// Takes up a game that has just been started.
    pub fn begin(
        &mut self,
        instance: usize,
        lanes: &mut [InstanceState],
        episodes: &Episodes,
        agent: &mut dyn Agent,
        context: &mut Context,
    ) {
        let pool = self.pool.as_ref().filter(|_| context.rng.random::<f32>() < context.settings.pool_share);
        self.opponents[instance] = pool.and_then(|pool| pool.draw(&mut context.rng));
        lanes[self.lane(instance, 0)..self.lane(instance + 1, 0)].iter_mut().for_each(|state| state.holds = 0);
        self.arrive(instance, lanes, episodes, agent, context);
    }

    /// Completes the last transition of the agent whose turn has come, and readies its stack.
    fn arrive(
        &mut self,
        instance: usize,
        lanes: &mut [InstanceState],
        episodes: &Episodes,
        agent: &mut dyn Agent,
        context: &mut Context,
    ) {
        let Some(turn) = self.own_turn(episodes, instance) else { return };
        let (lane, frame) = (self.lane(instance, turn.agent), episodes.frame());
        if let Some(normaliser) = &mut self.normaliser {
            normaliser.add_observation(turn.state);
            normaliser.refresh();
            normaliser.encoder.encode(turn.state, &mut context.global_states[lane * turn.state.len()..]);
        }
        let state = &mut lanes[lane];
        self.is_new[lane] = state.holds == 0;
        if self.is_new[lane] {
            return state.begin(frame.observation(instance), context);
        }
        self.next_stack.copy_from_slice(&state.stack);
        state.push_frame(&mut self.next_stack, frame.observation(instance), turn.reward, context);
        state.discounted_return = state.discounted_return * f64::from(context.settings.gamma) + turn.reward;
        context.normaliser.add_return(state.discounted_return);
        let is_cut_off = turn.truncated || episodes.status(instance) != Status::Running;
        let transition = Transition {
            reward: turn.reward as f32,
            next_stack: &self.next_stack,
            terminated: turn.terminated,
            truncated: is_cut_off && !turn.terminated,
            ..cut_off(lane, state, frame.mask(instance))
        };
        agent.observe(transition, context);
        state.holds = 0;
        std::mem::swap(&mut state.stack, &mut self.next_stack);
        context.normaliser.add_newest(&state.stack);
    }

    /// Plays one turn in every instance. Says whether a game ended.
    pub fn step(
        &mut self,
        lanes: &mut [InstanceState],
        episodes: &mut Episodes,
        agent: &mut dyn Agent,
        context: &mut Context,
    ) -> Result<bool, LearnError> {
        let action_len = context.actions.decision_len();
        for instance in 0..self.opponents.len() {
            let frame = episodes.frame();
            let Some(turn) = frame.turn(instance).filter(|turn| !turn.is_last()) else { continue };
            let (lane, is_own) = (self.lane(instance, turn.agent), self.own_turn(episodes, instance).is_some());
            let action = &mut self.actions[instance * action_len..][..action_len];
            if let Some(opponent) = self.opponents[instance].as_mut().filter(|_| !is_own) {
                opponent.act(frame, instance, turn.reward, action);
                continue;
            }
            let state = &mut lanes[lane];
            state.decide(lane, frame.mask(instance), self.is_new[lane], &mut self.features, agent, context)?;
            state.holds = 1;
            context.actions.decode(&state.decision, action);
        }
        let before = episodes.steps();
        episodes.step(&self.actions)?;
        context.steps += episodes.steps() - before;

        let mut any_ended = false;
        for instance in 0..self.opponents.len() {
            if !episodes.has_failed(instance) {
                self.arrive(instance, lanes, episodes, agent, context);
            }
            if let Status::Ended { .. } = episodes.status(instance) {
                // A game that failed or reached the cap leaves some agents without a last turn.
                for lane in (self.lane(instance, 0)..self.lane(instance + 1, 0)).filter(|&lane| lanes[lane].holds > 0) {
                    agent.observe(cut_off(lane, &lanes[lane], &vec![true; context.mask_len]), context);
                }
                episodes.restart(instance)?;
                self.begin(instance, lanes, episodes, agent, context);
                any_ended = true;
            }
        }
        context.normaliser.refresh();
        Ok(any_ended)
    }

    pub fn persist(&mut self, archive: &mut Archive, context: &mut Context) -> Result<(), LearnError> {
        archive.flags("turns.is_new", &mut self.is_new)?;
        archive.array("turns.global_states", &mut context.global_states)?;
        if let Some(normaliser) = &mut self.normaliser {
            archive.within("turns.", |archive| normaliser.persist(archive))?;
        }
        self.pool.iter_mut().try_for_each(|pool| pool.persist(archive))
    }
}

/// A decision of which nothing came.
fn cut_off<'a>(lane: usize, state: &'a InstanceState, next_mask: &'a [bool]) -> Transition<'a> {
    Transition {
        instance: lane,
        stack: &state.stack,
        decision: &state.decision,
        reward: 0.0,
        costs: &[],
        next_stack: &state.stack,
        next_mask,
        terminated: false,
        truncated: true,
    }
}
