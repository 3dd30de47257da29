//! The configurations that a search may try: their space, where to start, and their fit to a trial's length.
//! Only spaces and measured behaviour count here, never a name.

use rlsmith_env::formula::Formula;
use rlsmith_learn::settings::{Range, Setting};
use rlsmith_learn::{Algorithm, Config, setting_names};
use rlsmith_search::{Dimension, Domain, Family, Point};
use serde_json::json;

use crate::check::BUILDING_SHARE;
use crate::detail::Trial;
use crate::memory;
use crate::portfolio::{self, Start};
use crate::request::{Goal, Request, Search, Strategy};
use crate::sizing::Sizing;
use crate::spec::EnvSpec;

pub(crate) struct Candidates {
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
    pub fn new(request: &Request, sizing: &Sizing) -> Result<Self, String> {
        let mut candidates = Self {
            bases: vec![],
            fixed: setting_names().into_iter().map(str::to_owned).collect(),
            ranged: vec![],
            formula: None,
            families: vec![],
            portfolio: vec![],
            warnings: vec![],
        };
        match &request.goal {
            Goal::Train(training) => {
                training.config.algorithm().suits(&sizing.check.spaces)?;
                candidates.bases.push(training.config.clone());
                candidates.add_family(0, sizing, &Search::default(), &request.env)?;
            }
            Goal::Fit(search) => {
                let starts = portfolio::starts(sizing, &request.env);
                candidates.add_bases(search, sizing, &starts)?;
                candidates.open_settings(search, &request.env, sizing);
                candidates.add_portfolio(starts, sizing, search);
                for family in 0..candidates.bases.len() {
                    candidates.add_family(family, sizing, search, &request.env)?;
                }
                candidates.suit_strategy(search);
                candidates.add_weights(search);
            }
        }
        Ok(candidates)
    }

    fn add_bases(&mut self, search: &Search, sizing: &Sizing, listed: &[Start]) -> Result<(), String> {
        let mut suitable = Vec::new();
        let mut reasons = Vec::new();
        let is_needed_for = |own: Algorithm, name: &String| {
            name == own.name()
                || own.setting(name).is_some()
                    && Algorithm::all().all(|other| other.is_optional() || other.setting(name).is_none())
        };
        let is_wanted = |&own: &Algorithm| {
            !own.is_optional()
                || !search.algorithms.is_empty()
                || listed.iter().any(|start| start.algorithm == own)
                || search.starts.iter().any(|start| start.algorithm() == own)
                || search.settings.keys().chain(search.space.keys()).any(|name| is_needed_for(own, name))
        };
        for algorithm in search.allowed().into_iter().filter(is_wanted) {
            match algorithm.suits(&sizing.check.spaces) {
                Ok(()) => suitable.push(algorithm),
                Err(reason) => reasons.push(reason),
            }
        }
        if suitable.is_empty() {
            return Err(reasons.join("\n"));
        }
        if !search.algorithms.is_empty() {
            self.warnings.extend(reasons);
        }
        self.bases = search.bases(&suitable)?;
        for algorithm in suitable {
            if self.bases.iter().all(|base| base.algorithm() != algorithm) {
                self.warnings.push(format!("{algorithm} is left out, since it cannot take the fixed settings"));
            }
        }
        Ok(())
    }

    fn open_settings(&mut self, search: &Search, env: &EnvSpec, sizing: &Sizing) {
        if search.no_tune {
            return;
        }
        self.fixed = search.settings.keys().cloned().collect();
        if search.wants_experts() {
            // Rules over earlier frames, or held for several steps, would be harder to read.
            self.fixed.extend(["frame_stack", "clock", "action_repeat", "model_steps"].map(String::from));
            self.fixed.extend(["leave_out", "image_size", "greyscale", "image_encoder"].map(String::from));
        }
        if sizing.check.spaces.agents.is_some() {
            self.fixed.extend(["action_repeat", "curriculum", "head_start", "anchor_updates"].map(String::from));
        }
        if !env.task.has_levels() {
            self.fixed.push("curriculum".into());
        }
        if env.baseline.is_none() && env.logs.is_none() {
            self.fixed.extend(["head_start", "anchor_updates"].map(String::from));
        }
        if env.limits.is_empty() {
            self.fixed.extend(["lagrange_rate", "limit_margin"].map(String::from));
        }
    }

    pub fn refuse_if_none_fits(&self, sizing: &Sizing, memory_per_job: u64) -> Result<(), String> {
        let fits = |base| {
            let steps = if sizing.is_training { sizing.planned_steps(base, 1.0) } else { 0 };
            memory::check_fit(base, &sizing.check.spaces, steps, memory_per_job)
        };
        if self.bases.iter().any(|base| fits(base).is_ok()) { Ok(()) } else { self.bases.iter().try_for_each(fits) }
    }

    fn is_fixed(&self, name: &str) -> bool {
        self.fixed.iter().any(|fixed| fixed == name)
    }

    pub fn has_choices(&self) -> bool {
        self.families.iter().any(|family| !family.dimensions.is_empty())
    }

    /// Each family with only the dimensions that may change while a learner trains.
    pub fn live_families(&self) -> Vec<Family> {
        let mut families = self.families.clone();
        for (family, base) in families.iter_mut().zip(&self.bases) {
            family.dimensions.retain(|own| base.algorithm().setting(&own.name).is_some_and(|setting| setting.live));
        }
        families
    }

