//! A language model as the designer (Text2Reward), with a critic and an analyser around it (Auto MC-Reward).
//!
//! A reply is only ever parsed as a formula. Each exchange is stored before it is used, and a stored one is never
//! asked for again.

use std::sync::Arc;

use rlsmith_base::text::score;
use rlsmith_base::{Error, mix};
use rlsmith_chat::{Client, Ledger, Llm, Message, NoReply, Reply, Request};
use rlsmith_engine::{Question, Supervisor, Unanswered};
use rlsmith_env::formula::FUNCTIONS;
use rlsmith_search::statistics::mean;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Critic, Designed, analysis, grammar};
use crate::detail::{Composition, Run, Trial, formula_of};
use crate::task::Task;

/// A first draft and its repairs.
const ATTEMPTS: usize = 3;
/// Candidates in a row with no usable formula, after which the model is taken to be unable.
const MOST_FAILURES: usize = 5;
const MOST_NAMES: usize = 80;
const MAX_FEEDBACK: usize = 10_000;
const MAX_TOKENS: usize = 2000;

#[derive(Serialize, Deserialize)]
struct Exchange {
    model: String,
    messages: Vec<Message>,
    reply: Reply,
}

pub(super) struct Dialogue {
    model: LanguageModel,
    client: Arc<Client>,
    seed: u64,
    brief: String,
    /// Those of the state's numbers.
    names: Vec<String>,
    /// Those of the ones that the model is shown which moved in random play.
    varying: Vec<String>,
    random_score: f64,
    /// Replies in this session since the last usable one. Only these count towards giving up, so that a resumed run
    /// gets a new chance.
    fresh_replies: usize,
    has_given_up: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LanguageModel {
    #[serde(flatten)]
    pub llm: Llm,
    /// A person's words for the designer.
    #[serde(default)]
    pub feedback: Vec<String>,
}

impl LanguageModel {
    pub(super) fn validate(&self) -> Result<(), String> {
        if self.llm.model.is_empty() {
            return Err(
                "--design-reward llm needs a model; add --llm-model NAME, and --llm-url URL for a server".into()
            );
        }
        self.llm.validate()?;
        if self.feedback.iter().map(String::len).sum::<usize>() > MAX_FEEDBACK {
            return Err(format!("--feedback is over {MAX_FEEDBACK} characters; shorten it"));
        }
        Ok(())
    }
}

fn rules() -> String {
    let functions: Vec<&str> = FUNCTIONS.iter().map(|function| function.0).filter(|&name| name != "tune").collect();
    format!(
        "You design reward formulas for reinforcement learning. Reply with one formula in a fenced block, and \
         nothing else.\n\
         A formula has one term on each line, as `name = expression`. The terms are added up to give the reward \
         for one step.\n\
         An expression has numbers, the names you are given, + - * / **, comparisons, and, or, not, \
         `a if condition else b`, and the functions {}.\n\
         prev(x) is x before the step. potential(x) pays for raising x, and cannot be farmed. There is no other code: \
         no def, return, import or loop.",
        functions.join(", ")
    )
}

/// The first fenced block, or else the whole reply. The first release stored any reasoning before it too.
fn formula_in(reply: &Reply) -> Result<String, String> {
    let text = reply.text.rsplit("</think>").next().unwrap_or_default();
    let (formula, is_whole) = match text.split("```").collect::<Vec<_>>()[..] {
        [_, block, ref rest @ ..] => {
            let after_language =
                block.split_once('\n').filter(|(first, _)| first.trim().chars().all(char::is_alphanumeric));
            (after_language.map_or(block, |(_, code)| code), !rest.is_empty())
        }
        _ => (text.trim().trim_matches('`'), false),
    };
    if reply.is_cut_off && !is_whole {
        Err("the reply was cut off; give a short formula and no explanation".into())
    } else if formula.trim().is_empty() {
        Err("the reply was empty".into())
    } else {
        Ok(formula.trim().replace("\r\n", "\n"))
    }
}

impl Dialogue {
    pub fn new(
        model: LanguageModel,
        task: &Task,
        metric: Option<&str>,
        critic: &Critic,
        ledger: Arc<Ledger>,
        seed: u64,
    ) -> Self {
        let survey = critic.survey();
        let abouts = task.observation.iter().map(|quantity| quantity.about.as_str()).chain(std::iter::repeat(""));
        let abouts =
            abouts.take(survey.len() - task.info.len()).chain(task.info.iter().map(|quantity| quantity.about.as_str()));
        let lines = survey.iter().zip(abouts).map(|(own, about)| {
            format!("- {}: {about} (seen from {} to {})\n", own.name, score(own.low), score(own.high))
        });
        let returns: Vec<f64> = critic.traces.iter().map(|trace| trace.rewards.iter().sum()).collect();
        let action = &critic.spaces.action;
        // A small model copies the example, so it must be one that can be used.
        let example = survey.iter().rfind(|own| own.moves).or(survey.last()).map_or("", |own| &own.name);
        let brief = format!(
            "Goal: {}\nThe agent is scored on {}.\n\nNames:\n{}\
             - {}: the action, from {action}\n- reward: the environment's own reward; random play earns {} an episode\n\
             - terminated, truncated: 1 on the step that ends the task, or runs out of time\n\n\
             The form of a reply, with a term that may be of no use here:\n\
             ```\ntask = reward\nhint = 0.1 * potential(abs({example}))\n```\n",
            task.goal,
            match metric {
                None => "the sum of the environment's own reward".into(),
                Some(bare) if bare.starts_with("info.") => format!("{bare} at the episode's end"),
                Some(aggregate) => format!("{aggregate} over the episode's steps"),
            },
            lines.skip(survey.len().saturating_sub(MOST_NAMES)).collect::<String>(),
            if action.flat_len() == 1 {
                "action".into()
            } else {
                format!("action[0] to action[{}]", action.flat_len() - 1)
            },
            score(mean(&returns)),
        );
        let shown = &survey[survey.len().saturating_sub(MOST_NAMES)..];
        let varying = shown.iter().filter(|own| own.moves).map(|own| own.name.clone()).collect();
        let names = survey.into_iter().map(|own| own.name).collect();
        let client = Client::new(model.llm.clone(), ledger).into();
        Self {
            model,
            client,
            seed,
            brief,
            names,
            varying,
            random_score: critic.random_score,
            fresh_replies: 0,
            has_given_up: false,
        }
    }

