//! A model that transformers runs and TRL trains, in processes of `python/rlsmith/_helper/trl`. The rows, checkers,
//! search and test stay here.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use rlsmith_base::{Cause, Failure};
use rlsmith_chat::Source;
use rlsmith_engine::{Launcher, Monitor};
use rlsmith_transformer::{Adapter, Message, Sampling};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::python::{Fault, Python};

/// A conversation, with the image that goes with its first request.
#[derive(Serialize)]
pub struct Prompt<'a> {
    pub messages: Vec<Message>,
    pub image: Option<&'a Path>,
}

#[derive(Default, Deserialize)]
pub struct Written {
    pub text: String,
    pub is_cut_off: bool,
}

pub struct Trl {
    subject: Value,
    launcher: Option<Launcher>,
    /// Each holds the model, on a GPU of its own. There are as many as jobs have run at once.
    idle: Mutex<Vec<Python>>,
}

/// One of those processes, while a job has it.
pub struct Session(Python);

/// Vectors cross in files, since an adapter has millions of numbers.
pub struct Vector(NamedTempFile);

fn no_room(error: std::io::Error) -> Failure {
    Failure::new(Cause::Storage, format!("cannot use {}: {error}", std::env::temp_dir().display()))
}

impl Vector {
    pub fn new(values: &[f32]) -> Result<Self, Failure> {
        let file = NamedTempFile::new().map_err(no_room)?;
        std::fs::write(file.path(), bytemuck::cast_slice::<f32, u8>(values)).map_err(no_room)?;
        Ok(Self(file))
    }

    pub fn path(&self) -> PathBuf {
        self.0.path().into()
    }

    pub fn read(&self) -> Result<Vec<f32>, Failure> {
        Ok(bytemuck::pod_collect_to_vec(&std::fs::read(self.0.path()).map_err(no_room)?))
    }
}

impl Session {
    /// There is no time-out: a download or a step of a large model may take any time, and the budget stops it.
    pub fn ask<T: DeserializeOwned>(&mut self, question: &Value, monitor: &Monitor) -> Result<T, Failure> {
        self.0.ask(question, f64::INFINITY, monitor)?.map_err(|fault| match fault {
            Fault::Died(cause) => Failure::new(Cause::Crash, format!("the TRL backend failed: {cause}")),
            fault => self.0.unusable(&fault.in_words(0.0)),
        })
    }

    /// Puts this adapter on the model, unless it is there already.
    fn wear(&mut self, adapter: Option<&Adapter>, monitor: &Monitor) -> Result<(), Failure> {
        let values = adapter.map_or(&[][..], |own| &own.values);
        let checksum = crc32fast::hash(bytemuck::cast_slice(values));
        if self.ask::<u32>(&json!({"do": "checksum"}), monitor)? == checksum {
            return Ok(());
        }
        let vector = Vector::new(values)?;
        self.ask(&json!({"do": "wear", "rank": adapter.map(|own| own.rank), "file": vector.path()}), monitor)
    }
}

impl Trl {
    /// With `has_all_gpus` the model is spread over them. Otherwise each process claims one.
    pub fn new(source: &Source, is_chat: bool, has_all_gpus: bool, launcher: Option<Launcher>) -> Self {
        let subject = json!({
            "model": source.model, "commit": source.commit, "processor": source.processor, "chat": is_chat,
            "has_all_gpus": has_all_gpus,
        });
        Self { subject, launcher, idle: Mutex::default() }
    }

    pub fn take(&self) -> Session {
        let idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner).pop();
        let start =
            || Python::new("the TRL backend".into(), "trl", self.subject.clone(), Path::new(""), self.launcher.clone());
        Session(idle.unwrap_or_else(start))
    }

    pub fn give_back(&self, session: Session) {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner).push(session.0);
    }

    /// Has the model, with this adapter on it, answer a question. It may use the threads of the current pool.
    pub fn ask<T: DeserializeOwned>(
        &self,
        adapter: Option<&Adapter>,
        mut question: Value,
        monitor: &Monitor,
    ) -> Result<T, Failure> {
        let mut session = self.take();
        question["threads"] = rayon::current_num_threads().into();
        let answer = session.wear(adapter, monitor).and_then(|()| session.ask(&question, monitor));
        self.give_back(session);
        answer
    }

    /// Greedily, unless there is a seed.
    pub fn generate(
        &self,
        adapter: Option<&Adapter>,
        prompts: &[Prompt],
        sampling: Sampling,
        seed: Option<u32>,
        monitor: &Monitor,
    ) -> Result<Vec<Written>, Failure> {
        let Sampling { temperature, min_tokens, max_tokens, .. } = sampling;
        let question = json!({
            "do": "generate", "prompts": prompts, "seed": seed, "temperature": temperature,
            "min_tokens": min_tokens, "max_tokens": max_tokens,
        });
        if prompts.is_empty() { Ok(Vec::new()) } else { self.ask(adapter, question, monitor) }
    }
}
