//! The search for a language task. A budget holds few trials, so each one goes on from the best model so far.
//!
//! Every method gets a first try, the cheapest first. A trial is lengthened while it keeps gaining. After that, a
//! method's next trial changes its settings by what went wrong in its last. Where that leaves a choice, the search's
//! model makes it, from what the method's trials have gained.

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rlsmith_base::mix;
use rlsmith_nn::Rng;
use rlsmith_search::{
    Budget, Dimension, Domain, Family, Model, Origin, Point, Proposal, Reading, State, Strategy, Trial,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::methods::{Config, Method, Setting, VARIANTS};

/// Beside its settings, a point has [`Notes`] under this key.
const NOTES: &str = "notes";
/// Segments in a row without a better score, after which a trial ends.
const PATIENCE: usize = 2;
/// How many changes of the settings the model chooses among.
const CANDIDATES: usize = 12;

/// What the strategy knows of a trial beside its scores.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Notes {
    pub from: Option<usize>,
    pub start_score: Option<f64>,
    /// Whether nearly all its validation replies are one and the same.
    pub has_collapsed: bool,
    /// Whether none of its latest groups had a reply that was better than another.
    pub is_barren: bool,
    /// Whether it passed every one of many validation rows, so that no better model could be told from it.
    pub is_perfect: bool,
}

impl Notes {
    pub fn of(point: &Point) -> Self {
        point.values.get(NOTES).and_then(|notes| Self::deserialize(notes).ok()).unwrap_or_default()
    }

    pub fn point(self, method: Method, mut values: Map<String, Value>) -> Point {
        values.insert(NOTES.into(), json!(self));
        Point { family: method as usize, values }
    }
}

pub struct Chain {
    /// With the user's settings.
    pub starts: Vec<Config>,
    pub fixed: Map<String, Value>,
    pub tunes: bool,
    /// The original's validation score, and about its standard error.
    pub baseline: f64,
    pub noise: f64,
    /// The share of the budget that the shortest useful segment takes.
    pub least_cost: f64,
    pub seed: u64,
    /// Whether the tokens that the search may spend on a language model are gone.
    pub is_spent: Box<dyn Fn() -> bool>,
}

fn method_of(trial: &Trial) -> Method {
    Method::ALL[trial.point.family]
}

/// The settings of a method that the search changes.
fn family(method: Method) -> Family {
    let range = |low, high| Domain::Range { low, high, log: true, integer: false };
    let choices = |names: &[&str]| Domain::Unordered(names.iter().map(|&name| name.into()).collect());
    let domains = [
        ("examples", range(1.0, 8.0)),
        ("learning_rate", range(1e-5, 1e-3)),
        ("prompts_per_step", range(2.0, 32.0)),
        ("group_size", range(4.0, 32.0)),
        ("temperature", range(0.7, 1.3)),
        ("beta", range(0.03, 0.3)),
        ("variant", choices(&VARIANTS)),
        ("step_rewards", choices(&["checker", "rollouts", "none"])),
    ];
    let own = domains.into_iter().filter(|(name, _)| Setting::named(name).is_ok_and(|setting| setting.is_for(method)));
    Family { dimensions: own.map(|(name, domain)| Dimension { name: name.into(), domain }).collect() }
}

impl Strategy for Chain {
    fn next(&self, trials: &[Trial], budget: Budget) -> Proposal {
        let is_solved = trials.iter().any(|trial| Notes::of(&trial.point).is_perfect);
        if is_solved || (self.is_spent)() || (budget.reach < self.least_cost && !trials.is_empty()) {
            return Proposal::Nothing;
        }
        let leader = self.leader(trials);
        let top = leader.and_then(|leader| trials[leader].score).unwrap_or(self.baseline);
        let hopeful = self.hopeful(trials, top);
        let extend = |trial| Proposal::Extend { trial, cost: 1.0 };
        if let Some(&trial) = hopeful.iter().find(|&&trial| self.stale_segments(&trials[trial]) == 0) {
            return extend(trial);
        }
        let untried = self.starts.iter().position(|start| trials.iter().all(|own| method_of(own) != start.method));
        let (origin, config) = match (untried, hopeful.first()) {
            (Some(index), _) if budget.may_start => (Origin::Portfolio { index }, self.starts[index].clone()),
            (_, Some(&trial)) => return extend(trial),
            _ if budget.may_start => (Origin::Sampled, self.next_config(trials)),
            _ => return Proposal::Nothing,
        };
        // Answers teach what examples would show, and without examples every step is cheaper.
        let is_first_sft = config.method == Method::Sft && origin != Origin::Sampled;
        let from = leader.filter(|_| !is_first_sft);
        let notes = Notes { from, start_score: from.and_then(|from| trials[from].score), ..Notes::default() };
        Proposal::Start { point: notes.point(config.method, config.values), origin, cost: 1.0 }
    }

    fn worth_keeping(&self, trials: &[Trial], _: usize) -> Vec<usize> {
        let top = trials.iter().filter_map(|trial| trial.score).fold(self.baseline, f64::max);
        self.hopeful(trials, top)
    }
}

