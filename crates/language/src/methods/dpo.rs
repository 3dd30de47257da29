//! Direct preference optimisation (Rafailov et al., 2023), and the score of a task that has only pairs.

use rlsmith_base::Failure;
use rlsmith_transformer::{Adapter, Decoder, Reply, Sampling, batches};

use super::{Learner, Samples};
use crate::context::{Context, stopped, unusable};
use crate::data::Row;
use crate::dialogue::Player;
use crate::workspace::Workspace;

/// Rows as tokens, cut into batches that can be recorded.
struct Pairs {
    prompts: Vec<Vec<u32>>,
    replies: Vec<[Reply; 2]>,
    sampling: Sampling,
}

impl Pairs {
    fn of(rows: &[&Row], player: &Player, workspace: &Workspace) -> Result<Self, Failure> {
        let prompts = workspace.prompts(player.template, rows).map_err(unusable)?;
        let replies =
            rows.iter().map(|row| row.pair.clone().unwrap_or_default().map(|text| player.given(&text))).collect();
        let longest = prompts.iter().map(Vec::len).max().unwrap_or(0);
        let most_recorded = workspace.most_recorded(longest + player.sampling.max_tokens);
        Ok(Self {
            prompts,
            replies,
            sampling: Sampling { temperature: 1.0, min_tokens: 0, most_recorded, ..player.sampling },
        })
    }

    fn batches(&self) -> Vec<Vec<(&[u32], &[u32])>> {
        let lengths = self.replies.iter().map(|[chosen, rejected]| chosen.tokens.len() + rejected.tokens.len());
        let sizes: Vec<_> = self.prompts.iter().map(Vec::as_slice).zip(lengths).collect();
        let both = |row: usize| self.replies[row].iter().map(move |reply| (&self.prompts[row][..], &reply.tokens[..]));
        batches(&sizes, self.sampling.most_recorded).into_iter().map(|rows| rows.flat_map(both).collect()).collect()
    }

    fn follow(
        &self,
        batch: &[(&[u32], &[u32])],
        adapter: Option<&Adapter>,
        decoder: &mut Decoder,
    ) -> Result<Vec<Reply>, Failure> {
        decoder.follow(adapter, batch, Sampling { most_recorded: 0, ..self.sampling }).map_err(stopped)
    }
}

/// The weight of the chosen reply's tokens in the gradient of -log σ(β margin). The rejected one's is its negative.
fn weight(beta: f32, margin: f32) -> f32 {
    beta / (1.0 + (beta * margin).exp())
}

pub(super) fn step(learner: &mut Learner, context: &mut Context, seen: &mut Samples) -> Result<(), Failure> {
    let workspace = context.workspace;
    let rng = &mut learner.rng();
    let rows = learner.draw_rows(&workspace.data, learner.config.whole("prompts_per_step"), rng);
    let pairs = Pairs::of(&rows, &learner.player(workspace), workspace)?;
    let beta = learner.config.number("beta") as f32;
    for batch in pairs.batches() {
        let before = pairs.follow(&batch, learner.reference.as_ref(), context.decoder())?;
        let now = context.decoder().follow(Some(&learner.adapter), &batch, pairs.sampling).map_err(stopped)?;
        let lead = |pair: &[Reply]| pair[0].log_probability() - pair[1].log_probability();
        let mut weights = Vec::new();
        for (now, before) in now.chunks(2).zip(before.chunks(2)) {
            let weight = weight(beta, lead(now) - lead(before));
            weights.extend([vec![weight; now[0].tokens.len()], vec![-weight; now[1].tokens.len()]]);
        }
        context.decoder().backward(&learner.adapter, &now, &weights, &mut learner.gradient).map_err(stopped)?;
    }
    seen.replies += 2 * rows.len() as u64;
    learner.descend(1.0 / rows.len().max(1) as f32)
}

/// 1 where the chosen reply's tokens are the likelier on average, and a half for a tie. The total would favour short ones.
pub(crate) fn preferences(rows: &[&Row], player: &Player, context: &mut Context) -> Result<Vec<f64>, Failure> {
    let pairs = Pairs::of(rows, player, context.workspace)?;
    let mut scores = Vec::new();
    for batch in pairs.batches() {
        for pair in pairs.follow(&batch, player.adapter, context.decoder())?.chunks(2) {
            let [chosen, rejected] =
                [&pair[0], &pair[1]].map(|reply| reply.log_probability() / reply.tokens.len() as f32);
            scores.push(if chosen == rejected { 0.5 } else { f64::from(chosen > rejected) });
        }
    }
    Ok(scores)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_weight_is_the_losses_finite_difference() {
        let loss = |margin: f64| (1.0 + (-0.3 * margin).exp()).ln();
        for margin in [-8.0, 0.0, 2.5] {
            let slope = (loss(margin + 1e-6) - loss(margin - 1e-6)) / 2e-6;
            assert!((f64::from(weight(0.3, margin as f32)) + slope).abs() < 1e-6);
        }
    }
}
