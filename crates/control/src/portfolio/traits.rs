//! What an environment's images, lists, hidden state, goals and agents call for: starts, and settings to search.

use rlsmith_env::{Form, Part};
use rlsmith_learn::Algorithm;
use rlsmith_search::Domain;
use serde_json::{Value, json};

use super::{Start, clock_span, real_actions};
use crate::check::{EnvCheck, SLOW_STEP_SECS};
use crate::sizing::Sizing;
use crate::spec::EnvSpec;

/// An image with a longer side is a picture, which is worth shrinking and may not show motion. Others are grids.
const GRID_SIDE: usize = 16;
/// Where nothing points to memory, it is tried only if a first trial has this many seconds.
const SECS_TO_TRY_MEMORY: f64 = 4.0;

/// The rough time of an update in a learned model, and the most that a real step gets.
const MODEL_UPDATE_SECS: f64 = 5e-4;
const MOST_UPDATES: u64 = 10;

/// From this cost of a step on, more arithmetic for each one pays.
const UNHURRIED_STEP_SECS: f64 = 1.5e-5;

const AVERAGED_SHARE: f64 = 0.08;

fn parsed(starts: Value) -> Vec<Start> {
    serde_json::from_value(starts).expect("the tests build every start")
}

impl Start {
    fn takes(&self, name: &str) -> bool {
        self.algorithm.setting(name).is_some()
    }

    /// With those of `settings` that it has not set.
    fn filled(mut self, settings: &Value) -> Self {
        for (name, value) in settings.as_object().into_iter().flatten() {
            if self.takes(name) && !self.settings.contains_key(name) {
                self.settings.insert(name.clone(), value.clone());
            }
        }
        self
    }
}

fn images(check: &EnvCheck) -> Vec<Part> {
    check.spaces.parts().into_iter().filter(|part| part.image().is_some()).collect()
}

/// Each image alone, and all of them, as far as anything is left.
fn omissions(check: &EnvCheck) -> Vec<Value> {
    let images = images(check);
    let others = check.spaces.parts().len() - images.len() - usize::from(check.spaces.agents.is_some());
    let all = (others > 0 && !images.is_empty()).then(|| images.iter().map(|part| part.name.clone()).collect());
    all.into_iter().chain(images.iter().filter(|_| images.len() > 1).map(|part| json!([part.name]))).collect()
}

/// Whether adapting to rewards within an episode could pay.
fn may_adapt(check: &EnvCheck, env: &EnvSpec) -> bool {
    env.task.has_variations() || !env.task.vary.is_empty() || check.dynamics.has_hidden_causes
}

fn hints_at_memory(check: &EnvCheck) -> bool {
    check.dynamics.has_hidden_causes || check.dynamics.has_hidden_motion
}

fn tries_memory(sizing: &Sizing, env: &EnvSpec) -> bool {
    hints_at_memory(&sizing.check) || may_adapt(&sizing.check, env) || sizing.first_trial_secs() >= SECS_TO_TRY_MEMORY
}

/// The range of a setting that is searched only where the environment calls for it.
pub(crate) fn open_domain(name: &str, sizing: &Sizing, env: &EnvSpec) -> Option<Domain> {
    let check = &sizing.check;
    let choices = match name {
        "clock" if check.timing_matters => vec![0.into(), clock_span(sizing).into()],
        "memory" if hints_at_memory(check) || may_adapt(check, env) => vec![0.into(), 32.into(), 64.into()],
        "hindsight" if check.has_goals => vec![0.into(), 2.into(), 4.into()],
        "leave_out" => [json!([])].into_iter().chain(omissions(check)).collect(),
        _ => return None,
    };
    (choices.len() > 1).then_some(Domain::Unordered(choices))
}

fn for_memory(sizing: &Sizing, env: &EnvSpec) -> Vec<Start> {
    let recurrent =
        Start::default().filled(&json!({"memory": 32, "learning_rate": 0.002, "n_epochs": 4, "ent_coef": 0.003}));
    let adapting = may_adapt(&sizing.check, env).then(|| recurrent.clone().with("memory_sees_reward", true));
    [recurrent].into_iter().chain(adapting).collect()
}

