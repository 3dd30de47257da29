//! The one inference path: evaluation and deployment both run this.

use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use rlsmith_env::Spaces;
use rlsmith_nn::extractor::{Extractor, ExtractorScratch};
use rlsmith_nn::{Network, Rng, Scratch};
use serde::{Deserialize, Serialize};

use crate::actions::{ActionMap, greedy_choice, sampled_choice};
use crate::design::Design;
use crate::encoder::Encoder;
use crate::tree::Tree;

/// The limits on a log deviation that a network puts out.
pub const LOG_STD_RANGE: (f32, f32) = (-20.0, 2.0);

/// What the network's outputs mean. They start with one for each continuous part, then a score for each choice.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Head {
    /// Means and logits. `log_std` has an entry for each continuous part.
    Gaussian { log_std: Vec<f32> },
    /// Means and then log deviations, of values that pass through tanh.
    SquashedGaussian,
    /// Values to take as they are, and scores of which the highest wins.
    Greedy,
    /// Values that pass through tanh.
    SquashedGreedy,
    /// Each expert's values in turn, of which those that the tree picks pass through tanh.
    Rules { tree: Tree },
}

impl Head {
    pub fn can_sample(&self) -> bool {
        matches!(self, Self::Gaussian { .. } | Self::SquashedGaussian)
    }

    pub fn is_squashed(&self) -> bool {
        matches!(self, Self::SquashedGaussian | Self::SquashedGreedy | Self::Rules { .. })
    }
}

/// The unchanging part of a policy.
#[derive(Clone, Debug)]
pub struct Model {
    pub spaces: Spaces,
    pub encoder: Encoder,
    pub design: Design,
    /// What comes between the encoder and the network, if the design has anything.
    pub extractor: Option<Extractor>,
    pub network: Network,
    /// Where agents have policies of their own, the networks of the second and later ones.
    pub other_networks: Vec<Network>,
    pub head: Head,
    pub scale_wide_actions: bool,
    pub actions: ActionMap,
    pub action_repeat: usize,
    /// Whether it draws its actions, rather than taking the likeliest.
    pub samples: bool,
    /// Whether its spaces were inferred from logs, and so may be narrower or wider than the plant's.
    pub has_inferred_spaces: bool,
}

/// What a policy carries from one step of an episode to the next.
#[derive(Clone, Debug)]
pub struct Memory {
    pub started: bool,
    /// How many more steps the decision is held for.
    pub holds: usize,
    pub decision: Vec<f32>,
    /// The frames at the latest decisions.
    pub stack: Vec<f64>,
    /// The recurrent state.
    pub hidden: Vec<f32>,
    /// What the last step paid, or NaN if that is not known. The caller sets it before each step, if the policy sees it.
    pub reward: f64,
}

/// Buffers and the generator, which any number of episodes can share.
#[derive(Clone, Debug)]
pub struct Workspace {
    features: Vec<f32>,
    extracting: Option<ExtractorScratch>,
    scratch: Scratch,
    /// The latest decision's outputs, in the form that [`Head`] describes.
    pub outputs: Vec<f32>,
    pub rng: Rng,
}

impl Memory {
    /// The flat form that [`Model::read_state`] reads.
    pub fn write_state(&self, state: &mut [f64]) {
        let head = [f64::from(self.started), self.holds as f64].into_iter();
        let values = head.chain(self.decision.iter().map(|&value| value.into())).chain(self.stack.iter().copied());
        let values = values.chain(self.hidden.iter().map(|&value| value.into()));
        state.iter_mut().zip(values).for_each(|(slot, value)| *slot = value);
    }
}

impl Model {
    /// Says how an environment's spaces differ, if the policy could not act in it.
    pub fn mismatch(&self, spaces: &Spaces) -> Option<String> {
        if self.has_inferred_spaces { self.spaces.loose_mismatch(spaces) } else { self.spaces.mismatch(spaces) }
    }

    /// The length of a memory's flat form; 0 if the policy needs none.
    pub fn state_len(&self) -> usize {
        let hidden = self.design.memory;
        let has_stack = self.encoder.frames() > 1 || self.encoder.clock.is_some() || self.sees_last_step();
        let has_memory = has_stack || self.action_repeat > 1 || hidden > 0;
        if has_memory { 2 + self.actions.decision_len() + self.encoder.raw_len() + hidden } else { 0 }
    }

    fn sees_last_step(&self) -> bool {
        self.encoder.view().is_some_and(|view| !view.first_tail.is_empty())
    }

    pub fn sees_reward(&self) -> bool {
        self.encoder.view().is_some_and(|view| view.viewing.last_reward)
    }

    /// The number of the agent whose observation this is.
    #[inline]
    pub fn agent(&self, observation: &[f64]) -> usize {
        if self.spaces.agents.is_some() { observation[0] as usize } else { 0 }
    }

    pub fn networks(&self) -> impl Iterator<Item = &Network> {
        [&self.network].into_iter().chain(&self.other_networks)
    }

