//! The host's own tables, declared as plugins declare their options.

use sandlot_contract::OptionType::{Bool, Float, Int, Network, String};
use sandlot_contract::{OptionSpec, OptionType};
use sandlot_sandbox::Limits;
use serde_json::Value;

const ANY: f64 = f64::INFINITY;

fn number(name: &str, kind: OptionType, default: impl Into<Value>, min: f64, max: f64) -> OptionSpec {
    OptionSpec::new(name, kind, default).within(min, max)
}

/// Each table with its keys, which `docs/config.md` explains. A key whose default is null may be left out.
pub fn tables() -> [(&'static str, Vec<OptionSpec>); 6] {
    let limits = Limits::default();
    let run = vec![
        number("steps", Int, 1_000_000, 1.0, ANY),
        number("envs", Int, 16, 1.0, 1e6),
        number("seed", Int, 1, 0.0, ANY),
        OptionSpec::new("device", String, "auto"),
        number("device_mb", Int, 0, 0.0, ANY),
        OptionSpec { choices: vec!["f32".into(), "f16".into()], ..OptionSpec::new("precision", String, "f32") },
        OptionSpec::new("actor_device", String, "auto"),
        number("threads", Int, 0, 0.0, 1024.0),
        OptionSpec { choices: vec!["auto".into()], ..number("log_every", Int, "auto", 0.0, ANY) },
        OptionSpec::new("log_calls", Bool, false),
    ];
    let eval = vec![
        number("every", Int, 100_000, 0.0, ANY),
        number("episodes", Int, 10, 1.0, 1e7),
        OptionSpec::new("metric", String, "return"),
        OptionSpec { choices: vec!["max".into(), "min".into()], ..OptionSpec::new("goal", String, "max") },
        OptionSpec::new("stop_at", Float, Value::Null),
        OptionSpec::new("opponent", Network, Value::Null),
        number("max_length", Int, 100_000, 1.0, 1e12),
        OptionSpec::new("explore", Bool, false),
    ];
    let checkpoint = vec![
        number("every", Int, 1_000_000, 0.0, ANY),
        number("seconds", Float, 60.0, 0.0, ANY),
        number("keep", Int, 3, 2.0, ANY),
    ];
    let limits = vec![
        number("memory_mb", Int, limits.memory_mb, 1.0, ANY),
        number("total_memory_mb", Int, limits.total_memory_mb, 1.0, ANY),
        number("table_elements", Int, limits.table_elements, 1.0, ANY),
        number("handles", Int, limits.handles, 1.0, 1e9),
        number("output_lines", Int, limits.output_lines, 0.0, ANY),
        number("operations", Int, limits.operations, 1.0, ANY),
        number("update_calls", Int, limits.update_calls, 1.0, ANY),
        number("update_seconds", Float, limits.update_seconds, 0.1, ANY),
        number("restarts", Int, limits.restarts, 0.0, ANY),
        number("log_mb", Int, limits.log_mb, 0.0, ANY),
        number("call_seconds", Float, limits.call_seconds, 0.1, ANY),
        number("graph_nodes", Int, limits.graph_nodes, 1.0, 1e9),
        number("tensor_mb", Int, limits.tensor_mb, 1.0, ANY),
        number("replay_mb", Int, limits.replay_mb, 1.0, ANY),
    ];
    let preprocess = vec![number("frame_stack", Int, 1, 1.0, 256.0), number("action_repeat", Int, 1, 1.0, 1000.0)];
    let folders = ["env", "policy", "algorithm"].map(|kind| OptionSpec::new(kind, String, Value::Null)).into();
    [
        ("run", run),
        ("preprocess", preprocess),
        ("eval", eval),
        ("checkpoint", checkpoint),
        ("limits", limits),
        ("folders", folders),
    ]
}

/// The tables that apply only to some jobs.
pub fn optional_tables() -> [(&'static str, Vec<OptionSpec>); 4] {
    let only_if = |need: &'static str| move |option| OptionSpec { only_if: Some(need.into()), ..option };
    let always = [
        OptionSpec { default_if: [("in-turn".into(), false.into())].into(), ..OptionSpec::new("overlap", Bool, true) },
        number("broadcast_every", Int, 1, 1.0, ANY),
        number("max_lag", Int, Value::Null, 0.0, ANY),
    ];
    let with_threads = [
        number("actors", Int, 0, 0.0, 1024.0),
        number("loaders", Int, 1, 1.0, 64.0),
        number("queue", Int, 2, 1.0, 1024.0),
        OptionSpec { choices: vec!["block".into(), "drop".into()], ..OptionSpec::new("when_full", String, "block") },
    ];
    let pipeline = always.map(only_if("asynchronous")).into_iter().chain(with_threads.map(only_if("overlap")));
    let self_play = [
        number("every", Int, 100_000, 1.0, ANY),
        number("keep", Int, 10, 1.0, 1000.0),
        number("share", Float, 0.5, 0.0, 1.0),
    ];
    let cluster = [
        number("actors", Int, 1, 1.0, 1e5),
        number("learners", Int, 1, 1.0, 1024.0),
        number("evaluators", Int, 0, 0.0, 1024.0),
        number("start_seconds", Float, 300.0, 0.1, 1e9),
        number("silence_seconds", Float, 8.0, 2.0, 50.0),
        number("empty_seconds", Float, 300.0, 0.1, 1e9),
        OptionSpec::new("compress", Bool, false),
        OptionSpec::new("rebalance", Bool, true),
    ];
    let sources = ["path", "minari", "python"].map(|key| OptionSpec::new(key, String, Value::Null));
    [
        ("data", sources.into_iter().chain([OptionSpec::new("keep", Bool, false)]).collect()),
        ("cluster", cluster.map(only_if("cluster")).into()),
        ("pipeline", pipeline.collect()),
        ("self_play", self_play.map(only_if("self-play")).into()),
    ]
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_manual_gives_every_key_with_its_default() {
        let manual = include_str!("../../../../docs/config.md");
        for (table, options) in super::tables().into_iter().chain(super::optional_tables()) {
            for option in options {
                let start = format!("| `{table}.{}` | ", option.name);
                let row = manual.lines().find_map(|line| line.strip_prefix(&start)).expect(&start);
                let default = row.split(" |").next().unwrap().trim_matches('`');
                let written = serde_json::from_str(default).ok().and_then(|value| option.check(&value).ok());
                assert_eq!(written.unwrap_or_default(), option.default, "{start}");
            }
        }
    }
}
