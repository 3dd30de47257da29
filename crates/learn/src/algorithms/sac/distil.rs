//! From a mixture of experts to rules: a small tree in place of the router, and each expert as one linear law.
//!
//! As in VIPER (Bastani, Pu and Solar-Lezama, 2018), the tree is grown to pick the expert that the critics value most,
//! so it spends its few questions where the choice matters. And the rules play every other training episode, so the
//! states that their own mistakes lead to are among those that the next tree is grown on.

use rlsmith_nn::{Matrix, Network, Scratch, Shape};
use rlsmith_policy::internal::{Split, Tree};

use super::experts::{Mixture, top};
use crate::algorithms::off_policy::{Critics, Replay};
use crate::archive::Archive;
use crate::context::Context;
use crate::error::LearnError;
use crate::transition::Situation;

/// A leaf needs this share of the states.
const SMALLEST_LEAF: f32 = 0.004;
/// Rules are fitted on this many states, from this many of the latest transitions.
const STATES: usize = 4000;
const SPAN: usize = 30_000;
pub(super) const UPDATES_BETWEEN_DISTILLATIONS: u64 = 1000;

/// The latest rules (VIPER's student), as they take their turns in training.
#[derive(Clone)]
pub(super) struct Student {
    laws: Network,
    tree: Tree,
    /// For each instance, whether they play its episode.
    playing: Vec<bool>,
    scratch: Scratch,
}

impl Student {
    pub fn new(mixture: &Mixture, actor: &Network, context: &Context) -> Option<Self> {
        let laws = laws(mixture, actor, context.actions.reals.len(), &[])?;
        let tree = Tree { experts: mixture.experts, splits: vec![] };
        let playing = vec![true; context.settings.n_envs];
        Some(Self { scratch: Scratch::new(laws.shape()), laws, tree, playing })
    }

    pub fn replace(&mut self, (laws, tree): (Network, Tree)) {
        self.laws = laws;
        self.tree = tree;
    }

    /// The means, if this episode is the rules' to play.
    pub fn means(&mut self, situation: &Situation, reals: usize) -> Option<&[f32]> {
        self.playing[situation.instance] ^= situation.starts_episode;
        let first = self.playing[situation.instance].then(|| reals * self.tree.expert(situation.features))?;
        Some(&self.laws.forward_one(situation.features, &mut self.scratch)[first..][..reals])
    }

    pub fn persist(&mut self, archive: &mut Archive) -> Result<(), LearnError> {
        archive.array("draft.laws", self.laws.parameters_mut())?;
        archive.value("draft.tree", &mut self.tree)?;
        archive.flags("draft.playing", &mut self.playing)
    }
}

/// The experts' means alone. Each is scaled by the probability that it usually has where its action is not saturated.
fn laws(mixture: &Mixture, actor: &Network, reals: usize, states: &[&[f32]]) -> Option<Network> {
    let shape = actor.shape();
    let mut scratch = Scratch::new(actor.shape());
    let mut totals = vec![(1e-9, 1e-9); mixture.experts];
    for state in states {
        let outputs = actor.forward_one(state, &mut scratch);
        let (expert, probability) = top(&outputs[..mixture.experts]);
        let slopes =
            outputs[mixture.first_row(expert)..][..reals].iter().map(|mean| 1.0 - (probability * mean).tanh().powi(2));
        let weight = 1e-3 + slopes.sum::<f32>();
        totals[expert].0 += weight * probability;
        totals[expert].1 += weight;
    }
    let rows = (0..mixture.experts * reals)
        .map(|at| (mixture.first_row(at / reals) + at % reals, totals[at / reals].0 / totals[at / reals].1));
    let (weights, biases) = actor.parameters().split_at(shape.inputs * shape.outputs);
    let scaled = rows.clone().flat_map(|(row, scale)| {
        weights[row * shape.inputs..][..shape.inputs].iter().map(move |weight| weight * scale)
    });
    let parameters = scaled.chain(rows.map(|(row, scale)| biases[row] * scale)).collect();
    Network::from_parameters(Shape { outputs: mixture.experts * reals, ..shape.clone() }, parameters)
}

pub(super) fn distil(
    mixture: &Mixture,
    actor: &Network,
    critics: &Critics,
    replay: &Replay,
    depth: usize,
    context: &Context,
) -> Option<(Network, Tree)> {
    let states = replay.recent_features(context, SPAN, STATES);
    let inputs = actor.shape().inputs;
    let experts = mixture.experts;
    let states: Vec<&[f32]> = states.chunks(inputs).collect();
    let reals = mixture.mixed.rows() / 2;
    let laws = laws(mixture, actor, reals, &states)?;
    let mut values = Vec::with_capacity(states.len() * experts);
    let mut scratch = Scratch::new(laws.shape());
    let mut pairs = Matrix::zeros(inputs + reals, experts);
    let mut evaluate = critics.evaluator(experts);
    for state in &states {
        for (expert, means) in laws.forward_one(state, &mut scratch).chunks(reals).enumerate() {
            pairs.set_column(expert, 0, state);
            for (row, mean) in means.iter().enumerate() {
                pairs[(inputs + row, expert)] = mean.tanh();
            }
        }
        evaluate(&pairs, &mut values);
    }
    Some((laws, grow(&states, &values, experts, depth)))
}

enum Node {
    Expert(usize),
    Split(usize, f32, Box<[Node; 2]>),
}

