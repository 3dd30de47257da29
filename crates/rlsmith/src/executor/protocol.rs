//! Messages between the driver and a worker process: MessagePack over the worker's original standard streams.
//! Both ends are the same build, and nothing here is stored.

use std::io::{BufRead, Read, Write};

use rlsmith_base::Failure;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::request::EnvSpec;
use crate::work::{Job, Output, Report};

/// A worker's first line. Whatever its interpreter printed before that is skipped.
pub(super) const GREETING: &[u8] = b"rlsmith worker ready\n";

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Setup {
    pub env: EnvSpec,
    pub max_instances: Option<usize>,
    #[serde(with = "serde_bytes")]
    pub payload: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Order {
    Run(Job),
    Stop,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Reply {
    /// The job's steps so far, which also shows that the process is alive.
    Steps(u64),
    Snapshot(Box<Report>),
    /// The environment has been silent for this many seconds.
    Frozen(f64),
    /// `worn_out` asks to be replaced by a fresh process.
    Done {
        result: Result<Output, Failure>,
        worn_out: bool,
    },
}

pub(super) fn send(stream: &mut impl Write, message: &impl Serialize) -> std::io::Result<()> {
    let bytes = rmp_serde::to_vec_named(message).map_err(std::io::Error::other)?;
    stream.write_all(&[&(bytes.len() as u64).to_le_bytes()[..], &bytes].concat())?;
    stream.flush()
}

/// `None` once the other end is gone.
pub(super) fn receive<T: DeserializeOwned>(stream: &mut impl Read) -> Option<T> {
    let (mut len, mut bytes) = ([0; 8], Vec::new());
    stream.read_exact(&mut len).ok()?;
    stream.take(u64::from_le_bytes(len)).read_to_end(&mut bytes).ok()?;
    rmp_serde::from_slice(&bytes).ok()
}

pub(super) fn await_greeting(stream: &mut impl BufRead) -> Option<()> {
    let mut line = Vec::new();
    while !line.ends_with(GREETING) {
        line.clear();
        stream.read_until(b'\n', &mut line).ok().filter(|&read| read > 0)?;
    }
    Some(())
}
