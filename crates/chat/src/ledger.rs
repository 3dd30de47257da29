//! A run's account with language models: every reply, so that none is paid for twice, and the cap on their cost.
//!
//! The most that a request can cost is written down before it is sent. So the cap holds even if the run is killed while
//! requests are under way.

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};

use rlsmith_base::Error;
use rlsmith_engine::store::LEDGER;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::request::{NoReply, Reply};

const FORMAT: u64 = 1;

/// The driver and the workers of a run share one.
static OPEN: Mutex<Vec<(PathBuf, Weak<Ledger>)>> = Mutex::new(Vec::new());

#[derive(Default)]
pub struct Ledger {
    pub cap: Option<u64>,
    pub spent: Arc<AtomicU64>,
    state: Mutex<State>,
    settled: Condvar,
}

#[derive(Default)]
struct State {
    file: Option<(PathBuf, Option<File>)>,
    replies: HashMap<String, Reply>,
    /// The requests under way, each with the most that it can cost.
    reserved: HashMap<String, u64>,
    kept_back: u64,
    /// The least that was being kept back when a request was refused.
    refused_keeping: Option<u64>,
    /// In this session, with the replies that were already stored.
    used: u64,
}

/// The run's spending is the sum of all lines' `tokens`.
#[derive(Serialize, Deserialize)]
struct Line {
    format: u64,
    key: String,
    tokens: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    request: Option<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    reply: Option<Reply>,
}

impl State {
    fn write(&mut self, key: &str, tokens: i64, request: Option<&Value>, reply: Option<&Reply>) -> Result<(), NoReply> {
        let Some((path, file)) = &mut self.file else { return Ok(()) };
        let line = Line { format: FORMAT, key: key.into(), tokens, request: request.cloned(), reply: reply.cloned() };
        // A line that a kill left unfinished is ended first.
        let text = format!("{}{}\n", if file.is_none() { "\n" } else { "" }, serde_json::json!(line));
        let opened = file.take().map_or_else(|| File::options().create(true).append(true).open(&*path), Ok);
        let written = opened.and_then(|opened| file.insert(opened).write_all(text.as_bytes()));
        written.map_err(|error| NoReply::Unavailable(format!("cannot write {}: {error}; make room", path.display())))
    }
}

impl Ledger {
    /// That of the run in `folder`. The default one stores nothing, and has no cap.
    pub fn open(folder: &Path, cap: Option<u64>) -> Result<Arc<Self>, Error> {
        let path = std::path::absolute(folder.join(LEDGER)).unwrap_or_default();
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        open.retain(|own| own.1.strong_count() > 0);
        let shared = open.iter().filter(|own| own.0 == path).filter_map(|own| own.1.upgrade());
        if let Some(ledger) = shared.into_iter().find(|ledger| ledger.cap == cap) {
            return Ok(ledger);
        }
        let refuse = |problem: String| Error::Input(format!("cannot read {}: {problem}", path.display()));
        let bytes =
            if path.exists() { std::fs::read(&path).map_err(|error| refuse(error.to_string()))? } else { Vec::new() };
        let mut state = State { file: Some((path.clone(), None)), ..State::default() };
        let mut spent: i64 = 0;
        for line in bytes.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice::<Value>(line).ok()) {
            if line["format"].as_u64() > Some(FORMAT) {
                return Err(refuse("a later release wrote it; upgrade rlsmith".into()));
            }
            let line = Line::deserialize(line).map_err(|error| refuse(format!("it is damaged ({error})")))?;
            spent = spent.saturating_add(line.tokens);
            state.replies.extend(line.reply.map(|reply| (line.key, reply)));
        }
        let spent = Arc::new(AtomicU64::new(spent.max(0) as u64));
        let ledger = Arc::new(Self { cap, spent, state: state.into(), settled: Condvar::new() });
        open.push((path, Arc::downgrade(&ledger)));
        Ok(ledger)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// From now on, requests leave this share of the cap unspent.
    pub fn keep_back(&self, share: f64) {
        self.state().kept_back = (share * self.cap.unwrap_or(0) as f64) as u64;
    }

