//! The model that writes instructions. A local one can be trained by GRPO on the gain that they bring, as in PRewrite
//! (Kong et al., 2024).

use rand::RngExt;
use rlsmith_base::{Cause, Failure};
use rlsmith_chat::{Message, NoReply, Request};
use rlsmith_nn::{Adam, Aligned, Rng};
use rlsmith_transformer::{Adapter, Decoder, Reply, Sampling};
use serde_json::json;

use super::edits::Prompt;
use crate::context::{Attempt, Context, stopped};
use crate::data::Row;
use crate::methods::learner::descend;
use crate::methods::loss::{Loss, Variant};

const MAX_TOKENS: usize = 120;
const SHOWN_FAILURES: usize = 3;
const SHOWN_CHARACTERS: usize = 600;
const GROUP_SIZE: usize = 4;
const RANK: usize = 8;
const LEARNING_RATE: f32 = 3e-4;

pub(super) struct Rewriter {
    is_trained: bool,
    /// Once it has written anything.
    learned: Option<(Adapter, Adam)>,
    /// The last prompt with its replies, until their gains are known.
    group: Option<(Vec<u32>, Vec<Reply>)>,
}

/// Texts are quoted as JSON, so that none can pass for a part of the question.
pub(super) fn question(prompt: &Prompt, section: Option<usize>, failures: &[(&Row, Attempt)]) -> String {
    let quoted = |text: &str| json!(text.trim().chars().take(SHOWN_CHARACTERS).collect::<String>());
    let mut text = match &prompt.sections[..] {
        [] => "An assistant gave these wrong replies.\n".to_owned(),
        sections => format!(
            "An assistant had these instructions: {}\nIt gave these wrong replies.\n",
            json!(sections.join("\n\n"))
        ),
    };
    for (row, Attempt { episode, grade }) in failures.iter().take(SHOWN_FAILURES) {
        text += &format!("\nRequest: {}\nIts reply: {}\n", quoted(episode.request()), quoted(episode.text()));
        text.extend(row.answer.iter().map(|answer| format!("The right reply: {}\n", quoted(answer))));
        text.extend((!grade.feedback.is_empty()).then(|| format!("Feedback: {}\n", quoted(&grade.feedback))));
    }
    text += &match section {
        Some(at) => format!("\nRewrite this part of its instructions: {}\nIt", json!(prompt.sections[at])),
        None => "\nWrite one more instruction for the assistant. It".into(),
    };
    text + " must be a general rule of at most three sentences that prevents such mistakes. Reply with only the instruction."
}

/// Without fences or quotes around it, and without a sentence that was cut off.
fn instruction_in(text: &str, is_cut_off: bool) -> String {
    let fenced = text.split("```").nth(1).map(|block| block.split_once('\n').map_or(block, |own| own.1));
    let text = fenced.unwrap_or(text).trim();
    let text = if is_cut_off { text.rfind(['.', '\n']).map_or(text, |end| &text[..=end]) } else { text };
    let unquoted = text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).filter(|inner| !inner.contains('"'));
    unquoted.unwrap_or(text).lines().filter(|line| !line.trim().is_empty()).collect::<Vec<_>>().join("\n")
}

fn sampling(most_recorded: usize) -> Sampling {
    Sampling { temperature: 1.0, min_tokens: 0, max_tokens: MAX_TOKENS, most_recorded }
}

impl Rewriter {
    pub fn new(is_trained: bool) -> Self {
        Self { is_trained, learned: None, group: None }
    }

    pub fn vectors(&self) -> [&[f32]; 3] {
        self.learned
            .as_ref()
            .map_or([&[]; 3], |(adapter, adam)| [&adapter.values[..], &adam.first_moment, &adam.second_moment])
    }

    pub fn steps(&self) -> u64 {
        self.learned.as_ref().map_or(0, |own| own.1.steps)
    }

    pub fn restore(&mut self, [values, first, second]: [Vec<f32>; 3], steps: u64) {
        let mut adam = Adam::new(values.len(), 1e-8);
        (adam.first_moment, adam.second_moment, adam.steps) = (Aligned::new(&first), Aligned::new(&second), steps);
        self.learned = (!values.is_empty()).then_some((Adapter { rank: RANK, values }, adam));
    }

