//! `rlsmith stress`: searches ranges of the environment's arguments for where a policy or a controller does worst.

mod bench;
mod map;
mod search;
mod sensitivity;

use std::path::PathBuf;

use rlsmith_base::text::counted;
use rlsmith_base::{Error, Role, Seeds};
use rlsmith_engine::report::Page;
use rlsmith_engine::{Figure, Observer, ScoreRequest, Section};
use rlsmith_policy::Policy;
use rlsmith_search::statistics::Estimate;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use self::bench::{Bench, Round};
use self::search::{Case, Search};
use self::sensitivity::Direction;
use crate::check::EnvCheck;
use crate::jobs::{Evaluation, Job, Played};
use crate::score::look;
use crate::sources::Environments;
use crate::standing::Standing;
use crate::survey::Survey;
use crate::task::ArgumentRange;

/// Shares of the budget: where the search ends, and what each later step takes.
const SEARCH_ENDS: f64 = 0.55;
const FINALISTS_SHARE: f64 = 0.08;
const CONFIRMING_SHARE: f64 = 0.12;
const MAP_SHARE: f64 = 0.17;
const MOST_DESCENTS: u64 = 16;
const CONFIRMING_EPISODES: (usize, usize) = (5, 200);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Worst {
    pub arguments: Map<String, Value>,
    /// On seeds that played no part in the search.
    pub score: Estimate,
    #[serde(flatten)]
    pub standing: Standing,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stressed {
    pub env: String,
    pub metric: String,
    pub worst: Worst,
    /// With the environment's own arguments, if it can be built with those.
    pub nominal: Option<Estimate>,
    /// The points and the episodes of the search.
    pub cases: usize,
    pub episodes: usize,
    pub sensitive_directions: Vec<Direction>,
    pub report: PathBuf,
    pub wall_secs: f64,
    pub warnings: Vec<String>,
}

impl Worst {
    pub fn in_words(&self) -> String {
        bench::in_words(&self.arguments)
    }
}

/// The ends of the descents, and the number of points that were played.
fn descend(bench: &mut Bench, deadline: f64) -> Result<(Vec<Case>, usize), Error> {
    let mut search = Search::new(bench.ranges.len(), bench.seed);
    let (mut ends, mut count) = (Vec::new(), 0);
    for stream in 0..MOST_DESCENTS {
        // Within a descent all points have the same seeds, so that luck does not steer it.
        let round = Round { stream, episodes: 1 << (stream / 4), is_baseline: false, deadline: Some(deadline) };
        ends.extend(search.descend(|points| {
            let scores = bench.means(&points, round)?;
            count += scores.iter().flatten().count();
            let case = |(point, score): (_, Option<f64>)| Some(Case { point, score: score? });
            Ok::<_, Error>(points.into_iter().zip(scores).filter_map(case).collect())
        })?);
        if ends.is_empty() || bench.supervisor.now() >= deadline {
            break;
        }
    }
    Ok((ends, count))
}

/// The lowest of the ends on seeds that they share, since each descent had its own.
fn lowest(bench: &mut Bench, mut ends: Vec<Case>, secs: f64) -> Result<Vec<f64>, Error> {
    let affordable = bench.episodes_in(secs);
    ends.sort_by(|a, b| a.score.total_cmp(&b.score));
    let mut points: Vec<_> = ends.into_iter().take((affordable / 4).max(1)).map(|case| case.point).collect();
    if points.len() == 1 {
        return Ok(points.remove(0));
    }
    let episodes = (affordable / points.len()).min(100);
    let deadline = Some(bench.supervisor.now() + 2.0 * secs);
    let scores = bench.means(&points, Round { stream: MOST_DESCENTS, episodes, is_baseline: false, deadline })?;
    let score = |place: &usize| scores[*place].unwrap_or(f64::MAX);
    Ok(points.swap_remove((0..points.len()).min_by(|a, b| score(a).total_cmp(&score(b))).unwrap_or(0)))
}

/// Without a policy, the baseline is stressed in its place. `episode_cap` is that of the policy's run.
pub fn stress(
    policy: Option<&Policy>,
    survey: &Survey,
    episode_cap: Option<u64>,
    environments: &Environments,
    observer: &mut dyn Observer,
) -> Result<Stressed, Error> {
    let (env, ranges, budget) = (&survey.env, survey.ranges()?, survey.budget_secs());
    let page = Page::at(survey.out.clone().unwrap_or("stress.html".into()))?;
    let mut supervisor = survey.supervisor(env.clone(), environments, observer)?;
    let middle = ArgumentRange::arguments(ranges, &vec![0.5; ranges.len()]);
    let (check, episode_cap) = look(env, episode_cap, &mut supervisor, |probe| Job::Probe(probe).with(middle))?;
    let request = ScoreRequest { seeds: Seeds::new(Role::Test, 0), first: 0, episodes: 1, most_steps: None };
    let evaluation = Evaluation {
        policy: policy.map(Policy::to_bytes).unwrap_or_default(),
        failed_score: check.as_ref().map(EnvCheck::failed_score),
        ..Evaluation::new(request, episode_cap, env.metric.is_some())
    };
    let mut bench =
        Bench { supervisor, ranges, evaluation, seed: survey.seed, episodes: 0, secs: 0.0, failed: (0, None) };
    let sides = 1 + usize::from(policy.is_some() && env.baseline.is_some());

    bench.supervisor.status.phase = "searching for the worst case";
    let (ends, cases) = descend(&mut bench, SEARCH_ENDS * budget)?;
    let episodes = bench.episodes;
    if ends.is_empty() {
        return Err(match bench.failed.1 {
            Some(first) => Error::Environment(format!("no case could be played. {first}")),
            None => Error::Input("the budget ran out before any case had been played; raise --budget".into()),
        });
    }
    let point = lowest(&mut bench, ends, FINALISTS_SHARE * budget)?;

    bench.supervisor.status.phase = "confirming it on fresh seeds";
    let count = bench.episodes_in(CONFIRMING_SHARE * budget) / (sides + 1);
    let mut confirm = |point: &[f64], is_baseline| {
        let episodes = count.clamp(CONFIRMING_EPISODES.0, CONFIRMING_EPISODES.1);
        let round = Round { stream: MOST_DESCENTS + 1, episodes, is_baseline, deadline: None };
        let played = bench.play(&[point.into()], round)?.remove(0);
        match played.measures.failures.first.clone().filter(|_| played.values.is_empty() && !point.is_empty()) {
            Some(first) => Err(Error::Environment(format!(
                "with {}, {first}",
                bench::in_words(&ArgumentRange::arguments(ranges, point))
            ))),
            None => Ok::<Played, Error>(played),
        }
    };
    let (played, nominal) = (confirm(&point, false)?, confirm(&[], false)?);
    let baseline = (sides == 2).then(|| confirm(&point, true)).transpose()?;
    let standing = Standing::of(&played, baseline.as_ref())?;
    let worst = Worst { arguments: ArgumentRange::arguments(ranges, &point), score: played.estimate()?, standing };

    bench.supervisor.status.phase = "drawing the map";
    let map_episodes = bench.episodes_in(MAP_SHARE * budget);
    let charts = map::charts(&mut bench, &point, sides, map_episodes, budget)?;
    let traces = [&played, &nominal].into_iter().flat_map(|own| &own.measures.episodes).flat_map(|own| &own.trace);
    let observations: Vec<_> = traces.flat_map(|trace| &trace.observations).collect();
    let names = env.task.names().observation;
    let directions = policy.map(|policy| sensitivity::directions(policy.model(), &observations, &names));

    let mut warnings = [worst.standing.reservations(), std::mem::take(&mut bench.supervisor.warnings)].concat();
    if let (count, Some(first)) = &bench.failed {
        warnings.push(format!("the environment itself failed in {}. {first}", counted(*count, "case")));
    }
    if cases < 30 * ranges.len() {
        warnings.push(format!(
            "only {} fitted in the budget, so much was left unseen; raise --budget",
            counted(cases, "case")
        ));
    }
    let mut stressed = Stressed {
        env: env.label().into(),
        metric: env.metric_name().into(),
        worst,
        nominal: nominal.estimate().ok(),
        cases,
        episodes,
        sensitive_directions: directions.unwrap_or_default(),
        report: PathBuf::new(),
        wall_secs: bench.supervisor.now(),
        warnings,
    };
    stressed.report = page.write(env.label(), "stress test", stressed.section(policy.is_none()), charts)?;
    Ok(stressed)
}

impl Stressed {
    fn section(&self, is_baseline: bool) -> Section {
        let figures = [
            ("Score there", Some(self.worst.score)),
            ("Your controller there", self.worst.standing.baseline),
            ("With the usual arguments", self.nominal),
        ];
        let figures = figures.iter().filter_map(|(label, own)| Some(Figure::of(label, own.as_ref()?, "episode")));
        let context = json!({
            "arguments": self.worst.in_words(),
            "figures": figures.collect::<Vec<_>>(),
            "notes": self.warnings.iter().filter_map(|warning| warning.lines().next()).collect::<Vec<_>>(),
            "subject": if is_baseline { "Your controller" } else { "The policy" },
            "axes": self.worst.arguments.len(),
            "directions": self.sensitive_directions.iter().map(Direction::in_words).collect::<Vec<_>>(),
        });
        Section { template: include_str!("page.html"), context }
    }
}
