//! The report of a run on logs.

use rlsmith_engine::{Description, Figure, StoredRun, Summary};

use crate::outcome::Outcome;
use crate::request::Request;

pub(crate) fn describe(request: &Request, run: &StoredRun<()>, outcome: Option<&Outcome>) -> Description {
    let summary = |outcome: &Outcome| {
        let text = "These figures come from logs that played no part in training or choosing it. None is a test.";
        let mut summary = Summary::new(outcome.headline(), text.into());
        summary.figures =
            outcome.figures().into_iter().map(|(label, value, note)| Figure { label, value, note }).collect();
        let folder = run.shell_word();
        summary.advise(
            "If you get a simulator, test it there:",
            Some(format!("rlsmith eval {folder} --env FILE.py:CLASS")),
        );
        summary.advise("On the plant, first run it beside the controller that you have, without letting it act.", None);
        summary.advise("Export it:", Some(format!("rlsmith export {folder} --format onnx --out policy.onnx")));
        summary
    };
    Description {
        title: request.name.clone(),
        summary: outcome.map(summary),
        curves_note: "Each trial is judged once, at its end, on held-out logs.",
        settings: run.leader().map(|trial| trial.candidate.values.clone()).unwrap_or_default(),
        ..Description::default()
    }
}
