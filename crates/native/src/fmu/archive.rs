//! An FMU's zip file, and the folder that it is unpacked into.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use rlsmith_base::config::decode_text;
use rlsmith_env::EnvError;
use tempfile::TempDir;
use zip::ZipArchive;

use super::model::Model;

const DESCRIPTION: &str = "modelDescription.xml";
const MAX_DESCRIPTION_BYTES: u64 = 256 << 20;
const MAX_BYTES: u64 = 4 << 30;
const MAX_FILES: usize = 100_000;
const FOLDER_PREFIX: &str = "rlsmith-fmu-";
const LOCK: &str = "in-use";

/// The folders under `binaries` that this machine can run, by FMI 3's name and by FMI 2's.
pub(super) fn own_platforms() -> Vec<String> {
    let (system, short) = match std::env::consts::OS {
        "macos" => ("darwin", "darwin"),
        "windows" => ("windows", "win"),
        other => (other, other),
    };
    // FMI 2's names say nothing of the processor, and mean x86 everywhere but on macOS.
    let has_short_name = cfg!(any(target_arch = "x86_64", target_os = "macos"));
    let names = [Some(format!("{}-{system}", std::env::consts::ARCH)), has_short_name.then(|| format!("{short}64"))];
    names.into_iter().flatten().collect()
}

pub(super) fn no_binary(platforms: &[String]) -> Option<String> {
    let own = own_platforms();
    let has = if platforms.is_empty() { "none at all".into() } else { format!("only {}", platforms.join(", ")) };
    (!platforms.iter().any(|name| own.contains(name))).then(|| {
        format!(
            "it has no binary for this machine ({}), and has {has}; export it for this platform, or compile its sources",
            own.join(" or ")
        )
    })
}

pub(super) fn binary_in(folder: &Path, model: &Model) -> PathBuf {
    let name = format!("{}{}", model.identifier, std::env::consts::DLL_SUFFIX);
    let files: Vec<_> = own_platforms().iter().map(|own| folder.join("binaries").join(own).join(&name)).collect();
    files.iter().find(|file| file.is_file()).unwrap_or(&files[0]).clone()
}

pub(super) fn model_in(folder: &Path) -> Result<Model, EnvError> {
    let bytes = fs::read(folder.join(DESCRIPTION)).map_err(|error| error.to_string());
    bytes.and_then(|bytes| Model::parse(&decode_text(&bytes))).map_err(EnvError::new)
}

struct Archive {
    zip: ZipArchive<File>,
    /// Each entry's place, from the FMU's own folder. A folder has none.
    places: Vec<Option<PathBuf>>,
}

fn damaged(error: impl std::fmt::Display) -> String {
    format!("it cannot be unzipped ({error}); copy or export it again")
}

impl Archive {
    fn open(file: &Path) -> Result<Self, String> {
        let file = File::open(file).map_err(|error| format!("it cannot be read: {error}"))?;
        let mut zip = ZipArchive::new(file).map_err(damaged)?;
        let too_large =
            || format!("it unpacks to over {} GB or {MAX_FILES} files; keep its data outside it", MAX_BYTES >> 30);
        if zip.len() > MAX_FILES {
            return Err(too_large());
        }
        let (mut places, mut bytes) = (Vec::new(), 0u64);
        for index in 0..zip.len() {
            let entry = zip.by_index_raw(index).map_err(damaged)?;
            // Some tools on Windows write its separators.
            let name = entry.name().map_err(damaged)?.replace('\\', "/");
            let parts = Path::new(&name).components().filter(|part| *part != Component::CurDir);
            if !parts.clone().all(|part| matches!(part, Component::Normal(_))) {
                return Err(format!("its entry {name:?} would be unpacked outside its folder; export it again"));
            }
            places.push((!name.ends_with('/')).then(|| parts.collect()));
            bytes = bytes.saturating_add(entry.size());
        }
        if bytes > MAX_BYTES { Err(too_large()) } else { Ok(Self { zip, places }) }
    }

    /// No more than the entry claims to hold, since the limits rest on that.
    fn copy(&mut self, index: usize, target: &mut impl io::Write, most: u64) -> Result<(), String> {
        let entry = self.zip.by_index(index).map_err(damaged)?;
        let size = entry.size();
        if size > most {
            return Err(format!("its {DESCRIPTION} is over {} MB; leave the internal variables out", most >> 20));
        }
        match io::copy(&mut entry.take(size + 1), target).map_err(damaged)? {
            copied if copied == size => Ok(()),
            _ => Err(damaged("an entry has another size than it claims")),
        }
    }

    fn model(&mut self) -> Result<Model, String> {
        let index = self.places.iter().position(|place| place.as_deref() == Some(Path::new(DESCRIPTION)));
        let index =
            index.ok_or(format!("it has no {DESCRIPTION} at its top; zip the folder's contents, not the folder"))?;
        let mut bytes = Vec::new();
        self.copy(index, &mut bytes, MAX_DESCRIPTION_BYTES)?;
        Model::parse(&decode_text(&bytes))
    }

