//! The `rlsmith` command as a function, shared by the binary and the Python package's console script.

mod answer;
mod arguments;
mod checking;
mod commands;
mod language;
mod playing;
mod progress;
pub mod summary;

use std::ffi::OsString;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use clap::Parser;
use rlsmith::Error;
use rlsmith::internal::Host;

pub use progress::Progress;

/// Runs the command with these arguments and returns its exit status. `python` serves environments that are not native.
pub fn run(arguments: impl IntoIterator<Item = OsString>, python: Option<&dyn Host>) -> u8 {
    let command = match arguments::Command::try_parse_from(std::iter::once("rlsmith".into()).chain(arguments)) {
        Ok(command) => command,
        Err(error) => {
            _ = error.print();
            return if error.use_stderr() { 2 } else { 0 };
        }
    };
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [signal_hook::consts::SIGINT, signal_hook::consts::SIGTERM] {
        _ = signal_hook::flag::register(signal, interrupted.clone());
    }
    // With a handler, a write past the file-size limit fails with an error that can be explained.
    #[cfg(unix)]
    let _ = signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::default());

    let mut progress = Progress::on_stderr(command.may_animate(), Box::new(move || interrupted.load(Relaxed)));
    let result = commands::execute(command, python, &mut progress);
    drop(progress);
    // A reader that has gone away is no reason to fail.
    match result {
        Ok(answer) => {
            _ = writeln!(std::io::stdout(), "{}", answer.text);
            answer.status
        }
        Err(error) => {
            let (label, status) = match error {
                Error::Input(_) | Error::Environment(_) => ("error: ", 2),
                Error::Interrupted { .. } => ("", 130),
                _ => ("error: ", 1),
            };
            _ = writeln!(std::io::stderr(), "{label}{error}");
            status
        }
    }
}
