//! Runs that are killed, damaged, or were stored by an earlier release.

mod common;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use common::{json, policy, refusal, rlsmith};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rlsmith::internal::read_trials;
use walkdir::WalkDir;

fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let entries = WalkDir::new(folder).into_iter().map(Result::unwrap).filter(|entry| entry.file_type().is_file());
    entries.map(|entry| (entry.path().to_owned(), std::fs::read(entry.path()).unwrap())).collect()
}

/// A copy of the run of format 1 that was interrupted in its third trial. Never write it anew.
fn stored_run(to: &Path) {
    let from = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/format-1");
    for (path, bytes) in files(&from) {
        let path = to.join(path.strip_prefix(&from).unwrap());
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }
}

fn wait_for(path: &Path) {
    let started = Instant::now();
    while !path.exists() {
        assert!(started.elapsed() < Duration::from_secs(60));
        std::thread::sleep(Duration::from_millis(2));
    }
}

#[test]
fn a_run_killed_twenty_times_ends_as_an_unbroken_one_does() {
    let (scratch, rng) = (tempfile::tempdir().unwrap(), &mut Xoshiro256PlusPlus::seed_from_u64(0));
    let (folder, search) = (scratch.path(), "fit CartPole-v1 --trials 12 --trial-steps 20k --jobs 1 --seed 1 --out");
    let unbroken = json(folder, &format!("{search} unbroken"));
    let (mut line, mut kills) = (format!("{search} broken"), 0);
    for _ in 0..20 {
        let mut child = rlsmith(folder, &line).spawn().unwrap();
        wait_for(&folder.join("broken/run.json"));
        std::thread::sleep(Duration::from_secs_f64(
            unbroken["wall_secs"].as_f64().unwrap() * rng.random_range(0.0..0.14),
        ));
        child.kill().unwrap();
        kills += usize::from(!child.wait().unwrap().success());
        line = "resume broken".into();
    }
    let broken = json(folder, &line);
    let trials = |run: &str| {
        let trials = read_trials(&folder.join(run)).unwrap().into_iter();
        trials.map(|trial| (trial.score(), trial.candidate, trial.seed, trial.env_steps)).collect::<Vec<_>>()
    };
    assert!(
        kills >= 5 && trials("broken") == trials("unbroken") && policy(folder, "broken") == policy(folder, "unbroken")
    );
    assert_eq!(broken["test"], unbroken["test"]);
}

#[cfg(unix)]
#[test]
fn ctrl_c_keeps_a_policy_and_a_checkpoint_from_which_training_goes_on_exactly() {
    let scratch = tempfile::tempdir().unwrap();
    let (folder, training) = (scratch.path(), "train CartPole-v1 --algo dqn --steps 150k --out");
    let mut child = rlsmith(folder, &format!("{training} broken")).spawn().unwrap();
    while read_trials(&folder.join("broken")).map_or(true, |trials| trials.is_empty()) {
        std::thread::sleep(Duration::from_millis(5));
    }
    assert!(refusal(folder, "resume broken").contains("another rlsmith process"));
    std::thread::sleep(Duration::from_millis(500));
    std::process::Command::new("sh").args(["-c", "kill -INT $0", &child.id().to_string()]).status().unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(130));
    assert!(
        rlsmith::Policy::load(folder.join("broken")).is_ok() && files(&folder.join("broken/checkpoints")).len() == 1
    );

    json(folder, "resume broken");
    json(folder, &format!("{training} unbroken"));
    assert!(
        policy(folder, "broken") == policy(folder, "unbroken") && files(&folder.join("broken/checkpoints")).is_empty()
    );
}

#[test]
fn a_run_and_policy_of_format_1_still_open_and_go_on() {
    let folder = tempfile::tempdir().unwrap();
    stored_run(folder.path());
    let mut policy = rlsmith::Policy::load(folder.path()).unwrap();
    assert!((policy.act(&[0.6, 0.8, -1.0], None).unwrap()[0] + 1.98055).abs() < 1e-4);
    let before = read_trials(folder.path()).unwrap();
    assert!(before[2].running().unwrap().progress.checkpoint.is_some());

    assert_eq!(json(folder.path(), "resume .")["trials"], 3);
    let after = read_trials(folder.path()).unwrap();
    assert!(
        after[..2] == before[..2] && after[2].failures.is_empty() && after[2].train_steps == before[2].planned_steps
    );
}

