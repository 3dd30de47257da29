//! Plays episodes: one reply, or several turns with tools or a game. Training, scoring and the user's own calls all
//! come through [`Player::play`].
//!
//! Each turn's prompt is the whole conversation through the chat template, as a server would build it. Only the tokens
//! that were sampled after such a prompt are ever trained on.

mod world;

use std::path::Path;

use rand::RngExt;
use rayon::prelude::*;
use rlsmith_base::{Cause, Failure};
use rlsmith_chat::{Client, Request};
use rlsmith_engine::Monitor;
use rlsmith_nn::Rng;
use rlsmith_transformer::{Adapter, Decoder, Example, Form, Message, Reply, Sampling, Template};

pub use self::world::{Toolbox, World};
use crate::speaker::Speaker;
use crate::trl::Prompt;

/// These bound the keys and values that a batch holds.
pub const MOST_TOKENS: usize = 4096;
pub const MOST_PROMPTS: usize = 64;

/// How an episode begins.
#[derive(Clone, Default)]
pub struct Start<'a> {
    pub messages: &'a [Message],
    pub image: Option<&'a Path>,
    /// Of a game, whose first observation takes the place of the messages.
    pub seed: u64,
    /// The model's first turns, if they are laid down.
    pub given: Vec<String>,
    /// What its next turn must begin with.
    pub opening: Vec<u32>,
}

pub struct Turn {
    pub prompt: Vec<u32>,
    pub reply: Reply,
    pub text: String,
}

#[derive(Default)]
pub struct Episode {
    /// The prompt's, and all that followed.
    pub messages: Vec<Message>,
    asked: usize,
    pub turns: Vec<Turn>,
    /// Of the tools that it called.
    pub results: Vec<String>,
    /// A game's, for each turn.
    pub rewards: Vec<f64>,
    /// Whether its last reply reached `max_tokens`, or the conversation filled the context.
    pub is_cut_off: bool,
    /// Why a game failed.
    pub fault: Option<String>,
}

/// A model, and how it is sampled.
#[derive(Clone, Copy)]
pub struct Player<'a> {
    pub speaker: &'a Speaker,
    pub template: &'a Template,
    pub is_chat: bool,
    pub adapter: Option<&'a Adapter>,
    pub sampling: Sampling,
    pub max_turns: usize,
}

/// What changes as episodes are played.
pub struct Table<'a, 'b> {
    /// A served model needs none.
    pub decoder: Option<&'a mut Decoder<'b>>,
    pub world: &'a mut World,
    pub monitor: &'a Monitor,
    /// Without it, replies are greedy.
    pub rng: Option<&'a mut Rng>,
}

pub fn refuse_past_context(prompt_tokens: usize, max_tokens: usize, context: usize) -> Result<(), String> {
    if prompt_tokens.saturating_add(max_tokens) <= context {
        return Ok(());
    }
    Err(format!(
        "its {prompt_tokens} tokens and a reply of {max_tokens} are past the model's context of {context}; shorten it, \
         or lower max_tokens"
    ))
}

impl Episode {
    /// The last reply.
    pub fn text(&self) -> &str {
        self.turns.last().map_or("", |turn| &turn.text)
    }

    pub fn tokens(&self) -> &[u32] {
        self.turns.last().map_or(&[], |turn| &turn.reply.tokens)
    }

    /// In the model's own turns.
    pub fn own_tokens(&self) -> usize {
        self.turns.iter().map(|turn| turn.reply.tokens.len()).sum()
    }

    /// The prompt's last message.
    pub fn request(&self) -> &str {
        self.messages[..self.asked].last().map_or("", |message| &message.content)
    }

    /// All that followed the prompt.
    pub fn transcript(&self) -> &[Message] {
        &self.messages[self.asked..]
    }

    /// What came between the prompt and the last reply.
    pub fn earlier(&self) -> &[Message] {
        &self.transcript()[..self.transcript().iter().rposition(|own| own.role == "assistant").unwrap_or(0)]
    }

    pub fn texts(&self) -> Vec<String> {
        self.turns.iter().map(|turn| turn.text.clone()).collect()
    }

    pub fn as_example(&self) -> Example {
        Example { prompt: self.request().into(), between: self.earlier().into(), reply: self.text().into() }
    }
}

