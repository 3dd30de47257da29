//! Plays a batch episode after episode: hands out seeds, caps lengths, adds up returns and refuses bad numbers.
//! Training and evaluation both see an environment only through this.

use rlsmith_base::Seeds;
use serde::{Deserialize, Serialize};

use crate::{BatchEnv, EnvError, Frame, Spaces};

/// Where an instance stands.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Status {
    /// The frame holds an episode's first observation.
    Started,
    /// The frame holds a reward and the next observation.
    Running,
    /// The frame holds a reward and the final observation. Call [`Episodes::restart`].
    Ended { terminated: bool },
    /// The next step will start an episode, whatever the action.
    Waiting,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Episode {
    status: Status,
    seed: u64,
    steps: u64,
    total_reward: f64,
    metric: Option<f64>,
}

impl Episode {
    fn new(seed: u64, status: Status) -> Self {
        Self { status, seed, steps: 0, total_reward: 0.0, metric: None }
    }
}

/// The episodes under way, for a checkpoint.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EpisodesState {
    frame: Frame,
    episodes: Vec<Episode>,
    seeds: Seeds,
    finished: Finished,
    snapshots: Vec<Vec<f64>>,
}

/// Totals over episodes that have ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Finished {
    pub episodes: u64,
    pub steps: u64,
    pub total_reward: f64,
}

pub struct Episodes {
    batch: Box<dyn BatchEnv>,
    frame: Frame,
    episodes: Vec<Episode>,
    seeds: Seeds,
    choice_counts: Vec<u64>,
    max_steps: u64,
    steps: u64,
    capped: u64,
    finished: Finished,
}

impl Episodes {
    /// Episodes are truncated after `max_steps`. Call [`start`](Self::start) before stepping.
    pub fn new(batch: Box<dyn BatchEnv>, max_steps: u64) -> Self {
        let (spaces, instances) = (batch.spaces(), batch.instances());
        Self {
            frame: Frame::new(spaces, instances).with_infos(batch.names().info.len()),
            episodes: vec![Episode::new(0, Status::Waiting); instances],
            seeds: Seeds::new(rlsmith_base::Role::Training, 0),
            choice_counts: if spaces.masked { spaces.action.choice_counts() } else { Vec::new() },
            batch,
            max_steps,
            steps: 0,
            capped: 0,
            finished: Finished::default(),
        }
    }

    /// Abandons what is under way and starts an episode in every instance.
    pub fn start(&mut self, seeds: Seeds) -> Result<(), EnvError> {
        self.seeds = seeds;
        let seeds: Vec<u64> = self.episodes.iter().map(|_| self.seeds.draw()).collect();
        self.episodes = seeds.iter().map(|&seed| Episode::new(seed, Status::Started)).collect();
        self.batch.reset_all(&seeds, &mut self.frame)?;
        (0..self.instances()).try_for_each(|instance| self.check(instance))
    }

    /// Starts the next episode in one instance, and says whether its first observation is there yet.
    pub fn restart(&mut self, instance: usize) -> Result<bool, EnvError> {
        let seed = self.seeds.draw();
        self.replay(instance, seed)
    }

    /// [`restart`](Self::restart) with a seed that has been played before.
    pub fn replay(&mut self, instance: usize, seed: u64) -> Result<bool, EnvError> {
        let ready = self.batch.reset(instance, seed, &mut self.frame)?;
        self.episodes[instance] = Episode::new(seed, if ready { Status::Started } else { Status::Waiting });
        if ready {
            self.check(instance)?;
        }
        Ok(ready)
    }

    pub fn step(&mut self, actions: &[f64]) -> Result<(), EnvError> {
        self.batch.step(actions, &mut self.frame)?;
        for instance in 0..self.episodes.len() {
            let episode = &mut self.episodes[instance];
            if episode.status == Status::Waiting {
                episode.status = Status::Started;
            } else {
                self.steps += 1;
                episode.steps += 1;
                episode.total_reward += self.frame.rewards[instance];
                episode.metric = self.frame.metrics[instance].or(episode.metric);
                let terminated = self.frame.terminated[instance];
                let ended = terminated || self.frame.truncated[instance];
                let capped = !ended && episode.steps >= self.max_steps;
                self.capped += u64::from(capped);
                if ended || capped {
                    self.finished.episodes += 1;
                    self.finished.steps += episode.steps;
                    self.finished.total_reward += episode.total_reward;
                }
                episode.status = if ended || capped { Status::Ended { terminated } } else { Status::Running };
            }
            self.check(instance)?;
        }
        Ok(())
    }

