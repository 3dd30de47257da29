//! An environment's two spaces, and whether a policy for one pair fits another.

use serde::{Deserialize, Serialize};

use crate::{Agents, EnvError, Slot, Space};

/// All that a learner needs to know of an environment before it starts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spaces {
    pub observation: Space,
    pub action: Space,
    /// Whether the environment says which actions are legal.
    pub masked: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agents: Option<Agents>,
}

impl Spaces {
    /// Of one agent with no masks.
    pub fn new(observation: Space, action: Space) -> Self {
        Self { observation, action, masked: false, agents: None }
    }

    pub fn agent_count(&self) -> usize {
        self.agents.as_ref().map_or(1, |agents| agents.names.len())
    }

    /// Whether there are agents on several sides.
    pub fn is_contest(&self) -> bool {
        self.agents.as_ref().is_some_and(Agents::compete)
    }

    /// Whether a learner for these can go on in `other`. Sides are found by random play, and may have come out otherwise.
    pub fn are_like(&self, other: &Self) -> bool {
        let agents = |own: &Self| own.agents.as_ref().map(|agents| (agents.names.len(), agents.state_len));
        (&self.observation, &self.action, self.masked, agents(self))
            == (&other.observation, &other.action, other.masked, agents(other))
    }

    /// Whether a list was left out, as the first release left out all.
    pub fn leave_lists_out(&self) -> bool {
        let is_list = |leaf: &Space| matches!(leaf, Space::Unsupported { name } if name == "Sequence");
        self.observation.leaves("").into_iter().any(|(_, leaf)| is_list(leaf))
    }

    pub fn validate(&self) -> Result<(), EnvError> {
        self.agents.iter().try_for_each(Agents::validate).map_err(EnvError::new)?;
        self.observation.validate("observation").and_then(|()| self.action.validate("action")).map_err(EnvError::new)
    }

    /// Says how `other` differs, if a policy for these spaces could not act in it. Bounds on observations do not
    /// matter, since they are never used.
    pub fn mismatch(&self, other: &Self) -> Option<String> {
        let layout = |space: &Space| {
            let unbounded = |slot| if let Slot::Number { .. } = slot { None } else { Some(slot) };
            space.slots().into_iter().map(unbounded).collect::<Vec<_>>()
        };
        let alike = |(own, other): (Slot, Slot)| match (own, other) {
            (Slot::Number { low, high, .. }, Slot::Number { low: other_low, high: other_high, .. }) => {
                [low as f32, high as f32] == [other_low as f32, other_high as f32]
            }
            _ => own == other,
        };
        let (actions, other_actions) = (self.action.slots(), other.action.slots());
        if layout(&self.observation) != layout(&other.observation) {
            Some(format!("its observations are {}, not {}", other.observation, self.observation))
        } else if actions.len() != other_actions.len() || !actions.into_iter().zip(other_actions).all(alike) {
            Some(format!("its actions are {}, not {}", other.action, self.action))
        } else {
            (self.agents.is_some() != other.agents.is_some()).then(|| "only one of them has several agents".into())
        }
    }

    /// [`mismatch`](Self::mismatch), for spaces that were inferred from logs. Those show only part of each range.
    pub fn loose_mismatch(&self, other: &Self) -> Option<String> {
        let fits = |(own, other): (Slot, Slot)| match (own.as_action_choice(), other.as_action_choice()) {
            (Some((first, count)), Some((start, most))) => {
                start <= first && first + count as i64 <= start + most as i64
            }
            (own, other) => own.is_some() || other.is_none(),
        };
        let (actions, other_actions) = (self.action.slots(), other.action.slots());
        let fit = self.observation.flat_len() == other.observation.flat_len()
            && actions.len() == other_actions.len()
            && actions.into_iter().zip(other_actions).all(fits);
        self.mismatch(other).filter(|_| !fit)
    }

    /// The length of an action mask, or 0 if the environment gives none.
    pub fn mask_len(&self) -> usize {
        if self.masked { self.action.choice_counts().iter().sum::<u64>() as usize } else { 0 }
    }
}
