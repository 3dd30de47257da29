use std::path::PathBuf;

use clap::{Args, Parser, ValueEnum};
use rlsmith::internal::Extras;
use rlsmith::internal::base::config::read_table;
use rlsmith::internal::base::text::{parse_assignment, parse_count, parse_secs};
use rlsmith::internal::control::{ArgumentRange, EnvSpec, Strategy};
use rlsmith::internal::logs::LogsSpec;
use serde_json::{Map, Value};

const ENV_HELP: &str = "A Gymnasium id, a .toml task file for a simulator, an FMU or a language model, a shared library, or FILE_OR_MODULE:NAME for a class, factory or registered id in your own code";

const CLUSTER_HELP: &str =
    "Run trials on the Dask scheduler at this address, such as tcp://10.0.0.1:8786; this needs the `cluster` extra";

/// Automated reinforcement learning: from a simulator or a language task, and a budget, to a tested policy or model.
#[derive(Parser)]
#[command(name = "rlsmith", version, after_help = "Start with: rlsmith fit Pendulum-v1 --budget 30s")]
#[expect(clippy::large_enum_variant, reason = "a process has one")]
pub enum Command {
    /// Search for the best policy or model within a budget, and test it on unseen seeds or rows
    Fit(Fit),
    /// Train one configuration
    Train(Train),
    /// Search the settings of your own trainer, in any language, and confirm the best on unseen seeds
    Tune(Tune),
    /// Look for problems in an environment or a language task, or compare two environments
    Check(Check),
    /// Score a saved policy on fresh episodes, or a model on its test rows
    Eval(Eval),
    /// Search ranges of the environment's arguments for where a policy or a controller does worst
    Stress(Stress),
    /// Fit the environment's arguments to logs of the plant
    Calibrate(Calibrate),
    /// Have a language model propose variations for a task's curriculum, and keep those that can be learned
    Variations(Variations),
    /// Go on with an interrupted run, or extend a finished one
    Resume(Resume),
    /// Write a run's report and its trials as CSV, also while it is going on
    Report(Report),
    /// Write a policy as ONNX or C, or a language model as PEFT, a merged model or GGUF, which need no rlsmith
    Export(Export),
    /// Print rlsmith_env.h, the interface for a simulator in C or C++
    Header,
    /// List the settings, with their defaults and search ranges
    Settings {
        /// Only this algorithm's
        #[arg(long)]
        algo: Option<String>,
    },
}

impl Command {
    /// An environment in this process may print or stop at a breakpoint, which a live display would garble.
    pub fn may_animate(&self) -> bool {
        match self {
            Self::Fit(Fit { common, .. })
            | Self::Train(Train { common, .. })
            | Self::Check(Check { common, .. })
            | Self::Stress(Stress { common, .. })
            | Self::Calibrate(Calibrate { common, .. })
            | Self::Variations(Variations { common, .. })
            | Self::Eval(Eval { common, .. }) => common.jobs != Some(0),
            Self::Resume(resume) => resume.jobs != Some(0),
            Self::Tune(_) | Self::Export(_) => true,
            _ => false,
        }
    }
}