#[test]
fn a_damaged_foreign_or_newer_file_is_refused_and_left_untouched() {
    type Edit = fn(&mut Vec<u8>);
    let cases: [(&str, Edit, &str); 5] = [
        (
            "run.json",
            |bytes| *bytes = String::from_utf8_lossy(bytes).replace("\"format\": 1", "\"format\": 99").into(),
            "upgrade rlsmith",
        ),
        ("run.json", |bytes| *bytes = b"{\"name\": \"another program\"}".into(), "no format version"),
        ("trials.sqlite", |bytes| bytes[63] = 2, "upgrade rlsmith"),
        ("trials.sqlite", |bytes| bytes.truncate(5000), "damaged"),
        ("checkpoints", |bytes| *bytes.last_mut().unwrap() ^= 1, "not an intact rlsmith checkpoint"),
    ];
    for (name, edit, words) in cases {
        let folder = tempfile::tempdir().unwrap();
        stored_run(folder.path());
        let (path, mut bytes) =
            files(folder.path()).into_iter().find(|(path, _)| path.starts_with(folder.path().join(name))).unwrap();
        edit(&mut bytes);
        std::fs::write(&path, &bytes).unwrap();
        assert!(refusal(folder.path(), "resume .").contains(words), "{name}");
        assert!(std::fs::read(path).unwrap() == bytes);
    }
}

#[test]
fn truncated_and_altered_run_files_never_panic_or_hang() {
    let rng = &mut Xoshiro256PlusPlus::seed_from_u64(1);
    let mut refused = 0;
    for case in 0..120 {
        let folder = tempfile::tempdir().unwrap();
        stored_run(folder.path());
        let path = folder.path().join(["run.json", "trials.sqlite"][case % 2]);
        let mut bytes = std::fs::read(&path).unwrap();
        // Digits are what can change a file's meaning and still leave it readable.
        let places: Vec<usize> = (0..bytes.len()).filter(|&at| case % 4 < 2 || bytes[at].is_ascii_digit()).collect();
        let at = places[rng.random_range(0..places.len())];
        match case % 8 {
            0 | 1 => bytes.truncate(at),
            4 | 5 => bytes[at] = rng.random(),
            _ => bytes[at] = rng.random_range(b'0'..=b'9'),
        }
        std::fs::write(path, bytes).unwrap();
        let output = rlsmith(folder.path(), "resume .").output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(matches!(output.status.code(), Some(0 | 2)) && !message.contains("panicked"), "case {case}: {message}");
        refused += usize::from(!output.status.success());
    }
    assert!(refused > 40);
}

#[test]
fn a_finished_run_is_extended_and_tested_on_new_seeds_within_bounded_disk() {
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path();
    let first =
        json(folder, "fit CartPole-v1 --trials 40 --trial-steps 300 --algo ppo --set net_arch=[64,64] --out run");
    // Forty policies alone would take 750 kB.
    let mut stored = files(&folder.join("run"));
    // The report is mostly its chart library, whatever the run.
    assert!(stored.remove(&folder.join("run/report.html")).is_some_and(|page| page.len() < 5_000_000));
    // This grows with the length of the winner's episodes, and not with the trials.
    assert!(stored.remove(&folder.join("run/test.json")).is_some_and(|shown| shown.len() < 250_000));
    assert!(stored.values().map(Vec::len).sum::<usize>() < 400_000);
    let earlier_policy = policy(folder, "run");
    let second = json(folder, "resume run --budget 2s");
    assert!(second["trials"].as_u64() > Some(40) && second["random"] != first["random"]);
    assert!(std::fs::read(folder.join("run/policy-1.safetensors")).unwrap() == earlier_policy);
}
