//! CMA-ES (Hansen, 2016), which learns the size and the shape of its moves.
//!
//! It adapts a square root of the covariance directly (Beyer and Sendhoff, 2017), so nothing is ever decomposed. For
//! many weights it keeps only the diagonal, which it then learns faster (Ros and Hansen, 2008).

use std::ops::Range;

use super::{Strategy, build};
use crate::algorithms::{Config, Cost, Definition, Sizes};
use crate::archive::Archive;
use crate::context::Context;
use crate::error::LearnError;
use crate::settings::settings;

/// A full matrix takes about the square of this many episodes to learn.
const MOST_CORRELATED: usize = 200;

pub(in crate::algorithms) static DEFINITION: Definition = Definition {
    name: "cmaes",
    settings: SETTINGS,
    groups: &[],
    has_replay: false,
    is_optional: true,
    unmet_need: |_| None,
    cost,
    fit_to_length: |_, _, _| Vec::new(),
    build: build::<CmaEs>,
};

settings! {
    struct CmaEsSettings;

    gamma = Number(0.0, 1.0), "1.0", Fixed;
    n_envs = Integer(1, 65_536), "1", Fixed;

    net_arch = Widths, "[]", Ordered("[[], [4], [8], [16]]");
    activation_fn = ACTIVATIONS, "\"tanh\"", Fixed;

    norm_obs = Flag, "true", Unordered("[true, false]");
    frame_stack = Integer(1, 64), "1", Ordered("[1, 2, 4]");
    clock = Integer(0, MILLION), "0", Fixed;
    action_repeat = Integer(1, 1000), "1", Ordered("[1, 2, 4]");

    reward = Formula, "\"\"", Fixed;
    curriculum = CURRICULA, "\"none\"", Fixed;

    lagrange_rate = Number(0.0, 1.0), "0.05", Log(0.01, 0.3);
    limit_margin = Number(0.0, 10.0), "0.25", Ordered("[0.0, 0.25, 0.5, 1.0]");

    /// The episodes that are played for each update; 0 means 4 + 3 ln(weights).
    pop_size: built usize = Integer(0, 10_000), "0", Ordered("[0, 32, 64, 128]");
    delta_std = Number(1e-9, 100.0), "0.3", Log(0.03, 1.0);
}

fn cost(config: &Config, sizes: &Sizes) -> Cost {
    let weights = sizes.settings.actor_shape(sizes.inputs, sizes.outputs).parameter_count();
    let episodes = episodes(&config.typed(), weights).max(sizes.settings.n_envs);
    let copies = 4 + sizes.settings.n_envs + 2 * episodes + row_len(weights);
    Cost { flops: 2.0 * weights as f64, bytes: 4.0 * weights as f64 * copies as f64 }
}

fn episodes(own: &CmaEsSettings, weights: usize) -> usize {
    if own.pop_size == 0 { 4 + (3.0 * (weights as f32).ln()) as usize } else { own.pop_size.max(2) }
}

fn row_len(weights: usize) -> usize {
    if weights > MOST_CORRELATED { 1 } else { weights }
}

/// The better half of the episodes, each with its share of the update.
fn shares(returns: &[f32]) -> Vec<(usize, f32)> {
    let mut order: Vec<usize> = (0..returns.len()).collect();
    order.sort_by(|&a, &b| returns[b].total_cmp(&returns[a]));
    let half = returns.len() / 2;
    let share = |place: usize| ((half as f32 + 0.5) / (place + 1) as f32).ln();
    let total: f32 = (0..half).map(share).sum();
    (0..half).map(|place| (order[place], share(place) / total)).collect()
}

struct CmaEs {
    episodes: usize,
    /// Of the factor on `delta_std`.
    log_scale: f32,
    /// A fading sum of the updates' deltas. It is long when they agree.
    path: Vec<f32>,
    /// Turns a delta into a move; by rows.
    root: Vec<f32>,
}

impl CmaEs {
    /// The columns of the root that are kept for a row.
    fn columns(&self, row: usize) -> Range<usize> {
        if row_len(self.path.len()) == 1 { row..row + 1 } else { 0..self.path.len() }
    }

    fn shaped(&self, delta: &[f32]) -> impl Iterator<Item = f32> {
        let rows = self.root.chunks(row_len(self.path.len())).enumerate();
        rows.map(move |(row, entries)| entries.iter().zip(&delta[self.columns(row)]).map(|(a, b)| a * b).sum())
    }

