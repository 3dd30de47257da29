//! The configurations that a search starts from. `benchmarks/portfolio.py` derives the lists in portfolio.json.

mod traits;

use rlsmith_learn::Algorithm;
use serde::Deserialize;
use serde_json::{Map, Value, json};

pub(crate) use self::traits::open_domain;
use crate::sizing::Sizing;
use crate::spec::EnvSpec;

/// Each list has the best first.
#[derive(Deserialize)]
struct Portfolio {
    /// For environments whose steps are cheap.
    time_is_scarce: Vec<Start>,
    steps_are_scarce: Vec<Start>,
}

#[derive(Deserialize)]
struct Portfolios {
    discrete: Portfolio,
    continuous: Portfolio,
}

#[derive(Clone, Default, Deserialize)]
pub(crate) struct Start {
    pub algorithm: Algorithm,
    pub settings: Map<String, Value>,
}

impl Start {
    fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.settings.insert(name.into(), value.into());
        self
    }
}

fn portfolios() -> Portfolios {
    serde_json::from_str(include_str!("../portfolio.json")).expect("a test reads the portfolio")
}

fn clock_span(sizing: &Sizing) -> u64 {
    sizing.check.episode_steps.1.clamp(1, 1_000_000)
}

fn real_actions(sizing: &Sizing) -> usize {
    let action = &sizing.check.spaces.action;
    action.flat_len() - action.choice_counts().len()
}

/// Those of the derived list that suit the spaces.
fn listed(sizing: &Sizing) -> Vec<Start> {
    let own = if real_actions(sizing) == 0 { portfolios().discrete } else { portfolios().continuous };
    let mut starts = if sizing.steps_are_scarce() { own.steps_are_scarce } else { own.time_is_scarce };
    starts.retain(|start| start.algorithm.suits(&sizing.check.spaces).is_ok());
    starts
}

/// The derived list, with the starts that the environment's own traits call for.
pub(crate) fn starts(sizing: &Sizing, env: &EnvSpec) -> Vec<Start> {
    let check = &sizing.check;
    let mut starts = listed(sizing);
    let insert = |starts: &mut Vec<Start>, place: usize, start| starts.insert(place.min(starts.len()), start);
    // The one start that suits every space, and that changes nothing of what the agent sees or when it acts.
    let plain = Start::default();
    let is_table = |start: &Start| start.algorithm.setting("net_arch").is_none();
    let after_table = starts.iter().take_while(|start| is_table(start)).count();
    let place = if sizing.steps_are_scarce() { usize::MAX } else { after_table };
    insert(&mut starts, place, plain.clone());
    if plain.algorithm.setting("scale_wide_actions").is_some_and(|setting| setting.matters(&check.spaces)) {
        insert(&mut starts, 1, plain.with("scale_wide_actions", false));
    }
    // Noisy training must stay further inside a limit than the policy needs to, so some starts explore quietly.
    let reals = real_actions(sizing) as f64;
    if reals > 0.0 && !env.limits.is_empty() {
        let quiet = json!([
            {"algorithm": "sac", "settings": {"n_steps": 3, "learning_rate": 0.002, "target_entropy": -3.0 * reals}},
            {"algorithm": "ppo", "settings": {"learning_rate": 0.002, "log_std_init": -1.5}},
        ]);
        for start in serde_json::from_value::<Vec<Start>>(quiet).unwrap_or_default() {
            insert(&mut starts, 2, start);
        }
    }
    // A reward that only comes at the end may need a clock too, which random play cannot show.
    if check.timing_matters || check.fixed_length().is_some_and(|length| length > 1) {
        let clocked = starts[after_table].clone().with("clock", clock_span(sizing));
        insert(&mut starts, if check.timing_matters { after_table + 1 } else { usize::MAX }, clocked);
    }
    traits::adapted(starts, after_table, sizing, env)
}

#[cfg(test)]
mod tests {
    use rlsmith_learn::Config;

    use super::*;

    #[test]
    fn every_entry_is_a_valid_configuration() {
        let all = portfolios();
        for starts in
            [all.discrete, all.continuous].into_iter().flat_map(|own| [own.time_is_scarce, own.steps_are_scarce])
        {
            assert!(starts.len() >= 4);
            for start in starts.iter() {
                _ = Config::new(start.algorithm).with(&start.settings).unwrap();
            }
        }
    }
}
