//! A study with `edit` as the engine's problem. Its product is a program, which is tested in turn with the original.

mod conclude;
mod constants;
mod detail;
mod edits;
mod job;
mod proposer;
mod racing;

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use rand::{RngExt, SeedableRng};
use rlsmith_base::{Error, Failure, Role, Seeds, mix};
use rlsmith_chat::{Client, Ledger, NoReply};
use rlsmith_engine::sandbox::{Isolation, Sandbox};
use rlsmith_engine::store::Manifest;
use rlsmith_engine::{
    Assignment, Candidate, Description, Direction, Draft, Finding, Message, NewTrial, Plan, Problem, Product, Question,
    Setup, Start, StoredRun, Supervisor, Unanswered,
};
use rlsmith_search::{Lengths, Origin, Point};
use serde_json::{Map, json};

use self::detail::{Change, Detail, Member, Program, Run, Trial, first_of, members};
pub(crate) use self::job::other_files;
pub use self::job::workers;
use self::job::{CodeJob, Files};
use self::proposer::{Order, Proposals};
use self::racing::Racing;
use crate::command::{Placeholders, expand};
use crate::study::{ALGORITHM, Editing, Request, Tuned};

type Rng = rand::rngs::Xoshiro256PlusPlus;

/// Proposals that are asked for side by side.
const AT_ONCE: usize = 3;
/// Proposals in a row with no new program, after which the model is taken to have no more.
const MOST_FAILURES: usize = 15;
/// Of the new programs, where a model writes the rest.
const SHARE_OF_CONSTANTS: f64 = 0.3;

pub struct Code {
    request: Request,
    editing: Editing,
    seed: u64,
    original: Files,
    /// The command's first word as the sandbox finds it.
    program: String,
    /// `None` without a model, or once it is of no more use.
    client: Option<Arc<Client>>,
    is_exhausted: Rc<Cell<bool>>,
    /// The first proposal that this session asked for. Only later failures count, so a resumed run gets a new chance.
    first_asked: Option<usize>,
}

fn read_originals(folder: &Path, editing: &Editing) -> Result<Files, Error> {
    let read = |name: &String| {
        let is_small = folder.join(name).metadata().is_ok_and(|own| own.len() <= edits::MOST_BYTES as u64);
        let text = is_small.then(|| std::fs::read_to_string(folder.join(name)).ok()).flatten();
        let refusal = || {
            Error::Input(format!(
                "{name} is not UTF-8 text of at most 64 KiB; move the part to edit into a file of its own"
            ))
        };
        Ok((name.clone(), text.ok_or_else(refusal)?))
    };
    editing.edit.iter().map(read).collect()
}

/// A Python interpreter is usually the user's own, so the sandbox is let read its environment. Returns its real path.
fn admit_python(word: &str, sandbox: &mut Sandbox) -> Option<String> {
    let is_python =
        Path::new(word).file_name()?.to_str()?.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') == "python";
    let mut asking =
        std::process::Command::new(Some(word).filter(|_| is_python && sandbox.isolation != Isolation::None)?);
    let printed = asking
        .args(["-I", "-c", "import sys; print(sys.executable, sys.prefix, sys.base_prefix, sep='\\n')"])
        .output()
        .ok()?;
    let printed = String::from_utf8(printed.stdout).ok()?;
    let mut lines = printed.lines();
    let executable = lines.next()?.into();
    let home = std::env::home_dir().unwrap_or_default();
    let is_own = |prefix: &PathBuf| {
        !home.starts_with(prefix) && !["/usr", "/usr/local"].iter().any(|own| prefix == Path::new(own))
    };
    sandbox.readable.extend(lines.map(PathBuf::from).filter(is_own));
    sandbox.readable.dedup();
    Some(executable)
}

impl Code {
    fn trial(&self, run: &Run, number: usize, program: Option<Program>) -> Draft<Detail> {
        Draft::Ready(NewTrial {
            candidate: Candidate {
                algorithm: ALGORITHM.into(),
                values: Map::from_iter([("program".into(), number.into())]),
            },
            seed: Seeds::new(Role::Training, self.seed).skip(run.trials().len() as u64).draw(),
            planned_steps: 0,
            detail: Detail { program, ..Detail::default() },
        })
    }

