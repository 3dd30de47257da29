//! Every learner on tiny environments with known answers.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use rlsmith_env::{Batch, EnvError, Environment, Episodes, Space, Step, classic};
use rlsmith_learn::{Algorithm, Config, LearnError, Learner};
use rlsmith_policy::Policy;
use serde_json::{Value, json};

/// A two-way fork, taken by a discrete action or by a continuous one's sign.
#[derive(Clone, Copy)]
struct Probe {
    continuous: bool,
    /// From the state and the way taken: the next state, the reward, terminated and truncated.
    dynamics: fn(usize, bool) -> (usize, f64, bool, bool),
    starts: u64,
    state: usize,
}

impl Environment for Probe {
    fn observation_space(&self) -> Space {
        Space::discrete(4)
    }

    fn action_space(&self) -> Space {
        if self.continuous { Space::continuous(&[-50.0], &[50.0]) } else { Space::discrete(2) }
    }

    fn reset(&mut self, seed: u64, observation: &mut [f64]) -> Result<(), EnvError> {
        self.state = (seed % self.starts) as usize;
        observation[0] = self.state as f64;
        Ok(())
    }

    fn step(&mut self, action: &[f64], observation: &mut [f64]) -> Result<Step, EnvError> {
        let (state, reward, terminated, truncated) = (self.dynamics)(self.state, action[0] > 0.0);
        self.state = state;
        observation[0] = state as f64;
        Ok(Step::new(reward, terminated, truncated))
    }
}

fn config(algorithm: &str, values: &Value) -> Config {
    Config::new(Algorithm::parse(algorithm).unwrap()).with(values.as_object().unwrap()).unwrap()
}

fn train<E: Environment + 'static>(algorithm: &str, steps: u64, make: impl Fn() -> E) -> Policy {
    let quick = match algorithm {
        "ppo" => json!({"n_steps": 16, "batch_size": 64, "learning_rate": 0.003, "gae_lambda": 0.5}),
        "pqn" => json!({"n_steps": 4, "batch_size": 32, "learning_rate": 0.003, "exploration_final_eps": 0.2}),
        "dqn" => json!({"train_freq": 1, "target_update_interval": 50, "learning_starts": 100}),
        _ => json!({"batch_size": 64, "tau": 0.05, "learning_starts": 300}),
    };
    let config = match algorithm {
        "ars" | "cmaes" => config(algorithm, &json!({"n_envs": 3})),
        "tabular" => config(algorithm, &json!({"gamma": 0.9})),
        _ => config(algorithm, &quick).with(json!({"net_arch": [32], "gamma": 0.9}).as_object().unwrap()).unwrap(),
    };
    let mut episodes = Episodes::new(Box::new(Batch::new(config.settings().n_envs, make).unwrap()), 1000);
    let mut learner = Learner::new(config, episodes.spaces().clone(), 1, steps).unwrap();
    learner.attach(&mut episodes).unwrap();
    learner.advance(&mut episodes, steps).unwrap();
    Policy::from_model(learner.policy().unwrap())
}

/// The way that each kind of learner takes from each starting state.
fn assert_ways(dynamics: fn(usize, bool) -> (usize, f64, bool, bool), expected: &[bool]) {
    for (algorithm, continuous) in [
        ("ppo", false),
        ("ppo", true),
        ("dqn", false),
        ("sac", true),
        ("td3", true),
        ("tabular", false),
        ("pqn", false),
        ("tqc", true),
    ] {
        let mut policy =
            train(algorithm, 6000, || Probe { continuous, dynamics, starts: expected.len() as u64, state: 0 });
        let ways: Vec<_> =
            (0..expected.len()).map(|state| policy.act(&[state as f64], None).unwrap()[0] > 0.0).collect();
        assert_eq!(ways, expected, "{algorithm}, continuous: {continuous}");
    }
}

#[test]
fn the_action_depends_on_the_observation() {
    assert_ways(|state, way| (0, f64::from(way == (state == 1)), true, false), &[false, true]);
}

#[test]
fn a_later_larger_reward_beats_a_prompt_one() {
    let dynamics = |state, way| match (state, way) {
        (0, false) => (3, 0.3, true, false),
        (2, _) => (3, 1.0, true, false),
        _ => (state + 1, 0.0, false, false),
    };
    assert_ways(dynamics, &[true]);
}

#[test]
fn evolution_strategies_follow_whole_returns() {
    let dynamics = |state, way| match (state, way) {
        (0, false) => (3, 0.3, true, false),
        (0, true) => (1, 0.0, false, false),
        (_, way) => (3, f64::from(!way), true, false),
    };
    for (algorithm, continuous) in [("ars", false), ("ars", true), ("cmaes", false), ("cmaes", true)] {
        let mut policy = train(algorithm, 3000, || Probe { continuous, dynamics, starts: 1, state: 0 });
        assert_eq!([0.0, 1.0].map(|state| policy.act(&[state], None).unwrap()[0] > 0.0), [true, false]);
    }
}

