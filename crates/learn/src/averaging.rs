//! A moving average of a policy's weights (Polyak and Juditsky, 1992). The weights wander about a good point as they
//! train, and their mean lies nearer to it than any of them does.

use rlsmith_nn::slice;
use rlsmith_policy::internal::Model;

use crate::archive::Archive;
use crate::error::LearnError;

/// The weights are looked at this often within the average's span, and no sooner than every so many steps.
const LOOKS: f64 = 32.0;
const FEWEST_STEPS: u64 = 32;

#[derive(Default)]
pub(crate) struct Average {
    /// Those of every network, and then the extractor's.
    weights: Vec<f32>,
    /// The learner's steps at the last look, and those at the next.
    looks: [u64; 2],
}

impl Average {
    #[inline]
    pub fn is_due(&self, steps: u64) -> bool {
        steps >= self.looks[1]
    }

    /// The average spans about `share` of the steps so far.
    pub fn add(&mut self, weights: Vec<f32>, steps: u64, share: f32) {
        let span = f64::from(share) * steps as f64;
        let tau = (steps - self.looks[0]) as f64 / span.max(1.0);
        // A population's networks may have grown.
        if tau < 1.0 && weights.len() == self.weights.len() {
            slice::blend(&mut self.weights, &weights, tau as f32);
        } else {
            self.weights = weights;
        }
        self.looks = [steps, steps + FEWEST_STEPS.max((span / LOOKS) as u64)];
    }

    /// Puts it in place of the model's own weights, once there is one.
    pub fn apply(&self, model: &mut Model) {
        let networks =
            [&mut model.network].into_iter().chain(&mut model.other_networks).map(|own| own.parameters_mut());
        let parts: Vec<_> = networks.chain(model.extractor.iter_mut().map(|own| own.parameters_mut())).collect();
        if parts.iter().map(|part| part.len()).sum::<usize>() == self.weights.len() {
            parts.into_iter().flatten().zip(&self.weights).for_each(|(weight, mean)| *weight = *mean);
        }
    }

    pub fn persist(&mut self, archive: &mut Archive) -> Result<(), LearnError> {
        archive.list("average.weights", &mut self.weights)?;
        archive.array("average.looks", &mut self.looks)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_look_counts_by_its_share_of_the_span() {
        let mut average = Average::default();
        average.add(vec![8.0], 6400, 0.5);
        assert!(average.weights == [8.0] && !average.is_due(6499) && average.is_due(6500));
        // 1,600 steps of a span of 4,000.
        average.add(vec![-2.0], 8000, 0.5);
        assert!((average.weights[0] - 4.0).abs() < 1e-6);
    }
}