    /// Reads whether the episode has started, the holds left, the decision, the stack and the recurrent state. All
    /// zeros is an episode's start. False if no memory could hold these values.
    pub fn read_state(&self, state: &[f64], memory: &mut Memory) -> bool {
        let [started, holds, rest @ ..] = state else {
            memory.started = false;
            return true;
        };
        let (decision, rest) = rest.split_at(memory.decision.len());
        let (stack, hidden) = rest.split_at(memory.stack.len());
        memory.hidden.iter_mut().zip(hidden).for_each(|(to, &from)| *to = from as f32);
        (memory.started, memory.holds) = (*started != 0.0, *holds as usize);
        memory.decision.iter_mut().zip(decision).for_each(|(to, &from)| *to = from as f32);
        memory.stack.copy_from_slice(stack);
        let mut picks = self.actions.choices.iter().zip(&decision[self.actions.reals.len()..]);
        state.iter().all(|value| value.is_finite())
            && picks.all(|(choice, index)| (0.0..=choice.entries.len() as f64 - 1.0).contains(index))
    }

    pub fn memory(&self) -> Memory {
        let (decision, stack) = (vec![0.0; self.actions.decision_len()], vec![0.0; self.encoder.raw_len()]);
        Memory { started: false, holds: 0, decision, stack, hidden: vec![0.0; self.design.memory], reward: f64::NAN }
    }

    pub fn workspace(&self, seed: u64) -> Workspace {
        Workspace {
            features: vec![0.0; self.encoder.width()],
            extracting: self.extractor.as_ref().map(|extractor| ExtractorScratch::new(extractor.layout())),
            scratch: Scratch::new(self.network.shape()),
            outputs: Vec::new(),
            rng: Rng::seed_from_u64(seed),
        }
    }

    /// One raw step. The caller has checked the lengths; an empty `mask` permits everything.
    #[inline]
    pub fn act(
        &self,
        observation: &[f64],
        mask: &[bool],
        sample: bool,
        memory: &mut Memory,
        workspace: &mut Workspace,
        action: &mut [f64],
    ) {
        if memory.started && memory.holds > 0 && self.actions.allows(&memory.decision, mask) {
            memory.holds -= 1;
        } else {
            if memory.started {
                self.encoder.push_frame(&mut memory.stack, observation, &memory.decision, memory.reward);
            } else {
                self.encoder.start_stack(&mut memory.stack, observation);
                memory.hidden.fill(0.0);
            }
            (memory.started, memory.holds) = (true, self.action_repeat - 1);
            self.compute_outputs(self.agent(observation), memory, workspace);
            let rng = (sample && self.head.can_sample()).then_some(&mut workspace.rng);
            self.decide(&workspace.outputs, mask, rng, &mut memory.decision);
        }
        self.actions.decode(&memory.decision, action);
    }

    #[inline]
    fn compute_outputs(&self, agent: usize, memory: &mut Memory, workspace: &mut Workspace) {
        let Workspace { features, extracting, scratch, outputs, .. } = workspace;
        self.encoder.encode(&memory.stack, features);
        let network = self.networks().nth(agent).unwrap_or(&self.network);
        outputs.clear();
        let Some((extractor, extracting)) = self.extractor.as_ref().zip(extracting.as_mut()) else {
            let expert = if let Head::Rules { tree } = &self.head { tree.expert(features) } else { 0 };
            return outputs.extend(&network.forward_one(features, scratch)[expert * self.actions.reals.len()..]);
        };
        let own = network.forward_one(extractor.forward_one(features, &mut memory.hidden, extracting), scratch);
        match extractor.layout().pointer {
            Some(pointer) => {
                outputs.resize(pointer.choices, 0.0);
                extractor.point_one(own, extracting, outputs);
            }
            None => outputs.extend(own),
        }
    }

    #[inline]
    fn decide(&self, outputs: &[f32], mask: &[bool], mut rng: Option<&mut Rng>, decision: &mut [f32]) {
        let reals = self.actions.reals.len();
        for index in 0..reals {
            let mut value = outputs[index];
            if let Some(rng) = &mut rng {
                let log_std = match &self.head {
                    Head::Gaussian { log_std } => log_std[index],
                    _ => outputs[reals + index].clamp(LOG_STD_RANGE.0, LOG_STD_RANGE.1),
                };
                value += log_std.exp() * rng.sample::<f32, _>(StandardNormal);
            }
            // Inputs far beyond anything seen in training can overflow a network; an action is finite all the same.
            let value = if value.is_nan() { 0.0 } else { value.clamp(f32::MIN, f32::MAX) };
            decision[index] = if self.head.is_squashed() { value.tanh() } else { value };
        }
        for (choice, picked) in self.actions.choices.iter().zip(&mut decision[reals..]) {
            let score = |entry| outputs[reals + entry];
            *picked = match &mut rng {
                Some(rng) => sampled_choice(choice, score, mask, rng).0,
                None => greedy_choice(choice, score, mask),
            } as f32;
        }
    }
}
