//! Entries of rl-baselines3-zoo's hyperparameter files, translated into our settings.

use rlsmith_base::{did_you_mean, literal};
use rlsmith_learn::{Algorithm, Config, setting_names};
use serde_json::{Map, Value, json};

use super::{Recipe, count};

const OWN_KEYS: [&str; 7] =
    ["n_timesteps", "policy", "policy_kwargs", "normalize", "env_kwargs", "noise_type", "noise_std"];
/// These change nothing that is learned.
const WITHOUT_EFFECT: [&str; 7] =
    ["verbose", "device", "tensorboard_log", "optimize_memory_usage", "stats_window_size", "monitor_kwargs", "seed"];
/// Stable-Baselines3's Ornstein-Uhlenbeck process keeps 1 - 0.15 * 0.01 of its value, and adds a tenth of sigma.
const OU_CORRELATION: f64 = 0.9985;

/// Stable-Baselines3's defaults, where ours differ.
fn defaults(algorithm: Algorithm) -> Value {
    match algorithm.name() {
        "ppo" => json!({
            "learning_rate": 3e-4, "n_envs": 1, "n_steps": 2048, "batch_size": 64, "n_epochs": 10, "log_std_init": 0.0,
            "sde_sample_freq": -1,
        }),
        "dqn" => json!({
            "learning_rate": 1e-4, "buffer_size": 1_000_000, "learning_starts": 100, "batch_size": 32, "n_steps": 1,
            "target_update_interval": 10_000, "exploration_fraction": 0.1, "double_q": false,
        }),
        "sac" => json!({
            "learning_rate": 3e-4, "learning_starts": 100, "batch_size": 256, "tau": 0.005, "ent_coef": "auto",
            "net_arch": [256, 256], "sde_sample_freq": -1,
        }),
        "td3" => {
            json!({"learning_starts": 100, "batch_size": 256, "tau": 0.005, "net_arch": [400, 300], "noise_std": 0.0})
        }
        _ => json!({}),
    }
}

/// Whether this is one entry, pasted without the environment's id above it.
pub(super) fn is_entry(table: &Map<String, Value>) -> bool {
    // Our own `policy` setting has other values than Stable-Baselines3's classes.
    let is_ours = |key: &str, value: &Value| key == "policy" && !class_name(value).ends_with("Policy");
    table.iter().any(|(key, value)| OWN_KEYS[..6].contains(&key.as_str()) && !is_ours(key, value))
}

/// The recipe in the file's entry for `env`, or else in its `default` entry.
pub(super) fn recipe_for(algorithm: Algorithm, mut file: Map<String, Value>, env: &str) -> Result<Recipe, String> {
    let id = env.rsplit(':').next().unwrap_or(env);
    let own = file.remove(env).or_else(|| file.remove(id));
    let lack = format!("no entry for `{id}`{}", did_you_mean(id, file.keys().map(String::as_str)));
    let warning = own.is_none().then(|| format!("the settings' file has {lack}, so its `default` entry is used"));
    let mut recipe = match own.or_else(|| file.remove("default")) {
        Some(Value::Object(entry)) => recipe(algorithm, entry)?,
        Some(_) => return Err(format!("the entry for `{id}` holds no settings; indent them below it")),
        None => return Err(format!("it has {lack}; add one, or one named `default`")),
    };
    recipe.warnings.extend(warning);
    Ok(recipe)
}

struct Translation {
    recipe: Recipe,
    /// Keys that cannot be honoured, each with its reason.
    refused: Vec<String>,
}

pub(super) fn recipe(algorithm: Algorithm, mut entry: Map<String, Value>) -> Result<Recipe, String> {
    let mut config = Config::new(algorithm).with(&mapping(&defaults(algorithm))?)?;
    ["norm_obs", "norm_reward"].into_iter().try_for_each(|name| config.set(name, &false.into()))?;
    let mut translation = Translation {
        recipe: Recipe { config, steps: None, schedule: vec![], env_args: Map::new(), warnings: vec![] },
        refused: vec![],
    };
    if entry.contains_key("noise_std") && !entry.contains_key("noise_type") {
        entry.shift_remove("noise_std");
        translation
            .recipe
            .warnings
            .push("`noise_std` is ignored, as in the zoo, since there is no `noise_type`".into());
    }
    for (key, value) in &entry {
        let result = translation.key(key, value, &entry);
        translation.note(key, result);
    }
    if translation.refused.is_empty() {
        Ok(translation.recipe)
    } else {
        Err(format!("these keys cannot be honoured; change or remove them:\n  {}", translation.refused.join("\n  ")))
    }
}

/// A mapping, or text that holds a Python one.
fn mapping(value: &Value) -> Result<Map<String, Value>, String> {
    match value.as_str().map(|text| literal::parse(text, true)).transpose()?.as_ref().unwrap_or(value) {
        Value::Object(map) => Ok(map.clone()),
        Value::Null => Ok(Map::new()),
        other => Err(format!("{other} is not a mapping")),
    }
}

/// The last part of a dotted name, such as `torch.nn.ReLU`.
fn class_name(value: &Value) -> &str {
    value.as_str().and_then(|name| name.rsplit('.').next()).unwrap_or_default()
}

fn is_nothing(value: &Value) -> bool {
    value.is_null() || value == "None" || value.as_array().is_some_and(Vec::is_empty)
}

impl Translation {
    fn note(&mut self, key: &str, result: Result<(), String>) {
        self.refused.extend(result.err().map(|reason| format!("{key}: {reason}")));
    }

