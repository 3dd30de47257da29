//! Asks a language model for changes to programs, and has it repair those that cannot be used.

use rand::RngExt;
use rand::seq::IndexedRandom;
use rlsmith_base::text::score;
use rlsmith_base::weighted_index;
use rlsmith_chat::{Client, Grammar, Message, NoReply, Request};
use rlsmith_engine::Direction;
use rlsmith_search::statistics::median;
use serde::{Deserialize, Serialize};

use super::Rng;
use super::detail::{Change, Member, Program};
use super::edits::{self, DIVIDER, REPLACE, SEARCH};
use super::job::Files;
use crate::study::Editing;

/// A first draft and its repair.
const ATTEMPTS: u64 = 2;
const RECALLED: usize = 4;
/// A model that is held to the grammar may search for only these many different lines.
const MOST_LINES: usize = 400;

/// What is asked for one new program.
pub(super) struct Order {
    program: Program,
    request: Request,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Proposals {
    /// Each is a program, or why there is none.
    pub proposals: Vec<Result<Program, String>>,
}

/// The better ones more often, but each less for every child that it has had (ShinkaEvolve; Lange et al., 2025). So the
/// search keeps several lines going.
pub(super) fn parent<'a, 'b>(members: &'a [Member<'b>], direction: Direction, rng: &mut Rng) -> Option<&'a Member<'b>> {
    let sound: Vec<(&Member, f64)> =
        members.iter().filter_map(|own| Some((own, direction.sign() * own.score?))).collect();
    let middle = median(sound.iter().map(|own| own.1).collect())?;
    let best = sound.iter().map(|own| own.1).fold(middle, f64::max);
    // Departure: their scale is the median distance, which is only the timer's noise where most edits change nothing.
    let scale = (best - middle).max(f64::MIN_POSITIVE);
    let weight = |(member, merit): &(&Member, f64)| {
        let children = members.iter().filter(|own| own.program.parent == Some(member.id)).count();
        (5.0 * (merit - best) / scale).exp() / (1 + children) as f64
    };
    Some(sound[weighted_index(sound.iter().map(weight), rng.random())].0)
}

fn shown(files: &Files) -> String {
    files.iter().map(|(name, text)| format!("{name}\n```\n{}\n```\n", text.trim_end())).collect()
}

fn grammar(files: &Files, change: Change) -> Grammar {
    let marked = |mark: &str| Grammar::quoted(&format!("{mark}\n"));
    let mut lines: Vec<String> = files.values().flat_map(|text| text.lines()).map(|line| format!("{line}\n")).collect();
    let is_unique = |line: &String| {
        files.values().flat_map(|text| text.lines()).filter(|own| own.trim() == line.trim()).count() == 1
    };
    lines.retain(|line| !line.trim().is_empty() && is_unique(line));
    if change != Change::Edit || !(1..=MOST_LINES).contains(&lines.len()) {
        let names = Grammar::one_of(files.keys().map(|name| format!("``` {name}\n")));
        return Grammar::new(format!("line {names} line+ \"```\""));
    }
    // Only single lines are sure to be found, so a longer change takes several blocks.
    let block = format!("{} {} {} line* {}", marked(SEARCH), Grammar::one_of(lines), marked(DIVIDER), marked(REPLACE));
    Grammar::new("line block block? block?").with("block", block)
}

/// The latest attempts, each with what it changed and how that went.
fn history(members: &[Member]) -> String {
    let cut = |text: &str, most: usize| text.trim().chars().take(most).collect::<String>();
    let of_member = |member: &Member| {
        let parent = members.iter().find(|own| Some(own.id) == member.program.parent)?;
        let outcome = match (member.failure, member.score, parent.score) {
            (Some(failure), ..) => format!("Then {}", cut(failure, 500)),
            (_, Some(after), Some(before)) => format!("The score went from {} to {}.", score(before), score(after)),
            _ => return None,
        };
        let diff = edits::diff(&parent.program.files, &member.program.files);
        let changed: Vec<&str> = diff.lines().skip(2).filter(|line| line.starts_with(['+', '-'])).collect();
        Some(format!("\nTried before: {}\n{}\n{outcome}\n", member.program.critique, cut(&changed.join("\n"), 500)))
    };
    members.iter().rev().filter_map(of_member).take(RECALLED).collect()
}

