//! An adapter in training, with its optimiser and its place in the data.

use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use rlsmith_base::{Cause, Failure, mix, weighted_index};
use rlsmith_nn::{Adam, Aligned, Rng, slice};
use rlsmith_transformer::{Adapter, Template};
use serde::{Deserialize, Serialize};

use super::practice::Practice;
use super::{Config, Method};
use crate::adapted::{Adapted, Stage};
use crate::context::unusable;
use crate::data::{Dataset, Row};
use crate::dialogue::Player;
use crate::tensor_file;
use crate::workspace::Workspace;

const KIND: &str = "rlsmith_language_checkpoint";
const VECTORS: [&str; 4] = ["adapter", "first_moment", "second_moment", "reference"];
const MAX_GRADIENT_NORM: f32 = 1.0;

#[derive(Clone, Serialize, Deserialize)]
pub struct State {
    /// What the trial began with, but for its adapter.
    start: Adapted,
    pub steps: u64,
    adam_steps: u64,
    rows_drawn: u64,
    /// The most tokens that followed a prompt in the last step, which sizes the next one's batches.
    pub longest_reply: usize,
    #[serde(default)]
    pub practice: Practice,
}

pub struct Learner {
    pub config: Config,
    pub state: State,
    pub adapter: Adapter,
    pub gradient: Adapter,
    /// The adapter that the trial began with, if there was one and DPO or a KL term needs it.
    pub reference: Option<Adapter>,
    pub template: Template,
    adam: Adam,
    seed: u64,
    /// An epoch, with its order of the rows.
    order: Option<(u64, Vec<usize>)>,
}

impl Learner {
    pub fn new(config: Config, seed: u64, mut start: Adapted, workspace: &Workspace) -> Result<Self, Failure> {
        let shape = &workspace.speaker.model().config;
        let inherited = start.adapter.take();
        let reference = inherited.clone().filter(|_| config.number("kl_coef") > 0.0 || config.method == Method::Dpo);
        let adapter =
            inherited.unwrap_or_else(|| Adapter::new(shape, config.whole("lora_rank"), &mut Rng::seed_from_u64(seed)));
        Ok(Self {
            template: workspace.speaker.template(&start.framing).map_err(unusable)?,
            state: State {
                longest_reply: start.max_tokens,
                start,
                steps: 0,
                adam_steps: 0,
                rows_drawn: 0,
                practice: Practice::default(),
            },
            gradient: Adapter::zeros(shape, adapter.rank),
            adam: Adam::new(adapter.values.len(), 1e-8),
            config,
            adapter,
            reference,
            seed,
            order: None,
        })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let reference = self.reference.as_ref().map_or(&[][..], |adapter| &adapter.values);
        let vectors = [&self.adapter.values[..], &self.adam.first_moment, &self.adam.second_moment, reference];
        tensor_file::write(KIND, &self.state, VECTORS, vectors)
    }

    pub fn verify(bytes: &[u8]) -> Result<(), String> {
        tensor_file::read::<State, 4>(KIND, bytes, VECTORS).map(drop)
    }

    pub fn from_bytes(bytes: &[u8], config: Config, seed: u64, workspace: &Workspace) -> Result<Self, Failure> {
        let refuse = |problem| Failure::new(Cause::Settings, format!("the checkpoint cannot be used: {problem}"));
        let (state, [values, first, second, reference]) =
            tensor_file::read::<State, 4>(KIND, bytes, VECTORS).map_err(refuse)?;
        let rank = config.whole("lora_rank");
        let start = Adapted { adapter: Some(Adapter { rank, values }), ..state.start.clone() };
        start.verify_for(&workspace.speaker).map_err(unusable)?;
        let mut learner = Self::new(config, seed, start, workspace)?;
        learner.adam.first_moment = Aligned::new(&first);
        learner.adam.second_moment = Aligned::new(&second);
        learner.adam.steps = state.adam_steps;
        learner.reference = (!reference.is_empty()).then_some(Adapter { rank, values: reference });
        learner.state = state;
        Ok(learner)
    }