fn for_goals() -> Vec<Start> {
    let starts = parsed(json!([
        {"algorithm": "dqn", "settings": {"net_arch": [128, 128], "gamma": 0.9, "train_freq": 4, "batch_size": 128}},
        {"algorithm": "sac", "settings": {"gamma": 0.95, "ent_coef": "auto_0.02"}},
    ]));
    starts.into_iter().map(|start| start.filled(&json!({"hindsight": 4, "n_steps": 1}))).collect()
}

fn for_grids() -> Vec<Start> {
    let starts = parsed(json!([
        {"algorithm": "pqn", "settings": {"net_arch": [64], "n_envs": 32, "learning_rate": 0.0005}},
        {"algorithm": "ppo", "settings": {"net_arch": [64], "n_epochs": 3, "ent_coef": 0.01, "activation_fn": "relu"}},
    ]));
    starts.into_iter().map(|start| start.filled(&json!({"image_encoder": "conv"}))).collect()
}

fn for_pictures(sizing: &Sizing) -> Vec<Start> {
    let mut starts = parsed(json!([
        {"algorithm": "ppo", "settings": {"n_epochs": 4, "learning_rate": 0.001, "frame_stack": 2}},
        {"algorithm": "sac", "settings": {"n_steps": 3, "train_freq": 2, "batch_size": 64, "frame_stack": 3}},
        {"algorithm": "dqn", "settings": {"layer_norm": true, "batch_size": 32, "frame_stack": 2}},
        {"algorithm": "ppo", "settings": {"n_epochs": 4, "image_encoder": "points", "reconstruction_coef": 1.0}},
    ]));
    starts.swap(0, if sizing.steps_are_scarce() { 2 } else { 0 });
    starts.into_iter().map(|start| start.filled(&json!({"image_encoder": "conv", "image_size": 32}))).collect()
}

fn for_agents(check: &EnvCheck) -> Vec<Start> {
    let Some(agents) = &check.spaces.agents else { return Vec::new() };
    let mut starts = parsed(json!([
        {"algorithm": "pqn", "settings": {"q_lambda": 0.3, "exploration_final_eps": 0.2}},
        {"algorithm": "ppo", "settings": {"n_epochs": 4, "learning_rate": 0.001, "ent_coef": 0.03}},
        {"algorithm": "dqn", "settings": {"n_steps": 1, "exploration_final_eps": 0.2}},
    ]));
    let wide = json!({"net_arch": [128, 128], "activation_fn": "relu", "gamma": 0.98});
    starts = starts.into_iter().filter(|_| agents.compete()).map(|start| start.filled(&wide)).collect();
    let shared = Start::default().filled(&json!({"gamma": 0.95, "n_epochs": 4, "learning_rate": 0.001}));
    starts.extend((agents.state_len > 0).then(|| shared.clone().with("central_critic", true)));
    let are_unlike = agents.observations.iter().chain(&agents.actions).any(|&place| place > 0);
    starts.push(shared.with("separate_policies", are_unlike));
    starts
}

/// The derived list is for a few seconds. These get further in a long climb, where only the first few starts are tried.
fn for_long_climbs(sizing: &Sizing) -> Vec<Start> {
    let check = &sizing.check;
    let mut starts = parsed(json!([
        {"algorithm": "dqn", "settings": {"n_steps": 8, "gamma": 0.995, "layer_norm": true, "batch_size": 128}},
        {"algorithm": "sac", "settings": {"n_steps": 3, "train_freq": 2, "learning_rate": 0.002, "ent_coef": "auto_0.02"}},
    ]));
    let quiet = json!({
        "batch_size": 64, "n_steps": 64, "learning_rate": 0.0005, "log_std_init": -1.0, "gamma": 0.98, "gae_lambda": 0.9
    });
    starts.extend((real_actions(sizing) > 0).then(|| Start::default().filled(&quiet)));
    let has_time = check.step_secs >= UNHURRIED_STEP_SECS && sizing.has_long_trials();
    let is_plain = images(check).is_empty() && check.spaces.agents.is_none() && !check.has_goals;
    starts.retain(|_| has_time && is_plain && !sizing.steps_are_scarce());
    starts
}

