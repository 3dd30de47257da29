//! What every kind of problem must do, through the command. A new kind adds one line at the end.

#![cfg(unix)]

mod common;

use std::path::Path;
use std::time::{Duration, Instant};

use common::{json, rlsmith};
use rlsmith::internal::read_trials;
use serde_json::Value;
use tempfile::TempDir;

struct Kind {
    /// A command without limits, and the files that it names.
    command: &'static str,
    files: &'static [(&'static str, &'static str)],
    /// The key of its score in the result, and that score's label in the report.
    score: [&'static str; 2],
    /// Makes the test's seeds show in its result. A test on rows has none, since it cannot be drawn anew.
    test_keys: &'static [&'static str],
}

const TESTED: [&str; 2] = ["test", "Test score"];
const TRAINER: &str = "sleep 0.05; echo rlsmith score=$(( $1 * 1000 + RLSMITH_SEED % 997 ))";
const STUDY: &str = "command = ['sh', 'train.sh', '{x}']\n[space]\nx = { low = 0, high = 100 }";
const TASK: &str = concat!(
    "model = '",
    env!("CARGO_MANIFEST_DIR"),
    "/../../tests/tiny-models/qwen3'\ndata = 'rows.csv'\nmax_tokens = 6"
);
const ROWS: &str = include_str!("../../../examples/clock/times.csv");

impl Kind {
    fn folder(&self) -> TempDir {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in self.files {
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        if self.command.contains("logs.npz") {
            json(folder.path(), "train Pendulum-v1 --steps 1k --out logged");
            json(folder.path(), "eval logged --episodes 40 --record logs.npz");
        }
        folder
    }

    fn line(&self, limits: &str, out: &str) -> String {
        format!("{} {limits} --jobs 1 --out {out}", self.command)
    }
}

fn untimed(mut object: Value) -> Value {
    for key in ["run", "secs", "wall_secs"] {
        object.as_object_mut().unwrap().remove(key);
    }
    object
}

fn trials(run: &Path) -> Vec<Value> {
    read_trials(run).unwrap_or_default().iter().map(|trial| untimed(trial.to_json())).collect()
}

fn resumes_after_a_kill(kind: &Kind) {
    let scratch = kind.folder();
    let folder = scratch.path();
    let unbroken = json(folder, &kind.line("--trials 12", "unbroken"));
    let mut child = rlsmith(folder, &kind.line("--trials 12", "broken")).spawn().unwrap();
    let started = Instant::now();
    while trials(&folder.join("broken")).len() < 3 {
        assert!(started.elapsed() < Duration::from_secs(60));
        std::thread::sleep(Duration::from_millis(2));
    }
    child.kill().unwrap();
    assert!(!child.wait().unwrap().success() && !folder.join("broken/result.json").exists());
    assert_eq!(untimed(json(folder, "resume broken")), untimed(unbroken));
    assert_eq!(trials(&folder.join("broken")), trials(&folder.join("unbroken")));
}

/// How closely time is kept is the engine's test, on a fake clock. Here the first limit reached must end the search.
fn keeps_to_its_budget(kind: &Kind) {
    let scratch = kind.folder();
    assert_eq!(json(scratch.path(), &kind.line("--trials 5 --budget 1h", "counted"))["trials"], 5);
    let timed = json(scratch.path(), &kind.line("--trials 1M --budget 3s", "timed"));
    assert!((1..100_000).contains(&timed["trials"].as_u64().unwrap()));
    assert!(timed[kind.score[0]]["episodes"].as_u64().unwrap() >= 2);
}

fn tests_on_seeds_of_its_own(kind: &Kind) {
    let scratch = kind.folder();
    let folder = scratch.path();
    let first = json(folder, &kind.line("--trials 6", "run"));
    let tested = first[kind.score[0]]["mean"].as_f64().unwrap();
    let second = json(folder, "resume run --budget 2s");
    if kind.test_keys.is_empty() {
        assert!(second["warnings"].to_string().contains("read 2 times"));
    } else {
        assert!(first["seed_scores"].as_array().unwrap().iter().all(|seen| seen.as_f64().unwrap() != tested));
    }
    for key in kind.test_keys {
        assert!(!first[key].is_null() && first[key] != second[key], "{key}");
    }
    let mut seeds: Vec<u64> = read_trials(&folder.join("run")).unwrap().iter().map(|trial| trial.seed).collect();
    seeds.sort();
    assert!(seeds.windows(2).all(|pair| pair[0] != pair[1]));
}

fn ends_with_a_report_that_can_be_made_again(kind: &Kind) {
    let scratch = kind.folder();
    let folder = scratch.path();
    let result = json(folder, &kind.line("--trials 4", "run"));
    let read = |name: &str| std::fs::read_to_string(folder.join(name)).unwrap();
    let page = read("run/report.html");
    let (_, rest) = page.split_once(&format!("<span>{}</span><strong>", kind.score[1])).unwrap();
    let shown: f64 = rest.split_once('<').unwrap().0.parse().unwrap();
    let score = result[kind.score[0]]["mean"].as_f64().unwrap();
    // It has four digits, or more where the interval is narrow.
    assert!((shown - score).abs() <= 5e-4 * score.abs(), "{shown} for {score}");
    assert_eq!(read("run/trials.csv").lines().count(), 1 + trials(&folder.join("run")).len());

    let again = json(folder, "report run --out again.html");
    assert!(again["finished"] == true && read("again.html") == page);
    assert!(page.contains(&format!("<h2>{}</h2>", again["verdict"].as_str().unwrap())));
}

macro_rules! suite {
    ($name:ident, $kind:expr) => {
        mod $name {
            use super::*;

            const KIND: Kind = $kind;

            suite!(@test resumes_after_a_kill);
            suite!(@test keeps_to_its_budget);
            suite!(@test tests_on_seeds_of_its_own);
            suite!(@test ends_with_a_report_that_can_be_made_again);
        }
    };
    (@test $check:ident) => {
        #[test]
        fn $check() {
            super::$check(&KIND);
        }
    };
}

suite!(
    control,
    Kind { command: "fit Pendulum-v1 --algo ppo --trial-steps 4k", files: &[], score: TESTED, test_keys: &["random"] }
);
suite!(
    external,
    Kind {
        command: "tune study.toml",
        files: &[("train.sh", TRAINER), ("study.toml", STUDY)],
        score: TESTED,
        test_keys: &["test_scores"]
    }
);
suite!(
    language,
    Kind {
        command: "fit task.toml --trial-steps 20 --set learning_rate=0.02",
        files: &[("task.toml", TASK), ("rows.csv", ROWS)],
        score: TESTED,
        test_keys: &[]
    }
);
suite!(
    offline,
    Kind {
        command: "fit --logs logs.npz --trial-steps 200 --set batch_size=32",
        files: &[],
        score: ["estimated_value", "Estimated value"],
        test_keys: &["estimated_value"]
    }
);