    fn set(&mut self, name: &str, value: &Value) -> Result<(), String> {
        self.recipe.config.set(name, value)
    }

    fn key(&mut self, key: &str, value: &Value, entry: &Map<String, Value>) -> Result<(), String> {
        match key {
            "n_timesteps" => self.recipe.steps = Some(count(value, key)?),
            "policy" if ["MlpPolicy", "MultiInputPolicy"].contains(&class_name(value)) => {}
            "policy" => {
                return Err(format!("{value} is not available; networks here are MlpPolicy or MultiInputPolicy"));
            }
            "policy_kwargs" => {
                for (inner, value) in mapping(value)? {
                    let result = self.policy_key(&inner, &value);
                    self.note(&format!("{key}.{inner}"), result);
                }
            }
            "normalize" => self.normalise(value)?,
            "env_kwargs" => self.recipe.env_args = mapping(value)?,
            "noise_type" => self.noise(value, entry.get("noise_std").ok_or("it needs `noise_std`")?)?,
            "noise_std" => {}
            "train_freq" if value.is_array() => match value.as_array().map(Vec::as_slice) {
                Some([frequency, unit]) => self.set(key, frequency).and_then(|()| self.set("train_freq_unit", unit))?,
                _ => return Err("write a number, or [N, \"episode\"]".into()),
            },
            "clip_range_vf" if value.as_f64().is_some_and(|range| range < 0.0) => self.set(key, &Value::Null)?,
            // The zoo takes any word before the underscore to mean a linear fall.
            "learning_rate" | "clip_range" | "clip_range_vf" => {
                match value.as_str().and_then(|text| text.split_once('_')) {
                    Some((word, start)) if word.starts_with(char::is_alphabetic) => {
                        self.set(key, &format!("lin_{start}").into())?
                    }
                    _ => self.set(key, value)?,
                }
            }
            "use_sde_at_warmup" | "use_sde" if value == false => {}
            "env_wrapper"
            | "vec_env_wrapper"
            | "callback"
            | "replay_buffer_class"
            | "replay_buffer_kwargs"
            | "action_noise"
                if is_nothing(value) => {}
            "env_wrapper" | "vec_env_wrapper" => {
                return Err("wrap the environment in a factory of your own, and train on FILE:FACTORY".into());
            }
            _ if WITHOUT_EFFECT.contains(&key) => {
                self.recipe.warnings.push(format!("`{key}` is ignored; it has no meaning here"))
            }
            _ if setting_names().contains(&key) => self.set(key, value)?,
            _ => {
                return Err(format!(
                    "rlsmith has nothing like it{}",
                    did_you_mean(key, setting_names().into_iter().chain(OWN_KEYS))
                ));
            }
        }
        Ok(())
    }

    fn policy_key(&mut self, key: &str, value: &Value) -> Result<(), String> {
        match key {
            "net_arch" => self.architecture(value),
            "activation_fn" => self.set(key, &class_name(value).into()),
            "log_std_init" | "ortho_init" => self.set(key, value),
            "n_critics" if value == 2 => Ok(()),
            "optimizer_class" if class_name(value) == "Adam" => Ok(()),
            "share_features_extractor" | "normalize_images" => Ok(()),
            "use_expln" | "squash_output" | "use_sde" if value == false => Ok(()),
            _ => Err(format!("rlsmith has nothing like {value} for it")),
        }
    }

    /// A list, or separate lists for actor and critic. Older files wrap those in a list.
    fn architecture(&mut self, value: &Value) -> Result<(), String> {
        match value.as_array().map(Vec::as_slice) {
            Some([separate @ Value::Object(_)]) => self.architecture(separate),
            Some([.., Value::Object(_)]) => Err("actor and critic cannot share layers".into()),
            Some(_) => self.set("net_arch", value),
            None => {
                // As in Stable-Baselines3, a network that is not mentioned has no hidden layer.
                ["net_arch", "critic_net_arch"].into_iter().try_for_each(|name| self.set(name, &json!([])))?;
                mapping(value)?.iter().try_for_each(|(network, widths)| match network.as_str() {
                    "pi" => self.set("net_arch", widths),
                    "vf" | "qf" => self.set("critic_net_arch", widths),
                    other => Err(format!("`{other}` is not pi, vf or qf")),
                })
            }
        }
    }

    fn normalise(&mut self, value: &Value) -> Result<(), String> {
        if ["norm_obs", "norm_reward"].into_iter().try_for_each(|name| self.set(name, value)).is_ok() {
            return Ok(());
        }
        let options = mapping(value)?;
        self.normalise(&true.into())?;
        options.iter().try_for_each(|(option, value)| match option.as_str() {
            "norm_obs" | "norm_reward" => self.set(option, value),
            "clip_obs" | "clip_reward" if value.as_f64() == Some(10.0) => Ok(()),
            _ => Err(format!("`{option}` cannot be set")),
        })
    }

    fn noise(&mut self, kind: &Value, sigma: &Value) -> Result<(), String> {
        self.set("noise_std", sigma)?;
        match kind.as_str().map(str::trim) {
            Some("normal") => Ok(()),
            Some("ornstein-uhlenbeck") => {
                let deviation = f64::from(self.recipe.config.values()["noise_std"].as_f64().unwrap_or_default() as f32)
                    * 0.1
                    / (1.0 - OU_CORRELATION.powi(2)).sqrt();
                self.set("noise_std", &((deviation * 1e4).round() / 1e4).into())?;
                self.set("noise_correlation", &OU_CORRELATION.into())
            }
            _ => Err(format!("{kind} is not normal or ornstein-uhlenbeck")),
        }
    }
}
