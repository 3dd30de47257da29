//! `rlsmith variations`: a language model proposes variations for a task's curriculum, and those that can be learned stay.

mod draft;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use rlsmith_base::files::write_atomically;
use rlsmith_base::{Error, interrupted, mix, unwritable};
use rlsmith_chat::{Client, Ledger, Llm, NoReply, Reply, Request};
use rlsmith_engine::store::LEDGER;
use rlsmith_engine::{Observer, Status};
use serde::Serialize;

use self::draft::Form;
use crate::outcome::Outcome;
use crate::spec::EnvSpec;
use crate::task::{MAX_VARIATIONS, Variation};

const FILE: &str = "variations.toml";
/// For each variation that is wanted: the most drafts, and the most that are trained on.
const MOST_DRAFTS: usize = 8;
const MOST_TRIED: usize = 2;
/// Of the budget, the share for those trainings. The rest is for the model.
const TRAINING_SHARE: f64 = 0.8;
const SHOWN_DRAFTS: usize = 12;

pub struct Proposing {
    pub env: EnvSpec,
    pub llm: Llm,
    pub count: usize,
    pub secs: f64,
    pub seed: u64,
    /// It may hold an earlier attempt, whose replies and trainings are then used again.
    pub out: PathBuf,
}

/// It serialises to the object that `--json` prints. The counts are of drafts.
#[derive(Default, Serialize)]
pub struct Proposed {
    pub file: PathBuf,
    /// Their names.
    pub kept: Vec<String>,
    pub unreadable: usize,
    pub repeated: usize,
    pub near_held_out: usize,
    pub refused_by_simulator: usize,
    pub unsolved: usize,
    pub llm_tokens: u64,
    pub warnings: Vec<String>,
}

/// Searches for a policy for so many seconds, in a run of that folder, or goes on with the run that is there.
type Fit<'a> = dyn Fn(EnvSpec, f64, &Path, &mut dyn Observer) -> Result<Outcome, Error> + 'a;

/// Passes on nothing of a draft's training but an interruption.
struct Quiet<'a>(&'a mut dyn Observer);

impl Observer for Quiet<'_> {
    fn interrupted(&mut self) -> bool {
        self.0.interrupted()
    }
}

impl Proposing {
    fn form(&self) -> Result<Form, String> {
        let task = &self.env.task;
        let room = MAX_VARIATIONS - task.variations.len();
        let is_in_use = self.out.read_dir().is_ok_and(|mut entries| entries.next().is_some());
        let is_ours = self.out.join(FILE).is_file() && self.out.join(LEDGER).is_file();
        if self.llm.model.is_empty() {
            Err("variations need a model to propose them; add --llm-model NAME, and --llm-url URL for a server".into())
        } else if task.goal.is_empty() {
            Err("a language model must be told the goal; name a task file with `goal = \"...\"`".into())
        } else if !(1..=room).contains(&self.count) {
            Err(format!("a task has at most {MAX_VARIATIONS} variations, so --count must be from 1 to {room}"))
        } else if is_in_use && !is_ours {
            Err(format!("{} is not empty; choose another folder with --out", self.out.display()))
        } else {
            Form::of(task)
                .ok_or("the model must see what can vary; add a [[variation]] with `args` or `options`".into())
        }
    }

    /// The task with this variation alone, and without the owner's controller and logs, which are for other ones.
    fn only(&self, draft: &Variation) -> EnvSpec {
        let mut env = EnvSpec { baseline: None, logs: None, ..self.env.clone() };
        env.task.variations = vec![draft.clone()];
        env.validation_args.clear();
        env.test_args.clear();
        env
    }
}

/// Waits for the reply until the deadline, or an interruption. A request that is under way then is left to itself.
fn ask(
    client: &Arc<Client>,
    request: Request,
    deadline: Instant,
    observer: &mut dyn Observer,
) -> Result<Result<Reply, NoReply>, Error> {
    if Instant::now() >= deadline {
        return Ok(Err(NoReply::OutOfTime));
    }
    let (sender, reply) = mpsc::channel();
    let is_wanted = Arc::new(());
    let (client, watched) = (client.clone(), Arc::downgrade(&is_wanted));
    std::thread::spawn(move || sender.send(client.ask(&request, &|| watched.strong_count() > 0)));
    while Instant::now() < deadline {
        match reply.recv_timeout(Duration::from_millis(50)) {
            Ok(reply) => return Ok(reply),
            Err(RecvTimeoutError::Disconnected) => {
                return Ok(Err(NoReply::Unavailable("the request broke off".into())));
            }
            Err(RecvTimeoutError::Timeout) if observer.interrupted() => return Err(interrupted(None)),
            Err(RecvTimeoutError::Timeout) => {}
        }
    }
    Ok(Err(NoReply::OutOfTime))
}

