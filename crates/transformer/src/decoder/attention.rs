//! Grouped-query attention with rotary positions, in which each token sees its path through the tree.

use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis, s};
use rayon::prelude::*;
use rlsmith_nn::tokens::{Picks, combine, dots, rms_norm, rms_norm_backward, softmax};

use super::activations::{as_rows, for_rows, row, rows_mut};
use crate::config::Config;

/// One layer's keys, already rotated, and values, for every node so far.
#[derive(Default)]
pub(super) struct Cache {
    pub keys: Vec<f32>,
    pub values: Vec<f32>,
}

/// Attention for a batch of nodes.
pub(super) struct Attention<'a> {
    config: &'a Config,
    paths: Vec<Vec<u32>>,
    /// For each node, the cosines of its angles and then their sines.
    turns: Array2<f32>,
}

impl<'a> Attention<'a> {
    pub fn new(config: &'a Config, paths: Vec<Vec<u32>>) -> Self {
        let frequencies = config.frequencies();
        let mut turns = Array2::zeros((paths.len(), config.head_width));
        for_rows(&mut turns, |index, turns| {
            let position = (paths[index].len() - 1) as f32;
            for (pair, frequency) in frequencies.iter().enumerate() {
                turns[pair] = (position * frequency).cos();
                turns[pair + frequencies.len()] = (position * frequency).sin();
            }
        });
        Self { config, paths, turns }
    }

    /// A feature is paired with the one half a head further on. A `sign` of -1 turns back.
    fn rotate(&self, index: usize, sign: f32, head: &mut [f32]) {
        let (cosines, sines) = row(&self.turns, index).split_at(head.len() / 2);
        let (firsts, seconds) = head.split_at_mut(cosines.len());
        for ((first, second), (cosine, sine)) in firsts.iter_mut().zip(seconds).zip(cosines.iter().zip(sines)) {
            let turned = *first * cosine - *second * sign * sine;
            *second = *second * cosine + *first * sign * sine;
            *first = turned;
        }
    }

    /// Normalises each head of queries or keys, if there are `gains`, and rotates it to its position.
    pub fn position(&self, raw: &Array2<f32>, gains: Option<&[f32]>, output: &mut Array2<f32>) {
        let width = self.config.head_width;
        for_rows(output, |index, output| {
            for (raw, head) in row(raw, index).chunks(width).zip(output.chunks_mut(width)) {
                match gains {
                    Some(gains) => rms_norm(raw, gains, self.config.epsilon, head),
                    None => head.copy_from_slice(raw),
                }
                self.rotate(index, 1.0, head);
            }
        });
    }

    pub fn position_backward(&self, raw: &Array2<f32>, gains: Option<&[f32]>, gradient: &mut Array2<f32>) {
        let width = self.config.head_width;
        for_rows(gradient, |index, gradient| {
            for (raw, head) in row(raw, index).chunks(width).zip(gradient.chunks_mut(width)) {
                self.rotate(index, -1.0, head);
                if let Some(gains) = gains {
                    rms_norm_backward(raw, gains, self.config.epsilon, head);
                }
            }
        });
    }

    fn scale(&self) -> f32 {
        1.0 / (self.config.head_width as f32).sqrt()
    }

    /// The features of the query heads that share one key head.
    fn group_width(&self) -> usize {
        self.config.heads / self.config.key_heads * self.config.head_width
    }