/// Many updates for each real step, most of them on imagined ones.
fn in_a_model(sizing: &Sizing) -> Vec<Start> {
    let updates = sizing.updates_per_step(MODEL_UPDATE_SECS, MOST_UPDATES);
    let mut starts = parsed(json!([
        {"algorithm": "sac", "settings": {"n_steps": 3, "gamma": 0.98, "learning_rate": 0.002}},
        {"algorithm": "dqn", "settings": {"train_freq": 1, "target_update_interval": 25, "gamma": 0.98}},
    ]));
    starts.retain(|_| updates >= 2 && sizing.steps_are_dear() && sizing.check.can_be_modelled());
    let common = json!({"model_steps": 5, "gradient_steps": updates, "layer_norm": true, "learning_starts": 200});
    starts.into_iter().map(|start| start.filled(&common)).collect()
}

/// `place` is that of the first start with a network.
pub(super) fn adapted(mut starts: Vec<Start>, place: usize, sizing: &Sizing, env: &EnvSpec) -> Vec<Start> {
    let check = &sizing.check;
    let mut early = for_agents(check);
    early.extend(for_goals().into_iter().filter(|_| check.has_goals));
    let (mut next, mut late) = (Vec::new(), Vec::new());
    if let Some(list) = check.spaces.candidates() {
        let pointing = Start::default().filled(&json!({"pointer": true, "learning_rate": 0.002}));
        (if list.is_indexed { &mut early } else { &mut next }).push(pointing);
        // Pooling forgets the items' places, which the others need if those are the action.
        if list.is_indexed {
            starts = starts.into_iter().map(|start| start.filled(&json!({"list_encoder": "flat"}))).collect();
        }
    }
    let images = images(check);
    let has_pictures = images.iter().filter_map(Part::image).any(|image| image.side() > GRID_SIDE);
    let mut common = json!({"weight_averaging": AVERAGED_SHARE});
    if has_pictures {
        early.extend(omissions(check).into_iter().take(1).map(|names| starts[place].clone().with("leave_out", names)));
        early.extend(for_pictures(sizing));
        (common["image_size"], common["greyscale"]) = (GRID_SIDE.into(), true.into());
    }
    early.extend(for_long_climbs(sizing));
    if check.dynamics.has_fine_steps && !sizing.steps_are_scarce() {
        let held = json!({"learning_rate": 0.002, "action_repeat": 4, "n_steps": 64, "gamma": 0.98});
        next.push(Start::default().filled(&held));
    }
    let is_slow = sizing.budget.limits.secs.is_some() && check.step_secs >= SLOW_STEP_SECS;
    (if sizing.is_tight() {
        &mut early
    } else if is_slow {
        &mut next
    } else {
        &mut late
    })
    .extend(in_a_model(sizing));
    if check.dynamics.has_hidden_motion {
        next.push(starts[place].clone().with("frame_stack", 4));
    }
    if tries_memory(sizing, env) {
        (if hints_at_memory(check) { &mut next } else { &mut late }).extend(for_memory(sizing, env));
    }
    next.extend(for_grids().into_iter().filter(|_| !images.is_empty() && !has_pictures));
    starts.splice(place + 1..place + 1, next);
    starts.splice(place..place, early);
    starts.extend(late);
    starts.retain(|start| suits(start.algorithm, check));
    starts.into_iter().map(|start| start.filled(&common)).collect()
}

/// Those without encoders would have to take every pixel, or every place in a list, as it is.
fn suits(algorithm: Algorithm, check: &EnvCheck) -> bool {
    let is_large = |part: &Part| match part.form {
        Form::Image(image) => image.side() > GRID_SIDE,
        form => matches!(form, Form::List { is_flagged: true, .. }),
    };
    algorithm.suits(&check.spaces).is_ok()
        && (algorithm.setting("image_encoder").is_some() || !check.spaces.parts().iter().any(is_large))
}
