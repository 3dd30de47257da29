use rand::SeedableRng;
use rlsmith_env::{BatchEnv, EnvError, Episodes, Frame, Space, Spaces};
use serde_json::json;

use super::*;
use crate::{Algorithm, Config, Learner};

const NOISE: usize = 0;
const SOLVED_LEVEL: usize = 1;
const LEARNABLE: usize = 2;

/// Three levels of four steps. One pays ten times as much as the others, at random; one always pays the same; and one
/// pays for naming the sign of a number at every step, which a flipped answer now and then keeps from being mastered.
struct ThreeLevels {
    spaces: Spaces,
    /// For each instance: its level, steps taken, number, and whether every answer so far was right.
    states: Vec<(usize, u8, f64, bool)>,
    rng: Rng,
}

impl ThreeLevels {
    fn open(instances: usize) -> Episodes {
        let spaces = Spaces::new(Space::continuous(&[-9.0; 6], &[9.0; 6]), Space::discrete(2));
        Episodes::new(
            Box::new(Self { spaces, states: vec![(0, 0, 0.0, true); instances], rng: Rng::seed_from_u64(0) }),
            100,
        )
    }

    fn show(&mut self, instance: usize, frame: &mut Frame) {
        let (level, steps, number, is_right) = &mut self.states[instance];
        *number = if *level == LEARNABLE { self.rng.random_range(-1.0..1.0) } else { 0.0 };
        let observation = frame.observation_mut(instance);
        observation.copy_from_slice(&[0.0, 0.0, 0.0, f64::from(*steps), *number, f64::from(*is_right)]);
        observation[*level] = 1.0;
    }
}

impl BatchEnv for ThreeLevels {
    fn spaces(&self) -> &Spaces {
        &self.spaces
    }

    fn instances(&self) -> usize {
        self.states.len()
    }

    fn reset_all(&mut self, seeds: &[u64], frame: &mut Frame) -> Result<(), EnvError> {
        for instance in 0..seeds.len() {
            self.reset(instance, 0, frame)?;
        }
        Ok(())
    }

    fn reset(&mut self, instance: usize, _: u64, frame: &mut Frame) -> Result<bool, EnvError> {
        self.states[instance].1 = 0;
        self.states[instance].3 = true;
        self.show(instance, frame);
        Ok(true)
    }

    fn step(&mut self, actions: &[f64], frame: &mut Frame) -> Result<(), EnvError> {
        for (instance, action) in actions.iter().enumerate() {
            let (level, steps, number, is_right) = &mut self.states[instance];
            *steps += 1;
            *is_right &= *level != LEARNABLE || ((*action == 1.0) == (*number > 0.0)) != self.rng.random_bool(0.1);
            frame.terminated[instance] = *steps == 4;
            frame.rewards[instance] =
                if *level == NOISE { self.rng.random_range(-10.0..10.0) } else { f64::from(*steps == 4 && *is_right) };
            self.show(instance, frame);
        }
        Ok(())
    }

    fn level_shares(&self) -> Vec<f64> {
        vec![1.0; 3]
    }

    fn choose_level(&mut self, instance: usize, level: usize) {
        self.states[instance].0 = level;
    }
}

fn attached(algorithm: &str, method: &str, seed: u64) -> (Learner, Episodes) {
    let config = Config::new(Algorithm::parse(algorithm).unwrap())
        .with(json!({"curriculum": method, "n_envs": 2}).as_object().unwrap())
        .unwrap();
    let mut episodes = ThreeLevels::open(2);
    let mut learner = Learner::new(config, episodes.spaces().clone(), seed, 20_000).unwrap();
    learner.attach(&mut episodes).unwrap();
    (learner, episodes)
}

fn shares(learner: &mut Learner, episodes: &mut Episodes, steps: u64) -> Vec<f64> {
    learner.advance(episodes, steps).unwrap();
    let practice = learner.take_practice();
    practice.iter().map(|&count| f64::from(count) / f64::from(practice.iter().sum::<u32>())).collect()
}

#[test]
fn neither_pure_noise_nor_a_solved_level_takes_over() {
    for (algorithm, seed) in [("ppo", 1), ("ppo", 2), ("ppo", 3), ("dqn", 1)] {
        for method in ["learnability", "replay"] {
            let (mut learner, mut episodes) = attached(algorithm, method, seed);
            let shares = shares(&mut learner, &mut episodes, 40_000);
            assert!(
                shares[NOISE] < 0.34 && shares[SOLVED_LEVEL] < 0.34 && shares[LEARNABLE] > 0.45,
                "{algorithm} {method} {seed}: {shares:?}"
            );
        }
    }
    let (mut learner, mut episodes) = attached("ppo", "none", 1);
    assert!(shares(&mut learner, &mut episodes, 20_000).iter().all(|share| (share - 1.0 / 3.0).abs() < 0.03));
}

#[test]
fn a_checkpoint_keeps_what_the_curriculum_has_found() {
    let (mut learner, mut episodes) = attached("ppo", "learnability", 1);
    shares(&mut learner, &mut episodes, 40_000);
    let mut checkpoint = Vec::new();
    learner.save(Some(&episodes), &mut checkpoint).unwrap();
    let mut loaded = Learner::load(&checkpoint, None).unwrap();
    let mut episodes = ThreeLevels::open(2);
    loaded.attach(&mut episodes).unwrap();
    // A new curriculum would still be sampling evenly after these fifty episodes.
    assert!(shares(&mut loaded, &mut episodes, 200)[LEARNABLE] > 0.55);
}

#[test]
fn an_episode_is_summed_up_as_computed_by_hand() {
    // A(1) = 1 + 0.5 * 4 - 2 = 1, and A(0) = 0 + 0.5 * 2 - 3 + 0.5 * 0.95 * 1 = -1.525.
    let outcome = Outcome::of(&[3.0, 2.0], &[0.0, 1.0], 4.0, 0.5, 1.0);
    assert!((outcome.advantage - 1.2625).abs() < 1e-6 && (outcome.value, outcome.reward) == (2.0, 1.0));
}
