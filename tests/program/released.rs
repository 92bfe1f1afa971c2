//! What each release has written must open in every later one. `tests/released/README.md` says what is kept.

use std::process::Command;

use crate::rig::{Desk, assert_close, number, source};

fn each_release(check: impl Fn(&Desk)) {
    let folders = Vec::from_iter(
        std::fs::read_dir(source("tests/released"))
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .filter(|path| path.is_dir()),
    );
    assert!(!folders.is_empty());
    for folder in folders {
        let desk = Desk::new();
        assert!(Command::new("cp").arg("-R").arg(folder.join(".")).arg(desk.path("")).status().unwrap().success());
        check(&desk);
    }
}

#[test]
fn its_runs_are_evaluated_exported_reported_and_resumed() {
    each_release(|desk| {
        for run in ["on-policy", "replay"] {
            let (expected, before) = (
                serde_json::from_str::<serde_json::Value>(&desk.read(&format!("{run}.json"))).unwrap(),
                desk.read(&format!("{run}/metrics.jsonl")),
            );
            let found = desk.json(&format!("eval {run}"));
            assert_close(
                [number(&found["mean_return"])],
                &[number(&expected["mean_return"])],
                0.02 * number(&expected["mean_return"]),
                run,
            );
            desk.json(&format!("eval {run}@best --episodes 1"));
            desk.json(&format!("export {run} --out {run}.onnx"));
            let resumed = desk
                .run(&format!("resume {run} --device cpu --steps {}", number(&expected["step"]) + 1.0))
                .ends(0, &["resuming from"]);
            assert!(!resumed.stderr.contains("warning") && !resumed.stderr.contains("restart"), "{}", resumed.stderr);
            assert!(
                desk.read(&format!("{run}/metrics.jsonl")).strip_prefix(&before).is_some_and(|rest| !rest.is_empty())
            );
        }
        assert_eq!(desk.json("report on-policy replay")["runs"], 2);
        assert!(!desk.read("report.html").contains("None is shown"));
    });
}

#[test]
fn its_components_load_and_its_log_replays() {
    each_release(|desk| {
        for entry in
            ["on-policy", "replay"].iter().flat_map(|run| desk.path(&format!("{run}/plugins")).read_dir().unwrap())
        {
            desk.json(&format!("show {}", entry.unwrap().path().display()));
        }
        assert!(number(&desk.json("eval --env cartpole --policy agent.wasm")["mean_return"]) > 100.0);
        desk.json("train --env walk.wasm --device cpu --steps 1");
        assert!(number(&desk.json("replay replay/calls/env-0-1.jsonl")["calls"]) > 100.0);
    });
}