    fn with_other_constants(&self, members: &[Member], rng: &mut Rng) -> Option<Program> {
        (0..200).find_map(|_| {
            let parent = proposer::parent(members, self.request.study.direction(), rng)?;
            let files = constants::changed(&parent.program.files, rng)?;
            let is_new = !members.iter().any(|own| own.program.files == files);
            is_new.then(|| Program { files, parent: Some(parent.id), change: Change::Constants, ..Program::default() })
        })
    }

    /// The first stored proposal that no trial has had, or else the question for more.
    fn proposed(
        &mut self,
        members: &[Member],
        is_asking: bool,
        run: &Run,
        supervisor: &mut Supervisor,
    ) -> Result<Option<Draft<Detail>>, Error> {
        let Some(client) = self.client.clone() else { return Ok(None) };
        let unused = members.iter().filter_map(|own| own.program.proposal).max().map_or(0, |last| last + 1);
        let mut number = unused;
        let mut problem = "that very program has been tried already".to_owned();
        while let Some(Proposals { mut proposals }) = run.answer(&format!("{:04}", number / AT_ONCE))? {
            match proposals.drain(..).nth(number % AT_ONCE) {
                Some(Ok(program))
                    if !members.iter().any(|own| edits::are_alike(&own.program.files, &program.files)) =>
                {
                    return Ok(Some(self.trial(
                        run,
                        run.trials().len(),
                        Some(Program { proposal: Some(number), ..program }),
                    )));
                }
                Some(Err(own)) => problem = own,
                _ => {}
            }
            number += 1;
        }
        if number - unused.max(*self.first_asked.get_or_insert(number)).min(number) >= MOST_FAILURES {
            self.give_up(
                &format!("{MOST_FAILURES} proposals in a row held no new program; in the last, {problem}"),
                supervisor,
            );
            return Ok(None);
        }
        if is_asking {
            return Ok(Some(Draft::Wait));
        }
        let rng = &mut Rng::seed_from_u64(mix(self.seed, 2 * number as u64 + 1));
        let orders: Vec<Order> = (0..AT_ONCE)
            .filter_map(|_| Order::new(members, &self.editing, self.request.study.direction(), rng))
            .collect();
        let known: Vec<Files> = members.iter().map(|own| own.program.files.clone()).collect();
        let others = self.editing.others.clone();
        let ask = move |is_wanted: &(dyn Fn() -> bool + Sync)| {
            let mut answers = client.each(&orders, |order| order.fill(&client, &known, &others, is_wanted));
            if answers.iter().any(Result::is_ok) {
                let proposals =
                    answers.into_iter().map(|own| own.unwrap_or_else(|none| Err(none.to_string()))).collect();
                return Ok(json!(Proposals { proposals }));
            }
            Err(match answers.pop().and_then(Result::err) {
                Some(NoReply::OutOfTime) => Unanswered::OutOfTime,
                none => Unanswered::Failed(
                    none.map_or("even the original fails on some seeds".into(), |none| none.to_string()),
                ),
            })
        };
        Ok(Some(Draft::Ask(Question { name: format!("{:04}", number / AT_ONCE), ask: Box::new(ask) })))
    }

    fn give_up(&mut self, reason: &str, supervisor: &mut Supervisor) {
        self.client = None;
        supervisor.warn(format!("no more edits are asked for, because {reason}"));
    }
}

impl Problem for Code {
    type Request = Request;
    type Detail = Detail;
    type Measures = ();
    type Outcome = Tuned;

    fn direction(request: &Request) -> Direction {
        request.study.direction()
    }

    fn defining_files(request: &Request, _: &Manifest) -> Vec<PathBuf> {
        let named = |name: &&String| request.study.command.iter().any(|word| word.contains(name.as_str()));
        let names = request.study.editing.iter().flat_map(|own| own.edit.iter().chain(own.others.iter().filter(named)));
        names.map(|name| request.folder.join(name)).collect()
    }

