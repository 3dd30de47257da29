//! Running statistics of observations and returns.
//!
//! Neither adds a fixed epsilon to a variance, so values in millionths are normalised as well as values in millions.

use rlsmith_env::{Part, Space};
use rlsmith_policy::internal::{Encoder, Input};
use serde::{Deserialize, Serialize};

use crate::archive::Archive;
use crate::error::LearnError;
use crate::moments::Moments;
use crate::pooled::Pooled;
use crate::settings::Settings;

/// Normalised observations and rewards are held within ± this.
const CLIP: f64 = 10.0;
/// A value that stands for "nothing there" is at least this large, and this many deviations beyond all the others.
const SMALLEST_STAND_IN: f64 = 99.0;
const STAND_IN_DEVIATIONS: f64 = 30.0;

/// One entry's values, with the largest kept apart. If that is a huge stand-in, as a range finder gives when it sees
/// nothing, scaling by it would flatten all the others.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct WithoutLargest {
    largest: f64,
    repeats: f64,
    others: Moments,
    count: f64,
}

impl WithoutLargest {
    fn add(&mut self, mut value: f64) {
        let mut times = 1.0;
        if value.abs() == self.largest.abs() {
            self.repeats += 1.0;
            return;
        }
        if value.abs() > self.largest.abs() {
            std::mem::swap(&mut value, &mut self.largest);
            std::mem::swap(&mut times, &mut self.repeats);
        }
        self.count += times;
        let offset = value - self.others.mean;
        self.others.mean += offset * times / self.count;
        self.others.squares += times * offset * (value - self.others.mean);
    }

