//! Q-learning in a table, for problems with few states.
//!
//! Departure: each update is over all the outcomes that its state and action have had, and the whole table is swept
//! as steps come in, as in Dyna (Sutton, 1990). It needs no learning rate, and far fewer steps. Some episodes head for
//! whatever has been tried least, by a second table that is learned in the same way.

use std::collections::BTreeMap;

use rand::RngExt;
use rlsmith_env::Spaces;
use rlsmith_nn::{Init, Network};
use rlsmith_policy::internal::{Encoder, Head, Input, greedy_choice};
use serde::{Deserialize, Serialize};

use super::{Agent, Built, Config, Cost, Definition, Sizes};
use crate::archive::Archive;
use crate::context::Context;
use crate::error::LearnError;
use crate::settings::settings;
use crate::transition::{InstanceState, Situation, Transition};

const MOST_ENTRIES: usize = 100_000;
const NOVELTY_DISCOUNT: f32 = 0.95;
/// What an untried action is worth to the deployed policy, which so takes one only where it knows no other.
const UNTRIED: f32 = -1e15;

pub(super) static DEFINITION: Definition = Definition {
    name: "tabular",
    settings: SETTINGS,
    groups: &[],
    has_replay: false,
    is_optional: false,
    unmet_need,
    cost,
    fit_to_length: |_, _, _| Vec::new(),
    build,
};

settings! {
    struct TabularSettings;

    gamma = Number(0.0, 1.0), "0.998", NearOne(0.99, 0.9995);
    n_envs = Integer(1, 65_536), "1", Fixed;

    frame_stack = Integer(1, 1), "1", Fixed;
    action_repeat = Integer(1, 1000), "1", Fixed;

    reward = Formula, "\"\"", Fixed;
    curriculum = CURRICULA, "\"none\"", Fixed;

    lagrange_rate = Number(0.0, 1.0), "0.05", Log(0.01, 0.3);
    limit_margin = Number(0.0, 10.0), "0.25", Ordered("[0.0, 0.25, 0.5, 1.0]");

    /// The share of the episodes that head for what has been tried least.
    exploring_share: live f32 = Number(0.0, 1.0), "0.5", Linear(0.1, 0.9);
    /// The states that are updated for each step, beside the one that it was in.
    planning_steps: live usize = Integer(0, MILLION), "4", Fixed;
}

fn unmet_need(spaces: &Spaces) -> Option<&'static str> {
    let encoder = Encoder::new(&spaces.observation, 1);
    let fits = matches!((encoder.inputs(), &spaces.action.choice_counts()[..], spaces.action.flat_len()),
        ([Input::OneHot { count, .. }], [actions], 1) if count * *actions as usize <= MOST_ENTRIES);
    (!fits).then_some("one discrete observation of up to 4,096 values, and a single discrete action")
}

fn cost(config: &Config, sizes: &Sizes) -> Cost {
    let entries = (sizes.inputs * sizes.outputs) as f64;
    // Its scattered reads take as long as a great deal of a network's arithmetic.
    let flops = 500.0 * sizes.outputs as f64 * (1 + config.typed::<TabularSettings>().planning_steps) as f64;
    Cost { flops, bytes: 100.0 * entries + 24.0 * (entries * sizes.inputs as f64).min(sizes.decisions as f64) }
}

/// What has come of one action in one state.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Outcomes {
    tries: u32,
    /// These two are means.
    reward: f32,
    costs: Vec<f32>,
    /// How often each state followed. The remaining tries ended the episode.
    next: BTreeMap<usize, u32>,
    is_illegal: bool,
}

#[derive(Serialize, Deserialize)]
struct Table {
    /// For each state, for each action.
    outcomes: Vec<Outcomes>,
    novelty: Vec<f32>,
    /// For each state: the highest value of a tried action, and the highest novelty.
    best: Vec<[f32; 2]>,
    /// The states that have been seen, and the next of them to be updated.
    seen: Vec<usize>,
    cursor: usize,
    /// For each instance.
    explores: Vec<bool>,
}

struct Tabular {
    own: TabularSettings,
    /// Linear, so that its weights are the values of the actions.
    actor: Network,
    table: Table,
    states: usize,
    actions: usize,
}

fn build(config: &Config, context: &mut Context) -> Built {
    let (states, actions) = (context.input_len(), context.actions.score_len());
    let mut actor = Network::new(context.settings.actor_shape(states, actions), Init::Uniform, &mut context.rng);
    actor.parameters_mut().fill(0.0);
    let most = 1.0 / (1.0 - NOVELTY_DISCOUNT);
    let table = Table {
        outcomes: vec![Outcomes::default(); states * actions],
        novelty: vec![most; states * actions],
        best: vec![[0.0, most]; states],
        seen: Vec::new(),
        cursor: 0,
        explores: vec![false; context.settings.n_envs],
    };
    Ok(Box::new(Tabular { own: config.typed(), actor, table, states, actions }))
}