    fn prepare(request: &Request, setup: &mut Setup, supervisor: &mut Supervisor) -> Result<(Self, Plan), Error> {
        let study = &request.study;
        let mut editing = study.editing.clone().expect("only a study that edits is sent here");
        let original = read_originals(&request.folder, &editing)?;
        if constants::find(&original).map_err(Error::Input)?.is_empty() && editing.llm.model.is_empty() {
            let message = "there is nothing to change the files with; give --llm-model, or mark a number with a comment like \
                `rlsmith: tune 4..256`";
            return Err(Error::Input(message.into()));
        }
        editing.sandbox.secs = study.trial_timeout_secs.unwrap_or(study.usual_timeout_secs);
        let program = admit_python(&study.command[0], &mut editing.sandbox).unwrap_or(study.command[0].clone());
        editing.sandbox.verify().map_err(Error::Input)?;
        let mut client = None;
        if !editing.llm.model.is_empty() {
            let ledger = Ledger::open(setup.folder, editing.llm.tokens)?;
            supervisor.status.llm_tokens = Some(ledger.spent.clone());
            client = Some(Client::new(editing.llm.clone(), ledger).into());
        }
        let is_exhausted = Rc::<Cell<bool>>::default();
        let strategy = Box::new(Racing { is_exhausted: is_exhausted.clone() });
        // Each seed of the test runs two programs.
        let product = Product::Settings { test_seeds: study.test_seeds, runs_each: 2.0 };
        let plan = Plan { strategy, lengths: Lengths::Fixed(None), product, single_training: None };
        let problem = Self {
            request: request.clone(),
            editing,
            seed: setup.seed,
            original,
            program,
            client,
            is_exhausted,
            first_asked: None,
        };
        Ok((problem, plan))
    }

    fn point(&self, _: &Trial) -> Point {
        Point::default()
    }

    fn candidate(&mut self, start: Start, run: &Run, supervisor: &mut Supervisor) -> Result<Draft<Detail>, Error> {
        let number = run.trials().len();
        match start.origin {
            Origin::Repeat { of } => return Ok(self.trial(run, of, None)),
            _ if number == 0 => {
                return Ok(self.trial(run, 0, Some(Program { files: self.original.clone(), ..Program::default() })));
            }
            _ => {}
        }
        let members = members(run.trials());
        let rng = &mut Rng::seed_from_u64(mix(self.seed, 2 * number as u64));
        let tries_constants = rng.random_bool(SHARE_OF_CONSTANTS);
        let tuned = self.with_other_constants(&members, rng).map(|program| self.trial(run, number, Some(program)));
        let proposed = match tuned {
            Some(_) if tries_constants => None,
            _ => self.proposed(&members, start.waited_secs.is_some(), run, supervisor)?,
        };
        let draft = proposed.or(tuned);
        self.is_exhausted.set(draft.is_none());
        Ok(draft.unwrap_or(Draft::Wait))
    }

    fn answered(
        &mut self,
        outcome: Result<(), Unanswered>,
        run: &Run,
        supervisor: &mut Supervisor,
    ) -> Result<Option<Question>, Error> {
        match outcome {
            Err(Unanswered::Failed(reason)) if run.answer::<Proposals>("0000")?.is_none() => {
                return Err(Error::Input(reason));
            }
            Err(Unanswered::Failed(reason)) => self.give_up(&reason, supervisor),
            _ => {}
        }
        Ok(None)
    }

    fn train(&self, trial: &Trial, _: Assignment<Detail>, run: &Run) -> Result<Message, Failure> {
        let files_of =
            |id: usize| run.trials()[id].detail.program.as_ref().map(|own| own.files.clone()).unwrap_or_default();
        let first = first_of(trial.id, trial.origin);
        let study = &self.request.study;
        let (here, settings) = (Path::new("."), &Map::new());
        let given =
            Placeholders { settings, seed: trial.seed, length: study.length, folder: here, settings_file: here };
        let mut words = expand(&study.command, &given);
        words.splice(..1.min(words.len()), [self.program.clone()]);
        // The copy lies elsewhere.
        let folder = format!("{}/", self.request.folder.components().collect::<PathBuf>().display());
        let in_copy = |word: String| match word.strip_prefix(&folder) {
            Some(name) if self.editing.others.iter().chain(&self.editing.edit).any(|own| own == name) => {
                format!("./{name}")
            }
            _ => word,
        };
        Ok(Message::new(&CodeJob {
            words: words.into_iter().map(in_copy).collect(),
            folder: self.request.folder.clone(),
            others: self.editing.others.clone(),
            sandbox: self.editing.sandbox.clone(),
            seed: trial.seed,
            files: files_of(first),
            original: (trial.test_round.is_some() && first > 0).then(|| (files_of(0), trial.id.is_multiple_of(2))),
            has_secret_mark: run.trials()[0].detail.has_secret_mark,
        }))
    }

    fn conclude(&self, finding: Finding, run: &Run) -> Result<Tuned, Error> {
        conclude::outcome(&self.request, finding, run)
    }

    fn describe(request: &Request, run: &StoredRun<Detail>, tuned: Option<&Tuned>) -> Result<Description, Error> {
        Ok(conclude::describe(request, run, tuned))
    }
}
