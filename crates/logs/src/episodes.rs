//! Cuts rows into unbroken episodes.

use rlsmith_base::text::counted;
use rlsmith_env::formula::Formula;
use rlsmith_env::{Frame, Names, Spaces};

use crate::array::{Array, Link, Raw};
use crate::logs::{Episode, Logs};
use crate::spaces;

/// A column that starts beyond this is kept as offsets from its start.
const LARGE_LEVEL: f64 = 1e3;
/// The rows that show how far a next observation usually is from the next row's.
const SAMPLED_ROWS: usize = 2000;

fn is_set(flags: &Option<Array>, row: usize) -> bool {
    flags.as_ref().is_some_and(|flags| flags.get(row, 0).abs() > 0.0)
}

fn distance(one: &Array, row: usize, other: &Array, other_row: usize) -> f64 {
    one.row(row).zip(other.row(other_row)).map(|(one, other)| (one - other).abs()).sum()
}

/// How far a row's next observation may be from the following row's, if they are one moment. That is 0 unless each was
/// measured with noise of its own, which leaves them far nearer than unrelated rows are.
fn tolerance(observations: &Array, next: &Array) -> f64 {
    let rows = observations.rows;
    let median = |offset: usize| {
        let sample = (0..rows).step_by(rows.div_ceil(SAMPLED_ROWS));
        let mut distances: Vec<f64> =
            sample.map(|row| distance(next, row, observations, (row + offset) % rows)).collect();
        distances.sort_by(f64::total_cmp);
        distances[distances.len() / 2]
    };
    let usual = median(1);
    if usual < 0.3 * median(rows * 5 / 13) { 10.0 * usual } else { 0.0 }
}

fn links(raw: &Raw) -> Vec<Link> {
    let next = raw.next_observations.as_ref().map(|next| (next, tolerance(&raw.observations, next)));
    let link = |row: usize| {
        let Some(before) = row.checked_sub(1) else { return Link::StartsEpisode };
        let has_new_seed =
            raw.seeds.as_ref().is_some_and(|seeds| (seeds.get(row, 0) - seeds.get(before, 0)).abs() > 0.0);
        match raw.links.get(row) {
            _ if is_set(&raw.terminated, before) || is_set(&raw.truncated, before) || has_new_seed => {
                Link::StartsEpisode
            }
            Some(&link) if link != Link::Follows => link,
            _ if next.is_some_and(|(next, most)| distance(next, before, &raw.observations, row) > most) => {
                Link::AfterGap
            }
            _ => Link::Follows,
        }
    };
    (0..raw.observations.rows).map(link).collect()
}

