use proptest::prelude::*;
use proptest::test_runner::{Config as Cases, RngSeed};
use rlsmith_base::config::{decode, parse_table};
use serde_json::json;

use super::*;

const ZOO: &str = r#"
# Tuned by a café owner
Base-v0: &base
  policy: 'MlpPolicy'
  n_timesteps: !!float 1e5
  learning_rate: 1e-3
  gamma: .98
  normalize: "dict(norm_reward=False)"
  n_envs: 4

Task-v1:
  <<: *base
  n_envs: 16
  clip_range: lin_0.2
  use_sde: True
  ent_coef: !!float 1e-2
  verbose: 1
  env_kwargs: {g: 9.8}
  policy_kwargs: "dict(log_std_init=-2, ortho_init=False,
                       activation_fn=nn.ReLU,
                       net_arch=[dict(pi=[32], vf=[256, 256])])"
"#;

fn read(text: &str, extension: &str, algorithm: &str) -> Result<Recipe, String> {
    recipe(parse_table(text, extension)?, None, Some(Algorithm::parse(algorithm)?), "tasks.py:Task-v1")
}

fn assert_has(recipe: &Recipe, expected: Value) {
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(&recipe.config.values()[name], value, "{name}");
    }
}

#[test]
fn a_zoo_entry_is_read_with_its_anchors_and_stable_baselines_defaults() {
    let recipe = read(ZOO, "yml", "ppo").unwrap();
    assert_eq!((recipe.steps, &recipe.env_args["g"]), (Some(100_000), &json!(9.8)));
    assert!(recipe.warnings[0].contains("`verbose`"));
    assert_has(
        &recipe,
        json!({
            "learning_rate": 0.001, "gamma": 0.98, "n_envs": 16, "clip_range": "lin_0.2", "use_sde": true, "ent_coef": 0.01,
            "norm_obs": true, "norm_reward": false, "log_std_init": -2.0, "ortho_init": false, "activation_fn": "relu",
            "net_arch": [32], "critic_net_arch": [256, 256], "n_steps": 2048, "batch_size": 64, "n_epochs": 10,
        }),
    );
}

#[test]
fn ornstein_uhlenbeck_noise_and_updates_per_episode_carry_over() {
    let text = "default:\n  noise_type: ornstein-uhlenbeck\n  noise_std: 0.5\n  train_freq: [1, \"episode\"]\n  gradient_steps: -1\n";
    // The process settles at a deviation of 0.5 * sqrt(0.01) / sqrt(1 - 0.9985²).
    let expected = json!({"noise_std": 0.9132, "noise_correlation": 0.9985, "train_freq_unit": "episode", "net_arch": [400, 300], "norm_obs": false});
    assert_has(&read(text, "yaml", "td3").unwrap(), expected);
}

#[test]
fn every_key_that_cannot_be_honoured_is_named() {
    let text = "Task-v1:\n  policy: CnnPolicy\n  env_wrapper: a.B\n  gama: 0.9\n  policy_kwargs: dict(n_critics=5, optimizer_class=RMSprop)\n  normalize: exec('x')\n";
    let message = read(text, "yml", "sac").unwrap_err();
    for named in [
        "policy:",
        "env_wrapper:",
        "did you mean `gamma`",
        "policy_kwargs.n_critics",
        "policy_kwargs.optimizer_class",
        "normalize:",
    ] {
        assert!(message.contains(named), "{named} is missing from {message}");
    }
    assert!(read("Task-v2:\n  gamma: 1\n", "yml", "sac").unwrap_err().contains("did you mean `Task-v2`"));
}

#[test]
fn our_own_files_keep_our_defaults() {
    for (text, extension) in [
        ("gamma = 0.9\nsteps = \"5k\"", "toml"),
        (r#"{"gamma": 0.9, "steps": 5e3}"#, "json"),
        ("gamma: 0.9\nsteps: 5000", "yml"),
    ] {
        let recipe = read(text, extension, "dqn").unwrap();
        assert_eq!((Value::from(recipe.config.changes()), recipe.steps), (json!({"gamma": 0.9}), Some(5000)));
    }
}

#[test]
fn files_from_other_editors_read_the_same() {
    let windows = ZOO.replace('\n', "\r\n");
    let utf16: Vec<u8> = format!("\u{feff}{windows}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1: Vec<u8> = ZOO.chars().map(|c| c as u8).collect();
    for bytes in [format!("\u{feff}{windows}").into_bytes(), utf16, latin1] {
        assert_eq!(read(&decode(&bytes), "yml", "ppo"), read(ZOO, "yml", "ppo"));
    }
}

#[test]
fn an_explosion_of_aliases_is_refused() {
    let levels = (1..40).map(|level| format!("l{level}: &l{level} [*l{0}, *l{0}, *l{0}]\n", level - 1));
    assert!(read(&format!("l0: &l0 [1]\n{}", levels.collect::<String>()), "yml", "ppo").is_err());
}

proptest! {
    #![proptest_config(Cases { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Cases::default() })]

    #[test]
    fn a_mangled_file_gives_a_message_or_usable_settings(at in any::<prop::sample::Index>(), cut in 0..8usize, typed in "[ -~\n]{0,4}") {
        let mut bytes = ZOO.as_bytes().to_vec();
        let at = at.index(bytes.len());
        bytes.splice(at..bytes.len().min(at + cut), typed.bytes());
        match read(&decode(&bytes), "yml", "ppo") {
            Ok(recipe) => prop_assert!((0.0..=1.0).contains(&recipe.config.settings().gamma)),
            Err(message) => prop_assert!(message.len() > 10),
        }
    }
}
