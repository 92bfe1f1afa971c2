//! `sweep`.

use sandlot_api::registry::Registry;
use sandlot_api::sweep::{Ranking, Sweep, SweepOptions};
use sandlot_api::wording::score;
use sandlot_contract::{Error, shell_path};
use serde_json::{Value, json};

use crate::args;
use crate::console::{print, print_table};
use crate::exit::{Exit, Outcome};
use crate::launch::own_program;
use crate::signals::Signals;

pub fn run(args: &args::Sweep, registry: &Registry, json: bool) -> Outcome {
    let signals = Signals::default();
    let options = SweepOptions {
        file: &args.file,
        out: args.out.clone(),
        overrides: &args.overrides.set,
        jobs: args.jobs.map(usize::from),
        program: own_program()?,
        stop: signals.stop.clone(),
    };
    let sweep = Sweep::open(options, registry)?;
    signals.listen(false)?;
    let Some(ranking) = sweep.run().map_err(Exit::Failed)? else {
        tracing::info!("stopped; the same command goes on from here");
        return Err(Exit::Signal(signals.number()));
    };
    let Ranking { out, metric, trials, runs, failed, lineage, .. } = &ranking;
    if json {
        print(
            json!({ "out": out.to_string_lossy(), "metric": metric, "failed": failed, "trials": trials, "lineage": lineage }),
        )?;
    } else {
        show(&ranking)?;
        tracing::info!("next, try `sandlot report {}`", shell_path(out));
    }
    if failed < runs { Ok(()) } else { Err(Exit::Failed(Error::new("every run has failed"))) }
}

fn show(Ranking { metric, trials, varied, .. }: &Ranking) -> Outcome {
    let text = |value: &Value| match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    let cells = |row: &Value| {
        let scores = ["score", "min", "max"].map(|key| score(row[key].as_f64().unwrap_or(f64::NAN)));
        let rest =
            ["steps", "failed"].map(|key| &row[key]).into_iter().chain(varied.iter().map(|key| &row["settings"][key]));
        ["rank", "trial"].map(|key| text(&row[key])).into_iter().chain(scores).chain(rest.map(text)).collect()
    };
    let head = ["rank", "trial", metric, "min", "max", "steps", "failed"];
    print_table(&Vec::from_iter(head.into_iter().chain(varied.iter().map(String::as_str))), trials.iter().map(cells))
}
