//! A learner for each agent of a game. They share only the normaliser and any feature extractor.

use rlsmith_nn::Network;
use rlsmith_policy::internal::Head;

use super::Agent;
use crate::archive::Archive;
use crate::context::Context;
use crate::error::LearnError;
use crate::transition::{InstanceState, Situation, Transition};

pub(super) struct Separate(pub Vec<Box<dyn Agent>>);

impl Separate {
    fn of(&mut self, lane: usize) -> &mut dyn Agent {
        let count = self.0.len();
        self.0[lane % count].as_mut()
    }
}

impl Agent for Separate {
    fn decide(&mut self, situation: Situation, context: &mut Context, decision: &mut [f32]) {
        self.of(situation.instance).decide(situation, context, decision);
    }

    fn observe(&mut self, transition: Transition, context: &mut Context) {
        self.of(transition.instance).observe(transition, context);
    }

    fn learn(&mut self, instances: &[InstanceState], context: &mut Context) -> Result<(), LearnError> {
        self.0.iter_mut().try_for_each(|agent| agent.learn(instances, context))
    }

    fn abandon_episodes(&mut self, instances: &[InstanceState], context: &mut Context) {
        self.0.iter_mut().for_each(|agent| agent.abandon_episodes(instances, context));
    }

    fn actor(&self) -> (&Network, Head) {
        self.0[0].actor()
    }

    fn other_actors(&self) -> Vec<Network> {
        self.0[1..].iter().map(|agent| agent.actor().0.clone()).collect()
    }

    fn value(&mut self, features: &[f32], mask: &[bool], context: &Context) -> f32 {
        self.0[0].value(features, mask, context)
    }

    fn persist(&mut self, archive: &mut Archive, context: &mut Context) -> Result<(), LearnError> {
        for (number, agent) in self.0.iter_mut().enumerate() {
            archive.within(&format!("agent{number}."), |archive| agent.persist(archive, context))?;
        }
        Ok(())
    }
}
