//! The architecture of a feature extractor.

use std::ops::Range;

use super::convolution::Convolution;
use super::pooling::Pooling;
use super::recurrence::Recurrence;

/// The layers for one image or list. The first reads the extractor's inputs.
#[derive(Clone, Debug)]
pub struct Branch {
    pub layers: Vec<Convolution>,
    pub pooling: Pooling,
}

/// An action that picks one of a list's first `choices` items. An item's score is the product of its last layer's
/// outputs with a query, which a network gives in place of the scores.
#[derive(Clone, Copy, Debug)]
pub struct Pointer {
    pub branch: usize,
    pub choices: usize,
}

/// The outputs are the plain inputs, then each branch's features, then the recurrent state, which sees all of those.
/// The parameters are each branch's, layer by layer, and then the recurrence's.
#[derive(Clone, Debug)]
pub struct Layout {
    pub inputs: usize,
    /// The inputs that are passed on as they are.
    pub plain: Vec<usize>,
    pub branches: Vec<Branch>,
    pub pointer: Option<Pointer>,
    /// The length of the recurrent state; 0 for none.
    pub memory: usize,
}

impl Branch {
    pub fn last(&self) -> &Convolution {
        &self.layers[self.layers.len() - 1]
    }

    pub fn features(&self) -> usize {
        self.pooling.features(self.last().origins.len(), self.last().filters)
    }
}

impl Layout {
    /// The outputs of a branch.
    pub fn features_of(&self, branch: usize) -> Range<usize> {
        let start = self.plain.len() + self.branches[..branch].iter().map(Branch::features).sum::<usize>();
        start..start + self.branches.get(branch).map_or(0, Branch::features)
    }

    /// The outputs before the recurrent state.
    pub fn features(&self) -> usize {
        self.features_of(self.branches.len()).start
    }

    pub fn outputs(&self) -> usize {
        self.features() + self.memory
    }

    /// How many of the last outputs depend on the parameters.
    pub fn learned(&self) -> usize {
        self.outputs() - self.plain.len()
    }

    /// Where a layer's parameters lie.
    pub fn parameters_of(&self, branch: usize, layer: usize) -> Range<usize> {
        let own = &self.branches[branch].layers;
        let earlier = self.branches[..branch].iter().flat_map(|branch| &branch.layers).chain(&own[..layer]);
        let start = earlier.map(Convolution::parameter_count).sum();
        start..start + own[layer].parameter_count()
    }

    /// Where the recurrence's parameters start.
    pub fn branch_parameters(&self) -> usize {
        self.layers().map(Convolution::parameter_count).sum()
    }

    pub fn parameter_count(&self) -> usize {
        self.branch_parameters() + self.recurrence().map_or(0, Recurrence::parameter_count)
    }

    pub fn layers(&self) -> impl Iterator<Item = &Convolution> {
        self.branches.iter().flat_map(|branch| &branch.layers)
    }

    /// The length of the query, if there is a pointer.
    pub fn query_len(&self) -> Option<usize> {
        self.pointer.map(|pointer| self.branches[pointer.branch].last().filters)
    }

    pub(super) fn recurrence(&self) -> Option<Recurrence> {
        (self.memory > 0).then(|| Recurrence { inputs: self.features(), units: self.memory })
    }
}
