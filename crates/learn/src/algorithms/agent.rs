use rlsmith_nn::Network;
use rlsmith_policy::internal::Head;

use super::Config;
use crate::archive::Archive;
use crate::context::Context;
use crate::error::LearnError;
use crate::transition::{InstanceState, Situation, Transition};

/// An algorithm in training.
pub(crate) trait Agent: Send {
    fn decide(&mut self, situation: Situation, context: &mut Context, decision: &mut [f32]);

    fn observe(&mut self, transition: Transition, context: &mut Context);

    /// Called after every step of the batch; the agent knows when an update is due.
    fn learn(&mut self, instances: &[InstanceState], context: &mut Context) -> Result<(), LearnError>;

    /// The episodes under way will not be continued.
    fn abandon_episodes(&mut self, instances: &[InstanceState], context: &mut Context);

    fn actor(&self) -> (&Network, Head);

    /// Where agents have policies of their own, those after the first.
    fn other_actors(&self) -> Vec<Network> {
        Vec::new()
    }

    /// The network of [`actor`](Self::actor), if it can be taught by imitation.
    fn actor_mut(&mut self) -> Option<&mut Network> {
        None
    }

    /// Takes in a transition that somebody else decided on, if it can learn from such.
    fn remember(&mut self, _transition: Transition) {}

    /// Takes in a transition that never happened, such as one with another goal, if it can learn from such.
    fn imagine(&mut self, _transition: Transition) {}

    /// Readies it to improve on what it was shown, which it has imitated if `is_clone`.
    fn end_head_start(&mut self, _is_clone: bool, _context: &mut Context) {}

    /// About how many decisions it takes to respond to a change in the rewards.
    fn response_decisions(&self, _context: &Context) -> u64 {
        500
    }

    /// What it takes a state to be worth, in training rewards.
    fn value(&mut self, features: &[f32], mask: &[bool], context: &Context) -> f32;

    /// What is deployed in place of the actor, if that differs.
    fn distilled(&self, _context: &Context) -> Option<(Network, Head)> {
        None
    }

    /// Whether it has learning to catch up on before it wants another step.
    fn is_busy(&self) -> bool {
        false
    }

    /// The settings that the actor has arrived at, if they evolve.
    fn evolved(&self) -> Option<&Config> {
        None
    }

    fn persist(&mut self, archive: &mut Archive, context: &mut Context) -> Result<(), LearnError>;
}
