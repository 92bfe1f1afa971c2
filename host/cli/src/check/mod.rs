//! `plugin check`: runs a plugin against its contract.

mod environment;
mod learning;
mod play;
mod report;
mod stage;
mod trials;
mod wrapper;

use std::path::Path;

use sandlot_api::config::{Config, Resolver};
use sandlot_api::registry::Registry;
use sandlot_contract::{Error, Kind, Result};

use self::report::Report;
use crate::args::Check;

/// Makes the checks for the plugin's kind. An error means that none could be tried.
pub fn run(args: &Check, registry: &Registry) -> Result<Report> {
    let mut flags = Config::default();
    flags.set(&args.overrides.set)?;
    let plugin = registry.plugin(&Resolver::new(&flags, registry)?.sandbox, &args.plugin, Path::new(""))?;
    let (about, mut report) = (&plugin.description, Report::default());
    let (key, used): (_, &[_]) = match about.kind {
        Kind::Environment if args.env.is_some() => {
            return Err(Error::new("`--env` is for checking a policy, an algorithm, a wrapper or a stage"));
        }
        Kind::Environment => ("env.plugin", &["env", "limits", "folders.env"]),
        Kind::ScriptedPolicy => ("policy.plugin", &["env", "policy", "limits", "folders"]),
        Kind::NetworkPolicy => ("policy.plugin", &learning::SETTABLE),
        Kind::Algorithm => ("algorithm.plugin", &learning::SETTABLE),
        Kind::Wrapper => ("wrappers.0.plugin", &["env", "wrappers", "limits", "folders.env"]),
        Kind::Stage => ("stages.0.plugin", &[&learning::SETTABLE[..], &stage::SETTABLE].concat()),
    };
    Config::check_flags(&args.overrides.set, "plugin check", used)?;
    let config_for = |env: &str| {
        let mut config = Config::default();
        config.flag("env.plugin", Some(env))?;
        config.flag(key, Some(&args.plugin))?;
        config.set(&args.overrides.set).map(|()| config)
    };
    let fallback = if about.kind == Kind::Algorithm && !about.can("discrete") { "pendulum" } else { "cartpole" };
    let env = args.env.as_deref().unwrap_or(fallback);
    let config = config_for(env)?;
    let is_chosen = args.env.is_some() || flags.has("env");
    match about.kind {
        Kind::Environment => environment::check(Resolver::new(&config, registry)?, &mut report),
        Kind::ScriptedPolicy => learning::check_scripted(Resolver::new(&config, registry)?, &mut report),
        Kind::Algorithm if about.can("offline") => learning::check_offline(|| config_for(env), registry, &mut report),
        Kind::NetworkPolicy | Kind::Algorithm if is_chosen => learning::check(config, registry, &mut report),
        Kind::NetworkPolicy | Kind::Algorithm => {
            learning::check(learning::suiting(config, config_for, registry), registry, &mut report)
        }
        Kind::Wrapper if is_chosen => wrapper::check(&[(env, config)], registry, &mut report),
        Kind::Wrapper => {
            let configs = wrapper::ENVIRONMENTS.into_iter().map(|env| Ok((env, config_for(env)?)));
            wrapper::check(&configs.collect::<Result<Vec<_>>>()?, registry, &mut report)
        }
        Kind::Stage => stage::check(config, registry, &mut report),
    }?;
    Ok(report)
}
