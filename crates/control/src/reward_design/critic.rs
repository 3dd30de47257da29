//! Tries a formula on recorded transitions before any training is spent on it.

use rlsmith_env::formula::Formula;
use rlsmith_env::{Frame, Names, Spaces};
use rlsmith_search::statistics::{deviation, mean};

use crate::jobs::Trace;

pub(crate) struct Critic {
    pub names: Names,
    pub spaces: Spaces,
    /// Of random play.
    pub traces: Vec<Trace>,
    pub random_score: f64,
}

/// One number of the state, as random play saw it.
pub(super) struct Survey {
    /// As a formula writes it.
    pub name: String,
    pub is_info: bool,
    /// Whether it took no more than two values.
    pub is_flag: bool,
    /// Whether it took several values before the end. A terminal state has no potential, so only then has it one.
    pub moves: bool,
    pub low: f64,
    pub high: f64,
    pub mean: f64,
    pub deviation: f64,
}

impl Critic {
    /// What the formula pays on each recorded step, or what is wrong with it.
    pub fn rewards(&self, text: &str) -> Result<Vec<f64>, String> {
        let compiled = Formula::parse(text).and_then(|formula| formula.compile(&self.names, &self.spaces, 1));
        let mut program = compiled.map_err(|mistake| mistake.to_string())?;
        let mut frame = Frame::new(&self.spaces, 1);
        let mut rewards = Vec::new();
        for trace in &self.traces {
            frame.observations = trace.observations[0].clone();
            frame.infos = trace.infos[0].clone();
            for (step, action) in trace.actions.iter().enumerate() {
                program.remember(&frame);
                frame.observations.clone_from(&trace.observations[step + 1]);
                frame.infos.clone_from(&trace.infos[step + 1]);
                let is_last = step + 1 == trace.actions.len();
                frame.rewards[0] = trace.rewards[step];
                frame.terminated[0] = is_last && trace.terminated;
                program.truncated[0] = is_last && !trace.terminated;
                program.is_first[0] = step == 0;
                program.discounts[0] = if frame.terminated[0] { 0.0 } else { 0.99 };
                program.run(&frame, action);
                program.check(0).map_err(|fault| format!("on a recorded step, {fault}"))?;
                rewards.push(program.rewards[0]);
            }
        }
        Ok(rewards)
    }

    /// A designed formula must also tell random steps apart in a way that the environment's reward does not.
    pub fn review(&self, text: &str) -> Result<(), String> {
        let rewards = self.rewards(text)?;
        if rewards.iter().all(|reward| *reward == rewards[0]) {
            return Err(format!(
                "it paid {} on every recorded step, so it gives no guidance; add a term that depends on the state",
                rewards[0]
            ));
        }
        if rewards.iter().eq(self.traces.iter().flat_map(|trace| &trace.rewards)) {
            Err("it paid exactly the environment's own reward on every recorded step; add a term for progress".into())
        } else {
            Ok(())
        }
    }

    /// The observation's numbers, and then the entries of info.
    pub(super) fn survey(&self) -> Vec<Survey> {
        let len = self.spaces.observation.flat_len();
        let survey = |index: usize| {
            let of = |trace: &Trace| -> Vec<f64> {
                let rows = if index < len { &trace.observations } else { &trace.infos };
                let values = rows[1..].iter().map(|row| row[if index < len { index } else { index - len }]);
                values.map(|value| if value.is_nan() { 0.0 } else { value }).collect()
            };
            let values: Vec<f64> = self.traces.iter().flat_map(of).collect();
            let mut before_the_end =
                self.traces.iter().flat_map(|trace| of(trace).into_iter().rev().skip(usize::from(trace.terminated)));
            let moves = before_the_end.next().is_some_and(|first| before_the_end.any(|value| value != first));
            let name = match self.names.info.get(index.wrapping_sub(len)) {
                Some(key) => format!("info.{key}"),
                None => self.names.observation.get(index).cloned().unwrap_or(format!("obs[{index}]")),
            };
            let (low, high) =
                values.iter().fold((f64::MAX, f64::MIN), |(low, high), &value| (low.min(value), high.max(value)));
            let is_flag = values.iter().all(|&value| value == low || value == high);
            Survey {
                name,
                is_info: index >= len,
                is_flag,
                moves,
                low,
                high,
                mean: mean(&values),
                deviation: deviation(&values),
            }
        };
        (0..len + self.names.info.len()).map(survey).collect()
    }
}
