use std::process::ExitCode;

use rlsmith::internal::engine::{Launcher, executor, platform};
use rlsmith::internal::{control, native};

/// The argument with which this program starts itself, to run a library or an FMU where a crash does no harm.
const WORKER: &str = "--worker";

fn work() -> std::io::Result<()> {
    let (orders, replies) = platform::take_standard_streams()?;
    // The watchdog asks for an interpreter's stack with this signal, and there is none here.
    #[cfg(unix)]
    signal_hook::flag::register(
        signal_hook::consts::SIGUSR1,
        std::sync::Arc::<std::sync::atomic::AtomicBool>::default(),
    )?;
    let provider = control::Environments::without_python().provider;
    executor::serve(orders, replies, |setup, _, monitor| control::runner_in_worker(setup, provider.as_ref(), monitor));
    Ok(())
}

fn main() -> ExitCode {
    if let Ok(program) = std::env::current_exe() {
        let variables = platform::THREAD_VARIABLES.map(|name| (name.into(), "1".into())).into();
        native::set_own_program(Launcher {
            program: program.into(),
            arguments: vec![WORKER.into()],
            variables,
            payload: Vec::new(),
        });
    }
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let served = match &arguments[..] {
        [first] if first == WORKER => work(),
        [first, second] if first == WORKER && second == "simulator" => native::serve(),
        _ => return rlsmith_cli::run(arguments, None).into(),
    };
    if served.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
