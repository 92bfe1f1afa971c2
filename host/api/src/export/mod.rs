//! Writes a trained policy as ONNX, as a WebAssembly component, or as safetensors.

mod model;
mod onnx;
mod policy;
mod source;
mod wasm;

use std::path::Path;

use sandlot_contract::{Error, Result, printable, same_name};
use sandlot_sandbox::Choice;
use sandlot_train::{Job, Which};

use self::model::Model;
pub(crate) use self::model::Needs;
use self::policy::Policy;
pub(crate) use self::source::Ports;
pub use self::source::Spaces;
use crate::agent::Agent;
use crate::config::Config;
use crate::registry::Registry;

/// The kind of file that a policy is exported as.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// An ONNX model, which takes the best action.
    Onnx,
    /// A WebAssembly component with no imports, which is also a scripted policy.
    Wasm,
    /// The weights alone.
    Safetensors,
}

/// What to export, and how.
#[derive(Clone, Copy)]
pub struct ExportOptions<'a> {
    /// The kind of file.
    pub format: Format,
    /// The form of observations and actions. Without one it is Sandlot's, with a warning if the environment's differs.
    pub spaces: Option<Spaces>,
    /// The group whose policy to export, where a game's groups have policies of their own.
    pub group: Option<&'a str>,
    /// Whether to export the policy alone, although it was trained behind wrappers that change observations or actions.
    pub bare: bool,
    /// `KEY=VALUE` for the limits and folders of the run's config, and for its algorithm's `acting` options.
    pub overrides: &'a [String],
}

/// An exported policy.
pub struct Exported {
    /// The contents of the file.
    pub bytes: Vec<u8>,
    /// The step of the checkpoint that it was made from.
    pub step: u64,
}

/// Exports a checkpoint of the run in a folder. It starts no outside program if the run has stored its spaces.
pub fn export(folder: &Path, which: Which, registry: &Registry, options: ExportOptions) -> Result<Exported> {
    let ExportOptions { format, spaces, group, bare, overrides } = options;
    let (acting, flags) = match format {
        Format::Onnx | Format::Wasm => Config::split_algorithm_flags(overrides),
        Format::Safetensors => (Vec::new(), overrides.to_vec()),
    };
    Config::check_flags(&flags, "export", &["limits", "folders", "env.python", "env.command", "env.folder"])?;
    let mut config = offline_config(folder, &flags)?;
    config.set_acting(&acting, "export", registry)?;
    let alone = if format == Format::Onnx { config.set_network_alone(registry)? } else { Vec::new() };
    let agent = Agent::load(&config, registry, folder, which).map_err(|error| config.locate(error))?;
    if let Some(changes) = wrapper_changes(&agent.job).filter(|_| !bare) {
        return Err(Error::new(format!("an export cannot hold wrappers, and {changes}"))
            .help("add `--bare` to export the policy alone; your program must then do that work itself"));
    }
    let (trainee, env) = (choose(&agent.job, group)?, &agent.job.env);
    let policy = Policy::of(&agent, trainee);
    // An export asks for a tensor environment's state only if its actions depend on that.
    let stateless =
        (policy.raw.shows_state() && !Needs::of(&agent, trainee).env_state).then(|| policy.raw.without_state());
    let policy = Policy { raw: stateless.as_ref().unwrap_or(policy.raw), ..policy };
    let has_env_spaces = env.spec.raw().has_spaces_of(&env.bare);
    if spaces == Some(Spaces::Env) && !has_env_spaces {
        let error = Error::new("the wrappers change the environment's spaces, so the policy cannot have those");
        return Err(error.at("--spaces env").help("leave it out"));
    }
    let ports = Ports::of(policy.raw, has_env_spaces)?;
    check_spaces(&ports, spaces, format)?;
    let bytes = match format {
        Format::Onnx => onnx::encode(&policy, &Model::new(&policy, false)?, &ports, spaces.unwrap_or(Spaces::Sandlot)),
        Format::Wasm => wasm::encode(&policy, registry.builtins.player),
        Format::Safetensors => Ok(agent.checkpoint.export(policy.recording, policy.metadata())),
    };
    let bytes = bytes.map_err(|error| error.during("cannot export"))?;
    if !alone.is_empty() {
        tracing::warn!(
            "the ONNX model has the network alone, as with `{}`, so it may play worse than the run does. `--format wasm` \
             exports the whole agent, and `--set` gives this model another value",
            printable(&alone.join(" "))
        );
    }
    Ok(Exported { bytes, step: policy.step })
}

/// Loads a checkpoint's policies, with the spaces that the run has stored in place of an outside program.
pub(crate) fn load_offline(folder: &Path, which: Which, registry: &Registry, overrides: &[String]) -> Result<Agent> {
    let config = offline_config(folder, overrides)?;
    Agent::load(&config, registry, folder, which).map_err(|error| config.locate(error))
}

/// A run's config without its evaluation, and with the spaces that it has stored in place of an outside program.
fn offline_config(folder: &Path, overrides: &[String]) -> Result<Config> {
    let mut config = Config::of_run(folder)?;
    config.set(overrides)?;
    config.remove("eval")?;
    config.offline = true;
    Ok(config)
}

/// Says which wrappers change what, if a job's policy would see or do other things without them.
pub(crate) fn wrapper_changes(job: &Job) -> Option<String> {
    let describe = |(wrapper, _): &(Choice, _)| {
        let changed =
            Vec::from_iter(["observations", "actions"].into_iter().filter(|own| wrapper.plugin.description.can(own)));
        (!changed.is_empty()).then(|| format!("the {} changes {}", wrapper.title(), changed.join(" and ")))
    };
    let changes = Vec::from_iter(job.env.wrappers.iter().filter_map(describe));
    (!changes.is_empty()).then(|| changes.join(", and "))
}

/// Warns or refuses where the export's values are laid out otherwise than the environment's, since it would act wrongly.
fn check_spaces(ports: &Ports, spaces: Option<Spaces>, format: Format) -> Result<()> {
    let differences = ports.differences().join("; ");
    match spaces {
        _ if differences.is_empty() => {}
        None => tracing::warn!(
            "the export has Sandlot's spaces, in which {differences}. `--spaces env` gives an ONNX model the \
             environment's own, and `--spaces sandlot` keeps these"
        ),
        Some(Spaces::Env) if format != Format::Onnx => {
            let message = format!("only ONNX can have the environment's own spaces; in this format, {differences}");
            return Err(Error::new(message)
                .at("--spaces env")
                .help("use `--format onnx`, or convert the values yourself"));
        }
        Some(_) => {}
    }
    Ok(())
}

/// The number of the trained policy that plays a group.
fn choose(job: &Job, group: Option<&str>) -> Result<usize> {
    let names = Vec::from_iter(job.trainees.iter().map(|trainee| trainee.prefix.trim_end_matches('/')));
    match (group, &names[..]) {
        (None, [_]) => Ok(0),
        (Some(_), [""]) => Err(Error::new("`--group` does not apply: the run has one policy")),
        _ => names.iter().position(|name| group.is_some_and(|group| same_name(name, group))).ok_or_else(|| {
            Error::new(format!("the run has a policy for each of: {}", names.join(", ")))
                .help("choose one with `--group`")
        }),
    }
}
