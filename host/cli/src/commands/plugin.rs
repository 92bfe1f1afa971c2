//! `plugin new`, `plugin build` and `plugin check`.

use sandlot_api::registry::{Registry, is_path};
use sandlot_api::wording::brief;
use sandlot_contract::{Error, shell_path};
use serde_json::json;
use tracing::info;

use crate::args::PluginCommand;
use crate::console::print;
use crate::exit::{Exit, Outcome};
use crate::{authoring, check};

pub fn run(command: &PluginCommand, registry: &Registry, json: bool) -> Outcome {
    match command {
        PluginCommand::New(args) => {
            let (source, dir) = (authoring::new(args, &registry.builtins)?, args.dir.display());
            // A bare name may be a built-in's too.
            let path = if is_path(&dir.to_string()) { dir.to_string() } else { format!("{dir}/") };
            info!("wrote {}; next, try `sandlot plugin check {}`", source.display(), shell_path(path));
            if json { print(json!({ "dir": dir.to_string(), "source": source.to_string_lossy() })) } else { Ok(()) }
        }
        PluginCommand::Build { dir, out } => {
            let (path, plugin) = authoring::build(dir, out.as_deref(), registry)?;
            info!("built {}; next, try `sandlot plugin check {}`", plugin.title(), shell_path(&path));
            let (path, about) = (path.display(), &plugin.description);
            if json {
                print(json!({ "file": path.to_string(), "name": about.name, "kind": about.kind }))
            } else {
                print(path)
            }
        }
        PluginCommand::Check(args) => {
            let report = check::run(args, registry)?;
            let problems: Vec<_> = report.findings.iter().filter_map(|(_, problem)| problem.as_ref()).collect();
            if json {
                let problems = Vec::from_iter(problems.iter().map(|problem| &problem.message));
                print(
                    json!({ "ok": problems.is_empty(), "problems": problems, "steps_per_second": report.steps_per_second }),
                )?;
            } else {
                for (claim, problem) in &report.findings {
                    let Some(Error { message, help, .. }) = problem else {
                        print(format_args!("ok     {claim}"))?;
                        continue;
                    };
                    let help = help.as_ref().map(|help| format!("\nhelp: {help}")).unwrap_or_default();
                    print(format!("wrong  {message}{help}").replace('\n', "\n       "))?;
                }
                report.steps_per_second.map_or(Ok(()), |rate| print(format_args!("speed  {} steps/s", brief(rate))))?;
            }
            let count = format!("{} problem{}", problems.len(), if problems.len() == 1 { "" } else { "s" });
            if problems.is_empty() {
                Ok(())
            } else {
                Err(Exit::Failed(Error::new(format!("`{}` has {count}", args.plugin))))
            }
        }
    }
}
