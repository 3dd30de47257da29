//! Generates replies, or follows given ones, for a batch of prompts. What it computes on the way can be recorded, so
//! that training needs no second forward pass.

mod activations;
mod attention;
mod backward;
mod forward;
mod tree;

use std::collections::HashMap;

use rand::RngExt;
use rlsmith_nn::Rng;
use rlsmith_nn::slice::sum;

use self::activations::Tape;
use self::attention::Cache;
use self::forward::Reading;
use self::tree::Tree;
pub use self::tree::batches;
use crate::adapter::Adapter;
use crate::grammar::Guide;
use crate::model::Model;

/// The work was broken off on request.
#[derive(Debug)]
pub struct Stopped;

#[derive(Clone, Copy, Debug)]
pub struct Sampling {
    pub temperature: f32,
    /// A reply cannot end before it has this many tokens.
    pub min_tokens: usize,
    /// The end token counts.
    pub max_tokens: usize,
    /// What the backward pass needs is kept as long as there are no more distinct tokens than this.
    pub most_recorded: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Reply {
    /// With the end token, unless the reply was cut off.
    pub tokens: Vec<u32>,
    /// Under the distribution that was sampled from, with its temperature and its mask.
    pub log_probabilities: Vec<f32>,
    pub is_cut_off: bool,
    readings: Vec<usize>,
}

pub struct Decoder<'a> {
    model: &'a Model,
    end_tokens: &'a [u32],
    is_stopped: &'a (dyn Fn() -> bool + Sync),
    temperature: f32,
    most_recorded: usize,
    tree: Tree,
    caches: Vec<Cache>,
    tapes: Vec<Tape>,
    /// The last layer's output for each node that has been computed.
    outputs: Vec<f32>,
    /// For each reading so far.
    read_nodes: Vec<u32>,
    mean_rows: Vec<f32>,
}

/// The token at `place`, from 0 to 1, in the cumulative distribution.
fn draw(probabilities: &[f32], mut place: f32) -> usize {
    const BLOCK: usize = 256;
    for (block, values) in probabilities.chunks(BLOCK).enumerate() {
        let mass = sum(values);
        if place >= mass {
            place -= mass;
            continue;
        }
        for (index, value) in values.iter().enumerate() {
            place -= value;
            if place < 0.0 {
                return block * BLOCK + index;
            }
        }
    }
    // Rounding left the sum just short of `place`.
    likeliest(probabilities)
}

fn likeliest(probabilities: &[f32]) -> usize {
    let highest = probabilities.iter().copied().fold(0.0, f32::max);
    probabilities.iter().position(|&value| value == highest).unwrap_or(0)
}

/// The distinct ones, each with the places where it occurs.
fn distinct(readings: impl Iterator<Item = Reading>) -> (Vec<Reading>, Vec<Vec<usize>>) {
    let mut numbers = HashMap::new();
    let mut found = Vec::new();
    let mut places: Vec<Vec<usize>> = Vec::new();
    for (place, reading) in readings.enumerate() {
        let number = *numbers.entry(reading).or_insert(found.len());
        if number == found.len() {
            found.push(reading);
            places.push(Vec::new());
        }
        places[number].push(place);
    }
    (found, places)
}

impl<'a> Decoder<'a> {
    /// Every token that it is given must be within the model's vocabulary, and no prompt may be empty.
    pub fn new(model: &'a Model, end_tokens: &'a [u32], is_stopped: &'a (dyn Fn() -> bool + Sync)) -> Self {
        Self {
            model,
            end_tokens,
            is_stopped,
            temperature: 1.0,
            most_recorded: 0,
            tree: Tree::default(),
            caches: model.layers.iter().map(|_| Cache::default()).collect(),
            tapes: model.layers.iter().map(|_| Tape::default()).collect(),
            outputs: Vec::new(),
            read_nodes: Vec::new(),
            mean_rows: Vec::new(),
        }
    }

    /// Whether the last call kept what [`backward`](Self::backward) needs.
    pub fn records(&self) -> bool {
        self.tree.nodes.len() <= self.most_recorded
    }