    /// `parents` are the better deltas with their shares.
    fn adapt(&mut self, parents: &[(&[f32], f32)]) {
        let n = self.path.len() as f32;
        let len = row_len(self.path.len());
        let effective = 1.0 / parents.iter().map(|(_, share)| share * share).sum::<f32>();
        let path_rate = (effective + 2.0) / (effective + n + 5.0);
        for (at, path) in self.path.iter_mut().enumerate() {
            let mean: f32 = parents.iter().map(|(delta, share)| share * delta[at]).sum();
            *path = (1.0 - path_rate) * *path + (effective * path_rate * (2.0 - path_rate)).sqrt() * mean;
        }
        let haste = if len == 1 { (n + 2.0) / 3.0 } else { 1.0 };
        let rank_one = haste * 2.0 / ((n + 1.3).powi(2) + effective);
        let rank_many = haste * 2.0 * (effective - 2.0 + 1.0 / effective) / ((n + 2.0).powi(2) + effective);
        let rank_many = rank_many.min(1.0 - rank_one);
        let mut root: Vec<f32> = self.root.iter().map(|entry| (1.0 - 0.5 * (rank_one + rank_many)) * entry).collect();
        let terms = parents.iter().map(|&(delta, share)| (delta, rank_many * share));
        for (delta, rate) in terms.chain([(&self.path[..], rank_one)]) {
            for (row, (entries, moved)) in root.chunks_mut(len).zip(self.shaped(delta)).enumerate() {
                for (entry, delta) in entries.iter_mut().zip(&delta[self.columns(row)]) {
                    *entry += 0.5 * rate * moved * delta;
                }
            }
        }
        self.root = root;
        let length = self.path.iter().map(|own| own * own).sum::<f32>() / n;
        self.log_scale += (0.5 * path_rate * (length - 1.0)).min(1.0);
    }

    fn follow(&mut self, returns: &[f32], deltas: &[f32], delta_std: f32, weights: &mut [f32]) {
        // Equal returns give no direction, so it looks further afield, up to a point.
        if returns.iter().all(|&own| own == returns[0]) {
            self.log_scale = (self.log_scale + 0.2).min(self.log_scale.max(3.0));
            return;
        }
        let len = weights.len();
        let parents: Vec<_> =
            shares(returns).into_iter().map(|(at, share)| (&deltas[at * len..][..len], share)).collect();
        for (delta, share) in &parents {
            self.perturb(0, delta, share * delta_std, weights);
        }
        self.adapt(&parents);
    }
}

impl Strategy for CmaEs {
    const EPISODES_PER_DELTA: usize = 1;

    fn new(config: &Config, weights: usize) -> Self {
        let len = row_len(weights);
        let root = (0..weights * len).map(|at| f32::from(len == 1 || at / len == at % len)).collect();
        Self { episodes: episodes(&config.typed(), weights), log_scale: 0.0, path: vec![0.0; weights], root }
    }

    fn deltas(&self, instances: usize) -> usize {
        self.episodes.max(instances)
    }

    fn perturb(&self, _: usize, delta: &[f32], delta_std: f32, weights: &mut [f32]) {
        let size = delta_std * self.log_scale.exp();
        weights.iter_mut().zip(self.shaped(delta)).for_each(|(weight, moved)| *weight += size * moved);
    }

    fn update(&mut self, returns: &[f32], deltas: &[f32], context: &Context, weights: &mut [f32]) {
        self.follow(returns, deltas, context.settings.delta_std, weights);
    }

    fn persist(&mut self, archive: &mut Archive) -> Result<(), LearnError> {
        archive.array("log_scale", std::slice::from_mut(&mut self.log_scale))?;
        archive.array("path", &mut self.path)?;
        archive.array("root", &mut self.root)
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_distr::StandardNormal;
    use rlsmith_nn::Rng;

    use super::*;
    use crate::Algorithm;

    /// The loss that is left after this many updates.
    fn minimise(len: usize, updates: usize, loss: impl Fn(&[f32]) -> f32) -> f32 {
        let mut strategy = CmaEs::new(&Config::new(Algorithm::parse("cmaes").unwrap()), len);
        let (mut weights, rng) = (vec![1.0; len], &mut Rng::seed_from_u64(0));
        for _ in 0..updates {
            let deltas: Vec<f32> = (0..strategy.deltas(1) * len).map(|_| rng.sample(StandardNormal)).collect();
            let play = |delta| {
                let mut moved = weights.clone();
                strategy.perturb(0, delta, 0.3, &mut moved);
                -loss(&moved)
            };
            let returns: Vec<f32> = deltas.chunks(len).map(play).collect();
            strategy.follow(&returns, &deltas, 0.3, &mut weights);
        }
        loss(&weights)
    }

    #[test]
    fn the_better_half_is_weighted_as_by_hand() {
        // ln 2.5 and ln 1.25, over their sum.
        let shares = shares(&[1.0, 7.0, 3.0, 5.0]);
        assert_eq!([shares[0].0, shares[1].0], [1, 3]);
        assert!((shares[0].1 - 0.80416).abs() < 1e-5 && (shares[1].1 - 0.19584).abs() < 1e-5);
    }

    #[test]
    fn it_follows_a_narrow_slanted_valley() {
        let loss = |x: &[f32]| x.windows(2).map(|pair| 1e4 * (pair[0] - pair[1]).powi(2)).sum::<f32>() + x[0] * x[0];
        assert!(minimise(6, 300, loss) < 1e-6);
    }

    #[test]
    fn with_many_weights_it_learns_the_scale_of_each() {
        let loss = |x: &[f32]| x.iter().enumerate().map(|(at, x)| [1.0, 1e4][at % 2] * x * x).sum();
        // With one scale for all, it stalls near 290.
        assert!(minimise(MOST_CORRELATED + 1, 3000, loss) < 60.0);
    }
}
