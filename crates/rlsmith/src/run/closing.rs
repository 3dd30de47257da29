//! The end of a run: chooses among the best policies on fresh validation episodes, and only then tests the winner.

use std::time::{Duration, Instant};

use rlsmith_base::{Error, Role, Seeds, mix, text};
use rlsmith_learn::Config;
use rlsmith_policy::Policy;
use rlsmith_policy::internal::Model;
use rlsmith_search::statistics::mean;
use rlsmith_search::{Origin, seeds_of, was_still_rising};
use serde_json::{Map, Value, json};

use super::driver::Driver;
use super::plan::{CHOOSING_SHARE, MOST_TEST_EPISODES};
use crate::Outcome;
use crate::check::{FEWEST_TEST_EPISODES, TEST_SHARE};
use crate::design::Farming;
use crate::outcome::Details;
use crate::request::{Change, Goal};
use crate::store::PolicyKey;
use crate::trial::Trial;
use crate::work::{Evaluation, Played};

/// These episodes start this far along the validation seeds, clear of all that trials were scored on.
const CHOOSING_FROM: u64 = 2_000_000;
const MOST_CHOOSING_EPISODES: f64 = 20_000.0;
/// Fewer episodes than this would choose worse than the scores that the trials already have.
const FEWEST_CHOOSING_EPISODES: f64 = 6.0;

struct Finalist {
    trial: usize,
    policy: Policy,
    scores: Vec<f64>,
}

fn differences(before: &Config, after: &Config) -> Map<String, Value> {
    after.values().clone().into_iter().filter(|(name, value)| before.values().get(name) != Some(value)).collect()
}

