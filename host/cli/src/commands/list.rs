//! `list`.

use std::path::Path;

use sandlot_sandbox::{Kind, Limits, Result};
use serde_json::json;

use crate::Outcome;
use crate::console::print;
use crate::registry::Registry;

pub fn run(registry: &Registry, json: bool) -> Outcome {
    let sandbox = registry.sandbox(Limits::default());
    let describe = |(name, _): &(&str, _)| Ok(registry.plugin(&sandbox, name, Path::new(""))?.description.clone());
    let plugins = registry.builtins.plugins.iter().map(describe).collect::<Result<Vec<_>>>()?;
    // A recipe's first line is a comment that says what it is.
    let summary = |text: &'static str| text.lines().next().unwrap_or_default().trim_matches(['#', ' ', '.']);
    let recipes: Vec<_> = registry.builtins.recipes.iter().map(|&(name, text)| (name, summary(text))).collect();
    if json {
        let recipes: Vec<_> =
            recipes.iter().map(|(name, summary)| json!({ "name": name, "summary": summary })).collect();
        let plugins = plugins.iter().map(|about| json!({ "name": about.name, "kind": about.kind, "version": about.version, "summary": about.summary }));
        return print(json!({ "recipes": recipes, "plugins": plugins.collect::<Vec<_>>() }));
    }
    let of_kind =
        |kind| plugins.iter().filter(|about| about.kind == kind).map(|about| (&*about.name, &*about.summary)).collect();
    let groups = [
        ("Recipes", recipes),
        ("Environments", of_kind(Kind::Environment)),
        ("Policies", of_kind(Kind::NetworkPolicy)),
        ("Scripted policies", of_kind(Kind::ScriptedPolicy)),
        ("Algorithms", of_kind(Kind::Algorithm)),
    ];
    let width = groups.iter().flat_map(|(_, rows)| rows).map(|(name, _)| name.len()).max().unwrap_or(0);
    for (title, rows) in groups {
        print(title)?;
        rows.iter().try_for_each(|(name, summary)| print(format_args!("  {name:<width$}  {summary}")))?;
    }
    print("\n`sandlot show NAME` says more.")
}
