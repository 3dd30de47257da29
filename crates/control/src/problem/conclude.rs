//! The engine's finding as the result of `fit` or `train`, with the command that trains the winner again.

use std::path::Path;

use rlsmith_base::{Error, text};
use rlsmith_engine::{Conclusion, Finding};
use rlsmith_env::Failures;
use rlsmith_policy::Policy;
use rlsmith_search::Origin;
use serde_json::{Map, Value, json};

use super::Control;
use crate::behaviour::{Behaviour, Shown, Tested};
use crate::describe::farming_caution;
use crate::detail::{Run, Trial, config_of};
use crate::jobs::Measures;
use crate::outcome::{Details, Outcome};
use crate::reward_design::Farming;
use crate::schedule::Change;
use crate::spec::Baseline;
use crate::standing::Standing;

const REWARD_WARNING: &str = "the policy adapts to its rewards, and was tested seeing them; give it each step's, as in \
                              `policy.act(observation, reward=reward)`, or it may score less";

fn differences(before: &Map<String, Value>, after: &Map<String, Value>) -> Map<String, Value> {
    after.clone().into_iter().filter(|(name, value)| before.get(name) != Some(value)).collect()
}

fn failures_warning(trials: &[Trial]) -> Option<String> {
    let mut failures = Failures::default();
    for trial in trials {
        failures.add(&trial.detail.failures);
    }
    let episodes = text::counted(failures.count as usize, "episode");
    Some(format!(
        "{episodes} of training and validation failed, at the cost of only those. In one, {}",
        failures.first?
    ))
}

impl Control {
    pub(super) fn outcome(&self, finding: Finding<Measures>, run: &Run) -> Result<Outcome, Error> {
        let env = &self.request.env;
        let is_training = self.sizing.is_training;
        let first_look = self.sizing.check.random;
        let evidence = finding.evidence;
        let winner = &run.trials()[evidence.best_trial];
        let policy = Policy::from_bytes(&finding.artifact)?;
        let (ancestor, schedule) = self.lineage(winner, run.trials());
        let farmed = run.trials().iter().filter(|trial| Farming::of(trial, Some(first_look.mean)).is_some());
        let Some([played, _]) = &finding.tests else { unreachable!("a policy is tested on episodes") };
        let check = &self.sizing.check;
        let worst_seen = finding.worst_validated;
        let tested = Tested { played, env, check: Some(check), episode_cap: check.episode_cap, worst_seen };
        run.attach(Shown::FILE, &Shown::of(&tested, &check.spaces))?;
        let standing = Standing::of(played, finding.incumbent_test.as_ref())?;
        let against_random = finding.verdict.against_random;
        let mut reservations = [standing.reservations(), tested.reservations()].concat();
        reservations.extend(farming_caution(winner, Some(first_look.mean)));
        let mut warnings = [&reservations[..], &finding.warnings, &tested.warnings(false)].concat();
        warnings.extend(failures_warning(run.trials()));
        reservations.extend(finding.verdict.doubts);
        warnings.extend(policy.uses_reward().then(|| REWARD_WARNING.into()));
        let evolved = winner.detail.evolved.as_ref();
        Ok(Outcome {
            run: run.folder().into(),
            algorithm: winner.candidate.algorithm.clone(),
            config: ancestor.candidate.values.clone(),
            trials: run.trials().len(),
            env_steps: if is_training { winner.train_steps } else { finding.env_steps },
            wall_secs: finding.wall_secs,
            test: evidence.test,
            random: evidence.random.unwrap_or(first_look),
            learned: against_random == Some(Conclusion::Better),
            still_rising: finding.still_rising,
            seed_scores: evidence.seed_scores,
            warnings,
            details: Details {
                standing,
                behaviour: Some(Behaviour::of(played)),
                too_few_episodes: against_random == Some(Conclusion::TooClose),
                reservations,
                env: env.label().into(),
                metric: env.metric_name().into(),
                failed_trials: run.trials().iter().filter(|trial| trial.has_failed()).count(),
                best_trial: winner.id,
                train_steps: winner.best.map_or(0, |best| best.train_steps),
                train_secs: is_training.then_some(winner.train_secs),
                samples: policy.samples(),
                llm_tokens: finding.llm_tokens,
                farmed_trials: farmed.map(|trial| trial.id).collect(),
                rules: rlsmith_export::rules(policy.model(), &env.task.names().observation),
                opponent: check
                    .spaces
                    .is_contest()
                    .then(|| if env.baseline.is_some() { "your controller" } else { "random play" }.into()),
                retrain: self.retrain_command(winner, (!schedule.is_empty()).then(|| run.folder())),
                evolved: evolved.map_or(Map::new(), |evolved| differences(&winner.candidate.values, evolved.values())),
                schedule,
            },
        })
    }

