//! The methods, and their settings, each declared once.

use rlsmith_base::did_you_mean;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use Method::{Dpo, Grpo, Prompt, Rft, Sft};

/// In the order in which a search first tries them, which is the cheapest first.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    /// Solved examples in the prompt, and rewritten instructions.
    Prompt,
    /// Supervised fine-tuning on the answers.
    Sft,
    Grpo,
    /// Rejection-sampling fine-tuning, on the model's own passing samples.
    Rft,
    /// Direct preference optimisation, on pairs of a better and a worse reply.
    Dpo,
}

impl Method {
    pub const ALL: [Self; 5] = [Prompt, Sft, Grpo, Rft, Dpo];

    pub fn name(self) -> &'static str {
        ["prompt", "sft", "grpo", "rft", "dpo"][self as usize]
    }

    pub fn parse(name: &str) -> Result<Self, String> {
        Self::ALL.into_iter().find(|method| name.trim().eq_ignore_ascii_case(method.name())).ok_or_else(|| {
            let names = Self::ALL.map(Self::name);
            format!(
                "`{name}` is not a method for a language task{}; use {}",
                did_you_mean(name, names),
                names.join(", ")
            )
        })
    }
}

pub enum Kind {
    Whole(u64, u64),
    Number(f64, f64),
    Choice(&'static [&'static str]),
}

impl std::fmt::Display for Kind {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Whole(low, high) => write!(out, "a whole number from {low} to {high}"),
            Self::Number(low, high) => write!(out, "a number from {low} to {high}"),
            Self::Choice(names) => write!(out, "one of {}", names.join(", ")),
        }
    }
}

pub struct Setting {
    pub name: &'static str,
    pub help: &'static str,
    pub kind: Kind,
    /// For each method that has it.
    pub defaults: &'static [(Method, &'static str)],
}

pub const VARIANTS: [&str; 5] = ["grpo", "dapo", "dr_grpo", "gspo", "rloo"];

pub const SETTINGS: [Setting; 15] = [
    Setting {
        name: "examples",
        help: "Solved examples that are put before each prompt",
        kind: Kind::Whole(0, 64),
        defaults: &[(Prompt, "4")],
    },
    Setting {
        name: "rewriting",
        help: "Whether instructions and examples are then edited from failures; `grpo` also trains a local rewriter",
        kind: Kind::Choice(&["none", "sections", "grpo"]),
        defaults: &[(Prompt, "none")],
    },
    Setting {
        name: "learning_rate",
        help: "Adam's step size",
        kind: Kind::Number(0.0, 1.0),
        defaults: &[(Sft, "3e-4"), (Grpo, "1e-4"), (Rft, "1e-4"), (Dpo, "1e-4")],
    },
    Setting {
        name: "lora_rank",
        help: "The rank of the adapter on every projection; its alpha is twice that",
        kind: Kind::Whole(1, 128),
        defaults: &[(Sft, "8"), (Grpo, "8"), (Rft, "8"), (Dpo, "8")],
    },
    Setting {
        name: "prompts_per_step",
        help: "Training rows in each update",
        kind: Kind::Whole(1, 1024),
        defaults: &[(Sft, "8"), (Grpo, "4"), (Rft, "4"), (Dpo, "8")],
    },
    Setting {
        name: "group_size",
        help: "Replies that are sampled for each prompt",
        kind: Kind::Whole(2, 256),
        defaults: &[(Grpo, "8"), (Rft, "8")],
    },
    Setting {
        name: "temperature",
        help: "Of the samples in training; scores are always those of greedy replies",
        kind: Kind::Number(0.05, 5.0),
        defaults: &[(Grpo, "1.0"), (Rft, "1.0")],
    },
    Setting {
        name: "variant",
        help: "How rewards become advantages, and how tokens are weighted",
        kind: Kind::Choice(&VARIANTS),
        defaults: &[(Grpo, "grpo")],
    },
    Setting {
        name: "kl_coef",
        help: "The penalty for drifting from the model that the trial began with",
        kind: Kind::Number(0.0, 100.0),
        defaults: &[(Grpo, "0.0")],
    },
    Setting {
        name: "n_epochs",
        help: "Passes over each batch of samples; clipping matters only with more than one",
        kind: Kind::Whole(1, 16),
        defaults: &[(Grpo, "1")],
    },
    Setting {
        name: "curriculum",
        help: "How training is shared among the values of a column `source`",
        kind: Kind::Choice(&["learnability", "none"]),
        defaults: &[(Grpo, "learnability"), (Rft, "learnability")],
    },
    Setting {
        name: "drop_prompts",
        help: "Whether prompts that have taught nothing are passed over in later epochs",
        kind: Kind::Choice(&["limr", "none"]),
        defaults: &[(Grpo, "limr"), (Rft, "limr")],
    },
    Setting {
        name: "step_rewards",
        help: "Where credit for each line or turn comes from, beside the whole reply's score",
        kind: Kind::Choice(&["checker", "rollouts", "none"]),
        defaults: &[(Grpo, "checker")],
    },
    Setting {
        name: "second_attempts",
        help: "Replies that are tried again with the checker's feedback, in a group where none passes",
        kind: Kind::Whole(0, 256),
        defaults: &[(Grpo, "0"), (Rft, "4")],
    },
    Setting {
        name: "beta",
        help: "How closely DPO keeps to the model that the trial began with",
        kind: Kind::Number(0.001, 10.0),
        defaults: &[(Dpo, "0.1")],
    },
];