impl Tabular {
    /// A value outside its space counts as the nearest state.
    fn state(&self, stack: &[f64], context: &Context) -> usize {
        let start = if let [Input::OneHot { start, .. }] = context.normaliser.encoder.inputs() { *start } else { 0.0 };
        ((stack[0] - start) as usize).min(self.states - 1)
    }

    fn update(&mut self, state: usize, context: &Context) {
        let table = &mut self.table;
        // An episode's end leads to a new start, so exploring has no reason to avoid one.
        let restart = table.seen.first().map_or(0.0, |&first| table.best[first][1]);
        let mut best = [UNTRIED, 0.0f32];
        for action in 0..self.actions {
            let entry = state * self.actions + action;
            let outcomes = &table.outcomes[entry];
            let mut value = UNTRIED;
            if outcomes.tries > 0 {
                let tries = outcomes.tries as f32;
                let (mut later, mut novelty) = (0.0, restart);
                for (&next, &count) in &outcomes.next {
                    later += count as f32 / tries * table.best[next][0];
                    novelty += count as f32 / tries * (table.best[next][1] - restart);
                }
                value =
                    context.lagrangian.charge_if_any(outcomes.reward, &outcomes.costs) + context.settings.gamma * later;
                table.novelty[entry] = 1.0 / (1.0 + tries) + NOVELTY_DISCOUNT * novelty;
            }
            self.actor.parameters_mut()[action * self.states + state] = value;
            best = [best[0].max(value), if outcomes.is_illegal { best[1] } else { best[1].max(table.novelty[entry]) }];
        }
        table.best[state] = best;
    }
}

impl Agent for Tabular {
    fn decide(&mut self, situation: Situation, context: &mut Context, decision: &mut [f32]) {
        if situation.starts_episode {
            self.table.explores[situation.instance] = context.rng.random::<f32>() < self.own.exploring_share;
        }
        let state = situation.features.iter().position(|&feature| feature > 0.0).unwrap_or(0);
        let outcomes = &mut self.table.outcomes[state * self.actions..][..self.actions];
        outcomes.iter_mut().zip(situation.mask).for_each(|(own, is_legal)| own.is_illegal = !is_legal);
        let (novelty, values) = (&self.table.novelty[state * self.actions..], &self.actor.parameters()[state..]);
        let mut legal = (0..self.actions).filter(|&action| !outcomes[action].is_illegal);
        // Where no action is known to be better, following the values would only repeat the first.
        let is_tied = legal.clone().all(|action| values[action * self.states] == self.table.best[state][0]);
        let explores =
            self.table.explores[situation.instance] || is_tied || legal.any(|action| outcomes[action].tries == 0);
        let score = |action: usize| if explores { novelty[action] } else { values[action * self.states] };
        decision[0] = greedy_choice(&context.actions.choices[0], score, situation.mask) as f32;
    }

    fn observe(&mut self, transition: Transition, context: &mut Context) {
        let [state, next] = [transition.stack, transition.next_stack].map(|stack| self.state(stack, context));
        let row = &mut self.table.outcomes[state * self.actions..][..self.actions];
        if row.iter().all(|own| own.tries == 0) {
            self.table.seen.push(state);
        }
        let outcomes = &mut row[transition.decision[0] as usize];
        outcomes.tries = outcomes.tries.saturating_add(1);
        let tries = outcomes.tries as f32;
        outcomes.reward += (transition.reward - outcomes.reward) / tries;
        outcomes.costs.resize(transition.costs.len(), 0.0);
        outcomes.costs.iter_mut().zip(transition.costs).for_each(|(mean, cost)| *mean += (cost - *mean) / tries);
        if !transition.terminated {
            let count = outcomes.next.entry(next).or_default();
            *count = count.saturating_add(1);
        }
        self.update(state, context);
        for _ in 0..self.own.planning_steps {
            // Backwards, since values flow from the states that were found late to those found early.
            self.table.cursor = self.table.cursor.checked_sub(1).unwrap_or(self.table.seen.len() - 1);
            self.update(self.table.seen[self.table.cursor], context);
        }
    }

    fn learn(&mut self, _: &[InstanceState], _: &mut Context) -> Result<(), LearnError> {
        Ok(())
    }

    fn abandon_episodes(&mut self, _: &[InstanceState], _: &mut Context) {}

    fn actor(&self) -> (&Network, Head) {
        (&self.actor, Head::Greedy)
    }

    fn value(&mut self, features: &[f32], _: &[bool], _: &Context) -> f32 {
        features.iter().position(|&feature| feature > 0.0).map_or(0.0, |state| self.table.best[state][0])
    }

    fn persist(&mut self, archive: &mut Archive, _: &mut Context) -> Result<(), LearnError> {
        archive.array("actor", self.actor.parameters_mut())?;
        archive.value("table", &mut self.table)
    }
}
