//! The engine's finding as a result, with every reservation about it.

use std::collections::BTreeMap;

use rlsmith_base::Error;
use rlsmith_base::text::{self, counted};
use rlsmith_engine::{Conclusion, Finding, Scores};
use rlsmith_transformer::{Message, Template};

use super::Language;
use crate::adapted::{Adapted, Stage};
use crate::data::MOST_SOURCES;
use crate::detail::Run;
use crate::jobs::{KEPT_BY_TRAINING, Measures, Shown};
use crate::methods::{Config, Method};
use crate::outcome::{Change, Comparison, Constant, Outcome, Verdict};

const SHOWN_OF_EACH_KIND: usize = 5;
const SHOWN_CHARACTERS: usize = 2000;
const FEW_ROWS: usize = 30;

fn shortened(text: &str) -> String {
    match text.char_indices().nth(SHOWN_CHARACTERS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}

/// The first few of each kind. The rows are in random order, so nothing is picked for how it looks.
fn comparisons(after: &Scores<Measures>, before: &Scores<Measures>) -> Vec<Comparison> {
    let highest = after.values.iter().copied().fold(f64::MIN, f64::max);
    let kind = |row: usize| match after.values[row].total_cmp(&before.values[row]) {
        std::cmp::Ordering::Greater => 0,
        std::cmp::Ordering::Less => 1,
        std::cmp::Ordering::Equal => 2 + usize::from(after.values[row] == highest),
    };
    let rows =
        (0..4).flat_map(|own| (0..after.values.len()).filter(move |&row| kind(row) == own).take(SHOWN_OF_EACH_KIND));
    let compare = |row: usize| Comparison {
        prompt: shortened(&after.measures.replies[row].prompt),
        before: shortened(&before.measures.replies[row].reply),
        after: shortened(&after.measures.replies[row].reply),
        score_before: before.values[row],
        score_after: after.values[row],
        transcript_before: transcript(&before.measures.replies[row]),
        transcript_after: transcript(&after.measures.replies[row]),
        feedback: shortened(&after.measures.replies[row].feedback),
    };
    rows.map(compare).collect()
}

fn transcript(shown: &Shown) -> Vec<Message> {
    shown.transcript.iter().map(|message| Message::new(&message.role, &shortened(&message.content))).collect()
}

/// Nothing unless there are several. A row on which one gave no score is left out of that one's.
fn of_parts(names: &[String], after: &Measures, before: &Measures) -> Vec<Change> {
    let part = |(at, name): (usize, &String)| {
        let score = |shown: &Shown| *shown.parts.get(at)?;
        Change::of(
            name,
            after.replies.iter().zip(&before.replies).filter_map(|(after, before)| score(after).zip(score(before))),
        )
    };
    names.iter().enumerate().filter(|_| names.len() > 1).filter_map(part).collect()
}

fn of_sources(after: &Scores<Measures>, before: &Scores<Measures>) -> Vec<Change> {
    let mut sources: BTreeMap<&str, Vec<(f64, f64)>> = BTreeMap::new();
    for (row, shown) in after.measures.replies.iter().enumerate() {
        if let Some(source) = &shown.source {
            sources.entry(source).or_default().push((after.values[row], before.values[row]));
        }
    }
    let is_several = (2..=MOST_SOURCES).contains(&sources.len());
    sources.into_iter().filter(|_| is_several).filter_map(|(name, pairs)| Change::of(name, pairs.into_iter())).collect()
}

impl Language {
    pub(super) fn outcome(&self, finding: Finding<Measures>, run: &Run) -> Result<Outcome, Error> {
        let evidence = finding.evidence;
        let (Some([after, before]), Some(baseline), Some(gain)) = (&finding.tests, evidence.baseline, evidence.gain)
        else {
            unreachable!("a change is tested beside the original");
        };
        let Adapted { stages: methods, framing, .. } = Adapted::from_bytes(&finding.artifact).map_err(Error::Failed)?;
        let is_reframed = framing != self.prepared.check.original.framing;
        let mut checks = self.prepared.check.checks.clone();
        checks.add(&before.measures.checks);
        if !methods.is_empty() {
            checks.add(&after.measures.checks);
        }
        for trial in run.trials() {
            checks.add(&trial.detail.checks);
        }
        let task = &self.request.task;
        let names: Vec<String> = task.parts()?.into_iter().map(|part| part.name).collect();
        let second = after.measures.second.iter().copied().zip(before.measures.second.iter().copied());
        let calls: usize = after.measures.replies.iter().map(|shown| shown.calls).sum();
        let pairs = || after.values.iter().zip(&before.values);
        let winner = &run.trials()[evidence.best_trial];
        let mut outcome = Outcome {
            run: run.folder().into(),
            task: self.request.task.name.clone(),
            model: self.request.task.source.model.clone(),
            is_served: task.source.url.is_some(),
            algorithm: methods.last().map_or("none".into(), |stage| stage.algorithm.clone()),
            config: methods.last().map(|stage| stage.config.clone()).unwrap_or_default(),
            test: evidence.test,
            baseline,
            gain,
            verdict: match finding.verdict.conclusion {
                Conclusion::Better => Verdict::Better,
                Conclusion::Worse => Verdict::Worse,
                _ => Verdict::TooClose,
            },
            learned: finding.verdict.conclusion == Conclusion::Better,
            constant: after
                .measures
                .constant
                .as_ref()
                .map(|(reply, score)| Constant { reply: shortened(reply), score: *score }),
            prompt: if is_reframed { Template::without_model(&framing).around(&[]) } else { Vec::new() },
            written: self.prepared.written,
            llm_tokens: finding.llm_tokens.filter(|&tokens| tokens > 0),
            checks: of_parts(&names, &after.measures, &before.measures),
            sources: of_sources(after, before),
            second_check: Change::of("second_check", second),
            tool_calls: (!task.tools.is_empty()).then(|| calls as f64 / after.values.len() as f64),
            cut_off: after.measures.cut_off_share(),
            baseline_cut_off: before.measures.cut_off_share(),
            failed_checks: checks.failed,
            replies: comparisons(after, before),
            wins: pairs().filter(|(after, before)| after > before).count(),
            losses: pairs().filter(|(after, before)| after < before).count(),
            // The search would have gone on with it.
            still_rising: winner.checkpoint.is_some() && !methods.is_empty() && winner.score() != checks.highest,
            seed_scores: evidence.seed_scores,
            trials: run.trials().len(),
            failed_trials: run.trials().iter().filter(|trial| trial.has_failed()).count(),
            best_trial: winner.id,
            train_steps: methods.iter().map(|stage| stage.updates).sum(),
            train_secs: self.request.is_training().then_some(winner.train_secs),
            env_steps: finding.env_steps,
            wall_secs: finding.wall_secs,
            retrain: self.retrain_command(&methods),
            methods,
            warnings: finding.warnings,
        };
        let reservations = [checks.warnings(), self.of_replies(&outcome, after), self.of_search(&outcome, run)];
        outcome.warnings.extend(reservations.concat());
        Ok(outcome)
    }

    fn of_replies(&self, outcome: &Outcome, test: &Scores<Measures>) -> Vec<String> {
        let mut warnings = Vec::new();
        let replies = || test.measures.replies.iter().map(|shown| shown.reply.as_str());
        if let Some(second) = outcome.second_check.as_ref().filter(|_| outcome.is_gamed()) {
            warnings.push(format!(
                "the checker's score rose by {}, but that of the second checker, which training never saw, by {}. The \
                 model may be gaming the first; read its replies",
                text::score(outcome.gain.mean),
                text::score(second.gain.mean)
            ));
        }
        warnings
            .extend(test.measures.second_checks.warnings().iter().map(|own| own.replacen("the ", "the second ", 1)));
        if let Some(constant) = outcome.constant.as_ref().filter(|_| outcome.learned && outcome.is_like_a_constant()) {
            warnings.push(format!(
                "always replying {:?} scores {}, and the model is not clearly better than that. It may have learned only \
                 the form, or the checker may be too easy",
                constant.reply,
                text::score(constant.score)
            ));
        }
        let labels = self.prepared.check.labels();
        let is_given = |label: &str| replies().any(|reply| reply.to_lowercase().contains(&label.to_lowercase()));
        let is_due =
            |label: &str| test.measures.replies.iter().any(|own| own.answer.as_deref().map(str::trim) == Some(label));
        let unused: Vec<&str> = labels.into_iter().filter(|label| is_due(label) && !is_given(label)).collect();
        if let Some((reply, share)) =
            test.measures.commonest_reply().filter(|own| own.1 >= 0.9 && test.values.len() >= 10)
        {
            warnings.push(format!(
                "the replies have collapsed: {:.0}% of them are {:?}",
                100.0 * share,
                shortened(&reply)
            ));
        } else if !unused.is_empty() {
            warnings.push(format!("on the test the model never gives these answers: {}", unused.join(", ")));
        }
        if outcome.cut_off >= 0.1 && self.request.task.min_tokens < self.prepared.check.original.max_tokens {
            warnings.push(format!(
                "{:.0}% of the test replies were cut off at {} tokens; raise max_tokens if they need more",
                100.0 * outcome.cut_off,
                self.prepared.check.original.max_tokens
            ));
        }
        warnings
    }

    fn of_search(&self, outcome: &Outcome, run: &Run) -> Vec<String> {
        let mut warnings = Vec::new();
        let sampling: Vec<_> = run.trials().iter().filter(|trial| trial.detail.samples.groups > 0).collect();
        if !outcome.learned && !sampling.is_empty() && sampling.iter().all(|trial| trial.detail.mixed_groups == 0) {
            warnings.push(
                "no sample ever scored above another for the same prompt, so there was nothing to learn from. If none \
                 passes, add an `answer` to some rows, show an example in the prompt, or have the checker give partial \
                 credit"
                    .into(),
            );
        }
        let tested = outcome.test.episodes;
        let all = self.prepared.check.test_rows;
        if tested < all && self.request.task.env.is_none() {
            warnings.push(format!(
                "the test used {tested} of {all} rows, to save time or tokens; `rlsmith eval` scores them all"
            ));
        } else if tested < FEW_ROWS {
            warnings.push(format!(
                "the test has only {}, so it can show only a large gain; add more",
                counted(tested, "row")
            ));
        }
        if self.ledger.has_refused(KEPT_BY_TRAINING) {
            warnings.push("the search ended when it had spent its share of --llm-tokens".into());
        }
        if self.round > 0 {
            warnings.push(format!(
                "these test rows have now been read {} times, once in each round. Stopping when the score looks good \
                 makes it a little lucky",
                self.round + 1
            ));
        }
        warnings
    }

    /// Only one method can be given to `train`.
    fn retrain_command(&self, methods: &[Stage]) -> Option<String> {
        let task = &self.request.task;
        let [stage] = methods else { return None };
        let config =
            Config::new(Method::parse(&stage.algorithm).ok()?, &stage.config).ok().filter(|_| task.has_file)?;
        let steps = stage.updates.max(1).to_string();
        let mut words =
            ["rlsmith", "train", &task.name, "--algo", &stage.algorithm, "--steps", &steps].map(String::from).to_vec();
        for (name, value) in &config.changes() {
            words.extend(["--set".into(), text::assignment(name, value)]);
        }
        Some(text::command_line(&words))
    }
}
