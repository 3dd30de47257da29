//! The one trait through which a kind of problem plugs in.

use std::path::{Path, PathBuf};

use rlsmith_base::{Error, Failure};
use rlsmith_search::{Origin, Point};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::budget::Budget;
use crate::description::{Description, StoredRun};
use crate::job::Message;
use crate::plan::Plan;
use crate::run::Run;
use crate::scores::{Merge, ScoreRequest, Scores};
use crate::store::Manifest;
use crate::supervisor::Supervisor;
use crate::trial::{Candidate, Detail, Direction, SegmentPlan, SegmentResult, Trial};
use crate::verdict::{Evidence, Verdict};

/// The driver's side of a kind of problem. Its [`Runner`](crate::Runner) is the workers' side, and reads the messages
/// that are made here. Functions without `self` also serve runs that are only being read.
pub trait Problem: Sized {
    /// What the user asked for.
    type Request;
    type Detail: Detail;
    /// What a scoring job measures beside the scores.
    type Measures: Merge + Clone;
    /// What `--json` prints and result.json holds. It has the keys of [`Findings`](crate::Findings).
    type Outcome: Serialize + DeserializeOwned;

    /// The name under which the best artifact lies in the run's folder.
    const ARTIFACT_FILE: Option<&str> = None;

    /// Goes on from "Start afresh", for a user whose run cannot be resumed.
    const FRESH_START: &str = "";

    fn direction(_request: &Self::Request) -> Direction {
        Direction::Maximise
    }

    /// The files whose change would make old and new scores incomparable.
    fn defining_files(request: &Self::Request, manifest: &Manifest) -> Vec<PathBuf>;

    /// Refuses a stored candidate that is not valid, and completes one that an earlier release stored.
    fn restore(_candidate: &mut Candidate) -> Result<(), String> {
        Ok(())
    }

    fn verify_artifact(_artifact: &[u8]) -> Result<(), String> {
        Ok(())
    }

    fn verify_checkpoint(_checkpoint: &Path) -> Result<(), String> {
        Ok(())
    }

    /// Called at the start of every session.
    fn prepare(request: &Self::Request, setup: &mut Setup, supervisor: &mut Supervisor) -> Result<(Self, Plan), Error>;

    /// Called before the session's first trial, which waits until the question, if there is one, has been settled.
    fn begin(&mut self, _run: &Run<Self::Detail>, _supervisor: &mut Supervisor) -> Result<Option<Question>, Error> {
        Ok(None)
    }

    /// A trial's place in the strategy's space.
    fn point(&self, trial: &Trial<Self::Detail>) -> Point;

    /// Makes a trial of what the strategy proposes.
    fn candidate(
        &mut self,
        start: Start,
        run: &Run<Self::Detail>,
        supervisor: &mut Supervisor,
    ) -> Result<Draft<Self::Detail>, Error>;

    /// Called once the answer to a question is stored, or there will be none. It may ask the next.
    fn answered(
        &mut self,
        _outcome: Result<(), Unanswered>,
        _run: &Run<Self::Detail>,
        _supervisor: &mut Supervisor,
    ) -> Result<Option<Question>, Error> {
        Ok(None)
    }

    /// What a trial may spend on a segment of this cost.
    fn segment(
        &self,
        _trial: &Trial<Self::Detail>,
        _cost: f64,
        _run: &Run<Self::Detail>,
        _supervisor: &Supervisor,
    ) -> SegmentPlan {
        SegmentPlan::default()
    }

    /// A job that gives a [`SegmentResult`]. If it cannot be run, the trial fails.
    fn train(
        &self,
        trial: &Trial<Self::Detail>,
        assignment: Assignment<Self::Detail>,
        run: &Run<Self::Detail>,
    ) -> Result<Message, Failure>;

    /// Another way to use an artifact, which competes with it for the win.
    fn variant(&self, _artifact: &[u8]) -> Option<Vec<u8>> {
        None
    }