impl Chain {
    /// The best trial that beats the original. One that has collapsed is a dead end, whatever it scores.
    fn leader(&self, trials: &[Trial]) -> Option<usize> {
        let score = |&index: &usize| trials[index].score.unwrap_or(f64::MIN);
        let is_dead_end = |trial: &Trial| Notes::of(&trial.point).has_collapsed && self.stale_segments(trial) == 0;
        let sound = (0..trials.len()).filter(|index| score(index) > self.baseline && !is_dead_end(&trials[*index]));
        sound.rev().max_by(|a, b| score(a).total_cmp(&score(b)))
    }

    /// From the score that it began with.
    fn scores(&self, trial: &Trial) -> Vec<f64> {
        let start = Notes::of(&trial.point).start_score.unwrap_or(self.baseline);
        std::iter::once(start).chain(trial.curve.iter().map(|point| point.1)).collect()
    }

    fn stale_segments(&self, trial: &Trial) -> usize {
        let scores = self.scores(trial);
        let best = (0..scores.len()).rev().max_by(|&a, &b| scores[a].total_cmp(&scores[b])).unwrap_or(0);
        scores.len() - 1 - best
    }

    /// The trials that another segment might bring past `top`, the likeliest first.
    fn hopeful(&self, trials: &[Trial], top: f64) -> Vec<usize> {
        let mut hopes = Vec::new();
        for (index, trial) in trials.iter().enumerate() {
            let notes = Notes::of(&trial.point);
            let [.., before, latest] = self.scores(trial)[..] else { continue };
            let hope = latest + (latest - before).max(0.0) + self.noise;
            let is_healthy = !notes.has_collapsed && !notes.is_barren && self.stale_segments(trial) < PATIENCE;
            if trial.state == State::Idle && trial.extendable && is_healthy && hope >= top {
                hopes.push((index, hope));
            }
        }
        hopes.sort_by(|a, b| b.1.total_cmp(&a.1));
        hopes.into_iter().map(|hope| hope.0).collect()
    }

    fn has_gained(&self, trial: &Trial) -> bool {
        trial.score.is_some_and(|score| score > self.scores(trial)[0] + self.noise)
    }

    /// Methods take turns, and one that has brought gains gets more of them.
    fn next_config(&self, trials: &[Trial]) -> Config {
        let of = |start: &Config| trials.iter().filter(|trial| method_of(trial) == start.method).collect::<Vec<_>>();
        let wear = |start: &&Config| {
            let own = of(start);
            let gains = own.iter().filter(|trial| self.has_gained(trial)).count();
            let handicap = if matches!(start.method, Method::Prompt | Method::Rft) { 2.0 } else { 1.0 };
            handicap * own.len() as f64 / (1 + gains) as f64
        };
        let start = self.starts.iter().min_by(|a, b| wear(a).total_cmp(&wear(b))).expect("there is a method");
        let earlier = of(start);
        let Some(last) = earlier.last().filter(|_| self.tunes) else { return start.clone() };
        let rng = &mut Rng::seed_from_u64(mix(self.seed, trials.len() as u64));
        let candidate = |_| {
            let mut values = self.reaction(last, rng);
            values.extend(self.fixed.clone());
            Point { family: start.method as usize, values }
        };
        let mut candidates: Vec<Point> = (0..CANDIDATES).map(candidate).collect();
        // Trials start from different models, so it is their gains that compare.
        let gain = |trial: &Trial| Some(trial.score? - self.scores(trial)[0]);
        let readings: Vec<Reading> = earlier.iter().map(|trial| Reading::of(trial, None, gain(trial))).collect();
        if let Some(forecast) = Model::default().forecast(&family(start.method), &readings) {
            candidates = forecast.by_promise(candidates);
        }
        Config::new(start.method, &candidates[0].values).unwrap_or_else(|_| start.clone())
    }

