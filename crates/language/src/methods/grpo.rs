//! Learning from groups of samples: GRPO with its variants, and rejection sampling.
//!
//! The gradient comes from the very activations that made the samples. Replies are followed a second time only where
//! those were too many to keep, for a KL term, and in further epochs.

use rlsmith_base::Failure;
use rlsmith_nn::Rng;
use rlsmith_transformer::{Decoder, Reply, Sampling, batches};

use super::loss::{Loss, Variant, is_mixed};
use super::{Context, Learner, Samples, stopped, unusable};
use crate::data::Row;
use crate::generator::MOST_TOKENS;

/// DAPO draws new prompts for groups that teach nothing, this often in all.
const DAPO_ROUNDS: usize = 3;

/// A reply that is learned from.
struct Lesson {
    prompt: Vec<u32>,
    reply: Reply,
    advantage: f32,
    /// The logarithms of its tokens' probabilities under the reference, if there is a KL term.
    reference: Vec<f32>,
}

struct Step<'a, 'b> {
    learner: &'a mut Learner,
    context: &'a mut Context<'b>,
    loss: Loss,
    rng: Rng,
    lessons: Vec<Lesson>,
    seen: Samples,
    longest_reply: usize,
}

pub(super) fn step(learner: &mut Learner, context: &mut Context, seen: &mut Samples) -> Result<(), Failure> {
    let workspace = context.workspace;
    let loss = Loss::new(&learner.config, workspace.original.max_tokens);
    let wanted = learner.config.whole("prompts_per_step");
    let epochs = learner.config.whole("n_epochs").max(1);
    let rng = learner.rng();
    let mut step =
        Step { learner, context, loss, rng, lessons: Vec::new(), seen: Samples::default(), longest_reply: 1 };
    for _ in 0..if loss.variant == Variant::Dapo { DAPO_ROUNDS } else { 1 } {
        let rows = step.learner.draw_rows(&workspace.data.training, wanted - step.seen.mixed_groups as usize);
        step.sample(&rows)?;
    }
    let tokens = step.lessons.iter().map(|lesson| lesson.reply.tokens.len()).sum();
    let scale = 1.0 / loss.denominator(step.seen.replies as usize, tokens);
    step.learner.descend(scale)?;
    for _ in 1..epochs {
        step.follow_and_learn(0)?;
        step.learner.descend(scale)?;
    }
    step.learner.state.longest_reply = step.longest_reply;
    seen.replies += step.seen.replies;
    seen.reward_sum += step.seen.reward_sum;
    seen.groups += step.seen.groups;
    seen.mixed_groups += step.seen.mixed_groups;
    Ok(())
}

fn pairs(lessons: &[Lesson]) -> Vec<(&[u32], &[u32])> {
    lessons.iter().map(|lesson| (&lesson.prompt[..], &lesson.reply.tokens[..])).collect()
}

