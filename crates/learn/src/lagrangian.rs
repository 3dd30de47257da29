//! Constrained learning: each limit's costs are charged to the reward, at a price that a PID controller sets from the
//! training episodes' figures (Stooke, Achiam and Abbeel, 2020).
//!
//! Departures, so that one set of gains suits any units: errors are measured in deviations of the figure, prices in
//! typical rewards for a typical cost, and the controller sets the logarithm of one plus the price. Costs are kept
//! apart until a reward is used, so one critic serves and a replayed step pays today's price.

use rlsmith_env::Reading;
use rlsmith_env::formula::Limit;
use serde::{Deserialize, Serialize};

use crate::settings::Settings;

const PROPORTIONAL_GAIN: f64 = 0.5;
const DERIVATIVE_GAIN: f64 = 0.5;
/// Prices stay below e to this power.
const LARGEST_OUTPUT: f64 = 7.0;
/// The weight of the latest period in the smoothed error, and in the slower averages.
const FAST: f64 = 0.3;
const SLOW: f64 = 0.05;

/// Running means of a quantity's size and of its square.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Size {
    absolute: f64,
    square: f64,
}

impl Size {
    fn add(&mut self, value: f64, weight: f64) {
        self.absolute += weight * (value.abs() - self.absolute);
        self.square += weight * (value * value - self.square);
    }

    /// The size of the values that are not zero.
    fn typical(self) -> Option<f64> {
        (self.absolute > 1e-200).then(|| self.square / self.absolute)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Multiplier {
    cost: Size,
    /// The sum and the sum of squares of the period's overshoots.
    overshoots: [f64; 2],
    variance: f64,
    error: f64,
    integral: f64,
    /// In rewards, for a unit of cost.
    price: f64,
}

impl Multiplier {
    /// Returns the controller's output.
    fn update(&mut self, episodes: f64, settings: &Settings) -> f64 {
        let [mean, square] = std::mem::take(&mut self.overshoots).map(|sum| sum / episodes);
        let variance = (square - mean * mean).max(0.0) * episodes / (episodes - 1.0);
        self.variance += if self.variance > 0.0 { SLOW } else { 1.0 } * (variance - self.variance);
        let excess = mean + f64::from(settings.limit_margin) * variance.sqrt();
        let error = excess / (excess.abs() + self.variance.sqrt()).max(f64::MIN_POSITIVE);
        let rise = FAST * (error - self.error);
        self.error += rise;
        self.integral = (self.integral + f64::from(settings.lagrange_rate) * error).clamp(0.0, LARGEST_OUTPUT);
        (PROPORTIONAL_GAIN * self.error + self.integral + DERIVATIVE_GAIN * rise.max(0.0)).clamp(0.0, LARGEST_OUTPUT)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Lagrangian {
    multipliers: Vec<Multiplier>,
    reward: Size,
    decisions: u64,
    /// The period's decisions and episodes so far.
    period: [u64; 2],
    /// Keeps charged rewards about as large as plain ones.
    shrinkage: f64,
}

impl Lagrangian {
    pub fn new(limits: usize) -> Self {
        Self { multipliers: vec![Multiplier::default(); limits], shrinkage: 1.0, ..Self::default() }
    }

    /// 0 where there are no limits.
    #[inline]
    pub fn len(&self) -> usize {
        self.multipliers.len()
    }

    pub fn note_decision(&mut self, reward: f64, costs: &[f32]) {
        self.decisions += 1;
        self.period[0] += 1;
        let weight = (1.0 / self.decisions as f64).max(5e-5);
        self.reward.add(reward, weight);
        for (multiplier, &cost) in self.multipliers.iter_mut().zip(costs) {
            multiplier.cost.add(cost.into(), weight);
        }
    }

    /// Sets new prices once a period has had `least_decisions` and two episodes.
    pub fn note_episode(&mut self, limits: &[Limit], readings: &[Reading], least_decisions: u64, settings: &Settings) {
        for ((multiplier, limit), reading) in self.multipliers.iter_mut().zip(limits).zip(readings) {
            let overshoot = limit.overshoot(reading.figure);
            multiplier.overshoots[0] += overshoot;
            multiplier.overshoots[1] += overshoot * overshoot;
        }
        self.period[1] += 1;
        if self.period[0] < least_decisions || self.period[1] < 2 {
            return;
        }
        let [_, episodes] = std::mem::take(&mut self.period);
        let reward = self.reward.typical().unwrap_or(1.0);
        let mut charged = 0.0;
        for multiplier in &mut self.multipliers {
            let output = multiplier.update(episodes as f64, settings);
            multiplier.price = multiplier.cost.typical().map_or(0.0, |cost| output.exp_m1() * reward / cost);
            charged += multiplier.price * multiplier.cost.absolute;
        }
        self.shrinkage = 1.0 / (1.0 + charged / reward);
    }

    /// For an algorithm that takes rewards as the environment gives them.
    #[inline]
    pub fn charge_if_any(&self, reward: f32, costs: &[f32]) -> f32 {
        if costs.is_empty() { reward } else { self.charge(reward, 1.0, costs) }
    }

    /// `reward` is a training reward, in which one of the environment's is worth `scale`.
    #[inline]
    pub fn charge(&self, reward: f32, scale: f32, costs: &[f32]) -> f32 {
        let prices = self.multipliers.iter().map(|multiplier| multiplier.price);
        let charge: f64 = prices.zip(costs).map(|(price, &cost)| price * f64::from(cost)).sum();
        ((f64::from(reward) - f64::from(scale) * charge) * self.shrinkage) as f32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_price_follows_the_controllers_formula_and_falls_once_the_limit_is_kept() {
        let settings = Settings { lagrange_rate: 0.1, ..Settings::default() };
        let limits = [Limit::parse("sum(reward) <= 10").unwrap()];
        let mut lagrangian = Lagrangian::new(1);
        let mut period = |figures: [f64; 2]| {
            for figure in figures {
                lagrangian.note_decision(6.0, &[2.0]);
                lagrangian.note_episode(&limits, &[Reading { figure, cost: 0.0 }], 2, &settings);
            }
            lagrangian.charge(3.0, 0.5, &[2.0])
        };
        // The mean overshoot is 2 and its deviation √2. A typical cost is 2, and a typical reward 6.
        let error = 2.0 / (2.0 + 2f64.sqrt());
        let multiplier = (0.5 * 0.3 * error + 0.1 * error + 0.5 * 0.3 * error).exp_m1();
        let expected = (3.0 - 0.5 * 6.0 * multiplier) / (1.0 + multiplier);
        assert!((f64::from(period([11.0, 13.0])) - expected).abs() < 1e-6);
        assert!(f64::from(period([11.0, 13.0])) < expected);
        assert_eq!([(); 4].map(|()| period([0.0, 1.0]))[3], 3.0);
    }
}
