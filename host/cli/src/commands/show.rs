//! `show`.

use std::path::Path;
use std::sync::Arc;

use sandlot_api::config::{Config, Resolved, Resolver, Spelling, describe_need, python_plugin};
use sandlot_api::registry::{Registry, is_path};
use sandlot_api::spaces::describe_part;
use sandlot_api::wording::did_you_mean;
use sandlot_contract::{Error, Kind, OptionSpec, Result, Spec};
use sandlot_sandbox::{Limits, Plugin};
use serde_json::json;

use crate::args::Show;
use crate::console::print;
use crate::exit::Outcome;

pub fn run(Show { name, overrides, .. }: &Show, registry: &Registry, json: bool) -> Outcome {
    let builtins = &registry.builtins;
    let recipe = builtins.recipe(name);
    if recipe.is_some() || name.to_ascii_lowercase().ends_with(".toml") {
        let text = match recipe {
            Some((_, text)) if overrides.set.is_empty() => text.into(),
            _ => {
                let mut config = Config::recipe(builtins, Some(name))?;
                config.set(&overrides.set)?;
                config.clustered = config.has("cluster");
                Resolved(&config.job(registry)?, Spelling::Named).to_string()
            }
        };
        return if json { print(json!({ "name": name, "toml": text })) } else { print(text.trim_end()) };
    }
    let (plugins, python) = (registry.names(), python_plugin(name, Path::new(""), registry));
    if !registry.has(name) && python.is_none() && !is_path(name) && !Path::new(name).exists() {
        let names = builtins.recipes.iter().map(|(name, _)| *name).chain(plugins.iter().map(String::as_str));
        let help = format!("{}`sandlot list` shows them all", did_you_mean(name, names));
        return Err(Error::new(format!("there is no recipe or plugin `{name}`")).help(help).into());
    }

    let plugin = registry.plugin(&registry.sandbox(Limits::default()), python.unwrap_or(name), Path::new(""))?;
    let spec = spec(&plugin, name, &overrides.set, registry)?;
    if json {
        let mut shown = json!(plugin.description);
        (shown["sha256"], shown["imports"]) = (json!(plugin.hash), json!(plugin.imports()));
        shown["spec"] = spec.map(|spec| spec.json.clone()).unwrap_or_default();
        return print(shown);
    }
    let about = &plugin.description;
    print(format_args!("{} {} ({}): {}", about.name, about.version, about.kind, about.summary))?;
    section("Abilities", (!about.abilities.is_empty()).then(|| about.abilities.join(", ")))?;
    section("Options", about.options.iter().map(describe_option))?;
    if let Some(spec) = spec {
        for group in spec.groups() {
            let whose = if spec.is_game() { format!(" of the group `{}`", group.name) } else { String::new() };
            section(&format!("Teams{whose}"), spec.is_game().then(|| format!("{:?}", group.teams)))?;
            section(&format!("Observation{whose}"), group.spec.observation.iter().map(describe_part))?;
            section(&format!("Action{whose}"), group.spec.action.iter().map(describe_part))?;
        }
        section("Decisions", spec.raw().remarks().decisions)?;
        section("Metrics", sandlot_train::metric_names(&spec))?;
    }
    section("Imports", plugin.imports())
}

/// An environment's spec, unless that needs options that have not been set.
fn spec(plugin: &Plugin, name: &str, assignments: &[String], registry: &Registry) -> Result<Option<Arc<Spec>>> {
    let is_env = plugin.description.kind == Kind::Environment;
    let incomplete = plugin.description.options.iter().any(|option| option.default.is_null())
        && python_plugin(name, Path::new(""), registry).is_none();
    if assignments.is_empty() && (!is_env || incomplete) {
        return Ok(None);
    }
    let mut config = Config::default();
    config.flag("env.plugin", is_env.then_some(name))?;
    config.set(assignments)?;
    Config::check_flags(
        assignments,
        "show",
        if is_env { &["env", "wrappers", "preprocess", "limits", "folders.env"] } else { &[] },
    )?;
    let worlds = Resolver::new(&config, registry)?.worlds();
    Ok(Some(worlds.map_err(|error| config.locate(error))?.0.spec))
}

fn section(title: &str, lines: impl IntoIterator<Item = String>) -> Outcome {
    let text: String = lines.into_iter().map(|line| format!("\n  {line}")).collect();
    if text.is_empty() { Ok(()) } else { print(format_args!("\n{title}{text}")) }
}

fn describe_option(option: &OptionSpec) -> String {
    let default = if option.default.is_null() { " (required)".into() } else { format!(" = {}", option.default) };
    let others: String =
        option.default_if.iter().map(|(need, value)| format!(", or {value} for {}", describe_need(need))).collect();
    let only = option.only_if.as_ref().map(|need| format!(", only for {}", describe_need(need))).unwrap_or_default();
    format!("{}{default}{others}\n      {}\n      Takes {}{only}.", option.name, option.help, option.expects())
}