impl Player<'_> {
    /// `on_reply` is given each reply that is sampled, with its episode's index, as soon as it is complete.
    pub fn play(
        &self,
        starts: &[Start],
        table: &mut Table,
        on_reply: &mut dyn FnMut(usize, &Reply),
    ) -> Result<Vec<Episode>, Failure> {
        let begun = |start: &Start| Episode {
            messages: start.messages.into(),
            asked: start.messages.len(),
            ..Episode::default()
        };
        let mut episodes: Vec<Episode> = starts.iter().map(begun).collect();
        if let World::Game(game) = table.world {
            let seeds: Vec<u64> = starts.iter().map(|start| start.seed).collect();
            for (episode, step) in episodes.iter_mut().zip(game.reset(&seeds, table.monitor)?) {
                let messages = vec![Message::new("user", &self.speaker.disarmed(&step.observation))];
                *episode = Episode { messages, asked: 1, fault: step.error, ..Episode::default() };
            }
        }
        table.decoder.iter_mut().for_each(|decoder| decoder.begin(self.sampling));
        let mut open: Vec<usize> = (0..starts.len()).filter(|&index| episodes[index].fault.is_none()).collect();
        for turn in 0..self.max_turns {
            let prompts = self.prompts(&mut open, &mut episodes)?;
            let speaking: Vec<&Start> = open.iter().map(|&index| &starts[index]).collect();
            let replies = match self.speaker {
                Speaker::Served(client) => {
                    let asked =
                        open.iter().map(|&index| (starts[index].given.get(turn), &episodes[index].messages[..]));
                    self.served_replies(client, asked, table)?
                }
                Speaker::Trl(trl) => {
                    let is_asked = |index: &&usize| turn >= starts[**index].given.len();
                    let prompt = |&index: &usize| Prompt {
                        messages: self.template.around(&episodes[index].messages),
                        image: starts[index].image,
                    };
                    let asked: Vec<_> = open.iter().filter(is_asked).map(prompt).collect();
                    let seed = table.rng.as_mut().map(|rng| rng.random());
                    let mut written =
                        trl.generate(self.adapter, &asked, self.sampling, seed, table.monitor)?.into_iter();
                    let replies =
                        open.iter().map(|index| is_asked(&index).then(|| written.next()).flatten().unwrap_or_default());
                    replies.map(|own| (own.text, Reply::without_tokens(own.is_cut_off))).collect()
                }
                Speaker::Local { chat, .. } => {
                    let replies =
                        self.replies(turn, &speaking, &prompts, table, &mut |at, reply| on_reply(open[at], reply))?;
                    replies.into_iter().map(|reply| (chat.decode(&reply.tokens), reply)).collect()
                }
            };
            for ((&index, prompt), (text, reply)) in open.iter().zip(prompts).zip(replies) {
                let text = starts[index].given.get(turn).cloned().unwrap_or(text);
                let episode = &mut episodes[index];
                episode.is_cut_off = reply.is_cut_off;
                episode.messages.push(Message::new("assistant", &self.speaker.disarmed(&text)));
                episode.turns.push(Turn { prompt, reply, text });
            }
            open = self.answer(&open, &mut episodes, turn + 1 == self.max_turns, table)?;
            if open.is_empty() {
                break;
            }
        }
        Ok(episodes)
    }

    /// A conversation that has outgrown the context ends, and leaves `open`.
    fn prompts(&self, open: &mut Vec<usize>, episodes: &mut [Episode]) -> Result<Vec<Vec<u32>>, Failure> {
        let Some((model, chat)) = self.speaker.local() else { return Ok(vec![Vec::new(); open.len()]) };
        let refuse = |problem| Failure::new(Cause::Settings, format!("the prompt cannot be used: {problem}"));
        let rendered: Vec<_> =
            open.par_iter().map(|&index| chat.prompt(self.template, &episodes[index].messages)).collect();
        let mut prompts = Vec::new();
        for (index, prompt) in std::mem::take(open).into_iter().zip(rendered) {
            let prompt = prompt.map_err(refuse)?;
            match refuse_past_context(prompt.len(), self.sampling.max_tokens, model.config.context) {
                Err(problem) if episodes[index].turns.is_empty() => return Err(refuse(problem)),
                Err(_) => episodes[index].is_cut_off = true,
                Ok(()) => {
                    open.push(index);
                    prompts.push(prompt);
                }
            }
        }
        Ok(prompts)
    }

    /// For conversations, each with its next turn if that is laid down. The replies have no tokens.
    fn served_replies<'m>(
        &self,
        client: &Client,
        conversations: impl Iterator<Item = (Option<&'m String>, &'m [Message])>,
        table: &mut Table,
    ) -> Result<Vec<(String, Reply)>, Failure> {
        let request = |(given, messages): (Option<&String>, _)| {
            given.is_none().then(|| Request {
                temperature: Some(if table.rng.is_some() { self.sampling.temperature } else { 0.0 }),
                ..Request::to_write(
                    self.template.around(messages),
                    self.sampling.max_tokens,
                    table.rng.as_mut().map_or(0, |rng| rng.random()),
                )
            })
        };
        let requests: Vec<Option<Request>> = conversations.map(request).collect();
        let monitor = table.monitor;
        let ask = |request: &Option<Request>| {
            request.as_ref().map_or(Ok(Default::default()), |own| client.ask(own, &|| !monitor.is_stopped()))
        };
        let replies = client.each(&requests, ask).into_iter().collect::<Result<Vec<_>, _>>()?;
        Ok(replies.into_iter().map(|reply| (reply.text, Reply::without_tokens(reply.is_cut_off))).collect())
    }

    /// As if the model had written `text`. No reply gets further than `max_tokens`.
    pub fn given(&self, text: &str) -> Reply {
        self.within_limit(
            [self.speaker.chat().encode(text).unwrap_or_default(), vec![self.speaker.chat().end_tokens[0]]].concat(),
        )
    }

    fn within_limit(&self, mut tokens: Vec<u32>) -> Reply {
        tokens.truncate(self.sampling.max_tokens);
        Reply::given(tokens, &self.speaker.chat().end_tokens)
    }

    fn replies(
        &self,
        turn: usize,
        starts: &[&Start],
        prompts: &[Vec<u32>],
        table: &mut Table,
        on_reply: &mut dyn FnMut(usize, &Reply),
    ) -> Result<Vec<Reply>, Failure> {
        let opening = |at: usize| if turn == starts[at].given.len() { &starts[at].opening[..] } else { &[] };
        let sampled: Vec<usize> = (0..starts.len()).filter(|&at| turn >= starts[at].given.len()).collect();
        let opened: Vec<Vec<u32>> = sampled.iter().map(|&at| [&prompts[at], opening(at)].concat()).collect();
        let opened: Vec<&[u32]> = opened.iter().map(Vec::as_slice).collect();
        let mut on_end = |place: usize, reply: &Reply| {
            if opening(sampled[place]).is_empty() {
                on_reply(sampled[place], reply);
            }
        };
        let written = table.decoder.as_mut().expect("a local model has one").generate_further(
            self.adapter,
            &opened,
            self.sampling,
            table.rng.as_deref_mut(),
            &mut on_end,
        );
        let mut written = written.map_err(|_| Failure::new(Cause::Stopped, "stopped"))?.into_iter();
        let reply = |at: usize| {
            if let Some(text) = starts[at].given.get(turn) {
                return self.given(text);
            }
            let reply = written.next().expect("one was sampled for it");
            if opening(at).is_empty() {
                return reply;
            }
            // A call that was begun for the model also ends for it.
            let whole = self.within_limit([opening(at), &reply.tokens].concat());
            let (text, tools) = (self.speaker.chat().decode(&whole.tokens), &self.template.tools);
            let calls = tools.calls(&text);
            if calls.is_empty() { whole } else { self.given(&tools.up_to_calls(&text, &calls)) }
        };
        Ok((0..starts.len()).map(reply).collect())
    }

    fn heard(&self, role: &str, text: &str) -> Message {
        let text = self.speaker.disarmed(text);
        Message::new(role, &if self.is_chat { text } else { format!("\n{text}\n") })
    }

    /// Gives each episode what follows its latest turn, and returns those that go on.
    fn answer(
        &self,
        open: &[usize],
        episodes: &mut [Episode],
        is_last: bool,
        table: &mut Table,
    ) -> Result<Vec<usize>, Failure> {
        let mut going_on = Vec::new();
        match table.world {
            World::Game(game) => {
                for &index in open {
                    let episode = &mut episodes[index];
                    let step = game.step(index, episode.text().trim(), table.monitor)?;
                    episode.rewards.push(step.reward);
                    episode.fault = step.error;
                    episode.messages.push(self.heard("user", &step.observation));
                    going_on.extend((!step.is_over).then_some(index));
                }
            }
            World::Tools(tools) if !is_last => {
                let toolset = &self.template.tools;
                let calls: Vec<_> = open.iter().map(|&index| toolset.calls(episodes[index].text())).collect();
                let mut results = tools.call(&calls.iter().flatten().collect::<Vec<_>>(), table.monitor)?.into_iter();
                for (&index, calls) in open.iter().zip(&calls).filter(|own| !own.1.is_empty()) {
                    let episode = &mut episodes[index];
                    let said = self.speaker.disarmed(&toolset.up_to_calls(episode.text(), calls));
                    episode.messages.pop();
                    episode.messages.push(Message::new("assistant", &said));
                    for result in results.by_ref().take(calls.len()) {
                        episode.messages.push(match toolset.form {
                            Form::Plain => self.heard("user", &format!("Result: {result}")),
                            _ => self.heard("tool", &result),
                        });
                        episode.results.push(result);
                    }
                    going_on.push(index);
                }
            }
            _ => {}
        }
        Ok(going_on)
    }
}
