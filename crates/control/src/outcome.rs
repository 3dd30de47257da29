use std::path::{Path, PathBuf};

use rlsmith_base::Error;
use rlsmith_engine::{Direction, Merit, store};
use rlsmith_learn::Config;
use rlsmith_search::statistics::Estimate;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::behaviour::Behaviour;
use crate::detail::{Trial, config_of};
use crate::schedule::Change;
use crate::standing::{Lead, Standing};

/// What a run found. It serialises to the object that `--json` prints.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Outcome {
    /// The run's folder, which [`Policy::load`](rlsmith_policy::Policy::load) takes.
    pub run: PathBuf,
    pub algorithm: String,
    /// The winner's value for every setting.
    pub config: Map<String, Value>,
    pub trials: usize,
    /// For a search, every step of the environment; for one training, its training steps.
    pub env_steps: u64,
    pub wall_secs: f64,
    /// The policy's score on seeds that played no part in choosing it.
    pub test: Estimate,
    /// The score of random play on those seeds.
    pub random: Estimate,
    /// Whether the policy is clearly better than random play.
    pub learned: bool,
    /// Whether the winner's validation score was still climbing when its training ended.
    pub still_rising: bool,
    /// The validation score of the winner's settings on each training seed that they were given.
    pub seed_scores: Vec<f64>,
    pub warnings: Vec<String>,
    #[doc(hidden)]
    #[serde(flatten)]
    pub details: Details,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Details {
    pub env: String,
    /// "return", `info.KEY` or an aggregate.
    pub metric: String,
    #[serde(flatten)]
    pub standing: Standing,
    /// A result of the first release has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub behaviour: Option<Behaviour>,
    /// Whether the test could neither show a gain over random play nor rule one out.
    #[serde(default)]
    pub too_few_episodes: bool,
    /// Those of the warnings that take away from the verdict.
    #[serde(default)]
    pub reservations: Vec<String>,
    pub failed_trials: usize,
    pub best_trial: usize,
    /// How long the policy had trained when it was taken.
    pub train_steps: u64,
    /// Collection and updates alone, for one training.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub train_secs: Option<f64>,
    /// From PBT: `config` holds the first settings, and these took over from them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub schedule: Vec<Change>,
    /// From SEARL: the settings that the policy's member had evolved.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub evolved: Map<String, Value>,
    /// Whether the policy draws its actions.
    pub samples: bool,
    /// The command that trains the winner's settings again, if the environment has a name to give it.
    pub retrain: Option<String>,
    /// Trials whose formula paid more and more while the score did not follow.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub farmed_trials: Vec<usize>,
    /// What was spent on a language model that designed the reward.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub llm_tokens: Option<u64>,
    /// For a policy of experts, the whole of it as text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rules: Option<String>,
    /// In a competitive game, who played the other sides in the test: "random play" or "your controller".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub opponent: Option<String>,
}

impl Details {
    pub fn lead(&self) -> Option<Lead> {
        self.standing.lead(!self.reservations.is_empty())
    }
}

/// The settings of a run's best few trials, its winner first.
pub fn best_configs(folder: &Path) -> Result<Vec<Config>, Error> {
    let mut trials: Vec<Trial> = store::read_trials(folder)?;
    let winner = store::read_result::<Outcome>(folder)?.map(|outcome| outcome.details.best_trial);
    trials.retain(|trial| trial.best.is_some());
    let merit = |trial: &Trial| Merit::of(Direction::Maximise, trial.best);
    trials.sort_by(|a, b| merit(b).total_cmp(&merit(a)));
    trials.sort_by_key(|trial| Some(trial.id) != winner);
    let mut configs: Vec<Config> = Vec::new();
    for trial in trials {
        let config = config_of(&trial.candidate).map_err(Error::Input)?;
        if !configs.contains(&config) {
            configs.push(config);
        }
        if configs.len() == 3 {
            break;
        }
    }
    if configs.is_empty() {
        let folder = folder.display();
        return Err(Error::Input(format!(
            "{folder} has no finished trial to start from; resume it, or leave out --from"
        )));
    }
    Ok(configs)
}