    /// A job that gives [`Scores`]. Only a problem whose product is an artifact needs one.
    fn score(&self, _subject: Subject, _request: ScoreRequest) -> Result<Message, Error> {
        Err(Error::Failed("this kind of problem leaves nothing to score".into()))
    }

    /// For a product that is a change, the artifact that changes nothing.
    fn unchanged(&self) -> Vec<u8> {
        Vec::new()
    }

    /// Adds to the test of a change whatever can only be measured once that test is known.
    fn review(&self, _test: &mut Scores<Self::Measures>, _supervisor: &mut Supervisor) -> Result<(), Error> {
        Ok(())
    }

    fn conclude(&self, finding: Finding<Self::Measures>, run: &Run<Self::Detail>) -> Result<Self::Outcome, Error>;

    /// Its own parts of the report. `outcome` is `None` until the run has finished.
    fn describe(
        request: &Self::Request,
        run: &StoredRun<Self::Detail>,
        outcome: Option<&Self::Outcome>,
    ) -> Result<Description, Error>;
}

/// What a problem prepares itself with.
pub struct Setup<'a> {
    pub budget: &'a Budget,
    pub seed: u64,
    /// Whether the jobs' code needs no process of its own, wherever it runs.
    pub is_native: bool,
    pub is_on_cluster: bool,
    /// Whether the run had finished, and has a result to lose.
    pub is_extended: bool,
    pub manifest: &'a Manifest,
    /// The run's.
    pub folder: &'a Path,
    /// Set it to keep what was found out, for later sessions and the report.
    pub check: Option<Value>,
}

/// A strategy's proposal of a new trial.
pub struct Start {
    pub point: Point,
    pub origin: Origin,
    pub cost: f64,
    /// How long the answer to a question has been awaited, if one is. No other may be asked meanwhile.
    pub waited_secs: Option<f64>,
}

pub enum Draft<D> {
    Ready(NewTrial<D>),
    /// The strategy is asked again meanwhile, and once the answer is in.
    Ask(Question),
    /// Nothing should start before the awaited answer is in.
    Wait,
}

pub struct NewTrial<D> {
    pub candidate: Candidate,
    pub seed: u64,
    pub planned_steps: u64,
    pub detail: D,
}

/// It may block. Its argument says whether the answer is still wanted.
type Ask = dyn FnOnce(&(dyn Fn() -> bool + Sync)) -> Result<Value, Unanswered> + Send;

/// Something that only an outside service can say. It is asked in a thread of the driver's, so that workers stay busy
/// and no key travels. The answer, a JSON object, is stored before it is used: see [`Run::answer`].
pub struct Question {
    pub name: String,
    pub ask: Box<Ask>,
}

pub enum Unanswered {
    /// With the reason.
    Failed(String),
    /// The search ended first.
    OutOfTime,
}

/// A segment for a worker.
#[derive(Clone, Debug, Serialize, serde::Deserialize)]
pub struct Assignment<D> {
    pub plan: SegmentPlan,
    /// What is already done, if the segment was interrupted.
    pub so_far: SegmentResult<D>,
}

#[derive(Clone, Copy)]
pub enum Subject<'a> {
    Artifact(&'a [u8]),
    /// What the winner is held against.
    Baseline,
    /// What the user has today, where that is not the baseline.
    Incumbent,
}

/// How a run ended.
pub struct Finding<M = ()> {
    pub evidence: Evidence,
    /// The winner's test and the baseline's, unless the product is settings.
    pub tests: Option<[Scores<M>; 2]>,
    /// On the winner's seeds, if there is one.
    pub incumbent_test: Option<Scores<M>>,
    /// The lowest score of any of the winner's validation episodes.
    pub worst_validated: Option<f64>,
    pub verdict: Verdict,
    /// The winner's, or empty if the product is settings.
    pub artifact: Vec<u8>,
    /// Whether the winner's validation score was still climbing when its training ended.
    pub still_rising: bool,
    pub env_steps: u64,
    pub llm_tokens: Option<u64>,
    pub wall_secs: f64,
    pub warnings: Vec<String>,
}
