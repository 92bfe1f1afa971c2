//! `record`.

use sandlot_api::Registry;
use sandlot_api::wording::score;
use sandlot_contract::{Error, parse_count};
use serde_json::json;

use super::eval::Request;
use crate::args::Record;
use crate::console::print;
use crate::exit::{Exit, Outcome};

/// The tables and keys of a config that apply to a recording.
const KEYS: [&str; 5] = ["env", "wrappers", "limits", "folders", "run.seed"];
/// So many episodes are played side by side.
const DEFAULTS: &str = "eval.episodes = 16";

pub fn run(args: &Record, registry: &Registry, json: bool) -> Outcome {
    let file = args.out.display();
    if args.out.extension().is_none_or(|own| !own.eq_ignore_ascii_case("npz")) {
        return Err(Error::new(format!("`record` makes a NumPy archive, so {file} must end in .npz")).into());
    }
    let steps = parse_count(&args.steps).and_then(|steps| usize::try_from(steps).ok()).filter(|&steps| steps > 0);
    let steps =
        steps.ok_or_else(|| Error::new(format!("`--steps` takes a count such as 100k, and not `{}`", args.steps)))?;
    let (run, env, policy) = (args.run.as_deref(), args.env.as_deref(), args.policy.as_deref());
    let flags = [("run.seed", &args.seed)];
    let request = Request { run, env, policy, set: &args.overrides.set, flags: &flags, explore: args.explore };
    let mut player = request.open(("record", &KEYS, DEFAULTS), registry)?;
    let returns = player.record(steps, &args.out).map_err(|error| match error.kind {
        sandlot_contract::ErrorKind::Input => error.into(),
        _ => Exit::Failed(error),
    })?;
    // The last episode is likely to have been cut short.
    let whole = &returns[..returns.len().max(2) - 1];
    let (episodes, mean_return) = (returns.len(), whole.iter().sum::<f64>() / whole.len() as f64);
    if json {
        return print(
            json!({ "file": file.to_string(), "steps": steps, "episodes": episodes, "mean_return": mean_return }),
        );
    }
    print(format_args!(
        "wrote {steps} steps of {episodes} episodes, with a mean return of {}, to {file}",
        score(mean_return)
    ))
}
