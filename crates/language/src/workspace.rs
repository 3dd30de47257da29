//! What the workers of a process share: the model, its tokenizer and the rows.

use std::path::PathBuf;
use std::sync::Arc;

use rayon::prelude::*;
use rlsmith_base::Error;
use rlsmith_chat::{Client, Ledger};
use rlsmith_engine::store::WRITTEN;
use rlsmith_transformer::{Framing, Template, Tool};
use serde::{Deserialize, Serialize};

use crate::adapted::Adapted;
use crate::data::{Dataset, Row};
use crate::dialogue::{Player, Toolbox, refuse_past_context};
use crate::speaker::{Speaker, llm_of};
use crate::task::Task;
use crate::trl::Trl;

/// Where no row has an answer to go by.
const USUAL_MAX_TOKENS: usize = 128;
/// What a training batch records beside one prompt. More would be no faster, and each token takes much memory.
const RECORDED_TOKENS: usize = 480;

/// What a run's folder adds to its task.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Home {
    /// `None` without a run, and on a cluster.
    pub folder: Option<PathBuf>,
    /// Whether a model has written its rows by now.
    pub has_written: bool,
}

pub struct Workspace {
    pub home: Home,
    pub speaker: Speaker,
    /// The model that rewrites prompts and writes rows.
    pub writer: Client,
    pub ledger: Arc<Ledger>,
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
    pub fn load(
        task: &Task,
        seed: u64,
        tools: Vec<Tool>,
        home: &Home,
        trl: impl FnOnce() -> Trl,
    ) -> Result<Self, Error> {
        let mut data = Dataset::load(task, seed)?;
        if let Some(folder) = home.folder.as_ref().filter(|_| home.has_written) {
            data.add_written(&folder.join(WRITTEN), task)?;
        }
        let ledger = home.folder.as_ref().map_or(Ok(Arc::default()), |folder| Ledger::open(folder, task.llm.tokens))?;
        let speaker = Speaker::load(&task.source, task.llm.timeout_secs, ledger.clone(), trl)?;
        let writer =
            if task.llm.model.is_empty() { llm_of(&task.source, task.llm.timeout_secs) } else { task.llm.clone() };
        let writer = Client::new(writer, ledger.clone());
        let framing = Framing { chat: task.chat, system: task.system.clone(), tools, ..Framing::default() };
        let template = speaker.template(&framing)?;
        let context = speaker.context();

        // Written rows must not change how the original is scored.
        let own_rows = data.training[..data.training.len() - data.written].par_iter();
        let answers = own_rows.filter_map(|row| speaker.tokens_in(row.answer.as_ref()?).ok());
        let longest_answer = answers.map(|tokens| tokens + 1).max().unwrap_or(0);
        let usual = match longest_answer {
            0 if task.env.is_none() => USUAL_MAX_TOKENS,
            // A call may be longer than any answer.
            _ => (2 * longest_answer).max(if task.tools.is_empty() { 32 } else { 64 }),
        };
        let max_tokens = task.max_tokens.unwrap_or(usual.min(context / 2).max(task.min_tokens).max(1));
        let length = |row: &&Row| {
            let tokens = speaker.render(&template, &row.messages).and_then(|text| speaker.tokens_in(&text));
            let checked = tokens.and_then(|tokens| refuse_past_context(tokens, max_tokens, context).map(|()| tokens));
            checked.map_err(|problem| bad_row(row, problem))
        };
        let mut longest_prompt = 0;
        for length in data.rows().par_iter().map(length).collect::<Vec<Result<usize, Error>>>() {
            longest_prompt = longest_prompt.max(length?);
        }
        let original = Adapted {
            source: task.source.clone(),
            checksum: speaker.local().map_or(0, |(model, _)| model.checksum),
            framing,
            min_tokens: task.min_tokens,
            max_tokens,
            max_turns: task.has_turns().then(|| task.most_turns()),
            toolbox: Toolbox::of(task),
            stages: Vec::new(),
            adapter: None,
        };
        let noise = [task.false_positive_rate, task.false_negative_rate];
        Ok(Self { home: home.clone(), speaker, writer, ledger, data, original, longest_prompt, longest_answer, noise })
    }

    pub fn player<'a>(&'a self, adapted: &'a Adapted, template: &'a Template) -> Player<'a> {
        adapted.player(&self.speaker, template)
    }

    pub fn prompts(&self, template: &Template, rows: &[&Row]) -> Result<Vec<Vec<u32>>, Error> {
        rows.par_iter()
            .map(|row| self.speaker.chat().prompt(template, &row.messages).map_err(|problem| bad_row(row, problem)))
            .collect()
    }

    /// The most distinct tokens in a training batch whose longest prompt has this many.
    pub fn most_recorded(&self, longest_prompt: usize) -> usize {
        longest_prompt + self.original.max_tokens.max(RECORDED_TOKENS)
    }
}
