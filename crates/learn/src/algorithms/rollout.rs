//! The transitions since the last update, in the order in which they were completed.

use bytemuck::{Pod, Zeroable};
use rand::seq::SliceRandom;
use rlsmith_nn::{Matrix, Rng, slice};
use rlsmith_policy::internal::ActionMap;

use super::Adjustments;
use crate::archive::Archive;
use crate::context::Context;
use crate::error::LearnError;
use crate::settings::Settings;
use crate::transition::{Situation, Transition};

/// What comes after a transition.
pub(super) enum Next {
    /// The same instance's next transition.
    Follows,
    /// Nothing in the rollout; the state reached is worth this.
    Bootstrap(f32),
}

/// Stands for no entry.
const NONE: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Entry {
    pub reward: f32,
    pub value: f32,
    advantage: f32,
    log_probability: f32,
    /// The entry that follows. Without one, `final_value` is what the state reached is worth.
    successor: u32,
    final_value: f32,
}

/// Samples from a rollout. Columns from `len` on are unused.
pub(super) struct Minibatch {
    pub len: usize,
    pub decisions: Matrix,
    /// 1 for a legal choice and 0 for an illegal one; no rows without masks.
    pub legal: Matrix,
    pub log_probabilities: Vec<f32>,
    pub advantages: Vec<f32>,
    pub values: Vec<f32>,
    pub returns: Vec<f32>,
}

impl Minibatch {
    pub fn new(actions: &ActionMap, mask_len: usize, size: usize) -> Self {
        Self {
            len: 0,
            decisions: Matrix::zeros(actions.decision_len(), size),
            legal: Matrix::zeros(mask_len, size),
            log_probabilities: vec![0.0; size],
            advantages: vec![0.0; size],
            values: vec![0.0; size],
            returns: vec![0.0; size],
        }
    }

    pub fn standardise_advantages(&mut self) {
        let advantages = &mut self.advantages[..self.len];
        if self.len > 1 {
            let mean = slice::sum(advantages) / self.len as f32;
            for advantage in advantages.iter_mut() {
                *advantage -= mean;
            }
            let scale = 1.0 / ((slice::squared_norm(advantages) / (self.len - 1) as f32).sqrt() + 1e-8);
            for advantage in advantages.iter_mut() {
                *advantage *= scale;
            }
        }
    }
}

/// Keeps the rollout's size whatever the number of instances, unless that would leave fewer than twelve updates.
pub(super) fn fit_to_length(settings: &Settings, decisions: u64, n_envs: usize) -> Adjustments {
    let rollout = ((settings.n_steps * settings.n_envs) as u64).min(decisions / 12).max(32);
    let n_steps = if n_envs == settings.n_envs && rollout >= (settings.n_steps * n_envs) as u64 {
        settings.n_steps as u64
    } else {
        rollout.div_ceil(n_envs as u64).max(8)
    };
    let batch_size = (settings.batch_size as u64).min((decisions / 48).max(32));
    vec![("n_steps", n_steps), ("batch_size", batch_size)]
}

pub(super) struct Rollout {
    pub entries: Vec<Entry>,
    /// For each entry: the encoder's outputs, any recurrent state that it started from, and any global state.
    features: Vec<f32>,
    decisions: Vec<f32>,
    masks: Vec<bool>,
    costs: Vec<f32>,
    /// For each instance: the decision whose outcome is not yet known, and the entry that awaits a successor.
    open_features: Vec<f32>,
    open_masks: Vec<bool>,
    open_log_probabilities: Vec<f32>,
    unfinished: Vec<u32>,
    feature_len: usize,
    decision_len: usize,
    mask_len: usize,
}

impl Rollout {
    pub fn new(context: &Context) -> Self {
        let feature_len = context.normaliser.encoder.width() + context.settings.memory + context.global_state(0).len();
        let decision_len = context.actions.decision_len();
        let mask_len = context.mask_len;
        let instances = context.settings.n_envs;
        // Instances that are out of step can overshoot by one transition each.
        let capacity = (context.settings.n_steps + 1) * instances;
        Self {
            entries: Vec::with_capacity(capacity),
            features: Vec::with_capacity(capacity * feature_len),
            decisions: Vec::with_capacity(capacity * decision_len),
            masks: Vec::with_capacity(capacity * mask_len),
            costs: Vec::new(),
            open_features: vec![0.0; instances * feature_len],
            open_masks: vec![true; instances * mask_len],
            open_log_probabilities: vec![0.0; instances],
            unfinished: vec![NONE; instances],
            feature_len,
            decision_len,
            mask_len,
        }
    }

