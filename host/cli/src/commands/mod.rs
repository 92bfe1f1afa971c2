//! One module for each command.

mod completions;
mod devices;
pub mod drive;
mod eval;
mod export;
mod join;
mod list;
mod node;
mod plugin;
mod predict;
mod record;
mod replay;
mod score;
mod search;
mod serve;
mod show;
mod status;
mod sweep;
mod trace;
mod train;

use sandlot_api::registry::{Builtins, Registry};
use sandlot_api::trust::Programs;
use sandlot_cluster::Secret;

use crate::args::{Args, Command};
use crate::exit::Outcome;

pub fn run(Args { command, json, .. }: Args, builtins: &Builtins) -> Outcome {
    let mut registry = Registry::for_user(builtins)?;
    let trust;
    (trust, registry.debug_numerics) = match &command {
        Command::Train(args) => (None, args.debug_numerics),
        Command::Resume(args) => (Some(&args.trust), args.debug_numerics),
        Command::Eval(args) => (Some(&args.trust), args.debug_numerics),
        Command::Record(args) => (Some(&args.trust), false),
        Command::Export(args) => (Some(&args.trust), false),
        Command::Predict(args) => (Some(&args.trust), false),
        Command::Report(args) => (Some(&args.trust), false),
        Command::Join(args) => (Some(&args.trust), false),
        Command::Replay(args) => (Some(&args.trust), false),
        Command::Drive(args) => (args.task.trust(), false),
        _ => (None, false),
    };
    registry.allowed = trust.and_then(|trust| trust.allow_dir.clone());
    registry.programs = match &command {
        Command::Show(args) if !args.allow_programs => Programs::Typed,
        _ if trust.is_some_and(|trust| trust.allow_programs) => Programs::Any,
        _ => Programs::Own,
    };
    // An exception in Python must hold the whole traceback, even if a warning has shown it.
    registry.whole_faults = matches!(command, Command::Drive(_) | Command::Score(_));
    if let Command::Train(args) = &command {
        registry.pins.extend(args.pin.as_chunks::<2>().0.iter().map(|[dir, file]| (dir.clone(), file.clone())));
    }
    let registry = &mut registry;
    match command {
        Command::Train(args) => train::train(&args, registry, json),
        Command::Resume(args) => train::resume(&args, registry, json),
        Command::Eval(args) => eval::run(&args, registry, json),
        Command::Record(args) => record::run(&args, registry, json),
        Command::List => list::run(registry, json),
        Command::Show(args) => show::run(&args, registry, json),
        Command::Plugin(command) => plugin::run(&command, registry, json),
        Command::Replay(args) => replay::run(&args, registry, json),
        Command::Secret { file } => Ok(Secret::new()?.save(&file)?),
        Command::Join(args) => join::run(&args, registry),
        Command::Status(args) => status::run(&args, json),
        Command::Node(args) => node::run(&args, registry, json),
        Command::Launch(args) => crate::launch::run(&args, registry, json),
        Command::Search(args) => search::run(&args, registry, json),
        Command::Serve(args) => serve::run(&args, registry),
        Command::Export(args) => export::run(&args, registry, json),
        Command::Report(args) => crate::report::run(&args, registry, json),
        Command::Sweep(args) => sweep::run(&args, registry, json),
        Command::Completions { shell } => completions::run(shell),
        Command::Drive(args) => drive::run(&args, registry),
        Command::Predict(args) => predict::run(&args, registry),
        Command::Score(overrides) => score::run(&overrides, registry),
        Command::Devices => devices::run(json),
        Command::Trace(args) => trace::run(&args, registry),
    }
}