#[derive(Args)]
#[command(allow_negative_numbers = true)]
pub struct Fit {
    #[arg(help = ENV_HELP, required_unless_present = "logs", default_value = "", hide_default_value = true)]
    pub env: String,
    /// Wall time for the whole command, such as 30s, 5m or 2h. The first limit reached ends the run [default: 5m]
    #[arg(long, value_name = "TIME", value_parser = parse_secs)]
    pub budget: Option<f64>,
    /// Steps of the environment in all, evaluation included, such as 200k
    #[arg(long, value_name = "N", value_parser = parse_count)]
    pub env_steps: Option<u64>,
    /// The number of trials
    #[arg(long, value_name = "N", value_parser = parse_count)]
    pub trials: Option<u64>,
    /// Train every trial for this many steps [default: as the learning curves suggest]
    #[arg(long, value_name = "N", value_parser = parse_count)]
    pub trial_steps: Option<u64>,
    /// Stop once a policy validates at this score
    #[arg(long, value_name = "SCORE")]
    pub target: Option<f64>,
    /// The algorithms to choose from: ppo, dqn, pqn, sac, tqc, td3, ars, cmaes, tabular; from logs alone bc, iql, td3bc; for a language task prompt, sft, grpo, rft [default: those that suit and are likely to pay]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub algo: Vec<String>,
    /// How to search
    #[arg(long, value_enum, default_value = "race")]
    pub strategy: StrategyName,
    /// The number of members for pbt and searl [default: 8]
    #[arg(long, value_name = "N", value_parser = parse_count)]
    pub population: Option<u64>,
    /// Search ranges in place of the usual ones, as TOML, YAML or JSON
    #[arg(long, value_name = "FILE")]
    pub space: Option<PathBuf>,
    /// Start from an earlier run's best settings
    #[arg(long, value_name = "RUN")]
    pub from: Option<PathBuf>,
    /// Leave every setting at its default or --set value
    #[arg(long)]
    pub no_tune: bool,
    /// Design the training reward too: by a search that needs nothing else, or with a language model
    #[arg(long, value_name = "HOW", value_parser = ["search", "llm"], help_heading = "Reward")]
    pub design_reward: Option<String>,
    #[command(flatten)]
    pub llm: LlmOptions,
    /// Your own words for the language model, such as what the last policy did wrong
    #[arg(long, value_name = "TEXT", help_heading = "Reward")]
    pub feedback: Vec<String>,
    #[command(flatten)]
    pub run: Run,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum StrategyName {
    /// A portfolio, then settings that a model favours, then a race of the finalists on more seeds
    Race,
    /// Settings drawn uniformly
    Random,
    /// Population-based training, which finds a schedule of settings
    Pbt,
    /// An off-policy population that shares its experience, for costly simulators
    Searl,
}

impl From<StrategyName> for Strategy {
    fn from(name: StrategyName) -> Self {
        match name {
            StrategyName::Race => Self::Race,
            StrategyName::Random => Self::Random,
            StrategyName::Pbt => Self::Pbt,
            StrategyName::Searl => Self::Searl,
        }
    }
}

#[derive(Args)]
pub struct Train {
    #[arg(help = ENV_HELP)]
    pub env: String,
    /// ppo, dqn, pqn, sac, tqc, td3, ars, cmaes or tabular [default: as --config says, or else ppo]; for a language task prompt, sft, rft or grpo, the default
    #[arg(long, value_name = "NAME")]
    pub algo: Option<String>,
    /// Steps to train for [default: as --config says, or else 100k]; for a language task, updates [default: 100]
    #[arg(long, value_name = "N", value_parser = parse_count)]
    pub steps: Option<u64>,
    /// Settings from TOML, JSON or YAML, from an rl-baselines3-zoo file, or from a run's folder
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    #[command(flatten)]
    pub run: Run,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct Tune {
    /// A TOML file with the command and the settings or files to search
    pub study: PathBuf,
    /// Wall time for the whole command, such as 30s, 5m or 2h [default: as the study says, or else 5m]
    #[arg(long, value_name = "TIME", value_parser = parse_secs)]
    pub budget: Option<f64>,
    /// The number of trials in the search [default: as the study says]
    #[arg(long, value_name = "N", value_parser = parse_count)]
    pub trials: Option<u64>,
    /// Trials at once [default: one on each core]
    #[arg(long, value_name = "N")]
    pub jobs: Option<usize>,
    /// The seed that all others follow from
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    #[command(flatten)]
    pub place: Place,
    #[command(flatten)]
    pub llm: LlmOptions,
    /// Print the result as one JSON object
    #[arg(long)]
    pub json: bool,
}

/// The model that designs rewards, rewrites prompts, writes rows or variations, or edits code.
#[derive(Args)]
pub struct LlmOptions {
    /// An OpenAI-compatible server, such as http://127.0.0.1:8080/v1. Its key is read from RLSMITH_LLM_KEY or OPENAI_API_KEY
    #[arg(long, value_name = "URL", help_heading = "Language model")]
    llm_url: Option<String>,
    /// The model that the server is asked for; without a server, a hub id or a folder to run here
    #[arg(long, value_name = "NAME", help_heading = "Language model")]
    llm_model: Option<String>,
    /// How long to wait for each reply [default: 120s]
    #[arg(long, value_name = "TIME", value_parser = parse_secs, help_heading = "Language model")]
    llm_timeout: Option<f64>,
    /// The most tokens that the run's requests and replies may add up to, such as 200k
    #[arg(long, value_name = "N", value_parser = parse_count, help_heading = "Language model")]
    llm_tokens: Option<u64>,
}

impl LlmOptions {
    pub fn read(&self) -> rlsmith::internal::chat::Llm {
        rlsmith::internal::chat::Llm {
            url: self.llm_url.clone().unwrap_or_default(),
            model: self.llm_model.clone().unwrap_or_default(),
            timeout_secs: self.llm_timeout,
            commit: None,
            tokens: self.llm_tokens,
        }
    }
}

/// Where a run is done and kept.
#[derive(Args)]
pub struct Place {
    /// The run's folder, which must be new or empty [default: a new one under runs/]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    #[arg(long, value_name = "ADDRESS", help = CLUSTER_HELP)]
    pub cluster: Option<String>,
    #[command(flatten)]
    pub extras: ExtraOptions,
}

#[derive(Args)]
pub struct Check {
    #[arg(help = ENV_HELP)]
    pub env: String,
    /// The original that ENV is a port of. --env-arg applies to ENV only
    #[arg(long, value_name = "ENV")]
    pub against: Option<String>,
    /// With --against, the time for training the policy that both are scored with
    #[arg(long, value_name = "TIME", value_parser = parse_secs, default_value = "10s")]
    pub budget: f64,
    /// For a language task, a reply of your own for the checker to score on the first row. It may be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub reply: Vec<String>,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct Eval {
    /// A run's folder, or a policy file. Without one, the baseline is scored alone
    #[arg(required_unless_present = "env")]
    pub run: Option<PathBuf>,
    /// The environment to play in [default: the run's own, with its test arguments]
    #[arg(long)]
    pub env: Option<String>,
    /// How many episodes to play [default: 100, or 3 if they are shown]
    #[arg(long, value_name = "N", value_parser = parse_count)]
    pub episodes: Option<u64>,
    /// Show the episodes live, if the environment can render
    #[arg(long, conflicts_with = "video")]
    pub render: bool,
    /// Record the episodes as .mp4, .webm or .gif; this needs the package's `video` extra
    #[arg(long, value_name = "FILE")]
    pub video: Option<PathBuf>,
    /// Write every step of the episodes to a .npz or .csv file
    #[arg(long, value_name = "FILE")]
    pub record: Option<PathBuf>,
    /// Add noise to each number that the policy sees, as a share of that number's usual spread, such as 0.1
    #[arg(long, value_name = "SHARE", default_value_t = 0.0, allow_negative_numbers = true)]
    pub observation_noise: f64,
    /// Make every action arrive this many steps late
    #[arg(long, value_name = "STEPS", default_value_t = 0)]
    pub action_delay: usize,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct Stress {
    /// A run's folder, or a policy file. Without one, the baseline is stressed alone
    #[arg(required_unless_present = "env")]
    pub run: Option<PathBuf>,
    /// The environment to play in [default: the run's own, with its test arguments]
    #[arg(long)]
    pub env: Option<String>,
    /// Wall time for the whole command [default: 1m]
    #[arg(long, value_name = "TIME", value_parser = parse_secs)]
    pub budget: Option<f64>,
    /// Where to write the page [default: stress.html, in the run's folder if there is one]
    #[arg(long, value_name = "FILE")]
    pub out: Option<PathBuf>,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct Calibrate {
    #[arg(help = ENV_HELP)]
    pub env: String,
    /// Wall time for the whole command [default: 1m]
    #[arg(long, value_name = "TIME", value_parser = parse_secs)]
    pub budget: Option<f64>,
    /// Where to write the page [default: calibration.html]
    #[arg(long, value_name = "FILE")]
    pub out: Option<PathBuf>,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct Variations {
    /// A task file with a goal and at least one variation
    pub task: String,
    /// How many are wanted
    #[arg(long, value_name = "N", default_value_t = 4)]
    pub count: usize,
    /// Wall time for the whole command
    #[arg(long, value_name = "TIME", value_parser = parse_secs, default_value = "5m")]
    pub budget: f64,
    /// The folder for the variations, the model's replies and the trainings. Given again, the command goes on from those
    #[arg(long, value_name = "FOLDER", default_value = "variations")]
    pub out: PathBuf,
    #[command(flatten)]
    pub llm: LlmOptions,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct Resume {
    /// The run's folder
    pub run: PathBuf,
    /// Time for the run from now on [default: what was left of its limits]
    #[arg(long, value_name = "TIME", value_parser = parse_secs)]
    pub budget: Option<f64>,
    /// Go on even though the environment's file has changed
    #[arg(long)]
    pub force: bool,
    #[arg(long, value_name = "ADDRESS", help = CLUSTER_HELP)]
    pub cluster: Option<String>,
    /// More words for the language model that designs the reward
    #[arg(long, value_name = "TEXT")]
    pub feedback: Vec<String>,
    /// A new cap on the whole run's tokens [default: as before]
    #[arg(long, value_name = "N", value_parser = parse_count)]
    pub llm_tokens: Option<u64>,
    /// Trials at once [default: as before]
    #[arg(long, value_name = "N")]
    pub jobs: Option<usize>,
    /// Print the result as one JSON object
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Report {
    /// The run's folder
    pub run: PathBuf,
    /// Where to write the page, with the CSV beside it [default: report.html and trials.csv in the run's folder]
    #[arg(long, value_name = "FILE")]
    pub out: Option<PathBuf>,
    #[command(flatten)]
    pub extras: ExtraOptions,
    /// Print the result as one JSON object
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct ExtraOptions {
    /// Write TensorBoard logs into the run's folder
    #[arg(long)]
    tensorboard: bool,
    /// The owner's own fields for the Reward Report, as TOML, YAML or JSON
    #[arg(long, value_name = "FILE")]
    pub about: Option<PathBuf>,
}

impl ExtraOptions {
    pub fn read(&self) -> Result<Extras, rlsmith::Error> {
        let about = self.about.as_deref().map(read_table).transpose()?.unwrap_or_default();
        Ok(Extras { tensorboard: self.tensorboard, about })
    }
}

#[derive(Args)]
pub struct Export {
    /// A run's folder, or a policy file
    pub run: PathBuf,
    #[arg(long, value_enum)]
    pub format: FormatName,
    /// The file or folder to write. Only an earlier export is ever replaced
    #[arg(long, value_name = "PATH")]
    pub out: PathBuf,
    /// Print the result as one JSON object
    #[arg(long)]
    pub json: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum FormatName {
    /// A policy as an ONNX model
    Onnx,
    /// A policy as one C99 header
    C,
    /// A language model's adapter, as a folder for PEFT
    Peft,
    /// A whole language model, as a folder for transformers
    Merged,
    /// A whole language model, as one file for llama.cpp
    Gguf,
}

/// For commands that write a run.
#[derive(Args)]
pub struct Run {
    /// Fix a setting, as in gamma=0.98 or 'net_arch=[64,64]'; `rlsmith settings` lists them
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_assignment)]
    set: Vec<(String, Value)>,
    /// Train on this formula, as in 'reward + potential(abs(obs[1]))'; the score stays the environment's
    #[arg(long, value_name = "FORMULA", allow_hyphen_values = true, help_heading = "Reward")]
    reward: Option<String>,
    /// How training picks among a task file's variations [default: `fit` searches, and `train` uses none]
    #[arg(long, value_name = "HOW", value_parser = ["none", "learnability", "replay"])]
    curriculum: Option<String>,
    #[command(flatten)]
    pub place: Place,
}

impl Run {
    /// The settings that were fixed, by `--set` or by a flag of their own.
    pub fn settings(&self) -> Map<String, Value> {
        let flags = [("reward", &self.reward), ("curriculum", &self.curriculum)];
        let flags = flags.into_iter().filter_map(|(name, value)| Some((name.into(), value.clone()?.into())));
        self.set.iter().cloned().chain(flags).collect()
    }
}

#[derive(Args)]
pub struct Common {
    /// Workers; 0 runs the environment in this process, for breakpoints and prints [default: all cores]
    #[arg(long, value_name = "N")]
    pub jobs: Option<usize>,
    /// The seed that all others follow from
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    /// Print the result as one JSON object
    #[arg(long)]
    pub json: bool,
    #[command(flatten, next_help_heading = "Environment")]
    pub env_options: EnvOptions,
}

#[derive(Args)]
pub struct EnvOptions {
    /// An argument for the environment's constructor
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_assignment)]
    env_arg: Vec<(String, Value)>,
    /// An argument that differs in validation and test, such as held-out data
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_assignment)]
    validation_arg: Vec<(String, Value)>,
    /// An argument that differs in the test alone
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_assignment)]
    test_arg: Vec<(String, Value)>,
    /// Score episodes by an entry's last value (info.KEY) or an aggregate such as -sum(info.cost), not by their return
    #[arg(long, value_name = "METRIC", allow_hyphen_values = true)]
    metric: Option<String>,
    /// Your controller, to compare with and learn from: a run, or FILE_OR_MODULE:NAME; `none` drops a stored one
    #[arg(long, value_name = "WHO")]
    baseline: Option<String>,
    /// A bound on the mean over episodes, as in 'sum(info.cost) <= 25'; these replace a task file's or run's
    #[arg(long, value_name = "LIMIT", allow_hyphen_values = true)]
    limit: Vec<String>,
    /// Logged episodes: a .npz, .csv or .parquet file, or a Minari folder
    #[arg(long, value_name = "FILE")]
    pub logs: Option<PathBuf>,
    /// The range of an argument for the constructor, as in mass=0.5:2, or links=2:6:int
    #[arg(long, value_name = "NAME=LOW:HIGH", value_parser = ArgumentRange::parse)]
    pub vary: Vec<ArgumentRange>,
    /// The most instances alive at once, over all workers
    #[arg(long, value_name = "N", value_parser = parse_count)]
    max_envs: Option<u64>,
    /// Cut episodes off at this length
    #[arg(long, value_name = "N", value_parser = parse_count)]
    max_episode_steps: Option<u64>,
    /// Restart a worker whose step or reset takes longer than this [default: 60s], or a checker [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = parse_secs)]
    pub step_timeout: Option<f64>,
    /// Use Gymnasium's own classic-control task, not the built-in port
    #[arg(long)]
    no_native: bool,
}

impl EnvOptions {
    /// Those that mean something only for a simulator, each with whether it was given.
    pub fn of_simulators(&self) -> [(&'static str, bool); 11] {
        [
            ("--baseline", self.baseline.is_some()),
            ("--limit", !self.limit.is_empty()),
            ("--logs", self.logs.is_some()),
            ("--vary", !self.vary.is_empty()),
            ("--env-arg", !self.env_arg.is_empty()),
            ("--validation-arg", !self.validation_arg.is_empty()),
            ("--test-arg", !self.test_arg.is_empty()),
            ("--metric", self.metric.is_some()),
            ("--max-envs", self.max_envs.is_some()),
            ("--max-episode-steps", self.max_episode_steps.is_some()),
            ("--no-native", self.no_native),
        ]
    }

    /// `env` with the options that were given laid over it.
    pub fn over(&self, mut env: EnvSpec) -> EnvSpec {
        env.args.extend(self.env_arg.clone());
        for (argument, _) in &self.env_arg {
            env.task.pin(argument);
        }
        for range in &self.vary {
            env.task.add_range(range.clone());
        }
        if let Some(file) = &self.logs {
            env.logs = Some(LogsSpec::at(file, env.logs));
        }
        env.validation_args.extend(self.validation_arg.clone());
        env.test_args.extend(self.test_arg.clone());
        EnvSpec {
            who: self.baseline.clone(),
            limits: if self.limit.is_empty() { env.limits } else { self.limit.clone() },
            metric: self.metric.clone().or(env.metric),
            max_envs: self.max_envs.map(|most| most as usize).or(env.max_envs),
            max_episode_steps: self.max_episode_steps.or(env.max_episode_steps),
            step_timeout_secs: self.step_timeout.or(env.step_timeout_secs),
            no_native: self.no_native || env.no_native,
            ..env
        }
    }

    /// For a policy's evaluation, where --env-arg must win over the run's held-out arguments too.
    pub fn over_test(&self, env: EnvSpec) -> EnvSpec {
        let mut env = self.over(env);
        env.test_args.extend([&self.env_arg, &self.validation_arg, &self.test_arg].into_iter().flatten().cloned());
        env
    }
}
