//! The binary as a user meets it.

mod common;

use common::{json, policy, refusal, rlsmith};
use rlsmith::internal::read_trials;

#[test]
fn one_seed_gives_one_policy_and_eval_scores_it() {
    let folder = tempfile::tempdir().unwrap();
    let train =
        |seed, out| json(folder.path(), &format!("train CartPole-v1 --algo ppo --steps 16k --seed {seed} --out {out}"));
    let (first, _, _) = (train(1, "a"), train(1, "b"), train(2, "c"));
    assert!(
        policy(folder.path(), "a") == policy(folder.path(), "b")
            && policy(folder.path(), "a") != policy(folder.path(), "c")
    );
    assert!(first["env_steps"] == 16_000 && first["learned"] == true);
    let [train_secs, wall_secs] = ["train_secs", "wall_secs"].map(|key| first[key].as_f64().unwrap());
    assert!(0.0 < train_secs && train_secs < wall_secs);

    let score = json(folder.path(), "eval a --episodes 50");
    assert!(
        score["test"]["episodes"] == 50
            && score["test"]["mean"].as_f64() > Some(first["random"]["ci_high"].as_f64().unwrap())
    );
    assert!(refusal(folder.path(), "eval a --env Acrobot-v1").contains("does not fit this environment"));
}

#[cfg(unix)]
#[test]
fn a_library_that_crashes_now_and_then_is_learned_without_python() {
    let (folder, root) = (tempfile::tempdir().unwrap(), concat!(env!("CARGO_MANIFEST_DIR"), "/../.."));
    let mut compiler = std::process::Command::new("cc");
    compiler.args(["-shared", "-fPIC", "-o", "plant.so", &format!("-I{root}/include")]);
    assert!(compiler.arg(format!("{root}/tests/unreliable.c")).current_dir(&folder).status().unwrap().success());

    let words = "train plant.so --steps 3000 --set n_steps=32 --set learning_rate=0.01 --env-arg fault=crash";
    let result = json(folder.path(), words);
    assert!(result["test"]["mean"].as_f64() > Some(9.0) && result["warnings"].to_string().contains("SIGKILL"));
}

#[test]
fn the_summary_gives_a_command_that_trains_the_winner_again() {
    let folder = tempfile::tempdir().unwrap();
    let output = rlsmith(folder.path(), "fit CartPole-v1 --strategy random --algo ppo --trials 3 --trial-steps 5k")
        .output()
        .unwrap();
    let (summary, progress) = (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
    assert!(
        summary.contains("95% interval")
            && summary.contains("random play")
            && summary.contains("Saved in runs/CartPole-v1\n")
    );
    assert!(progress.contains("best so far") && !progress.contains(['\r', '\x1b']));

    let retrain = format!("train{}", summary.split("rlsmith train").last().unwrap().trim_end().replace('\'', ""));
    let again = json(folder.path(), &retrain);
    assert_eq!(again["run"], "runs/CartPole-v1-2");
    let found = json(folder.path(), "resume runs/CartPole-v1");
    for key in ["algorithm", "config", "train_steps"] {
        assert!(!found[key].is_null() && again[key] == found[key], "{key}: {} and {}", again[key], found[key]);
    }
    // Drawn settings differ from the defaults, so a command that left any out would show.
    assert!(summary.matches("--set").count() > 8);

    // With the winner's own seed, it is the very same training.
    let winner =
        &read_trials(&folder.path().join("runs/CartPole-v1")).unwrap()[found["best_trial"].as_u64().unwrap() as usize];
    json(folder.path(), &format!("{retrain} --seed {} --out same", winner.seed));
    let weights =
        |run: &str| rlsmith::Policy::load(folder.path().join(run)).unwrap().model().network.parameters().to_vec();
    assert!(weights("same") == weights("runs/CartPole-v1") && weights("same") != weights("runs/CartPole-v1-2"));
}

#[test]
fn mistakes_get_one_message_and_leave_nothing_behind() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("file"), "kept").unwrap();
    std::fs::write(folder.path().join("about.toml"), "ownr = 'Night shift'").unwrap();
    let cases = [
        ("fit Cartpole-v2", "did you mean `CartPole-v1`"),
        ("fit LunarLander-v3", "install the Python package"),
        ("fit CartPole-v1 --set gamma=1.5", "`gamma` is 1.5; use a number from 0 to 1"),
        ("fit CartPole-v1 --set gama=1", "did you mean `gamma`"),
        ("fit CartPole-v1 --budget 0s", "above zero"),
        ("fit CartPole-v1 --algo pop", "did you mean `ppo`"),
        ("fit CartPole-v1 --out file/run", "cannot write in file/run"),
        ("fit CartPole-v1 --out .", "is not empty"),
        ("fit Pendulum-v1 --env-steps 4k --out run", "minimum is --env-steps 5000"),
        ("fit Pendulum-v1 --strategy searl --algo ppo", "replay buffer"),
        ("train Pendulum-v1 --algo dqn --out run", "needs a single discrete action"),
        ("train CartPole-v1 --set n_steps=1000000 --set n_envs=65536 --out run", "GB of memory"),
        ("eval file", "not an intact rlsmith policy"),
        ("resume .", "is not a run"),
        ("fit CartPole-v1 --about about.toml", "did you mean `owner`"),
    ];
    for (line, words) in cases {
        let message = refusal(folder.path(), line);
        assert!(message.contains(words) && message.matches("error:").count() == 1, "{line}: {message}");
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 2);
    assert!(refusal(folder.path(), "report . --about about.toml").contains("did you mean `owner`"));
}

#[test]
fn a_trial_that_diverges_is_recorded_and_the_search_goes_on() {
    let folder = tempfile::tempdir().unwrap();
    let space =
        "[sac]\nlearning_rate = 1\ntau = 1\ngamma = 1\nlayer_norm = false\nnet_arch = [32, 32, 32, 32, 32, 32, 32, 32]";
    std::fs::write(folder.path().join("space.toml"), space).unwrap();
    let result = json(
        folder.path(),
        "fit Pendulum-v1 --algo sac,ppo --space space.toml --trials 12 --trial-steps 3k --jobs 1 --out run",
    );
    assert!(result["trials"] == 12 && result["failed_trials"].as_u64().unwrap() > 0);
    let trials = read_trials(&folder.path().join("run")).unwrap();
    assert!(
        trials
            .iter()
            .any(|trial| trial.to_json()["status"] == "failed" && trial.failures[0].message.contains("diverged"))
    );
}

#[test]
fn a_limit_on_steps_holds_and_a_target_ends_the_search() {
    let folder = tempfile::tempdir().unwrap();
    let steps = json(folder.path(), "fit CartPole-v1 --env-steps 60k --algo ppo")["env_steps"].as_u64().unwrap();
    assert!((45_000..=60_000).contains(&steps), "{steps}");
    assert_eq!(json(folder.path(), "fit CartPole-v1 --trials 50 --trial-steps 20k --target 50 --jobs 1")["trials"], 1);
}

#[test]
fn trials_of_a_fixed_length_are_pruned_where_that_buys_more_of_them() {
    let folder = tempfile::tempdir().unwrap();
    json(folder.path(), "fit CartPole-v1 --algo ppo --trial-steps 4k --env-steps 200k --jobs 1 --out run");
    let trials = read_trials(&folder.path().join("run")).unwrap();
    let sampled = trials.iter().filter(|trial| serde_json::json!(trial.origin)["kind"] == "sampled");
    let lengths: Vec<u64> = sampled.map(|trial| trial.train_steps / 100).collect();
    assert!(lengths.contains(&12) && lengths.contains(&40), "{lengths:?}");
}