struct Grower<'a> {
    states: &'a [&'a [f32]],
    /// For each state, what each expert is worth there.
    values: &'a [f32],
    experts: usize,
}

fn best(totals: impl Iterator<Item = f64>) -> (usize, f64) {
    totals.enumerate().fold((0, f64::MIN), |best, own| if own.1 > best.1 { own } else { best })
}

impl Grower<'_> {
    fn add(&self, totals: &mut [f64], state: usize) {
        for (total, &value) in totals.iter_mut().zip(&self.values[state * self.experts..]) {
            *total += f64::from(value);
        }
    }

    fn totals(&self, members: &[usize]) -> Vec<f64> {
        let mut totals = vec![0.0; self.experts];
        for &state in members {
            self.add(&mut totals, state);
        }
        totals
    }

    /// The threshold on one input that is worth most if each side then gets one expert.
    fn best_threshold(&self, members: &mut [usize], input: usize, totals: &[f64]) -> Option<(f64, f32)> {
        let value = |state: usize| self.states[state][input];
        members.sort_unstable_by(|&a, &b| value(a).total_cmp(&value(b)).then(a.cmp(&b)));
        let smallest = (SMALLEST_LEAF * self.states.len() as f32).ceil() as usize;
        let mut below = vec![0.0; self.experts];
        let mut found = None;
        for (count, pair) in (1..).zip(members.windows(2)) {
            self.add(&mut below, pair[0]);
            if value(pair[0]) < value(pair[1]) && count.min(members.len() - count) >= smallest {
                let above = totals.iter().zip(&below).map(|(total, below)| total - below);
                let worth = best(below.iter().copied()).1 + best(above).1;
                if found.is_none_or(|(most, _)| worth > most) {
                    found = Some((worth, value(pair[0]).midpoint(value(pair[1]))));
                }
            }
        }
        found
    }

    /// A question is asked only if it gains `least_gain`.
    fn node(&self, members: &mut [usize], depth: usize, least_gain: f64) -> Node {
        let totals = self.totals(members);
        let (expert, worth) = best(totals.iter().copied());
        let inputs = if depth > 0 { self.states.first().map_or(0, |state| state.len()) } else { 0 };
        let splits = (0..inputs).filter_map(|input| Some((self.best_threshold(members, input, &totals)?, input)));
        match splits.max_by(|a, b| a.0.0.total_cmp(&b.0.0)) {
            Some(((most, threshold), input)) if most - worth > least_gain => {
                let (below, above): (Vec<_>, _) =
                    members.iter().partition(|&&state| self.states[state][input] <= threshold);
                Node::Split(
                    input,
                    threshold,
                    Box::new([below, above].map(|mut side| self.node(&mut side, depth - 1, least_gain))),
                )
            }
            _ => Node::Expert(expert),
        }
    }
}

impl Node {
    fn split_count(&self) -> usize {
        if let Self::Split(_, _, sides) = self { 1 + sides[0].split_count() + sides[1].split_count() } else { 0 }
    }

    /// Lists its splits, and returns its own number as a branch.
    fn flatten(&self, splits: &mut Vec<Split>, count: usize) -> usize {
        match *self {
            Self::Expert(expert) => count + expert,
            Self::Split(input, threshold, ref sides) => {
                let own = splits.len();
                splits.push(Split { input, threshold, below: 0, above: 0 });
                splits[own].below = sides[0].flatten(splits, count);
                splits[own].above = sides[1].flatten(splits, count);
                own
            }
        }
    }
}

fn grow(states: &[&[f32]], values: &[f32], experts: usize, depth: usize) -> Tree {
    let grower = Grower { states, values, experts };
    let mut members = (0..states.len()).collect::<Vec<_>>();
    let ideal: f64 = values.chunks(experts).map(|own| best(own.iter().map(|&value| value.into())).1).sum();
    let least_gain = 1e-3 * (ideal - best(grower.totals(&members).into_iter()).1) + 1e-9;
    let root = match grower.node(&mut members, depth, least_gain) {
        // A tree without questions always picks the first expert, so any other needs one whose answer does not matter.
        Node::Expert(only @ 1..) => Node::Split(0, 0.0, Box::new([Node::Expert(only), Node::Expert(only)])),
        root => root,
    };
    let mut splits = Vec::new();
    root.flatten(&mut splits, root.split_count());
    Tree { experts, splits }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tree_asks_what_matters_and_no_more() {
        let grid: Vec<[f32; 3]> = (0..400).map(|at| [(at % 7) as f32, (at / 20) as f32, (at % 20) as f32]).collect();
        let states: Vec<&[f32]> = grid.iter().map(|state| &state[..]).collect();
        let wanted = |state: &[f32]| if state[1] < 12.0 { 2 } else { usize::from(state[2] < 5.0) };
        let values: Vec<f32> =
            states.iter().flat_map(|state| [0, 1, 2].map(|expert| f32::from(expert == wanted(state)))).collect();
        let tree = grow(&states, &values, 3, 4);
        assert_eq!(
            tree.splits.iter().map(|split| (split.input, split.threshold)).collect::<Vec<_>>(),
            [(1, 11.5), (2, 4.5)]
        );
        assert!(states.iter().all(|state| tree.expert(state) == wanted(state)));
        assert_eq!(grow(&states, &values, 3, 0).expert(&[0.0, 19.0, 19.0]), 2);
    }
}
