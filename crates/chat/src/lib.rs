//! Asks a language model, behind a server or on this machine, and keeps account of the cost. Internal to rlsmith.

mod client;
mod ledger;
mod local;
mod request;
mod server;
mod source;

pub use client::{Client, Llm};
pub use ledger::Ledger;
pub use local::Local;
pub use request::{NoReply, Reply, Request, first_object};
pub use rlsmith_transformer::{Grammar, Message};
pub use source::{Backend, Source, refuse_if_too_big};
