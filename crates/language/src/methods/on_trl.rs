//! A trial whose updates TRL makes. Its samples come back here to be graded.

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rlsmith_base::{Cause, Failure, mix};
use rlsmith_nn::Rng;
use rlsmith_transformer::Adapter;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::loss::is_mixed;
use super::{Config, Method, Samples, Trainee};
use crate::adapted::{Adapted, Stage};
use crate::checker::values;
use crate::context::{Context, start_of, unusable};
use crate::data::Row;
use crate::dialogue::Start;
use crate::tensor_file;
use crate::trl::{Prompt, Session, Trl, Vector};

const KIND: &str = "rlsmith_trl_checkpoint";
const VECTORS: [&str; 4] = ["adapter", "first_moment", "second_moment", "reference"];
/// A trainer is given the rows of this many steps, since it prepares them all before the first.
const STEPS_AT_A_TIME: u64 = 128;

#[derive(Serialize, Deserialize)]
struct State {
    /// What the trial began with, but for its adapter.
    start: Adapted,
    rank: usize,
    steps: u64,
    adam_steps: u64,
}

/// What a trainer stops for.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Pause {
    /// Samples to grade, each with its row's place in the training data.
    Grade(Vec<(usize, String)>),
    /// The step is done, and has taken this many rows.
    Stepped(u64),
}

pub struct OnTrl<'a> {
    trl: &'a Trl,
    config: Config,
    seed: u64,
    state: State,
    /// In the order of `VECTORS`, as of `state`. Empty until there is one.
    vectors: [Vec<f32>; 4],
    /// The trainer that is under way, and the steps that it has rows for.
    training: Option<(Session, u64)>,
    /// The steps that only the trainer knows of.
    unsettled: u64,
}

impl<'a> OnTrl<'a> {
    pub fn new(trl: &'a Trl, config: Config, seed: u64, mut start: Adapted) -> Self {
        let inherited = start.adapter.take();
        let rank = inherited.as_ref().map_or(config.whole("lora_rank"), |own| own.rank);
        let values = inherited.map(|own| own.values).unwrap_or_default();
        let has_reference = config.number("kl_coef") > 0.0 || config.method == Method::Dpo;
        let reference = if has_reference { values.clone() } else { Vec::new() };
        let (state, vectors) =
            (State { start, rank, steps: 0, adam_steps: 0 }, [values, Vec::new(), Vec::new(), reference]);
        Self { trl, config, seed, state, vectors, training: None, unsettled: 0 }
    }

    pub fn verify(bytes: &[u8]) -> Result<(), String> {
        tensor_file::read::<State, 4>(KIND, bytes, VECTORS).map(drop)
    }

    pub fn from_bytes(trl: &'a Trl, bytes: &[u8], config: Config, seed: u64) -> Result<Self, Failure> {
        let refuse = |problem| Failure::new(Cause::Settings, format!("the checkpoint cannot be used: {problem}"));
        let (state, vectors) = tensor_file::read(KIND, bytes, VECTORS).map_err(refuse)?;
        Ok(Self { trl, config, seed, state, vectors, training: None, unsettled: 0 })
    }