    fn add_family(&mut self, family: usize, sizing: &Sizing, search: &Search, env: &EnvSpec) -> Result<(), String> {
        let algorithm = self.bases[family].algorithm();
        let mut given = crate::space::domains(&search.space, algorithm)?;
        given.retain(|(name, _)| !self.is_fixed(name));
        let dimension = |setting: &Setting| {
            let domain = match given.iter().find(|(name, _)| *name == setting.name) {
                Some((_, domain)) => domain.clone(),
                None if self.is_fixed(setting.name) || !setting.matters(&sizing.check.spaces) => return None,
                None => portfolio::open_domain(setting.name, sizing, env).or_else(|| default_domain(setting.search))?,
            };
            Some(Dimension { name: setting.name.into(), domain })
        };
        self.families.push(Family { dimensions: algorithm.settings().filter_map(dimension).collect() });
        let keeps_to_starts = if search.no_tune { !search.starts.is_empty() } else { search.design.is_some() };
        let has_other_starts = keeps_to_starts && !self.portfolio.is_empty();
        if self.portfolio.iter().all(|point| point.family != family) && !has_other_starts {
            self.portfolio.push(Point { family, values: self.bases[family].values().clone() });
        }
        for point in self.portfolio.iter_mut().filter(|point| point.family == family) {
            for (name, domain) in &given {
                point.values[*name] = domain.nearest(&point.values[*name]);
            }
        }
        self.ranged.extend(given.into_iter().map(|(name, _)| (family, name)));
        Ok(())
    }

    fn add_portfolio(&mut self, mut starts: Vec<Start>, sizing: &Sizing, search: &Search) {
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
            // A poor teacher may lead into a dead end, and one that breaks the limits often does.
            let is_distrusted = sizing.check.baseline.is_some_and(|baseline| baseline.breaks_limits);
            if place >= earlier_count
                && values.contains_key("head_start")
                && !self.is_fixed("head_start")
                && (self.portfolio.len() % 3 == 2) != is_distrusted
            {
                values["head_start"] = "none".into();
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
            point.values["population"] = search.population().into();
            point.values["frozen"] = json!(frozen);
        }
    }

    /// Makes each `tune(...)` of the user's formula a dimension of every family.
    fn add_weights(&mut self, search: &Search) {
        self.formula = search.settings.get("reward").and_then(|text| Formula::parse(text.as_str()?.trim()).ok());
        for (index, weight) in self.formula.iter().flat_map(|formula| &formula.weights).enumerate() {
            let domain =
                Domain::Range { low: weight.low, high: weight.high, log: weight.is_logarithmic(), integer: false };
            let dimension = Dimension { name: weight_name(index), domain };
            for family in &mut self.families {
                family.dimensions.push(dimension.clone());
            }
            for point in self.portfolio.iter_mut() {
                point.values.insert(weight_name(index), weight.middle().into());
            }
        }
    }

    pub fn given_formula(&self) -> Option<String> {
        self.formula.as_ref().map(|formula| formula.with_weights(&[]))
    }

    pub fn weights(&self, point: &Point) -> Vec<f64> {
        (0..).map_while(|index| point.values.get(&weight_name(index))?.as_f64()).collect()
    }

    pub fn point(&self, trial: &Trial) -> Point {
        let family =
            self.bases.iter().position(|base| base.algorithm().name() == trial.candidate.algorithm).unwrap_or(0);
        let weights = trial
            .detail
            .composition
            .weights
            .iter()
            .enumerate()
            .map(|(index, &weight)| (weight_name(index), weight.into()));
        Point { family, values: trial.candidate.values.clone().into_iter().chain(weights).collect() }
    }

    /// The point's configuration, with as many instances as the environment allows. If it is a new one, it is also
    /// made to update often enough for a trial of this cost.
    pub fn config(&self, point: &Point, sizing: &Sizing, cost: f64, is_new: bool) -> Result<Config, String> {
        let mut values = point.values.clone();
        let weights = self.weights(point);
        for index in 0..weights.len() {
            values.shift_remove(&weight_name(index));
        }
        if let Some(formula) = &self.formula {
            values["reward"] = formula.with_weights(&weights).into();
        }
        let mut config = self.bases[point.family].clone().with(&values)?;
        let settings = config.settings();
        let steps = sizing.planned_steps(&config, cost);
        let may_adjust = |name: &str| is_new && !self.is_fixed(name) && !self.ranged.contains(&(point.family, name));
        let mut n_envs = settings.n_envs;
        if may_adjust("n_envs") {
            // Each instance should see several whole episodes.
            n_envs = n_envs.min((steps as f64 / (4.0 * sizing.check.mean_episode_steps)) as usize);
            let buildable = sizing
                .budget
                .limits
                .secs
                .map_or(f64::MAX, |secs| BUILDING_SHARE * secs / sizing.check.build_secs.max(1e-9));
            n_envs =
                if sizing.check.plays_side_by_side { sizing.check.at_once() } else { n_envs.min(buildable as usize) };
        }
        let kept = if sizing.is_training || sizing.takes_turns() { 0 } else { sizing.check.at_once() };
        let most = sizing.max_instances.map_or(usize::MAX, |most| most.saturating_sub(kept));
        n_envs = sizing.check.facts.fixed_instances.unwrap_or(n_envs.min(most).max(1));
        let adjusted = config.fitted_to(steps, n_envs);
        config.set("n_envs", &json!(n_envs))?;
        for (name, value) in adjusted.into_iter().filter(|(name, _)| may_adjust(name)) {
            config.set(name, &json!(value))?;
        }
        Ok(config)
    }
}