    #[inline]
    pub fn open(&mut self, situation: &Situation, log_probability: f32, context: &Context) {
        let instance = situation.instance;
        let mut row = &mut self.open_features[instance * self.feature_len..][..self.feature_len];
        if context.perception.is_none() && context.global_states.is_empty() {
            row.copy_from_slice(situation.features);
        } else {
            let perception = context.perception.as_ref();
            let (inputs, state) =
                perception.map_or((situation.features, &[][..]), |own| (&own.input, own.state_before(instance)));
            for part in [inputs, state, context.global_state(instance)] {
                let own;
                (own, row) = row.split_at_mut(part.len());
                own.copy_from_slice(part);
            }
        }
        if self.mask_len > 0 {
            self.open_masks[instance * self.mask_len..][..self.mask_len].copy_from_slice(situation.mask);
        }
        self.open_log_probabilities[instance] = log_probability;
    }

    #[inline]
    pub fn close(&mut self, transition: &Transition, next: Next) {
        let instance = transition.instance;
        let index = self.entries.len() as u32;
        if let Some(previous) = self.entries.get_mut(self.unfinished[instance] as usize) {
            previous.successor = index;
        }
        self.features.extend_from_slice(&self.open_features[instance * self.feature_len..][..self.feature_len]);
        // These are short or empty, and not worth a call to copy.
        self.masks.extend(self.open_masks[instance * self.mask_len..][..self.mask_len].iter().copied());
        self.decisions.extend(transition.decision.iter().copied());
        self.costs.extend(transition.costs.iter().copied());
        let log_probability = self.open_log_probabilities[instance];
        self.entries.push(Entry { reward: transition.reward, log_probability, successor: NONE, ..Entry::zeroed() });
        self.unfinished[instance] = index;
        if let Next::Bootstrap(value) = next {
            self.bootstrap(instance, value);
        }
    }

    pub fn is_unfinished(&self, instance: usize) -> bool {
        self.unfinished[instance] != NONE
    }

    /// Ends an instance's chain of entries in a state worth `value`.
    pub fn bootstrap(&mut self, instance: usize, value: f32) {
        self.entries[std::mem::replace(&mut self.unfinished[instance], NONE) as usize].final_value = value;
    }

    /// Takes the price of the limits' costs off the entries' training rewards.
    pub fn charge_costs(&mut self, context: &Context) {
        let (scale, _) = context.normaliser.reward_scale_and_clip();
        for (entry, costs) in self.entries.iter_mut().zip(self.costs.chunks(context.lagrangian.len().max(1))) {
            entry.reward = context.lagrangian.charge(entry.reward, scale, costs);
        }
    }

    pub fn estimate_advantages(&mut self, gamma: f32, lambda: f32) {
        estimate_advantages(&mut self.entries, gamma, lambda);
    }

    /// Empty if everything was legal.
    pub fn mask(&self, entry: usize) -> &[bool] {
        &self.masks[entry * self.mask_len..][..self.mask_len]
    }

    /// Columns beyond the picks repeat them, so that every column holds a real sample.
    #[inline]
    fn row(&self, picks: &[usize], column: usize) -> &[f32] {
        let pick = picks.get(column).unwrap_or_else(|| &picks[column % picks.len()]);
        &self.features[pick * self.feature_len..][..self.feature_len]
    }

    /// Fills in the networks' inputs, through any extractor. A recurrent state runs on wherever one pick follows another.
    pub fn gather_features(&self, picks: &[usize], inputs: &mut Matrix, context: &mut Context) {
        let width = context.normaliser.encoder.width();
        let Some(perception) = &mut context.perception else {
            return inputs.set_columns(0, width, |column| self.row(picks, column));
        };
        let batch = perception.batch_of(inputs.columns());
        batch.inputs.set_columns(0, width, |column| self.row(picks, column));
        for column in (0..inputs.columns()).filter(|_| context.settings.memory > 0) {
            let follows = (1..picks.len()).contains(&column)
                && self.entries[picks[column - 1]].successor as usize == picks[column];
            batch
                .pass
                .start_from(column, (!follows).then(|| &self.row(picks, column)[width..][..context.settings.memory]));
        }
        perception.forward(inputs);
    }

