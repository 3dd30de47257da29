//! What a job works with: it has the model attempt rows, and has the attempts graded.

use std::sync::mpsc;

use rlsmith_base::{Cause, Error, Failure};
use rlsmith_engine::Monitor;
use rlsmith_nn::Rng;
use rlsmith_transformer::{Decoder, Reply, Stopped};

use crate::checker::{Checker, Grade, Sample};
use crate::data::{Row, commonest};
use crate::dialogue::{Episode, Player, Start, Table, World};
use crate::workspace::Workspace;

/// A pseudo-label needs this many votes, and this share of its group's.
const FEWEST_VOTES: f64 = 2.0;
const LEAST_VOTE_SHARE: f64 = 0.3;

pub struct Context<'a> {
    pub workspace: &'a Workspace,
    pub decoder: Option<Decoder<'a>>,
    pub checker: &'a mut Checker,
    pub world: &'a mut World,
    pub monitor: &'a Monitor,
}

pub struct Attempt {
    pub episode: Episode,
    pub grade: Grade,
}

pub fn stopped(_: Stopped) -> Failure {
    Failure::new(Cause::Stopped, "stopped")
}

pub fn unusable(error: Error) -> Failure {
    Failure::new(Cause::Settings, error)
}

pub fn start_of(row: &Row) -> Start<'_> {
    Start { messages: &row.messages, image: row.image.as_deref(), seed: row.seed, ..Start::default() }
}

pub fn sample_of<'a>(row: &'a Row, episode: &'a Episode) -> Sample<'a> {
    Sample { row, text: episode.text(), tokens: episode.tokens(), earlier: episode.earlier() }
}

/// A game's score is its return, and each turn's step score is the return from there on.
fn grade_of_game(episode: &Episode) -> Grade {
    let steps: Vec<f64> = (0..episode.rewards.len()).map(|turn| episode.rewards[turn..].iter().sum()).collect();
    let total = steps.first().copied().unwrap_or(0.0);
    episode.fault.clone().map_or(Grade { steps, ..Grade::of(total) }, Grade::of_fault)
}

impl<'a> Context<'a> {
    pub fn decoder(&mut self) -> &mut Decoder<'a> {
        self.decoder.as_mut().expect("only a local model is trained")
    }

    pub fn play(&mut self, player: &Player, starts: &[Start], rng: Option<&mut Rng>) -> Result<Vec<Episode>, Failure> {
        let mut table = Table { decoder: self.decoder.as_mut(), world: self.world, monitor: self.monitor, rng };
        player.play(starts, &mut table, &mut |_, _| {})
    }

    /// One attempt for each start, which is graded as one at the row beside it. Without `rng` they are greedy.
    pub fn attempt(
        &mut self,
        player: &Player,
        rows: &[&Row],
        starts: &[Start],
        rng: Option<&mut Rng>,
    ) -> Result<Vec<Attempt>, Failure> {
        let episodes =
            if player.max_turns == 1 && self.checker.runs_beside_generation() && !self.workspace.data.is_voted {
                self.play_beside_checker(player, rows, starts, rng)?
            } else {
                self.play(player, starts, rng)?
            };
        let grades = self.grade(rows, &episodes)?;
        Ok(episodes.into_iter().zip(grades).map(|(episode, grade)| Attempt { episode, grade }).collect())
    }

    /// Each reply goes to the checker as soon as it ends.
    fn play_beside_checker(
        &mut self,
        player: &Player,
        rows: &[&Row],
        starts: &[Start],
        rng: Option<&mut Rng>,
    ) -> Result<Vec<Episode>, Failure> {
        let Self { decoder, checker, world, monitor, .. } = self;
        let monitor = *monitor;
        let (sender, ended) = mpsc::channel::<(usize, String, Vec<u32>)>();
        std::thread::scope(|scope| {
            let checking = scope.spawn(move || {
                while let Ok(first) = ended.recv() {
                    let batch: Vec<_> = std::iter::once(first).chain(ended.try_iter()).collect();
                    let samples = batch.iter().map(|(index, text, tokens)| Sample {
                        row: rows[*index],
                        text,
                        tokens,
                        earlier: &[],
                    });
                    checker.grade_ahead(&samples.collect::<Vec<_>>(), monitor)?;
                }
                Ok(())
            });
            let mut send = move |index, reply: &Reply| {
                _ = sender.send((index, player.speaker.chat().decode(&reply.tokens), reply.tokens.clone()))
            };
            let episodes =
                player.play(starts, &mut Table { decoder: decoder.as_mut(), world, monitor, rng }, &mut send);
            drop(send);
            checking.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(episodes)
        })
    }

    pub fn grade(&mut self, rows: &[&Row], episodes: &[Episode]) -> Result<Vec<Grade>, Failure> {
        if let World::Game(_) = self.world {
            let mut grades: Vec<Grade> = episodes.iter().map(grade_of_game).collect();
            self.checker.checks.settle(&mut grades, |index| rows[index].place.clone());
            return Ok(grades);
        }
        let is_voted = |row: &Row| self.workspace.data.is_voted && row.references("answer").is_empty();
        let mut voted: Vec<Option<Row>> = Vec::new();
        for group in rows.chunk_by(|a, b| a.index == b.index) {
            let row =
                is_voted(group[0]).then(|| self.vote(group[0], &episodes[voted.len()..][..group.len()])).flatten();
            voted.extend(std::iter::repeat_n(row, group.len()));
        }
        let graded: Vec<usize> = (0..rows.len()).filter(|&at| voted[at].is_some() || !is_voted(rows[at])).collect();
        let samples: Vec<Sample> =
            graded.iter().map(|&at| sample_of(voted[at].as_ref().unwrap_or(rows[at]), &episodes[at])).collect();
        let mut grades = vec![Grade::default(); rows.len()];
        for (at, grade) in graded.into_iter().zip(self.checker.grade(&samples, self.monitor)?) {
            grades[at] = grade;
        }
        Ok(grades)
    }

    /// The row with the answer that most of its replies give, if one clearly leads.
    fn vote(&self, row: &Row, episodes: &[Episode]) -> Option<Row> {
        let finished = episodes.iter().filter(|episode| !episode.is_cut_off);
        let readings: Vec<String> = finished.filter_map(|episode| self.checker.reading(row, episode.text())).collect();
        let leaders = commonest(readings.iter().map(String::as_str), 2);
        let (answer, share) = leaders.first().filter(|first| leaders.get(1).is_none_or(|second| second.1 < first.1))?;
        let votes = (share * readings.len() as f64).round();
        let mut row = Row { answer: Some(answer.clone()), ..row.clone() };
        row.columns.insert("answer".into(), answer.as_str().into());
        (votes >= FEWEST_VOTES.max(LEAST_VOTE_SHARE * episodes.len() as f64)).then_some(row)
    }
}
