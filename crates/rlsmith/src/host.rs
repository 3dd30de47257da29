//! What the program around rlsmith adds to it, and the workers that a request gets from that.

use std::sync::Arc;

use rlsmith_base::Error;
use rlsmith_control::{EnvSpec, Environments};
use rlsmith_engine::executor::Cluster;
use rlsmith_engine::{Backends, Launcher, Workers};
use rlsmith_logs::MinariReader;

use crate::request::{Goal, Request};

/// The Python package. The plain binary has none.
pub trait Host {
    /// Those that are not native, with the interpreter that runs them and the caller's functions.
    fn environments(&self) -> Environments;

    /// Whether it was handed the environment or function itself, and needs no name to find it.
    fn has_object(&self) -> bool;

    fn has_baseline(&self) -> bool;

    /// The cluster at this address, or without one the cluster that it was handed.
    fn cluster(&self, address: Option<&str>) -> Option<Arc<dyn Cluster>>;
}

/// The native task if there is one, and otherwise the host's.
pub fn environments_for(env: &EnvSpec, host: Option<&dyn Host>) -> Result<Environments, Error> {
    Environments::for_spec(env, host.map(Host::environments))
}

/// Starts the host's interpreter.
pub fn launcher_of(host: Option<&dyn Host>) -> Option<Launcher> {
    host?.environments().launcher
}

pub fn minari_of(host: Option<&dyn Host>) -> Option<MinariReader> {
    host?.environments().provider.minari()
}

pub fn workers_for(request: &Request, host: Option<&dyn Host>) -> Result<Workers, Error> {
    Ok(match &request.goal {
        Goal::Control(own) => own.workers(&environments_for(&own.env, host)?, request.jobs),
        Goal::Offline(own) => rlsmith_offline::workers(own, request.seed, minari_of(host), request.jobs),
        Goal::Tune(own) if own.study.editing.is_some() => rlsmith_external::code_workers(request.jobs),
        Goal::Tune(_) => rlsmith_external::workers(launcher_of(host), request.jobs),
        Goal::Language(own) => {
            rlsmith_language::workers(&own.task, request.seed, launcher_of(host), request.jobs, !own.is_training())
        }
    })
}

/// `address` is that of a cluster.
pub fn backends_for(request: &Request, host: Option<&dyn Host>, address: Option<&str>) -> Result<Backends, Error> {
    let cluster = host.and_then(|host| host.cluster(address));
    if address.is_some() && cluster.is_none() {
        let message = "--cluster needs the Python package; install it with `pip install '.[cluster]'` in rlsmith's \
            source folder, and use its `rlsmith` command";
        return Err(Error::Input(message.into()));
    }
    if cluster.is_some() && request.jobs == Some(0) {
        let message = "--jobs 0 cannot be kept on a cluster; leave it or --cluster out";
        return Err(Error::Input(message.into()));
    }
    if cluster.is_some() && matches!(request.goal, Goal::Offline(_)) {
        return Err(Error::Input(
            "logs without a simulator are learned from on one machine; leave out --cluster".into(),
        ));
    }
    let stays_here = match &request.goal {
        Goal::Tune(own) => own.study.editing.is_some(),
        Goal::Language(own) => own.task.has_account(),
        _ => false,
    };
    if cluster.is_some() && stays_here {
        let message =
            "a run that edits code, or whose trials ask a language model, keeps to one machine; leave out --cluster";
        return Err(Error::Input(message.into()));
    }
    let mut workers = workers_for(request, host)?;
    if cluster.is_some() {
        // This machine's cores say nothing of the cluster's.
        let most_instances = if let Goal::Control(own) = &request.goal { own.env.max_envs } else { None };
        workers.jobs = request.jobs.into_iter().chain(most_instances).min();
    }
    Ok(Backends { workers, cluster })
}
