//! The forward pass, from the tree's new nodes to the probabilities of what follows them.

use std::ops::Range;

use ndarray::Array2;
use rayon::prelude::*;
use rlsmith_nn::tokens::{Store, softmax};

use super::activations::{Activations, apply_gate, flat, for_rows, gather, normalise, rows_mut};
use super::attention::Attention;
use super::{Decoder, Stopped};
use crate::adapter::Adapter;
use crate::config::Projection;
use crate::linear::Linear;
use crate::model::{Model, Weights};

/// These keep a batch within the processor's caches.
const MOST_ROWS: usize = 192;
const MOST_LOGIT_ROWS: usize = 48;

/// A place where the next token's probabilities are wanted.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Reading {
    pub node: u32,
    pub may_end: bool,
}

pub(super) fn linear<'a>(
    model: &'a Model,
    adapter: Option<&'a Adapter>,
    layer: usize,
    which: Projection,
) -> Linear<'a> {
    Linear {
        weights: &model.layers[layer].projections[which as usize],
        factors: adapter.map(|adapter| adapter.factors(&model.config, layer, which)),
    }
}

fn times(input: &Array2<f32>, weights: &Weights) -> Array2<f32> {
    let mut output = Array2::zeros((input.nrows(), weights.packed().outputs));
    Linear { weights, factors: None }.forward(input, &mut Array2::default((0, 0)), &mut output, Store::Set);
    output
}

impl Decoder<'_> {
    /// Computes the nodes that were added since the last call.
    pub(super) fn catch_up(&mut self, adapter: Option<&Adapter>) -> Result<(), Stopped> {
        let first = self.outputs.len() / self.model.config.width;
        let count = self.tree.nodes.len() - first;
        let batches = count.div_ceil(MOST_ROWS);
        for batch in 0..batches {
            self.forward(adapter, first + count * batch / batches..first + count * (batch + 1) / batches)?;
        }
        Ok(())
    }

    fn forward(&mut self, adapter: Option<&Adapter>, nodes: Range<usize>) -> Result<(), Stopped> {
        let model = self.model;
        let config = &model.config;
        let attention = Attention::new(config, nodes.clone().map(|node| self.tree.path(node as u32)).collect());
        let mut own = Activations::new(config, nodes.len(), adapter.map_or(1, |adapter| adapter.rank));
        let mut stream = own.input.clone();
        let mut normed = own.input.clone();
        let mut queries = own.queries.clone();
        let mut keys = own.keys.clone();
        let mut values = own.keys.clone();
        let mut gated = own.gate.clone();
        for_rows(&mut stream, |index, stream| {
            let token = self.tree.nodes[nodes.start + index].token;
            for (value, weight) in stream.iter_mut().zip(model.embeddings.packed().row(token as usize)) {
                *value = weight;
            }
        });

        for (index, layer) in model.layers.iter().enumerate() {
            self.go_on()?;
            let linear = |projection| linear(model, adapter, index, projection);
            let [low_query, low_key, low_value, low_output, low_gate, low_up, _] = &mut own.low_rank;
            own.input.assign(&stream);
            normalise(&stream, &layer.attention_norm, config, &mut normed);
            linear(Projection::Query).forward(&normed, low_query, &mut own.queries, Store::Set);
            linear(Projection::Key).forward(&normed, low_key, &mut own.keys, Store::Set);
            linear(Projection::Value).forward(&normed, low_value, &mut values, Store::Set);
            attention.position(&own.queries, layer.query_norm.as_deref(), &mut queries);
            attention.position(&own.keys, layer.key_norm.as_deref(), &mut keys);
            let cache = &mut self.caches[index];
            cache.keys.extend_from_slice(flat(&keys));
            cache.values.extend_from_slice(flat(&values));
            attention.forward(&queries, cache, &mut own.attended);
            linear(Projection::Output).forward(&own.attended, low_output, &mut stream, Store::Add);

            own.middle.assign(&stream);
            normalise(&stream, &layer.feed_forward_norm, config, &mut normed);
            linear(Projection::Gate).forward(&normed, low_gate, &mut own.gate, Store::Set);
            linear(Projection::Up).forward(&normed, low_up, &mut own.up, Store::Set);
            apply_gate(&own, &mut gated);
            let low_down = &mut own.low_rank[Projection::Down as usize];
            linear(Projection::Down).forward(&gated, low_down, &mut stream, Store::Add);
            if self.records() {
                self.tapes[index].append(&mut own);
            }
        }
        self.outputs.extend_from_slice(flat(&stream));
        Ok(())
    }

    pub(super) fn logits_at(&self, nodes: &[u32]) -> Array2<f32> {
        let config = &self.model.config;
        let mut outputs = Array2::zeros((nodes.len(), config.width));
        let mut normed = outputs.clone();
        gather(&self.outputs, nodes, &mut outputs);
        normalise(&outputs, &self.model.final_norm, config, &mut normed);
        times(&normed, self.model.head())
    }

    /// Shows `look` the index and the probabilities of each reading, and returns what it makes of them.
    ///
    /// Of those probabilities, the backward pass needs only the mean row of the output layer under them. That is
    /// recorded here, in place of a whole vocabulary for each token.
    pub(super) fn read<T: Send>(
        &mut self,
        readings: &[Reading],
        look: impl Fn(usize, &[f32]) -> T + Sync,
    ) -> Result<Vec<T>, Stopped> {
        let mut found = Vec::new();
        for batch in readings.chunks(MOST_LOGIT_ROWS) {
            self.go_on()?;
            let nodes: Vec<u32> = batch.iter().map(|reading| reading.node).collect();
            let mut probabilities = self.logits_at(&nodes);
            let first = found.len();
            found.par_extend(rows_mut(&mut probabilities).enumerate().map(|(index, row)| {
                for &token in self.end_tokens.iter().filter(|_| !batch[index].may_end) {
                    row[token as usize] = f32::MIN;
                }
                softmax(row, 1.0 / self.temperature);
                look(first + index, row)
            }));
            if self.records() {
                self.mean_rows.extend_from_slice(flat(&times(&probabilities, self.model.transposed_head())));
            }
            self.read_nodes.extend(nodes);
        }
        Ok(found)
    }
}
