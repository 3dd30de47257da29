use super::*;
use rlsmith_base::Role;

use crate::{Batch, Environment, Space, Step};

/// Observes its step count, which turns into NaN at `breaks_at`.
struct Counter {
    steps: f64,
    breaks_at: f64,
}

impl Environment for Counter {
    fn observation_space(&self) -> Space {
        Space::continuous(&[0.0; 2], &[9.0; 2])
    }

    fn action_space(&self) -> Space {
        Space::discrete(2)
    }

    fn reset(&mut self, _: u64, observation: &mut [f64]) -> Result<(), EnvError> {
        self.steps = 0.0;
        observation.fill(0.0);
        Ok(())
    }

    fn step(&mut self, _: &[f64], observation: &mut [f64]) -> Result<Step, EnvError> {
        self.steps += 1.0;
        observation[1] = if self.steps == self.breaks_at { f64::NAN } else { self.steps };
        Ok(Step::new(2.0, false, false))
    }
}

fn counter(breaks_at: f64) -> Episodes {
    let mut episodes = Episodes::new(Box::new(Batch::new(1, || Counter { steps: 0.0, breaks_at }).unwrap()), 3);
    episodes.start(Seeds::new(Role::Training, 0)).unwrap();
    episodes
}

#[test]
fn an_endless_episode_is_truncated_and_keeps_its_final_observation() {
    let mut episodes = counter(9.0);
    (0..3).for_each(|_| episodes.step(&[0.0]).unwrap());
    assert_eq!(episodes.status(0), Status::Ended { terminated: false });
    assert_eq!(
        (episodes.frame().observation(0), episodes.total_reward(0), episodes.capped()),
        (&[0.0, 3.0][..], 6.0, 1)
    );
}

#[test]
fn a_nan_costs_its_episode_and_is_refused_only_when_frequent() {
    let mut episodes = counter(2.0);
    let expected = format!("NaN for observation[1] at step 2 of the episode with seed {}", episodes.seed(0));
    for count in 1..FEWEST_FREQUENT_FAILURES {
        (0..2).for_each(|_| episodes.step(&[0.0]).unwrap());
        assert!(episodes.has_failed(0) && episodes.frame().observation(0) == [0.0, 0.0]);
        assert_eq!((episodes.failures().count, episodes.total_reward(0)), (count, 2.0));
        episodes.restart(0).unwrap();
    }
    episodes.step(&[0.0]).unwrap();
    let message = episodes.step(&[0.0]).unwrap_err().to_string();
    assert!(message.starts_with("10 of 10 episodes failed") && message.contains(&expected), "{message}");
}
