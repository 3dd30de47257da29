//! An environment with several agents. It is played one turn at a time, even where they all move at once: an observation
//! is the number of the agent whose turn it is and then what that one sees, and a step is that one's action. An agent
//! whose part has ended gets a last turn, whose action counts for nothing.

use serde::{Deserialize, Serialize};

use crate::Key;

const MAX_AGENTS: usize = 1024;
const MAX_STATE_LEN: usize = 250_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Agents {
    pub names: Vec<Key>,
    /// For each agent, its side, counted from 0. With more than one side the game is competitive.
    pub sides: Vec<usize>,
    /// Where agents have unlike spaces, the environment's is a tuple of them. These are each agent's places there.
    pub observations: Vec<usize>,
    pub actions: Vec<usize>,
    /// The length of the global state; 0 if there is none.
    pub state_len: usize,
}

/// What the agent whose turn it is has to be told.
#[derive(Clone, Copy, Debug)]
pub struct Turn<'a> {
    pub agent: usize,
    /// Since its last turn.
    pub reward: f64,
    pub terminated: bool,
    pub truncated: bool,
    pub state: &'a [f64],
}

impl Turn<'_> {
    /// The numbers that a frame holds before the state: the reward, terminated and truncated.
    pub const HEAD_LEN: usize = 3;

    pub fn is_last(self) -> bool {
        self.terminated || self.truncated
    }
}

impl Agents {
    pub fn side_count(&self) -> usize {
        self.sides.iter().max().map_or(1, |last| last + 1)
    }

    pub fn compete(&self) -> bool {
        self.side_count() > 1
    }

    /// Whether the agent is the policy's in the episode with this seed. Consecutive seeds take each side in turn.
    pub fn is_scored(&self, agent: usize, seed: u64) -> bool {
        self.sides[agent] as u64 == seed % self.side_count() as u64
    }

    /// The weight of an agent's rewards in that episode's score, which is the mean return of the policy's agents.
    pub fn weight(&self, agent: usize, seed: u64) -> f64 {
        let fellows = self.sides.iter().filter(|&&side| side == self.sides[agent]).count();
        f64::from(self.is_scored(agent, seed)) / fellows as f64
    }

    pub(crate) fn validate(&self) -> Result<(), String> {
        let count = self.names.len();
        if !(1..=MAX_AGENTS).contains(&count) || self.state_len > MAX_STATE_LEN {
            return Err(format!(
                "there are {count} agents and a state of {} numbers, and the limits are {MAX_AGENTS} and \
                 {MAX_STATE_LEN}; give fewer",
                self.state_len
            ));
        }
        let is_sound = |own: &&Vec<usize>| own.len() == count && own.iter().all(|&place| place < count);
        let all_sound = [&self.sides, &self.observations, &self.actions].iter().all(is_sound);
        if all_sound { Ok(()) } else { Err("not every agent has a side and spaces; give each its own".into()) }
    }
}

impl std::fmt::Display for Agents {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let side = |side| {
            let members = self.names.iter().zip(&self.sides).filter(|own| *own.1 == side);
            members.map(|own| own.0.to_string()).collect::<Vec<_>>().join(", ")
        };
        f.write_str(&(0..self.side_count()).map(side).collect::<Vec<_>>().join(" against "))
    }
}
