//! Language models of the Llama family on a CPU: reading them, generating with them, and the gradients of low-rank
//! adapters. Internal to rlsmith. Work is spread over the threads of the current `rayon` pool.

mod adapter;
mod chat;
mod config;
mod decoder;
pub mod export;
mod folder;
mod grammar;
pub mod hub;
mod jinja;
mod linear;
mod model;
mod tensors;
mod tools;

pub use adapter::Adapter;
pub use chat::{Chat, Example, Framing, Message, Template};
pub use config::Config;
pub use decoder::{Decoder, Reply, Sampling, Stopped, batches};
pub use grammar::{Grammar, Guide, Guides};
pub use model::Model;
pub use tools::{Call, Form, Tool, Toolset};
