//! Improves the prompt alone: by solved examples, and by editing them and the instructions from failures.
//!
//! As in GEPA (Agrawal et al., 2025), every candidate that is best on some row stays, and is edited in its turn. As in
//! PromptFlow, an edit changes one section, and the kinds that have paid are chosen more often. Candidates are compared
//! on training rows, so validation stays clear of their luck.

mod edits;
mod examples;
mod rewriter;

use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use rlsmith_base::{Cause, Failure, mix, weighted_index};
use rlsmith_nn::Rng;
use rlsmith_search::statistics::mean;
use rlsmith_transformer::Adapter;
use serde::{Deserialize, Serialize};

use self::edits::{Edit, Prompt};
pub(crate) use self::examples::find_examples;
use self::rewriter::Rewriter;
use super::{Config, Samples, Trainee, greedy};
use crate::adapted::{Adapted, Stage};
use crate::checker::values;
use crate::context::{Attempt, Context, unusable};
use crate::data::Row;
use crate::tensor_file;
use crate::workspace::Workspace;

const KIND: &str = "rlsmith_prompt_checkpoint";
const VECTORS: [&str; 4] = ["adapter", "rewriter", "first_moment", "second_moment"];
/// Candidates are compared on this many rows at first, and on twice as many whenever one passes them all.
const FIRST_ROWS: usize = 24;
const MOST_ROWS: usize = 192;
const MOST_CANDIDATES: usize = 8;
/// The rows on which a parent's failures are sought.
const PROBED_ROWS: usize = 6;

#[derive(Clone, Serialize, Deserialize)]
struct Candidate {
    prompt: Prompt,
    scores: Vec<f64>,
}

#[derive(Clone, Serialize, Deserialize)]
struct State {
    start: Adapted,
    /// Of the adapter that the trial began with.
    rank: Option<usize>,
    /// Where rows have system messages of their own, only what is added to those can be edited.
    adds_to_system: bool,
    steps: u64,
    /// The best first.
    pool: Vec<Candidate>,
    /// For each kind of edit, how often it was tried and how often it gained.
    record: [(u32, u32); Edit::ALL.len()],
    is_done: bool,
    rewriter_steps: u64,
}

pub(crate) struct Rewriting {
    config: Config,
    seed: u64,
    state: State,
    /// The training rows in this trial's order. The first half compares candidates, and the rest is learned from.
    order: Vec<usize>,
    most_row_tokens: Option<f64>,
    rewriter: Rewriter,
}

impl Candidate {
    /// A shorter prompt wins a tie.
    fn is_as_good_as(&self, other: &Self) -> bool {
        self.scores.iter().zip(&other.scores).all(|(own, other)| own >= other)
            && (self.scores != other.scores || self.prompt.bytes() <= other.prompt.bytes())
    }
}

/// Takes it in unless another is as good on every row, and drops those that it is as good as.
fn admit(pool: &mut Vec<Candidate>, new: Candidate) {
    if !pool.iter().any(|own| own.is_as_good_as(&new)) {
        pool.retain(|own| !new.is_as_good_as(own));
        pool.push(new);
        pool.sort_by(|a, b| mean(&b.scores).total_cmp(&mean(&a.scores)).then(a.prompt.bytes().cmp(&b.prompt.bytes())));
        pool.truncate(MOST_CANDIDATES);
    }
}

/// For each candidate, the rows on which none is better. A row that several share counts for less, and one that all
/// share for nothing.
fn rows_won(pool: &[Candidate]) -> Vec<f64> {
    let mut won = vec![1e-9; pool.len()];
    for row in 0..pool[0].scores.len() {
        let best = pool.iter().map(|own| own.scores[row]).fold(f64::MIN, f64::max);
        let winners: Vec<usize> = (0..pool.len()).filter(|&at| pool[at].scores[row] == best).collect();
        for &at in winners.iter().filter(|_| winners.len() < pool.len()) {
            won[at] += 1.0 / winners.len() as f64;
        }
    }
    won
}

impl Rewriting {
    pub fn new(config: Config, seed: u64, start: Adapted, most_row_tokens: Option<f64>, workspace: &Workspace) -> Self {
        let data = &workspace.data;
        let mut order: Vec<usize> =
            (0..data.training.len()).filter(|&at| !data.is_voted || data.training[at].answer.is_some()).collect();
        order.shuffle(&mut Rng::seed_from_u64(seed));
        let state = State {
            rank: start.adapter.as_ref().map(|adapter| adapter.rank),
            adds_to_system: data.training.iter().any(|row| row.messages[0].role == "system"),
            start,
            steps: 0,
            pool: Vec::new(),
            record: Default::default(),
            is_done: order.len() < 2,
            rewriter_steps: 0,
        };
        Self { rewriter: Rewriter::new(config.is("rewriting", "grpo")), config, seed, state, order, most_row_tokens }
    }