    /// Fills the first `len` rows.
    pub fn gather_global_states(&self, picks: &[usize], len: usize, inputs: &mut Matrix) {
        inputs.set_columns(0, len, |column| &self.row(picks, column)[self.feature_len - len..]);
    }

    /// Puts every entry in `order`: in runs of up to `len` that follow each other, and the runs at random.
    pub fn shuffle_runs(&self, len: usize, rng: &mut Rng, order: &mut Vec<usize>) {
        let mut places = vec![0; self.entries.len()];
        for (index, entry) in self.entries.iter().enumerate().filter(|own| own.1.successor != NONE) {
            places[entry.successor as usize] = (places[index] + 1) % len;
        }
        let mut firsts: Vec<usize> = (0..places.len()).filter(|&index| places[index] == 0).collect();
        firsts.shuffle(rng);
        let next =
            |&index: &usize| Some(self.entries[index].successor).filter(|&own| own != NONE).map(|own| own as usize);
        order.clear();
        order.extend(firsts.into_iter().flat_map(|first| std::iter::successors(Some(first), next).take(len)));
    }

    pub fn gather(&self, picks: &[usize], minibatch: &mut Minibatch) {
        minibatch.len = picks.len();
        let sums = minibatch.advantages.iter_mut().zip(&mut minibatch.values).zip(&mut minibatch.returns);
        for ((&pick, log_probability), ((advantage, value), total)) in
            picks.iter().zip(&mut minibatch.log_probabilities).zip(sums)
        {
            let entry = &self.entries[pick];
            (*log_probability, *advantage, *value) = (entry.log_probability, entry.advantage, entry.value);
            *total = entry.value + entry.advantage;
        }
        for row in 0..self.decision_len {
            for (decision, &pick) in minibatch.decisions.row_mut(row).iter_mut().zip(picks) {
                *decision = self.decisions[pick * self.decision_len + row];
            }
        }
        for row in 0..self.mask_len {
            for (legal, &pick) in minibatch.legal.row_mut(row).iter_mut().zip(picks) {
                *legal = self.mask(pick)[row].into();
            }
        }
    }

    pub fn clear(&mut self) {
        self.entries.clear();
        self.features.clear();
        self.decisions.clear();
        self.masks.clear();
        self.costs.clear();
    }

    pub fn persist(&mut self, archive: &mut Archive) -> Result<(), LearnError> {
        archive.list("rollout.entries", &mut self.entries)?;
        archive.list("rollout.features", &mut self.features)?;
        archive.list("rollout.decisions", &mut self.decisions)?;
        archive.list_if_any("rollout.costs", &mut self.costs)?;
        archive.flags("rollout.masks", &mut self.masks)?;
        archive.array("rollout.open_features", &mut self.open_features)?;
        archive.flags("rollout.open_masks", &mut self.open_masks)?;
        archive.array("rollout.open_log_probabilities", &mut self.open_log_probabilities)?;
        archive.array("rollout.unfinished", &mut self.unfinished)
    }
}

/// Generalised advantage estimation (Schulman et al., 2016): A(t) = r(t) + γ V(t+1) - V(t) + γ λ A(t+1), where t+1
/// is an entry's successor. Successors come later in the list, so one pass from the end suffices.
fn estimate_advantages(entries: &mut [Entry], gamma: f32, lambda: f32) {
    for index in (0..entries.len()).rev() {
        let entry = entries[index];
        let ahead = entries
            .get(entry.successor as usize)
            .map_or(entry.final_value, |next| next.value + lambda * next.advantage);
        entries[index].advantage = entry.reward + gamma * ahead - entry.value;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn advantages_follow_each_instance_and_stop_at_its_ends() {
        let entry =
            |reward, value, successor, final_value| Entry { reward, value, successor, final_value, ..Entry::zeroed() };
        // Two interleaved instances: one terminates, the other is cut off in a state worth 8.
        let mut entries =
            [entry(1.0, 2.0, 2, 0.0), entry(0.0, 1.0, 3, 0.0), entry(3.0, 4.0, NONE, 0.0), entry(1.0, 2.0, NONE, 8.0)];
        estimate_advantages(&mut entries, 0.5, 0.5);
        assert_eq!(entries.map(|entry| entry.advantage), [0.75, 0.75, -1.0, 3.0]);
    }
}
