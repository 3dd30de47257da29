fn main() -> std::process::ExitCode {
    rlsmith_cli::run(std::env::args_os().skip(1), None).into()
}