    pub fn verify(bytes: &[u8]) -> Result<(), String> {
        tensor_file::read::<State, 4>(KIND, bytes, VECTORS).map(drop)
    }

    pub fn from_bytes(
        bytes: &[u8],
        config: Config,
        seed: u64,
        most: Option<f64>,
        workspace: &Workspace,
    ) -> Result<Self, Failure> {
        let refuse = |problem| Failure::new(Cause::Settings, format!("the checkpoint cannot be used: {problem}"));
        let (mut state, [values, rewriter @ ..]) =
            tensor_file::read::<State, 4>(KIND, bytes, VECTORS).map_err(refuse)?;
        state.start.adapter = state.rank.map(|rank| Adapter { rank, values });
        state.start.verify_for(&workspace.speaker).map_err(unusable)?;
        let mut own = Self::new(config, seed, state.start.clone(), most, workspace);
        own.rewriter.restore(rewriter, state.rewriter_steps);
        Ok(Self { state, ..own })
    }

    fn with(&self, prompt: &Prompt) -> Adapted {
        let mut adapted = self.state.start.clone();
        prompt.put_in(&mut adapted.framing, self.state.adds_to_system);
        adapted
    }

    fn rows<'a>(&self, places: std::ops::Range<usize>, context: &Context<'a>) -> Vec<&'a Row> {
        self.order[places].iter().map(|&at| &context.workspace.data.training[at]).collect()
    }

    fn attempts(
        &self,
        prompt: &Prompt,
        rows: &[&Row],
        context: &mut Context,
        seen: &mut Samples,
    ) -> Result<Vec<Attempt>, Failure> {
        let (workspace, adapted) = (context.workspace, self.with(prompt));
        let template = workspace.speaker.template(&adapted.framing).map_err(unusable)?;
        seen.replies += rows.len() as u64;
        greedy(&workspace.player(&adapted, &template), rows, context)
    }

    fn scores(
        &self,
        prompt: &Prompt,
        places: std::ops::Range<usize>,
        context: &mut Context,
        seen: &mut Samples,
    ) -> Result<Vec<f64>, Failure> {
        let attempts = self.attempts(prompt, &self.rows(places, context), context, seen)?;
        Ok(values(attempts.iter().map(|attempt| &attempt.grade)))
    }

    /// Its mean gain on the rows that it got to, and all its scores unless it fell behind on the way or is too long.
    fn race(
        &self,
        child: &Prompt,
        parent: &Candidate,
        context: &mut Context,
        seen: &mut Samples,
    ) -> Result<(f64, Option<Vec<f64>>), Failure> {
        let workspace = context.workspace;
        if !examples::fits(&self.with(child), &workspace.data.training[0], context)? {
            return Ok((0.0, None));
        }
        let (all, used) = (parent.scores.len(), workspace.ledger.used());
        let mut scores = Vec::new();
        for end in [all.div_ceil(3), (2 * all).div_ceil(3), all] {
            scores.extend(self.scores(child, scores.len()..end, context, seen)?);
            if self.most_row_tokens.is_some_and(|most| (workspace.ledger.used() - used) as f64 > most * end as f64) {
                return Ok((0.0, None));
            }
            let gain = mean(&scores) - mean(&parent.scores[..end]);
            // Where no row passes yet, a child that passes none of the first is no better.
            if end < all && (gain < 0.0 || scores.iter().all(|&score| score == 0.0)) {
                return Ok((gain, None));
            }
        }
        Ok((mean(&scores) - mean(&parent.scores), Some(scores)))
    }

    /// Scores the start, or gives a candidate that passes every row more rows.
    fn widen(&self, state: &mut State, context: &mut Context, seen: &mut Samples) -> Result<(), Failure> {
        let most = MOST_ROWS.min(self.order.len() / 2);
        if state.pool.is_empty() {
            state
                .pool
                .push(Candidate { prompt: Prompt::of(&state.start.framing, state.adds_to_system), scores: Vec::new() });
        }
        while !state.is_done && state.pool[0].scores.iter().all(|&score| score == 1.0) {
            state.pool.truncate(1);
            let best = &mut state.pool[0];
            let known = best.scores.len();
            state.is_done = known == most;
            best.scores.extend(self.scores(
                &best.prompt,
                known..(2 * known).max(FIRST_ROWS).min(most),
                context,
                seen,
            )?);
        }
        Ok(())
    }

    /// Some prompts that are made from `parent`, and none if the edit finds nothing to go on.
    fn children(
        &mut self,
        edit: Edit,
        parent: &Prompt,
        state: &State,
        context: &mut Context,
        seen: &mut Samples,
        rng: &mut Rng,
    ) -> Result<Vec<Prompt>, Failure> {
        let mut rows = self.rows(self.order.len() / 2..self.order.len(), context);
        rows.shuffle(rng);
        rows.retain(|row| parent.examples.iter().all(|own| own.prompt != row.request()));
        let mut failures = Vec::new();
        if edit.needs_failures() {
            rows.truncate(PROBED_ROWS);
            let attempts = self.attempts(parent, &rows, context, seen)?;
            let best = context.checker.checks.highest.unwrap_or(1.0).max(1.0);
            failures.extend(
                rows.iter().copied().zip(attempts).filter(|own| own.1.grade.score.is_some_and(|score| score < best)),
            );
            rows = failures.iter().map(|own| own.0).collect();
        }
        if rows.is_empty() && edit != Edit::Shorten && edit != Edit::Merge {
            return Ok(Vec::new());
        }
        let mut draw = |count: usize, rng: &mut Rng| {
            examples::draw(&rows, count, &self.with(parent), context, seen, rng, &|| false)
        };
        Ok(match edit {
            Edit::NewExamples => vec![Prompt { examples: draw(self.config.whole("examples"), rng)?, ..parent.clone() }],
            Edit::AddExample | Edit::SwapExample => {
                vec![parent.with_examples(draw(1, rng)?, edit == Edit::SwapExample, rng)]
            }
            Edit::Shorten => vec![parent.shortened(rng)],
            Edit::Merge => state.pool.choose(rng).map(|other| parent.merged(&other.prompt, rng)).into_iter().collect(),
            Edit::AddSection | Edit::RewriteSection => {
                let section = (edit == Edit::RewriteSection).then(|| rng.random_range(0..parent.sections.len()));
                let texts = self.rewriter.write(&rewriter::question(parent, section, &failures), context, rng)?;
                texts.iter().map(|text| parent.with_section(section, text)).collect()
            }
        })
    }
}

