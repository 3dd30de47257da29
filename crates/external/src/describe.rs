//! A study's parts of the report.

use rlsmith_base::text::{counted, score};
use rlsmith_engine::{Conclusion, Description, Figure, StoredRun, Summary};

use crate::study::{Request, Tuned};

pub(crate) fn describe(request: &Request, run: &StoredRun<()>, tuned: Option<&Tuned>) -> Description {
    Description {
        title: request.name.clone(),
        summary: tuned.zip(run.verdict()).map(|(tuned, verdict)| summary(request, run, tuned, verdict.conclusion)),
        curves_note: "A trial's score is the last that it reported.",
        settings: run.leader().map(|trial| trial.candidate.values.clone()).unwrap_or_default(),
        ..Description::default()
    }
}

fn summary(request: &Request, run: &StoredRun<()>, tuned: &Tuned, conclusion: Conclusion) -> Summary {
    let headline = match conclusion {
        Conclusion::Confirmed => "The best settings were confirmed on unseen seeds",
        Conclusion::FellShort => "The best settings did less well on unseen seeds",
        _ => "The test on unseen seeds could not confirm the best settings",
    };
    let text = format!(
        "Trained again on {} that played no part in choosing them, they score {} on average.",
        counted(tuned.test.episodes, "seed"),
        score(tuned.test.mean)
    );
    let mut summary = Summary::new(headline, text);
    summary.figures.push(Figure::of("Test score", &tuned.test, "seed"));
    if let Some(start) = run.trials.first().and_then(|first| first.score()) {
        summary.figures.push(Figure {
            label: "The starting settings",
            value: score(start),
            note: "on one seed".into(),
        });
    }
    summary.advise("What the trainer saved in each test is in that trial's folder, under trials/ in the run.", None);
    let longer_search = run.longer_search().filter(|_| !request.is_function);
    summary.advise("If the best score was still rising below, search for longer.", longer_search);
    summary
}
