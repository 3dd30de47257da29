//! The configurations that a search may try: their space, where to start, and their fit to a trial's length.
//! Only spaces and measured behaviour count here, never a name.

use rlsmith_base::Error;
use rlsmith_env::formula::Formula;
use rlsmith_learn::settings::{Range, SETTINGS, Setting};
use rlsmith_learn::{Algorithm, Config};
use rlsmith_search::{Dimension, Domain, Family, Point};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::plan::Plan;
use crate::memory;
use crate::request::{Goal, Search, Strategy};
use crate::trial::Trial;

/// The most of a time budget that a worker should spend building instances.
const BUILDING_SHARE: f64 = 0.15;

/// Starting configurations, best first.
#[derive(Deserialize)]
struct Portfolio {
    /// For environments whose steps are cheap.
    time_is_scarce: Vec<Start>,
    steps_are_scarce: Vec<Start>,
}

#[derive(Deserialize)]
struct Portfolios {
    discrete: Portfolio,
    continuous: Portfolio,
}

#[derive(Deserialize)]
struct Start {
    algorithm: Algorithm,
    settings: Map<String, Value>,
}

pub(super) struct Candidates {
    /// One for each family: an algorithm's defaults with the fixed settings.
    bases: Vec<Config>,
    /// The settings that may not be changed, not even to suit a trial's length.
    fixed: Vec<String>,
    /// The settings whose range the user gave, each with its family.
    ranged: Vec<(usize, &'static str)>,
    /// The user's reward formula.
    formula: Option<Formula>,
    pub families: Vec<Family>,
    pub portfolio: Vec<Point>,
    pub memory_per_job: u64,
    pub warnings: Vec<String>,
}

fn weight_name(index: usize) -> String {
    format!("weight {index}")
}

fn default_domain(range: Range) -> Option<Domain> {
    let list = |text| serde_json::from_str(text).ok();
    match range {
        Range::Fixed => None,
        Range::Linear(low, high) => Some(Domain::Range { low, high, log: false, integer: false }),
        Range::Log(low, high) => Some(Domain::Range { low, high, log: true, integer: false }),
        Range::NearOne(low, high) => Some(Domain::NearOne { low, high }),
        Range::Ordered(choices) => list(choices).map(Domain::Ordered),
        Range::Unordered(choices) => list(choices).map(Domain::Unordered),
    }
}

impl Candidates {
    pub fn new(plan: &Plan) -> Result<Self, Error> {
        let spaces = &plan.checkup.spaces;
        let every_setting = || SETTINGS.iter().map(|setting| setting.name.to_owned()).collect();
        let memory_per_job = memory::total_bytes() / plan.workers_on_a_machine as u64;
        let mut candidates = Self {
            bases: vec![],
            fixed: every_setting(),
            ranged: vec![],
            formula: None,
            families: vec![],
            portfolio: vec![],
            memory_per_job,
            warnings: vec![],
        };
        let mut space = Map::new();
        match &plan.request.goal {
            Goal::Tune(_) => unreachable!("a study has a driver of its own"),
            Goal::Train(training) => {
                training.config.algorithm().suits(spaces).map_err(Error::Input)?;
                candidates.bases.push(training.config.clone());
            }
            Goal::Fit(search) => {
                let (suitable, others): (Vec<_>, Vec<_>) =
                    search.allowed().into_iter().partition(|algorithm| algorithm.suits(spaces).is_ok());
                let reasons = others.iter().filter_map(|algorithm| algorithm.suits(spaces).err());
                if suitable.is_empty() {
                    return Err(Error::Input(reasons.collect::<Vec<_>>().join("\n")));
                }
                candidates.warnings.extend(reasons.filter(|_| !search.algorithms.is_empty()));
                candidates.bases = search.bases(&suitable).map_err(Error::Input)?;
                let left_out = suitable
                    .iter()
                    .filter(|&&algorithm| candidates.bases.iter().all(|base| base.algorithm() != algorithm));
                candidates.warnings.extend(
                    left_out
                        .map(|algorithm| format!("{algorithm} is left out, since it cannot take the fixed settings")),
                );
                space = search.space.clone();
                if !search.no_tune {
                    candidates.fixed = search.settings.keys().cloned().collect();
                    // Rules over earlier frames, or held for several steps, would be harder to read.
                    candidates.fixed.extend(
                        ["frame_stack", "action_repeat"]
                            .map(String::from)
                            .into_iter()
                            .filter(|_| search.wants_experts()),
                    );
                }
                candidates.fixed.extend((!plan.request.env.task.has_levels()).then(|| "curriculum".into()));
                candidates.add_portfolio(plan, search);
            }
        }
        (0..candidates.bases.len())
            .try_for_each(|family| candidates.add_family(family, plan, &space))
            .map_err(Error::Input)?;
        if let Goal::Fit(search) = &plan.request.goal {
            candidates.suit_strategy(search);
            candidates.add_weights(search);
        }
        let fits = |base| {
            memory::check_fit(
                base,
                spaces,
                if plan.is_training() { plan.planned_steps(base, 1.0) } else { 0 },
                memory_per_job,
            )
        };
        if candidates.bases.iter().all(|base| fits(base).is_err()) {
            candidates.bases.iter().try_for_each(fits).map_err(Error::Input)?;
        }
        Ok(candidates)
    }

