//! The parts of the report that only a simulator's run has.

mod about;
mod behaviour;
mod limits;
mod practice;
mod reward_report;
mod rewards;

use rlsmith_base::Error;
use rlsmith_base::text::{percent, scores};
use rlsmith_engine::{Baseline, Conclusion, Description, Figure, Section, Summary, Verdict, store};
use serde_json::{Map, json};

pub use self::about::check_about;
use crate::behaviour::Shown;
use crate::check::EnvCheck;
use crate::detail::{StoredRun, Trial, config_of};
use crate::outcome::Outcome;
use crate::request::Request;
use crate::standing::Standing;

const BASELINE: &str = "Random play";
const CONTROLLER: &str = "Your controller";

pub(crate) fn farming_caution(leader: &Trial, random_score: Option<f64>) -> Option<String> {
    rewards::farming(leader, random_score).map(|farming| format!("The best trial's reward may be farmed: {farming}."))
}

pub(crate) fn describe(request: &Request, run: &StoredRun, outcome: Option<&Outcome>) -> Result<Description, Error> {
    let check = EnvCheck::stored(&run.manifest)?;
    let first_look = check.as_ref().map(|check| check.random);
    let first_score = first_look.map(|random| random.mean);
    let leader = run.leader();
    let shown = if outcome.is_some() { store::read_attachment::<Shown>(&run.folder, Shown::FILE)? } else { None };
    let mut charts = vec![("terms", rewards::terms(run)), ("practice", practice::bands(run, &request.env.task))];
    charts.extend(shown.iter().flat_map(behaviour::charts));
    charts.extend(limits::charts(&request.env, run, outcome));
    let standing = outcome.map(|outcome| &outcome.details.standing);
    let controller =
        standing.and_then(|own| own.baseline).or(check.as_ref().and_then(|check| Some(check.baseline?.score)));
    let random = outcome.map(|outcome| outcome.random).or(first_look);
    let yardstick = controller.map(|score| (CONTROLLER, score)).or(random.map(|score| (BASELINE, score)));
    let training = json!({
        "curriculum": leader.and_then(|trial| trial.candidate.values.get("curriculum")),
        "rewards": rewards::of(run, first_score),
    });
    let policy = json!({
        "rules": outcome.and_then(|outcome| outcome.details.rules.as_ref()),
        "limits": limits::context(&request.env, outcome),
        "behaviour": shown.as_ref().map(behaviour::context),
    });
    let reward_report = check.map(|check| Section {
        template: include_str!("reward_report.html"),
        context: json!({"reward_report": reward_report::sections(request, &check, run, outcome)}),
    });
    Ok(Description {
        title: request.env.label().into(),
        baseline: yardstick.map(|(label, score)| Baseline { label, score, unit: "episode" }),
        summary: outcome.zip(run.verdict()).map(|(outcome, verdict)| summary(request, run, outcome, &verdict)),
        cautions: Vec::from_iter(leader.and_then(|trial| farming_caution(trial, first_score))),
        is_doubtful: outcome.is_some_and(|outcome| !outcome.details.reservations.is_empty()),
        is_bad: standing.is_some_and(Standing::breaks_limits),
        curves_note: "A search keeps each trial's best policy, so a fall at the end does no harm.",
        settings: leader.map_or(Map::new(), |trial| {
            config_of(&trial.candidate).map_or(trial.candidate.values.clone(), |config| config.changes())
        }),
        charts,
        after_verdict: Some(Section { template: include_str!("policy.html"), context: policy }),
        after_curves: Some(Section { template: include_str!("training.html"), context: training }),
        at_end: reward_report,
    })
}

fn summary(request: &Request, run: &StoredRun, outcome: &Outcome, verdict: &Verdict) -> Summary {
    let folder = run.shell_word();
    let longer_search = run.longer_search().filter(|_| request.training().is_none());
    let [test, random] = scores([outcome.test.mean, outcome.random.mean]);
    let mut text = format!(
        "On episodes that played no part in training or choosing it, its mean {} is {test}, where random play gets \
         {random}. The test could have missed a failure in up to {} of episodes.",
        request.env.metric_name(),
        percent(outcome.test.missable_rate())
    );
    text.extend(outcome.details.opponent.iter().map(|own| format!(" Each side was played in turn, against {own}.")));
    let mut summary;
    let lead = outcome.details.lead();
    if let Some(lead) = lead.as_ref().filter(|lead| !lead.is_good) {
        summary = Summary::new(lead.headline, format!("{} {text}", lead.text));
        let command = format!("rlsmith eval {folder} --episodes {}", (10 * outcome.test.episodes).max(100));
        summary.advise("Where an interval is too wide to tell, more episodes narrow it:", Some(command));
        summary.advise("A longer search may find a better policy.", longer_search);
    } else if verdict.conclusion == Conclusion::Better {
        let headline = if verdict.doubts.is_empty() && outcome.details.reservations.is_empty() {
            "The policy clearly beats random play"
        } else {
            "The policy beats random play, with reservations"
        };
        summary = match lead {
            Some(lead) => Summary::new(lead.headline, format!("{} {text}", lead.text)),
            None => Summary::new(headline, text),
        };
        if outcome.still_rising && longer_search.is_some() {
            summary.advise("Scores were still rising, so more time should help:", longer_search);
        } else {
            summary
                .advise("Whether this score is good enough is for you to judge: the task's best is not known.", None);
        }
        if !request.env.is_object {
            let disturbed = format!("rlsmith eval {folder} --observation-noise 0.1 --action-delay 1");
            summary.advise("See how it copes with noisy sensors and late actions:", Some(disturbed));
        }
        summary.advise("Export it:", Some(format!("rlsmith export {folder} --format onnx --out policy.onnx")));
    } else if verdict.conclusion == Conclusion::TooClose {
        summary = Summary::new("There were too few episodes to tell whether anything was learned", text);
        let episodes = (10 * outcome.test.episodes).max(100);
        let command = format!("rlsmith eval {folder} --episodes {episodes}");
        summary.advise("Test it on more episodes:", Some(command).filter(|_| !request.env.is_object));
    } else {
        summary = Summary::new("Nothing was learned", format!("Do not use this policy. {text}"));
        summary.advise(
            "Check that the observation shows what the task needs, and that the reward marks progress. \
             With --design-reward search, fit looks for a reward that does.",
            None,
        );
        match longer_search {
            Some(_) => summary.advise("If both do, search for longer:", longer_search),
            None => summary.advise("If both do, train for longer, or let `rlsmith fit` choose the settings.", None),
        }
    }
    let Standing { gain, baseline, .. } = outcome.details.standing;
    let figures =
        [("Gain", gain), ("Test score", Some(outcome.test)), (CONTROLLER, baseline), (BASELINE, Some(outcome.random))];
    summary.figures =
        figures.iter().filter_map(|(label, own)| Some(Figure::of(label, own.as_ref()?, "episode"))).collect();
    summary
}