    /// The brief, the analyser's account of the best and the latest candidates, and a person's words.
    fn opening(&self, trials: &[Trial]) -> Vec<Message> {
        let judged = || {
            trials
                .iter()
                .filter(|trial| !trial.is_running() && (trial.detail.composition.is_designed() || trial.id == 0))
        };
        let best = judged().max_by(|a, b| a.score().unwrap_or(f64::MIN).total_cmp(&b.score().unwrap_or(f64::MIN)));
        let latest = judged().rev().filter(|trial| Some(trial.id) != best.map(|best| best.id)).take(2);
        let mut request = self.brief.clone();
        for (trial, label) in
            best.into_iter().map(|best| (best, "The best so far")).chain(latest.map(|trial| (trial, "Also tried")))
        {
            request += &format!("\n{label}:\n{}\n", analysis::describe(trial, &self.names, self.random_score));
        }
        request.extend(self.model.feedback.iter().map(|words| format!("\nThe task's owner says: {words}\n")));
        request += &format!(
            "\nRandom play scores {}, and higher is better. Write a new formula that leads to a higher score.",
            score(self.random_score)
        );
        vec![Message::new("system", &rules()), Message::new("user", &request)]
    }

    fn give_up(&mut self, reason: String, run: &Run, supervisor: &mut Supervisor) -> Result<Designed, Error> {
        if run.is_blank() {
            return Err(Error::Input(reason));
        }
        self.has_given_up = true;
        supervisor.warn(format!("no more rewards are designed, because {reason}"));
        Ok(Designed::Nothing)
    }

    fn question(&self, name: String, messages: Vec<Message>, number: usize, trials: &[Trial]) -> Question {
        let client = self.client.clone();
        let shown = &self.names[self.names.len().saturating_sub(MOST_NAMES)..];
        let tried = trials.iter().filter_map(formula_of);
        let grammar = (!shown.is_empty()).then(|| grammar::for_new_formula(shown, &self.varying, tried));
        let request = Request { grammar, ..Request::to_write(messages, MAX_TOKENS, mix(self.seed, number as u64)) };
        let ask = move |is_wanted: &(dyn Fn() -> bool + Sync)| match client.ask(&request, is_wanted) {
            Ok(reply) => Ok(json!(Exchange { model: client.llm.model.clone(), messages: request.messages, reply })),
            Err(NoReply::OutOfTime) => Err(Unanswered::OutOfTime),
            Err(none) => Err(Unanswered::Failed(none.to_string())),
        };
        Question { name, ask: Box::new(ask) }
    }