    #[inline]
    fn check(&self, instance: usize) -> Result<(), EnvError> {
        // The largest f32: anything beyond it is an infinity to the networks.
        let sound = |value: f64| value.abs() <= f64::from(f32::MAX);
        let (episode, observation) = (&self.episodes[instance], self.frame.observation(instance));
        if let Some(index) = observation.iter().position(|&value| !sound(value)) {
            let name = self.spaces().observation.slot_name("observation", index);
            return Err(bad_number(&name, observation[index], episode));
        }
        if !sound(episode.total_reward) {
            return Err(bad_number("the reward", self.frame.rewards[instance], episode));
        }
        if let Some(metric) = episode.metric.filter(|&metric| !sound(metric)) {
            return Err(bad_number("the metric", metric, episode));
        }
        if !matches!(episode.status, Status::Ended { .. }) {
            let mut mask = self.frame.mask(instance);
            for &count in &self.choice_counts {
                let (own, rest) = mask.split_at(count as usize);
                if !own.contains(&true) {
                    let Episode { steps, seed, .. } = episode;
                    return Err(EnvError::new(format!(
                        "the action mask allows nothing at step {steps} of the episode with seed {seed}; leave one \
                         action legal, or end the episode there"
                    )));
                }
                mask = rest;
            }
        }
        Ok(())
    }

    pub fn batch(&self) -> &dyn BatchEnv {
        self.batch.as_ref()
    }

    /// Picks the level of an instance's next episode.
    pub fn choose_level(&mut self, instance: usize, level: usize) {
        self.batch.choose_level(instance, level);
    }

    pub fn spaces(&self) -> &Spaces {
        self.batch.spaces()
    }

    #[inline]
    pub fn instances(&self) -> usize {
        self.episodes.len()
    }

    #[inline]
    pub fn frame(&self) -> &Frame {
        &self.frame
    }

    #[inline]
    pub fn status(&self, instance: usize) -> Status {
        self.episodes[instance].status
    }

    pub fn seed(&self, instance: usize) -> u64 {
        self.episodes[instance].seed
    }

    pub fn length(&self, instance: usize) -> u64 {
        self.episodes[instance].steps
    }

    /// The undiscounted return of the instance's episode so far.
    pub fn total_reward(&self, instance: usize) -> f64 {
        self.episodes[instance].total_reward
    }

    /// The last metric that the instance's episode reported.
    pub fn metric(&self, instance: usize) -> Option<f64> {
        self.episodes[instance].metric
    }

    /// Steps taken since this batch was opened, over all instances.
    #[inline]
    pub fn steps(&self) -> u64 {
        self.steps
    }

    /// The episodes that ended since this was last called.
    pub fn take_finished(&mut self) -> Finished {
        std::mem::take(&mut self.finished)
    }

    /// How many episodes reached the cap.
    pub fn capped(&self) -> u64 {
        self.capped
    }

    /// `None` if the environment cannot save its state.
    pub fn state(&self) -> Option<EpisodesState> {
        let (frame, episodes) = (self.frame.clone(), self.episodes.clone());
        Some(EpisodesState {
            frame,
            episodes,
            seeds: self.seeds,
            finished: self.finished,
            snapshots: self.batch.snapshot()?,
        })
    }

    pub fn restore(&mut self, state: EpisodesState) -> bool {
        let fits = state.episodes.len() == self.instances() && state.frame.same_shape(&self.frame);
        if !fits || !self.batch.restore(&state.snapshots) {
            return false;
        }
        (self.frame, self.episodes, self.seeds) = (state.frame, state.episodes, state.seeds);
        self.finished = state.finished;
        true
    }
}

#[cold]
fn bad_number(name: &str, value: f64, Episode { steps, seed, .. }: &Episode) -> EnvError {
    let when = if *steps == 0 { "the reset".to_owned() } else { format!("step {steps}") };
    EnvError::new(format!(
        "the environment gave {value:e} for {name} at {when} of the episode with seed {seed}, and every action it got \
         was finite; find where it computes that value, and keep it finite"
    ))
}

#[cfg(test)]
mod tests {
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
    fn a_nan_names_its_field_step_and_seed() {
        let mut episodes = counter(2.0);
        episodes.step(&[0.0]).unwrap();
        let message = episodes.step(&[0.0]).unwrap_err().to_string();
        let expected = format!("NaN for observation[1] at step 2 of the episode with seed {}", episodes.seed(0));
        assert!(message.contains(&expected), "{message}");
    }
}