    fn group<'b>(&self, matrix: &'b Array2<f32>, index: usize, key_head: usize) -> ArrayView2<'b, f32> {
        as_rows(&row(matrix, index)[key_head * self.group_width()..][..self.group_width()], self.config.head_width)
    }

    fn group_mut<'b>(&self, values: &'b mut [f32]) -> ArrayViewMut2<'b, f32> {
        let width = self.config.head_width;
        ArrayViewMut2::from_shape((values.len() / width, width), values).expect("whole heads")
    }

    /// The keys and the values of one head.
    fn cached<'b>(&self, cache: &'b Cache, key_head: usize) -> [ArrayView2<'b, f32>; 2] {
        let width = self.config.head_width;
        [&cache.keys, &cache.values].map(|stored| {
            as_rows(stored, self.config.key_heads * width).slice_move(s![.., key_head * width..(key_head + 1) * width])
        })
    }

    /// Each of a group's heads times each node on a path.
    fn products<'b>(
        heads: ArrayView2<f32>,
        nodes: ArrayView2<f32>,
        path: &[u32],
        scratch: &'b mut Vec<f32>,
    ) -> ArrayViewMut2<'b, f32> {
        scratch.resize(heads.nrows() * path.len(), 0.0);
        let mut products = ArrayViewMut2::from_shape((heads.nrows(), path.len()), scratch).expect("it was resized");
        dots(heads.view(), nodes.view(), Picks::Only(path), 1.0, products.view_mut());
        products
    }

    fn weights<'b>(
        &self,
        queries: ArrayView2<f32>,
        keys: ArrayView2<f32>,
        path: &[u32],
        scratch: &'b mut Vec<f32>,
    ) -> ArrayView2<'b, f32> {
        Self::products(queries, keys, path, scratch);
        for scores in scratch.chunks_mut(path.len()) {
            softmax(scores, self.scale());
        }
        as_rows(scratch, path.len())
    }

    pub fn forward(&self, queries: &Array2<f32>, cache: &Cache, output: &mut Array2<f32>) {
        rows_mut(output).enumerate().for_each_init(Vec::new, |scratch, (index, output)| {
            let path = &self.paths[index];
            output.fill(0.0);
            for (key_head, output) in output.chunks_mut(self.group_width()).enumerate() {
                let [keys, values] = self.cached(cache, key_head);
                let weights = self.weights(self.group(queries, index, key_head), keys, path, scratch);
                combine(weights, values, Picks::Only(path), self.group_mut(output), Picks::All);
            }
        });
    }

    /// From the output's `gradient`, writes those of the queries, keys and values. The batch must hold every node on
    /// its own paths, and `rows_of` gives each path as rows of the batch.
    pub fn backward(
        &self,
        queries: &Array2<f32>,
        cache: &Cache,
        rows_of: &[Vec<u32>],
        gradient: &Array2<f32>,
        [of_queries, of_keys, of_values]: [&mut Array2<f32>; 3],
    ) {
        // Every token adds to its ancestors' keys and values, so threads take whole heads.
        let heads = of_queries
            .axis_chunks_iter_mut(Axis(1), self.group_width())
            .into_par_iter()
            .zip(of_keys.axis_chunks_iter_mut(Axis(1), self.config.head_width))
            .zip(of_values.axis_chunks_iter_mut(Axis(1), self.config.head_width));
        heads.enumerate().for_each(|(key_head, ((mut of_queries, mut of_keys), mut of_values))| {
            of_queries.fill(0.0);
            of_keys.fill(0.0);
            of_values.fill(0.0);
            let [keys, values] = self.cached(cache, key_head);
            let mut scratch = [Vec::new(), Vec::new()];
            for (index, path) in self.paths.iter().enumerate() {
                let [for_weights, for_scores] = &mut scratch;
                let queries = self.group(queries, index, key_head);
                let gradient = self.group(gradient, index, key_head);
                let weights = self.weights(queries, keys, path, for_weights);
                let mut of_scores = Self::products(gradient, values, path, for_scores);
                for (mut of_scores, weights) in of_scores.rows_mut().into_iter().zip(weights.rows()) {
                    let mean = of_scores.dot(&weights);
                    let scale = self.scale();
                    of_scores
                        .zip_mut_with(&weights, |of_score, weight| *of_score = scale * weight * (*of_score - mean));
                }
                let rows = Picks::Only(&rows_of[index]);
                let own = self.group_mut(of_queries.row_mut(index).into_slice().expect("a row is contiguous"));
                combine(of_scores.view(), keys.view(), Picks::Only(path), own, Picks::All);
                combine(of_scores.t(), queries.view(), Picks::All, of_keys.view_mut(), rows);
                combine(weights.t(), gradient.view(), Picks::All, of_values.view_mut(), rows);
            }
        });
    }
}