    fn go_on(&self) -> Result<(), Stopped> {
        if (self.is_stopped)() { Err(Stopped) } else { Ok(()) }
    }

    /// Forgets all that it has computed.
    pub fn begin(&mut self, sampling: Sampling) {
        self.temperature = sampling.temperature;
        self.most_recorded = sampling.most_recorded;
        self.tree = Tree::default();
        for (cache, tape) in self.caches.iter_mut().zip(&mut self.tapes) {
            cache.keys.clear();
            cache.values.clear();
            tape.clear();
        }
        self.outputs.clear();
        self.read_nodes.clear();
        self.mean_rows.clear();
    }

    /// Reads at each place, where `choose` is given its index and the probabilities. Returns the token, the logarithm
    /// of its probability and the number of its reading, for each place.
    fn choose_at(
        &mut self,
        places: impl Iterator<Item = Reading>,
        choose: impl Fn(usize, &[f32]) -> usize + Sync,
    ) -> Result<Vec<(u32, f32, usize)>, Stopped> {
        let (readings, places) = distinct(places);
        let first = self.read_nodes.len();
        let chosen = self.read(&readings, |reading, probabilities| {
            let outcome = |&place: &usize| {
                let token = choose(place, probabilities);
                (place, (token as u32, probabilities[token].max(f32::MIN_POSITIVE).ln(), first + reading))
            };
            places[reading].iter().map(outcome).collect::<Vec<_>>()
        })?;
        let mut chosen = chosen.concat();
        chosen.sort_by_key(|(place, _)| *place);
        Ok(chosen.into_iter().map(|(_, outcome)| outcome).collect())
    }

    /// One reply to each prompt. Without `rng` it takes the likeliest token each time.
    pub fn generate(
        &mut self,
        adapter: Option<&Adapter>,
        prompts: &[&[u32]],
        sampling: Sampling,
        rng: Option<&mut Rng>,
    ) -> Result<Vec<Reply>, Stopped> {
        self.begin(sampling);
        self.generate_further(adapter, prompts, sampling, rng, &mut |_, _| {})
    }

    /// Builds on all that was computed since [`begin`](Self::begin), which must have been with the same adapter, so a
    /// later turn costs only its new tokens. `on_end` is given each reply with its index as soon as it is complete.
    pub fn generate_further(
        &mut self,
        adapter: Option<&Adapter>,
        prompts: &[&[u32]],
        sampling: Sampling,
        mut rng: Option<&mut Rng>,
        on_end: &mut dyn FnMut(usize, &Reply),
    ) -> Result<Vec<Reply>, Stopped> {
        let mut replies = vec![Reply::default(); prompts.len()];
        // Each unfinished reply, with its last node.
        let mut open: Vec<(usize, u32)> = prompts.iter().map(|prompt| self.tree.insert(prompt)).enumerate().collect();
        for length in 0..sampling.max_tokens {
            self.catch_up(adapter)?;
            let luck: Option<Vec<f32>> = rng.as_mut().map(|rng| open.iter().map(|_| rng.random()).collect());
            let places = open.iter().map(|&(_, node)| Reading { node, may_end: length >= sampling.min_tokens });
            let chosen = self.choose_at(places, |place, probabilities| match &luck {
                Some(luck) => draw(probabilities, luck[place]),
                None => likeliest(probabilities),
            })?;
            for ((index, node), outcome) in std::mem::take(&mut open).into_iter().zip(chosen) {
                let reply = &mut replies[index];
                reply.push(outcome, self.end_tokens);
                if reply.is_cut_off && length + 1 < sampling.max_tokens {
                    open.push((index, self.tree.child(Some(node), outcome.0)));
                } else {
                    on_end(index, reply);
                }
            }
            if open.is_empty() {
                break;
            }
        }
        Ok(replies)
    }