    /// Whether the cap has stopped a request in this session that had to leave no more than this share.
    pub fn has_refused(&self, share: f64) -> bool {
        self.state().refused_keeping.is_some_and(|kept| kept <= (share * self.cap.unwrap_or(0) as f64) as u64)
    }

    /// The tokens of the replies that were given in this session, even of those that cost nothing any more.
    pub fn used(&self) -> u64 {
        self.state().used
    }

    /// The stored reply to `request`, or else that of `ask`, which costs at most `most`. Its error comes with what the
    /// failure may have cost.
    pub fn pay(
        &self,
        request: &Value,
        most: u64,
        ask: impl FnOnce() -> Result<Reply, (NoReply, u64)>,
    ) -> Result<Reply, NoReply> {
        let digest = ring::digest::digest(&ring::digest::SHA256, request.to_string().as_bytes());
        let key: String = digest.as_ref()[..16].iter().map(|byte| format!("{byte:02x}")).collect();
        let mut state = self.state();
        loop {
            if let Some(reply) = state.replies.get(&key).cloned() {
                state.used += reply.tokens;
                return Ok(reply);
            }
            let needed = self.spent.load(Relaxed) + state.reserved.values().sum::<u64>() + most + state.kept_back;
            if !state.reserved.contains_key(&key) && self.cap.is_none_or(|cap| needed <= cap) {
                break;
            }
            if state.reserved.is_empty() {
                state.refused_keeping = Some(state.kept_back.min(state.refused_keeping.unwrap_or(u64::MAX)));
                return Err(NoReply::OutOfTokens);
            }
            state = self.settled.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
        state.write(&key, most as i64, Some(request), None)?;
        state.reserved.insert(key.clone(), most);
        drop(state);

        let answer = ask();
        let cost = answer.as_ref().map_or_else(|failure| failure.1, |reply| reply.tokens);
        let mut state = self.state();
        state.reserved.remove(&key);
        state.used += cost;
        self.spent.fetch_add(cost, Relaxed);
        self.settled.notify_all();
        state.write(&key, cost as i64 - most as i64, None, answer.as_ref().ok())?;
        let reply = answer.map_err(|failure| failure.0)?;
        // Without a run, as for a deployed model, the replies would pile up for ever.
        if state.file.is_some() {
            state.replies.insert(key, reply.clone());
        }
        Ok(reply)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pay(ledger: &Ledger, request: &str, most: u64, tokens: u64) -> Option<u64> {
        ledger.pay(&request.into(), most, || Ok(Reply { tokens, ..Reply::default() })).ok().map(|reply| reply.tokens)
    }

    #[test]
    fn a_stored_reply_is_free_and_a_request_that_a_kill_cut_off_counts_in_full() {
        let folder = tempfile::tempdir().unwrap();
        let ledger = Ledger::open(folder.path(), Some(100)).unwrap();
        assert_eq!(
            [pay(&ledger, "a", 50, 20), pay(&ledger, "a", 50, 7), pay(&ledger, "b", 81, 1)],
            [Some(20), Some(20), None]
        );
        assert_eq!(pay(&ledger, "c", 30, 5), Some(5));
        drop(ledger);
        let path = folder.path().join(LEDGER);
        let bytes = std::fs::read(&path).unwrap();
        std::fs::write(&path, &bytes[..bytes.len() - 9]).unwrap();

        for _ in 0..2 {
            let ledger = Ledger::open(folder.path(), Some(100)).unwrap();
            assert_eq!(
                [pay(&ledger, "a", 99, 7), pay(&ledger, "d", 50, 3), pay(&ledger, "c", 48, 1)],
                [Some(20), Some(3), None]
            );
            assert_eq!(ledger.spent.load(Relaxed), 20 + 30 + 3);
        }
    }
}