    pub fn answered(
        &mut self,
        outcome: Result<(), Unanswered>,
        critic: &Critic,
        run: &Run,
        supervisor: &mut Supervisor,
    ) -> Result<Designed, Error> {
        let reason = match outcome {
            Ok(()) => {
                self.fresh_replies += 1;
                return self.propose(critic, run, supervisor);
            }
            Err(Unanswered::Failed(reason)) => reason,
            Err(Unanswered::OutOfTime) => NoReply::OutOfTime.to_string(),
        };
        self.give_up(reason, run, supervisor)
    }

    /// Goes through the stored exchanges that no trial has used, up to a usable formula or the first that is missing.
    pub fn propose(&mut self, critic: &Critic, run: &Run, supervisor: &mut Supervisor) -> Result<Designed, Error> {
        if self.has_given_up {
            return Ok(Designed::Nothing);
        }
        let trials = run.trials();
        let used = trials.iter().filter_map(|trial| trial.detail.composition.candidate).max();
        let mut candidate = used.map_or(0, |last| last + 1);
        let mut last_problem = String::new();
        loop {
            let mut repair = None;
            for attempt in 0..ATTEMPTS {
                let name = format!("{candidate:04}-{attempt}");
                let Some(exchange) = run.answer::<Exchange>(&name)? else {
                    let replies = self.fresh_replies;
                    if attempt == 0 && replies >= MOST_FAILURES * ATTEMPTS {
                        let reason =
                            format!("{replies} replies in a row held no usable formula; in the last, {last_problem}");
                        return self.give_up(reason, run, supervisor);
                    }
                    let messages = repair.unwrap_or_else(|| self.opening(trials));
                    return Ok(Designed::Ask(self.question(name, messages, candidate * ATTEMPTS + attempt, trials)));
                };
                match review(&exchange.reply, critic, trials) {
                    Ok(formula) => {
                        self.fresh_replies = 0;
                        let composition = Composition { candidate: Some(candidate), ..Composition::default() };
                        return Ok(Designed::Formula(formula, composition));
                    }
                    Err(problem) => last_problem = problem,
                }
                repair = Some(repair_request(exchange, &last_problem));
            }
            candidate += 1;
        }
    }
}

/// The reply's formula, or why it cannot be used.
fn review(reply: &Reply, critic: &Critic, trials: &[Trial]) -> Result<String, String> {
    let formula = formula_in(reply)?;
    if trials.iter().any(|trial| formula_of(trial) == Some(&formula)) {
        return Err("that very formula has been tried already; change it".into());
    }
    critic.review(&formula)?;
    Ok(formula)
}

fn repair_request(exchange: Exchange, problem: &str) -> Vec<Message> {
    let said: String = exchange.reply.text.chars().take(1500).collect();
    let mut messages = exchange.messages;
    messages.push(Message::new("assistant", if said.trim().is_empty() { "(nothing)" } else { &said }));
    messages.push(Message::new(
        "user",
        &format!("That cannot be used: {problem}\nReply with the corrected formula alone."),
    ));
    messages
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_formula_is_found_in_replies_of_every_habit() {
        let found = |text: &str, is_cut_off| formula_in(&Reply { text: text.into(), is_cut_off, tokens: 0 });
        let habits = [
            "a = 1",
            "`a = 1`",
            "```a = 1```",
            "Here:\r\n```python\r\na = 1\r\n```\nor ```b```",
            "<think>```no```</think>\n```\na = 1",
        ];
        assert_eq!(habits.map(|text| found(text, false).unwrap()), ["a = 1"; 5]);
        assert_eq!(found("```\na = 1\n```\nThis wor", true).unwrap(), "a = 1");
        assert!(
            found("```\na = 1\nb = 2", true).unwrap_err().contains("cut off")
                && found(" \n", false).unwrap_err().contains("empty")
        );
    }
}
