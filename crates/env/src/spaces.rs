//! An environment's two spaces, and whether a policy for one pair fits another.

use serde::{Deserialize, Serialize};

use crate::{EnvError, Key, Slot, Space};

/// All that a learner needs to know of an environment before it starts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spaces {
    pub observation: Space,
    pub action: Space,
    /// Whether the environment says which actions are legal.
    pub masked: bool,
}

impl Spaces {
    pub fn validate(&self) -> Result<(), EnvError> {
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
            None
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

    /// Where the flat observation has an entry that is named as a mask and is as long as one.
    pub fn observed_mask(&self) -> Option<std::ops::Range<usize>> {
        let Space::Dict { entries } = &self.observation else { return None };
        let len = self.action.choice_counts().iter().sum::<u64>() as usize;
        let mut start = 0;
        for (key, space) in entries {
            let is_named = matches!(key, Key::Text(name) if ["action_mask", "action_masks"].contains(&name.as_str()));
            if is_named && len > 0 && space.flat_len() == len {
                return Some(start..start + len);
            }
            start += space.flat_len();
        }
        None
    }

    /// The length of an action mask, or 0 if the environment gives none.
    pub fn mask_len(&self) -> usize {
        if self.masked { self.action.choice_counts().iter().sum::<u64>() as usize } else { 0 }
    }
}
