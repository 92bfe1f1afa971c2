//! A stage for the tests. It is not embedded in the binary.

use std::cell::Cell;

use sandlot_sdk::{Control, Result, Row, Stage, StageContext, options, stage};
use serde::{Deserialize, Serialize};

options! {
    struct Options {
        /// It acts once, on the first row at or after this step.
        at: u64 = 0;
        /// What it does then.
        action: String = "none",
            ["none", "evaluate", "checkpoint", "stop", "set", "panic", "spin", "nan-log", "nan-set", "timed-set"];
        /// The live option that the actions ending in `set` change. The probe does not check it, so that the host must.
        key: String = "algorithm.lr";
        /// The value that `set` gives it.
        value: f64 = 0.0;
        /// Logs a count of rows that is not saved, so that it starts again after a load.
        forgetful: bool = false;
        /// Logs a number that every save changes.
        restless: bool = false;
    }
}

struct Probe(Options);

#[derive(Default, Serialize, Deserialize)]
struct Seen {
    rows: u32,
    has_acted: bool,
    #[serde(skip)]
    rows_since_load: u32,
    #[serde(skip_deserializing, skip_serializing_if = "count_save")]
    saves: Cell<u32>,
}

/// Counts a save, and keeps the count out of what is saved.
fn count_save(saves: &Cell<u32>) -> bool {
    saves.set(saves.get() + 1);
    true
}

impl Stage for Probe {
    type Options = Options;
    type State = Seen;

    fn new(options: Options, _: &StageContext, _: &Control) -> Result<Self> {
        Ok(Self(options))
    }

    fn observe(&self, seen: &mut Seen, row: &Row, control: &Control) -> Result<()> {
        let Options { at, action, key, value, forgetful, restless } = &self.0;
        seen.rows += 1;
        seen.rows_since_load += 1;
        control.log("rows", if *forgetful { seen.rows_since_load } else { seen.rows }.into());
        if *restless {
            control.log("saves", seen.saves.get().into());
        }
        if seen.has_acted || row.step < *at {
            return Ok(());
        }
        seen.has_acted = true;
        match action.as_str() {
            "evaluate" => control.evaluate(),
            "checkpoint" => control.checkpoint(),
            "stop" => control.stop("the probe has seen enough"),
            "set" => control.set(key, *value),
            "panic" => panic!("the probe gave up"),
            "spin" => while std::hint::black_box(true) {},
            "nan-log" => control.log("nan", f64::NAN),
            "nan-set" => control.set(key, f64::NAN),
            "timed-set" => control.set(key, 1e-3 / (1.0 + row.metric("seconds").unwrap_or_default())),
            _ => {}
        }
        Ok(())
    }
}

stage!(Probe);
