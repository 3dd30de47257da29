//! What the workers of a process share: the model, its tokenizer and the rows.

use std::sync::Arc;

use rayon::prelude::*;
use rlsmith_base::Error;
use rlsmith_engine::Silent;
use rlsmith_transformer::{Chat, Framing, Model, Template, Tool};

use crate::adapted::Adapted;
use crate::data::{Dataset, Row};
use crate::dialogue::{Player, Toolbox, refuse_past_context};
use crate::task::Task;

/// Where no row has an answer to go by.
const USUAL_MAX_TOKENS: usize = 128;
/// What a training batch records beside one prompt. More would be no faster, and each token takes much memory.
const RECORDED_TOKENS: usize = 480;

pub struct Workspace {
    pub model: Arc<Model>,
    pub chat: Chat,
    pub data: Dataset,
    /// The model as the user has it.
    pub original: Adapted,
    /// These two are in tokens, with the original's framing.
    pub longest_prompt: usize,
    pub longest_answer: usize,
    /// The checker's false-positive and false-negative rates.
    pub noise: [f64; 2],
}

pub(crate) fn bad_row(row: &Row, problem: String) -> Error {
    Error::Input(format!("{}: the prompt cannot be used: {problem}", row.place))
}

impl Workspace {
    /// Refuses any row that the model cannot take.
    pub fn load(task: &Task, seed: u64, tools: Vec<Tool>) -> Result<Self, Error> {
        let data = Dataset::load(task, seed)?;
        let folder = task.source.fetch(&mut Silent)?;
        let chat = Chat::load(&folder)?;
        let model = Model::shared(&folder)?;
        let framing = Framing { chat: task.chat, system: task.system.clone(), examples: Vec::new(), tools };
        let template = chat.template(&framing)?;

        let answers = data.training.par_iter().filter_map(|row| chat.encode(row.answer.as_ref()?).ok());
        let longest_answer = answers.map(|tokens| tokens.len() + 1).max().unwrap_or(0);
        let usual = match longest_answer {
            0 if task.env.is_none() => USUAL_MAX_TOKENS,
            // A call may be longer than any answer.
            _ => (2 * longest_answer).max(if task.tools.is_empty() { 32 } else { 64 }),
        };
        let max_tokens = task.max_tokens.unwrap_or(usual.min(model.config.context / 2).max(task.min_tokens).max(1));
        let length = |row: &&Row| {
            let tokens = chat.prompt(&template, &row.messages).map_err(|problem| bad_row(row, problem))?;
            refuse_past_context(tokens.len(), max_tokens, model.config.context)
                .map_err(|problem| bad_row(row, problem))?;
            Ok(tokens.len())
        };
        let mut longest_prompt = 0;
        for length in data.rows().par_iter().map(length).collect::<Vec<Result<usize, Error>>>() {
            longest_prompt = longest_prompt.max(length?);
        }
        let original = Adapted {
            source: task.source.clone(),
            checksum: model.checksum,
            framing,
            min_tokens: task.min_tokens,
            max_tokens,
            max_turns: task.has_turns().then(|| task.most_turns()),
            toolbox: Toolbox::of(task),
            stages: Vec::new(),
            adapter: None,
        };
        let noise = [task.false_positive_rate, task.false_negative_rate];
        Ok(Self { model, chat, data, original, longest_prompt, longest_answer, noise })
    }

    pub fn player<'a>(&'a self, adapted: &'a Adapted, template: &'a Template) -> Player<'a> {
        adapted.player(&self.model, &self.chat, template)
    }

    pub fn prompts(&self, template: &Template, rows: &[&Row]) -> Result<Vec<Vec<u32>>, Error> {
        rows.par_iter()
            .map(|row| self.chat.prompt(template, &row.messages).map_err(|problem| bad_row(row, problem)))
            .collect()
    }

    /// The most distinct tokens in a training batch whose longest prompt has this many.
    pub fn most_recorded(&self, longest_prompt: usize) -> usize {
        longest_prompt + self.original.max_tokens.max(RECORDED_TOKENS)
    }
}
