//! Holds a cloned actor near what it imitated while its critics learn, and lets go of it little by little.
//!
//! It is TD3+BC's cloning term (Fujimoto and Gu, 2021), scaled by the critics' own pull and fading with time.

use rlsmith_nn::{Matrix, Network, Pass, slice};

use crate::archive::Archive;
use crate::context::Context;
use crate::error::LearnError;

/// How far a steady pull of the critics can take an action, at first and just before the anchor is lifted.
const SLACK: (f32, f32) = (0.02, 2.0);

#[derive(Clone, Default)]
pub(crate) struct Anchor {
    /// The clone, until it is lifted.
    held: Option<(Network, Pass)>,
    updates: u64,
}

impl Anchor {
    pub fn at(clone: &Network, context: &Context) -> Self {
        let pass = Pass::new(clone.shape(), context.settings.batch_size);
        Self { held: Some((clone.clone(), pass)), updates: 0 }
    }

    /// Counts an update. Gives the clone's outputs and the slack, unless it has been lifted.
    fn next(&mut self, inputs: &Matrix, context: &Context) -> Option<(&Matrix, f32)> {
        self.held.take_if(|_| self.updates >= context.settings.anchor_updates);
        let (clone, pass) = self.held.as_mut()?;
        let slack = SLACK.0 * (SLACK.1 / SLACK.0).powf(self.updates as f32 / context.settings.anchor_updates as f32);
        self.updates += 1;
        Some((clone.forward(inputs, pass), slack))
    }

    /// Adds its pull to the critics' `gradient` on squashed `actions`.
    pub fn pull_actions(&mut self, inputs: &Matrix, actions: &Matrix, gradient: &mut Matrix, context: &Context) {
        let Some((cloned, slack)) = self.next(inputs, context) else { return };
        for row in 0..actions.rows() {
            let weight = (slice::squared_norm(gradient.row(row)) / actions.columns() as f32).sqrt() / slack;
            for ((to, action), cloned) in gradient.row_mut(row).iter_mut().zip(actions.row(row)).zip(cloned.row(row)) {
                *to += weight * (action - cloned.tanh());
            }
        }
    }

    /// Adds to the `gradient` on action `values` a pull that keeps the clone's choice on top, as in DQfD (Hester et
    /// al., 2018).
    pub fn pull_values(&mut self, inputs: &Matrix, values: &Matrix, gradient: &mut Matrix, context: &Context) {
        let Some((cloned, slack)) = self.next(inputs, context) else { return };
        let weight = SLACK.0 / slack / values.columns() as f32;
        for column in 0..values.columns() {
            let top = |score: &dyn Fn(usize) -> f32| {
                (0..values.rows()).max_by(|&a, &b| score(a).total_cmp(&score(b))).unwrap_or(0)
            };
            let kept = top(&|row| cloned[(row, column)]);
            let rival = top(&|row| values[(row, column)] + if row == kept { 0.0 } else { 5.0 * SLACK.0 });
            gradient[(rival, column)] += weight;
            gradient[(kept, column)] -= weight;
        }
    }

    /// `actor` has the clone's shape.
    pub fn persist(&mut self, actor: &Network, context: &Context, archive: &mut Archive) -> Result<(), LearnError> {
        let mut updates = self.held.is_some().then_some(self.updates);
        archive.value_if_any("anchor.updates", &mut updates)?;
        let Some(updates) = updates else { return Ok(()) };
        self.held = self.held.take().or_else(|| Self::at(actor, context).held);
        self.updates = updates;
        self.held.iter_mut().try_for_each(|(clone, _)| archive.array("anchor", clone.parameters_mut()))
    }
}
