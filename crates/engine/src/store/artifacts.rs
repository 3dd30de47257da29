//! What trials have left, as bytes that only their problem understands.

use std::collections::BTreeMap;

use rusqlite::{Connection, params};

/// A trial's best artifact, or the best of its segment that is under way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ArtifactKey {
    pub trial: usize,
    pub under_way: bool,
}

impl ArtifactKey {
    pub fn best(trial: usize) -> Self {
        Self { trial, under_way: false }
    }

    pub fn under_way(trial: usize) -> Self {
        Self { trial, under_way: true }
    }
}

pub(crate) struct Artifacts {
    all: BTreeMap<ArtifactKey, Vec<u8>>,
    /// Those that have changed since they were last written.
    unsaved: Vec<ArtifactKey>,
}

impl Artifacts {
    /// Format 1 calls the table `policies`.
    pub(super) fn read(database: &Connection) -> rusqlite::Result<Self> {
        let entry = |row: &rusqlite::Row| {
            Ok((ArtifactKey { trial: row.get::<_, u32>(0)? as usize, under_way: row.get(1)? }, row.get(2)?))
        };
        let mut query = database.prepare("SELECT trial, under_way, file FROM policies")?;
        let all = query.query_map([], entry)?.collect::<Result<_, _>>()?;
        Ok(Self { all, unsaved: Vec::new() })
    }

    pub(super) fn write_changes(&mut self, database: &Connection) -> rusqlite::Result<()> {
        for key in self.unsaved.drain(..) {
            let trial = key.trial as i64;
            match self.all.get(&key) {
                Some(file) => database
                    .execute("INSERT OR REPLACE INTO policies VALUES (?, ?, ?)", params![trial, key.under_way, file])?,
                None => database
                    .execute("DELETE FROM policies WHERE trial = ? AND under_way = ?", params![trial, key.under_way])?,
            };
        }
        Ok(())
    }

    pub fn keys(&self) -> impl DoubleEndedIterator<Item = ArtifactKey> {
        self.all.keys().copied()
    }

    /// Empty if there is none.
    pub fn get(&self, key: ArtifactKey) -> &[u8] {
        self.all.get(&key).map_or(&[], Vec::as_slice)
    }

    /// An empty one is none.
    pub fn set(&mut self, key: ArtifactKey, artifact: Vec<u8>) {
        if artifact.is_empty() {
            self.take(key);
        } else {
            self.all.insert(key, artifact);
            self.unsaved.push(key);
        }
    }

    pub fn take(&mut self, key: ArtifactKey) -> Vec<u8> {
        let Some(artifact) = self.all.remove(&key) else { return Vec::new() };
        self.unsaved.push(key);
        artifact
    }
}
