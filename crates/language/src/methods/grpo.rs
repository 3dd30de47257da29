//! Learning from groups of samples: GRPO with its variants, and rejection sampling.
//!
//! The gradient comes from the very activations that made the samples. Replies are followed a second time only where
//! those were too many to keep or were never made, for a KL term, and in further epochs.

use rlsmith_base::Failure;
use rlsmith_nn::Rng;
use rlsmith_transformer::{Decoder, Reply, Sampling, batches};

use super::demonstrations::nudged;
use super::loss::{Loss, Variant, is_mixed};
use super::{Learner, Samples, credit, noise, second_attempts};
use crate::checker::values;
use crate::context::{Attempt, Context, start_of, stopped, unusable};
use crate::data::Row;
use crate::dialogue::{Episode, MOST_TOKENS, Player, Start};
use crate::workspace::Workspace;

/// DAPO draws new prompts for groups that teach nothing, this often in all.
const DAPO_ROUNDS: usize = 3;

/// A reply that is learned from.
struct Lesson {
    prompt: Vec<u32>,
    reply: Reply,
    /// One for each token.
    advantages: Vec<f32>,
    episode_tokens: usize,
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
        let rows = step.learner.draw_rows(&workspace.data, wanted - step.seen.mixed_groups as usize, &mut step.rng);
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

fn sampler<'a>(learner: &'a Learner, workspace: &'a Workspace, most_recorded: usize) -> Player<'a> {
    let player = learner.player(workspace);
    let temperature = learner.config.number("temperature") as f32;
    Player { sampling: Sampling { temperature, most_recorded, ..player.sampling }, ..player }
}

/// Where there are `credits` for its steps, a token's advantage is the mean of its step's and the whole episode's.
fn lessons_of(episode: &Episode, advantage: f64, credits: &[f64], player: &Player) -> Vec<Lesson> {
    let steps = if credits.is_empty() { Vec::new() } else { credit::steps_of(episode, player) };
    let lesson = |(at, turn): (usize, &crate::dialogue::Turn)| {
        let credit = |token: usize| credits.get(steps.get(at)?[token]);
        let of_token = |token| credit(token).map_or(advantage, |credit| (advantage + credit) / 2.0) as f32;
        Lesson {
            prompt: turn.prompt.clone(),
            reply: turn.reply.clone(),
            advantages: (0..turn.reply.tokens.len()).map(of_token).collect(),
            episode_tokens: episode.own_tokens(),
            reference: Vec::new(),
        }
    };
    episode.turns.iter().enumerate().map(lesson).collect()
}

impl Step<'_, '_> {
    fn sampling<'p>(&self, prompts: impl Iterator<Item = &'p Vec<u32>>) -> Sampling {
        let workspace = self.context.workspace;
        sampler(self.learner, workspace, workspace.most_recorded(prompts.map(Vec::len).max().unwrap_or(0))).sampling
    }

    /// Samples a group for each row, and adds to the gradient.
    fn sample(&mut self, rows: &[&Row]) -> Result<(), Failure> {
        let workspace = self.context.workspace;
        let prompts = workspace.prompts(&self.learner.template, rows).map_err(unusable)?;
        let size = self.learner.config.whole("group_size");
        let mut most_recorded = self.sampling(prompts.iter()).most_recorded;
        let expected = size * self.learner.state.longest_reply;
        let items: Vec<(&[u32], usize)> = prompts.iter().map(|prompt| (&prompt[..], expected)).collect();
        let mut limit = most_recorded;
        if prompts.iter().any(|prompt| prompt.len() + expected > limit) {
            // Not even one group can be recorded, so the batch may as well be large.
            limit = limit.max(MOST_TOKENS);
            most_recorded = 0;
        }
        for batch in batches(&items, limit) {
            let repeated: Vec<&Row> = rows[batch.clone()].iter().flat_map(|&row| vec![row; size]).collect();
            let player = sampler(self.learner, workspace, most_recorded);
            // Rejection sampling can learn from a call that was begun for the model. A policy gradient cannot.
            let is_nudged = |at: usize| self.loss.variant == Variant::Rejection && at % 2 == 1;
            let start = |(at, &row)| if is_nudged(at) { nudged(row, &player, &mut self.rng) } else { start_of(row) };
            let starts: Vec<Start> = repeated.iter().enumerate().map(start).collect();
            let attempts = self.context.attempt(&player, &repeated, &starts, Some(&mut self.rng))?;
            let first = self.lessons.len();
            for (row, group) in batch.zip(attempts.chunks(size)) {
                let lengths = group
                    .iter()
                    .flat_map(|own| own.episode.turns.last())
                    .map(|last| last.prompt.len() + last.reply.tokens.len());
                self.longest_reply =
                    self.longest_reply.max(lengths.max().unwrap_or(0).saturating_sub(prompts[row].len()));
                self.judge(rows[row], group)?;
            }
            self.add_references(first)?;
            let replies: Vec<Reply> = self.lessons[first..].iter().map(|lesson| lesson.reply.clone()).collect();
            // Rollouts and second attempts begin anew, and record nothing.
            if self.context.decoder().records() && replies.iter().all(|reply| !reply.log_probabilities.is_empty()) {
                self.learn(first, &replies)?;
            } else {
                self.follow_and_learn(first)?;
            }
        }
        Ok(())
    }

