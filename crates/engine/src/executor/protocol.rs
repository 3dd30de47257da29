//! Messages between the driver and a worker process: MessagePack over the worker's original standard streams.

use std::io::{BufRead, Read, Write};

use rlsmith_base::Failure;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::job::{Job, Message, from_bytes, to_bytes};

/// A worker's first line. Whatever its interpreter printed before that is skipped.
pub const GREETING: &[u8] = b"rlsmith worker ready\n";
/// How long the user's code gets to close.
pub(super) const CLOSING_SECS: f64 = 3.0;

#[derive(Serialize, Deserialize)]
pub(super) struct Opening {
    pub setup: Message,
    pub timeout_secs: f64,
    #[serde(with = "serde_bytes")]
    pub payload: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Order {
    Run { job: Job, sends_snapshots: bool },
    Stop,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Reply {
    /// The job's steps so far, which also shows that the process is alive.
    Steps(u64),
    Snapshot(Message),
    /// The user's code has been silent for this many seconds.
    Frozen(f64),
    /// A worker that leaks is replaced by a fresh process.
    Done {
        result: Result<Message, Failure>,
        is_leaking: bool,
    },
}

pub fn send(stream: &mut impl Write, message: &impl Serialize) -> std::io::Result<()> {
    let bytes = to_bytes(message).map_err(std::io::Error::other)?;
    stream.write_all(&[&(bytes.len() as u64).to_le_bytes()[..], &bytes].concat())?;
    stream.flush()
}

/// `None` once the other end is gone.
pub fn receive<T: DeserializeOwned>(stream: &mut impl Read) -> Option<T> {
    let mut len = [0; 8];
    stream.read_exact(&mut len).ok()?;
    let mut bytes = Vec::new();
    stream.take(u64::from_le_bytes(len)).read_to_end(&mut bytes).ok()?;
    from_bytes(&bytes).ok()
}

pub fn await_greeting(stream: &mut impl BufRead) -> Option<()> {
    let mut line = Vec::new();
    while !line.ends_with(GREETING) {
        line.clear();
        stream.read_until(b'\n', &mut line).ok().filter(|&read| read > 0)?;
    }
    Some(())
}