    fn is_fixed(&self, name: &str) -> bool {
        self.fixed.iter().any(|fixed| fixed == name)
    }

    fn add_family(&mut self, family: usize, plan: &Plan, space: &Map<String, Value>) -> Result<(), String> {
        let algorithm = self.bases[family].algorithm();
        let mut given = crate::config_file::domains(space, algorithm)?;
        given.retain(|(name, _)| !self.is_fixed(name));
        let dimension = |setting: &Setting| {
            let is_open = !self.is_fixed(setting.name) && setting.matters(algorithm, &plan.checkup.spaces);
            let own = given.iter().find(|(name, _)| *name == setting.name).map(|(_, domain)| domain.clone());
            let domain = own.or_else(|| default_domain(setting.use_in(algorithm).filter(|_| is_open)?.search))?;
            Some(Dimension { name: setting.name.into(), domain })
        };
        self.families.push(Family { dimensions: SETTINGS.iter().filter_map(dimension).collect() });
        let keeps_to_starts =
            |search: &Search| if search.no_tune { !search.starts.is_empty() } else { search.design.is_some() };
        let has_other_starts =
            matches!(&plan.request.goal, Goal::Fit(search) if keeps_to_starts(search)) && !self.portfolio.is_empty();
        if self.portfolio.iter().all(|point| point.family != family) && !has_other_starts {
            self.portfolio.push(Point { family, values: self.bases[family].values().clone() });
        }
        for point in self.portfolio.iter_mut().filter(|point| point.family == family) {
            given.iter().for_each(|(name, domain)| point.values[*name] = domain.nearest(&point.values[*name]));
        }
        self.ranged.extend(given.into_iter().map(|(name, _)| (family, name)));
        Ok(())
    }

    fn add_portfolio(&mut self, plan: &Plan, search: &Search) {
        let spaces = &plan.checkup.spaces;
        let all: Portfolios = serde_json::from_str(include_str!("portfolio.json")).expect("a test reads the portfolio");
        let is_discrete = spaces.action.choice_counts().len() == spaces.action.flat_len();
        let own = if is_discrete { all.discrete } else { all.continuous };
        let mut starts = if plan.steps_are_scarce() { own.steps_are_scarce } else { own.time_is_scarce };
        // The one start that suits every space, and that changes nothing of what the agent sees or when it acts.
        starts.insert(
            if plan.steps_are_scarce() { starts.len() } else { 0 },
            Start { algorithm: Algorithm::Ppo, settings: Map::new() },
        );
        if Setting::find("scale_wide_actions").is_ok_and(|setting| setting.matters(Algorithm::Ppo, spaces)) {
            let settings = Map::from_iter([("scale_wide_actions".into(), false.into())]);
            starts.insert(1, Start { algorithm: Algorithm::Ppo, settings });
        }
        let mut earlier: Vec<Start> = search
            .starts
            .iter()
            .map(|config| Start { algorithm: config.algorithm(), settings: config.values().clone() })
            .collect();
        earlier.truncate(if search.no_tune { 1 } else { usize::MAX });
        if let Some(best) = earlier.first().filter(|_| search.design.is_some()) {
            // The environment's own reward is always a candidate, whatever the earlier run trained on.
            let mut plain = Start { algorithm: best.algorithm, settings: best.settings.clone() };
            plain.settings["reward"] = "".into();
            earlier.insert(0, plain);
        }
        starts.truncate(match (search.no_tune, &search.design) {
            (true, _) => 0,
            // Where the reward is at fault, more starts on it would only fail alike.
            (false, Some(_)) => 2,
            (false, None) => usize::MAX,
        });
        let earlier_count = earlier.len();
        starts.splice(0..0, earlier);
        for (place, start) in starts.into_iter().enumerate() {
            let Some(family) = self.bases.iter().position(|base| base.algorithm() == start.algorithm) else { continue };
            let mut values = self.bases[family].values().clone();
            let is_held =
                |name: &str| if search.no_tune { search.settings.contains_key(name) } else { self.is_fixed(name) };
            values.extend(start.settings.into_iter().filter(|(name, _)| !is_held(name)));
            if place >= earlier_count && !self.is_fixed("curriculum") {
                values["curriculum"] = ["learnability", "replay", "none"][self.portfolio.len() % 3].into();
            }
            if !self.portfolio.iter().any(|point| point.family == family && point.values == values) {
                self.portfolio.push(Point { family, values });
            }
        }
    }

    fn suit_strategy(&mut self, search: &Search) {
        if search.strategy != Strategy::Searl {
            return;
        }
        let is_held = |name: &&str| self.is_fixed(name) || self.ranged.iter().any(|ranged| ranged.1 == *name);
        let frozen: Vec<&str> = ["learning_rate", "net_arch", "noise_std", "tau"].into_iter().filter(is_held).collect();
        for point in &mut self.portfolio {
            (point.values["population"], point.values["frozen"]) = (search.population().into(), json!(frozen));
        }
    }

