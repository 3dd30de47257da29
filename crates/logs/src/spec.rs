//! Where logs are, and what their columns are called.

use std::path::{Path, PathBuf};

use rlsmith_base::Error;
use rlsmith_base::config::Entry;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LogsSpec {
    pub file: PathBuf,
    #[serde(default)]
    pub columns: Columns,
}

/// What is left out is looked for under its usual names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Columns {
    pub observation: Vec<String>,
    pub action: Vec<String>,
    /// A column, or else a formula.
    pub reward: Option<String>,
    pub time: Option<String>,
    pub episode: Option<String>,
    pub terminated: Option<String>,
    pub truncated: Option<String>,
}

impl LogsSpec {
    /// With the columns of `earlier`, as when a flag replaces a task file's `file`.
    pub fn at(file: &Path, earlier: Option<Self>) -> Self {
        let file = std::path::absolute(file).unwrap_or(file.into());
        Self { file, columns: earlier.unwrap_or_default().columns }
    }

    /// A task file's `logs`: a path, or a table. The table's `file` is empty if it names none.
    pub fn read(entry: Entry) -> Result<Self, Error> {
        let path =
            |entry: Entry| Ok::<_, Error>(Self::at(&entry.beside(&entry.text()?.trim().replace('\\', "/")), None).file);
        if !entry.is_table() {
            return Ok(Self { file: path(entry)?, columns: Columns::default() });
        }
        let [file, observation, action, reward, time, episode, terminated, truncated] =
            entry.fields(["file", "observation", "action", "reward", "time", "episode", "terminated", "truncated"])?;
        let name =
            |entry: Option<Entry>| entry.map(|entry| entry.text().map(|text| text.trim().to_owned())).transpose();
        let names = |entry: Option<Entry>| {
            let items = entry.map_or(Vec::new(), |entry| entry.items().unwrap_or(vec![entry]));
            items.iter().map(|item| Ok(item.text()?.trim().to_owned())).collect::<Result<Vec<_>, Error>>()
        };
        let columns = Columns {
            observation: names(observation)?,
            action: names(action)?,
            reward: name(reward)?,
            time: name(time)?,
            episode: name(episode)?,
            terminated: name(terminated)?,
            truncated: name(truncated)?,
        };
        Ok(Self { file: file.map(path).transpose()?.unwrap_or_default(), columns })
    }

    /// The files whose change makes other logs of these.
    pub fn files(&self) -> Vec<PathBuf> {
        Vec::from_iter(Some(self.file.clone()).filter(|file| !file.is_dir()))
    }
}