/// `reward` is a formula, unless `raw` has a column of that name.
pub(crate) fn assemble(mut raw: Raw, reward: Option<&str>) -> Result<Logs, String> {
    let rows = raw.observations.rows;
    let first_sound = (0..rows).find(|&row| raw.observations.is_sound(row) && raw.actions.is_sound(row));
    let first_sound = first_sound.ok_or("no row has both an observation and an action; check the columns")?;
    let fits = |spaces: &Spaces| {
        spaces.validate().is_ok()
            && [spaces.observation.flat_len(), spaces.action.flat_len()]
                == [raw.observations.width(), raw.actions.width()]
    };
    let known = raw.spaces.clone().filter(fits).map(|spaces| Spaces { masked: false, ..spaces });
    let mut logs = Logs {
        has_inferred_spaces: known.is_none(),
        spaces: known.map_or_else(|| spaces::infer(&raw), Ok)?,
        names: std::mem::take(&mut raw.names),
        notes: std::mem::take(&mut raw.notes),
        origin: raw
            .observations
            .row(first_sound)
            .map(|value| if value.abs() > LARGE_LEVEL { value.round() } else { 0.0 })
            .collect(),
        observations: Vec::new(),
        actions: Vec::with_capacity(rows * raw.actions.width()),
        action_len: raw.actions.width(),
        rewards: Vec::new(),
        episodes: Vec::new(),
    };
    logs.spaces.validate().map_err(|error| error.to_string())?;
    let links = links(&raw);
    let starts = links.iter().filter(|&&link| link != Link::Follows).count();
    logs.observations.reserve((rows + starts) * logs.origin.len());
    let mut incomplete = Vec::new();
    let mut is_open = false;
    for (row, &link) in links.iter().enumerate() {
        let terminated = is_set(&raw.terminated, row);
        let is_followed = links.get(row + 1) == Some(&Link::Follows);
        let next = match &raw.next_observations {
            Some(next) => Some((next, row)),
            None => is_followed.then_some((&raw.observations, row + 1)),
        };
        // Nothing is decided after a termination, so any observation will do there.
        let next = next.filter(|(array, row)| array.is_sound(*row)).or(terminated.then_some((&raw.observations, row)));
        let is_whole = [Some(&raw.observations), Some(&raw.actions), raw.rewards.as_ref()]
            .into_iter()
            .flatten()
            .all(|array| array.is_sound(row));
        // An episode's last row may hold only its final observation.
        if !is_whole && (is_followed || terminated || raw.next_observations.is_some()) {
            incomplete.push(row);
        }
        let Some((next, next_row)) = next.filter(|_| is_whole) else {
            is_open = false;
            continue;
        };
        if !is_open || link != Link::Follows {
            let seed = raw
                .seeds
                .as_ref()
                .map(|seeds| seeds.get(row, 0))
                .filter(|&seed| link == Link::StartsEpisode && seed >= 0.0);
            let first_observation = logs.observations.len() / logs.origin.len();
            let steps = logs.len()..logs.len();
            logs.episodes.push(Episode { steps, first_observation, terminated, seed: seed.map(|seed| seed as u64) });
            push_observation(&mut logs, &raw.observations, row);
        }
        is_open = true;
        push_observation(&mut logs, next, next_row);
        logs.actions.extend(raw.actions.row(row));
        logs.rewards.extend(raw.rewards.as_ref().map(|rewards| rewards.get(row, 0)));
        if let Some(episode) = logs.episodes.last_mut() {
            episode.steps.end += 1;
            episode.terminated = terminated;
        }
    }
    if let Some(&first) = incomplete.first() {
        let count = counted(incomplete.len(), "row");
        logs.notes.push(format!(
            "the logs have {count} with a missing value, left out as gaps; the first is {}",
            raw.place(first)
        ));
    }
    if logs.episodes.is_empty() {
        return Err(
            "no row is followed by another of its episode, so there is no step; check `episode` and `time`".into()
        );
    }
    logs.check_against(&logs.spaces)?;
    if let Some(formula) = reward.filter(|_| raw.rewards.is_none() || raw.numbers.is_empty()) {
        logs.rewards = rewards_by(formula, &logs)
            .map_err(|problem| format!("`reward` is no column, and as a formula, {problem}"))?;
    }
    Ok(logs)
}

fn push_observation(logs: &mut Logs, array: &Array, row: usize) {
    logs.observations.extend(array.row(row).zip(&logs.origin).map(|(value, origin)| (value - origin) as f32));
}

fn rewards_by(formula: &str, logs: &Logs) -> Result<Vec<f64>, String> {
    let names = Names { observation: logs.names.clone(), info: Vec::new() };
    let program = Formula::parse(formula).and_then(|formula| formula.compile(&names, &logs.spaces, 1));
    let mut program = program.map_err(|mistake| mistake.problem)?;
    let mut frame = Frame::new(&logs.spaces, 1);
    let mut rewards = Vec::with_capacity(logs.len());
    for episode in logs.episodes() {
        logs.observation(episode.first_observation, &mut frame.observations);
        for (offset, step) in episode.steps.clone().enumerate() {
            program.remember(&frame);
            logs.observation(episode.first_observation + offset + 1, &mut frame.observations);
            frame.rewards[0] = logs.reward(step);
            frame.terminated[0] = episode.terminated && step + 1 == episode.steps.end;
            program.is_first[0] = offset == 0;
            program.run(&frame, logs.action(step));
            program.check(0).map_err(|fault| fault.to_string())?;
            rewards.push(program.rewards[0]);
        }
    }
    Ok(rewards)
}
