//! What the collector shows to an agent.

use serde::{Deserialize, Serialize};

/// What an agent decides on.
pub(crate) struct Situation<'a> {
    pub instance: usize,
    pub features: &'a [f32],
    /// Empty if everything is legal.
    pub mask: &'a [bool],
    pub starts_episode: bool,
}

/// What came of a decision. Stacks are raw.
pub(crate) struct Transition<'a> {
    pub instance: usize,
    pub stack: &'a [f64],
    pub decision: &'a [f32],
    pub reward: f32,
    /// One for each limit.
    pub costs: &'a [f32],
    pub next_stack: &'a [f64],
    pub next_mask: &'a [bool],
    pub terminated: bool,
    pub truncated: bool,
}

/// Where one instance of the environment stands between decisions.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct InstanceState {
    /// The raw observations up to the decision that is held or due.
    pub stack: Vec<f64>,
    pub decision: Vec<f32>,
    /// Steps left in the held decision; at 0 a decision is due.
    pub holds: usize,
    pub reward: f64,
    pub discounted_return: f64,
    /// What the state of the held decision was thought to be worth, if a curriculum needs it.
    #[serde(default)]
    pub value: f32,
    /// Of the held decision so far, one for each limit.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub costs: Vec<f32>,
    /// Whether a policy that sees rewards must do without them in this episode.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub hides_reward: bool,
}
