//! A feature extractor in training. All of a learner's networks read the one extractor, and add their gradients to it.

mod decoder;
mod design;

use rlsmith_nn::extractor::{Extractor, ExtractorPass, ExtractorScratch};
use rlsmith_nn::{Matrix, Rng, slice};
use rlsmith_policy::internal::{Design, Encoder, Reader};

use self::decoder::Decoder;
use crate::archive::Archive;
use crate::error::LearnError;
use crate::settings::Settings;
use crate::trainable::{Optimiser, Trainable};

const ADAM_EPSILON: f32 = 1e-6;
/// How far the target moves towards the trained extractor at each step.
const TARGET_TAU: f32 = 0.01;

/// The working memory for batches of one size.
pub(crate) struct Batch {
    /// The caller fills in the encoder's outputs.
    pub inputs: Matrix,
    pub pass: ExtractorPass,
    on_learned: Matrix,
}

pub(crate) struct Perception {
    pub design: Design,
    pub extractor: Extractor,
    pub optimiser: Optimiser,
    pub batch: Batch,
    /// For learners that replay, a slow copy that reads next states.
    target: Option<Extractor>,
    decoders: Vec<Decoder>,
    reconstruction_coef: f32,
    /// The encoder's outputs for the latest single sample.
    pub input: Vec<f32>,
    pub scratch: ExtractorScratch,
    /// For each instance, the recurrent state before its latest decision, and after it.
    states: [Vec<f32>; 2],
    spare_state: Vec<f32>,
}

impl Batch {
    fn new(extractor: &Extractor, samples: usize) -> Self {
        let layout = extractor.layout();
        let [inputs, on_learned] = [layout.inputs, layout.learned()].map(|rows| Matrix::zeros(rows, samples));
        Self { inputs, on_learned, pass: ExtractorPass::new(layout, samples) }
    }
}

impl Trainable {
    /// Also passes the gradient on to any extractor, whose features are followed by `later` more inputs.
    pub fn backward_into(&mut self, input: &Matrix, later: usize, perception: &mut Option<Perception>) {
        match perception {
            Some(perception) => perception.add_gradient(self.backward_with_inputs(input, perception.learned() + later)),
            None => self.backward(input, None),
        }
    }
}

impl Perception {
    /// `None` if the design extracts nothing.
    pub fn new(design: Design, encoder: &Encoder, settings: &Settings, rng: &mut Rng) -> Result<Option<Self>, String> {
        let Some(layout) = design.layout(encoder)? else { return Ok(None) };
        let replays = settings.buffer_size > 0;
        let samples = settings.batch_size.min(if replays { usize::MAX } else { settings.n_steps * settings.n_envs });
        let (mut decoders, mut branch) = (Vec::new(), 0);
        for (part, reader) in design.readers.iter().filter(|_| settings.reconstruction_coef > 0.0) {
            decoders.extend(Decoder::new(encoder, &encoder.parts()[*part], layout.features_of(branch), samples, rng));
            branch += if let Reader::List { .. } = reader { encoder.frames() } else { 1 };
        }
        let extractor = Extractor::new(layout, rng);
        Ok(Some(Self {
            optimiser: Optimiser::new(extractor.parameters().len(), ADAM_EPSILON),
            batch: Batch::new(&extractor, samples),
            target: replays.then(|| extractor.clone()),
            decoders,
            reconstruction_coef: settings.reconstruction_coef,
            input: vec![0.0; encoder.width()],
            scratch: ExtractorScratch::new(extractor.layout()),
            states: [(); 2].map(|()| vec![0.0; settings.n_envs * design.memory]),
            spare_state: vec![0.0; design.memory],
            extractor,
            design,
        }))
    }

    fn state_slots(&self, instance: usize) -> std::ops::Range<usize> {
        instance * self.design.memory..(instance + 1) * self.design.memory
    }

    /// The recurrent state that an instance's latest decision started from.
    pub fn state_before(&self, instance: usize) -> &[f32] {
        &self.states[0][self.state_slots(instance)]
    }

    /// The features of `input` for a decision, with which the instance's recurrent state takes a step.
    pub fn advance(&mut self, instance: usize, starts_episode: bool) -> &[f32] {
        let slots = self.state_slots(instance);
        let [before, after] = self.states.each_mut().map(|states| &mut states[slots.clone()]);
        if starts_episode {
            after.fill(0.0);
        }
        before.copy_from_slice(after);
        self.extractor.forward_one(&self.input, after, &mut self.scratch)
    }

    /// The features of `input`, which is that of the instance's latest decision if `is_decided`, or else of its next.
    pub fn glance(&mut self, instance: usize, is_decided: bool) -> &[f32] {
        let slots = self.state_slots(instance);
        self.spare_state.copy_from_slice(&self.states[usize::from(!is_decided)][slots]);
        self.extractor.forward_one(&self.input, &mut self.spare_state, &mut self.scratch)
    }

    /// The batch, for this many samples.
    pub fn batch_of(&mut self, samples: usize) -> &mut Batch {
        if self.batch.inputs.columns() != samples {
            self.batch = Batch::new(&self.extractor, samples);
        }
        &mut self.batch
    }

    /// Writes the batch's features, and starts their gradient at zero.
    pub fn forward(&mut self, features: &mut Matrix) {
        features.copy_rows(0, self.extractor.forward(&self.batch.inputs, &mut self.batch.pass));
        self.batch.on_learned.fill(0.0);
    }

    pub fn forward_target(&mut self, features: &mut Matrix) {
        let extractor = self.target.as_ref().unwrap_or(&self.extractor);
        features.copy_rows(0, extractor.forward(&self.batch.inputs, &mut self.batch.pass));
    }

    /// How many of the last features have a gradient.
    pub fn learned(&self) -> usize {
        self.batch.on_learned.rows()
    }

    /// The first rows of `gradient` are theirs.
    pub fn add_gradient(&mut self, gradient: &Matrix) {
        self.batch.on_learned.add_rows(0, gradient);
    }

    /// Fills in the optimiser's gradient, and trains the decoders.
    pub fn backward(&mut self, learning_rate: f32) {
        let Batch { inputs, pass, on_learned } = &mut self.batch;
        let plain = self.extractor.layout().plain.len();
        // Imitation has batches of another size, and labels enough to do without.
        for decoder in self.decoders.iter_mut().filter(|own| own.network.pass.output().columns() == inputs.columns()) {
            let (first_row, gradient) = decoder.backward(inputs, pass.output(), self.reconstruction_coef);
            on_learned.add_rows(first_row - plain, gradient);
            decoder.network.step(learning_rate, 1.0);
        }
        self.extractor.backward(inputs, pass, on_learned, &mut self.optimiser.gradient);
    }

    pub fn step(&mut self, learning_rate: f32, gradient_scale: f32) {
        self.optimiser.step(self.extractor.parameters_mut(), learning_rate, gradient_scale);
        if let Some(target) = &mut self.target {
            slice::blend(target.parameters_mut(), self.extractor.parameters(), TARGET_TAU);
        }
    }

    pub fn persist(&mut self, archive: &mut Archive) -> Result<(), LearnError> {
        self.optimiser.persist("extractor", self.extractor.parameters_mut(), archive)?;
        if let Some(target) = &mut self.target {
            archive.array("extractor.target", target.parameters_mut())?;
        }
        for (number, decoder) in self.decoders.iter_mut().enumerate() {
            decoder.network.persist(&format!("decoder{number}"), archive)?;
        }
        archive.array("extractor.states_before", &mut self.states[0])?;
        archive.array("extractor.states_after", &mut self.states[1])
    }
}
