//! Reads a study file. docs/tune.md specifies it.

use std::path::{Path, PathBuf};

use rlsmith_base::Error;
use rlsmith_base::config::{Document, Entry};
use rlsmith_base::text::{parse_count, parse_secs};
use rlsmith_engine::Limits;
use rlsmith_engine::sandbox::{Sandbox, is_inside};

use crate::code::other_files;
use crate::study::{Editing, Request, Study};

/// A program's run is short beside a training, and its gain may be small.
const TEST_SEEDS_FOR_CODE: u64 = 10;

/// `listed` are the files that the command needs, if the study names them.
fn read_editing(
    edit: Entry,
    rest: [Option<Entry>; 5],
    folder: &Path,
    listed: Option<&[PathBuf]>,
) -> Result<Editing, Error> {
    let [goal, isolation, readable, memory, disk] = rest;
    let mut names = Vec::new();
    for entry in edit.items().unwrap_or(vec![edit]) {
        let name = entry.text()?.trim_start_matches("./").to_owned();
        if !is_inside(&name) || !folder.join(&name).is_file() || names.contains(&name) {
            return Err(entry.mistake("name each file once, as a path that lies within the study file's folder"));
        }
        names.push(name);
    }
    if names.is_empty() {
        return Err(edit.mistake("`edit` is empty; name the files that may be changed"));
    }
    let mut sandbox = Sandbox::default();
    if let Some(entry) = isolation {
        sandbox.isolation =
            serde_json::from_value(entry.json()?).map_err(|_| entry.mistake("use \"bubblewrap\" or \"none\""))?;
    }
    for entry in readable.map(|entry| entry.items()).transpose()?.unwrap_or_default() {
        sandbox
            .readable
            .push(entry.beside(entry.text()?).canonicalize().map_err(|_| entry.mistake("there is no such folder"))?);
    }
    for (entry, bytes) in [(memory, &mut sandbox.memory_bytes), (disk, &mut sandbox.disk_bytes)] {
        *bytes =
            entry.map_or(Ok(*bytes), |entry| entry.parsed(parse_count).map(|size| size.saturating_mul(1 << 20)))?;
    }
    Ok(Editing {
        others: other_files(folder, listed, &names).map_err(|problem| edit.mistake(problem))?,
        edit: names,
        goal: goal.map_or(Ok(""), |entry| entry.text())?.into(),
        sandbox,
        llm: Default::default(),
    })
}

pub fn read_study(path: &Path) -> Result<Request, Error> {
    Document::read(path)?.with(|top| {
        let keys = [
            "command",
            "space",
            "length",
            "budget",
            "trials",
            "trial_timeout",
            "minimize",
            "prune",
            "test_seeds",
            "files",
            "edit",
            "goal",
            "sandbox",
            "readable",
            "memory_mb",
            "disk_mb",
        ];
        let [
            command,
            space,
            length,
            budget,
            trials,
            timeout,
            minimize,
            prune,
            test_seeds,
            files,
            edit,
            of_editing @ ..,
        ] = top.fields(keys)?;
        if let Some(odd) = if edit.is_some() { space } else { of_editing.into_iter().flatten().next() } {
            return Err(odd.key_mistake(match edit {
                Some(_) => "a study searches either files or settings; leave out `edit` or [space]".into(),
                None => format!("`{}` is for a study that edits files; add `edit`, or leave it out", odd.key),
            }));
        }
        let command = command.ok_or_else(|| {
            top.mistake("there is no command; start the file with command = [\"python\", \"train.py\", \"{settings}\"]")
        })?;
        let words = command.items().ok().filter(|words| !words.is_empty());
        let words = words.ok_or_else(|| {
            command.mistake("`command` is never given to a shell; write it as a list of words, each in quotes")
        })?;
        if space.is_none() && edit.is_none() {
            return Err(top.mistake("there is nothing to search; list the settings under [space], or files in `edit`"));
        }
        let count = |entry: Option<Entry>| entry.map(|entry| entry.parsed(parse_count)).transpose();
        let secs = |entry: Option<Entry>| entry.map(|entry| entry.parsed(parse_secs)).transpose();
        let usual = Study::default();
        let mut study = Study {
            command: words.iter().map(|word| word.text().map(str::to_owned)).collect::<Result<_, _>>()?,
            files: Vec::new(),
            space: space.map(|space| space.table()).transpose()?.unwrap_or_default(),
            limits: Limits { secs: secs(budget)?, trials: count(trials)?, ..Limits::default() },
            length: count(length)?,
            trial_timeout_secs: secs(timeout)?,
            usual_timeout_secs: 0.0,
            minimize: minimize.map_or(Ok(usual.minimize), |flag| flag.flag())?,
            prune: prune.map_or(Ok(usual.prune), |flag| flag.flag())?,
            reuse_workers: false,
            test_seeds: count(test_seeds)?.unwrap_or(if edit.is_some() {
                TEST_SEEDS_FOR_CODE
            } else {
                usual.test_seeds
            }),
            editing: None,
        };
        if let (Some(space), Err((name, problem))) = (space, study.read_space()) {
            return Err(space.entries()?.into_iter().find(|entry| entry.key == name).unwrap_or(space).mistake(problem));
        }
        words.iter().try_for_each(|word| study.check_word(word.text()?).map_err(|problem| word.mistake(problem)))?;
        // A program that is named by its whole path, such as an interpreter, is the machine's and not the study's.
        let named = study.command.iter().enumerate().filter(|(index, word)| *index > 0 || !word.starts_with('/'));
        study.files = named.map(|(_, word)| top.beside(word)).filter(|path| path.is_file()).collect();
        for file in files.map(|files| files.items()).transpose()?.unwrap_or_default() {
            let path: Option<PathBuf> = Some(file.beside(file.text()?)).filter(|path| path.exists());
            study.files.push(
                path.ok_or_else(|| file.mistake("there is no such file; paths start from the study file's folder"))?,
            );
        }
        if let Some(edit) = edit {
            study.editing = Some(read_editing(edit, of_editing, &top.beside("."), files.map(|_| &study.files[..]))?);
        }
        Ok(Request { name: path.to_string_lossy().into(), folder: top.beside("."), is_function: false, study })
    })
}
