//! The `tarfeed` command.

fn main() -> std::process::ExitCode {
    tarfeed_cli::run(std::env::args_os()).into()
}