#[test]
fn a_time_limit_bootstraps_and_a_termination_does_not() {
    // Each episode lasts one step. Stopping pays 1; going on pays 0.5 and would be worth 5 if it were not cut off.
    assert_ways(|_, way| if way { (0, 0.5, false, true) } else { (0, 1.0, true, false) }, &[true]);
    // Here the time limit leads to a state that is seen to cost, so the bootstrap must use the final observation.
    let dynamics = |state, way| match (state, way) {
        (0, true) => (1, 0.5, false, true),
        (0, false) => (1, 0.0, true, false),
        (_, way) => (0, if way { -2.0 } else { -3.0 }, true, false),
    };
    assert_ways(dynamics, &[false, true]);
}

/// A point on a line, which the action moves. It is paid for being near 0.5, and falls off beyond 1.
struct Line(f64, bool);

impl Environment for Line {
    fn observation_space(&self) -> Space {
        Space::continuous(&[-2.0], &[2.0])
    }

    fn action_space(&self) -> Space {
        if self.1 { Space::continuous(&[0.0], &[1.0]) } else { Space::discrete(2) }
    }

    fn reset(&mut self, seed: u64, observation: &mut [f64]) -> Result<(), EnvError> {
        self.0 = (seed % 19) as f64 / 10.0 - 0.9;
        observation[0] = self.0;
        Ok(())
    }

    fn step(&mut self, action: &[f64], observation: &mut [f64]) -> Result<Step, EnvError> {
        // The reward is for where the point was, so a right action needs the model's next state.
        let reward = 2.0 - (self.0 - 0.5).abs();
        self.0 += 0.4 * (action[0] - 0.5);
        observation[0] = self.0;
        Ok(Step::new(reward, self.0.abs() > 1.0, false))
    }
}

#[test]
fn a_learner_that_sees_only_imagined_steps_finds_the_way() {
    for (algorithm, own) in [("sac", json!({"tau": 0.05})), ("dqn", json!({"target_update_interval": 10}))] {
        let common = json!({
            "model_steps": 1, "model_share": 1, "n_envs": 1, "train_freq": 1, "gradient_steps": 5, "gamma": 0.8,
            "learning_starts": 200, "batch_size": 64, "net_arch": [32, 32], "learning_rate": 0.003,
        });
        let config = config(algorithm, &common).with(own.as_object().unwrap()).unwrap();
        let mut episodes = Episodes::new(Box::new(Batch::new(1, || Line(0.0, algorithm == "sac")).unwrap()), 10);
        let mut learner = Learner::new(config, episodes.spaces().clone(), 1, 500).unwrap();
        learner.attach(&mut episodes).unwrap();
        learner.advance(&mut episodes, 500).unwrap();
        let mut policy = Policy::from_model(learner.policy().unwrap());
        let goes_up = [-0.8, -0.3, 0.2, 0.8].map(|place| policy.act(&[place], None).unwrap()[0] > 0.5);
        assert_eq!(goes_up, [true, true, true, false], "{algorithm}");
    }
}

/// In state 0, action 0 costs 0.5 and action 1 leads to state 1. There only action 0 is legal, and it costs 1.
struct Masked([bool; 2]);

impl Environment for Masked {
    fn observation_space(&self) -> Space {
        Space::discrete(2)
    }

    fn action_space(&self) -> Space {
        Space::discrete(2)
    }

    fn reset(&mut self, _: u64, observation: &mut [f64]) -> Result<(), EnvError> {
        self.0 = [true; 2];
        observation[0] = 0.0;
        Ok(())
    }

    fn step(&mut self, action: &[f64], observation: &mut [f64]) -> Result<Step, EnvError> {
        assert!(self.0[action[0] as usize], "an illegal action was taken");
        let step = Step::new(
            if self.0[1] && action[0] == 0.0 { -0.5 } else { -f64::from(!self.0[1]) },
            action[0] == 0.0,
            false,
        );
        self.0 = [true, false];
        observation[0] = 1.0;
        Ok(step)
    }

    fn action_mask(&self) -> Option<&[bool]> {
        Some(&self.0)
    }
}

#[test]
fn masks_hold_in_exploration_and_in_targets() {
    for algorithm in ["ppo", "dqn", "ars", "tabular", "cmaes", "pqn"] {
        assert_eq!(
            train(algorithm, 4000, || Masked([true; 2])).act(&[0.0], Some(&[true; 2])).unwrap(),
            [0.0],
            "{algorithm}"
        );
    }
}