    /// The next rows, through the training data in a new order each epoch.
    fn rows<'r>(&self, all: &'r [Row]) -> Vec<&'r Row> {
        let is_usable = |row: &&Row| match self.config.method {
            Method::Sft => row.answer.is_some(),
            Method::Dpo => row.pair.is_some(),
            _ => true,
        };
        let usable: Vec<&Row> = all.iter().filter(is_usable).collect();
        let each = self.config.whole("prompts_per_step");
        let (first, len) = (self.state.steps as usize * each, usable.len().max(1));
        let epochs = (first / len..).take(1 + STEPS_AT_A_TIME as usize * each).flat_map(|epoch| {
            let mut order = usable.clone();
            order.shuffle(&mut Rng::seed_from_u64(mix(self.seed, epoch as u64)));
            order
        });
        epochs.skip(first % len).take(STEPS_AT_A_TIME as usize * each).collect()
    }

    fn begin(&self, session: &mut Session, context: &Context) -> Result<(), Failure> {
        let State { start, rank, steps, adam_steps } = &self.state;
        let template = context.workspace.speaker.template(&start.framing).map_err(unusable)?;
        let row = |row: &&Row| {
            let prompt = Prompt { messages: template.around(&row.messages), image: row.image.as_deref() };
            json!({"index": row.index, "prompt": prompt, "answer": row.answer, "pair": row.pair})
        };
        let files = self.vectors.iter().map(|own| Vector::new(own)).collect::<Result<Vec<_>, _>>()?;
        let question = json!({
            "do": "begin",
            "method": self.config.method,
            "settings": self.config.values,
            "rows": self.rows(&context.workspace.data.training).iter().map(row).collect::<Vec<_>>(),
            "seed": mix(self.seed, *steps) as u32,
            "rank": rank,
            "adam_steps": adam_steps,
            "files": files.iter().map(Vector::path).collect::<Vec<_>>(),
            "min_tokens": start.min_tokens,
            "max_tokens": start.max_tokens,
            "threads": rayon::current_num_threads(),
        });
        session.ask(&question, context.monitor)
    }

    fn grade(&self, samples: &[(usize, String)], context: &mut Context, seen: &mut Samples) -> Result<Value, Failure> {
        let workspace = context.workspace;
        let template = workspace.speaker.template(&self.state.start.framing).map_err(unusable)?;
        let rows: Vec<&Row> = samples.iter().filter_map(|own| workspace.data.training.get(own.0)).collect();
        let starts: Vec<_> =
            rows.iter().zip(samples).map(|(row, own)| Start { given: vec![own.1.clone()], ..start_of(row) }).collect();
        let attempts = context.attempt(&workspace.player(&self.state.start, &template), &rows, &starts, None)?;
        let mut rewards = Vec::new();
        for group in attempts.chunks(self.config.whole("group_size")) {
            let scores = values(group.iter().map(|own| &own.grade).filter(|grade| grade.score.is_some()));
            seen.replies += scores.len() as u64;
            seen.reward_sum += scores.iter().sum::<f64>();
            seen.groups += 1;
            seen.mixed_groups += u64::from(is_mixed(&scores));
            // A reply without a score gets its group's mean, and so has no advantage.
            let mean = scores.iter().sum::<f64>() / scores.len().max(1) as f64;
            rewards.extend(group.iter().map(|own| own.grade.score.unwrap_or(mean)));
        }
        Ok(rewards.into())
    }

    fn step_in(&self, session: &mut Session, context: &mut Context, seen: &mut Samples) -> Result<(), Failure> {
        let mut rewards = Value::Null;
        loop {
            match session.ask(&json!({"do": "go_on", "rewards": rewards}), context.monitor)? {
                Pause::Grade(samples) => rewards = self.grade(&samples, context, seen)?,
                Pause::Stepped(rows) => {
                    seen.replies += if rewards.is_null() { rows } else { 0 };
                    return Ok(());
                }
            }
        }
    }
}

impl Trainee for OnTrl<'_> {
    fn step(&mut self, context: &mut Context, seen: &mut Samples) -> Result<(), Failure> {
        if self.training.as_ref().is_some_and(|own| own.1 == 0) {
            self.settle(context, true)?;
        }
        let under_way = self.training.take();
        let is_new = under_way.is_none();
        let (mut session, steps_left) = under_way.unwrap_or_else(|| (self.trl.take(), STEPS_AT_A_TIME));
        let begun = if is_new { self.begin(&mut session, context) } else { Ok(()) };
        let stepped = begun.and_then(|()| self.step_in(&mut session, context, seen));
        self.training = Some((session, steps_left - 1));
        self.unsettled += 1;
        stepped
    }

    fn is_whole(&self) -> bool {
        self.unsettled == 0
    }

    fn settle(&mut self, context: &mut Context, is_last: bool) -> Result<(), Failure> {
        if let Some((session, _)) = self.training.as_mut().filter(|_| self.unsettled > 0) {
            let files = [Vector::new(&[])?, Vector::new(&[])?, Vector::new(&[])?];
            let question = json!({"do": "save", "files": files.each_ref().map(Vector::path)});
            self.state.adam_steps = session.ask(&question, context.monitor)?;
            for (vector, file) in self.vectors.iter_mut().zip(&files) {
                *vector = file.read()?;
            }
            self.state.steps += std::mem::take(&mut self.unsettled);
            if self.vectors[0].iter().any(|value| !value.is_finite()) {
                return Err(Failure::new(Cause::Diverged, "the adapter is not finite; lower learning_rate"));
            }
        }
        self.training.take_if(|_| is_last).into_iter().for_each(|own| self.trl.give_back(own.0));
        Ok(())
    }

    fn steps(&self) -> u64 {
        self.state.steps
    }

    fn adapted(&self) -> Adapted {
        let adapter = Some(Adapter { rank: self.state.rank, values: self.vectors[0].clone() });
        let mut adapted = Adapted { adapter: adapter.filter(|own| !own.values.is_empty()), ..self.state.start.clone() };
        let algorithm = self.config.method.name().into();
        adapted.stages.push(Stage { algorithm, config: self.config.values.clone(), updates: self.state.steps });
        adapted
    }

    fn to_bytes(&self) -> Vec<u8> {
        tensor_file::write(KIND, &self.state, VECTORS, self.vectors.each_ref().map(Vec::as_slice))
    }
}

impl Drop for OnTrl<'_> {
    fn drop(&mut self) {
        self.training.take().into_iter().for_each(|own| self.trl.give_back(own.0));
    }
}