impl Order {
    pub fn new(members: &[Member], editing: &Editing, direction: Direction, rng: &mut Rng) -> Option<Self> {
        let parent = parent(members, direction, rng)?;
        let others: Vec<&Member> = members.iter().filter(|own| own.score.is_some() && own.id != parent.id).collect();
        let change =
            [Change::Edit, Change::Rewrite, Change::Cross][weighted_index([0.6, 0.3, 0.1].into_iter(), rng.random())];
        let other = others.choose(rng).filter(|_| change == Change::Cross);
        let change = if change == Change::Cross && other.is_none() { Change::Rewrite } else { change };
        let files = &parent.program.files;
        let better = if direction == Direction::Maximise { "higher" } else { "lower" };
        let mut text = format!("Improve this program. It must stay correct. {}\n\n{}", editing.goal, shown(files));
        text += &format!("It scores {}, and {better} is better.\n", score(parent.score?));
        if !parent.remarks.is_empty() {
            text += &format!("As it was scored, this was said:\n{}\n", parent.remarks);
        }
        text += &history(members);
        if let Some(other) = other {
            text += &format!(
                "\nTake what is good from this version too, which scores {}:\n{}",
                score(other.score?),
                shown(&other.program.files)
            );
        }
        text += "\nFirst say in one line what holds the score back. Then give ";
        text += &match change {
            Change::Edit => format!(
                "your change as blocks like this, and nothing else:\n{SEARCH}\nlines of the program\n{DIVIDER}\nnew lines\n{REPLACE}"
            ),
            _ => "each changed file whole, as its name and a fenced block, and nothing else.".into(),
        };
        let size: usize = files.values().map(String::len).sum();
        let request = Request::to_write(vec![Message::new("user", &text)], 400 + size, rng.random());
        Some(Self {
            request: Request { grammar: Some(grammar(files, change)), ..request },
            program: Program { files: files.clone(), parent: Some(parent.id), change, ..Program::default() },
        })
    }

    /// `known` are the programs so far, the original first.
    pub fn fill(
        &self,
        client: &Client,
        known: &[Files],
        others: &[String],
        is_wanted: &(dyn Fn() -> bool + Sync),
    ) -> Result<Result<Program, String>, NoReply> {
        let mut request = self.request.clone();
        let mut last_problem = String::new();
        for _ in 0..ATTEMPTS {
            let reply = client.ask(&request, is_wanted)?.text;
            let checked = edits::apply(&reply, &self.program.files, others).and_then(|files| {
                edits::refuse_meddling(&files, &known[0], others)?;
                let is_known = known.iter().any(|own| edits::are_alike(own, &files));
                if is_known { Err("that very program has been tried already; change it".into()) } else { Ok(files) }
            });
            match checked {
                Ok(files) => {
                    let words = reply
                        .lines()
                        .take_while(|line| !line.starts_with(['`', '<']))
                        .filter(|line| !files.contains_key(line.trim()));
                    let critique = words.collect::<Vec<_>>().join(" ").trim().chars().take(300).collect();
                    return Ok(Ok(Program { files, critique, ..self.program.clone() }));
                }
                Err(problem) => last_problem = problem,
            }
            request
                .messages
                .push(Message::new("assistant", if reply.trim().is_empty() { "(nothing)" } else { &reply }));
            request.messages.push(Message::new(
                "user",
                &format!("That cannot be used: {last_problem}. Reply again in the same form."),
            ));
        }
        Ok(Err(last_problem))
    }
}