    /// The centre and scale of the others, if the largest is far beyond them.
    fn of_others(&self) -> Option<(f64, f64)> {
        let scale = self.others.inverse_deviation(self.count).filter(|_| self.count >= 10.0)?;
        ((self.largest - self.others.mean).abs() * scale > STAND_IN_DEVIATIONS).then_some((self.others.mean, scale))
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Statistics {
    observations: Vec<Moments>,
    /// Empty until some entry has been large, and then set for each entry that has.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    large: Vec<Option<WithoutLargest>>,
    observation_count: f64,
    returns: Moments,
    return_count: f64,
}

#[derive(Clone)]
pub(crate) struct Normaliser {
    pub encoder: Encoder,
    /// Of the values that are not pooled.
    statistics: Statistics,
    pooled: Vec<Pooled>,
    /// Where anything is pooled, the places of the other values in a frame, and room for them.
    plain: Vec<usize>,
    gathered: Vec<f64>,
    observations_on: bool,
    rewards_on: bool,
}

impl Normaliser {
    pub fn new(space: &Space, settings: &Settings) -> Self {
        let encoder = Encoder::new(space, settings.frame_stack);
        Self::around(encoder.with_clock(settings.clock.div_ceil(settings.action_repeat)), &[], settings)
    }

    /// The values of each of `parts` are pooled.
    pub fn around(mut encoder: Encoder, parts: &[Part], settings: &Settings) -> Self {
        if settings.norm_obs {
            encoder.clip = CLIP;
        }
        let pooled = parts.iter().map(|part| Pooled::new(part.clone(), &mut encoder)).collect();
        let is_plain = |slot: &usize| parts.iter().all(|part| !part.slots.contains(slot));
        let plain: Vec<usize> = (0..encoder.inputs().len()).filter(is_plain).collect();
        let observations = vec![Moments::default(); plain.len()];
        let statistics = Statistics {
            observations,
            large: Vec::new(),
            observation_count: 0.0,
            returns: Moments::default(),
            return_count: 0.0,
        };
        let observations_on = settings.norm_obs && encoder.inputs().contains(&Input::Number);
        Self {
            encoder,
            statistics,
            pooled,
            plain,
            gathered: Vec::new(),
            observations_on,
            rewards_on: settings.norm_reward,
        }
    }

    #[inline]
    pub fn add_observation(&mut self, frame: &[f64]) {
        if !self.observations_on {
            return;
        } else if self.pooled.is_empty() {
            return self.add_plain(frame);
        }
        self.pooled.iter_mut().for_each(|pooled| pooled.add(frame, &mut self.encoder));
        let mut gathered = std::mem::take(&mut self.gathered);
        gathered.splice(.., self.plain.iter().map(|&slot| frame[slot]));
        self.add_plain(&gathered);
        self.gathered = gathered;
    }

    #[inline]
    pub fn add_newest(&mut self, stack: &[f64]) {
        self.add_observation(self.encoder.newest_frame(stack));
    }

    #[inline]
    fn add_plain(&mut self, observation: &[f64]) {
        if !self.statistics.large.is_empty() || observation.iter().any(|value| value.abs() >= SMALLEST_STAND_IN) {
            self.add_large(observation);
        }
        self.statistics.observation_count += 1.0;
        let weight = 1.0 / self.statistics.observation_count;
        for (moments, &value) in self.statistics.observations.iter_mut().zip(observation) {
            moments.add(value, weight);
        }
    }

    fn add_large(&mut self, observation: &[f64]) {
        let Statistics { observations, large, observation_count, .. } = &mut self.statistics;
        large.resize(observation.len(), None);
        for ((own, &others), &value) in large.iter_mut().zip(&*observations).zip(observation) {
            if let Some(own) = own {
                own.add(value);
            } else if value.abs() >= SMALLEST_STAND_IN {
                *own = Some(WithoutLargest { largest: value, repeats: 1.0, others, count: *observation_count });
            }
        }
    }

    /// Brings the encoder up to date with the observations added.
    pub fn refresh(&mut self) {
        if self.observations_on {
            let Encoder { centre, scale, .. } = &mut self.encoder;
            for (moments, &index) in self.statistics.observations.iter().zip(&self.plain) {
                centre[index] = moments.mean;
                scale[index] = moments.inverse_deviation(self.statistics.observation_count).unwrap_or(1.0);
            }
            for (large, &index) in self.statistics.large.iter().zip(&self.plain) {
                if let Some((centre, scale)) = large.as_ref().and_then(WithoutLargest::of_others) {
                    self.encoder.centre[index] = centre;
                    self.encoder.scale[index] = scale;
                }
            }
        }
    }

    /// Adds an episode's discounted sum of rewards so far.
    #[inline]
    pub fn add_return(&mut self, discounted: f64) {
        if self.rewards_on {
            self.statistics.return_count += 1.0;
            self.statistics.returns.add(discounted, 1.0 / self.statistics.return_count);
        }
    }

    /// Makes the observations so far weigh as much as `count` would, so that later ones shift the inputs slowly.
    pub fn settle(&mut self, count: f64) {
        let factor = (count / self.statistics.observation_count.max(1.0)).max(1.0);
        self.statistics.observation_count *= factor;
        for moments in &mut self.statistics.observations {
            moments.squares *= factor;
        }
    }

    /// Turns the environment's rewards into training rewards.
    pub fn reward_map(&self) -> impl Fn(f32) -> f32 + use<> {
        let (scale, clip) = self.reward_scale_and_clip();
        move |reward| (reward * scale).clamp(-clip, clip)
    }

    pub fn reward_scale_and_clip(&self) -> (f32, f32) {
        let Statistics { returns, return_count, .. } = self.statistics;
        let of_a_constant = if returns.mean.abs() > 1e-30 { 1.0 / returns.mean.abs() } else { 1.0 };
        if self.rewards_on {
            // The cap matters where returns barely vary about a large mean, as in one-step episodes.
            let capped = |scale: f64| scale.min(1.0 / (0.2 * returns.mean.abs()));
            (returns.inverse_deviation(return_count).map_or(of_a_constant, capped) as f32, CLIP as f32)
        } else {
            (1.0, f32::MAX)
        }
    }

    pub fn persist(&mut self, archive: &mut Archive) -> Result<(), LearnError> {
        archive.value("normaliser", &mut self.statistics)?;
        for (number, pooled) in self.pooled.iter_mut().enumerate() {
            archive.value(&format!("normaliser.pooled{number}"), &mut pooled.statistics)?;
            pooled.refresh(&mut self.encoder);
        }
        self.refresh();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Algorithm, Config};

    fn normaliser() -> Normaliser {
        Normaliser::new(&Space::continuous(&[0.0; 3], &[1.0; 3]), &Config::new(Algorithm::default()).settings())
    }

    #[test]
    fn huge_tiny_and_constant_observations_all_normalise() {
        let mut normaliser = normaliser();
        normaliser.add_observation(&[1e9, 1e-9, 7.0]);
        normaliser.add_observation(&[1e9 + 4.0, 5e-9, 7.0]);
        normaliser.refresh();
        let mut features = [0.0; 3];
        normaliser.encoder.encode(&[1e9 + 5.0, 0.0, 7.0], &mut features);
        assert_eq!(features, [1.5, -1.5, 0.0]);
    }

    #[test]
    fn a_huge_stand_in_does_not_flatten_the_readings() {
        let mut normaliser = normaliser();
        for round in 0..30 {
            let reading =
                |stand_in: f64, turn: usize| if round % 3 == turn { stand_in } else { f64::from(round as u8 % 2) };
            // The last entry is large in earnest.
            normaliser.add_observation(&[reading(1e6, 0), reading(-3.4e38, 2), f64::from(round as u8 % 2) * 1e6]);
        }
        normaliser.refresh();
        let mut features = [0.0; 3];
        normaliser.encoder.encode(&[1.0, 0.0, 1e6], &mut features);
        assert_eq!(features, [1.0, -1.0, 1.0]);
        normaliser.encoder.encode(&[1e6, -3.4e38, 0.0], &mut features);
        assert_eq!(features, [10.0, -10.0, -1.0]);
    }

    #[test]
    fn differences_in_the_fourteenth_digit_still_count() {
        let mut normaliser = normaliser();
        for offset in [0.0, 1.0 / 128.0] {
            normaliser.add_observation(&[1e12 + offset; 3]);
        }
        normaliser.refresh();
        assert_eq!(normaliser.encoder.scale, [256.0; 3]);
    }

    #[test]
    fn rewards_are_divided_by_the_deviation_of_returns() {
        let mut normaliser = normaliser();
        assert_eq!(normaliser.reward_map()(3.0), 3.0);
        normaliser.add_return(1e-6);
        assert!((normaliser.reward_map()(1e-6) - 1.0).abs() < 1e-6);
        normaliser.add_return(5e-6);
        assert!((normaliser.reward_map()(1e-6) - 0.5).abs() < 1e-6);
        assert_eq!(normaliser.reward_map()(1.0), 10.0);
    }
}