impl Trainee for Rewriting {
    fn step(&mut self, context: &mut Context, seen: &mut Samples) -> Result<(), Failure> {
        let mut state = self.state.clone();
        let rng = &mut Rng::seed_from_u64(mix(self.seed, state.steps));
        self.widen(&mut state, context, seen)?;
        if !state.is_done {
            let parent = state.pool[weighted_index(rows_won(&state.pool).into_iter(), rng.random())].clone();
            let edit =
                Edit::choose(&state.record, &parent.prompt, self.config.whole("examples"), state.pool.len(), rng);
            let mut gains = Vec::new();
            for prompt in self.children(edit, &parent.prompt, &state, context, seen, rng)? {
                let is_new = state.pool.iter().all(|own| own.prompt != prompt) && prompt != parent.prompt;
                let (gain, scores) = if is_new { self.race(&prompt, &parent, context, seen)? } else { (0.0, None) };
                gains.push(gain);
                if let Some(scores) = scores {
                    admit(&mut state.pool, Candidate { prompt, scores });
                }
            }
            let (tried, gained) = &mut state.record[edit as usize];
            *tried += 1;
            *gained += u32::from(gains.iter().any(|&gain| gain > 0.0));
            self.rewriter.learn(&gains, context)?;
        }
        state.steps += 1;
        state.rewriter_steps = self.rewriter.steps();
        self.state = state;
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.state.is_done
    }

    fn steps(&self) -> u64 {
        self.state.steps
    }

    fn adapted(&self) -> Adapted {
        let mut adapted =
            self.state.pool.first().map_or_else(|| self.state.start.clone(), |best| self.with(&best.prompt));
        let algorithm = self.config.method.name().into();
        adapted.stages.push(Stage { algorithm, config: self.config.values.clone(), updates: self.state.steps });
        adapted
    }

    fn to_bytes(&self) -> Vec<u8> {
        let adapter = self.state.start.adapter.as_ref().map_or(&[][..], |adapter| &adapter.values);
        let [values, first, second] = self.rewriter.vectors();
        tensor_file::write(KIND, &self.state, VECTORS, [adapter, values, first, second])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn candidates_that_win_on_different_rows_all_stay() {
        let mut pool = Vec::new();
        for (text, scores) in
            [("a", [1, 0, 0, 1]), ("bb", [1, 1, 0, 1]), ("c", [0, 0, 1, 1]), ("d", [0, 1, 0, 1]), ("e", [1, 1, 0, 1])]
        {
            let prompt = Prompt { sections: vec![text.into()], examples: Vec::new() };
            admit(&mut pool, Candidate { prompt, scores: scores.map(f64::from).into() });
        }
        assert_eq!(pool.iter().map(|own| own.prompt.sections.concat()).collect::<Vec<_>>(), ["e", "c"]);
        assert_eq!(rows_won(&pool).iter().map(|won| won.round()).collect::<Vec<_>>(), [2.0, 1.0]);
    }
}
