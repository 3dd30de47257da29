//! The result of a search of code, and its parts of the report.

use rlsmith_base::files::write_atomically;
use rlsmith_base::text::{counted, plain, score};
use rlsmith_base::{Error, unwritable};
use rlsmith_engine::{Conclusion, Description, Figure, Finding, Section, StoredRun, Summary};
use rlsmith_search::statistics::Estimate;
use serde_json::json;

use super::detail::{Detail, Run, Trial, members};
use super::edits::diff;
use crate::study::{ALGORITHM, Ancestor, Edited, Request, Tuned};

pub(super) fn outcome(request: &Request, finding: Finding, run: &Run) -> Result<Tuned, Error> {
    let members = members(run.trials());
    let member = |id: usize| members.iter().find(|own| own.id == id);
    let mut warnings = finding.warnings;
    // Those hold the winner against the search, and here it is held against the original.
    warnings.retain(|warning| !finding.verdict.doubts.contains(warning));
    let mut best_trial = finding.evidence.best_trial;
    let tested: Vec<&Trial> = run.retrainings().filter(|trial| trial.score().is_some()).collect();
    let mut after: Vec<f64> = tested.iter().filter_map(|trial| trial.score()).collect();
    let before: Vec<f64> =
        tested.iter().zip(&after).map(|(trial, &own)| trial.detail.original_score.unwrap_or(own)).collect();
    if best_trial > 0 && run.retrainings().any(Trial::has_failed_by_fault) {
        warnings.push(format!(
            "the program of trial {best_trial} led the search, but failed on an unseen seed, so the original stays"
        ));
        (best_trial, after) = (0, before.clone());
    }
    let (Some(original), Some(winner)) = (member(0), member(best_trial)) else {
        unreachable!("each has a first trial")
    };
    for (name, text) in &winner.program.files {
        let path = run.folder().join("best").join(name);
        let written = path
            .parent()
            .map_or(Ok(()), std::fs::create_dir_all)
            .and_then(|()| write_atomically(&path, text.as_bytes()));
        written.map_err(|error| unwritable(&path, error))?;
    }
    let ancestors = std::iter::successors(Some(winner), |own| member(own.program.parent?));
    let mut lineage: Vec<Ancestor> = ancestors
        .map(|own| Ancestor {
            trial: own.id,
            change: plain(&json!(own.program.change)),
            critique: own.program.critique.clone(),
            score: own.score,
        })
        .collect();
    lineage.reverse();
    let gain = Estimate::of_gain(&after, &before);
    let verdict = match Conclusion::of_gain(&gain, request.study.direction()) {
        Conclusion::Better => "better",
        Conclusion::Worse => "worse",
        _ => "too close to tell",
    };
    Ok(Tuned {
        run: run.folder().into(),
        study: request.name.clone(),
        algorithm: ALGORITHM.into(),
        config: run.trials()[best_trial].candidate.values.clone(),
        trials: run.searched().count(),
        failed_trials: run.searched().filter(|trial| trial.has_failed_by_fault()).count(),
        best_trial,
        env_steps: finding.env_steps,
        wall_secs: finding.wall_secs,
        test: Estimate::of(&after),
        test_trials: tested.iter().map(|trial| trial.id).collect(),
        test_scores: after,
        seed_scores: finding.evidence.seed_scores,
        warnings,
        retrain: None,
        edited: Some(Edited {
            baseline: Estimate::of(&before),
            gain,
            verdict: verdict.into(),
            diff: diff(&original.program.files, &winner.program.files),
            lineage,
            programs: members.len(),
            llm_tokens: finding.llm_tokens,
        }),
    })
}

pub(super) fn describe(request: &Request, run: &StoredRun<Detail>, tuned: Option<&Tuned>) -> Description {
    let found = tuned.and_then(|tuned| Some((tuned, tuned.edited.as_ref()?)));
    let summary = |(tuned, edited): (&Tuned, &Edited)| {
        let text = format!(
            "Of {}, the best was run in turn with the original on {} that played no part in choosing it.",
            counted(edited.programs, "program"),
            counted(tuned.test.episodes, "seed")
        );
        let mut summary = Summary::new(edited.headline(), text);
        let figures = [
            ("Test score", &tuned.test),
            ("The original", &edited.baseline),
            ("Difference, seed by seed", &edited.gain),
        ];
        summary.figures = figures.map(|(label, estimate)| Figure::of(label, estimate, "seed")).into();
        summary.advise("Read the diff below. The files are in best/ in the run, and yours are unchanged.", None);
        summary.advise("More time may help:", run.longer_search());
        summary
    };
    let section = |(_, edited): (&Tuned, &Edited)| {
        let row = |own: &Ancestor| json!([own.trial, own.change, own.score.map_or(String::new(), score), own.critique]);
        let context = json!({"lineage": edited.lineage.iter().map(row).collect::<Vec<_>>(), "diff": edited.diff});
        Section { template: include_str!("lineage.html"), context }
    };
    Description {
        title: request.name.clone(),
        summary: found.map(summary),
        curves_note: "Each trial is one run of a program, which is named by its first trial.",
        after_verdict: found.map(section),
        ..Description::default()
    }
}
