//! A decision tree that picks one of several experts.

use serde::{Deserialize, Serialize};

pub const MAX_TREE_DEPTH: usize = 8;
const MAX_EXPERTS: usize = 256;

/// Goes to `below` if the input is at most the threshold. A branch is the number of a later split, or the number of
/// splits plus that of an expert.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Split {
    pub input: usize,
    pub threshold: f32,
    pub below: usize,
    pub above: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tree {
    pub experts: usize,
    /// The root comes first. With none, the first expert always acts.
    pub splits: Vec<Split>,
}

impl Tree {
    #[inline]
    pub fn expert(&self, features: &[f32]) -> usize {
        let mut branch = 0;
        while let Some(split) = self.splits.get(branch) {
            branch = if features[split.input] <= split.threshold { split.below } else { split.above };
        }
        branch - self.splits.len()
    }

    /// Whether every path ends soon at an expert, for a network with this many inputs.
    pub(crate) fn is_sound(&self, inputs: usize) -> bool {
        let leads_on = |(index, split): (usize, &Split)| {
            let later = index + 1..self.splits.len() + self.experts;
            split.input < inputs
                && split.threshold.is_finite()
                && later.contains(&split.below)
                && later.contains(&split.above)
        };
        (1..=MAX_EXPERTS).contains(&self.experts)
            && self.splits.len() < 1 << MAX_TREE_DEPTH
            && self.splits.iter().enumerate().all(leads_on)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tree_routes_by_its_thresholds_and_one_that_loops_is_unsound() {
        let split = |input, threshold, below, above| Split { input, threshold, below, above };
        let mut tree = Tree { experts: 3, splits: vec![split(0, 0.5, 4, 1), split(1, -1.0, 2, 3)] };
        assert_eq!([[0.5, 9.0], [0.6, -1.0], [0.6, 0.0]].map(|features| tree.expert(&features)), [2, 0, 1]);
        assert!(tree.is_sound(2) && !tree.is_sound(1));
        tree.splits[1].below = 0;
        assert!(!tree.is_sound(2));
    }
}
