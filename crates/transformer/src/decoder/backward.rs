//! The backward pass, from the recorded activations. The frozen weights get no gradient.

use ndarray::Array2;
use rayon::prelude::*;
use rlsmith_nn::tokens::{Store, rms_norm_backward, swiglu_backward};

use super::activations::{Activations, apply_gate, for_rows, gather, normalise, row, rows_mut};
use super::attention::Attention;
use super::forward::linear;
use super::{Decoder, Reply, Stopped};
use crate::adapter::Adapter;
use crate::config::Projection;

/// The nodes that a loss depends on, in order, and each one's row among them.
struct Active {
    nodes: Vec<u32>,
    rows: Vec<u32>,
}

/// One token's share of the loss.
struct Term {
    reading: usize,
    token: u32,
    weight: f32,
}

/// Adds the gradient that reaches the residual stream through a norm.
fn add_through_norm(
    input: &Array2<f32>,
    gains: &[f32],
    epsilon: f32,
    of_normed: &mut Array2<f32>,
    sum: &mut Array2<f32>,
) {
    rows_mut(of_normed).zip(rows_mut(sum)).enumerate().for_each(|(index, (gradient, sum))| {
        rms_norm_backward(row(input, index), gains, epsilon, gradient);
        for (sum, gradient) in sum.iter_mut().zip(gradient) {
            *sum += *gradient;
        }
    });
}

impl Decoder<'_> {
    /// Adds the gradient of `-Σ weight · log p(token)` to `gradient`. There is a weight for each token of `replies`,
    /// which must come from the last call, made with this adapter and recorded. A node from which no token with
    /// a weight descends costs nothing.
    pub fn backward(
        &self,
        adapter: &Adapter,
        replies: &[Reply],
        weights: &[Vec<f32>],
        gradient: &mut Adapter,
    ) -> Result<(), Stopped> {
        assert!(self.records() && replies.len() == weights.len());
        let mut terms = Vec::new();
        for (reply, weights) in replies.iter().zip(weights) {
            for ((&reading, &token), &weight) in reply.readings.iter().zip(&reply.tokens).zip(weights) {
                terms.extend((weight != 0.0).then_some(Term { reading, token, weight }));
            }
        }
        if terms.is_empty() {
            return Ok(());
        }
        let active = self.active(&terms);
        let of_stream = self.head_backward(&terms, &active);
        self.layers_backward(adapter, &active, of_stream, gradient)
    }

    fn active(&self, terms: &[Term]) -> Active {
        let mut is_needed = vec![false; self.tree.nodes.len()];
        for term in terms {
            let mut next = Some(self.read_nodes[term.reading]);
            while let Some(node) = next.filter(|&node| !is_needed[node as usize]) {
                is_needed[node as usize] = true;
                next = self.tree.nodes[node as usize].parent;
            }
        }
        let mut active = Active { nodes: Vec::new(), rows: Vec::new() };
        for (node, is_needed) in is_needed.into_iter().enumerate() {
            active.rows.push(active.nodes.len() as u32);
            active.nodes.extend(is_needed.then_some(node as u32));
        }
        active
    }

    /// The gradient of `-log p(token)` is the output layer's mean row less the token's own, over the temperature.
    fn head_backward(&self, terms: &[Term], active: &Active) -> Array2<f32> {
        let model = self.model;
        let width = model.config.width;
        let mut gradient = Array2::zeros((active.nodes.len(), width));
        for term in terms {
            let mut target = gradient.row_mut(active.rows[self.read_nodes[term.reading] as usize] as usize);
            let means = &self.mean_rows[term.reading * width..][..width];
            let own = model.head().packed().row(term.token as usize);
            for ((target, mean), own) in target.iter_mut().zip(means).zip(own) {
                *target += term.weight / self.temperature * (mean - own);
            }
        }
        let mut outputs = Array2::zeros(gradient.dim());
        gather(&self.outputs, &active.nodes, &mut outputs);
        for_rows(&mut gradient, |index, gradient| {
            rms_norm_backward(row(&outputs, index), &model.final_norm, model.config.epsilon, gradient);
        });
        gradient
    }

    fn layers_backward(
        &self,
        adapter: &Adapter,
        active: &Active,
        mut of_stream: Array2<f32>,
        gradient: &mut Adapter,
    ) -> Result<(), Stopped> {
        let model = self.model;
        let config = &model.config;
        let paths: Vec<Vec<u32>> = active.nodes.iter().map(|&node| self.tree.path(node)).collect();
        let as_rows = |path: &Vec<u32>| path.iter().map(|&node| active.rows[node as usize]).collect();
        let rows_of: Vec<Vec<u32>> = paths.iter().map(as_rows).collect();
        let attention = Attention::new(config, paths);
        let mut own = Activations::new(config, active.nodes.len(), adapter.rank);
        let [mut normed, mut of_normed] = [(); 2].map(|()| Array2::zeros(own.input.dim()));
        let [mut gated, mut of_gate, mut of_up] = [(); 3].map(|()| Array2::zeros(own.gate.dim()));
        let [mut queries, mut of_queries, mut of_attended] = [(); 3].map(|()| Array2::zeros(own.queries.dim()));
        let [mut of_keys, mut of_values] = [(); 2].map(|()| Array2::zeros(own.keys.dim()));

        for (index, layer) in model.layers.iter().enumerate().rev() {
            self.go_on()?;
            self.tapes[index].gather(&active.nodes, &mut own);
            let mut through = |which, input: &Array2<f32>, of_output: &Array2<f32>, of_input: &mut _, store| {
                let of_factors = gradient.factors_mut(config, index, which);
                let given = [input, &own.low_rank[which as usize], of_output];
                linear(model, Some(adapter), index, which).backward(given, of_input, store, of_factors);
            };
            apply_gate(&own, &mut gated);
            through(Projection::Down, &gated, &of_stream, &mut of_gate, Store::Set);
            rows_mut(&mut of_gate).zip(rows_mut(&mut of_up)).enumerate().for_each(|(index, (of_gate, of_up))| {
                swiglu_backward(row(&own.gate, index), row(&own.up, index), of_gate, of_up);
            });
            normalise(&own.middle, &layer.feed_forward_norm, config, &mut normed);
            through(Projection::Gate, &normed, &of_gate, &mut of_normed, Store::Set);
            through(Projection::Up, &normed, &of_up, &mut of_normed, Store::Add);
            add_through_norm(&own.middle, &layer.feed_forward_norm, config.epsilon, &mut of_normed, &mut of_stream);

            through(Projection::Output, &own.attended, &of_stream, &mut of_attended, Store::Set);
            attention.position(&own.queries, layer.query_norm.as_deref(), &mut queries);
            let results = [&mut of_queries, &mut of_keys, &mut of_values];
            attention.backward(&queries, &self.caches[index], &rows_of, &of_attended, results);
            attention.position_backward(&own.queries, layer.query_norm.as_deref(), &mut of_queries);
            attention.position_backward(&own.keys, layer.key_norm.as_deref(), &mut of_keys);
            normalise(&own.input, &layer.attention_norm, config, &mut normed);
            through(Projection::Query, &normed, &of_queries, &mut of_normed, Store::Set);
            through(Projection::Key, &normed, &of_keys, &mut of_normed, Store::Add);
            through(Projection::Value, &normed, &of_values, &mut of_normed, Store::Add);
            add_through_norm(&own.input, &layer.attention_norm, config.epsilon, &mut of_normed, &mut of_stream);
        }
        Ok(())
    }
}