impl Step<'_, '_> {
    fn sampling<'p>(&self, prompts: impl Iterator<Item = &'p Vec<u32>>) -> Sampling {
        let workspace = self.context.workspace;
        Sampling {
            temperature: self.learner.config.number("temperature") as f32,
            most_recorded: workspace.most_recorded(prompts.map(Vec::len).max().unwrap_or(0)),
            ..workspace.original.sampling()
        }
    }

    /// Samples a group for each row, and adds to the gradient.
    fn sample(&mut self, rows: &[&Row]) -> Result<(), Failure> {
        let prompts = self.context.workspace.prompts(&self.learner.template, rows).map_err(unusable)?;
        let size = self.learner.config.whole("group_size");
        let mut sampling = self.sampling(prompts.iter());
        let expected = size * self.learner.state.longest_reply;
        let items: Vec<(&[u32], usize)> = prompts.iter().map(|prompt| (&prompt[..], expected)).collect();
        let mut limit = sampling.most_recorded;
        if prompts.iter().any(|prompt| prompt.len() + expected > limit) {
            // Not even one group can be recorded, so the batch may as well be large.
            limit = limit.max(MOST_TOKENS);
            sampling.most_recorded = 0;
        }
        for batch in batches(&items, limit) {
            let of_reply: Vec<usize> = batch.flat_map(|row| std::iter::repeat_n(row, size)).collect();
            let repeated: Vec<&[u32]> = of_reply.iter().map(|&row| items[row].0).collect();
            let adapter = Some(&self.learner.adapter);
            let replies = self.context.decoder.generate(adapter, &repeated, sampling, Some(&mut self.rng));
            let replies = replies.map_err(stopped)?;
            let (_, rewards) =
                self.context.check(&of_reply.iter().map(|&row| rows[row]).collect::<Vec<_>>(), &replies)?;
            let first = self.lessons.len();
            for start in (0..replies.len()).step_by(size) {
                self.judge(repeated[start], &replies[start..][..size], &rewards[start..][..size]);
            }
            self.add_references(first)?;
            if self.context.decoder.records() {
                let replies: Vec<Reply> = self.lessons[first..].iter().map(|lesson| lesson.reply.clone()).collect();
                self.learn(first, &replies)?;
            } else {
                self.follow_and_learn(first)?;
            }
        }
        Ok(())
    }

    /// Keeps the replies of one group that there is something to learn from. Those without a score take no part.
    fn judge(&mut self, prompt: &[u32], replies: &[Reply], rewards: &[Option<f64>]) {
        let (replies, rewards): (Vec<&Reply>, Vec<f64>) =
            replies.iter().zip(rewards).filter_map(|(reply, reward)| Some((reply, (*reward)?))).unzip();
        let lengths: Vec<usize> = replies.iter().map(|reply| reply.tokens.len()).collect();
        self.longest_reply = lengths.iter().copied().fold(self.longest_reply, usize::max);
        self.seen.replies += replies.len() as u64;
        self.seen.reward_sum += rewards.iter().sum::<f64>();
        self.seen.groups += 1;
        self.seen.mixed_groups += u64::from(is_mixed(&rewards));
        for (reply, advantage) in replies.into_iter().zip(self.loss.advantages(&rewards, &lengths)) {
            if advantage != 0.0 || self.loss.kl_coef > 0.0 {
                let advantage = advantage as f32;
                self.lessons.push(Lesson {
                    prompt: prompt.into(),
                    reply: reply.clone(),
                    advantage,
                    reference: Vec::new(),
                });
            }
        }
    }

    fn add_references(&mut self, first: usize) -> Result<(), Failure> {
        if self.loss.kl_coef == 0.0 {
            return Ok(());
        }
        let Context { workspace, monitor, .. } = *self.context;
        let is_stopped = || monitor.is_stopped();
        // A decoder of its own, since the other still holds the samples' activations.
        let mut decoder = Decoder::new(&workspace.model, &workspace.chat.end_tokens, &is_stopped);
        let sampling = Sampling { most_recorded: 0, ..self.sampling([].iter()) };
        let followed = decoder.follow(self.learner.reference.as_ref(), &pairs(&self.lessons[first..]), sampling);
        for (lesson, reply) in self.lessons[first..].iter_mut().zip(followed.map_err(stopped)?) {
            lesson.reference = reply.log_probabilities;
        }
        Ok(())
    }

    /// `replies` are those of the lessons from `first` on, as the decoder has just recorded them.
    fn learn(&mut self, first: usize, replies: &[Reply]) -> Result<(), Failure> {
        let mut weights = Vec::new();
        for (lesson, now) in self.lessons[first..].iter().zip(replies) {
            let sampled = &lesson.reply.log_probabilities;
            weights.push(self.loss.weights(lesson.advantage, &now.log_probabilities, sampled, &lesson.reference));
        }
        let Learner { adapter, gradient, .. } = self.learner;
        self.context.decoder.backward(adapter, replies, &weights, gradient).map_err(stopped)
    }

    fn follow_and_learn(&mut self, first: usize) -> Result<(), Failure> {
        let lessons = &self.lessons[first..];
        let sampling = self.sampling(lessons.iter().map(|lesson| &lesson.prompt));
        let sizes: Vec<_> = pairs(lessons).into_iter().map(|(prompt, reply)| (prompt, reply.len())).collect();
        for batch in batches(&sizes, sampling.most_recorded) {
            let pairs = pairs(&self.lessons[first..][batch.clone()]);
            let replies =
                self.context.decoder.follow(Some(&self.learner.adapter), &pairs, sampling).map_err(stopped)?;
            self.learn(first + batch.start, &replies)?;
        }
        Ok(())
    }
}