fn variety() -> Vec<(&'static str, Config)> {
    let formulated = json!({"frame_stack": 3, "clock": 9, "action_repeat": 2, "rnd_coef": 0.1, "layer_norm": true, "noise_correlation": 0.5});
    let replaying = json!({"buffer_size": 300, "learning_starts": 50, "batch_size": 32, "n_steps": 3, "n_envs": 2});
    let both = |algorithm| config(algorithm, &formulated).with(replaying.as_object().unwrap()).unwrap();
    vec![
        ("CartPole-v1", config("ppo", &json!({"n_steps": 16, "net_arch": [128, 128], "learning_rate": "lin_0.001"}))),
        ("CartPole-v1", config("ppo", &formulated).with(json!({"n_steps": 8}).as_object().unwrap()).unwrap()),
        ("Pendulum-v1", config("ppo", &json!({"n_steps": 16, "use_sde": true}))),
        ("CartPole-v1", both("dqn")),
        ("Pendulum-v1", both("sac")),
        ("Pendulum-v1", config("sac", &replaying).with(json!({"use_sde": true}).as_object().unwrap()).unwrap()),
        ("Pendulum-v1", both("td3")),
        ("Pendulum-v1", both("tqc")),
        ("Pendulum-v1", both("sac").with(json!({"model_steps": 3}).as_object().unwrap()).unwrap()),
        ("CartPole-v1", config("pqn", &json!({"n_steps": 8, "n_envs": 4, "frame_stack": 2, "action_repeat": 2}))),
    ]
}

fn open(id: &str, config: &Config) -> Episodes {
    Episodes::new(classic::open(id, config.settings().n_envs).unwrap(), 1000)
}

fn started(id: &str, config: &Config, seed: u64, steps: u64) -> (Learner, Episodes) {
    let mut episodes = open(id, config);
    let mut learner = Learner::new(config.clone(), episodes.spaces().clone(), seed, 1600).unwrap();
    learner.attach(&mut episodes).unwrap();
    learner.advance(&mut episodes, steps).unwrap();
    (learner, episodes)
}

fn weights(learner: &Learner) -> Vec<u8> {
    Policy::from_model(learner.policy().unwrap()).to_bytes()
}

#[test]
fn a_checkpoint_continues_exactly_and_only_the_seed_changes_the_result() {
    for (id, config) in variety().into_iter().chain([
        ("Pendulum-v1", config("ars", &json!({"n_delta": 1, "n_envs": 2}))),
        ("Pendulum-v1", config("cmaes", &json!({"pop_size": 3}))),
    ]) {
        let unbroken = weights(&started(id, &config, 7, 1600).0);
        assert_ne!(unbroken, weights(&started(id, &config, 8, 1600).0));

        let (mut first, episodes) = started(id, &config, 7, 1000);
        let mut bytes = Vec::new();
        first.save(Some(&episodes), &mut bytes).unwrap();
        let mut second = Learner::load(&bytes, None).unwrap();
        let mut episodes = open(id, &config);
        second.attach(&mut episodes).unwrap();
        second.advance(&mut episodes, 600).unwrap();
        assert!(weights(&second) == unbroken, "{config:?}");
    }
}

#[test]
fn a_population_evolves_its_architecture_and_continues_exactly_from_a_checkpoint() {
    let config = config("td3", &json!({"population": 4, "net_arch": [8], "batch_size": 16}));
    let unbroken = started("Pendulum-v1", &config, 1, 12_000).0;
    assert!(unbroken.evolved().unwrap().settings().net_arch.iter().sum::<usize>() > 8);

    let (mut first, mut episodes) = started("Pendulum-v1", &config, 1, 8000);
    first.reconfigure(&config).unwrap();
    first.advance(&mut episodes, 4000).unwrap();
    assert!(weights(&first) == weights(&unbroken));
}

#[test]
fn only_live_settings_change_at_a_checkpoint_and_damage_is_refused() {
    let (id, original) = variety().remove(3);
    let mut bytes = Vec::new();
    started(id, &original, 1, 200).0.save(None, &mut bytes).unwrap();
    let changed =
        |values: Value| Learner::load(&bytes, Some(&original.clone().with(values.as_object().unwrap()).unwrap()));
    assert_eq!(changed(json!({"batch_size": 8, "gamma": 0.5})).unwrap().steps(), 200);
    assert!(changed(json!({"net_arch": [3]})).err().unwrap().to_string().contains("`net_arch` cannot change"));
    for at in (0..bytes.len()).step_by(bytes.len() / 300) {
        let mut altered = bytes.clone();
        altered[at] ^= 0x11;
        assert!(Learner::load(&altered, None).is_err() && Learner::load(&bytes[..at], None).is_err(), "byte {at}");
    }
}

#[test]
fn divergence_is_the_learners_fault_not_the_environments() {
    let config = config(
        "sac",
        &json!({"learning_rate": 1.0, "net_arch": [32, 32, 32, 32, 32, 32, 32, 32], "tau": 1.0, "gamma": 1.0}),
    );
    let (mut learner, mut episodes) = started("Pendulum-v1", &config, 1, 0);
    assert!(matches!(learner.advance(&mut episodes, 5000), Err(LearnError::Diverged(_))));
}

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

struct Counting;

// SAFETY: it only counts, and leaves the work to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's obligations are passed on unchanged.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn training_allocates_nothing_once_its_buffers_are_full() {
    for (id, config) in variety() {
        let (mut learner, mut episodes) = started(id, &config, 1, 800);
        let before = ALLOCATIONS.get();
        learner.advance(&mut episodes, 800).unwrap();
        assert!(before > 0 && ALLOCATIONS.get() == before, "{config:?}");
    }
}