    /// The settings of `last`, changed by how it went.
    fn reaction(&self, last: &Trial, rng: &mut Rng) -> Map<String, Value> {
        let notes = Notes::of(&last.point);
        let scores = self.scores(last);
        let old = Config { method: method_of(last), values: last.point.values.clone() };
        let mut new = old.values.clone();
        let mut set = |name: &str, value: Value| _ = new.insert(name.into(), value);
        let rate = |factor: f64| {
            let rate = (old.number("learning_rate") * factor).clamp(1e-5, 1e-3);
            json!(format!("{rate:.1e}").parse().unwrap_or(rate))
        };
        let doubled = |name: &str| json!((2 * old.whole(name)).min(32));
        if old.method == Method::Prompt {
            set("examples", json!([1, 2, 4, 8].choose(rng)));
        } else if notes.has_collapsed {
            set("learning_rate", rate(1.0 / 3.0));
            set("prompts_per_step", doubled("prompts_per_step"));
            set("kl_coef", json!(0.05));
            set("temperature", json!(1.2));
        } else if notes.is_barren {
            set("group_size", doubled("group_size"));
            set("second_attempts", json!(4));
            set("temperature", json!([0.7, 1.0, 1.3].choose(rng)));
        } else if last.state == State::Failed || scores[scores.len() - 1] < scores[0] - self.noise {
            set("learning_rate", rate(1.0 / 3.0));
        } else if self.has_gained(last) {
            // It has levelled off, and quieter steps may take it further.
            set("learning_rate", rate(0.5));
            set("prompts_per_step", doubled("prompts_per_step"));
        } else {
            set("learning_rate", rate(if rng.random_bool(0.67) { 2.5 } else { 0.4 }));
            let variant = VARIANTS[rng.random_range(0..VARIANTS.len())];
            set("variant", json!(variant));
            set("n_epochs", json!(if variant == "gspo" { 2 } else { 1 }));
            // Rollouts cost nothing where replies have one step.
            set("step_rewards", json!(if rng.random_bool(0.25) { "rollouts" } else { "checker" }));
            set("beta", json!([0.03, 0.1, 0.3].choose(rng)));
        }
        new
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::methods::Method::*;

    const OPEN: Budget = Budget { used: 0.5, reach: 0.5, may_start: true };

    fn chain(methods: &[Method]) -> Chain {
        let starts = methods.iter().map(|&method| Config::new(method, &Map::new()).unwrap()).collect();
        Chain {
            starts,
            fixed: Map::new(),
            tunes: true,
            baseline: 0.2,
            noise: 0.04,
            least_cost: 0.01,
            seed: 0,
            is_spent: Box::new(|| false),
        }
    }

    fn trial(method: Method, scores: &[f64], notes: Notes) -> Trial {
        Trial {
            point: notes.point(method, Config::new(method, &Map::new()).unwrap().values),
            origin: Origin::Sampled,
            state: State::Idle,
            cost: 0.1,
            score: scores.iter().copied().reduce(f64::max),
            curve: scores.iter().map(|&score| (0.1, score)).collect(),
            practice: Vec::new(),
            error: 0.0,
            extendable: method != Prompt,
            segments: scores.len(),
        }
    }

    fn started(chain: &Chain, trials: &[Trial]) -> (Config, Option<usize>) {
        let Proposal::Start { point, .. } = chain.next(trials, OPEN) else { panic!("nothing was started") };
        (Config::new(Method::ALL[point.family], &point.values).unwrap(), Notes::of(&point).from)
    }

    #[test]
    fn a_rising_trial_goes_on_and_the_next_method_starts_from_its_best() {
        let chain = chain(&Method::ALL);
        let mut trials = vec![trial(Prompt, &[0.5], Notes::default())];
        let (config, from) = started(&chain, &trials);
        assert_eq!((config.method, from), (Sft, None));
        trials.push(trial(Sft, &[0.45], Notes::default()));
        assert_eq!(chain.next(&trials, OPEN), Proposal::Extend { trial: 1, cost: 1.0 });
        trials[1] = trial(Sft, &[0.45, 0.8, 0.78], Notes::default());
        let (config, from) = started(&chain, &trials);
        assert_eq!((config.method, from), (Grpo, Some(1)));
        assert_eq!(chain.next(&trials, Budget { reach: 0.005, ..OPEN }), Proposal::Nothing);
    }

    #[test]
    fn a_stalled_method_moves_its_rate_towards_those_that_gained() {
        let at = |rate: f64, score: f64| {
            let mut own = trial(Grpo, &[score; 3], Notes::default());
            own.point.values["learning_rate"] = json!(rate);
            own
        };
        for (good, bad) in [(4e-5, 2.5e-4), (2.5e-4, 4e-5)] {
            let mut trials: Vec<Trial> = (0..3).flat_map(|_| [at(good, 0.4), at(bad, 0.1)]).collect();
            trials.push(at(1e-4, 0.2));
            let rate = |seed| started(&Chain { seed, ..chain(&[Grpo]) }, &trials).0.number("learning_rate");
            assert!((0..10).filter(|&seed| rate(seed) == good).count() >= 9, "{good}");
        }
    }

    #[test]
    fn each_kind_of_trouble_gets_its_own_remedy() {
        let mut chain = chain(&[Grpo]);
        let collapsed = [trial(Grpo, &[0.35], Notes { has_collapsed: true, ..Notes::default() })];
        let (config, from) = started(&chain, &collapsed);
        assert!(from.is_none() && config.number("learning_rate") < 5e-5 && config.number("kl_coef") > 0.0);
        let (config, _) = started(&chain, &[trial(Grpo, &[0.2], Notes { is_barren: true, ..Notes::default() })]);
        assert_eq!(config.whole("group_size"), 16);
        let (config, from) = started(&chain, &[trial(Grpo, &[0.05], Notes::default())]);
        assert!(from.is_none() && config.number("learning_rate") < 5e-5);

        chain.fixed.insert("learning_rate".into(), json!(1e-4));
        assert_eq!(started(&chain, &collapsed).0.number("learning_rate"), 1e-4);
    }
}