    /// One instruction, or if it is being trained, a group of them.
    pub fn write(&mut self, question: &str, context: &Context, rng: &mut Rng) -> Result<Vec<String>, Failure> {
        let writer = &context.workspace.writer;
        let messages = vec![Message::new("user", question)];
        let is_stopped = || context.monitor.is_stopped();
        if writer.is_local() && writer.local()?.prompt(&messages).is_err() {
            // These failures are too long for it, and others may not be.
            return Ok(Vec::new());
        }
        if !self.is_trained {
            let reply = writer.ask(&Request::to_write(messages, MAX_TOKENS, rng.random()), &|| !is_stopped())?;
            return Ok(vec![instruction_in(&reply.text, reply.is_cut_off)]);
        }
        let local = writer.local()?;
        let prompt = local.prompt(&messages).map_err(|problem| Failure::new(Cause::Settings, problem))?;
        let shape = &local.model.config;
        if self.learned.as_ref().is_none_or(|own| own.0.values.len() != Adapter::len_for(shape, RANK)) {
            self.learned = Some((Adapter::new(shape, RANK, rng), Adam::new(Adapter::len_for(shape, RANK), 1e-8)));
        }
        let adapter = self.learned.as_ref().map(|own| &own.0);
        let within = Sampling { max_tokens: MAX_TOKENS.min(shape.context - prompt.len()), ..sampling(0) };
        let mut decoder = Decoder::new(&local.model, &local.chat.end_tokens, &is_stopped);
        let replies = decoder.generate(adapter, &[&prompt[..]; GROUP_SIZE], within, Some(rng)).map_err(stopped)?;
        let texts: Vec<String> =
            replies.iter().map(|reply| instruction_in(&local.chat.decode(&reply.tokens), reply.is_cut_off)).collect();
        let tokens = (prompt.len() + replies.iter().map(|reply| reply.tokens.len()).sum::<usize>()) as u64;
        let counted =
            || Ok::<_, (NoReply, u64)>(rlsmith_chat::Reply { text: texts.join("\n\n"), is_cut_off: false, tokens });
        writer.ledger.pay(
            &json!({"model": writer.llm.model, "messages": messages, "written": texts}),
            tokens,
            counted,
        )?;
        self.group = Some((prompt, replies));
        Ok(texts)
    }

    /// `gains` are those of the instructions that it last wrote. After any other kind of edit, nothing happens.
    pub fn learn(&mut self, gains: &[f64], context: &Context) -> Result<(), Failure> {
        let group = self.group.take().filter(|own| own.1.len() == gains.len());
        let (Some((prompt, replies)), Some((adapter, adam))) = (group, &mut self.learned) else { return Ok(()) };
        let local = context.workspace.writer.local()?;
        let is_stopped = || context.monitor.is_stopped();
        let mut decoder = Decoder::new(&local.model, &local.chat.end_tokens, &is_stopped);
        let advantages =
            Loss { variant: Variant::Grpo, kl_coef: 0.0, max_tokens: MAX_TOKENS }.advantages(gains, &[0; GROUP_SIZE]);
        if advantages.iter().all(|&advantage| advantage == 0.0) {
            return Ok(());
        }
        let pairs: Vec<(&[u32], &[u32])> = replies.iter().map(|reply| (&prompt[..], &reply.tokens[..])).collect();
        let followed = decoder.follow(Some(adapter), &pairs, sampling(usize::MAX)).map_err(stopped)?;
        let weights = |(reply, advantage): (&Reply, &f64)| {
            vec![*advantage as f32 / reply.tokens.len() as f32; reply.tokens.len()]
        };
        let weights: Vec<Vec<f32>> = followed.iter().zip(&advantages).map(weights).collect();
        let mut gradient = Adapter::zeros(&local.model.config, RANK);
        decoder.backward(adapter, &followed, &weights, &mut gradient).map_err(stopped)?;
        descend(adapter, &mut gradient, adam, LEARNING_RATE, 1.0 / GROUP_SIZE as f32)
    }
}
