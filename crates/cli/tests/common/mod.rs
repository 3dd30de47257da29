#![allow(dead_code)]

use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value;

/// The command, with the words of `line`, in `folder`.
pub fn rlsmith(folder: &Path, line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rlsmith"));
    command.current_dir(folder).args(line.split(' ')).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub fn json(folder: &Path, line: &str) -> Value {
    let output = rlsmith(folder, line).arg("--json").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

pub fn refusal(folder: &Path, line: &str) -> String {
    let output = rlsmith(folder, line).output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(output.status.code() == Some(2) && output.stdout.is_empty(), "{line}: {message}");
    message
}

pub fn policy(folder: &Path, run: &str) -> Vec<u8> {
    std::fs::read(folder.join(run).join("policy.safetensors")).unwrap()
}