    fn platforms(&self) -> Vec<String> {
        let inside = self
            .places
            .iter()
            .flatten()
            .filter_map(|place| place.strip_prefix("binaries").ok()?.parent()?.iter().next());
        inside.map(|name| name.to_string_lossy().into_owned()).collect::<BTreeSet<_>>().into_iter().collect()
    }

    fn unpack(&mut self, folder: &Path) -> Result<(), String> {
        let unwritable = |error: io::Error| {
            format!("it cannot be unpacked into {} ({error}); set TMPDIR to a folder with room", folder.display())
        };
        for (index, place) in self.places.clone().into_iter().enumerate() {
            let Some(target) = place.filter(|place| !place.starts_with("documentation")).map(|own| folder.join(own))
            else {
                continue;
            };
            fs::create_dir_all(target.parent().unwrap_or(folder)).map_err(unwritable)?;
            // Always a plain file, so that no later entry can be written through a link.
            let mut options = File::options();
            #[cfg(unix)]
            std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o700);
            let mut file = options.write(true).create(true).truncate(true).open(&target).map_err(unwritable)?;
            self.copy(index, &mut file, MAX_BYTES)?;
        }
        Ok(())
    }
}

fn about(file: &Path) -> impl Fn(String) -> String {
    move |problem| format!("{}: {problem}", file.display())
}

impl Model {
    /// With the platforms that it has binaries for.
    pub fn of_archive(file: &Path) -> Result<(Self, Vec<String>), String> {
        Archive::open(file).and_then(|mut own| Ok((own.model()?, own.platforms()))).map_err(about(file))
    }
}

/// A temporary folder with an FMU's files.
pub struct Unpacked {
    _lock: File,
    folder: TempDir,
}

impl Unpacked {
    pub fn new(file: &Path) -> Result<Self, EnvError> {
        Self::unpack(file).map_err(about(file)).map_err(EnvError::new)
    }

    fn unpack(file: &Path) -> Result<Self, String> {
        let mut archive = Archive::open(file)?;
        archive.model()?;
        no_binary(&archive.platforms()).map_or(Ok(()), Err)?;
        remove_abandoned();
        let no_folder = |error: io::Error| format!("there is no folder to unpack it into ({error}); set TMPDIR");
        let folder = TempDir::with_prefix(FOLDER_PREFIX).map_err(no_folder)?;
        let mut lock = File::create(folder.path().join(LOCK)).map_err(no_folder)?;
        if lock.try_lock().is_err() {
            // Without locks nobody can tell whether the folder is in use, so it is never swept.
            lock = File::create(folder.path().join("kept")).map_err(no_folder)?;
            _ = fs::remove_file(folder.path().join(LOCK));
        }
        let unpacked = Self { _lock: lock, folder };
        archive.unpack(&unpacked.path())?;
        Ok(unpacked)
    }

    pub fn path(&self) -> PathBuf {
        self.folder.path().join("fmu")
    }
}

/// A worker that crashes leaves its folder behind.
fn remove_abandoned() {
    for entry in fs::read_dir(std::env::temp_dir()).into_iter().flatten().flatten() {
        let is_abandoned = || -> Option<bool> {
            let age = entry.metadata().ok()?.modified().ok()?.elapsed().ok()?;
            Some(age > Duration::from_secs(10) && File::open(entry.path().join(LOCK)).ok()?.try_lock().is_ok())
        };
        if entry.file_name().to_string_lossy().starts_with(FOLDER_PREFIX) && is_abandoned() == Some(true) {
            _ = fs::remove_dir_all(entry.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::super::model::tests::TWO;
    use super::*;

    fn unpack(names: &[&str]) -> Result<Unpacked, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut zip = zip::ZipWriter::new(file.as_file());
        for name in names {
            zip.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
            zip.write_all(TWO.as_bytes()).unwrap();
        }
        zip.finish().unwrap();
        Unpacked::new(file.path()).map_err(|error| error.to_string())
    }

    #[test]
    fn windows_separators_unpack_as_folders_that_go_with_their_owner() {
        let unpacked = unpack(&["./modelDescription.xml", &format!("binaries\\{}\\m.so", own_platforms()[0])]).unwrap();
        let binary = unpacked.path().join("binaries").join(&own_platforms()[0]).join("m.so");
        assert!(binary.is_file());
        drop(unpacked);
        assert!(!binary.exists());
    }

    #[test]
    fn what_would_escape_or_cannot_run_here_is_refused() {
        for (names, cause) in [
            (&[DESCRIPTION, "../outside"][..], "outside its folder"),
            (&[DESCRIPTION, "resources\\..\\..\\outside"], "outside its folder"),
            (&[DESCRIPTION, "/outside"], "outside its folder"),
            (&["plant/modelDescription.xml"], "zip the folder's contents"),
            (&[DESCRIPTION, "binaries/win32/m.dll", "binaries/ppc32-linux/m.so"], "only ppc32-linux, win32"),
            (&[DESCRIPTION, "sources/m.c"], "none at all"),
        ] {
            let problem = unpack(names).err().unwrap();
            assert!(problem.contains(cause), "{problem}");
        }
    }
}
