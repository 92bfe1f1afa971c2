//! `completions`.

use std::sync::LazyLock;

use clap::{Command, CommandFactory};
use clap_complete::Shell;

use crate::args::Args;
use crate::console::print;
use crate::exit::Outcome;

/// A copy of a command without its hidden subcommands and flags, which the generator would offer too.
fn visible(whole: &'static Command) -> Command {
    Command::new(whole.get_name())
        .about(whole.get_about().cloned().unwrap_or_default())
        .args(whole.get_arguments().filter(|arg| !arg.is_hide_set()))
        .subcommands(whole.get_subcommands().filter(|command| !command.is_hide_set()).map(visible))
}

pub fn run(shell: Shell) -> Outcome {
    static WHOLE: LazyLock<Command> = LazyLock::new(Args::command);
    let mut shown = visible(&WHOLE).version(env!("CARGO_PKG_VERSION"));
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut shown, "sandlot", &mut script);
    print(String::from_utf8_lossy(&script).trim_end())
}
