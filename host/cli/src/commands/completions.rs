//! `completions`.

use clap::{Command, CommandFactory};
use clap_complete::Shell;

use crate::args::Args;
use crate::console::print;
use crate::exit::Outcome;

pub fn run(shell: Shell) -> Outcome {
    // The generator offers hidden subcommands too, so it gets a copy of the command that lacks them.
    let whole = Args::command();
    let mut shown = Command::new("sandlot")
        .version(env!("CARGO_PKG_VERSION"))
        .args(whole.get_arguments())
        .subcommands(whole.get_subcommands().filter(|command| !command.is_hide_set()));
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut shown, "sandlot", &mut script);
    print(String::from_utf8_lossy(&script).trim_end())
}