    /// One reply that keeps to a grammar. Nothing can be learned from it.
    pub fn generate_within(
        &mut self,
        prompt: &[u32],
        guide: &mut Guide,
        sampling: Sampling,
        mut rng: Option<&mut Rng>,
    ) -> Result<Reply, Stopped> {
        self.begin(sampling);
        let mut reply = Reply { is_cut_off: true, ..Reply::default() };
        let mut node = self.tree.insert(prompt);
        while reply.is_cut_off && reply.tokens.len() < sampling.max_tokens {
            let mut allowed = guide.allowed_after(reply.tokens.last().copied());
            allowed.retain(|&token| token < self.model.config.vocabulary);
            if allowed.is_empty() {
                break;
            }
            self.catch_up(None)?;
            let luck: Option<f32> = rng.as_mut().map(|rng| rng.random());
            let chosen = self.choose_at([Reading { node, may_end: true }].into_iter(), |_, probabilities| {
                let kept: Vec<f32> = allowed.iter().map(|&token| probabilities[token]).collect();
                allowed[luck.map_or_else(|| likeliest(&kept), |luck| draw(&kept, luck * sum(&kept)))]
            })?;
            reply.push(chosen[0], self.end_tokens);
            node = self.tree.child(Some(node), chosen[0].0);
        }
        Ok(reply)
    }

    /// As if each prompt had been given the reply beside it.
    pub fn follow(
        &mut self,
        adapter: Option<&Adapter>,
        pairs: &[(&[u32], &[u32])],
        sampling: Sampling,
    ) -> Result<Vec<Reply>, Stopped> {
        self.begin(sampling);
        let mut places = Vec::new();
        for (index, (prompt, reply)) in pairs.iter().enumerate() {
            let mut node = self.tree.insert(prompt);
            for (length, &token) in reply.iter().enumerate() {
                places.push((index, Reading { node, may_end: length >= sampling.min_tokens }, token));
                if length + 1 < reply.len() {
                    node = self.tree.child(Some(node), token);
                }
            }
        }
        self.catch_up(adapter)?;
        let chosen = self.choose_at(places.iter().map(|place| place.1), |place, _| places[place].2 as usize)?;
        let mut replies = vec![Reply::default(); pairs.len()];
        for (place, outcome) in places.iter().zip(chosen) {
            replies[place.0].push(outcome, self.end_tokens);
        }
        Ok(replies)
    }

    /// The scores of every possible next token, after each of `tokens`.
    pub fn logits(&mut self, adapter: Option<&Adapter>, tokens: &[u32]) -> Result<Vec<f32>, Stopped> {
        self.begin(Sampling { temperature: 1.0, min_tokens: 0, max_tokens: 0, most_recorded: 0 });
        let last = self.tree.insert(tokens);
        self.catch_up(adapter)?;
        Ok(self.logits_at(&self.tree.path(last)).into_raw_vec_and_offset().0)
    }
}

impl Reply {
    /// One that was not sampled, and so must be followed before anything is learned from it.
    pub fn given(tokens: Vec<u32>, end_tokens: &[u32]) -> Self {
        let is_cut_off = tokens.last().is_none_or(|last| !end_tokens.contains(last));
        Self { tokens, is_cut_off, ..Self::default() }
    }

    /// A server's.
    pub fn without_tokens(is_cut_off: bool) -> Self {
        Self { is_cut_off, ..Self::default() }
    }

    /// Of all its tokens together.
    pub fn log_probability(&self) -> f32 {
        self.log_probabilities.iter().sum()
    }

    fn push(&mut self, (token, log_probability, reading): (u32, f32, usize), end_tokens: &[u32]) {
        self.tokens.push(token);
        self.log_probabilities.push(log_probability);
        self.readings.push(reading);
        self.is_cut_off = !end_tokens.contains(&token);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_draw_finds_its_place_in_the_cumulative_distribution() {
        let mut probabilities = vec![0.0; 600];
        probabilities[3] = 0.25;
        probabilities[300] = 0.5;
        probabilities[599] = 0.24;
        let tokens = [0.0, 0.24, 0.25, 0.74, 0.76, 0.995].map(|place| draw(&probabilities, place));
        assert_eq!(tokens, [3, 3, 300, 300, 599, 300]);
    }
}
