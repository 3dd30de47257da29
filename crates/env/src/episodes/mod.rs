//! Plays a batch episode after episode: hands out seeds, caps lengths, adds up returns and contains failures.
//! Training and evaluation both see an environment only through this.

use rlsmith_base::Seeds;
use serde::{Deserialize, Serialize};

use crate::{BatchEnv, EnvError, Frame, Spaces};

/// Failures are frequent once there are this many, in over half of the episodes.
const FEWEST_FREQUENT_FAILURES: u64 = 10;
/// A seed whose reset failed is replaced by one this far on, which no neighbouring episode has.
const SPARE_SEEDS: u64 = 10_000_019;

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
    #[serde(skip)]
    has_failed: bool,
}

impl Episode {
    fn new(seed: u64, status: Status) -> Self {
        Self { status, seed, steps: 0, total_reward: 0.0, metric: None, has_failed: false }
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

/// Episodes in which the environment raised an error, crashed or gave a number that is not finite.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Failures {
    pub count: u64,
    /// What went wrong in the first.
    pub first: Option<String>,
}

impl Failures {
    pub fn add(&mut self, other: &Self) {
        self.count += other.count;
        self.first = self.first.take().or_else(|| other.first.clone());
    }

    /// The refusal of an environment that had these in so many episodes.
    pub fn refusal(&self, episodes: u64) -> EnvError {
        let first = self.first.as_deref().unwrap_or_default();
        EnvError::new(format!("{} of {episodes} episodes failed, which is too many. In the first, {first}", self.count))
    }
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
    begun: u64,
    failures: Failures,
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
            begun: 0,
            failures: Failures::default(),
        }
    }

    /// Abandons what is under way and starts an episode in every instance.
    pub fn start(&mut self, seeds: Seeds) -> Result<(), EnvError> {
        self.seeds = seeds;
        let seeds: Vec<u64> = self.episodes.iter().map(|_| self.seeds.draw()).collect();
        self.episodes = seeds.iter().map(|&seed| Episode::new(seed, Status::Started)).collect();
        self.begun += seeds.len() as u64;
        self.batch.reset_all(&seeds, &mut self.frame)?;
        (0..self.instances()).try_for_each(|instance| self.settle_reset(instance).map(drop))
    }

    /// Starts the next episode in one instance, and says whether its first observation is there yet.
    pub fn restart(&mut self, instance: usize) -> Result<bool, EnvError> {
        let seed = self.seeds.draw();
        self.replay(instance, seed)
    }

    /// [`restart`](Self::restart) with a seed that has been played before.
    pub fn replay(&mut self, instance: usize, seed: u64) -> Result<bool, EnvError> {
        self.reset(instance, seed)?;
        self.settle_reset(instance)
    }

    fn reset(&mut self, instance: usize, seed: u64) -> Result<(), EnvError> {
        let ready = self.batch.reset(instance, seed, &mut self.frame)?;
        self.episodes[instance] = Episode::new(seed, if ready { Status::Started } else { Status::Waiting });
        self.begun += 1;
        Ok(())
    }

    /// Tries other seeds until a reset succeeds. Says whether the first observation is there.
    fn settle_reset(&mut self, instance: usize) -> Result<bool, EnvError> {
        for attempt in 1.. {
            if self.episodes[instance].status == Status::Waiting {
                return Ok(false);
            }
            let Some(fault) = self.take_fault(instance).or_else(|| self.bad_observation(instance)) else { break };
            self.count_failure(&fault, attempt >= FEWEST_FREQUENT_FAILURES)?;
            self.reset(instance, self.seeds.skip(attempt * SPARE_SEEDS + instance as u64).draw())?;
        }
        self.check_mask(instance).map(|()| true)
    }

    pub fn step(&mut self, actions: &[f64]) -> Result<(), EnvError> {
        self.batch.step(actions, &mut self.frame)?;
        for instance in 0..self.episodes.len() {
            if self.episodes[instance].status == Status::Waiting {
                self.episodes[instance].status = Status::Started;
                self.settle_late_reset(instance)?;
                continue;
            }
            self.steps += 1;
            self.episodes[instance].steps += 1;
            if let Some(fault) = self.take_fault(instance).or_else(|| self.bad_step(instance)) {
                self.fail(instance, &fault)?;
                continue;
            }
            let episode = &mut self.episodes[instance];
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
            self.check_mask(instance)?;
        }
        Ok(())
    }

    /// A reset that came with a step cannot be tried again here. If it failed, so will the episode's first step.
    fn settle_late_reset(&mut self, instance: usize) -> Result<(), EnvError> {
        match self.take_fault(instance).or_else(|| self.bad_observation(instance)) {
            Some(fault) => {
                self.make_finite(instance);
                self.frame.mask_mut(instance).fill(true);
                self.frame.faults.push((instance, fault));
                Ok(())
            }
            None => self.check_mask(instance),
        }
    }

    #[inline]
    fn take_fault(&mut self, instance: usize) -> Option<EnvError> {
        let place = self.frame.faults.iter().position(|fault| fault.0 == instance)?;
        let (_, fault) = self.frame.faults.remove(place);
        self.frame.faults.retain(|other| other.0 != instance);
        Some(fault)
    }

    #[cold]
    fn fail(&mut self, instance: usize, fault: &EnvError) -> Result<(), EnvError> {
        self.make_finite(instance);
        self.frame.rewards[instance] = 0.0;
        self.episodes[instance].status = Status::Ended { terminated: true };
        self.episodes[instance].has_failed = true;
        self.count_failure(fault, false)
    }

    fn make_finite(&mut self, instance: usize) {
        for value in self.frame.observation_mut(instance).iter_mut().filter(|value| !is_sound(**value)) {
            *value = 0.0;
        }
    }

    fn count_failure(&mut self, fault: &EnvError, is_hopeless: bool) -> Result<(), EnvError> {
        self.failures.add(&Failures { count: 1, first: Some(fault.to_string()) });
        let count = self.failures.count;
        if is_hopeless || (count >= FEWEST_FREQUENT_FAILURES && 2 * count > self.begun) {
            return Err(self.failures.refusal(self.begun));
        }
        Ok(())
    }

    #[inline]
    fn bad_observation(&self, instance: usize) -> Option<EnvError> {
        let observation = self.frame.observation(instance);
        let index = observation.iter().position(|&value| !is_sound(value))?;
        let name = self.spaces().observation.slot_name("observation", index);
        Some(bad_number(&name, observation[index], &self.episodes[instance]))
    }

    #[inline]
    fn bad_step(&mut self, instance: usize) -> Option<EnvError> {
        if self.frame.terminated[instance] {
            // Nothing is decided on it.
            self.make_finite(instance);
        } else if let Some(fault) = self.bad_observation(instance) {
            return Some(fault);
        }
        let episode = &self.episodes[instance];
        if let Some(turn) = self.frame.turn(instance)
            && let Some(&value) = turn.state.iter().chain([&turn.reward]).find(|&&value| !is_sound(value))
        {
            return Some(bad_number("an agent's reward or the state", value, episode));
        }
        let reward = self.frame.rewards[instance];
        if !is_sound(episode.total_reward + reward) {
            return Some(bad_number("the reward", reward, episode));
        }
        let metric = self.frame.metrics[instance].filter(|&metric| !is_sound(metric))?;
        Some(bad_number("the metric", metric, episode))
    }

    #[inline]
    fn check_mask(&self, instance: usize) -> Result<(), EnvError> {
        let episode = &self.episodes[instance];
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

    pub fn batch_mut(&mut self) -> &mut dyn BatchEnv {
        self.batch.as_mut()
    }

    /// From now on the batch keeps tallies of every numeric entry of info.
    pub fn tally_info(&mut self) {
        self.batch.tally_info();
    }

    /// Whether the instance's episode has just ended by a failure. Its last step then has no reward.
    #[inline]
    pub fn has_failed(&self, instance: usize) -> bool {
        self.episodes[instance].has_failed
    }

    /// Since this batch was opened, resets included.
    pub fn failures(&self) -> &Failures {
        &self.failures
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

/// Anything beyond the largest f32 is an infinity to the networks.
#[inline]
fn is_sound(value: f64) -> bool {
    value.abs() <= f64::from(f32::MAX)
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
mod tests;
