//! Gives `rlsmith variations` the searches that judge its drafts.

use std::path::Path;

use rlsmith_base::Error;
use rlsmith_control::{self as control, EnvSpec, Proposed, Proposing, Search};
use rlsmith_engine::store::Manifest;
use rlsmith_engine::{Limits, Observer};

use crate::host::{Host, environments_for};
use crate::request::{Goal, Request};
use crate::run::{Resumption, RunResult, fit, resume};

pub fn propose_variations(
    mut proposing: Proposing,
    jobs: Option<usize>,
    host: Option<&dyn Host>,
    observer: &mut dyn Observer,
) -> Result<Proposed, Error> {
    proposing.llm.resolve(Path::new("."), observer)?;
    let judge = |env: EnvSpec, secs: f64, folder: &Path, observer: &mut dyn Observer| {
        if Manifest::read(folder).is_ok() {
            return match resume(folder, &Resumption::default(), host, observer)? {
                RunResult::Trained(outcome) => Ok(*outcome),
                _ => Err(Error::Input(format!("{} holds another run; move it away", folder.display()))),
            };
        }
        let environments = environments_for(&env, host)?;
        let search = Search { limits: Limits { secs: Some(secs), ..Limits::default() }, ..Search::default() };
        fit(Request::new(Goal::fit(env, search), proposing.seed, jobs), Some(folder.into()), &environments, observer)
    };
    control::propose(&proposing, &judge, observer)
}
