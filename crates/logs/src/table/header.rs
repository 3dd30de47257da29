//! Which columns of a table hold what.

use rlsmith_base::did_you_mean;

use crate::spec::Columns;

/// Places in a row.
pub(super) struct Layout {
    pub names: Vec<String>,
    pub observation: Vec<usize>,
    pub action: Vec<usize>,
    /// Empty if the next row's observation serves.
    pub next: Vec<usize>,
    pub reward: Option<usize>,
    pub terminated: Option<usize>,
    pub truncated: Option<usize>,
    pub seed: Option<usize>,
    pub time: Option<usize>,
    /// Where `time` is only the time of day.
    pub date: Option<usize>,
    pub episode: Option<usize>,
}

/// A name as it is compared: letter case, quotes, and the kind of gap between words do not count.
pub(super) fn plain(name: &str) -> String {
    let is_gap = |c: char| c.is_whitespace() || "_-\"".contains(c);
    name.to_lowercase().split(is_gap).filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_")
}

impl Layout {
    pub fn of(names: Vec<String>, columns: &Columns) -> Result<Self, String> {
        let plain_names: Vec<String> = names.iter().map(|name| plain(name)).collect();
        let find = |name: &str| {
            let name = plain(name);
            let mut places = (0..names.len()).filter(|&place| plain_names[place] == name && !name.is_empty());
            match (places.next(), places.next()) {
                (Some(place), Some(_)) => Err(format!("two columns are named `{}`; rename one", names[place])),
                (place, _) => Ok(place),
            }
        };
        // `obs`, or `obs_0`, `obs_1` and so on in the order of their numbers.
        let numbered = |stem: &str| {
            let number = |place: usize| {
                let rest = plain_names[place].strip_prefix(&plain(stem))?;
                let digits = rest.trim_matches(['_', '[', ']', '.']);
                Some((if rest.is_empty() { 0 } else { digits.parse::<usize>().ok()? }, place))
            };
            let mut found: Vec<_> = (0..names.len()).filter_map(number).collect();
            found.sort_unstable();
            found.into_iter().map(|(_, place)| place).collect::<Vec<_>>()
        };
        let lacks = |name: &str| {
            let nearest = did_you_mean(name, names.iter().map(String::as_str));
            format!("it has no column `{name}`{nearest}; its columns are {}", names[..names.len().min(30)].join(", "))
        };
        let several = |given: &[String], usual: &[&str]| {
            let mut places = Vec::new();
            for name in given {
                let own = find(name)?.map_or_else(|| numbered(name), |place| vec![place]);
                places.extend(Some(own).filter(|own| !own.is_empty()).ok_or_else(|| lacks(name))?);
            }
            let mut usual = usual.iter().map(|stem| numbered(stem)).filter(|own| given.is_empty() && !own.is_empty());
            Ok::<_, String>(usual.next().unwrap_or(places))
        };
        let one = |given: &Option<String>, usual: &[&str]| match given {
            Some(name) => find(name)?.ok_or_else(|| lacks(name)).map(Some),
            None => usual.iter().find_map(|name| find(name).transpose()).transpose(),
        };
        let next_of = |place: usize| find(&format!("next_{}", plain_names[place])).ok().flatten();

        let mut observation = several(&columns.observation, &["obs", "observation", "observations", "state"])?;
        if observation.is_empty() {
            observation = (0..names.len()).filter(|&place| next_of(place).is_some()).collect();
        }
        let action = several(&columns.action, &["action", "actions", "act"])?;
        if observation.is_empty() || action.is_empty() {
            return Err(format!(
                "it is not clear which columns are the observation and the action; list them in a task file, under \
                 [logs] as observation = [...] and action = [...]. Its columns are {}",
                names[..names.len().min(30)].join(", ")
            ));
        }
        let time = one(&columns.time, &["timestamp", "time_stamp", "datetime", "date_time", "time", "date", "step"])?;
        // A time that is observed is a quantity of the plant's, such as the time left.
        let time = time.filter(|place| columns.time.is_some() || !observation.contains(place));
        Ok(Self {
            next: observation.iter().map(|&place| next_of(place)).collect::<Option<_>>().unwrap_or_default(),
            reward: match &columns.reward {
                Some(name) => find(name)?,
                None => one(&None, &["reward", "rewards"])?,
            },
            terminated: one(&columns.terminated, &["terminated", "terminal", "terminals", "done"])?,
            truncated: one(&columns.truncated, &["truncated", "timeout", "timeouts"])?,
            seed: find("seed")?,
            date: find("date")?.filter(|&date| time.is_some_and(|time| time != date && plain_names[time] == "time")),
            time,
            episode: one(&columns.episode, &["episode", "episode_id"])?,
            observation,
            action,
            names,
        })
    }

    /// The columns that hold numbers, in the order in which a row keeps them.
    pub fn groups(&self) -> [&[usize]; 7] {
        [
            &self.observation,
            &self.action,
            &self.next,
            self.reward.as_slice(),
            self.terminated.as_slice(),
            self.truncated.as_slice(),
            self.seed.as_slice(),
        ]
    }
}
