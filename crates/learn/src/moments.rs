//! The mean and the deviation of values that arrive one at a time.

use serde::{Deserialize, Serialize};

/// Welford's running mean and sum of squared deviations.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Moments {
    pub mean: f64,
    pub squares: f64,
}

impl Moments {
    /// `weight` is one over the count, this value included.
    #[inline]
    pub fn add(&mut self, value: f64, weight: f64) {
        let offset = value - self.mean;
        self.mean += offset * weight;
        self.squares += offset * (value - self.mean);
    }

    /// `None` while the values have differed by no more than rounding.
    #[inline]
    pub fn inverse_deviation(&self, count: f64) -> Option<f64> {
        (self.squares > count * (1e-30 * self.mean * self.mean + 1e-60)).then(|| (count / self.squares).sqrt())
    }
}
