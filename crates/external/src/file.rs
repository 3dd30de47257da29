//! Reads a study file. docs/tune.md specifies it.

use std::path::{Path, PathBuf};

use rlsmith_base::Error;
use rlsmith_base::config::{Document, Entry};
use rlsmith_base::text::{parse_count, parse_secs};
use rlsmith_engine::Limits;

use crate::study::{Request, Study};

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
        ];
        let [command, space, length, budget, trials, timeout, minimize, prune, test_seeds, files] = top.fields(keys)?;
        let command = command.ok_or_else(|| {
            top.mistake("there is no command; start the file with command = [\"python\", \"train.py\", \"{settings}\"]")
        })?;
        let words = command.items().ok().filter(|words| !words.is_empty());
        let words = words.ok_or_else(|| {
            command.mistake("`command` is never given to a shell; write it as a list of words, each in quotes")
        })?;
        let space = space.ok_or_else(|| top.mistake("there is nothing to search; list the settings under [space]"))?;
        let count = |entry: Option<Entry>| entry.map(|entry| entry.parsed(parse_count)).transpose();
        let secs = |entry: Option<Entry>| entry.map(|entry| entry.parsed(parse_secs)).transpose();
        let usual = Study::default();
        let mut study = Study {
            command: words.iter().map(|word| word.text().map(str::to_owned)).collect::<Result<_, _>>()?,
            files: Vec::new(),
            space: space.table()?,
            limits: Limits { secs: secs(budget)?, trials: count(trials)?, ..Limits::default() },
            length: count(length)?,
            trial_timeout_secs: secs(timeout)?,
            usual_timeout_secs: 0.0,
            minimize: minimize.map_or(Ok(usual.minimize), |flag| flag.flag())?,
            prune: prune.map_or(Ok(usual.prune), |flag| flag.flag())?,
            reuse_workers: false,
            test_seeds: count(test_seeds)?.unwrap_or(usual.test_seeds),
        };
        if let Err((name, problem)) = study.read_space() {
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
        Ok(Request { name: path.to_string_lossy().into(), folder: top.beside("."), is_function: false, study })
    })
}