pub fn propose(proposing: &Proposing, fit: &Fit, observer: &mut dyn Observer) -> Result<Proposed, Error> {
    let Proposing { env, llm, count, secs, seed, out } = proposing;
    let form = proposing.form().map_err(Error::Input)?;
    let started = Instant::now();
    let each_secs = TRAINING_SHARE * secs / (MOST_TRIED * count) as f64;
    // A later reply would leave no time to judge its draft.
    let deadline = started + Duration::from_secs_f64((secs - each_secs).min(1e9));
    let mut result = Proposed { file: out.join(FILE), ..Proposed::default() };
    let touch = |name: &str| std::fs::File::options().create(true).append(true).open(out.join(name)).map(drop);
    let made = std::fs::create_dir_all(out).and_then(|()| touch(LEDGER)).and_then(|()| touch(FILE));
    made.map_err(|error| unwritable(out, error))?;
    let client = Arc::new(Client::new(llm.clone(), Ledger::open(out, llm.tokens)?));

    let (held_out, own): (Vec<&Variation>, Vec<&Variation>) = env.task.variations.iter().partition(|own| own.held_out);
    let mut judged: Vec<(Variation, String)> = Vec::new();
    let mut text = String::new();
    for number in 0..MOST_DRAFTS * count {
        if result.kept.len() == *count || judged.len() == MOST_TRIED * count {
            break;
        }
        observer.status(&Status {
            phase: "proposing variations",
            done: result.kept.len() as f64 / *count as f64,
            llm_tokens: Some(client.ledger.spent.clone()),
            ..Status::default()
        });
        let request =
            form.request(&env.task, &judged[judged.len().saturating_sub(SHOWN_DRAFTS)..], mix(*seed, number as u64));
        let reply = match ask(&client, request, deadline, observer)? {
            Ok(reply) => reply,
            Err(none) if number == 0 => return Err(Error::Input(none.to_string())),
            Err(none) => {
                result.warnings.push(format!("no more variations were proposed, because {none}"));
                break;
            }
        };
        let Some(mut draft) = form.read(&reply.text) else {
            result.unreadable += 1;
            continue;
        };
        // The model is not told of these, since it would learn where the test lies.
        if held_out.iter().any(|other| form.is_within(&draft, other)) {
            result.near_held_out += 1;
            continue;
        }
        if own.iter().copied().chain(judged.iter().map(|own| &own.0)).any(|other| form.is_within(&draft, other)) {
            result.repeated += 1;
            continue;
        }
        let alone = proposing.only(&draft);
        // Named by what it trains on, so that a later attempt finds it, and another task or draft does not.
        let key = crc32fast::hash(serde_json::json!([alone, seed]).to_string().as_bytes());
        let fate = match fit(alone, each_secs, &out.join(format!("draft-{key:08x}")), &mut Quiet(observer)) {
            Ok(outcome) if outcome.learned => {
                draft.written_by = Some(llm.model.clone());
                text += &format!("\n{}", draft::to_toml(&draft).map_err(|error| Error::Failed(error.to_string()))?);
                result.kept.push(draft.name.clone());
                "it was learned, and is kept"
            }
            Ok(_) => {
                result.unsolved += 1;
                "nothing was learned on it"
            }
            Err(Error::Environment(message)) => {
                result.refused_by_simulator += 1;
                result.warnings.push(format!("the simulator failed with {}: {message}", draft.name));
                "the simulator failed on it"
            }
            Err(Error::Interrupted { .. }) => return Err(interrupted(None)),
            Err(Error::Input(message)) => {
                let each = rlsmith_base::text::secs(each_secs);
                return Err(Error::Input(format!("in a draft's training, which gets {each} of the budget: {message}")));
            }
            Err(error) => return Err(error),
        };
        judged.push((draft, fate.into()));
    }
    write_atomically(&result.file, text.as_bytes()).map_err(|error| unwritable(&result.file, error))?;
    result.llm_tokens = client.ledger.spent.load(Relaxed);
    Ok(result)
}
