//! Augmented random search (Mania, Guy and Recht, 2018): whole episodes are played with the weights moved both ways
//! along random directions, and the weights follow those that did best.

use super::{Strategy, build};
use crate::algorithms::{Config, Cost, Definition, Sizes};
use crate::context::Context;
use crate::settings::settings;

pub(in crate::algorithms) static DEFINITION: Definition = Definition {
    name: "ars",
    settings: SETTINGS,
    groups: &[],
    has_replay: false,
    is_optional: true,
    unmet_need: |_| None,
    cost,
    fit_to_length: |_, _, _| Vec::new(),
    build: build::<Ars>,
};

settings! {
    struct ArsSettings;

    learning_rate = Scheduled(1.0), "0.02", Log(0.005, 0.1);
    gamma = Number(0.0, 1.0), "1.0", Fixed;
    n_envs = Integer(1, 65_536), "1", Fixed;

    net_arch = Widths, "[]", Ordered("[[], [8], [16]]");
    activation_fn = ACTIVATIONS, "\"tanh\"", Fixed;

    norm_obs = Flag, "true", Unordered("[true, false]");
    frame_stack = Integer(1, 64), "1", Ordered("[1, 2, 4]");
    clock = Integer(0, MILLION), "0", Fixed;
    action_repeat = Integer(1, 1000), "1", Ordered("[1, 2, 4]");

    reward = Formula, "\"\"", Fixed;
    curriculum = CURRICULA, "\"none\"", Fixed;

    lagrange_rate = Number(0.0, 1.0), "0.05", Log(0.01, 0.3);
    limit_margin = Number(0.0, 10.0), "0.25", Ordered("[0.0, 0.25, 0.5, 1.0]");

    /// The directions that are tried for each update, in two episodes each.
    n_delta: built usize = Integer(1, 10_000), "8", Ordered("[1, 2, 4, 8, 16, 32]");
    /// The share of the directions that an update follows.
    top_share: live f32 = Number(0.0, 1.0), "0.5", Ordered("[0.25, 0.5, 1.0]");
    delta_std = Number(1e-9, 100.0), "0.03", Log(0.01, 0.3);
}

/// Every instance needs an episode to play.
fn directions(own: &ArsSettings, n_envs: usize) -> usize {
    own.n_delta.max(n_envs.div_ceil(2))
}

fn cost(config: &Config, sizes: &Sizes) -> Cost {
    let weights = sizes.settings.actor_shape(sizes.inputs, sizes.outputs).parameter_count() as f64;
    let copies = 1 + sizes.settings.n_envs + directions(&config.typed(), sizes.settings.n_envs);
    Cost { flops: 2.0 * weights, bytes: 4.0 * weights * copies as f64 }
}

/// Episode `2 * i` adds direction `i`, and the next subtracts it.
struct Ars(ArsSettings);

/// How far to go along each direction, given its two returns.
fn step_sizes(returns: &[[f32; 2]], top_share: f32) -> Vec<(usize, f32)> {
    let mut order: Vec<usize> = (0..returns.len()).collect();
    order.sort_by(|&a, &b| returns[b][0].max(returns[b][1]).total_cmp(&returns[a][0].max(returns[a][1])));
    order.truncate(((top_share * returns.len() as f32).round() as usize).max(1));
    let kept = || order.iter().flat_map(|&direction| returns[direction]);
    let count = 2.0 * order.len() as f32;
    let mean = kept().sum::<f32>() / count;
    let deviation = (kept().map(|own| (own - mean).powi(2)).sum::<f32>() / count).sqrt();
    let size =
        |&direction: &usize| (direction, 2.0 * (returns[direction][0] - returns[direction][1]) / count / deviation);
    order.iter().filter(|_| deviation > 0.0).map(size).collect()
}

impl Strategy for Ars {
    const EPISODES_PER_DELTA: usize = 2;

    fn new(config: &Config, _: usize) -> Self {
        Self(config.typed())
    }

    fn deltas(&self, instances: usize) -> usize {
        directions(&self.0, instances)
    }

    fn perturb(&self, episode: usize, delta: &[f32], delta_std: f32, weights: &mut [f32]) {
        let size = if episode.is_multiple_of(2) { delta_std } else { -delta_std };
        weights.iter_mut().zip(delta).for_each(|(weight, delta)| *weight += size * delta);
    }

    fn update(&mut self, returns: &[f32], deltas: &[f32], context: &Context, weights: &mut [f32]) {
        for (direction, size) in step_sizes(returns.as_chunks().0, self.0.top_share) {
            let delta = &deltas[direction * weights.len()..];
            weights.iter_mut().zip(delta).for_each(|(weight, delta)| *weight += context.learning_rate() * size * delta);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_best_directions_are_followed_as_by_hand() {
        // The kept returns are 1, 7, 5 and 3, whose deviation is √5.
        let sizes = step_sizes(&[[5.0, 3.0], [2.0, 0.0], [1.0, 7.0], [4.0, 4.0]], 0.5);
        assert_eq!(sizes, [(2, -3.0 / 5f32.sqrt()), (0, 1.0 / 5f32.sqrt())]);
        assert!(step_sizes(&[[2.0, 2.0]], 1.0).is_empty());
    }
}