impl Driver<'_> {
    pub fn close(mut self, round: u64) -> Result<Outcome, Error> {
        let Finalist { trial, policy, .. } = self.choose()?;
        self.store.write_policy(&policy.to_bytes())?;
        let [test, random] = self.test(trial, &policy, round)?;
        let (test, random) = (test.estimate()?, random.estimate().unwrap_or(self.plan.checkup.random));
        self.refresh_history();
        let (history, winner) = (std::mem::take(&mut self.history), self.trials[trial].clone());
        let (is_training, (first_config, schedule)) = (self.plan.is_training(), self.lineage(&winner));
        let mut outcome = Outcome {
            run: self.store.folder.clone(),
            algorithm: winner.config.algorithm().to_string(),
            config: first_config.values().clone(),
            trials: self.trials.len(),
            env_steps: if is_training { winner.train_steps } else { self.env_steps() },
            wall_secs: 0.0,
            test,
            random,
            learned: test.clearly_above(&random),
            still_rising: was_still_rising(&history[trial], self.plan.checkup.random.mean),
            seed_scores: seeds_of(&history, trial).into_iter().filter_map(|seed| history[seed].score).collect(),
            warnings: self.warnings.clone(),
            details: Details {
                env: self.plan.request.env.label().into(),
                metric: self.plan.request.env.metric.clone().unwrap_or("return".into()),
                failed_trials: self.trials.iter().filter(|trial| trial.has_failed()).count(),
                best_trial: trial,
                train_steps: winner.best.map_or(0, |best| best.train_steps),
                train_secs: is_training.then_some(winner.train_secs),
                samples: policy.samples(),
                farmed_trials: self
                    .trials
                    .iter()
                    .filter(|trial| Farming::of(trial, Some(self.plan.checkup.random.mean)).is_some())
                    .map(|trial| trial.id)
                    .collect(),
                rules: rlsmith_export::rules(policy.model(), &self.plan.request.env.task.names().observation),
                retrain: self.retrain_command(&winner, !schedule.is_empty()),
                evolved: winner.evolved.as_ref().map_or(Map::new(), |evolved| differences(&winner.config, evolved)),
                schedule,
            },
        };
        let Driver { store, trials, crew, clock, .. } = self;
        let env_steps = crew.env_steps;
        drop(crew);
        store.sweep(trials);
        outcome.wall_secs = clock.total_secs();
        store.commit_tally(crate::store::Tally { wall_secs: outcome.wall_secs, env_steps })?;
        store.write_result(&outcome)?;
        Ok(outcome)
    }

    /// Successive halving over the best policies, each both greedy and sampling where it can sample.
    fn choose(&mut self) -> Result<Finalist, Error> {
        let (mut finalists, mut twins) = (Vec::new(), Vec::new());
        for trial in self.ranking() {
            let policy = Policy::from_bytes(&self.store.policies[&PolicyKey { trial, under_way: false }])?;
            if policy.model().head.can_sample() && twins.len() < 2 {
                let twin = Policy::from_model(Model { samples: !policy.samples(), ..policy.model().clone() });
                twins.push(Finalist { trial, policy: twin, scores: vec![] });
            }
            finalists.push(Finalist { trial, policy, scores: vec![] });
        }
        let Some(leader) = finalists.first().map(|finalist| self.trials[finalist.trial].best) else {
            return Err(Error::Input("the budget ran out before any trial had a policy; give a larger one".into()));
        };
        let mut affordable = self.plan.episodes_in(CHOOSING_SHARE, self.plan.episode_cost(leader), self.env_steps());
        let fewest = FEWEST_CHOOSING_EPISODES.max(self.plan.batch() as f64);
        if self.plan.is_training() || affordable < 2.0 * fewest {
            return Ok(finalists.swap_remove(0));
        }
        self.crew.status.phase = "choosing a policy";
        // The best two come first, then their twins, so that a small allowance is spent on those.
        finalists.splice(finalists.len().min(2)..finalists.len().min(2), twins);
        let confirmed_on = leader.and_then(|best| best.score).map_or(0, |score| score.episodes) as f64;
        finalists.truncate(((affordable / fewest.max(confirmed_on)) as usize).max(2));
        let deadline =
            self.plan.limits.secs.map(|limit| Instant::now() + Duration::from_secs_f64(1.1 * CHOOSING_SHARE * limit));
        let hard_steps =
            self.plan.limits.env_steps.map(|limit| self.env_steps() + (CHOOSING_SHARE * limit as f64) as u64);
        let mut played_before = 0;
        while finalists.len() > 1 {
            let round = if finalists.len() > 3 { affordable / 2.0 } else { affordable };
            let episodes = self.plan.in_batches((round / finalists.len() as f64).min(MOST_CHOOSING_EPISODES) as usize);
            let seeds = Seeds::new(Role::Validation, self.plan.request.seed).skip(CHOOSING_FROM + played_before);
            let steps_each = hard_steps.map(|most| most.saturating_sub(self.env_steps()) / finalists.len() as u64);
            let evaluation = |finalist: &Finalist| Evaluation {
                hard_steps: steps_each,
                ..self.evaluation(Some(&finalist.policy), seeds, episodes)
            };
            let evaluations: Vec<_> = finalists.iter().map(evaluation).collect();
            let results = match self.crew.play(&evaluations, deadline) {
                Err(Error::Environment(message)) => {
                    self.warn(format!("the finalists could not be compared on fresh episodes: {message}"));
                    break;
                }
                results => results?,
            };
            // Only those who played the whole round can be compared; the order so far settles the rest.
            let mut compared: Vec<(usize, f64)> = Vec::new();
            for (index, played) in results.into_iter().enumerate().filter(|(_, played)| played.scores.len() == episodes)
            {
                finalists[index].scores.extend(played.scores);
                compared.push((index, mean(&finalists[index].scores)));
            }
            if compared.first().is_none_or(|first| first.0 != 0) {
                break;
            }
            compared.sort_by(|a, b| b.1.total_cmp(&a.1));
            compared.truncate(if finalists.len() > 3 { 3 } else { 1 });
            let mut field: Vec<_> = finalists.into_iter().map(Some).collect();
            finalists = compared.iter().filter_map(|&(index, _)| field[index].take()).collect();
            (affordable, played_before) = (affordable - round, played_before + episodes as u64);
        }
        Ok(finalists.swap_remove(0))
    }

    fn evaluation(&self, policy: Option<&Policy>, seeds: Seeds, episodes: usize) -> Evaluation {
        Evaluation::of(policy, seeds, episodes, self.plan.checkup.episode_cap, &self.plan.request.env)
    }

    /// Plays the policy and random play on the test seeds. The counts are fixed before the first episode.
    fn test(&mut self, trial: usize, policy: &Policy, round: u64) -> Result<[Played; 2], Error> {
        self.crew.status.phase = "testing on unseen seeds";
        let (plan, best, spent) = (&self.plan, self.trials[trial].best, self.env_steps());
        let steps_left = plan.limits.env_steps.map(|limit| limit.saturating_sub(spent));
        let shares_left = [
            self.crew.secs_left().map(|left| 0.9 * plan.share(0.0, left) * plan.workers as f64),
            steps_left.map(|left| plan.share(left as f64, 0.0)),
        ];
        let share = shares_left.into_iter().flatten().fold(TEST_SHARE, f64::min);
        let count = |share: f64, cost, most: usize| {
            plan.in_batches(plan.episodes_in(share, cost, spent) as usize).min(most).max(FEWEST_TEST_EPISODES)
        };
        let (own_cost, random_cost) = (plan.episode_cost(best), plan.episode_cost(None));
        let random_count = count(share / 6.0, random_cost, MOST_TEST_EPISODES);
        let own_share = share - random_count as f64 * plan.share(random_cost.0, random_cost.1);
        // Test episodes may run longer than those seen, and the count must hold all the same.
        let longest = best.map_or(0, |best| best.longest_episode) as f64;
        let margin = (longest / own_cost.0).clamp(1.0, 1.5);
        let own_count = count(own_share, (margin * own_cost.0, 1.1 * margin * own_cost.1), MOST_TEST_EPISODES);
        let random_count = random_count.min(own_count);

        let seeds = Seeds::new(Role::Test, mix(plan.request.seed, round));
        let weights = [own_count as f64 * own_cost.0 * margin, random_count as f64 * random_cost.0];
        let evaluations = [(Some(policy), own_count, weights[0]), (None, random_count, weights[1])].map(
            |(policy, episodes, weight)| {
                let hard_steps = steps_left.map(|left| (left as f64 * weight / (weights[0] + weights[1])) as u64);
                Evaluation { hard_steps, ..self.evaluation(policy, seeds, episodes) }
            },
        );
        // A run that is resumed with no time left still needs its test.
        let overtime = |limit: f64| {
            (0.03 * limit)
                .max(1.0)
                .max(3.0 * FEWEST_TEST_EPISODES as f64 * own_cost.1 - self.crew.secs_left().unwrap_or(0.0))
        };
        let deadline =
            plan.limits.secs.map(|limit| self.clock.at(limit.max(self.clock.secs() + 1.0) + overtime(limit)));
        let mut results = self.crew.play(&evaluations, deadline)?;
        let (random, test) = (results.swap_remove(1), results.swap_remove(0));
        if test.scores.len() < own_count.min(test.distinct.unwrap_or(usize::MAX)) {
            self.warn(format!(
                "the limit was reached after {} of {own_count} test episodes; `rlsmith eval` can play more",
                test.scores.len()
            ));
        }
        if let Some(warning) = test.cap_warning(self.plan.checkup.episode_cap, &self.plan.request.env) {
            self.warn(warning);
        }
        Ok([test, random])
    }

    /// The settings that a trial's line of descent started with, and how they changed on the way to it.
    fn lineage(&self, trial: &Trial) -> (Config, Vec<Change>) {
        if let Goal::Train(training) = &self.plan.request.goal {
            return (trial.config.clone(), training.schedule.clone());
        }
        let (mut trial, mut schedule) = (trial, Vec::new());
        while let Origin::Offspring { of, .. } = trial.origin {
            schedule.insert(
                0,
                Change {
                    at_steps: trial.inherited_steps,
                    settings: differences(&self.trials[of].config, &trial.config),
                },
            );
            trial = &self.trials[of];
        }
        (trial.config.clone(), schedule)
    }

    fn retrain_command(&self, winner: &Trial, has_schedule: bool) -> Option<String> {
        let (env, steps) = (&self.plan.request.env, winner.best?.train_steps.max(1));
        let mut config = winner.config.clone();
        if let Some(fraction) = config.values().get("exploration_fraction").and_then(|value| value.as_f64()) {
            // It is a share of the training, which was planned at another length.
            let rescaled = (fraction * winner.planned_steps as f64 / steps as f64).min(1.0);
            config.set("exploration_fraction", &json!((rescaled * 1e4).round() / 1e4)).ok()?;
        }
        let mut words = vec!["rlsmith".to_owned(), "train".into(), env.label().into()];
        let mut option = |flag: &str, value: String| words.extend([format!("--{flag}"), value]);
        if has_schedule {
            option("config", self.store.folder.to_string_lossy().into());
            config = Config::new(config.algorithm());
        } else {
            option("algo", config.algorithm().to_string());
            option("steps", steps.to_string());
        }
        let assignments = [
            ("set", &config.changes()),
            ("env-arg", &env.args),
            ("validation-arg", &env.validation_args),
            ("test-arg", &env.test_args),
        ];
        for (flag, values) in assignments {
            // As a flag, an argument of the task file's would win over its variations.
            let given = values.iter().filter(|(key, _)| flag != "env-arg" || !env.task.varies(key));
            given.for_each(|(key, value)| option(flag, text::assignment(key, value)));
        }
        env.metric.iter().for_each(|metric| option("metric", metric.clone()));
        env.max_episode_steps.iter().for_each(|steps| option("max-episode-steps", steps.to_string()));
        env.max_envs.iter().for_each(|most| option("max-envs", most.to_string()));
        words.extend(env.no_native.then(|| "--no-native".into()));
        (!env.is_object).then(|| words.iter().map(|word| text::quoted(word)).collect::<Vec<_>>().join(" "))
    }
}