    /// Goes back to the start of a step that was broken off.
    pub fn rewind(&mut self, start: State) {
        self.gradient.values.fill(0.0);
        self.state = start;
    }

    /// False if a step was rewound after the adapter had moved, as between two epochs.
    pub fn has_kept_count(&self) -> bool {
        self.state.adam_steps == self.adam.steps
    }

    pub fn adapted(&self) -> Adapted {
        let mut adapted = Adapted { adapter: Some(self.adapter.clone()), ..self.state.start.clone() };
        let algorithm = self.config.method.name().into();
        adapted.stages.push(Stage { algorithm, config: self.config.values.clone(), updates: self.state.steps });
        adapted
    }

    /// Each step has a generator of its own, so a checkpoint need hold none.
    pub fn rng(&self) -> Rng {
        Rng::seed_from_u64(mix(self.seed, 2 * self.state.steps))
    }

    pub fn player<'a>(&'a self, workspace: &'a Workspace) -> Player<'a> {
        Player { adapter: Some(&self.adapter), ..workspace.player(&self.state.start, &self.template) }
    }

    /// Through the training data in a new order each epoch.
    fn next_row(&mut self, rows: usize) -> usize {
        let epoch = self.state.rows_drawn / rows as u64;
        let (_, order) = self.order.take().filter(|order| order.0 == epoch).unwrap_or_else(|| {
            let mut order: Vec<usize> = (0..rows).collect();
            order.shuffle(&mut Rng::seed_from_u64(mix(self.seed, 2 * epoch + 1)));
            (epoch, order)
        });
        let row = order[(self.state.rows_drawn % rows as u64) as usize];
        self.order = Some((epoch, order));
        self.state.rows_drawn += 1;
        row
    }

    pub fn draw_rows<'a>(&mut self, data: &'a Dataset, count: usize, rng: &mut Rng) -> Vec<&'a Row> {
        let is_scheduled = self.config.is("curriculum", "learnability") && !data.sources.is_empty();
        let chances = self.state.practice.chances(&data.sources.iter().map(Vec::len).collect::<Vec<_>>());
        let mut drawn = Vec::new();
        // Ends even if no row is usable.
        for _ in 0..4 * count * data.training.len() {
            if drawn.len() == count {
                break;
            }
            let scheduled = is_scheduled.then(|| &data.sources[weighted_index(chances.iter().copied(), rng.random())]);
            let index = scheduled
                .and_then(|rows| rows.choose(rng).copied())
                .unwrap_or_else(|| self.next_row(data.training.len()));
            let row = &data.training[index];
            let is_usable = match self.config.method {
                Method::Sft => row.answer.is_some(),
                Method::Dpo => row.pair.is_some(),
                _ => !(self.config.is("drop_prompts", "limr") && self.state.practice.passes_over(index)),
            };
            drawn.extend(is_usable.then_some(row));
        }
        drawn
    }

    /// Descends along `scale` times the gradient, and clears it. With no gradient, momentum alone moves nothing.
    pub fn descend(&mut self, scale: f32) -> Result<(), Failure> {
        descend(
            &mut self.adapter,
            &mut self.gradient,
            &mut self.adam,
            self.config.number("learning_rate") as f32,
            scale,
        )?;
        self.state.adam_steps = self.adam.steps;
        Ok(())
    }
}

pub(super) fn descend(
    adapter: &mut Adapter,
    gradient: &mut Adapter,
    adam: &mut Adam,
    rate: f32,
    scale: f32,
) -> Result<(), Failure> {
    let norm = scale * slice::squared_norm(&gradient.values).sqrt();
    if !norm.is_finite() {
        return Err(Failure::new(Cause::Diverged, "the gradient is not finite; lower learning_rate"));
    }
    if norm > 0.0 {
        adam.step(&mut adapter.values, &gradient.values, rate, scale * (MAX_GRADIENT_NORM / norm).min(1.0));
        gradient.values.fill(0.0);
    }
    Ok(())
}