impl Setting {
    pub(crate) fn named(name: &str) -> Result<&'static Self, String> {
        SETTINGS.iter().find(|setting| setting.name == name).ok_or_else(|| {
            let names = SETTINGS.map(|setting| setting.name);
            format!("a language task has no setting `{name}`{}; use {}", did_you_mean(name, names), names.join(", "))
        })
    }

    pub(crate) fn is_for(&self, method: Method) -> bool {
        self.defaults.iter().any(|default| default.0 == method)
    }

    /// In its usual spelling.
    fn checked(&self, value: &Value) -> Result<Value, String> {
        let text = rlsmith_base::text::plain(value).to_lowercase();
        let number = text.parse::<f64>().unwrap_or(f64::NAN);
        match self.kind {
            Kind::Whole(low, high) if number.fract() == 0.0 && (low as f64..=high as f64).contains(&number) => {
                Ok((number as u64).into())
            }
            Kind::Number(low, high) if (low..=high).contains(&number) => Ok(number.into()),
            Kind::Choice(names) if names.contains(&text.as_str()) => Ok(text.into()),
            _ => Err(format!("`{}` is {value}; use {}", self.name, self.kind)),
        }
    }
}

/// A method with a valid value for each of its settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Config {
    pub method: Method,
    pub values: Map<String, Value>,
}

impl Config {
    /// The defaults, with those of `given` that this method has.
    pub fn new(method: Method, given: &Map<String, Value>) -> Result<Self, String> {
        let mut values = Map::new();
        for setting in &SETTINGS {
            if let Some(&(_, default)) = setting.defaults.iter().find(|default| default.0 == method) {
                values
                    .insert(setting.name.into(), setting.checked(given.get(setting.name).unwrap_or(&default.into()))?);
            }
        }
        Ok(Self { method, values })
    }

    pub(crate) fn number(&self, name: &str) -> f64 {
        self.values.get(name).and_then(Value::as_f64).unwrap_or(0.0)
    }

    pub(crate) fn is(&self, name: &str, choice: &str) -> bool {
        self.values.get(name).is_some_and(|value| value == choice)
    }

    pub(crate) fn whole(&self, name: &str) -> usize {
        self.number(name) as usize
    }

    /// The values that are not the defaults.
    pub fn changes(&self) -> Map<String, Value> {
        let usual = Self::new(self.method, &Map::new()).map(|config| config.values).unwrap_or_default();
        self.values.clone().into_iter().filter(|(name, value)| usual.get(name) != Some(value)).collect()
    }
}
