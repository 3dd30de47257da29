//! The top of the page: the verdict in its problem's words, with what to bear in mind.

use rlsmith_base::text::{self, counted, score};
use serde::Serialize;

use crate::description::{Baseline, Description, Figure, Findings, StoredRun, Summary};
use crate::trial::Detail;
use crate::verdict::failures_warning;

const MOST_WARNINGS: usize = 12;

#[derive(Serialize)]
pub(super) struct Top {
    /// good, doubtful, bad or open.
    tone: &'static str,
    #[serde(flatten)]
    pub summary: Summary,
    cautions: Vec<String>,
}

impl Top {
    /// Takes the summary and the cautions out of the description.
    pub fn of<D: Detail>(run: &StoredRun<D>, description: &mut Description) -> Self {
        let failed = run.trials.iter().filter(|trial| trial.has_failed_by_fault()).count();
        let mut top = match (&run.result, run.verdict(), description.summary.take()) {
            (Some(result), Some(verdict), Some(mut summary)) => {
                summary.figures.push(spent(run, result));
                let tone = match verdict.tone() {
                    _ if description.is_bad => "bad",
                    "good" if description.is_doubtful => "doubtful",
                    tone => tone,
                };
                Self { tone, summary, cautions: verdict.doubts }
            }
            _ => Self::unfinished(run, failed, description.baseline),
        };
        top.cautions.append(&mut description.cautions);
        top.cautions.extend(failures_warning(&run.trials).filter(|_| run.leader().is_some()));
        let warnings = run.result.iter().flat_map(|result| &result.warnings);
        let is_new = |warning: &&String| !top.cautions.contains(warning) && !top.summary.text.contains(*warning);
        let others: Vec<_> = warnings.filter(is_new).take(MOST_WARNINGS).collect();
        for warning in others {
            top.cautions.push(format!("Warning: {}", warning.lines().next().unwrap_or_default()));
        }
        top
    }

    fn unfinished<D: Detail>(run: &StoredRun<D>, failed: usize, baseline: Option<Baseline>) -> Self {
        let best = run.leader().and_then(|trial| trial.score());
        if best.is_none() && failed > 0 && run.trials.iter().all(|trial| !trial.is_running()) {
            let text = format!("{} failed, and none gave a result.", counted(failed, "trial"));
            let mut summary = Summary::new("Every trial failed", text);
            summary.advise("Mend the cause that is listed first under Failures, and start a new run.", None);
            return Self { tone: "bad", summary, cautions: Vec::new() };
        }
        let text = "It is still going on, or was stopped. There is no test score until it ends, and the best \
            validation score flatters, because it was picked for being the highest.";
        let mut summary = Summary::new("This run has not finished", text.into());
        if let Some(best) = best {
            let note = format!("among {}", counted(run.trials.len(), "trial"));
            summary.figures.push(Figure { label: "Best validation score", value: score(best), note });
        }
        if let Some(baseline) = baseline {
            summary.figures.push(Figure::of(baseline.label, &baseline.score, baseline.unit));
        }
        let resume = format!("rlsmith resume {}", run.shell_word());
        summary.advise("If it has stopped, go on from where it was:", Some(resume));
        Self { tone: "open", summary, cautions: Vec::new() }
    }
}

fn spent<D: Detail>(run: &StoredRun<D>, result: &Findings) -> Figure {
    let steps = if result.env_steps > 0 { format!("{} steps ", text::count(result.env_steps)) } else { String::new() };
    let trials = run.trials.iter().filter(|trial| trial.is_searched()).count();
    Figure {
        label: "Spent",
        value: counted(trials, "trial"),
        note: format!("{steps}in {}", text::secs(result.wall_secs)),
    }
}
