//! A low-rank adapter (LoRA; Hu et al., 2021) on every projection: the weights become `W + SCALE · B · A`.

use std::ops::Range;

use ndarray::{ArrayView2, ArrayViewMut2};
use rand::RngExt;
use rlsmith_nn::Rng;

use crate::config::{Config, Projection};

/// PEFT's `lora_alpha` over the rank.
pub(crate) const SCALE: f32 = 2.0;

/// For each layer and projection, `A` and then the transpose of `B`, so that both have a row for each rank.
#[derive(Clone, Debug, PartialEq)]
pub struct Adapter {
    pub rank: usize,
    pub values: Vec<f32>,
}

fn len_of(config: &Config, projections: &[Projection]) -> usize {
    projections.iter().map(|&projection| config.shape(projection)).map(|(outputs, inputs)| outputs + inputs).sum()
}

impl Adapter {
    pub fn len_for(config: &Config, rank: usize) -> usize {
        rank * config.layers * len_of(config, &Projection::ALL)
    }

    pub fn zeros(config: &Config, rank: usize) -> Self {
        Self { rank, values: vec![0.0; Self::len_for(config, rank)] }
    }

    /// As PEFT starts one: `B` is zero, so the model is unchanged.
    pub fn new(config: &Config, rank: usize, rng: &mut Rng) -> Self {
        let mut adapter = Self::zeros(config, rank);
        for layer in 0..config.layers {
            for projection in Projection::ALL {
                let [mut a, _] = adapter.factors_mut(config, layer, projection);
                let bound = 1.0 / (a.ncols() as f32).sqrt();
                a.map_inplace(|value| *value = rng.random_range(-bound..bound));
            }
        }
        adapter
    }

    fn place(&self, config: &Config, layer: usize, projection: Projection) -> Range<usize> {
        let before = layer * len_of(config, &Projection::ALL) + len_of(config, &Projection::ALL[..projection as usize]);
        self.rank * before..self.rank * (before + len_of(config, &[projection]))
    }

    pub(crate) fn factors(&self, config: &Config, layer: usize, projection: Projection) -> [ArrayView2<'_, f32>; 2] {
        let rank = self.rank;
        let both = &self.values[self.place(config, layer, projection)];
        let factors: [_; 2] = both.split_at(rank * config.shape(projection).1).into();
        factors.map(|values| ArrayView2::from_shape((rank, values.len() / rank), values).expect("whole rows"))
    }

    pub(crate) fn factors_mut(
        &mut self,
        config: &Config,
        layer: usize,
        projection: Projection,
    ) -> [ArrayViewMut2<'_, f32>; 2] {
        let rank = self.rank;
        let place = self.place(config, layer, projection);
        let factors: [_; 2] = self.values[place].split_at_mut(rank * config.shape(projection).1).into();
        factors.map(|values| ArrayViewMut2::from_shape((rank, values.len() / rank), values).expect("whole rows"))
    }
}