    /// The trial that a line of descent started with, and how its settings changed on the way to `trial`.
    fn lineage<'a>(&self, mut trial: &'a Trial, trials: &'a [Trial]) -> (&'a Trial, Vec<Change>) {
        let mut schedule = self.request.training().map_or(Vec::new(), |training| training.schedule.clone());
        while let Origin::Offspring { of, .. } = trial.origin {
            let settings = differences(&trials[of].candidate.values, &trial.candidate.values);
            schedule.insert(0, Change { at_steps: trial.inherited_steps, settings });
            trial = &trials[of];
        }
        (trial, schedule)
    }

    /// A schedule is too long for flags, and is read from the run that has it.
    fn retrain_command(&self, winner: &Trial, run_with_schedule: Option<&Path>) -> Option<String> {
        let env = &self.request.env;
        if env.is_object || matches!(env.baseline, Some(Baseline::Object(_))) {
            return None;
        }
        let steps = winner.best?.train_steps.max(1);
        let mut config = config_of(&winner.candidate).ok()?;
        if let Some(fraction) = config.values().get("exploration_fraction").and_then(Value::as_f64) {
            // It is a share of the training, which was planned at another length.
            let rescaled = (fraction * winner.planned_steps as f64 / steps as f64).min(1.0);
            config.set("exploration_fraction", &json!((rescaled * 1e4).round() / 1e4)).ok()?;
        }
        let mut words = vec!["rlsmith".to_owned(), "train".into(), env.label().into()];
        let mut option = |flag: &str, value: String| words.extend([format!("--{flag}"), value]);
        if let Some(run) = run_with_schedule {
            option("config", run.to_string_lossy().into());
        } else {
            option("algo", config.algorithm().to_string());
            option("steps", steps.to_string());
            for (name, value) in &config.changes() {
                option("set", text::assignment(name, value));
            }
        }
        // As a flag, an argument of the task file's would win over its variations.
        for (key, value) in env.args.iter().filter(|(key, _)| !env.task.varies(key)) {
            option("env-arg", text::assignment(key, value));
        }
        for (flag, args) in [("validation-arg", &env.validation_args), ("test-arg", &env.test_args)] {
            for (key, value) in args {
                option(flag, text::assignment(key, value));
            }
        }
        env.baseline.iter().for_each(|baseline| option("baseline", baseline.label()));
        env.logs.iter().for_each(|logs| option("logs", logs.file.to_string_lossy().into()));
        env.limits.iter().for_each(|limit| option("limit", limit.clone()));
        env.task.vary.iter().for_each(|range| option("vary", range.to_string()));
        if let Some(metric) = &env.metric {
            option("metric", metric.clone());
        }
        if let Some(steps) = env.max_episode_steps {
            option("max-episode-steps", steps.to_string());
        }
        if let Some(most) = env.max_envs {
            option("max-envs", most.to_string());
        }
        if env.no_native {
            words.push("--no-native".into());
        }
        Some(text::command_line(&words))
    }
}