    /// Makes each `tune(...)` of the user's formula a dimension of every family.
    fn add_weights(&mut self, search: &Search) {
        self.formula = search.settings.get("reward").and_then(|text| Formula::parse(text.as_str()?.trim()).ok());
        for (index, weight) in self.formula.iter().flat_map(|formula| &formula.weights).enumerate() {
            let domain =
                Domain::Range { low: weight.low, high: weight.high, log: weight.is_logarithmic(), integer: false };
            let dimension = Dimension { name: weight_name(index), domain };
            self.families.iter_mut().for_each(|family| family.dimensions.push(dimension.clone()));
            self.portfolio
                .iter_mut()
                .for_each(|point| _ = point.values.insert(weight_name(index), weight.middle().into()));
        }
    }

    pub fn given_formula(&self) -> Option<String> {
        self.formula.as_ref().map(|formula| formula.with_weights(&[]))
    }

    pub fn weights(&self, point: &Point) -> Vec<f64> {
        (0..).map_while(|index| point.values.get(&weight_name(index))?.as_f64()).collect()
    }

    pub fn point(&self, trial: &Trial) -> Point {
        let family = self.bases.iter().position(|base| base.algorithm() == trial.config.algorithm()).unwrap_or(0);
        let weights =
            trial.composition.weights.iter().enumerate().map(|(index, &weight)| (weight_name(index), weight.into()));
        Point { family, values: trial.config.values().clone().into_iter().chain(weights).collect() }
    }

    /// The point's configuration, with as many instances as the environment allows. If it is a new one, it is also
    /// made to update often enough for a trial of this cost.
    pub fn config(&self, point: &Point, plan: &Plan, cost: f64, is_new: bool) -> Result<Config, String> {
        let (mut values, weights) = (point.values.clone(), self.weights(point));
        (0..weights.len()).for_each(|index| _ = values.shift_remove(&weight_name(index)));
        self.formula.iter().for_each(|formula| values["reward"] = formula.with_weights(&weights).into());
        let mut config = self.bases[point.family].clone().with(&values)?;
        let (settings, steps) = (config.settings(), plan.planned_steps(&config, cost));
        let may_adjust = |name: &str| is_new && !self.is_fixed(name) && !self.ranged.contains(&(point.family, name));
        let mut n_envs = settings.n_envs;
        if may_adjust("n_envs") {
            // Each instance should see several whole episodes.
            n_envs = n_envs.min((steps as f64 / (4.0 * plan.checkup.mean_episode_steps)) as usize);
            let buildable =
                plan.limits.secs.map_or(f64::MAX, |secs| BUILDING_SHARE * secs / plan.checkup.build_secs.max(1e-9));
            n_envs = n_envs.min(buildable as usize);
        }
        // One instance is kept for validation, unless there is only one or nothing is validated.
        let most = plan.max_instances.map_or(usize::MAX, |most| most - usize::from(!plan.is_training()));
        n_envs = plan.checkup.facts.fixed_instances.unwrap_or(n_envs.min(most).max(1));
        config.set("n_envs", &json!(n_envs))?;

        let decisions = steps / settings.action_repeat as u64;
        let mut adjusted = Vec::new();
        if config.algorithm() == Algorithm::Ppo {
            let rollout = ((settings.n_steps * settings.n_envs) as u64).min(decisions / 12).max(32);
            let n_steps = if n_envs == settings.n_envs && rollout >= (settings.n_steps * n_envs) as u64 {
                settings.n_steps as u64
            } else {
                rollout.div_ceil(n_envs as u64).max(8)
            };
            adjusted.push(("n_steps", n_steps));
            adjusted.push(("batch_size", (settings.batch_size as u64).min((decisions / 48).max(32))));
        } else {
            adjusted.push(("learning_starts", settings.learning_starts.min(decisions / 10)));
            if n_envs > settings.n_envs && settings.gradient_steps > 0 {
                adjusted.push(("gradient_steps", settings.gradient_steps as u64 * (n_envs / settings.n_envs) as u64));
            }
            if config.algorithm() == Algorithm::Dqn {
                adjusted
                    .push(("target_update_interval", settings.target_update_interval.min((decisions / 30).max(20))));
            }
        }
        for (name, value) in adjusted.into_iter().filter(|(name, _)| may_adjust(name)) {
            config.set(name, &json!(value))?;
        }
        Ok(config)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_entry_of_the_portfolio_is_a_valid_configuration() {
        let all: Portfolios = serde_json::from_str(include_str!("portfolio.json")).unwrap();
        for starts in
            [all.discrete, all.continuous].into_iter().flat_map(|own| [own.time_is_scarce, own.steps_are_scarce])
        {
            assert!(starts.len() >= 4);
            starts.iter().for_each(|start| _ = Config::new(start.algorithm).with(&start.settings).unwrap());
        }
    }
}