    /// Keeps the replies of one group that there is something to learn from. Those without a score take no part.
    fn judge(&mut self, row: &Row, group: &[Attempt]) -> Result<(), Failure> {
        let Self { learner, context, loss, rng, seen, .. } = self;
        let workspace = context.workspace;
        let group: Vec<&Attempt> = group.iter().filter(|attempt| attempt.grade.score.is_some()).collect();
        let rewards = values(group.iter().map(|attempt| &attempt.grade));
        let source = workspace.data.sources.iter().position(|rows| rows.binary_search(&row.index).is_ok());
        learner.state.practice.note(row.index, source, &rewards);

        let player = sampler(learner, workspace, 0);
        let credits = if learner.config.is("step_rewards", "checker") {
            credit::by_checker(&group, loss)
        } else if learner.config.is("step_rewards", "rollouts") && is_mixed(&rewards) {
            credit::by_rollouts(row, &group, loss, &player, context, rng)?
        } else {
            vec![Vec::new(); group.len()]
        };
        let lengths: Vec<usize> = group.iter().map(|attempt| attempt.episode.tokens().len()).collect();
        let trust = noise::reliability(&rewards, workspace.noise);
        let mut lessons = Vec::new();
        for ((attempt, advantage), credits) in group.iter().zip(loss.advantages(&rewards, &lengths)).zip(&credits) {
            lessons.extend(lessons_of(&attempt.episode, trust * advantage, credits, &player));
        }
        let most = learner.config.whole("second_attempts");
        let (better, tried) = second_attempts::better_than(&group, row, most, &player, context, rng)?;
        // It weighs as much as a group's only passing reply would.
        let alone: Vec<f64> = (0..group.len().max(2)).map(|at| f64::from(at == 0)).collect();
        let advantage = loss.advantages(&alone, &vec![0; alone.len()])[0];
        lessons.extend(better.iter().flat_map(|episode| lessons_of(episode, advantage, &[], &player)));

        let teaches = |lesson: &Lesson| lesson.advantages.iter().any(|&advantage| advantage != 0.0);
        seen.replies += (group.len() + tried) as u64;
        // Second attempts count as replies, but must not move the mean reward.
        seen.reward_sum += rewards.iter().sum::<f64>() * (1.0 + tried as f64 / group.len().max(1) as f64);
        seen.groups += 1;
        seen.mixed_groups += u64::from(lessons.iter().any(teaches));
        self.lessons.extend(lessons.into_iter().filter(|lesson| teaches(lesson) || self.loss.kl_coef > 0.0));
        Ok(())
    }

    fn add_references(&mut self, first: usize) -> Result<(), Failure> {
        if self.loss.kl_coef == 0.0 {
            return Ok(());
        }
        let Context { workspace, monitor, .. } = *self.context;
        let is_stopped = || monitor.is_stopped();
        // A decoder of its own, since the other still holds the samples' activations.
        let mut decoder = Decoder::new(workspace.speaker.model(), &workspace.speaker.chat().end_tokens, &is_stopped);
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
            let Lesson { reply, advantages, episode_tokens, reference, .. } = lesson;
            let sampled = if reply.log_probabilities.is_empty() { now } else { reply };
            let [now, sampled] = [now, sampled].map(|reply| &reply.log_probabilities);
            weights.push(self.loss.weights(advantages, *episode_tokens, now, sampled, reference));
        }
        let Learner { adapter, gradient, .. } = self.learner;
        self.context.decoder().backward(adapter, replies, &weights, gradient).map_err(stopped)
    }

    fn follow_and_learn(&mut self, first: usize) -> Result<(), Failure> {
        let lessons = &self.lessons[first..];
        let sampling = self.sampling(lessons.iter().map(|lesson| &lesson.prompt));
        let sizes: Vec<_> = pairs(lessons).into_iter().map(|(prompt, reply)| (prompt, reply.len())).collect();
        for batch in batches(&sizes, sampling.most_recorded) {
            let pairs = pairs(&self.lessons[first..][batch.clone()]);
            let replies =
                self.context.decoder().follow(Some(&self.learner.adapter), &pairs, sampling).map_err(stopped)?;
            self.learn(first + batch.start, &replies)?;
        }
        Ok(())
    }
}
