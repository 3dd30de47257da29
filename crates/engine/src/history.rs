//! The trials so far, with what has changed since the strategy last saw them and since they were last stored.

use std::collections::BTreeSet;

use rlsmith_search as search;

use crate::trial::{Detail, Trial};

pub(crate) struct History<D> {
    trials: Vec<Trial<D>>,
    /// The trials as the strategy sees them.
    views: Vec<search::Trial>,
    stale: BTreeSet<usize>,
    unsaved: BTreeSet<usize>,
}

impl<D: Detail> History<D> {
    pub fn new(trials: Vec<Trial<D>>) -> Self {
        Self { views: Vec::new(), stale: (0..trials.len()).collect(), unsaved: BTreeSet::new(), trials }
    }

    pub fn trials(&self) -> &[Trial<D>] {
        &self.trials
    }

    pub fn push(&mut self, trial: Trial<D>) {
        self.trials.push(trial);
        self.edit(self.trials.len() - 1);
    }

    /// The only way to change a trial, so that no change goes unseen or unsaved.
    pub fn edit(&mut self, id: usize) -> &mut Trial<D> {
        self.stale.insert(id);
        self.unsaved.insert(id);
        &mut self.trials[id]
    }

    pub fn take_unsaved(&mut self) -> Vec<&Trial<D>> {
        std::mem::take(&mut self.unsaved).into_iter().map(|id| &self.trials[id]).collect()
    }

    /// Only changed trials are viewed again, so a long history costs a proposal little.
    pub fn views(&mut self, view: impl Fn(&Trial<D>) -> search::Trial) -> &[search::Trial] {
        for id in std::mem::take(&mut self.stale) {
            let fresh = view(&self.trials[id]);
            match self.views.get_mut(id) {
                Some(old) => *old = fresh,
                None => self.views.push(fresh),
            }
        }
        &self.views
    }
}
